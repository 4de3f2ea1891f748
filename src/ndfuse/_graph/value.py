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
from ndfuse._graph.step import Step, leaf_step

_serials = count()
_SPARE_READERS = 16


class Value:
    """`weight` is at least the size of the graph behind it. `serial` rises with each new value."""

    __slots__ = (
        "__weakref__",
        "_readers",
        "_room",
        "address",
        "constants",
        "data",
        "operands",
        "serial",
        "step",
        "weight",
    )

    address: int
    weight: int

    def __init__(
        self, step: Step, operands: tuple[Value, ...] = (), constants: tuple[Any, ...] = ()
    ) -> None:
        self.step = step
        self.operands = operands
        self.constants = constants
        self.data: Data | None = None
        self.serial = next(_serials)
        self._readers: list[ref[Value]] = []
        self._room = _SPARE_READERS
        weight = step.weight
        me = ref(self)
        for operand in operands:
            weight += operand.weight
            readers = operand._readers
            readers.append(me)
            if len(readers) > operand._room:
                operand.readers()
        self.weight = weight

    @property
    def form(self) -> Form:
        return self.step.form

    def readers(self) -> list[Value]:
        """Return the pending values that read this one, each once for every time that it does."""
        alive = dict.fromkeys(reader() for reader in self._readers.copy())
        found = [r for r in alive if r is not None for operand in r.operands if operand is self]
        self._readers = [ref(reader) for reader in found]
        self._room = 2 * len(found) + _SPARE_READERS
        return found

    def realise(self, step: Step, data: Data, address: int) -> None:
        """Hold `data`, and let go of the graph. `data` is set before others may rely on it."""
        self.address = address
        self.step = step
        self.weight = step.weight
        self.data = data
        self.operands = self.constants = ()

    def become(self, step: Step, operand: Value) -> None:
        """Stand for the same contents by other means."""
        self.step, self.operands, self.constants = step, (operand,), ()
        operand._readers.append(ref(self))

    def owns_memory(self) -> bool:
        """Whether no NumPy view or export of the data is alive, so it may move or be reused."""
        return (
            getrefcount(self.data) == _UNSHARED_DATA and type(self.data.base) is not np.ndarray  # type: ignore[union-attr]
        )


def realised(data: Data) -> Value:
    step = leaf_step(form_of(data))
    value = Value(step)
    value.address = address_of(data)
    value.data = data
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


def ancestors(root: Value) -> list[Value]:
    """Return `root` and everything that it depends on."""
    found, seen = [root], {root}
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
