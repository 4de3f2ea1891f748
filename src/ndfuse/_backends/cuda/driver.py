"""Finding GPUs through CuPy. Errors name the missing component, and the CPU keeps working.

All work is queued on CuPy's current stream, so it runs in the order in which it was issued.
"""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

from ndfuse._basics.config import settings
from ndfuse._basics.device import Device
from ndfuse._basics.errors import DeviceError

# Codes from cudaError_t: the driver is a stub (34), or is missing or too old (35); no device (100).
_NO_DRIVER = (34, 35)
_NO_DEVICE = 100


@cache
def cupy() -> Any:
    return import_module("cupy")


def cupyx(package: str = "") -> Any:
    """Return CuPy's extensions, or one of their packages."""
    return import_module(f"cupyx.{package}" if package else "cupyx")


def _census() -> tuple[int, str]:
    """Return how many GPUs can be used, and the reason to give when asked for any other."""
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
