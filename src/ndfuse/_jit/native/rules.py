"""How one element of a ufunc's result is computed, as the operations compute it too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import DType, bool_
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import maths
from ndfuse._ir.casts import cast
from ndfuse._ir.functions import ScalarFunction, describe, rounded
from ndfuse._ir.maths.complexes import BY_UFUNC, Complex
from ndfuse._ir.maths.fixed_powers import COMPILED_IN, power_by
from ndfuse._ir.scalar import Expr, Lowering, constant, rarely, select
from ndfuse._ir.ufuncs import LOWERINGS, signature_of
from ndfuse._ir.ufuncs import Kind as Kind
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native.data import parts_of

LARGEST_EXPONENT = 63


_OF_SCIPY: dict[str, Lowering] = {"erf": maths.erf, "erfc": maths.erfc, "expit": maths.sigmoid}


class Rule(NamedTuple):
    """`function` takes the parts of its operands, once they are cast to `dtypes`."""

    function: ScalarFunction
    dtypes: tuple[DType, ...]
    dtype: DType

    @property
    def cost(self) -> int:
        return described(self.function, tuple(x for y in self.dtypes for x in parts_of(y)))[1]


@dataclass(frozen=True)
class WhereNeeded:
    """Takes a mask and then a function's own arguments. It skips vectors that select nothing."""

    function: ScalarFunction

    def __call__(self, mask: Expr, *parts: Expr) -> Sequence[Expr]:
        dtypes = describe(self.function, tuple(x.dtype for x in parts))[0]
        return [
            rarely(mask, _one_result(self.function, n), parts, constant(0, dtype))
            for n, dtype in enumerate(dtypes)
        ]


@cache
def _one_result(function: ScalarFunction, number: int) -> Callable[..., Expr]:
    return lambda *parts: results(function(*parts))[number]


def described(function: ScalarFunction, dtypes: tuple[DType, ...]) -> tuple[tuple[DType, ...], int]:
    """Return the dtypes of a function's results, and its cost if no work is skipped."""
    if type(function) is WhereNeeded:
        return describe(function.function, dtypes[1:])
    return describe(function, dtypes)


def results(found: Expr | Sequence[Expr]) -> tuple[Expr, ...]:
    return (found,) if isinstance(found, Expr) else tuple(found)


def same(*parts: Expr) -> Sequence[Expr]:
    return parts


def zeros(*parts: Expr) -> Sequence[Expr]:
    """Does as `same` does, and marks the array that `np.zeros` makes."""
    return parts


@cache
def converter(source: DType, dtype: DType) -> ScalarFunction:
    if source.kind == "c" and dtype.kind != "c":
        raise Refusal("casts a complex number to a real one")

    def convert(*parts: Expr) -> Sequence[Expr]:
        padded = (*parts, constant(0, parts_of(dtype)[0]))
        return [cast(x, to) for x, to in zip(padded, parts_of(dtype), strict=False)]

    return convert


def chosen(condition: Expr, *parts: Expr) -> Sequence[Expr]:
    half = len(parts) // 2
    return [select(condition, a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]


@cache
def _on_parts(formula: Callable[..., Sequence[Expr]]) -> ScalarFunction:
    return lambda *parts: formula(*map(Complex, parts[::2], parts[1::2]))


def _lowering(ufunc: np.ufunc) -> Lowering | None:
    """Any ufunc here that is not NumPy's is SciPy's."""
    return LOWERINGS.get(ufunc) or _OF_SCIPY.get(ufunc.__name__)


def loop_dtypes(ufunc: np.ufunc, *kinds: Kind) -> tuple[DType, ...]:
    """Return the dtypes that NumPy casts the operands to, and last that of the result."""
    is_alone = not any(isinstance(x, np.dtype) for x in kinds)
    try:
        return ufunc.resolve_dtypes((*(map(np.dtype, kinds) if is_alone else kinds), None))
    except TypeError:
        raise Refusal(f"raises TypeError in `{ufunc.__name__}`") from None


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """The exponent lies between 0 and `LARGEST_EXPONENT`."""
    result = constant(1, base.dtype)
    for bit in range(LARGEST_EXPONENT.bit_length()):
        result, base = select((exponent & 1 << bit).ne(0), result * base, result), base * base
    return result


@cache
def _rule(ufunc: np.ufunc, names: tuple[Any, ...]) -> Rule:
    kinds: tuple[Any, ...] = tuple(np.dtype(x) if isinstance(x, str) else x for x in names)
    *dtypes, dtype = loop_dtypes(ufunc, *kinds)
    if any(x.kind == "c" for x in dtypes) and ufunc in BY_UFUNC:
        return Rule(_on_parts(BY_UFUNC[ufunc]), tuple(dtypes), dtype)
    is_real = all(np.dtype(x).kind != "c" for x in (*kinds, dtype))
    if not (
        is_real
        and (lowering := _lowering(ufunc))
        and (cast_to := signature_of(ufunc)(kinds, dtype))
    ):
        shown = ", ".join(getattr(x, "__name__", str(x)) for x in kinds)
        raise Refusal(f"calls `{ufunc.__name__}` on {shown}")
    return Rule(rounded(lowering, dtype), cast_to, dtype)


def rule(ufunc: np.ufunc, *kinds: Kind) -> Rule:
    """Python numbers with no array or NumPy scalar beside them take NumPy's default dtypes."""
    is_alone = not any(isinstance(x, np.dtype) for x in kinds)
    # A dtype compares equal to the Python type that it is the default for, so it cannot be a key.
    names = (np.dtype(x).char if is_alone or isinstance(x, np.dtype) else x for x in kinds)
    return _rule(ufunc, tuple(names))


def power_rule(dtype: DType, exponent: Any) -> Rule | None:
    """Return the rule for a constant exponent that multiplication serves, if there is one."""
    if type(exponent) not in (int, float) or dtype == bool_:
        return None
    if dtype.kind == "c":
        ufunc = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal, 1: np.positive}.get(exponent)
        return rule(ufunc, dtype) if ufunc else None
    result = np.result_type(dtype, exponent)
    if exponent not in COMPILED_IN or (exponent < 0 and result.kind != "f"):
        return None
    return Rule(rounded(power_by(exponent), result), (result,), result)
