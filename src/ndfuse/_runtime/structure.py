"""Recognising a graph: its steps and edges form the cache key for its plans."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.errors import unreadable
from ndfuse._graph.step import Leaf, Placeholder, Step
from ndfuse._graph.value import LISTED, Value, graph

# How many values are wanted, and whether the first is stored in place. Then each value's step,
# followed by the slots of its operands.
Key = tuple[Any, ...]


class Structure:
    """What all graphs with one key have in common. A slot is a place in a list of their values.

    Attributes:
        edges: The slots of each value's operands.
        inside: Each value's reference count, if nothing outside the graph holds it.
        interior: Whether each is pending work that was not asked for.
        plans: One for each set of its values that is held from outside.
        cut: The order in which it was last built, and the slots to evaluate if it is too long.
    """

    def __init__(self, key: Key) -> None:
        self.wanted: int = key[0]
        self.in_place: bool = key[1]
        self.steps: list[Step] = []
        self.edges: list[tuple[int, ...]] = []
        for item in key[2:]:
            if type(item) is int:
                self.edges[-1] += (item,)
            else:
                self.steps.append(item)
                self.edges.append(())
        if Placeholder in map(type, self.steps):
            raise unreadable()
        self.inside = [LISTED] * len(self.steps)
        for operands in self.edges:
            for slot in operands:
                self.inside[slot] += 1
        self.interior = [False] * self.wanted + list(map(bool, self.edges[self.wanted :]))
        self.plans: dict[tuple[bool, ...], Any] = {}
        self.cut: tuple[tuple[int, ...], list[int]] = ((), [])

    @cached_property
    def pending(self) -> list[int]:
        return [slot for slot, step in enumerate(self.steps) if not isinstance(step, Leaf)]

    @cached_property
    def weight(self) -> int:
        return sum(step.weight for step in self.steps)


_structures: dict[Key, Structure] = {}
forget_structures = _structures.clear


def make_room(cache: dict[Any, Any], key: Hashable, entries: int) -> None:
    """Remove an eighth of the entries if a cache of plans is full.

    The choice is pseudo-random. Evicting the oldest would miss every time in a loop over more
    graphs than the cache holds.
    """
    if len(cache) >= entries:
        keys = list(cache)
        for old in keys[hash(key) % min(len(keys), 8) :: 8]:
            cache.pop(old, None)


def structure_of(values: list[Value], in_place: bool = False) -> Structure:
    """Extend `values` with all that they depend on, and return the structure of that graph."""
    wanted = count = len(values)
    key: list[Any] = [wanted, in_place]
    # Marking the values takes half the time of keeping a dictionary of them.
    mark = graph.walk = object()
    for slot, value in enumerate(values):
        value.mark, value.slot = mark, slot
    for value in values:
        key.append(value.step)
        for operand in value.operands:
            if operand.mark is not mark:
                operand.mark = mark
                operand.slot = count
                count += 1
                values.append(operand)
            key.append(operand.slot)
    if graph.walk is not mark:
        # A signal handler or a finaliser has made a walk of its own, and left its marks.
        del values[wanted:]
        value = operand = values[0]
        return structure_of(values, in_place)
    frozen = tuple(key)
    structure = _structures.get(frozen)
    if structure is None:
        make_room(_structures, frozen, tuning.PLAN_CACHE_ENTRIES)
        structure = _structures[frozen] = Structure(frozen)
    return structure
