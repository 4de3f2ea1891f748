"""What the library can do, in the form that the Array API standard asks for."""

from typing import Any

from ndfuse import pickling
from ndfuse._basics import dtypes
from ndfuse._basics.axes import MAX_RANK
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device, as_device, gpu
from ndfuse._basics.dtypes import DType
from ndfuse._ops.data_types.promotion import isdtype
from ndfuse._ops.interchange.devices import num_gpus

# The standard allows only its own dtypes to be listed, so the 16-bit floats are not.
_LISTED = (
    dtypes.bool_,
    *dtypes.INTEGERS,
    dtypes.float32,
    dtypes.float64,
    dtypes.complex64,
    dtypes.complex128,
)


@pickling.register
class Info:
    """The library's capabilities, devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Return which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Return where new arrays are made."""
        return settings.default_device

    def devices(self) -> tuple[Device, ...]:
        """Return every device that can hold arrays."""
        return (CPU, *map(gpu, range(num_gpus())))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """Return the dtypes that Python's numbers and indices are given."""
        as_device(device or CPU, "default_dtypes")
        is_single = settings.default_float == dtypes.float32
        return {
            "real floating": settings.default_float,
            "complex floating": dtypes.complex64 if is_single else dtypes.complex128,
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(
        self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Return the standard's dtypes by name: all, or those of a kind that `isdtype` knows."""
        as_device(device or CPU, "dtypes")
        return {dtype.name: dtype for dtype in _LISTED if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """Return the standard's inspection utilities.

    >>> nd.__array_namespace_info__().default_device()
    cpu()
    """
    return Info()
