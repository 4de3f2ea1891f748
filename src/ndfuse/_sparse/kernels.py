"""The work on NumPy data. SciPy's loops check no bounds, so indices must have been validated.

Each row is computed by one thread, and partial results are combined in an order that depends on
the sizes alone, so the bits do not depend on the thread count.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import (
    Data,
    DType,
    complex128,
    float32,
    float64,
    int32,
    int64,
    is_half,
    kind_of,
)
from ndfuse._basics.layout import Shape, dense
from ndfuse._basics.threads import on_threads
from ndfuse._memory import pool

# A block of this many multiplications takes several times the 0.1 ms that a thread takes to start.
BLOCK_WORK = 1 << 19
MAX_BLOCKS = 16
# The fixed overhead of one stored element, in multiplications.
ELEMENT_WORK = 3


def loops() -> Any:
    # SciPy's public products neither write into given memory nor take rows without copying them.
    from scipy.sparse import _sparsetools

    return _sparsetools


def working_dtype(dtype: DType) -> DType:
    """SciPy has no 16-bit floats."""
    return float32 if is_half(dtype) else dtype


def summing_dtype(dtype: DType) -> DType:
    return {"f": float64, "c": complex128}.get(kind_of(dtype), dtype)


def index_dtype(shape: Shape, count: int) -> DType:
    return int32 if max(*shape, count) < 2**31 else int64


def _row_blocks(pointers: Data, width: int = 1) -> list[tuple[int, int]]:
    """Cut the rows into runs with about equal numbers of elements."""
    count = min(int(pointers[-1]) * (width + ELEMENT_WORK) // BLOCK_WORK, MAX_BLOCKS)
    if count < 2:
        return [(0, len(pointers) - 1)]
    shares = np.linspace(0, pointers[-1], count, endpoint=False).astype(pointers.dtype)
    return list(pairwise(sorted({0, *pointers.searchsorted(shares).tolist(), len(pointers) - 1})))


def csr_times_dense(
    values: Data, columns: Data, pointers: Data, other: Data, shape: Shape, is_transposed: bool
) -> Data:
    """Multiply a CSR matrix of `shape`, or its transpose, by a vector or a matrix."""
    dtype = np.result_type(values, other)
    working = working_dtype(dtype)
    values = np.require(values, working, ["C", "A"])
    flat = np.require(other, working, ["C", "A"]).reshape(-1)
    rows, depth = shape[::-1] if is_transposed else shape
    result, _ = pool.allocate(dense(working, (rows, *other.shape[1:])))
    width = math.prod(other.shape[1:])
    name = ("csc" if is_transposed else "csr") + ("_matvec" if width == 1 else "_matvecs")
    loop = getattr(loops(), name)

    def multiply(block: tuple[int, int]) -> None:
        start, stop = block
        out = result[start:stop].reshape(-1)
        out.view(np.uint8).fill(0)
        starts = pointers if is_transposed else pointers[start : stop + 1]
        sizes = (stop - start, depth) if width == 1 else (stop - start, depth, width)
        loop(*sizes, starts, columns, values, flat, out)

    # A transpose scatters each stored row over the whole result, so threads cannot split it.
    on_threads(multiply, [(0, rows)] if is_transposed else _row_blocks(pointers, width))
    return result.astype(dtype, copy=False)


def csr_times_csr(
    values: Data,
    columns: Data,
    pointers: Data,
    other_values: Data,
    other_columns: Data,
    other_pointers: Data,
    depth: int,
    width: int,
) -> tuple[Data, Data, Data]:
    """The columns of the result are in no order."""
    from scipy.sparse import vstack

    dtype = np.result_type(values, other_values)
    right = scipy_csr(other_values, other_columns, other_pointers, width, dtype)

    def multiply(block: tuple[int, int]) -> Any:
        starts = pointers[block[0] : block[1] + 1]
        kept = slice(starts[0], starts[-1])
        return scipy_csr(values[kept], columns[kept], starts - starts[0], depth, dtype) @ right

    work = ELEMENT_WORK * len(other_values) // max(depth, 1)
    is_shared = settings.threads > 1
    blocks = on_threads(
        multiply, _row_blocks(pointers, work) if is_shared else [(0, len(pointers) - 1)]
    )
    return csr_arrays(vstack(blocks, "csr") if len(blocks) > 1 else blocks[0], dtype)


def scipy_csr(values: Data, columns: Data, pointers: Data, width: int, dtype: DType) -> Any:
    """Return SciPy's matrix over the same memory, where the dtype allows."""
    from scipy.sparse import csr_array

    values = values.astype(working_dtype(dtype), copy=False)
    matrix = csr_array((values, columns, pointers), shape=(len(pointers) - 1, width))
    matrix.has_canonical_format = True
    return matrix


