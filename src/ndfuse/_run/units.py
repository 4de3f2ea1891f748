"""The instrumented functions and modules of this process."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from ndfuse._basics import tuning

if TYPE_CHECKING:
    from ndfuse._run.counting import Piece


class Unit:
    """One function, or a module's top level.

    Attributes:
        definition: The function's syntax tree, or None for a module.
        class_name: The class that it is written in.
        code: Its instrumented code, once that is compiled.
        pieces: Each comes before those inside it. A function's whole body is its `entry`.
    """

    code: CodeType

    def __init__(
        self,
        tree: ast.Module,
        definition: ast.FunctionDef | None,
        original: CodeType,
        class_name: str | None,
    ) -> None:
        self.tree, self.definition = tree, definition
        self.original, self.class_name = original, class_name
        self.pieces: list[Piece] = []
        self.entry: Piece | None = None

    def shared(self) -> list[str]:
        """Return the variables that it shares with other functions, and can name."""
        code = self.original
        if self.definition is None:
            return []
        own = code.co_cellvars
        # From Python 3.12, a comprehension's cells are listed with those of its function.
        if sys.version_info >= (3, 12) and {*own} & {*code.co_varnames[code.co_argcount :]}:
            from ndfuse._jit.syntax.names import Names, parameters

            bound = Names(self.definition.body).bound | {*parameters(self.definition.args)}
            own = tuple(x for x in own if x in bound or "__" in x)
        return [*own, *code.co_freevars]


# By the identity of their code, instrumented or original.
UNITS: dict[int, Unit] = {}

# The names of the files that have been instrumented.
FILES: set[str] = set()


def all_pieces() -> list[Piece]:
    return [piece for unit in dict.fromkeys(UNITS.values()) for piece in unit.pieces]


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("ndfuse._run.", "ndfuse._jit."))


def around(piece: Piece, start: FrameType) -> Iterator[Piece | None]:
    """Yield the pieces that are running a piece, innermost first, and None for other code."""
    frame: FrameType | None = start
    for _ in range(tuning.DEEPEST_CALL):
        if frame is None:
            return
        if (unit := UNITS.get(id(frame.f_code))) is not None:
            pieces = unit.pieces[: piece.number] if frame is start else unit.pieces
            line = frame.f_lineno
            yield from (x for x in reversed(pieces) if x.first_line <= line <= x.last_line)
        elif frame.f_code.co_filename not in FILES and not is_ours(frame):
            yield None
        frame = frame.f_back


def is_traced() -> bool:
    """Whether a debugger or a coverage tool follows this thread, and has to see every line."""
    if sys.gettrace() is not None:
        return True
    if sys.version_info < (3, 12):
        return False
    else:
        tools = sys.monitoring.DEBUGGER_ID, sys.monitoring.COVERAGE_ID
        return any(map(sys.monitoring.get_tool, tools))
