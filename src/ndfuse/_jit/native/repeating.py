"""The code of one real loop. Its body is compiled again until the variables' types are stable."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import loops
from ndfuse._ir.scalar import least
from ndfuse._jit.evaluation.values import UNCHANGED, Key, Place, Refusal
from ndfuse._jit.native import exits, integers
from ndfuse._jit.native.branching import Branching, Counted, Edge, Ended, Target
from ndfuse._jit.native.data import Array, integer
from ndfuse._jit.native.integers import HIGHEST, LONGEST, Size, expr
from ndfuse._jit.native.joins import Slot
from ndfuse._jit.syntax.source import AT, CONTINUE, blocks_of, bound_in

_MOST_ATTEMPTS = 12
_STATEMENTS_PER_WORK = 8

# An innermost loop on single numbers runs this many times between its tests for a pause.
_CHUNK = 1 << 14


class Items(NamedTuple):
    """What a `for` loop goes through. `description` is the form that `sites.remaining` reads.

    `span` is their number, but may be negative if there are none. `check` leaves the region if that
    has changed.
    """

    description: tuple[Any, ...]
    span: Size
    at: Callable[[Size], Any]
    check: Callable[[], object] | None = None


def _holds(node: ast.stmt, *kinds: type) -> bool:
    return any(
        isinstance(x, kinds) or _holds(x, *kinds) for block in blocks_of(node) for x in block
    )


class Repetition:
    """A `while` loop, or a `for` loop over `items` from the one numbered `first`.

    Attributes:
        done: Where the loop goes when it has no more items, or its test fails.
    """

    def __init__(self, c: Branching, node: Any, items: Items | None, first: Size) -> None:
        self._c, self._node, self._items, self._first = c, node, items, first
        self._frame, self._head = c.frame, c.frame.source.live.head[node]
        self.done = Target(None, c.frame)
        self._slots: dict[Key, tuple[Slot, Any]] = {}

    def _starting_value(self, key: Key) -> Any:
        """Return a variable's value. One that the loop could not use is not guarded."""
        value = self._mark.variables.get(key, UNCHANGED)
        is_read = value is UNCHANGED and self._c.is_first_value_data(key)
        return self._c.first_value(key) if is_read else value

    def _carry(self, key: Key) -> Slot:
        slot = Slot(self._c, self._mark.moment, self._c.births, True)
        self._slots[key] = slot, self._starting_value(key)
        slot.include(self._slots[key][1])
        return slot

    def write(self) -> None:
        c, b, own = self._c, self._c.builder, self._frame.own
        self._mark = c.mark(is_statement=True)
        bound, updated = bound_in(self._node)
        for name in sorted(bound & self._head & own.names):
            if name not in updated or type(self._starting_value((own, name))) is not Array:
                self._carry((own, name)).loosen()
        place = self._recall()
        counts = [len(target.edges) for target in c.targets]
        for _ in range(_MOST_ATTEMPTS):
            for target, count in zip(c.targets, counts, strict=True):
                del target.edges[count:]
            before, body = self._attempt()
            if not self._grows():
                break
        else:
            raise Refusal("has variables whose types do not settle")
        c.carried[place] = self._slots
        if back := self._back:
            with b.inside(back.block):
                for key, (slot, _) in self._slots.items():
                    slot.write(back.variables[key])
        if self._items and self._needs:
            c.variables = self._mark.variables.copy()
            is_empty = integers.at_most(self._items.span, self._first)
            c.leave_unless(integers.some(is_empty, integers.every(*self._needs)))
        b.block += before
        b.add(loops.While([], b.number(True, bool_), body, may_be_empty=False))
        raise Ended

    def _recall(self) -> Hashable:
        """Start from what this loop came to in the last attempt at the loops around it.

        Otherwise the attempts at nested loops would multiply. Return its key in `carried`.
        """
        c = self._c
        calls = tuple(x.statement for x in c.frames())
        place = self._node, calls, *(x.kinds()[:1] for x, _ in self._slots.values())
        moment = next((x.moment for x in c.forks if x.is_loop), 0)
        for key, (old, _) in c.carried.get(place, {}).items():
            own = key if isinstance(key, Place) else (self._frame.own, key[1])
            if isinstance(key, Place) and own not in self._slots:
                self._carry(key)
            if own in self._slots:
                self._slots[own][0].widen(old, moment)
        return place

    def _grows(self) -> bool:
        """Take in the values at the end of an iteration. Return whether any was not expected."""
        has_grown, mark = False, self._mark
        for key, value in self._back.variables.items() if self._back else ():
            if key in self._slots:
                has_grown |= value is not self._start[key] and self._slots[key][0].include(value)
            elif value is not mark.variables.get(key) and self._c.is_carried(key, mark, self._head):
                is_changed = value is not self._starting_value(key)
                if is_changed:
                    self._carry(key).include(value)
                has_grown |= is_changed
        return has_grown

    def _attempt(self) -> tuple[loops.Block, loops.Block]:
        c, b = self._c, self._c.builder
        with b.inside(before := loops.Block()):
            for slot, value in self._slots.values():
                slot.declare()
                slot.write(value)
            self._counter = b.variable(expr(self._first))
        self._back: Edge | None = None
        self._needs: dict[Any, None] = {}
        self._frame.loops.append((self._node, None))
        try:
            with c.forked(body := loops.Block(), self._mark, True, True):
                c.guarded(self._counted if self._items else self._conditional)
        finally:
            self._frame.loops.pop()
        return before, body

    def _start_iteration(self) -> Size:
        """Read the variables. Return how many items are done."""
        self._start = {key: slot.read() for key, (slot, _) in self._slots.items()}
        self._c.variables |= self._start
        count = integers.unknown(self._counter.value, 0, HIGHEST - 1)
        self._note_done(count)
        self._move_to_end()
        return count

    def _note_done(self, count: Size) -> None:
        rest = self._items and (self._items.description, integer(count))
        self._frame.loops[-1] = self._node, rest

    def _move_to_end(self) -> None:
        self._c.move_to(self._frame.source.end[self._node.body[0]], self._head)

    def _pause(self) -> None:
        c, b = self._c, self._c.builder
        c.spendings += 1
        b.add(pause := loops.If(c.budget.value < 0, [], [], True))
        with c.inside(pause.body):
            support.call(b, support.ATTEND, exits.publish(c, c.exits))
            c.budget.value = tuning.PAUSE
            c.check_status()

    def _end_unless(self, condition: Any) -> None:
        if condition is not True:
            test = loops.If(integers.as_expr(integers.negation(condition)), [], [])
            self._c.builder.add(test)
            with self._c.inside(test.body):
                self._c.go_to(self.done)
        if condition is False:
            raise Ended

    def _body(self) -> int:
        """Write the rest of an iteration. Return about how much work that is."""
        c, work, operations = self._c, self._c.fixed_work, self._c.operations
        c.reach(Target(CONTINUE, self._frame), partial(c.run_block, self._node.body), self._head)
        self._move_to_end()
        self._back = c.edge(self._mark)
        work = c.fixed_work - work + (c.operations - operations) * tuning.OPERATION_WORK
        return min(len(c.builder.block) // _STATEMENTS_PER_WORK + work + 1, LONGEST)

    def _conditional(self) -> None:
        c = self._c
        self._start_iteration()
        self._pause()
        c.move_to(self._frame.source.start[self._node] + AT, self._head)
        self._end_unless(c.truth(c.evaluate(self._node.test)))
        spendings, cost = c.spendings, self._body()
        c.has_scalar_loops |= c.spendings == spendings
        c.budget.value -= cost

    def _item(self, count: Size, items: Items) -> int:
        c = self._c
        inside = integers.unknown(expr(count), 0, max(integers.high(items.span) - 1, 0))
        inside.newest.ceiling, inside.newest.is_counter = items.span - 1, True
        if not (items.check or _holds(self._node, ast.Break, ast.Return, ast.Raise)):
            counted = Counted(self._mark.moment, len(c.targets), self._needs)
            c.forks[-1] = c.forks[-1]._replace(counted=counted)
        c.bind(self._node.target, items.at(inside))
        self._note_done(count + 1)
        self._counter.value = expr(count + 1)
        return self._body()

    def _counted(self) -> None:
        c, b, items = self._c, self._c.builder, self._items
        assert items is not None
        count = self._start_iteration()
        self._pause()
        if items.check:
            items.check()
        self._end_unless(integers.less(count, items.span))
        if _holds(self._node, ast.For, ast.While):
            cost = self._item(count, items)
            c.budget.value -= cost
            return
        # With no way out but its end, LLVM can vectorise the loop over one chunk.
        chunk, costs, spendings = b.number(_CHUNK), [1], c.spendings
        end = expr(count) + least(expr(items.span - count), chunk)
        with b.repeating(lambda: self._counter.value < end, may_be_empty=False):
            c.guarded(lambda: costs.append(self._item(self._start_iteration(), items)))
        if c.spendings == spendings:
            c.has_scalar_loops = True
            chunk.detail = min(_CHUNK, tuning.PAUSE // costs[-1] + 1)
        else:
            chunk.detail = 1
        c.budget.value -= (end - expr(count)) * costs[-1]
