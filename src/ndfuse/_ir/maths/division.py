"""Divisions that round. No integer division traps: dividing by zero gives 0."""

from ndfuse._basics.dtypes import float32, float64, int32, int64
from ndfuse._ir import scalar
from ndfuse._ir.maths.exact import fmod
from ndfuse._ir.scalar import Expr, convert, copysign, select


def _long_quotient(a: Expr, b: Expr) -> Expr:
    if a.kind == "u":
        return a / select(b.eq(0), 1, b)
    quotient = select(b.eq(-1), -a, a / select(b.eq(0) | b.eq(-1), 1, b))
    return quotient - convert((quotient * b).ne(a) & ((a ^ b) < 0), a.dtype)


def _integer_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return the floored quotient and the remainder. Both are 0 if `b` is 0."""
    # CPUs have no SIMD integer division, so divide as floats. The floor is exact as long as the
    # operands fit in the significand with one bit to spare.
    real, whole = (float64, int64) if a.dtype.itemsize >= 4 else (float32, int32)
    top, bottom = convert(a, real), convert(b, real)
    quotient = convert(convert(scalar.floor(top / bottom), whole), a.dtype)
    if a.dtype.itemsize == 8:
        is_long = (abs(top) >= 2.0**52) | (abs(bottom) >= 2.0**52)
        quotient = scalar.rarely(is_long, _long_quotient, [a, b], quotient)
    return select(b.eq(0), 0, quotient), select(b.eq(0), 0, a - quotient * b)


def _float_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return Python's `divmod`: an exact remainder with the divisor's sign, and its quotient."""
    left = fmod(a, b)
    overshot = left.ne(0) & ((b < 0) ^ (left < 0))
    ratio = (a - left) / b - convert(overshot, a.dtype)
    whole = scalar.floor(ratio)
    whole = select(ratio - whole > 0.5, whole + 1, whole)
    quotient = select(b.eq(0), a / b, select(ratio.eq(0), copysign(0, a / b), whole))
    return quotient, select(left.eq(0), copysign(0, b), select(overshot, left + b, left))


def quotient_and_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return _float_divmod(a, b) if a.kind == "f" else _integer_divmod(a, b)


def truncated_remainder(a: Expr, b: Expr) -> Expr:
    if a.kind == "f":
        return fmod(a, b)
    left = quotient_and_remainder(a, b)[1]
    return left if a.kind == "u" else select(left.ne(0) & ((a ^ b) < 0), left - b, left)
