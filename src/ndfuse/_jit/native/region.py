"""A compiled region: checking its guards, running its code, and answering that code's requests."""

from __future__ import annotations

import ast
import ctypes
import struct
from collections.abc import Sequence
from operator import is_
from time import perf_counter
from types import CellType, TracebackType
from typing import Any

from ndfuse._backends import cpu
from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.support import ALONE, BRIEF, EXIT, RETURNED, STATUS, Descriptor
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._ir.loops import Function
from ndfuse._ir.text import text
from ndfuse._jit.evaluation.outcome import Outcome, Region, Unreturnable, store
from ndfuse._jit.evaluation.values import UNCHANGED, Place
from ndfuse._jit.native.compiler import Compiler
from ndfuse._jit.native.exits import Exit
from ndfuse._jit.native.generators import Drawing
from ndfuse._jit.native.results import Results
from ndfuse._jit.native.services import Workspace
from ndfuse._jit.native.sharing import Sharing

_idle_workspaces: list[Workspace] = []
_DESCRIPTOR_WORDS = len(Descriptor._fields)


def translate(c: Compiler, statements: list[ast.stmt]) -> None:
    """Write the code for some statements. Raise `Shorter` or `Restart` if that has to be redone."""

    def run() -> None:
        c.run_region(statements)
        c.finish()

    try:
        c.guarded(run)
    except Unreturnable as refusal:
        raise c.blamed(refusal) from None
    c.inputs.finish()
    c.finish_guards()
    for memories in (c.escaping, c.shared):
        for origin in (x for memory in memories for x in memory.origins()):
            if origin.escapes is not None:
                origin.escapes.detail = origin.as_object if memories is c.shared else RETURNED


def _is_eager(c: Compiler) -> bool:
    return c.lessons.is_strict or settings.mode == "compiled"


def is_worthwhile(c: Compiler) -> bool:
    """Whether entering the region takes less time than it saves. If sizes decide, guard them."""
    entering = tuning.WORTHWHILE_OPERATIONS + len(c.inputs.given) // 2 + 2 * len({*c.escaping})
    if c.has_loops or _is_eager(c) or c.operations >= entering:
        return True
    if not (c.operations and c.inputs.sizes):
        return False
    lacking = (entering - c.operations) * tuning.ELEMENTS_PER_OPERATION // max(c.operations - 1, 1)
    size = (
        min(1 << lacking.bit_length(), tuning.WORTHWHILE_SIZE)
        if c.operations > 1
        else tuning.WORTHWHILE_SIZE
    )
    is_large = max(c.inputs.sizes.values()) >= size
    c.guards.require(f"({' | '.join(c.inputs.sizes)} >= {size}) is {is_large}")
    return is_large


def _is_same_number(a: Any, b: Any) -> bool:
    return a is b or (
        type(a) is type(b)
        and isinstance(a, int | float)
        and (a == b or a != a)
        and repr(a) == repr(b)
    )


def _below_region(entry: TracebackType | None) -> TracebackType | None:
    """An error of one of Python's C functions belongs to the line that called it."""
    while entry and entry.tb_frame.f_globals is globals():
        entry = entry.tb_next
    return entry


