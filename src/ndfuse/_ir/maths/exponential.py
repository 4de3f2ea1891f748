"""Exponentials, and the hyperbolic functions made of them.

Each writes its argument as `n log(2) + r`, with integer `n` and `|r| <= log(2) / 2`.
"""

import math

from ndfuse._ir.maths import coefficients
from ndfuse._ir.maths.floats import (
    at_least,
    at_most,
    bias,
    clamp,
    fraction_bits,
    nearest_whole,
    polynomial,
    power_of_two,
    rounder,
    scale,
)
from ndfuse._ir.scalar import Expr, copysign, fma, select

_LOG2_E = 1 / math.log(2)


def exp_limit(x: Expr) -> float:
    """Return a magnitude at which `exp` and `exp2` give zero or infinity, but `scale` works."""
    return 1.25 * bias(x)


def _saturation(x: Expr) -> float:
    """Return a magnitude beyond which the smaller of 1 and `exp(x)` is lost in their sum."""
    return 0.75 * (fraction_bits(x) + 2)


def _reduce(x: Expr) -> tuple[Expr, Expr]:
    head, tail = coefficients.LN2[x.dtype]
    n = nearest_whole(x, _LOG2_E)
    return n, fma(n, -tail, fma(n, -head, x))


def _exp_near_zero(r: Expr) -> Expr:
    return fma(fma(polynomial(r, coefficients.EXP[r.dtype]), r, 1), r, 1)


def _expm1_near_zero(r: Expr) -> Expr:
    return fma(r * r, polynomial(r, coefficients.EXPM1[r.dtype]), r)


def _exp_within_limit(x: Expr) -> Expr:
    n, r = _reduce(x)
    return scale(_exp_near_zero(r), n)


def exp(x: Expr) -> Expr:
    return _exp_within_limit(clamp(x, exp_limit(x)))


def exp2(x: Expr) -> Expr:
    x = clamp(x, exp_limit(x))
    n = (x + rounder(x)) - rounder(x)
    r = x - n
    return scale(fma(polynomial(r, coefficients.EXP2[x.dtype]), r, 1), n)


def exp_of_product(a: Expr, b: Expr, rest: Expr | None, estimate: Expr) -> tuple[Expr, Expr]:
    """Return `m` and `n` with `m * 2**n = exp(a * (b + rest))`, never rounding the large product.

    `estimate` is that product in working precision, and at most `exp_limit` in size.
    """
    head, tail = coefficients.LN2[a.dtype]
    n = nearest_whole(estimate, _LOG2_E)
    r = fma(a, b, n * -head)
    r = fma(n, -tail, r) if rest is None else r + fma(a, rest, n * -tail)
    return _exp_near_zero(r), n


def times_exp(factor: Expr, x: Expr, shift: int) -> Expr:
    """Return `factor * exp(x) * 2**shift` for positive `x`, even where `exp(x)` would overflow."""
    # Past this limit even the smallest factor overflows.
    n, r = _reduce(at_most(x, 1.6 * bias(x)))
    third = nearest_whole(n, 1 / 3)
    power = power_of_two(third)
    return factor * power * _exp_near_zero(r) * power * power_of_two(fma(third, -2, n + shift))


def expm1(x: Expr) -> Expr:
    n, r = _reduce(at_least(at_most(x, exp_limit(x)), -_saturation(x)))
    one = power_of_two(-at_most(n, bias(x) - 1))
    return copysign(scale(_expm1_near_zero(r) + (1 - one), n), x)


def sigmoid(x: Expr) -> Expr:
    # `1 / (1 + exp(-x))` would overflow where the result is still subnormal.
    small = _exp_within_limit(at_least(-abs(x), -exp_limit(x)))
    return select(x < 0, small, 1) / (1 + small)


def tanh(x: Expr) -> Expr:
    n, r = _reduce(at_most(abs(x + x), _saturation(x)))
    power = power_of_two(n)
    grown = fma(power, _expm1_near_zero(r), power - 1)
    return copysign(grown / (grown + 2), x)


def _hyperbolic(x: Expr, sign: int) -> Expr:
    """Return `(exp(|x|) + sign * exp(-|x|)) / 2` by the addition formula, with no division."""
    n, r = _reduce(at_most(abs(x), exp_limit(x)))
    terms, square = coefficients.EXPM1[x.dtype], r * r
    cosh_less_one = square * polynomial(square, terms[::2])
    sinh_r = fma(r * square, polynomial(square, terms[1::2]), r)
    reflected = power_of_two(at_least(n * -2, 1 - bias(x)))
    even, odd = fma(reflected, sign, 1), fma(reflected, -sign, 1)
    return scale(fma(odd, sinh_r, fma(even, cosh_less_one, even)), n - 1)


def sinh(x: Expr) -> Expr:
    return copysign(_hyperbolic(x, -1), x)


def cosh(x: Expr) -> Expr:
    return _hyperbolic(x, 1)
