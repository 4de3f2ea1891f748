"""A traced region: its graph is replayed in one native call, on the arrays that the guards found."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu, cuda
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.watch import traced_by, tracing
from ndfuse._core import handle
from ndfuse._core.contents import memory_of
from ndfuse._core.handle import (
    Window,
    allocated,
    closed_reason,
    is_number,
    is_plain,
    layout_of_array,
    possible_aliases,
    storage_of,
    viewing,
    window_of,
)
from ndfuse._core.observe import claimed
from ndfuse._core.ownership import outside
from ndfuse._core.storage import Storage
from ndfuse._core.tape import VariableTape, has_gradient, is_recorded
from ndfuse._core.trace import Trace
from ndfuse._core.write import borrowed
from ndfuse._evaluation import KernelPlan, described
from ndfuse._jit.evaluation.outcome import DECLINED, Outcome, Region, Unreturnable, Writer, store
from ndfuse._jit.evaluation.statements import Jump, Shorter
from ndfuse._jit.evaluation.values import Place, Refusal, Restart
from ndfuse._jit.syntax.source import RETURN
from ndfuse._jit.traced.replay import Replay
from ndfuse._jit.traced.tracer import Tracer

# The work limit for NumPy's overlap check. Ordinary views never reach it.
_OVERLAP_WORK: Any = 1000


def _note_birth(x: NDArray) -> None:
    if trace := tracing.get():
        trace.adopt(storage_of(x))


@contextmanager
def recording(may_split: bool) -> Iterator[Trace]:
    trace = Trace(may_split=may_split)
    handle.births.append(_note_birth)
    try:
        with traced_by(trace), outside():
            yield trace
    finally:
        handle.births.remove(_note_birth)
        trace.finish()


def _view(x: NDArray, window: Window) -> NDArray:
    """Return a view whose offset counts from an array's first element."""
    own = window_of(x)
    offset, can_write = (own.offset, own.is_writable) if own else (0, True)
    return viewing(
        storage_of(x),
        Window(window.layout, window.offset + offset, window.is_writable and can_write),
    )


def _named(x: NDArray, name: str) -> NDArray:
    x.name = name
    return x


def _numpys(x: NDArray) -> Any:
    return memory_of(x)[()] if is_number(x) else np.array(x)


class _Outputs:
    """Says how to rebuild each array. `results` holds those that the replay has to compute."""

    def __init__(self, tracer: Tracer) -> None:
        self._inputs, self._constant = tracer.inputs, tracer.guards.constant
        self._places: dict[Storage, int] = {}
        self.results: list[NDArray] = []

    def _result(self, x: NDArray) -> str:
        self.results.append(x)
        return f"r[{len(self.results) - 1}]"

    def text(self, x: Any) -> str | None:
        inputs, constant = self._inputs, self._constant
        if id(x) in inputs.objects:
            return f"v[{inputs.objects[id(x)].number}]"
        if type(x) is not NDArray or closed_reason(x):
            return None
        storage, window = storage_of(x), window_of(x)
        given = next((y for y in inputs.stand_ins if storage_of(y.array) is storage), None)
        if id(x) in inputs.numpys:
            is_new = is_number(x) or not (window or given or storage in self._places)
            self._places[storage] = -1
            return f"{constant(_numpys)}({self._result(x)})" if is_new else None
        if is_number(x) or not x.size:
            text = (
                self._result(x)
                if x.size
                else f"{constant(allocated)}({constant(layout_of_array(x).packed)})"
            )
        elif given:
            first = window_of(given.array)
            window = window or Window(layout_of_array(x), 0)
            if given.real is None or window.layout.dtype != given.array.dtype:
                return None
            moved = window._replace(offset=window.offset - (first.offset if first else 0))
            text = f"{constant(_view)}(v[{given.reading.number}], {constant(moved)})"
        elif inputs.trace.is_outside(storage):
            text = f"{constant(viewing)}({constant(storage)}, {constant(window)})"
        elif has_gradient(x) or self._places.get(storage) == -1 or storage in inputs.trace.inputs:
            return None
        else:
            if storage not in self._places:
                self._places[storage] = len(self.results)
                self._result(x if window is None else viewing(storage, None))
            text = f"r[{self._places[storage]}]"
            text = f"{constant(_view)}({text}, {constant(window)})" if window else text
        return text if x.name is None else f"{constant(_named)}({text}, {constant(x.name)})"


