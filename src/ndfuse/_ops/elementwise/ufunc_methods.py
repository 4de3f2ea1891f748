"""The methods of a `Ufunc`.

Where ndfuse has an equivalent operation, such as `sum` for `add.reduce`, the method calls it, so it
fuses and has a gradient. The other methods run at once in NumPy and have no gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import Axes, listed_axes, one_axis
from ndfuse._basics.dtypes import Data, as_dtype, complex128, float64, int64, is_half, kind_of
from ndfuse._basics.layout import Layout
from ndfuse._core import handle
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_operand, check_target, copied
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._core.write import into, mutate, write
from ndfuse._graph.operations import keeps
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise.activations import logsumexp
from ndfuse._ops.elementwise.keywords import as_mask
from ndfuse._ops.elementwise.ufuncs import Out, Ufunc
from ndfuse._ops.indexing import keys
from ndfuse._ops.indexing.scatter import Update, scatter_update
from ndfuse._ops.manipulation.joining import stack
from ndfuse._ops.manipulation.shaping import reshape
from ndfuse._ops.statistics import cumulative, reductions, running_extremes

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_TOTALS = {"add": reductions.sum, "multiply": reductions.prod}
_EXTREMES = {"maximum": reductions.max, "minimum": reductions.min}
_TRUTHS = {"logical_and": reductions.all, "logical_or": reductions.any}
_RUNNING_TOTALS = {"add": cumulative.cumsum, "multiply": cumulative.cumprod}
_RECORDS = {"maximum": running_extremes.cumulative_max, "minimum": running_extremes.cumulative_min}
_UPDATES: dict[str, Update] = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
}

# A longer list is stacked: a chain of additions is less accurate than a sum, and slow to compile.
_LONGEST_CHAIN = 16


def _numpys(function: Ufunc, method: str) -> Callable[..., Any]:
    return getattr(getattr(np, function.__name__), method)  # type: ignore[no-any-return]


def _is_arrays(x: Any) -> bool:
    return isinstance(x, list | tuple) and set(map(type, x)) == {handle.Array}


def _operand(x: Any, name: str) -> NDArray:
    return stack(x) if _is_arrays(x) else as_array(x, name)


def _is_chain(function: Ufunc, arrays: Any) -> bool:
    """Whether to reduce a list of arrays by chaining the function, without stacking them."""
    if not (_is_arrays(arrays) and 1 < len(arrays) <= _LONGEST_CHAIN):
        return False
    dtype = arrays[0].dtype
    # Sums and products widen narrow integers, and round half precision only once. A chain would
    # not.
    is_widened = function.__name__ in _TOTALS and (dtype.kind in "biu" or is_half(dtype))
    return not is_widened and all((x.shape, x.dtype) == (arrays[0].shape, dtype) for x in arrays)


@composite
def reduce(
    function: Ufunc,
    x: Any,
    axis: Axes,
    dtype: DTypeLike | None,
    out: Out,
    keepdims: bool,
    initial: Operand | None,
    where: Operand,
) -> NDArray:
    kind, name = function.__name__, f"{function.__name__}.reduce"
    is_plain = dtype is None and initial is None and where is True
    if is_plain and type(axis) is int and not (axis or keepdims) and _is_chain(function, x):
        return into(out, functools.reduce(function, x), name)
    x = _operand(x, name)
    axes = listed_axes(axis if x.ndim else None, x.ndim, name)
    if kind in _TOTALS:
        return _TOTALS[kind](x, axes, dtype, out, keepdims, initial, where)
    if kind in _EXTREMES:
        x = x if dtype is None else astype(x, dtype, copy=False)
        return _EXTREMES[kind](x, axes, out, keepdims, initial, where)
    if kind in _TRUTHS and dtype is None and initial is None:
        return _TRUTHS[kind](x, axes, out, keepdims, where)
    if kind == "logaddexp" and is_plain and kind_of(x.dtype) == "f":
        return into(out, logsumexp(x, axes, keepdims=keepdims), name)

    def by_numpy(data: Data, mask: Any, *start: Any) -> Any:
        return _numpys(function, "reduce")(data, axes, wanted, None, keepdims, *start, where=mask)

    wanted = None if dtype is None else as_dtype(dtype, name)
    mask = where is True or as_mask(where, name, x.shape)
    return into(
        out, at_once(name, by_numpy, x, mask, *(() if initial is None else (initial,))), name
    )


@composite
def accumulate(
    function: Ufunc, x: Operand, axis: int, dtype: DTypeLike | None, out: Out
) -> NDArray:
    kind, name = function.__name__, f"{function.__name__}.accumulate"
    x = _operand(x, name)
    axis, wanted = one_axis(axis, x.ndim, name), None if dtype is None else as_dtype(dtype, name)
    if kind in _RUNNING_TOTALS:
        return _RUNNING_TOTALS[kind](x, axis, wanted, out)
    if kind in _RECORDS and x.dtype.kind != "c":
        return _RECORDS[kind](astype(x, wanted or x.dtype, copy=False), axis, out=out)
    return into(out, at_once(name, _numpys(function, "accumulate"), x, axis, wanted), name)


def _spread(g: Data, starts: Data, axis: int, extent: int) -> Data:
    """Add the gradient of each of `reduceat`'s sums to all of its terms."""
    counts = np.diff(starts, append=extent).clip(1)
    terms = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    total = np.zeros((*g.shape[:axis], extent, *g.shape[axis + 1 :]), g.dtype)
    key: Any = (*(slice(None),) * axis, terms)
    np.add.at(total, key, np.repeat(g, counts, axis))
    return total


