"""Elementwise operations. They only build pending arrays, and check their shapes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, uint8
from ndfuse._basics.layout import dense
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.values import Refusal, name_of
from ndfuse._jit.native import exactness, scalars, sequential
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Gather,
    Map,
    Operand,
    Range,
    Scalar,
    Selected,
    Shape,
    graph_of,
    is_number,
    resolved,
)
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.rules import (
    Kind,
    Rule,
    WhereNeeded,
    chosen,
    converter,
    loop_dtypes,
    power_rule,
    results,
    rule,
    same,
)
from ndfuse._jit.native.storing import cost_of, load, stored


def as_data(c: Emitter, value: Any) -> Any:
    """Return an array, a selection or a number. A short sequence of numbers becomes an array."""
    if type(value) in (range, Range):
        return c.call(np.arange, [c.get_attribute(value, x) for x in ("start", "stop", "step")], {})
    if type(value := resolved(value)) in (list, tuple):
        return c.call(np.array, [value], {})
    if type(value) not in (Array, Selected) and not is_number(value):
        raise Refusal(f"computes with {name_of(value)}")
    return value


def as_array(c: Emitter, value: Any) -> Array:
    if is_number(value := as_data(c, value)):
        return filled(c, (), value, np.dtype(scalars.promotion_kind(value)))
    return sequential.packed(c, value) if type(value) is Selected else value


def filled(c: Emitter, shape: Shape, value: Any, dtype: DType, order: Axes | None = None) -> Array:
    work = Map(same, (Operand(scalars.converted(c, value, dtype), dtype),), 0)
    return Array(dtype, shape, tuple(range(len(shape))) if order is None else order, None, work)


def promotion_kind(value: Any) -> Kind:
    if type(value) is Selected:
        return value.values.dtype
    return value.dtype if type(value) is Array else scalars.promotion_kind(value)


def common_dtype(*values: Any) -> DType:
    kinds = map(promotion_kind, values)
    return np.result_type(*(kind if isinstance(kind, np.dtype) else kind(0) for kind in kinds))


def same_extent(c: Emitter, a: Size, b: Size) -> Size:
    """An axis whose length is 1 only at run time is not broadcast here, but by Python."""
    c.check_equal(a, b)
    return b if isinstance(b, int) else a


def broadcast_shape(c: Emitter, shapes: Sequence[Shape]) -> Shape:
    found: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(found) - len(shape)):
            if extent != 1:
                found[axis] = extent if found[axis] == 1 else same_extent(c, found[axis], extent)
    return tuple(found)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _order(layouts: tuple[tuple[tuple[int, ...], Axes], ...]) -> Axes:
    samples = [dense(uint8, shape, order).miniature for shape, order in layouts]
    flags: Any = [["readonly"]] * len(samples) + [["writeonly", "allocate"]]
    result = np.nditer([*samples, None], [], flags).operands[-1]
    return tuple(
        sorted(
            range(result.ndim),
            key=lambda axis: -result.strides[axis] - (result.shape[axis] == 1) * 0.5,
        )
    )


def result_order(arrays: Sequence[Array]) -> Axes:
    """Return the order of axes that NumPy gives the result of these operands."""
    if all(list(x.order) == sorted(x.order) for x in arrays):
        return tuple(range(max(x.ndim for x in arrays)))
    return _order(tuple((tuple(1 + (n != 1) for n in x.shape), x.order) for x in arrays))


def mask_key(c: Emitter, mask: Array) -> Hashable:
    """Return what two masks have in common only if they are equal, element for element."""
    keys: dict[Array, int] = {}
    entries: list[Hashable] = []
    for x in graph_of([mask]):
        if x.work is None:
            entry: Any = x.shape, x.dtype, *x.place[2:4], x.place.strides
        else:
            operands = (
                (keys[y.value] if type(y.value) is Array else _number_key(y.value), *y[1:])
                for y in x.work.operands
            )
            entry = type(x.work), x.work[0] if type(x.work) is not Gather else None, *operands
        if entry not in entries:
            entries.append(entry)
        keys[x] = entries.index(entry)
    return c.version, tuple(entries)


def is_selected_by(c: Emitter, selected: Selected, mask: Array) -> bool:
    """Writes since the selection was made do not matter, if they have surely missed the mask."""
    if selected.origin and selected.origin[0] is mask:
        later = c.written[selected.origin[1] :]
        return not (mask.stored and any(map(mask.stored.memory.may_alias, later)))
    return bool(selected.key == mask_key(c, mask))


def _number_key(number: Scalar) -> Hashable:
    return tuple(map(_expression_key, number.parts))


def _expression_key(x: Expr, depth: int = 4) -> Hashable:
    if x.op == "constant":
        return x.dtype, repr(x.detail)
    if x.op in ("convert", "neg", "add", "sub", "mul", "div") and depth:
        return x.op, x.dtype, *(_expression_key(y, depth - 1) for y in x.args)
    return x


def _apply_selected(c: Emitter, found: Rule, args: Sequence[Any]) -> Any:
    first = next(x for x in args if type(x) is Selected)
    for x in args:
        if type(x) is Array or (
            type(x) is Selected and (x.key != first.key or x.values.ndim != first.values.ndim)
        ):
            return apply(c, found, [as_array(c, x) if type(x) is Selected else x for x in args])
    operands = [x.values if type(x) is Selected else x for x in args]
    if found.cost >= tuning.SKIPPED_FROM_COST:
        found = Rule(WhereNeeded(found.function), (bool_, *found.dtypes), found.dtype)
        operands.insert(0, first.mask)
    return Selected(apply(c, found, operands), first.mask, first.key, first.origin)


def apply(c: Emitter, found: Rule, args: Sequence[Any]) -> Any:
    """Return a pending array, or a number if no argument has an axis."""
    c.frame.stack += args
    args = [load(c, x) if type(x) is Array and not x.ndim else resolved(x) for x in args]
    if any(type(x) is Selected for x in args):
        return _apply_selected(c, found, args)
    pairs = list(zip(args, found.dtypes, strict=True))
    if not (arrays := [x for x in args if type(x) is Array]):
        parts = [part for x, dtype in pairs for part in scalars.cast(c, x, dtype).parts]
        return Scalar(found.dtype.type, results(found.function(*parts)))
    shape = broadcast_shape(c, [x.shape for x in arrays])
    for x in arrays:
        if x.weight > tuning.LONGEST_FUSED and cost_of(x) > tuning.LONGEST_FUSED:
            stored(c, x)
    operands = tuple(
        x.operand(dtype, len(shape))
        if type(x) is Array
        else Operand(scalars.cast(c, x, dtype), dtype)
        for x, dtype in pairs
    )
    c.operations += 1
    work = Map(found.function, operands, found.cost)
    weight = work.cost + sum(x.weight if x.work else 2 for x in arrays)
    return Array(found.dtype, shape, result_order(arrays), None, work, weight=weight)


def needs_numpy(c: Emitter, function: np.ufunc, *args: Any) -> bool:
    """Whether only NumPy's own ufunc gives the bits that `--exact` asks for."""
    if not c.lessons.is_exact:
        return False
    if function is np.power and type(args[1]) in (int, float) and args[1] == 2:
        function = np.multiply
    return exactness.differs(c, function, loop_dtypes(function, *map(promotion_kind, args))[:-1])


