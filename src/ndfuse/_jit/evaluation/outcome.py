"""Handing a region's results back to Python, as the text of an expression that builds them.

That expression can use `v`, the readings that the guards made for this run, and `r`, which each
kind of region fills with its own results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from operator import setitem
from types import CellType
from typing import Any

import numpy as np

from ndfuse._basics.records import NamedTuple
from ndfuse._jit.evaluation.guards import Guards
from ndfuse._jit.evaluation.objects import DICTS, is_container
from ndfuse._jit.evaluation.values import (
    UNBOUND,
    UNCHANGED,
    Instance,
    Key,
    Marker,
    Outside,
    Place,
    Refusal,
    is_constant,
    rebuilt,
)


class Outcome(NamedTuple):
    """Where Python goes on in one call, and with what.

    Attributes:
        value: What the function returns, if `position` is `RETURN`.
        rests: For each loop that is under way, by its position: its items and how many are done.
        callee: The function that the statement at `position` has started, and that call's outcome.
        error: An exception to raise, once the variables have their values.
    """

    position: int
    value: Any = None
    variables: dict[str, Any] = {}  # noqa: RUF012
    rests: dict[int, Any] = {}  # noqa: RUF012
    callee: tuple[Any, Outcome] | None = None
    error: BaseException | None = None


# Python has to run the statement itself.
DECLINED = Outcome(0)


class Region:
    """What one site does for as long as some guards hold.

    Attributes:
        refusals: Why it hands some of the statements in its branches to Python.
        left_to_python: Those statements. It leaves whenever it reaches one.
        gives_up: It leaves too often to be of use. One of these statements should stay in Python.
        gain: The work that its last run did, less what entering it costs.
    """

    statements: Sequence[Any] = ()
    refusals: Sequence[Refusal] = ()
    left_to_python: Sequence[Any] = ()
    gives_up: Sequence[Any] = ()
    gain = 0

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        """Return None if a guard fails."""
        raise NotImplementedError

    def readings(self, cells: Sequence[CellType]) -> Sequence[Any] | None:
        """Return all that the guards read, where that is known, or None if one fails."""
        return ()

    def describe(self) -> str:
        raise NotImplementedError

    def kernels(self) -> tuple[Any, ...]:
        return ()

    def loops(self) -> str:
        return ""


def store(holder: Any, key: Any, is_item: bool, value: Any) -> None:
    if value is not UNCHANGED and value is not UNBOUND:
        (setitem if is_item else setattr)(holder, key, value)


class Unreturnable(Refusal):
    """A variable holds something that cannot be rebuilt in Python."""

    key: Key | None = None


class Writer:
    """Writes the expressions of one way out. `leaf` writes those of arrays and numbers."""

    def __init__(self, guards: Guards, leaf: Callable[[Any], str | None]) -> None:
        self._guards = guards
        self._leaf = leaf
        self._names: dict[int, tuple[str, Any]] = {}
        self._numbers = count()
        self.lines: list[str] = []

    def text(self, value: Any) -> str:
        """An object that is met twice is built once, so that it stays one object."""
        if isinstance(value, Outside):
            return f"v[{value.reading.number}]"
        if is_constant(value) or isinstance(value, Marker | type | np.ufunc | np.finfo):
            return self._guards.constant(value)
        if id(value) not in self._names:
            self._names[id(value)] = "", value
            built = self._built(value)
            self._names[id(value)] = (name := f"x{next(self._numbers)}"), value
            self.lines.append(f"{name} = {built}")
        if not (name := self._names[id(value)][0]):
            raise Unreturnable("makes a container that holds itself")
        return name

    def lazily(self, value: Any) -> str:
        """Return an expression that does all its own work, since it may never be evaluated."""
        if id(value) in self._names:
            return self.text(value)
        lines, names, self.lines = self.lines, self._names.copy(), []
        last = self.text(value)
        steps = [f"({line.replace(' = ', ' := ', 1)}), " for line in self.lines]
        self.lines, self._names = lines, names
        return f"({''.join(steps)}{last},)[-1]"

    def listed(self, values: Iterable[Any]) -> str:
        return "".join([f"{self.text(x)}, " for x in values])

    def mapping(self, values: dict[Any, Any]) -> str:
        pairs = [f"{self._guards.constant(key)}: {self.text(x)}" for key, x in values.items()]
        return f"{{{', '.join(pairs)}}}"

    def _built(self, value: Any) -> str:
        kind, constant = type(value), self._guards.constant
        if kind is tuple:
            return f"({self.listed(value)})"
        if kind is slice:
            return f"slice({self.listed((value.start, value.stop, value.step))})"
        if kind is Instance:
            return f"{constant(Instance.built)}({constant(value.kind)}, {self.mapping(value)})"
        if kind in DICTS:
            return f"{constant(kind)}({self.mapping(value)})"
        if is_container(value):
            return f"{constant(rebuilt)}({constant(kind)}, [{self.listed(value)}])"
        if (text := self._leaf(value)) is None:
            raise Unreturnable("makes an object that Python needs later, such as a function")
        return text

    def of_key(self, key: Key, value: Any) -> str:
        try:
            return self.text(value)
        except Unreturnable as refusal:
            refusal.key = key
            raise

    def variables(self, values: dict[Key, Any]) -> str:
        pairs = [f"{self._guards.constant(x[1])}: {self.of_key(x, y)}" for x, y in values.items()]
        return f"{{{', '.join(pairs)}}}"

    def outcome(
        self, position: int, value: str, variables: str, rests: str = "{}", callee: str = "None"
    ) -> str:
        """This takes a third of the time of calling the class."""
        constant, fields = (
            self._guards.constant,
            f"{position}, {value}, {variables}, {rests}, {callee}",
        )
        return f"{constant(tuple.__new__)}({constant(Outcome)}, ({fields}, None))"

    def store_arguments(self, place: Place, value: Any) -> str:
        """Return the arguments of `store` for one place."""
        key = self._guards.constant(place.key)
        return f"{self.text(place.holder)}, {key}, {place.is_item}, {self.of_key(place, value)}"
