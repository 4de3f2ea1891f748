"""Copying arrays between devices. No other operation moves data, and this one has a gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ndfuse._backends import cuda
from ndfuse._basics.device import Device, as_device
from ndfuse._basics.layout import Layout
from ndfuse._core.contents import data_of
from ndfuse._core.convert import copied
from ndfuse._core.handle import as_number, device_of, is_number
from ndfuse._core.observe import observed
from ndfuse._core.scope import placed

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def num_gpus() -> int:
    """Return how many GPUs can be used: 0 with no GPU, no driver or no CuPy.

    >>> device = nd.gpu() if nd.num_gpus() else nd.cpu()
    >>> nd.ones(2, device=device).tolist()
    [1.0, 1.0]
    """
    return cuda.count()


def _moved_back(g: NDArray, _y: Layout, _x: Layout) -> NDArray:
    return to_device(g, _x.device)


def to_device(x: NDArray, device: Device | str, /, *, stream: None = None) -> NDArray:
    """Return a copy of the array on `device`, or the array itself if it is there already.

    >>> nd.ones(2).to_device(nd.cpu()).device
    cpu()
    """
    device = as_device(device, "to_device")
    if stream is not None:
        raise ValueError(f"to_device: needs no stream on {device}, got {stream!r}")
    if device is device_of(x):
        return x
    result = as_number(copied(data_of(x), device=placed(device, "to_device")), is_number(x))
    return observed("to_device", result, (x,), (_moved_back,))
