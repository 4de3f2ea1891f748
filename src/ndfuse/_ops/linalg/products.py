"""Matrix products. Thin ones fuse, medium-sized ones use our own kernel, and large ones BLAS."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.device import one_device
from ndfuse._basics.dtypes import Data, DType, float32, float64, is_half
from ndfuse._basics.layout import Layout, dense
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import shortcut
from ndfuse._core.handle import as_number, layout_of_array, storage_of
from ndfuse._core.irregular import is_allowed
from ndfuse._core.library import twin_of
from ndfuse._core.policy import choose, must_defer
from ndfuse._core.record import deferred, reduce
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import Reduction, keeps
from ndfuse._graph.step import matrix_product_step
from ndfuse._ir import reducers
from ndfuse._ir.functions import Reducer
from ndfuse._memory import pool
from ndfuse._ops.composites import as_one
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


# BLAS does this many multiplications in the time that NumPy takes to add one element.
_WORK_SCALE = tuning.DEFER_PRODUCT_WORK // tuning.DEFER_FROM


class _Shapes(NamedTuple):
    """Properties of a product, derived from its operands' layouts.

    `work` counts multiplications.
    """

    result: Layout
    work: int
    is_thin: bool


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _shapes(a: Layout, b: Layout) -> _Shapes:
    device = one_device([a.device, b.device], "matmul")
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            "matmul: needs the last axis of the first array to match the second-to-last of the "
            f"second, got shapes {left} and {right}"
        )
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2]
    result = dense(dtype, (*broadcast((left[:-2], right[:-2]), "matmul"), *rows, *columns))
    # BLAS does not support integers, and for a very thin matrix its time goes on packing.
    is_thin = not is_half(dtype) and (
        dtype.kind != "f"
        or left[-1] <= tuning.FUSED_DEPTH
        or math.prod(rows + columns) <= tuning.FUSED_RESULTS
        or 1 in (math.prod(rows), math.prod(columns))
    )
    return _Shapes(result.on(device), result.size * left[-1], is_thin)


def _summing(dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
    """Accumulate in the result's dtype, as BLAS does, but use float64 for long float32 sums."""
    wide = float64 if result == float32 and count > tuning.FLOAT32_DOT else result
    return wide, reducers.plain(reducers.add, 0, wide, result)


_DOT = Reduction("sum", reductions.SUM.reference, _summing, derivative=reductions.SUM.derivative)


def _fused(a: NDArray, b: NDArray, dtype: DType) -> NDArray:
    if b.ndim == 1:
        terms, axis = a * b, -1
    else:
        # Each row of a small second matrix is read many times, so make it C-contiguous.
        is_reused = b.size < tuning.CHAIN_FROM <= a.size and a.shape[-1] <= tuning.FUSED_DEPTH
        if is_reused and choose(0, (b,)) == "run":
            b = astype(b, b.dtype, copy=False, order="C")
        terms, axis = a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), -2
    return astype(reduce(_DOT, terms, axis, False, dtype), dtype, copy=False, order="C")


