"""A traced region: its graph is replayed in one native call, on the arrays that the guards find."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu, cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.watch import traced_by, tracing
from ndfuse._core import handle
from ndfuse._core.contents import memory_of
from ndfuse._core.handle import possible_aliases, storage_of, viewing
from ndfuse._core.ownership import outside
from ndfuse._core.storage import Storage
from ndfuse._core.tape import VariableTape, is_recorded
from ndfuse._core.trace import Trace
from ndfuse._core.write import borrowed
from ndfuse._evaluation import KernelPlan, described
from ndfuse._jit.evaluation.outcome import DECLINED, Outcome, Region, Unreturnable, Writer, store
from ndfuse._jit.evaluation.statements import Jump
from ndfuse._jit.evaluation.values import UNBOUND, Key, Place, Refusal, Restart
from ndfuse._jit.syntax.liveness import Live
from ndfuse._jit.syntax.source import RETURN
from ndfuse._jit.traced.outputs import Outputs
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


def _run(tracer: Tracer, statements: list[ast.stmt]) -> tuple[int, Any, Live]:
    """Trace the statements. Return where Python goes on, any result, and the variables it needs."""
    source = tracer.job.source
    try:
        tracer.run_region(statements)
    except Jump as jump:
        live = source.live.after if jump.kind == RETURN else source.live.before
        return jump.kind, jump.value, live[jump.statement]
    return source.after(statements[-1]), None, source.live.after[statements[-1]]


def _ending(tracer: Tracer, writer: Writer, position: int, result: Any, live: Live) -> list[str]:
    """Return the code that makes a region's stores and gives its outcome."""
    constant, stores = tracer.guards.constant, []
    own: dict[Key, Any] = {}
    for key, value in tracer.variables.items():
        if isinstance(key, Place):
            is_unchanged = key in tracer.readings and value is tracer.first_value(key)
            is_dead = position == RETURN and tracer.ends_with_call(key)
            if not (is_unchanged or is_dead):
                stores.append(f"{constant(store)}({writer.store_arguments(key, value)})")
        elif key[0] is tracer.root.own and (key[1] in live or position != RETURN):
            own[key] = value if key[1] in live else UNBOUND
    outcome = writer.outcome(position, writer.text(result), writer.variables(own))
    return [*writer.lines, *stores, f"return {outcome}"]


class TracedRegion(Region):
    """Raises `Shorter`, `Refusal` or `Restart` if the statements have to be traced again.

    Args:
        by_identity: The readings that may not have stand-ins. Before a `Restart` it gains more.
    """

    def __init__(self, tracer: Tracer, statements: list[ast.stmt], by_identity: set[str]) -> None:
        guards, stand_ins, trace = tracer.guards, tracer.inputs.stand_ins, tracer.inputs.trace
        ending = _run(tracer, statements)
        wholes = (whole for whole, _ in trace.pieces.values())
        outsiders = [*tracer.inputs.captured, *filter(trace.is_outside, trace.inputs), *wholes]
        tracer.inputs.owners.add_captured(dict.fromkeys(outsiders))
        outputs = Outputs(tracer.inputs, guards)
        try:
            lines = _ending(tracer, Writer(guards, outputs.text), *ending)
        except Unreturnable as refusal:
            raise tracer.blamed(refusal) from None
        try:
            replay = Replay(trace, [storage_of(x.array) for x in stand_ins], outputs.results)
        except cpu.CompileError:
            raise
        except (ValueError, RuntimeError) as error:
            raise Refusal(f"cannot be replayed: {error}") from None
        self._places = [trace.pieces.get(x, (x, None)) for x in replay.captured]

        # An array that is captured too, as an optimiser's parameters are, cannot be replaced.
        held = {storage for storage, _ in self._places}
        doubled = {guards.texts[x.reading.number] for x in stand_ins if x.real in held}
        if not doubled <= by_identity:
            by_identity |= doubled
            raise Restart
        if any(x.is_upload and n in replay.written for n, x in enumerate(stand_ins)):
            raise Refusal("writes to a NumPy array beside arrays that are on a GPU")

        self.has_work = replay.plan is not None
        self.is_split_wrongly = trace.is_split_wrongly
        self._replay, self._feeds = replay, list(trace.feeds.values())
        read = [*filter(trace.is_outside, trace.inputs), *held]
        self._gradients = {storage: storage.gradient for storage in read}
        self._attachments = VariableTape.attachments
        self._labels = {storage: storage.relabellings for storage in outsiders}
        self._relabellings = Storage.all_relabellings
        tracer.finish_guards()
        owners = ", ".join(str(x.reading) for x in stand_ins)
        sources = ", ".join(x.data for x in stand_ins)
        self._check = guards.checker(f"[{owners}], [{sources}]")
        self._finish: Callable[[Any, Any], Outcome] = guards.function("v, r", *lines)
        guards.release()

    def capture(self) -> None:
        """Called once the trace has ended, so that it does not take these arrays for its own."""
        with outside():
            self._captured = [viewing(storage, window) for storage, window in self._places]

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

    def _has_same_labels(self) -> bool:
        """Whether the captured arrays still have the shapes and flags that were traced."""
        count = Storage.all_relabellings
        if any(storage.relabellings != then for storage, then in self._labels.items()):
            return False
        self._relabellings = count
        return True

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        found = self._check(cells)
        if found is None:
            return None
        if self._attachments != VariableTape.attachments and not self._has_same_gradients():
            return None
        if self._relabellings != Storage.all_relabellings and not self._has_same_labels():
            return None
        values, owners, sources = found
        replay = self._replay
        try:
            if captured := self._captured:
                owners += captured
                sources += map(memory_of, captured)
            if settings.is_watched and is_recorded(*owners):
                return DECLINED
            if written := replay.written:
                if _overlap(owners, sources, written, len(owners) - len(captured)):
                    return DECLINED
                if (_loans := _loans_for(owners, sources, written)) is None:
                    return DECLINED
            made = self._run_fed(sources) if self._feeds else replay.run(sources)
        except Exception:
            # A replay that raises has changed no array, so Python can raise it at the right line.
            reraise_if_users()
            return DECLINED
        return self._finish(values, replay.arrays(made))

    def _run_fed(self, sources: list[Any]) -> list[Any]:
        """Replay with fresh supplies. If that fails they go back, for Python to draw again."""
        supplies = []
        try:
            for supply, undo, device in self._feeds:
                supplies.append((undo, data := supply()))
                sources.append(data if device is CPU else cuda.upload(data, device))
            return self._replay.run(sources)
        except Exception:
            for undo, data in reversed(supplies):
                undo(data)
            raise


def _overlap(
    owners: Sequence[Any], sources: Sequence[Data], written: frozenset[int], arguments: int
) -> bool:
    """Whether memory that a replay writes to is also another of its inputs."""
    suspects = possible_aliases(owners, arguments)
    if suspects and settings.uses_gpu:
        sources = [x.outline() if isinstance(x, cuda.Buffer) else x for x in sources]
    for n in suspects:
        for m in range(len(sources)) if n in written else written:
            # A number gives new memory each time that it is read.
            if n != m and (
                owners[n] is owners[m] or np.may_share_memory(sources[n], sources[m], _OVERLAP_WORK)
            ):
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
