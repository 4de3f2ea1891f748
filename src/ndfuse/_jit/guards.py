"""Watching the Python state that a traced function can reach, so that a replay is never stale.

The search starts at the function and its arguments. It follows the globals, closure cells and
attributes whose names appear in the code that it has met, and every item of a container. It enters
the program's own functions and classes, and not those of libraries.
"""

from __future__ import annotations

import pickle
import random
import sys
import threading
from array import array
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from inspect import unwrap
from io import IOBase
from operator import call, eq, is_
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError
from ndfuse._jit.code import is_library, names_in

# Checking this many takes milliseconds, which no replay would win back.
MAX_GUARDS = 100_000

_MISSING: Any = object()
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, np.generic, np.dtype)

# Special methods run without being named. These are left out, since they name every attribute.
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}
_BOOKKEEPING = {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__"}

# Code that uses one of these can get at any attribute.
_REFLECTIVE = {"getattr", "hasattr", "setattr", "vars", "__dict__", "asdict", "astuple"}

# Code that uses one of these may get another value each time, with no state to show for it.
_VOLATILE = {"default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence", "Generator"}
_VOLATILE |= {"urandom", "secrets", "uuid4", "now", "time", "time_ns", "perf_counter", "monotonic"}


def is_same(a: Any, b: Any) -> bool:
    """Whether one may stand for the other: 1 may not for 1.0, nor 0.0 for -0.0."""
    if a is b or type(a) is not type(b) or not isinstance(a, _IMMUTABLE):
        return a is b
    return bool(a == b) if isinstance(a, int | str | bytes) else repr(a) == repr(b)


def _ignore(_: Any) -> None:
    pass


class Guard:
    """One place that held `value`. `read` tells what it holds now, and `restore` puts it back."""

    __slots__ = ("name", "read", "restore", "value")

    def __init__(self, name: str, read: Callable[[], Any], restore: Callable[[Any], Any]) -> None:
        self.name, self.read, self.restore = name, read, restore
        self.value = read()


class Guards:
    """A snapshot of all that a function and its arguments can reach.

    Attributes:
        arrays: Those that are reached other than straight from a place, such as through a tuple.
        buffers: The NumPy arrays, whose elements are compared for each replay.
        is_volatile: The function may read a clock, an iterator or fresh entropy.
    """

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any]) -> None:
        self.places: list[Guard] = []
        self.arrays: list[NDArray] = []
        self.buffers: list[Data] = []
        self.is_volatile = False
        self._home = _package_of(function)
        self._contents: list[Guard] = []
        self._containers: list[tuple[str, Any, Any]] = []
        self._states = [
            _state_of("NumPy's global generator", np.random),
            _state_of("the state of the random module", random),
        ]
        self._names = {"__wrapped__"}
        self._assigned: set[str] = set()
        self._globals: set[str] = set()
        self._seen: dict[Any, Any] = {}
        self._objects: list[tuple[str, Any, set[tuple[str, bool]]]] = []
        self._stack = [("the function", function), *(("an argument", x) for x in arguments)]
        while self._stack:
            while self._stack:
                self._visit(*self._stack.pop())
            for entry in self._objects.copy():
                self._attributes(*entry)
        self.is_volatile |= not _VOLATILE.isdisjoint(self._names | self._globals)
        self.accept([])

    def every_array(self) -> list[NDArray]:
        return self.arrays + [x.value for x in self.places if type(x.value) is NDArray]

    def accept(self, changed: list[Guard]) -> None:
        """Expect from now on what these places hold."""
        for guard in changed:
            guard.value = guard.read()
        self._reads = [guard.read for guard in self.places]
        self._values = [guard.value for guard in self.places]

    def _is_library(self, module: str | None) -> bool:
        return is_library(module, self._home)

    def _watch(
        self, name: str, read: Callable[[], Any], restore: Callable[[Any], Any] = _ignore
    ) -> None:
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

        if (id(mapping), key) not in self._seen:
            self._seen[id(mapping), key] = mapping
            read = partial(mapping.get, key, _MISSING)
            self._watch(name, read, restore if isinstance(mapping, dict) else _ignore)

    def _attribute(self, name: str, owner: Any, attribute: str, holder: Any = None) -> None:
        """`holder` is the `__dict__` of a class, whose attributes must not be bound as it reads."""

        def restore(value: Any) -> None:
            delattr(owner, attribute) if value is _MISSING else setattr(owner, attribute, value)

        read = partial(getattr, owner) if holder is None else holder.get
        self._watch(name, partial(read, attribute, _MISSING), restore)

    def _visit(self, name: str, value: Any) -> None:
        if type(value) is NDArray:
            self.arrays.append(value)
        if id(value) in self._seen or isinstance(value, (*_IMMUTABLE, NDArray)):
            return
        if getattr(type(value), "_traced_state", None) == ():
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType):
            self._stack += [("self", value.__self__), (name, value.__func__)]
        elif isinstance(value, partial):
            self._stack += [(name, x) for x in (value.func, value.args, value.keywords)]
        elif isinstance(value, property):
            self._stack += [(name, value.fget), (name, value.fset)]
        elif isinstance(value, staticmethod | classmethod):
            self._stack.append((name, value.__func__))
        elif isinstance(value, np.ndarray):
            self._buffer(name, np.asarray(value))
        elif isinstance(value, bytearray | array | memoryview):
            self._contents.append(Guard(name, partial(bytes, value), _ignore))
        elif isinstance(value, random.SystemRandom):
            self.is_volatile = True
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._states.append(_state_of(name, value))
        elif isinstance(value, ContextVar):
            self._watch(name, partial(value.get, _MISSING))
        elif not isinstance(value, ModuleType | type):
            self._items(name, value)
            self.is_volatile |= isinstance(value, Iterator) and not isinstance(value, IOBase)
            if type(value) not in (tuple, list, dict, object, type(None)):
                self._objects.append((name, value, set()))
        elif not self._is_library(_module_of(value)):
            self._objects.append((name, value, set()))

    def _buffer(self, name: str, data: Data) -> None:
        def restore(contents: bytes) -> None:
            if data.flags.writeable and not data.dtype.hasobject:
                data[...] = np.frombuffer(contents, data.dtype).reshape(data.shape)

        self.buffers.append(data)
        self._contents.append(Guard(name, data.tobytes, restore))

    def _items(self, name: str, value: Any) -> None:
        if isinstance(value, list | dict | set | deque):
            self._containers.append((name, value, list(_pairs_or_items(value))))
        if isinstance(value, tuple | frozenset):
            self._stack += [(f"{name}[{n}]", item) for n, item in enumerate(value)]
        elif isinstance(value, set):
            self._watch(name, partial(eq, value, frozenset(value)))
        elif isinstance(value, list | deque):
            self._watch(f"the length of {name}", value.__len__)
            for n in range(len(value)):
                self._watch(f"{name}[{n}]", partial(value.__getitem__, n))
        elif isinstance(value, dict | MappingProxyType):
            keys = tuple(value)
            self._watch(f"the keys of {name}", lambda: tuple(value) == keys)
            for key in keys:
                self._entry(f"{name}[{key!r}]", value, key)
        elif isinstance(value, UserDict | UserList | ChainMap):
            self._attribute(name, value, "maps" if isinstance(value, ChainMap) else "data")
        elif isinstance(value, BuiltinMethodType):
            # A method of a built-in type, such as `log.append` or `options.get`.
            self._stack.append((name, value.__self__))
            self._globals.add(value.__name__)

    def _function(self, function: FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        is_own = not self._is_library(function.__globals__.get("__name__"))
        for name, cell in cells:
            with suppress(ValueError):  # The cell is empty.
                if is_own:
                    self._attribute(name, cell, "cell_contents")
                elif callable(cell.cell_contents):
                    self._stack.append((name, cell.cell_contents))
        if not is_own:
            self._stack.append((function.__name__, getattr(function, "__wrapped__", None)))
            return
        names, scope = names_in(function.__code__), function.__globals__
        self._names |= names.attributes | names.assigned_attributes
        self._assigned |= names.assigned_attributes
        self._globals |= names.read | names.imported
        read = names.read | names.attributes if "globals" in names.read else names.read
        for name in sorted(read & scope.keys() | names.assigned):
            self._entry(name, scope, name)
        self._stack += [(name, sys.modules.get(name)) for name in sorted(names.imported)]
        self._stack += [("a default", x) for x in (function.__defaults__, function.__kwdefaults__)]
        self._objects.append((function.__name__, function, set()))

    def _attributes(self, name: str, owner: Any, done: set[tuple[str, bool]]) -> None:
        """Watch those of an object's attributes that have been named since it was last met."""
        is_class = isinstance(owner, type)
        lineage = owner.__mro__ if is_class else type(owner).__mro__
        classes = [kind for kind in lineage if not self._is_library(kind.__module__)]
        own = None if is_class else getattr(owner, "__dict__", None)
        is_record = bool(classes) or isinstance(owner, SimpleNamespace)
        is_reflective = not _REFLECTIVE.isdisjoint(self._names | self._globals)
        if is_record and is_reflective and own is not None and id(own) not in self._seen:
            self._stack.append((f"vars({name})", own))
        special = {x for kind in classes for x, y in vars(kind).items() if _is_special(x, y)}
        special -= _BOOKKEEPING if is_class else _BOOKKEEPING | _CONSTRUCTORS
        # Of ndfuse's own classes, those that keep state say where.
        wanted = self._names.union(special, getattr(type(owner), "_traced_state", ()))
        if is_record and is_reflective:
            wanted.update(x for kind in classes for x, y in vars(kind).items() if _is_slot(y))
        for attribute in sorted(wanted - {"__dict__", "__class__"}):
            is_assigned = attribute in self._assigned and (is_record or type(owner) is ModuleType)
            if (attribute, is_assigned) in done:
                continue
            done.add((attribute, is_assigned))
            path = f"{name}.{attribute}"
            is_inherited = any(attribute in vars(kind) for kind in classes)
            is_own = own is not None and (attribute in own or is_inherited or is_assigned)
            if (not is_class and any(_is_slot(vars(x).get(attribute)) for x in lineage)) or (
                is_own and isinstance(owner, threading.local) and not is_inherited
            ):
                self._attribute(path, owner, attribute)
                continue
            if is_own:
                self._entry(path, own, attribute)
            for kind in classes if is_inherited or (is_class and is_assigned) else ():
                if (id(kind), attribute) not in self._seen:
                    self._seen[id(kind), attribute] = kind
                    self._attribute(path, kind, attribute, vars(kind))

    def changed(self) -> list[Guard] | None:
        """Return the places that hold something else now, or None if more than that has changed."""
        for guard in self._contents:
            if guard.read() != guard.value:
                return None
        try:
            if all(map(is_, map(call, self._reads), self._values)):
                return []
            return [guard for guard in self.places if not is_same(guard.read(), guard.value)]
        except (IndexError, ValueError):  # A list has shrunk, or a cell has been emptied.
            return None

    def undo(self) -> list[str]:
        """Put back what has changed since the snapshot, and return its names."""
        found = []
        for name, container, before in self._containers:
            if len(container) != len(before) or not _holds(container, before):
                found.append(name)
                container.clear()
                add = container.extend if isinstance(container, list | deque) else container.update
                add(dict(before) if isinstance(container, dict) else before)
        for guard in self.places + self._contents + self._states:
            if not is_same(guard.read(), guard.value):
                found.append(guard.name)
                guard.restore(guard.value)
        self._containers, self._states, self._seen, self._objects = [], [], {}, []
        return found


def _pairs_or_items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else container


def _holds(container: Any, before: list[Any]) -> bool:
    """The values of a dict have guards of their own, which can name the entry."""
    if isinstance(container, dict):
        return list(container) == [key for key, _ in before]
    if isinstance(container, set):
        return container.issuperset(before)
    return all(map(is_same, container, before))


def _is_special(name: str, value: Any) -> bool:
    return name.startswith("__") and isinstance(value, FunctionType | staticmethod)


def _is_slot(value: Any) -> bool:
    """The members of built-in types are left out: some make a new object each time."""
    return isinstance(value, MemberDescriptorType) and "__slots__" in vars(value.__objclass__)


def _module_of(value: Any) -> str | None:
    return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)


def _package_of(function: Any) -> str:
    while isinstance(function := unwrap(function), partial):
        function = function.func
    return (_module_of(function) or "").partition(".")[0]


def _state_of(name: str, generator: Any) -> Guard:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        read, write = partial(getattr, bits, "state"), partial(setattr, bits, "state")
    elif hasattr(generator, "get_state"):
        read, write = partial(generator.get_state, legacy=False), generator.set_state
    else:
        read, write = generator.getstate, generator.setstate
    return Guard(name, lambda: pickle.dumps(read()), lambda state: write(pickle.loads(state)))
