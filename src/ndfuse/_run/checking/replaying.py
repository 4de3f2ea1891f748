"""Running a region's statements as plain Python, up to where the region left off.

No counter runs meanwhile, so the check changes no decision to compile. The statements that the
region leaves to Python, which are the ones with side effects, stop the replay before they run.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from ndfuse._jit.evaluation.state import Job, contents
from ndfuse._jit.evaluation.values import UNBOUND
from ndfuse._jit.sites import remaining
from ndfuse._jit.syntax.finding import codes_in, compiled, is_library
from ndfuse._jit.syntax.normalising import like, rewritten
from ndfuse._jit.syntax.source import BREAK, CONTINUE, RETURN, Source, source_of
from ndfuse._run.checking.differences import UNSET
from ndfuse._run.originals import original_of, running_code
from ndfuse._run.units import FILES

_REPLAY = "\0ndfuse replay"
_UNFILLED = {"empty": np.empty, "empty_like": np.empty_like, "ndarray": np.ndarray}


class Stopped(BaseException):
    """The replay has come to its end. The arguments are a position or a statement, and a value."""


def _span(node: Any) -> tuple[Any, ...]:
    return type(node), node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _hook(method: str, *args: Any) -> Any:
    given: list[Any] = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in args]
    return ast.Call(ast.Attribute(ast.Constant(_REPLAY), method, ast.Load()), given, [])


def _function(name: str, parameters: Sequence[str], body: list[Any]) -> Any:
    arguments = ast.arguments([], [*map(ast.arg, parameters)], None, [], [], None, [])
    return like(ast.parse("def f(): pass").body[0], name=name, args=arguments, body=body)


class Replay:
    """One region's statements. Each `run` is on the thread that holds the check's lock."""

    def __init__(self, job: Job, statements: Sequence[Any], stops: Sequence[Any]) -> None:
        self._source, self._globals, self._shared = job.source, job.globals, job.shared
        self._names, self._is_rest = list(job.names), job.rest
        self._statements, self._stops = list(statements), list(stops)
        self._codes: dict[CodeType | None, CodeType] = {}
        self._thread: int | None = None
        self._items: Iterator[Any] | None = None

    # The code that is replayed calls these.

    def stop(self, number: int) -> None:
        """Another thread may be calling the same function."""
        if self._thread == get_ident():
            raise Stopped(self._stops[number], None)

    def end(self, position: int) -> None:
        raise Stopped(position, None)

    def items(self) -> Iterator[Any] | None:
        return self._items

    def filling(self, function: Any) -> Callable[..., Any]:
        def fill(*args: Any, **keywords: Any) -> Any:
            array = function(*args, **keywords)
            if array.flags.owndata and array.dtype.kind in "iufc":
                array[...] = np.frombuffer(bytes([UNSET]) * array.itemsize, array.dtype)[0]
            return array

        return fill if any(function is x for x in _UNFILLED.values()) else function

    def _rewritten(self, node: Any, source: Source, is_root: bool) -> Any:
        new = rewritten(node, lambda x: self._rewritten(x, source, is_root))
        match new:
            case ast.Call(ast.Name("super"), [], []) if is_root and source.parameters:
                new.args = [ast.Name(x, ast.Load()) for x in ("__class__", source.parameters[0])]
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _UNFILLED:
                new.func = _hook("filling", new.func)
            case ast.stmt():
                # The compiler has its own copy of a function that is defined inside this one.
                for number, stop in enumerate(self._stops):
                    if node is stop or (node not in source.start and _span(node) == _span(stop)):
                        body = [ast.Expr(_hook("stop", number)), new]
                        return ast.copy_location(ast.If(ast.Constant(True), body, []), node)
        return new

    def _bound(self, code: CodeType) -> CodeType:
        constants = [self._bound(x) if type(x) is CodeType else x for x in code.co_consts]
        found = (self if type(x) is str and x == _REPLAY else x for x in constants)
        return code.replace(co_consts=tuple(found))

    def _code(self, source: Source, body: list[Any], free: Sequence[str], args: Any) -> CodeType:
        """Compile a function whose closure holds just the `free` variables."""
        declared: list[Any] = [ast.Nonlocal([*free])] if free else []
        declared += [ast.Global(sorted(source.globals))] if source.globals else []
        inner = _function(".replay", [], [*declared, *body])
        inner.args = args or inner.args
        outer = ast.fix_missing_locations(_function(".outer", free, [inner]))
        module = compiled([outer], _function.__code__.replace(co_filename=source.filename))
        return self._bound(next(x for x in codes_in(module) if x.co_name == ".replay"))

    def _root(self) -> CodeType:
        if None not in self._codes:
            source, (first, *others) = self._source, self._statements
            first = like(first, iter=_hook("items")) if self._is_rest else first
            body = [self._rewritten(x, source, True) for x in (first, *others)]
            after, continued, broken = (
                ast.Expr(_hook("end", x))
                for x in (source.after(self._statements[-1]), CONTINUE, BREAK)
            )
            once = ast.Name(".once", ast.Store()), ast.Constant(b"1")
            loop = ast.For(*once, [*body, after], [continued])
            self._codes[None] = self._code(source, [loop, broken], self._names, None)
        return self._codes[None]

    def _callee(self, function: FunctionType) -> CodeType:
        code = original_of(running_code(function))
        if code not in self._codes:
            self._codes[code] = code
            if source := source_of(function):
                body = [self._rewritten(x, source, False) for x in source.body]
                new = self._code(source, body, code.co_freevars, source.definition.args)
                self._codes[code] = new.replace(co_name=code.co_name)
        return self._codes[code]

    @contextmanager
    def _without_counters(self, readings: Sequence[Any]) -> Iterator[None]:
        functions = [x for x in readings if type(x) is FunctionType]
        usual = {x: running_code(x) for x in functions if not _is_librarys(x)}
        try:
            self._thread = get_ident()
            for function in usual:
                function.__code__ = self._callee(function)
            yield
        finally:
            self._thread = self._items = None
            for function, code in usual.items():
                function.__code__ = code

    def run(
        self, cells: Sequence[CellType], readings: Sequence[Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Return where it ended, the value that it returned, and the variables.

        It ends at a position, at a statement that is left to Python, or with an exception.
        """
        own = {x: CellType() for x in self._names}
        for name, cell in zip(self._names, cells, strict=False):
            if name in self._shared:
                own[name] = cell
            elif (value := contents(cell)) is not UNBOUND:
                own[name].cell_contents = value
        code = self._root()
        closure = tuple(own[x] for x in code.co_freevars)
        with self._without_counters(readings), np.errstate(all="ignore"):
            self._items = remaining(*cells[-1].cell_contents) if self._is_rest else None
            try:
                end, value = RETURN, FunctionType(code, self._globals, None, None, closure)()
            except Stopped as stopped:
                end, value = stopped.args
            except Exception as error:
                end, value = type(error), None  # type: ignore[assignment]
        return end, value, {x: contents(y) for x, y in own.items()}


def _is_librarys(function: FunctionType) -> bool:
    name = function.__globals__.get("__name__")
    return running_code(function).co_filename not in FILES and is_library(name)
