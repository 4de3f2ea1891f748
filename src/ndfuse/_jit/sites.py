"""The places where regions start, and the running of a function that has some.

A `Program` is one function under `nd.jit`, or one that it calls from Python. Each of its statements
has a `Site`, which keeps the regions that start there. A `Call` is one run of its shell.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from math import inf, prod
from operator import itemgetter
from threading import get_ident
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import TracingError
from ndfuse._basics.quiet import error_state, quiet_states, wants_errors
from ndfuse._basics.watch import collecting, tracing
from ndfuse._jit.compiling import InPython, region_for
from ndfuse._jit.evaluation.outcome import DECLINED, Outcome, Region
from ndfuse._jit.evaluation.state import Job, Lessons, contents
from ndfuse._jit.evaluation.values import UNBOUND, UNCHANGED, Observed
from ndfuse._jit.native.integers import now
from ndfuse._jit.syntax.finding import is_library
from ndfuse._jit.syntax.names import Names
from ndfuse._jit.syntax.shell import binder_of, shell_of
from ndfuse._jit.syntax.source import AT, POSITIONS, RETURN, Source, source_of

_TRIVIAL = (ast.Pass, ast.Break, ast.Continue, ast.Raise)


def is_observed() -> bool:
    """Whether something on this thread has to see each operation, so that Python must run it."""
    if settings.mode == "eager" or (error_state() not in quiet_states and wants_errors()):
        return True
    if not settings.is_watched:
        return False
    collector = collecting.get()
    return bool(settings.check_finite or tracing.get() or (collector and collector.is_active))


class Project:
    """One function under `nd.jit`, with the functions that it calls.

    Attributes:
        regions: How many have been compiled. `runs` counts how often one has been entered.
        gain: The work that they have done, less what entering them has cost.
    """

    # Whether the functions that Python calls from a shell get regions in the same way.
    follows_calls = True
    is_observed = staticmethod(is_observed)

    def __init__(self, home: str, is_strict: bool) -> None:
        self.lessons = Lessons(home, is_strict)
        self.programs: dict[tuple[int, int], tuple[Any, Program | None]] = {}
        self.regions = self.runs = self.gain = 0

    def patience(self, site: Site, cells: Sequence[CellType]) -> int | None:
        """Return how many more visits a site should wait before it compiles, or None for ever."""
        return 0

    def allowance(self, site: Site) -> float:
        """Return how much translating a site's program may do in all, counted by `integers.now`."""
        return inf

    def region_for(self, job: Job) -> Region:
        return region_for(job)

    @staticmethod
    def mend() -> None:
        """Prepare the exception that a shell has caught, before the function's own code sees it."""

    def program(self, function: FunctionType, *, is_root: bool = False) -> Program | None:
        key = id(function.__code__), id(function.__globals__)
        if (entry := self.programs.get(key)) is None:
            is_own = is_root or not is_library(
                function.__globals__.get("__name__"), self.lessons.home
            )
            source = source_of(function) if is_own else None
            if len(self.programs) >= tuning.SOURCE_CACHE_ENTRIES:
                self.programs.clear()
            kept = function.__code__, function.__globals__
            program = Program(self, source, *kept, kept[0].co_freevars, is_root) if source else None
            entry = self.programs[key] = kept, program
        return entry[1]


