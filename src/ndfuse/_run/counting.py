"""Deciding, by counted work alone, when a piece of a program is worth compiling.

A piece looks at a sample of its executions, and estimates what compiling would have saved. It adds
that to its own count, and to those of the pieces that it runs in. Once the count, with what a loop
is sure to add, passes the cost of compiling, the piece is *hot*: from then on it is taken over.
"""

from __future__ import annotations

import ast
import sys
from _thread import get_ident
from collections.abc import Iterator
from itertools import repeat
from types import FrameType
from typing import TYPE_CHECKING, Any

from ndfuse._basics import tuning
from ndfuse._basics.heap import keep_freed_memory
from ndfuse._basics.processes import is_worker
from ndfuse._run import costs, frames, iterators, originals
from ndfuse._run.estimating import Estimate, Obstacle
from ndfuse._run.options import options
from ndfuse._run.shapes import UNKNOWN
from ndfuse._run.strictness import wants_warnings
from ndfuse._run.units import Unit, around, is_traced

if TYPE_CHECKING:
    from ndfuse._run.takeover import Takeover


def compiling_cost(operations: int) -> float:
    """A long piece is translated more times over, and is more likely to be refused in the end."""
    attempts = 1 + operations / tuning.OPERATIONS_PER_ATTEMPT
    return tuning.REGION_COST + tuning.OPERATION_COST * operations * attempts


