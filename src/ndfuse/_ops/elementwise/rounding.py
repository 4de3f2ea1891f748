"""Rounding, and the divisions that round. No integer division traps: dividing by zero gives 0."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._basics.dtypes import float32, float64
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import apply
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import CONSTANT, RESULT, Elementwise, keeps, unchanged
from ndfuse._ir.maths.division import quotient_and_remainder
from ndfuse._ir.scalar import Expr, select
from ndfuse._ir.ufuncs import as_result
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


FLOOR = Elementwise("floor", np.floor, derivative=CONSTANT)


def floor(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Round down.

    >>> nd.floor([-1.5, 1.5]).tolist()
    [-2.0, 1.0]
    """
    if options:
        return qualified(floor, options, out, x)
    return apply(FLOOR, x, out=out)


CEIL = Elementwise("ceil", np.ceil, derivative=CONSTANT)


def ceil(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Round up.

    >>> nd.ceil([-1.5, 1.5]).tolist()
    [-1.0, 2.0]
    """
    if options:
        return qualified(ceil, options, out, x)
    return apply(CEIL, x, out=out)


TRUNC = Elementwise("trunc", np.trunc, derivative=CONSTANT)


def trunc(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Round towards zero.

    >>> nd.trunc([-1.5, 1.5]).tolist()
    [-1.0, 1.0]
    """
    if options:
        return qualified(trunc, options, out, x)
    return apply(TRUNC, x, out=out)


RINT = Elementwise("rint", np.rint, derivative=CONSTANT)


def rint(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Round to the nearest whole number, ties to even, as a float.

    >>> nd.rint([0.5, 1.5]).tolist()
    [0.0, 2.0]
    """
    if options:
        return qualified(rint, options, out, x)
    return apply(RINT, x, out=out)


@composite
def round(x: Operand, /, decimals: int = 0, *, out: NDArray | None = None) -> NDArray:
    """Round to `decimals` places, ties to even, and keep the dtype.

    >>> nd.round([0.5, 1.5, 2.567]).tolist(), nd.round([2.567], 2).tolist()
    ([0.0, 2.0, 3.0], [2.57])
    """
    x = as_array(x, "round")
    if decimals >= 0 and x.dtype.kind in "iu":
        return into(out, x.copy("K"), "round")
    if decimals == 0:
        return rint(x, out=out)
    if x.dtype in (float32, float64) and 0 < decimals < 16:
        return into(out, rint(x * 10.0**decimals) / 10.0**decimals, "round")
    return into(out, at_once("round", np.round, x, decimals, derivative=CONSTANT), "round")


def _floor_divide(a: Any, b: Any) -> Any:
    """Floor-divide. For an infinite operand the Array API specifies `a / b`, unlike NumPy."""
    result = np.floor_divide(a, b)
    if result.dtype.kind in "iu":
        return result
    a, b = np.asarray(a, result.dtype), np.asarray(b, result.dtype)
    if not (np.count_nonzero(np.isinf(a)) or np.count_nonzero(np.isinf(b))):
        return result
    return np.divide(a, b, out=np.asarray(result), where=np.isinf(a) | np.isinf(b))[()]


def _quotient(a: Expr, b: Expr) -> Expr:
    whole = quotient_and_remainder(a, b)[0]
    if a.kind != "f":
        return whole
    return select(abs(a).eq(np.inf) | abs(b).eq(np.inf), a / b, whole)


FLOOR_DIVIDE = Elementwise("floor_divide", _floor_divide, _quotient, as_result, derivative=CONSTANT)


@ufunc
def floor_divide(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 // x2`, the quotient rounded down. If either is infinite, it is `x1 / x2`.

    >>> nd.floor_divide([7, -7], 2).tolist()
    [3, -4]
    """
    if options:
        return qualified(floor_divide, options, out, x1, x2)
    return apply(FLOOR_DIVIDE, x1, x2, out=out)


REMAINDER = Elementwise(
    "remainder",
    np.remainder,
    derivative=(unchanged, keeps(RESULT, 0, 1)(lambda g, y, a, b: g * rint((y - a) / b))),
)


@ufunc
def remainder(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 % x2`, which has the sign of `x2`.

    >>> nd.remainder([7, -7], 3).tolist()
    [1, 2]
    """
    if options:
        return qualified(remainder, options, out, x1, x2)
    return apply(REMAINDER, x1, x2, out=out)


@composite
def divmod(x1: Operand, x2: Operand, /) -> tuple[NDArray, NDArray]:
    """Return `x1 // x2` and `x1 % x2`.

    >>> [part.tolist() for part in nd.divmod([7, -7], 2)]
    [[3, -4], [1, 1]]
    """
    return floor_divide(x1, x2), remainder(x1, x2)
