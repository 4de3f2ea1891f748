"""The one kernel form: nested passes over loops, with scalar statements placed where they belong.

A kernel holds structure only. Addresses, scalars, long extents and large strides are `Argument`s,
so a kernel is its own cache key, and serves every size. Statements name their results by number. A
result is a tuple of scalars; only complex numbers and the states of reductions have more than one.

A kernel runs as independent tasks. Each covers one tile of every tiled loop, and the whole of the
other loops. No loop is ever empty.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from ndfuse._basics.dtypes import DType
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.functions import Reducer, ScalarFunction


class Argument(NamedTuple):
    """One 64-bit word of the launch's arguments."""

    number: int


class RowBuffer(NamedTuple):
    """A task's private memory, `offset` bytes into its scratch space."""

    offset: int
    space: str = "scratch"  # Tuples compare by their items: this tells it from an Argument.


Size: TypeAlias = int | Argument


class Loop(NamedTuple):
    """A tiled loop is cut into `tiles` pieces of length `tile`."""

    extent: Size
    tile: Argument | None = None
    tiles: Argument | None = None


class Linear(NamedTuple):
    """A constant plus multiples of loop counters. The term `~loop` counts that loop's tiles."""

    terms: tuple[tuple[int, Size], ...]
    constant: int = 0

    def stride(self, loop: int) -> Size:
        return dict(self.terms).get(loop, 0)


class Scalar(NamedTuple):
    result: int
    dtype: DType
    argument: Argument


class Position(NamedTuple):
    """The integer `start + at`."""

    result: int
    dtype: DType
    start: Size
    at: Linear


class IsFirst(NamedTuple):
    """Whether all of `loops` are at the start of their tile."""

    result: int
    loops: tuple[int, ...]


class Load(NamedTuple):
    """Read `pointer[at + indirect]`, where `indirect` names an int64 result."""

    result: int
    dtype: DType
    pointer: Argument | RowBuffer
    at: Linear
    indirect: int | None = None


class Compute(NamedTuple):
    result: int
    function: ScalarFunction
    args: tuple[int, ...]
    cost: int
    dtypes: tuple[DType, ...]


class Running(NamedTuple):
    """The result of `function(previous, arg)`, in order along the pass that this is directly in."""

    result: int
    function: ScalarFunction
    arg: int
    identity: float
    dtype: DType
    cost: int = 1


class Store(NamedTuple):
    """Write one part of a result. Stores come last in their block, after all its loads."""

    source: int
    dtype: DType
    pointer: Argument | RowBuffer
    at: Linear
    part: int = 0


class Reduce(NamedTuple):
    """Start at the reducer's identity, and apply `function(*state, *args)` after each iteration."""

    result: int
    reducer: Reducer
    function: ScalarFunction
    args: tuple[int, ...]
    cost: int


class Pass(NamedTuple):
    loop: int
    body: tuple[Statement, ...]
    reductions: tuple[Reduce, ...] = ()


Statement: TypeAlias = Scalar | Position | IsFirst | Load | Compute | Running | Store | Pass


class Kernel(NamedTuple):
    """`is_huge` is non-zero at run time if what the kernel stores is too large for any cache."""

    loops: tuple[Loop, ...]
    body: tuple[Statement, ...]
    is_huge: Argument | None = None


def statements(body: tuple[Statement, ...]) -> Iterator[Statement]:
    """Yield every statement of a block, and of the passes inside it."""
    for statement in body:
        yield statement
        if isinstance(statement, Pass):
            yield from statements(statement.body)
