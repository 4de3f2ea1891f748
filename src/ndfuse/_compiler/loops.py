"""A group's final loops: merged where the strides allow, unrolled if short, and tiled.

Tiles depend only on sizes, never on the number of threads, so every reduction gives the same bits
with any number of threads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import int64
from ndfuse._compiler.groups import Group, Instance
from ndfuse._compiler.indexing import Axis, Index, depth, volume
from ndfuse._graph.step import Count, Scan


def _accesses(group: Group) -> list[Index]:
    """Return every index that becomes an address or a number."""
    found = [root.instance.index for root in group.roots]
    for instance in group.instances:
        if instance.args is None or isinstance(instance.node.step, Count):
            found.append(instance.index)
        found += (instance.position, *instance.coordinates.values())
    return found


def axes_of(instance: Instance) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys((*instance.index.axes, *instance.reduced_axes)))


def joined_extents(group: Group, stretched: Container[int] = ()) -> dict[Axis, int]:
    """Return each loop's extent, outer loops first, after neighbours are joined.

    Two loops join if, in every access, one's stride equals the other's stride times its extent. The
    loop with the smaller stride takes the combined extent. The other gets extent 1, so its counter
    stays at 0. Loops whose extents are in `stretched` are marked as running over a family's rows.
    """
    strides: dict[Axis, dict[int, int]] = defaultdict(dict)
    for number, index in enumerate(_accesses(group)):
        for axis, stride in index.terms:
            strides[axis][number] = stride
    reducers: dict[Axis, set[Instance]] = defaultdict(set)
    used: dict[Axis, None] = {}
    for instance in group.instances:
        for axis in axes_of(instance):
            used.update(dict.fromkeys(axis.chain))
        for axis in instance.reduced_axes:
            reducers[axis].add(instance)
    extents = {axis: axis.extent for axis in sorted(used, key=depth)}
    for axis in extents:
        axis.per_row = int(axis.extent in stretched)
    for inner in extents:
        outer = next((axis for axis in reversed(inner.chain[:-1]) if extents[axis] > 1), None)
        if outer is None or reducers[outer] != reducers[inner]:
            continue
        for coarse, fine in ((outer, inner), (inner, outer)):
            overrun = {n: step * extents[fine] for n, step in strides[fine].items()}
            if strides[coarse] == overrun and not fine.per_row:
                fine.per_row = coarse.per_row * extents[fine]
                extents[fine] *= extents[coarse]
                extents[coarse] = 1
                break
    return extents


def cost_of(instance: Instance) -> int:
    return tuning.MEMORY_COST if instance.args is None else instance.node.step.cost


def unrollings(group: Group, extents: dict[Axis, int]) -> list[frozenset[Axis]]:
    """Return the candidate sets of loops to unroll, the most conservative first."""

    def size(unrolled: frozenset[Axis]) -> int:
        total = 0
        for instance in group.instances:
            copies = 1
            for axis in unrolled.intersection(axes_of(instance)):
                copies *= extents[axis]
            total += copies * (1 + instance.node.step.cost)
        return total

    scanned = {a for x in group.instances if isinstance(x.node.step, Scan) for a in x.reduced_axes}
    short = [x for x, extent in extents.items() if 1 < extent <= tuning.SHORT and x not in scanned]
    lengths = sorted({extents[axis] for axis in short})
    options = [frozenset(axis for axis in short if extents[axis] <= n) for n in (1, *lengths)]
    options[1:] = [option for option in options[1:] if size(option) <= tuning.UNROLL_BUDGET]
    sure = [x for x in options if all(extents[axis] <= tuning.UNROLLED for axis in x)][-1]
    # Unit-stride loops (a record's fields) gain most from unrolling. Offer them as a separate
    # candidate, so that a short batch loop cannot use up the budget first.
    fields = {axis for index in _accesses(group) for axis, stride in index.terms if stride == 1}
    records = sure | fields.intersection(short)
    others = (
        [records] if not records <= options[-1] and size(records) <= tuning.UNROLL_BUDGET else []
    )
    return list(dict.fromkeys([sure, options[-1], *others]))


def _most_partials(instance: Instance) -> int:
    """Return the most partial results that a split reduction can afford in time and memory."""
    node = instance.node
    room = max(node.operands[0].reach // tuning.ROWS_PER_PARTIAL, tuning.PARTIAL_ELEMENTS)
    # If the elements are costly (say, reductions themselves), even one can justify a partial.
    repaid = max(node.reduced_size // tuning.ROWS_PER_PARTIAL, node.cost // tuning.COST_PER_PARTIAL)
    return max(1, min(repaid, node.reduced_size, room // node.layout.size))


def _long_part(nest: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Return the outer loops that may be split among tasks, so need a run-time extent."""
    if nest[-1].extent > tuning.SHORT:
        return nest
    return tuple(loop for n, loop in enumerate(nest) if volume(nest[n:]) > tuning.SHORT_NEST)


