"""Cutting a graph into groups, each of which becomes one kernel.

One walk, from results to inputs, does it. Every node receives demands from its readers: a group,
and the index at which that group needs it. The node is computed in place for all of them, unless
that is impossible or wasteful; then it is stored, by a group that runs no later than its readers.
No pattern is recognised by name: softmax is three passes because its reductions are demanded at an
index that has only the row's counter in it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import int64
from ndfuse._basics.form import Form, dense
from ndfuse._engine.indexing import Axis, Index, address, coordinates, counter, volume
from ndfuse._engine.nodes import Node
from ndfuse._graph.step import Gather, Leaf, Reduce, View


class Instance:
    """A node at one index of one group. With no `args` it is read from memory.

    A reduction folds the loops `folds`, and `position` numbers the elements that it meets.
    """

    __slots__ = ("args", "folds", "group", "index", "node", "position")

    def __init__(self, node: Node, group: Group, index: Index) -> None:
        self.node = node
        self.group = group
        self.index = index
        self.args: list[Instance] | None = None
        self.folds: tuple[Axis, ...] = ()
        self.position = Index()


class Root(NamedTuple):
    """An instance that its group stores.

    A split reduction stores one partial state for each task's share of `instance.folds`.
    """

    instance: Instance
    path: tuple[Axis, ...]
    is_split: bool
    reason: str


class Group:
    """`spine` holds the loops that surround all of its roots: threads share those."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.top = Axis()
        self.roots: list[Root] = []
        self.instances: list[Instance] = []
        self.spine: tuple[Axis, ...] = ()
        self.sources = 0

    def accepts(self, path: tuple[Axis, ...]) -> bool:
        """Whether a root in these loops leaves the threads enough to share."""
        common = _common(self.spine, path)
        return common == self.spine == path or volume(common) >= tuning.PARALLEL_ROWS

    def add(self, root: Root) -> None:
        self.spine = _common(self.spine, root.path) if self.roots else root.path
        self.sources |= root.instance.node.sources
        self.roots.append(root)


