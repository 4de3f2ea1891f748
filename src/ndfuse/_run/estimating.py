"""Estimating what compiling some statements would save, from the values that their variables have.

Nothing is run, and no code of the program's is called. The result depends on the program's state
alone, so its pieces are taken over at the same points in every run.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from ndfuse._basics import tuning
from ndfuse._run import calls, costs, peeking
from ndfuse._run.expressions import Expressions, items_in
from ndfuse._run.options import options
from ndfuse._run.shapes import UNKNOWN, Blocked, Shaped

# A line, and a reason that completes "because it".
Obstacle: TypeAlias = tuple[int, str]


def _may_jump(node: Any) -> bool:
    sides = (node.body, node.orelse) if type(node) is ast.If else ()
    return any(x and type(x[-1]) in (ast.Return, ast.Continue) for x in sides)


class Estimate(Expressions):
    """What one execution of some statements would save, in nanoseconds.

    Attributes:
        apart: If only the statements between the blocked ones are compiled.
        first_run: The part of that, with `nested`, from before the first blocked statement.
        obstacle: A statement that always runs and would not compile.
        detour: Such a statement in a branch that this execution is seen to take.
    """

    _on_Call = calls.of_call

    def __init__(self, variables: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        super().__init__(variables, namespace)
        self._filename = namespace.get("__file__", "")
        self._is_function, self._is_reached = False, True
        self.apart = 0.0
        self.first_run: float | None = None
        self.obstacle: Obstacle | None = None
        self.detour: Obstacle | None = None

    def of(
        self,
        statements: list[Any],
        loop: Any = None,
        item: Any = UNKNOWN,
        *,
        is_one_run: bool = False,
    ) -> Estimate:
        """Estimate some statements, which may be the body of a `loop` that is at an `item`.

        If it `is_one_run`, stop at the first that is blocked.
        """
        if type(loop) is ast.For:
            with suppress(Blocked):
                self.bind(loop.target, item)
        self._is_function = type(statements[-1]) is ast.Return
        start, entered, share = 0.0, 0, 1.0
        for statement in [*([loop.test] if type(loop) is ast.While else ()), *statements, None]:
            whole, nested, entry = self.whole, self.nested, self.entry
            if statement is None or (obstacle := self._shared([statement], share)):
                self.apart += max(saving := whole - start - (entry - entered), 0)
                self.first_run = saving + nested if self.first_run is None else self.first_run
                self.whole, self.nested, start = whole, nested, whole
                entered = self.entry - costs.ENTRY
                self.obstacle = self.obstacle or (obstacle if statement else None)
                if is_one_run:
                    break
            share /= 1 + _may_jump(statement)
        self.scopes.clear()
        self.assigned.clear()
        return self

    def _obstacle(self, node: Any) -> Obstacle | None:
        try:
            if isinstance(node, ast.expr):
                self.value(node)
                return None
            if (method := getattr(self, f"_run_{type(node).__name__}", None)) is None:
                raise Blocked(f"is a `{type(node).__name__.lower().removesuffix('def')}` statement")
            return method(node)  # type: ignore[no-any-return]
        except Blocked as blocked:
            if options.obstacles is not None:
                options.obstacles[self._filename, node.lineno] = str(blocked)
            return node.lineno, str(blocked)

    def _shared(self, block: list[Any], share: float) -> Obstacle | None:
        """Count a block that runs for a share of the time. One that is blocked saves nothing."""
        whole, nested = self.whole, self.nested
        obstacle = next(filter(None, map(self._obstacle, block)), None)
        share *= not obstacle
        self.whole = whole + (self.whole - whole) * share
        self.nested = nested + (self.nested - nested) * share
        return obstacle

    def _run_Pass(self, node: ast.stmt) -> None:
        pass

    _run_Break = _run_Continue = _run_Global = _run_Nonlocal = _run_Delete = _run_Pass

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        self.assigned[node.name] = peeking.LAMBDA

    def _run_Expr(self, node: Any) -> None:
        if value := getattr(node, "test", None) or node.value:
            self.value(value)

    _run_Return = _run_Assert = _run_Expr

    def _run_Assign(self, node: Any) -> None:
        value = self.value(node.value) if node.value else UNKNOWN
        for target in getattr(node, "targets", None) or [node.target]:
            is_result = type(value) is Shaped and type(target) is ast.Name and not self._is_function
            self.entry += costs.RESULT * is_result
            self.bind(target, value)

    _run_AnnAssign = _run_Assign

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        self.bind(node.target, self.operated(type(node.op), old, operand))

    def _run_If(self, node: ast.If) -> Obstacle | None:
        """Each side is taken to run half of the time, since one sample says little about that."""
        test, was_reached, obstacles = self.value(node.test), self._is_reached, []
        for is_body in (True, False):
            self._is_reached = was_reached and test is is_body
            obstacles.append(self._shared(node.body if is_body else node.orelse, 0.5))
            self.detour = self.detour or (obstacles[-1] if self._is_reached else None)
        self._is_reached = was_reached and not _may_jump(node)
        return obstacles[0] if all(obstacles) else None

    def _run_With(self, node: ast.With) -> Obstacle | None:
        if "errstate" not in ast.dump(node.items[0].context_expr):
            raise Blocked("enters a context manager")
        return self._shared(node.body, 1)

    def _run_For(self, node: Any) -> Obstacle | None:
        whole, nested, count = self.whole, self.nested, tuning.UNKNOWN_TRIPS
        if type(node) is ast.For:
            items = items_in(self.value(node.iter))
            self.bind(node.target, items.item)
            count = count if items.count is None else items.count
        obstacle = self._shared([getattr(node, "test", ast.Pass()), *node.body], 1)
        each = self.whole - whole + self.nested - nested + costs.NUMBER
        self.whole, self.nested = whole, nested + each * count
        return obstacle

    _run_While = _run_For