class Site:
    """The regions that start at one statement, the one that was used last first.

    Attributes:
        misses: How many visits have found none that suits, since the last was compiled.
    """

    def __init__(self, program: Program, statement: ast.stmt, is_rest: bool) -> None:
        self.program, self.statement, self.is_rest = program, statement, is_rest
        self.variants: list[Region] = []
        self._project = program.project
        self._history: dict[str, set[Any]] = {}
        self.visits = self.misses = 0
        self._compilations = self._refusals = self._slight = self._wait = 0
        self.is_optional, self._is_hopeful = not is_rest, True

    def compile(self, cells: Sequence[CellType]) -> Region | None:
        if (
            self._compilations
            >= tuning.FREE_COMPILATIONS + self.visits // tuning.RUNS_PER_COMPILATION
        ):
            return None
        if (allowed := self._project.allowance(self) - self.program.spent) <= 0:
            return None
        program, lessons, start = self.program, self._project.lessons, now()
        names = program.names, program.shared
        job = Job(
            program.source,
            program.globals,
            self.statement,
            *names,
            cells,
            lessons,
            self.is_rest,
            self._history,
            start + allowed,
        )
        region = self._project.region_for(job)
        program.spent += now() - start
        if isinstance(region, InPython) and region.refusal and lessons.is_strict:
            filename, line = region.refusal.place or (
                program.source.filename,
                self.statement.lineno,
            )
            raise TracingError(
                f"nd.jit: line {line} of {filename} cannot be compiled, because it {region.refusal}"
            )
        self._compilations, self.misses = self._compilations + 1, 0
        self._project.regions += not isinstance(region, InPython)
        self.variants = [region, *self.variants[: tuning.REGION_VARIANTS - 1]]
        return region

    def run(self, cells: Sequence[CellType]) -> Outcome:
        self.visits += 1
        self._project.gain -= tuning.MISS_WORK
        if self._slight >= tuning.SLIGHT_RUNS and self._is_skipped():
            return DECLINED
        outcome = None
        for region in (variants := self.variants):
            if (outcome := region.run(cells)) is not None:
                if region is not variants[0]:
                    self.variants = [region, *(x for x in variants if x is not region)]
                break
        else:
            if self._waits(cells):
                return DECLINED
            try:
                if (found := self.compile(cells)) is None:
                    return DECLINED
            except Observed:
                return _OBSERVED
            outcome = (region := found).run(cells)
        if outcome is None or outcome is DECLINED:
            self._note_refusal(region)
            return DECLINED
        self._refusals = 0
        self._slight = self._slight + 1 if region.gain < 0 and self.is_optional else 0
        self._project.runs += not self._slight
        self._project.gain += region.gain + tuning.MISS_WORK
        if region.gives_up:
            self._give_up(region)
        return outcome

    @property
    def is_waiting(self) -> bool:
        return self._is_hopeful and self._wait > 0

    def _waits(self, cells: Sequence[CellType]) -> bool:
        """A site that has nothing to gain asks again ever more rarely."""
        self.misses += 1
        if not self._wait:
            patience = self._project.patience(self, cells)
            self._is_hopeful = patience is not None
            self._wait = self.misses if patience is None else patience
            if not self._wait:
                return False
        self._wait -= 1
        if self._is_hopeful:
            self._project.runs += 1
        elif not self.variants:
            self._refusals += 1
            is_idle = self._refusals >= tuning.REFUSALS_UNTIL_IDLE
            self.program.idle[self.program.source.start[self.statement]] = is_idle
        return True

    def _is_skipped(self) -> bool:
        """Try a region that has done too little ever more rarely, in case its loops grow."""
        if self._slight.bit_count() == 1:
            is_idle = self._slight >= tuning.SLIGHT_VISITS
            self.program.idle[self.program.source.start[self.statement]] |= is_idle
            self._slight = tuning.SLIGHT_RUNS if is_idle else self._slight
            return False
        self._slight += 1
        return True

    def _note_refusal(self, region: Region) -> None:
        if isinstance(region, InPython) and not self.is_rest:
            self._refusals += 1
            has_region = not all(isinstance(x, InPython) for x in self.variants)
            is_idle = self._refusals >= tuning.REFUSALS_UNTIL_IDLE and not has_region
            for statement in region.statements[not is_idle :]:
                self.program.idle[self.program.source.start[statement]] = True

    def _give_up(self, region: Region) -> None:
        """If it leaves at a branch that is already Python's, blame what holds that branch."""
        in_python, left = self._project.lessons.in_python, region.gives_up
        holders = (x for x in region.statements if left[-1] in ast.walk(x))
        blamed = (*left, *holders, self.statement)
        if statement := next((x for x in blamed if x not in in_python), None):
            in_python[statement] = "kept having to be handed back to Python"
        self.variants = [x for x in self.variants if x is not region]


_OBSERVED = Outcome(0)
FROM_THE_START = Outcome(POSITIONS + AT)


