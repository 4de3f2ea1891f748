"""Mapping a kernel's loops to blocks and threads. The mapping depends only on sizes.

A block runs one task. Each loop takes a bit field of the thread index, and nested loops take
different fields. The lowest bits go to the loop with the smallest strides, so that a warp's
accesses coalesce. A loop has the same mapping in all its passes, so an element is read and written
by the same thread. That is what lets a kernel overwrite its input.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ndfuse._backends.cuda import tuning
from ndfuse._ir import kernel as ir


class Spread(NamedTuple):
    """How a block's threads share one loop.

    Attributes:
        threads: How many threads share its iterations, round-robin.
        spacing: The difference in thread index between neighbours along the loop.
        lanes: How many consecutive iterations each thread takes in one turn.
        turns: The most turns that a thread takes, or 0 if that is known only at launch.
    """

    threads: int = 1
    spacing: int = 1
    lanes: int = 1
    turns: int = 0

    @property
    def step(self) -> int:
        return self.threads * self.lanes

    @property
    def bits(self) -> int:
        """Return the bits of a thread's number that give its place along the loop."""
        return (self.threads - 1) * self.spacing


class ThreadMapping(NamedTuple):
    """How each loop is spread over threads. It is compiled into the kernel."""

    spreads: tuple[Spread, ...]

    @property
    def threads(self) -> int:
        return max([tuning.WARP, *(spread.threads * spread.spacing for spread in self.spreads)])


class Deal(NamedTuple):
    """A mapping, the tile length of each tiled loop, and the loops whose rows fit in registers."""

    mapping: ThreadMapping
    tiles: dict[int, int]
    keepable: set[int]


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def _walk(
    body: tuple[ir.Statement, ...], around: tuple[int, ...] = ()
) -> Iterator[tuple[ir.Statement, tuple[int, ...]]]:
    for statement in body:
        yield statement, around
        if isinstance(statement, ir.Pass):
            yield from _walk(statement.body, (*around, statement.loop))


class _Access(NamedTuple):
    """A load or store, with its stride along one loop. An indirect access has no `stride`."""

    runs: int
    itemsize: int
    stride: int | None

    @property
    def gap(self) -> int:
        """Return the bytes from one iteration's element to the next."""
        return self.itemsize * (1 if self.stride is None else abs(self.stride))


