"""Recognising a graph: its steps and edges are the key under which all that is known of it is kept.

Programs repeat themselves, so the graph that followed the last one before is tried first, by a
function that checks just that graph. That takes a third of the time of building the key.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.errors import unreadable
from ndfuse._graph.step import Leaf, Placeholder
from ndfuse._graph.value import LISTED, Value

Key = tuple[Hashable, ...]


class Structure:
    """What all graphs with one key have in common. A slot is a place in a traced list of values.

    Attributes:
        edges: The slots of each value's operands.
        inside: Each value's reference count, if nothing outside the graph holds it.
        interior: Whether each is pending work that was not asked for.
        plans: One for each set of its values that is held from outside.
        cut: The order in which it was last built, and the slots to evaluate if it is too long.
    """

    def __init__(self, values: list[Value], wanted: int, in_place: bool) -> None:
        slots = {value: slot for slot, value in enumerate(values)}
        self.wanted = wanted
        self.in_place = in_place
        self.steps = [value.step for value in values]
        if Placeholder in map(type, self.steps):
            raise unreadable()
        self.edges = [tuple(map(slots.__getitem__, value.operands)) for value in values]
        self.inside = [LISTED] * len(values)
        for operands in self.edges:
            for slot in operands:
                self.inside[slot] += 1
        self.interior = [False] * wanted + list(map(bool, self.edges[wanted:]))
        self.plans: dict[tuple[bool, ...], Any] = {}
        self.cut: tuple[tuple[int, ...], list[int]] = ((), [])
        self.uses = 0
        self.successor: Structure | None = None

    @cached_property
    def pending(self) -> list[int]:
        return [slot for slot, step in enumerate(self.steps) if not isinstance(step, Leaf)]

    @cached_property
    def weights(self) -> tuple[int, int, int]:
        """The weight of its steps, that of all its values, and the bytes of its inputs."""
        steps = sum(1 if isinstance(step, Leaf) else step.weight for step in self.steps)
        inputs = sum(step.form.nbytes for step in self.steps if isinstance(step, Leaf))
        return steps, sum(step.weight for step in self.steps), inputs

    @cached_property
    def extends(self) -> Callable[[list[Value]], bool]:
        """A function that traces wanted values if they have this structure, and says whether."""
        names = [f"v{slot}" for slot in range(len(self.steps))]
        lines = [f"{', '.join(names[: self.wanted])}, = values"]
        known = self.wanted
        for slot, operands in enumerate(self.edges):
            lines.append(f"if v{slot}.step is not s{slot}: return False")
            targets, checks = [], []
            for place, operand in enumerate(operands):
                if operand == known:
                    targets.append(names[operand])
                    known += 1
                else:
                    targets.append(f"again{place}")
                    checks.append(f"if again{place} is not v{operand}: return False")
            lines += [f"{', '.join(targets)}, = v{slot}.operands", *checks] if operands else []
        lines += [
            f"found = [{', '.join(names)}]",
            f"if len(set(found)) < {len(names)}: return False",
            "values[:] = found",
            "return True",
        ]
        scope: dict[str, Any] = {f"s{slot}": step for slot, step in enumerate(self.steps)}
        exec("\n    ".join(["def extends(values):", *lines]), scope)
        return scope.pop("extends")  # type: ignore[no-any-return]


_structures: dict[Key, Structure] = {}
_start = _latest = Structure([], 0, False)


def make_room(cache: dict[Any, Any], key: Hashable) -> Any:
    """Remove and return an entry if a cache of plans is full.

    If the oldest went, a loop over more graphs than the cache holds would never find one.
    """
    if len(cache) >= tuning.PLAN_CACHE_ENTRIES:
        return cache.pop(list(cache)[hash(key) % len(cache)])
    return None


def _looked_up(values: list[Value], in_place: bool) -> Structure:
    wanted = len(values)
    key: list[Hashable] = [wanted, in_place]
    slots = {values[0]: 0} if wanted == 1 else {value: n for n, value in enumerate(values)}
    for value in values:
        key.append(value.step)
        for operand in value.operands:
            if operand in slots:
                key.append(slots[operand])
            else:
                slots[operand] = len(values)
                values.append(operand)
                key.append(None)
    frozen = tuple(key)
    structure = _structures.get(frozen)
    if structure is None:
        if evicted := make_room(_structures, frozen):
            evicted.successor = None
        structure = _structures[frozen] = Structure(values, wanted, in_place)
    return structure


def trace(values: list[Value], in_place: bool = False) -> Structure:
    """Extend `values` with all that they depend on, and return the structure of that graph."""
    global _latest
    found = _latest.successor
    if not (
        found is not None
        and found.wanted == len(values)
        and found.in_place is in_place
        and found.extends(values)
    ):
        found = _looked_up(values, in_place)
        found.uses += 1
        if found.uses > tuning.RECOGNISE_FROM_USES:
            _latest.successor = found
    _latest = found
    return found


def forget_structures() -> None:
    global _latest
    _structures.clear()
    _latest, _start.successor = _start, None