class NativeRegion(Region):
    def __init__(self, c: Compiler) -> None:
        guards, inputs = c.guards, c.inputs
        self._guards, self._exits, self._inputs = guards, c.exits, inputs.arrays
        self._services, self._kernels = c.services, list(c.kernels)
        self._generators = [x.source for x in c.generators]
        self._has_loops, self._shares_arrays = c.has_loops, bool(c.shared)
        self._keeper = c.keeper and c.keeper._replace(value=None)
        self._may_be_slight = c.has_loops and not _is_eager(c)
        fixed = 0 if c.has_loops else c.fixed_work
        self._best_gain = tuning.FIRST_PAUSE + fixed - tuning.SLIGHT_WORK
        self.refusals = list(c.lessons.exits.values())
        self.left_to_python = list(c.lessons.exits)
        c.builder.block = c.builder.body
        c.builder.block += c.statements
        self._function: Function = c.builder.finish()
        has_loops = c.has_loops or c.has_element_loops
        self._code = support.region_code(self._function, c.has_scalar_loops, has_loops)
        self._address = self._code.addresses["kernel"]
        self._check = guards.checker()
        pack = struct.Struct("".join(code for code, _ in inputs.given)).pack_into
        given = "".join(f", {value}" for _, value in inputs.given)
        self._pack = guards.over_readings(
            "pages", f"{guards.constant(pack)}(pages, {8 * support.INPUTS}{given})"
        )
        self._watch: Any = None
        # For each variable that it stores to: its place among the watched readings, and among all.
        watched = {number: n for n, number in enumerate(guards.watched)}
        self._stored = {
            (x.holder.reading.number, x.key): (watched[c.readings[x].number], c.readings[x].number)
            for x in c.stored
            if isinstance(x, Place) and x in c.readings and c.readings[x].number in watched
        }
        requests = range(len(self._services), len(self._services) + len(self._kernels))
        words = [
            x
            for n, y in zip(requests, self._kernels, strict=True)
            for x in Descriptor(0, 0, n, y.grain, y.most_tiles)
        ]
        self._descriptors = (ctypes.c_int64 * len(words))(*words)
        self._table = ctypes.addressof(self._descriptors)
        self._loaded: list[object] = []
        self._sharing = Sharing() if c.has_loops and c.kernels else None
        self._early_exits = self._early_work = 0
        guards.release()

    def readings(self, cells: Sequence[CellType]) -> Sequence[Any] | None:
        return self._check(cells)  # type: ignore[no-any-return]

    def describe(self) -> str:
        return "loops" if self._has_loops else "kernels"

    def loops(self) -> str:
        return text(self._function)

    def _call(self, way: Exit, values: Any, results: Results) -> Any:
        if way.function is None:
            way.function = self._guards.function("v, r", *way.lines)
        return way.function(values, results)

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        values = self._check(cells)
        if values is None:
            return None
        try:
            workspace = _idle_workspaces.pop()
        except IndexError:
            workspace = Workspace()
        words, threads = workspace.words, workspace.support.pool
        if threads.size != settings.threads and self._kernels:
            threads.resize(settings.threads)
        self._pack(values, workspace.pages)
        words[EXIT] = words[STATUS] = words[ALONE] = 0
        words[support.DESCRIPTORS] = self._table
        workspace.answer = run = _Run(self, workspace, cells, values)
        error = None
        if self._sharing:
            run.start_timing(self._sharing)
        try:
            if self._generators:
                run.draw()
            else:
                workspace.support.enter(workspace.address, self._address)
        except BaseException as caught:
            error = caught.with_traceback(_below_region(caught.__traceback__))
        workspace.answer = outcome = None
        if self._sharing and words[BRIEF]:
            run.note_time(self._sharing)
        if words[EXIT]:
            way = self._exits[words[EXIT] - 1]
            outcome = self._call(way, values, run.results())
            if way.is_early:
                self._count_early_exit(way, run, words[support.WORK])
            gain = tuning.PAUSE if run.seen else self._best_gain - words[support.WORK]
            self.gain = gain if gain > 0 or self._may_be_slight else 0
        if workspace.has_large or self._shares_arrays:
            workspace.free_large()
            workspace.has_large = False
        _idle_workspaces.append(workspace)
        if error is None:
            return outcome
        try:
            if outcome is None:
                raise error
            return outcome._replace(error=error)  # type: ignore[no-any-return]
        finally:
            del error

    def _count_early_exit(self, way: Exit, run: _Run, budget: int) -> None:
        self._early_exits += 1
        self._early_work += (
            tuning.PAUSE if run.seen else self._has_loops * (tuning.FIRST_PAUSE - budget)
        )
        is_idle = self._early_work < self._early_exits * tuning.WORK_PER_EXIT
        if run.has_failed or (self._early_exits >= tuning.EARLY_EXITS and is_idle):
            self.gives_up = way.statements


