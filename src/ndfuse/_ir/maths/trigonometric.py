"""The circular functions and their inverses."""

import math

from ndfuse._basics.dtypes import float32, float64
from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.floats import clamp, flip_sign, odd_series, polynomial, rounder
from ndfuse._ir.scalar import Expr, bits, constant, copysign, fma, library_where, select, sqrt

# Up to this magnitude, range reduction with a three-part pi picks a good enough multiple and leaves
# an accurate remainder.
_REDUCIBLE = {float32: 2.0**20, float64: 2.0**42}


def _parity(shifted: Expr) -> Expr:
    """Move the lowest bit of a whole number, to which `rounder` was added, to the top."""
    return bits(shifted) << (8 * shifted.dtype.itemsize - 1)


def _sine_past(x: Expr, half_turns: Expr) -> Expr:
    """Return `sin(x - half_turns * pi)`, where that angle is within a quarter turn of zero."""
    for part in coefficients.PI[x.dtype]:
        x = fma(half_turns, -part, x)
    # Callers take `acos` or `sqrt(1 - s * s)` of the result, so it must not round to more than 1.
    return clamp(odd_series(x, x * x, coefficients.SIN[x.dtype]), 1)


def _unless_huge(name: str, x: Expr, result: Expr) -> Expr:
    return library_where(abs(x) > _REDUCIBLE[x.dtype], name, [x], result)


def sin(x: Expr) -> Expr:
    size = abs(x)
    shifted = fma(size, 1 / math.pi, rounder(x))
    sine = _sine_past(size, shifted - rounder(x))
    return _unless_huge("sin", x, flip_sign(sine, _parity(shifted) ^ bits(x)))


def cos(x: Expr) -> Expr:
    size = abs(x)
    shifted = fma(size, 1 / math.pi, 0.5) + rounder(x)
    sine = _sine_past(size, (shifted - rounder(x)) - 0.5)
    return _unless_huge("cos", x, flip_sign(sine, _parity(shifted)))


def _past_quarter_turns(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return `rounder` plus the quarter turns in `|x|`, and the rest as a head and a tail."""
    size = abs(x)
    shifted = fma(size, 2 / math.pi, rounder(x))
    quarter_turns = shifted - rounder(x)
    first, second, third = (-part / 2 for part in coefficients.PI[x.dtype])
    exact = fma(quarter_turns, first, size)
    product = quarter_turns * second
    head = exact + product
    tail = fma(quarter_turns, third, fma(quarter_turns, second, -product))
    return shifted, head, tail + ((exact - head) + product)


def cos_and_sin(x: Expr) -> tuple[Expr, Expr]:
    """Return both from one range reduction, accurately enough to be factors of a product."""
    shifted, head, tail = _past_quarter_turns(x)
    r = head + tail
    square = r * r
    taylor = [(-1) ** (n // 2) / math.factorial(n) for n in range(12 if x.dtype == float32 else 19)]
    sine = head + fma(r * square, polynomial(square, taylor[3::2]), tail)
    cosine = fma(square, polynomial(square, taylor[2::2]), 1)
    is_odd, half_turns = _parity(shifted) < 0, bits(shifted) << (8 * x.dtype.itemsize - 2)
    return (
        _unless_huge("cos", x, flip_sign(select(is_odd, -sine, cosine), half_turns)),
        _unless_huge("sin", x, flip_sign(select(is_odd, cosine, sine), half_turns ^ bits(x))),
    )


def tan(x: Expr) -> Expr:
    # The slope reaches 2, so the rounding error of the range reduction is kept in `tail`.
    shifted, head, tail = _past_quarter_turns(x)
    r = head + tail
    square = r * r
    tangent = head + fma(r * square, polynomial(square, coefficients.TAN[x.dtype]), tail)
    result = select(_parity(shifted) < 0, -1 / tangent, tangent)
    return _unless_huge("tan", x, flip_sign(result, bits(x)))


def _small_asin(x: Expr) -> tuple[Expr, Expr]:
    """Return where `|x|` exceeds 1/2, and `acos(|x|) / 2` there or `asin(|x|)` elsewhere."""
    size = abs(x)
    steep = size > 0.5
    square = select(steep, fma(size, -0.5, 0.5), x * x)
    return steep, odd_series(select(steep, sqrt(square), size), square, coefficients.ASIN[x.dtype])


def asin(x: Expr) -> Expr:
    steep, angle = _small_asin(x)
    return copysign(select(steep, fma(angle, -2, math.pi / 2), angle), x)


def acos(x: Expr) -> Expr:
    steep, angle = _small_asin(x)
    signed = copysign(angle, x)
    pole = select(x < 0, math.pi, constant(0, x.dtype))
    return select(steep, fma(signed, 2, pole), math.pi / 2 - signed)


def _first_quadrant(ratio: Expr, inverted: Expr) -> Expr:
    """Return the arctangent of `ratio` (at most 1), or of its reciprocal where `inverted`."""
    angle = odd_series(ratio, ratio * ratio, coefficients.ATAN[ratio.dtype])
    return select(inverted, math.pi / 2 - angle, angle)


def atan(x: Expr) -> Expr:
    size = abs(x)
    inverted = size > 1
    return copysign(_first_quadrant(select(inverted, 1 / size, size), inverted), x)


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    inverted = rise > run
    ratio = select(inverted, run, rise) / select(inverted, rise, run)
    # 0/0 and inf/inf are NaN, but `atan2` is defined for those pairs.
    ratio = select(rise.eq(run), select(run.eq(0), run, 1), ratio)
    angle = _first_quadrant(ratio, inverted)
    return copysign(select(bits(x) < 0, math.pi - angle, angle), y)
