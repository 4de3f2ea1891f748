"""Exponentials, logarithms and roots. Integers give floats, as in NumPy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._core import handle
from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import RESULT, Elementwise, keeps
from ndfuse._ir import maths
from ndfuse._ir.ufuncs import as_result
from ndfuse._ops.composites import per_length
from ndfuse._ops.elementwise.logic import isinf, where
from ndfuse._ops.elementwise.special import sigmoid
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


EXP = Elementwise("exp", np.exp, derivative=(keeps(RESULT)(lambda g, y, _x: g * y),))


def exp(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return e to the power `x`.

    >>> nd.exp([0.0, 1.0]).round(4).tolist()
    [1.0, 2.7183]
    """
    if options:
        return qualified(exp, options, out, x)
    return apply(EXP, x, out=out)


EXP2 = Elementwise(
    "exp2", np.exp2, derivative=(keeps(RESULT)(lambda g, y, _x: g * math.log(2) * y),)
)


def exp2(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return 2 to the power `x`.

    >>> nd.exp2([3.0, -1.0]).tolist()
    [8.0, 0.5]
    """
    if options:
        return qualified(exp2, options, out, x)
    return apply(EXP2, x, out=out)


def _expm1(x: Any) -> Any:
    """Return `expm1(x)`, with the Array API's complex special values, which NumPy lacks.

    They are taken from `exp(x) - 1`.
    """
    result = np.expm1(x)
    if result.dtype.kind != "c":
        return result
    is_special = ~np.isfinite(result) | ~np.isfinite(x) | (x == 0)
    return np.where(is_special, np.exp(x) - 1, result)[()] if is_special.any() else result


EXPM1 = Elementwise(
    "expm1", _expm1, maths.expm1, as_result, derivative=(keeps(0)(lambda g, _y, x: g * exp(x)),)
)


def expm1(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `exp(x) - 1`, accurately near 0.

    >>> nd.expm1([0.0, 1.0]).round(4).tolist()
    [0.0, 1.7183]
    """
    if options:
        return qualified(expm1, options, out, x)
    return apply(EXPM1, x, out=out)


LOG = Elementwise("log", np.log, derivative=(keeps(0)(lambda g, _y, x: g / x),))


def log(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the natural logarithm.

    >>> nd.log([1.0, 2.0]).round(4).tolist()
    [0.0, 0.6931]
    """
    if options:
        return qualified(log, options, out, x)
    return apply(LOG, x, out=out)


LOG2 = Elementwise(
    "log2", np.log2, derivative=(keeps(0)(lambda g, _y, x: g * math.log2(math.e) / x),)
)


def log2(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the logarithm to base 2.

    >>> nd.log2([8.0, 0.5]).tolist()
    [3.0, -1.0]
    """
    if options:
        return qualified(log2, options, out, x)
    return apply(LOG2, x, out=out)


LOG10 = Elementwise(
    "log10", np.log10, derivative=(keeps(0)(lambda g, _y, x: g * math.log10(math.e) / x),)
)


def log10(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the logarithm to base 10.

    >>> nd.log10([100.0]).tolist()
    [2.0]
    """
    if options:
        return qualified(log10, options, out, x)
    return apply(LOG10, x, out=out)


LOG1P = Elementwise("log1p", np.log1p, derivative=(keeps(0)(lambda g, _y, x: g / (x + 1)),))


def log1p(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `log(1 + x)`, accurately near 0.

    >>> nd.log1p([0.0, 1.0]).round(4).tolist()
    [0.0, 0.6931]
    """
    if options:
        return qualified(log1p, options, out, x)
    return apply(LOG1P, x, out=out)


def _share(g: NDArray, a: Any, b: Any) -> NDArray:
    """Return the gradient of `logaddexp(a, b)` for `a`. Equal infinities get half of `g` each."""
    if type(b) is not handle.Array and math.isfinite(b):
        return g * sigmoid(a - b if b else a)
    return g * sigmoid(where(isinf(a) & (a == b), 0, a - b))


LOGADDEXP = Elementwise(
    "logaddexp",
    np.logaddexp,
    derivative=(
        keeps(0, 1)(lambda g, _y, a, b: _share(g, a, b)),
        keeps(0, 1)(lambda g, _y, a, b: _share(g, b, a)),
    ),
)


@ufunc
def logaddexp(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `log(exp(x1) + exp(x2))` without overflow.

    >>> nd.logaddexp([1000.0], 1000.0).round(4).tolist()
    [1000.6931]
    """
    if options:
        return qualified(logaddexp, options, out, x1, x2)
    return apply(LOGADDEXP, x1, x2, out=out)


CBRT = Elementwise("cbrt", np.cbrt, derivative=(keeps(RESULT)(lambda g, y, _x: g / (y * y * 3)),))


def cbrt(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the real cube root.

    >>> nd.cbrt([-8.0, 64.0]).tolist()
    [-2.0, 4.0]
    """
    if options:
        return qualified(cbrt, options, out, x)
    return apply(CBRT, x, out=out)


HYPOT = Elementwise(
    "hypot",
    np.hypot,
    derivative=(
        keeps(RESULT, 0)(lambda g, y, a, _b: g * per_length(a, y)),
        keeps(RESULT, 1)(lambda g, y, _a, b: g * per_length(b, y)),
    ),
)


@ufunc
def hypot(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `sqrt(x1**2 + x2**2)` without overflow.

    >>> nd.hypot([3.0], 4.0).tolist()
    [5.0]
    """
    if options:
        return qualified(hypot, options, out, x1, x2)
    return apply(HYPOT, x1, x2, out=out)