def ufunc(c: Emitter, function: np.ufunc, *args: Any) -> Any:
    args = tuple(as_data(c, x) for x in args)
    if all(map(is_number, args)):
        return scalars.apply(c, function, *args)
    exactness.refuse_if(c, needs_numpy(c, function, *args))
    if function is np.power and is_number(args[1]):
        dtype: Any = promotion_kind(args[0])
        if found := power_rule(dtype, args[1]):
            return apply(c, found, args[:1])
        if (dtype := loop_dtypes(function, *map(promotion_kind, args))[-1]).kind in "iu":
            return apply(c, scalars.integer_power_rule(c, args[1], dtype), args)
    return apply(c, rule(function, *map(promotion_kind, args)), args)


def where(c: Emitter, condition: Any, a: Any, b: Any, /) -> Any:
    condition, a, b = (as_data(c, x) for x in (condition, a, b))
    dtype = common_dtype(a, b)
    result = apply(c, Rule(chosen, (bool_, dtype, dtype), dtype), [condition, a, b])
    return as_array(c, result) if is_number(result) else result


def astype(c: Emitter, value: Any, dtype: DType) -> Any:
    """Return a copy in another dtype."""
    if is_number(value):
        return scalars.cast(c, value, dtype)
    source: Any = promotion_kind(value)
    converter(source, dtype)
    result = apply(c, Rule(same, (dtype,), dtype), [value])
    return as_array(c, result) if is_number(result) else result
