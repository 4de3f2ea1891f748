"""Elementwise functions that NumPy has and the Array API standard does not."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_operand
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import as_number
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, Elementwise, keeps, unchanged
from ndfuse._ops.composites import as_one
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import arithmetic, rounding
from ndfuse._ops.elementwise.logic import equal, where
from ndfuse._ops.elementwise.trigonometry import atan2, cos, sin
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc
from ndfuse._ops.operands import real_array, real_floats, widened
from ndfuse._ops.sorting.parallel import by_elements

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


FMOD = Elementwise(
    "fmod",
    np.fmod,
    derivative=(unchanged, keeps(RESULT, 0, 1)(lambda g, y, a, b: g * rounding.rint((y - a) / b))),
)


@ufunc
def fmod(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the remainder that has the sign of `x1`, as C does.

    >>> nd.fmod([7, -7], 3).tolist()
    [1, -1]
    """
    if options:
        return qualified(fmod, options, out, x1, x2)
    return apply(FMOD, x1, x2, out=out)


HEAVISIDE = Elementwise(
    "heaviside",
    np.heaviside,
    derivative=(None, keeps(0)(lambda g, _y, x, _at_zero: where(x == 0, g, 0))),
)


@ufunc
def heaviside(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return 0 where `x1` is negative, `x2` where it is 0, and 1 where it is positive.

    >>> nd.heaviside([-2.0, 0.0, 3.0], 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    if options:
        return qualified(heaviside, options, out, x1, x2)
    return apply(HEAVISIDE, x1, x2, out=out)


def _sinc(x: NDArray) -> NDArray:
    angle = where(x == 0, 1, x * math.pi)
    return where(x == 0, 1, sin(angle) / angle)


@keeps(RESULT, 0)
def _by_sinc(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    """Return the gradient of `sinc`.

    Near 0 the closed form suffers cancellation, so eight terms of the Taylor series are used, which
    give full precision.
    """
    is_near = abs(x) < 0.25
    angle = where(is_near, x, 0) * math.pi
    series: Any = 0
    for n in range(8, 0, -1):
        series = series * angle * angle + (-1) ** n * 2 * n * math.pi / math.factorial(2 * n + 1)
    return g * where(is_near, series * angle, (cos(x * math.pi) - y) / where(is_near, 1, x))


@composite
def sinc(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `sin(pi * x) / (pi * x)`, and 1 at 0.

    >>> nd.sinc([0.0, 0.5]).round(4).tolist()
    [1.0, 0.6366]
    """
    x, dtype = widened(as_array(x, "sinc"))
    result = as_one("sinc", _sinc, x, derivative=(_by_sinc,))
    return into(out, as_number(astype(result, dtype, copy=False)), "sinc")


@composite
def isposinf(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return whether `x` is positive infinity.

    >>> nd.isposinf([nd.inf, -nd.inf]).tolist()
    [True, False]
    """
    return equal(real_array(x, "isposinf"), math.inf, out=out)


@composite
def isneginf(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return whether `x` is negative infinity.

    >>> nd.isneginf([nd.inf, -nd.inf]).tolist()
    [False, True]
    """
    return equal(real_array(x, "isneginf"), -math.inf, out=out)


@composite
def fabs(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the magnitude of real numbers, as floats.

    >>> nd.fabs([-1, 2]).tolist()
    [1.0, 2.0]
    """
    if options:
        return qualified(fabs, options, out, x)
    return arithmetic.abs(real_floats(x, "fabs"), out=out)


@composite
def angle(z: Operand, /, deg: bool = False) -> NDArray:
    """Return the phase of complex numbers, from -pi to pi or in degrees.

    >>> nd.angle([1j, -1], deg=True).tolist()
    [90.0, 180.0]
    """
    z = as_array(z, "angle")
    phase = atan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return phase * (180 / math.pi) if deg else phase


def _of_integers(function: np.ufunc, x1: Operand, x2: Operand, out: NDArray | None) -> NDArray:
    name = function.__name__
    operands = (as_operand(x, name) for x in (x1, x2))
    return into(out, at_once(name, by_elements, function, *operands), name)


@ufunc
@composite
def gcd(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the greatest common divisor of integers.

    >>> nd.gcd([12, 7], 18).tolist()
    [6, 1]
    """
    if options:
        return qualified(gcd, options, out, x1, x2)
    return _of_integers(np.gcd, x1, x2, out)


@ufunc
@composite
def lcm(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the least common multiple of integers.

    >>> nd.lcm([4, 5], 6).tolist()
    [12, 30]
    """
    if options:
        return qualified(lcm, options, out, x1, x2)
    return _of_integers(np.lcm, x1, x2, out)
