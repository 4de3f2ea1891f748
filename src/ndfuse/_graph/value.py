"""Values: the contents of an array at one moment, either in memory or as pending work.

What a value stands for never changes, so the graph needs no edges to order reads and writes.

Whether anything outside a graph still needs a value is read from its reference count, as NumPy
does when it reuses a temporary. A stray reference can only make a value look needed, which costs
time and never changes a result.

`_core/storage.py` states the rule that threads and signal handlers rely on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import count
from operator import call
from sys import getrefcount
from types import SimpleNamespace
from typing import Any, TypeAlias
from weakref import ref

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, address_of, layout_of
from ndfuse._basics.threads import lock
from ndfuse._graph.step import Step, View, leaf_step
from ndfuse._memory import pool

# A value that has been evaluated, with its new step, its data and their address.
Result: TypeAlias = tuple["Value", Step, Data, int]

# A value that can now be read from elsewhere, with its new step and its one operand.
Redirection: TypeAlias = tuple["Value", Step, "Value"]

_next_serial = count().__next__
_SPARE_READERS = 16
_ENLIST_EVERY = 1024

# Data whose `base` has one of these types is a view. `Layout.at` gives a `SimpleNamespace` base.
_LENDERS: tuple[type, ...] = (np.ndarray, SimpleNamespace)


class Graph:
    """What is known of all values together.

    Attributes:
        changes: Rises whenever a value is evaluated or moved, and whenever a write begins.
        unpublished: The latest launch's results, until they are assigned to their values.
        new_bytes: How much memory values have taken since pending work was last reviewed.
        walk: The mark of the latest walk that numbered values.
        listed: The values registered as readers of their operands, which may still be pending.
        room: How long that list may grow before dead and evaluated values are pruned.
    """

    __slots__ = ("changes", "listed", "new_bytes", "room", "unpublished", "walk")

    def __init__(self) -> None:
        self.walk: object = None
        self.changes = self.new_bytes = self.room = 0
        self.unpublished: tuple[Sequence[Result], Redirection | None] | None = None
        self.listed: list[ref[Value]] = []


graph = Graph()

# New values not yet registered as readers. Most are evaluated before that is needed.
_unlisted: list[ref[Value]] = []


class Value:
    """`serial` rises with each new value. On a GPU, `data` is the CUDA back end's `Buffer`.

    Two numbers tell the size of the graph behind it without a walk. `depth` is the weight of its
    heaviest path. `weight` is that of all its steps, but a pending value hands it on to its first
    reader alone, so that shared work counts once. `slot` is its number in the walk `mark`.
    """

    __slots__ = (
        "__weakref__",
        "_readers",
        "_room",
        "address",
        "constants",
        "data",
        "depth",
        "layout",
        "mark",
        "operands",
        "serial",
        "slot",
        "step",
        "weight",
    )

    step: Step
    layout: Layout
    operands: tuple[Value, ...]
    constants: tuple[Any, ...]
    data: Data | None
    address: int
    weight: int
    depth: int
    serial: int
    mark: object
    slot: int
    _readers: list[ref[Value]] | None
    _room: int

    def readers(self) -> list[Value]:
        """Return the pending values that read this one, each once for every time that it does."""
        with lock:
            _enlist()
            return self._listed_readers()

    def _listed_readers(self) -> list[Value]:
        if not self._readers:
            return []
        alive = dict.fromkeys(filter(None, map(call, self._readers)))
        found = [reader for reader in alive for operand in reader.operands if operand is self]
        self._readers = list(map(ref, found))
        self._room = len(found) + _SPARE_READERS
        return found

    def copied_data(self) -> tuple[Data, int]:
        """Return a copy of the data, and its address."""
        assert self.data is not None
        copy: Any
        if self.layout.is_on_gpu:
            copy = self.data.copy()
            return copy, copy.address
        copy, address = pool.allocate(self.layout)
        np.copyto(copy, self.data)
        return copy, address

    def view_offset(self) -> int:
        """Return how many elements into its operand a view starts."""
        assert isinstance(self.step, View)
        if self.step.offset is None:
            return int(self.constants[0]) // self.layout.dtype.itemsize
        return self.step.offset

    def stay_pending(self) -> None:
        """Note that the value was computed on the way to others, and was not kept."""
        step = self.step
        repeated = step.repeated()
        if self.step is step and self.data is None:
            self.step, self.weight = repeated, self.depth

    def owns_memory(self) -> bool:
        """Whether nothing else refers to the data, so that it may be left behind or overwritten."""
        return (
            getrefcount(self.data) == _UNSHARED_DATA
            and type(self.data.base) not in _LENDERS  # type: ignore[union-attr]
            and self.data.flags.writeable  # type: ignore[union-attr]
        )


def pending(step: Step, operands: tuple[Value, ...] = (), constants: tuple[Any, ...] = ()) -> Value:
    """Return a new pending value. This is a hot path, and an `__init__` would be slower."""
    value = Value()
    value.step = step
    value.layout = step.layout
    value.operands = operands
    value.constants = constants
    value.data = value._readers = value.mark = None
    value.serial = serial = _next_serial()
    weight = own = step.weight
    depth = 0
    for operand in operands:
        weight += operand.weight
        if operand.data is None:
            operand.weight = 0
        if operand.depth > depth:
            depth = operand.depth
    value.weight = weight
    value.depth = depth + own
    _unlisted.append(ref(value))
    if not serial % _ENLIST_EVERY:
        _tidy()
    return value


def leaf(data: Any, layout: Layout | None = None) -> Value:
    """Return a value for NumPy's data or a GPU's buffer, whose layout may be known already."""
    value = Value()
    if type(data) is np.ndarray:
        value.layout, value.address = layout or layout_of(data), address_of(data)
    else:
        value.layout, value.address = data.layout, data.address
    value.step = step = leaf_step(value.layout)
    value.weight = value.depth = step.weight
    value.data = data
    value.operands = value.constants = ()
    value._readers = value.mark = None
    value.serial = _next_serial()
    graph.new_bytes += value.layout.nbytes
    return value


def replicas(steps: Sequence[Step], edges: Sequence[Sequence[int]]) -> list[Value]:
    """Return a private graph of this structure, which nothing else can change. It has no data."""
    values = [Value() for _ in steps]
    for value, step, slots in zip(values, steps, edges, strict=True):
        value.step, value.layout, value.data, value.constants = (
            step,
            step.layout,
            None,
            step.constant_dtypes,
        )
        value.operands = tuple(map(values.__getitem__, slots))
    return values


def publish() -> None:
    """Give the latest launch's results to their values. Doing so twice does no harm.

    No call comes between a test here and the assignments that follow it.
    """
    results, redirection = graph.unpublished or ((), None)
    for value, step, data, address in results:
        if value.data is None:
            graph.changes += 1
            graph.new_bytes += step.layout.nbytes
            value.address = address
            value.step = step
            value.weight = value.depth = step.weight
            value.data = data
            value.operands = value.constants = ()
    if redirection:
        value, step, operands = redirection[0], redirection[1], redirection[2:]
        if value.data is None:
            graph.changes += 1
            value.step, value.constants, value.operands = step, (), operands
            _unlisted.append(ref(value))
    graph.unpublished = None


def _tidy() -> None:
    """Register the new values as readers, unless that means waiting for another thread's lock."""
    acquired: list[bool] = []
    try:
        # Unlike an assignment, this keeps the answer even if Ctrl-C comes right after the call.
        acquired.extend(map(lock.acquire, [False]))
        if acquired[0]:
            _enlist()
    finally:
        if True in acquired:
            lock.release()


