"""Powers whose exponents are compiled in, because multiplying is far quicker than `pow`."""

from functools import cache, partial

import numpy as np

from ndfuse._basics.dtypes import float32, float64
from ndfuse._ir.scalar import Expr, Lowering, constant, convert, fma, select, sqrt

COMPILED_IN = frozenset((*range(-16, 17), -1.5, -0.5, 0.5, 1.5, 2.5))


def _by_squaring(x: Expr, count: int) -> Expr:
    if count <= 1:
        return x if count else constant(1, x.dtype)
    half = _by_squaring(x, count // 2)
    return half * half * x if count % 2 else half * half


def _with_error(x: Expr, low: Expr, count: int) -> tuple[Expr, Expr]:
    """Return `(x + low) ** count` as a rounded value and its rounding error."""
    if count == 1:
        return x, low
    high, error = _with_error(x, low, count // 2)
    for factor, tail in ((high, error), (x, low))[: 1 + count % 2]:
        product = high * factor
        high, error = product, fma(high, tail, fma(error, factor, fma(high, factor, -product)))
    return high, error


def _whole_power(x: Expr, count: int) -> Expr:
    if x.kind != "f" or 0 <= count <= 4:
        return _by_squaring(x, count)
    if count in (-1, -2):
        return _by_squaring(1 / x, -count)
    if x.dtype == float32:
        wide = convert(x, float64)
        return convert(_by_squaring(wide if count > 0 else 1 / wide, abs(count)), float32)
    base = x if count > 0 else 1 / x
    low = constant(0, float64) if count > 0 else fma(-base, x, 1) * base
    high, error = _with_error(base, low, abs(count))
    return select((abs(error) < np.inf) & error.ne(0), high + error, high)


def _power(exponent: float, x: Expr) -> Expr:
    if exponent == int(exponent):
        return _whole_power(x, int(exponent))
    if exponent == 0.5:
        return sqrt(x)
    x = select(x.eq(-np.inf), np.inf, x + 0.0)
    if exponent == -0.5:
        return 1 / sqrt(x)
    if exponent > 0:
        return _by_squaring(x, int(exponent)) * sqrt(x)
    # The result can be subnormal, so the product is scaled to keep it from overflowing first.
    scale = select(x > 1, constant(2.0**-60, x.dtype), 1)
    return scale / (x * scale * sqrt(x))


@cache
def power_by(exponent: float) -> Lowering:
    """Return the lowering for one of `COMPILED_IN`. A negative one needs a float."""
    return partial(_power, exponent)
