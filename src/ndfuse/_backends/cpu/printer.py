"""Printing a function of the loop IR as LLVM's `kernel(arguments, task, scratch)`.

Variables become SSA registers, with a phi wherever control flow joins. `instructions.py` prints the
expressions, and `access.py` picks the instructions for loads and stores.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Assembler, Register, type_of
from ndfuse._backends.cpu.instructions import evaluate
from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import bool_
from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr


def assembly(function: loops.Function, target: Target, name: str = "kernel") -> str:
    printer = _Printer(Assembler(target, function.avoids_branches))
    printer.block(function.body)
    if printer.has_streamed:
        # Streamed stores are not ordered with others, and the next reader may be another core.
        printer.out.line(printer.out.declared("void", "llvm.x86.sse.sfence"))
    return printer.out.module(f"void @{name}(ptr %arguments, i64 %task, ptr %scratch)")


class _Printer:
    def __init__(self, out: Assembler) -> None:
        self.out = out
        self.has_streamed = False
        # The register of each expression in scope, in the order in which they were printed.
        self._printed = {x: Register(f"%{x.detail}", x.dtype) for x in loops.PARAMETERS}
        self._variables: dict[Expr, Register] = {}
        # The block that each label leads to. A scope also has the variables that it changes, and
        # their values on each way out.
        self._blocks: dict[loops.Label, str] = {}
        self._ways_out: dict[loops.Label, tuple[list[Expr], list[list[tuple[Register, str]]]]] = {}

    def _value(self, value: Expr) -> Register:
        return self._printed.get(value) or evaluate(self.out, [value], self._printed)[0]

    def _pointer(self, value: Expr) -> str:
        return self._value(value).name

    def _lanes(self, width: int, active: loops.Active) -> Lanes:
        return Lanes(width, self._value(active) if isinstance(active, Expr) else active)

    @contextmanager
    def _scope(self, changed: list[Expr], carried: list[Register]) -> Iterator[None]:
        """Print an inner block. `carried` holds the `changed` variables before it, and after it."""
        known = len(self._printed)
        self._variables.update(zip(changed, carried, strict=True))
        yield
        carried[:] = [self._variables[x] for x in changed]
        while len(self._printed) > known:
            self._printed.popitem()

    def block(self, block: loops.Block) -> None:
        for statement in block:
            match statement:
                case loops.Let(values):
                    evaluate(self.out, values, self._printed)
                case loops.Declare(variable, value) | loops.Assign(variable, value):
                    self._variables[variable] = self._value(value)
                case loops.Read(result, variable):
                    self._printed[result] = self._variables[variable]
                case loops.Load():
                    self._printed.update(zip(statement.results, self._load(statement), strict=True))
                case loops.Store():
                    self._store(statement)
                case loops.If() | loops.For() | loops.While() | loops.Scope():
                    self._control(statement)
                case loops.Leave(label):
                    self._leave(label)
                    self.out.start(self.out.fresh("unreached"))
                case loops.Handler():
                    self._handler(statement)
                case loops.Check(condition, label):
                    self.out.unless(self._value(condition), self._blocks[label])
                case _:
                    self._other(statement)

    def _control(self, statement: loops.If | loops.For | loops.While | loops.Scope) -> None:
        inner = list(loops.walk([statement]))
        local = {x.variable for x in inner if isinstance(x, loops.Declare)}
        assigned = dict.fromkeys(x.variable for x in inner if isinstance(x, loops.Assign))
        changed = [variable for variable in assigned if variable not in local]
        carried = [self._variables[variable] for variable in changed]
        if isinstance(statement, loops.If):
            self._if(statement, changed, carried)
        elif isinstance(statement, loops.For):
            self._for(statement, changed, carried)
        elif isinstance(statement, loops.While):
            self._while(statement, changed, carried)
        else:
            self._labelled(statement, changed, carried)
        self._variables.update(zip(changed, carried, strict=True))

    def _labelled(self, scope: loops.Scope, changed: list[Expr], carried: list[Register]) -> None:
        self._blocks[scope.label] = after = self.out.fresh("left")
        _, ways = self._ways_out[scope.label] = changed, []
        with self._scope(changed, carried):
            self.block(scope.body)
            self._leave(scope.label)
        self.out.start(after)
        carried[:] = [self.out.phi(*sources) for sources in zip(*ways, strict=True)]

    def _leave(self, label: loops.Label) -> None:
        changed, ways = self._ways_out[label]
        ways.append([(self._variables[x], self.out.block) for x in changed])
        self.out.jump(self._blocks[label])

    def _handler(self, handler: loops.Handler) -> None:
        out = self.out
        self._blocks[handler.label], after = out.fresh("handler"), out.fresh("after")
        out.jump(after)
        out.start(self._blocks[handler.label])
        with self._scope([], []):
            self.block(handler.body)
        out.line("ret void")
        out.start(after)

    def _if(self, statement: loops.If, changed: list[Expr], carried: list[Register]) -> None:
        out, condition = self.out, self._value(statement.condition)
        if not statement.otherwise:
            with out.only_if(condition, carried, rare=statement.is_rare):  # noqa: SIM117
                with self._scope(changed, carried):
                    self.block(statement.body)
            return
        for is_taken in out.either(
            condition, carried, rare=statement.is_rare, unpredictable=statement.is_unpredictable
        ):
            with self._scope(changed, carried):
                self.block(statement.body if is_taken else statement.otherwise)

    def _for(self, loop: loops.For, changed: list[Expr], carried: list[Register]) -> None:
        out = self.out
        start, stop, step = map(self._value, (loop.start, loop.stop, loop.step))
        with (
            out.only_if(out.emit(f"icmp slt {start}, {stop.name}", bool_), carried)
            if loop.may_be_empty
            else nullcontext(),
            out.loop(start, stop, step, carried) as counter,
            self._scope(changed, carried),
        ):
            self._printed[loop.counter] = counter
            self.block(loop.body)

    def _while(self, loop: loops.While, changed: list[Expr], carried: list[Register]) -> None:
        """The test is printed before the loop and at its end, so an iteration takes one branch."""

        def test() -> Register:
            with self._scope(changed, carried):
                self.block(loop.test)
                condition = self._value(loop.condition)
            return condition

        out = self.out
        with (
            out.only_if(test(), carried, rare=loop.is_rare) if loop.may_be_empty else nullcontext(),
            out.repeat(carried) as again,
        ):
            with self._scope(changed, carried):
                self.block(loop.body)
            again.append(test())

    def _load(self, load: loops.Load) -> list[Register]:
        first, pointer = load.results[0], self._pointer(load.pointer)
        lanes = self._lanes(first.lanes, load.active)
        if load.pointer.lanes > 1:
            return [access.load_scattered(self.out, pointer, first.dtype, lanes)]
        if lanes == (1, None) and load.stride == 1:
            return [access.load_scalar(self.out, pointer, first.dtype)]
        return access.load_records(self.out, pointer, first.dtype, load.stride, load.fields, lanes)

    def _store(self, store: loops.Store) -> None:
        pointer, values = self._pointer(store.pointer), [self._value(x) for x in store.values]
        lanes = self._lanes(values[0].lanes, store.active)
        if store.pointer.lanes > 1:
            access.store_scattered(self.out, pointer, values[0], lanes)
        elif lanes == (1, None) and store.stride == 1:
            access.store_scalar(self.out, pointer, values[0])
        else:
            streams = None if store.streams is None else self._value(store.streams)
            self.has_streamed |= streams is not None
            fields = dict(zip(store.fields, values, strict=True))
            access.store_records(self.out, pointer, store.stride, fields, lanes, streams)

    def _other(self, statement: loops.Statement) -> None:
        out = self.out
        match statement:
            case loops.SplitLoad(result, split, first, second, active):
                self._printed[result] = access.load_either(
                    out,
                    self._value(split),
                    self._pointer(first),
                    self._pointer(second),
                    dtype=result.dtype,
                    lanes=self._lanes(result.lanes, active),
                )
            case loops.Transpose(to, stride, rows, dtype, active):
                pointers, lanes = [self._pointer(x) for x in rows], self._lanes(len(rows), active)
                access.transpose(out, dtype, pointers, lanes, self._pointer(to), stride)
            case loops.Copy():
                args = [self._value(x) for x in statement]
                out.line(out.declared("void", "llvm.memcpy.p0.p0.i64", *args, "i1 false"))
            case loops.Prefetch(pointer, start, nbytes):
                access.prefetch(out, self._pointer(pointer), start, nbytes)
            case loops.Call(function, arguments, answer):
                given = ", ".join([str(self._value(x)) for x in arguments])
                call = f"{self._pointer(function)}({given})"
                if answer is None:
                    out.line(f"call void {call}")
                else:
                    text = f"call {type_of(answer.dtype)} {call}"
                    self._printed[answer] = out.emit(text, answer.dtype)
