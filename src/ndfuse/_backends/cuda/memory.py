"""A GPU's memory. It comes from CuPy's pool, and goes back when the last reference to it dies.

The engine needs only forms and addresses, so CuPy's arrays are made just for library calls.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ndfuse._backends.cuda.driver import capacity, cupy, using
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, DType, as_dtype, is_bfloat16, uint8, uint16
from ndfuse._basics.form import Form, dense, form_of, strided

# What is asked of a NumPy array's flags.
_FLAGS = (SimpleNamespace(writeable=False), SimpleNamespace(writeable=True))


class Buffer:
    """Elements of one form on a GPU. `base` keeps their memory alive."""

    __slots__ = ("address", "base", "flags", "form")

    def __init__(self, form: Form, address: int, base: object, is_writable: bool = True) -> None:
        self.flags = _FLAGS[is_writable]
        self.form = form
        self.address = address
        self.base = base

    def __array__(self, *args: object, **options: object) -> NoReturn:
        """NumPy would otherwise take this for a single object, and fail obscurely or not at all."""
        raise TypeError(f"NumPy cannot read memory that is on {self.form.device}")

    def window(self, form: Form, offset: int, is_writable: bool = True) -> Buffer:
        return Buffer(form, self.address + offset * form.dtype.itemsize, self, is_writable)

    def outline(self) -> Data:
        """Return NumPy's picture of these addresses: it may be compared, and never read."""
        return self.form.at(self.address, self, self.flags.writeable)

    def as_cupy(self, dtype: DType | None = None) -> Any:
        """Return a CuPy view, which keeps this alive. `dtype` is another of the same width."""
        form, cuda = self.form, cupy().cuda
        low, high = (n * form.dtype.itemsize for n in form.span) if form.size else (0, 0)
        size = high - low + form.dtype.itemsize * bool(form.size)
        memory = cuda.UnownedMemory(self.address + low, size, self, form.device.number)
        pointer = cuda.MemoryPointer(memory, -low)
        # In C order, CuPy chooses the strides that it is used to for axes of extent 1.
        is_usual = form.strides == dense(form.dtype, form.shape).strides
        strides = None if is_usual else form.byte_strides
        return cupy().ndarray(form.shape, dtype or form.dtype, pointer, strides)

    def as_bits(self) -> Any:
        """Return a CuPy view that serves for moving elements, whatever their dtype."""
        return self.as_cupy(uint16 if is_bfloat16(self.form.dtype) else None)

    def assign(self, source: Buffer) -> None:
        """Cast and broadcast into this memory, from memory that does not overlap it."""
        is_cast = source.form.dtype != self.form.dtype
        with using(self.form.device):
            views = (x.as_cupy() if is_cast else x.as_bits() for x in (self, source))
            cupy().copyto(*views, "unsafe")

    def copy(self) -> Buffer:
        found = allocate(self.form.packed)
        found.assign(self)
        return found

    def download(self) -> Data:
        """Return a copy in main memory, with the axes in the same order, once it is computed."""
        form = self.form
        if not form.size:
            return np.empty(form.shape, form.dtype)
        whole = self if form.is_dense else self.copy()
        with using(form.device):
            raw = Buffer(dense(uint8, (form.nbytes,)).on(form.device), whole.address, whole)
            return np.ndarray(
                form.shape, form.dtype, raw.as_cupy().get(), 0, whole.form.byte_strides
            )


def _exhausted(nbytes: int, device: Device, error: object) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes:,} bytes for an array on {device}: {error}")


def check_room(form: Form) -> None:
    """Raise MemoryError if a GPU could never hold an array."""
    if form.nbytes > (whole := capacity(form.device)):
        raise _exhausted(form.nbytes, form.device, f"it has {whole:,} in all")


def allocate(form: Form) -> Buffer:
    """Return uninitialised memory for a dense form."""
    try:
        with using(form.device):
            pointer = cupy().cuda.alloc(form.nbytes)
    except MemoryError as error:
        raise _exhausted(form.nbytes, form.device, error) from None
    return Buffer(form, pointer.ptr, pointer)


def upload(data: Data, device: Device) -> Buffer:
    """Return a copy on a GPU, with the axes in the same order. `data` may change at once."""
    if not form_of(data).is_dense or any(stride % data.itemsize for stride in data.strides):
        data = data.copy("K")
    form = form_of(data).on(device)
    try:
        with using(device):
            raw = cupy().asarray(data.ravel("K").view(uint8), blocking=True)
    except MemoryError as error:
        raise _exhausted(form.nbytes, device, error) from None
    return Buffer(form, raw.data.ptr, raw)


def from_cupy(array: Any, device: Device, operation: str) -> Buffer:
    """Return the buffer that shares a CuPy array's memory."""
    dtype = as_dtype(array.dtype, operation)
    if any(number % dtype.itemsize for number in (array.data.ptr, *array.strides)):
        raise BufferError(f"{operation}: needs aligned {dtype} elements on a GPU")
    form = strided(dtype, array.shape, array.strides, dtype.itemsize)
    return Buffer(form.on(device), array.data.ptr, array)


class Pool:
    """One GPU's memory, with the methods that a plan calls on the CPU's pool."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def allocate(self, form: Form) -> tuple[Buffer, int]:
        buffer = allocate(form)
        return buffer, buffer.address

    def take(self, nbytes: int) -> Buffer:
        return allocate(dense(uint8, (nbytes,)).on(self._device))

    def give_back(self, block: Buffer) -> None:
        """Dropping it is enough: the stream orders its next use after the kernels of this one."""
