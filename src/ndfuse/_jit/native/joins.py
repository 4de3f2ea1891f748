"""Where paths of control meet: one value out of those that a variable has on each path.

Whatever is the same on every path, and was made before they parted, stays known. The rest is
carried in variables of the loop IR. Values of different types make a `Mixed`.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from ndfuse._basics.dtypes import int64
from ndfuse._ir.builder import Variable
from ndfuse._ir.scalar import Expr, constant, select
from ndfuse._jit.evaluation.objects import DICTS, is_container
from ndfuse._jit.evaluation.values import (
    Closure,
    Instance,
    Iteration,
    Method,
    Partial,
    Refusal,
    is_constant,
    rebuilt,
)
from ndfuse._jit.native import integers
from ndfuse._jit.native.data import (
    FIRST_INPUT,
    Array,
    Boxed,
    Letter,
    Memory,
    Mixed,
    Range,
    Scalar,
    Stored,
    as_scalar,
    is_number,
    resolved,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import HIGHEST, LONGEST, LOWEST, Int

_VARIES = object()
_MOST_OPTIONS = 6


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Expr) and isinstance(b, Expr) and a.op == b.op == "constant":
        return repr(a.detail) == repr(b.detail)
    return a is b or (isinstance(a, int | Int) and a == b)


def _parts(value: Any) -> tuple[Any, ...]:
    if type(value) is Array:
        return *value.place[1:5], *value.shape, *value.place.strides
    if type(value) in (Boxed, Letter):
        return (value.address if type(value) is Boxed else value.code,)
    if type(value) in (Range, range):
        return value.start, value.stop, value.step
    return as_scalar(value).parts


def _items(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else list(value)


def _is_old(value: Any, moment: int, births: dict[int, Any]) -> bool:
    return id(value) in births and births[id(value)].born <= moment


def shares_containers(values: list[Any], moment: int, births: dict[int, Any]) -> bool:
    """Whether a new list or dict can be reached twice. A join would make two of it."""
    stack, seen = list(values), set[int]()
    while stack:
        if type(value := stack.pop()) is Mixed:
            stack += value.options
        elif isinstance(value, list | tuple | dict) and not _is_old(value, moment, births):
            if id(value) in seen and not isinstance(value, tuple):
                return True
            seen.add(id(value))
            stack += _items(value)
    return False


class _Option:
    """The values of one type that have reached a join."""

    def __init__(self, slot: Slot, first: Any, form: str) -> None:
        self.slot, self.first, self.form = slot, first, form
        self.is_first_only = True
        self.inner = [slot.another() for _ in first] if form == "items" else []
        self.pattern: list[Any] = list(_parts(first)) if form == "parts" else []
        self.bounds = [(HIGHEST, LOWEST)] * len(self.pattern)
        self.variables: dict[int, Variable] = {}
        self.memory = first.place.memory if type(first) is Array else None
        self.is_merged = False

    def _is_visible(self, part: Any, value: Any) -> bool:
        moment = self.slot.moment
        if isinstance(part, Expr):
            return part.op == "constant" or value.born <= moment
        return integers.born(part) <= moment

    def loosen(self) -> None:
        """Expect another value of this type: any number, or an array in other memory."""
        if self.form == "parts":
            count = 4 if self.memory else len(self.pattern)
            for n in (0, 1, 3) if self.memory else range(count):
                self.pattern[n] = _VARIES
            self.is_first_only = False
            self._merge_memory()
        for slot in self.inner:
            slot.loosen()

    def _merge_memory(self) -> bool:
        if self.memory is None or self.is_merged:
            return False
        self.memory, self.is_merged = Memory(sources={self.memory}), True
        self.slot.c.memories.append(self.memory)
        return True

    def include(self, value: Any) -> bool:
        """Return whether that has made it more general."""
        has_grown = self.is_first_only and value is not self.first and type(value) is Array
        self.is_first_only &= value is self.first
        for slot, item in zip(self.inner, _items(value) if self.inner else (), strict=True):
            has_grown |= slot.include(item)
        for n, part in enumerate(_parts(value) if self.pattern else ()):
            if not isinstance(part, Expr):
                least, most = self.bounds[n]
                self.bounds[n] = min(least, integers.low(part)), max(most, integers.high(part))
            is_known = _is_same(self.pattern[n], part) and self._is_visible(part, value)
            if not is_known and self.pattern[n] is not _VARIES:
                self.pattern[n], has_grown = _VARIES, True
        if self.memory is not None and (memory := value.place.memory) is not self.memory:
            has_grown |= self._merge_memory()
            assert self.memory.sources is not None
            self.memory.sources.add(memory)
            if self.memory.only_after:
                self.slot.c.require_younger(memory, self.memory.only_after)
        return has_grown

    def is_known_from(self, moment: int) -> bool:
        """Whether all that it takes to be fixed was so at a moment."""
        if self.form == "fixed":
            return is_constant(self.first)
        fixed = (x for x in self.pattern if x is not _VARIES)
        return all(
            x.op == "constant" if isinstance(x, Expr) else integers.born(x) <= moment for x in fixed
        )

    def widen(self, other: _Option, moment: int) -> None:
        """Expect to vary as another has."""
        self.is_first_only &= other.is_first_only
        if other.is_merged:
            self._merge_memory()
        for n, part in enumerate(other.pattern):
            self.pattern[n] = part if part is _VARIES else self.pattern[n]
        for mine, theirs in zip(self.inner, other.inner, strict=True):
            mine.widen(theirs, moment)

    def declare(self) -> None:
        samples = _parts(self.first) if self.pattern else ()
        self.variables = {
            n: self.slot.c.builder.variable(0, getattr(sample, "dtype", int64))
            for n, sample in enumerate(samples)
            if self.pattern[n] is _VARIES
        }
        for slot in self.inner:
            slot.declare()

    def write(self, value: Any) -> None:
        parts = _parts(value) if self.variables else ()
        for n, variable in self.variables.items():
            variable.value = parts[n] if isinstance(parts[n], Expr) else integers.expr(parts[n])
        for slot, item in zip(self.inner, _items(value) if self.inner else (), strict=True):
            slot.write(item)

    def _bounds(self, n: int) -> tuple[int, int]:
        if not self.slot.is_loop:
            return max(self.bounds[n][0], LOWEST), min(self.bounds[n][1], HIGHEST)
        if self.memory and n == 0:
            return 0, FIRST_INPUT << 16
        return (0, LONGEST) if self.memory and 4 <= n < 4 + self.first.ndim else (LOWEST, HIGHEST)

    def read(self) -> Any:
        first = self.first
        if self.form == "items":
            items = [slot.read() for slot in self.inner]
            if type(first) is Instance:
                return self.slot.c.made(Instance(first.kind, zip(first, items, strict=True)))
            if type(first) in DICTS:
                return self.slot.c.made(type(first)(zip(first, items, strict=True)))
            found = rebuilt(type(first), items)
            return found if isinstance(found, tuple) else self.slot.c.made(found)
        if not self.variables and (self.is_first_only or not self.memory):
            return first
        parts = list(self.pattern)
        for n, variable in self.variables.items():
            is_integer = not isinstance(_parts(first)[n], Expr)
            parts[n] = (
                integers.unknown(variable.value, *self._bounds(n)) if is_integer else variable.value
            )
        if type(first) in (Boxed, Letter):
            return (
                Boxed(first.kind, parts[0], first.contents, 0)
                if type(first) is Boxed
                else Letter(*parts)
            )
        if type(first) in (Range, range):
            return Range(*parts)
        if self.memory is None:
            return Scalar(as_scalar(first).kind, tuple(parts), getattr(first, "is_ours", False))
        shape, strides = tuple(parts[4 : 4 + first.ndim]), tuple(parts[4 + first.ndim :])
        place = Stored(self.memory, parts[0], parts[1], parts[2], parts[3], strides)
        return Array(first.dtype, shape, first.order, place, None, first.access, first.is_ours)


class Slot:
    """One variable at one join. The paths parted at `moment`."""

    def __init__(self, c: Emitter, moment: int, births: dict[int, Any], is_loop: bool) -> None:
        self.c, self.moment, self.is_loop = c, moment, is_loop
        self._births = births
        self._options: dict[Hashable, _Option] = {}
        self._tag: Variable | None = None

    def another(self) -> Slot:
        return Slot(self.c, self.moment, self._births, self.is_loop)

    def _is_old(self, value: Any) -> bool:
        return _is_old(value, self.moment, self._births)

    def _kind(self, value: Any) -> tuple[str, Hashable]:
        kind: Any = type(value)
        if kind is Array:
            return "parts", (value.dtype, value.order, value.access, value.is_ours)
        if kind in (Boxed, Letter):
            return "parts", (value.kind, value.contents) if kind is Boxed else kind
        if kind is Scalar:
            return "parts", (value.kind, value.is_ours)
        if is_number(value) and (kind is not int or integers.fits(value)):
            return "parts", (kind, False)
        if kind is Range or (kind is range and all(map(integers.fits, _parts(value)))):
            return "parts", range
        if (
            isinstance(value, list | tuple | dict)
            and is_container(value)
            and not self._is_old(value)
        ):
            return "items", (kind, tuple(value) if kind in DICTS else len(value))
        if kind is Instance and not self._is_old(value):
            return "items", (value.kind, tuple(value))
        if is_constant(value):
            return "fixed", (kind, repr(value))
        is_local = kind in (Closure, Partial, Method, Iteration, slice)
        if is_local and not self._is_old(value):
            raise Refusal("keeps a function or a slice past the end of a branch or a loop")
        return "fixed", id(value)

    def include(self, value: Any) -> bool:
        if type(value := resolved(value)) is Mixed:
            return any([self.include(x) for x in value.options])  # noqa: C419
        form, key = self._kind(value)
        if is_new := key not in self._options:
            if len(self._options) == _MOST_OPTIONS:
                raise Refusal("gives a variable too many different types")
            self._options[key] = _Option(self, value, form)
        return self._options[key].include(value) or is_new

    def loosen(self) -> None:
        for option in self._options.values():
            option.loosen()

    def _is_known_from(self, moment: int) -> bool:
        return all(
            x.is_known_from(moment) and all(y._is_known_from(moment) for y in x.inner)
            for x in self._options.values()
        )

    def widen(self, other: Slot, moment: int) -> None:
        """Expect the values that another has had. It may rely on nothing after the `moment`."""
        for key, old in other._options.items():
            is_valid = old.is_known_from(moment) and all(
                x._is_known_from(moment) for x in old.inner
            )
            if key not in self._options and is_valid and len(self._options) < _MOST_OPTIONS:
                self._options[key] = new = _Option(self, old.first, old.form)
                new.pattern, new.is_first_only = old.pattern.copy(), False
                if new.memory:
                    new.memory, new.is_merged = Memory(sources=set()), True
                    self.c.memories.append(new.memory)
            if key in self._options:
                self._options[key].widen(old, moment)

    def kinds(self) -> tuple[Hashable, ...]:
        return tuple(self._options)

    def declare(self) -> None:
        self._tag = self.c.builder.variable(0) if len(self._options) > 1 else None
        for option in self._options.values():
            option.declare()

    def write(self, value: Any) -> None:
        keys = list(self._options)
        options = value.options if type(value) is Mixed else (resolved(value),)
        numbers = [keys.index(self._kind(x)[1]) for x in options]
        for own, (number, option) in enumerate(zip(numbers, options, strict=True)):
            write = partial(self._options[keys[number]].write, option)
            is_chosen = number not in numbers[:own] or integers.equal(value.tag, own)
            self.c.either(is_chosen, write, lambda: None)
        if self._tag is not None:
            tag = constant(numbers[0], int64)
            for own, number in enumerate(numbers[1:], 1):
                tag = select(integers.expr(value.tag).eq(own), number, tag)
            self._tag.value = tag

    def read(self) -> Any:
        options = tuple(option.read() for option in self._options.values())
        if self._tag is None:
            return options[0]
        return Mixed(integers.unknown(self._tag.value, 0, len(options) - 1), options)
