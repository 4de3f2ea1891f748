"""Subscripts: elements, views, gathers and masks."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import DType, bool_, float32, float64, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.scalar import Expr, select
from ndfuse._jit.evaluation.values import Refusal, name_of
from ndfuse._jit.native import (
    elementwise,
    integers,
    reductions,
    scalars,
    sequential,
    slicing,
    storing,
)
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Gather,
    Operand,
    Pick,
    Selected,
    Shape,
    integer,
    is_number,
    kind_of,
    parts_of,
    resolved,
)
from ndfuse._jit.native.elementwise import apply, as_data, same_extent
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Int, Size, if_negative, larger, smaller
from ndfuse._jit.native.python_numbers import as_size, check_range
from ndfuse._jit.native.rules import Rule, chosen, converter
from ndfuse._jit.native.storing import copied, stored


def position(c: Emitter, index: Any, extent: Size) -> Size:
    """Return an integer index, counted from the start and checked."""
    if not is_number(index) or kind_of(index) in (bool, np.bool_):
        raise Refusal(f"indexes with {name_of(index)}")
    size = as_size(c, index)
    found = if_negative(size, lambda: size + extent, lambda: size)
    if integers.is_never_negative(found):
        is_inside = integers.less(found, extent)
        if isinstance(is_inside, bool) or not c.is_checked_early(extent - found - 1):
            c.check(is_inside)
    else:
        c.check(integers.is_below(found, extent))
    return integers.within(found, 0, integers.LONGEST)


def sliced(c: Emitter, key: slice, extent: Size) -> tuple[Size, Size, Size]:
    """Return the start, the step and the length of a slice of an axis."""
    if key.start is key.stop is key.step is None:
        return 0, 1, extent
    step = 1 if key.step is None else as_size(c, key.step)
    is_backward = integers.high(step) < 0
    if not is_backward:
        step = check_range(c, step, 1, integers.LONGEST)
    least, most = (-1, extent - 1) if is_backward else (0, extent)

    def end(value: Any, default: Size) -> Size:
        if value is None:
            return default
        size = as_size(c, value)
        found = if_negative(size, lambda: larger(size + extent, least), lambda: smaller(size, most))
        return integers.within(found, least, integers.high(most))

    start, stop = (
        end(key.start, most if is_backward else least),
        end(key.stop, least if is_backward else most),
    )
    is_open = key.start is None or key.stop is None or not isinstance(stop - start, Int)
    # `x[i : i + 1]` keeps an axis in order to broadcast it, which needs a known length.
    if step == 1 and not is_open and as_size(c, key.stop) - as_size(c, key.start) == 1:
        c.check(integers.equal(stop - start, 1))
        return start, 1, 1
    span = larger(start - stop if is_backward else stop - start, 0)
    return (
        start,
        step,
        integers.within(integers.pieces(span, -step if is_backward else step), 0, integers.LONGEST),
    )


def _expanded(c: Emitter, array: Array, key: Any) -> list[Any]:
    """Return one item for each axis, with None for each new one."""
    items = [
        elementwise.as_array(c, x) if type(x) in (list, tuple, Selected) else x
        for x in (key if type(key) is tuple else (key,))
    ]
    c.frame.stack.append(items)
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not ... for x in items)
    dots = [n for n, x in enumerate(items) if x is ...]
    if used > array.ndim or len(dots) > 1:
        raise Refusal("has too many indices")
    place = dots[0] if dots else len(items)
    items[place : place + len(dots)] = [slice(None)] * (array.ndim - used)
    c.frame.stack.append(found := list[Any]())
    for item in items:
        if _is_mask(item):
            first = sum(x is not None for x in found)
            for mine, theirs in zip(array.shape[first:], item.shape, strict=False):
                same_extent(c, mine, theirs)
        found += sequential.nonzero(c, item) if _is_mask(item) else [item]
    return found


def _is_mask(item: Any) -> bool:
    return type(item) is Array and item.dtype == bool_ and item.ndim > 0


def _picks(c: Emitter, array: Array, items: list[Any]) -> tuple[Pick | None, ...]:
    extents = iter(array.shape)

    def pick(item: Any, extent: Size) -> Pick:
        return (
            Pick(*sliced(c, item, extent))
            if type(item) is slice
            else Pick(position(c, item, extent))
        )

    return tuple(None if item is None else pick(item, next(extents)) for item in items)


def _basic(c: Emitter, array: Array, items: list[Any]) -> Array:
    return storing.picked(c, array, _picks(c, array, items))


def _is_outside(index: Expr, extent: Expr) -> Expr:
    return (index < -extent) | (index >= extent)


def _offset(total: Expr, index: Expr, extent: Expr, stride: Expr) -> Expr:
    """An index is checked beforehand, but another thread could change it after that."""
    index = select(index < 0, index + extent, index)
    return total + select((index < 0) | (index >= extent), 0, index) * stride


class _Indexed(NamedTuple):
    """What arrays of indices pick: elements of `window`, each `offsets` further on."""

    window: Operand
    offsets: Operand
    shape: Shape
    order: Axes


def _indexed(c: Emitter, array: Array, items: list[Any], width: int) -> _Indexed:
    """Check the indices. Each element counts as `width` in the offsets."""
    places = [n for n, x in enumerate(items) if x is not None and type(x) is not slice]
    fancy = [n for n in places if type(items[n]) is Array]
    if places != list(range(places[0], places[-1] + 1)):
        raise Refusal("has index arrays that are not side by side")
    source = _basic(c, array, [slice(None) if n in fancy else x for n, x in enumerate(items)])
    first, end = places[0], places[0] + len(fancy)
    offsets: Any = 0
    for axis, index in enumerate((items[n] for n in fancy), first):
        if index.dtype.kind not in "iu" or index.dtype == np.uint64 or not index.ndim:
            raise Refusal(f"indexes with a {index.ndim}-d array of {index.dtype}")
        extent, stride = integer(source.shape[axis]), integer(source.place.strides[axis] * width)
        is_outside = apply(c, Rule(_is_outside, (int64,) * 2, bool_), [stored(c, index), extent])
        c.check(integers.negation(c.truth(reductions.reduced(c, "any", is_outside))))
        offsets = apply(c, Rule(_offset, (int64,) * 4, int64), [offsets, index, extent, stride])
    shape, after = (
        (*source.shape[:first], *offsets.shape, *source.shape[end:]),
        first + offsets.ndim,
    )
    axes = (*range(first), *[None] * len(fancy), *range(after, len(shape)))
    moving = tuple(None if n == 1 else x for n, x in zip(source.shape, axes, strict=True))
    # NumPy makes the indexed axes outermost.
    order = (*range(first, after), *range(first), *range(after, len(shape)))
    return _Indexed(
        Operand(source, source.dtype, moving), offsets.operand(rank=after), shape, order
    )


def _gathered(c: Emitter, array: Array, items: list[Any]) -> Array:
    window, offsets, shape, order = _indexed(c, array, items, len(parts_of(array.dtype)))
    if len(shape) > 1 and any(list(x.order) != sorted(x.order) for x in (array, offsets.value)):
        raise Refusal("gathers from an array that is not in C order")
    return Array(
        array.dtype, shape, order, None, Gather((window, offsets)), weight=offsets.value.weight
    )


def _scatter(c: Emitter, array: Array, items: list[Any], value: Any, combine: Any = None) -> None:
    """If an index is repeated, the last value stays, as in NumPy."""
    window, offsets, shape, _ = _indexed(c, array, items, 1)
    c.frame.stack += offsets.value, window.value
    places = stored(c, offsets.value)
    last = max(n for n, x in enumerate(items) if x is not None and type(x) is not slice)
    trailing = len(items) - last - 1
    places = _basic(c, places, [*[slice(None)] * places.ndim, *[None] * trailing])
    operand = _fitted(c, shape, array.dtype, value)
    values = elementwise.astype(c, operand.value, array.dtype)
    values = stored(c, elementwise.as_array(c, values))
    c.frame.stack += places, values
    storing.before_writing(c, array)
    sequential.scatter(c, window.value, places, values, shape, window.axes, combine)
    c.note_store(array.place.memory)


def combine_at(function: np.ufunc, c: Emitter, array: Any, key: Any, value: Any, /) -> None:
    """Carry out a ufunc's `at`, which applies it again for each index that is repeated."""
    if type(array) is not Array or Array not in map(type, items := _expanded(c, array, key)):
        raise Refusal("calls `at` with no array of indices")
    given = elementwise.promotion_kind(value := as_data(c, value))
    if array.dtype not in (int64, float32, float64) or not np.can_cast(
        np.dtype(given), array.dtype
    ):
        raise Refusal(f"calls `at` on an array of {array.dtype}, with values that it cannot hold")
    _scatter(c, array, items, value, partial(scalars.apply, c, function))


