"""The evaluator's variables, and the way that values from outside come in."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.errors import reraise_if_users
from ndfuse._jit.evaluation.guards import Guards, Reading
from ndfuse._jit.evaluation.values import (
    UNBOUND,
    UNCHANGED,
    Frame,
    Key,
    Outside,
    Partial,
    Place,
    Refusal,
    Restart,
    Scope,
    is_constant,
    name_of,
)
from ndfuse._jit.syntax.finding import is_library, package_of
from ndfuse._jit.syntax.source import BEFORE, POSITIONS, Source

_CONTENTS = "cell_contents"

# What these packages' functions do is either known or refused.
_KNOWN_PACKAGES = frozenset(
    ("numpy", "ndfuse", "builtins", "functools", "collections", "itertools")
)


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _is_fixed(value: Any, home: str) -> bool:
    """Whether it is a library's function or class, which holds nothing of the user's."""
    if type(value) is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType | type | None)
    if type(value) is FunctionType:
        module = value.__globals__.get("__name__", "")
        is_closure = "<locals>" in value.__qualname__ or value.__module__ != module
        wraps_users = is_closure and module.startswith("ndfuse._autograd")
        return is_library(module, home) and not wraps_users
    if issubclass(type(value), type):
        return package_of(value.__module__) in _KNOWN_PACKAGES and is_library(value.__module__)
    return type(value) in (np.ufunc, type(np.sum))


@dataclass(eq=False, repr=False)
class Lessons:
    """What compiling and running have taught about one function under `nd.jit`, and its callees.

    Attributes:
        home: The package that the function belongs to.
        is_exact: Results need NumPy's very bits, so what would round differently is left to it.
        in_python: The statements that regions kept having to leave, and why.
        exits: The statements in branches that cannot be compiled, and so end their region.
        unrolled: The loops whose counters have to be constants.
        whole_calls: The calls that Python could not resume part of the way through.
        settled: The statements that have to store pending arrays before they choose a value.
        boxed: The containers and classes that have no fixed structure, and what they hold.
        fields: The same for the attributes of the user's classes.
        looped: The comprehensions that cannot be unrolled.
    """

    home: str
    is_strict: bool = False
    in_python: dict[ast.stmt, str] = field(default_factory=dict)
    exits: dict[ast.stmt, Refusal] = field(default_factory=dict)
    unrolled: set[ast.stmt] = field(default_factory=set)
    whole_calls: set[ast.stmt] = field(default_factory=set)
    settled: set[ast.stmt] = field(default_factory=set)
    boxed: dict[Any, Any] = field(default_factory=dict)
    fields: dict[type, Any] = field(default_factory=dict)
    looped: set[ast.expr] = field(default_factory=set)
    is_exact: bool = False


@dataclass(eq=False, repr=False)
class Job:
    """A request to compile from one statement on, for the values that its variables have now.

    Attributes:
        names: The variable that each cell holds. Any past the last cell has no value.
        shared: The variables that other functions can see.
        rest: What is left of the first statement, a loop, is in one more cell.
        history: For each reading that a trace has compiled in, the values that it has had.
        deadline: The moment, by `integers.now`, at which translating is given up.
    """

    source: Source
    globals: dict[str, Any]
    statement: ast.stmt
    names: Sequence[str]
    shared: frozenset[str]
    cells: Sequence[CellType]
    lessons: Lessons
    rest: bool = False
    history: dict[str, set[Any]] = field(default_factory=dict)
    deadline: float = float("inf")

    @property
    def is_entry(self) -> bool:
        return self.source.start[self.statement] == POSITIONS + BEFORE and not self.rest


class State:
    """What the region has not assigned is read on first use, and guarded.

    Attributes:
        variables: What it has assigned.
        has_met_ours: It has come across something of ndfuse's, so a trace may get further.
        has_drawn: The generators that the present statement may have drawn from.
        changes: Counts the changes to lists and dicts.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.lessons = job.lessons
        self.guards = Guards()
        self.has_met_ours = False
        self.has_drawn: set[int] = set()
        self.changes = 0
        self.variables: dict[Key, Any] = {}
        self.readings: dict[Key, Reading] = {}
        self.stored: set[Place] = set()
        self._first_values: dict[Key, Any] = {}
        self._admitted: dict[int, tuple[Reading, Any]] = {}
        self._by_reading: dict[int, Any] = {}
        self._compared: set[type] = set()
        self._cell_numbers = {name: n for n, name in enumerate(job.names)}
        cells = {name: partial(self._root_cell, name) for name in job.shared}
        scope = Scope(job.source.own - job.shared, None, cells)
        self.frame = self.root = Frame(job.source, job.globals, scope, scope)

    # What the two kinds of region do differently.

    def admit_data(self, reading: Reading, is_argument: bool) -> Any:
        """Return the value for an array or a number, or `UNBOUND` if it is neither."""
        raise NotImplementedError

    def note_effect(self, key: Key | None) -> None:
        """Called when a variable, or else a container that the region made, is about to change."""

    # Outside objects.

    def admit(self, reading: Reading, is_argument: bool = False) -> Any:
        """Guard what kind of thing a reading is, and return its value for the evaluator."""
        if reading.number not in self._by_reading:
            if len(self.guards.values) > tuning.MOST_READINGS:
                raise Refusal(f"reads over {tuning.MOST_READINGS:,} Python values")
            self._by_reading[reading.number] = self._admit(reading, is_argument)
        return self._by_reading[reading.number]

    def _admit(self, reading: Reading, is_argument: bool) -> Any:
        guards, value = self.guards, reading.value
        if value is None or type(value) is bool or value is UNBOUND:
            guards.require_identity(reading, value)
            return value
        if id(value) in self._admitted:
            first, admitted = self._admitted[id(value)]
            guards.require(f"{reading} is {first}")
            return admitted
        if (admitted := self.admit_data(reading, is_argument)) is not UNBOUND:
            if is_constant(value):
                return admitted
        elif is_constant(value) and type(value) not in (tuple, frozenset):
            guards.require_value(reading)
            return value
        elif type(value) is MethodType:
            guards.require_type(reading)
            function, owner = (self.part(reading, x) for x in ("__func__", "__self__"))
            return Partial(function, (owner,))
        elif _is_fixed(value, self.lessons.home):
            guards.require_identity(reading, value)
            return value
        else:
            if issubclass(type(value), type):
                guards.require_identity(reading, value)
            else:
                guards.require_type(reading)
            admitted = Outside(reading, is_argument)
        self._admitted[id(value)] = reading, admitted
        return admitted

    def part(self, owner: Reading, name: str, is_argument: bool = False) -> Any:
        """Return an attribute that never changes."""
        text, value = self.guards.attribute(owner, name), getattr(owner.value, name)
        return self.admit(self.guards.read(text, value, may_change=False), is_argument)

    def outside(self) -> list[Outside]:
        return [x for _, x in self._admitted.values() if type(x) is Outside]

    def compares(self, kind: type) -> None:
        """Note that it matters which outside objects of a class are one and the same."""
        self._compared.add(kind)

    def finish_guards(self) -> None:
        for kind in self._compared:
            alike = [x for x, _ in self._admitted.values() if type(x.value) is kind]
            if len(alike) > 1:
                identities = ", ".join(f"id({x})" for x in alike)
                self.guards.require(f"len({{{identities}}}) == {len(alike)}")
        holders: dict[Any, dict[Outside, bool]] = {}
        for place in (x for x in (*self._first_values, *self.stored) if isinstance(x, Place)):
            holders.setdefault(place.key, {})[place.holder] = place.is_item
        for name in {place.key for place in self.stored}:
            self._require_own_dicts(holders[name])

    def _require_own_dicts(self, holders: dict[Outside, bool]) -> None:
        """Objects can share their attributes with each other, and with a dict."""
        found = {
            f"id({x.reading}{'' if is_item else '.__dict__'})": x.value
            if is_item
            else vars(x.value)
            for x, is_item in holders.items()
            if type(x.value if is_item else getattr(x.value, "__dict__", None)) is dict
        }
        if len(found) > 1 and not all(holders.values()):
            distinct = len({*map(id, found.values())})
            self.guards.require(f"len({{{', '.join(found)}}}) == {distinct}")
            if distinct < len(found):
                raise Refusal("changes an attribute that objects share")

    def holder(self, namespace: dict[str, Any]) -> Outside:
        """Return a module's globals."""
        reading = self.guards.read(self.guards.constant(namespace), namespace, may_change=False)
        return self.admit(reading)  # type: ignore[no-any-return]

    def _root_cell(self, name: str) -> Outside:
        number = self._cell_numbers[name]
        reading = self.guards.read(f"cells[{number}]", self.job.cells[number], may_change=False)
        return self.admit(reading, name in self.job.source.own)  # type: ignore[no-any-return]

    # Variables.

    def key_of(self, name: str) -> Key:
        frame = self.frame
        scope: Scope | None = frame.scope
        while scope and not (scope is frame.own and name in frame.source.globals):
            if name in scope.names:
                return scope, name
            if name in scope.cells:
                return Place(scope.cells[name](), _CONTENTS, False)
            scope = scope.parent
        return Place(self.holder(frame.globals), name, True)

    def reading_of(self, key: Key) -> Reading | None:
        guards = self.guards
        if not isinstance(key, Place):
            number = self._cell_numbers.get(key[1], -1)
            is_new = self.job.is_entry and key[1] not in self.job.source.parameters
            if key[0] is not self.root.own or is_new:
                return None
            value = contents(self.job.cells[number])
            return guards.read(self._cell_text(f"cells[{number}]", value), value, may_change=False)
        owner, holder = key.holder.reading, key.holder.value
        if type(holder) is CellType:
            return guards.read(self._cell_text(str(owner), contents(holder)), contents(holder))
        if key.is_item and isinstance(holder, dict) and key.key not in holder:
            text = f"{owner}.get({guards.constant(key.key)}, {guards.constant(UNBOUND)})"
            return guards.read(text, UNBOUND)
        if key.is_item:
            return guards.read(guards.item(owner, key.key), holder[key.key], may_change=True)
        if (value := getattr(holder, key.key, UNBOUND)) is UNBOUND:
            names = ", ".join(map(guards.constant, (key.key, UNBOUND)))
            return guards.read(f"getattr({owner}, {names})", value)
        return guards.read(guards.attribute(owner, key.key), value)

    def _cell_text(self, cell: str, value: Any) -> str:
        is_empty = value is UNBOUND
        return f"{self.guards.constant(contents)}({cell})" if is_empty else f"{cell}.{_CONTENTS}"

    def first_value(self, key: Key) -> Any:
        """Return what a variable held when the region started."""
        if key not in self._first_values:
            value = UNBOUND
            if reading := self.reading_of(key):
                self.readings[key] = reading
                is_local = not isinstance(key, Place) or (
                    key.holder.is_argument and (key.is_item or key.key == _CONTENTS)
                )
                value = self.admit(reading, is_local)
            self._first_values[key] = value
        return self._first_values[key]

    def ends_with_call(self, place: Place) -> bool:
        """Whether it is a local variable that only functions made by this region can see."""
        is_local = place.holder.is_argument and type(place.holder.value) is CellType
        return is_local and self.job.is_entry

    def rest_of_loop(self) -> Any:
        value = self.job.cells[-1].cell_contents
        return self.admit(self.guards.read(f"cells[-1].{_CONTENTS}", value, may_change=False), True)

    def value_of(self, key: Key) -> Any:
        """Return a variable's value, which may be `UNBOUND`."""
        value = self.variables.get(key, UNCHANGED)
        return self.first_value(key) if value is UNCHANGED else value

    def lookup(self, name: str) -> Any:
        value = self.value_of(key := self.key_of(name))
        if value is UNBOUND and isinstance(key, Place) and key.is_item:
            value = self.value_of(Place(self.holder(vars(builtins)), name, True))
        if value is UNBOUND:
            raise Refusal(f"reads `{name}`, which has no value")
        return value

    def assign(self, key: Key, value: Any) -> None:
        if isinstance(key, Place):
            self.compares(type(key.holder.value))
            self.stored.add(key)
            self.changes += key.is_item
        self.note_effect(key)
        self.variables[key] = value

    def folded(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Return the result of a pure function. If it raises, Python will meet the same error."""
        if function in (operator.pow, operator.ipow, operator.lshift, operator.ilshift, pow):
            is_huge = type(args[1]) is int and args[1] > tuning.LARGEST_FOLDED_EXPONENT
            if is_huge and type(args[0]) is int:
                raise Refusal("makes a huge integer")
        try:
            return function(*args, **keywords)
        except (Refusal, Restart, MemoryError):
            raise
        except Exception as error:
            reraise_if_users()
            raise Refusal(f"raises {type(error).__name__} in {name_of(function)}") from error
