"""Where an array's memory is."""

from typing import NamedTuple


class Device(NamedTuple):
    """A place that holds arrays. Get one from `nd.cpu()`."""

    kind: str

    def __repr__(self) -> str:
        return f"{self.kind}()"


CPU = Device("cpu")


def cpu() -> Device:
    """Return the device that stands for main memory and all the processor's cores.

    >>> nd.zeros(3).device == nd.cpu()
    True
    """
    return CPU


def check_device(device: Device | str | None, operation: str) -> None:
    if device not in (None, CPU, "cpu"):
        raise ValueError(f"{operation}: needs the device nd.cpu(), got {device!r}")
