"""Work whose elements have to be taken in order, as loops of the region itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ndfuse._basics.dtypes import int64
from ndfuse._ir import reducers
from ndfuse._ir.scalar import Lowering, convert
from ndfuse._jit.native import folds, integers, nests
from ndfuse._jit.native.data import Array, Count, Scalar, Selected, Shape
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import LONGEST, Int, Size, expr
from ndfuse._jit.native.rules import same
from ndfuse._jit.native.storing import load, long_axes, prepare, stored, write

ELEMENT_COST = 32
_RUN = 8
_ALL_TRUE = 0x0101010101010101


def positions(c: Emitter, shape: Shape) -> Iterator[tuple[Size, ...]]:
    """Write nested loops over a shape, in C order."""
    if not shape:
        yield ()
        return
    c.has_element_loops = True
    for counter in c.builder.range(0, expr(shape[0])):
        for inner in positions(c, shape[1:]):
            yield integers.unknown(counter, 0, LONGEST), *inner


def _shift(array: Array, position: Sequence[Size]) -> Size:
    """Return an element's distance from the first. Axes are broadcast."""
    triples = zip(position[::-1], array.shape[::-1], array.place.strides[::-1], strict=False)
    return sum(n * stride for n, extent, stride in triples if extent != 1)


def readable(c: Emitter, array: Array) -> Array:
    """Return a stored array with the same elements, for use before anything is written."""
    while array.work and array.work[0] is same and len(array.work.operands) == 1:
        source = array.work.operands[0].value
        if type(source) is not Array or (source.dtype, source.shape) != (array.dtype, array.shape):
            break
        array = source
    c.frame.stack.append(array)
    return stored(c, array)


def packed(c: Emitter, selected: Selected) -> Array:
    """Give a selection memory of its own. Each element is stored, and kept if the mask says so."""
    if selected.packed:
        return selected.packed
    c.before_storing(selected.values)
    b, mask, values = c.builder, readable(c, selected.mask), readable(c, selected.values)
    counting = reducers.plain(reducers.add, 0, int64, int64)
    (total,) = folds.fold_all(c, counting, [mask.operand(int64)], mask.shape, mask.order)
    count = integers.unknown(total, 0, LONGEST)
    result, done = c.allocate(values.dtype, (count,), (0,)), b.variable(0)

    def take(position: tuple[Size, ...]) -> None:
        with b.when((place := done.value) < total):
            write(c, result, integers.unknown(place), load(c, values, _shift(values, position)))
            done.value = place + convert(load(c, mask, _shift(mask, position)).parts[0], int64)

    # Masks tend to have long runs, so one word tells about several elements.
    length = mask.shape[-1]
    runs = (
        integers.derived("runs", lambda n: n / _RUN, 0, LONGEST, length)
        if mask.place.strides[-1] == 1 and isinstance(length, Int)
        else 0
    )
    for row in positions(c, mask.shape[:-1]):
        for (run,) in positions(c, (runs,)) if runs else ():
            flags = b.load(
                expr(mask.place.base + mask.place.offset + _shift(mask, (*row, run * _RUN)))
            )
            with b.when(flags.ne(0)):
                for is_full in b.either(flags.eq(_ALL_TRUE) & (done.value + _RUN <= total)):
                    if not is_full:
                        for (n,) in positions(c, (_RUN,)):
                            take((*row, run * _RUN + n))
                        continue
                    first = integers.unknown(done.value)
                    for n in range(_RUN):
                        write(
                            c,
                            result,
                            first + n,
                            load(c, values, _shift(values, (*row, run * _RUN + n))),
                        )
                    done.value += _RUN
        for (n,) in positions(c, (length - runs * _RUN,)):
            take((*row, runs * _RUN + n))
    c.spend(mask.size * ELEMENT_COST)
    c.operations += 2
    result.is_ours, selected.packed, c.handler = selected.is_ours, result, None
    return result


def nonzero(c: Emitter, mask: Array) -> tuple[Array, ...]:
    """Return the positions at which a mask is true, as one array for each axis."""
    c.frame.stack.append(stored(c, mask))
    counts = (Array(int64, mask.shape, mask.order, None, Count(n)) for n in range(mask.ndim))
    return tuple(c.each(lambda x: packed(c, Selected(x, mask, None)), counts))


def scatter(
    c: Emitter,
    target: Array,
    offsets: Array,
    values: Array,
    shape: Shape,
    axes: Sequence[int | None],
    combine: Callable[[Scalar, Scalar], Scalar] | None = None,
) -> None:
    """Store values so many elements into a target. It moves along `axes` of the shape as well."""
    for position in positions(c, shape):
        steps = zip(axes, target.place.strides, strict=True)
        shift = sum(position[axis] * stride for axis, stride in steps if axis is not None)
        shift += integers.unknown(load(c, offsets, _shift(offsets, position)).parts[0])
        value = load(c, values, _shift(values, position))
        write(c, target, shift, combine(load(c, target, shift), value) if combine else value)
    c.spend(integers.product(shape) * ELEMENT_COST)
    c.operations += 2


def _scan_rows(c: Emitter, combine: Lowering, identity: float, x: Array) -> Array:
    """Do as `scan` does along the innermost axis, in a kernel whose threads share the rows."""
    prepare(c, [x.operand()], long_axes(x.shape))
    result = c.allocate(x.dtype, x.shape, x.order)
    nest = nests.Nest(x.shape, x.order, [result.operand(), x.operand()], x.order[-1:])
    for copy in nest.copies():
        total = nest.running(combine, identity, *nest.value(x.operand(), copy))
        nest.store(result, result.operand().axes, copy, nests.parts(total))
    c.launch(nest.call())
    c.operations += 2
    return result


def scan(c: Emitter, combine: Lowering, identity: float, x: Array, axis: int) -> Array:
    """Return an array's running totals along an axis."""
    if axis == x.order[-1] and long_axes(x.shape) > long_axes((x.shape[axis],)) > 0:
        return _scan_rows(c, combine, identity, x)
    b, x = c.builder, stored(c, x)
    result = c.allocate(x.dtype, x.shape, x.order)
    # The loops follow the order in memory. Along the innermost, the total stays in a register.
    place, total = x.order.index(axis), b.variable(0, x.dtype)
    outer, inner = (tuple(x.shape[n] for n in y) for y in (x.order[:place], x.order[place + 1 :]))

    def step(before: tuple[Size, ...], n: Size, *, is_first: bool) -> None:
        for after in positions(c, inner):
            position = [(*before, n, *after)[x.order.index(k)] for k in range(x.ndim)]
            element, shift = load(c, x, _shift(x, position)), _shift(result, position)
            if inner and not is_first:
                total.value = load(c, result, shift - result.place.strides[axis]).parts[0]
            total.value = element.parts[0] if is_first else combine(total.value, *element.parts)
            write(c, result, shift, Scalar(element.kind, (total.value,)))

    for before in positions(c, outer):
        with b.when(expr(x.shape[axis]) > 0):
            step(before, 0, is_first=True)
        for (n,) in positions(c, (x.shape[axis] - 1,)):
            step(before, n + 1, is_first=False)
    c.spend(x.size * ELEMENT_COST)
    c.operations += 2
    return result
