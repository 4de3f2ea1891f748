"""Depthwise convolution, which does so little with each pixel that memory sets its speed.

A task takes a *block* of one image's windows, and a strip of its channels. For each panel of
channels it packs the pixels that the block reads, with the padding around them, so no padded or
transposed copy of the whole image is ever stored. A tile is a run of neighbouring windows, which
share their loads. The weights and the epilogue are handled as in any other product.
"""

from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.gemm_kernel import Form, ProductCode, Sizes
from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import Launch, loaded, target
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import Bindings, fixed
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.layout import Layout
from ndfuse._basics.records import NamedTuple
from ndfuse._graph.step import Depthwise
from ndfuse._ir.loops import Function
from ndfuse._ir.scalar import Expr, least, select
from ndfuse._ir.tiles import split_task, tile_bounds


class _Tile(NamedTuple):
    """It has `windows` neighbours, whose tap `k` of window `n` is `stride * n + dilation * k`.

    If `is_planar`, the image is contiguous along its rows. Otherwise it is along its channels.
    """

    windows: int
    taps: int
    stride: int
    dilation: int
    is_planar: bool


class _Axis(NamedTuple):
    """The arguments for a spatial axis. A block has `block` windows, which span `span` pixels."""

    pixels: Expr
    windows: Expr
    stride: Expr
    dilation: Expr
    before: Expr
    step: Expr
    block: Expr
    blocks: Expr
    span: Expr


class _Part(NamedTuple):
    """A task's windows along an axis, and the pixels of the image that it packs at `inset`."""

    window: Expr
    windows: Expr
    pixel: Expr
    pixels: Expr
    inset: Expr


class _Depthwise(ProductCode):
    def __init__(self, form: Form, tile: _Tile, processor: Target) -> None:
        super().__init__(form, processor, tile.windows)
        self.run, builder = tile, self.builder
        self.images, self.image_step, self.channel_step = builder.arguments(3)
        self.down, self.along = (_Axis._make(builder.arguments(len(_Axis._fields))) for _ in "yx")
        self.block = self.reserve((tuning.DEPTHWISE_PIXELS + self.lanes) * self.pitch)
        self.line = builder.now(self.along.span * self.pitch)

    def part(self, axis: _Axis, number: Expr) -> _Part:
        start, stop = tile_bounds(self.builder, number, axis.block, axis.windows)
        corner = start * axis.stride - axis.before
        first = select(corner > 0, corner, 0)
        pixels = least(corner + axis.span, axis.pixels) - first
        return _Part._make(
            self.builder.all_now([start, stop - start, first, pixels, first - corner])
        )

    def function(self) -> Function:
        builder, size, down, along = self.builder, self.size, self.down, self.along
        image, band, piece, strip = split_task(
            builder, (self.images, down.blocks, along.blocks, size.strips)
        )
        y, x = self.part(down, band), self.part(along, piece)
        left, right = tile_bounds(builder, strip, size.strip, size.columns)
        pairs = zip(self.walk_rows, self.walks, strict=True)
        tables = [(table, walk.start, walk.rows, walk.unit) for table, walk in pairs]
        for row in builder.nonempty_range(0, y.windows):
            first = (image * down.windows + y.window + row) * along.windows + x.window
            self.tabulate(first, x.windows, self.rows, tables, row * x.windows)
        self.tabulate_depth(builder.number(0), size.depth)
        self.clear_border(y, x)
        corner = self.a.start + image * self.image_step + y.pixel * down.step + x.pixel * along.step
        corner = builder.now(corner)
        for column in builder.nonempty_range(left, right, self.panel):
            columns, weights = builder.now(size.columns - column), self.b.at(self.b.start, column)
            self.pack(self.packed, weights, builder.number(0), size.depth, columns)
            with builder.when(x.pixels > 0):
                self.pack_block(corner + column * self.channel_step, y, x, columns)
            for row in builder.nonempty_range(0, y.windows):
                line, done = builder.all_now(
                    [self.block + row * down.stride * self.line, row * x.windows]
                )
                for window in builder.nonempty_range(0, x.windows, self.run.windows):
                    self.slide(line + window * (self.run.stride * self.pitch), columns)
                    stop = least(window + self.run.windows, x.windows)
                    self.finish(builder.now(done + window), builder.now(done + stop), column)
        return builder.finish()

    def clear_border(self, y: _Part, x: _Part) -> None:
        builder, span = self.builder, self.along.span
        zeros = [builder.number(0, self.dtype)] * self.width
        for row in builder.nonempty_range(0, self.down.span):
            is_inside = (row >= y.inset) & (row < y.inset + y.pixels) & (x.pixels > 0)
            line = builder.now(self.block + row * self.line)
            ends = builder.all_now([select(is_inside, n, 0) for n in (x.inset, x.inset + x.pixels)])
            for start, stop in (0, ends[0]), (ends[1], span):
                for pixel in builder.range(start, stop):
                    self.store_row(line + pixel * self.pitch, zeros)

    def pack_block(self, corner: Expr, y: _Part, x: _Part, columns: Expr) -> None:
        """Copy a panel's pixels into the block, whose border stays zero."""
        builder, masks = self.builder, self.masks(columns)
        for row in builder.range(0, y.pixels):
            to = builder.now(self.block + (y.inset + row) * self.line + x.inset * self.pitch)
            source = builder.now(corner + row * self.down.step)
            if self.run.is_planar:
                # What this writes past the end is zero.
                self.pack_transposed(to, source, self.channel_step, x.pixels, columns)
                continue
            for is_full in builder.either(columns >= self.panel):
                for pixel in builder.nonempty_range(0, x.pixels):
                    first = builder.now(source + pixel * self.along.step)
                    builder.prefetch(first, self.pitch + LINE_BYTES, self.pitch)
                    values = self.load_row(first, () if is_full else masks)
                    self.store_row(to + pixel * self.pitch, values)

    def slide(self, corner: Expr, columns: Expr) -> None:
        """Compute a tile, one vector of channels at a time. Its windows may overrun the image's."""
        builder, dtype, lanes = self.builder, self.dtype, self.lanes
        windows, taps, stride, dilation, _ = self.run
        uses = sorted(
            (stride * n + dilation * k, n, k) for n in range(windows) for k in range(taps)
        )
        end = builder.now(least(columns, self.panel) * dtype.itemsize)
        for inset in builder.nonempty_range(0, end, self.vector_bytes):
            sums = [builder.variable(0, dtype, lanes) for _ in range(windows)]
            position = builder.variable(corner + inset)
            start = builder.now(self.packed + inset)
            stop = builder.now(start + self.size.depth * self.pitch)
            for first in builder.nonempty_range(start, stop, taps * self.pitch):
                line, weights = position.value, {}
                position.value = line + self.down.dilation * self.line
                for place, readers in groupby(uses, itemgetter(0)):
                    value = self.load_vector(line, place * self.width)
                    for _, n, tap in readers:
                        if tap not in weights:
                            weights[tap] = self.load_vector(first, tap * self.width)
                        self.accumulate(sums[n], value, weights[tap])
            for n, total in enumerate(sums):
                builder.store(self.finished + inset + n * self.pitch, total.value, lanes)


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _assembly(form: Form, tile: _Tile, processor: Target) -> str:
    return assembly(_Depthwise(form, tile, processor).function(), processor)


