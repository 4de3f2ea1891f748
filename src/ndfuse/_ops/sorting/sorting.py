"""Sorting. It is stable by default, and NaNs come last in either direction.

NumPy's unstable sort is vectorised, and ten times faster than its stable one, so it is used
wherever the results are the same. For a stable argsort, each index is packed into the low bits of
its key.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native import counting, ranking
from ndfuse._backends.cpu.native.launch import is_real
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, float32, int64, is_bfloat16, is_half, uint64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._basics.threads import on_threads
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand
from ndfuse._core.direct import quick
from ndfuse._core.dispatch import fused
from ndfuse._core.handle import layout_of_array
from ndfuse._core.library import twin_of
from ndfuse._core.policy import defers
from ndfuse._core.record import converted
from ndfuse._core.views import view
from ndfuse._graph.operations import CONSTANT, Elementwise, keeps
from ndfuse._ir import scalar
from ndfuse._ir.ufuncs import as_result
from ndfuse._memory import pool
from ndfuse._ops.composites import as_one
from ndfuse._ops.data_types.casting import layout_like
from ndfuse._ops.indexing.gradients import put_back
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.operands import with_axis
from ndfuse._ops.sorting.parallel import allocate_like, by_lanes

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Up to these sizes, NumPy's stable sorts are faster than working around them.
STABLE_SORT_UP_TO = 128
STABLE_ARGSORT_UP_TO = 1024

# Checking this many leading elements detects nearly every unsorted lane.
GLANCE = 16

# Lanes up to this length are sorted together by a fused sorting network of at most 36 exchanges.
NETWORK_UP_TO = 9

# From this length, halving the sort time outweighs the cost of partitioning and starting a thread.
SHARED_SORT_FROM = 1 << 18

# Integers use counting sort if there are at least this many per value in their range.
COUNTED_PER_BIN = 16

# Up to this length, comparing all pairs is the fastest way to argsort a row.
RANKED_ROWS = 48

_KINDS = (None, "quicksort", "heapsort", "mergesort", "stable")


def _reversing(data: Data) -> np.ufunc:
    """Return a self-inverse ufunc that reverses the order of all values except NaN."""
    return np.invert if data.dtype.kind in "biu" else np.negative


def _has_negative_zero(data: Data) -> bool:
    return bool(data.view(f"i{data.itemsize}").min() == -(1 << 8 * data.itemsize - 1))


def _sort_parts(lane: Data, cut: int, threads: int) -> None:
    """Sort in place, in parallel, the two parts of a lane that is already partitioned at `cut`."""
    parts = [(lane[:cut], threads // 2), (lane[cut:], threads - threads // 2)]
    on_threads(lambda part: _sort_lane(*part), parts)


def _sort_lane(lane: Data, threads: int) -> None:
    """Sort in place. Partitioning splits the elements among threads, so no merge is needed."""
    if threads == 1 or lane.size < SHARED_SORT_FROM:
        lane.sort()
        return
    cut = lane.size * (threads // 2) // threads
    lane.partition(cut)
    _sort_parts(lane, cut, threads)


def _sorted_vector(flat: Data) -> Data:
    """Return a sorted copy of a long, contiguous vector. 0.0 and -0.0 are not kept in order."""
    span = counting.narrow_range(flat, COUNTED_PER_BIN)
    if span and (out := counting.sorted_by_counting(flat, *span)) is not None:
        return out
    threads = settings.threads
    is_shared = threads > 1 and flat.size >= SHARED_SORT_FROM and ranking.can_divide(flat.dtype)
    if is_shared and (parts := ranking.divided(flat, threads // 2 / threads)):
        _sort_parts(*parts, threads)
        return parts[0]
    out = allocate_like(flat, flat.dtype)
    out[...] = flat
    _sort_lane(out, threads)
    return out


def _restore_zeros(data: Data, out: Data, axis: int) -> None:
    """Put 0.0 and -0.0 back in their original order after an unstable sort.

    They are the only real values that compare equal but differ.
    """
    if data.dtype.kind == "f" and _has_negative_zero(data):
        lanes, ordered = data.swapaxes(axis, -1), out.swapaxes(axis, -1)
        ordered[ordered == 0] = np.extract(lanes == 0, lanes)


def _sort_into(axis: int, descending: bool, data: Data, out: Data) -> None:
    if descending:
        _reversing(data)(data, out)
    else:
        out[...] = data
    is_stable = out.size <= STABLE_SORT_UP_TO or out.itemsize == 1 or out.dtype.kind == "c"
    out.sort(axis, "stable" if is_stable else None)
    if descending:
        _reversing(out)(out, out)
    if not is_stable:
        _restore_zeros(data, out, axis)


def _is_one_lane(data: Data, axis: int) -> bool:
    is_long = data.size == data.shape[axis] > STABLE_ARGSORT_UP_TO and is_large(data.size)
    return is_long and is_real(data.dtype)


def sorted_data(data: Data, axis: int, descending: bool) -> Data:
    if is_bfloat16(data.dtype):
        return sorted_data(data.astype(float32), axis, descending).astype(data.dtype)
    if _is_one_lane(data, axis):
        flat = data.ravel()
        out = _sorted_vector(_reversing(flat)(flat) if descending else flat)
        has_zeros = (
            out.dtype.kind == "f" and out[out.searchsorted(out.dtype.type(0)) % out.size] == 0
        )
        if descending:
            _reversing(out)(out, out)
        if has_zeros:
            _restore_zeros(flat, out, 0)
        return out.reshape(data.shape)
    if not is_small(data.size):
        out = allocate_like(data, data.dtype)
        return by_lanes(partial(_sort_into, axis, descending), data, out, axis)
    out = np.empty_like(data)
    _sort_into(axis, descending, data, out)
    return out


def _ordinals(data: Data) -> Data:
    """Map real numbers to new unsigned integers with the same order and the same ties."""
    if data.dtype.kind == "f":
        numbers = np.add(data, 0, order="C")  # This makes -0.0 into 0.0.
        is_nan = np.isnan(numbers)
        data = numbers.view(f"i{data.itemsize}")
        highest = np.iinfo(data.dtype).max
        data ^= (data >> 8 * data.itemsize - 1) & highest
        data[is_nan] = highest
    distances: Data = np.subtract(data, data.min(), order="C")
    return distances.view(f"u{data.itemsize}")


def _is_ascending(data: Data) -> bool:
    return bool((data[..., 1:] >= data[..., :-1]).all())


def _argsort_rows(data: Data, out: Data, threads: int = 1) -> None:
    """Argsort each row by sorting 64-bit words: the key's high bits, then the element's index."""
    count = data.shape[-1]
    if _is_ascending(data[..., :GLANCE]) and _is_ascending(data):
        out[...] = np.arange(count)
        return
    keys = _ordinals(data)
    width = (count - 1).bit_length()
    lost = max(int(keys.max()).bit_length() + width - 64, 0)
    words = out.view(uint64) if out.flags.c_contiguous else np.empty(out.shape, uint64)
    np.left_shift(keys >> lost if lost else keys, width, words, dtype=uint64)
    words |= np.arange(count, dtype=uint64)
    if threads > 1:
        _sort_lane(words, threads)
    else:
        words.sort()
    if lost:
        _settle_ties(words.reshape(-1, count), keys.reshape(-1, count), width)
    np.bitwise_and(words.view(int64), (1 << width) - 1, out)


def _settle_ties(words: Data, keys: Data, width: int) -> None:
    """Reorder by their full keys the neighbours whose truncated keys are equal."""
    count, low = words.shape[1], (1 << width) - 1
    flat = words.reshape(-1)
    is_tied = np.zeros(flat.size + 1, bool)
    np.less_equal(flat[1:] ^ flat[:-1], low, is_tied[1:-1])
    # If there are many ties, the full keys are usually equal too, and so already in order.
    if np.count_nonzero(is_tied) * GLANCE > flat.size:
        places = words.view(int64) & low
        places += np.arange(0, flat.size, count)[:, None]
        if _is_ascending(keys.take(places)):
            return
    places = np.flatnonzero(is_tied[1:] | is_tied[:-1])
    tied, row_starts = flat[places], places // count * count
    flat[places] = tied[np.lexsort((keys.take(row_starts + (tied.view(int64) & low)), row_starts))]


def _argsort_into(axis: int, data: Data, out: Data) -> None:
    _argsort_rows(data.swapaxes(axis, -1), out.swapaxes(axis, -1))


def _positions_natively(data: Data, axis: int) -> Data | None:
    """Argsort with a native kernel, or return None.

    Integers in a narrow range use counting sort, and short rows compare all pairs.
    """
    length, found = data.shape[axis], None
    is_short = length <= RANKED_ROWS and axis == data.ndim - 1
    if _is_one_lane(data, axis):
        if span := counting.narrow_range(flat := data.ravel(), COUNTED_PER_BIN):
            found = counting.positions_by_counting(flat, *span)
    elif is_short and is_large(data.size) and is_real(data.dtype):
        found = ranking.best_positions(data.ravel().reshape(-1, length), length, False)
    return None if found is None else found.reshape(data.shape)


def sorting_positions(data: Data, axis: int, descending: bool) -> Data:
    if is_half(data.dtype):
        data = data.astype(float32)
    if descending:
        data = _reversing(data)(data)
    if (found := _positions_natively(data, axis)) is not None:
        return found
    if data.size <= STABLE_ARGSORT_UP_TO or data.itemsize <= 2 or data.dtype.kind == "c":
        return data.argsort(axis, "stable")
    out = pool.allocate(dense(int64, data.shape))[0]
    if data.size == data.shape[axis]:
        _argsort_rows(data.reshape(-1), out.reshape(-1), settings.threads)
        return out
    return by_lanes(partial(_argsort_into, axis), data, out, axis)


def _with_equal_nans(cupy: Any, data: Any) -> Any:
    """CuPy sorts a vector by its bits, so a NaN's sign and payload would decide its place."""
    if data.ndim == 1 and data.dtype.kind == "f":
        return cupy.where(cupy.isnan(data), data.dtype.type("nan"), data)
    return data


