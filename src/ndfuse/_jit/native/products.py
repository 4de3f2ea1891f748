"""Products of vectors and matrices: fused sums, our own matrix product, or BLAS through NumPy."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ndfuse._backends import cpu
from ndfuse._backends.cpu import gemm
from ndfuse._backends.cpu.gemm_kernel import Sizes
from ndfuse._backends.cpu.program import target
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float32, float64, is_half
from ndfuse._ir import reducers
from ndfuse._ir.functions import Reducer
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import (
    delegating,
    elementwise,
    exactness,
    folds,
    integers,
    nests,
    reductions,
    services,
    storing,
)
from ndfuse._jit.native.data import Array, Axes, Map, Operand, Shape, parts_of
from ndfuse._jit.native.elementwise import as_array, same_extent
from ndfuse._jit.native.emitter import Call, Emitter
from ndfuse._jit.native.integers import Condition, Size, pieces
from ndfuse._jit.native.rules import rule
from ndfuse._jit.native.storing import stored

# How many vectors wide a product's tiles are, for each number of vector registers.
_TILE_WIDTHS = {16: 2, 32: 4}
_SHORT_CHUNK = 48
_FUSED_WORK = 1 << 14


@cache
def _summing(dtype: DType) -> tuple[DType, Reducer]:
    """Add the terms as BLAS does, with no compensation, but those of float32 in float64."""
    part = parts_of(dtype)[0]
    carrier = float64 if part == float32 else part
    reducer = reducers.plain(reducers.add, 0, carrier, part)
    if dtype.kind == "c":
        return np.result_type(carrier, dtype), reductions.together(reducer, reducer)
    return carrier, reducer


def _placed(x: Array, dtype: DType, axes: Axes) -> Operand:
    return Operand(
        x, dtype, tuple(None if n == 1 else axis for n, axis in zip(x.shape, axes, strict=True))
    )


def terms(
    c: Emitter,
    function: np.ufunc,
    a: Array,
    first: Axes,
    b: Array,
    second: Axes,
    shape: Shape,
    order: Axes,
) -> Array:
    """Return `function(a, b)`, with their axes at these places in the result."""
    found = rule(function, a.dtype, b.dtype)
    exactness.refuse_if(c, exactness.differs(c, function, found.dtypes))
    operands = _placed(a, found.dtypes[0], first), _placed(b, found.dtypes[1], second)
    c.operations += 1
    return Array(found.dtype, shape, order, None, Map(found.function, operands, found.cost))


def _batch_order(a: Array, b: Array) -> Axes:
    """Return the order in memory of a product's batch. NumPy keeps that of the factors."""
    stacks = [
        Array(x.dtype, x.shape[:-2], tuple(n for n in x.order if n < x.ndim - 2), None)
        for x in (a, b)
        if x.ndim > 2
    ]
    return elementwise.result_order(stacks) if stacks else ()


def _fused(c: Emitter, a: Array, b: Array, batch: Shape, depth: Size) -> Any:
    """The axes are the batch, then the rows and the columns if there are any, then the depth."""
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    shape = (*batch, *rows, *columns, depth)
    last, rank = len(shape) - 1, len(batch)
    first = (*range(rank - max(a.ndim - 2, 0), rank + len(rows)), last)
    second = (*range(rank - max(b.ndim - 2, 0), rank), last, *[last - 1] * len(columns))
    order = [*_batch_order(a, b), *range(rank, len(shape))]
    # Each matrix is in C order, and the depth goes outside an axis along which memory runs.
    along = [axes[x.order[-1]] for x, axes in ((a, first), (b, second)) if x.ndim > 1]
    if along and along[-1] == last - 1 and shape[last - 1] != 1:
        order[-2:] = last, last - 1
    product = terms(c, np.multiply, a, first, b, second, shape, tuple(order))
    carrier, reducer = _summing(product.dtype)
    return folds.fold(
        c, reducer, [product.operand(carrier)], shape, product.order, (last,), product.dtype
    )