def _in_stages(a: NDArray, b: NDArray) -> NDArray:
    """Multiply by splitting the inner axis (split-K) and adding up the partial products.

    Threads then share the work, and each element is read once.
    """
    (rows, depth), stages = a.shape, tuning.PRODUCT_TASKS
    end = depth - depth % stages
    left = a[:, :end].reshape(rows, stages, -1).swapaxes(0, 1)
    total = matmul(left, b[:end].reshape(stages, end // stages, -1)).sum(axis=0)
    return total if end == depth else total + matmul(a[:, end:], b[end:])


def _by_blas(a: Data, b: Data, layout: Layout) -> Data:
    return np.matmul(a, b, out=pool.allocate(layout)[0])


@twin_of(_by_blas, np.matmul)
def _by_cublas(cupy: Any, a: Any, b: Any, *_: Layout) -> Any:
    dtype = np.result_type(a.dtype, b.dtype)
    return cupy.matmul(a.astype(dtype, copy=False), b.astype(dtype, copy=False))


def _as_matrices(g: NDArray, a: Layout | NDArray, b: Layout | NDArray) -> NDArray:
    """Restore to a product's gradient the axes that vector operands dropped."""
    g = g[..., None] if len(b.shape) == 1 else g
    return g[..., None, :] if len(a.shape) == 1 else g


@keeps(1)
def _by_first(g: NDArray, _y: Layout, _a: Layout, b: NDArray, *_: Any) -> NDArray:
    if b.ndim <= 2:
        return matmul(g, b.T) if b.ndim == 2 else g[..., None] * b
    found = matmul(_as_matrices(g, _a, b), b.mT)
    return found[..., 0, :] if len(_a.shape) == 1 else found


@keeps(0)
def _by_second(g: NDArray, _y: Layout, a: NDArray, _b: Layout, *_: Any) -> NDArray:
    if a.ndim == 2 and len(_b.shape) <= 2:
        return matmul(a.T, g)
    g, a = _as_matrices(g, a, _b), a[None] if a.ndim == 1 else a
    if len(_b.shape) <= 2 < a.ndim and a.size and g.size:
        a, g = a.reshape(-1, a.shape[-1]), g.reshape(-1, g.shape[-1])
    found = matmul(a.mT, g)
    return found[..., 0] if len(_b.shape) == 1 else found


_RULES = (_by_first, _by_second)


def _is_deep(layout: Layout, depth: int) -> bool:
    is_small = max(layout.shape) <= tuning.STAGED_SIDE and not layout.is_on_gpu
    return is_small and depth * sum(layout.shape) >= tuning.STAGED_ELEMENTS


def _deferred(a: NDArray, b: NDArray, layout: Layout) -> NDArray | None:
    """Return a deferred product that a plan can run without Python, or None.

    It uses ndfuse's own kernel or, in a trace, BLAS.
    """
    a, b = astype(a, layout.dtype, copy=False), astype(b, layout.dtype, copy=False)
    if not (layout.is_on_gpu or _is_own(layout_of_array(a), layout_of_array(b))):
        if not (is_tracing() and b.ndim == 2):
            return None
        if a.ndim > 2:
            return matmul(a.reshape(-1, a.shape[-1]), b).reshape(layout.shape)
        a, b = (x if cpu.blas_layout(layout_of_array(x)) else x.copy() for x in (a, b))
    elif a.ndim == b.ndim == 2 and _is_deep(layout, len(b)):
        return as_one("matmul", _in_stages, a, b, derivative=_RULES)
    return deferred(matrix_product_step(layout, a.shape[-1]), a, b, derivative=_RULES)


_is_own = lru_cache(tuning.STEP_CACHE_ENTRIES)(cpu.has_own_product)


def _suits_blas(x: Data, y: Data) -> bool:
    """Whether a product of irregular arrays is better left to BLAS than planned for its size.

    A plan serves any number of whole rows, and so still pays for a large array of those.
    """
    larger = x if x.size > y.size else y
    is_usual = x.dtype == y.dtype and x.dtype.kind == "f" and x.itemsize in larger.strides
    is_new = larger.size < tuning.IRREGULAR_SIZE or not larger.flags.forc
    return is_usual and is_new and len(y) > tuning.FUSED_DEPTH and is_allowed()


def _is_block(x: NDArray) -> bool:
    """Whether this is part of a matrix, as in a factorisation, where each width needs a plan."""
    layout = layout_of_array(x)
    is_wide = len(layout.shape) == 2 and min(layout.shape) > tuning.FUSED_DEPTH
    return is_wide and not layout.is_dense and 1 in layout.strides and layout.dtype.kind == "f"


def _is_symmetric(a: NDArray, b: NDArray) -> bool:
    """Whether this is a large `x @ x.T`, of which BLAS computes only half."""
    if a.ndim != 2 or len(a) <= tuning.SYMMETRIC_SIDE or storage_of(a) is not storage_of(b):
        return False
    return (a.shape, a.strides) == (b.shape[::-1], b.strides[::-1]) and a.itemsize in a.strides


def quick_product(x: Data, y: Data) -> Any:
    """Return a product of vectors or matrices if it is too little work to plan, or else None."""
    if not (0 < x.ndim < 3 and 0 < y.ndim < 3 and x.itemsize > 2 and (depth := len(y))):
        return None
    if not (is_small(x.size) and is_small(y.size)):
        return x @ y if _suits_blas(x, y) else None
    work = x.size * y.size // depth
    is_for_blas = depth > tuning.FUSED_DEPTH and x.dtype.kind == "f"
    return (
        None
        if work >= tuning.CHAIN_FROM
        and is_large(work, min(depth, _WORK_SCALE) if is_for_blas else 1)
        else x.dot(y)
    )


def matmul(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the matrix product `x1 @ x2`. Axes before the last two broadcast.

    >>> nd.matmul([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    if out is None and type(x1) is type(x2) is handle.Array:
        result = shortcut(
            quick_product, x1, x2, name="matmul", derivative=_RULES, takes_irregular=True
        )
        if result is not None:
            return result
    return _product(x1, x2, out)


@composite
def _product(x1: Operand, x2: Operand, out: NDArray | None) -> NDArray:
    if out is not None:
        return into(out, matmul(x1, x2), "matmul")
    a, b = as_array(x1, "matmul"), as_array(x2, "matmul")
    if a is not x1 or b is not x2:
        return matmul(a, b)
    if a.itemsize == 2 and is_half(dtype := result_type(a, b)):
        # BLAS has no half precision, and NumPy's own loop takes a hundred times as long.
        return astype(matmul(astype(a, float32), astype(b, float32)), dtype)
    layout, work, is_thin = _shapes(layout_of_array(a), layout_of_array(b))
    is_vector = a.ndim == 1 or b.ndim == 1
    scale = tuning.WHOLE_FACTOR if is_vector else 1 if is_thin else _WORK_SCALE
    is_for_blas = is_vector and a.dtype == b.dtype and (_is_block(a) or _is_block(b))
    worth = 0 if is_for_blas else work // scale
    is_planned = work and layout.dtype.kind != "c" and choose(worth, (a, b)) != "run"
    if is_planned and (is_thin or must_defer(a, b) or not _is_symmetric(a, b)):
        if is_thin:
            return as_one("matmul", _fused, a, b, layout.dtype, derivative=_RULES)
        if layout.dtype in (float32, float64) and (result := _deferred(a, b, layout)) is not None:
            return result
    if layout.size < tuning.CHAIN_FROM and a.ndim == b.ndim == 2:
        return at_once("matmul", np.matmul, a, b, derivative=_RULES)
    return as_number(at_once("matmul", _by_blas, a, b, layout, derivative=_RULES))
