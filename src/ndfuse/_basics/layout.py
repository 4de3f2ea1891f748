"""Layouts: a dtype, a shape, and the strides that place its elements in a device's memory.

Layouts are interned, so caches can key on them by identity. Two equal layouts are almost always one
object, and nothing but speed depends on it.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import Data, DType

Shape: TypeAlias = tuple[int, ...]
_T = TypeVar("_T")

# Far from both ends of the address space, so that no view of a dummy wraps around.
DUMMY_ADDRESS = 1 << 62
_WORD_BYTES = ctypes.sizeof(ctypes.c_size_t)
_words_after_header = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))


def address_of(data: Data) -> int:
    """Return `data.ctypes.data` in a tenth of the time.

    NumPy's ABI puts the data pointer first after the object header: `PyArray_DATA` reads it there.
    """
    return _words_after_header[id(data) // _WORD_BYTES]  # type: ignore[no-any-return]


def bytes_between(first: Data, second: Data) -> int:
    """Return `address_of(second) - address_of(first)`, in one call."""
    words = _words_after_header
    return words[id(second) // _WORD_BYTES] - words[id(first) // _WORD_BYTES]  # type: ignore[no-any-return]


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _arranged(width: int, strides: Shape, shape: Shape | bool) -> tuple[Shape, Shape]:
    """Return the strides in bytes, and the order. The shape matters only if an extent is 1."""
    long = [n for n in range(len(strides)) if isinstance(shape, bool) or shape[n] != 1]
    long.sort(key=lambda axis: -abs(strides[axis]))
    return tuple([stride * width for stride in strides]), tuple(long)


class cached_property(Generic[_T]):
    """Like that of `functools`, which takes a lock, and twice as long, before Python 3.12."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        self._function, self._name = function, function.__name__

    def __get__(self, owner: Any, _kind: Any = None) -> _T:
        if owner is None:
            return self  # type: ignore[return-value]
        setattr(owner, self._name, value := self._function(owner))
        return value


class Layout:
    """Strides count elements, and are 0 on axes of extent 1. `order` runs from the outermost."""

    def __init__(self, dtype: DType, shape: Shape, strides: Shape, device: Device = CPU) -> None:
        self.device = device
        self.is_on_gpu = device is not CPU
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.byte_strides: Shape
        self.order: Shape
        self.byte_strides, self.order = _arranged(dtype.itemsize, strides, 1 in shape and shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def on(self, device: Device) -> "Layout":
        """Return this layout on a device. `strided` and `dense` give the CPU's."""
        if device is self.device:
            return self
        where = () if device is CPU else (device,)
        return _interned(self.dtype, self.shape, self.strides, *where)

    @cached_property
    def packed(self) -> "Layout":
        """Return the dense layout with the same order of axes, on the same device."""
        return dense(self.dtype, self.shape, self.order).on(self.device)

    @cached_property
    def is_dense(self) -> bool:
        """Whether the elements fill one block of memory, upwards from the first."""
        return self.strides == self.packed.strides

    @cached_property
    def repeats(self) -> bool:
        """Whether two positions might share one element, as they do after broadcasting."""
        span = 1
        for axis in reversed(self.order):
            if abs(self.strides[axis]) < span:
                return self.size > 0
            span += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return False

    @cached_property
    def span(self) -> tuple[int, int]:
        """Return the offsets of the lowest and the highest element from the first."""
        moves = [step * (n - 1) for step, n in zip(self.strides, self.shape, strict=True)]
        return sum(x for x in moves if x < 0), sum(x for x in moves if x > 0)

    @cached_property
    def dummy(self) -> Data:
        """Return a NumPy array laid out like this one, whose elements are zero bytes wide.

        It touches no memory, so NumPy's own indexing and reshaping can lay out a view of an array
        that has not been computed. Its strides, and its distance from `DUMMY_ADDRESS`, count
        elements.
        """
        interface = {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": "|V0",
            "descr": [],
            "data": (DUMMY_ADDRESS, False),
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    @cached_property
    def shrunk(self) -> "Layout":
        """Return a layout with extents of at most 2, from which NumPy infers the same layouts."""
        shape = tuple([n if n < 2 else 2 for n in self.shape])
        return _shrunk(self.dtype, shape, self.order, tuple(map(bool, self.strides)))

    @cached_property
    def miniature(self) -> Data:
        """Return ones in the shrunk layout."""
        layout = self.shrunk
        ones = np.ones(1 + sum(layout.strides), self.dtype)
        return np.ndarray(layout.shape, self.dtype, ones, 0, layout.byte_strides)

    def at(self, address: int, owner: object = None, is_writable: bool = True) -> Data:
        """Return the array of this layout that starts at `address`, in `owner`'s memory."""
        is_native = self.dtype.kind != "V"
        interface = {
            "shape": self.shape,
            "strides": self.byte_strides,
            "typestr": self._typestr,
            "data": (address, not is_writable),
            "version": 3,
        }
        data = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
        return data if is_native else data.view(self.dtype)

    @cached_property
    def _typestr(self) -> str:
        # bfloat16 has no such name, and NumPy 2.1 can crash on the nameless "V2".
        return f"u{self.dtype.itemsize}" if self.dtype.kind == "V" else self.dtype.str

    def over(self, data: Any, offset: int = 0) -> Data:
        """Return the view of this layout that starts `offset` elements after `data`'s first."""
        if type(data) is not np.ndarray:
            return data.window(self, offset)  # type: ignore[no-any-return]
        start = offset * self.dtype.itemsize
        try:
            return np.ndarray(self.shape, self.dtype, data, start, self.byte_strides)
        except (TypeError, ValueError):
            # It is not one plain buffer, or the view reaches past it into its base array.
            return self.at(address_of(data) + start, data, data.flags.writeable)


_interned = lru_cache(tuning.LAYOUT_CACHE_ENTRIES)(Layout)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def strided(dtype: DType, shape: Shape, strides: Shape, unit: int = 1) -> Layout:
    """Return the layout whose strides, counted in elements, are `strides` divided by `unit`."""
    if unit != 1 or 1 in shape:
        steps = zip(shape, strides, strict=True)
        strides = tuple([0 if n == 1 else stride // unit for n, stride in steps])
    return _interned(dtype, shape, strides)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _shrunk(dtype: DType, shape: Shape, order: Shape, moves: tuple[bool, ...]) -> Layout:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        if moves[axis]:
            strides[axis], step = step, 2 * step
    return _interned(dtype, shape, tuple(strides))


def layout_of(data: Data) -> Layout:
    return strided(data.dtype, data.shape, data.strides, data.itemsize)


def dense(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Layout:
    """Return the gapless layout with the axes in `order`, outermost first. The default is C's."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return strided(dtype, shape, tuple(strides))