def _enlist(spared: Container[Value] = ()) -> None:
    """Register the new values as readers of their operands, leaving `spared` for later.

    If an interruption skips a value, its operands merely look held from outside.
    """
    waiting = []
    batch, _unlisted[:] = _unlisted[:], ()
    for value in filter(None, map(call, batch)):
        if value.data is not None:
            continue
        item = ref(value)
        if value in spared:
            waiting.append(item)
            continue
        graph.listed.append(item)
        for operand in value.operands:
            if operand._readers is None:
                operand._readers, operand._room = [], _SPARE_READERS
            operand._readers.append(item)
            operand._room -= 1
            if operand._room < 0:
                operand._listed_readers()
    _unlisted.extend(waiting)
    if len(graph.listed) > graph.room:
        _still_pending()


def _still_pending() -> list[Value]:
    alive = [x for x in dict.fromkeys(map(call, graph.listed)) if x and x.data is None]
    graph.listed, graph.room = list(map(ref, alive)), 2 * len(alive) + _ENLIST_EVERY
    return alive


def all_pending() -> list[Value]:
    """Return every value that is alive and has not been evaluated."""
    with lock:
        _enlist()
        return _still_pending()


def references(values: list[Value]) -> Iterable[int]:
    """Return each value's reference count. One that only this list holds has `LISTED`."""
    return map(getrefcount, values)


_probe = [leaf(np.empty(0))]
(LISTED,) = references(_probe)
_UNSHARED_DATA = getrefcount(_probe[0].data)


def descendants(
    roots: Iterable[Value], limit: float = float("inf"), avoiding: Container[Value] = ()
) -> list[Value]:
    """Return the pending values that depend on any of `roots`, stopping soon after `limit`.

    The search does not enter the values that it is `avoiding`.
    """
    found: dict[Value, None] = {}
    stack = list(roots)
    with lock:
        _enlist(avoiding)
        while stack and len(found) <= limit:
            for reader in stack.pop()._listed_readers():
                if reader not in found and reader not in avoiding:
                    found[reader] = None
                    stack.append(reader)
    return list(found)


def dependency_order(roots: Sequence[Value]) -> list[Value]:
    """Return `roots` and everything that they depend on, with operands before their readers."""
    done: dict[Value, None] = {}
    stack = list(reversed(roots))
    while stack:
        missing = [operand for operand in stack[-1].operands if operand not in done]
        if missing:
            stack += reversed(missing)
        else:
            done[stack.pop()] = None
    return list(done)


def outside_references(values: list[Value]) -> list[int]:
    """Return how many references each value has besides this list and the values in it.

    All the counts are from one instant, whatever other threads are recording.
    """
    while True:
        changes = graph.changes
        inside = Counter([id(operand) for value in values for operand in value.operands])
        counts = list(references(values))
        if graph.changes == changes:
            return [
                n - LISTED - inside[key] for n, key in zip(counts, map(id, values), strict=True)
            ]
