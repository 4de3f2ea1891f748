"""A graph as the planner sees it: structure and estimates, with no data."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._basics import tuning
from ndfuse._graph.step import Count, Leaf, Reduce, Step, View
from ndfuse._graph.value import Value, dependency_order

_COSTLY = 10**6


class Node:
    """One value of the graph.

    Attributes:
        slot: Where its value is in the traced list.
        is_wanted: It is what the caller asked for.
        is_held: Something outside the graph refers to it.
        is_output: It is wanted, or it is held and worth keeping, so it outlives the plan.
        reach: The size of the largest array that it comes from, and at most its own.
        sources: One bit for each array that it comes from.
        cost: Of computing one element from values that are in memory.
    """

    def __init__(self, number: int, slot: int, step: Step, operands: tuple[Node, ...]) -> None:
        self.number = number
        self.slot = slot
        self.step = step
        self.form = step.form
        self.operands = operands
        self.is_wanted = self.is_held = self.is_output = False
        self.cost = 0
        is_source = isinstance(step, Leaf | Count)
        reach = max((operand.reach for operand in operands), default=self.form.size * is_source)
        self.reach: int = min(reach, self.form.size)
        self.sources: int = is_source << number
        for operand in operands:
            self.sources |= operand.sources

    @property
    def is_in_memory(self) -> bool:
        step = self.step
        return isinstance(step, Leaf) or (
            isinstance(step, View) and isinstance(self.operands[0].step, Leaf)
        )

    @property
    def is_expanded(self) -> bool:
        """Whether it is far larger than what it comes from, as all pairs of some points are."""
        return self.form.size > tuning.EXPANSION * self.reach

    @property
    def folded(self) -> int:
        """Return how many elements a reduction folds into each result."""
        return self.operands[0].form.size // self.form.size

    def _estimate(self) -> None:
        def reading(operand: Node, size: int) -> int:
            if operand.form.size < size or operand.form.repeats:
                return 1
            in_memory = operand.is_in_memory or operand.is_output
            return tuning.MEMORY_COST if in_memory else operand.cost

        if isinstance(self.step, Reduce):
            self.cost = self.folded * (self.step.cost + reading(self.operands[0], 0))
        else:
            self.cost = self.step.cost + sum(reading(x, self.form.size) for x in self.operands)
        self.cost = min(self.cost, _COSTLY)


def nodes_of(values: Sequence[Value], wanted: int, held: Sequence[bool]) -> list[Node]:
    """Return the graph with operands first, and repeated work merged."""
    slots = {value: slot for slot, value in enumerate(values)}
    by_value: dict[Value, Node] = {}
    by_work: dict[object, Node] = {}
    for value in dependency_order(values[:wanted]):
        slot = slots[value]
        operands = tuple(by_value[operand] for operand in value.operands)
        # Each output needs a buffer of its own, and constants may differ between calls.
        is_unique = slot < wanted or held[slot] or value.constants or value.data is not None
        work = value if is_unique else (value.step, operands)
        if work not in by_work:
            by_work[work] = Node(len(by_work), slot, value.step, operands)
        node = by_value[value] = by_work[work]
        node.is_wanted, node.is_held = slot < wanted, held[slot]
    nodes = list(by_work.values())
    largest = max(max(node.reach, node.form.size * node.is_wanted) for node in nodes)
    for node in nodes:
        node._estimate()
        node.is_output = node.is_wanted or (node.is_held and _is_worth_keeping(node, largest))
    return nodes


def _is_worth_keeping(node: Node, largest: int) -> bool:
    """A held value that is not kept stays pending, and is computed again if it is ever needed."""
    if isinstance(node.step, Leaf | View | Count) or not node.operands:
        return False
    return node.form.size <= tuning.EXPANSION * largest or node.cost > tuning.KEEP_EXPANDED_COST
