"""Where a kernel's code is as it is printed: which loops are open, and what has been computed."""

from collections.abc import Callable, Sequence
from functools import partial

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Function, Register, splat, vector
from ndfuse._backends.cpu.instructions import apply
from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import DType, int32, int64, uint8
from ndfuse._ir import kernel as ir
from ndfuse._ir.scalar import Expr, convert, select

SCALAR = Lanes(1)


def least(a: Expr, b: Expr | int) -> Expr:
    return select(a < b, a, b)


class Cursor:
    """Starts by finding the task's tile of every loop.

    Attributes:
        counts: The first lane of each result whose lanes count up from there.
        seams: For each result that is one thing in its first lanes and another in the rest, how
            many those first lanes are, and then the two things unless they are true and false.
        across: The loop that runs across `lanes`, if one is open.
        is_wide: Those are the wide rounds of a hot kernel.
        counters: Each open loop's counter, in its first lane. `~loop` is the number of its tile.
        bounds: Where each loop starts and stops.
    """

    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        self.kernel = kernel
        self.function = Function(target)
        self.results: dict[int, Sequence[Register]] = {}
        self.counts: dict[int, Register] = {}
        self.seams: dict[int, Sequence[Register]] = {}
        self.across: int | None = None
        self.lanes = SCALAR
        self.is_wide = False
        self.counters: dict[int, Register] = {}
        self.bounds: dict[int, tuple[Register, Register]] = {}
        self._words: dict[tuple[ir.Argument, str], str] = {}
        task = Register("%task", int64)
        for number, loop in reversed(list(enumerate(kernel.loops))):
            start, stop = splat(0, int64), self.size(loop.extent)
            if loop.tile and loop.tiles:
                tile, tiles = self.size(loop.tile), self.size(loop.tiles)
                self.counters[~number] = self.integer("urem", task, tiles)
                task = self.integer("udiv", task, tiles)
                start = self.integer("mul", self.counters[~number], tile)
                stop = self.of(lambda a, n, b: least(a + n, b), start, tile, stop)
            self.bounds[number] = (start, stop)

    def word(self, argument: ir.Argument, type: str) -> str:
        if (argument, type) not in self._words:
            at = self.function.at_entry(f"getelementptr i64, ptr %arguments, i64 {argument.number}")
            self._words[argument, type] = self.function.at_entry(f"load {type}, ptr {at}")
        return self._words[argument, type]

    def size(self, size: ir.Size) -> Register:
        if isinstance(size, int):
            return splat(size, int64)
        return Register(self.word(size, "i64"), int64)

    def of(self, formula: Callable[..., Expr], *args: Register) -> Register:
        return apply(self.function, formula, args)[0]

    def integer(self, instruction: str, a: Register, b: Register) -> Register:
        lanes = max(a.lanes, b.lanes)
        a, b = self.function.widen(a, lanes), self.function.widen(b, lanes)
        return self.function.emit(f"{instruction} {a}, {b.name}", a.dtype, lanes)

    def converted(self, value: Register, dtype: DType) -> Register:
        return self.of(partial(convert, dtype=dtype), value)

    def lanes_until(self, width: int, counter: Register, stop: Register) -> Lanes:
        return Lanes(
            width, self.of(lambda i, n: convert(least(n - i, width), int32), counter, stop)
        )

    def first_lane(self, at: ir.Linear) -> Register:
        total = self.size(at.constant)
        for loop, stride in at.terms:
            term = self.counters[loop]
            if stride != 1:
                term = self.integer("mul nsw", term, self.size(stride))
            total = term if total.name == "0" else self.integer("add nsw", total, term)
        return total

    def stride(self, at: ir.Linear) -> ir.Size:
        """Return how far an access moves from one lane to the next."""
        return 0 if self.across is None else at.stride(self.across)

    def lane_steps(self, stride: ir.Size, dtype: DType = int64) -> Register:
        if isinstance(stride, int):
            return vector((lane * stride for lane in range(self.lanes.width)), dtype)
        step = self.converted(self.size(stride), dtype)
        return self.integer("mul", vector(range(self.lanes.width), dtype), step)

    def scratch(self, offset: int) -> str:
        return access.advance(self.function, "%scratch", uint8, offset)

    def pointer(self, statement: ir.Load | ir.Store) -> str:
        if isinstance(statement.pointer, ir.RowBuffer):
            base = self.scratch(statement.pointer.offset)
        else:
            base = self.word(statement.pointer, "ptr")
        return access.advance(self.function, base, statement.dtype, self.first_lane(statement.at))

    def forget(self, result: int) -> None:
        self.counts.pop(result, None)
        self.seams.pop(result, None)

    def arguments(self, results: Sequence[int]) -> list[Register]:
        return [part for result in results for part in self.results[result]]
