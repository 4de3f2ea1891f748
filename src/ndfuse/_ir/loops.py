"""The loop IR: the structured statements that all CPU code is lowered to before it is printed.

Kernels, native routines, the matrix product and regions all build a `Function` with `builder.py`.
`verify.py` checks one, `text.py` shows one, and `_backends/cpu/printer.py` turns one into LLVM.

A value is an `Expr`, which is pure. Its leaves are constants, arguments, and *definitions*: the
parameters, loop counters and the results of loads and reads. A definition is visible from its
statement to the end of the enclosing block. Only a variable carries a value out of a block.

An expression is computed where a statement first uses it, and is reused for the rest of that block.
`Let` is such a use, and so can keep a computation outside a loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ndfuse._basics.dtypes import DType, int64
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.scalar import Expr
from ndfuse._ir.vectors import POINTER

# A function's parameters: the launch's arguments, the task's number, and the thread's own memory.
ARGUMENTS = Expr("input", POINTER, (), "arguments")
TASK = Expr("input", int64, (), "task")
SCRATCH = Expr("input", POINTER, (), "scratch")
PARAMETERS = (ARGUMENTS, TASK, SCRATCH)

# How many of a vector's first lanes a load or store touches: an int32, a fixed number, or all.
Active: TypeAlias = Expr | int | None


class Let(NamedTuple):
    values: Sequence[Expr]


class Declare(NamedTuple):
    """Start a variable, which is an `Expr` that only this, `Assign` and `Read` may name."""

    variable: Expr
    value: Expr


class Assign(NamedTuple):
    variable: Expr
    value: Expr


class Read(NamedTuple):
    result: Expr
    variable: Expr


class Load(NamedTuple):
    """Load some `fields` of records that lie `stride` elements apart, one record for each lane.

    A `stride` of -1 goes backwards. With a vector of pointers, each lane has its own address.
    Lanes that are not active become zero, and their memory is not read.
    """

    results: Sequence[Expr]
    pointer: Expr
    stride: int = 1
    fields: Sequence[int] = (0,)
    active: Active = None


class SplitLoad(NamedTuple):
    """Load lane `n` from `first[n]` if `n < split`, and otherwise from `second[n]`."""

    result: Expr
    split: Expr
    first: Expr
    second: Expr
    active: Active


class Store(NamedTuple):
    """The reverse of `Load`. Where `streams` is true, it fills whole lines, past the cache."""

    values: Sequence[Expr]
    pointer: Expr
    stride: int = 1
    fields: Sequence[int] = (0,)
    active: Active = None
    streams: Expr | None = None


class Transpose(NamedTuple):
    """Load a square block from pointers to its rows, and store its columns `stride` apart."""

    to: Expr
    stride: int
    rows: Sequence[Expr]
    dtype: DType
    active: Active


class Copy(NamedTuple):
    """Copy between places that do not overlap."""

    to: Expr
    source: Expr
    nbytes: Expr


class Prefetch(NamedTuple):
    """Hint that `nbytes`, from `start` bytes past a pointer, will be read. They need not exist."""

    pointer: Expr
    start: int
    nbytes: int


class Call(NamedTuple):
    """Call a native function: another kernel, or a library's."""

    function: Expr
    arguments: Sequence[Expr]
    result: Expr | None = None


class If(NamedTuple):
    """One that `is_unpredictable` should become a `select` if it can, and stay one."""

    condition: Expr
    body: Block
    otherwise: Block
    is_rare: bool = False
    is_unpredictable: bool = False


class For(NamedTuple):
    """Count from `start` up to `stop`. Unless it `may_be_empty`, the body runs before any test."""

    counter: Expr
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    may_be_empty: bool = True


class While(NamedTuple):
    """Repeat the body while `condition`, which follows the statements of `test`, is true.

    Unless it `may_be_empty`, the body runs before any test.
    """

    test: Block
    condition: Expr
    body: Block
    may_be_empty: bool = True
    is_rare: bool = False


class Label:
    """Names a `Scope` or a `Handler`, from that statement on."""


class Scope(NamedTuple):
    """A block that a `Leave` inside it can end early. It serves `break` and `continue`."""

    label: Label
    body: Block


class Leave(NamedTuple):
    label: Label


class Handler(NamedTuple):
    """A way out of the function, for the `Check`s later in this block. Only they run its body.

    The body sees the values that are visible here, and may use no variable.
    """

    label: Label
    body: Block


class Check(NamedTuple):
    """Unless `condition` holds, run a handler and return."""

    condition: Expr
    label: Label


Statement: TypeAlias = (
    (Let | Declare | Assign | Read)
    | (Load | SplitLoad | Store | Transpose | Copy | Prefetch)
    | (Call | If | For | While)
    | (Scope | Leave | Handler | Check)
)
Block: TypeAlias = list[Statement]


class Function(NamedTuple):
    """The code of one task. If it `avoids_branches`, no scalar `select` may become a jump."""

    body: Block
    avoids_branches: bool = False


_WITH_BLOCKS = (If, While, For, Scope, Handler)


def blocks(statement: Statement) -> tuple[Block, ...]:
    """Return the blocks that are directly inside a statement."""
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    if isinstance(statement, While):
        return statement.test, statement.body
    return (statement.body,) if isinstance(statement, _WITH_BLOCKS) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Yield every statement of a block, and of the blocks inside it."""
    stack = block[::-1]
    while stack:
        yield (statement := stack.pop())
        if isinstance(statement, _WITH_BLOCKS):
            for inner in reversed(blocks(statement)):
                stack += inner[::-1]


def definitions(statement: Statement) -> Sequence[Expr]:
    """Return the values that a statement defines for the rest of its block."""
    if isinstance(statement, Read | SplitLoad):
        return (statement.result,)
    if isinstance(statement, Call) and statement.result is not None:
        return (statement.result,)
    return statement.results if isinstance(statement, Load) else ()


def operands(statement: Statement) -> list[Expr]:
    """Return the expressions that a statement computes before it runs, and before its blocks do."""
    found: list[Expr] = []
    for name, field in zip(statement._fields, statement, strict=True):
        if name in ("values", "rows", "arguments"):
            found += field  # type: ignore[arg-type]
        elif isinstance(field, Expr) and name not in ("result", "variable", "counter"):
            found.append(field)
    return [] if isinstance(statement, While) else found