@twin_of(sorting_positions)
def _positions_on_gpu(cupy: Any, data: Any, axis: int, descending: bool) -> Any:
    """CuPy's sorts are stable, and put NaNs last."""
    if descending:
        data = ~data if data.dtype.kind in "biu" else -data
    return cupy.argsort(_with_equal_nans(cupy, data), axis)


@twin_of(sorted_data)
def _sorted_on_gpu(cupy: Any, data: Any, axis: int, descending: bool) -> Any:
    if descending:
        return cupy.take_along_axis(data, _positions_on_gpu(cupy, data, axis, True), axis)
    return cupy.sort(_with_equal_nans(cupy, data), axis)


def _along(name: str, x: Operand, axis: int | None, kind: Any) -> tuple[NDArray, int]:
    if kind not in _KINDS:
        raise ValueError(f"{name}: kind must be one of {_KINDS}, got {kind!r}")
    return with_axis(x, axis, name)


@keeps(0)
def _by_unsorted(g: NDArray, _y: Any, x: NDArray, axis: int, descending: bool) -> NDArray:
    return put_back(g, x, np.take_along_axis, argsort(x, axis, descending=descending), axis)


@cache
def _exchange(*, descending: bool, is_first: bool) -> Elementwise:
    """Return one half of a compare-exchange: the first or second of two values once sorted."""

    def chosen(where: Callable[..., Any], a: Any, b: Any, is_nan: Callable[[Any], Any]) -> Any:
        swap = (a < b if descending else b < a) | (is_nan(a) & ~is_nan(b))
        return where(swap, b, a) if is_first else where(swap, a, b)

    return Elementwise(
        "exchange",
        lambda a, b: chosen(np.where, a, b, np.isnan),
        lambda a, b: chosen(scalar.select, a, b, scalar.isnan),
        as_result,
        derivative=CONSTANT,
    )


