"""Circular and hyperbolic functions, and their inverses. Angles are in radians."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import RESULT, Elementwise, keeps
from ndfuse._ops.composites import per_length
from ndfuse._ops.elementwise.arithmetic import sqrt
from ndfuse._ops.elementwise.exponentials import hypot
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


SIN = Elementwise("sin", np.sin, derivative=(keeps(0)(lambda g, _y, x: g * cos(x)),))


def sin(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the sine.

    >>> nd.sin([0.0, 1.0]).round(4).tolist()
    [0.0, 0.8415]
    """
    if options:
        return qualified(sin, options, out, x)
    return apply(SIN, x, out=out)


COS = Elementwise("cos", np.cos, derivative=(keeps(0)(lambda g, _y, x: -g * sin(x)),))


def cos(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the cosine.

    >>> nd.cos([0.0, 1.0]).round(4).tolist()
    [1.0, 0.5403]
    """
    if options:
        return qualified(cos, options, out, x)
    return apply(COS, x, out=out)


TAN = Elementwise("tan", np.tan, derivative=(keeps(RESULT)(lambda g, y, _x: g * (y * y + 1)),))


def tan(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the tangent.

    >>> nd.tan([0.0, 1.0]).round(4).tolist()
    [0.0, 1.5574]
    """
    if options:
        return qualified(tan, options, out, x)
    return apply(TAN, x, out=out)


ASIN = Elementwise(
    "asin", np.asin, derivative=(keeps(0)(lambda g, _y, x: g / sqrt((1 - x) * (1 + x))),)
)


def asin(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse sine, from -pi/2 to pi/2.

    >>> nd.asin([0.0, 1.0]).round(4).tolist()
    [0.0, 1.5708]
    """
    if options:
        return qualified(asin, options, out, x)
    return apply(ASIN, x, out=out)


ACOS = Elementwise(
    "acos", np.acos, derivative=(keeps(0)(lambda g, _y, x: -g / sqrt((1 - x) * (1 + x))),)
)


def acos(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse cosine, from 0 to pi.

    >>> nd.acos([-1.0, 1.0]).round(4).tolist()
    [3.1416, 0.0]
    """
    if options:
        return qualified(acos, options, out, x)
    return apply(ACOS, x, out=out)


ATAN = Elementwise("atan", np.atan, derivative=(keeps(0)(lambda g, _y, x: g / (x * x + 1)),))


def atan(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse tangent, from -pi/2 to pi/2.

    >>> nd.atan([0.0, 1.0]).round(4).tolist()
    [0.0, 0.7854]
    """
    if options:
        return qualified(atan, options, out, x)
    return apply(ATAN, x, out=out)


def _per_square(x: Any, a: Any, b: Any) -> NDArray:
    """Return `x / (a**2 + b**2)` without overflow, and 0 at the origin."""
    length = hypot(a, b)
    return per_length(per_length(x, length), length)


ATAN2 = Elementwise(
    "atan2",
    np.atan2,
    derivative=(
        keeps(0, 1)(lambda g, _y, a, b: g * _per_square(b, a, b)),
        keeps(0, 1)(lambda g, _y, a, b: -g * _per_square(a, a, b)),
    ),
)


@ufunc
def atan2(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the angle of the point whose y is `x1` and whose x is `x2`, from -pi to pi.

    >>> nd.atan2([1.0, -1.0], -1.0).round(4).tolist()
    [2.3562, -2.3562]
    """
    if options:
        return qualified(atan2, options, out, x1, x2)
    return apply(ATAN2, x1, x2, out=out)


SINH = Elementwise("sinh", np.sinh, derivative=(keeps(0)(lambda g, _y, x: g * cosh(x)),))


def sinh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the hyperbolic sine.

    >>> nd.sinh([0.0, 1.0]).round(4).tolist()
    [0.0, 1.1752]
    """
    if options:
        return qualified(sinh, options, out, x)
    return apply(SINH, x, out=out)


COSH = Elementwise("cosh", np.cosh, derivative=(keeps(0)(lambda g, _y, x: g * sinh(x)),))


def cosh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the hyperbolic cosine.

    >>> nd.cosh([0.0, 1.0]).round(4).tolist()
    [1.0, 1.5431]
    """
    if options:
        return qualified(cosh, options, out, x)
    return apply(COSH, x, out=out)


TANH = Elementwise("tanh", np.tanh, derivative=(keeps(RESULT)(lambda g, y, _x: g * (1 - y * y)),))


def tanh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the hyperbolic tangent.

    >>> nd.tanh([0.0, 1.0]).round(4).tolist()
    [0.0, 0.7616]
    """
    if options:
        return qualified(tanh, options, out, x)
    return apply(TANH, x, out=out)


@keeps(0)
def _by_asinh(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return g / (sqrt(x * x + 1) if x.dtype.kind == "c" else hypot(x, 1))


ASINH = Elementwise("asinh", np.asinh, derivative=(_by_asinh,))


def asinh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse hyperbolic sine.

    >>> nd.asinh([0.0, 1.0]).round(4).tolist()
    [0.0, 0.8814]
    """
    if options:
        return qualified(asinh, options, out, x)
    return apply(ASINH, x, out=out)


@keeps(0)
def _by_acosh(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return g / (sqrt(x - 1) * sqrt(x + 1))


ACOSH = Elementwise("acosh", np.acosh, derivative=(_by_acosh,))


def acosh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse hyperbolic cosine.

    >>> nd.acosh([1.0, 2.0]).round(4).tolist()
    [0.0, 1.317]
    """
    if options:
        return qualified(acosh, options, out, x)
    return apply(ACOSH, x, out=out)


ATANH = Elementwise(
    "atanh", np.atanh, derivative=(keeps(0)(lambda g, _y, x: g / ((1 - x) * (1 + x))),)
)


def atanh(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the inverse hyperbolic tangent.

    >>> nd.atanh([0.0, 0.5]).round(4).tolist()
    [0.0, 0.5493]
    """
    if options:
        return qualified(atanh, options, out, x)
    return apply(ATANH, x, out=out)
