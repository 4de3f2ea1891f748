"""Turning samples into findings: some lines, their time, and what became of them.

Python stops for a sample only at a call or at the end of an iteration, so the time of plain
arithmetic lands on a line nearby. Lines that run in Python are therefore taken together, by the
innermost loop or function that they are in, and the line that keeps them there is named.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections import defaultdict
from functools import cache

from ndfuse._basics import tuning
from ndfuse._basics.records import NamedTuple
from ndfuse._run import costs
from ndfuse._run.counting import Piece
from ndfuse._run.reporting.advice import advice_for
from ndfuse._run.reporting.ledger import TOO_LITTLE, Compiled, Ledger, Place
from ndfuse._run.reporting.sampling import Activity, Sample
from ndfuse._run.units import FILES, all_pieces

COMPILED, PYTHON, LIBRARY = "compiled", "Python", "library"

# Findings are listed down to this share of the lines' time, and to half as much of all the time.
_LEAST_SHARE = 0.02
_MOST_FINDINGS = 10

# Lines whose estimated saving is under this share of their time are taken to be busy in NumPy.
_SLIGHT_SAVING = 0.1

# The same needs each of their steps to take this many seconds: more than Python's own work would.
_LONG_STEP = 1e-4

# The work of these packages is already native code, or is not arithmetic.
_NATIVE = frozenset(("numpy", "scipy", "pandas", "matplotlib", "PIL", "torch", "jax", "ndfuse"))

_CALL = re.compile(r"calls (`\w+`)")
_CALLEE = re.compile(r"calls `(.+)`, which does not compile as a whole")
_RECURSION = "is part of a recursion"
_QUICK_CALLS = frozenset(("`append`", "`print`"))

_OVERHEADS = Activity.COMPILING, Activity.COUNTING, Activity.CHECKING, Activity.IMPORTING


class Finding(NamedTuple):
    """
    Attributes:
        filename: It is empty if no line of the program's was running.
        reason: It completes "Not compiled: it", or for a library "The time is spent".
        cause: The line that the reason is about, if it is about one.
    """

    filename: str
    first_line: int
    last_line: int
    state: str
    reason: str = ""
    advice: str = ""
    cause: Place | None = None


def _of_region(region: Compiled) -> Finding:
    return Finding(region.filename, region.first_line, region.last_line, COMPILED)


def _loops(place: Place, last: int) -> bool:
    lines = linecache.getlines(place[0])[place[1] - 1 : last]
    return any(re.match(r"[^#]*\b(for|while)\b", x) for x in lines)


def _top(piece: Piece) -> int:
    """The time of calling a function lands on its `def`."""
    return piece.unit.original.co_firstlineno if piece is piece.unit.entry else piece.first_line


def _innermost(pieces: list[Piece]) -> Piece:
    """Return the loop or the function, or a run of statements if it is in neither."""
    return next((x for x in pieces if x.is_loop or x is x.unit.entry), pieces[0])


def _obstacle(piece: Piece) -> tuple[Place, str] | None:
    if not (obstacle := piece.refusal or piece.obstacle):
        return None
    line, reason = obstacle
    is_of_whole = line == piece.first_line and reason in (TOO_LITTLE, _RECURSION)
    return (piece.unit.original.co_filename, _top(piece) if is_of_whole else line), reason


class Findings:
    """
    Attributes:
        seconds: The time of each finding. `warming` is the part of it before a region took over.
        lines: The time of each line. A region's is given to its first line.
        refusals: Why the compiler left a statement to Python, by its first line.
        overheads: The time of the activities that belong to no line.
        total: The time of all threads, which can be more than the time that `elapsed`.
    """

    def __init__(self, samples: dict[Sample, float], elapsed: float, ledger: Ledger) -> None:
        self.elapsed, self.ledger, self.total = elapsed, ledger, sum(samples.values())
        self.seconds: dict[Finding, float] = defaultdict(float)
        self.warming: dict[Finding, float] = defaultdict(float)
        self.functions: dict[Finding, str] = {}
        self.lines: dict[Place, float] = defaultdict(float)
        self.overheads = dict.fromkeys(_OVERHEADS, 0.0)
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        for piece in all_pieces():
            self._pieces[piece.unit.original.co_filename].append(piece)
        self._around = cache(self._pieces_around)
        self._statement = cache(self._statement_at)
        self.refusals = {self._start(x): y for x, y in ledger.refusals.items()}
        self._blocked = [x for x in all_pieces() if x is x.unit.entry and x.obstacle]
        self._numpy_calls: dict[Place, dict[str, float]] = {}
        self._busy: dict[Place, float] = defaultdict(float)
        self._callers: dict[str, dict[Place, float]] = defaultdict(lambda: defaultdict(float))
        for sample, seconds in samples.items():
            if sample.activity not in _OVERHEADS and sample.places:
                place = self._start(sample.places[0])
                self._busy[place] += seconds
                self._callers[sample.package][place] += seconds
                name = sample.called.rpartition(".")[2]
                if sample.package == "numpy" and name[:1].isalpha():
                    self._numpy_calls.setdefault(place, defaultdict(float))[name] += seconds
        for sample, seconds in samples.items():
            self._add(sample, seconds)

    def hottest(self) -> list[Finding]:
        least = _LEAST_SHARE * max(sum(self.seconds.values()), self.total / 2)
        found = [x for x, y in self.seconds.items() if y >= least]
        return sorted(found, key=lambda x: -self.seconds[x])[:_MOST_FINDINGS]

    def runs(self, finding: Finding) -> int:
        return sum(x.runs for x in self.ledger.ran if _of_region(x) == finding)

    def _add(self, sample: Sample, seconds: float) -> None:
        if sample.activity in _OVERHEADS:
            self.overheads[sample.activity] += seconds
            return
        if region := sample.region or self._later_region(sample):
            finding, function = _of_region(region), region.function
            self.warming[finding] += 0 if sample.region else seconds
            self.lines[region.filename, region.first_line] += seconds
        else:
            finding, function = self._finding(sample), sample.function
            if sample.places:
                self.lines[self._start(sample.places[0])] += seconds
        self.seconds[finding] += seconds
        if finding.state != LIBRARY or finding[:2] in map(self._start, sample.places[:1]):
            self.functions.setdefault(finding, re.sub(r"\.<\w+>", "", function))

    def _later_region(self, sample: Sample) -> Compiled | None:
        """Return the region that went on to do this work."""
        if any(self._start(x) in self.refusals for x in sample.places[:1]):
            return None
        later = self.ledger.ran[sample.regions_before :]
        return next((x for place in sample.places for x in later if x.covers(place)), None)

    def _pieces_around(self, place: Place) -> list[Piece]:
        """Return those of the innermost function, innermost first."""
        found = [x for x in self._pieces[place[0]] if _top(x) <= place[1] <= x.last_line]
        found.sort(key=lambda x: (x.last_line - _top(x), -x.number))
        return [x for x in found if x.unit is found[0].unit]

    def _statement_at(self, place: Place) -> tuple[Place, int]:
        """Return where the simple statement that a line belongs to starts, and its last line."""
        filename, line = place
        pieces = self._pieces[filename]
        for node in ast.walk(pieces[0].unit.tree) if pieces else ():
            is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
            if is_simple and type(node) is not ast.Match:
                first, last = node.lineno, node.end_lineno  # type: ignore[attr-defined]
                if first <= line <= last:
                    return (filename, first), last
        return place, line

    def _start(self, place: Place) -> Place:
        return self._statement(place)[0]

    def _reason(self, place: Place) -> str | None:
        return self.refusals.get(place) or self.ledger.obstacles.get(place)

    def _at_fault(self, place: Place, reason: str) -> tuple[Place, str]:
        """Follow a reason into blocks and callees, to the line that it is about."""
        for _ in range(tuning.DEEPEST_CALL):
            if found := _CALLEE.fullmatch(reason):
                named = [x for x in self._blocked if x.unit.original.co_name == found[1]]
                if len(named) != 1:
                    break
                place, reason = _obstacle(named[0]) or (place, reason)
            elif cause := self.ledger.causes.get(place):
                return cause, self.ledger.refusals[cause]
            else:
                break
        return place, reason

    def _blocked_by(self, span: tuple[str, int, int], place: Place, reason: str) -> Finding:
        cause, reason = self._at_fault(place, reason)
        return Finding(*span, PYTHON, reason, advice_for(reason), self._start(cause))

    def _finding(self, sample: Sample) -> Finding:
        place, last = self._statement(sample.places[0]) if sample.places else (("", 0), 0)
        if sample.activity is Activity.WAITING:
            advice = "Other processes are not in this report."
            return Finding(*place, last, LIBRARY, "in waiting for threads or processes", advice)
        package = sample.package
        if package and (package != "numpy" or not sample.places):
            return self._in_package(package)
        if place[0] not in FILES:
            reason = "is in a file that is left to a debugger, a coverage tool or another loader"
            return Finding(*place, last, PYTHON, reason, advice_for(reason))
        if not self._around(place) and (sample.function != "<module>" or _loops(place, last)):
            reason = "is not in a plain loop or function, which are what ndfuse compiles"
            return Finding(*place, last, PYTHON, reason, advice_for(reason))
        reason, call = self._reason(place) or "", "NumPy or another library"
        if (found := _CALL.fullmatch(reason)) and found[1] not in _QUICK_CALLS:
            call = found[1]
        elif calls := self._numpy_calls.get(place):
            name = max(calls, key=calls.__getitem__)
            call = f"`{name}`" if calls[name] > self._busy[place] / 2 else call
        if (not reason or call in reason) and self._is_native(place, bool(reason)):
            return Finding(*place, last, LIBRARY, f"inside {call}, where compiling saves little")
        if not (pieces := self._around(place)):
            return self._blocked_by((*place, last), place, reason)
        piece = _innermost(pieces)
        if reason and not (piece.is_loop or piece.steps > 1):
            return self._blocked_by((*place, last), place, reason)
        return self._with_neighbours(sample, piece)

    def _in_package(self, package: str) -> Finding:
        """All the calls of one package are one finding, at the line that has the most time."""
        callers = self._callers[package]
        place, last = self._statement(max(callers, key=callers.__getitem__, default=("", 0)))
        reason = f"inside `{package}`" + f", called from {len(callers)} lines" * (len(callers) > 1)
        advice = f"If its work is loops over arrays, add `--include {package}`."
        is_includable = package not in sys.stdlib_module_names and package not in _NATIVE
        return Finding(*place, last, LIBRARY, reason, advice * is_includable)

    def _is_native(self, place: Place, is_blocked: bool) -> bool:
        """Whether a line takes far longer than Python's part of it could, with little to fuse."""
        if not (pieces := self._around(place)):
            return True
        piece, seconds = pieces[0], self._busy[place]
        if place[1] < piece.first_line:
            return False
        is_slight = is_blocked or piece.saving * 1e-9 < _SLIGHT_SAVING * seconds
        return is_slight and piece.is_on and seconds > _LONG_STEP * piece.steps

    def _busiest_refused(self, piece: Piece) -> Place | None:
        refused = (x for x in self._busy if self._reason(x) and self._around(x))
        own = (x for x in refused if _innermost(self._around(x)) is piece)
        return max(own, key=self._busy.__getitem__, default=None)

    def _with_neighbours(self, sample: Sample, piece: Piece) -> Finding:
        """Give one reason for a whole loop or function, from its busiest line that has one."""
        span = sample.places[0][0], _top(piece), piece.last_line
        if cause := self._busiest_refused(piece):
            return self._blocked_by(span, cause, self._reason(cause) or "")
        if obstacle := _obstacle(piece):
            return self._blocked_by(span, *obstacle)
        if any(x.covers(sample.places[0]) for x in self.ledger.ran):
            reason = "kept being handed back to Python by its region"
            return Finding(*span, PYTHON, reason, advice_for(reason))
        if piece.is_on and piece.saving >= costs.ENTRY * piece.executions:
            reason = "was not hot enough to repay compiling"
            return Finding(*span, PYTHON, reason, advice_for(reason))
        # It would pay only as part of a loop around it, so only a line in a loop can be at fault.
        outer = [x for place in sample.places for x in self._around(place)]
        while outer and not outer[-1].is_loop:
            outer.pop()
        if obstacle := next(filter(None, map(_obstacle, outer)), None):
            return self._blocked_by(span, *obstacle)
        return Finding(*span, PYTHON, TOO_LITTLE, advice_for(TOO_LITTLE))
