"""Watching the Python state that a traced function can reach, so that a replay is never stale.

The search starts at the function and its arguments. It follows the globals, closure cells and
attributes whose names appear in the code seen so far, and every item of a container. It descends
into the user's functions and classes. It does not descend into libraries, whose data it compares as
a whole.
"""

from __future__ import annotations

import os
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
    CodeType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from weakref import ProxyTypes, ReferenceType

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError
from ndfuse._jit import code as source
from ndfuse._jit.foreign import environment_check, fingerprint, holds_data, package_of
from ndfuse._jit.readings import (
    IMMUTABLE,
    Guard,
    frame_of,
    holds,
    is_same,
    pairs_or_items,
    progress,
    state_of,
)

# Checking this many guards takes milliseconds, more than any replay would save.
MAX_GUARDS = 100_000

_MISSING: Any = object()

# Constructors mention every attribute, but have already run for an instance, so they are skipped.
_CONSTRUCTORS = {"__init__", "__post_init__", "__new__"}

# Code that uses one of these can get at any attribute.
_REFLECTIVE = {"getattr", "hasattr", "setattr", "vars", "__dict__", "asdict", "astuple"}

# Code that uses one of these may get a different value on each call, with no state to guard.
_VOLATILE = {"default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence", "Generator"}
_VOLATILE |= {"urandom", "secrets", "uuid4", "now", "time", "time_ns", "perf_counter", "monotonic"}

# Code that uses one of _SUSPECT, or a library outside _PLAIN_PACKAGES, may have inputs that only a
# `Probe` can detect.
_SUSPECT = {"open", "input", "eval", "exec", "globals", "attrgetter", "flags", *source.LABELS}
_SUSPECT |= {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "NDList"}
_SUSPECT |= _REFLECTIVE
_PLAIN_PACKAGES = {"ndfuse", "numpy", "math", "builtins", "functools", "itertools", "collections"}

# These packages' attributes are assumed constant, which saves most functions a guard for each.
_FIXED_PACKAGES = {"ndfuse", "numpy", "math", "builtins"}


def _ignore(_: Any) -> None:
    pass


