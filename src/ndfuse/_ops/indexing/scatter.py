"""Updating slices in place at given indices. The cost depends only on the size of the updates."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from ndfuse._backends.cpu.native import indexed
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, DType, int64, kind_of, uint64
from ndfuse._basics.layout import Layout
from ndfuse._basics.sizes import is_large
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_numpy, check_target, copied
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._core.tape import refusing
from ndfuse._core.write import mutate
from ndfuse._graph.operations import RESULT, Derivative, keeps, unchanged
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing import gpu_scatter
from ndfuse._ops.manipulation.shaping import broadcast_to

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Update: TypeAlias = Literal["assign", "add", "sub", "mul", "div", "min", "max"]

_NAME = "scatter_update"
_UFUNCS: dict[str, np.ufunc | None] = {
    "assign": None,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def scatter(data: Data, indices: Data, updates: Data, op: Update, axis: int) -> None:
    """Update `data` in place. `updates` has its dtype, and the shape that `take` would give."""
    if not indices.size:
        return
    before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    ufunc: Any = _UFUNCS[op]
    if is_large(updates.size) and indices.dtype != uint64:
        axes = (*range(axis), *(None,) * indices.ndim, *range(axis + 1, data.ndim))
        if indexed.update(
            data, updates, ufunc, axes, {axis: indices[(..., *(None,) * len(after))]}
        ):
            return
    is_flattened = ufunc is not None and data.ndim > 1 and data.flags.c_contiguous
    # NumPy checks all indices before it writes, but flattening or casting could hide a bad one.
    if is_flattened or indices.dtype == uint64:
        for index in (int(indices.min()), int(indices.max())):
            if not -extent <= index < extent:
                raise IndexError(
                    f"index {index} is out of bounds for axis {axis} with size {extent}"
                )
    indices = indices.astype(int64, copy=False).ravel()
    updates = updates.reshape(*before, indices.size, *after)
    key: Any = (*(slice(None),) * axis, indices)
    if ufunc is None:
        data[key] = updates
    elif is_flattened:
        # `at` is several times faster on one axis.
        rows = np.arange(math.prod(before))[:, None] * extent + indices % extent
        places = rows[..., None] * math.prod(after) + np.arange(math.prod(after))
        ufunc.at(data.reshape(-1), places.ravel(), updates.ravel())
    else:
        ufunc.at(data, key, updates)


@twin_of(scatter)
def _scatter_on_gpu(cupy: Any, data: Any, indices: Any, updates: Any, op: Update, axis: int) -> Any:
    updates = updates.reshape(*data.shape[:axis], indices.size, *data.shape[axis + 1 :])
    data, updates = data.swapaxes(0, axis), updates.swapaxes(0, axis)
    return gpu_scatter.update(cupy, data, [indices], updates, _UFUNCS[op])


def _as_updates(updates: Operand, dtype: DType) -> NDArray:
    given = as_array(updates, _NAME)
    if given.size and _KIND_RANKS[kind_of(given.dtype)] > _KIND_RANKS[kind_of(dtype)]:
        raise TypeError(f"{_NAME}: cannot store {given.dtype} updates in a {dtype} array")
    if isinstance(updates, int | float | list | tuple):
        return copied(as_numpy(updates, dtype, _NAME))
    return astype(given, dtype, copy=False)


@composite
def scatter_update(
    x: NDArray, indices: Operand, updates: Operand, /, op: Update = "assign", axis: int = 0
) -> NDArray:
    """Update the slices of `x` at `indices` along `axis`, in place, and return `x`.

    `updates` broadcasts to the shape of `take(x, indices, axis)`. `op` is `"assign"`, `"add"`,
    `"sub"`, `"mul"`, `"div"`, `"min"` or `"max"`. Updates apply in the order of `indices`: each
    repeat of an index counts, and the last assignment wins.

    >>> nd.scatter_update(nd.zeros(3), [2, 0, 2], [5.0, 6.0, 7.0], op="add").tolist()
    [6.0, 0.0, 12.0]
    """
    check_target(x, _NAME)
    if op not in _UFUNCS:
        raise ValueError(f"{_NAME}: op must be one of {', '.join(_UFUNCS)}, got {op!r}")
    if (op == "div" and kind_of(x.dtype) not in "fc") or (op == "sub" and x.dtype.kind == "b"):
        raise TypeError(f"{_NAME}: op {op!r} is not defined for dtype {x.dtype}")
    axis, indices = one_axis(axis, x.ndim, _NAME), as_array(indices, _NAME)
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"{_NAME}: needs integer indices, got {indices.dtype}")
    updates = _as_updates(updates, x.dtype)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if updates.shape != shape:
        try:
            updates = broadcast_to(updates, shape)
        except ValueError:
            raise ValueError(
                f"{_NAME}: needs updates that broadcast to {shape}, got {updates.shape}"
            ) from None
    mutate(_NAME, scatter, x, indices, updates, op, axis, derivative=_RULES[op])
    return x


def _updated(x: NDArray, indices: NDArray, updates: Any, op: Update, axis: int) -> NDArray:
    return scatter_update(x.copy("K"), indices, updates, op, axis)


@keeps(1)
def _by_kept(
    g: NDArray, _y: Layout, _x: Layout, indices: NDArray, _u: Layout, _: Any, axis: int
) -> Any:
    return _updated(g, indices, 0, "assign", axis)


@keeps(1)
def _by_term(
    g: NDArray, _y: Layout, _x: Layout, indices: NDArray, _u: Layout, op: str, axis: int
) -> Any:
    found = g.take(indices, axis)
    if op != "assign":
        return found if op == "add" else -found
    numbers = copied(np.arange(indices.size).reshape(indices.shape))
    last = _updated(copied(np.zeros(g.shape[axis], int64)), indices, numbers, "assign", 0)
    return where((last.take(indices) == numbers)[(..., *(None,) * (g.ndim - axis - 1))], found, 0)


@keeps(1, ...)
def _by_scaled(g: NDArray, _y: Layout, _x: Layout, *args: Any) -> NDArray:
    return _updated(g, *args)


@keeps(RESULT, 1, 2)
def _by_divisor(
    g: NDArray, y: NDArray, _x: Layout, indices: NDArray, updates: NDArray, _: Any, axis: int
) -> NDArray:
    return -(g * y).take(indices, axis) / updates


@keeps(0)
def _by_flat(_g: NDArray, _y: Layout, updates: NDArray) -> NDArray:
    """Return zeros that cannot be differentiated further.

    When two other factors are 0, a factor's gradient and that gradient's derivative are both 0. The
    third derivative is not, so asking for it raises an error.
    """
    return at_once(_NAME, np.zeros_like, updates, derivative=(refusing(_NAME, "a third factor"),))


@keeps(0, 1, 2)
def _by_factor(
    g: NDArray, _y: Layout, x: NDArray, indices: NDArray, updates: NDArray, _: Any, axis: int
) -> NDArray:
    """Return the gradient of each factor of a "mul" update: the product of all the others.

    Non-zero factors are divided out of the product. Zero factors are counted separately.
    """
    is_zero = updates == 0
    safe = where(is_zero, 1, updates)
    product = (g * _updated(x, indices, safe, "mul", axis)).take(indices, axis) / safe

    def of_others(terms: NDArray) -> NDArray:
        totals = _updated(x.zeros_like().astype(terms.dtype), indices, terms, "add", axis)
        return totals.take(indices, axis) - terms

    # If exactly one other factor is 0, the gradient is 0 but still has a derivative with respect to
    # that factor.
    count, zero = of_others(astype(is_zero, int64)), of_others(where(is_zero, updates, 0))
    flat = at_once(_NAME, np.zeros_like, updates, derivative=(_by_flat,))
    return where(count == 0, product, where(count == 1, product * zero, flat))


@keeps(RESULT, 0, 1, 2)
def _by_best(
    g: NDArray, y: NDArray, x: NDArray, indices: NDArray, updates: NDArray, _: Any, axis: int
) -> tuple[NDArray, None, NDArray]:
    stays, wins = x == y, updates == y.take(indices, axis)
    count = _updated(astype(stays, int64), indices, astype(wins, int64), "add", axis)
    share = g / astype(count, g.dtype)
    return where(stays, share, 0), None, where(wins, share.take(indices, axis), 0)


_RULES: dict[str, Derivative] = {
    "assign": (_by_kept, None, _by_term),
    "add": (unchanged, None, _by_term),
    "sub": (unchanged, None, _by_term),
    "mul": (_by_scaled, None, _by_factor),
    "div": (_by_scaled, None, _by_divisor),
    "min": (_by_best, None, _by_best),
    "max": (_by_best, None, _by_best),
}
