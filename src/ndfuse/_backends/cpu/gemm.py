"""Our own matrix product, for sizes at which calling BLAS costs more than BLAS saves.

BLAS has a second pool of threads, which spin for milliseconds after a call and slow the kernels
around it. This one runs as tasks on ours. Each task takes some rows of the result and one panel of
its columns. It copies a slab of that panel of `b` into the first-level cache, and keeps a tile of
the result in registers while it runs down the slab. Each element is summed in one fixed order.
"""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Function, Register, splat
from ndfuse._backends.cpu.cursor import least
from ndfuse._backends.cpu.instructions import apply
from ndfuse._backends.cpu.program import Bindings, Launch, loaded, target
from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int32, int64
from ndfuse._basics.layout import Layout
from ndfuse._ir.scalar import Expr, convert, fma

# For each size of register, the rows in a tile that is 1, 2, 3 or 4 of them wide. The tile and its
# operands fill the 32 registers of AVX-512, or the 16 of AVX2.
_TILE_ROWS = {64: (8, 8, 8, 6), 32: (8, 6, 4)}


class _Sizes(NamedTuple):
    """The kernel's arguments after the three pointers. Strides count elements."""

    rows: int
    columns: int
    depth: int
    a_row: int
    a_depth: int
    b_stride: int
    slab: int
    panels: int
    chunk: int
    chunks: int
    inner_batch: int
    a_inner: int
    b_inner: int
    a_outer: int
    b_outer: int


def _batch(a: Layout, b: Layout) -> list[tuple[int, int, int]]:
    """Return the extent and both strides of each joined batch axis, innermost first."""
    found: list[tuple[int, int, int]] = []
    for axis in range(-3, -max(len(a.shape), len(b.shape)) - 1, -1):
        (n, first), (m, second) = (
            (x.shape[axis], x.strides[axis]) if len(x.shape) >= -axis else (1, 0) for x in (a, b)
        )
        if found and (first, second) == (found[-1][0] * found[-1][1], found[-1][0] * found[-1][2]):
            found[-1] = (found[-1][0] * max(n, m), *found[-1][1:])
        elif max(n, m) > 1:
            found.append((max(n, m), first, second))
    return found


def suits(a: Layout, b: Layout) -> bool:
    """Whether to multiply these here. It has been tuned only for AVX2 and AVX-512."""
    work = a.shape[-2] * a.shape[-1] * b.shape[-1]
    is_contiguous = 1 in b.strides[-2:] or b.shape[-1] == 1 == b.shape[-2]
    return (
        {"avx2", "fma"} <= target().features
        and work <= tuning.OWN_PRODUCT_WORK
        and is_contiguous
        and len(_batch(a, b)) <= 2
    )