def _by_own_product(c: Emitter, a: Array, b: Array, result: Array) -> None:
    (*batch, rows, columns), depth = result.shape, b.shape[-2]
    # The long axes of the batch, counted from the end, where the factors' axes are aligned.
    axes = [n - result.ndim for n, extent in enumerate(batch) if extent != 1]
    extents = [result.shape[n] for n in axes]

    def walk(x: Array) -> tuple[Any, ...]:
        strides = x.place.strides
        steps = [strides[n] if n >= -x.ndim and x.shape[n] != 1 else 0 for n in axes]
        return storing.address_of_first(x), steps, *strides[-2:]

    width = _TILE_WIDTHS[target().vector_registers]
    panel = width * cpu.vector_bytes() // a.dtype.itemsize
    panels = pieces(columns, panel)
    slab = pieces(depth, integers.larger(pieces(depth, tuning.PRODUCT_SLAB_VECTORS // width), 1))
    chunk = integers.if_negative(
        panels - tuning.WAKE_FROM_TASKS, lambda: _SHORT_CHUNK, lambda: tuning.PRODUCT_CHUNK_ROWS
    )
    chunks = pieces(rows, chunk)
    sizes = Sizes[Any](rows, columns, depth, slab, panel, panels, chunk, chunks)
    given = gemm.arguments_for(sizes, extents, walk(a), walk(b), walk(result))
    kernel = services.ProductKernel(a.dtype, width, b.place.strides[-1] != 1, len(axes))
    tasks = integers.product((*extents, panels, chunks))
    c.launch(Call(kernel, tasks, integers.product((result.size, depth)), given))


def _suits_own_product(a: Array, b: Array) -> Condition:
    """BLAS's threads spin after a call, and would slow the kernels around it."""
    if a.dtype.kind != "f" or 1 not in b.place.strides[-2:] or not gemm.is_available():
        return False
    depth, columns = b.shape[-2:]
    results = integers.product((a.shape[-2], columns))
    work = integers.product((results, depth))
    is_short = integers.every(
        integers.at_most(work, tuning.REGION_PRODUCT_WORK),
        integers.at_most(depth * columns * a.dtype.itemsize, tuning.LAST_CACHE_BYTES),
    )
    is_wide = gemm.is_tuned() and integers.every(
        integers.at_most(tuning.MANY_RESULTS, results), integers.negation(_is_symmetric(a, b))
    )
    # Each matrix of a stack takes a task of its own.
    least = 0 if a.ndim == b.ndim == 2 else _FUSED_WORK
    return integers.every(integers.less(least, work), integers.some(is_short, is_wide))


def _as_rows(a: Array) -> tuple[Size, Size] | None:
    """Return the number of rows in a stack of matrices and their stride, if they have just one."""
    count: Size = 1
    step: Size = 0
    for extent, stride in reversed(list(zip(a.shape[:-1], a.place.strides, strict=False))):
        if extent != 1:
            if count != 1 and stride != step * count:
                return None
            count, step = integers.product((count, extent)), stride if count == 1 else step
    return count, step


def _is_symmetric(a: Array, b: Array) -> Condition:
    """Whether this may be `x @ x.T`, of which BLAS computes only half."""
    return a.ndim == b.ndim == 2 and integers.every(
        integers.equal(*map(storing.address_of_first, (a, b))),
        *map(integers.equal, a.place.strides, b.place.strides[::-1]),
    )


def _is_short(extent: Size) -> bool:
    return isinstance(extent, int) and extent <= tuning.UNROLLED


def matmul(c: Emitter, a: Any, b: Any, /) -> Any:
    a, b = as_array(c, a), as_array(c, b)
    dtype = np.result_type(a.dtype, b.dtype)
    if not (a.ndim and b.ndim) or is_half(dtype):
        raise Refusal("takes a matrix product of a number, or of float16")
    exactness.refuse_floats(c, dtype)
    c.frame.stack += a, b
    depth = same_extent(c, a.shape[-1], b.shape[-min(b.ndim, 2)])
    batch = elementwise.broadcast_shape(c, [a.shape[:-2], b.shape[:-2]])
    rows = integers.product(a.shape[:-1] if b.ndim == 2 else a.shape[-2:-1])
    is_vector = min(a.ndim, b.ndim) == 1 or rows == 1 or b.shape[-1] == 1
    if is_vector or dtype.kind not in "fc" or (_is_short(depth) and _is_short(b.shape[-1])):
        return _fused(c, a, b, batch, depth)
    a, b = (stored(c, x if x.dtype == dtype else elementwise.astype(c, x, dtype)) for x in (a, b))
    shape = (*batch, a.shape[-2], b.shape[-1])
    work = integers.product((*shape, depth))
    order = (*_batch_order(a, b), len(batch), len(batch) + 1)
    result = c.allocate(dtype, shape, order)
    c.operations += 1
    left, out = a, result
    if a.ndim > 2 == b.ndim and order == tuple(sorted(order)) and (stacked := _as_rows(a)):
        left = storing.view(c, a, (stacked[0], depth), (stacked[1], a.place.strides[-1]), (0, 1))
        out = storing.view(c, result, (stacked[0], shape[-1]), (shape[-1], 1), (0, 1))
    is_own = _suits_own_product(left, b)

    def fused() -> None:
        height = len(c.frame.stack)
        c.launch(nests.assignment(result, _fused(c, a, b, batch, depth).operand()))
        del c.frame.stack[height:]

    def otherwise() -> None:
        is_tiny = (is_own is False or out.ndim > 2) and integers.at_most(work, _FUSED_WORK)
        c.either(is_tiny, fused, lambda: delegating.fill(c, np.matmul, [left, b], out, work))

    c.either(is_own, lambda: _by_own_product(c, left, b, out), otherwise)
    return result


def dot(c: Emitter, a: Any, b: Any, /) -> Any:
    a, b = as_array(c, a), as_array(c, b)
    if not (a.ndim and b.ndim) or b.ndim > 2 or (a.ndim > 2 and a.order != tuple(range(a.ndim))):
        raise Refusal("calls `dot` on a number, or on an array of over two axes")
    return matmul(c, a, b)


def outer(c: Emitter, function: np.ufunc, a: Any, b: Any, /) -> Array:
    a, b = as_array(c, a), as_array(c, b)
    if not (a.ndim and b.ndim) or any(list(x.order) != sorted(x.order) for x in (a, b)):
        raise Refusal("takes an outer product of a number, or of an array that is not in C order")
    axes = tuple(range(a.ndim + b.ndim))
    return terms(c, function, a, axes[: a.ndim], b, axes[a.ndim :], a.shape + b.shape, axes)
