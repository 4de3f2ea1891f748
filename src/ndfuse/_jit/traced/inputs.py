"""The arrays that a traced region is given.

An argument gets a *stand-in*, so that any array of its layout can take its place. Other arrays are
*captured*: the trace reads the array itself, and a guard requires the same one. A captured array
that is replaced gets a stand-in the next time.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import STANDARD, Data
from ndfuse._basics.layout import Layout, layout_of
from ndfuse._core.contents import memory_of
from ndfuse._core.convert import is_shareable
from ndfuse._core.handle import (
    as_number,
    closed_reason,
    is_number,
    is_on_gpu,
    layout_of_array,
    storage_of,
)
from ndfuse._core.storage import Storage
from ndfuse._core.tape import has_gradient, is_recorded
from ndfuse._core.trace import Trace
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.state import contents
from ndfuse._jit.evaluation.values import Refusal

if TYPE_CHECKING:
    from ndfuse._jit.traced.tracer import Tracer


class Observed(BaseException):
    """A gradient tape has to see each operation on an array, so nothing can be traced now."""


class StandIn:
    """`data` is the text that gives the memory of what a reading holds."""

    def __init__(
        self, reading: Reading, data: str, array: NDArray, real: Storage | None, text: str
    ) -> None:
        self.reading, self.data, self.array, self.real, self.text = reading, data, array, real, text


def _is_usable(data: Data) -> bool:
    """Whether kernels can read NumPy's data where it is."""
    return (
        data.dtype in STANDARD
        and data.flags.aligned
        and (data.dtype.kind != "c" or is_shareable(data))
    )


class Inputs:
    """
    Attributes:
        numpys: The traced arrays that stand for NumPy's, by identity.
        objects: The reading of each array or object that came from outside, by its identity here.
    """

    def __init__(self, tracer: Tracer, trace: Trace, by_identity: set[str]) -> None:
        self._tracer, self.trace, self._by_identity = tracer, trace, by_identity
        self.stand_ins: list[StandIn] = []
        self.numpys: dict[int, Any] = {}
        self.objects: dict[int, Reading] = {}
        self.is_on_gpu = settings.default_device is not CPU

    def _device(self) -> Device:
        """Return where NumPy's arrays go: to a GPU, if that is where the other arguments are."""
        if not settings.uses_gpu:
            return CPU
        values = [*map(contents, self._tracer.job.cells), *self._tracer.guards.values]
        devices = (x.device for x in values if type(x) is NDArray and is_on_gpu(x))
        return next(devices, settings.default_device)

    def _stand_in(
        self, reading: Reading, data: str, layout: Layout, real: Storage | None
    ) -> NDArray:
        array = self.trace.stand_in(layout)
        self.stand_ins.append(
            StandIn(reading, data, array, real, self._tracer.guards.texts[reading.number])
        )
        self.objects[id(array)] = reading
        return array

    def _numpys(self, reading: Reading) -> NDArray:
        guards, data, device = self._tracer.guards, reading.value, self._device()
        layout = guards.constant((data.dtype, data.shape, data.strides, data.flags.aligned))
        guards.require(
            f"({reading}.dtype, {reading}.shape, {reading}.strides, {reading}.flags.aligned) == {layout}"
        )
        if not _is_usable(data):
            raise Refusal("uses an array that kernels cannot read where it is")
        if device is CPU:
            array = self._stand_in(reading, str(reading), layout_of(data), None)
        else:
            text = f"{guards.constant(cuda.upload)}({reading}.copy(), {guards.constant(device)})"
            array = self._stand_in(reading, text, layout_of(data.copy()).on(device), None)
        self.numpys[id(array)] = array
        return array

    def admit(self, reading: Reading, is_argument: bool) -> NDArray:
        guards, x = self._tracer.guards, reading.value
        guards.require_type(reading)
        if type(x) is np.ndarray:
            return self._numpys(reading)
        if is_recorded(x):
            raise Observed
        if closed_reason(x):
            guards.require_identity(reading, x)
            raise Refusal("uses an array that is closed")
        self.is_on_gpu |= is_on_gpu(x)
        text = guards.texts[reading.number]
        (seen := self._tracer.job.history.setdefault(text, set())).add(
            id(x) if len(seen) < 2 else 0
        )
        if has_gradient(x) or text in self._by_identity or not (is_argument or len(seen) > 1):
            guards.require_identity(reading, x)
            self.objects[id(x)] = reading
            return x  # type: ignore[no-any-return]
        guards.require(f"not {guards.constant(has_gradient)}({reading})")
        layout = layout_of_array(x)
        guards.require_identity(f"{guards.constant(layout_of_array)}({reading})", layout)
        if not layout.shape:
            guards.require(f"{guards.constant(is_number)}({reading}) is {bool(is_number(x))}")
        data = f"{guards.constant(memory_of)}({reading})"
        return as_number(self._stand_in(reading, data, layout, storage_of(x)), is_number(x))
