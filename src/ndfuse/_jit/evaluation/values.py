"""What the evaluator's variables hold, other than arrays and the numbers that change.

Constants and libraries' functions stand for themselves, and so do the lists, tuples and dicts that
the region makes. Any other object is `Outside`, so that nothing can read it without a guard.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from types import EllipsisType, FunctionType, NoneType, UnionType
from typing import Any, TypeAlias

import numpy as np

from ndfuse._basics.records import NamedTuple
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.syntax.liveness import Live
from ndfuse._jit.syntax.source import Source

NUMBERS = frozenset((bool, int, float, complex, *(np.dtype(x).type for x in "?bhilqBHILQefdFD")))
_CONSTANTS = NUMBERS | {NoneType, EllipsisType, str, bytes, range}


class Marker:
    """Stands where there is no value."""


# A variable that has no value, and one that a region has left as it found it.
UNBOUND, UNCHANGED = Marker(), Marker()


class Refusal(Exception):
    """A statement cannot be compiled. The argument completes "it runs in Python, because it"."""

    place: tuple[str, int] | None = None


class Observed(BaseException):
    """A gradient tape has to see each operation on an array, so nothing can be traced now."""


class Restart(Exception):
    """Something has been learnt about a statement, and the region has to be compiled afresh."""


class Symbolic:
    """The base of values that are known only when native code runs."""

    __slots__ = ()

    @property
    def instance_of(self) -> type | None:
        """Return its class, if that is one of the user's."""
        return None

    @property
    def type_name(self) -> str:
        """Return what a report calls its type."""
        return getattr(self, "kind", type(self)).__name__


@dataclass(eq=False, repr=False)
class Outside:
    """An object that the region did not make. There is one of these for each.

    It `is_argument` if a local variable leads to it through containers alone.
    """

    reading: Reading
    is_argument: bool = False

    @property
    def value(self) -> Any:
        return self.reading.value


class Place(NamedTuple):
    """An attribute or an item of an outside object. So are globals and closure variables."""

    holder: Outside
    key: Any
    is_item: bool


@dataclass(eq=False, repr=False)
class Scope:
    """The variables of one call or comprehension. `cells` holds those that are outside objects."""

    names: frozenset[str]
    parent: Scope | None = None
    cells: dict[str, Any] = field(default_factory=dict)


Key: TypeAlias = tuple[Scope, str] | Place


@dataclass(eq=False, repr=False)
class Frame:
    """One call that is being evaluated.

    Attributes:
        function: The outside function, if Python can resume the call part of the way through.
        scope: The innermost scope. `own` is the function's.
        position: Where Python would take over now. If that is a return, `result` is its value.
        live: The variables that Python would then need.
        started: When the call began.
        stack: The values that the current statement has computed and not yet used.
        loops: Each open loop, with what is left of its items.
    """

    source: Source
    globals: dict[str, Any]
    own: Scope
    scope: Scope
    caller: Frame | None = None
    function: Outside | None = None
    statement: Any = None
    position: int = 0
    result: Any = None
    started: int = 0
    live: Live = frozenset()
    stack: list[Any] = field(default_factory=list)
    loops: list[tuple[ast.stmt, Any]] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Closure:
    """A function that the region has defined."""

    source: Source
    globals: dict[str, Any]
    scope: Scope
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]


@dataclass(eq=False, repr=False)
class Partial:
    """A bound method, or a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Method:
    """A method that the evaluator carries out itself."""

    owner: Any
    name: str


@dataclass(eq=False, repr=False)
class Super:
    after: type
    owner: Outside | Instance


@dataclass(eq=False, repr=False)
class Iteration:
    """The result of `zip`, `enumerate` or the like, which has to be used where it is made.

    `kind` is "zip", "enumerate", "product" or "items". `parts` holds what is zipped, the first
    count and what is counted, some ranges, or the items.
    A zip of one part that `is_bare` gives items, and not tuples.
    The rest of a running loop over a "list" has that list, and the index of its next item.
    The items of `reversed` and of a dict's views have been taken from their `origin` already.
    """

    kind: str
    parts: tuple[Any, ...]
    is_bare: bool = False
    origin: Any = None


class Instance(dict[str, Any]):
    """The attributes of an object of the user's class `kind`, which the region has made."""

    def __init__(self, kind: type, attributes: Any = ()) -> None:
        super().__init__(attributes)
        self.kind = kind

    @staticmethod
    def built(kind: type, attributes: dict[str, Any]) -> Any:
        made: Any = object.__new__(kind)
        for name, value in attributes.items():
            object.__setattr__(made, name, value)
        return made


def class_of(value: Any) -> type | None:
    """Return the class of one of Python's objects, from outside or made by the region."""
    if type(value) in (Outside, Instance):
        return type(value.value) if type(value) is Outside else value.kind
    return value.instance_of if issubclass(type(value), Symbolic) else None


def is_constant(value: Any) -> bool:
    if type(value) is slice:
        return all(map(is_constant, (value.start, value.stop, value.step)))
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    return type(value) in _CONSTANTS or issubclass(type(value), np.dtype)


def is_class(value: Any) -> bool:
    """Whether it is a class, or a union of classes that the region has made."""
    if isinstance(value, Outside):
        return issubclass(type(value.value), type)
    return isinstance(value, type | UnionType)


def is_named_tuple(kind: Any) -> bool:
    """Whether a class is one that `namedtuple` made, with no behaviour of its own added."""
    is_type = issubclass(type(kind), type)
    return is_type and kind.__bases__ == (tuple,) and hasattr(kind, "_fields")


def rebuilt(kind: type, items: Any) -> Any:
    make: Any = kind
    return tuple.__new__(kind, items) if issubclass(kind, tuple) else make(items)


def name_of(value: Any) -> str:
    """Return what to call a function, or the type of any other value, in a report."""
    value = value.value if isinstance(value, Outside) else value
    # The program's own attribute hooks must not run.
    hooks = (getattr(type(value), x, None) for x in ("__getattr__", "__getattribute__"))
    is_quiet = callable(value) and FunctionType not in map(type, hooks)
    name = getattr(value, "__name__", None) if is_quiet else None
    if isinstance(name, str):
        return f"`{name}`"
    if type(value) is Method:
        return f"`{value.name}`"
    is_symbolic = issubclass(type(value), Symbolic)
    kind = value.type_name if is_symbolic else (class_of(value) or type(value)).__name__
    return f"an `{kind}`" if kind.lower().startswith(("nd", *"aeio")) else f"a `{kind}`"
