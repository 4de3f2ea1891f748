"""DJL methods whose arguments or results differ from those of the underlying function."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.ndlist import NDList
from ndfuse._array.operators import Binary
from ndfuse._basics.axes import Axes, ShapeLike, as_shape, integers
from ndfuse._basics.layout import Shape
from ndfuse._basics.threads import lock
from ndfuse._core import handle
from ndfuse._core.contents import data_of
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.ownership import with_owner_of
from ndfuse._core.scope import composite
from ndfuse._core.write import write
from ndfuse._ops.elementwise import arithmetic, closeness, logic
from ndfuse._ops.manipulation import joining, repeating, shaping, splitting
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray
    from ndfuse._sparse.array import SparseArray


def assigning(function: Binary, name: str) -> Callable[[NDArray, Operand], NDArray]:
    """Return the method that stores `function(x, other)` in `x`, and returns `x`."""

    def method(x: NDArray, other: Operand, /) -> NDArray:
        return function(x, other, out=x)

    method.__name__, method.__qualname__ = name, f"NDArray.{name}"
    method.__doc__ = f"Do `{name[:-1]}` in place, and return the array."
    return method


def uid_of(x: Any) -> str:
    with lock:
        if not hasattr(x, "_uid"):
            x._uid = os.urandom(16).hex()
    return str(x._uid)


def negi(x: NDArray, /) -> NDArray:
    """Negate in place, and return the array."""
    return arithmetic.negative(x, out=x)


@composite
def none(x: NDArray, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return whether every element is zero, along `axis` or in all.

    >>> nd.asarray([[0, 0], [0, 3]]).none(axis=1).tolist()
    [True, False]
    """
    return logic.logical_not(reductions.any(x, axis, keepdims=keepdims))


@composite
def content_equals(x: NDArray, other: Operand, /) -> bool:
    """Return whether all elements equal a number, or `x` equals an array in shape and elements.

    >>> nd.ones(3).content_equals(1), nd.ones(3).content_equals([1])
    (True, False)
    """
    if isinstance(other, int | float | complex | np.generic):
        return bool(reductions.all(logic.equal(x, other)))
    if getattr(other, "sparse_format", "dense") != "dense":
        return bool(other.content_equals(x))  # type: ignore[union-attr]
    return closeness.array_equal(x, other)


def shape_of(other: Any, name: str) -> Shape:
    return tuple(other.shape) if hasattr(other, "shape") else as_array(other, name).shape


def shape_equals(x: NDArray, other: Operand, /) -> bool:
    """Return whether the two shapes are the same."""
    return x.shape == shape_of(other, "shape_equals")


def reshape_like(x: NDArray, other: Operand, /) -> NDArray:
    """Return `x.reshape(other.shape)`."""
    return shaping.reshape(x, shape_of(other, "reshape_like"))


def broadcast(x: NDArray, /, *shape: ShapeLike) -> NDArray:
    """Return the read-only view `nd.broadcast_to(x, shape)`. Extents may be given one by one."""
    extents: Any = shape[0] if len(shape) == 1 else shape
    return shaping.broadcast_to(x, extents)


def _with_others(x: NDArray, others: Any) -> list[Any]:
    is_several = isinstance(others, list | tuple) and any(type(y) is handle.Array for y in others)
    return [x, *others] if is_several else [x, others]