def csr_arrays(matrix: Any, dtype: DType) -> tuple[Data, Data, Data]:
    index = index_dtype(matrix.shape, matrix.nnz)
    columns, pointers = (x.astype(index, copy=False) for x in (matrix.indices, matrix.indptr))
    return matrix.data.astype(dtype, copy=False), columns, pointers


def csr_transposed(values: Data, columns: Data, pointers: Data, width: int) -> tuple[Data, ...]:
    matrix = scipy_csr(values, columns, pointers, width, values.dtype)
    return csr_arrays(matrix.T.tocsr(), values.dtype)


def csr_sorted(values: Data, columns: Data, pointers: Data, width: int) -> tuple[Data, ...]:
    matrix = scipy_csr(values, columns, pointers, width, values.dtype).copy()
    matrix.has_sorted_indices = False
    matrix.sort_indices()
    return csr_arrays(matrix, values.dtype)


def csr_rows(
    values: Data, columns: Data, pointers: Data, rows: Data, width: int
) -> tuple[Data, ...]:
    ends = np.zeros(len(rows) + 1, int64)
    np.cumsum(pointers[rows + 1] - pointers[rows], out=ends[1:])
    stored = values.astype(working_dtype(values.dtype), copy=False)
    picked, picked_columns = np.empty(ends[-1], stored.dtype), np.empty(ends[-1], columns.dtype)
    numbers = rows.astype(columns.dtype)
    loops().csr_row_index(len(rows), numbers, pointers, columns, stored, picked_columns, picked)
    index = index_dtype((len(rows), width), len(picked))
    indices = (x.astype(index, copy=False) for x in (picked_columns, ends))
    return picked.astype(values.dtype, copy=False), *indices


def csr_combined(
    operation: str,
    values: Data,
    columns: Data,
    pointers: Data,
    other_values: Data,
    other_columns: Data,
    other_pointers: Data,
    width: int,
) -> tuple[Data, Data, Data]:
    """Add, subtract or multiply two matrices, element by element."""
    dtype = np.result_type(values, other_values)
    left = scipy_csr(values, columns, pointers, width, dtype)
    right = scipy_csr(other_values, other_columns, other_pointers, width, dtype)
    if operation == "multiply":
        return csr_arrays(left.multiply(right), dtype)
    return csr_arrays(left + right if operation == "add" else left - right, dtype)


def csr_row_sums(values: Data, pointers: Data, dtype: DType) -> Data:
    sums = np.zeros(len(pointers) - 1, working_dtype(dtype))

    def add(block: tuple[int, int]) -> None:
        starts = pointers[block[0] : block[1] + 1]
        filled = np.flatnonzero(starts[1:] != starts[:-1])
        run = values[starts[0] : starts[-1]]
        # NumPy adds each row pairwise, so a long one stays accurate.
        sums[block[0] :][filled] = np.add.reduceat(run, starts[filled] - starts[0], 0, sums.dtype)

    on_threads(add, _row_blocks(pointers))
    return sums.astype(dtype, copy=False)


