"""Finding GPUs through CuPy. Whatever is missing is named, and the CPU goes on working.

All work is queued on CuPy's current stream, so it runs in the order in which it was asked for.
"""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.errors import DeviceError

# From CUDA's cudaError_t: a stub in the driver's place, no driver or an old one, and no device.
_NO_DRIVER = (34, 35)
_NO_DEVICE = 100


@cache
def cupy() -> Any:
    return import_module("cupy")


def cupyx(package: str = "") -> Any:
    """Return CuPy's extensions, or one of their packages."""
    return import_module(f"cupyx.{package}" if package else "cupyx")


def _census() -> tuple[int, str]:
    """Return how many GPUs can be used, and what to say to someone who wants another."""
    try:
        runtime = cupy().cuda.runtime
        import_module("cuda.bindings.nvrtc")
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        return 0, f"it needs CuPy and cuda-bindings: pip install 'ndfuse[cuda13]' ({cause})"
    try:
        found = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status in _NO_DRIVER:
            return 0, f"NVIDIA's driver is missing, or too old for this CuPy ({error})"
        if error.status != _NO_DEVICE:
            return 0, f"CUDA could not start ({error})"
        found = 0
    return found, f"CUDA sees {found or 'no'} GPU{'s' * (found > 1)} on this machine"


def count() -> int:
    return _census()[0]


@cache
def _handle(device: Device) -> Any:
    found, reason = _census()
    if device.number >= found:
        raise DeviceError(f"{device} cannot be used: {reason}")
    settings.uses_gpu = settings.needs_scopes = True
    return cupy().cuda.Device(device.number)


def require(device: Device, operation: str) -> None:
    try:
        _handle(device)
    except DeviceError as error:
        raise DeviceError(f"{operation}: {error}") from None


def using(device: Device) -> AbstractContextManager[object]:
    """Make a GPU this thread's current one for the length of a `with` block."""
    return _handle(device)  # type: ignore[no-any-return]


def architecture(device: Device) -> str:
    return f"sm_{_handle(device).compute_capability}"


@cache
def capacity(device: Device) -> int:
    """Return the bytes of memory that a GPU has, in use or not."""
    return int(_handle(device).mem_info[1])


def synchronize(device: Device) -> None:
    _handle(device).synchronize()