class Piece:
    """A loop, a function's body or a run of statements, whose executions are counted.

    Attributes:
        is_guarded: It stands in a `try` or a `with`, so its variables outlive an exception.
        ticks: Gives one item for each execution before the next that is looked at.
        waiting: For each thread that is about to be taken over, what its loop has left.
        obstacle: Why one region cannot run all of it. `refusal` says why it is never taken over.
        saving: What one region would have saved of its `executions`, before the cost of entering.
        rate: That, for one execution. `steps` counts a loop's iterations, and otherwise executions.
        worth: What it has saved, with a cautious share of what its loops are sure to add.
        operations: About how much there is to compile.
        is_promising: At the last look, it or a piece around it had something to gain.
        progress: For a loop that is sure to use up its items, its execution and its iterator.
    """

    tick: Any = True
    is_loop = False
    has_loaded_compiler = False
    # How often a piece has been compiled in vain. Each time makes all the others wait longer.
    failures = 0

    def __init__(self, unit: Unit, statements: list[Any], is_guarded: bool) -> None:
        self.unit, self.statements, self.is_guarded = unit, statements, is_guarded
        self.number = len(unit.pieces)
        self.first_line: int = statements[0].lineno
        self.last_line: int = statements[-1].end_lineno
        self.ticks: Iterator[Any] = repeat(None, 0)
        self.is_on, self.is_promising = True, False
        self.waiting: dict[int, Any] = {}
        self.takeover: Takeover | None = None
        self.obstacle: Obstacle | None = None
        self.refusal: Obstacle | None = None
        self.progress: tuple[object, Any] | None = None
        self.rate = self.saving = self.each = self.worth = 0.0
        self.operations = self.executions = self.steps = self._estimated_at = self._looks = 0
        self.period, self._entry = 1, costs.ENTRY
        self._prepared: Takeover | None = None
        self._learnt: Obstacle | None = None
        self._detour: Obstacle | None = None
        self._estimates = self._detours = 0
        self._results: dict[int, Any] = {}
        self._marks: dict[Piece, tuple[object, int, float]] = {}

    def __repr__(self) -> str:
        return f"<ndfuse counter of line {self.first_line}>"

    def estimate(self, estimate: Estimate, item: Any) -> Estimate:
        return estimate.of(self.statements)

    def is_whole(self) -> bool:
        """Whether one region could run it, with all that it calls."""
        return not (self.obstacle or self.refusal)

    def _look(self, frame: FrameType, steps: int, item: Any) -> None:
        """Estimate again after the first steps, and then ever more rarely."""
        if "numpy" in sys.modules:
            keep_freed_memory()
        self.steps += steps
        last = self._estimated_at
        is_stale = (self.steps - last) * self.each > tuning.ESTIMATE_EVERY * max(
            self._looks / tuning.EVEN_SAMPLES, 1
        )
        # The second look finds the variables that the first iteration set, and its callees known.
        self._looks += 1
        if is_stale or self._looks <= 2 or self.steps >= tuning.SAMPLE_GROWTH * last:
            found = self.estimate(Estimate(frames.variables_of(frame), frame.f_globals), item)
            self._estimated_at, self.operations = self.steps, found.operations
            self._entry = found.entry
            self._estimates += 1
            self._detours += found.detour is not None
            self._detour = found.detour or self._detour
            is_frequent = self._detours >= max(2, self._estimates / 3)
            self.obstacle = (
                self._learnt or found.obstacle or (self._detour if is_frequent else None)
            )
            self.each = found.apart if self.obstacle else found.whole

    def _overhead(self) -> int:
        return costs.TAKEOVER + (costs.SHELL if self.obstacle else self._entry)

    def is_ample(self) -> bool:
        """Whether entering it costs too little to be worth compiling more around it."""
        return self.rate > tuning.AMPLE_SAVING * self._overhead()

    def count(self, frame: FrameType, saving: float) -> bool:
        """Add a saving to this piece and those around it. Return whether it has become hot."""
        self.saving += saving
        self.rate = self.saving / max(self.executions, 1)
        net = self.saving - self._overhead() * self.executions
        self.is_promising = net > 0
        if self.saving <= 0:
            return False
        is_inlined, outer, loops = not self.obstacle, list[Piece](), [self]
        last = self
        for piece in around(self, frame):
            if piece is self:
                self.obstacle = self._learnt = self.first_line, "is part of a recursion"
                self.saving = 0
                return False
            is_inlined = is_inlined and not last.is_ample() and bool(piece and piece.is_whole())
            last = piece or last
            if piece and is_inlined:
                piece.saving += saving
                self.is_promising = True
                outer.append(piece)
            loops += [piece] if piece else []
        if net <= 0:
            return False
        cost, futures = self.cost(), [self._future(x, net) for x in loops]
        self.worth = net + max((x for x in futures if x is not None), default=0) / 4
        if outer:
            times = 1 + min(len(outer), tuning.MOST_AWAITED)
            return net + (futures[0] or 0) >= times * max(cost, *(x.cost() for x in outer))
        future = max((x for x in futures if x is not None), default=0)
        runs_once = self.unit.definition is None and len(loops) == 1
        is_ending = runs_once and futures[0] is not None and future < cost / 2
        return net + future / 2 >= cost and not is_ending

    def loading_cost(self) -> float:
        times = 0 if Piece.has_loaded_compiler else 1 if "numpy" in sys.modules else 3
        return times * tuning.LOADING_COST

    def cost(self) -> float:
        cost = compiling_cost(self.operations) + self.loading_cost()
        return cost * (Piece.failures + (tuning.WORKER_COST_FACTOR if is_worker() else 1))

    def _future(self, loop: Piece, net: float) -> float | None:
        """Return what this piece would save in the iterations that a loop has left."""
        if (progress := loop.progress) is None or (left := iterators.left_in(progress[1])) is None:
            return None
        if (mark := self._marks.get(loop)) is None or mark[0] is not progress[0]:
            self._marks[loop] = mark = progress[0], left, net
        if (done := mark[1] - left) <= 0:
            return None
        if loop is self:
            self._marks[loop] = progress[0], left, net
        return max(net - mark[2], 0) / (done + (loop is not self)) * left

    def next_period(self, period: int, each: float) -> int:
        """Return how many executions, that save so much each, may pass before the next look."""
        work = tuning.SAMPLE_WORK * max(self._looks / tuning.EVEN_SAMPLES, 1)
        return max(1, min(period * tuning.SAMPLE_GROWTH, int(work / max(each, 1e-3))))

    def rearm(self) -> None:
        # A long time with nothing to gain must not count against large arrays that come later.
        if self.executions > tuning.IDLE_FROM and self.saving < self._overhead() * self.executions:
            self.saving, self.executions = 0, 0
        self.period = self.next_period(self.period, self.rate)
        self.ticks = repeat(self.tick, self.period - 1)

    def turn_off(self, refusal: Obstacle | None = None) -> None:
        self.refusal = self.refusal or refusal
        self.ticks, self.is_on, self.is_promising = repeat(self.tick), False, False

    def retire(self) -> None:
        """Stop for good, and hold nothing of the program's."""
        self.turn_off()
        self.takeover = self._prepared = self.progress = None

    def is_hot(self, frame: FrameType, steps: int, item: Any = UNKNOWN) -> bool:
        """Count some steps, and get ready to be taken over if it is time."""
        if is_traced():
            self.turn_off((self.first_line, "runs under a debugger or a coverage tool"))
            originals.restore(frame)
            return False
        try:
            self._look(frame, steps, item)
            is_due = self.count(frame, self.each * steps) or options.is_forced
            return is_due and not self.refusal and self._prepare(frame)
        except RecursionError:
            return False
        except Exception as error:
            if frames.is_programs(error):
                raise
            self.turn_off((self.first_line, f"met a fault in ndfuse: {error!r}"))
            return False

    def _unmovable(self, frame: FrameType) -> Obstacle | None:
        """Say why the statements have to run in their own frame, if they do."""
        is_module = self.unit.definition is None
        if is_module and frame.f_locals is not frame.f_globals:
            return self.first_line, "is run by `exec`, with variables of its own"
        for node in (x for statement in self.statements for x in ast.walk(statement)):
            match node:
                case ast.Yield() | ast.YieldFrom() | ast.Await():
                    return node.lineno, "yields"
                case ast.keyword("stacklevel"):
                    return node.lineno, "looks at its caller"
                case ast.Name("locals" | "vars" | "eval" | "exec" | "dir"):
                    return node.lineno, "looks at its own variables"
                case ast.AnnAssign() | ast.alias("*") if is_module:
                    return node.lineno, "has to run at the top level of its module"
                case ast.Name(ctx=ast.Del()) | ast.ExceptHandler(name=str()):
                    if not is_module and self is not self.unit.entry:
                        return node.lineno, "deletes a variable"
        return None

    def _prepare(self, frame: FrameType) -> bool:
        # The program's own finder may run while NumPy, which the compiler needs, is half imported.
        if frames.is_finding_a_module(frame):
            return False
        if wants_warnings():
            self.obstacle = self.first_line, "runs while a filter asks for each RuntimeWarning"
            return False
        if self._prepared is None:
            if refusal := self._unmovable(frame):
                self.refusal = refusal
                return False
            from ndfuse._run.takeover import Takeover

            Piece.has_loaded_compiler = True
            self._prepared = Takeover(self, frame.f_globals)
        # Those around it now have only the cost of entering it to save.
        for piece in filter(None, around(self, frame)):
            piece.saving, piece.executions, piece._marks = 0, 0, {}
        self.takeover, self.ticks = self._prepared, repeat(None, 0)
        return True

    def give_back(self, obstacle: Obstacle, *, is_final: bool) -> None:
        """Go back to counting, having learnt that it does not compile as a whole."""
        self.takeover, self.obstacle, self._learnt = None, obstacle, obstacle
        self.saving, self.executions, self._estimated_at, self._marks = 0, 0, 0, {}
        self.refusal = obstacle if is_final else None
        Piece.failures += 1

    def is_taken(self, frame: FrameType, iterator: Any = None) -> bool:
        """Return whether the instrumented code has to call `take_over` next."""
        if (takeover := self.takeover) is None or not takeover.accepts(frame):
            # Ctrl-C may have come between an earlier answer and `take_over`.
            self.waiting.pop(get_ident(), None)
            return False
        self.waiting[get_ident()] = takeover, iterator
        return True

    # Instrumented code calls these.

    def is_waiting(self) -> bool:
        return get_ident() in self.waiting

    def take_over(self, cells: Any = None) -> bool:
        """Run the rest of the piece with regions. Return whether it returned from its function."""
        if (found := self.waiting.pop(thread := get_ident(), None)) is None:
            return False
        has_returned, value = found[0].run(sys._getframe(1), cells, found[1])
        if has_returned:
            self._results[thread] = value
        return has_returned  # type: ignore[no-any-return]

    def result(self) -> Any:
        return self._results.pop(get_ident())

    def mend(self) -> None:
        frames.mend()
