"""Elementwise functions that NumPy has and the Array API standard does not."""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import binary, into
from ndfuse._graph.operations import Elementwise, unchanged
from ndfuse._ir import maths
from ndfuse._ir.scalar import Expr, convert, select
from ndfuse._ops import rounding
from ndfuse._ops.activations import real_array, widened
from ndfuse._ops.casting import astype
from ndfuse._ops.composites import as_one
from ndfuse._ops.logic import equal, where
from ndfuse._ops.trigonometry import cos, sin
from ndfuse._ops.ufuncs import Options, Out, qualified, ufunc


def _fmod(a: Expr, b: Expr) -> Expr:
    if a.kind == "f":
        return maths.fmod(a, b)
    assert rounding.REMAINDER.lowering is not None
    left = rounding.REMAINDER.lowering(a, b)
    return left if a.kind == "u" else select(left.ne(0) & ((a ^ b) < 0), left - b, left)


FMOD = Elementwise(
    "fmod",
    np.fmod,
    _fmod,
    derivative=(unchanged, lambda g, y, a, b: g * rounding.rint((y - a) / b)),
)


@ufunc
def fmod(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the remainder that has the sign of `x1`, as C does.

    >>> nd.fmod([7, -7], 3).tolist()
    [1, -1]
    """
    if options:
        return qualified(fmod, options, out, x1, x2)
    return binary(FMOD, x1, x2, out)


def _step(x: Expr, at_zero: Expr) -> Expr:
    return select(x.eq(0), at_zero, select(x.eq(x), convert(x > 0, x.dtype), x))


HEAVISIDE = Elementwise(
    "heaviside",
    np.heaviside,
    _step,
    derivative=(None, lambda g, _y, x, _at_zero: where(x == 0, g, 0)),
)


@ufunc
def heaviside(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return 0 where `x1` is negative, `x2` where it is 0, and 1 where it is positive.

    >>> nd.heaviside([-2.0, 0.0, 3.0], 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    if options:
        return qualified(heaviside, options, out, x1, x2)
    return binary(HEAVISIDE, x1, x2, out)


def _sinc(x: NDArray) -> NDArray:
    angle = where(x == 0, 1, x * math.pi)
    return where(x == 0, 1, sin(angle) / angle)


def _by_sinc(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    """Near 0 the quotient cancels, and eight terms of its series are exact to the last digit."""
    is_near = abs(x) < 0.25
    angle = where(is_near, x, 0) * math.pi
    series: Any = 0
    for n in range(8, 0, -1):
        series = series * angle * angle + (-1) ** n * 2 * n * math.pi / math.factorial(2 * n + 1)
    return g * where(is_near, series * angle, (cos(x * math.pi) - y) / where(is_near, 1, x))


def sinc(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `sin(pi * x) / (pi * x)`, and 1 at 0.

    >>> nd.sinc([0.0, 0.5]).round(4).tolist()
    [1.0, 0.6366]
    """
    x, dtype = widened(as_array(x, "sinc"))
    result = as_one("sinc", _sinc, x, derivative=(_by_sinc,))
    return into(out, astype(result, dtype, copy=False), "sinc")


def isposinf(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return whether `x` is positive infinity.

    >>> nd.isposinf([nd.inf, -nd.inf]).tolist()
    [True, False]
    """
    return equal(real_array(x, "isposinf"), math.inf, out=out)


def isneginf(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return whether `x` is negative infinity.

    >>> nd.isneginf([nd.inf, -nd.inf]).tolist()
    [False, True]
    """
    return equal(real_array(x, "isneginf"), -math.inf, out=out)
