"""Running a hot piece with regions. Importing this loads NumPy and the compiler."""

from __future__ import annotations

import ast
import os
from _thread import get_ident
from collections.abc import Sequence
from math import ceil
from types import CellType, FrameType
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.processes import is_worker
from ndfuse._jit import sites
from ndfuse._jit.compiling import InPython
from ndfuse._jit.evaluation.guards import Guards
from ndfuse._jit.evaluation.outcome import Region
from ndfuse._jit.evaluation.state import Job, contents
from ndfuse._jit.evaluation.values import NUMBERS, UNBOUND, Refusal
from ndfuse._jit.fragments import Fragment, part_of
from ndfuse._jit.syntax.finding import imports_in, include
from ndfuse._jit.syntax.normalising import mangled
from ndfuse._jit.syntax.source import POSITIONS, Source
from ndfuse._run import frames, iterators
from ndfuse._run.counting import Piece, compiling_cost
from ndfuse._run.estimating import Estimate
from ndfuse._run.options import options
from ndfuse._run.strictness import wants_warnings
from ndfuse._run.units import is_traced

# A frame lets go of a variable while regions run, unless it is a number or an array this small.
_SMALL_BYTES = 1 << 16


class WholeProgram(sites.Project):
    """Callees have counters of their own, and a statement compiles only once that would pay."""

    follows_calls = False
    mend = staticmethod(frames.mend)

    def __init__(self) -> None:
        super().__init__("", False)
        self.lessons.is_exact = options.is_exact
        self.takeovers: dict[sites.Program, Takeover] = {}

    @staticmethod
    def is_observed() -> bool:
        return is_traced() or sites.is_observed() or wants_warnings()

    def patience(self, site: sites.Site, cells: Sequence[CellType]) -> int | None:
        program, source = site.program, site.program.source
        takeover = self.takeovers.get(program)
        is_start = takeover and source.start[site.statement] == POSITIONS
        is_first = not site.variants
        if options.is_forced or (
            is_first and (site.is_rest or (takeover and is_start and takeover.is_whole))
        ):
            return 0
        if takeover and not is_start and takeover.is_whole and not takeover.fragment.obstacle():
            return site.misses  # Another variant of the whole will do these statements too.
        found = zip(program.names, map(contents, cells), strict=False)
        estimate = Estimate({x: y for x, y in found if y is not UNBOUND}, program.globals)
        estimate.has_compiled = not all(type(x) is InPython for x in site.variants)
        try:
            saving = estimate.of(source.rest[site.statement], is_one_run=True).first_run
        except Exception as error:
            if frames.is_programs(error):
                raise
            return None
        if not saving or saving <= 0:
            return None
        early = takeover.head_start(site.statement) if takeover and is_first else 0
        wanted = ceil(compiling_cost(estimate.operations) / 2 / saving)
        return max(min(wanted - site.misses - early, site.misses), 0)

    def allowance(self, site: sites.Site) -> float:
        """An estimate can be far too low, so the work of translating is counted as it is done."""
        takeover = self.takeovers.get(site.program)
        worth = (takeover.worth if takeover else 0) + site.visits * tuning.VISIT_WORTH
        regions = (x for each in site.program.sites.values() for x in each.variants)
        free = tuning.FREE_TRANSLATING * (1 + sum(x.gain > 0 for x in regions))
        return (free + worth) / tuning.MOMENT_COST

    def region_for(self, job: Job) -> Region:
        include(options.included)
        try:
            region = super().region_for(job)
        except Exception as error:
            if frames.is_programs(error):
                raise
            refusal = Refusal(f"met a fault in ndfuse: {error!r}")
            region = InPython(Guards(), [job.statement], refusal)
        for observe in options.observers:
            observe(job, region)
        return region


project = WholeProgram()


def _share_the_cores() -> None:
    """The other processes of a pool keep the other cores busy."""
    if not os.environ.get("NDFUSE_THREADS"):
        settings.update({"threads": 1})


