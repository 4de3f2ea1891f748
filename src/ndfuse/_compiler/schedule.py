"""Cutting a graph into groups, each of which becomes one kernel.

This takes one walk from results to inputs. Every node receives demands from its readers: a group,
and the index at which that group needs it. The node is computed inline for all of them, unless that
is impossible or wasteful; then it is stored, by a group that runs no later than its readers. No
pattern is recognised by name: softmax is three passes because its reductions are demanded at an
index that has only the row's counter in it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from ndfuse._basics import tuning
from ndfuse._basics.boxes import borders
from ndfuse._basics.dtypes import int64
from ndfuse._basics.layout import Layout, Shape, dense
from ndfuse._compiler.epilogues import can_follow
from ndfuse._compiler.groups import Group, Instance, Root
from ndfuse._compiler.indexing import Index, address, coordinates, counter, volume
from ndfuse._compiler.nodes import Node, memory_cost
from ndfuse._graph.step import (
    Count,
    Gather,
    Leaf,
    LibraryCall,
    Map,
    NativeCall,
    Part,
    Patch,
    Product,
    Reduce,
    Roll,
    Scan,
    Stack,
    View,
    view_step,
)


def _loop_order(layout: Layout, crossing: int | None = None) -> list[int]:
    """Return the axes in the order of memory, but with those that will be unrolled innermost.

    The `crossing` axis, along which a transposed operand is contiguous, goes next to the innermost
    so that the two can be tiled together.
    """
    order = list(layout.order)
    if crossing in order[:-1]:
        order.remove(crossing)
        order.insert(-1, crossing)
    return sorted(order, key=lambda axis: layout.shape[axis] <= tuning.UNROLLED)


def _streams_well(node: Node) -> bool:
    """Whether reducing one result at a time reads memory in long runs, or from the cache."""
    assert isinstance(node.step, Reduce)
    operand = node.operands[0]
    if operand.has_row_factor and operand.layout.order[-1] not in node.step.axes:
        return False
    if operand.is_expanded and operand.reach * operand.layout.dtype.itemsize <= tuning.CACHED_BYTES:
        return True
    run = 1
    for axis in reversed(operand.layout.order):
        if axis in node.step.axes:
            run *= operand.layout.shape[axis]
        elif operand.layout.shape[axis] > tuning.UNROLLED:
            break
    return run >= min(node.reduced_size, tuning.REGISTER_COLUMNS)


def reduces_in_place(node: Node, rows: int) -> bool:
    """Whether each of a reduction's results should be computed entirely by one thread."""
    if node.reduced_size <= tuning.SHORT:
        return True
    is_shared_walk = (
        node.operands[0].is_expanded and node.reduced_size > tuning.PARALLEL_ROWS * rows
    )
    enough = tuning.SHARED_WALK_ROWS if is_shared_walk else tuning.PARALLEL_ROWS
    return rows >= enough and _streams_well(node)


