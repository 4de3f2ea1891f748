"""Writing a function of the loop IR in ordinary Python.

The body of `for n in b.range(...)`, `with b.when(...)` or `with b.repeating(...)` runs once in
Python, and only a `Variable` carries a value out of it. Python's `break` and `return` may not leave
such a loop. Wherever a pointer is needed, an int64 address in bytes serves too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ndfuse._basics.dtypes import DType, int32, int64
from ndfuse._ir import loops, vectors
from ndfuse._ir.loops import Active
from ndfuse._ir.scalar import Expr, constant, convert, select
from ndfuse._ir.vectors import as_expression, as_pointer, widen

_UNROLLED = 4
_LEFT_EARLY = "a builder's loop was left by break or return, which cannot be compiled"


def _definition(dtype: DType, lanes: int = 1) -> Expr:
    return Expr("input", dtype, (), None, lanes)


def _active(count: Active) -> Active:
    return convert(count, int32) if isinstance(count, Expr) else count


class Variable:
    """Reading `value` gives what it holds at that line, whatever is assigned later."""

    def __init__(self, builder: Builder, first: Expr) -> None:
        self._builder = builder
        self._variable = Expr("variable", first.dtype, (), None, first.lanes)
        builder.add(loops.Declare(self._variable, first))

    @property
    def value(self) -> Expr:
        result = _definition(self._variable.dtype, self._variable.lanes)
        self._builder.add(loops.Read(result, self._variable))
        return result

    @value.setter
    def value(self, new: Expr | float) -> None:
        value = widen(as_expression(new, self._variable.dtype), self._variable.lanes)
        self._builder.add(loops.Assign(self._variable, value))


class Builder:
    """Collects the statements of one task.

    Attributes:
        vector_bytes: The size of the target's vector registers.
        task: The task's number.
        block: The block that statements are being added to.
        scratch: The address of memory that belongs to the thread that runs it.
        argument_count: How many of the launch's arguments `arguments` has given out.
    """

    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.task = loops.TASK
        self.scratch = vectors.as_address(loops.SCRATCH)
        self.argument_count = 0
        self.body: loops.Block = []
        self.block = self.body

    def finish(self, *, avoids_branches: bool = False) -> loops.Function:
        assert self.block is self.body, _LEFT_EARLY
        return loops.Function(self.body, avoids_branches)

    def add(self, statement: loops.Statement) -> None:
        self.block.append(statement)

    def now(self, value: Expr) -> Expr:
        """Compute a value here, and not in the loop that first uses it."""
        self.block.append(loops.Let((value,)))
        return value

    def all_now(self, values: Expr | Sequence[Expr]) -> list[Expr]:
        """Do as `now` does, for the one or more results of a scalar function."""
        found = [values] if isinstance(values, Expr) else list(values)
        self.block.append(loops.Let(tuple(found)))
        return found

    def number(self, value: float, dtype: DType = int64) -> Expr:
        return constant(value, dtype)

    def arguments(self, count: int, dtype: DType = int64) -> list[Expr]:
        """Return the next arguments that the launch was given."""
        first, self.argument_count = self.argument_count, self.argument_count + count
        return [vectors.argument(first + n, dtype) for n in range(count)]

    def variable(self, first: Expr | float, dtype: DType = int64, lanes: int = 1) -> Variable:
        value = as_expression(first, dtype)
        return Variable(self, widen(value, max(lanes, value.lanes)))

    @contextmanager
    def inside(self, block: loops.Block) -> Iterator[None]:
        """Add statements to the end of another block."""
        outer, self.block = self.block, block
        try:
            yield
        except Exception:
            self.block = outer
            raise
        assert self.block is block, _LEFT_EARLY
        self.block = outer

    @contextmanager
    def when(self, condition: Expr, *, rare: bool = False) -> Iterator[None]:
        self.add(statement := loops.If(condition, [], [], rare))
        with self.inside(statement.body):
            yield

    def either(self, condition: Expr) -> Iterator[bool]:
        """Yield True for the code that runs if `condition` holds, and then False for the rest."""
        self.add(statement := loops.If(condition, [], []))
        for block in (statement.body, statement.otherwise):
            with self.inside(block):
                yield block is statement.body

    @contextmanager
    def repeating(
        self, condition: Callable[[], Expr], *, rare: bool = False, may_be_empty: bool = True
    ) -> Iterator[None]:
        """Run the body for as long as the condition holds."""
        test: loops.Block = []
        with self.inside(test):
            statement = loops.While(test, condition(), [], may_be_empty, rare)
        self.add(statement)
        with self.inside(statement.body):
            yield

    def range(
        self,
        start: Expr | int,
        stop: Expr | int,
        step: Expr | int = 1,
        *,
        may_be_empty: bool = True,
    ) -> Iterator[Expr]:
        """Count upwards, as Python's `range` does."""
        assert isinstance(step, Expr) or step > 0, "a loop counts upwards"
        first, end, stride = map(as_expression, (start, stop, step))
        self.add(statement := loops.For(_definition(int64), first, end, stride, [], may_be_empty))
        with self.inside(statement.body):
            yield statement.counter

    def nonempty_range(
        self, start: Expr | int, stop: Expr | int, step: Expr | int = 1
    ) -> Iterator[Expr]:
        """Do as `range` does, with no test first: the caller knows that `start < stop`."""
        return self.range(start, stop, step, may_be_empty=False)

    def by_vectors(self, start: Expr | int, stop: Expr, lanes: int) -> Iterator[tuple[Expr, int]]:
        """Yield a position and `lanes` for the whole vectors of a range, then 1 for the rest."""
        assert lanes.bit_count() == 1, "lanes must be a power of two"
        if lanes > 1:
            for position in self.range(start, stop - (lanes - 1), lanes):
                yield position, lanes
            start = select(stop > start, stop - ((stop - start) & (lanes - 1)), stop)
        for position in self.range(start, stop):
            yield position, 1

    def unrolled(self, start: Expr | int, stop: Expr) -> Iterator[Expr]:
        """Do as `range` does, with a short body repeated several times in each iteration."""
        for first, count in self.by_vectors(start, stop, _UNROLLED):
            yield from (first + n for n in range(count))

    def set_bits(self, bits: Expr) -> Iterator[Expr]:
        """Yield the position of each bit that is set, from the lowest up."""
        left = self.variable(bits)
        with self.repeating(lambda: left.value.ne(0)):
            yield self.now(vectors.trailing_zeros(left.value))
            left.value &= left.value - 1

    def load(
        self, address: Expr, dtype: DType = int64, lanes: int = 1, active: Active = None
    ) -> Expr:
        """Load an element or a vector. A vector's lanes past `active` are zero, and not read."""
        return self.load_fields(address, dtype, 1, lanes, None if lanes == 1 else active)[0]

    def load_fields(
        self,
        address: Expr,
        dtype: DType,
        stride: int,
        lanes: int,
        active: Active,
        fields: Sequence[int] = (),
    ) -> list[Expr]:
        """Load a vector of each field, or of the given ones, of records `stride` elements apart."""
        fields = fields or range(stride)
        results = [_definition(dtype, lanes) for _ in fields]
        self.add(loops.Load(results, as_pointer(address), stride, fields, _active(active)))
        return results

    def load_split(
        self, split: Expr, first: Expr, second: Expr, dtype: DType, lanes: int, active: Active
    ) -> Expr:
        """Load the lanes before `split` from one pointer, and the rest from the other."""
        result = _definition(dtype, lanes)
        self.add(loops.SplitLoad(result, split, first, second, _active(active)))
        return result

    def store(
        self, address: Expr, value: Expr | int, lanes: int = 1, active: Active = None
    ) -> None:
        self.store_fields(address, [widen(as_expression(value), lanes)], active)

    def store_fields(self, address: Expr, values: Sequence[Expr], active: Active) -> None:
        """Store the first `active` records, or all, from a vector of each field."""
        count = len(values)
        self.add(loops.Store(values, as_pointer(address), count, range(count), _active(active)))

    def store_selected(self, address: Expr, value: Expr, mask: Expr) -> None:
        """Store the lanes that a mask selects, side by side. Only AVX-512 does this quickly."""
        if value.lanes == 1:
            with self.when(mask):
                self.store(address, value)
            return
        # Some processors take a hundred cycles if one instruction both packs and stores.
        count = vectors.count_bits(vectors.as_bits(mask))
        self.store_fields(address, [vectors.compress(value, mask)], count)

    def transpose(
        self, to: Expr, stride: int, rows: Sequence[Expr], dtype: DType, active: Active = None
    ) -> None:
        """Load a square block from its rows' addresses. Store its columns `stride` bytes apart."""
        pointers, step = [as_pointer(row) for row in rows], stride // dtype.itemsize
        self.add(loops.Transpose(as_pointer(to), step, pointers, dtype, _active(active)))

    def copy(self, to: Expr, source: Expr, nbytes: Expr | int) -> None:
        """Copy between places that do not overlap. A short, fixed length needs no call."""
        self.add(loops.Copy(as_pointer(to), as_pointer(source), as_expression(nbytes)))

    def prefetch(self, address: Expr, start: int = 0, nbytes: int = 1) -> None:
        """Ask for the cache lines of `nbytes`, from `start` bytes past an address."""
        self.add(loops.Prefetch(as_pointer(address), start, nbytes))

    def call(self, function: Expr, *arguments: Expr) -> None:
        self.add(loops.Call(as_pointer(function), arguments))

    def result_of(self, dtype: DType, function: Expr, *arguments: Expr) -> Expr:
        """Call a function that returns a number."""
        self.add(loops.Call(as_pointer(function), arguments, result := _definition(dtype)))
        return result
