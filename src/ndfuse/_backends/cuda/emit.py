"""Printing a kernel as the CUDA function `kernel(arguments)`. Each block runs one task.

Every index is 64 bits wide. Threads merge their partial reductions in a fixed order, with no
atomics. A statement outside a loop runs in all the threads that share the loop, and only the first
of them stores.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ndfuse._backends.cuda.expressions import Functions, literal, type_of
from ndfuse._backends.cuda.prelude import PRELUDE
from ndfuse._backends.cuda.thread_mapping import Spread, ThreadMapping
from ndfuse._backends.cuda.tuning import WARP
from ndfuse._basics.dtypes import DType, bool_
from ndfuse._ir import kernel as ir
from ndfuse._ir.functions import ScalarFunction


def source(kernel: ir.Kernel, mapping: ThreadMapping, arguments: int) -> str:
    """Return the source of a kernel. `arguments` is the number of its arguments."""
    emitter = _Emitter(kernel, mapping)
    emitter.block(kernel.body, _Scope())
    head = (
        f'extern "C" __global__ void __launch_bounds__({mapping.threads}) '
        f"kernel(const Arguments<{arguments}> arguments) {{"
    )
    body = [*(f"  {line}" for line in emitter.declarations), *emitter.lines]
    return "\n".join([PRELUDE, *emitter.functions.definitions, "", head, *body, "}\n"])


class _Variable(NamedTuple):
    """A C++ variable. If `is_wide`, it is an array with an item for each lane."""

    name: str
    dtype: DType
    is_wide: bool = False

    def __str__(self) -> str:
        return f"{self.name}[l]" if self.is_wide else self.name


class _Scope(NamedTuple):
    """The state of the passes that enclose a statement.

    Attributes:
        bits: The bits of the thread index that those passes use.
        live: The condition that this thread is in bounds, or empty if it always is.
        wide: The loop that has several lanes per thread, if any. `lanes` says how many.
    """

    bits: int = 0
    live: str = ""
    wide: int | None = None
    lanes: int = 1

    @property
    def each(self) -> str:
        return f"LANES({self.lanes}) "

    @property
    def filled(self) -> str:
        """Return how many of its lanes have an element."""
        return f"({self.live} ? count{self.wide} : 0)" if self.live else f"count{self.wide}"


def _all(*conditions: str) -> str:
    return " && ".join(filter(None, conditions))


def _only_if(*conditions: str) -> str:
    return f"if ({_all(*conditions)}) " if any(conditions) else ""


def _size(size: ir.Size) -> str:
    return f"{size}LL" if isinstance(size, int) else f"arguments.at[{size.number}]"


class _Emitter:
    def __init__(self, kernel: ir.Kernel, mapping: ThreadMapping) -> None:
        self.spreads, self.threads = mapping.spreads, mapping.threads
        self.functions = Functions()
        self.lines: list[str] = []
        self.depth = 1
        self.results: dict[int, list[_Variable]] = {}
        self.names = 0
        loads = (x for x in ir.statements(kernel.body) if isinstance(x, ir.Load))
        self.read_at = {load.at.terms for load in loads}
        self.declarations = ["const u32 thread = threadIdx.x;", "u32 task = blockIdx.x;"]
        outermost = next((n for n, loop in enumerate(kernel.loops) if loop.tile), None)
        for n, loop in reversed(list(enumerate(kernel.loops))):
            start, stop = "0", _size(loop.extent)
            if loop.tile and loop.tiles:
                tiles = f"(u32){_size(loop.tiles)}"
                piece = "task;" if n == outermost else f"task % {tiles}; task /= {tiles};"
                self.declarations.append(f"const i64 piece{n} = {piece}")
                start = f"piece{n} * {_size(loop.tile)}"
                stop = f"min(start{n} + {_size(loop.tile)}, {stop})"
            self.declarations.append(f"const i64 start{n} = {start}, stop{n} = {stop};")

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.line(f"{head}{{")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def declare(self, declaration: str) -> None:
        if declaration not in self.declarations:
            self.declarations.append(declaration)

    def variable(self, dtype: DType, lanes: int = 1) -> _Variable:
        self.names += 1
        name = f"v{self.names}"
        self.line(f"{type_of(dtype)} {name}{f'[{lanes}]' if lanes > 1 else ''};")
        return _Variable(name, dtype, lanes > 1)

    def assigned(self, dtype: DType, value: str, lanes: int = 1) -> _Variable:
        variable = self.variable(dtype, lanes)
        self.lines[-1] += f" {f'LANES({lanes}) ' if lanes > 1 else ''}{variable} = {value};"
        return variable

    def offset(self, at: ir.Linear, across: int | None = None) -> str:
        """Return the index expression for lane `l` of the loop `across`, or for the first lane."""
        terms = [_size(at.constant)] if at.constant else []
        for loop, stride in at.terms:
            counter = f"i{loop}_" if loop >= 0 else f"piece{~loop}"
            counter = f"({counter} + l)" if loop == across else counter
            terms.append(counter if stride == 1 else f"{counter} * {_size(stride)}")
        return " + ".join(terms) or "0"

    def arguments(self, results: Sequence[int]) -> list[_Variable]:
        return [part for result in results for part in self.results[result]]

    def call(
        self, function: ScalarFunction, results: Sequence[_Variable], args: Sequence[_Variable]
    ) -> str:
        name, _ = self.functions.of(function, [arg.dtype for arg in args])
        return f"{name}({', '.join(map(str, (*results, *args)))});"

    def block(self, body: tuple[ir.Statement, ...], scope: _Scope) -> None:
        if self.overwrites_shared_reads(body, scope.bits):
            first = next(n for n, x in enumerate(body) if isinstance(x, ir.Store))
        else:
            first = -1
        for number, statement in enumerate(body):
            if number == first:
                self.line("__syncthreads();")
            self.statement(statement, scope)

    def overwrites_shared_reads(self, body: tuple[ir.Statement, ...], bits: int) -> bool:
        """Whether one thread may store here to an element that others have yet to read."""
        stores = (x for x in body if isinstance(x, ir.Store) and isinstance(x.pointer, ir.Argument))
        others = any(spread.bits & ~bits for spread in self.spreads)
        return others and any(store.at.terms in self.read_at for store in stores)

    def is_collective(self, body: tuple[ir.Statement, ...], bits: int) -> bool:
        """Whether threads synchronise within `body`, so that none may skip it."""
        return self.overwrites_shared_reads(body, bits) or any(
            (x.reductions and self.spreads[x.loop].threads > 1)
            or self.is_collective(x.body, bits | self.spreads[x.loop].bits)
            for x in body
            if isinstance(x, ir.Pass)
        )

    def statement(self, statement: ir.Statement, scope: _Scope) -> None:
        match statement:
            case ir.Scalar(result, dtype, argument):
                value = f"as<{type_of(dtype)}>({_size(argument)})"
                self.results[result] = [self.assigned(dtype, value)]
            case ir.Position(result, dtype, start, at):
                value = f"({type_of(dtype)})({_size(start)} + {self.offset(at, scope.wide)})"
                lanes = scope.lanes if scope.wide in dict(at.terms) else 1
                self.results[result] = [self.assigned(dtype, value, lanes)]
            case ir.IsFirst(result, loops):
                is_first = _all(*(f"i{loop}_ == start{loop}" for loop in loops))
                self.results[result] = [self.assigned(bool_, is_first)]
            case ir.Compute(result, function, numbers, _, dtypes):
                args = self.arguments(numbers)
                lanes = scope.lanes if any(arg.is_wide for arg in args) else 1
                self.results[result] = parts = [self.variable(dtype, lanes) for dtype in dtypes]
                self.lines[-1] += f" {scope.each * (lanes > 1)}{self.call(function, parts, args)}"
            case ir.Running(result, function, arg):
                total = self.results[result]
                update = self.call(function, total, [*total, *self.results[arg]])
                self.line(f"{scope.each * (scope.lanes > 1)}{update}")
            case ir.Load(result):
                self.results[result] = [self.load(statement, scope)]
            case ir.Store():
                self.store(statement, scope)
            case ir.Pass():
                self.nest(statement, scope)

    def row(self, access: ir.Load | ir.Store) -> str:
        """Return the register in which this thread keeps its element of a row buffer."""
        assert isinstance(access.pointer, ir.RowBuffer)
        ((loop, _),) = access.at.terms
        spread, name = self.spreads[loop], f"row{access.pointer.offset}"
        assert spread.turns
        self.declare(f"{type_of(access.dtype)} {name}[{spread.turns}][{spread.lanes}];")
        return f"{name}[turn{loop}][{'l' if spread.lanes > 1 else 0}]"

    def load(self, load: ir.Load, scope: _Scope) -> _Variable:
        if isinstance(load.pointer, ir.RowBuffer):
            return self.assigned(load.dtype, self.row(load), scope.lanes)
        type = type_of(load.dtype)
        moves = [] if load.indirect is None else self.results[load.indirect]
        base = " + ".join([f"(const {type}*){_size(load.pointer)}", *map(str, moves)])
        stride = 0 if scope.wide is None else load.at.stride(scope.wide)
        is_gathered = any(move.is_wide for move in moves)
        if stride == 1 and not is_gathered:
            found = self.variable(load.dtype, scope.lanes)
            start = f"{base} + {self.offset(load.at)}"
            self.lines[-1] += f" load({found.name}, {start}, {scope.filled});"
            return found
        lanes = scope.lanes if stride or is_gathered else 1
        exists = f"l < {scope.filled}" if lanes > 1 else scope.live
        value = f"({base})[{self.offset(load.at, scope.wide)}]"
        return self.assigned(
            load.dtype, f"{exists} ? {value} : ({type})0" if exists else value, lanes
        )

    def store(self, store: ir.Store, scope: _Scope) -> None:
        value = self.results[store.source][store.part]
        if isinstance(store.pointer, ir.RowBuffer):
            self.line(f"{scope.each * (scope.lanes > 1)}{self.row(store)} = {value};")
            return
        spare = (self.threads - 1) & ~scope.bits
        is_first = f"(thread & {spare}) == 0" if spare else ""
        base = f"({type_of(store.dtype)}*){_size(store.pointer)}"
        place = f"({base})[{self.offset(store.at, scope.wide)}]"
        if scope.wide is None:
            self.line(f"{_only_if(scope.live, is_first)}{place} = {value};")
        elif store.at.stride(scope.wide) == 1:
            value = value if value.is_wide else self.assigned(value.dtype, value.name, scope.lanes)
            start = f"{base} + {self.offset(store.at)}"
            self.line(f"{_only_if(is_first)}store({start}, {value.name}, {scope.filled});")
        else:
            self.line(f"{scope.each}{_only_if(f'l < {scope.filled}', is_first)}{place} = {value};")

    def nest(self, nest: ir.Pass, scope: _Scope) -> None:
        n, spread = nest.loop, self.spreads[nest.loop]
        states = [
            [
                self.assigned(dtype, literal(identity, dtype), scope.lanes)
                for identity, dtype in zip(
                    reduction.reducer.identity, reduction.reducer.dtypes, strict=True
                )
            ]
            for reduction in nest.reductions
        ]
        for x in (x for x in nest.body if isinstance(x, ir.Running)):
            first = literal(x.identity, x.dtype)
            self.results[x.result] = [self.assigned(x.dtype, first, scope.lanes)]
        inner = scope._replace(bits=scope.bits | spread.bits, live="")
        more = f"turn{n} < {spread.turns}" if spread.turns else f"base{n} < stop{n}"
        advance = f"++turn{n}, base{n} += {spread.step}"
        head = f"for (i64 turn{n} = 0, base{n} = start{n}; {more}; {advance}) "
        is_collective = self.is_collective(nest.body, inner.bits)
        # An idle thread skips the whole loop. A test of `live` inside it can crash NVRTC 13.5.
        guard = "" if is_collective else _only_if(scope.live)
        with self.braces(guard + "UNROLLED " * bool(spread.turns) + head):
            place = f"thread / {spread.spacing} % {spread.threads} * {spread.lanes}"
            self.line(f"const i64 i{n}_ = base{n}{f' + {place}' * (spread.threads > 1)};")
            is_inside = f"i{n}_ < stop{n}"
            if is_collective:
                inner = inner._replace(live=f"live{n}")
                self.line(f"const bool live{n} = {_all(scope.live, is_inside)};")
            else:
                self.line(f"if (!({is_inside})) break;")
            if spread.lanes > 1:
                inner = inner._replace(wide=n, lanes=spread.lanes)
                self.line(f"const int count{n} = (int)min(stop{n} - i{n}_, {spread.lanes}LL);")
            self.block(nest.body, inner)
            for reduction, state in zip(nest.reductions, states, strict=True):
                update = self.call(
                    reduction.function, state, [*state, *self.arguments(reduction.args)]
                )
                exists = f"l < {inner.filled}" if spread.lanes > 1 else inner.live
                self.line(f"{inner.each * (inner.lanes > 1)}{_only_if(exists)}{update}")
        for reduction, state in zip(nest.reductions, states, strict=True):
            self.results[reduction.result] = state
            if spread.threads > 1:
                with self.braces(scope.each * (scope.lanes > 1)):
                    self.merge(reduction.reducer.merge, state, spread)

    def merge(self, merge: ScalarFunction, state: list[_Variable], spread: Spread) -> None:
        """Merge the states of the threads that share a loop. All get the first thread's result."""
        in_warp, across_warps = spread.bits % WARP, spread.bits // WARP * WARP
        if in_warp:
            last = min(spread.threads * spread.spacing, WARP)
            with self.braces(f"UNROLLED for (int bit = {spread.spacing}; bit < {last}; bit *= 2) "):
                others = [self.assigned(x.dtype, f"from_thread({x}, thread ^ bit)") for x in state]
                self.line(self.call(merge, state, [*state, *others]))
        first = f"thread & ~{spread.bits}u"
        if not across_warps:
            for part in state:
                self.line(f"{part} = from_thread({part}, {first});")
            return
        slots = [f"shared{number}_{type_of(part.dtype)}" for number, part in enumerate(state)]
        pairs = list(zip(state, slots, strict=True))
        for part, slot in pairs:
            self.declare(f"__shared__ {type_of(part.dtype)} {slot}[{self.threads}];")
            self.line(f"{slot}[thread] = {part};")
        self.line("__syncthreads();")
        for part, slot in pairs:
            self.line(f"{part} = {slot}[{first}];")
        gap = max(spread.spacing, WARP)
        with self.braces(f"for (int other = {gap}; other <= {across_warps}; other += {gap}) "):
            others = [self.assigned(x.dtype, f"{slot}[({first}) + other]") for x, slot in pairs]
            self.line(self.call(merge, state, [*state, *others]))
        self.line("__syncthreads();")
