"""Our own matrix product, for sizes at which calling BLAS costs more than BLAS saves.

BLAS has a second pool of threads, which spin for milliseconds after a call and slow the kernels
around it. This one runs as tasks on ours. Each task takes some rows of the result and one panel of
its columns. It copies a slab of that panel of `b` into the first-level cache, and keeps a tile of
the result in registers while it runs down the slab. Each element is summed in one fixed order.
"""

from functools import cache
from typing import Generic, TypeVar

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import Launch, loaded, target
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import Bindings, fixed
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int32
from ndfuse._basics.layout import Layout
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.builder import Builder
from ndfuse._ir.loops import SCRATCH, Active, Function
from ndfuse._ir.scalar import Expr, convert, fma, least
from ndfuse._ir.tiles import StridedLoop, joined_loops, split_task, tile_bounds
from ndfuse._ir.vectors import POINTER, advance, widen

_N = TypeVar("_N", int, Expr)

# For each register size in bytes, the rows in a tile that is 1, 2, 3 or 4 registers wide. The tile
# and its operands fill the 32 registers of AVX-512, or the 16 of AVX2.
TILE_ROWS = {64: (8, 8, 8, 6), 32: (8, 6, 4)}


class Sizes(NamedTuple, Generic[_N]):
    """The kernel's arguments after the three pointers. Strides count elements."""

    rows: _N
    columns: _N
    depth: _N
    a_row: _N
    a_depth: _N
    b_stride: _N
    slab: _N
    panels: _N
    chunk: _N
    chunks: _N
    inner_batch: _N
    a_inner: _N
    b_inner: _N
    outer_batch: _N
    a_outer: _N
    b_outer: _N


def _batch(a: Layout, b: Layout) -> list[StridedLoop]:
    """Return the extent and both strides of each joined batch axis, outermost first."""
    loops = []
    for axis in range(-max(len(a.shape), len(b.shape)), -2):
        (n, first), (m, second) = (
            (x.shape[axis], x.strides[axis]) if len(x.shape) >= -axis else (1, 0) for x in (a, b)
        )
        loops.append((max(n, m), first, second))
    return joined_loops(loops)


def is_available() -> bool:
    """It has been tuned only for AVX2 and AVX-512."""
    return {"avx2", "fma"} <= target().features


def suits(a: Layout, b: Layout) -> bool:
    """Whether to multiply these here."""
    work = a.shape[-2] * a.shape[-1] * b.shape[-1]
    is_contiguous = 1 in b.strides[-2:] or b.shape[-1] == 1 == b.shape[-2]
    return (
        is_available()
        and work <= tuning.OWN_PRODUCT_WORK
        and is_contiguous
        and len(_batch(a, b)) <= 2
    )


