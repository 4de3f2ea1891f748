"""Memory order, strides and arrays over existing buffers. Every view is bounds-checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._basics.axes import Axes, ShapeLike, as_order, as_shape, integers, listed_axes
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import call
from ndfuse._core.convert import Operand, as_viewable, copied
from ndfuse._core.handle import layout_of_array, sharing
from ndfuse._core.views import view
from ndfuse._ops.indexing.subscript import getitem
from ndfuse._ops.manipulation.shaping import permute_dims

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def order_of(x: NDArray) -> Literal["C", "F"] | None:
    layout = layout_of_array(x)
    moving = [axis for axis in layout.order if layout.strides[axis]]
    if moving == sorted(moving) or not layout.size:
        return "C"
    return "F" if moving == sorted(moving, reverse=True) else None


def strides_for(shape: ShapeLike, order: str = "C") -> Shape:
    """Return the strides, in elements, of a contiguous array of this shape in order C or F.

    >>> nd.strides_for((2, 3, 4)), nd.strides_for((2, 3, 4), "f")
    ((12, 4, 1), (1, 2, 6))
    """
    extents = [max(extent, 1) for extent in as_shape(shape, "strides_for")]
    is_c = as_order(order, "CF", "strides_for") == "C"
    return tuple(math.prod(extents[n + 1 :] if is_c else extents[:n]) for n in range(len(extents)))


def _over_buffer(
    buffer: Any, dtype: Any, count: int, offset: int, shape: Shape | None, order: Any
) -> Data:
    memory = memoryview(buffer)
    if memory.format == "O":
        raise TypeError("needs a buffer of numbers or bytes, got one of Python objects")
    if not memory.c_contiguous:
        raise ValueError("needs a contiguous buffer, got a strided one")
    data = np.frombuffer(memory, dtype, count, offset)
    return data if shape is None else data.reshape(shape, order=order)


def frombuffer(
    buffer: Any,
    dtype: DTypeLike | None = None,
    count: int = -1,
    offset: int = 0,
    *,
    shape: ShapeLike | None = None,
    order: str = "C",
    copy: bool = False,
) -> NDArray:
    """Return an array over `count` elements of a buffer (-1 for all), from byte `offset`.

    With a `shape`, it takes as many elements as that has, and lays them out in `order`. The memory
    is shared, as by `asarray(copy=False)`, and a read-only buffer gives a read-only
    array. Data that is misaligned or in the other byte order needs `copy=True`, unless it is
    `bytes`, which cannot change.

    >>> buffer = bytearray([1, 2, 3, 4, 5])
    >>> x = nd.frombuffer(buffer, nd.uint8, offset=1, shape=(2, 2), order="f")
    >>> buffer[1] = 9
    >>> x.tolist()
    [[9, 4], [3, 5]]
    """
    stored = settings.default_float if dtype is None else dtype
    native = as_dtype(stored, "frombuffer")
    stored = native if isinstance(stored, str) and stored == native.name else stored
    count, offset = integers((count, offset), "frombuffer", "count and offset")
    order = as_order(order, "CF", "frombuffer")
    extents = None if shape is None else integers(shape, "frombuffer", "a shape")
    if extents is not None and count == -1 and -1 not in extents:
        count = math.prod(as_shape(extents, "frombuffer"))
    data = call("frombuffer", _over_buffer, buffer, stored, count, offset, extents, order)
    if data.dtype == native and data.flags.aligned and not copy:
        return sharing(data)
    if not (copy or isinstance(buffer, bytes)):
        raise ValueError(
            f"frombuffer: needs copy=True to read {data.dtype.str} data at byte {offset}, "
            "which is misaligned or in the other byte order"
        )
    return copied(data.astype(native, copy=False))


def _reach(shape: Shape, strides: Shape, offset: int = 0) -> tuple[int, int]:
    """Return the lowest and highest element offsets that this shape and these strides reach."""
    moves = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    return offset + sum(min(move, 0) for move in moves), offset + sum(max(m, 0) for m in moves)


def _restrided(data: Data, how: tuple[Shape, Shape, int, bool]) -> Data:
    shape, strides, offset, writeable = how
    # A dummy array has zero-byte elements, and its strides count elements.
    steps = [step * (data.itemsize or 1) for step in (offset, *strides)]
    return np.lib.stride_tricks.as_strided(data, (2, *shape), steps, writeable=writeable)[1, ...]


def as_strided(
    x: Operand,
    /,
    shape: ShapeLike | None = None,
    strides: ShapeLike | None = None,
    *,
    offset: int = 0,
    unit: Literal["bytes", "elements"] = "bytes",
    writeable: bool = True,
) -> NDArray:
    """Return a view of `x`'s memory with any shape and strides, `offset` after its first element.

    Strides and the offset are in bytes, like `x.strides`, or with `unit="elements"` in elements,
    like `strides_for`. Without strides, a new shape is laid out in C order. A view that would reach
    below the lowest element of `x` or above the highest is refused.

    >>> nd.as_strided(nd.arange(5), (2, 3), (1, 1), offset=1, unit="elements").tolist()
    [[1, 2, 3], [2, 3, 4]]
    """
    x = as_viewable(x, "as_strided")
    layout = layout_of_array(x)
    if unit not in ("bytes", "elements"):
        raise ValueError(f"as_strided: unit must be 'bytes' or 'elements', got {unit!r}")
    width = layout.dtype.itemsize if unit == "bytes" else 1
    extents = (
        layout.shape if shape is None else as_shape(shape, "as_strided", layout.dtype.itemsize)
    )
    if strides is None:
        strides = [n * width for n in (layout.strides if shape is None else strides_for(extents))]
    given = integers(strides, "as_strided", "strides")
    (offset,) = integers((offset,), "as_strided", "offset")
    if len(given) != len(extents):
        raise ValueError(f"as_strided: needs a stride for each axis of {extents}, got {given}")
    if any(n % width for n in (offset, *given)):
        raise ValueError(
            f"as_strided: needs multiples of the element's {width} bytes, "
            f"got strides {given} and offset {offset}"
        )
    if 0 in extents:
        return view("as_strided", x, _restrided, (extents, (0,) * len(given), 0, writeable))
    steps = tuple(n // width if extent > 1 else 0 for n, extent in zip(given, extents, strict=True))
    low, high = _reach(extents, steps, offset // width)
    lowest, highest = _reach(layout.shape, layout.strides) if layout.size else (0, -1)
    if low < lowest or high > highest:
        raise ValueError(
            f"as_strided: needs a view inside elements {lowest} to {highest} of the array's "
            f"memory, got one from {low} to {high}"
        )
    return view("as_strided", x, _restrided, (extents, steps, offset // width, writeable))


@pickling.register
class Tensors(Sequence["NDArray"]):
    """The views that `tensors_along` gives. Each is made when it is asked for."""

    def __init__(self, stacked: NDArray, outer: Shape) -> None:
        self._stacked = stacked
        self._outer = outer

    def __len__(self) -> int:
        return math.prod(self._outer)

    @overload
    def __getitem__(self, number: int) -> NDArray: ...
    @overload
    def __getitem__(self, number: slice) -> list[NDArray]: ...
    def __getitem__(self, number: int | slice) -> NDArray | list[NDArray]:
        numbers = range(len(self))
        if isinstance(number, slice):
            return [self[n] for n in numbers[number]]
        if not -len(self) <= number < len(self):
            raise IndexError(f"tensors_along: needs one of {len(self)} tensors, got {number}")
        return getitem(self._stacked, (*np.unravel_index(numbers[number], self._outer), ...))

    def __repr__(self) -> str:
        return f"{len(self)} tensors of shape {self._stacked.shape[len(self._outer) :]}"


def tensors_along(x: Operand, /, axes: Axes) -> Sequence[NDArray]:
    """Return the views that span `axes`: one for each position on the other axes, in C order.

    Along axis 1 of a matrix they are its rows, and along axis 0 its columns.

    >>> columns = nd.arange(6).reshape(2, 3).tensors_along(0)
    >>> len(columns), columns[2].tolist()
    (3, [2, 5])
    """
    x = as_viewable(x, "tensors_along")
    inner = sorted(listed_axes(axes, x.ndim, "tensors_along"))
    outer = [axis for axis in range(x.ndim) if axis not in inner]
    return Tensors(permute_dims(x, outer + inner), tuple(x.shape[axis] for axis in outer))
