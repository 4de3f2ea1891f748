"""One region's check: save, run the region, restore, run Python, compare, and restore again."""

from __future__ import annotations

import ast
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from time import perf_counter
from traceback import walk_stack
from types import CellType
from typing import Any

import numpy as np

from ndfuse._jit.evaluation.outcome import DECLINED, Outcome, Region
from ndfuse._jit.evaluation.state import Job, contents
from ndfuse._jit.evaluation.values import UNBOUND, UNCHANGED
from ndfuse._jit.syntax.source import AT, BREAK, CONTINUE, RETURN, source_of
from ndfuse._run import frames
from ndfuse._run.checking.differences import Difference, differences, mismatch
from ndfuse._run.checking.replaying import Replay
from ndfuse._run.checking.saving import Holders, Stream
from ndfuse._run.units import FILES

# A region is compared this many times, out of at most so many executions. No further comparison
# starts once they have taken this many seconds.
_COMPARISONS, _ATTEMPTS, _SECONDS = 3, 10, 1.0

_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")

# Replays change the code of the functions that they call.
_replaying = threading.RLock()


class _Skipped(Exception):
    """An execution cannot be compared. The argument completes "because it"."""


def _is_alone() -> bool:
    """Whether no other code of the program's could see or change things during a replay."""
    handlers = map(signal.getsignal, signal.valid_signals())
    if any(callable(x) and x is not signal.default_int_handler for x in handlers):
        return False
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return not any(
        frame.f_code.co_filename in FILES or frame.f_globals.get("__name__") in _POOLS
        for stack in stacks.values()
        for frame, _ in walk_stack(stack)
    )


