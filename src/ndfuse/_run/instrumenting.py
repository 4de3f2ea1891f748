"""Adding counters to a module's code. They add no variable, no global and no line.

Each counter is a `Piece`, which the code holds as a constant. With `P` for that constant:

    def f(x):                                 for i in next(P.ticks, P.watch)(items):
        if not next(P.ticks, 0) and P.due():      ...
            TAKE OVER                         else:
        ...                                       if P.waiting:
                                                      TAKE OVER
    if next(P.ticks, 0) or not P.due():
        y = a * x + b                         while P.is_on and (next(P.ticks, 0) or P.goes_on()):
    else:                                         if not test: break
        TAKE OVER                                 ...
                                              else:
                                                  TAKE OVER, or go on in a copy with no counter

So most executions cost one call of `next`, about 25 ns. Taking over runs the rest of the piece with
regions, and then returns if the piece did.
"""

from __future__ import annotations

import ast
import gc
from itertools import groupby
from types import CodeType

from ndfuse._basics.unwarned import compile_unwarned
from ndfuse._run import costs
from ndfuse._run.frames import is_programs
from ndfuse._run.originals import disguise
from ndfuse._run.pieces import Entry, ForLoop, Statements, WhileLoop
from ndfuse._run.units import FILES, UNITS, Unit, is_traced

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ndfuse._run.counting import Piece

# A function that uses one of these names may look at its own frame.
_INTROSPECTIVE = frozenset(
    ("locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe", "f_locals")
)
_DEBUGGING = frozenset(("breakpoint", "set_trace"))
# One call of these may be worth compiling by itself.
_COSTLY = frozenset((*costs.DRAWS, "exp", "log", "sin", "cos", "tanh", "power", "std", "var"))
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_SUSPENDS = _GENERATOR | _COROUTINE | _ASYNC_GENERATOR
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef

# The other statements that have blocks, and whether their variables outlive an exception.
_IS_GUARD = {ast.If: False, ast.AsyncFor: False, ast.Match: False, ast.match_case: False}
_IS_GUARD |= dict.fromkeys((ast.With, ast.AsyncWith, ast.Try, ast.TryStar, ast.ExceptHandler), True)
_BLOCKS = "body", "handlers", "cases", "orelse", "finalbody"
_LOAD = ast.Load()
_NEXT = "\0ndfuse next"

# Whether an error from a loop's iterator points at its items. Otherwise it is the whole statement.
_POINTS_AT_ITEMS = [*compile("for a in b: 0", "", "exec").co_positions()].count((1, 1, 9, 10)) > 1


def _changed(node: Any, **changes: Any) -> Any:
    return type(node)(**vars(node) | changes)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


