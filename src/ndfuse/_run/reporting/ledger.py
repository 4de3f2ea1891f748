"""A record of what the compiler made of each statement that it was asked about."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ndfuse._jit.evaluation.outcome import Outcome, Region
    from ndfuse._jit.evaluation.state import Job

# A file's name and a line.
Place: TypeAlias = tuple[str, int]

TOO_LITTLE = "does too little to repay entering a region"


class Compiled:
    """One region. It stands in for the region's `run`, so that a sample can tell which is running.

    Attributes:
        callees: The functions that were compiled into it.
    """

    def __init__(self, ledger: Ledger, job: Job, region: Region) -> None:
        self.filename, self.function = job.source.filename, job.source.name
        first, *others = region.statements
        is_docstring = type(first) is ast.Expr and type(first.value) is ast.Constant
        self.first_line: int = (others[0] if is_docstring and others else first).lineno
        self.last_line: int = max(x.end_lineno for x in region.statements)
        self.runs = 0
        self.callees: list[CodeType] = []
        self._ledger, self._run, self._readings = ledger, region.run, region.readings

    def covers(self, place: Place) -> bool:
        return place[0] == self.filename and self.first_line <= place[1] <= self.last_line

    def run(self, cells: Sequence[CellType]) -> Outcome | None:
        if not self.runs:
            if (readings := self._readings(cells)) is None:
                return self._run(cells)
            self.callees = [x.__code__ for x in readings if type(x) is FunctionType]
            self.runs = 1
            self._ledger.ran.append(self)
            del readings
            return self._run(cells)
        outcome = self._run(cells)
        self.runs += outcome is not None
        return outcome


class Ledger:
    """
    Attributes:
        compiled: How many regions there have been. `ran` has those that have run, in order.
        refusals: Why the compiler left a line to Python. The reason completes "because it".
        obstacles: The same, for the lines that an estimate took to be beyond the compiler.
        causes: For a statement that was refused, the line at fault, which may be in a callee.
    """

    def __init__(self) -> None:
        self.compiled = 0
        self.ran: list[Compiled] = []
        self.refusals: dict[Place, str] = {}
        self.obstacles: dict[Place, str] = {}
        self.causes: dict[Place, Place] = {}

    def note(self, job: Job, region: Any) -> None:
        start = job.source.filename, job.statement.lineno
        if not hasattr(region, "refusal"):
            self.compiled += 1
            region.run = Compiled(self, job, region).run
            for refusal in region.refusals:
                self.refusals[refusal.place or start] = str(refusal)
        elif region.refusal:
            self.causes[start] = place = region.refusal.place or start
            self.refusals[place] = str(region.refusal)
