"""Reductions. Sums are accurate along every axis, on NumPy's path as well as in kernels.

Their parameters are in NumPy's order. They avoid keyword-only parameters, whose defaults slow every
call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import (
    Data,
    DType,
    as_dtype,
    complex128,
    float32,
    float64,
    kind_of,
)
from ndfuse._basics.layout import Layout, Shape
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array, as_numpy, copied
from ndfuse._core.handle import as_number
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.views import view
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, Reduction, keeps
from ndfuse._ir import reducers
from ndfuse._ir.reducers import BY_NAME
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import arithmetic, logic
from ndfuse._ops.elementwise.keywords import as_mask

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_add: Any = np.add.reduce
_COMBINING = {
    "sum": arithmetic.add,
    "prod": arithmetic.multiply,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}
_PAIRWISE = (float32, float64)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _in_range(axes: Shape | int | None, rank: int) -> Shape:
    return normalize_axis_tuple(range(rank) if axes is None else axes, rank)


def _accurate_sum(data: Data, axes: Any, dtype: DType | None, keepdims: bool) -> Any:
    """Sum accurately along any axes.

    NumPy sums pairwise only along contiguous memory. Along other axes, accumulate in a wider dtype,
    or copy the data so that the axes are contiguous.
    """
    if data.size <= tuning.PLAIN_SUM and data.itemsize > 2:
        return _add(data, axes, dtype, None, keepdims)
    result = data.dtype if dtype is None else dtype
    if kind_of(result) not in "fc" or (axes is None and result in _PAIRWISE and data.flags.forc):
        return _add(data, axes, dtype, None, keepdims)
    axes = (
        _in_range(axes, data.ndim)
        if axes is None or type(axes) in (int, tuple)
        else normalize_axis_tuple(axes, data.ndim)
    )
    count = math.prod(map(data.shape.__getitem__, axes))
    is_pairwise = len(axes) == 1 and data.strides[axes[0]] == data.itemsize
    if result in _PAIRWISE and len(axes) == data.ndim > 1 and data.strides[-1] == data.itemsize:
        return _add(_add(data, -1, dtype, None, True), axes, dtype, None, keepdims)
    if result in _PAIRWISE and (is_pairwise or count <= tuning.NAIVE_FLOAT32_SUM):
        return _add(data, axes, dtype, None, keepdims)
    wide = complex128 if result.kind == "c" else float64
    total = _add(data, axes, wide, None, keepdims)
    if result == wide and count > tuning.NAIVE_FLOAT64_SUM and not is_pairwise:
        rows = np.moveaxis(data, axes, range(-len(axes), 0)).astype(wide, "C")
        exact = _add(rows.reshape(-1, count), 1).reshape(np.shape(total))
        total = exact[()] if np.isscalar(total) else np.positive(exact, out=total)
    return total.astype(result, copy=False)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _restoring(rank: int, axes: Shape) -> tuple[Any, ...]:
    return tuple(None if axis in axes else slice(None) for axis in range(rank))


def with_axes(x: NDArray, axes: Shape, keepdims: bool) -> NDArray:
    """Return a reduction's result, or its gradient, ready to broadcast against the operand."""
    if keepdims or not (axes and x.ndim) or axes[-1] == len(axes) - 1:
        return x
    return view("gradient", x, subscript, _restoring(x.ndim + len(axes), axes))


def _by_term(
    g: NDArray, _y: Layout, _x: Layout, axes: Shape, _dtype: Any, keepdims: bool
) -> NDArray:
    return with_axes(g, axes, keepdims)


SUM = Reduction("sum", _accurate_sum, BY_NAME["sum"], is_by_parts=True, derivative=(_by_term,))


def _as_initial(initial: Operand, dtype: DType, name: str) -> NDArray:
    start = initial if type(initial) is handle.Array else copied(as_numpy(initial, dtype, name))
    if start.ndim:
        raise ValueError(f"{name}: needs one number as initial, got shape {start.shape}")
    return astype(start, dtype, copy=False)


