"""A graph as the planner sees it: structure and estimates, with no data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.layout import Layout
from ndfuse._graph.operations import copy_step
from ndfuse._graph.step import (
    Count,
    Leaf,
    LibraryCall,
    Map,
    NativeCall,
    Part,
    Patch,
    Product,
    Reduce,
    Scan,
    Stack,
    Step,
    View,
    view_step,
)
from ndfuse._graph.value import Value, dependency_order

_COSTLY = 10**6


class Node:
    """One value of the graph, or one piece of a patch.

    Attributes:
        slot: Where its value is in the traced list.
        is_wanted: It is what the caller asked for.
        is_held: Something outside the graph refers to it.
        is_output: It is wanted, or it is held and worth keeping, so it outlives the plan.
        home: The node whose memory it is stored in, if not its own, and the offset there.
        reach: The size of the largest array that it is computed from, capped at its own size.
        sources: A bit mask of the arrays that it is computed from.
        crossing: An axis that is innermost in a large operand but not here: a transposed read.
        has_row_factor: It uses a costly expanded value that is constant along its long last axis.
        follows_product: It is an elementwise function of a product that nothing else reads.
        cost: The cost of computing one element from values that are in memory.
        nearby_cost: The same cost, in a kernel that has just read those values.
    """

    def __init__(self, number: int, slot: int, step: Step, operands: tuple[Node, ...]) -> None:
        self.number = number
        self.slot = slot
        self.step = step
        self.layout = step.layout
        self.operands = operands
        self.is_wanted = self.is_held = self.is_output = False
        self.home: tuple[Node, int] | None = None
        self.cost = self.nearby_cost = 0
        self.crossing: int | None = None
        self.has_row_factor = self.follows_product = False
        is_source = isinstance(step, Leaf | Count | Part | Patch | NativeCall)
        reach = self.layout.size if is_source else max((x.reach for x in operands), default=0)
        reach *= len(operands) if isinstance(step, Stack) else 1
        self.reach: int = min(reach, self.layout.size)
        self.sources: int = is_source << number
        for operand in () if is_source else operands:
            self.sources |= operand.sources

    @property
    def base(self) -> Node:
        """Return the node that a view is of, or this one."""
        return self.operands[0] if isinstance(self.step, View) else self

    @property
    def is_in_memory(self) -> bool:
        """Whether its elements are always loaded from memory, and never computed inline."""
        return isinstance(self.base.step, Leaf | Part | Patch | NativeCall)

    @property
    def is_expanded(self) -> bool:
        """Whether it is far larger than its inputs, as pairwise differences of points are."""
        return self.layout.size > tuning.EXPANSION * self.reach

    @property
    def reduced_size(self) -> int:
        """Return how many elements a reduction combines into each result."""
        return self.operands[0].layout.size // self.layout.size

    def memory(self) -> tuple[Node, int]:
        """Return the node that owns the memory which this one is in, and the offset there."""
        node, path = self.base, []
        while home := node.home:
            path.append((node, home[1]))
            node = home[0]
        # Path compression, so that a long chain of patches takes linear time.
        offset = 0
        for tenant, distance in reversed(path):
            offset += distance
            tenant.home = (node, offset)
        return node, offset

    def layout_in(self, values: Sequence[Value]) -> Layout:
        """Return its layout in a traced graph, which may have fewer rows than was planned for."""
        return values[self.slot].layout if 0 <= self.slot < len(values) else self.layout

    def piece(self, place: tuple[Layout, int], source: Node) -> Node:
        """Return a node that stores `source` at a place in this one's memory."""
        piece = Node(self.number, -1, copy_step(place[0]), (source,))
        piece.home = (self, place[1])
        return piece

    def _costs(self, operand: Node, size: int) -> tuple[int, int]:
        """Return what an operand adds to `cost` and to `nearby_cost`."""
        if operand.layout.size < size or operand.layout.repeats:
            return 1, 1
        if not (operand.is_in_memory or operand.is_output):
            return operand.base.cost, operand.base.nearby_cost
        share = min(operand.layout.dtype.itemsize / max(self.layout.dtype.itemsize, 4), 1)
        cost = round(memory_cost(operand.base.layout) * share)
        return cost, min(cost, tuning.NEARBY_COST)

    def estimate(self) -> None:
        times, size = (
            (self.reduced_size, 0) if isinstance(self.step, Reduce) else (1, self.layout.size)
        )
        costs = [self._costs(operand, size) for operand in self.operands]
        self.cost, self.nearby_cost = (
            min(times * (self.step.cost + sum(cost[n] for cost in costs)), _COSTLY) for n in (0, 1)
        )
        for operand in self.operands if isinstance(self.step, Map) and self.layout.order else ():
            layout, source, last = operand.layout, operand.base, self.layout.order[-1]
            if layout.size < self.layout.size and self.layout.shape[last] > tuning.SHORT:
                is_flat = layout.shape[last - len(self.layout.shape) :][:1] in ((), (1,))
                is_costly = source.is_expanded and source.cost >= tuning.KEEP_FROM_COST
                self.has_row_factor |= is_flat and is_costly
            if layout.shape == self.layout.shape and not layout.repeats:
                self.has_row_factor |= operand.has_row_factor
                is_crossed = layout.order[-1] != self.layout.order[-1]
                axis = layout.order[-1] if is_crossed else operand.crossing
                if axis is not None and layout.shape[axis] > tuning.SHORT:
                    self.crossing = axis