class Program:
    """
    Attributes:
        names: The variables in the order of their cells: parameters, shared ones, and the rest.
        idle: By position, whether to stop asking for a region there. One place after a loop's own
            says that its body has none at all. Places past the last position stand for calls.
        spent: How much translating its sites have done.
        depths: For each thread, how many runs of the shell are under way.
    """

    def __init__(
        self,
        project: Project,
        source: Source,
        code: CodeType,
        namespace: dict[str, Any],
        free: Sequence[str],
        is_root: bool,
    ) -> None:
        self.project, self.source = project, source
        self.code, self.globals = code, namespace
        self._free, parameters = list(free), source.parameters
        captured = sorted(source.captured - {*parameters})
        self.names = [*parameters, *free, *captured, *sorted(source.own - {*parameters, *captured})]
        self.numbers = {name: n for n, name in enumerate(self.names)}
        self.shared = frozenset((*free, *source.captured))
        self.statements = {position: x for x, position in source.start.items()}
        self.sites: dict[tuple[int, bool], Site] = {}
        self.idle = [False] * source.size
        self.barren: dict[int, tuple[int, int]] = {}
        self.depths: dict[int, int] = {}
        self._wake()
        self._entry = self.site(POSITIONS)
        self._entry.is_optional = not is_root
        self._captured = len(captured)
        is_simple = len(parameters) == self.code.co_argcount
        self._count = len(parameters) if is_simple else -1
        self._shell: CodeType | None = None
        self._binder: CodeType | None = None
        self._calls = self._skipped = self.spent = 0
        self._kinds: tuple[type, ...] = ()
        places = {name: n for n, name in enumerate(sorted([*self.names, ".at"]))}
        self.ordered = itemgetter(*(places[name] for name in (*self.names, ".at", ".at")))

    def _wake(self) -> None:
        self.idle[:] = [False] * len(self.idle)
        self.barren.clear()
        for position, statement in self.statements.items():
            self.idle[position] = isinstance(statement, _TRIVIAL) and position > POSITIONS

    def site(self, position: int, is_rest: bool = False) -> Site:
        if (site := self.sites.get((position, is_rest))) is None:
            site = self.sites[position, is_rest] = Site(self, self.statements[position], is_rest)
        return site

    def is_barren(self, position: int) -> bool:
        """Count one more run of a loop's body or of the function. Has no region run for long?"""
        runs, count = self.barren.get(position, (-1, 0))
        count = count + 1 if runs == self.project.runs else 0
        self.barren[position] = self.project.runs, count
        self.idle[position] = count >= tuning.BARREN_RUNS
        return self.idle[position]

    def is_spent(self) -> bool:
        """Whether to call the function as it is. It is looked at again ever more rarely."""
        if not self.idle[0]:
            return False
        self._skipped += 1
        return bool(self._skipped & (self._skipped - 1))

    def cells_for(self, function: FunctionType, args: Any, keywords: Any) -> tuple[CellType, ...]:
        """Return the cells that a call starts with. Empty private variables have none."""
        if keywords or len(args) != self._count:
            self._binder = self._binder or binder_of(self.source, self.code)
            binder = FunctionType(self._binder, self.globals, None, function.__defaults__)
            binder.__kwdefaults__ = function.__kwdefaults__
            args = binder(*args, **keywords)
        if self._captured:
            return (
                *map(CellType, args),
                *(function.__closure__ or ()),
                *(CellType() for _ in range(self._captured)),
            )
        return (*map(CellType, args), *(function.__closure__ or ()))

    def call(self, function: FunctionType, caller: Call | None, args: Any, keywords: Any) -> Any:
        is_usual = settings.mode != "eager" and not settings.is_watched
        if not (is_usual and error_state() in quiet_states) and is_observed():
            return function(*args, **keywords)
        if keywords or len(args) != self._count or self._captured or function.__closure__:
            cells = self.cells_for(function, args, keywords)
        else:
            cells = tuple(map(CellType, args))
        outcome = DECLINED if self.idle[POSITIONS] else self._entry.run(cells)
        if outcome.position == RETURN and outcome.error is None:
            return outcome.value
        if outcome is DECLINED and self._wakes_for(args):
            outcome = self._entry.run(cells)
        if outcome is _OBSERVED or (outcome is DECLINED and self.is_barren(0)):
            return function(*args, **keywords)
        outcome = FROM_THE_START if outcome is DECLINED else outcome
        return self.resume(function.__closure__, Call(self, caller, cells, outcome))

    def called(self, function: FunctionType, caller: Call, /, *args: Any, **keywords: Any) -> Any:
        return self.call(function, caller, args, keywords)

    def _wakes_for(self, args: Any) -> bool:
        """Look for regions again if the arguments are new, and otherwise ever more rarely.

        Return whether the first statement has not been asked for one in this call.
        """
        self._calls += 1
        kinds, was_idle = tuple(map(type, args)), self.idle[POSITIONS]
        is_due = self._calls > 1 and (kinds != self._kinds or self._calls.bit_count() == 1)
        self._kinds = kinds
        if is_due:
            self._wake()
        return is_due and was_idle

    def shell(self) -> CodeType:
        if self._shell is None:
            libraries = None
            if self.project.follows_calls:
                names = Names(self.source.body).read - {*self.names}
                found = {x: self.globals.get(x, vars(builtins).get(x)) for x in names}
                libraries = {x for x, y in found.items() if self._is_library(y)}
            code, size = shell_of(self.source, self.code, self.names, self._free, libraries)
            self.idle += [False] * (size - len(self.idle))
            self._shell = code
        return self._shell

    def resume(self, closure: tuple[CellType, ...] | None, call: Call) -> Any:
        shell = FunctionType(self.shell(), self.globals, None, None, closure)
        self.project.gain -= tuning.SHELL_WORK
        depth = self.depths.get(thread := get_ident(), 0)
        try:
            self.depths[thread] = depth + 1
            return shell(call)
        finally:
            self.depths[thread] = depth
            if not depth:
                del self.depths[thread]

    def is_deep(self) -> bool:
        return self.depths.get(get_ident(), 0) >= tuning.DEEPEST_RECURSION

    def _is_library(self, value: Any) -> bool:
        module = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
        return isinstance(module, str) and is_library(module, self.project.lessons.home)


