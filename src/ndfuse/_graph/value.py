"""Values: the contents of an array at one moment, either in memory or as pending work.

What a value stands for never changes, so the graph needs no edges to order reads and writes.

Whether anything outside a graph still needs a value is read from its reference count, as NumPy
does when it reuses a temporary. A stray reference can only make a value look needed, which costs
time and never changes a result.
"""

from __future__ import annotations

import threading
from collections.abc import Container, Iterable, Sequence
from itertools import count
from operator import call
from sys import getrefcount
from typing import Any
from weakref import ref

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import Form, address_of, form_of
from ndfuse._graph.step import Step, View, leaf_step
from ndfuse._memory import pool

# One lock covers every change to a value.
lock = threading.RLock()

_next_serial = count().__next__
_SPARE_READERS = 16
_ENLIST_EVERY = 1024

# New values whose operands do not know of them yet. Most are evaluated before anyone asks.
_unlisted: list[ref[Value]] = []


class Value:
    """`serial` rises with each new value. On a GPU, `data` is the CUDA back end's `Buffer`.

    Two numbers tell the size of the graph behind it without a walk. `depth` is the weight of its
    heaviest path. `weight` is that of all its steps, but a pending value hands it on to its first
    reader alone, so that shared work counts once.
    """

    __slots__ = (
        "__weakref__",
        "_readers",
        "_room",
        "address",
        "constants",
        "data",
        "depth",
        "form",
        "operands",
        "serial",
        "step",
        "weight",
    )

    step: Step
    form: Form
    operands: tuple[Value, ...]
    constants: tuple[Any, ...]
    data: Data | None
    address: int
    weight: int
    depth: int
    serial: int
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

    def realise(self, step: Step, data: Data, address: int) -> None:
        """Hold `data`, and let go of the graph. `data` is set before others may rely on it."""
        self.address = address
        self.step = step
        self.weight = self.depth = step.weight
        self.data = data
        self.operands = self.constants = ()

    def move_to_copy(self) -> None:
        """Leave the memory to whoever else refers to it."""
        assert self.data is not None
        copy: Any
        if self.form.is_on_gpu:
            copy = self.data.copy()
            address = copy.address
        else:
            copy, address = pool.allocate(self.form)
            np.copyto(copy, self.data)
        self.realise(self.step, copy, address)

    def view_offset(self) -> int:
        """Return how many elements into its operand a view starts."""
        assert isinstance(self.step, View)
        if self.step.offset is None:
            return int(self.constants[0]) // self.form.dtype.itemsize
        return self.step.offset

    def stay_pending(self) -> None:
        """Note that the value was computed on the way to others, and was not kept."""
        self.step, self.weight = self.step.repeated(), self.depth

    def become(self, step: Step, operand: Value) -> None:
        """Stand for the same contents by other means."""
        self.step, self.operands, self.constants = step, (operand,), ()
        _unlisted.append(ref(self))

    def owns_memory(self) -> bool:
        """Whether no NumPy view or export of the data is alive, so it may move or be reused."""
        return (
            getrefcount(self.data) == _UNSHARED_DATA and type(self.data.base) is not np.ndarray  # type: ignore[union-attr]
        )


def pending(step: Step, operands: tuple[Value, ...] = (), constants: tuple[Any, ...] = ()) -> Value:
    """Return a new value. Every deferred operation pays for this, and `__init__` costs more."""
    value = Value()
    value.step = step
    value.form = step.form
    value.operands = operands
    value.constants = constants
    value.data = value._readers = None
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


def _tidy() -> None:
    """Keep the unlisted few, but never make recording wait for another thread's kernel."""
    if lock.acquire(blocking=False):
        try:
            _enlist()
        finally:
            lock.release()


def _enlist(spared: Container[Value] = ()) -> None:
    """Make the new values known to their operands. The `spared` can wait."""
    seen = len(_unlisted)
    waiting = []
    for value in filter(None, map(call, _unlisted[:seen])):
        if value in spared:
            waiting.append(ref(value))
            continue
        for operand in value.operands:
            if operand._readers is None:
                operand._readers, operand._room = [], _SPARE_READERS
            operand._readers.append(ref(value))
            operand._room -= 1
            if operand._room < 0:
                operand._listed_readers()
    _unlisted[:seen] = waiting


def realised(data: Data) -> Value:
    step = leaf_step(form_of(data))
    value = pending(step)
    value.address = address_of(data)
    value.data = data
    return value


def resident(buffer: Any) -> Value:
    """Do as `realised` does, for a GPU's memory."""
    value = pending(leaf_step(buffer.form))
    value.address = buffer.address
    value.data = buffer
    return value


def references(values: list[Value]) -> Iterable[int]:
    """Return each value's reference count. One that only this list holds has `LISTED`."""
    return map(getrefcount, values)


_probe = [realised(np.empty(0))]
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


def ancestors(*roots: Value) -> list[Value]:
    """Return `roots` and everything that they depend on."""
    found, seen = list(roots), set(roots)
    for value in found:
        for operand in value.operands:
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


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


def held(values: list[Value]) -> list[Value]:
    """Return those that something refers to besides this list and their pending readers."""
    edges = [len(value.readers()) for value in values]
    counts = list(references(values))
    return [v for v, n, read in zip(values, counts, edges, strict=True) if n > LISTED + read]