def _is_ours(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "ndfuse"


def _programs(readings: Sequence[Any]) -> list[Any]:
    """Leave out what the guards make for the region's own use."""
    return [x for x in readings if not type(x).__module__.startswith("ndfuse._jit")]


def _ending(end: Any) -> str:
    if isinstance(end, ast.stmt):
        return f"at line {end.lineno}"
    if isinstance(end, type):
        return f"with {end.__name__}"
    return {RETURN: "by return", BREAK: "by break", CONTINUE: "by continue"}.get(end, "at its end")


class Check:
    """It stands in for a region's `run` until it has seen enough.

    Attributes:
        largest: The largest difference so far, if there has been one.
        skipped: How many executions could not be compared, for each reason.
    """

    def __init__(self, job: Job, region: Region) -> None:
        self.filename, self.function = job.source.filename, job.source.name
        self.lines = region.statements[0].lineno, max(x.end_lineno for x in region.statements)
        self.attempts = self.comparisons = 0
        self.largest: Difference | None = None
        self.skipped: Counter[str] = Counter()
        self._source, self._names, self._is_entry = job.source, list(job.names), job.is_entry
        self._region, self._run = region, region.run
        self._replay = Replay(job, region.statements, region.left_to_python)
        self._seconds, self._process = 0.0, os.getpid()
        region.run = self.run  # type: ignore[method-assign]

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        is_done = self.comparisons >= _COMPARISONS or self.attempts >= _ATTEMPTS
        if is_done or self._seconds > _SECONDS or os.getpid() != self._process:
            self._region.run = self._run  # type: ignore[method-assign]
            return self._run(cells)
        if (readings := self._region.readings(cells)) is None:
            return self._run(cells)
        self.attempts += 1
        start = perf_counter()
        try:
            readings = _programs(readings)
            if not readings or any(map(_is_ours, readings)):
                raise _Skipped("uses ndfuse's own arrays")
            holders, is_alone = Holders(readings), _is_alone()
            before = holders.state()
        except Exception as error:
            self._skip(error)
            return self._run(cells)
        if (outcome := self._run(cells)) is None or outcome is DECLINED:
            return outcome
        try:
            try:
                self._compare(cells, readings, holders, before, outcome, is_alone)
            except Exception as error:
                self._skip(error)
        except BaseException as error:
            # Such as Ctrl-C. The region's work is done, so its variables have to be assigned first.
            return outcome._replace(error=error)
        self._seconds += perf_counter() - start
        return outcome

    def _skip(self, error: Exception) -> None:
        if isinstance(error, _Skipped):
            self.skipped[str(error)] += 1
        elif isinstance(error, MemoryError):
            self.skipped["uses too much memory to copy"] += 1
        elif frames.is_programs(error):
            raise error
        else:
            self.skipped[f"met a fault in ndfuse: {error!r}"] += 1

    def _end_of(self, outcome: Outcome) -> Any:
        """Return where a replay should end, as `Replay.run` would give it."""
        if outcome.error is not None:
            raise _Skipped("was interrupted")
        source: Any = self._source
        after = source.after(self._region.statements[-1])
        if not outcome.callee and outcome.position in (after, BREAK, CONTINUE, RETURN):
            return outcome.position
        while outcome.callee:
            source, outcome = source_of(outcome.callee[0]), outcome.callee[1]
        for statement in self._region.left_to_python if source else ():
            if source.start.get(statement) == outcome.position - AT:
                return statement
        raise _Skipped("went back to Python part of the way, at a point that a replay cannot find")

    def _compare(
        self,
        cells: Sequence[CellType],
        readings: Sequence[Any],
        holders: Holders,
        before: list[Any],
        outcome: Outcome,
        is_alone: bool,
    ) -> None:
        expected, after = self._end_of(outcome), holders.state()
        shared = _Skipped("changes things while other threads or signal handlers could use them")
        if not (is_alone or holders.are_same(before, after)):
            raise shared
        try:
            if is_alone:
                holders.restore(before)
            with _replaying:
                end, value, variables = self._replay.run(cells, readings)
            pythons = holders.state()
            if not (is_alone or holders.are_same(before, pythons)):
                raise shared
            named = [*zip(self._names, cells, strict=False)]
            holders.name([*named, *((x, contents(y)) for x, y in named)], before)
            if end != expected:
                found = [mismatch("the region's ending", _ending(expected), _ending(end))]
            else:
                with np.errstate(all="ignore"):
                    found = [
                        *self._in_variables(dict(named), outcome, variables),
                        *differences("the result", outcome.value, value),
                        *self._in_holders(dict(named), outcome, holders, after, pythons),
                    ]
        finally:
            if is_alone:
                holders.restore(after)
        self.comparisons += 1
        found += [self.largest] if self.largest else []
        self.largest = max(found, default=None)

    def _in_variables(
        self, cells: dict[str, CellType], outcome: Outcome, pythons: dict[str, Any]
    ) -> Iterator[Difference]:
        """A region gives no value to a variable that is never read again."""
        for name, value in outcome.variables.items():
            value = contents(cells[name]) if value is UNCHANGED and name in cells else value
            if value is not UNBOUND and value is not UNCHANGED:
                yield from differences(name, value, pythons[name])

    def _in_holders(
        self,
        cells: dict[str, CellType],
        outcome: Outcome,
        holders: Holders,
        after: list[Any],
        pythons: list[Any],
    ) -> Iterator[Difference]:
        has_ended = self._is_entry and outcome.position == RETURN
        ended = {id(y) for x, y in cells.items() if has_ended and x in self._source.own}
        for holder, ours, theirs in zip(holders.all, after, pythons, strict=True):
            if id(holder.owner) in ended or holder.is_same(ours, theirs):
                continue
            if isinstance(holder, Stream):
                yield mismatch("the random stream", "at one place", "at another")
            elif type(ours) is dict:
                for key in ours.keys() | theirs.keys():
                    pair = ours.get(key, UNBOUND), theirs.get(key, UNBOUND)
                    yield from differences(holder.part(key), *pair)
            else:
                yield from differences(holder.name, ours, theirs)
