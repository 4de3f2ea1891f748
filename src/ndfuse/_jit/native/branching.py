"""Branches whose conditions are known only at run time, and the jumps out of them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import loops
from ndfuse._jit.evaluation.outcome import Unreturnable
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.statements import Jump
from ndfuse._jit.evaluation.values import UNBOUND, UNCHANGED, Frame, Key, Place, Refusal, Restart
from ndfuse._jit.native import exits, integers, sequential, storing
from ndfuse._jit.native.data import Array, Selected
from ndfuse._jit.native.emitter import Emitter, arrays_in, held_in
from ndfuse._jit.native.flattening import hinted, hoisted_checks, tests_a_bound
from ndfuse._jit.native.integers import Condition, Size, now
from ndfuse._jit.native.joins import Slot, shares_containers
from ndfuse._jit.syntax.liveness import Live
from ndfuse._jit.syntax.source import RETURN


class Ended(BaseException):
    """No path goes on from here: each has jumped, or has left the region."""


class Mark(NamedTuple):
    """The state just before paths part."""

    moment: int
    variables: dict[Key, Any]
    known: set[Any]


class Edge(NamedTuple):
    """One path into a join. What it carries is written to the end of `block`."""

    block: loops.Block
    variables: dict[Key, Any]
    value: Any
    has_effect: bool


class Counted(NamedTuple):
    """A `for` loop that takes all its items. It checks its `needs` once, before it starts."""

    moment: int
    targets: int
    needs: dict[Any, None]


class Fork(NamedTuple):
    """An open branch or loop. Unless it `is_settled`, older arrays may still be pending."""

    moment: int
    statement: ast.stmt
    is_loop: bool
    is_settled: bool
    counted: Counted | None = None


class Birth(NamedTuple):
    born: int
    value: Any


@dataclass(eq=False, repr=False)
class Target:
    """Where one kind of jump leads. It has a `mark` once some path may part from the others."""

    kind: int | None
    frame: Frame
    label: loops.Label = field(default_factory=loops.Label)
    edges: list[Edge] = field(default_factory=list)
    mark: Mark | None = None


class Branching(Emitter):
    """
    Attributes:
        handovers: Counts the branches that end the region, for Python to run them.
        carried: For each loop that has been written, the slots of its variables.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.exits: list[exits.Exit] = []
        self.forks: list[Fork] = []
        self.targets: list[Target] = []
        self.births: dict[int, Birth] = {}
        self.handovers = 0
        self.carried: dict[Any, dict[Key, tuple[Slot, Any]]] = {}

    def exit_here(self, is_early: bool = True) -> loops.Block:
        with self.builder.inside(block := loops.Block()):
            exits.spill(self, self.exits, is_early=is_early)
        return block

    def is_first_value_data(self, key: Key) -> bool:
        """Whether a variable held an array or a number when the region started."""
        raise NotImplementedError

    def is_checked_early(self, slack: Size) -> bool:
        loop = self.forks[-1].counted if self.forks else None
        if not loop or any(target.edges for target in self.targets[loop.targets :]):
            return False
        if (worst := integers.least_since(slack, loop.moment)) is None or not integers.fits(worst):
            return False
        loop.needs[integers.at_most(0, worst)] = None
        return True

    def made(self, container: Any) -> Any:
        self.births.setdefault(id(container), Birth(now(), container))
        return container

    def change(self, container: Any) -> None:
        super().change(container)
        birth = self.births.get(id(container))
        marks = [x.mark.moment for x in self.targets if x.mark and x.edges]
        if birth is None or any(birth.born < x for x in (*marks, *(x.moment for x in self.forks))):
            raise Refusal("changes a list or a dict in a loop or a branch")
        if birth.born < self.statement_started:
            self.note_effect(None)

    def before_storing(self, array: Array) -> None:
        """An array that got its memory in one branch would have none in the other."""
        for fork in self.forks:
            if array.born < fork.moment:
                if fork.is_settled:
                    raise Refusal("needs an array that was computed outside its branch")
                self.lessons.settled.add(fork.statement)
                raise Restart

    def store_all(self, values: list[Any]) -> None:
        """Give memory to all the pending arrays and selections that some values hold."""
        for selected in held_in(values, Selected):
            sequential.packed(self, selected)
        storing.store_together(self, arrays_in(values))

    def mark(self, *, is_statement: bool) -> Mark:
        """Prepare for paths to part. Only the branches of a statement can hold jumps."""
        if is_statement or self.frame.statement in self.lessons.settled:
            self.store_all(self.live_values())
        found = Mark(now(), self.variables.copy(), set(self.known))
        for target in self.targets if is_statement else ():
            if target.frame is self.frame:
                target.mark = target.mark or found
        return found

    @contextmanager
    def forked(
        self, block: loops.Block, mark: Mark, is_loop: bool, is_statement: bool
    ) -> Iterator[None]:
        frame = self.frame
        saved = frame.position, frame.live, frame.result, len(frame.stack)
        is_settled = is_statement or frame.statement in self.lessons.settled
        self.forks.append(Fork(mark.moment, frame.statement, is_loop, is_settled))
        self.variables = mark.variables.copy()
        try:
            with self.inside(block):
                yield
        finally:
            self.forks.pop()
            frame.position, frame.live, frame.result, height = saved
            del frame.stack[height:]

    def edge(self, mark: Mark, value: Any = None) -> Edge:
        changed = [
            x
            for key, x in self.variables.items()
            if x is not mark.variables.get(key) and self.is_live(key, {})
        ]
        self.frame.stack.append(value)
        self.store_all([value, *changed])
        self.frame.stack.pop()
        if shares_containers([value, *changed], mark.moment, self.births):
            raise Refusal("keeps one new list or dict in two places past a branch or a loop")
        self.builder.add(carried := loops.Scope(loops.Label(), []))
        return Edge(carried.body, self.variables.copy(), value, self.has_effect)

    def is_carried(self, key: Key, mark: Mark, live: Live) -> bool:
        """Whether a variable that has changed is needed after a join."""
        if isinstance(key, Place):
            return True
        if key[0] is self.frame.own:
            return key[1] in live or key[1] in self.frame.source.captured
        return key in mark.variables or any(key[0] is x.own for x in self.frames())

    def join(self, edges: Sequence[Edge], mark: Mark, live: Live, before: loops.Block) -> Any:
        """Take up the state that the edges have in common. Variables are declared in `before`."""
        keys = dict.fromkeys(key for edge in edges for key in edge.variables)
        self.variables, self.known = mark.variables.copy(), set(mark.known)
        self.has_effect, self.handler = any(edge.has_effect for edge in edges), None
        # Variables that hold one object on each path still do so afterwards.
        joined: dict[tuple[int, ...], Any] = {}
        older = {*map(id, mark.variables.values())}

        def merged(values: list[Any]) -> Any:
            if len({*(identities := tuple(map(id, values)))}) == 1 and identities[0] in older:
                return values[0]
            if identities not in joined:
                slot = Slot(self, mark.moment, self.births, False)
                for value in values:
                    slot.include(value)
                with self.builder.inside(before):
                    slot.declare()
                for edge, value in zip(edges, values, strict=True):
                    with self.builder.inside(edge.block):
                        slot.write(value)
                joined[identities] = slot.read()
            return joined[identities]

        for key in keys:
            values = [edge.variables.get(key, UNCHANGED) for edge in edges]
            if any(x is not mark.variables.get(key, UNCHANGED) for x in values):
                if self.is_carried(key, mark, live):
                    self.variables[key] = merged(values)
                elif not any(x is UNCHANGED for x in values):
                    self.variables[key] = UNBOUND
                else:
                    self.variables.pop(key, None)
        return merged([edge.value for edge in edges])

    def fork(
        self,
        condition: Condition,
        sides: Sequence[Callable[[], Any]],
        live: Live | None = None,
        *,
        is_bound: bool = False,
    ) -> Any:
        """Run both sides, and join them. A statement says what is `live` after it."""
        if isinstance(condition, bool):
            return sides[not condition]()
        is_statement = live is not None
        mark, statement = self.mark(is_statement=is_statement), loops.If(condition, [], [])
        edges, refusals = list[Edge](), list[Refusal]()
        drawn, all_drawn = set(self.has_drawn), set[int]()
        for block, side in zip((statement.body, statement.otherwise), sides, strict=True):
            self.has_drawn = set(drawn)
            try:
                with self.forked(block, mark, False, is_statement):
                    self.guarded(lambda: edges.append(self.edge(mark, side())))  # noqa: B023
            except Refusal as refusal:
                if is_statement or isinstance(refusal, Unreturnable) or refusals:
                    raise
                refusals.append(refusal)
                self.handovers += 1
                block.clear()
                with self.forked(block, mark, False, False):
                    self.leave_unless(False)
            all_drawn |= self.has_drawn
        self.has_drawn = all_drawn
        if len(edges) == 2 and not self.has_effect:
            self.variables = mark.variables.copy()
            for needed in hoisted_checks(statement):
                self.leave_unless(needed)
            statement = hinted(statement, is_bound)
        self.builder.add(statement)
        if not edges:
            raise refusals[0] if refusals else Ended
        block, place = self.builder.block, len(self.builder.block) - 1
        value = self.join(
            edges, mark, self.frame.live if live is None else live, before := loops.Block()
        )
        block[place:place] = before
        return value

    def choose(self, condition: Any, chosen: Callable[[], Any], other: Callable[[], Any]) -> Any:
        return self.fork(condition, (chosen, other))

    def guarded(self, run: Callable[[], object]) -> None:
        """Run the code of one path, and send it on its way if it jumps."""
        try:
            run()
        except Jump as jump:
            self.jump(jump)
        except Ended:
            pass

    def jump(self, jump: Jump) -> None:
        matching = (
            x for x in reversed(self.targets) if x.kind == jump.kind and x.frame is self.frame
        )
        if target := next(matching, None):
            self.go_to(target, jump.value)
        else:
            self.frame.position = jump.kind
            self.finish()

    def go_to(self, target: Target, value: Any = None) -> None:
        assert target.mark is not None
        target.edges.append(self.edge(target.mark, value))
        self.builder.add(loops.Leave(target.label))

    def finish(self) -> None:
        """End the region here, as planned."""
        values = [x for key, x in self.variables.items() if self.is_needed_after(key)]
        self.store_all([self.frame.result, *values])
        self.spent = self.budget.value - self.operations * tuning.OPERATION_WORK
        self.builder.add(loops.Handler(label := loops.Label(), self.exit_here(False)))
        self.builder.add(loops.Check(self.builder.number(False, bool_), label))

    def is_needed_after(self, key: Key) -> bool:
        if isinstance(key, Place):
            return not (self.root.position == RETURN and self.ends_with_call(key))
        return key[0] is self.root.own and key[1] in self.root.live

    def reach(self, target: Target, run: Callable[[], Any], live: Live) -> Any:
        """Run code that jumps to a target, or falls through to it. Return the value there."""
        block, start = self.builder.block, len(self.builder.block)
        self.targets.append(target)
        try:
            try:
                value = run()
            except Jump as jump:
                if jump.kind != target.kind:
                    raise
                value = jump.value
            if not target.edges:
                return value
            self.go_to(target, value)
        except Jump as jump:
            if not target.edges:
                raise
            self.jump(jump)
        except Ended:
            if not target.edges:
                raise
        finally:
            self.targets.pop()
        assert target.mark is not None
        while loops.Leave(target.label) not in (
            x for x in loops.walk(block[start : start + 1]) if type(x) is loops.Leave
        ):
            start += 1
        block[start:] = [loops.Scope(target.label, block[start:])]
        value = self.join(target.edges, target.mark, live, before := loops.Block())
        block[start:start] = before
        return value

    def run_call(self, frame: Frame) -> Any:
        caller = frame.caller
        assert caller is not None
        frame.started = now()
        saved = caller.live, caller.stack[:]
        if frame.function:
            caller.live &= caller.source.live.after[caller.statement]
            caller.stack.clear()
        try:
            value = self.reach(
                Target(RETURN, frame), partial(self.run_block, frame.source.body), frozenset()
            )
        finally:
            caller.stack[:] = [None] * len(saved[1]) if frame.function else saved[1]
        if frame.function:
            self.has_effect, self.handler = True, None
        return value

    def _run_If(self, node: ast.If) -> None:
        condition = self.truth(self.evaluate(node.test))
        live = self.frame.source.live.after[node]

        def side(block: list[ast.stmt]) -> None:
            self.run_block(block)
            if not block:
                self.move_to(self.frame.source.after(node), live)

        frame = self.frame
        is_bound = any(tests_a_bound(node, x, frame.source.live) for x, _ in frame.loops[-1:])
        sides = partial(side, node.body), partial(side, node.orelse)
        self.fork(condition, sides, live, is_bound=is_bound)

    def _run_Return(self, node: ast.Return) -> None:
        value = node.value and self.kept(self.evaluate(node.value))
        self.move_to(RETURN, self.frame.source.live.after[node], value)
        raise Jump(RETURN, value)

    def require(self, condition: Any, otherwise: str) -> None:
        self.check(condition)
