"""Printing a kernel as the LLVM function `kernel(arguments, task, scratch)`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Function, Register, splat, type_of, vector
from ndfuse._backends.cpu.instructions import apply
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.vectorise import Access, Vector, Vectoriser, clusters, is_dense_enough
from ndfuse._basics.dtypes import DType, bool_, int32, int64, uint8
from ndfuse._ir import kernel as ir
from ndfuse._ir.scalar import convert

_SCALAR = Lanes(1)


def assembly(kernel: ir.Kernel, trips: tuple[int, ...], target: Target) -> str:
    emitter = _Emitter(kernel, target, Vectoriser(kernel, trips, target).choices)
    emitter.block(kernel.body)
    return emitter.function.module("void @kernel(ptr %arguments, i64 %task, ptr %scratch)")


class _Emitter:
    def __init__(self, kernel: ir.Kernel, target: Target, vectors: dict[int, Vector]) -> None:
        self.function = Function(target)
        self.vectors = vectors
        self.results: dict[int, Sequence[Register]] = {}
        self.words: dict[tuple[ir.Argument, str], str] = {}
        # The loop that runs across lanes at this point, if any.
        self.across: int | None = None
        self.lanes = _SCALAR
        self.counters: dict[int, Register] = {}
        self.bounds: dict[int, tuple[Register, Register]] = {}
        task = Register("%task", int64)
        for number, loop in reversed(list(enumerate(kernel.loops))):
            start, stop = splat(0, int64), self.size(loop.extent)
            if loop.tile and loop.tiles:
                tile, tiles = self.size(loop.tile), self.size(loop.tiles)
                self.counters[~number] = self.integer("urem", task, tiles)
                task = self.integer("udiv", task, tiles)
                start = self.integer("mul", self.counters[~number], tile)
                stop = self.minimum(self.integer("add", start, tile), stop)
            self.bounds[number] = (start, stop)

    def word(self, argument: ir.Argument, type: str) -> str:
        if (argument, type) not in self.words:
            at = self.function.at_entry(f"getelementptr i64, ptr %arguments, i64 {argument.number}")
            self.words[argument, type] = self.function.at_entry(f"load {type}, ptr {at}")
        return self.words[argument, type]

    def size(self, size: ir.Size) -> Register:
        return (
            splat(size, int64) if isinstance(size, int) else Register(self.word(size, "i64"), int64)
        )

    def integer(self, instruction: str, a: Register, b: Register) -> Register:
        lanes = max(a.lanes, b.lanes)
        a, b = self.function.widen(a, lanes), self.function.widen(b, lanes)
        return self.function.emit(f"{instruction} {a}, {b.name}", a.dtype, lanes)

    def minimum(self, a: Register, b: Register) -> Register:
        return self.function.call("llvm.smin.i64", a, a, b)

    def less(self, a: Register, b: Register) -> Register:
        return self.function.emit(f"icmp slt {a}, {b.name}", bool_)

    def converted(self, value: Register, dtype: DType) -> Register:
        return apply(self.function, partial(convert, dtype=dtype), [value])[0]

    def first_lane(self, at: ir.Linear) -> Register:
        total = self.size(at.constant)
        for loop, stride in at.terms:
            term = self.counters[loop]
            if stride != 1:
                term = self.integer("mul nsw", term, self.size(stride))
            total = term if total.name == "0" else self.integer("add nsw", total, term)
        return total

    def stride(self, at: ir.Linear) -> ir.Size:
        return 0 if self.across is None else at.stride(self.across)

    def lane_steps(self, stride: ir.Size, dtype: DType = int64) -> Register:
        if isinstance(stride, int):
            return vector((lane * stride for lane in range(self.lanes.width)), dtype)
        step = self.converted(self.size(stride), dtype)
        return self.integer("mul", vector(range(self.lanes.width), dtype), step)

    def pointer(self, statement: Access) -> str:
        if isinstance(statement.pointer, ir.RowBuffer):
            base = access.advance(self.function, "%scratch", uint8, statement.pointer.offset)
        else:
            base = self.word(statement.pointer, "ptr")
        return access.advance(self.function, base, statement.dtype, self.first_lane(statement.at))

    def arguments(self, results: Sequence[int]) -> list[Register]:
        return [part for result in results for part in self.results[result]]

    def block(self, body: tuple[ir.Statement, ...]) -> None:
        groups = [] if self.across is None else clusters(body, self.across)
        waiting = {id(member): group for group in groups for member in group}
        for statement in body:
            if not isinstance(statement, ir.Load | ir.Store):
                self.statement(statement)
            elif self.across is None:
                self.move([statement])
            elif group := waiting.get(id(statement)):
                self.move(group)
                group.clear()

    def statement(self, statement: ir.Statement) -> None:
        function = self.function
        match statement:
            case ir.Scalar(result, dtype, argument):
                self.results[result] = [Register(self.word(argument, type_of(dtype)), dtype)]
            case ir.Compute(result, lowering, args):
                self.results[result] = apply(function, lowering, self.arguments(args))
            case ir.Position(result, dtype, start, at):
                first = self.integer("add", self.first_lane(at), self.size(start))
                position = self.converted(first, dtype)
                if stride := self.stride(at):
                    position = self.integer("add", position, self.lane_steps(stride, dtype))
                self.results[result] = [position]
            case ir.IsFirst(result, loops):
                is_first = splat(True, bool_)
                for loop in loops:
                    test = f"icmp eq {self.counters[loop]}, {self.bounds[loop][0].name}"
                    is_first = self.integer("and", is_first, function.emit(test, bool_))
                self.results[result] = [is_first]
            case ir.Pass() if id(statement) in self.vectors:
                self.vector_pass(statement, self.vectors[id(statement)])
            case ir.Pass():
                state = self.identities(statement)
                with function.loop(*self.bounds[statement.loop], 1, state) as counter:
                    self.iteration(statement, counter, state)
                for fold, parts in zip(statement.folds, _states(statement, state), strict=True):
                    self.results[fold.result] = parts

    def move(self, cluster: list[Access]) -> None:
        """Emit loads or stores that differ only by a small constant."""
        function, first, lanes = self.function, cluster[0], self.lanes
        stride, dtype = self.stride(first.at), first.dtype
        fields = [member.at.constant - first.at.constant for member in cluster]
        pointer = self.pointer(first)
        is_dense = is_dense_enough(cluster, stride)
        if isinstance(first, ir.Store):
            stores = [x for x in cluster if isinstance(x, ir.Store)]
            values = [function.widen(self.results[x.source][x.part], lanes.width) for x in stores]
            if not stride:
                access.store_scalar(function, pointer, values[0])
            elif isinstance(stride, int) and is_dense:
                records = dict(zip(fields, values, strict=True))
                access.store_records(function, pointer, stride, records, lanes)
            else:
                for field, value in zip(fields, values, strict=True):
                    at = access.advance(function, pointer, dtype, field)
                    pointers = access.advance(function, at, dtype, self.lane_steps(stride))
                    access.store_scattered(function, pointers, value, lanes)
            return
        spread = self.lane_steps(stride) if stride and not is_dense else None
        if first.indirect is not None:
            (offset,) = self.results[first.indirect]
            if offset.lanes == 1:
                pointer = access.advance(function, pointer, dtype, offset)
            else:
                spread = self.integer("add", offset, self.lane_steps(stride))
        if spread is not None:
            starts = (access.advance(function, pointer, dtype, field) for field in fields)
            places = (access.advance(function, start, dtype, spread) for start in starts)
            values = [access.load_scattered(function, at, dtype, lanes) for at in places]
        elif stride:
            assert isinstance(stride, int)
            values = access.load_records(function, pointer, dtype, stride, fields, lanes)
        else:
            values = [access.load_scalar(function, pointer, dtype)]
        for load, value in zip(cluster, values, strict=True):
            assert isinstance(load, ir.Load)
            self.results[load.result] = [value]

    def identities(self, nest: ir.Pass) -> list[Register]:
        return [
            splat(value, dtype, self.lanes.width)
            for fold in nest.folds
            for value, dtype in zip(fold.reducer.identity, fold.reducer.dtypes, strict=True)
        ]

    def iteration(self, nest: ir.Pass, counter: Register, state: list[Register]) -> None:
        function, lanes = self.function, self.lanes
        self.counters[nest.loop] = counter
        self.block(nest.body)
        updated: list[Register] = []
        for fold, parts in zip(nest.folds, _states(nest, state), strict=True):
            updated += apply(function, fold.function, [*parts, *self.arguments(fold.args)])
        updated = [function.widen(part, lanes.width) for part in updated]
        if updated and nest.loop == self.across and lanes.active is not None:
            mask = access.below(function, range(lanes.width), lanes.active)
            updated = [
                function.emit(f"select {mask}, {new}, {old}", new.dtype, new.lanes)
                for new, old in zip(updated, state, strict=True)
            ]
        state[:] = updated

    def vector_pass(self, nest: ir.Pass, choice: Vector) -> None:
        function, count = self.function, choice.lanes
        self.across, self.lanes = nest.loop, Lanes(count)
        start, stop = self.bounds[nest.loop]
        state = self.identities(nest)

        def masked(counter: Register) -> None:
            left = self.minimum(self.integer("sub", stop, counter), self.size(count))
            self.lanes = Lanes(count, self.converted(left, int32))
            self.iteration(nest, counter, state)

        if stop.name.isdecimal():
            whole = int(stop.name) - int(stop.name) % count
            if whole:
                with function.loop(start, self.size(whole), count, state) as counter:
                    self.iteration(nest, counter, state)
            if whole < int(stop.name):
                self.lanes = Lanes(count, int(stop.name) - whole)
                self.iteration(nest, self.size(whole), state)
        elif choice.peel:
            spare = self.integer("and", self.integer("sub", stop, start), self.size(count - 1))
            end = self.integer("sub", stop, spare)
            with (
                function.only_if(self.less(start, end), state),
                function.loop(start, end, count, state) as counter,
            ):
                self.iteration(nest, counter, state)
            with function.only_if(self.less(end, stop), state):
                masked(end)
        else:
            with function.loop(start, stop, count, state) as counter:
                masked(counter)
        self.across, self.lanes = None, _SCALAR
        for fold, parts in zip(nest.folds, _states(nest, state), strict=True):
            while (half := parts[0].lanes // 2) > 0:
                halves = [function.shuffle(range(n, n + half), x) for n in (0, half) for x in parts]
                parts = apply(function, fold.reducer.merge, halves)
            self.results[fold.result] = parts


def _states(nest: ir.Pass, registers: list[Register]) -> list[list[Register]]:
    """Deal the registers that a loop carries out to its folds."""
    remaining = iter(registers)
    return [[next(remaining) for _ in fold.reducer.dtypes] for fold in nest.folds]
