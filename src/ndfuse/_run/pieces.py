"""The four kinds of piece, and how each finds out that it has run."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from itertools import chain, islice, repeat
from types import FrameType
from typing import Any

from ndfuse._basics import tuning
from ndfuse._run import costs, iterators, originals
from ndfuse._run.counting import Piece
from ndfuse._run.estimating import Estimate
from ndfuse._run.units import UNITS, around, is_traced


class _Straight(Piece):
    def due(self) -> bool:
        frame = sys._getframe(1)
        if self.takeover is None:
            self.executions += self.period
            if not self.is_hot(frame, self.period) and self.is_on:
                self.rearm()
                self.tidy(frame)
        return self.is_taken(frame)

    def tidy(self, frame: FrameType) -> None:
        pass


class Statements(_Straight):
    """Arithmetic outside any loop. Only executions on large arrays count.

    Attributes:
        missed: What all such pieces would have saved. Together they may repay loading the compiler.
    """

    missed = 0.0

    def count(self, frame: FrameType, saving: float) -> bool:
        self.rate = self.each
        self.is_promising = self.is_ample()
        if not self.is_promising:
            return False
        loading = min(self.loading_cost(), Statements.missed)
        self.saving += saving
        Statements.missed += saving
        return self.saving >= self.cost() - loading


class Entry(_Straight):
    """A function's whole body."""

    def tidy(self, frame: FrameType) -> None:
        """Take the counters out of a function that is called often, and has nothing to gain."""
        if self.steps < tuning.IDLE_FROM:
            return
        has_inner = any(id(x) in UNITS for x in self.unit.code.co_consts)
        if not (has_inner or any(x.is_promising or x.takeover for x in self.unit.pieces)):
            self.turn_off()
            originals.restore(frame)


class _Loop(Piece):
    is_loop = True

    def estimate(self, estimate: Estimate, item: Any) -> Estimate:
        (loop,) = self.statements
        estimate.of(loop.body, loop, item).whole += costs.NUMBER
        return estimate


class WhileLoop(_Loop):
    """It ticks in each iteration, and is taken to start as often as the block that it is in."""

    _outer_steps = 0
    _last_saving = 0.0

    def goes_on(self) -> bool:
        frame = sys._getframe(1)
        if self.takeover is None:
            outer = next(around(self, frame), None)
            steps = outer.steps if outer and outer.unit is self.unit else 1
            self.executions += steps - self._outer_steps
            self._outer_steps = steps
            if not self.is_hot(frame, self.period) and self.is_on:
                self.rearm()
        return not self.is_taken(frame)

    def rearm(self) -> None:
        gained, self._last_saving = self.saving - self._last_saving, self.saving
        self.period = self.next_period(self.period, gained / self.period)
        self.ticks = repeat(True, self.period - 1)
        if self.steps > tuning.IDLE_FROM and not (self.is_promising and gained):
            self.turn_off()


class ForLoop(_Loop):
    """It ticks as it starts. An execution that is looked at takes its items in chunks."""

    tick = iter
    _is_certain: bool | None = None
    _is_driven = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Each execution loads this, and binding it then would cost as much as the tick.
        self.watch = self._watch

    def is_whole(self) -> bool:
        return super().is_whole() and not self._is_driven

    def estimate(self, estimate: Estimate, item: Any) -> Estimate:
        """Python drives a loop over an iterator. A region around it may unroll a short list."""
        if self._is_driven:
            estimate.obstacle = (
                self.first_line,
                "goes through something other than a range, an array or a list of like things",
            )
        return super().estimate(estimate, item)

    def _watch(self, items: Any) -> Any:
        if is_traced():
            return items
        items = iterators.private(items, self.statements[0].iter, sys._getframe(1))
        if self.takeover is None:
            return chain.from_iterable(self._chunks(items))
        return () if self.is_taken(sys._getframe(1), items) else items

    def _chunks(self, iterator: Any) -> Iterator[Any]:
        """The first iteration is counted beforehand, and all others afterwards."""
        weight, size, steps, is_first = self.period, 1, 1, True
        self.executions += weight
        if self._is_certain is None:
            ends = (ast.Break, ast.Return)
            self._is_certain = not any(isinstance(x, ends) for x in ast.walk(self.statements[0]))
        count, ended = iterators.left_in(iterator), list[None]()
        is_short = count is not None and count <= tuning.LONGEST_LIST
        self._is_driven = not (is_short or iterators.described(iterator))
        end: Iterator[Any] = iter(lambda: ended.append(None), None)
        items = chain(iterator, end) if count is None else iterator
        self.progress = (object(), iterator) if self._is_certain and count else None
        try:
            before = self.saving
            while not (is_first and count == 0):
                is_hot = self.is_hot(
                    sys._getframe(1), steps * weight, iterators.next_item(iterator)
                )
                if count == 0 or (is_hot and self.is_taken(sys._getframe(1), iterator)):
                    return
                gained, before = self.saving - before, self.saving
                if self.takeover or not self.is_on or (size > tuning.IDLE_FROM and not gained):
                    self.steps += (count or 0) * weight
                    yield items
                    return
                size = 1 if is_first else self.next_period(size, gained / size)
                yield islice(items, size)
                if ended:
                    return
                steps = (size if count is None else min(size, count)) - is_first
                count, is_first = iterators.left_in(iterator), False
        finally:
            self.progress = None
            if self.takeover is None and self.is_on:
                self.rearm()