if is_worker():
    _share_the_cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_share_the_cores)


def _source(piece: Piece) -> tuple[Source, list[str]]:
    unit, statements = piece.unit, piece.statements
    function = unit.definition
    if function is not None and unit.class_name:
        function = mangled(function, unit.class_name)
        twins = {(x.lineno, x.col_offset): x for x in ast.walk(function) if isinstance(x, ast.stmt)}
        statements = [twins[x.lineno, x.col_offset] for x in statements]
    if function is not None and piece is unit.entry:
        return Source(function, unit.code.co_filename), list(unit.code.co_freevars)
    return part_of(function, statements, unit.original, piece.is_guarded)


def _is_small(value: Any) -> bool:
    return type(value) in NUMBERS or (
        type(value) is np.ndarray and value.nbytes < _SMALL_BYTES and value.base is None
    )


class Takeover:
    """One hot piece.

    Attributes:
        is_whole: It is expected to be one region.
    """

    def __init__(self, piece: Piece, namespace: dict[str, Any]) -> None:
        self._piece, self._namespace = piece, namespace
        source, free = _source(piece)
        source.imports = list(imports_in(piece.unit.tree.body))
        if not source.is_plain:
            raise NotImplementedError("a function that shadows a built-in function")
        self.fragment = Fragment(project, source, free, piece.unit.code, namespace)
        project.takeovers[self.fragment.program] = self
        self._is_entry = piece is piece.unit.entry
        self._steps = piece.steps
        self.worth = piece.worth
        self._gain = 0

    @property
    def is_whole(self) -> bool:
        return self._piece.obstacle is None

    def head_start(self, statement: ast.stmt) -> int:
        """Return how often a statement has run before it had a site, or is sure to run soon."""
        body: Any = self.fragment.program.source.body
        return self._steps if statement in (body[0].body if self._piece.is_loop else body) else 0

    def accepts(self, frame: FrameType) -> bool:
        # Taking over adds frames, which a recursion must not pay for at each level.
        is_deep = get_ident() in self.fragment.program.depths
        return frame.f_globals is self._namespace and not (is_deep or project.is_observed())

    def run(self, frame: FrameType, holder: Any, iterator: Any) -> tuple[bool, Any]:
        """Run the piece in place of a frame. The closure of `holder` has that frame's cells."""
        shared = (
            dict(zip(holder.__code__.co_freevars, holder.__closure__, strict=True))
            if holder
            else {}
        )
        variables, gain = frames.variables_of(frame), project.gain
        held = (x for x in self.fragment.assigned if not _is_small(variables.get(x, 0)))
        frames.assign(frame, dict.fromkeys(x for x in held if x not in shared))
        rest = None
        if iterator is not None:
            rest = iterators.described(iterator) or ("iterator", iterator)
            self._steps += (iterators.left_in(iterator) or 0) // 2
        has_returned = False
        try:
            has_returned, value = self.fragment.run(variables, shared, rest)
        finally:
            if not has_returned or self._piece.is_guarded:
                frames.assign(frame, {x: y for x, y in variables.items() if y is not UNBOUND})
        self._review(project.gain - gain)
        return has_returned, value

    def _review(self, gain: int) -> None:
        """Hand the piece back if its regions have turned out to do too little."""
        piece = self._piece
        self._gain += gain - tuning.TAKEOVER_WORK
        if options.is_forced:
            return
        if self._gain < -tuning.MOST_LOST_WORK and self.fragment.is_waiting():
            self._gain = 0
        elif self._gain < -tuning.MOST_LOST_WORK:
            reason = piece.first_line, "does too little to repay entering a region"
            piece.give_back(self.fragment.obstacle() or piece.obstacle or reason, is_final=True)
        elif self.is_whole and (obstacle := self.fragment.obstacle()):
            piece.give_back(obstacle, is_final=False)
