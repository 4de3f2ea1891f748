"""Saving and restoring, in place, all that a region could change.

Nothing is replaced by a copy, so views still overlap and each object keeps its identity.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from operator import is_
from types import BuiltinFunctionType, CellType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ndfuse._jit.evaluation.state import contents
from ndfuse._jit.evaluation.values import NUMBERS, UNBOUND

_HEAP_TYPE = 1 << 9
_CONTAINERS = list, tuple, dict
_CONTENTS = "cell_contents"


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _slots(kind: type) -> dict[str, Any]:
    bases = (x for x in kind.__mro__ if "__slots__" in vars(x))
    return {
        x: y for base in bases for x, y in vars(base).items() if type(y) is MemberDescriptorType
    }


def attributes(value: Any) -> dict[str, Any] | None:
    """Return an object's attributes, without running its code. It is None for other values."""
    kind = type(value)
    if issubclass(kind, type | ModuleType | np.ndarray):
        return None
    if not kind.__flags__ & _HEAP_TYPE and kind.__name__ != "SimpleNamespace":
        return None
    found = dict(object.__getattribute__(value, "__dict__")) if kind.__dictoffset__ else {}
    for name, slot in _slots(kind).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    return found


class Holder:
    """Something that can change. `read` returns what it holds now, and `write` puts that back."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.name = owner, ""

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, held: Any) -> None:
        raise NotImplementedError

    def is_same(self, a: Any, b: Any) -> bool:
        return list(a) == list(b) and all(map(is_, a.values(), b.values()))

    def parts(self, held: Any) -> Iterable[tuple[str, Any]]:
        """Name each of the things that it holds."""
        return ((self.part(key), x) for key, x in held.items())

    def part(self, key: Any) -> str:
        return f"{self.name}.{key}"


class _Array(Holder):
    def read(self) -> Any:
        return self.owner.copy()

    def write(self, held: Any) -> None:
        self.owner[...] = held

    def is_same(self, a: Any, b: Any) -> bool:
        return bool(a.tobytes() == b.tobytes())

    def parts(self, held: Any) -> Iterable[tuple[str, Any]]:
        return ()


class _List(Holder):
    def read(self) -> Any:
        return self.owner.copy()

    def write(self, held: Any) -> None:
        self.owner[:] = held

    def is_same(self, a: Any, b: Any) -> bool:
        return len(a) == len(b) and all(map(is_, a, b))

    def parts(self, held: Any) -> Iterable[tuple[str, Any]]:
        return ((f"{self.name}[...]", x) for x in held)


class _Dict(Holder):
    def read(self) -> Any:
        return dict(self.owner.items())

    def write(self, held: Any) -> None:
        for key in self.owner.keys() - held.keys():
            del self.owner[key]
        if list(self.owner) != list(held)[: len(self.owner)]:
            self.owner.clear()
        for key, value in held.items():
            self.owner[key] = value

    def part(self, key: Any) -> str:
        return str(key) if _is_namespace(self.owner) else f"{self.name}[{key!r:.20}]"


class _Object(Holder):
    def read(self) -> Any:
        return attributes(self.owner)

    def write(self, held: Any) -> None:
        slots, now = _slots(type(self.owner)), self.read()
        for name in slots.keys() & held.keys():
            slots[name].__set__(self.owner, held[name])
        for name in (slots.keys() & now.keys()) - held.keys():
            slots[name].__delete__(self.owner)
        if type(self.owner).__dictoffset__:
            own = _Dict(object.__getattribute__(self.owner, "__dict__"))
            own.write({x: y for x, y in held.items() if x not in slots})


class _Cell(Holder):
    def read(self) -> Any:
        return {_CONTENTS: contents(self.owner)}

    def write(self, held: Any) -> None:
        self.owner.cell_contents = held[_CONTENTS]
        if held[_CONTENTS] is UNBOUND:
            del self.owner.cell_contents

    def part(self, key: Any) -> str:
        return self.name


class Stream(Holder):
    """A random generator. A `RandomState` keeps a spare normal number beside its bits."""

    def read(self) -> Any:
        if _is_a(self.owner, "numpy.random", "RandomState"):
            return self.owner.get_state(legacy=False)
        return self.owner.getstate() if _is_a(self.owner, "random", "Random") else self.owner.state

    def write(self, held: Any) -> None:
        if _is_a(self.owner, "numpy.random", "RandomState"):
            self.owner.set_state(held)
        elif _is_a(self.owner, "random", "Random"):
            self.owner.setstate(held)
        else:
            self.owner.state = held

    def is_same(self, a: Any, b: Any) -> bool:
        if type(a) is dict:
            return all(self.is_same(x, b[key]) for key, x in a.items())
        return bool(np.all(a == b))

    def parts(self, held: Any) -> Iterable[tuple[str, Any]]:
        return ()


def _is_namespace(value: Any) -> bool:
    return type(value) is dict and "__name__" in value and "__spec__" in value


def _holder(value: Any) -> Holder | None:
    kind = type(value)
    if kind is np.ndarray:
        return _Array(value) if value.flags.writeable and not value.dtype.hasobject else None
    if kind is list or kind is CellType:
        return _List(value) if kind is list else _Cell(value)
    if issubclass(kind, dict):
        return _Dict(value) if kind.__module__ in ("builtins", "collections") else None
    streams = (
        ("numpy.random", "RandomState"),
        ("numpy.random", "BitGenerator"),
        ("random", "Random"),
    )
    if any(_is_a(value, *x) for x in streams):
        return None if _is_a(value, "random", "SystemRandom") else Stream(value)
    return None if attributes(value) is None else _Object(value)


def _reached(readings: Iterable[Any]) -> Iterator[Any]:
    """Yield what the guards read, and all that the containers among those hold."""
    seen, waiting = set[int](), [(x, False) for x in readings]
    while waiting:
        value, is_nested = waiting.pop()
        if (kind := type(value)) in NUMBERS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if kind in (MethodType, BuiltinFunctionType):
            waiting.append((value.__self__, False))
        elif _is_a(value, "numpy.random", "Generator"):
            waiting.append((value.bit_generator, False))
        elif issubclass(kind, _CONTAINERS) and not _is_namespace(value):
            base: Any = next(x for x in _CONTAINERS if issubclass(kind, x))
            items = dict.values(value) if base is dict else base.__iter__(value)
            waiting += ((x, True) for x in items if type(x) not in NUMBERS)
        elif is_nested:
            inner = (attributes(value) or {}).values()
            waiting += ((x, True) for x in inner if type(x) in (*_CONTAINERS, np.ndarray))


class Holders:
    """All that one execution could change. A *state* has what each of them holds, in order."""

    def __init__(self, readings: Iterable[Any]) -> None:
        self.all = [x for x in map(_holder, _reached(readings)) if x is not None]

    def state(self) -> list[Any]:
        return [x.read() for x in self.all]

    def restore(self, state: list[Any]) -> None:
        for holder, held in zip(self.all, state, strict=True):
            if not holder.is_same(holder.read(), held):
                holder.write(held)

    def are_same(self, a: list[Any], b: list[Any]) -> bool:
        return all(x.is_same(y, z) for x, y, z in zip(self.all, a, b, strict=True))

    def name(self, variables: Iterable[tuple[str, Any]], state: list[Any]) -> None:
        """Name each holder by the shortest way to it from a variable, or else from a global."""
        unnamed = {id(x.owner): (x, y) for x, y in zip(self.all, state, strict=True)}
        waiting = deque([*variables, *(("", x.owner) for x in self.all if _is_namespace(x.owner))])
        while waiting:
            name, value = waiting.popleft()
            if id(value) in unnamed:
                holder, held = unnamed.pop(id(value))
                holder.name = name
                waiting += (x for x in holder.parts(held) if type(x[1]) not in NUMBERS)
            elif type(value) is tuple:
                waiting += ((f"{name}[{n}]", x) for n, x in enumerate(value))
        for holder, _ in unnamed.values():
            holder.name = f"<{type(holder.owner).__name__}>"