def sums_by_key(values: Data, keys: Data, count: int, dtype: DType) -> Data:
    """Return, for each key under `count`, the sum of its values."""
    wide = summing_dtype(dtype)
    step = BLOCK_WORK // (1 + ELEMENT_WORK)
    # Each part needs its own `count` totals, so split only if there are far more keys than that.
    parts = max(min(len(keys) // max(step, 4 * count), MAX_BLOCKS // 4), 1)

    def add(span: tuple[int, int]) -> Data:
        totals, one = np.zeros(count, wide), np.ones(1, wide)
        for start in range(*span, step):
            run = slice(start, min(start + step, span[1]))
            # The run is a matrix of one column, times 1.
            ends = np.array([0, run.stop - start], keys.dtype)
            loops().csc_matvec(count, 1, ends, keys[run], values[run].astype(wide), one, totals)
        return totals

    ends = [len(keys) * part // parts for part in range(parts + 1)]
    totals, *others = on_threads(add, list(pairwise(ends)))
    return sum(others, totals).astype(dtype, copy=False)


def csr_dense(values: Data, columns: Data, pointers: Data, shape: Shape) -> Data:
    # Integers of the same width carry every bit across, a zero's sign included.
    if values.itemsize > 8:
        return scattered(values, csr_keys(columns, pointers, shape[1]), shape)
    result = np.zeros(shape, values.dtype)
    bits = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    loops().csr_todense(*shape, pointers, columns, bits, result.reshape(-1).view(bits.dtype))
    return result


def scattered(values: Data, keys: Data, shape: Shape) -> Data:
    """Return zeros with `values` at `keys`, which count rows, or elements if `values` is flat."""
    result = np.zeros(shape, values.dtype)
    (result.reshape(-1) if values.ndim == 1 else result)[keys] = values
    return result


def csr_keys(columns: Data, pointers: Data, width: int) -> Data:
    keys = np.repeat(np.arange(len(pointers) - 1, dtype=int64) * width, np.diff(pointers))
    keys += columns
    return keys


def csr_indices(keys: Data, shape: Shape) -> tuple[Data, Data]:
    index = index_dtype(shape, len(keys))
    starts = np.arange(shape[0] + 1, dtype=int64) * shape[1]
    pointers = keys.searchsorted(starts)
    columns = keys - np.repeat(starts[:-1], np.diff(pointers))
    return columns.astype(index, copy=False), pointers.astype(index, copy=False)


def nonzero_elements(data: Data) -> tuple[Data, Data]:
    flat = data.reshape(-1)
    keys = np.flatnonzero(flat != 0)
    return flat[keys], keys.astype(int64, copy=False)


def nonzero_rows(data: Data) -> tuple[Data, Data]:
    keys = np.flatnonzero((data != 0).any(tuple(range(1, data.ndim))))
    return data[keys], keys.astype(int64, copy=False)


def is_increasing(keys: Data) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def stably_sorted(keys: Data) -> tuple[Data, Data]:
    """Return the keys in order, and where each came from."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = keys.argsort(kind="stable")
        return keys[order], order
    # NumPy sorts plain integers ten times faster than it finds a stable order.
    packed = keys << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def in_order(values: Data, keys: Data) -> tuple[Data, Data]:
    """Sort by key, where no keys are equal."""
    if is_increasing(keys):
        return values, keys
    keys, order = stably_sorted(keys)
    return values.take(order, 0), keys


def runs(starts: Data, counts: Data) -> Data:
    """Return the ranges of these starts and lengths, one after another."""
    found: Data = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    return found


def merged(values: Data, keys: Data) -> tuple[Data, Data]:
    """Sort by key, and add up the values of equal keys."""
    keys, order = stably_sorted(keys)
    values = values.take(order, 0)
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    if is_first.all():
        return values, keys
    firsts, repeats = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    totals = values.take(firsts, 0)
    # Only the groups with repeats are added, and in a wider dtype.
    groups = repeats - np.arange(1, len(repeats) + 1)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    wide = summing_dtype(values.dtype)
    extra = np.add.reduceat(values.take(repeats, 0).astype(wide), starts, 0, wide)
    totals[groups[starts]] = totals[groups[starts]].astype(wide) + extra
    return totals, keys[firsts]


def keyed_combined(
    operation: str, values: Data, keys: Data, other_values: Data, other_keys: Data, size: int
) -> tuple[Data, Data]:
    """Do as `csr_combined` does, for values with sorted keys under `size`."""
    if values.ndim == 1:
        # These are the columns of a matrix with one row.
        ends, other_ends = np.array([0, len(keys)]), np.array([0, len(other_keys)])
        left, right = (values, keys, ends), (other_values, other_keys, other_ends)
        combined, columns, _ = csr_combined(operation, *left, *right, max(size, 2**31))
        return combined, columns
    union = np.union1d(keys, other_keys)
    shape = (len(union), *values.shape[1:])
    left_rows = scattered(values, union.searchsorted(keys), shape)
    right_rows = scattered(other_values, union.searchsorted(other_keys), shape)
    rows, kept = nonzero_rows(getattr(np, operation)(left_rows, right_rows))
    return rows, union[kept]


def keyed_rows(values: Data, keys: Data, rows: Data, span: int) -> tuple[Data, Data]:
    """Pick rows, each of which covers `span` keys."""
    starts = keys.searchsorted(rows * span)
    counts = keys.searchsorted((rows + 1) * span) - starts
    picked = runs(starts, counts)
    return values[picked], keys[picked] + np.repeat((np.arange(len(rows)) - rows) * span, counts)


def coordinate(keys: Data, shape: Shape, axis: int) -> Data:
    """Return one coordinate of the elements that `keys` number in row-major order."""
    quotients = keys // max(math.prod(shape[axis + 1 :]), 1)
    # NumPy divides by a constant several times faster than it takes a remainder.
    extent = max(shape[axis], 1)
    return quotients - quotients // extent * extent if axis else quotients


def rekeyed(keys: Data, shape: Shape, axes: Shape) -> Data:
    """Return the keys that the same elements have in an array of just these axes."""
    found = np.zeros(len(keys), int64)
    for axis in axes:
        found *= shape[axis]
        found += coordinate(keys, shape, axis)
    return found
