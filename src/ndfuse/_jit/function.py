"""The decorator."""

from __future__ import annotations

import sys
from collections.abc import Callable
from copy import copy
from functools import partial, update_wrapper
from inspect import unwrap
from types import FunctionType, MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from ndfuse import pickling
from ndfuse._basics.config import settings
from ndfuse._basics.errors import TracingError
from ndfuse._basics.trees import map_leaves
from ndfuse._jit import ours
from ndfuse._jit.compiling import InPython
from ndfuse._jit.driver import drive
from ndfuse._jit.evaluation.calls import Wrapper
from ndfuse._jit.evaluation.values import Observed
from ndfuse._jit.report import PythonLine, Report, report
from ndfuse._jit.sites import Program, Project, is_observed
from ndfuse._jit.syntax.finding import is_library, package_of
from ndfuse._jit.syntax.source import POSITIONS

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_NOT_COMPILED = "explain: the function would just be called here, with no region"
_NO_SOURCE = "starts a function that has no source, is a generator, or looks at its own variables"


def _home(function: Any) -> str:
    while isinstance(function := unwrap(function), partial):
        function = function.func
    return package_of(getattr(function, "__module__", None))


def _is_users(function: Any, home: str) -> bool:
    """Whether it is a function whose own lines are compiled. A library's doctests count as such."""
    if type(function) is not FunctionType:
        return False
    name = function.__globals__.get("__name__", "")
    is_in_module = function.__globals__ is getattr(sys.modules.get(name), "__dict__", None)
    return not (is_in_module and is_library(name, home))


@pickling.register
class Jitted(Wrapper, Generic[P, R]):
    """A function under `nd.jit`."""

    def __init__(self, function: Callable[P, R], strict: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"jit: needs a function, got {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function
        self._project = Project(home := _home(function), bool(strict))
        self._is_driven = not _is_users(function, home)
        self._code: Any = None
        self._program: Program | None = None

    @property
    def traces(self) -> int:
        """How many regions have been compiled."""
        return self._project.regions

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, Q], R], instance: object, owner: Any = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return Jitted, (self._function, self._project.lessons.is_strict)

    def _load(self, function: Any) -> None:
        self._program = self._project.program(function, is_root=True)
        if self._program is None and self._project.lessons.is_strict:
            name = function.__name__
            raise TracingError(f"nd.jit: `{name}` cannot be compiled, because it {_NO_SOURCE}")
        self._code = function.__code__

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        function: Any = self._function
        result: R
        if settings.is_watched and ours.is_recorded(*args):
            result = function(*args, **keywords)
            return result
        root: Any = drive if self._is_driven else function
        if root.__code__ is not self._code:
            self._load(root)
        if (program := self._program) is None or (program.depths and program.is_deep()):
            result = function(*args, **keywords)
        elif self._is_driven:
            result = program.call(root, None, (function, args, keywords), {})
        else:
            result = program.call(function, None, args, keywords)
        return result

    def explain(self, /, *args: P.args, **keywords: P.kwargs) -> Report:
        """Return the regions of this call, and each line that Python runs, with the reason.

        If the function is one region, nothing runs. Otherwise it is called, on copies of the arrays
        among the arguments, since later regions depend on what Python computes.

        >>> found = nd.jit(lambda x: nd.softmax(2 * x)).explain(nd.ones((100, 100)))
        >>> len(found.regions), len(found.kernels), found.python_lines
        (1, 1, ())
        """
        if is_observed() or ours.is_recorded(*args):
            raise TracingError(_NOT_COMPILED)
        function: Any = drive if self._is_driven else self._function
        self._load(function)
        if (program := self._program) is None:
            code = function.__code__
            return Report((), (PythonLine(code.co_filename, code.co_firstlineno, _NO_SOURCE),))
        given = ((self._function, args, keywords), {}) if self._is_driven else (args, keywords)
        try:
            region = program.site(POSITIONS).compile(program.cells_for(function, *given))
        except Observed:
            raise TracingError(_NOT_COMPILED) from None
        compiled = () if region is None or isinstance(region, InPython) else region.statements
        if compiled != program.source.body:
            args, keywords = map_leaves(_copied, (args, keywords))
            self(*args, **keywords)
        return report(self._project)


def _copied(value: Any) -> Any:
    return copy(value) if type(value) in (np.ndarray, ours.array_class()) else value


@overload
def jit(function: Callable[P, R], /, *, strict: bool = False) -> Jitted[P, R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Any = ..., /, *, strict: bool = False) -> Any:
    """Return `function`, compiled: its loops and branches too, on NumPy's arrays or on ours.

    It does what the function does. Whatever cannot be compiled runs as Python, or with
    `strict=True` raises `nd.TracingError`. `docs/jit.md` lists what compiles.

    >>> @nd.jit
    ... def smooth(x, rounds):
    ...     for _ in range(rounds):
    ...         for i in range(1, len(x) - 1):
    ...             x[i] = (x[i - 1] + x[i + 1]) / 2
    ...     return x
    >>> smooth(np.array([0.0, 0.0, 0.0, 3.0]), 100).tolist()
    [0.0, 1.0, 2.0, 3.0]
    """
    return partial(Jitted, strict=strict) if function is ... else Jitted(function, strict)
