"""Turning 64 random bits, given as two halves, into a number from some distribution.

Only exactly rounded operations that NumPy has are used, so no fused multiply-add and nothing from
`_ir.maths`: a stream must have the same bits whether NumPy or a kernel computes it.
"""

import math
from collections.abc import Sequence
from functools import reduce

from ndfuse._basics.dtypes import DType, float32, float64, int32, uint64
from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.floats import at_least, at_most, bias, fraction_bits
from ndfuse._ir.scalar import Expr, bits, constant, convert, rarely, reinterpret, select, sqrt

# The normal quantile as ratios of polynomials, lowest term first (Wichura, algorithm AS 241, 1988).
# fmt: off
_CENTRE = (
    (3.3871328727963666080e0, 1.3314166789178437745e2, 1.9715909503065514427e3,
     1.3731693765509461125e4, 4.5921953931549871457e4, 6.7265770927008700853e4,
     3.3430575583588128105e4, 2.5090809287301226727e3),
    (1.0, 4.2313330701600911252e1, 6.8718700749205790830e2, 5.3941960214247511077e3,
     2.1213794301586595867e4, 3.9307895800092710610e4, 2.8729085735721942674e4,
     5.2264952788528545610e3),
)
_TAIL = (
    (1.42343711074968357734e0, 4.63033784615654529590e0, 5.76949722146069140550e0,
     3.64784832476320460504e0, 1.27045825245236838258e0, 2.41780725177450611770e-1,
     2.27238449892691845833e-2, 7.74545014278341407640e-4),
    (1.0, 2.05319162663775882187e0, 1.67638483018380384940e0, 6.89767334985100004550e-1,
     1.48103976427480074590e-1, 1.51986665636164571966e-2, 5.47593808499534494600e-4,
     1.05075007164441684324e-9),
)
_FAR_TAIL = (
    (6.65790464350110377720e0, 5.46378491116411436990e0, 1.78482653991729133580e0,
     2.96560571828504891230e-1, 2.65321895265761230930e-2, 1.24266094738807843860e-3,
     2.71155556874348757815e-5, 2.01033439929228813265e-7),
    (1.0, 5.99832206555887937690e-1, 1.36929880922735805310e-1, 1.48753612908506148525e-2,
     7.86869131145613259100e-4, 1.84631831751005468180e-5, 1.42151175831644588870e-7,
     2.04426310338993978564e-15),
)
# fmt: on


def _polynomial(x: Expr, terms: Sequence[float]) -> Expr:
    return reduce(lambda total, term: total * x + term, terms[-3::-1], x * terms[-1] + terms[-2])


def _log(x: Expr) -> Expr:
    """Return the logarithm of a positive, normal number."""
    places = fraction_bits(x)
    carried = bits(x) + (1 << (places - 1))
    exponent = convert(convert((carried >> places) - bias(x), int32), x.dtype)
    mantissa = (carried & ((1 << places) - 1)) + bits(constant(0.75, x.dtype))
    f = reinterpret(mantissa, x.dtype) - 1
    s = f / (f + 2)
    square = s * s
    series = square * _polynomial(square, coefficients.LOG[x.dtype])
    return exponent * math.log(2) + (s * (series - f) + f)


def _as_float(half: Expr, dtype: DType) -> Expr:
    """Convert up to 31 bits. Processors without AVX-512 convert only signed 32-bit integers."""
    return convert(reinterpret(half, int32), dtype)


def uniform(high: Expr, low: Expr, dtype: DType) -> Expr:
    """Return a multiple of `2**-24` or `2**-53` that is at least 0 and below 1."""
    if dtype == float32:
        return _as_float(high >> 8, dtype) * 2.0**-24
    return _as_float(high >> 5, dtype) * 2.0**-27 + _as_float(low >> 6, dtype) * 2.0**-53


def _fine_uniform(high: Expr, low: Expr, dtype: DType) -> Expr:
    """Return a number above 0 and up to 1, with 62 bits of resolution near 0: it makes the tails.

    The lowest bit of `high` is left for a sign.
    """
    fine = (_as_float(low >> 1, dtype) + 0.5) * 2.0**-62
    return _as_float(high >> 1, dtype) * 2.0**-31 + fine


def exponential(high: Expr, low: Expr, dtype: DType) -> Expr:
    return 0 - _log(_fine_uniform(high, low, dtype))


def _far_tail(root: Expr) -> Expr:
    return _polynomial(root - 5, _FAR_TAIL[0]) / _polynomial(root - 5, _FAR_TAIL[1])


def _deviation(tail: Expr) -> Expr:
    """Return the number that a standard normal exceeds with probability `tail`, at most 1/2."""
    gap = 0.5 - tail
    is_central = gap <= 0.425
    inner, root = 0.180625 - gap * gap, sqrt(-_log(tail))
    outer = root - 1.6
    above = select(is_central, _polynomial(inner, _CENTRE[0]) * gap, _polynomial(outer, _TAIL[0]))
    below = select(is_central, _polynomial(inner, _CENTRE[1]), _polynomial(outer, _TAIL[1]))
    return rarely(root > 5, _far_tail, [root], above / below)


def normal(high: Expr, low: Expr, dtype: DType) -> Expr:
    size = _deviation(_fine_uniform(high, low, dtype) * 0.5)
    return select((high & 1).eq(0), -size, size)


def truncated_normal(
    high: Expr, low: Expr, lower: Expr, upper: Expr, below: Expr, inside: Expr, above: Expr
) -> Expr:
    """The last three are the probabilities that the two bounds cut the normal distribution into.

    Both tails of the result are worked out from their own end, so that neither loses digits.
    """
    near = _fine_uniform(high, low, float64) * 0.5
    is_left = (high & 1).eq(0)
    left = below + select(is_left, near, 1 - near) * inside
    right = above + select(is_left, 1 - near, near) * inside
    size = _deviation(at_most(left, right))
    return at_least(at_most(select(left < right, -size, size), upper), lower)


def high_product(a: Expr, b: Expr) -> Expr:
    """Return the upper half of the 128-bit product of two uint64."""
    assert a.dtype == uint64
    mask = 0xFFFFFFFF
    middle = (a >> 32) * (b & mask) + (((a & mask) * (b & mask)) >> 32)
    carried = (a & mask) * (b >> 32) + (middle & mask)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (carried >> 32)
