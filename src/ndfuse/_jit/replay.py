"""A traced function's plan, and the running of it on new data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import Form, address_of, dense
from ndfuse._core.handle import Window, adopt, direct, value_of
from ndfuse._core.trace import Trace
from ndfuse._engine.force import lock
from ndfuse._engine.plan import Plan
from ndfuse._graph.operations import copy_step, is_compilable
from ndfuse._graph.step import Call, Leaf, Part, Placeholder, View
from ndfuse._graph.value import Value, dependency_order, pending
from ndfuse._memory import Block, pool


def _copy(value: Value) -> Value:
    form = dense(value.form.dtype, value.form.shape, value.form.order)
    if is_compilable(form.dtype):
        return pending(copy_step(form), (value,))
    call = Call("copy", lambda data: [data], (form,))
    return pending(Part(call, 0), (pending(call, (value,)),))


class Replay:
    """The work of a trace that leads to `results`, or to what the function wrote to its inputs.

    Attributes:
        sources: The storages from outside that it needs. `run` takes their data, in this order.
        written: The positions of those that it writes to.
    """

    def __init__(self, trace: Trace, results: Sequence[NDArray]) -> None:
        finals = {
            storage: trace.overlay[storage]
            for storage, first in trace.inputs.items()
            if trace.overlay[storage] is not first
        }
        # Every result gets memory of its own.
        returned: list[Value] = []
        for value in map(value_of, results):
            is_taken = value in returned or value in finals.values()
            returned.append(
                _copy(value) if is_taken or isinstance(value.step, Leaf | View) else value
            )
        wanted = [*trace.calls, *returned, *finals.values()]
        values = list(dict.fromkeys((*wanted, *dependency_order(wanted))))
        slots = {value: slot for slot, value in enumerate(values)}
        self.sources = [x for x, first in trace.inputs.items() if first in slots or x in finals]
        self.written = [n for n, storage in enumerate(self.sources) if storage in finals]
        self._numbers = [n for n, x in enumerate(results) if hasattr(x, "_is_number")]
        self._count = len(results)
        self.plan: Plan | None = None
        if wanted:
            pairs = ((final, trace.inputs[storage]) for storage, final in finals.items())
            donors = {slots[final]: slots[first] for final, first in pairs if first in slots}
            held = [isinstance(x.step, Leaf) and slots[x] not in donors.values() for x in values]
            self.plan = Plan(values, len(wanted), held, donors=donors)
            self._lay_out_frame(self.plan, values, trace)

    def _lay_out_frame(self, plan: Plan, values: list[Value], trace: Trace) -> None:
        """Fill in the frame's fixed words, and note where each run's addresses go."""
        self._frame: list[Any] = [0]
        self._constants: list[Data] = []
        self._given: list[tuple[int, int, int]] = []
        self._made: list[tuple[int, Form]] = []
        self._copies: list[tuple[int, int, Window | None]] = []
        sources = {
            value: (n, trace.windows.get(storage))
            for n, storage in enumerate(self.sources)
            for value in (trace.inputs[storage], trace.overlay[storage])
        }

        def given(value: Value) -> None:
            source, window = sources[value]
            before = window.offset * window.form.dtype.itemsize if window else 0
            self._given.append((len(self._frame), source, before))
            self._frame.append(0)

        for value in (values[slot] for slot in plan.inputs):
            if isinstance(value.step, Placeholder):
                given(value)
            else:
                assert value.data is not None
                self._constants.append(value.data.copy("K"))
                self._frame.append(address_of(self._constants[-1]))
        for slot in plan.constants:
            self._frame += values[slot].constants
        for slot, step, donor in plan.outputs:
            if donor is not None:
                given(values[slot])
                continue
            if values[slot] in sources:
                self._copies.append((len(self._made), *sources[values[slot]]))
            self._made.append((len(self._frame), step.form))
            self._frame.append(0)
        self._borrows = plan.temporary_bytes > tuning.KEPT_TEMPORARY_BYTES
        if plan.temporary_bytes:
            self._block = None if self._borrows else Block(plan.temporary_bytes)
            self._frame.append(self._block.address if self._block else 0)

    def run(self, sources: Sequence[Data]) -> list[NDArray]:
        plan = self.plan
        if plan is None:
            return []
        frame = self._frame.copy()
        for place, source, before in self._given:
            frame[place] = address_of(sources[source]) - before
        made = []
        for place, form in self._made:
            data, frame[place] = pool.allocate(form)
            made.append(data)
        if self._borrows:
            block = pool.take(plan.temporary_bytes)
            frame[-1] = block.address
        with lock:
            if plan.program.prepare()(plan.pack(*frame)):
                raise cpu.failure()
        if self._borrows:
            pool.give_back(block)
        for number, source, window in self._copies:
            data = window.form.over(made[number], window.offset) if window else made[number]
            np.copyto(sources[source], data)
        results = []
        for data in made[: self._count]:
            results.append(direct(data) if data.size < tuning.DEFER_FROM else adopt(data))
        for number in self._numbers:
            results[number]._is_number = True
        return results
