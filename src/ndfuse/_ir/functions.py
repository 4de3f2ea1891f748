"""Scalar functions as kernels refer to them: hashable, so that equal kernels compare equal."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from ndfuse._basics.dtypes import DType, float32, is_half
from ndfuse._ir.casts import cast
from ndfuse._ir.scalar import Expr, Lowering, constant, select

ScalarFunction: TypeAlias = Callable[..., Expr | Sequence[Expr]]

_FREE = frozenset(("input", "constant", "reinterpret"))
_SLOW = {"div": 6, "sqrt": 8}


class Reducer(NamedTuple):
    """How a reduction accumulates elements into a state of one or more numbers.

    `step(*state, element)` takes in one more element, followed by its position if `position` is a
    dtype; within one partial reduction, positions only increase. `merge(*state, *state)` combines
    two partial reductions, in either order. `finish(*state)` gives the result.
    """

    dtypes: tuple[DType, ...]
    identity: tuple[float, ...]
    step: ScalarFunction
    merge: ScalarFunction
    finish: Lowering
    position: DType | None = None

    def start(self) -> list[Expr]:
        return list(map(constant, self.identity, self.dtypes))

    def restarted(self, is_first: Expr, *state: Expr) -> list[Expr]:
        return [select(is_first, *pair) for pair in zip(self.start(), state, strict=True)]


@cache
def caster(dtype: DType) -> Lowering:
    return lambda x: cast(x, dtype)


@cache
def rounded(lowering: Lowering, dtype: DType) -> Lowering:
    """Return `lowering` with half-precision operands widened, and its result cast to `dtype`."""

    def function(*args: Expr) -> Expr:
        return cast(lowering(*(cast(x, float32) if is_half(x.dtype) else x for x in args)), dtype)

    return function


@cache
def describe(function: ScalarFunction, dtypes: tuple[DType, ...]) -> tuple[tuple[DType, ...], int]:
    """Return the dtypes of a function's results, and about how many instructions it takes."""
    results = function(*(Expr("input", dtype) for dtype in dtypes))
    outputs = [results] if isinstance(results, Expr) else list(results)
    seen, stack = set(outputs), list(outputs)
    while stack:
        unseen = set(stack.pop().args) - seen
        seen |= unseen
        stack += unseen
    cost = sum(_SLOW.get(expr.op, 1) for expr in seen if expr.op not in _FREE)
    return tuple(output.dtype for output in outputs), cost
