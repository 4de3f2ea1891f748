"""Turning pending arrays into kernels whose extents and strides are arguments.

The result is the same kernel form that deferred arrays use, so placement, vectorising and printing
are shared. A kernel is right for all extents, and its own structure is its cache key.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

from ndfuse._backends.cpu.program import outer_lanes
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, int64
from ndfuse._compiler.indexing import Axis
from ndfuse._compiler.items import Item, Placer
from ndfuse._ir import kernel as ir
from ndfuse._ir.functions import Reducer, ScalarFunction, describe
from ndfuse._ir.scalar import Expr, constant
from ndfuse._jit.native import integers
from ndfuse._jit.native.data import Array, Axes, Count, Gather, Operand, Shape, parts_of
from ndfuse._jit.native.emitter import Call
from ndfuse._jit.native.integers import Int, Size
from ndfuse._jit.native.rules import converter, described
from ndfuse._jit.native.services import FusedKernel

# For each axis of an array, the axis of the nest that runs along it, or None if it stays at 0.
At: TypeAlias = tuple[int | None, ...]
# The position along each unrolled axis of the nest.
Copy: TypeAlias = tuple[tuple[int, int], ...]

_FIRST_ARGUMENT = 3
_MOST_COPIES = 16
_STRIDED = 6
_BLOCKED_ACCESSES = 6
_LONG_TRIP = 256


def _inner(operand: Operand, at: At) -> At:
    return tuple(None if axis is None else at[axis] for axis in operand.axes)


def leaves(operands: Iterable[Operand]) -> list[tuple[Array, At]]:
    """Return each stored or counting array that the operands read, and how."""
    found: dict[tuple[Array, At], None] = {}
    stack = [(x.value, x.axes) for x in operands if type(x.value) is Array]
    while stack:
        array, at = entry = stack.pop()
        if entry not in found:
            found[entry] = None
            inner = array.work.operands if array.work else ()
            stack += [(x.value, _inner(x, at)) for x in inner if type(x.value) is Array]
    return [(x, at) for x, at in found if x.stored or isinstance(x.work, Count)]


def _are_joined(array: Array, at: At, outer: int, inner: int) -> bool:
    """Whether one loop can walk an array along two axes of the nest."""
    if outer not in at and inner not in at:
        return True
    if not (array.stored and at.count(outer) == 1 == at.count(inner)):
        return False
    strides, fine = array.stored.strides, at.index(inner)
    return strides[at.index(outer)] == strides[fine] * array.shape[fine]


class Nest:
    """The loops over `shape`, outermost first as in `order`, and the statements inside them.

    Args:
        operands: All that will be read or written, so that loops can be joined where possible.
        reduced: The axes that are reduced. No loop joins one of these with one of the others.

    Attributes:
        loops: The loop of each axis that has one. The first is cut into tiles.
    """

    def __init__(
        self, shape: Shape, order: Axes, operands: Sequence[Operand], reduced: Axes = ()
    ) -> None:
        self._accesses = accesses = leaves(operands)
        self._parts: dict[int, tuple[Size, int]] = {}
        self._reduced = reduced
        self._extents: dict[int, Size] = {}
        for axis in (x for x in order if shape[x] != 1):
            extent, outer = shape[axis], next(reversed(self._extents), None)
            is_alike = (outer in reduced) == (axis in reduced)
            if (
                outer is not None
                and is_alike
                and all(_are_joined(*x, outer, axis) for x in accesses)
            ):
                extent = integers.product((self._extents.pop(outer), extent))
            self._extents[axis] = extent
        self._unrolled: dict[int, int] = {}
        for axis, extent in reversed(self._extents.items()):
            longest = min(tuning.UNROLLED, _MOST_COPIES // math.prod(self._unrolled.values()))
            if isinstance(extent, int) and 0 < extent <= longest:
                self._unrolled = {axis: extent, **self._unrolled}
        rolled = [axis for axis in self._extents if axis not in self._unrolled]
        self.loops = dict(zip(rolled, Axis().nest([_LONG_TRIP] * len(rolled)), strict=True))
        self._numbers = {loop: number for number, loop in enumerate(self.loops.values())}
        self._arguments: dict[Size | Expr, ir.Argument] = {}
        self._items: dict[Hashable, Item] = {}
        self._values: dict[Hashable, tuple[Item, ...]] = {}
        self._stores: list[Item] = []
        self._cost = 0

    def copies(self, *, is_reduced: bool = False) -> Iterator[Copy]:
        """Yield each position along the unrolled axes: the reduced ones, or else the others."""
        axes = [axis for axis in self._unrolled if (axis in self._reduced) == is_reduced]
        for positions in product(*(range(self._unrolled[axis]) for axis in axes)):
            yield tuple(zip(axes, positions, strict=True))

    def extent(self, axis: int) -> Size:
        return self._extents[axis]

    def may_block(self, weight: int) -> bool:
        """Whether the first loop's length is open, and its body short enough to be repeated."""
        is_open = isinstance(self._extents[next(iter(self.loops))], Int) and not self._unrolled
        return (
            is_open
            and weight * len(self._accesses) <= _BLOCKED_ACCESSES
            and all(x.stored for x, _ in self._accesses)
        )

    def part(self, axis: int, start: Size, count: Size, block: int) -> Nest:
        """Let an axis's loop take `count` steps from `start`, each over a `block` of positions."""
        self._extents[axis], self._parts[axis] = count, (start, block)
        if block > 1:
            self._unrolled[axis] = block
        return self

    def argument(self, value: Size | Expr) -> ir.Argument:
        return self._arguments.setdefault(
            value, ir.Argument(len(self._arguments) + _FIRST_ARGUMENT)
        )

    def _size(self, size: Size) -> ir.Size:
        return size if isinstance(size, int) and abs(size) <= tuning.SHORT else self.argument(size)

    def _make(
        self,
        kind: type,
        fields: tuple[Hashable, ...],
        dtypes: tuple[DType, ...],
        args: Sequence[Item] = (),
        loops: Iterable[Axis] = (),
        reduced: Axis | None = None,
    ) -> Item:
        if (key := (kind, fields, reduced)) not in self._items:
            varying = frozenset(loops).union(*(arg.loops for arg in args)) - {reduced}
            number = len(self._items)
            self._items[key] = Item(
                number, kind(number, *fields), tuple(args), varying, dtypes, reduced
            )
        return self._items[key]

    def compute(self, function: ScalarFunction, *args: Item) -> Item:
        dtypes, cost = described(function, tuple(dtype for arg in args for dtype in arg.dtypes))
        item = self._make(
            ir.Compute, (function, tuple(x.number for x in args), cost, dtypes), dtypes, args
        )
        self._cost += cost * bool(item.loops)
        return item

    def _scalar(self, value: Expr) -> Item:
        return self._make(ir.Scalar, (value.dtype, self.argument(value)), (value.dtype,))

    def position(self, axis: int | None, copy: Copy, dtype: DType = int64) -> Item:
        if axis not in self.loops:
            return self._scalar(constant(dict(copy).get(axis, 0), dtype))  # type: ignore[arg-type]
        at = ir.Linear(((self._numbers[self.loops[axis]], 1),))
        return self._make(ir.Position, (dtype, 0, at), (dtype,), (), [self.loops[axis]])

    def _place(
        self, array: Array, at: At, copy: Copy, by_tile: Size = 0
    ) -> tuple[ir.Argument, ir.Linear, list[Axis]]:
        """Return an element's pointer and position, counted in its real parts, and their loops."""
        stored, width, unrolled = array.place, len(parts_of(array.dtype)), dict(copy)
        offset = stored.offset
        strides: dict[Any, Size] = dict.fromkeys(self.loops, 0)
        for axis, stride in zip(at, stored.strides, strict=True):
            if axis in self.loops:
                start, block = self._parts.get(axis, (0, 1))
                strides[axis] += stride * block
                offset += stride * start
            if axis in unrolled:
                offset += stride * unrolled[axis]
        # Neighbours share a pointer, so that a record's fields can be moved together.
        near = offset.constant if isinstance(offset, Int) else offset
        near = near if abs(near) <= tuning.SHORT else 0
        pointer = self.argument(stored.base + (offset - near) * array.dtype.itemsize)
        used = [axis for axis in at if axis in self.loops]
        terms = [
            (self._numbers[self.loops[x]], self._size(strides[x] * width))
            for x in self.loops
            if x in used
        ]
        tile = [(~0, self._size(by_tile * width))] if by_tile != 0 and self.loops else []
        is_strided = bool(used) and all(isinstance(strides[axis], Int) for axis in used)
        self._cost += tuning.MEMORY_COST * (_STRIDED if is_strided else bool(used))
        return pointer, ir.Linear((*tile, *terms), near * width), [self.loops[x] for x in used]

    def load(
        self,
        array: Array,
        at: At,
        copy: Copy,
        *indirect: Item,
        by_tile: Size = 0,
        within: Iterable[Axis] = (),
    ) -> tuple[Item, ...]:
        pointer, linear, loops = self._place(array, at, copy, by_tile)
        found = []
        for part, dtype in enumerate(parts_of(array.dtype)):
            place = linear._replace(constant=linear.constant + part)
            fields = (dtype, pointer, place, *(x.number for x in indirect))
            found.append(self._make(ir.Load, fields, (dtype,), indirect, [*loops, *within]))
        return tuple(found)

    def value(self, operand: Operand, copy: Copy, at: At | None = None) -> tuple[Item, ...]:
        """Return the items that hold the parts of an operand's element."""
        array, at = operand.value, operand.axes if at is None else _inner(operand, at)
        if type(array) is not Array:
            return tuple(map(self._scalar, array.parts))
        key = array, at, tuple(x for x in copy if x[0] in at)
        if key not in self._values:
            self._values[key] = self._element(array, at, copy)
        if array.dtype == operand.dtype:
            return self._values[key]
        return (self.compute(converter(array.dtype, operand.dtype), *self._values[key]),)

    def _element(self, array: Array, at: At, copy: Copy) -> tuple[Item, ...]:
        work = array.work
        if work is None:
            return self.load(array, at, copy)
        if isinstance(work, Count):
            return (self.position(at[work.axis], copy, array.dtype),)
        if isinstance(work, Gather):
            window, offsets = work.operands
            return self.load(window.value, _inner(window, at), copy, *self.value(offsets, copy, at))
        return (
            self.compute(
                work.function, *(x for y in work.operands for x in self.value(y, copy, at))
            ),
        )

    def store(
        self,
        array: Array,
        at: At,
        copy: Copy,
        parts: Sequence[tuple[Item, int]],
        by_tile: Size = 0,
        within: Iterable[Axis] = (),
    ) -> None:
        """Store an element, given as the item and the number of each of its parts."""
        pointer, linear, loops = self._place(array, at, copy, by_tile)
        for number, (item, part) in enumerate(parts):
            place = linear._replace(constant=linear.constant + number)
            store = ir.Store(item.number, item.dtypes[part], pointer, place, part)
            self._stores.append(Item(-1, store, (item,), frozenset((*loops, *within)), ()))

    def reduction(
        self, reducer: Reducer, operands: Sequence[Operand], copy: Copy, loops: Sequence[Axis]
    ) -> Item:
        """Return the state of a reduction over the unrolled axes and `loops`."""
        elements = []
        for own in self.copies(is_reduced=True):
            element = [x for operand in operands for x in self.value(operand, copy + own)]
            if reducer.position is not None:
                axis = next((x for x in self._reduced if x in self._extents), None)
                element.append(self.position(axis, own, reducer.position))
            elements.append(element)
        function, args = reducer.step, elements[0]
        if not loops or len(elements) > 1:
            state = self.compute(reducer.start)
            for element in elements:
                state = self.compute(reducer.step, state, *element)
            function, args = reducer.merge, [state]
        for loop in reversed(loops):
            cost = describe(function, reducer.dtypes + tuple(x for y in args for x in y.dtypes))[1]
            fields = (reducer, function, tuple(x.number for x in args), cost)
            self._cost += cost
            function, args = (
                reducer.merge,
                [self._make(ir.Reduce, fields, reducer.dtypes, args, (), loop)],
            )
        return args[0]

    def running(self, function: ScalarFunction, identity: float, element: Item) -> Item:
        """Return the total so far along the innermost loop."""
        fields = (function, element.number, identity, element.dtypes[0])
        self._cost += tuning.SCAN_COST
        return self._make(ir.Running, fields, element.dtypes, (element,), self.loops.values())

    def accumulated(
        self, reducer: Reducer, loops: Sequence[Axis], old: Sequence[Item], state: Item
    ) -> Item:
        """Merge a state into one from memory, which is empty as `loops` start."""
        fields = (tuple(self._numbers[loop] for loop in loops),)
        before = self.compute(
            reducer.restarted, self._make(ir.IsFirst, fields, (bool_,), (), loops), *old
        )
        is_step = getattr(state.statement, "function", None) == reducer.step
        is_first_step = (
            is_step and isinstance(state.statement, ir.Compute) and not state.args[0].args
        )
        if is_first_step and reducer.position is None:
            return self.compute(reducer.step, before, *state.args[1:])
        return self.compute(reducer.merge, before, state)

    def call(self, most_tiles: int = tuning.REGION_TASKS, grain: int = 0) -> Call:
        """Finish the kernel. If its first loop is vectorised, its tiles are whole vectors."""
        extents = [self._extents[axis] for axis in self.loops]
        sizes: list[Any] = [self._size(x) if x != 0 else self.argument(0) for x in extents[1:]]
        first = [ir.Loop(*map(ir.Argument, range(_FIRST_ARGUMENT)))] if extents else []
        body = Placer(self._numbers, (), self.argument).body(self._stores)  # type: ignore[arg-type]
        kernel = ir.Kernel((*first, *map(ir.Loop, sizes)), body)
        trips = tuple(
            x if isinstance(x, int) and 0 < x <= tuning.SHORT else _LONG_TRIP for x in extents
        )
        grain = grain or (tuning.TILE_ALIGNMENT if len(extents) == 1 else 1)
        if len(extents) > 1:
            grain = max(grain, outer_lanes(kernel, trips))
        work = integers.product(extents) * max(self._cost, 1)
        fused = FusedKernel(kernel, trips, grain, most_tiles)
        return Call(fused, extents[0] if extents else 1, work, tuple(self._arguments))


def parts(*items: Item) -> list[tuple[Item, int]]:
    return [(item, number) for item in items for number in range(len(item.dtypes))]


def assignments(targets: Sequence[Array], sources: Sequence[Operand]) -> Call:
    """Return the launch that stores operands in arrays of one shape, which they do not overlap."""
    own = [x.operand() for x in targets]
    nest = Nest(targets[0].shape, targets[0].order, [*own, *sources])
    for target, source in zip(own, sources, strict=True):
        for copy in nest.copies():
            nest.store(target.value, target.axes, copy, parts(*nest.value(source, copy)))
    return nest.call()


def assignment(target: Array, source: Operand) -> Call:
    return assignments([target], [source])
