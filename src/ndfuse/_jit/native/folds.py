"""The kernels of reductions. The order of their additions depends on the shape alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.functions import Reducer, ScalarFunction
from ndfuse._ir.scalar import Expr, constant
from ndfuse._ir.vectors import as_address
from ndfuse._jit.native import integers, nests, slicing, storing
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Map,
    Memory,
    Operand,
    Pick,
    Scalar,
    Shape,
    Stored,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.rules import Rule, results, same

# Column totals are split into at most this many parts, each of at least so many rows.
_COLUMN_PARTS = 8
_ROWS_PER_PART = 16

# From this many elements, rows are taken in blocks.
_BLOCK = 4
_BLOCKED_FROM = 1 << 14


@cache
def _merging(reducer: Reducer) -> Reducer:
    return reducer._replace(step=reducer.merge, position=None)


def fold_all(
    c: Emitter, reducer: Reducer, operands: list[Operand], shape: Shape, order: Axes
) -> tuple[Expr, ...]:
    """Reduce over every axis. Each tile leaves its state in the workspace, to be merged here."""
    b, width = c.builder, len(reducer.dtypes)
    storing.prepare_to_reduce(c, operands, shape)
    nest = nests.Nest(shape, order, operands, order)
    state = nest.reduction(reducer, operands, (), list(nest.loops.values()))
    for part, dtype in enumerate(reducer.dtypes):
        base = integers.unknown(as_address(support.word(support.PARTIALS + part)))
        place = Array(dtype, (), (), Stored(Memory(), 0, base, 0, 0, ()))
        nest.store(place, (), (), [(state, part)], 8 * width // dtype.itemsize)
    c.launch(nest.call())
    totals = [b.variable(x) for x in reducer.start()]
    for tile in b.range(0, support.read(b, support.GIVEN + 2)):
        words = (tile * width + (support.PARTIALS + part) for part in range(width))
        partial = [support.read(b, *pair) for pair in zip(words, reducer.dtypes, strict=True)]
        merged = results(reducer.merge(*(x.value for x in totals), *partial))
        for total, value in zip(totals, b.all_now(merged), strict=True):
            total.value = value
    return results(reducer.finish(*(x.value for x in totals)))


def _at(result: Array, kept: Axes) -> nests.At:
    """Return the nest's axis for each of a result's, which may have kept the reduced ones."""
    return tuple(None if n == 1 else axis for n, axis in zip(result.shape, kept, strict=True))


class _Fold(NamedTuple):
    """A reduction to an array. `at` gives the operands' axis for each of the result's."""

    c: Emitter
    reducer: Reducer
    operands: list[Operand]
    shape: Shape
    order: Axes
    axes: Axes
    result: Array
    at: nests.At

    def nest(self, order: Axes) -> nests.Nest:
        own = Operand(self.result, self.result.dtype, self.at)
        return nests.Nest(self.shape, order, [*self.operands, own], self.axes)

    def in_blocks(self, order: Axes, launch: Callable[[nests.Nest, bool], None]) -> None:
        """Take several rows at a time, which share their other loads and stores, and then the rest.

        `launch` is told whether its rows are that rest.
        """
        nest = self.nest(order)
        rows = nest.extent(first := next(iter(nest.loops)))
        blocks = integers.derived("blocks", lambda n: n / _BLOCK, 0, integers.LONGEST, rows)
        launch(nest.part(first, 0, blocks, _BLOCK), False)
        launch(self.nest(order).part(first, blocks * _BLOCK, rows - blocks * _BLOCK, 1), True)

    def in_registers(self) -> None:
        """Finish one result, or one vector of them, at a time."""
        reducer, order = self.reducer, tuple(sorted(self.order, key=self.axes.__contains__))

        def launch(nest: nests.Nest, _: bool = False) -> None:
            inner = [loop for axis, loop in nest.loops.items() if axis in self.axes]
            for copy in nest.copies():
                state = nest.reduction(reducer, self.operands, copy, inner)
                nest.store(
                    self.result, self.at, copy, nests.parts(nest.compute(reducer.finish, state))
                )
            kept = len(nest.loops) - len(inner)
            self.c.launch(nest.call(tuning.REGION_TASKS if kept else 1, 8 if kept == 1 else 1))

        nest = self.nest(order)
        is_by_rows = [axis in self.axes for axis in nest.loops] == [False, True]
        is_by_rows = is_by_rows and order == self.order and nest.may_block(len(reducer.dtypes))
        is_large = is_by_rows and integers.at_most(_BLOCKED_FROM, integers.product(self.shape))
        self.c.either(is_large, lambda: self.in_blocks(order, launch), lambda: launch(nest))

    def in_memory(self) -> None:
        """Walk the operands in their own order, adding each row to a row of totals.

        If the first loop is reduced, each of its tiles has its own totals, which are then merged.
        """
        c, reducer, result = self.c, self.reducer, self.result
        height, whole = len(c.frame.stack), self.nest(self.order)
        is_split = (first := next(iter(whole.loops))) in self.axes
        tiles = integers.smaller(
            integers.pieces(whole.extent(first), _ROWS_PER_PART), _COLUMN_PARTS
        )
        order, place = (0, *(axis + 1 for axis in result.order)), (None, *self.at)
        shape = (tiles + 1 if is_split else 1, *result.shape)
        buffers = [c.allocate(dtype, shape, order) for dtype in reducer.dtypes]
        by_tile = buffers[0].place.strides[0] if is_split else 0
        used: list[Size] = []

        def launch(nest: nests.Nest, is_rest: bool = False) -> None:
            around = list(nest.loops)
            while around[-1] in self.axes:
                around.pop()
            opened = [nest.loops[axis] for axis in around]
            outer = [nest.loops[axis] for axis in around if axis in self.axes]
            inner = [loop for axis, loop in nest.loops.items() if axis not in around]
            totals = [
                storing.view(c, x, shape, x.place.strides, order, sum(used) * by_tile)
                for x in buffers
            ]
            for copy in nest.copies():
                state = nest.reduction(reducer, self.operands, copy, inner)
                if outer:
                    old = [
                        nest.load(x, place, copy, by_tile=by_tile, within=opened)[0] for x in totals
                    ]
                    state = nest.accumulated(reducer, outer, old, state)
                for part, total in enumerate(totals):
                    nest.store(total, place, copy, [(state, part)], by_tile, opened)
            c.launch(
                nest.call(1 if is_rest else _COLUMN_PARTS, _ROWS_PER_PART)
                if is_split
                else nest.call()
            )
            count = support.read(c.builder, support.GIVEN + 2)
            used.append(integers.unknown(count, 0, _COLUMN_PARTS) if is_split else 1)

        if is_split and len(whole.loops) == 2 and whole.may_block(1) and reducer.position is None:
            self.in_blocks(self.order, launch)
        else:
            launch(whole)
        filled = (sum(used), *result.shape)
        parts = [storing.view(c, x, filled, x.place.strides, order).operand() for x in buffers]
        at = _at(result, tuple(range(1, len(filled))))
        _Fold(c, _merging(reducer), parts, filled, order, (0,), result, at).in_registers()
        del c.frame.stack[height:]


@cache
def _in_turn(reducer: Reducer, count: int) -> ScalarFunction:
    """Return the function that reduces so many elements, given the parts of one after another."""

    def reduce(*parts: Expr) -> Expr | Sequence[Expr]:
        state: Sequence[Expr] = reducer.start()
        width = len(parts) // count
        for n in range(count):
            position = () if reducer.position is None else (constant(n, reducer.position),)
            state = results(reducer.step(*state, *parts[n * width : (n + 1) * width], *position))
        return reducer.finish(*state)

    return reduce


def _elementwise(
    c: Emitter, reducer: Reducer, operands: list[Operand], shape: Shape, axes: list[int], kept: Axes
) -> Map:
    """Reduce a few elements, such as x, y and z, as a function of slices, which can be fused."""
    whole, terms, made = [Pick(0, 1, n) for n in shape], [], slicing.Parts()
    for positions in product(*(range(shape[axis]) for axis in axes)):  # type: ignore[arg-type]
        for axis, position in zip(axes, positions, strict=True):
            whole[axis] = Pick(position, 1, 1)
        for x in (slicing.sliced_operand(c, x, whole, made) for x in operands):
            terms.append(x._replace(axes=tuple(n if n is None else kept.index(n) for n in x.axes)))
    function = _in_turn(reducer, len(terms) // len(operands))
    return Map(function, tuple(terms), Rule(function, tuple(x.dtype for x in terms), int64).cost)


def fold(
    c: Emitter,
    reducer: Reducer,
    operands: list[Operand],
    shape: Shape,
    order: Axes,
    axes: Axes,
    dtype: DType,
    keepdims: bool = False,
) -> Any:
    """Reduce operands of one shape over some axes. Return a number if no axis is left."""
    c.operations += 1
    c.note_shape(shape)
    c.frame.stack += [x.value for x in operands]
    kept = tuple(axis for axis in range(len(shape)) if keepdims or axis not in axes)
    extents = tuple(1 if axis in axes else shape[axis] for axis in kept)
    if all(n == 1 for n in extents):
        total = Scalar(dtype.type, fold_all(c, reducer, operands, shape, order))
        work = Map(same, (Operand(total, dtype),), 0)
        return Array(dtype, extents, tuple(range(len(extents))), None, work) if extents else total
    storing.prepare_to_reduce(c, operands, shape)
    own_order = tuple(kept.index(axis) for axis in order if axis in kept)
    count = integers.product(shape[axis] for axis in axes)
    if isinstance(count, int) and 0 < count <= tuning.ELEMENTWISE_FOLD:
        work = _elementwise(c, reducer, operands, shape, [x for x in order if x in axes], kept)
        weight = work.cost + sum(x.value.weight + 2 for x in work.operands)
        return Array(dtype, extents, own_order, None, work, weight=weight)
    result = c.allocate(dtype, extents, own_order)
    job = _Fold(c, reducer, operands, shape, order, axes, result, _at(result, kept))
    long = [
        x
        for x in order
        if not (isinstance(shape[x], int) and integers.high(shape[x]) <= tuning.UNROLLED)
    ]

    def nothing() -> None:
        identity = Scalar(dtype.type, results(reducer.finish(*reducer.start())))
        c.launch(nests.assignment(result, Operand(identity, dtype)))

    def something() -> None:
        is_narrow: Any = not long or long[-1] in axes or not set(long) & set(axes)
        if not is_narrow:
            is_cached = integers.at_most(
                integers.product(shape), tuning.CACHED_BYTES // dtype.itemsize
            )
            is_narrow = integers.some(
                integers.at_most(shape[long[-1]], tuning.REGISTER_COLUMNS // 2), is_cached
            )
        c.either(is_narrow, job.in_registers, job.in_memory)

    c.either(
        integers.some(integers.equal(count, 0), integers.equal(result.size, 0)), nothing, something
    )
    return result
