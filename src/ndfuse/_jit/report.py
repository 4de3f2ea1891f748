"""Which lines of a function are compiled, and why the others are not."""

from __future__ import annotations

import linecache
import os
from dataclasses import dataclass
from textwrap import indent
from typing import TYPE_CHECKING, NamedTuple

from ndfuse._jit.compiling import InPython
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.sites import Project
from ndfuse._jit.syntax.source import POSITIONS

if TYPE_CHECKING:
    from ndfuse._evaluation import KernelPlan


class RegionReport(NamedTuple):
    """A run of lines that is compiled, with all that they call.

    Attributes:
        kind: "loops" or "kernels" for native code, or "a traced graph".
        kernels: For a traced graph, its kernels as `nd.explain` gives them.
        loops: For native code, its loops, written much as Python is.
    """

    function: str
    first_line: int
    last_line: int
    kind: str
    kernels: tuple[KernelPlan, ...]
    loops: str

    def __str__(self) -> str:
        first, last = self.first_line, self.last_line
        lines = f"lines {first}-{last}" if last > first else f"line {first}"
        kernels = (indent(f"kernel {n}: {x}", "  ") for n, x in enumerate(self.kernels, 1))
        return "\n".join((f"{self.function}, {lines}: compiled to {self.kind}", *kernels))


class PythonLine(NamedTuple):
    """A line that Python runs. `reason` completes "because it"."""

    filename: str
    line: int
    reason: str

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        place = f"line {self.line} of {os.path.basename(self.filename)}"
        return f"{place} runs in Python, because it {self.reason}" + (f"\n  {text}" if text else "")


@dataclass(frozen=True, repr=False)
class Report:
    """What `explain` found. Printing it gives the regions, and then the lines left to Python."""

    regions: tuple[RegionReport, ...]
    python_lines: tuple[PythonLine, ...]

    @property
    def kernels(self) -> tuple[KernelPlan, ...]:
        return tuple(kernel for region in self.regions for kernel in region.kernels)

    def __repr__(self) -> str:
        return "\n".join(map(str, (*self.regions, *self.python_lines)))


_TOO_LITTLE = "does too little to repay entering a region"


def report(project: Project) -> Report:
    """Describe the region that each statement has used last."""
    regions: list[RegionReport] = []
    lines: dict[tuple[str, int], PythonLine] = {}

    def note(refusal: Refusal | None, filename: str, line: int) -> None:
        place = (refusal and refusal.place) or (filename, line)
        if place not in lines or (refusal and lines[place].reason == _TOO_LITTLE):
            lines[place] = PythonLine(*place, str(refusal or _TOO_LITTLE))

    for _, program in list(project.programs.values()):
        for (position, is_rest), site in sorted(program.sites.items()) if program else ():
            # What is left of a loop is worth a mention only if the whole has no region.
            whole = site.program.sites.get((position, False))
            is_repeat = is_rest and (position != POSITIONS or bool(whole and whole.variants))
            source, region = site.program.source, next(iter(site.variants), None)
            if isinstance(region, InPython):
                for statement in region.statements:
                    note(region.refusal, source.filename, statement.lineno)
            elif region and not is_repeat:
                first, last = region.statements[0].lineno, region.statements[-1].end_lineno or 0
                found = RegionReport(
                    source.name, first, last, region.describe(), region.kernels(), region.loops()
                )
                regions.append(found)
                for refusal in region.refusals:
                    note(refusal, source.filename, first)
    return Report(tuple(regions), tuple(sorted(lines.values())))
