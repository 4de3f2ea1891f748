"""Attention that never stores its scores: two products, with a running softmax between them.

A task takes one panel of queries, one in each lane, and walks through the keys a block at a time.
With everything transposed like that, the softmax needs no sums across lanes, the scores come out
packed for the second product, and the keys and values are read where they lie.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.program import Launch, loaded, target
from ndfuse._backends.cpu.register_tiles import SCATTERED, Tiles, spacing, tile_width
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import Bindings, fixed
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, float64, int64
from ndfuse._basics.layout import Layout
from ndfuse._basics.records import NamedTuple
from ndfuse._graph.contraction import stride_of
from ndfuse._graph.step import Attention
from ndfuse._ir import maths
from ndfuse._ir.builder import Variable
from ndfuse._ir.loops import Function
from ndfuse._ir.scalar import Expr, convert, least, select
from ndfuse._ir.tiles import joined_loops, split_task
from ndfuse._ir.vectors import vector


class _Form(NamedTuple):
    """`mask` is None, or the mask's `spacing` from query to query and from key to key."""

    dtype: DType
    width: int
    batch_loops: int
    is_causal: bool
    mask: tuple[int, int] | None


class _Matrix(NamedTuple):
    """The address of a task's matrix, and its strides in bytes."""

    start: Expr
    down: Expr
    across: Expr


class _Attention(Tiles):
    def __init__(self, form: _Form, processor: Target) -> None:
        super().__init__(form.dtype, form.width, processor)
        self.form, builder = form, self.builder
        queries, self.keys, self.depth, self.breadth, panels = builder.arguments(5)
        self.scale = convert(builder.arguments(1, float64)[0], form.dtype)
        *batch, panel = split_task(builder, (*builder.arguments(form.batch_loops), panels))
        # Later queries see more keys, and the longest tasks should not come last.
        self.first = builder.now((panels - 1 - panel) * self.panel)
        self.count = builder.now(least(queries - self.first, self.panel))
        matrices = [self._matrix(batch) for _ in range(5 if form.mask else 4)]
        self.query, self.key, self.value, *self.masks_given, self.result = matrices
        block = (tuning.ATTENTION_KEYS + self.lanes) * self.pitch
        self.scores, self.biases = builder.scratch, builder.scratch + block
        self.queries = builder.scratch + 2 * block
        self.totals = builder.now(self.queries + (self.depth + self.lanes) * self.pitch)

    def _matrix(self, batch: Sequence[Expr]) -> _Matrix:
        start, *strides, down, across = self.builder.arguments(3 + len(batch))
        moves = (n * stride for n, stride in zip(batch, strides, strict=True))
        return _Matrix(self.builder.now(sum(moves, start)), down, across)

    def _each_lane(self, first: float) -> list[Variable]:
        return [self.builder.variable(first, self.dtype, self.lanes) for _ in range(self.width)]

    def function(self) -> Function:
        builder, query = self.builder, self.query
        source = query.start + self.first * query.down
        self.pack_transposed(self.queries, source, query.down, self.depth, self.count)
        for row in builder.nonempty_range(0, self.breadth + self.lanes + self.height):
            self.store_row(
                self.totals + row * self.pitch, [builder.number(0, self.dtype)] * self.width
            )
        tops, sums = self._each_lane(-math.inf), self._each_lane(0)
        seen = least(self.keys, self.first + self.count) if self.form.is_causal else self.keys
        for key in builder.nonempty_range(0, builder.now(seen), tuning.ATTENTION_KEYS):
            count = builder.now(least(seen - key, tuning.ATTENTION_KEYS))
            self.score(key, count)
            self.gather(key, count, self.weigh(key, count, tops, sums))
        self.store([total.value for total in sums])
        return builder.finish()

    def score(self, first: Expr, count: Expr) -> None:
        """Multiply a block of keys by the queries."""
        builder, key = self.builder, self.key
        for row in builder.nonempty_range(0, count, self.height):
            numbers = (first + least(row + n, count - 1) for n in range(self.height))
            starts = builder.all_now([key.start + number * key.down for number in numbers])
            tile = self.sums(starts, lambda k: k * key.across, self.queries, self.depth)
            for n, line in enumerate(tile):
                self.store_row(self.scores + (row + n) * self.pitch, line)

    def masked(self, scores: list[Expr], first: Expr, row: Expr) -> list[Expr]:
        """Apply the masks to the scores of key `first + row`."""
        if self.form.mask == (SCATTERED, 1):
            biases = self.load_row(self.biases + row * self.pitch)
            scores = [score + bias for score, bias in zip(scores, biases, strict=True)]
        elif self.form.mask:
            (mask,), size = self.masks_given, self.dtype.itemsize
            start = mask.start + (first + row) * mask.across + self.first * mask.down
            for n, active in enumerate(self.masks(self.count)):
                place = start + n * self.lanes * mask.down, self.form.mask[0], mask.down / size
                scores[n] += self.load_across(*place, self.dtype, active)
        if self.form.is_causal:
            ahead = convert(first + row - self.first, self.dtype)
            for n, score in enumerate(scores):
                queries = vector(range(n * self.lanes, (n + 1) * self.lanes), self.dtype)
                scores[n] = select(queries < ahead, -math.inf, score)
        return scores

    def weigh(
        self, first: Expr, count: Expr, tops: list[Variable], sums: list[Variable]
    ) -> list[Expr]:
        """Turn a block's scores into weights. Return the factors that earlier totals now need."""
        builder, before = self.builder, [top.value for top in tops]
        if self.form.mask == (SCATTERED, 1):
            (mask,) = self.masks_given
            source = mask.start + self.first * mask.down + first * mask.across
            self.pack_transposed(self.biases, source, mask.down, count, self.count)
        for row in builder.nonempty_range(0, count):
            line = builder.now(self.scores + row * self.pitch)
            scores = self.masked([x * self.scale for x in self.load_row(line)], first, row)
            self.store_row(line, scores)
            for top, score in zip(tops, scores, strict=True):
                top.value = select(score > (known := top.value), score, known)
        # A query that has seen no key yet has weights of 0, and not NaN.
        shifts = builder.all_now([select((x := top.value).eq(-math.inf), 0, x) for top in tops])
        shares = self._each_lane(0)
        for row in builder.nonempty_range(0, count):
            line = builder.now(self.scores + row * self.pitch)
            weights = [maths.exp(x - y) for x, y in zip(self.load_row(line), shifts, strict=True)]
            self.store_row(line, weights)
            for share, weight in zip(shares, weights, strict=True):
                share.value += weight
        factors = builder.all_now([maths.exp(x - y) for x, y in zip(before, shifts, strict=True)])
        for total, factor, share in zip(sums, factors, shares, strict=True):
            total.value = total.value * factor + share.value
        return factors

    def gather(self, first: Expr, count: Expr, factors: list[Expr]) -> None:
        """Add a block's weighted values to the totals."""
        builder, value = self.builder, self.value
        block = builder.now(value.start + first * value.down)
        for row in builder.nonempty_range(0, self.breadth, self.height):
            numbers = (least(row + n, self.breadth - 1) for n in range(self.height))
            starts = builder.all_now([block + number * value.across for number in numbers])
            for n, shares in enumerate(
                self.sums(starts, lambda k: k * value.down, self.scores, count)
            ):
                line = self.totals + (row + n) * self.pitch
                terms = zip(self.load_row(line), factors, shares, strict=True)
                self.store_row(line, [total * factor + share for total, factor, share in terms])

    def store(self, sums: list[Expr]) -> None:
        """Divide the totals by the sums of the weights, and transpose them into the result."""
        builder, lanes, size, result = self.builder, self.lanes, self.dtype.itemsize, self.result
        factors = builder.all_now([select(x.eq(0), 0, 1 / x) for x in sums])
        for row in builder.nonempty_range(0, self.breadth):
            line = builder.now(self.totals + row * self.pitch)
            self.store_row(line, [x * y for x, y in zip(self.load_row(line), factors, strict=True)])
        for query in builder.nonempty_range(0, self.count, lanes):
            for column in builder.nonempty_range(0, self.breadth, lanes):
                lines = [
                    self.totals + (column + n) * self.pitch + query * size for n in range(lanes)
                ]
                builder.transpose(self.scores, self.vector_bytes, lines, self.dtype)
                active = self.active(self.breadth - column)
                for n in builder.nonempty_range(0, least(self.count - query, lanes)):
                    found = builder.load(self.scores + n * self.vector_bytes, self.dtype, lanes)
                    place = result.start + (self.first + query + n) * result.down + column * size
                    builder.store(place, found, lanes, active)


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _assembly(form: _Form, processor: Target) -> str:
    return assembly(_Attention(form, processor).function(), processor)


