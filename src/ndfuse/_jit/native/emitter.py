"""Writing a region's code: checks and the exits behind them, memory, and launches of kernels.

A check that fails ends the region at the start of the current statement, which Python then runs. So
no check may follow an effect in the same statement.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ndfuse._backends import cpu
from ndfuse._backends.cpu import support
from ndfuse._backends.cpu.support import GIVEN, word
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import loops
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, constant, least
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.state import Job
from ndfuse._jit.evaluation.statements import Interpreter
from ndfuse._jit.evaluation.values import (
    Closure,
    Frame,
    Iteration,
    Key,
    Method,
    Partial,
    Place,
    Refusal,
)
from ndfuse._jit.native import integers, services
from ndfuse._jit.native.data import (
    FIRST_INPUT,
    Array,
    Axes,
    Memory,
    Mixed,
    Selected,
    Shape,
    Stored,
    dense_strides,
    graph_of,
)
from ndfuse._jit.native.integers import LONGEST, Condition, Size, expr
from ndfuse._jit.syntax.liveness import Live, read_apart


class TooLate(Refusal):
    """A check is needed after the statement has had an effect."""


class Call(NamedTuple):
    """One launch: what to run, its first loop's extent, its cost, and its own arguments."""

    kernel: services.Kernel
    extent: Size
    work: Size
    arguments: tuple[Size | Expr, ...]


def arrays_in(values: Iterable[Any]) -> list[Array]:
    return held_in(values, Array)


def held_in(values: Iterable[Any], wanted: type) -> list[Any]:
    """Return the objects of a class that some values hold, directly or in containers."""
    found, stack = [], list(values)
    while stack:
        kind = type(value := stack.pop())
        if kind is wanted:
            found.append(value)
        elif isinstance(value, list | tuple):
            stack += value
        elif isinstance(value, dict):
            stack += value.values()
        elif kind is Mixed:
            stack += value.options
        elif kind is Selected:
            stack += [value.packed] if value.packed else [value.values, value.mask]
        elif kind in (Partial, Method, Iteration, Closure):
            stack += [x for name, x in vars(value).items() if name != "globals"]
    return found