class Loops:
    """The loops that remain after joining and unrolling.

    Attributes:
        rolled: The loop that each of the group's loops became, unless it was joined or unrolled.
        unrolled: The extent of each of the group's loops that was unrolled.
        tiles: The tile length of each loop that tasks share, outermost first.
        static: The loops whose extent is compiled into the kernel.
        keepable: The loops, and pairs of them, whose values may be kept between passes.
        work: The cost of running them.
    """

    def __init__(
        self, group: Group, extents: dict[Axis, int], unrolled: frozenset[Axis], specialise: bool
    ) -> None:
        self.unrolled = {axis: extents[axis] for axis in extents if axis in unrolled}
        self.rolled: dict[Axis, Axis] = {}
        nearest = {group.top: Axis()}
        for axis, extent in extents.items():
            assert axis.parent is not None
            nearest[axis] = nearest[axis.parent]
            if extent > 1 and axis not in unrolled:
                nearest[axis] = self.rolled[axis] = nearest[axis].child(extent, axis.per_row)
        self.all = list(dict.fromkeys(self.rolled.values()))
        long = {outer for x in self.all for outer in _long_part(x.chain)}
        self.static = set(self.all) - long if specialise else set()
        longest = tuning.ROW_BUFFER_BYTES // int64.itemsize
        nests = [loop.chain[-2:] for loop in self.all if loop not in self.static]
        self.keepable = {x for x in nests + [(x,) for x in self.all] if volume(x) <= longest}
        self.work = sum(self._work(x) * cost_of(x) for x in group.instances)
        self.work += sum(self._work(x.instance) * tuning.MEMORY_COST for x in group.roots)
        self.tiles = self._tile(group)

    def of(self, axes: Iterable[Axis]) -> list[Axis]:
        return [self.rolled[axis] for axis in axes if axis in self.rolled]

    def tile(self, loop: Axis, spare: int) -> int:
        """Return a tile's length. With fewer rows, tiles shrink but keep their alignment."""
        tile = self.tiles[loop]
        if loop.per_row and tile < loop.extent:
            grain = min(tile & -tile, tuning.TILE_ALIGNMENT)
            tile = -(-loop.length(spare) // -(-loop.extent // tile))
            tile += -tile % grain
        return tile

    def count(self, loops: Iterable[Axis], spare: int) -> int:
        """Return the product of these loops' tile counts."""
        count = 1
        for loop in loops:
            count *= -(-loop.length(spare) // self.tile(loop, spare))
        return count

    def _shareable(self, group: Group) -> list[Axis]:
        """Return the loops that surround every store and that can be split among tasks."""
        shared = set(self.all) - self.static
        for root in group.roots:
            shared &= set(self.of(root.path))
        split = {root.instance for root in group.roots if root.is_split}
        for instance in group.instances:
            if instance.reduced_axes and instance not in split:
                shared -= set(self.of(instance.reduced_axes))
                if instance.node.reduced_size > tuning.SHORT:
                    shared &= {x for loop in self.of(instance.index.axes) for x in loop.chain}
        return sorted(shared, key=depth)

    def _work(self, instance: Instance) -> int:
        loops = self.of(axes_of(instance))
        work = volume(max(loops, key=depth).chain) if loops else 1
        for axis in axes_of(instance):
            work *= self.unrolled.get(axis, 1)
        return work

    def _tile(self, group: Group) -> dict[Axis, int]:
        work = self.work
        wanted = min(-(-work // tuning.TASK_COST), tuning.MAX_TASKS)
        splits = [root.instance for root in group.roots if root.is_split]
        reduced = {loop for instance in splits for loop in self.of(instance.reduced_axes)}
        partials = min(map(_most_partials, splits), default=1)
        widest: dict[Axis, int] = defaultdict(int)
        narrowest: dict[Axis, int] = {}
        for index in _accesses(group):
            for axis, stride in index.terms:
                if loop := self.rolled.get(axis):
                    widest[loop] = max(widest[loop], abs(stride))
                    narrowest[loop] = min(narrowest.get(loop, abs(stride)), abs(stride))
        shared = self._shareable(group)
        tiles = {loop: loop.extent for loop in shared}
        if shared and splits and shared[-1] not in reduced:
            tiles[shared[-1]] = min(tiles[shared[-1]], tuning.COLUMN_TILE)
            wanted //= -(-shared[-1].extent // tuning.COLUMN_TILE)
        # Cutting the loop with the longest stride first gives each task compact memory.
        is_crossed = any(instance.node.crossing is not None for instance in group.instances)
        has_scan = any(x.args and isinstance(x.node.step, Scan) for x in group.instances)
        for loop in sorted(shared, key=lambda loop: -widest[loop]) if splits else shared:
            pieces = max(1, min(wanted, partials) if loop in reduced else wanted)
            if not tiles.keys() >= {*loop.chain} and widest[loop] == 1:
                # Threads that write parts of the same short rows suffer from false sharing.
                fewest = 1 if has_scan and tiles[loop] < tuning.STRIP_COLUMNS else 2
                pieces = min(pieces, max(tiles[loop] // tuning.STRIP_COLUMNS, fewest))
            if pieces < tuning.FEW_TASKS:
                pieces = 1 << pieces.bit_length() - 1
            tile = -(-tiles[loop] // pieces)
            if narrowest.get(loop, 1) <= tuning.SHORT:
                # This loop may be vectorised. Costly iterations get a smaller tile alignment.
                is_heavy = work > loop.extent * tuning.TASK_COST // tuning.TILE_ALIGNMENT
                lanes = tuning.TILE_ALIGNMENT // (4 if is_heavy and not is_crossed else 1)
                tile += -tile % lanes if loop.extent >= 4 * lanes or not is_heavy else 0
            pieces = -(-tiles[loop] // tile)
            tiles[loop] = tile
            wanted //= pieces
            partials //= pieces if loop in reduced else 1
        return tiles
