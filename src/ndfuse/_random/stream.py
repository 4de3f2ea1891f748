"""A generator's state: a key, and the next unused counter. No counter is handed out twice."""

import operator
import os
import threading
from collections.abc import Sequence
from typing import Any, Self, TypeAlias
from weakref import ref

import numpy as np
from numpy.random import SeedSequence

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, uint64
from ndfuse._basics.errors import TracingError
from ndfuse._basics.layout import dense
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core.trace import Trace
from ndfuse._random.primitives import Word

Seed: TypeAlias = int | Sequence[int] | SeedSequence | None

_lock = threading.RLock()

# A `WeakSet` would run Python code when a stream dies, and a Ctrl-C there is lost.
_unseeded: "dict[ref[Stream], Any]" = {}


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for item in list(_unseeded):
        if (stream := item()) is not None:
            stream.seed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _as_sequence(seed: Seed) -> SeedSequence:
    if isinstance(seed, SeedSequence):
        return SeedSequence(seed.entropy, spawn_key=seed.spawn_key, pool_size=seed.pool_size)
    try:
        if seed is None:
            return SeedSequence()
        if np.ndim(seed):
            return SeedSequence(list(map(operator.index, seed)))  # type: ignore[arg-type]
        return SeedSequence(operator.index(seed))  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed: needs one or more integers from 0 up, got {seed!r}") from None


_RESTARTED = object()


class _Reservation:
    """All the counters that one replay of a traced function takes from a stream."""

    def __init__(self, stream: "Stream", trace: Trace) -> None:
        self._count = 0
        self._stream = stream
        self._state = trace.feed(dense(uint64, (2,)), self._supply, self._undo)

    def _supply(self) -> Data:
        return np.array(self._stream._reserve(self._count), uint64)

    def _undo(self, supplied: Data) -> None:
        """Give back a failed replay's counters, unless others have been taken since."""
        (key, first), stream = supplied.tolist(), self._stream
        with _lock:
            if (stream._key, stream._counter) == (key, (first + self._count) & 0xFFFFFFFFFFFFFFFF):
                stream._counter = first

    def take(self, count: int) -> tuple[Word, Word]:
        self._count += count
        return self._state[0, ...], self._state[1, ...] + (self._count - count)


def _refuse_in_trace(what: str) -> None:
    if is_tracing():
        raise TracingError(f"{what}, which a replay would not do again")


class Stream:
    """A generator's base class: seeding, counters and spawning, with no distributions."""

    # A replay takes its counters afresh, so `nd.jit` has nothing to watch here.
    _traced_state = ()

    _key: int
    _counter: int
    _sequence: SeedSequence

    def __init__(self, seed: Seed = None) -> None:
        self.seed(seed)

    def seed(self, seed: Seed = None) -> None:
        """Start again from `seed`, or from the operating system's entropy.

        A generator without a seed takes new entropy after a fork, so that workers differ.

        >>> rng = nd.random.Generator(7)
        >>> first = rng.random().item()
        >>> rng.seed(7)
        >>> rng.random().item() == first
        True
        """
        if hasattr(self, "_key"):
            _refuse_in_trace("seeds a generator")
        elif is_tracing() and seed is not None:
            # A generator that the function makes from a seed gives the same draws every time.
            tracing.get().memo[self] = _RESTARTED
        self._start(_as_sequence(seed), is_seeded=seed is not None)

    def _start(self, sequence: SeedSequence, *, is_seeded: bool) -> None:
        # The first counter is random too, so two streams overlap only if 128 bits nearly agree.
        key, counter = sequence.generate_state(2, np.uint64).tolist()
        self.__setstate__((key, counter, sequence, is_seeded))

    def _reserve(self, count: int) -> tuple[Word, Word]:
        """Return the key and the first of `count` fresh counters. Every draw gets them here."""
        trace = tracing.get() if settings.is_watched else None
        if trace and trace.memo.get(self) is not _RESTARTED:
            if self not in trace.memo:
                trace.memo[self] = _Reservation(self, trace)
            return trace.memo[self].take(count)  # type: ignore[no-any-return]
        with _lock:
            first = self._counter
            self._counter = (first + count) & 0xFFFFFFFFFFFFFFFF
            return self._key, first

    def spawn(self, n_children: int) -> list[Self]:
        """Return generators that are independent of this one, of each other and of earlier ones.

        They depend on the seed and on how many were spawned before, but not on what was drawn.

        >>> first, second = nd.random.Generator(7).spawn(2)
        >>> first.random().item() == second.random().item()
        False
        """
        _refuse_in_trace("spawns generators")
        if operator.index(n_children) < 0:
            raise ValueError(f"spawn: needs 0 or more children, got {n_children}")
        with _lock:
            sequences = self._sequence.spawn(n_children)
        children = [object.__new__(type(self)) for _ in sequences]
        for child, sequence in zip(children, sequences, strict=True):
            child._start(sequence, is_seeded=ref(self) not in _unseeded)
        return children

    def __getstate__(self) -> tuple[Any, ...]:
        _refuse_in_trace("copies or saves a generator")
        with _lock:
            # A copy must count its own children.
            sequence = SeedSequence(**self._sequence.state)
            return self._key, self._counter, sequence, ref(self) not in _unseeded

    def __setstate__(self, state: tuple[int, int, SeedSequence, bool]) -> None:
        with _lock:
            self._key, self._counter, self._sequence, is_seeded = state
            if is_seeded:
                _unseeded.pop(ref(self), None)
            else:
                _unseeded.setdefault(ref(self, _unseeded.pop))
