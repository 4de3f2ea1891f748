"""Sharing memory with other libraries through DLPack. NumPy makes and reads the capsules.

NumPy does not know bfloat16, so that crosses NumPy as uint16, with its type code changed.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.device import Device, check_device
from ndfuse._basics.dtypes import is_bfloat16, load_bfloat16, uint16
from ndfuse._core import handle
from ndfuse._core.convert import copied
from ndfuse._core.handle import data_of, share, sharing
from ndfuse._core.write import writable_data
from ndfuse._ops import casting, exports

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# From dlpack.h: kDLCPU and its only device, kDLUInt and kDLBfloat.
_CPU = (1, 0)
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
    return _CPU


def to_capsule(
    x: NDArray,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Return a DLPack capsule. Unless it is a copy, work that reads `x` is no longer deferred."""
    data = exports.numpy(x)
    is_reversed = data.size > 1 and min(data.strides) < 0
    is_shared = not (copy or is_reversed) and data_of(x).flags.writeable
    if is_shared:
        data = writable_data(x, "dlpack").view()
    elif is_reversed and not copy:
        # PyTorch ends the process on a negative stride. A write to this copy must not pass unseen.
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
    if is_shared:
        share(x)
    return capsule


class _Recoding:
    """A producer whose bfloat16 capsules say uint16."""

    def __init__(self, producer: Any) -> None:
        self._export = producer.__dlpack__
        self.is_recoded = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._export(**options)
        self.is_recoded = _recode(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> NDArray:
    """Return an array over the memory of another library's, or with `copy=True` a copy of it.

    The other library can write to shared memory unseen, so work that reads it is not deferred.

    >>> data = np.zeros(2)
    >>> nd.from_dlpack(data)[0] = 7
    >>> data
    array([7., 0.])
    """
    check_device(device, "from_dlpack")
    if type(x) is handle.Array:
        return casting.copy(x) if copy else x[...]
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(
            f"from_dlpack: needs an object with __dlpack__, got {type(x).__name__}"
        )
    producer: Any = _Recoding(x)
    data = np.from_dlpack(producer, device=device and "cpu", copy=None if copy else copy)
    if producer.is_recoded:
        data = data.view(load_bfloat16())
    return copied(data) if copy else sharing(data)
