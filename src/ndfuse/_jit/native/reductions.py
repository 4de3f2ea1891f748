"""NumPy's reductions, with their dtypes and errors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, float64, int64, is_half
from ndfuse._ir import reducers
from ndfuse._ir.functions import Reducer
from ndfuse._ir.reducers import BY_NAME
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import elementwise, exactness, inner_loops, integers, nests, storing
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Scalar,
    Selected,
    parts_of,
)
from ndfuse._jit.native.elementwise import apply, as_array, as_data, ufunc
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.folds import fold, fold_all
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.rules import Rule, chosen, results

_MANY = 1 << 40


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

    dtypes = tuple(dtype for x in each for dtype in x.dtypes)
    identity = tuple(value for x in each for value in x.identity)
    return Reducer(dtypes, identity, step, merge, finish)


def axes_of(c: Emitter, axis: Any, rank: int) -> Axes:
    if axis is None:
        return tuple(range(rank))
    given = tuple(map(c.constant, axis)) if type(axis) in (tuple, list) else c.constant(axis)
    if bool in map(type, given if type(given) is tuple else (given,)):
        raise Refusal("uses a `bool` as an axis")
    return c.folded(np.lib.array_utils.normalize_axis_tuple, given, rank)  # type: ignore[no-any-return]


@cache
def _result_dtype(name: str, dtype: DType) -> DType:
    return getattr(np, name)(np.ones(1, dtype)).dtype  # type: ignore[no-any-return]


def _reducer(name: str, source: DType, dtype: DType, count: Size) -> tuple[DType, Reducer]:
    if "c" in (source.kind, dtype.kind):
        if name != "sum" or dtype.kind != "c":
            raise Refusal(f"takes the `{name}` of complex numbers")
        carrier, reducer = _reducer(name, parts_of(dtype)[0], parts_of(dtype)[0], count)
        return np.result_type(carrier, dtype), together(reducer, reducer)
    if is_half(source):
        raise Refusal("reduces an array of float16")
    return BY_NAME[name](source, dtype, count if isinstance(count, int) else _MANY)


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


def _has_numpys_sum(x: Array) -> bool:
    is_float = x.dtype.kind in "fc" and not (is_half(x.dtype) or x.is_ours)
    return is_float and inner_loops.is_one_run(x, x) and inner_loops.exists(np.add, [x.dtype] * 3)


def _whole_sum(c: Emitter, x: Array) -> Scalar:
    """Give a short sum NumPy's very bits, which can decide a tie or the way that a draw goes."""
    totals = [c.builder.variable(0, part) for part in parts_of(x.dtype)]
    c.frame.stack.append(x)
    storing.prepare_to_reduce(c, [x.operand()], x.shape)
    height = len(c.frame.stack)

    def keep(total: Scalar) -> None:
        for variable, part in zip(totals, total.parts, strict=True):
            variable.value = part
        del c.frame.stack[height:]

    def by_numpy() -> None:
        whole = x if x.stored else c.allocate(x.dtype, x.shape, x.order)
        if whole is not x:
            c.launch(nests.assignment(whole, x.operand()))
        keep(inner_loops.summed(c, whole))

    def fused() -> None:
        carrier, reducer = _reducer("sum", x.dtype, x.dtype, x.size)
        keep(Scalar(x.dtype.type, fold_all(c, reducer, [x.operand(carrier)], x.shape, x.order)))

    # A few elements are added in their order either way.
    is_few = isinstance(x.size, int) and x.size <= tuning.UNROLLED
    is_short = not is_few and integers.at_most(x.size, tuning.NUMPYS_SUM)
    c.either(c.lessons.is_exact or is_short, by_numpy, fused)
    c.operations += 1
    return Scalar(x.dtype.type, tuple(total.value for total in totals))


def counted(
    c: Emitter,
    name: str,
    x: Any,
    axis: Any = None,
    dtype: DType | None = None,
    keepdims: bool = False,
) -> tuple[Any, Size]:
    """Return a reduction, and how many elements each of its results combines."""
    if name in ("sum", "prod", "max", "min"):
        source = np.dtype(elementwise.promotion_kind(x := as_data(c, x)))
        is_whole = axis is None and keepdims is False and (dtype is None or dtype == source)
        if name == "sum" and is_whole and type(x) is Array and _has_numpys_sum(x):
            return _whole_sum(c, x), x.size
        exactness.refuse_floats(c, source, dtype or source)
    if type(axis) is list or type(keepdims := c.constant(keepdims)) not in (bool, int):
        raise Refusal("reduces with arguments that are not compiled")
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
    return fold(c, reducer, [x.operand(carrier)], x.shape, order, axes, dtype, keepdims), count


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
    if type(x) is Array and storing.cost_of(x) >= 2 * tuning.STORED_FROM_COST:
        storing.stored(c, x)
    centred = ufunc(c, np.subtract, x, mean(c, x, axis, keepdims=axis is not None))
    total, count = counted(c, "sum", ufunc(c, np.square, centred), axis, None, keepdims)
    return _divided(
        c, total, integers.larger(count - int(c.constant(c.call(operator.index, [ddof], {}))), 0)
    )
