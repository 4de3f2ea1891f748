"""Running statements whose control flow is known at once. Loops are unrolled."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from ndfuse._jit.evaluation import objects
from ndfuse._jit.evaluation.evaluator import Evaluator
from ndfuse._jit.evaluation.functions import IN_PLACE
from ndfuse._jit.evaluation.objects import items_of
from ndfuse._jit.evaluation.outcome import Unreturnable
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.values import UNBOUND, Frame, Iteration, Key, Outside, Place, Refusal
from ndfuse._jit.syntax.source import BREAK, CONTINUE, RETURN


class Jump(BaseException):
    """A `break`, `continue` or `return`, on its way to the loop or the call that it ends."""

    def __init__(self, kind: int, value: Any = None) -> None:
        self.kind = kind
        self.value = value
        self.statement: Any = None


class Shorter(Exception):
    """The region has to end before one of its top-level statements."""

    def __init__(self, count: int, refusal: Refusal) -> None:
        self.count = count
        self.refusal = refusal


def _is_lazy(items: ast.expr) -> bool:
    """Whether Python computes a loop's items between iterations. The evaluator does so before."""
    match items:
        case ast.GeneratorExp() | ast.Call(ast.Name("map")):
            return True
        case ast.Call(ast.Name("zip" | "enumerate" | "pairwise"), args):
            return any(map(_is_lazy, args))
    return False


class Interpreter(Evaluator):
    """`origins` holds the number of the top-level statement that last assigned each variable."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.origins: dict[Key, int] = {}
        self.progress = 0

    def run_region(self, statements: list[ast.stmt]) -> None:
        for self.progress, node in enumerate(statements):
            try:
                self.execute(node)
            except Refusal as refusal:
                raise self.blamed(refusal) from None

    def blamed(self, refusal: Refusal) -> Shorter:
        """End before the present statement, or the one that made what cannot be handed back."""
        key = refusal.key if isinstance(refusal, Unreturnable) else None
        return Shorter(self.origins.get(key, self.progress) if key else self.progress, refusal)

    def assign(self, key: Key, value: Any) -> None:
        super().assign(key, value)
        self.origins[key] = self.progress

    def run_block(self, block: list[ast.stmt]) -> None:
        for node in block:
            self.execute(node)

    def execute(self, node: ast.stmt) -> None:
        frame = self.frame
        outer, height = frame.statement, len(frame.stack)
        frame.statement, frame.live = node, frame.source.live.before[node]
        try:
            self.count_work()
            self.run_statement(node)
        except Refusal as refusal:
            refusal.place = refusal.place or (frame.source.filename, node.lineno)
            raise
        except Jump as jump:
            jump.statement = jump.statement or node
            raise
        finally:
            frame.statement = outer
            del frame.stack[height:]

    def run_statement(self, node: ast.stmt) -> None:
        if node in self.lessons.in_python:
            raise Refusal(self.lessons.in_python[node])
        if isinstance(node, ast.For) and _is_lazy(node.iter):
            raise Refusal("goes through a generator, whose items depend on when they are taken")
        method = getattr(self, f"_run_{type(node).__name__}", None)
        if method is None:
            raise Refusal(f"is a `{type(node).__name__.lower().removesuffix('def')}` statement")
        method(node)

    def run_call(self, frame: Frame) -> Any:
        try:
            self.run_block(frame.source.body)
        except Jump as jump:
            return jump.value
        raise AssertionError("a function's body ends with a return")

    def _run_Pass(self, node: ast.Pass) -> None:
        pass

    def _run_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _run_Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.bind(target, value)

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        op, target = IN_PLACE[type(node.op)], node.target
        if isinstance(target, ast.Name):
            self.bind(target, self.operate(op, *self._all((target, node.value))))
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            self.frame.stack.append(old := self.get_attribute(owner, target.attr))
            new = self.operate(op, old, self.evaluate(node.value))
            if new is not old or not self.is_data(owner):
                objects.set_attribute(self, owner, target.attr, new)
        else:
            owner, key = self._all((target.value, target.slice))
            self.update_item(op, owner, key, node.value)

    def is_data(self, value: Any) -> bool:
        """Whether it is an array."""
        raise NotImplementedError

    def update_item(self, op: Any, owner: Any, key: Any, operand: ast.expr) -> None:
        self.frame.stack.append(old := self.get_item(owner, key))
        self.set_item(owner, key, self.operate(op, old, self.evaluate(operand)))

    def _run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name) or isinstance(self.key_of(target.id), Place):
                raise Refusal("deletes something other than a local variable")
            is_object = isinstance(self.lookup(target.id), Outside)
            if is_object and self.key_of(target.id) not in self.variables:
                raise Refusal("frees an object that Python made")
        for target in node.targets:
            self.bind(target, UNBOUND)

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = self._all(node.decorator_list)
        function = self._on_Lambda(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function], {})
        self.assign(self.key_of(node.name), function)

    def _run_Assert(self, node: ast.Assert) -> None:
        if __debug__:
            self.require(self.truth(self.evaluate(node.test)), "fails an assertion")

    def _run_Return(self, node: ast.Return) -> None:
        raise Jump(RETURN, node.value and self.kept(self.evaluate(node.value)))

    def _run_Break(self, node: ast.Break) -> None:
        raise Jump(BREAK)

    def _run_Continue(self, node: ast.Continue) -> None:
        raise Jump(CONTINUE)

    def _run_If(self, node: ast.If) -> None:
        self.run_block(node.body if self.truth(self.evaluate(node.test)) else node.orelse)

    def _is_broken(self, run: Callable[[], None]) -> bool:
        """Run one iteration. Return whether it ended with `break`."""
        try:
            run()
        except Jump as jump:
            if jump.kind == RETURN:
                raise
            return jump.kind == BREAK
        return False

    def iterated(self, value: Any) -> Iterator[Any]:
        """Yield a loop's items, each when it is due: its body may change what they come from."""
        items = items_of(self, value)
        if self.is_data(value) or (objects.is_container(value) and self.type_of(value) is list):
            for number in count():
                if number >= self.call(len, [value], {}):
                    return
                yield self.get_item(value, number)
        elif isinstance(value, Iteration) and value.kind == "enumerate":
            for number, item in enumerate(self.iterated(value.parts[1])):
                yield self.operate(operator.add, value.parts[0], number), item
        elif isinstance(value, Iteration) and value.kind == "zip" and not value.is_bare:
            yield from zip(*map(self.iterated, value.parts), strict=False)
        else:
            snapshot = objects.Snapshot(self, value)
            is_array = isinstance(value, Iteration) and self.is_data(value.origin) and value.is_bare
            for done, item in enumerate(self.iterated(value.parts[0]) if is_array else items, 1):
                yield item
                snapshot.check(done)

    def _run_For(self, node: ast.For) -> None:
        if self.job.rest and node is self.job.statement:
            raise Refusal("has been started by another region")
        for item in self.iterated(self.evaluate(node.iter)):
            self.bind(node.target, item)
            if self._is_broken(lambda: self.run_block(node.body)):
                return
        self.run_block(node.orelse)

    def _run_While(self, node: ast.While) -> None:
        done = 0
        while self.truth(self.evaluate(node.test)):
            self.count_iterations(done := done + 1)
            if self._is_broken(lambda: self.run_block(node.body)):
                return
        self.run_block(node.orelse)
