"""The state of a kernel while it is lowered: which loops are open, and what has been computed."""

from collections.abc import Sequence

from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import DType, int32, int64, uint8
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import kernel as ir
from ndfuse._ir.builder import Builder
from ndfuse._ir.loops import SCRATCH, Active
from ndfuse._ir.scalar import Expr, constant, convert, least
from ndfuse._ir.tiles import split_task, tile_bounds
from ndfuse._ir.vectors import POINTER, advance, argument, vector


class Lanes(NamedTuple):
    """How many lanes the current vectors have, and how many of the first are in use."""

    width: int
    active: Active = None


SCALAR = Lanes(1)


def size(size: ir.Size) -> Expr:
    return constant(size, int64) if isinstance(size, int) else argument(size.number)


class Cursor:
    """The lowering state. Creating it emits the code that finds the task's tile of each loop.

    Attributes:
        results: The parts of each result of the kernel, by its number.
        counts: For each result whose lanes are consecutive integers, the first lane's value.
        splits: For each result that has one value in its first lanes and another in the rest: how
            many those first lanes are, and then the two values unless they are true and false.
        across: The loop that is vectorised, if one is open.
        is_wide: These are the extra-wide iterations of a hot kernel.
        counters: Each open loop's counter, in its first lane. `~loop` is the number of its tile.
        bounds: Where each loop starts and stops.
    """

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        self.kernel = kernel
        self.target = target
        self.builder = b = Builder(target.vector_bytes)
        self.results: dict[int, Sequence[Expr]] = {}
        self.counts: dict[int, Expr] = {}
        self.splits: dict[int, Sequence[Expr]] = {}
        self.across: int | None = None
        self.lanes = SCALAR
        self.is_wide = False
        self.counters: dict[int, Expr] = {}
        self.bounds = {n: (size(0), size(loop.extent)) for n, loop in enumerate(kernel.loops)}
        tiled = [(n, x.tile, x.tiles) for n, x in enumerate(kernel.loops) if x.tile and x.tiles]
        numbers = split_task(b, [size(tiles) for _, _, tiles in tiled])
        for (loop, tile, _), number in zip(tiled, numbers, strict=True):
            self.counters[~loop] = number
            self.bounds[loop] = tile_bounds(b, number, size(tile), self.bounds[loop][1])

    def lanes_until(self, width: int, counter: Expr, stop: Expr) -> Lanes:
        return Lanes(width, self.builder.now(convert(least(stop - counter, width), int32)))

    def first_lane(self, at: ir.Linear) -> Expr:
        terms = [
            self.counters[loop] if stride == 1 else self.counters[loop] * size(stride)
            for loop, stride in at.terms
        ]
        first, *others = terms if terms and not at.constant else [size(at.constant), *terms]
        return sum(others, first)

    def stride(self, at: ir.Linear) -> ir.Size:
        """Return how far an access moves from one lane to the next."""
        return 0 if self.across is None else at.stride(self.across)

    def lane_steps(self, stride: ir.Size, dtype: DType = int64) -> Expr:
        if isinstance(stride, int):
            return vector((lane * stride for lane in range(self.lanes.width)), dtype)
        return vector(range(self.lanes.width), dtype) * convert(size(stride), dtype)

    def pointer(self, statement: ir.Load | ir.Store) -> Expr:
        if isinstance(statement.pointer, ir.RowBuffer):
            base = advance(SCRATCH, statement.pointer.offset, uint8)
        else:
            base = argument(statement.pointer.number, POINTER)
        return advance(base, self.first_lane(statement.at), statement.dtype)

    def forget(self, result: int) -> None:
        self.counts.pop(result, None)
        self.splits.pop(result, None)

    def values(self, results: Sequence[int]) -> list[Expr]:
        return [part for result in results for part in self.results[result]]
