"""The arrays that a traced region is given.

An argument gets a *stand-in*, so that any array of its layout can take its place. Other arrays are
*captured*: the trace reads the array itself, and a guard requires the same one. A captured array
that is replaced gets a stand-in the next time. NumPy's arrays always get one, except that a mask
whose elements decide a shape is compiled in, and guarded by its contents.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import STANDARD, Data
from ndfuse._basics.layout import layout_of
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
from ndfuse._core.tape import has_gradient
from ndfuse._core.trace import Trace, replacement_test
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.state import contents
from ndfuse._jit.evaluation.values import Observed, Refusal, Restart
from ndfuse._jit.traced.owners import Owners

if TYPE_CHECKING:
    from ndfuse._jit.traced.tracer import Tracer


class StandIn(NamedTuple):
    """The traced `array` that stands for whatever a reading holds.

    Attributes:
        data: The expression that gives the real array's memory.
        real: The storage that it stood for during the trace. A NumPy array has none.
        is_upload: It stands for a copy of a NumPy array, on a GPU.
    """

    reading: Reading
    array: NDArray
    data: str
    real: Storage | None = None
    is_upload: bool = False


def _is_usable(data: Data) -> bool:
    """Whether kernels can read NumPy's data where it is."""
    is_standard = data.dtype in STANDARD and data.flags.aligned
    return is_standard and (data.dtype.kind != "c" or is_shareable(data))


def _is_observed(x: NDArray) -> bool:
    """Whether an outer tape records it. No region starts inside a collector, which is left out."""
    return any(tape.is_active for tape in storage_of(x).nodes)


class Inputs:
    """What a trace has taken from outside.

    Args:
        by_identity: The expressions of the readings that have to be captured.

    Attributes:
        captured: The storages of the captured arrays that the function names.
        objects: The reading of each array or object that came from outside, by its identity here.
    """

    def __init__(self, tracer: Tracer, trace: Trace, by_identity: set[str]) -> None:
        self._job, self._guards, self._by_identity = tracer.job, tracer.guards, by_identity
        self._numpys: dict[int, NDArray] = {}
        self._masks: dict[Storage, str] = {}
        self._copies: list[Data] = []
        self.trace = trace
        self.owners = Owners(tracer.guards, trace.detached)
        self.captured: dict[Storage, None] = {}
        self.stand_ins: list[StandIn] = []
        self.objects: dict[int, Reading] = {}
        self.is_on_gpu = settings.default_device is not CPU

    def is_numpys(self, value: Any) -> bool:
        """Whether it is a traced array where Python would have one of NumPy's."""
        return id(value) in self._numpys

    def note_numpys(self, values: Iterable[Any]) -> None:
        self._numpys |= {id(x): x for x in values if type(x) is NDArray}

    def is_foreign(self, value: Any) -> bool:
        """Whether it is an array over memory that the region did not make."""
        if type(value) is not NDArray:
            return False
        return self.trace.is_outside(storage := storage_of(value)) or storage in self.trace.inputs

    def admit(self, reading: Reading, is_argument: bool) -> NDArray | Data:
        self._guards.require_type(reading)
        x: NDArray = reading.value
        if type(reading.value) is np.ndarray:
            return self._admit_numpys(reading, is_argument)
        if _is_observed(x):
            raise Observed
        if closed_reason(x):
            raise Refusal("uses an array that is closed")
        self.is_on_gpu |= is_on_gpu(x)
        if not self._is_captured(reading, is_argument):
            return self._added(self._for_ours(reading))
        self._guards.require_identity(reading, x)
        # A view can be closed while its storage stays open.
        self._guards.require(f"not {self._guards.constant(closed_reason)}({reading})")
        self.captured[storage_of(x)] = None
        self.objects[id(x)] = reading
        return x

    def _admit_numpys(self, reading: Reading, is_argument: bool) -> NDArray | Data:
        guards, data = self._guards, reading.value
        # A mask that is compiled in needs a stand-in too, for the check of overlap with writes.
        array = self._added(self._for_numpys(reading))
        if data.dtype != bool or is_argument:
            return array
        if (text := guards.texts[reading.number]) not in self._by_identity:
            self._masks[storage_of(array)] = text
            return array
        guards.require(f"{reading}.tobytes() == {guards.constant(data.tobytes())}")
        self._copies.append(copy := data.copy("K"))
        copy.flags.writeable = False
        self.objects[id(copy)] = reading
        return self._copies[-1]

    def compile_in_masks(self, values: Iterable[Any]) -> None:
        """Start again if any of these, whose elements are needed, can be made a constant."""
        storages = {storage_of(x) for x in values if type(x) is NDArray}
        if texts := {text for storage, text in self._masks.items() if storage in storages}:
            self._by_identity |= texts
            raise Restart

    def _is_captured(self, reading: Reading, is_argument: bool) -> bool:
        text = self._guards.texts[reading.number]
        seen = self._job.history.setdefault(text, set())
        if len(seen) < 2:
            seen.add(id(reading.value))
        stays = not is_argument and len(seen) == 1
        return stays or has_gradient(reading.value) or text in self._by_identity

    def _added(self, stand_in: StandIn) -> NDArray:
        self.stand_ins.append(stand_in)
        self.objects[id(stand_in.array)] = stand_in.reading
        return stand_in.array

    def _for_ours(self, reading: Reading) -> StandIn:
        guards, x = self._guards, reading.value
        layout = layout_of_array(x)
        guards.require(f"{guards.constant(replacement_test(layout))}({reading})")
        if not layout.shape:
            guards.require(f"{guards.constant(is_number)}({reading}) is {bool(is_number(x))}")
        array = as_number(self.trace.stand_in(layout), is_number(x))
        self.owners.add_stand_in(array, reading)
        return StandIn(reading, array, f"{guards.constant(memory_of)}({reading})", storage_of(x))

    def _for_numpys(self, reading: Reading) -> StandIn:
        guards, data = self._guards, reading.value
        for name in ("dtype", "shape", "strides"):
            guards.require(f"{reading}.{name} == {guards.constant(getattr(data, name))}")
        guards.require_identity(f"{reading}.flags.aligned", data.flags.aligned)
        if not _is_usable(data):
            raise Refusal("uses an array that kernels cannot read where it is")
        if (device := self._device()) is CPU:
            layout, text = layout_of(data), str(reading)
        else:
            layout = layout_of(data.copy()).on(device)
            text = f"{guards.constant(cuda.upload)}({reading}.copy(), {guards.constant(device)})"
        self.note_numpys([array := self.trace.stand_in(layout)])
        return StandIn(reading, array, text, is_upload=device is not CPU)

    def _device(self) -> Device:
        """Return where NumPy's arrays go: to a GPU, if that is where the other arguments are."""
        if not settings.uses_gpu:
            return CPU
        values = [*map(contents, self._job.cells), *self._guards.values]
        devices = (x.device for x in values if type(x) is NDArray and is_on_gpu(x))
        return next(devices, settings.default_device)