@composite
def _qualified(
    op: Reduction,
    x: Operand,
    axis: Axes,
    keepdims: bool,
    out: NDArray | None,
    where: Operand = True,
    initial: Operand | None = None,
    dtype: DType | None = None,
) -> NDArray:
    """Reduce with NumPy's keywords. Elements that `where` excludes become a neutral value."""
    x = as_array(x, op.name)
    is_extreme = op in (MAX, MIN)
    if is_extreme and initial is None and where is not True:
        raise ValueError(f"{op.name}: needs initial= beside where=, for when nothing is selected")
    if is_extreme and initial is not None:
        initial = _as_initial(initial, x.dtype, op.name)
    if where is not True:
        neutral = initial if is_extreme and initial is not None else op in (PROD, ALL)
        x = logic.where(as_mask(where, op.name, x.shape), x, neutral)
    if is_extreme and isinstance(initial, handle.Array) and not x.size:
        axes = listed_axes(axis, x.ndim, op.name)
        shape = [1 if n in axes else k for n, k in enumerate(x.shape) if keepdims or n not in axes]
        return into(out, as_number(initial.to_device(x.device).broadcast(shape).copy()), op.name)
    result = reduce(op, x, axis, keepdims, dtype)
    if initial is not None:
        result = _COMBINING[op.name](result, _as_initial(initial, result.dtype, op.name))
    return into(out, result, op.name)


