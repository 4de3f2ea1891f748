"""A function's statements, numbered, with what is known of its variables.

A *position* says where Python takes over from a region. Each statement has three: `BEFORE` it,
where another region may start; `AT` it, where Python has to run it; and `IN_CALL`, where the
function that it calls has been started. The end of each block has a position too. Positions rise
through the text.
"""

from __future__ import annotations

import ast
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import CodeType, FunctionType
from typing import Any

from ndfuse._basics import tuning
from ndfuse._jit.syntax.finding import Definition, find
from ndfuse._jit.syntax.liveness import Liveness
from ndfuse._jit.syntax.names import Names, parameters
from ndfuse._jit.syntax.normalising import mangled, normalised

BEFORE, AT, IN_CALL = range(3)
POSITIONS = 4

# These come after every statement.
BREAK, CONTINUE, RETURN = range(1 << 24, (1 << 24) + 3)

# A function that calls one of these can use variables that it does not name.
_INTROSPECTIVE = frozenset(("locals", "vars", "eval", "exec", "dir", "breakpoint"))


def blocks_of(node: Any) -> list[list[ast.stmt]]:
    """Return the blocks of a statement in which regions may start."""
    match node:
        case ast.If() | ast.For() | ast.While():
            return [node.body, node.orelse]
        case ast.With():
            return [node.body]
        case ast.Try():
            return [node.body, *(x.body for x in node.handlers), node.orelse, node.finalbody]
    return []


class Source:
    """One function, or one that is defined inside another.

    Attributes:
        own: Its local variables. `globals` holds the names that it declares global.
        captured: Those of them that functions inside it use.
        start: Each statement's `BEFORE` position. `last` is the last position inside it.
        rest: Each statement, followed by the others of its block.
        end: The position of the end of the block that each statement is in.
        is_plain: It is not a generator, and does not look at its own frame.
    """

    def __init__(self, definition: Definition, filename: str) -> None:
        self.definition = definition
        self.filename = filename
        self.name: str = getattr(definition, "name", "<lambda>")
        self.parameters = parameters(definition.args)
        self.body, temporaries = normalised(definition)
        names = Names([definition.body] if type(definition) is ast.Lambda else definition.body)  # type: ignore[arg-type]
        self.own = frozenset({*self.parameters, *names.bound, *temporaries} - {*names.declared})
        self.globals = frozenset(x for x, kind in names.declared.items() if kind is ast.Global)
        self.captured = self.own & names.captured
        is_introspective = not _INTROSPECTIVE.isdisjoint(names.read - self.own)
        self.is_plain = not (names.yields or is_introspective or names.consumers & self.own)
        self.live = Liveness(self.body)
        self.start: dict[ast.stmt, int] = {}
        self.last: dict[ast.stmt, int] = {}
        self.end: dict[ast.stmt, int] = {}
        self.rest: dict[ast.stmt, list[ast.stmt]] = {}
        self.size = self._number(self.body, POSITIONS)
        self.imports: list[ast.stmt] = []
        self._inner: dict[Definition, Source] = {}

    def _number(self, block: list[ast.stmt], position: int) -> int:
        for count, node in enumerate(block):
            self.start[node], self.rest[node] = position, block[count:]
            position += POSITIONS
            for inner in blocks_of(node):
                position = self._number(inner, position)
            self.last[node] = position - 1
        self.end |= dict.fromkeys(block, position)
        return position + POSITIONS

    @property
    def is_template(self) -> bool:
        """Whether it is a comprehension or a built-in function, written out as loops."""
        return any(x.startswith(".") for x in self.parameters)

    def after(self, node: ast.stmt) -> int:
        """Return the position that follows a statement."""
        return self.last[node] + 1

    def inner(self, definition: Definition) -> Source:
        if definition not in self._inner:
            self._inner[definition] = Source(definition, self.filename)
        return self._inner[definition]


# Each entry keeps its code, so that the identity is not reused.
_sources: dict[int, tuple[CodeType, Source | None]] = {}


def _read(function: FunctionType) -> Source | None:
    code = function.__code__
    if code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR):
        return None
    if (found := find(function)) is None:
        return None
    definition = found.definition
    try:
        source = Source(
            mangled(definition, found.class_name) if found.class_name else definition,
            code.co_filename,
        )
    except RecursionError:
        return None
    source.imports = found.imports
    return source if source.is_plain and "_getframe" not in code.co_names else None


def source_of(function: FunctionType) -> Source | None:
    """Return None if there is no source, or if only Python can run the function."""
    code = function.__code__
    if (entry := _sources.get(id(code))) is None:
        if len(_sources) >= tuning.SOURCE_CACHE_ENTRIES:
            _sources.clear()
        entry = _sources[id(code)] = code, _read(function)
    return entry[1]


def bound_in(node: ast.stmt) -> tuple[frozenset[str], frozenset[str]]:
    """Return the names that a statement assigns, and those that it only updates, as by `+=`."""
    assigned: set[str] = set()
    updated: set[str] = set()
    stack: list[Any] = [node]
    while stack:
        statement = stack.pop()
        stack += (x for block in blocks_of(statement) for x in block)
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        (updated if type(statement) is ast.AugAssign else assigned).update(Names(targets).bound)
    return frozenset(assigned | updated), frozenset(updated - assigned)
