"""Lowering a group to a kernel, with the arguments that one launch of it needs.

A complex element is an item with two parts, and is loaded and stored as two real numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import product
from operator import add, lt
from typing import NamedTuple, TypeAlias

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, int32, int64, parts_of
from ndfuse._compiler.groups import Group, Instance, Root
from ndfuse._compiler.indexing import Axis, Index
from ndfuse._compiler.items import Item, Placer
from ndfuse._compiler.loops import Loops
from ndfuse._compiler.nodes import Node
from ndfuse._graph.step import Count, Gather, Map, Reduce, Roll, Scan, Stack, View
from ndfuse._ir import kernel as ir
from ndfuse._ir.functions import Reducer, ScalarFunction, converter, describe
from ndfuse._ir.scalar import Expr, select

# Computes a size from `spare`: how many fewer rows the graph has than the plan was made for.
Sizing: TypeAlias = Callable[[int], int]


def _pitch(node: Node) -> int:
    """Return the stride, in elements, between a split reduction's chunks of partial states."""
    size = node.layout.size
    if size <= tuning.SHORT or node.layout.is_on_gpu:
        return size
    return size + -size % tuning.PARTIAL_GAP + tuning.PARTIAL_GAP


class Partials:
    """A buffer for one component of a split reduction's partial states: `chunks` per result.

    The results take `per_row` elements for each of a family's rows.
    """

    def __init__(self, node: Node, dtype: DType, chunks: Binding, per_row: int) -> None:
        self.node = node
        self.dtype = dtype
        self.chunks = chunks
        self.per_row = per_row
        self.nbytes = chunks.fixed * _pitch(node) * dtype.itemsize


class Binding(NamedTuple):
    """How one kernel argument is computed at launch.

    It is a buffer's address, plus one of a node's constants, plus `fixed`. If there is a `sizing`,
    that computes it instead.
    """

    fixed: int
    buffer: Node | Partials | None = None
    constant: tuple[Node, int] | None = None
    sizing: Sizing | None = None


def _sized(sizing: Sizing, varies: object) -> Binding:
    return Binding(sizing(0), sizing=sizing if varies else None)


def pointer_to(node: Node, start: int = 0) -> Binding:
    """Return the binding that points `start` elements into a node that is in memory."""
    owner, offset = node.memory()
    shift = (node, 0) if isinstance(node.step, View) else None
    return Binding((start + offset) * node.layout.dtype.itemsize, owner, shift)


class BoundKernel(NamedTuple):
    """A kernel, with the bindings of its arguments and its number of tasks.

    `trips` gives the trip count that the cost model should assume for each loop. If there is a
    `sizing`, it computes the number of tasks. `long` lists the loops that are worth unrolling
    further once the kernel is hot, and `work` is the cost of one launch.
    """

    kernel: ir.Kernel
    bindings: list[Binding]
    tasks: int
    trips: tuple[int, ...]
    sizing: Sizing | None = None
    long: tuple[int, ...] = ()
    work: int = 0


_Counters = dict[Axis, int]
_LONG_TRIP = 256

# Leave headroom: vector lanes past the end of a loop also compute positions.
_INT32_POSITIONS = 2**31 - 2**8


def _zero_if(condition: Expr, value: Expr) -> Expr:
    return select(condition, 0, value)


def _pair(real: Expr, imag: Expr) -> tuple[Expr, Expr]:
    return real, imag


def _doubled(offset: Expr) -> Expr:
    return offset + offset


def _select_pair(condition: Expr, *parts: Expr) -> list[Expr]:
    return [select(condition, *parts[n::2]) for n in range(2)]


def _moved(at: ir.Linear, distance: int) -> ir.Linear:
    return at._replace(constant=at.constant + distance)


