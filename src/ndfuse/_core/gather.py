"""Reading elements at positions that are themselves data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ndfuse._basics.device import one_device
from ndfuse._basics.form import Form, dense
from ndfuse._core.apply import deferred
from ndfuse._core.handle import device_of, value_of
from ndfuse._engine.bounds import track_summary
from ndfuse._graph.operations import Derivative
from ndfuse._graph.step import gather_step
from ndfuse._graph.value import pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def gather(
    x: NDArray, window: Form, offsets: NDArray, derivative: Derivative | None = None
) -> NDArray:
    """Defer reading `x`'s memory through `window`, with each element moved by one of `offsets`.

    `offsets` is int64, counts elements, and broadcasts to the window's shape. The caller has made
    sure that every element read lies inside `x`.
    """
    device = one_device([device_of(x), device_of(offsets)], "index")
    step = gather_step(dense(window.dtype, window.shape).on(device), window)
    value = pending(step, (value_of(x), value_of(offsets)))
    track_summary(value)
    return deferred(value, x, window, offsets, derivative=derivative)