class TracedRegion(Region):
    """Raises `Shorter` or `Restart` if the statements have to be traced again."""

    def __init__(self, tracer: Tracer, statements: list[ast.stmt], by_identity: set[str]) -> None:
        guards, inputs, trace = tracer.guards, tracer.inputs, tracer.inputs.trace
        outputs = _Outputs(tracer)
        lines = self._traced(tracer, statements, Writer(guards, outputs.text))
        given = [storage_of(x.array) for x in inputs.stand_ins]
        try:
            self._replay = Replay(trace, given, outputs.results)
        except (ValueError, RuntimeError) as error:
            if isinstance(error, cpu.CompileError):
                raise
            raise Shorter(0, Refusal(f"cannot be replayed: {error}")) from None
        places = [trace.pieces.get(x, (x, None)) for x in self._replay.captured]
        # An array that ndfuse itself holds, as an optimiser does, is not one that can be replaced.
        held = {storage for storage, _ in places}
        if doubled := {x.text for x in inputs.stand_ins if x.real in held} - by_identity:
            by_identity |= doubled
            raise Restart
        if any(
            inputs.stand_ins[n].real is None
            and settings.uses_gpu
            and "(" in inputs.stand_ins[n].data
            for n in self._replay.written
            if n < len(given)
        ):
            raise Shorter(0, Refusal("writes to a NumPy array beside arrays that are on a GPU"))
        self._places, self.has_work = places, self._replay.plan is not None
        self.is_split_wrongly = trace.is_split_wrongly
        self._feeds, self._undoings = list(trace.feeds.values()), trace.undoings
        outsiders = [x for x in trace.inputs if trace.is_outside(x)] + [
            x for x, _ in trace.pieces.values()
        ]
        self._gradients = {storage: storage.gradient for storage in outsiders}
        self._attachments = VariableTape.attachments
        tracer.finish_guards()
        owners = ", ".join(str(x.reading) for x in inputs.stand_ins)
        data = ", ".join(x.data for x in inputs.stand_ins)
        self._check = guards.checker(f"[{owners}], [{data}]")
        self._finish = guards.function("v, r", *lines)
        guards.release()

    def capture(self) -> None:
        """Called once the trace has ended."""
        self._captured = [viewing(storage, window) for storage, window in self._places]

    @staticmethod
    def _traced(tracer: Tracer, statements: list[ast.stmt], writer: Writer) -> list[str]:
        """Run the statements, and return the code that gives their outcome."""
        source, constant = tracer.job.source, tracer.guards.constant
        position, result, live = (
            source.after(statements[-1]),
            None,
            source.live.after[statements[-1]],
        )
        try:
            tracer.run_region(statements)
        except Jump as jump:
            position, result = jump.kind, jump.value
            live = (
                source.live.after[jump.statement]
                if position == RETURN
                else source.live.before[jump.statement]
            )
        try:
            own = {
                x: y
                for x, y in tracer.variables.items()
                if not isinstance(x, Place) and x[0] is tracer.root.own and x[1] in live
            }
            stores = [
                f"{constant(store)}({writer.store_arguments(key, value)})"
                for key, value in tracer.variables.items()
                if isinstance(key, Place)
                and not (position == RETURN and tracer.ends_with_call(key))
                and not (key in tracer.readings and value is tracer.first_value(key))
            ]
            fields = f"{position}, {writer.text(result)}, {writer.variables(own)}, {{}}, None, None"
        except Unreturnable as refusal:
            raise tracer.blamed(refusal) from None
        return [
            *writer.lines,
            *stores,
            f"return {constant(tuple.__new__)}({constant(Outcome)}, ({fields}))",
        ]

    def describe(self) -> str:
        return "a traced graph"

    def kernels(self) -> tuple[KernelPlan, ...]:
        plan = self._replay.plan
        return tuple(map(described, plan.stages if plan else ()))

    def _has_same_gradients(self) -> bool:
        if any(x.gradient is not y and not x.closed for x, y in self._gradients.items()):
            return False
        self._attachments = VariableTape.attachments
        return True

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        found = self._check(cells)
        if found is None or not (
            self._attachments == VariableTape.attachments or self._has_same_gradients()
        ):
            return None
        values, owners, sources = found
        count, replay = len(owners), self._replay
        try:
            for x in self._captured:
                owners.append(x)
                sources.append(memory_of(x))
            if settings.is_watched and is_recorded(*owners):
                return DECLINED
            if written := replay.written:
                if (
                    _overlap(owners, sources, written, count)
                    or (_loans := _loans_for(owners, sources, written)) is None
                ):
                    return DECLINED
            for feed in self._feeds:
                sources.append(feed())
            results = replay.run(sources)
        except Exception:
            # A replay that raises has changed no array, so Python can raise it at the right line.
            reraise_if_users()
            for undo in self._undoings[: max(len(sources) - len(owners), 0)]:
                undo()
            return DECLINED
        for x in owners:
            if type(x) is NDArray and not is_plain(x):
                results = [claimed("jit", result, owners) for result in results]
                break
        return self._finish(values, results)  # type: ignore[no-any-return]


def _overlap(
    owners: Sequence[Any], sources: Sequence[Data], written: frozenset[int], arguments: int
) -> bool:
    """Whether memory that a replay writes to is also another of its inputs."""
    suspects = possible_aliases(owners, arguments)
    if suspects and settings.uses_gpu:
        sources = [x.outline() if isinstance(x, cuda.Buffer) else x for x in sources]
    for n in suspects:
        for m in range(len(sources)) if n in written else written:
            if n != m and np.may_share_memory(sources[n], sources[m], _OVERLAP_WORK):
                return True
    return False


def _loans_for(
    owners: Sequence[Any], sources: list[Data], written: frozenset[int]
) -> list[Any] | None:
    """Prepare the arrays that a replay will overwrite, or return None if one is not writable.

    Whatever still needs their old contents gets them first. The replay may write for as long as the
    returned loans are kept.
    """
    loans = []
    for n in written:
        if type(x := owners[n]) is NDArray:
            sources[n], loan = borrowed(x, "jit")
            loans.append(loan)
        elif not x.flags.writeable:
            return None
    return loans
