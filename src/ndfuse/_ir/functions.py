"""Scalar functions as kernels refer to them: hashable, so that equal kernels compare equal.

A complex number is two consecutive arguments or results: its real and its imaginary part.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from typing import TypeAlias

from ndfuse._basics.dtypes import DType, bool_, float32, is_half, parts_of
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.casts import cast
from ndfuse._ir.maths.complexes import Complex, Formula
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
    finish: ScalarFunction
    position: DType | None = None

    def start(self) -> list[Expr]:
        return list(map(constant, self.identity, self.dtypes))

    def restarted(self, is_first: Expr, *state: Expr) -> list[Expr]:
        return [select(is_first, *pair) for pair in zip(self.start(), state, strict=True)]


@cache
def caster(dtype: DType) -> Lowering:
    return lambda x: cast(x, dtype)


def _converted(parts: Sequence[Expr], dtype: DType) -> Expr | Sequence[Expr]:
    if dtype.kind == "c":
        part = parts_of(dtype)[0]
        return [cast(x, part) for x in (*parts, constant(0, part))[:2]]
    if dtype == bool_ and len(parts) == 2:
        return parts[0].ne(0) | parts[1].ne(0)
    return cast(parts[0], dtype)


@cache
def converter(dtype: DType) -> ScalarFunction:
    """Return `astype` for a number that may be complex, as `dtype` may."""
    return lambda *parts: _converted(parts, dtype)


@cache
def on_parts(formula: Formula, dtypes: tuple[DType, ...], dtype: DType) -> ScalarFunction:
    """Return `formula` as a function of its operands' parts, with its result cast to `dtype`."""

    def function(*args: Expr) -> Expr | Sequence[Expr]:
        parts = iter(args)
        operands = [Complex(*islice(parts, 2)) if x.kind == "c" else next(parts) for x in dtypes]
        return _converted(formula(*operands), dtype)

    return function


@cache
def rounded(lowering: Lowering, dtype: DType) -> ScalarFunction:
    """Return `lowering` with half-precision operands widened, and its result cast to `dtype`."""

    def function(*args: Expr) -> Expr | Sequence[Expr]:
        result = lowering(*(cast(x, float32) if is_half(x.dtype) else x for x in args))
        return _converted([result], dtype)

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
