"""Logarithms, and the inverse hyperbolic functions made of them."""

import math
from collections.abc import Sequence

from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.exponential import exp
from ndfuse._ir.maths.floats import at_least, bias, decompose, fraction_bits, polynomial, scale
from ndfuse._ir.scalar import Expr, copysign, fma, select, sqrt

_LN2 = math.log(2)


def _log1p_near_zero(f: Expr) -> Expr:
    """Return `log(1 + f)` for `f` from -1/4 to 1/2."""
    s = f / (f + 2)
    square = s * s
    # The series starts with `2 s`. Writing that as `f - s f` makes the rounding of `s` negligible.
    return fma(s, fma(square, polynomial(square, coefficients.LOG[f.dtype]), -f), f)


def log(x: Expr) -> Expr:
    m, e = decompose(x)
    return fma(e, _LN2, _log1p_near_zero(m - 1))


def log2(x: Expr) -> Expr:
    m, e = decompose(x)
    return fma(_log1p_near_zero(m - 1), 1 / _LN2, e)


def log10(x: Expr) -> Expr:
    m, e = decompose(x)
    head, tail = coefficients.LOG10_2[x.dtype]
    return fma(e, head, fma(_log1p_near_zero(m - 1), math.log10(math.e), e * tail))


def _log1p(x: Expr, doubled: Expr | None = None) -> Expr:
    """Return `log(1 + x)`, plus `log(2)` where `doubled` holds. A zero loses its sign."""
    total = x + 1
    m, e = decompose(total)
    lost = x - (total - 1)
    f = (m - 1) + select(abs(lost) > 0, scale(lost, -e), 0)
    return fma(e if doubled is None else select(doubled, e + 1, e), _LN2, _log1p_near_zero(f))


def log_of_sum(head: Expr, tails: Sequence[Expr], exponent: Expr) -> Expr:
    """Return `log((head + sum(tails)) * 2**exponent)`. The tails are tiny, and largest first."""
    m, e = decompose(head)
    f = m - 1
    for tail in tails:
        f += select(abs(tail) > 0, scale(tail, -e), 0)
    return fma(e + exponent, _LN2, _log1p_near_zero(f))


def log1p(x: Expr) -> Expr:
    return copysign(_log1p(x), x)


def logaddexp(a: Expr, b: Expr) -> Expr:
    ordered = a < b
    low, high = select(ordered, a, b), select(ordered, b, a)
    # Subtracting equal infinities would give NaN.
    gap = select(a.eq(b), 0, low - high)
    # `exp` magnifies the rounding of the gap, which shows only where `high` is close to zero.
    lost = select((abs(high) < 1) & (low > -bias(a)), (low - gap) - high, 0)
    ratio = exp(gap)
    return high + _log1p(fma(ratio, lost, ratio))


def _dwarfs_one(x: Expr) -> Expr:
    return x > 2.0 ** (fraction_bits(x) + 2)


def asinh(x: Expr) -> Expr:
    size = abs(x)
    huge = _dwarfs_one(size)
    excess = fma(size, size / (1 + sqrt(fma(size, size, 1))), size)
    return copysign(_log1p(select(huge, size, excess), huge), x)


def acosh(x: Expr) -> Expr:
    huge = _dwarfs_one(x)
    # Any value below 1 must reach the square root as a negative number.
    above = at_least(x, 0) - 1
    excess = above + sqrt(fma(above, above, above + above))
    return _log1p(select(huge, x, excess), huge)


def atanh(x: Expr) -> Expr:
    size = abs(x)
    return copysign(0.5 * _log1p((size + size) / (1 - size)), x)