def attending(step: Attention, operands: Sequence[Layout], bindings: Bindings) -> Launch:
    """Return the launch. The query and the result have to be contiguous along their last axis."""
    layouts, dtype = (*operands, step.layout), step.layout.dtype
    *stack, queries, breadth = step.layout.shape

    def strides(axis: int) -> list[int]:
        return [stride_of((axis, 1), layout) * dtype.itemsize for layout in layouts]

    batch = joined_loops((n, *strides(axis)) for axis, n in enumerate(stack, -len(stack) - 2))
    width = tile_width(queries, dtype, target())
    panels = -(-queries * dtype.itemsize // (width * target().vector_bytes))
    extents, *walks = zip(*batch, (0, *strides(-2)), (0, *strides(-1)), strict=True)
    scale = int(np.float64(step.scale).view(int64))
    sizes = (queries, *operands[1].shape[-2:], breadth, panels, scale, *extents[:-2])
    arguments = [*map(fixed, sizes)]
    for start, walk in zip(bindings, walks, strict=True):
        arguments += [start, *map(fixed, walk)]
    masks = (tuple(spacing(x // dtype.itemsize) for x in walk[-2:]) for walk in walks[3:-1])
    mask = next(((down, across) for down, across in masks), None)
    form = _Form(dtype, width, len(batch), step.is_causal, mask)
    code = loaded(_assembly(form, target()), target())
    return Launch(code.addresses["kernel"], code, math.prod(stack) * panels, arguments)