class Guards:
    """A snapshot of all that a function and its arguments can reach.

    Attributes:
        arrays: The arrays that no guard holds directly, such as those inside a tuple.
        buffers: The NumPy arrays, whose elements are compared for each replay.
        is_volatile: It may read a clock, an iterator, entropy or a library's own state.
        is_suspect: It may do something that the search cannot follow.
        is_spent: It changed a library's state, so its trace cannot be reused.
        compares: It may ask whether an argument is one of the arrays that it reaches.
        codes: The program's own code that the search has read, by identity.

    Args:
        also: Code that the function is known to run, each with its globals.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Iterable[Any],
        also: Iterable[tuple[CodeType, dict[str, Any]]] = (),
    ) -> None:
        self.places: list[Guard] = []
        self.arrays: list[NDArray] = []
        self.buffers: list[Data] = []
        self.is_volatile = self.is_suspect = self.is_spent = False
        self.codes: dict[int, CodeType] = {}
        self._habits: set[str] = set()
        self._foreign: list[Guard] = []
        self._iterators: list[tuple[Any, Guard]] = []
        self._libraries: list[tuple[str, Any, set[str]]] = []
        self._kept: list[Any] = []
        self._home = _package_of(function)
        self._contents: list[Guard] = []
        self._containers: list[tuple[str, Any, Any]] = []
        self._states = [
            state_of("NumPy's global generator", np.random),
            state_of("the state of the random module", random),
        ]
        self._names = {"__wrapped__"}
        self._assigned: set[str] = set()
        self._globals: set[str] = set()
        self._seen: dict[Any, Any] = {}
        self._objects: list[tuple[str, Any, set[tuple[str, bool]]]] = []
        self._stack = [("the function", function), *(("an argument", x) for x in arguments)]
        for code, scope in also:
            self._code(code, scope)
        while self._stack:
            while self._stack:
                self._visit(*self._stack.pop())
            for entry in self._objects.copy():
                self._attributes(*entry)
            for library in self._libraries:
                self._library_attributes(*library)
        if source.CATCHES in self._habits:
            self._absences()
        self.is_volatile |= not _VOLATILE.isdisjoint(self._names | self._globals)
        self.is_suspect |= self.is_volatile or not _SUSPECT.isdisjoint(self._names | self._globals)
        self.compares = source.COMPARES in self._habits
        self.accept([])

    def every_array(self) -> list[NDArray]:
        return self.arrays + [x.value for x in self.places if type(x.value) is NDArray]

    def accept(self, changed: list[Guard]) -> None:
        """Accept the current values of these guards as the expected ones."""
        for guard in changed:
            guard.value = guard.read()
        self._reads = [guard.read for guard in self.places]
        self._values = [guard.value for guard in self.places]
        self._identities = set(map(id, self.every_array())) if self.compares else set()

    def reaches(self, arrays: Iterable[Any]) -> bool:
        """Whether the function can also reach one of these arrays itself. Needs `compares`."""
        return not self._identities.isdisjoint(map(id, arrays))

    def is_library(self, module: str | None) -> bool:
        return source.is_library(module, self._home)

    def watch_label(self, owner: Any, x: NDArray, label: str) -> None:
        """Guard a property that the function read from an array. The array can't be swapped now."""
        self.arrays.append(x)
        self._compare(label, partial(getattr, owner, label))

    def advanced(self, calls_next: bool) -> str | None:
        """Return the name of an iterator that the function has advanced, or may have."""
        for iterator, guard in self._iterators:
            is_opaque = guard.value is None and not isinstance(iterator, GeneratorType)
            if (is_opaque and calls_next) or guard.read() != guard.value:
                return guard.name
        return None

    def generator_in(self, frame: Any) -> str | None:
        """Return the name of the generator from outside that this frame belongs to, if any."""
        return next((y.name for x, y in self._iterators if frame_of(x) is frame), None)

    def _compare(self, name: str, read: Callable[[], Any]) -> None:
        """Watch something that the function may change. A change only causes another trace."""
        self._foreign.append(Guard(name, read, _ignore))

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
        """For a class, `holder` is its `__dict__`, which is read without invoking descriptors."""

        def restore(value: Any) -> None:
            delattr(owner, attribute) if value is _MISSING else setattr(owner, attribute, value)

        read = partial(getattr, owner) if holder is None else holder.get
        self._watch(name, partial(read, attribute, _MISSING), restore)

    def _visit(self, name: str, value: Any) -> None:
        if type(value) is NDArray:
            self.arrays.append(value)
        if id(value) in self._seen or isinstance(value, (*IMMUTABLE, NDArray)):
            return
        if getattr(type(value), "_traced_state", None) == () or type(value) is CodeType:
            return
        self._seen[id(value)] = value
        if type(value) in ProxyTypes:
            with suppress(ReferenceError, AttributeError):
                self._stack.append((name, value.__repr__.__self__))
        elif value is os.environ or value is os.getenv:
            self._compare("os.environ", environment_check())
        elif isinstance(value, FunctionType):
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
            self._states.append(state_of(name, value))
        elif isinstance(value, ContextVar):
            self._watch(name, partial(value.get, _MISSING))
        elif isinstance(value, ReferenceType):
            self._compare(name, lambda: value() is None)
            self._stack.append((name, value()))
        elif not isinstance(value, ModuleType | type):
            self._object(name, value)
        elif not self.is_library(module := _module_of(value)):
            self._objects.append((name, value, set()))
        elif package_of(module) not in _FIXED_PACKAGES:
            self._note_library(module)
            self._libraries.append((name, value, set()))

    def _note_library(self, module: str | None) -> None:
        package = package_of(module)
        if package not in _PLAIN_PACKAGES:
            self.is_suspect = True
            # An installed package may have a hidden random generator or counter.
            self.is_volatile |= package not in sys.stdlib_module_names

    def _object(self, name: str, value: Any) -> None:
        kind = type(value)
        is_open = self._items(name, value)
        if isinstance(value, Iterator) and self.is_library(kind.__module__):
            self._iterators.append((value, Guard(name, partial(progress, value), _ignore)))
        self.is_volatile |= isinstance(value, Iterator) and not isinstance(value, IOBase)
        if kind in (tuple, list, dict, object, type(None)):
            return
        self._objects.append((name, value, set()))
        libraries = [x for x in kind.__mro__ if self.is_library(x.__module__)]
        for library in libraries:
            self._note_library(library.__module__)
        if not is_open and libraries[0] is kind and holds_data(value):
            self._whole(name, value)

    def _whole(self, name: str, value: Any) -> None:
        """Compare a library's object as a whole, and search the user objects inside it."""
        met: list[Any] = []
        if fingerprint(value, self.is_library, met) is not None:
            is_library = self.is_library
            self._compare(name, lambda: fingerprint(value, is_library, []))
            self._kept += met
            self._stack += [(name, x) for x in met if not self._is_library_code(x)]

    def _is_library_code(self, value: Any) -> bool:
        is_code = isinstance(value, type | ModuleType | FunctionType)
        return is_code and self.is_library(_module_of(value))

    def _library_attributes(self, name: str, owner: Any, done: set[str]) -> None:
        """Watch the attributes of a library's module or class named since the last visit."""
        scope = vars(owner)
        for attribute in sorted(self._names.intersection(scope) - done):
            done.add(attribute)
            path, value = f"{name}.{attribute}", scope[attribute]
            if attribute.startswith("__"):
                continue
            self._compare(path, partial(scope.get, attribute))
            if value is os.environ or value is os.getenv or isinstance(value, ModuleType | NDArray):
                self._stack.append((path, value))
            elif isinstance(value, IMMUTABLE) or callable(value):
                if not self.is_library(_module_of(value) or "builtins"):
                    self._stack.append((path, value))
            elif holds_data(value):
                self._whole(path, value)

    def _absences(self) -> None:
        """Guard that missing attributes stay missing: the function may catch AttributeError."""
        for name, owner, _ in self._objects:
            lineage = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
            holders = [x for x in lineage if not self.is_library(x.__module__)]
            is_record = bool(holders) or isinstance(owner, SimpleNamespace | ModuleType)
            for holder in (owner, *holders) if is_record else ():
                scope = getattr(holder, "__dict__", None)
                if scope is not None and (id(holder), None) not in self._seen:
                    self._seen[id(holder), None] = holder
                    self._compare(
                        name, partial(frozenset(self._names - {*scope}).isdisjoint, scope)
                    )

    def _buffer(self, name: str, data: Data) -> None:
        def restore(contents: bytes) -> None:
            if data.flags.writeable and not data.dtype.hasobject:
                data[...] = np.frombuffer(contents, data.dtype).reshape(data.shape)

        self.buffers.append(data)
        self._contents.append(Guard(name, data.tobytes, restore))

    def _items(self, name: str, value: Any) -> bool:
        """Watch a container's items. Return whether it is a recognised kind of container."""
        if isinstance(value, list | dict | set | deque):
            self._containers.append((name, value, list(pairs_or_items(value))))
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
        else:
            return False
        return True

    def _function(self, function: FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        is_own = not self.is_library(function.__globals__.get("__name__"))
        for name, cell in cells:
            with suppress(ValueError):  # The cell is empty.
                if is_own:
                    self._attribute(name, cell, "cell_contents")
                elif callable(cell.cell_contents):
                    self._stack.append((name, cell.cell_contents))
        if not is_own:
            self._note_library(function.__module__)
            self._globals.add(function.__name__)
            self._stack.append((function.__name__, getattr(function, "__wrapped__", None)))
            return
        self._code(function.__code__, function.__globals__)
        # A module reloader replaces these. Absent defaults need no guard: no call relied on them.
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, attribute):
                self._attribute(f"{function.__name__}.{attribute}", function, attribute)
        self._objects.append((function.__name__, function, set()))

    def _code(self, code: CodeType, scope: dict[str, Any]) -> None:
        names = source.names_in(code)
        self.codes |= {id(x): x for x in source.codes_in(code)}
        self._habits |= names.habits
        self._names |= names.attributes | names.assigned_attributes
        self._assigned |= names.assigned_attributes
        self._globals |= names.read | names.imported
        read = names.read | names.attributes if "globals" in names.read else names.read
        if source.COMPUTES_GLOBALS in names.habits:
            read |= set(filter(_is_public, scope))
        # A name that is not among the globals is a built-in, which a new global would hide.
        for name in sorted(read | names.assigned):
            self._entry(name, scope, name)
        self._stack += [(name, sys.modules.get(name)) for name in sorted(names.imported)]

    def _attributes(self, name: str, owner: Any, done: set[tuple[str, bool]]) -> None:
        """Watch the attributes of an object that have been named since the last visit."""
        is_class = isinstance(owner, type)
        lineage = owner.__mro__ if is_class else type(owner).__mro__
        classes = [kind for kind in lineage if not self.is_library(kind.__module__)]
        own = None if is_class else getattr(owner, "__dict__", None)
        is_record = bool(classes) or isinstance(owner, SimpleNamespace)
        is_reflective = not _REFLECTIVE.isdisjoint(self._names | self._globals)
        if is_record and is_reflective and own is not None and id(own) not in self._seen:
            self._stack.append((f"vars({name})", own))
        special = {x for kind in classes for x, y in vars(kind).items() if _is_special(x, y)}
        special -= source.BOOKKEEPING if is_class else source.BOOKKEEPING | _CONSTRUCTORS
        # ndfuse's own stateful classes list their state in `_traced_state`.
        wanted = self._names.union(special, getattr(type(owner), "_traced_state", ()))
        if is_record and is_reflective:
            wanted.update(x for kind in classes for x, y in vars(kind).items() if _is_slot(y))
        if source.COMPUTES_ATTRIBUTES in self._habits:
            # Functions and classes are left out, since the probe finds those that run.
            for holder in (owner,) if isinstance(owner, ModuleType) else classes:
                wanted.update(x for x, y in vars(holder).items() if _is_public(x) and _is_datum(y))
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

    def _has_foreign_change(self) -> bool:
        return self.is_spent or not all(is_same(x.read(), x.value) for x in self._foreign)

    def changed(self) -> list[Guard] | None:
        """Return the guards whose values were replaced, or None if anything else has changed."""
        for guard in self._contents:
            if guard.read() != guard.value:
                return None
        try:
            if self._foreign and self._has_foreign_change():
                return None
            if all(map(is_, map(call, self._reads), self._values)):
                return []
            return [guard for guard in self.places if not is_same(guard.read(), guard.value)]
        except (IndexError, ValueError):  # A list has shrunk, or a cell has been emptied.
            return None

    def undo(self) -> list[str]:
        """Restore whatever has changed since the snapshot, and return the names of those things."""
        found = []
        for name, container, before in self._containers:
            if len(container) != len(before) or not holds(container, before):
                found.append(name)
                container.clear()
                add = container.extend if isinstance(container, list | deque) else container.update
                add(dict(before) if isinstance(container, dict) else before)
        for guard in self.places + self._contents + self._states:
            if not is_same(guard.read(), guard.value):
                found.append(guard.name)
                guard.restore(guard.value)
        self._containers, self._states, self._seen, self._objects = [], [], {}, []
        self._iterators, self._libraries = [], []
        self.is_spent = self._has_foreign_change()
        return found


def _is_public(name: Any) -> bool:
    return isinstance(name, str) and not name.startswith(("__", "_abc_", "@"))


def _is_datum(value: Any) -> bool:
    return not (hasattr(type(value), "__get__") or isinstance(value, type | ModuleType))


def _is_special(name: str, value: Any) -> bool:
    return name.startswith("__") and isinstance(value, FunctionType | staticmethod)


def _is_slot(value: Any) -> bool:
    """Whether it is a `__slots__` member. Built-in members may return a new object per read."""
    return isinstance(value, MemberDescriptorType) and "__slots__" in vars(value.__objclass__)


def _module_of(value: Any) -> str | None:
    return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)


def _package_of(function: Any) -> str:
    while isinstance(function := unwrap(function), partial):
        function = function.func
    return package_of(_module_of(function))
