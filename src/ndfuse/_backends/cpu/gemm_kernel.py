"""The code of a product: a matrix product whose rows and depth may each be a nest of loops.

A task takes a *chunk* of the result's rows and a *strip* of its columns. It packs a *slab* of the
second factor, which fits the first-level cache, and keeps a tile of the result in registers while
it runs down the slab. The first factor is read where it lies, through small tables of addresses, so
a convolution's windows are never copied. After the last slab, each tile goes to the epilogue.

Each element is summed in one fixed order, whatever the chunks and strips are.
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.epilogue import PRODUCT, Walking
from ndfuse._backends.cpu.register_tiles import Tiles
from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import kernel as ir
from ndfuse._ir.loops import Active, Function
from ndfuse._ir.scalar import Expr, convert, floor, least, select
from ndfuse._ir.tiles import split_task, tile_bounds
from ndfuse._ir.vectors import vector, widen

_N = TypeVar("_N", int, Expr)

# A table of addresses is filled this many entries at a time, and may run over by as many.
_ENTRIES = 8
_WORD = int64.itemsize


class Form(NamedTuple):
    """All that is compiled into a product.

    Attributes:
        width: The number of registers across a tile.
        is_transposed: The second factor is contiguous along the depth, and not along the columns.
        is_ragged: The first factor moves with the columns, and they do not fill the last panel.
        is_striding: Each step along the depth reads another cache line of the first factor, which
            the processor would not fetch ahead by itself.
        is_interleaved: In the result's memory the batch is inside the rows, as channel groups are.
        spacings: The `spacing` along the columns of each factor, and then of each walk.
        loops: How many loops make up the batch, the rows and the depth.
        statements: The epilogue.
    """

    dtype: DType
    width: int
    is_transposed: bool
    is_ragged: bool
    is_striding: bool
    is_interleaved: bool
    spacings: tuple[int, ...]
    loops: tuple[int, int, int]
    statements: tuple[ir.Statement, ...]


class Sizes(NamedTuple, Generic[_N]):
    """The kernel's first arguments.

    The extents of the loops follow: the batch, the rows and the depth, each outermost first. Then
    each factor and walk has its start, its stride along the columns, and its stride along each of
    those loops, in elements. The epilogue's scalars come last.
    """

    rows: _N
    columns: _N
    depth: _N
    slab: _N
    strip: _N
    strips: _N
    chunk: _N
    chunks: _N


class _Walk(NamedTuple):
    """How one array is read or written. An element takes `unit` bytes, and a position takes 1."""

    start: Expr
    across: Expr
    batch: list[Expr]
    rows: list[Expr]
    depth: list[Expr]
    unit: int
    spacing: int

    def at(self, row: Expr, column: Expr) -> Expr:
        if not self.spacing:
            return row
        return row + (column if self.spacing == 1 else column * self.across) * self.unit


class ProductCode(Tiles):
    """Builds the kernel. A subclass may have tiles of another `height`."""

    def __init__(self, form: Form, processor: Target, height: int = 0) -> None:
        super().__init__(form.dtype, form.width, processor)
        self.height = height or self.height
        self.form, builder = form, self.builder
        self.size = Sizes[Expr]._make(builder.arguments(len(Sizes._fields)))
        self.batch, self.rows, self.depth = map(builder.arguments, form.loops)
        units = [form.dtype.itemsize] * 2 + [
            1 if isinstance(x, ir.Position) else x.dtype.itemsize
            for x in form.statements
            if isinstance(x, Walking)
        ]
        self.a, self.b, *self.walks = map(self._walk, units, form.spacings)
        self.scalars = {
            x.result: builder.arguments(1, x.dtype)
            for x in form.statements
            if isinstance(x, ir.Scalar)
        }
        self._used = 0
        longest, tallest = tuning.PRODUCT_SLAB_VECTORS + self.lanes, tuning.PRODUCT_CHUNK_ROWS
        self.packed = self.reserve((longest + self.panel) * self.vector_bytes)
        self.finished = self.reserve(self.height * self.pitch)
        self.a_offsets, self.b_offsets = (self._table(longest) for _ in range(2))
        self.a_rows, *self.walk_rows = (self._table(tallest) for _ in (self.a, *self.walks))
        self.unfinished = self.reserve((tallest + self.height) * self.pitch)

    def _walk(self, unit: int, spacing: int) -> _Walk:
        start, across = self.builder.arguments(2)
        batch, rows, depth = map(self.builder.arguments, self.form.loops)
        return _Walk(start, across, batch, rows, depth, unit, spacing)

    def reserve(self, nbytes: int) -> Expr:
        start, self._used = self._used, self._used + nbytes + -nbytes % LINE_BYTES
        return self.builder.scratch + start

    def _table(self, entries: int) -> Expr:
        return self.reserve((entries + 3 * _ENTRIES) * _WORD)

    def entry(self, table: Expr, number: Expr) -> Expr:
        return self.builder.load(table + number * _WORD)

    def tabulate(
        self,
        first: Expr,
        count: Expr,
        extents: Sequence[Expr],
        tables: Sequence[tuple[Expr, Expr | int, Sequence[Expr], int]],
        entry: Expr | int = 0,
    ) -> None:
        """Fill tables with the addresses of `count` iterations of a nest, from number `first`.

        Each table comes with a start, strides and their unit, and is filled from `entry` on. Spare
        entries repeat the last one. Floats divide quickly, and are exact at these sizes.
        """
        builder = self.builder
        inner = builder.all_now([convert(extent, float64) for extent in extents[1:]])
        inverses = builder.all_now([1 / extent for extent in inner])
        last = builder.now(convert(first + count - 1, float64))
        for n in builder.nonempty_range(0, count + _ENTRIES, _ENTRIES):
            rest = least(vector(range(_ENTRIES), float64) + convert(first + n, float64), last)
            counters: list[Expr] = []
            for extent, inverse in zip(inner[::-1], inverses[::-1], strict=True):
                outer = floor((rest + 0.5) * inverse)
                counters.insert(0, rest - outer * extent)
                rest = outer
            for table, start, strides, unit in tables:
                steps = (convert(stride * unit, float64) for stride in strides)
                offset, *others = (x * y for x, y in zip((rest, *counters), steps, strict=True))
                address = convert(sum(others, offset), int64) + start
                builder.store(table + (n + entry) * _WORD, address)

    def tabulate_depth(self, slab: Expr, count: Expr) -> None:
        """Prepare for `offset`."""
        if len(self.depth) > 1:
            pairs = zip((self.a_offsets, self.b_offsets), (self.a, self.b), strict=True)
            self.tabulate(slab, count, self.depth, [(t, 0, x.depth, x.unit) for t, x in pairs])

    def function(self) -> Function:
        builder, size = self.builder, self.size
        if self.form.is_interleaved:
            chunk, *batch, strip = split_task(builder, (size.chunks, *self.batch, size.strips))
        else:
            *batch, chunk, strip = split_task(builder, (*self.batch, size.chunks, size.strips))
        top, bottom = tile_bounds(builder, chunk, size.chunk, size.rows)
        left, right = tile_bounds(builder, strip, size.strip, size.columns)
        rows = builder.now(bottom - top)

        def start(walk: _Walk) -> Expr:
            moves = (n * stride * walk.unit for n, stride in zip(batch, walk.batch, strict=True))
            return builder.now(sum(moves, walk.start))

        pairs = zip((self.a_rows, *self.walk_rows), (self.a, *self.walks), strict=True)
        self.tabulate(top, rows, self.rows, [(t, start(x), x.rows, x.unit) for t, x in pairs])
        b = start(self.b)
        # Tiles of two heights, the taller first, cover all but the shortest chunks exactly.
        tiles = builder.now((rows + (self.height - 1)) / self.height)
        tall_rows = builder.now((rows - tiles * (self.height - 1)) * self.height)
        for k in builder.nonempty_range(0, size.depth, size.slab):
            count = builder.now(least(size.depth - k, size.slab))
            self.tabulate_depth(k, count)

            def packed(column: Expr, count: Expr = count) -> Expr:
                return builder.now(self.packed + (column - left) * count * self.b.unit)

            for column in builder.nonempty_range(left, right, self.panel):
                self.pack(packed(column), self.b.at(b, column), k, count, size.columns - column)
            is_last = (k + count).eq(size.depth)
            after, column = select(is_last, 0, k + count), select(is_last, right, left)
            source, after = builder.all_now([self.b.at(b, column), after])
            # The tiles share out the fetching of the next slab, in 256ths of a run for each row.
            runs = self.panel if self.form.is_transposed else count
            share = builder.now(select(column < size.columns, (runs << 8) / rows + 1, 0))
            position = builder.variable(0)
            with builder.repeating(lambda: position.value < rows, may_be_empty=False):  # noqa: B023
                row = position.value
                is_tall = builder.now(row < tall_rows)
                stop = least(select(is_tall, row + self.height, row + (self.height - 1)), rows)
                position.value = stop
                self.fetch(source, after, row * share >> 8, stop * share >> 8)
                for column in builder.nonempty_range(left, right, self.panel):
                    for is_taken in builder.either(is_tall):
                        self.tile(
                            self.height - (not is_taken), row, column, k, count, packed(column)
                        )
                    with builder.when((k + count).eq(size.depth)):
                        self.finish(row, stop, column)
        return builder.finish()

    def offset(self, walk: _Walk, table: Expr, slab: Expr, k: Expr) -> Expr:
        """Return a factor's offset at step `k` of the slab that starts at step `slab`."""
        if len(self.depth) > 1:
            return self.entry(table, k)
        return (slab + k) * walk.depth[0] * walk.unit

    def fetch(self, source: Expr, slab: Expr, first: Expr, last: Expr) -> None:
        """Ask for some of a coming slab's contiguous runs. Weights are seldom in the cache."""
        builder, b = self.builder, self.b
        if self.form.is_transposed:
            stride, nbytes = b.across, tuning.PRODUCT_SLAB_VECTORS // self.width * b.unit
        elif len(self.depth) == 1 == b.spacing:
            stride, nbytes = b.depth[0], self.pitch
        else:
            return
        start = builder.now(source + slab * b.depth[-1] * b.unit)
        for run in builder.range(first, last):
            builder.prefetch(start + run * stride * b.unit, 0, nbytes + LINE_BYTES)

    def pack(self, packed: Expr, source: Expr, slab: Expr, count: Expr, columns: Expr) -> None:
        builder, b = self.builder, self.b
        if self.form.is_transposed:
            self.pack_transposed(packed, source + slab * b.unit, b.across * b.unit, count, columns)
            return
        masks = self.masks(columns)
        for k in builder.nonempty_range(0, count):
            row = builder.now(source + self.offset(b, self.b_offsets, slab, k))
            ahead = row + b.depth[-1] * (tuning.PRODUCT_ROWS_AHEAD * b.unit)
            builder.prefetch(ahead, 0, self.pitch + LINE_BYTES)
            firsts = (b.at(row, builder.number(n * self.lanes)) for n in range(self.width))
            values = [
                self.load_across(first, b.spacing, b.across, self.dtype, mask)
                for first, mask in zip(firsts, masks, strict=True)
            ]
            self.store_row(packed + k * self.pitch, values)

    def tile(
        self, height: int, row: Expr, column: Expr, slab: Expr, count: Expr, packed: Expr
    ) -> None:
        """Add one slab's share to a tile. Rows past the last repeat it, and go no further."""
        builder, a, size = self.builder, self.a, self.size
        starts = [a.at(self.entry(self.a_rows, row + n), column) for n in range(height)]
        masks: Sequence[Active] = [None] * (self.width * a.spacing)
        if self.form.is_ragged:
            masks = self.masks(size.columns - column)
        ahead = builder.now(starts[-1] + LINE_BYTES)

        def offset(k: Expr) -> Expr:
            along = self.offset(a, self.a_offsets, slab, k)
            if self.form.is_striding:
                builder.prefetch(ahead + along)
            return along

        shares = self.sums(builder.all_now(starts), offset, packed, count, masks)
        totals = [[builder.variable(share) for share in line] for line in shares]
        earlier = builder.now(self.unfinished + row * self.pitch)
        with builder.when(slab > 0):
            for n, line in enumerate(totals):
                for total, value in zip(line, self.load_row(earlier + n * self.pitch), strict=True):
                    total.value += value
        to = builder.now(select((slab + count).eq(size.depth), self.finished, earlier))
        for n, line in enumerate(totals):
            self.store_row(to + n * self.pitch, [total.value for total in line])

    def finish(self, top: Expr, bottom: Expr, left: Expr) -> None:
        """Run the epilogue on the finished tile. Only the last panel can need masks."""
        builder, columns, size = self.builder, self.size.columns, self.dtype.itemsize
        for is_full in builder.either(left + self.panel <= columns):
            for row in builder.nonempty_range(top, bottom):
                line = builder.now(self.finished + (row - top) * self.pitch)
                starts = [self.entry(table, row) for table in self.walk_rows]
                if is_full:
                    places = [left + n * self.lanes for n in range(self.width)]
                    self.epilogue(self.load_row(line), starts, places, None)
                    continue
                for column in builder.nonempty_range(left, columns, self.lanes):
                    value = builder.load(line + (column - left) * size, self.dtype, self.lanes)
                    self.epilogue([value], starts, [column], self.active(columns - column))

    def epilogue(
        self, values: list[Expr], starts: list[Expr], columns: list[Expr], active: Active
    ) -> None:
        """Run each statement on all of some vectors in turn, so that their latencies overlap."""
        builder, lanes = self.builder, self.lanes
        results = [{**self.scalars, PRODUCT: [value]} for value in values]
        walks = zip(self.walks, starts, strict=True)
        for x in self.form.statements:
            if isinstance(x, ir.Compute):
                for known in results:
                    args = (part for arg in x.args for part in known[arg])
                    known[x.result] = builder.all_now(x.function(*args))
            elif isinstance(x, Walking):
                walk, start = next(walks)
                for known, column in zip(results, columns, strict=True):
                    place = (walk.at(start, column), walk.spacing, walk.across, x.dtype)
                    if isinstance(x, ir.Load):
                        known[x.result] = [self.load_across(*place, active)]
                    elif isinstance(x, ir.Position):
                        steps = vector(range(lanes), int64) * walk.across
                        known[x.result] = [convert(place[0] + steps, x.dtype)]
                    else:
                        value = widen(known[x.source][x.part], lanes)
                        builder.store(self.lane_addresses(*place), value, lanes, active)


def product_function(form: Form, processor: Target) -> Function:
    return ProductCode(form, processor).function()
