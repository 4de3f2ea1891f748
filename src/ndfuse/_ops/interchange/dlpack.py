"""Sharing memory with other libraries through DLPack and `__cuda_array_interface__`.

NumPy and CuPy create and read the capsules. bfloat16 passes through them as uint16, and the
capsule's type code is patched.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics.device import CPU, Device, gpu
from ndfuse._basics.dtypes import is_bfloat16, load_bfloat16, uint16
from ndfuse._basics.layout import strided
from ndfuse._core import handle
from ndfuse._core.contents import buffer_of
from ndfuse._core.convert import copied
from ndfuse._core.exports import exported, exported_for_good, for_reading
from ndfuse._core.handle import is_writable, sharing, window_of
from ndfuse._core.scope import placed
from ndfuse._ops.data_types import casting
from ndfuse._ops.interchange import devices
from ndfuse._ops.manipulation import shaping

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# From dlpack.h: kDLCPU and its only device, kDLCUDA and kDLCUDAManaged, kDLUInt and kDLBfloat.
_CPU = (1, 0)
_CUDA, _CUDA_MANAGED = 2, 13
_UNSIGNED, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`, which is also the start of a `DLManagedTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _recode(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of a capsule of 16-bit elements, and return whether it had `old`."""
    name = _name_of(capsule)
    if name == b"dltensor":
        tensor = _Tensor.from_address(_pointer_in(capsule, name))
    elif name == b"dltensor_versioned":
        tensor = _Versioned.from_address(_pointer_in(capsule, name)).tensor
    else:
        return False
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


def device_of(x: NDArray, /) -> tuple[int, int]:
    """Return DLPack's type and number of the array's device."""
    return _CPU if x.device is CPU else (_CUDA, x.device.number)


def cuda_interface(x: NDArray) -> dict[str, Any]:
    """Describe a GPU array's memory. It then counts as shared for as long as `x` lives."""
    if x.device is CPU or is_bfloat16(x.dtype):
        raise AttributeError("__cuda_array_interface__ is for arrays on a GPU, other than bfloat16")
    buffer = exported_for_good(x, "__cuda_array_interface__")
    with cuda.using(x.device):
        interface: dict[str, Any] = buffer.as_cupy().__cuda_array_interface__
    return {**interface, "data": (interface["data"][0], not is_writable(x))}


def _sharing_on_gpu(array: Any, name: str, is_recoded: bool = False) -> NDArray:
    buffer = cuda.from_cupy(array, placed(gpu(array.device.id), name), name)
    if is_recoded:
        layout = buffer.layout
        buffer.layout = strided(load_bfloat16(), layout.shape, layout.strides).on(layout.device)
    return sharing(buffer)


def from_cuda_interface(source: Any) -> NDArray:
    """Return an array over the memory that an object's `__cuda_array_interface__` describes."""
    placed(gpu(), "asarray")
    result = _sharing_on_gpu(cuda.cupy().asarray(source), "asarray")
    is_read_only = source.__cuda_array_interface__["data"][1]
    return shaping.broadcast_to(result, result.shape) if is_read_only else result


def _gpu_capsule(x: NDArray, copy: bool | None, **options: Any) -> Any:
    """Return a GPU array's capsule.

    Reversed views are copied. So are read-only ones, because CuPy cannot mark memory read-only.
    """
    window = window_of(x)
    is_unfit = window and (min(window.layout.strides, default=0) < 0 or not window.is_writable)
    if is_unfit and copy is False:
        raise BufferError("dlpack: needs a copy to export this view, but got copy=False")
    buffer = buffer_of(x).copy() if copy or is_unfit else exported(x, "dlpack")
    with cuda.using(x.device):
        capsule = buffer.as_bits().__dlpack__(**options)
    if is_bfloat16(x.dtype):
        _recode(capsule, _UNSIGNED, _BFLOAT)
    return capsule


def to_capsule(
    x: NDArray,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Return a DLPack capsule. Unless it holds a copy, `x` counts as shared while it is in use."""
    if x.device is not CPU and dl_device == _CPU:
        if copy is False:
            raise BufferError(f"dlpack: needs a copy to leave {x.device}, but got copy=False")
        x, stream = devices.to_device(x, CPU), None
    elif x.device is not CPU:
        return _gpu_capsule(x, copy, stream=stream, max_version=max_version, dl_device=dl_device)
    if dl_device not in (None, _CPU):
        raise BufferError(f"dlpack: can export an array on cpu() only to {_CPU}, got {dl_device}")
    is_reversed = x.size > 1 and min(x.strides) < 0
    data = for_reading(x, "dlpack") if copy or is_reversed else exported(x, "dlpack")
    if is_reversed and not copy:
        # PyTorch aborts on a negative stride, so export a copy. It is read-only, because a write to
        # it would not reach `x`.
        if copy is False:
            raise BufferError("dlpack: needs a copy to export reversed axes, but got copy=False")
        data = data.copy()
        data.flags.writeable = False
    is_recoded = is_bfloat16(data.dtype)
    source: Any = data.view(uint16) if is_recoded else data
    capsule = source.__dlpack__(
        stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
    )
    if is_recoded:
        _recode(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Recoding:
    """Wraps a DLPack producer so that its bfloat16 capsules are labelled uint16."""

    def __init__(self, producer: Any) -> None:
        self._export = producer.__dlpack__
        self.__dlpack_device__ = getattr(producer, "__dlpack_device__", lambda: _CPU)
        self.is_recoded = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._export(**options)
        self.is_recoded = _recode(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> NDArray:
    """Return an array that shares another library's memory, or with `copy=True` a copy.

    The other library can write to shared memory at any time, so work that reads it runs at once, or
    reads a snapshot.

    >>> data = np.zeros(2)
    >>> nd.from_dlpack(data)[0] = 7
    >>> data
    array([7., 0.])
    """
    device = device and placed(device, "from_dlpack")
    if type(x) is handle.Array:
        if device in (None, x.device):
            return casting.copy(x) if copy else x[...]
        if copy is False:
            raise ValueError(f"from_dlpack: needs a copy to reach {device}, but got copy=False")
        return devices.to_device(x, device)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(
            f"from_dlpack: needs an object with __dlpack__, got {type(x).__name__}"
        )
    producer: Any = _Recoding(x)
    kind, number = producer.__dlpack_device__()
    if kind in (_CUDA, _CUDA_MANAGED):
        placed(gpu(number), "from_dlpack")
        array = cuda.cupy().from_dlpack(producer)
        shared = _sharing_on_gpu(array, "from_dlpack", producer.is_recoded)
        return from_dlpack(shared, device=device, copy=copy) if device or copy else shared
    data = np.from_dlpack(producer, device=device and "cpu", copy=None if copy else copy)
    if producer.is_recoded:
        data = data.view(load_bfloat16())
    if device not in (None, CPU):
        return from_dlpack(sharing(data), device=device, copy=copy)
    return copied(data, device=CPU) if copy else sharing(data)
