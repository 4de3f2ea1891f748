"""Compiling some of the statements of a function or a module that is already running.

They are made into a function of their own. Its parameters are the variables that they use.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import CellType, CodeType
from typing import Any

from ndfuse._jit.compiling import InPython
from ndfuse._jit.evaluation.outcome import DECLINED, Outcome
from ndfuse._jit.evaluation.state import contents
from ndfuse._jit.evaluation.values import UNCHANGED
from ndfuse._jit.sites import FROM_THE_START, Call, Program, Project
from ndfuse._jit.syntax.liveness import Liveness
from ndfuse._jit.syntax.names import Names, parameters
from ndfuse._jit.syntax.source import AT, POSITIONS, RETURN, Source

# What a fragment returns if it runs to its end.
_FINISHED = "\0ndfuse: the end of a fragment"


def part_of(
    function: ast.FunctionDef | None, statements: list[ast.stmt], code: CodeType, is_guarded: bool
) -> tuple[Source, list[str]]:
    """Return some statements as a function, and the variables that it shares with closures.

    They stand in a function, or else in a module. Guarded ones stand in a `try` or a `with`.
    """
    own, free, live, first = set[str](), set[str](), frozenset[str](), list[str]()
    if function is not None:
        outer, given = Names(function.body), parameters(function.args)
        own, first = (outer.bound | {*given}) - {*outer.declared}, given[:1]
        free = {*code.co_freevars} | (outer.captured & own & {*code.co_cellvars})
        live = Liveness(function.body).after[statements[-1]] & own
    names = Names(statements)
    used = (own - free) & (names.read | names.bound | names.quoted)
    first = first if "super" in names.read else []
    spec = [ast.arg(x) for x in (*first, *sorted(used - {*first}))]
    at: Any = {"lineno": statements[0].lineno, "col_offset": 0}
    at |= {"end_lineno": statements[0].lineno, "end_col_offset": 0}
    ending: list[ast.stmt] = [
        ast.Nonlocal(sorted(free), **at),
        ast.Global(sorted(names.bound - own - free), **at),
        ast.Return(ast.Constant(_FINISHED, **at), **at),
    ]
    definition: Any = ast.parse("def f(): pass").body[0]
    vars(definition).update(at, name=code.co_name, body=[*statements, *ending])
    definition.args.args = spec
    source = Source(definition, code.co_filename)
    source.live = Liveness(source.body, live, live if is_guarded else frozenset())
    return source, sorted(free)


class Fragment:
    """
    Attributes:
        assigned: The variables, other than shared ones, that it may give new values.
    """

    def __init__(
        self,
        project: Project,
        source: Source,
        free: list[str],
        code: CodeType,
        namespace: dict[str, Any],
    ) -> None:
        self.program = program = Program(project, source, code, namespace, free, False)
        project.programs[id(self), 0] = self, program
        program.shell()
        self._free = free
        bound = Names(source.body).bound & source.own
        self.assigned = [x for x in program.names if x in bound and x.isidentifier()]

    def obstacle(self) -> tuple[int, str] | None:
        """Return the line and the reason, if its first region did not take all its statements."""
        source, sites = self.program.source, self.program.sites
        site = sites.get((POSITIONS, True)) or sites[POSITIONS, False]
        if not site.variants:
            return None
        region = site.variants[0]
        if isinstance(region, InPython) and region.refusal:
            place = region.refusal.place
            line = place[1] if place and place[0] == source.filename else site.statement.lineno
            return line, str(region.refusal)
        left = source.body[len(region.statements) :]
        return (left[0].lineno, "does not compile") if left else None

    def is_waiting(self) -> bool:
        """Whether its first statement is about to compile a region for other values."""
        sites = (self.program.sites.get((POSITIONS, is_rest)) for is_rest in (False, True))
        return any(site and site.is_waiting for site in sites)

    def run(
        self, variables: dict[str, Any], shared: Mapping[str, CellType], rest: Any = None
    ) -> tuple[bool, Any]:
        """Return whether a `return` statement ended it, and with what.

        It takes the values out of `variables`, and puts back those that it may have assigned, after
        an exception too. If it is a `for` loop that has started, `rest` describes what is left.
        """
        program, closure = self.program, tuple([shared[x] for x in self._free])
        cells = [CellType(variables[x]) if x in variables else CellType() for x in program.names]
        first = len(program.source.parameters)
        cells[first : first + len(closure)] = closure
        variables.clear()
        if rest is None:
            outcome, otherwise = program.site(POSITIONS).run(cells), FROM_THE_START
        else:
            loop: Any = program.source.body[0]
            # A constant says that no item is done, so that a short loop can still be unrolled.
            rests = {POSITIONS: (left := (rest, False))}
            outcome, otherwise = DECLINED, Outcome(program.source.end[loop.body[0]], rests=rests)
            if rest[0] != "iterator":
                outcome = program.site(POSITIONS, True).run((*cells, CellType(left)))
            # The region may have left before it took any item. The loop must not start again.
            if outcome.position == POSITIONS + AT:
                outcome = outcome._replace(position=otherwise.position, rests=rests)
        if outcome.position == RETURN and outcome.error is None:
            for name in self.assigned:
                value = outcome.variables.get(name, UNCHANGED)
                variables[name] = (
                    contents(cells[program.numbers[name]]) if value is UNCHANGED else value
                )
            value = outcome.value
        else:
            call = Call(program, None, cells, outcome if outcome.position else otherwise)
            del outcome
            try:
                value = program.resume(closure or None, call)
            finally:
                variables.update(
                    (x, contents(call.cells[program.numbers[x]])) for x in self.assigned
                )
        return not (type(value) is str and value == _FINISHED), value