def _call_method(kind: type) -> Any:
    for base in kind.__mro__:
        if "__call__" in (members := vars(base)):
            return members["__call__"]
    return None


def _call_partial(given: Any, inner: Any, /, *args: Any, **keywords: Any) -> Any:
    """Read a partial's keywords only now, since evaluating the arguments may change them."""
    return inner(*given.args, *args, **given.keywords | keywords)


def _call_object(bound: MethodType, inner: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call `inner` for an object, unless evaluating the arguments has changed its `__call__`."""
    owner: Any = bound.__self__
    return (inner if _call_method(type(owner)) is bound.__func__ else owner)(*args, **keywords)


def remaining(description: tuple[Any, ...], done: int) -> Iterator[Any]:
    """Return the items that a loop has left."""
    kind, *parts = description
    if kind == "zip":
        return zip(*(remaining(x, done) for x in parts), strict=False)
    if kind == "product":
        first, *others = (range(*x[1:]) for x in parts)
        rows, skipped = divmod(done, prod(map(len, others)) or 1)
        return islice(((x, *y) for x in first[rows:] for y in product(*others)), skipped, None)
    if kind == "enumerate":
        return enumerate(remaining(parts[1], done), parts[0] + done)
    if kind in ("items", "list"):
        (items := iter(parts[0])).__setstate__(done + sum(parts[1:]))
        return items  # type: ignore[no-any-return]
    return iter((range(*parts) if kind == "range" else parts[0])[done:])


class Call:
    """What one run of a shell calls on. `rests` holds the loops that a region left under way."""

    __slots__ = ("_at", "_callee", "_caller", "_outcome", "_program", "_value", "cells", "rests")

    def __init__(
        self, program: Program, caller: Call | None, cells: Sequence[CellType], outcome: Outcome
    ) -> None:
        self._program, self._caller, self.cells = program, caller, cells
        self._outcome: Outcome | None = outcome
        self.rests: dict[int, Any] = {}

    def start(self, closure: tuple[CellType, ...]) -> list[bool]:
        *cells, self._at, _ = self._program.ordered(closure)
        for cell, given in zip(cells, self.cells, strict=False):
            if cell is not given and (value := contents(given)) is not UNBOUND:
                cell.cell_contents = value
                del given.cell_contents
        self.cells, outcome, self._outcome = tuple(cells), self._outcome, None
        assert outcome is not None
        self._take_over(outcome)
        return self._program.idle

    def _take_over(self, outcome: Outcome) -> int:
        numbers = self._program.numbers
        for name, value in outcome.variables.items():
            if value is UNBOUND:
                del self.cells[numbers[name]].cell_contents
            elif value is not UNCHANGED:
                self.cells[numbers[name]].cell_contents = value
        if outcome.error is not None:
            self._at.cell_contents = 0
            raise outcome.error
        self.rests.update(outcome.rests)
        self._value, self._callee = outcome.value, outcome.callee
        self._at.cell_contents = outcome.position
        return outcome.position

    def _run(self, position: int, cells: Sequence[CellType], is_rest: bool = False) -> int:
        """Run the region that starts at a statement. Return 0 if Python has to run that itself."""
        self._at.cell_contents = 0
        if self._program.project.is_observed():
            return 0
        outcome = self._program.site(position, is_rest).run(cells)
        if not outcome.position:
            return 0
        if self._take_over(outcome) == position + AT:
            self._at.cell_contents = 0
        return self._at.cell_contents  # type: ignore[no-any-return]

    def enter(self, position: int) -> int:
        if self._at.cell_contents == position + AT or self._program.idle[position]:
            self._at.cell_contents = 0
            return 0
        return self._run(position, self.cells)

    def again(self, position: int) -> int:
        """Go back into the region of a `while` loop that was left."""
        if position not in self.rests:
            return 0
        del self.rests[position]
        return self._run(position, self.cells)

    def rest(self, position: int) -> Iterator[Any]:
        """Finish the iteration of a `for` loop that a region left, and then go back into one."""
        source = self._program.source
        loop: Any = self._program.statements[position]
        end = source.end[loop.body[0]]
        while self._at.cell_contents <= end:
            left = self.rests.pop(position)
            yield None
            if left[0][0] == "iterator":
                yield from left[0][1]
                return
            if next(remaining(*left), UNBOUND) is UNBOUND:
                return
            if left[0][0] == "items" or not self._run(
                position, (*self.cells, CellType(left)), True
            ):
                yield from remaining(*left)
                return

    def is_barren(self, position: int) -> bool:
        return self._program.is_barren(position)

    def mend(self) -> None:
        self._program.project.mend()

    def result(self) -> Any:
        value, self._value, self._at.cell_contents = self._value, None, 0
        return value

    def finish_call(self) -> Any:
        """Let Python finish the function that a region was in the middle of."""
        assert self._callee is not None
        (function, outcome), self._callee, self._at.cell_contents = self._callee, None, 0
        program = self._program.project.program(function, is_root=True)
        assert program is not None
        return (
            outcome.value
            if outcome.position == RETURN
            else program.resume(function.__closure__, Call(program, self, (), outcome))
        )

    def callee(self, function: Any, place: int) -> Callable[..., Any]:
        """Return what to call in place of a function, so that it gets regions of its own."""
        if type(function) is partial:
            inner = self.callee(function.func, place)
            return function if inner is function.func else partial(_call_partial, function, inner)
        if type(method := _call_method(type(function))) is FunctionType:
            inner = self.callee(bound := MethodType(method, function), place)
            return function if inner is bound else partial(_call_object, bound, inner)
        plain: Any = function.__func__ if type(function) is MethodType else function
        program = self._program.project.program(plain) if type(plain) is FunctionType else None
        call: Call | None = self
        while call and program and call._program is not program:
            call = call._caller
        if call or not program or program.is_spent():
            self._program.is_barren(place)
            return function  # type: ignore[no-any-return]
        self._program.barren.pop(place, None)
        return partial(
            program.called, plain, self, *[function.__self__] if plain is not function else ()
        )