def memory_cost(layout: Layout) -> int:
    """Return the cost of reading or writing one element of an array."""
    if layout.nbytes <= tuning.LAST_CACHE_BYTES:
        return tuning.MEMORY_COST
    if layout.is_on_gpu:
        return tuning.MAIN_MEMORY_COST
    # With narrower vectors, fewer elements are computed in the time of one access to main memory.
    return tuning.MAIN_MEMORY_COST * max(cpu.vector_bytes(), 32) // 64


def nodes_of(
    values: Sequence[Value], wanted: int, held: Sequence[bool], steps: Sequence[Step] = ()
) -> list[Node]:
    """Return the graph with operands first, and repeated work merged.

    If `steps` is given, it replaces the values' own steps.
    """
    steps = steps or [value.step for value in values]
    slots = {value: slot for slot, value in enumerate(values)}
    by_value: dict[Value, Node] = {}
    by_work: dict[object, Node] = {}
    reductions: dict[object, Value] = {}
    for value in dependency_order(values[:wanted]):
        slot = slots[value]
        operands = tuple(by_value[operand] for operand in value.operands)
        # Each output needs a buffer of its own, and constants may differ between calls.
        is_unique = slot < wanted or held[slot] or value.constants or isinstance(value.step, Leaf)
        step = steps[slot]
        if isinstance(step, View):
            operands = (operands[0].base,)
        elif isinstance(step, Reduce) and not is_unique:
            # Reductions that differ only in `keepdims` share memory: the second is a view.
            first = reductions.setdefault((step.reducer, step.axes, operands), value)
            if first.layout is not value.layout:
                step, operands = view_step(step.layout, 0), (by_value[first],)
        work = value if is_unique else (step, operands)
        if work not in by_work:
            by_work[work] = Node(len(by_work), slot, step, operands)
        node = by_value[value] = by_work[work]
        node.is_wanted, node.is_held = slot < wanted, held[slot]
    nodes = list(by_work.values())
    _choose_outputs(nodes)
    _follow_products(nodes)
    return nodes


def _follow_products(nodes: list[Node]) -> None:
    readers = Counter(operand for node in nodes for operand in node.operands)
    for node in nodes:
        node.follows_product = isinstance(node.step, Map) and any(
            (x.follows_product or (isinstance(x.step, Product) and readers[x] == 1))
            and x.layout.size == node.layout.size
            and not x.is_output
            for x in node.operands
        )


def _choose_outputs(nodes: list[Node]) -> None:
    """Decide which held values to store. The others stay pending, and are recomputed if needed.

    Most named temporaries are never used again, so a cheap one is not stored the first time, unless
    leaving it pending would keep alive arrays that the program has dropped.
    """
    largest = max(max(node.reach, node.layout.size * node.is_wanted) for node in nodes)
    is_light: dict[Node, bool] = {}
    for node in nodes:
        node.estimate()
        step = node.step
        if isinstance(step, Leaf):
            is_light[node] = node.is_held or node.layout.size < tuning.DEFER_FROM
            continue
        is_light[node] = not (
            step.is_repeated or isinstance(step, Reduce | Scan | Patch | LibraryCall)
        ) and all(is_light[operand] or operand.is_output for operand in node.operands)
        if not node.operands or isinstance(step, View) or type(step) is LibraryCall:
            is_kept = False
        elif node.is_in_memory:
            is_kept = True
        elif node.layout.size > tuning.EXPANSION * largest:
            is_kept = node.cost > tuning.KEEP_EXPANDED_COST
        else:
            is_cheap = is_light[node] and node.cost <= tuning.KEEP_HELD_READS * memory_cost(
                node.layout
            )
            is_kept = not is_cheap or node.layout.size < tuning.CHAIN_FROM
        node.is_output = (node.is_wanted and type(step) is not LibraryCall) or (
            node.is_held and is_kept
        )