class _Run:
    """One run's answers to native code. `seen` holds the watched readings at the last pause."""

    __slots__ = (
        "_cells", "_drawings", "_region", "_started", "_values", "_workspace", "has_failed", "seen",
    )  # fmt: skip

    def __init__(self, region: NativeRegion, workspace: Workspace, cells: Any, values: Any) -> None:
        self._region, self._workspace, self._cells, self._values = region, workspace, cells, values
        self.seen: list[Any] = []
        self._drawings: Sequence[Drawing] = ()
        self.has_failed = False

    def start_timing(self, sharing: Sharing) -> None:
        words = self._workspace.words
        words[BRIEF], words[ALONE], self._started = 0, sharing.is_alone, perf_counter()

    def note_time(self, sharing: Sharing) -> None:
        sharing.note(self._workspace.words[BRIEF], perf_counter() - self._started)

    def results(self) -> Results:
        region = self._region
        results = Results(self._workspace, self._values, region._inputs, region._services)
        results.store = self._store
        return results

    def _store(self, holder: Any, key: Any, is_item: bool, value: Any, reading: int) -> None:
        """Skip a value that the region has not changed, since another thread may have."""
        if places := self._region._stored.get((reading, key)):
            last = self.seen[places[0]] if self.seen else self._values[places[1]]
            if value is UNCHANGED or _is_same_number(value, last):
                return
            if self.seen:
                self.seen[places[0]] = value
        store(holder, key, is_item, value)

    def draw(self) -> None:
        """Run a region that draws random numbers."""
        region, workspace = self._region, self._workspace
        numbers = enumerate(region._generators)
        drawings = [Drawing(x, n, self._values, workspace) for n, x in numbers]
        self._drawings = workspace.drawings = drawings
        if len(drawings) > 1:
            self._drawings = sorted(drawings, key=lambda drawing: id(drawing.holder))
        try:
            for drawing in self._drawings:
                drawing.hold()
            workspace.support.enter(workspace.address, region._address)
        finally:
            workspace.drawings = ()
            for drawing in self._drawings:
                drawing.finish()

    def __call__(self, request: int) -> None:
        region = self._region
        for drawing in self._drawings:
            drawing.let_go()
        if request < 0:
            if region._sharing and self._workspace.words[BRIEF]:
                self.note_time(region._sharing)
                self.start_timing(region._sharing)
            self._pause(region._exits[-request - 1])
        elif request < len(region._services):
            if region._services[request](self._workspace):
                self.has_failed = True
        else:
            self._load(request - len(region._services))
            if region._sharing:
                self.start_timing(region._sharing)
        for drawing in self._drawings:
            drawing.hold()

    def _load(self, number: int) -> None:
        region, words, first = self._region, self._workspace.words, number * _DESCRIPTOR_WORDS
        is_hot = bool(region._descriptors[first])
        try:
            code = region._kernels[number].load(words[support.GIVEN :] if is_hot else None)
        except cpu.CompileError:
            words[STATUS], self.has_failed = 1, True
        else:
            region._loaded.append(code.owner)
            region._descriptors[first : first + 2] = [code.address, code.patience]

    def _pause(self, way: Exit) -> None:
        """Signal handlers have run by now. Leave if anything that was read has since changed."""
        region, guards = self._region, self._region._guards
        region._watch = region._watch or guards.over_readings(
            "cells", f"return [{', '.join(guards.watched.values())}]"
        )
        self.seen = self.seen or [*(self._values[n] for n in guards.watched), None]
        try:
            now = region._watch(self._values, self._cells)
        except (AttributeError, LookupError, ValueError):
            now = None
        if now is not None and (
            all(map(is_, now, self.seen)) or all(map(_is_unchanged, now, self.seen))
        ):
            alive = region._call(way, self._values, self.results())
            if region._keeper is not None:
                self._values[region._keeper.number].keep_only(*alive)
        else:
            self._workspace.words[STATUS] = 1


def _is_unchanged(a: Any, b: Any) -> bool:
    """Reading a bound method, or a long container's length, makes a new object each time."""
    return _is_same_number(a, b) or (type(a) is type(b) and hasattr(a, "__self__") and a == b)
