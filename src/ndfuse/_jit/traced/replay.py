"""A traced function's plan, and the running of it on new data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu, cuda
from ndfuse._basics import tuning
from ndfuse._basics.device import CPU, one_device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, address_of, dense
from ndfuse._basics.sizes import is_small
from ndfuse._basics.threads import lock
from ndfuse._core.contents import value_of
from ndfuse._core.handle import Window, as_number, direct, is_number, resident
from ndfuse._core.storage import Storage
from ndfuse._core.trace import Trace
from ndfuse._graph.operations import copy_step
from ndfuse._graph.step import Leaf, Patch, Placeholder, View
from ndfuse._graph.value import Value, dependency_order, pending
from ndfuse._memory import Block, pool
from ndfuse._runtime.plan import Plan


def _copy(value: Value) -> Value:
    return pending(copy_step(value.layout.packed), (value,))


def _is_simple(layout: Layout) -> bool:
    """Whether `np.empty` gives what the pool would. It takes half the time."""
    return layout.nbytes < tuning.POOL_FROM_BYTES and layout is dense(layout.dtype, layout.shape)


def _bases(value: Value) -> list[Value]:
    """Return a value and the chain of bases that it patches. It may reuse the memory of any."""
    found = [value]
    while isinstance(step := found[-1].step, Patch) and step.has_base:
        found.append(found[-1].operands[0])
    return found


def _returned(results: Sequence[NDArray], finals: Iterable[Value]) -> list[Value]:
    """Return the results' values, so that each gets memory of its own."""
    taken, found = set(finals), []
    for value in map(value_of, results):
        is_fresh = value not in taken and not isinstance(_bases(value)[-1].step, Leaf | View)
        found.append(value if is_fresh else _copy(value))
        taken.add(value)
    return found


