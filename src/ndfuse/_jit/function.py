"""The decorator: when to trace, when to replay, and when just to call the function."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from ndfuse import pickling
from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError
from ndfuse._basics.quiet import error_state, quiet_states, wants_errors
from ndfuse._basics.trees import flatten, map_leaves
from ndfuse._basics.watch import tracing
from ndfuse._core.contents import memory_of
from ndfuse._core.handle import is_plain
from ndfuse._core.observe import claimed
from ndfuse._core.tape import collecting, is_recorded
from ndfuse._evaluation import Explanation, _described
from ndfuse._jit.arguments import (
    LEAVES,
    NUMPY,
    loans_for,
    overlap,
    signature_of,
    uploaded,
    wrapped,
)
from ndfuse._jit.entry import Entry, refusal
from ndfuse._jit.guards import Guards
from ndfuse._jit.probe import Unreplayable

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

# Traces kept for the same arguments, so that a flag such as `self.training` can go back and forth.
_VARIANTS = 4


def _is_observed(leaves: Sequence[Any]) -> bool:
    """Whether something on this thread has to see each of the function's operations."""
    collector = collecting.get()
    return bool(
        settings.check_finite
        or tracing.get()
        or (collector and collector.is_active)
        or is_recorded(*leaves)
    )


@pickling.register
class Jitted(Generic[P, R]):
    """A function under `nd.jit`. `traces` counts how often it has been traced."""

    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"jit: needs a function, got {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function = function
        self._entries: dict[Hashable, list[Entry]] = {}
        self._unreplayable: dict[Hashable, None] = {}
        self.traces = 0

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
        return name if found is self else (Jitted, (self._function,))

    def _directly(self, args: Any, keywords: Any, leaves: Sequence[Any]) -> R:
        if not NUMPY.isdisjoint(map(type, leaves)):
            args, keywords = map_leaves(wrapped, (args, keywords))
        return self._function(*args, **keywords)

    def _trace(self, arguments: tuple[Any, Any], data: dict[int, Data]) -> Entry | None:
        """Return a new trace, or None if the function can reach an array that is being recorded."""
        leaves: list[Any] = []
        flatten(arguments, leaves)
        fresh = {id(leaves[place]) for place in data}
        static = [x for x in leaves if id(x) not in fresh]
        guards = Guards(self._function, static)
        if is_recorded(*guards.every_array()):
            return None

        entry = Entry(self._function, guards, arguments, data, may_split=True)
        probe, may_split = entry.probe, not entry.is_split_wrongly

        def again() -> Entry:
            guards = Guards(self._function, static, probe.unseen)
            return Entry(self._function, guards, arguments, data, may_split)

        if (probe.unseen and not guards.is_spent) or not may_split:
            entry = again()
        if entry.guards.is_volatile and not guards.is_spent and not entry.is_like(again()):
            raise TracingError(
                "nd.jit: the function gave two different traces for one call, so it reads "
                "something such as a clock, an iterator or an unseeded NumPy generator. Pass "
                "those values as arguments, and draw random numbers from nd.random"
            )
        if iterator := probe.iterator or entry.probe.iterator:
            raise refusal(f"takes items from {iterator}", "Pass each item as an argument")
        if probe.varying:
            raise Unreplayable(probe.varying)
        self.traces += 1
        return entry

    def _entry(
        self, signature: Hashable, arguments: tuple[Any, Any], data: dict[int, Data]
    ) -> Entry | None:
        """Find or make the trace for a call, and put it first among its variants."""
        variants = self._entries.get(signature, [])
        entry = next((x for x in variants if x.is_current()), None)
        if entry is None and signature not in self._unreplayable:
            try:
                entry = self._trace(arguments, data)
            except Unreplayable as reason:
                self._give_up(signature, reason)
        if entry:
            self._entries.pop(signature, None)
            self._entries[signature] = [entry, *(x for x in variants if x is not entry)][:_VARIANTS]
            for oldest in list(self._entries)[: -tuning.JIT_CACHE_ENTRIES]:
                self._entries.pop(oldest, None)
        return entry

    def _give_up(self, signature: Hashable, reason: Unreplayable) -> None:
        warnings.warn(
            f"nd.jit: the function {reason}, so it is called each time and not replayed. Do that "
            "outside it, and pass in the values",
            RuntimeWarning,
            stacklevel=4,
        )
        self._unreplayable[signature] = None
        for oldest in list(self._unreplayable)[: -tuning.JIT_CACHE_ENTRIES]:
            self._unreplayable.pop(oldest, None)

    def explain(self, *args: P.args, **keywords: P.kwargs) -> Explanation:
        """Return what a replay of this call would run, as `nd.explain` does, without running it.

        >>> plan = nd.jit(lambda x: nd.softmax(2 * x)).explain(nd.ones((100, 100)))
        >>> len(plan.kernels)
        1
        """
        leaves: list[Any] = []
        flatten((args, keywords), leaves)
        data = signature_of(None, leaves)[1]
        is_replayed = settings.mode != "eager" and not _is_observed(leaves)
        entry = None
        with suppress(Unreplayable):
            entry = self._trace((args, keywords), data) if is_replayed else None
        if entry is None:
            raise TracingError("explain: the function would be called here, and not replayed")
        plan = entry.replay.plan
        return Explanation(tuple(map(_described, plan.stages if plan else ())))

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        leaves: Any = args
        structure = None
        if keywords or not LEAVES.issuperset(map(type, args)):
            structure = flatten((args, keywords), leaves := [])
        if settings.uses_gpu and (moved := uploaded((args, keywords), leaves)):
            return self(*moved[0], **moved[1])
        if (
            settings.mode == "eager"
            or (error_state() not in quiet_states and wants_errors())
            or (settings.is_watched and _is_observed(leaves))
        ):
            return self._directly(args, keywords, leaves)

        signature, data, are_plain = signature_of(structure, leaves)
        variants = self._entries.get(signature)
        if variants and variants[0].is_current():
            entry = variants[0]
        else:
            try:
                found = self._entry(signature, (args, keywords), data)
            except cpu.CompileError:
                found = None
            if found is None:
                return self._directly(args, keywords, leaves)
            entry = found

        if entry.guards.compares and entry.guards.reaches(map(leaves.__getitem__, data)):
            return self._directly(args, keywords, leaves)

        sources = [*data.values()]
        if captured := entry.captured:
            if settings.is_watched and is_recorded(*captured):
                return self._directly(args, keywords, leaves)
            for x in captured:
                sources.append(memory_of(x))
                are_plain = are_plain and is_plain(x)
        if written := entry.replay.written:
            owners = [*map(leaves.__getitem__, data), *captured]
            if overlap(owners, sources + entry.guards.buffers, written, len(data)):
                return self._directly(args, keywords, leaves)
            _loans = loans_for(owners, sources, written)
        for feed in entry.feeds:
            sources.append(feed())
        results = entry.replay.run(sources)
        if not are_plain:
            results = [claimed("jit", result, [*leaves, *captured]) for result in results]
        return entry.returned(results, leaves)  # type: ignore[no-any-return]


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