def multiplying(a: Layout, b: Layout, bindings: Bindings) -> Launch:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    size = target().vector_bytes
    registers, widest = -(-columns * a.dtype.itemsize // size), len(TILE_ROWS[size])
    # A narrower tile is a little slower, and may leave fewer of its columns empty.
    widths = (widest, widest - 1) if registers > widest else (registers,)
    width = min(widths, key=lambda n: -(-registers // n) * (n + 0.2))
    panels, tile = -(-registers // width), TILE_ROWS[size][width - 1]
    slabs = -(-depth * width // tuning.PRODUCT_SLAB_VECTORS)
    outer, inner = ((1, 0, 0), (1, 0, 0), *_batch(a, b))[-2:]
    batch = inner[0] * outer[0]
    work = rows * depth * registers * batch
    wanted = min(work // tuning.PRODUCT_TASK_WORK, tuning.PRODUCT_TASKS)
    chunks = max(
        -(-rows // tuning.PRODUCT_CHUNK_ROWS),
        min(-(-wanted // (panels * batch)), rows // (4 * tile)),
        1,
    )
    chunk = -(-rows // (chunks * tile)) * tile
    chunks = -(-rows // chunk)
    is_transposed = b.strides[-1] != 1 and (columns > 1 or b.strides[-2] == 1)
    sizes = Sizes[int]._make(
        (
            *(rows, columns, depth, *a.strides[-2:], b.strides[-1 if is_transposed else -2]),
            *(-(-depth // slabs), panels, chunk, chunks, *inner, *outer),
        )
    )
    code = code_for(a.dtype, width, is_transposed)
    return Launch(
        code.addresses["kernel"], code, panels * chunks * batch, [*bindings, *map(fixed, sizes)]
    )


class _Product:
    """Builds the kernel for tiles that are `width` registers wide."""

    def __init__(self, dtype: DType, width: int, processor: Target) -> None:
        self.builder = Builder(processor.vector_bytes)
        self.dtype, self.width, self.has_masks = dtype, width, processor.has_masks
        self.lanes = processor.vector_bytes // dtype.itemsize
        self.panel = width * self.lanes
        self.height = TILE_ROWS[processor.vector_bytes][width - 1]
        self.pointers = self.builder.arguments(3, POINTER)
        self.size = Sizes[Expr]._make(self.builder.arguments(len(Sizes._fields)))

    def at(self, pointer: Expr, elements: Expr | int) -> Expr:
        return self.builder.now(advance(pointer, elements, self.dtype))

    def active(self, count: Expr) -> Expr:
        """Return how many lanes are in use if `count` elements are left, which may be negative."""
        return self.builder.now(convert(least(count, self.lanes), int32))

    def load(self, pointer: Expr, active: Active = None) -> Expr:
        return self.builder.load(pointer, self.dtype, self.lanes, active)

    def function(self, is_transposed: bool) -> Function:
        builder, size, at = self.builder, self.size, self.at
        counts = (size.outer_batch, size.inner_batch, size.chunks, size.panels)
        outer, inner, chunk, panel = split_task(builder, counts)
        top, bottom = tile_bounds(builder, chunk, size.chunk, size.rows)
        column, batch = builder.now(panel * self.panel), outer * size.inner_batch + inner
        a = at(self.pointers[0], inner * size.a_inner + outer * size.a_outer)
        b = at(self.pointers[1], inner * size.b_inner + outer * size.b_outer)
        c = at(self.pointers[2], batch * size.rows * size.columns + column)
        columns_left = builder.now(size.columns - column)
        masks = [self.active(columns_left - n * self.lanes) for n in range(self.width)]
        for k in builder.nonempty_range(0, size.depth, size.slab):
            count = builder.now(least(size.depth - k, size.slab))
            if is_transposed:
                self.pack_transposed(at(b, column * size.b_stride + k), count, columns_left)
            else:
                self.pack(at(b, k * size.b_stride + column), count, masks)
            slab, is_later = at(a, k * size.a_depth), builder.now(k > 0)
            for row in builder.nonempty_range(top, bottom, self.height):
                sums = self.tile(slab, row, count)
                if self.has_masks:
                    self.add(sums, c, row, [*masks], is_later)
                    continue
                # AVX2's masked stores are up to ten times slower. Only the last panel needs them.
                for is_full in builder.either(masks[-1].eq(self.lanes)):
                    self.add(sums, c, row, [None if is_full else x for x in masks], is_later)
        return builder.finish()

    def pack(self, b: Expr, count: Expr, masks: list[Expr]) -> None:
        """Copy `count` rows of a panel of `b` into scratch."""
        builder, stride = self.builder, self.size.b_stride
        for k in builder.nonempty_range(0, count):
            source, packed = self.at(b, k * stride), self.at(SCRATCH, k * self.panel)
            ahead = self.at(source, stride * tuning.PRODUCT_ROWS_AHEAD)
            builder.prefetch(ahead, 0, self.panel * self.dtype.itemsize + LINE_BYTES)
            for n, mask in enumerate(masks):
                value = self.load(self.at(source, n * self.lanes), mask)
                builder.store(self.at(packed, n * self.lanes), value, self.lanes)

    def pack_transposed(self, b: Expr, count: Expr, columns_left: Expr) -> None:
        """Transpose square blocks. Columns past the last repeat it, and are never stored."""
        builder, lanes = self.builder, self.lanes
        for column in builder.nonempty_range(0, self.panel, lanes):
            for k in builder.nonempty_range(0, count, lanes):
                active = self.active(count - k)
                numbers = (least(column + n, columns_left - 1) for n in range(lanes))
                lines = [self.at(b, number * self.size.b_stride + k) for number in numbers]
                packed = self.at(SCRATCH, k * self.panel + column)
                builder.transpose(
                    packed, self.panel * self.dtype.itemsize, lines, self.dtype, active
                )

    def tile(self, a: Expr, row: Expr, count: Expr) -> list[list[Expr]]:
        """Return one slab's share of a tile. Rows past the last repeat it, and are never stored."""
        builder, size, lanes = self.builder, self.size, self.lanes
        starts = [
            self.at(a, least(row + n, size.rows - 1) * size.a_row) for n in range(self.height)
        ]
        sums = [[builder.variable(0, self.dtype, lanes) for _ in range(self.width)] for _ in starts]
        for k in builder.nonempty_range(0, count):
            packed = self.at(SCRATCH, k * self.panel)
            right = [self.load(self.at(packed, n * lanes)) for n in range(self.width)]
            along = k * size.a_depth
            for start, totals in zip(starts, sums, strict=True):
                left = widen(builder.load(self.at(start, along), self.dtype), lanes)
                for value, total in zip(right, totals, strict=True):
                    total.value = fma(left, value, total.value)
        return [[total.value for total in totals] for totals in sums]

    def add(
        self, sums: list[list[Expr]], c: Expr, row: Expr, masks: list[Active], is_later: Expr
    ) -> None:
        """Store a tile from `row` down, adding it to any earlier slabs' shares."""
        builder, size = self.builder, self.size
        for n, shares in enumerate(sums):
            with builder.when((number := row + n) < size.rows):
                line = self.at(c, number * size.columns)
                places = [self.at(line, k * self.lanes) for k in range(self.width)]
                totals = [builder.variable(share) for share in shares]
                with builder.when(is_later):
                    for total, place, mask in zip(totals, places, masks, strict=True):
                        total.value += self.load(place, mask)
                for total, place, mask in zip(totals, places, masks, strict=True):
                    builder.store(place, total.value, self.lanes, mask)


def code_for(dtype: DType, width: int, is_transposed: bool) -> Code:
    return loaded(_assembly(dtype, width, is_transposed, target()), target())


@cache
def _assembly(dtype: DType, width: int, is_transposed: bool, processor: Target) -> str:
    return assembly(_Product(dtype, width, processor).function(is_transposed), processor)