def _by_network(x: NDArray, axis: int, descending: bool) -> NDArray:
    """Sort short lanes by odd-even transposition, which is stable and fuses across lanes."""
    count, before = x.shape[axis], (slice(None),) * axis
    keys = [(*before, slice(n, n + 1)) for n in range(count)]
    items = [view("sort", x, subscript, key, lazily=True) for key in keys]
    ops = [_exchange(descending=descending, is_first=is_first) for is_first in (True, False)]
    for turn in range(count):
        for n in range(turn % 2, count - 1, 2):
            items[n : n + 2] = [fused(op, items[n], items[n + 1]) for op in ops]
    joined, layout = concat(items, axis), layout_like(layout_of_array(x), x.dtype, "K")
    return joined if layout_of_array(joined) is layout else converted(joined, layout)


@quick(lambda x: np.sort(x, kind="stable") if x.size <= tuning.SHORT else None, 1)
def sort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> NDArray:
    """Return a sorted copy, with NaNs last. With no axis, `x` is flattened.

    The sort is always stable, whatever `stable` and NumPy's `kind` say.

    >>> nd.sort([2.0, nd.nan, 3.0, 1.0], descending=True).tolist()
    [3.0, 2.0, 1.0, nan]
    """
    x, axis = _along("sort", x, axis, kind)
    is_short = 1 < x.shape[axis] <= NETWORK_UP_TO and x.dtype.kind in "iuf" and x.ndim > 1
    if is_short and defers(layout_of_array(x), x):
        return as_one("sort", _by_network, x, axis, descending, derivative=(_by_unsorted,))
    return at_once("sort", sorted_data, x, axis, descending, derivative=(_by_unsorted,))


@quick(lambda x: x.argsort(kind="stable"), 1)
def argsort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> NDArray:
    """Return the indices that sort `x` along `axis`. Ties keep their order.

    >>> nd.argsort([30, 10, 30, 20], descending=True).tolist()
    [0, 2, 3, 1]
    """
    x, axis = _along("argsort", x, axis, kind)
    return at_once("argsort", sorting_positions, x, axis, descending)
