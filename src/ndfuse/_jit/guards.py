"""Watching the Python state that a traced function can reach, so that a replay is never stale.

The search starts at the function and its arguments. It follows the globals, closure cells and
attributes whose names appear in the code that it has met, and every item of lists and dicts. It
enters the program's own functions and classes, and not those of installed packages.
"""

from __future__ import annotations

import pickle
import random
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import call, is_
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.errors import TracingError
from ndfuse._random.stream import Stream

MAX_GUARDS = 100_000

_MISSING: Any = object()
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# Python calls these without the code naming them.
_IMPLICIT = frozenset(("__call__", "__getitem__", "__iter__", "__wrapped__"))


@cache
def _is_installed(module_name: str | None) -> bool:
    """Whether a module is a library's. Of ndfuse's own, those that keep state are searched too."""
    name = module_name or ""
    if name.partition(".")[0] == "ndfuse":
        return not name.startswith(("ndfuse._optim", "ndfuse._bench"))
    path = getattr(sys.modules.get(name), "__file__", None)
    return name in sys.builtin_module_names or bool(path and path.startswith(_INSTALLED))


def _names(code: CodeType) -> set[str]:
    found = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found |= _names(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            found.add(constant)
    return found


def is_same(a: Any, b: Any) -> bool:
    """Whether one may stand for the other: 1 may not for 1.0, nor 0.0 for -0.0."""
    return a is b or (type(a) is type(b) and isinstance(a, _IMMUTABLE) and repr(a) == repr(b))


class Guard:
    """One place that held `value`. `read` tells what it holds now, and `restore` puts it back."""

    __slots__ = ("name", "read", "restore", "value")

    def __init__(self, name: str, read: Callable[[], Any], restore: Callable[[Any], Any]) -> None:
        self.name, self.read, self.restore = name, read, restore
        self.value = read()


class Guards:
    """A snapshot of all that a function and its arguments can reach."""

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        self.places: list[Guard] = []
        # Arrays that are reached other than straight from a place, such as through a tuple.
        self.arrays: list[NDArray] = []
        self._containers: list[tuple[str, Any, Any]] = []
        self._buffers: list[tuple[str, np.ndarray[Any, Any], bytes]] = []
        self._generators: list[tuple[str, Any]] = [("NumPy's global generator", np.random)]
        self._generators.append(("the random module", random))
        self._names = set(_IMPLICIT)
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[str, Any, set[str]]] = []
        self._stack = [("the function", function), *(("an argument", x) for x in arguments)]
        while self._stack:
            while self._stack:
                self._visit(*self._stack.pop())
            for entry in self._objects.copy():
                self._attributes(*entry)
        self._states = [_state(generator) for _, generator in self._generators]
        self.accept([])

    def accept(self, changed: list[Guard]) -> None:
        """Expect from now on what these places hold."""
        for guard in changed:
            guard.value = guard.read()
        self._reads = [guard.read for guard in self.places]
        self._values = [guard.value for guard in self.places]

    def _watch(self, name: str, read: Callable[[], Any], restore: Callable[[Any], Any]) -> None:
        if len(self.places) >= MAX_GUARDS:
            raise TracingError(
                f"nd.jit: the function can reach over {MAX_GUARDS:,} Python values, through "
                f"{name}; pass what it needs as arguments"
            )
        self.places.append(guard := Guard(name, read, restore))
        if type(guard.value) is not NDArray:
            self._stack.append((name, guard.value))

    def _entry(self, name: str, mapping: Any, key: Any) -> None:
        def restore(value: Any) -> None:
            mapping.pop(key) if value is _MISSING else mapping.__setitem__(key, value)

        self._watch(name, partial(mapping.get, key, _MISSING), restore)

    def _attribute(self, name: str, owner: Any, attribute: str) -> None:
        self._watch(
            name, partial(getattr, owner, attribute, _MISSING), partial(setattr, owner, attribute)
        )

    def _visit(self, name: str, value: Any) -> None:
        if type(value) is NDArray:
            self.arrays.append(value)
        if id(value) in self._seen or isinstance(value, (*_IMMUTABLE, NDArray, Stream)):
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._stack += [("self", value.__self__), (name, value.__func__)]
        elif isinstance(value, partial):
            self._stack += [(name, x) for x in (value.func, value.args, value.keywords)]
        elif isinstance(value, property | staticmethod | classmethod):
            self._stack.append(
                (name, value.fget if isinstance(value, property) else value.__func__)
            )
        elif isinstance(value, np.ndarray):
            self._buffers.append((name, value, value.tobytes()))
        elif isinstance(value, _GENERATORS):
            self._generators.append((name, value))
        elif isinstance(value, tuple):
            self._stack += [(f"{name}[{n}]", item) for n, item in enumerate(value)]
        elif isinstance(value, list | dict | set):
            self._containers.append((name, value, value.copy()))
            self._watch(f"the length of {name}", value.__len__, lambda _: None)
            for key in value if isinstance(value, dict) else ():
                self._entry(f"{name}[{key!r}]", value, key)
            if isinstance(value, list):
                for n in range(len(value)):
                    self._watch(f"{name}[{n}]", partial(value.__getitem__, n), lambda _: None)
        elif not isinstance(value, ModuleType | type) or not _is_installed(
            value.__name__ if isinstance(value, ModuleType) else value.__module__
        ):
            self._objects.append((name, value, set()))

    def _function(self, function: FunctionType) -> None:
        if hasattr(function, "__wrapped__"):
            self._stack.append((function.__name__, function.__wrapped__))
        if _is_installed(function.__module__) and not hasattr(function, "__wrapped__"):
            return
        code = function.__code__
        if not _is_installed(function.__globals__.get("__name__")):
            names = _names(code)
            self._names |= names
            for name in sorted(names & function.__globals__.keys()):
                self._entry(name, function.__globals__, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if _is_filled(cell):
                self._attribute(name, cell, "cell_contents")
        self._stack += [
            ("a default", function.__defaults__),
            ("a default", function.__kwdefaults__),
        ]

    def _attributes(self, name: str, owner: Any, done: set[str]) -> None:
        own = getattr(owner, "__dict__", {})
        lineage = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        classes = [kind for kind in lineage if not _is_installed(kind.__module__)]
        for attribute in sorted(self._names - done):
            done.add(attribute)
            path = f"{name}.{attribute}"
            inherited = next(
                (vars(x)[attribute] for x in classes if attribute in vars(x)), _MISSING
            )
            if attribute in own and isinstance(own, dict):
                self._entry(path, own, attribute)
            elif inherited is _MISSING:
                continue
            elif hasattr(inherited, "__get__") and not isinstance(inherited, MemberDescriptorType):
                self._stack.append((path, inherited))
            else:
                self._attribute(path, owner, attribute)

    def changed(self) -> list[Guard] | None:
        """Return the places that hold something else now, or None if more than that has changed."""
        try:
            values = list(map(call, self._reads))
        except IndexError:
            return None
        for _, array, contents in self._buffers:
            if array.tobytes() != contents:
                return None
        if all(map(is_, values, self._values)):
            return []
        pairs = zip(self.places, values, strict=True)
        return [guard for guard, value in pairs if not is_same(value, guard.value)]

    def undo(self) -> list[str]:
        """Put back what has changed since the snapshot, as far as can be, and return its names."""
        found = []
        for name, container, before in self._containers:
            if len(container) != len(before) or not all(map(is_, container, before)):
                found.append(name)
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(before)
        for guard in self.places:
            if not is_same(guard.read(), guard.value):
                found.append(guard.name)
                guard.restore(guard.value)
        found += [name for name, array, contents in self._buffers if array.tobytes() != contents]
        states = zip(self._generators, self._states, strict=True)
        self._containers = []
        return found + [name for (name, generator), state in states if _state(generator) != state]


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    read = generator.get_state if hasattr(generator, "get_state") else generator.getstate
    return pickle.dumps(read())