class _Dealer:
    def __init__(self, kernel: ir.Kernel, arguments: Sequence[int]) -> None:
        def value(size: ir.Size) -> int:
            return size if isinstance(size, int) else arguments[size.number]

        self.extents = [value(loop.extent) for loop in kernel.loops]
        self.tiled = [n for n, loop in enumerate(kernel.loops) if loop.tile]
        self.nests: set[tuple[int, ...]] = set()
        self.reduced: set[int] = set()
        # One thread must run these loops in order: they carry a total in a register or in memory.
        self.serial: set[int] = set()
        self.with_rows: set[int] = set()
        self.cost = 0
        self.accesses: dict[int, list[_Access]] = defaultdict(list)
        self.spreads: dict[int, Spread] = {}
        for statement, around in _walk(kernel.body):
            match statement:
                case ir.Pass(loop, _, reductions):
                    self.nests.add((*around, loop))
                    self.reduced.update([loop] if reductions else [])
                case ir.IsFirst(_, loops):
                    self.serial.update(loops)
                    self.reduced.update(loops)
                case ir.Running():
                    self.serial.add(around[-1])
                    self.reduced.add(around[-1])
                case ir.Compute():
                    self.cost += statement.cost
                case ir.Store(pointer=ir.RowBuffer()):
                    self.with_rows.add(around[-1])
                case ir.Load(pointer=ir.Argument()) | ir.Store():
                    count = math.prod(self.extents[loop] for loop in around)
                    for loop in around:
                        stride: int | None = value(statement.at.stride(loop))
                        if not stride and getattr(statement, "indirect", None) is not None:
                            stride = None
                        if stride != 0:
                            access = _Access(count, statement.dtype.itemsize, stride)
                            self.accesses[loop].append(access)

    def around(self, loop: int) -> set[int]:
        """Return the loops that are inside or outside this one."""
        return {other for nest in self.nests if loop in nest for other in nest} - {loop}

    def hot(self, loop: int) -> list[_Access]:
        """Return the accesses that vary with a loop, except those that run far less often."""
        accesses = [access for access in self.accesses[loop] if access.stride is not None]
        most = max((access.runs for access in accesses), default=0)
        return [access for access in accesses if 4 * access.runs > most]

    def waste(self, loop: int) -> tuple[float, int, int]:
        """Return a sort key: how much of each memory sector a warp along this loop would waste."""
        hot = self.hot(loop)
        sectors = [min(x.gap, tuning.SECTOR_BYTES) / x.itemsize for x in hot]
        mean = sum(sectors) / len(hot) if hot else tuning.SECTOR_BYTES
        return mean, min((access.gap for access in hot), default=0), -loop

    def independent(self, loop: int) -> int:
        """Return how many threads the loops around this one can keep busy with no merging."""
        return max(
            math.prod(
                -(-self.extents[x] // self.spreads.get(x, Spread()).lanes)
                for x in nest
                if x != loop and x not in self.reduced
            )
            for nest in self.nests
            if loop in nest
        )

    def lanes(self, loop: int) -> int:
        hot = self.hot(loop)
        if not hot or self.cost > tuning.WIDE_BELOW_COST or any(x.stride != 1 for x in hot):
            return 1
        lanes = min(tuning.WIDE_BYTES // max(x.itemsize for x in hot), tuning.MOST_LANES)
        return lanes if self.extents[loop] >= 4 * lanes else 1

    def threads(self, loop: int, lanes: int, is_first: bool) -> int:
        """Return how many threads a loop could use, if the block had room."""
        extent = self.extents[loop]
        whole = _power_of_two(extent / lanes)
        if loop in self.reduced:
            to_fill = min(tuning.FULL / self.independent(loop), extent / tuning.LEAST_SHARE)
            to_coalesce = extent / tuning.ROW_SHARE if is_first else 1
            most = tuning.BLOCK if loop in self.tiled else tuning.LARGEST_BLOCK
            return min(_power_of_two(max(to_fill, to_coalesce)), whole, most)
        others = self.around(loop) - self.serial if is_first else set()
        return min([whole, tuning.BLOCK, *(self.room(loop, lanes, other) for other in others)])

    def room(self, loop: int, lanes: int, other: int) -> int:
        """Return the most threads that the first-mapped loop can take and leave `other` enough."""
        if other in self.reduced and other not in self.tiled:
            # That reduction cannot be split across blocks, so the only way to get more blocks is to
            # make them narrower.
            sector = tuning.SECTOR_BYTES / max((lanes * x.gap for x in self.hot(loop)), default=1)
            spare = self.independent(other) / lanes * tuning.BLOCK / tuning.FULL
            most = tuning.WARP if self.extents[other] > tuning.WARP else tuning.BLOCK
            is_short = self.extents[other] <= tuning.ROW_SHARE
            return most if is_short else min(_power_of_two(max(sector, spare)), most)
        is_transposed = any(x.stride in (1, -1) for x in self.hot(other))
        return tuning.WARP if other in self.reduced or is_transposed else tuning.BLOCK

    def spread(self, loop: int, is_first: bool) -> None:
        others = [self.spreads[other] for other in self.around(loop) if other in self.spreads]
        spacing = max((other.threads * other.spacing for other in others), default=1)
        lanes = self.lanes(loop) if is_first else 1
        threads = self.threads(loop, lanes, is_first)
        if not is_first:
            threads = min(threads, max(tuning.BLOCK // spacing, 1))
        self.spreads[loop] = Spread(threads, spacing, lanes)

    def spread_all(self) -> None:
        used = {loop for nest in self.nests for loop in nest}
        order = sorted(used - self.serial, key=self.waste)
        for loop in order:
            if self.around(loop).isdisjoint(self.spreads):
                self.spread(loop, is_first=True)
        for loop in sorted(order, key=lambda loop: loop not in self.reduced):
            if loop not in self.spreads:
                self.spread(loop, is_first=False)
        for loop in range(len(self.extents)):
            self.spreads.setdefault(loop, Spread())

    def tiles(self) -> dict[int, int]:
        """Give threads one turn of each parallel loop, and split reduced loops to fill the GPU."""
        tiles = {loop: self.spreads[loop].step for loop in self.tiled if loop not in self.reduced}

        def blocks() -> int:
            return math.prod(-(-self.extents[loop] // tile) for loop, tile in tiles.items())

        while blocks() > tuning.MAX_BLOCKS:
            tiles[max(tiles, key=lambda loop: self.extents[loop] / tiles[loop])] *= 2
        block = ThreadMapping(tuple(self.spreads.values())).threads
        for loop in self.tiled:
            if loop in self.reduced:
                step = self.spreads[loop].step
                pieces = -(-tuning.FULL // (blocks() * block))
                turns = max(-(-self.extents[loop] // (pieces * step)), tuning.LEAST_SHARE)
                tiles[loop] = turns * step
        return tiles

    def deal(self) -> Deal:
        self.spread_all()
        tiles = self.tiles()
        spreads, keepable = [], set()
        for loop, extent in enumerate(self.extents):
            spread = self.spreads[loop]
            turns = _power_of_two(min(tiles.get(loop, extent), extent) / spread.step)
            is_alone = all(self.spreads[other].lanes == 1 for other in self.around(loop))
            if loop in self.with_rows and is_alone and turns * spread.lanes <= tuning.ROW_SHARE:
                keepable.add(loop)
            spreads.append(spread._replace(turns=turns if turns == 1 or loop in keepable else 0))
        return Deal(ThreadMapping(tuple(spreads)), tiles, keepable)


def deal(kernel: ir.Kernel, arguments: Sequence[int]) -> Deal:
    """Map a kernel's loops to threads, given its arguments' values. Its tiles are ignored."""
    return _Dealer(kernel, arguments).deal()
