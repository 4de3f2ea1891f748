"""Functions whose results need no rounding."""

from ndfuse._ir.maths.floats import fraction_bits
from ndfuse._ir.scalar import (
    Expr,
    bits,
    copysign,
    fma,
    isnan,
    library_where,
    reinterpret,
    select,
    trunc,
)


def fmod(a: Expr, b: Expr) -> Expr:
    """Return the remainder that has the sign of `a`, as C does."""
    dividend, divisor = abs(a), abs(b)
    quotient = trunc(dividend / divisor)
    remainder = fma(-quotient, divisor, dividend)
    # The division may have rounded up to a whole number.
    remainder = select(remainder < 0, remainder + divisor, remainder)
    result = copysign(select(dividend < divisor, dividend, remainder), a)
    return library_where(quotient > 2.0 ** fraction_bits(a), "fmod", [a, b], result)


def nextafter(a: Expr, b: Expr) -> Expr:
    pattern = bits(abs(a))
    outward = (a < b) ^ (a < 0)
    stepped = reinterpret(select(outward | a.eq(0), pattern + 1, pattern - 1), a.dtype)
    result = copysign(stepped, select(a.eq(0), b, a))
    return select(isnan(a) | isnan(b), a + b, select(a.eq(b), b, result))