class _Scheduler:
    def __init__(
        self, nodes: list[Node], reduces_in_place: Callable[[Node, int], bool], has_epilogues: bool
    ) -> None:
        self.reduces_in_place = reduces_in_place
        self.has_epilogues = has_epilogues
        self.groups: list[Group] = []
        self.demands: dict[Node, dict[tuple[Group, Index], Instance]] = defaultdict(dict)
        # Nodes that have to be whole and in memory before their readers start, and why.
        self.needed_whole: dict[Node, str] = {}
        # A node with a floor must be stored by a group of higher rank.
        self.floors: dict[Node, int] = defaultdict(lambda: -1)
        # The patches that have each node as their base, with the root that stores the new part.
        self.heirs: dict[Node, list[tuple[Node, Instance]]] = defaultdict(list)
        self.assignments: set[Instance] = set()
        self.views: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            if isinstance(node.step, View):
                self.views[node.base].append(node)
        self.parts: dict[Node, list[Node]] = defaultdict(list)
        self.large = sum(
            1 << node.number
            for node in nodes
            if node.layout.size > tuning.SHORT and not isinstance(node.step, Count)
        )
        for node in reversed(nodes):
            self.complete_patches(node)
            if isinstance(node.step, Patch):
                self.place_patch(node, node.step)
            elif isinstance(node.step, Part):
                self.parts[node.operands[0]].append(node)
            elif isinstance(node.step, LibraryCall):
                self.place_call(node)
            elif not isinstance(node.step, Leaf | View):
                self.place(node)

    def first_reader(self, node: Node) -> int:
        ranks = [group.rank for group, _ in self.demands[node]]
        return max([self.floors[node], *ranks])

    def new_group(self) -> Group:
        self.groups.append(Group(len(self.groups)))
        return self.groups[-1]

    def place_call(self, node: Node) -> None:
        for operand in node.operands:
            self.needed_whole[operand.base] = f"{node.step.name} needs the whole of it"
        if instance := self.epilogue_of(node):
            group = instance.group
            group.product = instance
            group.parts = [node] if node.is_output or len(self.demands[node]) > 1 else []
            group.factors = [self.read(operand, group, []) for operand in node.operands]
            return
        group = self.new_group()
        group.call = node
        group.parts = [node] if isinstance(node.step, NativeCall) else self.parts[node]
        group.instances = [self.read(operand, group, []) for operand in node.operands]

    def epilogue_of(self, node: Node) -> Instance | None:
        """Return where a product's first reader demands it, if the two can run as one."""
        if not (self.has_epilogues and isinstance(node.step, Product)) or node in self.needed_whole:
            return None
        first_reader = self.first_reader(node)
        found = [x for x in self.demands[node].values() if x.group.rank == first_reader]
        if len(found) != 1 or not can_follow(found[0]):
            return None
        # An assignment could not reuse its array's memory if the product were reading that.
        is_assigning = any(root.instance in self.assignments for root in found[0].group.roots)
        return None if is_assigning else found[0]

    def place_piece(self, piece: Node, floor: int) -> Instance:
        self.floors[piece] = floor
        return self.store(piece, [], "it is part of an array that is being assigned to")

    def place_patch(self, node: Node, step: Patch) -> None:
        """Store a patch's new parts. The rest waits until all readers of the base are known."""
        sources = node.operands[step.has_base :]
        for place, source in zip(step.places, sources, strict=True):
            root = self.place_piece(node.piece(place, source), self.first_reader(node))
        if step.has_base:
            self.heirs[node.operands[0]].append((node, root))
            self.assignments.add(root)

    def complete_patches(self, base: Node) -> None:
        """Fill in the unassigned elements of the patches of `base`, reusing its memory if safe."""
        heirs = self.heirs.pop(base, [])
        for patch, root in heirs:
            assert isinstance(patch.step, Patch)
            edges = borders(base.layout, *patch.step.places[0])
            is_stored_anyway = base.is_in_memory or edges is None
            if len(heirs) == 1 and is_stored_anyway and self.may_overwrite(base, root):
                patch.home = (base, 0)
                self.floors[base] = max(self.floors[base], root.group.rank)
                self.needed_whole[base] = "part of it is then assigned to"
            elif edges is None:
                self.place_piece(patch.piece((base.layout, 0), base), root.group.rank)
            else:
                for edge in edges:
                    view = Node(base.number, -1, view_step(*edge), (base,))
                    self.place_piece(patch.piece(edge, view), self.first_reader(patch))

    def may_overwrite(self, base: Node, root: Instance) -> bool:
        """Whether every reader of `base` is done with each element before `root` overwrites it."""
        if base.is_held or base.is_wanted:
            return False
        assert root.node.home is not None
        written = root.index._replace(constant=root.node.home[1])
        # Where a view of a leaf starts is known only at run time.
        readers = [base, *self.views[base]]
        return all(
            group.rank > root.group.rank
            or (
                group is root.group
                and reader is base
                and base not in self.needed_whole
                and (index == written or index.is_apart_from(written))
            )
            for reader in readers
            for group, index in self.demands[reader]
        )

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
        if node in self.needed_whole:
            return self.needed_whole[node]
        for instance in instances:
            if obstacle := self.obstacle(instance):
                return obstacle
        # For an expanded value, assume that short loops will be unrolled, which avoids storing it.
        free = tuning.SHORT if node.is_expanded else tuning.UNROLLED
        size, work = (
            node.layout.size,
            sum(instance.index.executions(free) for instance in instances),
        )
        storing = (2 * size + min(work, size * len(instances))) * memory_cost(node.layout)
        kernels = len({instance.group for instance in instances})
        if kernels > 1 and node.follows_product and self.has_epilogues:
            return "several kernels read it, and it is stored in place of a product"
        is_reused = kernels >= tuning.KEEP_EXPANDED_KERNELS
        if node.is_expanded and not (is_reused and node.layout.nbytes <= tuning.LAST_CACHE_BYTES):
            storing = max(storing, work * tuning.KEEP_EXPANDED_COST)
        if node.operands and not node.is_expanded and any(x.group.is_full for x in instances):
            return "the kernel that reads it is as long as a kernel may be"
        afresh = max(min(work, size * kernels), size)
        again = (afresh - size) * node.cost + (work - afresh) * node.nearby_cost
        if again > storing + tuning.KERNEL_COST:
            return f"each element would be computed {work / size:,.0f} times"
        if len(instances) > tuning.MAX_RECOMPUTATIONS:
            return f"it is read through {len(instances)} different views"
        return ""

    def obstacle(self, instance: Instance) -> str:
        """Return why an instance cannot be computed where it is demanded, if it cannot."""
        node = instance.node
        if instance.group.product and not isinstance(node.step, Map | Count):
            return "only elementwise work can join a product"
        if _is_aligned(node):
            return ""
        if (at := coordinates(instance.index, node.layout)) is None:
            return "it is read through a reshape that joins its axes"
        if isinstance(node.step, Scan):
            *rows, last = instance.index.axes or (instance.group.top,)
            axis, is_shared = (
                node.step.axis,
                volume({*rows} & {*instance.group.spine}) >= tuning.PARALLEL_ROWS,
            )
            uses = sum(last in coordinate.axes for coordinate in at)
            if not (
                is_shared
                and uses == 1
                and at[axis] == counter(last)
                and last.extent == node.layout.shape[axis]
            ):
                return "its running totals have to be made in order"
        rows_shared = volume({*instance.index.axes} & {*instance.group.spine})
        if isinstance(node.step, Reduce) and not self.reduces_in_place(node, rows_shared):
            return "its reduction ends only when all threads have finished"
        return ""

    def store(self, node: Node, instances: list[Instance], reason: str) -> Instance:
        """Make `node` a root of the last group that can take it, to keep it near its readers."""
        is_split = isinstance(node.step, Reduce) and not self.reduces_in_place(
            node, node.layout.size
        )
        first_reader = self.first_reader(node)
        node.is_output |= node.is_held
        local = [instance for instance in instances if instance.group.rank == first_reader]
        if len(local) == 1 and not is_split and node not in self.needed_whole:
            (instance,) = local
            group, path = instance.group, instance.index.axes
            if (
                instance.index.covers(node.layout)
                and group.accepts(path)
                and not self.obstacle(instance)
            ):
                group.add(Root(instance, path, False, reason))
                self.expand(instance)
                return instance
        domain, order = _domain(node, is_split)
        extents = [domain.shape[axis] for axis in order]
        for group in self.groups[first_reader + 1 :]:
            is_related = (
                group.sources & node.sources & self.large or node.layout.size <= tuning.SHORT
            )
            if (
                is_related
                and not (isinstance(node.step, Scan) or group.product)
                and group.accepts(group.top.nest(extents), is_split)
            ):
                break
        else:
            group = self.new_group()
        path = group.top.nest(extents)
        at = [Index()] * len(domain.shape)
        for axis, loop in zip(order, path, strict=True):
            at[axis] = counter(loop)
        if is_split:
            assert isinstance(node.step, Reduce)
            kept = [index for axis, index in enumerate(at) if axis not in node.step.axes]
            instance = self.demand(node, group, address(kept, _kept_strides(node)))
            self.reduction(instance, at)
        else:
            instance = self.demand(node, group, address(at, node.layout.strides))
            self.expand(instance, at)
        group.add(Root(instance, path, is_split, reason))
        return instance

    def expand(self, instance: Instance, at: list[Index] | None = None) -> None:
        """Compute an instance inline, by demanding its operands."""
        node, group, index, step = instance.node, instance.group, instance.index, instance.node.step
        group.cost += 1 + step.cost
        if _is_aligned(node):
            instance.args = [self.demand(operand, group, index) for operand in node.operands]
            return
        at = at or coordinates(index, node.layout)
        assert at is not None
        if isinstance(step, Reduce):
            layout = node.operands[0].layout
            axes = [axis for axis in _loop_order(layout) if axis in step.axes]
            inside = index.axes[-1] if index.terms else group.top
            loops = dict(zip(axes, inside.nest(layout.shape[axis] for axis in axes), strict=True))
            if len(at) < len(layout.shape):
                for axis in step.axes:
                    at.insert(axis, Index())
            self.reduction(
                instance, [counter(loops[n]) if n in loops else x for n, x in enumerate(at)]
            )
        elif isinstance(step, Scan):
            instance.reduced_axes = at[step.axis].axes
            instance.args = [self.read(node.operands[0], group, at)]
        elif isinstance(step, Stack):
            instance.coordinates = {step.axis: at[step.axis]}
            if len(node.operands[0].layout.shape) < len(at):
                at = at[: step.axis] + at[step.axis + 1 :]
            instance.args = [self.read(operand, group, at) for operand in node.operands]
        elif isinstance(step, Roll):
            self.needed_whole[node.operands[0].base] = "it is rolled"
            instance.coordinates = {n: at[n] for n in node.layout.order if step.shifts[n]}
            instance.args = [self.read(node.operands[0], group, at)]
        elif isinstance(step, Gather):
            source, offsets = node.operands
            self.needed_whole[source.base] = "it is read at positions that depend on data"
            window = self.read(source, group, at, step.strides)
            instance.args = [window, self.read(offsets, group, at)]
        else:
            instance.args = [self.read(operand, group, at) for operand in node.operands]

    def read(
        self, node: Node, group: Group, at: list[Index], strides: Shape | None = None
    ) -> Instance:
        """Demand an operand at its reader's coordinates. A view of pending work reads its base."""
        strides = node.layout.strides if strides is None else strides
        if isinstance(node.step, View) and node.step.offset is not None:
            return self.demand(node.base, group, address(at, strides, node.step.offset))
        return self.demand(node, group, address(at, strides))

    def reduction(self, instance: Instance, at: list[Index]) -> None:
        step, operand = instance.node.step, instance.node.operands[0]
        assert isinstance(step, Reduce)
        reduced = dense(int64, tuple(operand.layout.shape[axis] for axis in step.axes))
        position = address([at[axis] for axis in step.axes], reduced.strides)
        instance.reduced_axes = position.axes
        if step.reducer.position is not None:
            instance.position = position
        instance.args = [self.read(operand, instance.group, at)]