@composite
def stack(x: NDArray, others: Operand | Sequence[NDArray], /, axis: int = 0) -> NDArray:
    """Join `x` and another array, or a list of `NDArray`s, along a new axis.

    >>> nd.zeros(2).stack(nd.ones(2), axis=1).tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    return joining.stack(_with_others(x, others), axis=axis)


@composite
def concat(x: NDArray, others: Operand | Sequence[NDArray], /, axis: int = 0) -> NDArray:
    """Join `x` and another array, or a list of `NDArray`s, along an axis that they have.

    >>> nd.zeros(2).concat(nd.ones(1)).tolist()
    [0.0, 0.0, 1.0]
    """
    return joining.concat(_with_others(x, others), axis=axis)


def split(
    x: NDArray, /, indices_or_sections: int | Sequence[int] | NDArray, axis: int = 0
) -> NDList:
    """Return the views that `nd.split` gives, as an `NDList`.

    >>> nd.arange(6).split([1, 4]).shapes
    [(1,), (3,), (2,)]
    """
    return NDList(splitting.split(x, indices_or_sections, axis))


def multiples(own: Shape, shape: ShapeLike, name: str) -> Shape:
    """Return how many times each of the `own` axes goes into `shape`, which describes the last."""
    wanted = as_shape(shape, name)
    whole = own[: max(len(own) - len(wanted), 0)] + wanted
    pairs = list(zip(whole, own, strict=False))
    if len(wanted) > len(own) or any(want % have if have else want for want, have in pairs):
        raise ValueError(f"{name}: needs multiples of the last axes of {own}, got {wanted}")
    return tuple(want // have if have else 1 for want, have in pairs)


@composite
def tile_to(x: NDArray, shape: ShapeLike, /) -> NDArray:
    """Repeat the whole array until it has `shape`. A shorter shape describes the last axes.

    >>> nd.arange(2).tile_to(6).tolist()
    [0, 1, 0, 1, 0, 1]
    """
    return repeating.tile(x, multiples(x.shape, shape, "tile_to"))


@composite
def repeat_to(x: NDArray, shape: ShapeLike, /) -> NDArray:
    """Repeat each element until the array has `shape`. A shorter shape describes the last axes.

    >>> nd.arange(2).repeat_to(6).tolist()
    [0, 0, 0, 1, 1, 1]
    """
    counts = multiples(x.shape, shape, "repeat_to")
    spaced = shaping.reshape(x, [n for extent in x.shape for n in (extent, 1)])
    pairs = list(zip(x.shape, counts, strict=True))
    spread = shaping.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return shaping.reshape(spread, [extent * count for extent, count in pairs], copy=True)


# The creation functions depend on the array class, so these three import them on first call.


def like(x: NDArray, /) -> NDArray:
    """Return an uninitialised array of the same shape, dtype and manager."""
    from ndfuse._ops.creation import like_functions

    return with_owner_of(x, like_functions.empty_like(x))


@composite
def zeros_like(x: NDArray, /) -> NDArray:
    """Return zeros of the same shape, dtype and manager."""
    from ndfuse._ops.creation import like_functions

    return with_owner_of(x, like_functions.zeros_like(x))


@composite
def ones_like(x: NDArray, /) -> NDArray:
    """Return ones of the same shape, dtype and manager."""
    from ndfuse._ops.creation import like_functions

    return with_owner_of(x, like_functions.ones_like(x))


@composite
def copy_to(x: NDArray, destination: NDArray, /) -> None:
    """Store the elements in another array of the same shape, cast to its dtype."""
    if type(destination) is not handle.Array:
        raise TypeError(f"copy_to: needs an NDArray, got {type(destination).__name__}")
    if destination.shape != x.shape:
        raise ValueError(f"copy_to: needs an array of shape {x.shape}, got {destination.shape}")
    write(destination, x, "copy_to")


def to_debug_string(
    x: NDArray | SparseArray,
    /,
    max_size: int = 100,
    max_depth: int = 10,
    max_rows: int = 10,
    max_columns: int = 20,
) -> str:
    """Return the array as text, truncated to the given limits.

    An array with over `max_size` elements or `max_depth` axes shows no elements, and is not
    evaluated. Otherwise the last axis is cut at `max_columns` and each other axis at `max_rows`.

    >>> print(nd.arange(6).reshape(2, 3).to_debug_string(max_rows=1, max_columns=2))
    ND: (2, 3) cpu() int64
    [[0, 1]]
    ... and 4 more elements
    """
    limits = integers((max_size, max_depth, max_rows, max_columns), "to_debug_string", "limits")
    if min(limits) < 0:
        raise ValueError(f"to_debug_string: needs limits of 0 or more, got {limits}")
    header = f"ND: {x.shape} {x.device} {x.dtype}"
    header += f" {x.sparse_format}" if x.is_sparse else ""
    if x.size > max_size:
        return f"{header}\n... {x.size} elements, over max_size={max_size}"
    if x.ndim > max_depth:
        return f"{header}\n... {x.ndim} axes, over max_depth={max_depth}"
    corner = [slice(max_rows if axis < x.ndim - 1 else max_columns) for axis in range(x.ndim)]
    key: Any = (*corner, ...)
    shown = data_of(x[key].to_dense())
    body = np.array2string(shown, separator=", ", threshold=shown.size)
    rest = f"\n... and {x.size - shown.size} more elements" if shown.size < x.size else ""
    return f"{header}\n{body}{rest}"