def _key(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _operators(node: Any) -> int:
    if (kind := type(node)) is ast.BinOp:
        is_costly = type(node.op) is ast.Pow and type(node.right) is not ast.Constant
        return 1 + is_costly + _operators(node.left) + _operators(node.right)
    if kind is ast.Call:
        inner = sum(map(_operators, node.args)) + _operators(getattr(node.func, "value", None))
        is_costly = getattr(node.func, "attr", "") in _COSTLY
        return inner + 2 if is_costly else inner and inner + 1
    if kind is ast.Compare:
        return 1 + _operators(node.left) + _operators(node.comparators[0])
    return _operators(node.operand) if kind is ast.UnaryOp else 0


def _arithmetic(node: Any) -> int:
    """Count a statement's operators. From two, fusing would save time if its arrays were large."""
    if type(node) not in (ast.Assign, ast.AugAssign, ast.Return):
        return 0
    return _operators(node.value) + (type(node) is ast.AugAssign)


class _Hook:
    """Writes the syntax of one piece's counter, all at one statement's position."""

    def __init__(self, piece: Piece, name: str, at: Any) -> None:
        self._piece, self._name = piece, name
        self.at = {"lineno": at.lineno, "col_offset": at.col_offset}
        self.at |= {"end_lineno": at.lineno, "end_col_offset": at.col_offset}

    def node(self, kind: Any, *fields: Any) -> Any:
        return kind(*fields, **self.at)

    def field(self, name: str) -> Any:
        return self.node(ast.Attribute, self.node(ast.Constant, self._name), name, _LOAD)

    def call(self, method: str, *args: ast.expr) -> Any:
        return self.node(ast.Call, self.field(method), list(args), [])

    def tick(self, otherwise: ast.expr | None = None) -> Any:
        args = [self.field("ticks"), otherwise or self.node(ast.Constant, 0)]
        return self.node(ast.Call, self.node(ast.Constant, _NEXT), args, [])

    def negated(self, test: ast.expr) -> Any:
        return self.node(ast.UnaryOp, ast.Not(), test)

    def is_left_to_python(self) -> Any:
        return self.node(ast.BoolOp, ast.Or(), [self.tick(), self.negated(self.call("due"))])

    def take_over(self) -> list[ast.stmt]:
        """Variables that are cells are passed as a closure. The piece finds the others itself."""
        node, unit = self.node, self._piece.unit
        names = unit.shared()
        cells = node(ast.Tuple, [node(ast.Name, x, _LOAD) for x in names], _LOAD)
        holder = node(ast.Lambda, ast.arguments([], [], None, [], [], None, []), cells)
        run = self.call("take_over", *[holder] * bool(names))
        ending = node(ast.Return, self.call("result")) if unit.definition else node(ast.Pass)
        if unit.original.co_flags & _ASYNC_GENERATOR:
            ending = node(ast.Return)
        handler = [node(ast.Expr, self.call("mend")), node(ast.Raise)]
        body = [node(ast.If, run, [ending], [])]
        return [node(ast.Try, body, [node(ast.ExceptHandler, None, None, handler)], [], [])]


class _Instrumenter:
    def __init__(self, tree: ast.Module, original: CodeType) -> None:
        self._tree = tree
        self._originals = {_key(x): x for x in codes_in(original)}
        self._constants: dict[str, Any] = {_NEXT: next}
        self._units: dict[tuple[str, int], Unit] = {}
        self._class_name: str | None = None
        self._unit: Unit | None = None
        self._loops = self._guards = 0

    def _hook(self, kind: Any, statements: list[Any]) -> _Hook:
        unit = self._unit
        assert unit is not None
        unit.pieces.append(piece := kind(unit, statements, self._guards > 0))
        self._constants[name := f"\0ndfuse piece {len(self._constants)}"] = piece
        return _Hook(piece, name, statements[0])

    def scope(self, body: list[ast.stmt], unit: Unit | None, class_name: str | None) -> list[Any]:
        """Instrument the body of a module, a class or a function. Only a unit gets pieces."""
        saved = self._unit, self._class_name, self._loops, self._guards
        self._unit, self._class_name, self._loops, self._guards = unit, class_name, 0, 0
        first = body[0] if body else None
        skipped = int(type(first) is ast.Expr and type(first.value) is ast.Constant)
        start, rest = body[:skipped], body[skipped:]
        if unit is not None:
            self._units[_key(unit.original)] = unit
            if unit.definition and rest and not unit.original.co_flags & _SUSPENDS:
                hook = self._hook(Entry, rest)
                unit.entry = unit.pieces[0]
                test = hook.negated(hook.is_left_to_python())
                start.append(hook.node(ast.If, test, hook.take_over(), []))
        found = start + self._block(rest, is_covered=bool(unit and unit.entry))
        self._unit, self._class_name, self._loops, self._guards = saved
        return found

    def _block(self, block: list[ast.stmt], is_covered: bool = False) -> list[ast.stmt]:
        """If its start `is_covered`, a function's entry has just seen the same variables."""
        if self._unit is None or self._loops:
            return list(map(self._statement, block))
        found: list[ast.stmt] = []
        for _, group in groupby(block, lambda node: _arithmetic(node) > 0):
            may_fuse = max(map(_arithmetic, statements := list(group))) > 1
            if may_fuse and (found or not is_covered):
                hook = self._hook(Statements, statements)
                test = hook.is_left_to_python()
                found.append(hook.node(ast.If, test, statements, hook.take_over()))
            else:
                found += map(self._statement, statements)
        return found

    def _statement(self, node: Any) -> Any:
        kind = type(node)
        if kind in _FUNCTIONS:
            line = min(x.lineno for x in (node, *node.decorator_list))
            code, unit = self._originals.get((node.name, line)), None
            if code is not None and _INTROSPECTIVE.isdisjoint(code.co_names):
                unit = Unit(self._tree, node, code, self._class_name)
            return _changed(node, body=self.scope(node.body, unit, self._class_name))
        if kind is ast.ClassDef:
            return _changed(node, body=self.scope(node.body, None, node.name))
        if kind is ast.For or kind is ast.While:
            return self._loop(node)
        if (is_guard := _IS_GUARD.get(kind)) is None:
            return node
        self._guards += is_guard
        parts = {x: self._block(getattr(node, x)) for x in _BLOCKS if hasattr(node, x)}
        self._guards -= is_guard
        return _changed(node, **parts)

    def _loop(self, node: Any) -> Any:
        unit, is_for = self._unit, type(node) is ast.For
        hook = (
            self._hook(ForLoop if is_for else WhileLoop, [node])
            if unit and not node.orelse
            else None
        )
        count = len(self._constants)
        self._loops += 1
        body = self._block(node.body)
        self._loops -= 1
        if hook is None:
            return _changed(node, body=body, orelse=self._block(node.orelse))
        if is_for:
            items = ast.Call(hook.tick(hook.field("watch")), [node.iter], [])
            ending = hook.node(ast.If, hook.field("waiting"), hook.take_over(), [])
            items = ast.copy_location(items, node.iter if _POINTS_AT_ITEMS else node)
            return _changed(node, iter=items, body=body, orelse=[ending])
        goes_on = hook.node(ast.BoolOp, ast.Or(), [hook.tick(), hook.call("goes_on")])
        stop = hook.node(ast.If, node.test, [hook.node(ast.Pass)], [hook.node(ast.Break)])
        ending = hook.take_over()
        if count == len(self._constants) and not _declares(node):
            goes_on = hook.node(ast.BoolOp, ast.And(), [hook.field("is_on"), goes_on])
            is_waiting = [hook.field("waiting"), hook.call("is_waiting")]
            ending = [
                hook.node(ast.If, hook.node(ast.BoolOp, ast.And(), is_waiting), ending, [node])
            ]
        return _changed(node, test=goes_on, body=[stop, *body], orelse=ending)

    def _constant(self, value: Any) -> Any:
        if type(value) is CodeType:
            return self.finished(value)
        return self._constants.get(value, value) if type(value) is str else value

    def finished(self, code: CodeType) -> CodeType:
        """Put the pieces in place of their names, in some code and all that it defines."""
        constants = tuple(map(self._constant, code.co_consts))
        if all(x is y for x, y in zip(constants, code.co_consts, strict=True)):
            return code
        code, original = code.replace(co_consts=constants), self._originals[_key(code)]
        if code.co_freevars != original.co_freevars:
            raise ValueError("the counters have changed a closure")
        disguise(code, original)
        if unit := self._units.get(_key(code)):
            unit.code, UNITS[id(code)], UNITS[id(original)] = code, unit, unit
        return code


def _declares(node: Any) -> bool:
    """Whether a statement holds one that may not be written twice."""
    blocks = (getattr(node, x, ()) for x in _BLOCKS)
    return type(node) in (ast.Global, ast.Nonlocal) or any(_declares(y) for x in blocks for y in x)


def instrumented(source: str | bytes | ast.Module, original: CodeType) -> CodeType:
    """Return a module's code with counters. If anything stands in the way, return it as it is."""
    if is_traced() or any(not _DEBUGGING.isdisjoint(x.co_names) for x in codes_in(original)):
        return original
    file, flags = original.co_filename, original.co_flags & annotations.compiler_flag
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if original.co_flags & _COROUTINE else 0
    # The tree is many objects that all stay in use. Collecting meanwhile would add 60% to the time.
    is_collecting = gc.isenabled()
    try:
        gc.disable()
        tree = source
        if not isinstance(tree, ast.Module):
            tree = compile_unwarned(source, file, flags | ast.PyCF_ONLY_AST)
        instrumenter = _Instrumenter(tree, original)
        body = instrumenter.scope(tree.body, Unit(tree, None, original, None), None)
        code = instrumenter.finished(compile_unwarned(ast.Module(body, []), file, flags))
    except Exception as error:
        if is_programs(error):
            raise
        return original
    finally:
        if is_collecting:
            gc.enable()
    FILES.add(file)
    return code
