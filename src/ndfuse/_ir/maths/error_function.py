"""The error function, its complement and its inverse."""

import math

from ndfuse._basics.dtypes import float32, float64
from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.exponential import exp_of_product
from ndfuse._ir.maths.floats import at_most, clamp, polynomial, scale
from ndfuse._ir.maths.logarithmic import log
from ndfuse._ir.scalar import Expr, copysign, fma, select, sqrt

_ERF_IS_ONE = {float32: 4.0, float64: 6.0}
_ERFC_IS_ZERO = {float32: 10.5, float64: 27.5}


def erf(x: Expr) -> Expr:
    # `w / sqrt(1 + w**2)` saturates as erf does, and is insensitive to errors in a large `w`. So
    # one polynomial covers all inputs, whereas the usual two-piece method also needs an
    # exponential.
    x = clamp(x, _ERF_IS_ONE[x.dtype])
    w = fma(x, polynomial(x * x, coefficients.ERF[x.dtype]), x)
    return w / sqrt(fma(w, w, 1))


def erfc(x: Expr) -> Expr:
    size = at_most(abs(x), _ERFC_IS_ZERO[x.dtype])
    t = size / (size + 3)
    excess = t * polynomial(t - 0.5, coefficients.ERFC[x.dtype])
    m, n = exp_of_product(-size, size, None, -size * size)
    divisor = fma(size, 2, 1)
    # Undoing the rounding of the divisor saves up to one ULP.
    excess -= fma(size, 2, 1 - divisor) / divisor
    upper = scale(fma(m, excess, m) / divisor, n)
    return select(x < 0, 2 - upper, upper)


def erfinv(x: Expr) -> Expr:
    w = -log(fma(-x, x, 1))
    slope = polynomial(w - 2, coefficients.ERFINV_CENTRE[x.dtype])
    centre = fma(x, fma(w, slope, math.sqrt(math.pi) / 2 - 1), x)
    root = sqrt(w)
    tail = root + polynomial(1 / root - 0.375, coefficients.ERFINV_TAIL[x.dtype])
    return copysign(select(w < 4, centre, tail), x)