@keeps(1)
def _by_sum(g: NDArray, _y: Layout, _g: Layout, starts: NDArray, axis: int, *_: Any) -> NDArray:
    return at_once("add.reduceat", np.add.reduceat, g, starts, axis, derivative=(_by_term,))


@keeps(1)
def _by_term(g: NDArray, _y: Layout, _x: Layout, starts: NDArray, axis: int, *_: Any) -> NDArray:
    return at_once("add.reduceat", _spread, g, starts, axis, _x.shape[axis], derivative=(_by_sum,))


@composite
def reduceat(
    function: Ufunc, x: Operand, indices: Operand, axis: int, dtype: DTypeLike | None, out: Out
) -> NDArray:
    name, by_numpy = f"{function.__name__}.reduceat", _numpys(function, "reduceat")
    x, starts = _operand(x, name), as_array(indices, name)
    axis, wanted = one_axis(axis, x.ndim, name), None if dtype is None else as_dtype(dtype, name)
    if starts.size and starts.dtype.kind not in "iu":
        raise TypeError(f"{name}: needs integer indices, got {starts.dtype}")
    starts = astype(starts, int64, copy=False)
    if function.__name__ != "add" or kind_of(wanted or x.dtype) not in "fc":
        return into(out, at_once(name, by_numpy, x, starts, axis, wanted), name)
    wide = astype(x, complex128 if x.dtype.kind == "c" else float64, copy=False)
    totals = at_once(name, by_numpy, wide, starts, axis, derivative=(_by_term,))
    return into(out, astype(totals, wanted or x.dtype, copy=False), name)


@composite
def paired(function: Ufunc, x1: Operand, x2: Operand) -> tuple[NDArray, NDArray]:
    """Return two arrays that broadcast to every pair of their elements."""
    first, second = (_operand(x, f"{function.__name__}.outer") for x in (x1, x2))
    return first[(..., *(None,) * second.ndim)], second


def _scatter(x: NDArray, key: Any, values: Operand, op: Update, name: str) -> None:
    """Do `ufunc.at` for any kind of index through `scatter_update`, which has a derivative."""
    places = copied(np.arange(x.size).reshape(x.shape), device=x.device)[key]
    flat = reshape(x, -1, copy=True)
    write(x, reshape(scatter_update(flat, places, values, op), x.shape), name)


@composite
def at(function: Ufunc, x: NDArray, key: Any, values: Operand) -> None:
    name, op = f"{function.__name__}.at", _UPDATES.get(function.__name__)
    check_target(x, name)
    given = as_operand(values, name)
    pattern, arrays = keys.split(key, x.ndim, name)
    is_rows = pattern == (keys.ARRAY,) and arrays[0].dtype.kind in "iu" and x.ndim > 0
    keeps_dtype = result_type(x, given) == x.dtype and (op != "div" or kind_of(x.dtype) in "fc")
    if op and is_rows and keeps_dtype:
        scatter_update(x, arrays[0], given, op)
    elif op and is_recorded(x, given) and kind_of(x.dtype) in "fc":
        _scatter(x, key, given, op, name)
    else:
        if result_type(given).kind == "c" and x.dtype.kind != "c":
            raise TypeError(f"{name}: cannot store complex values in {x.dtype}")

        def update(data: Data, operand: Any, *places: Data) -> None:
            _numpys(function, "at")(data, keys.joined(pattern, places), operand)

        mutate(name, update, x, given, *arrays)
