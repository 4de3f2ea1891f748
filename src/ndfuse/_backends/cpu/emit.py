"""Printing a kernel as the LLVM function `kernel(arguments, task, scratch)`."""

from operator import lt

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Register, splat, type_of
from ndfuse._backends.cpu.cursor import SCALAR, Cursor, least
from ndfuse._backends.cpu.instructions import apply
from ndfuse._backends.cpu.moves import Mover
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.vectorise import Loops, Vector, Vectoriser, clusters, transposed_loads
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_, int32
from ndfuse._ir import kernel as ir
from ndfuse._ir.scalar import Expr, select


def assembly(kernel: ir.Kernel, trips: tuple[int, ...], target: Target, hot: Loops = ()) -> str:
    """The `hot` loops take longer to compile and less time to run. Results have the same bits."""
    emitter = _Emitter(kernel, target, Vectoriser(kernel, trips, target, hot).choices)
    emitter.block(kernel.body)
    emitter.mover.fence()
    return emitter.function.module("void @kernel(ptr %arguments, i64 %task, ptr %scratch)")


class _Emitter(Cursor):
    def __init__(self, kernel: ir.Kernel, target: Target, vectors: dict[int, Vector]) -> None:
        super().__init__(kernel, target)
        self.mover = Mover(self)
        self.vectors = vectors
        self.is_tail = False
        # Each scan's total so far, and whether its loop is the one that runs across lanes.
        self.totals: dict[int, tuple[Register, bool]] = {}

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
        function = self.function
        match statement:
            case ir.Scalar(result, dtype, argument):
                self.results[result] = [Register(self.word(argument, type_of(dtype)), dtype)]
            case ir.Compute(result, lowering, args):
                self.results[result] = apply(function, lowering, self.arguments(args))
                self.note_seam(statement)
            case ir.Position(result, dtype, start, at):
                first = self.integer("add", self.first_lane(at), self.size(start))
                position = self.converted(first, dtype)
                self.forget(result)
                if stride := self.stride(at):
                    if stride == 1 and dtype == int32:
                        self.counts[result] = position
                    position = self.integer("add", position, self.lane_steps(stride, dtype))
                self.results[result] = [position]
            case ir.IsFirst(result, loops):
                is_first = splat(True, bool_)
                for loop in loops:
                    is_start = self.of(Expr.eq, self.counters[loop], self.bounds[loop][0])
                    is_first = self.integer("and", is_first, is_start)
                self.results[result] = [is_first]
            case ir.Running():
                self.running(statement)
            case ir.Pass() if id(statement) in self.vectors:
                self.vector_pass(statement, self.vectors[id(statement)])
            case ir.Pass() if self.across is None and transposed_loads(statement, self.kernel):
                self.blocked_pass(statement)
            case ir.Pass():
                self.plain_pass(statement)

    def note_seam(self, statement: ir.Compute) -> None:
        """Follow a choice by position, as a roll makes, so that its load need not be a gather."""
        self.forget(statement.result)
        if not statement.args:
            return
        first, others = statement.args[0], self.arguments(statement.args[1:])
        if any(x.lanes > 1 for x in others):
            return
        if statement.function is lt and first in self.counts:
            self.seams[statement.result] = [self.integer("sub", others[0], self.counts[first])]
        elif statement.function is select and len(self.seams.get(first, ())) == 1:
            self.seams[statement.result] = [*self.seams[first], *others]

    def running(self, statement: ir.Running) -> None:
        """Step a scan. Along the lanes it goes one by one, so its bits are a plain loop's."""
        function, step = self.function, statement.function
        result = element = function.widen(self.results[statement.arg][0], self.lanes.width)
        total, is_along_lanes = self.totals[statement.result]
        if is_along_lanes:
            for lane in range(element.lanes):
                (total,) = apply(function, step, [total, function.shuffle([lane], element)])
                text = f"insertelement {result}, {total}, i32 {lane}"
                result = function.emit(text, result.dtype, result.lanes)
        else:
            result = total = apply(function, step, [total, element])[0]
        self.results[statement.result] = [result]
        self.totals[statement.result] = total, is_along_lanes

    def identities(self, nest: ir.Pass) -> list[Register]:
        """Return what a pass carries at its start: its folds' states, then its scans' totals."""
        states = [
            splat(value, dtype, self.lanes.width)
            for reduction in nest.reductions
            for value, dtype in zip(
                reduction.reducer.identity, reduction.reducer.dtypes, strict=True
            )
        ]
        lanes = 1 if nest.loop == self.across else self.lanes.width
        scans = (x for x in nest.body if isinstance(x, ir.Running))
        return states + [splat(scan.identity, scan.dtype, lanes) for scan in scans]

    def iteration(self, nest: ir.Pass, counter: Register, state: list[Register]) -> None:
        function, lanes = self.function, self.lanes
        self.counters[nest.loop] = counter
        scans = [x.result for x in nest.body if isinstance(x, ir.Running)]
        folded = len(state) - len(scans)
        for scan, total in zip(scans, state[folded:], strict=True):
            self.totals[scan] = total, nest.loop == self.across
        self.block(nest.body)
        updated: list[Register] = []
        for reduction, parts in zip(nest.reductions, _states(nest, state), strict=True):
            # A wide round folds its lanes in the order that several narrow rounds would.
            width = parts[0].lanes
            for first in range(0, lanes.width, width):
                args = [
                    function.shuffle(range(first, first + width), x) if x.lanes > width else x
                    for x in self.arguments(reduction.args)
                ]
                parts = apply(function, reduction.function, [*parts, *args])
            updated += [function.widen(part, width) for part in parts]
        if updated and nest.loop == self.across and lanes.active is not None:
            mask = access.below(function, range(lanes.width), lanes.active)
            pairs = zip(updated, state[:folded], strict=True)
            updated = [self.of(select, mask, new, old) for new, old in pairs]
        state[:] = updated + [self.totals[scan][0] for scan in scans]

    def plain_pass(self, nest: ir.Pass) -> None:
        state = self.identities(nest)
        with self.function.loop(*self.bounds[nest.loop], 1, state) as counter:
            self.iteration(nest, counter, state)
        for reduction, parts in zip(nest.reductions, _states(nest, state), strict=True):
            self.results[reduction.result] = parts

    def blocked_pass(self, nest: ir.Pass) -> None:
        """Run a double loop block by block, so that what it reads transposed can be staged."""
        function, loads = self.function, transposed_loads(nest, self.kernel)
        outer, inner = nest.loop, next(x.loop for x in nest.body if isinstance(x, ir.Pass))
        height = tuning.TRANSPOSE_BYTES // max(load.dtype.itemsize for load in loads)
        width, whole = tuning.TRANSPOSE_WIDTH, (self.bounds[outer], self.bounds[inner])
        with (
            function.loop(*whole[0], height, []) as top,
            function.loop(*whole[1], width, []) as left,
        ):
            for loop, start, length in ((outer, top, height), (inner, left, width)):
                ends = (start, self.size(length), self.bounds[loop][1])
                self.bounds[loop] = start, self.of(lambda a, n, b: least(a + n, b), *ends)
            for number, load in enumerate(loads):
                self.mover.stage(load, number, outer, inner)
            self.plain_pass(nest)
        self.bounds[outer], self.bounds[inner] = whole
        self.mover.staged.clear()

    def vector_pass(self, nest: ir.Pass, choice: Vector) -> None:
        function = self.function
        self.across, self.lanes = nest.loop, Lanes(choice.lanes)
        state = self.identities(nest)
        extent = self.kernel.loops[nest.loop].extent
        if isinstance(extent, int):
            self.static_rounds(nest, extent, state)
        elif choice.wide:
            self.wide_rounds(nest, choice.wide, state)
        elif choice.peel:
            self.peeled_rounds(nest, state)
        else:
            self.masked_rounds(nest, state)
        self.across, self.lanes = None, SCALAR
        for reduction, parts in zip(nest.reductions, _states(nest, state), strict=True):
            while (half := parts[0].lanes // 2) > 0:
                halves = [function.shuffle(range(n, n + half), x) for n in (0, half) for x in parts]
                parts = apply(function, reduction.reducer.merge, halves)
            self.results[reduction.result] = parts

    def static_rounds(self, nest: ir.Pass, extent: int, state: list[Register]) -> None:
        width = self.lanes.width
        whole = extent - extent % width
        if whole:
            with self.function.loop(self.size(0), self.size(whole), width, state) as counter:
                self.iteration(nest, counter, state)
        if whole < extent:
            self.lanes = Lanes(width, extent - whole)
            self.iteration(nest, self.size(whole), state)

    def peeled_rounds(self, nest: ir.Pass, state: list[Register]) -> None:
        """Print the body twice: for whole vectors, and for what is left."""
        function, width, (start, stop) = self.function, self.lanes.width, self.bounds[nest.loop]
        end = self.of(lambda a, b: b - ((b - a) & (width - 1)), start, stop)
        with (
            function.only_if(self.of(Expr.__lt__, start, end), state),
            function.loop(start, end, width, state) as counter,
        ):
            self.iteration(nest, counter, state)
        with function.only_if(self.of(Expr.__lt__, end, stop), state):
            self.lanes, self.is_tail = self.lanes_until(width, end, stop), True
            self.iteration(nest, end, state)
            self.is_tail = False

    def lead_store(self, nest: ir.Pass, state: list[Register]) -> ir.Store | None:
        """Return the store that a short first round should bring into line, if any."""
        stores = (x for x in nest.body if isinstance(x, ir.Store) and self.stride(x.at) == 1)
        found = (x for x in stores if self.mover.streams(x, self.lanes.width))
        return None if state or self.mover.staged else next(found, None)

    def wide_rounds(self, nest: ir.Pass, wide: int, state: list[Register]) -> None:
        """Print the body twice: on enough registers to hide every latency, and masked."""
        function, width, (start, stop) = self.function, self.lanes.width, self.bounds[nest.loop]
        lead = self.lead_store(nest, state)
        with function.loop(start, stop, 0, state) as begin:
            self.counters[nest.loop] = begin
            head = self.size(0) if lead is None else self.mover.until_aligned(lead)
            end = self.of(
                lambda a, b, n: select(n.eq(0), b - ((b - a) & (wide - 1)), a), begin, stop, head
            )
            self.lanes, self.is_wide = Lanes(wide), True
            with (
                function.only_if(self.of(Expr.__lt__, begin, end), state),
                function.loop(begin, end, wide, state) as counter,
            ):
                self.iteration(nest, counter, state)
            self.is_wide = False
            after = self.of(
                lambda a, b, n: least(a + select(n.eq(0), width, n), b), end, stop, head
            )
            with function.only_if(self.of(Expr.__lt__, end, stop), state):
                self.lanes, self.is_tail = self.lanes_until(width, end, after), True
                self.iteration(nest, end, state)
                self.is_tail = False
            state.append(after)

    def masked_rounds(self, nest: ir.Pass, state: list[Register]) -> None:
        """Print the body once, masked. A short first round brings a store into line, to stream."""
        width, (start, stop) = self.lanes.width, self.bounds[nest.loop]
        if (lead := self.lead_store(nest, state)) is None:
            with self.function.loop(start, stop, width, state) as counter:
                self.lanes = self.lanes_until(width, counter, stop)
                self.iteration(nest, counter, state)
            return
        self.counters[nest.loop] = start
        head = self.mover.until_aligned(lead)
        first = self.of(lambda a, n: select(n.eq(0), a, a + n - width), start, head)
        with self.function.loop(first, stop, width, state) as nominal:
            counter = self.of(lambda i, a: select(i < a, a, i), nominal, start)
            end = self.of(lambda i, b: least(i + width, b), nominal, stop)
            self.lanes = self.lanes_until(width, counter, end)
            self.iteration(nest, counter, state)


def _states(nest: ir.Pass, registers: list[Register]) -> list[list[Register]]:
    """Deal the registers that a loop carries out to its folds."""
    remaining = iter(registers)
    return [[next(remaining) for _ in reduction.reducer.dtypes] for reduction in nest.reductions]
