"""The decorator: when to trace, when to replay, and when just to call the function."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from ndfuse._array.creation import asarray
from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, Data
from ndfuse._basics.trees import flatten, map_leaves
from ndfuse._basics.watch import tracing
from ndfuse._core.handle import LOOSE, data_of
from ndfuse._core.observe import claimed
from ndfuse._core.tape import VariableTape, collecting, is_recorded
from ndfuse._core.write import is_unread, writable_data
from ndfuse._jit.entry import Entry

P = ParamSpec("P")
R = TypeVar("R")

_BY_VALUE = frozenset((type(None), bool, int, str, bytes, range, type(...)))
_LEAVES = frozenset((NDArray, np.ndarray, float, *_BY_VALUE))


class _ByIdentity:
    """A static argument that is compared by identity, and kept alive so that it stays unique."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def _static_key(value: Any) -> object:
    if type(value) in _BY_VALUE or (type(value) is float and value and value == value):
        return type(value), value
    if isinstance(value, float | complex | np.generic | np.dtype | slice):
        return type(value), repr(value)
    return _ByIdentity(value)


def _is_usable(data: Data) -> bool:
    """Whether kernels can read NumPy's data where it is."""
    is_whole = data.dtype.kind != "c" or not any(step % data.itemsize for step in data.strides)
    return data.dtype in STANDARD and data.flags.aligned and is_whole


def _wrapped(x: Any) -> Any:
    if type(x) is not np.ndarray:
        return x
    return asarray(x, copy=False if _is_usable(x) else None)


def _overlap(owners: Sequence[Any], sources: Sequence[Any], written: list[int]) -> bool:
    """Whether memory that the function writes to is also another of its inputs."""
    distinct = set()
    for x in owners:
        if type(x) is not NDArray:
            # NumPy can see an array's memory only through an export that is read-only or shared.
            distinct.add(id(x) if type(x) is not np.ndarray or x.flags.writeable else None)
        else:
            storage = x._storage
            distinct.add(None if storage.is_shared else id(x if storage is LOOSE else storage))
    is_ours = all(type(owners[n]) is NDArray for n in written)
    if is_ours and len(distinct) == len(owners) and None not in distinct:
        return False
    return any(
        n != m and type(other) is np.ndarray and np.shares_memory(sources[n], other)
        for n in written
        for m, other in enumerate(sources)
    )


class Jitted(Generic[P, R]):
    """A function under `nd.jit`. `traces` counts how often it has been traced."""

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"jit: needs a function, got {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function
        self._entries: dict[Hashable, Entry] = {}
        self.traces = 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global and self.__module__ != "__main__" else (Jitted, (self._function,))

    def _directly(self, args: Any, keywords: Any, leaves: Sequence[Any]) -> R:
        if np.ndarray in map(type, leaves):
            args, keywords = map_leaves(_wrapped, (args, keywords))
        return self._function(*args, **keywords)

    def _traced(
        self, signature: Hashable, args: Any, keywords: Any, data: dict[int, Data]
    ) -> Entry:
        self._entries.pop(signature, None)
        entry = Entry(self._function, args, keywords, data)
        self.traces += 1
        for oldest in list(self._entries)[: 1 - tuning.JIT_CACHE_ENTRIES]:
            self._entries.pop(oldest, None)
        self._entries[signature] = entry
        return entry

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        leaves: Any = args
        structure = None
        if keywords or not _LEAVES.issuperset(map(type, args)):
            structure = flatten((args, keywords), leaves := [])
        if settings.mode == "eager" or (
            settings.is_watched
            and (settings.check_finite or tracing.get() or collecting.get() or is_recorded(*leaves))
        ):
            return self._directly(args, keywords, leaves)

        key: list[Any] = [structure, settings.default_float, VariableTape.attachments]
        data: dict[int, Data] = {}
        is_plain = True
        for place, x in enumerate(leaves):
            if type(x) is NDArray and x._storage.gradient is None:
                item = x._data
                if item is None or not x._storage.is_plain:
                    item, is_plain = data_of(x), is_plain and x._storage.is_plain
            elif type(x) is np.ndarray:
                item = x if _is_usable(x) else data_of(asarray(x))
            else:
                key.append(_static_key(x))
                continue
            key += item.dtype, item.shape or hasattr(x, "_is_number"), item.strides
            data[place] = item

        signature = tuple(key)
        entry = self._entries.get(signature)
        if entry is None or (
            (changed := entry.guards.changed()) != [] and not entry.follow(changed)
        ):
            try:
                entry = self._traced(signature, args, keywords, data)
            except cpu.CompileError:
                return self._directly(args, keywords, leaves)

        sources: list[Any] = []
        feeds = []
        for x in entry.sources:
            if type(x) is int:
                x = data[x]
            elif type(x) is not NDArray:
                feeds.append(len(sources))
            elif settings.is_watched and is_recorded(x):
                return self._directly(args, keywords, leaves)
            else:
                is_plain = is_plain and x._storage.is_plain
                x = data_of(x)
            sources.append(x)
        if written := entry.replay.written:
            owners = [leaves[x] if type(x) is int else x for x in entry.sources]
            if _overlap(owners, sources, written):
                return self._directly(args, keywords, leaves)
            for n in written:
                x = owners[n]
                if not (
                    type(x) is NDArray and is_unread(x._storage) and sources[n].flags.writeable
                ):
                    sources[n] = _writable(x, sources[n])
        for n in feeds:
            sources[n] = sources[n]()
        results = entry.replay.run(sources)
        if not is_plain:
            owners = [*leaves, *entry.sources]
            results = [claimed("jit", result, owners) for result in results]
        return entry.returned(results, leaves)  # type: ignore[no-any-return]


def _writable(x: Any, data: Data) -> Data:
    if type(x) is NDArray:
        return writable_data(x, "jit")
    if data is not x or not data.flags.writeable:
        raise ValueError(
            "jit: needs a writable, aligned NumPy array in order to update it in place"
        )
    return data


def jit(function: Callable[P, R], /) -> Jitted[P, R]:
    """Return `function` without Python's cost for each operation, on small arrays too.

    The first call traces it. Later calls with the same shapes, dtypes, strides and other arguments
    replay the trace in one native call. `docs/jit.md` says what the function may do.

    >>> @nd.jit
    ... def step(position, velocity):
    ...     position += 0.5 * velocity
    ...     return (velocity**2).sum()
    >>> position = nd.zeros(2)
    >>> step(position, nd.asarray([3.0, 4.0])).item(), position.tolist()
    (25.0, [1.5, 2.0])
    """
    return Jitted(function)