class Emitter(Interpreter):
    """
    Attributes:
        prologue: The code that reads the inputs, whose values are visible everywhere.
        services: What native code can ask Python to do, by number.
        escaping: The memory of the arrays that Python is given as the region ends.
        shared: That of the arrays that go into its containers and objects, or come out of them.
        has_effect: The current statement has changed something that Python can see.
        is_midway: A write that is made now is not the last step of its statement.
        has_long_loops: Some loop is not known to be short enough to unroll.
        has_scalar_loops: Some loop works on single numbers alone.
        has_element_loops: Some function goes through an array in the region's own code.
        spendings: Counts the places that take time which depends on sizes: kernels and loops.
        version: Counts the changes to arrays' elements. `written` has the memory of each.
        draws: Counts the places that draw random numbers.
        operations: How many operations on arrays the region saves Python.
        budget: The work that is left until the next pause.
        statement_started: When the statement began that Python would run again after an exit.
        keeper: What keeps Python's objects alive, if the region uses any.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.builder = Builder(cpu.vector_bytes())
        self.prologue = self.builder.block
        self.budget = self.builder.variable(tuning.FIRST_PAUSE)
        self.builder.block = self.statements = loops.Block()
        self.homes: dict[Any, int] = {}
        self.services: list[services.Service] = []
        self.kernels: dict[services.Kernel, int] = {}
        self.memories: list[Memory] = []
        self.escaping: list[Memory] = []
        self.shared: list[Memory] = []
        self.spent = constant(0, int64)
        self.has_effect = self.has_loops = self.has_long_loops = False
        self.has_scalar_loops = self.has_element_loops = self.is_midway = False
        self.spendings = self._views = self.version = self.operations = self.fixed_work = 0
        self.draws = 0
        self.written: list[Memory] = []
        self.handler: loops.Label | None = None
        self.known: set[Expr] = set()
        self._equalities: dict[Expr, set[Size]] = {}
        self.statement_started = 0
        self.keeper: Reading | None = None

    def exit_here(self) -> loops.Block:
        """Return the code that hands the present state to Python."""
        raise NotImplementedError

    def before_storing(self, array: Array) -> None:
        """Called before a pending array is given memory."""
        raise NotImplementedError

    def note_shape(self, shape: Shape) -> None:
        """Called for new arrays and reductions, whose sizes tell how much the region has to do."""
        raise NotImplementedError

    def given_word(self, text: str) -> Expr:
        """Return an integer that Python computes on entry, such as an address."""
        raise NotImplementedError

    def count_view(self) -> int:
        self._views += 1
        return self._views

    # Frames.

    def frames(self) -> Iterator[Frame]:
        frame: Frame | None = self.frame
        while frame:
            yield frame
            frame = frame.caller

    @property
    def resumable(self) -> Frame:
        """Return the innermost call that Python can take over."""
        return next(x for x in self.frames() if x.function or x is self.root)

    def is_live(self, key: Key, overrides: dict[Any, Live]) -> bool:
        if isinstance(key, Place):
            return True
        scope, name = key
        for frame in self.frames():
            if frame.own is scope:
                return name in overrides.get(frame, frame.live) or name in frame.source.captured
        return True

    def live_values(self, *, is_finished: bool = False) -> list[Any]:
        """Return all that may still be used, or if `is_finished`, used after this statement."""
        overrides, frame = {}, self.frame
        if is_finished and frame.statement and not hasattr(frame.statement, "body"):
            overrides[frame] = frame.source.live.after[frame.statement] & frame.live
        values = [x for key, x in self.variables.items() if self.is_live(key, overrides)]
        for x in self.frames():
            values += x.loops, x.result, () if is_finished and x is frame else x.stack
        return values

    def reread_values(self) -> list[Any]:
        """Return the values of the variables that several parts of this statement read."""
        frame = self.frame
        names = read_apart(frame.statement) if frame.statement else ()
        return [self.variables.get((frame.own, name)) for name in names]

    def move_to(self, position: int, live: Live, result: Any = None) -> None:
        """Say where Python would take over from here on. All that came before is complete."""
        frame = self.frame
        frame.position, frame.live, frame.result = position, live, result
        if frame is self.resumable:
            self.has_effect, self.handler = False, None
            self.statement_started = integers.now()

    # Checks.

    def check(self, condition: Condition) -> None:
        if condition is True or condition in self.known:
            return
        if condition is False:
            raise Refusal("raises an error, or makes a number that does not fit")
        self.leave_unless(condition)
        self.known.add(condition)

    def check_equal(self, a: Size, b: Size) -> None:
        self.check(condition := integers.equal(a, b))
        if isinstance(condition, Expr):
            self._equalities[condition] = {a, b}

    def are_equal(self, a: Size, b: Size) -> bool:
        """Whether the checks so far show it, as they do for the lengths of different inputs."""
        pairs = [pair for condition, pair in self._equalities.items() if condition in self.known]
        same = {a}
        while b not in same and (more := [x for x in pairs if len(x & same) == 1]):
            same.update(*more)
        return b in same

    def is_checked_early(self, slack: Size) -> bool:
        """Have the open loop check beforehand that an integer is never negative, if it can."""
        raise NotImplementedError

    def leave_unless(self, condition: Condition, *, has_raised: bool = False) -> None:
        """If Python `has_raised` an error by then, it will not run the statement again."""
        if self.has_effect and not has_raised:
            raise TooLate("needs a check after it has changed something")
        if self.handler is None:
            label, self.spent = loops.Label(), self.budget.value
            self.builder.add(loops.Handler(label, self.exit_here()))
            self.handler = label
        self.builder.add(loops.Check(integers.as_expr(condition), self.handler))

    def check_status(self) -> None:
        self.leave_unless(support.read(self.builder, support.STATUS).eq(0))

    @contextmanager
    def inside(self, block: loops.Block) -> Iterator[None]:
        """Write into an inner block. What is checked there is not known afterwards."""
        known, had_effect = self.known, self.has_effect
        self.known = set(known)
        try:
            with self.builder.inside(block):
                yield
        finally:
            self.known, self.handler, self.has_effect = known, None, had_effect

    def either(self, condition: Condition, *sides: Callable[[], object]) -> None:
        """Write the code of two alternatives, neither of which changes any variable."""
        if isinstance(condition, bool):
            sides[not condition]()
            return
        statement = loops.If(condition, [], [])
        for block, side in zip((statement.body, statement.otherwise), sides, strict=True):
            with self.inside(block):
                side()
        self.builder.add(statement)

    # Effects.

    def note_effect(self, key: Key | None) -> None:
        frame = self.resumable
        if not isinstance(key, Place):
            younger = self.frame.scope if key and key[0] is not frame.own else None
            while younger and key and younger is not key[0] and younger is not frame.own:
                younger = younger.parent
            if key and younger is key[0]:
                return
        if self.frame is not frame:
            raise Refusal("changes something in the middle of its caller's statement")
        self.has_effect = True

    def note_store(self, memory: Memory) -> None:
        """Called after a store. A call that Python would make again may change only its own."""
        memory.is_written = True
        self.version += 1
        self.written.append(memory)
        frame = self.resumable
        if self.frame is frame:
            self.has_effect = True
            return
        callee = next(x for x in self.frames() if x.caller is frame)
        self.require_younger(memory, callee.started)

    def require_younger(self, memory: Memory, moment: int) -> None:
        for origin in memory.origins():
            origin.only_after = max(origin.only_after, moment)
            if origin.is_input or origin.born < moment:
                raise Refusal("changes an array in the middle of its caller's statement")

    # Asking for things.

    def service(self, function: services.Service) -> int:
        self.services.append(function)
        return len(self.services) - 1

    def give(self, values: Iterable[Size | Expr], first: int = GIVEN) -> None:
        for number, value in enumerate(values, first):
            if number >= support.PARTIALS:
                raise Refusal("has too many operands")
            self.builder.store(word(number), value if isinstance(value, Expr) else expr(value))

    def ask(self, function: services.Service, values: Iterable[Size | Expr], work: Size) -> None:
        """Have Python call a function with the workspace."""
        self.give(values)
        support.call(self.builder, support.ATTEND, self.service(function))
        self.check_status()
        self.spend(work)

    def spend(self, work: Size) -> None:
        self.spendings += 1
        if isinstance(work, int):
            self.fixed_work += work // tuning.COST_PER_WORK
        else:
            self.budget.value -= expr(work) >> tuning.COST_PER_WORK.bit_length() - 1

    def launch(self, call: Call) -> None:
        if call.kernel not in self.kernels:
            self.kernels[call.kernel] = len(self.kernels)
        self.give([call.extent])
        self.give(call.arguments, GIVEN + 3)
        descriptor = support.descriptor_at(self.builder, self.kernels[call.kernel])
        support.call(self.builder, support.LAUNCH, expr(call.work), descriptor)
        self.check_status()
        self.spend(call.work)

    def slots_in_use(self, also: Iterable[Any] = ()) -> Expr:
        arrays = graph_of(arrays_in([*self.live_values(), *also]), with_bases=True)
        mask = constant(0, int64)
        for owner in dict.fromkeys(x.stored.owner for x in arrays if x.stored):
            if not isinstance(owner, int):
                is_slot = integers.high(owner) < FIRST_INPUT
                mask |= constant(1, int64) << (expr(owner) if is_slot else least(expr(owner), 63))
        return mask

    def allocate(self, dtype: DType, shape: Shape, order: Axes, also: Iterable[Any] = ()) -> Array:
        """Return a new array. Its memory is none that is in use, or that `also` refers to."""
        b, is_plain = self.builder, list(order) == sorted(order)
        as_object = support.AS_OBJECT + dtype.num if is_plain else support.RETURNED
        memory = Memory(escapes=constant(support.PRIVATE, int64), as_object=as_object)
        assert memory.escapes is not None
        request = self.service(services.Allocation(dtype, order))
        if len(shape) >= support.LAYOUT_WORDS:
            raise Refusal("makes an array with too many axes")
        self.give([memory.escapes, integers.product(shape) * dtype.itemsize, request, *shape])
        support.call(b, support.TAKE, self.slots_in_use(also), b.number(1 + len(shape)))
        return self.in_chosen_slot(memory, dtype, shape, order)

    def in_chosen_slot(self, memory: Memory, dtype: DType, shape: Shape, order: Axes) -> Array:
        b = self.builder
        self.check_status()
        slot = support.read(b, support.CHOSEN)
        owner = integers.unknown(slot, 0, support.SLOTS - 1)
        base = integers.unknown(support.read(b, slot + support.ADDRESSES), 0, LONGEST << 16)
        array = Array(
            dtype, shape, order, Stored(memory, owner, base, 0, 1, dense_strides(shape, order))
        )
        self.frame.stack.append(array)
        return array
