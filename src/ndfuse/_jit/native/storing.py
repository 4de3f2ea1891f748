"""When pending arrays get memory, and how an assignment keeps clear of what it reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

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
    Pick,
    Scalar,
    Shape,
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
    rank = _rank(array)
    return sum(
        x.work.cost if x.work else _READ_COST * (_rank(x) >= rank) for x in graph_of([array])
    )


def _rank(array: Array) -> int:
    return sum(n != 1 for n in array.shape)


def long_axes(shape: Shape) -> int:
    """Count the axes that need a loop. A kernel unrolls the others, and repeats no work there."""
    return sum(not (isinstance(n, int) and 0 < n <= tuning.UNROLLED) for n in shape)


def _wasteful(
    c: Emitter,
    operands: Iterable[Operand],
    rank: int,
    results: Sequence[Array] = (),
    also: Iterable[Any] = (),
) -> list[Array]:
    """Return the pending arrays that a kernel with `rank` long axes should not just compute.

    Those are the costly ones that are broadcast, or that more than its `results` will need: later
    statements, or the values that are `also` held.
    """
    stack = [x.value for x in operands if type(x.value) is Array and x.value.work]
    if not stack:
        return []
    held = [*c.live_values(is_finished=True), *also]
    needed_again = set(graph_of(arrays_in(held), ends=results))
    found, seen = [], set(results)
    while stack:
        if (array := stack.pop()) in seen or array.work is None:
            continue
        seen.add(array)
        is_repeated = array in needed_again or long_axes(array.shape) < rank
        is_costly = is_repeated and cost_of(array) >= tuning.STORED_FROM_COST
        if is_costly or (array.base and array.base[0].stored):
            found.append(array)
        else:
            stack += inputs_of(array)
    return found


def prepare(c: Emitter, operands: Iterable[Operand], rank: int) -> None:
    """Store the pending arrays that a kernel with `rank` long axes would compute wastefully."""
    store_together(c, _wasteful(c, operands, rank))


def _transposes(array: Array) -> bool:
    """Whether it reads a matrix across its rows. Only a kernel with no reduction does that well."""
    if type(array.work) is not Map or long_axes(array.shape) < 2:
        return False
    return any(
        x.value.stored and x.value.order[-1] != array.order[-1]
        for x in array.work.operands
        if type(x.value) is Array and x.axes == array.operand().axes
    )


def prepare_to_reduce(c: Emitter, operands: Sequence[Operand], shape: Shape) -> None:
    """Do as `prepare` does, where the rest of the statement may need some of the arrays again."""
    store_together(c, filter(_transposes, graph_of(arrays_in(x.value for x in operands))))
    store_together(c, _wasteful(c, operands, long_axes(shape), also=c.reread_values()))


def _may_join(c: Emitter, group: list[Array], array: Array) -> bool:
    """Whether one kernel should store both, since they have work or a large input in common."""
    first = group[0]
    if array.work is None or array.base or len(group) >= tuning.STORED_TOGETHER:
        return False
    if array.order != first.order or array.work[0] is zeros:
        return False
    if not all(map(c.are_equal, array.shape, first.shape)):
        return False
    theirs = graph_of(group)
    shared = {*theirs}.intersection(own := graph_of([array]))
    cost = sum(x.work.cost for x in {*theirs, *own} if x.work)
    return cost <= tuning.LONGEST_FUSED and any(_rank(x) == _rank(first) for x in shared)


def store_together(c: Emitter, arrays: Iterable[Array]) -> None:
    """Give memory to those that are pending, with as few kernels as will do."""
    waiting = sorted(dict.fromkeys(x for x in arrays if x.work), key=lambda array: array.born)
    c.frame.stack += waiting
    while waiting := [x for x in waiting if x.work]:
        c.before_storing(last := waiting.pop())
        if last.base:
            last.stored, last.work = picked(c, *last.base).stored, None
            last.base = c.handler = None
            continue
        group = [last]
        for array in reversed(waiting):
            group += [array] * _may_join(c, group, array)
        _store_group(c, group)


def _store_group(c: Emitter, group: list[Array]) -> None:
    count = 0
    while count < len(group):
        count, operands = len(group), [y for x in group if x.work for y in x.work.operands]
        for array in (others := _wasteful(c, operands, long_axes(group[0].shape), group)):
            group += [array] * _may_join(c, group, array)
    store_together(c, others)
    if not (group := [x for x in group if x.work]):
        return
    for array in group:
        c.before_storing(array)
    first = group[0]
    is_zeros = len(group) == 1 and first.work is not None and first.work[0] is zeros
    ready = _untouched_zeros(c, first) if is_zeros else None
    targets = [c.allocate(x.dtype, x.shape, x.order) for x in group]
    c.either(
        ready is not None and integers.equal(targets[0].place.base, ready),
        lambda: None,
        lambda: c.launch(nests.assignments(targets, [x.operand() for x in group])),
    )
    for array, target in zip(group, targets, strict=True):
        array.stored, array.work, c.handler = target.stored, None, None


def stored(c: Emitter, array: Array) -> Array:
    """Give an array memory if it is pending, and return it."""
    if array.work:
        store_together(c, [array])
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
    if target.access != "writable":
        raise Refusal(f"writes to an array that is {target.access}")
    memory = stored(c, target).place.memory
    held = arrays_in(c.live_values(is_finished=not c.is_midway))

    def is_affected(array: Array) -> bool:
        sources = (x.stored for x in graph_of([array], with_bases=True) if x.stored)
        return any(x.memory.may_alias(memory) for x in sources)

    store_together(c, [x for x in held if x.work and is_affected(x)])


def _with_snapshots(c: Emitter, target: Array, source: Operand) -> Operand:
    """Copy the operands that are broadcast and may overlap, since they are the smaller side."""
    rank, twins = _rank(target), dict[Array, Array]()
    for array in graph_of(arrays_in([source.value])):
        if array.stored:
            is_small = _rank(array) < rank
            if is_small and array.stored.memory.may_alias(target.place.memory):
                twins[array] = stored(c, copied(array))
        elif type(array.work) is Map and any(x in twins for x in inputs_of(array)):
            operands = tuple(
                x._replace(value=twins.get(x.value, x.value)) for x in array.work.operands
            )
            twins[array] = replace(
                array, work=array.work._replace(operands=operands), born=integers.now(), base=None
            )
    return source._replace(value=twins.get(source.value, source.value))


def assign(c: Emitter, target: Array, source: Operand) -> None:
    """Write an operand, whose shape has been checked, to an array."""
    c.frame.stack += target, source.value
    before_writing(c, target)
    prepare(c, [source], long_axes(target.shape))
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
    return Array(array.dtype, shape, order, place, None, array.access)


def picked_layout(
    array: Array, picks: Sequence[Pick | None]
) -> tuple[Shape, Axes, list[int | None]]:
    """Return a view's shape and order, and the array's axis for each of its own that is not new."""
    shape: list[Size] = []
    ranks: list[int] = []
    sources: list[int | None] = []
    axes = iter(range(array.ndim))
    for pick in picks:
        axis = None if pick is None else next(axes)
        if pick is None or pick.length is not None:
            shape.append(1 if pick is None or pick.length is None else pick.length)
            ranks.append((ranks[-1] if ranks else -1) if axis is None else array.order.index(axis))
            sources.append(axis)
    return tuple(shape), tuple(sorted(range(len(shape)), key=ranks.__getitem__)), sources


def picked(c: Emitter, array: Array, picks: Sequence[Pick | None]) -> Array:
    """Return the view that some indices and slices take. None adds an axis."""
    own, taken = stored(c, array).place.strides, [x for x in picks if x is not None]
    shape, order, sources = picked_layout(array, picks)
    strides = tuple(0 if axis is None else own[axis] * taken[axis].step for axis in sources)
    shift = sum(x.start * stride for x, stride in zip(taken, own, strict=True))
    return view(c, array, shape, strides, order, shift)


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