def sum(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> NDArray:
    """Add the elements along `axis`, or all of them. Small integers and booleans give 64 bits.

    `where` is a mask of the elements to include, and `initial` is added to the total.

    >>> nd.sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    wanted = None if dtype is None else as_dtype(dtype, "sum")
    if type(x) is handle.Array and out is initial is None and where is True:
        return reduce(SUM, x, axis, keepdims, wanted)
    return _qualified(SUM, x, axis, keepdims, out, where, initial, wanted)


def _with(ufunc: Any) -> Callable[[Data, Any, DType | None, bool], Any]:
    return lambda data, axes, dtype, keepdims: ufunc.reduce(data, axes, dtype, None, keepdims)


# For float64 terms whose total will be rounded to a narrower dtype.
ROUGH_SUM = Reduction(
    "sum",
    _with(np.add),
    lambda *_: (float64, reducers.plain(reducers.add, 0, float64, float64)),
    derivative=(_by_term,),
)


@keeps(0)
def _by_factor(g: NDArray, _y: Layout, x: NDArray, axes: Shape, _: Any, keepdims: bool) -> NDArray:
    """Return the gradient of `prod` from prefix and suffix products. Dividing would fail at 0."""
    if not x.size:
        return x
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    moved = x.astype(g.dtype, copy=False).transpose(order)
    rows = moved.reshape(-1, math.prod(x.shape[axis] for axis in axes))
    before, after = rows.ones_like(), rows.ones_like()
    before[:, 1:] = rows[:, :-1].cumprod(1)
    after[:, -2::-1] = rows[:, :0:-1].cumprod(1)
    others = (before * after).reshape(moved.shape).transpose(np.argsort(order).tolist())
    return with_axes(g, axes, keepdims) * others


PROD = Reduction("prod", _with(np.multiply), BY_NAME["prod"], derivative=(_by_factor,))


def prod(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> NDArray:
    """Multiply the elements along `axis`, or all of them.

    >>> nd.prod([[1, 2], [3, 4]], axis=1).tolist()
    [2, 12]
    """
    wanted = None if dtype is None else as_dtype(dtype, "prod")
    if type(x) is handle.Array and out is initial is None and where is True:
        return reduce(PROD, x, axis, keepdims, wanted)
    return _qualified(PROD, x, axis, keepdims, out, where, initial, wanted)


def shared_among(is_best: NDArray, g: NDArray, axes: Shape, keepdims: bool) -> NDArray:
    """Give the elements that tie for an extreme equal shares of its gradient."""
    count = sum(is_best, axes, keepdims=True).astype(reducers.widened(g.dtype))
    return logic.where(is_best, with_axes(g, axes, keepdims) / count, 0)


@keeps(RESULT, 0)
def _by_best(g: NDArray, y: NDArray, x: NDArray, axes: Shape, _: Any, keepdims: bool) -> NDArray:
    return shared_among((x == with_axes(y, axes, keepdims)) | (x != x), g, axes, keepdims)


def _extreme(name: str, ufunc: np.ufunc) -> Reduction:
    return Reduction(name, _with(ufunc), BY_NAME[name], has_identity=False, derivative=(_by_best,))


MAX = _extreme("max", np.maximum)
MIN = _extreme("min", np.minimum)


def max(
    x: Operand,
    /,
    axis: Axes = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> NDArray:
    """Return the largest element along `axis`, or of all. It is NaN if any is.

    `initial` counts as one more element. `where` is a mask of the elements to include, and requires
    `initial`.

    >>> nd.max([[1, 5], [3, 4]], axis=1).tolist()
    [5, 4]
    """
    if type(x) is handle.Array and out is initial is None and where is True:
        return reduce(MAX, x, axis, keepdims)
    return _qualified(MAX, x, axis, keepdims, out, where, initial)


def min(
    x: Operand,
    /,
    axis: Axes = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> NDArray:
    """Return the smallest element along `axis`, or of all. It is NaN if any is.

    >>> nd.min([[1, 5], [3, 4]], axis=1).tolist()
    [1, 3]
    """
    if type(x) is handle.Array and out is initial is None and where is True:
        return reduce(MIN, x, axis, keepdims)
    return _qualified(MIN, x, axis, keepdims, out, where, initial)


def _locating(name: str, locate: Callable[..., Any]) -> Reduction:
    def reference(data: Data, axes: Any, dtype: DType | None, keepdims: bool) -> Any:
        if not keepdims and (axes is None or (type(axes) is tuple and len(axes) == data.ndim)):
            return locate(data)
        if type(axes) is not tuple or len(axes) == 1:
            return locate(data, axes[0] if type(axes) is tuple else axes, keepdims=keepdims)
        kept = [axis for axis in range(data.ndim) if axis not in axes]
        count = math.prod(data.shape[axis] for axis in axes)
        rows = data.transpose(*kept, *sorted(axis % data.ndim for axis in axes)) if axes else data
        found = locate(rows.reshape(*rows.shape[: len(kept)], count), -1)
        return np.expand_dims(found, axes) if keepdims else found

    return Reduction(name, reference, BY_NAME[name], has_identity=False, stops_early=True)


ARGMAX = _locating("argmax", np.ndarray.argmax)
ARGMIN = _locating("argmin", np.ndarray.argmin)


def _locate(op: Reduction, x: Operand, axis: Axes, keepdims: bool, out: NDArray | None) -> NDArray:
    if not (axis is None or type(axis) is int):
        x = as_array(x, op.name)
        axis = listed_axes(axis, x.ndim, op.name)
    if type(x) is handle.Array and out is None:
        return reduce(op, x, axis, keepdims)
    return _qualified(op, x, axis, keepdims, out)


def argmax(
    x: Operand, /, axis: Axes = None, *, keepdims: bool = False, out: NDArray | None = None
) -> NDArray:
    """Return the position of the first largest element, or of the first NaN.

    Over several axes, or all, it is a flat index into those axes in C order.

    >>> nd.argmax([[1, 5], [7, 4]], axis=1).tolist()
    [1, 0]
    """
    return _locate(ARGMAX, x, axis, keepdims, out)


def argmin(
    x: Operand, /, axis: Axes = None, *, keepdims: bool = False, out: NDArray | None = None
) -> NDArray:
    """Return the position of the first smallest element, or of the first NaN, as `argmax` does.

    >>> nd.argmin([[3, 5], [7, 1]]).item()
    3
    """
    return _locate(ARGMIN, x, axis, keepdims, out)


ALL = Reduction("all", _with(np.logical_and), BY_NAME["all"], stops_early=True)
ANY = Reduction("any", _with(np.logical_or), BY_NAME["any"], stops_early=True)


def all(
    x: Operand,
    /,
    axis: Axes = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    where: Operand = True,
) -> NDArray:
    """Return whether every element along `axis`, or of the whole array, is non-zero.

    >>> nd.all([[1, 0], [2, 3]], axis=1).tolist()
    [False, True]
    """
    if type(x) is handle.Array and out is None and where is True:
        return reduce(ALL, x, axis, keepdims)
    return _qualified(ALL, x, axis, keepdims, out, where)


def any(
    x: Operand,
    /,
    axis: Axes = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    where: Operand = True,
) -> NDArray:
    """Return whether some element along `axis`, or of the whole array, is non-zero.

    >>> nd.any([[0, 0], [0, 3]], axis=1).tolist()
    [False, True]
    """
    if type(x) is handle.Array and out is None and where is True:
        return reduce(ANY, x, axis, keepdims)
    return _qualified(ANY, x, axis, keepdims, out, where)