def _common(first: tuple[Axis, ...], second: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(a for a, b in zip(first, second, strict=False) if a is b)


def _loop_order(form: Form) -> list[int]:
    """Return the axes in the order of memory, but with those that will be unrolled innermost."""
    return sorted(form.order, key=lambda axis: form.shape[axis] <= tuning.UNROLLED)


def _streams_well(node: Node) -> bool:
    """Whether folding each result in turn reads memory in long runs, or from the cache."""
    assert isinstance(node.step, Reduce)
    operand = node.operands[0]
    if operand.is_expanded and operand.reach * operand.form.dtype.itemsize <= tuning.CACHED_BYTES:
        return True
    run = 1
    for axis in reversed(operand.form.order):
        if axis in node.step.axes:
            run *= operand.form.shape[axis]
        elif operand.form.shape[axis] > tuning.UNROLLED:
            break
    return run >= min(node.folded, tuning.REGISTER_COLUMNS)


def _folds_in_place(node: Node, rows: int) -> bool:
    """Whether one thread can take each of a reduction's results from start to finish."""
    return node.folded <= tuning.SHORT or (rows >= tuning.PARALLEL_ROWS and _streams_well(node))


class _Scheduler:
    def __init__(self, nodes: list[Node]) -> None:
        self.groups: list[Group] = []
        self.demands: dict[Node, dict[tuple[Group, Index], Instance]] = defaultdict(dict)
        self.gathered = {node.operands[0] for node in nodes if isinstance(node.step, Gather)}
        self.large = sum(
            node.sources
            for node in nodes
            if isinstance(node.step, Leaf) and node.form.size > tuning.SHORT
        )
        for node in reversed(nodes):
            if not node.is_in_memory:
                self.place(node)

    def demand(self, node: Node, group: Group, index: Index) -> Instance:
        if (group, index) not in self.demands[node]:
            self.demands[node][group, index] = instance = Instance(node, group, index)
            group.instances.append(instance)
        return self.demands[node][group, index]

    def place(self, node: Node) -> None:
        instances = list(self.demands[node].values())
        reason = self.reason_to_store(node, instances)
        if reason:
            self.store(node, instances, reason)
        else:
            for instance in instances:
                self.expand(instance)

    def reason_to_store(self, node: Node, instances: list[Instance]) -> str:
        if node.is_output:
            return "it was asked for" if node.is_wanted else "the program still refers to it"
        if node in self.gathered:
            return "it is read at positions that depend on data"
        if isinstance(node.step, View):
            return ""
        for instance in instances:
            if obstacle := self.obstacle(instance):
                return obstacle
        size, work = node.form.size, sum(instance.index.executions() for instance in instances)
        storing = (2 * size + min(work, size * len(instances))) * tuning.MEMORY_COST
        if node.is_expanded:
            storing *= tuning.KEEP_EXPANDED_COST // tuning.MEMORY_COST
        if (work - size) * node.cost > storing + tuning.KERNEL_COST:
            return f"each element would be computed {work / size:,.0f} times"
        if len(instances) > tuning.MAX_RECOMPUTATIONS:
            return f"it is read through {len(instances)} different views"
        return ""

    def obstacle(self, instance: Instance) -> str:
        """Return why an instance cannot be computed where it is demanded, if it cannot."""
        node = instance.node
        if not _is_aligned(node) and coordinates(instance.index, node.form) is None:
            return "it is read through a reshape that joins its axes"
        if isinstance(node.step, Reduce):
            rows = volume(set(instance.index.axes) & set(instance.group.spine))
            if not _folds_in_place(node, rows):
                return "its reduction ends only when all threads have finished"
        return ""

    def store(self, node: Node, instances: list[Instance], reason: str) -> None:
        """Make `node` a root of the last group that can take it, so that it sits by its readers."""
        is_split = isinstance(node.step, Reduce) and not _folds_in_place(node, node.form.size)
        first_reader = max((instance.group.rank for instance in instances), default=-1)
        local = [instance for instance in instances if instance.group.rank == first_reader]
        if len(local) == 1 and not is_split and node not in self.gathered:
            (instance,) = local
            group, path = instance.group, instance.index.axes
            if (
                instance.index.covers(node.form)
                and group.accepts(path)
                and not self.obstacle(instance)
            ):
                group.add(Root(instance, path, False, reason))
                self.expand(instance)
                return
        domain, order = _domain(node, is_split)
        extents = [domain.shape[axis] for axis in order]
        for group in self.groups[first_reader + 1 :]:
            is_related = group.sources & node.sources & self.large or node.form.size <= tuning.SHORT
            if is_related and group.accepts(group.top.nest(extents)):
                break
        else:
            group = Group(len(self.groups))
            self.groups.append(group)
        path = group.top.nest(extents)
        at = [Index()] * len(domain.shape)
        for axis, loop in zip(order, path, strict=True):
            at[axis] = counter(loop)
        if is_split:
            assert isinstance(node.step, Reduce)
            kept = [index for axis, index in enumerate(at) if axis not in node.step.axes]
            instance = self.demand(node, group, address(kept, _kept_strides(node)))
            self.fold(instance, at)
        else:
            instance = self.demand(node, group, address(at, node.form.strides))
            self.expand(instance, at)
        group.add(Root(instance, path, is_split, reason))

    def expand(self, instance: Instance, at: list[Index] | None = None) -> None:
        """Compute an instance in place, by demanding its operands."""
        node, group, index, step = instance.node, instance.group, instance.index, instance.node.step
        if _is_aligned(node):
            instance.args = [self.demand(operand, group, index) for operand in node.operands]
            return
        at = at or coordinates(index, node.form)
        assert at is not None
        if isinstance(step, Reduce):
            form = node.operands[0].form
            axes = [axis for axis in _loop_order(form) if axis in step.axes]
            inside = index.axes[-1] if index.terms else group.top
            loops = dict(zip(axes, inside.nest(form.shape[axis] for axis in axes), strict=True))
            if len(at) < len(form.shape):
                for axis in step.axes:
                    at.insert(axis, Index())
            self.fold(instance, [counter(loops[n]) if n in loops else x for n, x in enumerate(at)])
        elif isinstance(step, Gather):
            source, offsets = node.operands
            instance.args = [
                self.demand(source, group, address(at, step.window.strides)),
                self.read(offsets, group, at),
            ]
        else:
            instance.args = [self.read(operand, group, at) for operand in node.operands]

    def read(self, node: Node, group: Group, at: list[Index]) -> Instance:
        """Demand an operand at its reader's coordinates. A view of pending work is seen through."""
        if isinstance(node.step, View) and node.step.offset is not None:
            return self.demand(
                node.operands[0], group, address(at, node.form.strides, node.step.offset)
            )
        return self.demand(node, group, address(at, node.form.strides))

    def fold(self, instance: Instance, at: list[Index]) -> None:
        step, operand = instance.node.step, instance.node.operands[0]
        assert isinstance(step, Reduce)
        folded = dense(int64, tuple(operand.form.shape[axis] for axis in step.axes))
        position = address([at[axis] for axis in step.axes], folded.strides)
        instance.folds = position.axes
        if step.reducer.position is not None:
            instance.position = position
        instance.args = [self.read(operand, instance.group, at)]


def _is_aligned(node: Node) -> bool:
    """Whether an element needs only the elements at the same place in its operands' memory."""
    return not isinstance(node.step, Reduce | Gather) and all(
        operand.form.shape == node.form.shape
        and operand.form.strides == node.form.strides
        and not (isinstance(operand.step, View) and operand.step.offset is not None)
        for operand in node.operands
    )


def _kept_strides(node: Node) -> list[int]:
    assert isinstance(node.step, Reduce)
    keeps_axes = len(node.form.shape) == len(node.operands[0].form.shape)
    dropped = node.step.axes if keeps_axes else ()
    return [stride for axis, stride in enumerate(node.form.strides) if axis not in dropped]


def _domain(node: Node, is_split: bool) -> tuple[Form, list[int]]:
    """Return the form that a root's loops run over, and its axes from the outermost loop in."""
    if not is_split:
        return node.form, _loop_order(node.form)
    assert isinstance(node.step, Reduce)
    operand, folded = node.operands[0], node.step.axes
    order = _loop_order(operand.form)
    if node.form.size <= tuning.REGISTER_COLUMNS or operand.is_expanded:
        order.sort(key=lambda axis: axis in folded)
    return operand.form, order


def schedule(nodes: list[Node]) -> list[Group]:
    """Return the groups in the order in which they run."""
    return _Scheduler(nodes).groups[::-1]