class Lowered:
    """A group's launch, and the partial states of each of its split reductions."""

    def __init__(self, group: Group, loops: Loops, specialise: bool) -> None:
        self._loops = loops
        self._numbers = {loop: number for number, loop in enumerate(loops.all)}
        self._largest_static = tuning.SHORT if specialise else 1
        self._bindings: list[Binding] = []
        self._arguments: dict[Hashable, ir.Argument] = {}
        self._items: dict[Hashable, Item] = {}
        self._results: dict[tuple[Instance, tuple[int, ...]], Item] = {}
        self.partials: list[list[Partials]] = []

        split = {root.instance for root in group.roots if root.is_split}
        for instance in sorted(group.instances, key=lambda instance: instance.node.number):
            if instance not in split:
                for counters in self._copies(instance.index.axes):
                    self._results[instance, (*counters.values(),)] = self._item(instance, counters)
        stores = [store for root in reversed(group.roots) for store in self._stores(root)]
        body = Placer(self._numbers, loops.keepable, self._pitch).body(stores)
        stored = sum(x.instance.node.layout.nbytes for x in group.roots if not x.is_split)
        is_huge = self._argument(Binding(stored > tuning.STREAM_FROM_BYTES), "is huge")
        kernel = ir.Kernel(tuple(map(self._loop, loops.all)), body, is_huge)
        tasks = self._count([*loops.tiles])
        trips = tuple(x.extent if x.extent <= tuning.SHORT else _LONG_TRIP for x in loops.all)
        lengths = (loops.tiles.get(loop, loop.extent) for loop in loops.all)
        long = tuple(n for n, length in enumerate(lengths) if length >= tuning.HOT_LENGTH)
        self.launch = BoundKernel(
            kernel, self._bindings, tasks.fixed, trips, tasks.sizing, long, loops.work
        )

    def _argument(self, binding: Binding, *meaning: Hashable) -> ir.Argument:
        """Return a binding's argument. `meaning` separates sizes that are equal by chance."""
        if (binding, meaning) not in self._arguments:
            self._arguments[binding, meaning] = ir.Argument(len(self._bindings))
            self._bindings.append(binding)
        return self._arguments[binding, meaning]

    def _loop(self, loop: Axis) -> ir.Loop:
        if loop in self._loops.static:
            return ir.Loop(loop.extent)
        sizes = [_sized(loop.length, loop.per_row)]
        if loop in self._loops.tiles:
            sizes += [_sized(partial(self._loops.tile, loop), loop.per_row), self._count([loop])]
        return ir.Loop(*(self._argument(size, loop, n) for n, size in enumerate(sizes)))

    def _pitch(self, loop: Axis) -> ir.Argument:
        return self._argument(Binding(loop.extent), loop, "pitch")

    def _count(self, loops: list[Axis], times: int = 1) -> Binding:
        """Return a binding for the product of these loops' tile counts and `times`."""
        count = self._loops.count
        return _sized(lambda spare: times * count(loops, spare), any(x.per_row for x in loops))

    def _copies(self, axes: Sequence[Axis]) -> Iterator[_Counters]:
        """Yield each combination of counter values for the unrolled loops among `axes`."""
        unrolled = [axis for axis in axes if axis in self._loops.unrolled]
        for values in product(*(range(self._loops.unrolled[axis]) for axis in unrolled)):
            yield dict(zip(unrolled, values, strict=True))

    def _result(self, instance: Instance, counters: _Counters) -> Item:
        return self._results[
            instance, tuple(counters[x] for x in instance.index.axes if x in counters)
        ]

    def _linear(
        self, index: Index, counters: _Counters, parts: int = 1
    ) -> tuple[int, ir.Linear, frozenset[Axis]]:
        """Split an index into a launch-time offset, a linear expression, and the loops it uses.

        The offset counts elements. The expression counts their `parts`.
        """
        start, constant, terms, loops = index.constant, 0, [], []
        # An array and its transpose have equal strides only by chance, so they share no argument.
        along = next((self._loops.rolled.get(x) for x, n in index.terms if n == 1), None)
        for axis, stride in index.terms:
            is_static = abs(stride) <= self._largest_static
            if axis in counters and is_static:
                constant += counters[axis] * stride * parts
            elif axis in counters:
                start += counters[axis] * stride
            elif axis in self._loops.rolled:
                loops.append(loop := self._loops.rolled[axis])
                step = stride * parts
                size = step if is_static else self._argument(Binding(step), loop, along)
                terms.append((self._numbers[loop], size))
        return start, ir.Linear(tuple(terms), constant), frozenset(loops)

    def _pointer(self, node: Node, start: int) -> ir.Argument:
        return self._argument(pointer_to(node, start))

    def _make(
        self,
        kind: type,
        fields: tuple[Hashable, ...],
        dtypes: tuple[DType, ...],
        args: tuple[Item, ...] = (),
        loops: frozenset[Axis] = frozenset(),
        reduced_loop: Axis | None = None,
    ) -> Item:
        """Return the item for a statement, reusing an identical one if it exists."""
        key = (kind, fields, loops, reduced_loop)
        if key not in self._items:
            loops = loops.union(*(arg.loops for arg in args))
            if reduced_loop:
                loops -= {reduced_loop}
            number = len(self._items)
            self._items[key] = Item(
                number, kind(number, *fields), args, loops, dtypes, reduced_loop
            )
        return self._items[key]

    def _compute(self, function: ScalarFunction, *args: Item) -> Item:
        dtypes, cost = describe(function, tuple(dtype for arg in args for dtype in arg.dtypes))
        fields = (function, tuple(arg.number for arg in args), cost, dtypes)
        return self._make(ir.Compute, fields, dtypes, args)

    def _cast(self, item: Item, dtype: DType) -> Item:
        return item if item.dtypes == parts_of(dtype) else self._compute(converter(dtype), item)

    def _joined(self, parts: list[Item]) -> Item:
        return parts[0] if len(parts) == 1 else self._compute(_pair, *parts)

    def _load(self, instance: Instance, counters: _Counters, *indirect: Item) -> Item:
        """An `indirect` offset counts parts, of which a complex element has two."""
        dtypes, parts = parts_of(instance.node.layout.dtype), []
        start, at, loops = self._linear(instance.index, counters, len(dtypes))
        pointer = self._pointer(instance.node, start)
        for part, dtype in enumerate(dtypes):
            fields = (dtype, pointer, _moved(at, part), *(x.number for x in indirect))
            parts.append(self._make(ir.Load, fields, (dtype,), indirect, loops))
        return self._joined(parts)

    def _position(self, index: Index, counters: _Counters, dtype: DType) -> Item:
        start, at, loops = self._linear(index, counters)
        fields = (dtype, self._argument(Binding(start), index) if start else 0, at)
        return self._make(ir.Position, fields, (dtype,), (), loops)

    def _item(self, instance: Instance, counters: _Counters) -> Item:
        step = instance.node.step
        if instance.args is None:
            return self._load(instance, counters)
        if isinstance(step, Count):
            return self._position(instance.index, counters, int64)
        if isinstance(step, Reduce):
            state = self._reduce(instance, counters, self._loops.of(instance.reduced_axes))
            return self._compute(step.reducer.finish, state)
        if isinstance(step, Roll):
            return self._rolled(instance, counters)
        operands = (self._result(arg, counters) for arg in instance.args)
        if isinstance(step, Stack):
            pieces = [self._cast(operand, step.layout.dtype) for operand in operands]
            return self._chosen(instance, counters, pieces)
        if isinstance(step, Scan):
            return self._scan(instance, counters, self._cast(next(operands), step.layout.dtype))
        if isinstance(step, Gather):
            _, offset = operands
            offset = self._compute(_doubled, offset) if step.layout.dtype.kind == "c" else offset
            return self._load(instance.args[0], counters, offset)
        assert isinstance(step, Map)
        scalars = self._constants(instance.node)
        args = [next(operands if dtype is None else scalars) for dtype in step.constants]
        return self._compute(step.function, *map(self._cast, args, step.dtypes))

    def _constants(self, node: Node) -> Iterator[Item]:
        total = len(parts_of(*node.step.constant_dtypes))
        arguments = (self._argument(Binding(0, None, (node, n))) for n in range(total))
        for dtype in node.step.constant_dtypes:
            parts = [self._make(ir.Scalar, (x, next(arguments)), (x,)) for x in parts_of(dtype)]
            yield self._joined(parts)

    def _number(self, number: int, dtype: DType, *meaning: Hashable) -> Item:
        """Return an integer that is known only at launch."""
        scalar = self._make(ir.Scalar, (int64, self._argument(Binding(number), *meaning)), (int64,))
        return self._cast(scalar, dtype)

    def _rolled(self, instance: Instance, counters: _Counters) -> Item:
        """Load from `shift` elements back along each rolled axis, wrapping round at the start."""
        step = instance.node.step
        assert isinstance(step, Roll) and instance.args
        parts = len(parts_of(step.layout.dtype))
        strides = [stride * parts for stride in instance.node.operands[0].layout.strides]
        offset = self._number(0, int64, "roll")
        for axis, index in instance.coordinates.items():
            extent, shift = step.layout.shape[axis], step.shifts[axis]
            dtype = int32 if extent < _INT32_POSITIONS else int64
            place = self._position(index, counters, dtype)
            wraps = self._compute(lt, place, self._number(shift, dtype, index))
            ends = (
                self._compute(add, offset, self._number(move * strides[axis], int64, index, end))
                for end, move in enumerate((extent - shift, -shift))
            )
            offset = self._compute(select, wraps, *ends)
        return self._load(instance.args[0], counters, offset)

    def _chosen(self, instance: Instance, counters: _Counters, pieces: list[Item]) -> Item:
        """Select one of a stack's pieces: at compile time, if the loop along it is unrolled."""
        (index,) = instance.coordinates.values()
        start, at, loops = self._linear(index, counters)
        if not loops:
            return pieces[start + at.constant]
        place, chosen = self._position(index, counters, int32), pieces[0]
        choose: ScalarFunction = select if len(chosen.dtypes) == 1 else _select_pair
        for number, piece in enumerate(pieces[1:], 1):
            is_it = self._compute(Expr.eq, place, self._number(number, int32, "piece"))
            chosen = self._compute(choose, is_it, piece, chosen)
        return chosen

    def _scan(self, instance: Instance, counters: _Counters, element: Item) -> Item:
        """Keep the total in a register along the innermost loop, or else reload the last output."""
        step = instance.node.step
        assert isinstance(step, Scan)
        (loop,), dtype = self._loops.of(instance.reduced_axes), step.layout.dtype
        start, at, loops = self._linear(instance.index, counters)
        if instance.reduced_axes[0] is instance.index.axes[-1]:
            fields = (step.function, element.number, step.identity, dtype, step.cost)
            return self._make(ir.Running, fields, (dtype,), (element,), loops)
        is_first = self._make(
            ir.IsFirst, ((self._numbers[loop],),), (bool_,), (), frozenset((loop,))
        )
        row = self._number(-step.layout.strides[step.axis], int64, loop, "back")
        back = self._compute(_zero_if, is_first, row)
        fields_of_load = (dtype, self._pointer(instance.node, start), at, back.number)
        previous = self._make(ir.Load, fields_of_load, (dtype,), (back,), loops)
        return self._compute(
            select, is_first, element, self._compute(step.function, previous, element)
        )

    def _reduce(self, instance: Instance, counters: _Counters, loops: list[Axis]) -> Item:
        """Return the state of a reduction over its unrolled loops and `loops`."""
        step = instance.node.step
        assert isinstance(step, Reduce) and instance.args
        reducer = step.reducer
        copies = [counters | own for own in self._copies(instance.reduced_axes)]
        copies.sort(key=lambda copy: sum(copy.get(x, 0) * n for x, n in instance.position.terms))
        elements = []
        for copy in copies:
            element = [self._cast(self._result(instance.args[0], copy), step.dtype)]
            if reducer.position is not None:
                element.append(self._position(instance.position, copy, reducer.position))
            elements.append(tuple(element))
        if loops and len(elements) == 1:
            function, args = reducer.step, elements[0]
        else:
            state = self._compute(reducer.start)
            for element_args in elements:
                state = self._compute(reducer.step, state, *element_args)
            function, args = reducer.merge, (state,)
        for loop in reversed(loops):
            cost = describe(function, reducer.dtypes + tuple(d for x in args for d in x.dtypes))[1]
            fields = (reducer, function, tuple(arg.number for arg in args), cost)
            state = self._make(ir.Reduce, fields, reducer.dtypes, args, reduced_loop=loop)
            function, args = reducer.merge, (state,)
        return args[0]

    def _stores(self, root: Root) -> Iterator[Item]:
        instance = root.instance
        if root.is_split:
            yield from self._partial_stores(root)
            return
        for counters in self._copies(instance.index.axes):
            item = self._result(instance, counters)
            parts = len(item.dtypes)
            start, at, loops = self._linear(instance.index, counters, parts)
            # Pieces that interleave, as the columns of a stack do, are stored as whole records.
            stride = at.terms[-1][1] if at.terms else 1
            if instance.node.home and isinstance(stride, int) and stride > parts:
                field = (start + instance.node.memory()[1]) % (stride // parts)
                start, at = start - field, _moved(at, field * parts)
            pointer = self._pointer(instance.node, start)
            for part, dtype in enumerate(item.dtypes):
                store = ir.Store(item.number, dtype, pointer, _moved(at, part), part)
                yield Item(-1, store, (item,), loops, ())

    def _partial_stores(self, root: Root) -> Iterator[Item]:
        """Yield the stores of a split reduction's partial states.

        The innermost reduced loops accumulate in registers. Reduced loops outside a non-reduced
        loop accumulate in memory.
        """
        instance, node, loops = root.instance, root.instance.node, self._loops
        assert isinstance(node.step, Reduce)
        reducer = node.step.reducer
        reduced, around = loops.of(instance.reduced_axes), loops.of(root.path)
        shared = [loop for loop in reduced if loop in loops.tiles]
        chunk_terms = [
            (~self._numbers[x], self._argument(self._count(shared[:n], _pitch(node)), x, "part"))
            for n, x in enumerate(shared)
        ]
        per_row = sum(
            stride * axis.per_row for axis, stride in instance.index.terms if axis in loops.rolled
        )
        parts = [Partials(node, dtype, self._count(shared), per_row) for dtype in reducer.dtypes]
        self.partials.append(parts)
        while around and around[-1] in reduced:
            around.pop()
        outer = [loop for loop in reduced if loop in around]
        scope = frozenset(around)
        for counters in self._copies(instance.index.axes):
            start, at, _ = self._linear(instance.index, counters)
            at = at._replace(terms=(*chunk_terms, *at.terms))
            places = [
                (part.dtype, self._argument(Binding(start * part.dtype.itemsize, part)), at)
                for part in parts
            ]
            state = self._reduce(instance, counters, reduced[len(outer) :])
            if outer:
                fields = (tuple(self._numbers[loop] for loop in outer),)
                is_first = self._make(ir.IsFirst, fields, (bool_,), (), frozenset(outer))
                stored = [self._make(ir.Load, place, place[:1], (), scope) for place in places]
                before = self._compute(reducer.restarted, is_first, *stored)
                state = self._accumulate(reducer, before, state)
            for part, place in enumerate(places):
                yield Item(-1, ir.Store(state.number, *place, part), (state,), scope, ())

    def _accumulate(self, reducer: Reducer, before: Item, state: Item) -> Item:
        """Merge two states, using the cheaper `reducer.step` if the second holds one element."""
        statement = state.statement
        is_step = isinstance(statement, ir.Compute) and statement.function == reducer.step
        if is_step and not state.args[0].args and reducer.position is None:
            return self._compute(reducer.step, before, *state.args[1:])
        return self._compute(reducer.merge, before, state)


def finishing(parts: list[Partials]) -> BoundKernel:
    """Return the launch that merges a split reduction's partial states, in a fixed order."""
    node, chunks, per_row = parts[0].node, parts[0].chunks, parts[0].per_row
    assert isinstance(node.step, Reduce)
    reducer, size = node.step.reducer, node.layout.size
    tile = tuning.TASK_COST // (chunks.fixed * len(parts) * 2 * tuning.MEMORY_COST)
    tile += tuning.TILE_ALIGNMENT - tile % tuning.TILE_ALIGNMENT
    results = _sized(lambda spare: size - spare * per_row, per_row)
    tasks = _sized(lambda spare: -((spare * per_row - size) // tile), per_row)
    bindings = [results, Binding(tile), tasks, chunks, Binding(_pitch(node)), pointer_to(node)]
    bindings += [Binding(0, part) for part in parts]
    extent, length, count, chunk_count, gap, output, *inputs = map(
        ir.Argument, range(len(bindings))
    )
    at = ir.Linear(((0, 1), (1, gap)))
    loads = tuple(ir.Load(n, part.dtype, inputs[n], at) for n, part in enumerate(parts))
    state, result = len(parts), len(parts) + 1
    dtypes = parts_of(node.layout.dtype)
    to = ir.Linear(((0, len(dtypes)),))
    body: tuple[ir.Statement, ...] = (
        ir.Pass(1, loads, (ir.Reduce(state, reducer, reducer.merge, tuple(range(state)), 1),)),
        ir.Compute(result, reducer.finish, (state,), 1, dtypes),
        *(ir.Store(result, dtype, output, _moved(to, n), n) for n, dtype in enumerate(dtypes)),
    )
    loops = (ir.Loop(extent, length, count), ir.Loop(chunk_count))
    kernel = ir.Kernel(loops, (ir.Pass(0, body),))
    return BoundKernel(kernel, bindings, tasks.fixed, (_LONG_TRIP, _LONG_TRIP), tasks.sizing)
