"""When pending arrays get memory, and how an assignment keeps clear of what it reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ndfuse._backends.cpu import support
from ndfuse._basics import tuning
from ndfuse._ir.scalar import Expr
from ndfuse._ir.vectors import advance, as_pointer
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import integers, nests, services
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Gather,
    Map,
    Operand,
    Scalar,
    graph_of,
    inputs_of,
    parts_of,
)
from ndfuse._jit.native.emitter import Emitter, arrays_in
from ndfuse._jit.native.integers import Condition, Size, expr
from ndfuse._jit.native.rules import same, zeros

_READ_COST = 2


def cost_of(array: Array) -> int:
    """Return the cost of one element. Reading an array that is broadcast is free."""
    if array.work is None:
        return 0
    rank = sum(n != 1 for n in array.shape)
    return sum(
        x.work.cost if x.work else _READ_COST * (sum(n != 1 for n in x.shape) >= rank)
        for x in graph_of([array])
    )


def prepare(c: Emitter, operands: Iterable[Operand], rank: int) -> None:
    """Store the pending arrays that a kernel with `rank` long axes would compute wastefully.

    Those are the costly ones that are broadcast, or that will be needed again.
    """
    stack = [x.value for x in operands if type(x.value) is Array and x.value.work]
    if not stack:
        return
    needed_again, seen = set(c.live_arrays(is_finished=True)), set()
    while stack:
        if (array := stack.pop()) in seen or array.work is None:
            continue
        seen.add(array)
        is_broadcast = sum(n != 1 for n in array.shape) < rank
        limit = tuning.STORED_FROM_COST * (1 if array in needed_again else 2)
        if (array in needed_again or is_broadcast) and cost_of(array) >= limit:
            stored(c, array)
        else:
            stack += inputs_of(array)


def stored(c: Emitter, array: Array) -> Array:
    """Give an array memory if it is pending, and return it."""
    if array.work is None:
        return array
    c.before_storing(array)
    c.frame.stack.append(array)
    prepare(c, array.work.operands, sum(n != 1 for n in array.shape))
    ready = _untouched_zeros(c, array) if array.work[0] is zeros else None
    target = c.allocate(array.dtype, array.shape, array.order)
    c.either(
        ready is not None and integers.equal(target.place.base, ready),
        lambda: None,
        lambda: c.launch(nests.assignment(target, array.operand())),
    )
    array.stored, array.work, c.handler = target.stored, None, None
    return array


def _untouched_zeros(c: Emitter, array: Array) -> Size | None:
    """Get ready memory that holds zeros, if an array is huge. Return its address, or else 0."""
    is_huge = integers.at_most(tuning.UNTOUCHED_ZEROS_BYTES // array.dtype.itemsize, array.size)
    if is_huge is False:
        return None
    address = c.builder.variable(0)

    def ask() -> None:
        c.ask(services.Zeros(array.dtype, array.ndim), [c.slots_in_use(), *array.shape], 0)
        address.value = support.read(c.builder, support.GIVEN)

    c.either(is_huge, ask, lambda: None)
    return integers.unknown(address.value)


def copied(array: Array, order: Axes | None = None) -> Array:
    order = array.order if order is None else order
    return Array(array.dtype, array.shape, order, None, Map(same, (array.operand(),), 0))


def byte_range(array: Array) -> tuple[Size, Size]:
    place = array.place
    first = last = place.offset
    for extent, stride in zip(array.shape, place.strides, strict=True):
        reach = (extent - 1) * stride
        first += integers.if_negative(stride, lambda: reach, lambda: 0)  # noqa: B023
        last += integers.if_negative(stride, lambda: 0, lambda: reach)  # noqa: B023
    width = array.dtype.itemsize
    return place.base + first * width, place.base + (last + 1) * width


def _is_in_step(target: Array, source: Array, at: nests.At) -> Condition:
    """Whether each element of the source that is read is the very one that is then written."""
    mine, theirs = target.place, source.place
    steps = {
        axis: stride for axis, stride in zip(at, theirs.strides, strict=True) if axis is not None
    }
    if source.dtype.itemsize != target.dtype.itemsize or len(steps) < len(at) - at.count(None):
        return False
    long = [axis for axis, extent in enumerate(target.shape) if extent != 1]
    return integers.every(
        *(integers.equal(mine.strides[axis], steps.get(axis, 0)) for axis in long),
        integers.equal(address_of_first(target), address_of_first(source)),
    )


def address_of_first(array: Array) -> Size:
    return array.place.base + array.place.offset * array.dtype.itemsize


def _is_interleaved(target: Array, source: Array) -> bool:
    """Whether they are surely different columns of one matrix."""
    mine, theirs = target.place, source.place
    if not (target.ndim == source.ndim == 1 and mine.base == theirs.base):
        return False
    gap, stride = mine.offset - theirs.offset, mine.strides[0]
    if target.dtype != source.dtype or stride != theirs.strides[0] or not isinstance(gap, int):
        return False
    return gap != 0 and integers.is_never_negative(stride - abs(gap) - 1)


def _is_apart(target: Array, source: Operand) -> Condition:
    gathered = {
        x.work.operands[0].value
        for x in graph_of(arrays_in([source.value]))
        if type(x.work) is Gather
    }
    conditions = []
    for array, at in nests.leaves([source]):
        if not (array.stored and array.stored.memory.may_alias(target.place.memory)):
            continue
        if array in gathered:
            return False
        if (is_in_step := _is_in_step(target, array, at)) is True or _is_interleaved(target, array):
            continue
        (first, end), (other_first, other_end) = byte_range(target), byte_range(array)
        is_outside = integers.at_most(end, other_first), integers.at_most(other_end, first)
        conditions.append(integers.some(is_in_step, *is_outside))
    return integers.every(*conditions)


def before_writing(c: Emitter, target: Array) -> None:
    """Store the pending arrays that read memory which is about to change."""
    if not target.is_writable:
        raise Refusal("writes to an array that is read-only")
    memory = stored(c, target).place.memory
    held = arrays_in(c.live_values(is_finished=not c.is_midway))
    for array in sorted((x for x in held if x.work), key=lambda array: array.born):
        if any(x.stored and x.stored.memory.may_alias(memory) for x in graph_of([array])):
            stored(c, array)


def _with_snapshots(c: Emitter, target: Array, source: Operand) -> Operand:
    """Copy the operands that are broadcast and may overlap, since they are the smaller side."""
    rank, twins = sum(n != 1 for n in target.shape), dict[Array, Array]()
    for array in graph_of(arrays_in([source.value])):
        if array.stored:
            is_small = sum(n != 1 for n in array.shape) < rank
            if is_small and array.stored.memory.may_alias(target.place.memory):
                twins[array] = stored(c, copied(array))
        elif type(array.work) is Map and any(x in twins for x in inputs_of(array)):
            operands = tuple(
                x._replace(value=twins.get(x.value, x.value)) for x in array.work.operands
            )
            twins[array] = replace(
                array, work=array.work._replace(operands=operands), born=integers.now()
            )
    return source._replace(value=twins.get(source.value, source.value))


def assign(c: Emitter, target: Array, source: Operand) -> None:
    """Write an operand, whose shape has been checked, to an array."""
    c.frame.stack += target, source.value
    before_writing(c, target)
    prepare(c, [source], sum(n != 1 for n in target.shape))
    source = _with_snapshots(c, target, source)

    def by_copy() -> None:
        spare = c.allocate(target.dtype, target.shape, target.order)
        c.launch(nests.assignment(spare, source))
        c.launch(nests.assignment(target, spare.operand()))
        c.frame.stack.pop()

    c.either(_is_apart(target, source), lambda: c.launch(nests.assignment(target, source)), by_copy)
    c.operations += 1
    c.note_store(target.place.memory)


def view(
    c: Emitter,
    array: Array,
    shape: tuple[Size, ...],
    strides: tuple[Size, ...],
    order: Axes,
    shift: Size = 0,
) -> Array:
    """Return a view of a stored array that starts `shift` elements after it."""
    place = array.place._replace(
        offset=array.place.offset + shift, identity=-c.count_view(), strides=strides
    )
    return Array(array.dtype, shape, order, place, None, array.is_writable)


def part_of(c: Emitter, array: Array, number: int) -> Array:
    """Return the view of a complex array's real or imaginary parts."""
    place = stored(c, array).place
    strides = tuple(2 * stride for stride in place.strides)
    found = view(c, array, array.shape, strides, array.order, place.offset + number)
    return replace(found, dtype=parts_of(array.dtype)[0])


def _element_address(array: Array, shift: Size = 0) -> Expr:
    width, place = len(parts_of(array.dtype)), array.place
    return advance(
        as_pointer(expr(place.base)), expr((place.offset + shift) * width), parts_of(array.dtype)[0]
    )


def load(c: Emitter, array: Array, shift: Size = 0) -> Scalar:
    """Read the element that lies `shift` elements after an array's first."""
    dtypes, address = parts_of(array.dtype), _element_address(stored(c, array), shift)
    found = (c.builder.load(advance(address, n, x), x) for n, x in enumerate(dtypes))
    return Scalar(array.dtype.type, tuple(found))


def write(c: Emitter, array: Array, shift: Size, number: Scalar) -> None:
    """Store one element, which has the array's dtype."""
    address = _element_address(array, shift)
    for place, part in enumerate(number.parts):
        c.builder.store(advance(address, place, part.dtype), part)
