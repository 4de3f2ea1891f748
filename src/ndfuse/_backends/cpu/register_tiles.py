"""The parts from which products are built: packed panels, and tiles of sums in registers.

A *panel* is a few vectors wide, and is packed row after row in scratch memory. A *tile* has a few
rows of that width. All addresses are int64, and count bytes.
"""

from collections.abc import Callable, Sequence

from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import DType, int32, int64
from ndfuse._ir.builder import Builder, Variable
from ndfuse._ir.loops import Active
from ndfuse._ir.scalar import Expr, convert, fma, least
from ndfuse._ir.vectors import advance, as_pointer, vector, widen

# For each number of vector registers, the rows in a tile that is 1, 2, 3 or 4 registers wide. The
# tile and its operands fill them: AVX-512 and NEON have 32, and the others 16.
TILE_ROWS = {32: (8, 8, 8, 6), 16: (8, 6, 4)}

# Stands for any stride from lane to lane other than 0 and 1, which have quicker code.
SCATTERED = 2


def spacing(stride: int) -> int:
    return stride if stride in (0, 1) else SCATTERED


def tile_width(columns: int, dtype: DType, processor: Target) -> int:
    """Return how many registers wide the tiles of a result with this many columns should be."""
    registers = -(-columns * dtype.itemsize // processor.vector_bytes)
    widest = len(TILE_ROWS[processor.vector_registers])
    # A narrower tile is a little slower, and may leave fewer of its columns empty.
    widths = range(widest, 1, -1) if registers > widest else (registers,)
    return min(widths, key=lambda n: -(-registers // n) * (n + 0.2))


class Tiles:
    """Builds code for panels that are `width` registers wide.

    Attributes:
        panel: The number of elements in a row of a panel.
        pitch: The number of bytes in one.
        height: The most rows that a tile can have.
    """

    def __init__(self, dtype: DType, width: int, processor: Target) -> None:
        self.builder = Builder(processor.vector_bytes)
        self.dtype, self.width, self.vector_bytes = dtype, width, processor.vector_bytes
        self.lanes = processor.vector_bytes // dtype.itemsize
        self.panel, self.pitch = width * self.lanes, width * processor.vector_bytes
        self.height = TILE_ROWS[processor.vector_registers][width - 1]
        self._has_fma = processor.has_fma

    def active(self, count: Expr) -> Expr:
        """Return how many lanes are in use if `count` elements are left, which may be negative."""
        return self.builder.now(convert(least(count, self.lanes), int32))

    def masks(self, count: Expr) -> list[Active]:
        """Return the lanes in use in each vector of a row, if `count` columns are left."""
        return [self.active(count - n * self.lanes) for n in range(self.width)]

    def lane_addresses(self, first: Expr, kind: int, stride: Expr, dtype: DType) -> Expr:
        """Return what a load or a store needs to reach lanes whose `spacing` is `kind`."""
        if kind != SCATTERED:
            return first
        return advance(as_pointer(first), vector(range(self.lanes), int64) * stride, dtype)

    def load_across(
        self, first: Expr, kind: int, stride: Expr, dtype: DType, active: Active
    ) -> Expr:
        if not kind:
            return widen(self.builder.load(first, dtype), self.lanes)
        addresses = self.lane_addresses(first, kind, stride, dtype)
        return self.builder.load(addresses, dtype, self.lanes, active)

    def load_vector(self, row: Expr, number: int, active: Active = None) -> Expr:
        return self.builder.load(self._vector_of(row, number), self.dtype, self.lanes, active)

    def load_row(self, row: Expr, masks: Sequence[Active] = ()) -> list[Expr]:
        return [self.load_vector(row, *pair) for pair in enumerate(masks or [None] * self.width)]

    def store_row(self, row: Expr, values: Sequence[Expr]) -> None:
        for n, value in enumerate(values):
            self.builder.store(self._vector_of(row, n), value, self.lanes)

    def _vector_of(self, row: Expr, number: int) -> Expr:
        return advance(as_pointer(row), number * self.lanes, self.dtype)

    def pack_transposed(
        self, packed: Expr, source: Expr, stride: Expr, rows: Expr, columns: Expr
    ) -> None:
        """Pack a panel whose columns are contiguous, and `stride` bytes apart.

        Columns past the last repeat it. Whole square blocks are written, so up to `lanes - 1` rows
        after the panel are overwritten.
        """
        builder, lanes, size = self.builder, self.lanes, self.dtype.itemsize
        for column in builder.nonempty_range(0, self.panel, lanes):
            starts = [source + least(column + n, columns - 1) * stride for n in range(lanes)]
            builder.all_now(starts)
            for k in builder.nonempty_range(0, rows, lanes):
                lines, to = [x + k * size for x in starts], packed + k * self.pitch + column * size
                for is_full in builder.either(k + lanes <= rows):
                    active = None if is_full else self.active(rows - k)
                    builder.transpose(to, self.pitch, lines, self.dtype, active)

    def accumulate(self, total: Variable, x: Expr, y: Expr) -> None:
        total.value = fma(x, y, total.value) if self._has_fma else x * y + total.value

    def sums(
        self,
        starts: Sequence[Expr],
        offset: Callable[[Expr], Expr],
        packed: Expr,
        depth: Expr,
        lanewise: Sequence[Active] = (),
    ) -> list[list[Expr]]:
        """Return a tile: the product of some rows and a packed panel that is `depth` long.

        Element `k` of a row is `offset(k)` bytes from its start. If `lanewise` has masks, that is
        not one element for all the columns, but the first of a run with one for each.
        """
        builder, dtype, lanes = self.builder, self.dtype, self.lanes
        sums = [[builder.variable(0, dtype, lanes) for _ in range(self.width)] for _ in starts]
        for k in builder.nonempty_range(0, depth):
            right, along = self.load_row(packed + k * self.pitch), offset(k)
            for start, totals in zip(starts, sums, strict=True):
                if lanewise:
                    left = self.load_row(start + along, lanewise)
                else:
                    left = [widen(builder.load(start + along, dtype), lanes)] * self.width
                for x, y, total in zip(left, right, totals, strict=True):
                    self.accumulate(total, x, y)
        return [[total.value for total in totals] for totals in sums]
