"""`for` and `while` statements: what they go through, and whether they are unrolled."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from ndfuse._basics import tuning
from ndfuse._jit.evaluation.objects import Snapshot, is_container, opened
from ndfuse._jit.evaluation.values import Iteration, Refusal, Restart
from ndfuse._jit.native import integers, storing
from ndfuse._jit.native.branching import Branching, Target
from ndfuse._jit.native.data import Array, Mixed, Range, integer
from ndfuse._jit.native.emitter import arrays_in
from ndfuse._jit.native.integers import HIGHEST, Size, expr
from ndfuse._jit.native.python_numbers import as_size, checked
from ndfuse._jit.native.repeating import Items, Repetition
from ndfuse._jit.syntax.source import BREAK, CONTINUE


class NotConstant(Refusal):
    """A number that changes is needed while compiling, such as the index of a list."""


def span_of(c: Branching, x: Range) -> Size:
    is_backward = integers.high(x.step) < 0
    if not is_backward:
        c.check(integers.less(0, x.step))
    distance = checked(c, "sub", *((x.start, x.stop) if is_backward else (x.stop, x.start)))
    if x.step in (1, -1):
        return distance
    return integers.pieces(
        integers.larger(distance, 0),
        -x.step if is_backward else integers.within(x.step, 1, HIGHEST),
    )


def as_range(c: Branching, x: range | Range) -> Range:
    return x if isinstance(x, Range) else Range(*(as_size(c, n) for n in (x.start, x.stop, x.step)))


def _of_range(c: Branching, x: Range) -> Items:
    is_backward = integers.high(x.step) < 0
    first, last = (x.stop + 1, x.start) if is_backward else (x.start, x.stop - 1)
    bounds = max(integers.low(first), integers.LOWEST), min(integers.high(last), HIGHEST)

    def at(count: Size) -> Any:
        found = integers.within(x.start + count * x.step, *bounds)
        if x.step not in (1, -1) and not isinstance(found, int):
            found = integers.unknown(expr(found), *bounds)
            atom = found.newest
            atom.floor, atom.ceiling = first, last
        return integer(found)

    return Items(("range", *map(integer, (x.start, x.stop, x.step))), span_of(c, x), at)


def _of_product(c: Branching, parts: list[Items]) -> Items:
    lengths = [integers.larger(x.span, 0) for x in parts]

    def at(count: Size) -> Any:
        found, left = [], expr(count)
        for part, length in zip(parts[::-1], lengths[::-1], strict=True):
            divisor = expr(integers.larger(length, 1))
            digit = left if part is parts[0] else left - left / divisor * divisor
            index = integers.unknown(c.builder.now(digit), 0, max(integers.high(length) - 1, 0))
            index.newest.ceiling, left = part.span - 1, left / divisor
            found.append(part.at(index))
        return tuple(found[::-1])

    span = reduce(partial(checked, c, "mul"), lengths)
    return Items(("product", *(x.description for x in parts)), span, at)


def _has_running_list(value: Any) -> bool:
    return type(value) is Iteration and (
        value.kind == "list" or any(map(_has_running_list, value.parts))
    )


class Looping(Branching):
    unrolled = 0

    def items(self, value: Any) -> Items | None:
        """Return None if the items are objects of their own, so the loop has to be unrolled."""
        if type(value) in (range, Range):
            return _of_range(self, as_range(self, value))
        if type(value) is Array and value.ndim:
            storing.stored(self, value)
            return Items(
                ("array", value), value.shape[0], lambda n: self.get_item(value, integer(n))
            )
        if not isinstance(value, Iteration) or value.kind == "items" or not value.parts:
            return None
        if value.kind == "enumerate":
            first, inner = value.parts[0], self.items(value.parts[1])
            return inner and Items(
                ("enumerate", first, inner.description),
                inner.span,
                lambda n: (self.operate(operator.add, first, integer(n)), inner.at(n)),
                inner.check,
            )
        parts: list[Any] = [self.items(x) for x in value.parts]
        if None in parts or value.is_bare:
            return None if None in parts else parts[0]
        if value.kind == "product":
            return _of_product(self, parts)
        span = reduce(integers.smaller, (x.span for x in parts))
        description = "zip", *(x.description for x in parts)
        checks = [x.check for x in parts if x.check]
        check = (lambda: [each() for each in checks]) if checks else None
        return Items(description, span, lambda n: tuple(x.at(n) for x in parts), check)

    def _described(self, description: Any) -> Any:
        """Undo `Items.description`."""
        kind, *parts = opened(self, description)
        if kind == "range":
            with suppress(NotConstant):
                parts[2] = self.constant(parts[2])
            return self.call(range, parts, {})
        if kind == "enumerate":
            return Iteration(kind, (parts[0], self._described(parts[1])))
        if kind == "array":
            return parts[0]
        is_nested = kind in ("zip", "product")
        return Iteration(kind, tuple(map(self._described, parts) if is_nested else parts))

    def _run_For(self, node: ast.For) -> None:
        first: Size = 0
        if self.job.rest and node is self.job.statement and self.frame is self.root:
            description, done = opened(self, self.rest_of_loop())
            value, first = self._described(description), as_size(self, done)
            self.frame.stack.append(value)
        else:
            value = self.evaluate(node.iter)
        if type(value) is Mixed:
            raise Refusal("goes through something whose type changes")
        if node in self.lessons.unrolled or (items := self.items(value)) is None:
            if first != 0 or _has_running_list(value):
                raise Refusal("would have to be unrolled, and has already started")
            self._unroll(node, value)
            return
        try:
            self._loop(node, items, first)
        except NotConstant:
            if first != 0 or (isinstance(items.span, int) and items.span > tuning.SHORT_UNROLL):
                raise
            self.lessons.unrolled.add(node)
            raise Restart from None

    def _run_While(self, node: ast.While) -> None:
        self._loop(node, None, 0)

    def _with_else(self, node: ast.For | ast.While, run: Callable[[], None]) -> None:
        frame = self.frame
        broken, live = Target(BREAK, frame), frame.source.live.after[node]

        def whole() -> None:
            run()
            broken.kind = None
            if node.orelse:
                self.run_block(node.orelse)
            else:
                self.move_to(frame.source.after(node), live)

        self.reach(broken, whole, live)

    def _unroll(self, node: ast.For, value: Any) -> None:
        frame, source = self.frame, self.frame.source
        head = source.live.head[node]
        whole = (
            value
            if is_container(value) and self.type_of(value) is list
            else tuple(self.iterated(value))
        )
        if self.call(len, [whole], {}) > tuning.LONGEST_LIST:
            raise Refusal("goes through a long list")

        version, is_read_early = self.version, whole is not value and bool(arrays_in([value]))
        snapshot, handovers = Snapshot(self, () if whole is value else value), self.handovers

        def run() -> None:
            for count, item in enumerate(self.iterated(whole)):
                if (
                    is_read_early
                    and isinstance(value, Array | Iteration)
                    and version != self.version
                ):
                    raise Refusal("changes arrays while it goes through one beside a list")
                self.unrolled += 1
                if self.unrolled > tuning.MOST_UNROLLED:
                    raise Refusal("goes through too many items of lists")
                frame.loops.append((node, (("items", whole), count)))
                try:
                    self.move_to(source.end[node.body[0]], head)
                    self.bind(node.target, item)
                    frame.loops[-1] = node, (("items", whole), count + 1)
                    self.reach(Target(CONTINUE, frame), partial(self.run_block, node.body), head)
                finally:
                    frame.loops.pop()
                snapshot.check(count + 1)
                if snapshot.origins and handovers != self.handovers:
                    raise Refusal("goes through a list or a dict that Python may change meanwhile")

        self._with_else(node, run)

    def _loop(self, node: ast.For | ast.While, items: Items | None, first: Size) -> None:
        self.has_loops = True
        self.has_long_loops |= not items or integers.high(items.span) > tuning.SHORT_UNROLL
        loop, head = Repetition(self, node, items, first), self.frame.source.live.head[node]
        self._with_else(node, lambda: self.reach(loop.done, loop.write, head))
