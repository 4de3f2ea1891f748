"""Writing a loop by hand: statements around the scalar language, printed as they are met.

Arithmetic is `_ir.scalar`'s, and an expression is a vector if anything in it is. Addresses are
int64 expressions that count bytes. The body of `for n in w.range(...)`, `with w.when(...)` or
`with w.repeating(...)` runs once in Python, and only a `Variable` carries a value out of it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ndfuse._backends.cpu import access
from ndfuse._backends.cpu.access import Lanes
from ndfuse._backends.cpu.assembly import Function, Register, suffix_of, vector
from ndfuse._backends.cpu.instructions import apply
from ndfuse._backends.cpu.target import Target
from ndfuse._basics.dtypes import DType, int32, int64
from ndfuse._ir.scalar import Expr, constant, convert

_UNROLLED = 4


def _expression(value: Expr | float, dtype: DType = int64) -> Expr:
    return value if isinstance(value, Expr) else constant(value, dtype)


class Variable:
    """Reading `value` gives what it holds at that line, whatever is assigned later."""

    def __init__(self, writer: Writer, place: int) -> None:
        self._writer, self._place = writer, place

    @property
    def value(self) -> Expr:
        return self._writer.named(self._writer.held[self._place])

    @value.setter
    def value(self, new: Expr | float) -> None:
        writer, old = self._writer, self._writer.held[self._place]
        register = writer.register(_expression(new, old.dtype))
        assert register.dtype == old.dtype, f"a variable of {old.dtype} was given {register.dtype}"
        writer.held[self._place] = writer.function.widen(register, old.lanes)


class Writer:
    """The code of one task.

    Attributes:
        task: Its number.
        scratch: The address of memory that belongs to the thread that runs it.
        held: What the variables in scope hold.
    """

    def __init__(self, target: Target) -> None:
        self.function = Function(target)
        self.vector_bytes = target.vector_bytes
        self.held: list[Register] = []
        self.argument_count = 0
        # Each expression is printed once for the block that first needs it, and those inside that.
        self._printed: ChainMap[Expr, Register] = ChainMap()
        self.task = self.named(Register("%task", int64))
        self.scratch = self.named(self.function.emit("ptrtoint ptr %scratch to i64", int64))

    def module(self) -> str:
        return self.function.module("void @kernel(ptr %arguments, i64 %task, ptr %scratch)")

    def named(self, register: Register) -> Expr:
        value = Expr("input", register.dtype)
        self._printed[value] = register
        return value

    def register(self, value: Expr) -> Register:
        """Print what has not been printed of an expression, and return where its result is."""
        if value not in self._printed:
            assert value.op != "input", "a value was used outside the block that made it"
            args = [self.register(arg) for arg in value.args]
            if value.op == "select" and all(arg.lanes == 1 for arg in args):
                # Left to itself, LLVM turns a choice that depends on a load into a branch.
                text = f"select {', '.join(map(str, args))}, !unpredictable !{{}}"
                self._printed[value] = self.function.emit(text, value.dtype)
            else:
                (self._printed[value],) = apply(
                    self.function, lambda *x: Expr(value.op, value.dtype, x, value.detail), args
                )
        return self._printed[value]

    def now(self, value: Expr) -> Expr:
        """Compute a value here, and not in the loop that first uses it."""
        self.register(value)
        return value

    def widened(self, value: Expr, lanes: int) -> Expr:
        """Return a vector, even of a value that all lanes share."""
        return self.named(self.function.widen(self.register(value), lanes))

    def number(self, value: float, dtype: DType = int64) -> Expr:
        return constant(value, dtype)

    def lane_numbers(self, dtype: DType, lanes: int) -> Expr:
        return self.named(vector(range(lanes), dtype))

    def arguments(self, count: int) -> list[Expr]:
        """Return the next words that the launch was given."""
        first, self.argument_count = self.argument_count, self.argument_count + count
        words = (
            access.advance(self.function, "%arguments", int64, first + n) for n in range(count)
        )
        return [self.named(access.load_scalar(self.function, word, int64)) for word in words]

    def variable(self, first: Expr | float, dtype: DType = int64, lanes: int = 1) -> Variable:
        register = self.register(_expression(first, dtype))
        self.held.append(self.function.widen(register, max(lanes, register.lanes)))
        return Variable(self, len(self.held) - 1)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        count, self._printed = len(self.held), self._printed.new_child()
        yield
        del self.held[count:]
        self._printed = self._printed.parents

    @contextmanager
    def when(self, condition: Expr, *, rare: bool = False) -> Iterator[None]:
        with self.function.only_if(self.register(condition), self.held, rare=rare), self._scope():
            yield

    def either(self, condition: Expr) -> Iterator[bool]:
        """Yield True for the code that runs if `condition` holds, and then False for the rest."""
        for holds in (True, False):
            with self.when(condition if holds else ~condition):
                yield holds

    @contextmanager
    def repeating(self, condition: Callable[[], Expr], *, rare: bool = False) -> Iterator[None]:
        """Run the body for as long as the condition holds, which may be never."""
        function = self.function
        with self.when(condition(), rare=rare):
            before = function.block
            body, latch, after = (function.fresh(name) for name in ("loop", "latch", "after"))
            function.jump(body)
            function.start(body)
            laters = [first._replace(name=function.fresh()) for first in self.held]
            self.held[:] = [
                function.phi((first, before), (later, latch))
                for first, later in zip(self.held, laters, strict=True)
            ]
            with self._scope():
                yield
                again = self.register(condition())
            function.jump(latch)
            function.start(latch)
            for later, last in zip(laters, self.held, strict=True):
                function.line(f"{later.name} = bitcast {last} to {last.type}")
            function.line(f"br {again}, label %{body}, label %{after}")
            function.start(after)

    def range(self, start: Expr | int, stop: Expr | int, step: Expr | int = 1) -> Iterator[Expr]:
        """Count upwards, as Python's `range` does."""
        counter, end = self.variable(start), self.now(_expression(stop))
        with self.repeating(lambda: counter.value < end):
            yield counter.value
            counter.value += step
        self.held.pop()

    def by_vectors(self, start: Expr | int, stop: Expr, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Yield a position and `lanes` for the whole vectors of a range, then 1 for the rest."""
        if lanes > 1:
            for position in self.range(start, stop - (lanes - 1), lanes):
                yield position, lanes
            start = stop - ((stop - start) & (lanes - 1))
        for position in self.range(start, stop):
            yield position, 1

    def unrolled(self, start: Expr | int, stop: Expr) -> Iterator[Expr]:
        """Do as `range` does, with a short body printed several times over."""
        for first, count in self.by_vectors(start, stop, _UNROLLED):
            yield from (first + n for n in range(count))

    def set_bits(self, word: Expr) -> Iterator[Expr]:
        """Yield the position of each bit that is set, from the lowest up."""
        left = self.variable(word)
        with self.repeating(lambda: left.value.ne(0)):
            register = self.register(left.value)
            yield self.named(self.function.call("llvm.cttz.i64", register, register, "i1 true"))
            left.value &= left.value - 1
        self.held.pop()

    def _pointer(self, address: Expr) -> str:
        return self.function.named(f"inttoptr {self.register(address)} to ptr")

    def _lanes(self, lanes: int, active: Expr | None) -> Lanes:
        return Lanes(lanes, None if active is None else self.register(convert(active, int32)))

    def load(
        self, address: Expr, dtype: DType = int64, lanes: int = 1, active: Expr | None = None
    ) -> Expr:
        """Load an element or a vector. Lanes past the first `active` are zero, and are not read."""
        if lanes == 1:
            return self.named(access.load_scalar(self.function, self._pointer(address), dtype))
        return self.load_fields(address, dtype, 1, lanes, active)[0]

    def load_fields(
        self, address: Expr, dtype: DType, count: int, lanes: int, active: Expr | None
    ) -> list[Expr]:
        """Load a vector of each field of records that have `count` of them."""
        pointer, used = self._pointer(address), self._lanes(lanes, active)
        fields = access.load_records(self.function, pointer, dtype, count, range(count), used)
        return list(map(self.named, fields))

    def store(self, address: Expr, value: Expr | int, lanes: int = 1) -> None:
        register = self.function.widen(self.register(_expression(value)), lanes)
        if lanes == 1:
            access.store_scalar(self.function, self._pointer(address), register)
        else:
            self.store_fields(address, [self.named(register)], None)

    def store_fields(self, address: Expr, fields: Sequence[Expr], active: Expr | None) -> None:
        """Store the first `active` records, or all, from a vector of each field."""
        values = dict(enumerate(map(self.register, fields)))
        used = self._lanes(values[0].lanes, active)
        access.store_records(self.function, self._pointer(address), len(values), values, used)

    def transpose(
        self, to: Expr, stride: int, rows: Sequence[Expr], dtype: DType, active: Expr | None = None
    ) -> None:
        """Load a square block from the addresses of its rows, and store its columns as vectors."""
        pointers, used = list(map(self._pointer, rows)), self._lanes(len(rows), active)
        step = stride // dtype.itemsize
        access.transpose(self.function, dtype, pointers, used, self._pointer(to), step)

    def store_selected(self, address: Expr, value: Expr, mask: Expr) -> None:
        """Store the lanes that a mask selects, side by side. Only AVX-512 does this quickly."""
        register = self.register(value)
        if register.lanes == 1:
            with self.when(mask):
                self.store(address, value)
            return
        # Some processors take a hundred cycles if one instruction both packs and stores.
        name = f"llvm.experimental.vector.compress.{suffix_of(register.dtype, register.lanes)}"
        args = (register, self.register(mask), f"{register.type} undef")
        packed = self.named(self.function.call(name, register, *args))
        self.store_fields(address, [packed], self.count_bits(self.as_bits(mask)))

    def copy(self, to: Expr, source: Expr, nbytes: Expr | int) -> None:
        """Copy between places that do not overlap. A short, fixed length needs no call."""
        ends = (f"ptr {self._pointer(address)}" for address in (to, source))
        args = [*ends, str(self.register(_expression(nbytes))), "i1 false"]
        self.function.line(self.function.declared("void", "llvm.memcpy.p0.p0.i64", *args))

    def prefetch(self, address: Expr) -> None:
        """Ask for a cache line, which need not exist."""
        access.prefetch(self.function, self._pointer(address), 0, 1)

    def as_bits(self, mask: Expr) -> Expr:
        return self.named(access.as_bits(self.function, self.register(mask)))

    def count_bits(self, word: Expr) -> Expr:
        register = self.register(word)
        return self.named(self.function.call("llvm.ctpop.i64", register, register))
