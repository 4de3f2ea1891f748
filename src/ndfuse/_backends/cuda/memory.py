"""A GPU's memory. It comes from CuPy's pool, and goes back when the last reference to it dies.

The engine needs only layouts and addresses, so CuPy arrays are created only for library calls.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ndfuse._backends.cuda.driver import capacity, cupy, using
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, DType, as_dtype, is_bfloat16, uint8, uint16
from ndfuse._basics.layout import Layout, dense, layout_of, strided

# Stand-ins for a NumPy array's `flags`, of which only `writeable` is used.
_FLAGS = (SimpleNamespace(writeable=False), SimpleNamespace(writeable=True))


class Buffer:
    """Elements of one layout on a GPU. `base` keeps their memory alive."""

    __slots__ = ("address", "base", "flags", "layout")

    def __init__(
        self, layout: Layout, address: int, base: object, is_writable: bool = True
    ) -> None:
        self.flags = _FLAGS[is_writable]
        self.layout = layout
        self.address = address
        self.base = base

    def __array__(self, *args: object, **options: object) -> NoReturn:
        """Raise. Otherwise NumPy would wrap this as an object, and fail obscurely or not at all."""
        raise TypeError(f"NumPy cannot read memory that is on {self.layout.device}")

    def window(self, layout: Layout, offset: int, is_writable: bool = True) -> Buffer:
        return Buffer(layout, self.address + offset * layout.dtype.itemsize, self, is_writable)

    def outline(self) -> Data:
        """Return a NumPy array at these addresses, for overlap checks. It must never be read."""
        return self.layout.at(self.address, self, self.flags.writeable)

    def as_cupy(self, dtype: DType | None = None) -> Any:
        """Return a CuPy view, which keeps this alive. `dtype` reinterprets it at the same width."""
        layout, cuda = self.layout, cupy().cuda
        low, high = (n * layout.dtype.itemsize for n in layout.span) if layout.size else (0, 0)
        size = high - low + layout.dtype.itemsize * bool(layout.size)
        memory = cuda.UnownedMemory(self.address + low, size, self, layout.device.number)
        pointer = cuda.MemoryPointer(memory, -low)
        # For C order, let CuPy choose its usual strides for axes of extent 1.
        is_usual = layout.strides == dense(layout.dtype, layout.shape).strides
        strides = None if is_usual else layout.byte_strides
        return cupy().ndarray(layout.shape, dtype or layout.dtype, pointer, strides)

    def as_bits(self) -> Any:
        """Return a CuPy view for copying elements. It shows bfloat16 as uint16."""
        return self.as_cupy(uint16 if is_bfloat16(self.layout.dtype) else None)

    def assign(self, source: Buffer) -> None:
        """Cast and broadcast into this memory, from memory that does not overlap it."""
        is_cast = source.layout.dtype != self.layout.dtype
        with using(self.layout.device):
            views = (x.as_cupy() if is_cast else x.as_bits() for x in (self, source))
            cupy().copyto(*views, "unsafe")

    def copy(self) -> Buffer:
        found = allocate(self.layout.packed)
        found.assign(self)
        return found

    def download(self) -> Data:
        """Wait for the data, and return a copy in main memory with the same axis order."""
        layout = self.layout
        if not layout.size:
            return np.empty(layout.shape, layout.dtype)
        whole = self if layout.is_dense else self.copy()
        with using(layout.device):
            raw = Buffer(dense(uint8, (layout.nbytes,)).on(layout.device), whole.address, whole)
            return np.ndarray(
                layout.shape, layout.dtype, raw.as_cupy().get(), 0, whole.layout.byte_strides
            )


def _exhausted(nbytes: int, device: Device, error: object) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes:,} bytes for an array on {device}: {error}")


def check_room(layout: Layout) -> None:
    """Raise MemoryError if a GPU could never hold an array."""
    if layout.nbytes > (whole := capacity(layout.device)):
        raise _exhausted(layout.nbytes, layout.device, f"it has {whole:,} in all")


def allocate(layout: Layout) -> Buffer:
    """Return uninitialised memory for a dense layout."""
    try:
        with using(layout.device):
            pointer = cupy().cuda.alloc(layout.nbytes)
    except MemoryError as error:
        raise _exhausted(layout.nbytes, layout.device, error) from None
    return Buffer(layout, pointer.ptr, pointer)


def upload(data: Data, device: Device) -> Buffer:
    """Return a GPU copy with the same axis order. `data` may be changed as soon as it returns."""
    if not layout_of(data).is_dense or any(stride % data.itemsize for stride in data.strides):
        data = data.copy("K")
    layout = layout_of(data).on(device)
    try:
        with using(device):
            raw = cupy().asarray(data.ravel("K").view(uint8), blocking=True)
    except MemoryError as error:
        raise _exhausted(layout.nbytes, device, error) from None
    return Buffer(layout, raw.data.ptr, raw)


def from_cupy(array: Any, device: Device, operation: str) -> Buffer:
    """Return the buffer that shares a CuPy array's memory."""
    dtype = as_dtype(array.dtype, operation)
    if any(number % dtype.itemsize for number in (array.data.ptr, *array.strides)):
        raise BufferError(f"{operation}: needs aligned {dtype} elements on a GPU")
    layout = strided(dtype, array.shape, array.strides, dtype.itemsize)
    return Buffer(layout.on(device), array.data.ptr, array)


class Pool:
    """One GPU's memory, with the methods that a plan calls on the CPU's pool."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def allocate(self, layout: Layout) -> tuple[Buffer, int]:
        buffer = allocate(layout)
        return buffer, buffer.address

    def take(self, nbytes: int) -> Buffer:
        return allocate(dense(uint8, (nbytes,)).on(self._device))

    def give_back(self, block: Buffer) -> None:
        """Do nothing: stream order puts the block's next use after the kernels already queued."""