def multiplying(a: Layout, b: Layout, bindings: Bindings) -> Launch:
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    size = target().vector_bytes
    registers, widest = -(-columns * a.dtype.itemsize // size), len(_TILE_ROWS[size])
    # A narrower tile is a little slower, and may leave fewer of its columns empty.
    widths = (widest, widest - 1) if registers > widest else (registers,)
    width = min(widths, key=lambda n: -(-registers // n) * (n + 0.2))
    panels, tile = -(-registers // width), _TILE_ROWS[size][width - 1]
    slabs = -(-depth * width // tuning.PRODUCT_SLAB_VECTORS)
    inner, outer = (*_batch(a, b), (1, 0, 0), (1, 0, 0))[:2]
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
    sizes = _Sizes._make(
        (
            *(rows, columns, depth, *a.strides[-2:], b.strides[-1 if is_transposed else -2]),
            *(-(-depth // slabs), panels, chunk, chunks, *inner, *outer[1:]),
        )
    )
    code = loaded(_assembly(a.dtype, width, is_transposed, target()), target())
    fixed = ((0, 0, n) for n in sizes)
    return Launch(code.addresses["kernel"], code, panels * chunks * batch, [*bindings, *fixed])


class _Writer:
    def __init__(self, dtype: DType, width: int, processor: Target) -> None:
        self.function = function = Function(processor)
        self.dtype, self.width = dtype, width
        self.lanes = processor.vector_bytes // dtype.itemsize
        self.height = _TILE_ROWS[processor.vector_bytes][width - 1]
        bindings = [
            access.advance(function, "%arguments", int64, n) for n in range(3 + len(_Sizes._fields))
        ]
        self.a, self.b, self.c = (
            function.named(f"load ptr, ptr {binding}") for binding in bindings[:3]
        )
        loads = (access.load_scalar(function, binding, int64) for binding in bindings[3:])
        self.size = SimpleNamespace(**dict(zip(_Sizes._fields, loads, strict=True)))

    def of(self, formula: Callable[..., Expr], *values: Register) -> Register:
        """Emit the arithmetic of `formula(*values)`."""
        return apply(self.function, formula, values)[0]

    def at(self, pointer: str, elements: Register | int) -> str:
        return access.advance(self.function, pointer, self.dtype, elements)

    def first(self, count: Register) -> Lanes:
        """Return the first `count` lanes, which may be none or more than all."""
        return Lanes(self.lanes, self.of(lambda n: convert(least(n, self.lanes), int32), count))

    def load(self, pointer: str, lanes: Lanes) -> Register:
        return access.load_records(self.function, pointer, self.dtype, 1, [0], lanes)[0]

    def store(self, pointer: str, value: Register, lanes: Lanes) -> None:
        access.store_records(self.function, pointer, 1, {0: value}, lanes)

    def pack(self, b: str, count: Register, masks: list[Lanes]) -> None:
        with self.function.loop(splat(0, int64), count, 1, []) as k:
            source = self.at(b, self.of(lambda k, b_stride: k * b_stride, k, self.size.b_stride))
            packed = self.at("%scratch", self.of(lambda k: k * (self.width * self.lanes), k))
            ahead = self.at(
                source,
                self.of(lambda b_stride: b_stride * tuning.PRODUCT_ROWS_AHEAD, self.size.b_stride),
            )
            nbytes = self.width * self.lanes * self.dtype.itemsize
            access.prefetch(self.function, ahead, 0, nbytes + access.LINE_BYTES)
            for n, mask in enumerate(masks):
                value = self.load(self.at(source, n * self.lanes), mask)
                self.store(self.at(packed, n * self.lanes), value, Lanes(self.lanes))

    def pack_transposed(self, b: str, count: Register, left: Register) -> None:
        """Transpose square blocks. Columns past the last repeat it, and are never stored."""
        function, lanes, panel = self.function, self.lanes, self.width * self.lanes
        with (
            function.loop(splat(0, int64), splat(panel, int64), lanes, []) as column,
            function.loop(splat(0, int64), count, lanes, []) as k,
        ):
            mask, lines = self.first(self.of(lambda count, k: count - k, count, k)), []
            for n in range(lanes):
                line = self.of(lambda at, left: least(at + n, left - 1), column, left)  # noqa: B023
                start = self.of(
                    lambda line, k, b_stride: line * b_stride + k, line, k, self.size.b_stride
                )
                lines.append(self.at(b, start))
            packed = self.at("%scratch", self.of(lambda k, at: k * panel + at, k, column))
            access.transpose(function, self.dtype, lines, mask, packed, panel)

    def tile(
        self, a: str, c: str, row: Register, count: Register, masks: list[Lanes], is_later: Register
    ) -> None:
        """Add one slab's share to a tile. Rows past the last repeat it, and are never stored."""
        function, lanes, width = self.function, self.lanes, self.width
        numbers = [self.of(lambda row: row + n, row) for n in range(self.height)]  # noqa: B023
        starts = [
            self.at(
                a,
                self.of(
                    lambda n, rows, a_row: least(n, rows - 1) * a_row,
                    n,
                    self.size.rows,
                    self.size.a_row,
                ),
            )
            for n in numbers
        ]
        sums = [splat(0, self.dtype, lanes)] * (len(numbers) * width)
        with function.loop(splat(0, int64), count, 1, sums) as k:
            packed = self.at("%scratch", self.of(lambda k: k * (width * lanes), k))
            right = [self.load(self.at(packed, n * lanes), Lanes(lanes)) for n in range(width)]
            along = self.of(lambda k, a_depth: k * a_depth, k, self.size.a_depth)
            for r, start in enumerate(starts):
                left = function.widen(
                    access.load_scalar(function, self.at(start, along), self.dtype), lanes
                )
                for n, value in enumerate(right, r * width):
                    (sums[n],) = apply(function, fma, [left, value, sums[n]])
        if function.target.has_masks:
            return self.add(sums, c, numbers, masks, is_later)
        # A masked store takes up to ten times as long here, and only the last panel needs one.
        assert isinstance(masks[-1].active, Register)
        for is_full in function.either(self.of(lambda n: n.eq(lanes), masks[-1].active)):
            self.add(sums, c, numbers, [Lanes(lanes)] * width if is_full else masks, is_later)

    def add(
        self,
        sums: list[Register],
        c: str,
        numbers: list[Register],
        masks: list[Lanes],
        is_later: Register,
    ) -> None:
        """Store a tile in the rows with these numbers, on top of the earlier slabs' shares."""
        function, lanes, width = self.function, self.lanes, self.width
        for r, number in enumerate(numbers):
            with function.only_if(self.of(lambda n, rows: n < rows, number, self.size.rows), []):
                line = self.at(
                    c, self.of(lambda n, columns: n * columns, number, self.size.columns)
                )
                places = [self.at(line, n * lanes) for n in range(width)]
                totals = sums[r * width : (r + 1) * width]
                with function.only_if(is_later, totals):
                    totals[:] = [
                        self.of(lambda x, y: x + y, total, self.load(place, mask))
                        for total, place, mask in zip(totals, places, masks, strict=True)
                    ]
                for total, place, mask in zip(totals, places, masks, strict=True):
                    self.store(place, total, mask)


@cache
def _assembly(dtype: DType, width: int, is_transposed: bool, processor: Target) -> str:
    writer = _Writer(dtype, width, processor)
    function, of, at, size = writer.function, writer.of, writer.at, writer.size
    task = Register("%task", int64)
    group = of(lambda task, panels: task / panels, task, size.panels)
    batch = of(lambda group, chunks: group / chunks, group, size.chunks)
    outer = of(lambda batch, inner_batch: batch / inner_batch, batch, size.inner_batch)
    inner = of(
        lambda batch, outer, inner_batch: batch - outer * inner_batch,
        batch,
        outer,
        size.inner_batch,
    )
    column = of(
        lambda task, group, panels: (task - group * panels) * (width * writer.lanes),
        task,
        group,
        size.panels,
    )
    top = of(
        lambda group, batch, chunks, chunk: (group - batch * chunks) * chunk,
        group,
        batch,
        size.chunks,
        size.chunk,
    )
    bottom = of(lambda top, chunk, rows: least(top + chunk, rows), top, size.chunk, size.rows)
    a = at(
        writer.a,
        of(
            lambda i, o, a_inner, a_outer: i * a_inner + o * a_outer,
            inner,
            outer,
            size.a_inner,
            size.a_outer,
        ),
    )
    b = at(
        writer.b,
        of(
            lambda i, o, b_inner, b_outer: i * b_inner + o * b_outer,
            inner,
            outer,
            size.b_inner,
            size.b_outer,
        ),
    )
    c = at(
        writer.c,
        of(
            lambda n, at, rows, columns: n * rows * columns + at,
            batch,
            column,
            size.rows,
            size.columns,
        ),
    )
    left = of(lambda column, columns: columns - column, column, size.columns)
    masks = [writer.first(of(lambda x: x - n * writer.lanes, left)) for n in range(width)]  # noqa: B023
    slabs = of(lambda depth, slab: (depth + slab - 1) / slab, size.depth, size.slab)
    with function.loop(splat(0, int64), slabs, 1, []) as number:
        k = of(lambda number, slab: number * slab, number, size.slab)
        count = of(lambda k, depth, slab: least(depth - k, slab), k, size.depth, size.slab)
        if is_transposed:
            writer.pack_transposed(
                at(b, of(lambda k, n, b_stride: n * b_stride + k, k, column, size.b_stride)),
                count,
                left,
            )
        else:
            writer.pack(
                at(b, of(lambda k, n, b_stride: k * b_stride + n, k, column, size.b_stride)),
                count,
                masks,
            )
        slab, is_later = (
            at(a, of(lambda k, a_depth: k * a_depth, k, size.a_depth)),
            of(lambda k: k > 0, k),
        )
        with function.loop(top, bottom, writer.height, []) as row:
            writer.tile(slab, c, row, count, masks, is_later)
    return function.module("void @kernel(ptr %arguments, i64 %task, ptr %scratch)")