def _is_aligned(node: Node) -> bool:
    """Whether an element needs only the elements at the same place in its operands' memory."""
    return not isinstance(node.step, Reduce | Scan | Gather | Roll | Stack) and all(
        operand.layout.shape == node.layout.shape
        and operand.layout.strides == node.layout.strides
        and not (isinstance(operand.step, View) and operand.step.offset is not None)
        for operand in node.operands
    )


def _kept_strides(node: Node) -> list[int]:
    assert isinstance(node.step, Reduce)
    keeps_axes = len(node.layout.shape) == len(node.operands[0].layout.shape)
    dropped = node.step.axes if keeps_axes else ()
    return [stride for axis, stride in enumerate(node.layout.strides) if axis not in dropped]


def _domain(node: Node, is_split: bool) -> tuple[Layout, list[int]]:
    """Return the layout that a root's loops run over, and its axes from the outermost loop in."""
    if not is_split:
        is_scan = isinstance(node.step, Scan)
        return node.layout, list(node.layout.order) if is_scan else _loop_order(
            node.layout, node.crossing
        )
    assert isinstance(node.step, Reduce)
    operand, reduced = node.operands[0], node.step.axes
    order = _loop_order(operand.layout)
    is_cached = operand.reach * operand.layout.dtype.itemsize <= tuning.LAST_CACHE_BYTES
    is_narrow = node.layout.size * (1 if is_cached else 4) <= tuning.REGISTER_COLUMNS
    if is_narrow or (operand.is_expanded and not operand.has_row_factor):
        order.sort(key=lambda axis: axis in reduced)
    return operand.layout, order


def schedule(
    nodes: list[Node],
    reduces_in_place: Callable[[Node, int], bool] = reduces_in_place,
    has_epilogues: bool = True,
) -> list[Group]:
    """Return the groups in the order in which they run."""
    return _Scheduler(nodes, reduces_in_place, has_epilogues).groups[::-1]