def _evenly(extent: int, most: int, grain: int = 1) -> int:
    """Return the size of equal pieces that cover an extent. `most` is at least the grain."""
    units = -(-extent // grain)
    return -(-units // -(-units // (most // grain))) * grain


def convolving(
    step: Depthwise, image: Layout, form: Form, sizes: Sizes[int], others: Bindings
) -> Launch:
    """Return the launch. `others` has the arguments of a product that follow its sizes."""
    down, along = step.slides
    pitch, size = form.width * target().vector_bytes, form.dtype.itemsize
    run = min(tuning.DEPTHWISE_RUNS, key=lambda n: -(-along.windows // n) * max(n + 1, 8))
    # A block is as wide as it can be while it is several windows high. It is at most a chunk.
    room = min(tuning.DEPTHWISE_BYTES // pitch, tuning.DEPTHWISE_PIXELS)
    tall = down.span(min(down.windows, tuning.DEPTHWISE_ROWS))
    widest = min(along.fitting(room // tall), tuning.PRODUCT_CHUNK_ROWS)
    width = _evenly(along.windows, max(widest, run), run)
    tallest = min(down.fitting(room // along.span(width)), tuning.PRODUCT_CHUNK_ROWS // width)
    height = _evenly(down.windows, max(tallest, 1))
    blocks = [-(-down.windows // height), -(-along.windows // width)]
    tasks, panels = image.shape[0] * blocks[0] * blocks[1], -(-sizes.columns * size // pitch)
    work = sizes.rows * (sizes.depth + tuning.DEPTHWISE_PACKING) * panels * form.width
    wanted = min(
        work // tuning.PRODUCT_TASK_WORK, tuning.PRODUCT_TASKS_PER_THREAD * settings.threads
    )
    strip = -(-panels // max(-(-wanted // tasks), 1)) * pitch // size
    sizes = sizes._replace(strip=strip, strips=-(-sizes.columns // strip))
    steps = [stride * size for stride in image.strides]
    numbers = [image.shape[0], *steps[:2]]
    for s, *rest in zip(step.slides, steps[-2:], (height, width), blocks, strict=True):
        numbers += s.pixels, s.windows, s.stride, s.dilation, s.before, *rest, s.span(rest[1])
    tile = _Tile(run, along.taps, along.stride, along.dilation, image.strides[1] != 1)
    code = loaded(_assembly(form, tile, target()), target())
    arguments = [*map(fixed, sizes), *others, *map(fixed, numbers)]
    return Launch(code.addresses["kernel"], code, tasks * sizes.strips, arguments)