def _as_mask(c: Emitter, array: Array, key: Any) -> Array | None:
    """Return the mask if it is the whole subscript, with as many axes as the array."""
    key = key[0] if type(key) is tuple and len(key) == 1 else key
    if not (_is_mask(key) and key.ndim == array.ndim):
        return None
    for a, b in zip(array.shape, key.shape, strict=True):
        same_extent(c, a, b)
    return key  # type: ignore[no-any-return]


def _is_element(array: Array, key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    return len(items) == array.ndim and all(map(is_number, items))


def _element_shift(c: Emitter, array: Array, key: Any) -> Size:
    triples = zip(
        key if type(key) is tuple else (key,),
        array.shape,
        stored(c, array).place.strides,
        strict=True,
    )
    return reduce(lambda total, x: total + position(c, x[0], x[1]) * x[2], triples, 0)  # type: ignore[arg-type,return-value]


def get(c: Emitter, array: Array, key: Any) -> Any:
    if _is_element(array, key):
        return storing.load(c, array, _element_shift(c, array, key))
    if mask := _as_mask(c, array, key):
        return Selected(
            copied(array), copied(mask), elementwise.mask_key(c, mask), (mask, c.version)
        )
    items = _expanded(c, array, key)
    return (
        _gathered(c, array, items)
        if any(type(x) is Array for x in items)
        else slicing.view(c, array, _picks(c, array, items))
    )


def _fitted(c: Emitter, shape: Shape, dtype: DType, value: Any) -> Operand:
    """Return a number or an array as what is assigned to a target of this shape and dtype."""
    if is_number(value := as_data(c, value)):
        return Operand(scalars.converted(c, value, dtype), dtype)
    array = elementwise.as_array(c, value)
    converter(array.dtype, dtype)
    extra = max(array.ndim - len(shape), 0)
    if any(n != 1 for n in array.shape[:extra]):
        raise Refusal("assigns an array with more axes than its target")
    for mine, theirs in zip(shape[::-1], array.shape[::-1], strict=False):
        if theirs != 1:
            same_extent(c, mine, theirs)
    return array.operand(dtype, len(shape))


def assign(c: Emitter, target: Array, value: Any) -> None:
    """Write a number or an array to all of the target."""
    c.frame.stack.append(target)
    storing.assign(c, target, _fitted(c, target.shape, target.dtype, value))


def _assign_where(c: Emitter, array: Array, mask: Array, value: Any) -> None:
    if type(value := resolved(value)) is Selected and elementwise.is_selected_by(c, value, mask):
        value = elementwise.astype(c, value.values, array.dtype)
    elif is_number(value):
        value = scalars.converted(c, value, array.dtype)
    else:
        _scatter(c, array, _expanded(c, array, mask), value)
        return
    rule = Rule(chosen, (bool_, array.dtype, array.dtype), array.dtype)
    storing.assign(c, array, apply(c, rule, [mask, value, array]).operand())


def put(c: Emitter, array: Array, key: Any, value: Any) -> None:
    if _is_element(array, key):
        if not is_number(value):
            raise Refusal(f"stores {name_of(value)} as one element")
        shift, number = _element_shift(c, array, key), scalars.converted(c, value, array.dtype)
        storing.before_writing(c, array)
        storing.write(c, array, shift, number)
        c.note_store(array.place.memory)
    elif mask := _as_mask(c, array, key):
        _assign_where(c, array, mask, value)
    elif Array in map(type, items := _expanded(c, array, key)):
        _scatter(c, array, items, value)
    else:
        assign(c, _basic(c, array, items), value)
