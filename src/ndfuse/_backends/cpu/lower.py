"""Lowering a fused kernel to the loop IR, with the loops that `vectorise` chose run as vectors."""

from operator import lt

from ndfuse._backends.cpu.cursor import SCALAR, Cursor, Lanes, size
from ndfuse._backends.cpu.moves import Mover
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.vectorise import Loops, Vector, Vectoriser, clusters, transposed_loads
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_, int32
from ndfuse._ir import kernel as ir
from ndfuse._ir.builder import Variable
from ndfuse._ir.loops import Function
from ndfuse._ir.scalar import Expr, constant, convert, least, select
from ndfuse._ir.vectors import argument, first_lanes, insert, shuffle, widen


def lowered(kernel: ir.Kernel, trips: tuple[int, ...], target: Target, hot: Loops = ()) -> Function:
    """The `hot` loops take longer to compile and less time to run. Results have the same bits."""
    lowering = _Lowering(kernel, target, Vectoriser(kernel, trips, target, hot).choices)
    lowering.block(kernel.body)
    return lowering.builder.finish()


class _Lowering(Cursor):
    def __init__(self, kernel: ir.Kernel, target: Target, vectors: dict[int, Vector]) -> None:
        super().__init__(kernel, target)
        self.mover = Mover(self)
        self.vectors = vectors
        self.is_tail = False
        # The state of each reduction, by the number of its result.
        self.states: dict[int, list[Variable]] = {}
        # Each scan's total so far, and whether its loop is the one that is vectorised.
        self.totals: dict[int, tuple[Variable, bool]] = {}

    def block(self, body: tuple[ir.Statement, ...]) -> None:
        loads = clusters([x for x in body if isinstance(x, ir.Load)], self.across)
        waiting = {member: cluster for cluster in loads for member in cluster}
        for statement in body:
            if not isinstance(statement, ir.Load | ir.Store):
                self.statement(statement)
            elif isinstance(statement, ir.Load) and (cluster := waiting[statement]):
                self.mover.load(cluster)
                cluster.clear()
        if stores := clusters([x for x in body if isinstance(x, ir.Store)], self.across):
            self.mover.store(stores, is_tail=self.is_tail)

    def statement(self, statement: ir.Statement) -> None:
        b = self.builder
        match statement:
            case ir.Scalar(result, dtype, given):
                self.results[result] = [argument(given.number, dtype)]
            case ir.Compute(result, function, args):
                self.results[result] = b.all_now(function(*self.values(args)))
                self.note_split(statement)
            case ir.Position(result, dtype, start, at):
                position = convert(self.first_lane(at) + size(start), dtype)
                self.forget(result)
                if stride := self.stride(at):
                    if stride == 1 and dtype == int32:
                        self.counts[result] = position
                    position = position + self.lane_steps(stride, dtype)
                self.results[result] = b.all_now(position)
            case ir.IsFirst(result, loops):
                is_first = constant(True, bool_)
                for loop in loops:
                    is_first &= self.counters[loop].eq(self.bounds[loop][0])
                self.results[result] = b.all_now(is_first)
            case ir.Running():
                self.running(statement)
            case ir.Pass() if id(statement) in self.vectors:
                self.vector_pass(statement, self.vectors[id(statement)])
            case ir.Pass() if self.across is None and transposed_loads(statement, self.kernel):
                self.blocked_pass(statement)
            case ir.Pass():
                self.plain_pass(statement)

    def note_split(self, statement: ir.Compute) -> None:
        """Track a select on the position, as a roll makes, so that its load is not a gather."""
        self.forget(statement.result)
        if not statement.args:
            return
        first, others = statement.args[0], self.values(statement.args[1:])
        if any(x.lanes > 1 for x in others):
            return
        if statement.function is lt and first in self.counts:
            self.splits[statement.result] = self.builder.all_now(others[0] - self.counts[first])
        elif statement.function is select and len(self.splits.get(first, ())) == 1:
            self.splits[statement.result] = [*self.splits[first], *others]

    def running(self, statement: ir.Running) -> None:
        """Advance a scan. Within a vector it goes lane by lane, to round as a scalar loop does."""
        b, step = self.builder, statement.function
        result = element = widen(self.results[statement.arg][0], self.lanes.width)
        variable, is_along_lanes = self.totals[statement.result]
        total = variable.value
        if is_along_lanes:
            for lane in range(element.lanes):
                (total,) = b.all_now(step(total, shuffle(element, [lane])))
                result = b.now(insert(result, lane, total))
        else:
            result = total = b.all_now(step(total, element))[0]
        self.results[statement.result] = [result]
        variable.value = total

    def start_state(self, nest: ir.Pass) -> bool:
        """Set a pass's reductions and scans to their identities. Return whether it has any."""
        b, width = self.builder, self.lanes.width
        for x in nest.reductions:
            self.states[x.result] = [b.variable(part, lanes=width) for part in x.reducer.start()]
        scans = [x for x in nest.body if isinstance(x, ir.Running)]
        is_along_lanes = nest.loop == self.across
        for scan in scans:
            total = b.variable(scan.identity, scan.dtype, 1 if is_along_lanes else width)
            self.totals[scan.result] = total, is_along_lanes
        return bool(nest.reductions or scans)

    def state(self, reduction: ir.Reduce) -> list[Expr]:
        return [variable.value for variable in self.states[reduction.result]]

    def iteration(self, nest: ir.Pass, counter: Expr) -> None:
        self.counters[nest.loop] = counter
        self.block(nest.body)
        lanes, active = self.lanes
        mask = (
            first_lanes(lanes, active) if nest.loop == self.across and active is not None else None
        )
        for reduction in nest.reductions:
            parts = before = self.state(reduction)
            # A wide iteration reduces its lanes in the order that several narrow ones would.
            width = parts[0].lanes
            for first in range(0, lanes, width):
                args = [
                    shuffle(x, range(first, first + width)) if x.lanes > width else x
                    for x in self.values(reduction.args)
                ]
                parts = self.builder.all_now(reduction.function(*parts, *args))
            for variable, new, old in zip(
                self.states[reduction.result], parts, before, strict=True
            ):
                variable.value = new if mask is None else select(mask, new, old)

    def plain_pass(self, nest: ir.Pass) -> None:
        self.start_state(nest)
        for counter in self.builder.nonempty_range(*self.bounds[nest.loop]):
            self.iteration(nest, counter)
        for reduction in nest.reductions:
            self.results[reduction.result] = self.state(reduction)

    def blocked_pass(self, nest: ir.Pass) -> None:
        """Run a double loop block by block, so that what it reads transposed can be staged."""
        b, loads = self.builder, transposed_loads(nest, self.kernel)
        outer, inner = nest.loop, next(x.loop for x in nest.body if isinstance(x, ir.Pass))
        height = tuning.TRANSPOSE_BYTES // max(load.dtype.itemsize for load in loads)
        width, rows, columns = tuning.TRANSPOSE_WIDTH, self.bounds[outer], self.bounds[inner]
        for top in b.nonempty_range(*rows, height):
            for left in b.nonempty_range(*columns, width):
                self.bounds[outer] = top, b.now(least(top + height, rows[1]))
                self.bounds[inner] = left, b.now(least(left + width, columns[1]))
                for number, load in enumerate(loads):
                    self.mover.stage(load, number, outer, inner)
                self.plain_pass(nest)
        self.bounds[outer], self.bounds[inner] = rows, columns
        self.mover.staged.clear()

    def vector_pass(self, nest: ir.Pass, choice: Vector) -> None:
        self.across, self.lanes = nest.loop, Lanes(choice.lanes)
        has_state = self.start_state(nest)
        lead = None if has_state or self.mover.staged else self.store_to_align(nest)
        extent = self.kernel.loops[nest.loop].extent
        if isinstance(extent, int):
            self.static_loop(nest, extent)
        elif choice.wide:
            self.wide_loop(nest, choice.wide, lead)
        elif choice.peel:
            self.peeled_loop(nest)
        else:
            self.masked_loop(nest, lead)
        self.across, self.lanes = None, SCALAR
        for reduction in nest.reductions:
            parts = self.state(reduction)
            while (half := parts[0].lanes // 2) > 0:
                halves = [shuffle(x, range(n, n + half)) for n in (0, half) for x in parts]
                parts = self.builder.all_now(reduction.reducer.merge(*halves))
            self.results[reduction.result] = parts

    def store_to_align(self, nest: ir.Pass) -> ir.Store | None:
        """Return the store that a short first iteration should align to a cache line, if any."""
        stores = (x for x in nest.body if isinstance(x, ir.Store) and self.stride(x.at) == 1)
        return next((x for x in stores if self.mover.streams(x, self.lanes.width)), None)

    def static_loop(self, nest: ir.Pass, extent: int) -> None:
        width = self.lanes.width
        whole = extent - extent % width
        if whole:
            for counter in self.builder.nonempty_range(0, whole, width):
                self.iteration(nest, counter)
        if whole < extent:
            self.lanes = Lanes(width, extent - whole)
            self.iteration(nest, size(whole))

    def tail(self, nest: ir.Pass, width: int, start: Expr, stop: Expr) -> None:
        """Run one masked iteration on the elements from `start` to `stop`, if there are any."""
        with self.builder.when(start < stop):
            self.lanes, self.is_tail = self.lanes_until(width, start, stop), True
            self.iteration(nest, start)
            self.is_tail = False

    def peeled_loop(self, nest: ir.Pass) -> None:
        """Lower the body twice: for whole vectors, and for the remainder."""
        width, (start, stop) = self.lanes.width, self.bounds[nest.loop]
        end = stop - ((stop - start) & (width - 1))
        for counter in self.builder.range(start, end, width):
            self.iteration(nest, counter)
        self.tail(nest, width, end, stop)

    def wide_loop(self, nest: ir.Pass, wide: int, lead: ir.Store | None) -> None:
        """Lower the body twice: on enough registers to hide every latency, and masked.

        The masked copy takes the elements before `lead` is aligned, and those after the wide part.
        """
        b, width, (start, stop) = self.builder, self.lanes.width, self.bounds[nest.loop]
        position = b.variable(start)
        with b.repeating(lambda: position.value < stop, may_be_empty=False):
            self.counters[nest.loop] = begin = position.value
            head = size(0) if lead is None else self.mover.until_aligned(lead)
            end = select(head.eq(0), stop - ((stop - begin) & (wide - 1)), begin)
            self.lanes, self.is_wide = Lanes(wide), True
            for counter in b.range(begin, end, wide):
                self.iteration(nest, counter)
            self.is_wide = False
            after = least(end + select(head.eq(0), width, head), stop)
            self.tail(nest, width, end, after)
            position.value = after

    def masked_loop(self, nest: ir.Pass, lead: ir.Store | None) -> None:
        """Lower the body once, masked. A short first iteration aligns `lead`, so it can stream."""
        b, width, (start, stop) = self.builder, self.lanes.width, self.bounds[nest.loop]
        if lead is None:
            for counter in b.nonempty_range(start, stop, width):
                self.lanes = self.lanes_until(width, counter, stop)
                self.iteration(nest, counter)
            return
        self.counters[nest.loop] = start
        head = self.mover.until_aligned(lead)
        for nominal in b.nonempty_range(
            select(head.eq(0), start, start + head - width), stop, width
        ):
            counter = b.now(select(nominal < start, start, nominal))
            self.lanes = self.lanes_until(width, counter, least(nominal + width, stop))
            self.iteration(nest, counter)
