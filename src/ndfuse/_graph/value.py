"""Values: the contents of an array at one moment, either in memory or as pending work.

What a value stands for never changes, so the graph needs no edges to order reads and writes.

Whether anything outside a graph still needs a value is read from its reference count, as NumPy
does when it reuses a temporary. A stray reference can only make a value look needed, which costs
time and never changes a result.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from sys import getrefcount
from typing import Any
from weakref import ref

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import Form, address_of, form_of
from ndfuse._graph.step import Step, View, leaf_step
from ndfuse._memory import pool

_new = object.__new__
_next_serial = count().__next__
_SPARE_READERS = 16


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
        "operands",
        "serial",
        "step",
        "weight",
    )

    step: Step
    operands: tuple[Value, ...]
    constants: tuple[Any, ...]
    data: Data | None
    address: int
    weight: int
    depth: int
    serial: int
    _readers: list[ref[Value]]
    _room: int

    @property
    def form(self) -> Form:
        return self.step.form

    def readers(self) -> list[Value]:
        """Return the pending values that read this one, each once for every time that it does."""
        alive = dict.fromkeys(reader() for reader in self._readers.copy())
        found = [r for r in alive if r is not None for operand in r.operands if operand is self]
        self._readers = [ref(reader) for reader in found]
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
        operand._readers.append(ref(self))

    def owns_memory(self) -> bool:
        """Whether no NumPy view or export of the data is alive, so it may move or be reused."""
        return (
            getrefcount(self.data) == _UNSHARED_DATA and type(self.data.base) is not np.ndarray  # type: ignore[union-attr]
        )


def pending(step: Step, operands: tuple[Value, ...] = (), constants: tuple[Any, ...] = ()) -> Value:
    """Return a new value. Every deferred operation pays for this, and `__init__` costs more."""
    value = _new(Value)
    value.step = step
    value.operands = operands
    value.constants = constants
    value.data = None
    value.serial = _next_serial()
    value._readers = []
    value._room = _SPARE_READERS
    weight, depth = step.weight, 0
    reader = ref(value)
    for operand in operands:
        weight += operand.weight
        if operand.data is None:
            operand.weight = 0
        if operand.depth > depth:
            depth = operand.depth
        operand._readers.append(reader)
        operand._room -= 1
        if operand._room < 0:
            operand.readers()
    value.weight = weight
    value.depth = depth + step.weight
    return value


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


def descendants(roots: Iterable[Value], limit: float = float("inf")) -> list[Value]:
    """Return the pending values that depend on any of `roots`, stopping soon after `limit`."""
    found: dict[Value, None] = {}
    stack = list(roots)
    while stack and len(found) <= limit:
        for reader in stack.pop().readers():
            if reader not in found:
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
