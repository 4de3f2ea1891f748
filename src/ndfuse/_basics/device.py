"""Where an array's memory is. Naming a device needs no hardware: putting an array on it does."""

import operator
import re
from functools import cache
from typing import NamedTuple

from ndfuse import pickling


@pickling.register
class Device(NamedTuple):
    """A place that holds arrays. Get one from `nd.cpu()` or `nd.gpu(number)`."""

    kind: str
    number: int = 0

    def __repr__(self) -> str:
        return f"{self.kind}({'' if self.kind == 'cpu' else self.number})"


CPU = Device("cpu")


def cpu() -> Device:
    """Return the device that stands for main memory and all the processor's cores.

    >>> nd.cpu()
    cpu()
    """
    return CPU


def gpu(number: int = 0) -> Device:
    """Return an NVIDIA GPU, numbered as CUDA numbers them. `nd.num_gpus()` tells if it is there.

    >>> nd.gpu(1)
    gpu(1)
    """
    if not hasattr(number, "__index__"):
        raise TypeError(f"gpu: needs a whole number, got {number!r}")
    if number < 0:
        raise ValueError(f"gpu: needs a number from 0 up, got {number}")
    return _gpu(operator.index(number))


@cache
def _gpu(number: int) -> Device:
    return Device("gpu", number)


def as_device(device: Device | str, operation: str) -> Device:
    """Return the one object for a device, or for a name such as "cpu", "gpu" or "cuda:1"."""
    name = f"{device.kind}:{device.number}" if isinstance(device, Device) else device
    if isinstance(name, str):
        if name in ("cpu", "cpu:0"):
            return CPU
        if found := re.fullmatch(r"(?:gpu|cuda)(?::([0-9]{1,4}))?", name):
            return _gpu(int(found[1] or 0))
    raise ValueError(f"{operation}: needs the device nd.cpu() or nd.gpu(number), got {device!r}")


def one_device(devices: list[Device], operation: str) -> Device:
    """Return the common device, or raise if they differ."""
    for device in devices:
        if device is not devices[0]:
            raise ValueError(
                f"{operation}: needs arrays on one device, got {devices[0]} and {device}; "
                "move one with to_device"
            )
    return devices[0]