class Replay:
    """The work of a trace that leads to `results`, or to what the function wrote to its inputs.

    A run that raises has written to none of its inputs.

    Args:
        arguments: The stand-ins for the function's arguments.

    Attributes:
        captured: The storages from outside that it needs. `run` takes the data of the arguments,
            then of these, then of the trace's feeds.
        written: The positions of those that it writes to.
    """

    def __init__(
        self, trace: Trace, arguments: Sequence[Storage], results: Sequence[NDArray]
    ) -> None:
        finals = {x: trace.overlay[x] for x, y in trace.inputs.items() if trace.overlay[x] is not y}
        # Contents that depend on no input may have been evaluated, and still have to be written.
        for storage, value in finals.items():
            if value.data is not None:
                finals[storage] = trace.overlay[storage] = _copy(value)
        wanted = [*trace.calls, *_returned(results, finals.values()), *finals.values()]
        values = list(dict.fromkeys((*wanted, *dependency_order(wanted))))
        slots = {value: slot for slot, value in enumerate(values)}
        used = [x for x, first in trace.inputs.items() if first in slots or x in finals]
        given = {*arguments, *trace.feeds}
        self.captured = [storage for storage in used if storage not in given]
        sources = [*arguments, *self.captured, *trace.feeds]
        self.written = frozenset(n for n, storage in enumerate(sources) if storage in finals)
        self._numbers = [n for n, x in enumerate(results) if is_number(x)]
        self._count = len(results)
        self.plan: Plan | None = None
        self._frame: list[int] = []
        self._scalars = b""
        self._constants: list[Any] = []
        if not wanted:
            return
        self._is_on_gpu = one_device([x.layout.device for x in values], "nd.jit") is not CPU
        # Library calls may raise. They run before everything that they do not depend on, so that
        # later work can safely write in place.
        early = set(dependency_order(trace.calls))
        in_place = {
            storage: slots[first]
            for storage, final in finals.items()
            if (first := trace.inputs[storage]) in slots
            and all(x is first or x not in early for x in _bases(final))
            and not any(isinstance(x.step, Patch) and x in early for x in first.readers())
        }
        free = set(in_place.values())
        held = [isinstance(x.step, Leaf) and slot not in free for slot, x in enumerate(values)]
        # The gaps in a strided argument belong to other arrays, so it can be patched but never
        # overwritten whole.
        donors = {slots[finals[x]]: n for x, n in in_place.items() if x not in trace.windows}
        self.plan = Plan(values, len(wanted), held, donors=donors)
        self._lay_out_frame(self.plan, values, trace, sources)

    def _lay_out_frame(
        self, plan: Plan, values: list[Value], trace: Trace, storages: list[Storage]
    ) -> None:
        """Fill in the frame's fixed entries, and note where each run's addresses go."""
        frame = self._frame
        self._given: list[tuple[int, int, int]] = []
        self._made: list[tuple[int, Layout, bool]] = []
        self._copies: list[tuple[int, int, Window | None]] = []
        sources = {
            value: (n, trace.windows.get(storage))
            for n, storage in enumerate(storages)
            if storage in trace.inputs
            for value in (trace.inputs[storage], trace.overlay[storage])
        }

        def given(value: Value) -> None:
            source, window = sources[value]
            before = window.offset * window.layout.dtype.itemsize if window else 0
            self._given.append((len(frame), source, before))
            frame.append(0)

        for value in (values[slot] for slot in plan.inputs):
            if isinstance(value.step, Placeholder):
                given(value)
            elif isinstance(value.data, cuda.Buffer):
                self._constants.append(value.data.copy())
                frame.append(self._constants[-1].address)
            else:
                assert value.data is not None
                self._constants.append(value.data.copy("K"))
                frame.append(address_of(self._constants[-1]))
        # A trace's scalars never change, so they are packed once.
        scalars = [x for slot in plan.constants for x in values[slot].constants]
        self._scalars = plan.frame.pack_constants(*scalars)
        for slot, step, donor in plan.outputs:
            if donor is not None:
                given(values[slot])
                continue
            if values[slot] in sources:
                self._copies.append((len(self._made), *sources[values[slot]]))
            self._made.append((len(frame), step.layout, _is_simple(step.layout)))
            frame.append(0)
        self._borrows = plan.temporary_bytes > tuning.KEPT_TEMPORARY_BYTES
        if plan.temporary_bytes:
            take: Any = plan.pool.take if self._is_on_gpu else Block
            self._block = None if self._borrows else take(plan.temporary_bytes)
            frame.append(self._block.address if self._block else 0)

    def run(self, sources: Sequence[Data]) -> list[Any]:
        """Return the results' memory."""
        plan = self.plan
        if plan is None:
            return []
        if self._is_on_gpu:
            return self._run_on_gpu(plan, sources)
        frame = self._frame.copy()
        for place, source, before in self._given:
            frame[place] = address_of(sources[source]) - before
        made: list[Any] = []
        for place, layout, is_simple in self._made:
            if is_simple:
                data = np.empty(layout.shape, layout.dtype)
                frame[place] = address_of(data)
            else:
                data, frame[place] = pool.allocate(layout)
            made.append(data)
        if self._borrows:
            block = pool.take(plan.temporary_bytes)
            frame[-1] = block.address
        with lock:
            if plan.launch(plan.frame.pack(self._scalars, *frame)):
                raise cpu.failure()
        if self._borrows:
            pool.give_back(block)
        if self._copies:
            for number, source, window in self._copies:
                data = window.layout.over(made[number], window.offset) if window else made[number]
                np.copyto(sources[source], data)
            del made[self._count :]
        return made

    def arrays(self, made: list[Any]) -> list[NDArray]:
        """Turn what `run` gave into arrays. A workspace's byte cap may refuse them."""
        for number, data in enumerate(made):
            is_direct = not self._is_on_gpu and is_small(data.size)
            made[number] = direct(data) if is_direct else resident(data)
        for number in self._numbers:
            as_number(made[number])
        return made

    def _run_on_gpu(self, plan: Plan, sources: Sequence[Any]) -> list[Any]:
        frame = self._frame.copy()
        for place, source, before in self._given:
            frame[place] = sources[source].address - before
        made = []
        for place, layout, _ in self._made:
            made.append(cuda.allocate(layout))
            frame[place] = made[-1].address
        if self._borrows:
            block = plan.pool.take(plan.temporary_bytes)
            frame[-1] = block.address
        with lock:
            plan.launch(plan.frame.pack(self._scalars, *frame))
        for number, source, window in self._copies:
            sources[source].assign(made[number].window(*window) if window else made[number])
        return made[: self._count]
