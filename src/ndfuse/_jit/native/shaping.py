"""Functions that rearrange arrays: views, copies and joins."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._jit.evaluation.objects import items_of
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import elementwise, indexing, integers, nests, storing
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Map,
    Operand,
    Selected,
    Shape,
    dense_strides,
    integer,
    is_number,
)
from ndfuse._jit.native.elementwise import as_array, same_extent
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.python_numbers import as_count, as_size, check_range, checked
from ndfuse._jit.native.reductions import axes_of
from ndfuse._jit.native.rules import same
from ndfuse._jit.native.storing import copied, stored, view


def c_order(rank: int) -> Axes:
    return tuple(range(rank))


def as_view(c: Emitter, x: Any) -> Array:
    if type(x) not in (Array, Selected):
        raise Refusal("rearranges something other than an array")
    return stored(c, as_array(c, x))


def one_axis(c: Emitter, axis: Any, rank: int) -> int:
    return axes_of(c, (axis,), rank)[0]


def axis_or_first(c: Emitter, axis: Any, rank: int) -> int:
    return 0 if axis is None else one_axis(c, axis, rank)


def transpose(c: Emitter, x: Any, /, axes: Any = None) -> Array:
    x = as_view(c, x)
    picks = c_order(x.ndim)[::-1] if axes is None else axes_of(c, axes, x.ndim)
    if len(picks) != x.ndim:
        raise Refusal("transposes by the wrong number of axes")
    shape, strides = (tuple(sizes[n] for n in picks) for sizes in (x.shape, x.place.strides))
    return view(c, x, shape, strides, tuple(map(picks.index, x.order)))


def swapaxes(c: Emitter, x: Any, axis1: Any, axis2: Any, /) -> Array:
    picks = list(c_order(as_view(c, x).ndim))
    a, b = (one_axis(c, axis, x.ndim) for axis in (axis1, axis2))
    picks[a], picks[b] = b, a
    return transpose(c, x, picks)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item, ...)


def flip(c: Emitter, x: Any, /, axis: Any = None) -> Any:
    axes = axes_of(c, axis, as_view(c, x).ndim)
    return indexing.get(
        c, x, tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim))
    )


def expand_dims(c: Emitter, x: Any, /, axis: Any) -> Any:
    return indexing.get(c, x, along(one_axis(c, axis, as_view(c, x).ndim + 1), None))


def _is_in_c_order(x: Array) -> integers.Condition:
    wanted = dense_strides(x.shape, c_order(x.ndim))
    triples = zip(x.shape, x.place.strides, wanted, strict=True)
    return integers.every(
        *(integers.some(integers.equal(n, 1), integers.equal(a, b)) for n, a, b in triples)
    )


def _even_stride(x: Array) -> tuple[integers.Condition, Size]:
    """Return whether one stride leads through all the elements in C order, and that stride."""
    step: Size = 1
    conditions, inner = [], list[Size]()
    for extent, stride in zip(x.shape[::-1], x.place.strides[::-1], strict=True):
        count = integers.product(inner)
        step = integers.if_negative(count - 2, lambda: stride, lambda: step)  # noqa: B023
        conditions.append(
            integers.some(integers.equal(extent, 1), integers.equal(stride, step * count))
        )
        inner.append(extent)
    return integers.some(integers.equal(x.size, 0), integers.every(*conditions)), step


def _flat_copy(c: Emitter, x: Array, shape: Shape) -> Array:
    """Return a view of a copy in C order, as `reshape` gives."""
    copy = stored(c, copied(x, c_order(x.ndim)))
    return view(c, copy, shape, dense_strides(shape, c_order(len(shape))), c_order(len(shape)))


def _new_shape(c: Emitter, x: Array, shape: Any) -> Shape:
    sizes = [as_count(c, n) for n in (shape if type(shape) in (tuple, list) else (shape,))]
    known: Size = 1
    for size in (n for n in sizes if n != -1):
        c.check(integers.at_most(0, size))
        known = checked(c, "mul", known, size)
    if sizes.count(-1) == 1:
        left = list(x.shape)
        if all(n == -1 or n == 1 or (n in left and not left.remove(n)) for n in sizes):  # type: ignore[func-returns-value]
            missing = integers.product(left)
            c.check(integers.less(0, known))
        else:
            missing = as_size(c, c.operate(operator.floordiv, integer(x.size), integer(known)))
        sizes[sizes.index(-1)], known = missing, known * missing
    c.check(sizes.count(-1) == 0 and integers.equal(known, x.size))
    return tuple(integers.within(n, 0, integers.LONGEST) for n in sizes)


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """Pair up the long axes of two shapes, if each pair only joins some axes, or splits one."""
    left, right = ([axis for axis, n in enumerate(shape) if n != 1] for shape in (old, new))
    groups = []
    while left and right:
        counts = [(n + 1, 1) for n in range(len(left))] + [(1, n + 1) for n in range(len(right))]
        for m, n in counts:
            sizes = (
                integers.product(a[k] for k in b) for a, b in ((old, left[:m]), (new, right[:n]))
            )
            is_last = (m, n) == (len(left), len(right))
            if is_last or operator.eq(*sizes):
                break
        else:
            return None
        groups.append((left[:m], right[:n]))
        left, right = left[m:], right[n:]
    return None if left or right else groups


def _regrouped(c: Emitter, x: Array, new: Shape, groups: list[tuple[list[int], list[int]]]) -> Any:
    """NumPy gives a view if one stride leads through each group of axes, and otherwise a copy."""
    own, strides = x.place.strides, list[Size](dense_strides(new, c_order(len(new))))
    c.check(integers.every(*(integers.less(1, x.shape[n]) for old, _ in groups for n in old)))
    conditions, ranks = [], dict[int, int]()
    for old, axes in groups:
        conditions += [integers.equal(own[a], own[b] * x.shape[b]) for a, b in pairwise(old)]
        for place, axis in enumerate(axes, 1):
            strides[axis] = own[old[-1]] * integers.product(new[n] for n in axes[place:])
            ranks[axis] = x.order.index(old[0])
    order = tuple(sorted(c_order(len(new)), key=lambda axis: ranks.get(axis, -1)))
    in_order = [[*filter(old.__contains__, x.order)] == old for old, _ in groups]
    is_view = integers.every(*conditions)
    if not all(in_order):
        c.check(integers.negation(is_view))
        return _flat_copy(c, x, new)
    return c.choose(
        is_view, lambda: view(c, x, new, tuple(strides), order), lambda: _flat_copy(c, x, new)
    )


def reshape(c: Emitter, x: Any, /, shape: Any) -> Any:
    x = as_view(c, x)
    new = _new_shape(c, x, shape)
    long = [axis for axis, n in enumerate(x.shape) if n != 1]
    if [x.shape[axis] for axis in long] == [n for n in new if n != 1]:
        keys = (*(0 if n == 1 else slice(None) for n in x.shape), ...)
        return indexing.get(
            c, indexing.get(c, x, keys), (*(None if n == 1 else slice(None) for n in new), ...)
        )
    strides = dense_strides(new, c_order(len(new)))
    if len(long) == 1:
        strides = tuple(step * x.place.strides[long[0]] for step in strides)
    elif len(new) == 1 and _is_in_c_order(x) is not True:
        is_even, step = _even_stride(x)
        return c.choose(
            is_even, lambda: view(c, x, new, (step,), (0,)), lambda: _flat_copy(c, x, new)
        )
    elif _is_in_c_order(x) is not True and (groups := _groups(x.shape, new)):
        return _regrouped(c, x, new, groups)
    else:
        c.check(_is_in_c_order(x))
    return view(c, x, new, strides, c_order(len(new)))


def flatten(c: Emitter, x: Any, /) -> Array:
    x = as_array(c, x)
    result = c.allocate(x.dtype, (x.size,), (0,), [x])
    order = c_order(x.ndim)
    storing.prepare(c, [x.operand()], storing.long_axes(x.shape))
    c.launch(
        nests.assignment(
            view(c, result, x.shape, dense_strides(x.shape, order), order), x.operand()
        )
    )
    return result


def ravel(c: Emitter, x: Any, /) -> Any:
    x = as_view(c, x)
    is_flat = integers.some(integers.equal(x.size, 0), _is_in_c_order(x))
    return c.choose(is_flat, lambda: view(c, x, (x.size,), (1,), (0,)), lambda: flatten(c, x))


def repeat(c: Emitter, x: Any, /, repeats: Any, axis: Any = None) -> Array:
    x = flatten(c, x) if axis is None else as_view(c, x)
    if not is_number(repeats):
        raise Refusal("repeats each element its own number of times")
    axis, times = axis_or_first(c, axis, x.ndim), check_range(c, as_size(c, repeats), 0, 1 << 20)
    longer = check_range(c, checked(c, "mul", x.shape[axis], times), 0, integers.LONGEST)
    result = c.allocate(
        x.dtype, (*x.shape[:axis], longer, *x.shape[axis + 1 :]), c_order(x.ndim), [x]
    )
    shape = (*x.shape[: axis + 1], times, *x.shape[axis + 1 :])
    order = c_order(len(shape))
    source = indexing.get(c, x, along(axis + 1, None))
    c.launch(
        nests.assignment(
            view(c, result, shape, dense_strides(shape, order), order), source.operand()
        )
    )
    c.operations += 2
    return result


def tile(c: Emitter, x: Any, /, reps: Any) -> Array:
    """Copies along new axes and those of length 1 are a broadcast, which fuses with its readers."""
    x, counts = as_array(c, x), reps if type(reps) in (tuple, list) else (reps,)
    if x.order != c_order(x.ndim) or not counts:
        raise Refusal("tiles an array that is not in C order")
    rank = max(x.ndim, len(counts))
    extents = (*[1] * (rank - x.ndim), *x.shape)
    times = [check_range(c, as_count(c, n), 0, integers.LONGEST) for n in counts]
    times = [*[1] * (rank - len(times)), *times]
    if any(1 not in pair for pair in zip(extents, times, strict=True)):
        raise Refusal("tiles along a long axis")
    total: Size = 1
    for extent in (shape := tuple(map(integers.product, zip(extents, times, strict=True)))):
        total = check_range(c, checked(c, "mul", total, extent), 0, integers.LONGEST)
    axes = tuple(None if n == 1 else axis for axis, n in enumerate(x.shape, rank - x.ndim))
    c.operations += 2
    return Array(x.dtype, shape, c_order(rank), None, Map(same, (Operand(x, x.dtype, axes),), 0))


def meshgrid(c: Emitter, /, *vectors: Any, indexing: Any = "xy") -> tuple[Array, ...]:
    arrays = _arrays(c, vectors)
    if any(x.ndim != 1 for x in arrays) or c.constant(indexing) not in ("xy", "ij"):
        raise Refusal("calls `meshgrid` on something other than vectors")
    axes = list(range(len(arrays)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    shape = tuple(arrays[axes.index(n)].shape[0] for n in range(len(arrays)))
    operands = (
        Operand(x, x.dtype, (None if x.shape == (1,) else n,))
        for x, n in zip(arrays, axes, strict=True)
    )
    c.operations += 4
    return tuple(
        Array(x.dtype, shape, c_order(len(shape)), None, Map(same, (x,), 0)) for x in operands
    )


def joined(c: Emitter, arrays: Sequence[Array], axis: int, is_new: bool = False) -> Array:
    """Put arrays one after another along an axis, which they lack if it `is_new`."""
    c.frame.stack += arrays
    if not arrays or len({x.ndim for x in arrays}) > 1:
        raise Refusal("joins arrays with different numbers of axes")
    shapes = [(*x.shape[:axis], 1, *x.shape[axis:]) if is_new else x.shape for x in arrays]
    shape = list(shapes[0])
    for other in shapes[1:]:
        shape = [
            a + b if n == axis else same_extent(c, a, b)
            for n, (a, b) in enumerate(zip(shape, other, strict=True))
        ]
    dtype = np.result_type(*(x.dtype for x in arrays))
    orders = {tuple(n for n in x.order if x.shape[n] != 1) for x in arrays}
    if any(list(order) != sorted(order) for order in orders):
        raise Refusal("joins arrays that are not in C order")
    storing.prepare(c, [x.operand() for x in arrays], storing.long_axes(arrays[0].shape))
    result, start = c.allocate(dtype, tuple(shape), c_order(len(shape))), 0
    strides = result.place.strides
    steps, pieces = strides[:axis] + strides[axis + is_new :], []
    for x, own in zip(arrays, shapes, strict=True):
        pieces.append(view(c, result, x.shape, steps, c_order(x.ndim), start * strides[axis]))
        start += own[axis]  # type: ignore[assignment]
    # The pieces of a stack have one shape, so one kernel can fill whole records.
    count = tuning.STORED_TOGETHER if is_new else 1
    for first in range(0, len(arrays), count):
        sources = [x.operand(dtype) for x in arrays[first : first + count]]
        c.launch(nests.assignments(pieces[first : first + count], sources))
    c.operations += len(arrays)
    return result


def _arrays(c: Emitter, arrays: Any) -> list[Array]:
    c.frame.stack.append(items := items_of(c, arrays))
    if not items:
        raise Refusal("joins no arrays")
    return c.each(lambda x: as_array(c, x), items)


def concatenate(c: Emitter, arrays: Any, /, axis: Any = 0) -> Array:
    return joined(c, found := _arrays(c, arrays), one_axis(c, axis, found[0].ndim))


def stack(c: Emitter, arrays: Any, /, axis: Any = 0) -> Array:
    return joined(c, found := _arrays(c, arrays), one_axis(c, axis, found[0].ndim + 1), True)


def hstack(c: Emitter, arrays: Any, /) -> Array:
    rank = (found := _arrays(c, arrays))[0].ndim
    return joined(c, found, int(rank > 1), rank == 0)


def vstack(c: Emitter, arrays: Any, /) -> Array:
    found = _arrays(c, arrays)
    if not all(x.ndim for x in found):
        raise Refusal("stacks numbers")
    if all(x.ndim == 1 for x in found):
        return joined(c, found, 0, True)
    return joined(c, c.each(lambda x: x if x.ndim > 1 else expand_dims(c, x, 0), found), 0)


def column_stack(c: Emitter, arrays: Any, /) -> Array:
    found = _arrays(c, arrays)
    if not all(x.ndim for x in found):
        raise Refusal("stacks numbers")
    return joined(c, c.each(lambda x: x if x.ndim > 1 else expand_dims(c, x, 1), found), 1)


def diff(c: Emitter, x: Any, /, *, axis: Any = -1) -> Any:
    x = stored(c, as_array(c, x))
    number = one_axis(c, axis, x.ndim)
    sides = (indexing.get(c, x, along(number, key)) for key in (slice(1, None), slice(None, -1)))
    return elementwise.ufunc(c, np.not_equal if x.dtype.kind == "b" else np.subtract, *sides)


def diagonal(c: Emitter, x: Any, /) -> Array:
    if (x := as_view(c, x)).ndim != 2:
        raise Refusal("takes the diagonal of an array that is not a matrix")
    found = view(
        c, x, (integers.smaller(*x.shape),), (x.place.strides[0] + x.place.strides[1],), (0,)
    )
    found.access = "read-only"
    return found
