"""Choosing the device of a new array. An operation never moves an array that it is given.

What has no device yet (a list, NumPy's data, the mask or counter that a composite makes for itself)
goes where the operands of the call in progress are. Passing a device down through every composite
would cost those who have no GPU, so the call stack is read instead, and only once a GPU is in use.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from ndfuse._backends import cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device, as_device

# The arrays in a list are on one device, or will be refused, so a glance at it is enough.
_GLANCE = 8


def _device_in(value: Any) -> Device | None:
    """Return the device of an array, a sparse array or a manager, or of one in a list."""
    for item in value[:_GLANCE] if isinstance(value, list | tuple) else (value,):
        is_ours = type(item).__module__.startswith("ndfuse.")
        if is_ours and isinstance(getattr(type(item), "device", None), property):
            return item.device  # type: ignore[no-any-return]
    return None


def _ambient() -> Device:
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith("ndfuse."):
        for value in tuple(frame.f_locals.values()):
            if device := _device_in(value):
                return device
        frame = frame.f_back
    return settings.default_device


def placed(device: Device | str | None, operation: str) -> Device:
    """Return where to make an array that was asked for on `device`, or raise if it is not there."""
    if device is not None:
        device = as_device(device, operation)
    else:
        device = _ambient() if settings.uses_gpu else CPU
    if device is not CPU:
        cuda.require(device, operation)
    return device
