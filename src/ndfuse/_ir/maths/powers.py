"""Powers and roots."""

import math

from ndfuse._basics.dtypes import float32
from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.exponential import exp_limit, exp_of_product
from ndfuse._ir.maths.floats import bias, decompose, nearest_whole, polynomial, rounder, scale
from ndfuse._ir.scalar import (
    Expr,
    bits,
    constant,
    copysign,
    fma,
    lookup,
    rarely,
    select,
    sqrt,
    trunc,
)


def _long_log(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return `log(x)` as a head and a tail with about 12 extra bits, and a rough estimate.

    Only the estimate is right for zero and infinity.
    """
    dtype = x.dtype
    m, e = decompose(x)
    shifted = m + rounder(x) / 16
    centre = shifted - rounder(x) / 16
    # log(m / centre) is an odd series in `t = gap / mean`. The residual corrects the rounding of
    # `t`.
    gap = m - centre
    half_gap = 0.5 * gap
    inverse = 1 / (centre + half_gap)
    t = gap * inverse
    residual = fma(-t, half_gap, fma(-t, centre, gap))
    square = t * t
    small = fma(residual, inverse, lookup(coefficients.LOG_TAILS[dtype], bits(shifted), dtype))
    small = fma(t * square, polynomial(square, coefficients.LOG_STEP[dtype]), small)
    ln2_head, ln2_tail = coefficients.LN2[dtype]
    exact = fma(e, ln2_head, lookup(coefficients.LOG_HEADS[dtype], bits(shifted), dtype))
    head = exact + t
    return head, fma(e, ln2_tail, small) + ((exact - head) + t), head + small


def pow(a: Expr, b: Expr) -> Expr:
    head, tail, logarithm = _long_log(abs(a))
    estimate = b * logarithm
    magnitude = scale(*exp_of_product(b, head, tail, estimate))
    ordinary = (abs(estimate) <= exp_limit(a)) & (a > 0)
    return rarely(~ordinary, _special_power, [a, b, estimate, magnitude], magnitude)


def _special_power(a: Expr, b: Expr, estimate: Expr, magnitude: Expr) -> Expr:
    """Correct `|a|**b` for signs, zeros, infinities, NaN and results far out of range."""
    extreme = select(estimate < 0, 0, estimate * math.inf)
    magnitude = select(abs(estimate) <= exp_limit(a), magnitude, extreme)
    magnitude = select(b.eq(0) | abs(a).eq(1), 1, magnitude)
    whole = trunc(b).eq(b)
    odd = whole & trunc(0.5 * b).ne(0.5 * b)
    undefined = ~whole & (a < 0) & (a > -math.inf)
    return select(undefined, math.nan, select(odd, copysign(magnitude, a), magnitude))


def cbrt(x: Expr) -> Expr:
    size = abs(x)
    m, e = decompose(size)
    third = nearest_whole(e, 1 / 3)
    y = scale(m, fma(third, -3, e))
    root = polynomial(y, coefficients.CBRT[x.dtype])
    # The guess has 9 bits, and each step of Halley's method triples them.
    for _ in range(1 if x.dtype == float32 else 2):
        residual = fma(root * root, -root, y)
        root = fma(root, residual / fma(residual, -2, 3 * y), root)
    return select(abs(e) < math.inf, copysign(scale(root, third), x), x)


def hypot(a: Expr, b: Expr) -> Expr:
    a, b = abs(a), abs(b)
    # Scale by a power of two, so that the square of the larger operand is a normal number.
    safe = 2.0 ** (2 * bias(a) // 5)
    huge, tiny = a + b > safe, a + b < 1 / safe
    one = constant(1, a.dtype)
    factor = select(huge, safe**-2, select(tiny, safe**2, one))
    inverse = select(huge, safe**2, select(tiny, safe**-2, one))
    x, y = a * factor, b * factor
    return select(a.eq(math.inf) | b.eq(math.inf), math.inf, sqrt(fma(x, x, y * y)) * inverse)
