"""Reductions. The order of their additions depends on the shape alone."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, float64, int64, is_half
from ndfuse._graph.operations import REGISTRY, Reduction
from ndfuse._ir import reducers
from ndfuse._ir.functions import Reducer
from ndfuse._ir.scalar import Expr
from ndfuse._ir.vectors import as_address
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import elementwise, integers, nests, storing
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Memory,
    Operand,
    Scalar,
    Selected,
    Shape,
    Stored,
    parts_of,
)
from ndfuse._jit.native.elementwise import apply, as_array, as_data, ufunc
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.rules import Rule, chosen, results

_MANY = 1 << 40
_COLUMN_PARTS = 8
_ROWS_PER_PART = 16


@cache
def together(*each: Reducer) -> Reducer:
    """Return the reducer that takes one element for each of these, and gives all their results."""

    def by_reducer(values: Sequence[Expr]) -> list[list[Expr]]:
        items = iter(values)
        return [list(islice(items, len(x.dtypes))) for x in each]

    def step(*values: Expr) -> list[Expr]:
        rows = zip(each, by_reducer(values), values[-len(each) :], strict=True)
        return [y for x, state, element in rows for y in results(x.step(*state, element))]

    def merge(*values: Expr) -> list[Expr]:
        rows = zip(each, by_reducer(values), by_reducer(values[len(values) // 2 :]), strict=True)
        return [y for x, first, second in rows for y in results(x.merge(*first, *second))]

    def finish(*values: Expr) -> Any:
        return [x.finish(*state) for x, state in zip(each, by_reducer(values), strict=True)]

    dtypes, identity = (tuple(y for x in each for y in x[field]) for field in (0, 1))  # type: ignore[union-attr]
    return Reducer(dtypes, identity, step, merge, finish)


@cache
def _merging(reducer: Reducer) -> Reducer:
    return reducer._replace(step=reducer.merge, position=None)


def fold_all(
    c: Emitter, reducer: Reducer, operands: list[Operand], shape: Shape, order: Axes
) -> tuple[Expr, ...]:
    """Reduce over every axis. Each tile leaves its state in the workspace, to be merged here."""
    b, width = c.builder, len(reducer.dtypes)
    storing.prepare(c, operands, sum(n != 1 for n in shape))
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


def _in_registers(
    c: Emitter,
    reducer: Reducer,
    operands: list[Operand],
    shape: Shape,
    order: Axes,
    axes: Axes,
    result: Array,
    at: nests.At,
) -> None:
    """Finish one result, or one vector of them, at a time."""
    order = tuple(sorted(order, key=lambda axis: axis in axes))
    nest = nests.Nest(shape, order, [*operands, Operand(result, result.dtype, at)], axes)
    inner = [loop for axis, loop in nest.loops.items() if axis in axes]
    for copy in nest.copies():
        total = nest.compute(reducer.finish, nest.reduction(reducer, operands, copy, inner))
        nest.store(result, at, copy, nests.parts(total))
    is_tiled = len(inner) < len(nest.loops)
    c.launch(
        nest.call(
            tuning.REGION_TASKS if is_tiled else 1, 8 if len(nest.loops) == len(inner) + 1 else 1
        )
    )


def _in_memory(
    c: Emitter,
    reducer: Reducer,
    operands: list[Operand],
    shape: Shape,
    order: Axes,
    axes: Axes,
    result: Array,
    at: nests.At,
) -> None:
    """Walk the operands in their own order, adding each row to a row of totals."""
    height = len(c.frame.stack)
    nest = nests.Nest(shape, order, [*operands, Operand(result, result.dtype, at)], axes)
    first = next(iter(nest.loops))
    most = (
        integers.smaller(integers.pieces(nest.extent(first), _ROWS_PER_PART), _COLUMN_PARTS)
        if first in axes
        else 1
    )
    inner_order = (0, *(axis + 1 for axis in result.order))
    buffers = [c.allocate(x, (most, *result.shape), inner_order) for x in reducer.dtypes]
    by_tile = buffers[0].place.strides[0] if first in axes else 0
    place = (None, *at)
    around = list(nest.loops)
    while around[-1] in axes:
        around.pop()
    opened = [nest.loops[axis] for axis in around]
    outer = [nest.loops[axis] for axis in around if axis in axes]
    inner = [loop for axis, loop in nest.loops.items() if axis not in around]
    for copy in nest.copies():
        state = nest.reduction(reducer, operands, copy, inner)
        if outer:
            old = [nest.load(x, place, copy, by_tile=by_tile, within=opened)[0] for x in buffers]
            state = nest.accumulated(reducer, outer, old, state)
        for part, buffer in enumerate(buffers):
            nest.store(buffer, place, copy, [(state, part)], by_tile, opened)
    c.launch(nest.call(_COLUMN_PARTS, _ROWS_PER_PART) if first in axes else nest.call())
    count: Size = (
        integers.unknown(support.read(c.builder, support.GIVEN + 2), 0, _COLUMN_PARTS)
        if first in axes
        else 1
    )
    whole = (count, *result.shape)
    parts = [storing.view(x, whole, x.place.strides, inner_order).operand() for x in buffers]
    _in_registers(
        c,
        _merging(reducer),
        parts,
        whole,
        inner_order,
        (0,),
        result,
        _at(result, tuple(range(1, len(whole)))),
    )
    del c.frame.stack[height:]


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
    c.frame.stack += [x.value for x in operands]
    kept = tuple(axis for axis in range(len(shape)) if keepdims or axis not in axes)
    extents = tuple(1 if axis in axes else shape[axis] for axis in kept)
    if all(n == 1 for n in extents):
        total = Scalar(dtype.type, fold_all(c, reducer, operands, shape, order))
        return elementwise.filled(c, extents, total, dtype) if extents else total
    storing.prepare(c, operands, sum(n != 1 for n in shape))
    result = c.allocate(dtype, extents, tuple(kept.index(axis) for axis in order if axis in kept))
    given = c, reducer, operands, shape, order, axes, result, _at(result, kept)
    long = [
        x
        for x in order
        if not (isinstance(shape[x], int) and integers.high(shape[x]) <= tuning.UNROLLED)
    ]
    count = integers.product(shape[axis] for axis in axes)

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
        c.either(is_narrow, lambda: _in_registers(*given), lambda: _in_memory(*given))

    c.either(
        integers.some(integers.equal(count, 0), integers.equal(result.size, 0)), nothing, something
    )
    return result


def axes_of(c: Emitter, axis: Any, rank: int) -> Axes:
    if axis is None:
        return tuple(range(rank))
    given = tuple(map(c.constant, axis)) if type(axis) in (tuple, list) else c.constant(axis)
    return c.folded(np.lib.array_utils.normalize_axis_tuple, given, rank)  # type: ignore[no-any-return]


@cache
def _result_dtype(name: str, dtype: DType) -> DType:
    return getattr(np, name)(np.ones(1, dtype)).dtype  # type: ignore[no-any-return]


def _reducer(name: str, source: DType, dtype: DType, count: Size) -> tuple[DType, Reducer]:
    op = REGISTRY[name]
    assert isinstance(op, Reduction)
    if "c" in (source.kind, dtype.kind):
        if name != "sum" or dtype.kind != "c":
            raise Refusal(f"takes the `{name}` of complex numbers")
        carrier, reducer = _reducer(name, parts_of(dtype)[0], parts_of(dtype)[0], count)
        return np.result_type(carrier, dtype), together(reducer, reducer)
    if is_half(source):
        raise Refusal("reduces an array of float16")
    return op.reducer(source, dtype, count if isinstance(count, int) else _MANY)


def _of_selection(c: Emitter, name: str, selected: Selected, dtype: DType) -> tuple[Scalar, Size]:
    """Return the reduction of what a mask selects, and how many elements that is."""
    values, mask = selected.values, selected.mask
    if name.startswith("arg"):
        raise Refusal("needs a position within what a mask selects")
    carrier, reducer = _reducer(name, values.dtype, dtype, _MANY)
    neutral = carrier.type(1 if name == "prod" else reducer.identity[0])
    elements = apply(c, Rule(chosen, (bool_, carrier, carrier), carrier), [mask, values, neutral])
    each = (
        (_reducer(name, parts_of(dtype)[0], parts_of(dtype)[0], _MANY)[1],) * 2
        if dtype.kind == "c"
        else (reducer,)
    )
    both = together(*each, reducers.plain(reducers.add, 0, int64, int64))
    operands = [elements.operand(), mask.operand(int64)]
    c.frame.stack += elements, mask
    c.operations += 2
    *total, count = fold_all(c, both, operands, elements.shape, elements.order)
    return Scalar(dtype.type, tuple(total)), integers.unknown(count, 0, integers.HIGHEST)


def counted(
    c: Emitter,
    name: str,
    x: Any,
    axis: Any = None,
    dtype: DType | None = None,
    keepdims: bool = False,
) -> tuple[Any, Size]:
    """Return a reduction, and how many elements each of its results combines."""
    if type(x := as_data(c, x)) is Selected and axis is None and not keepdims:
        result, count = _of_selection(c, name, x, dtype or _result_dtype(name, x.values.dtype))
        if name in ("max", "min"):
            c.check(integers.less(0, count))
        return result, count
    x = as_array(c, x)
    axes, dtype = axes_of(c, axis, x.ndim), dtype or _result_dtype(name, x.dtype)
    count = integers.product(x.shape[n] for n in axes)
    if name in ("max", "min", "argmax", "argmin"):
        c.check(integers.less(0, count))
    order = x.order
    if name.startswith("arg"):
        if len(axes) > 1 or type(axis) is tuple:
            raise Refusal("looks for a position over several axes")
        order = tuple(range(x.ndim))
    if name in ("sum", "prod") and not np.can_cast(x.dtype, dtype):
        x = elementwise.astype(c, x, dtype)
    carrier, reducer = _reducer(name, x.dtype, dtype, count)
    return fold(
        c, reducer, [x.operand(carrier)], x.shape, order, axes, dtype, c.constant(keepdims)
    ), count


def reduced(
    c: Emitter,
    name: str,
    x: Any,
    axis: Any = None,
    dtype: DType | None = None,
    keepdims: bool = False,
) -> Any:
    return counted(c, name, x, axis, dtype, keepdims)[0]


def _divided(c: Emitter, total: Any, count: Size) -> Any:
    """Divide as NumPy's mean does, in double precision. That warns if there is no element."""
    dtype: Any = elementwise.promotion_kind(total)
    divisor = Scalar(np.int64, (integers.expr(count),))
    quotient = ufunc(c, np.divide, total, divisor)
    return (
        quotient
        if elementwise.promotion_kind(quotient) == dtype
        else elementwise.astype(c, quotient, dtype)
    )


def mean(c: Emitter, x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    source: Any = elementwise.promotion_kind(x := as_data(c, x))
    dtype = source if np.dtype(source).kind in "fc" else float64
    return _divided(c, *counted(c, "sum", x, axis, np.dtype(dtype), keepdims))


def variance(
    c: Emitter, x: Any, /, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    if np.dtype(elementwise.promotion_kind(x := as_data(c, x))).kind == "c":
        raise Refusal("takes the variance of complex numbers")
    centred = ufunc(c, np.subtract, x, mean(c, x, axis, keepdims=axis is not None))
    total, count = counted(c, "sum", ufunc(c, np.square, centred), axis, None, keepdims)
    return _divided(
        c, total, integers.larger(count - int(c.constant(c.call(operator.index, [ddof], {}))), 0)
    )
