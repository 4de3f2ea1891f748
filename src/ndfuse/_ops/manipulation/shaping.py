"""Changing an array's shape or the order of its axes. Results are views wherever NumPy's are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import (
    Axes,
    ShapeLike,
    as_order,
    as_shape,
    broadcast,
    integers,
    listed_axes,
    one_axis,
)
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand, as_array, as_viewable
from ndfuse._core.direct import quick
from ndfuse._core.scope import composite
from ndfuse._core.views import small_view, view
from ndfuse._ops.data_types import casting

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _reshaped(data: Data, how: tuple[Shape, Any]) -> Data:
    return data.reshape(how[0], order=how[1], copy=False)


def _reshaped_in_c_order(data: Data, shape: Any) -> Data:
    # NumPy would treat any negative extent as -1.
    for extent in shape if type(shape) is tuple else (shape,):
        if extent < -1:
            raise ValueError
    return data.reshape(shape)


def completed(shape: Shape, size: int) -> Shape:
    """Fill in the extent given as -1."""
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known > 0 and size % known == 0:
        shape = tuple(size // known if extent == -1 else extent for extent in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != size:
        raise ValueError(f"reshape: needs a shape with {size} elements, got {shape}")
    return as_shape(shape, "reshape")


def reshape(
    x: Operand, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None
) -> NDArray:
    """Return the elements, read in `order`, in a new shape. One extent may be -1.

    The result is a view if strides can express it. `copy=False` requires a view, and `copy=True`
    always copies.

    >>> nd.reshape(nd.arange(6), (2, -1)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    is_usual = order == "C" and not copy and type(shape) in (int, tuple)
    if is_usual and (result := small_view(x, _reshaped_in_c_order, shape)) is not None:
        return result
    x = as_viewable(x, "reshape")
    how = integers(shape, "reshape", "a shape"), as_order(order, "CF", "reshape")
    if not copy and min(how[0], default=0) >= -1:
        try:
            return view("reshape", x, _reshaped, how)
        except ValueError:
            pass
    how = completed(how[0], x.size), how[1]
    if copy is False:
        raise ValueError(
            f"reshape: needs a copy to give shape {how[0]} to an array of shape {x.shape} "
            f"and strides {x.strides}, but got copy=False"
        )
    return view("reshape", casting.copy(x, how[1]), _reshaped, how)


def ravel(x: Operand, /, order: str = "C") -> NDArray:
    """Return the elements along one axis: a view if they are contiguous in `order`.

    >>> nd.ravel([[1, 2], [3, 4]], order="F").tolist()
    [1, 3, 2, 4]
    """
    if order == "C" and (result := small_view(x, np.ndarray.ravel)) is not None:
        return result
    x, order = as_viewable(x, "ravel"), as_order(order, "CF", "ravel")
    return reshape(x, -1, order, copy=not casting.is_contiguous(x, order))


@quick(np.ndarray.flatten, 1)
def flatten(x: Operand, /, order: str = "C") -> NDArray:
    """Return a copy of the elements along one axis.

    >>> nd.flatten([[1, 2], [3, 4]]).tolist()
    [1, 2, 3, 4]
    """
    return reshape(as_array(x, "flatten"), -1, order, copy=True)


def permute_dims(x: Operand, /, axes: Sequence[int] | None = None) -> NDArray:
    """Return a view whose axis `n` is `axes[n]` of `x`. The default reverses the axes.

    >>> nd.permute_dims(nd.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    if (result := small_view(x, np.ndarray.transpose, axes)) is not None:
        return result
    x = as_viewable(x, "permute_dims")
    if axes is not None:
        axes = listed_axes(axes, x.ndim, "permute_dims")
        if len(axes) != x.ndim:
            raise ValueError(f"permute_dims: needs each of {x.ndim} axes once, got {axes}")
    return view("permute_dims", x, np.ndarray.transpose, axes)


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> NDArray:
    """Return a view with two axes exchanged.

    >>> nd.swapaxes(nd.zeros((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    if (result := small_view(x, np.ndarray.swapaxes, axis1, axis2)) is not None:
        return result
    x = as_viewable(x, "swapaxes")
    axes = list(range(x.ndim))
    first, second = one_axis(axis1, x.ndim, "swapaxes"), one_axis(axis2, x.ndim, "swapaxes")
    axes[first], axes[second] = second, first
    return view("swapaxes", x, np.ndarray.transpose, axes)


def matrix_transpose(x: Operand, /) -> NDArray:
    """Return a view with the last two axes exchanged.

    >>> nd.matrix_transpose(nd.zeros((5, 2, 3))).shape
    (5, 3, 2)
    """
    x = as_viewable(x, "matrix_transpose")
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 axes, got shape {x.shape}")
    return swapaxes(x, -2, -1)


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> NDArray:
    """Return a view with new axes of extent 1, at these positions of the result.

    >>> nd.expand_dims(nd.zeros(3), -1).shape
    (3, 1)
    """
    x = as_viewable(x, "expand_dims")
    rank = x.ndim + len(integers(axis, "expand_dims", "axes"))
    axes = listed_axes(axis, rank, "expand_dims")
    key = (*(None if n in axes else slice(None) for n in range(rank)), ...)
    return view("expand_dims", x, np.ndarray.__getitem__, key)


def squeeze(x: Operand, /, axis: Axes = None) -> NDArray:
    """Return a view without these axes of extent 1, or without all such axes.

    >>> nd.squeeze(nd.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    if (result := small_view(x, np.ndarray.squeeze, axis)) is not None:
        return result
    x = as_viewable(x, "squeeze")
    shape = x.shape
    axes = [n for n in listed_axes(axis, x.ndim, "squeeze") if axis is not None or shape[n] == 1]
    if any(shape[n] != 1 for n in axes):
        raise ValueError(f"squeeze: needs axes of extent 1, got axis {axis} of shape {shape}")
    key = (*(0 if n in axes else slice(None) for n in range(x.ndim)), ...)
    return view("squeeze", x, np.ndarray.__getitem__, key)


def broadcast_to(x: Operand, /, shape: ShapeLike) -> NDArray:
    """Return a read-only view that repeats `x` to fill `shape`.

    >>> nd.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    x = as_viewable(x, "broadcast_to")
    shape = as_shape(shape, "broadcast_to", x.dtype.itemsize)
    if broadcast((x.shape, shape), "broadcast_to") != shape:
        raise ValueError(f"broadcast_to: needs an array that fits shape {shape}, got {x.shape}")
    return view("broadcast_to", x, np.broadcast_to, shape)


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """Return the shape that arrays of these shapes broadcast to.

    >>> nd.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    return broadcast([as_shape(shape, "broadcast_shapes") for shape in shapes], "broadcast_shapes")


@composite
def broadcast_arrays(*arrays: Operand) -> tuple[NDArray, ...]:
    """Broadcast the arrays to a common shape. Those whose shape changes become read-only views.

    >>> [x.shape for x in nd.broadcast_arrays([[1], [2]], [1, 2, 3])]
    [(2, 3), (2, 3)]
    """
    given = [as_viewable(x, "broadcast_arrays") for x in arrays]
    shape = broadcast([x.shape for x in given], "broadcast_arrays")
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in given)


def moveaxis(
    x: Operand, /, source: int | Sequence[int], destination: int | Sequence[int]
) -> NDArray:
    """Return a view with some axes moved to new positions. The others keep their order.

    >>> nd.moveaxis(nd.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_viewable(x, "moveaxis")
    rank = x.ndim
    moved, places = (listed_axes(axes, rank, "moveaxis") for axes in (source, destination))
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: needs a destination for each of {moved}, got {destination}")
    axes = [n for n in range(rank) if n not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        axes.insert(place, axis)
    return view("moveaxis", x, np.ndarray.transpose, axes)


def flip(x: Operand, /, axis: Axes = None) -> NDArray:
    """Return a view with the elements reversed along `axis`, or along every axis.

    >>> nd.flip([[1, 2], [3, 4]], axis=1).tolist()
    [[2, 1], [4, 3]]
    """
    if axis is None and (result := small_view(x, np.flip)) is not None:
        return result
    x = as_viewable(x, "flip")
    key = [slice(None)] * x.ndim
    for n in listed_axes(axis, len(key), "flip"):
        key[n] = slice(None, None, -1)
    return view("flip", x, np.ndarray.__getitem__, (*key, ...))


def _diagonal(data: Data, how: tuple[int, int, int]) -> Data:
    return data.diagonal(*how)


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> NDArray:
    """Return a read-only view of the diagonal `offset` places above the main one, as its last axis.

    >>> nd.diagonal([[1, 2], [3, 4]]).tolist()
    [1, 4]
    """
    x = as_viewable(x, "diagonal")
    shape = x.shape
    if len(shape) < 2:
        raise ValueError(f"diagonal: needs at least 2 axes, got shape {shape}")
    first, second = one_axis(axis1, len(shape), "diagonal"), one_axis(axis2, len(shape), "diagonal")
    (offset,) = integers(offset, "diagonal", "the offset")
    offset = min(max(offset, -shape[first]), shape[second])
    return view("diagonal", x, _diagonal, (offset, first, second))
