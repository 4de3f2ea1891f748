"""What the functions are built from: the parts of a float, rounding and polynomials."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ndfuse._basics.dtypes import float32
from ndfuse._ir.scalar import (
    Expr,
    Operand,
    bits,
    constant,
    fma,
    reinterpret,
    select,
    shortcut,
)

# Beyond this many terms, Horner's dependency chain is too long for out-of-order execution to hide.
_LONGEST_CHAIN = 9


def fraction_bits(x: Expr) -> int:
    return 23 if x.dtype == float32 else 52


def bias(x: Expr) -> int:
    """Return the largest exponent of a finite value of the dtype of `x`."""
    return 127 if x.dtype == float32 else 1023


def rounder(x: Expr) -> float:
    """Return a rounding constant: a float whose unit in the last place is 1.

    Adding it rounds a value to a whole number, which the low bits of the sum then hold. That is
    faster than a rounding instruction and a conversion, and every target can do it.
    """
    return 1.5 * 2.0 ** fraction_bits(x)


def nearest_whole(x: Expr, factor: float) -> Expr:
    """Return the integer nearest to `x * factor`. The product must be far below `rounder(x)`."""
    return fma(x, factor, rounder(x)) - rounder(x)


def at_most(x: Expr, limit: Operand) -> Expr:
    """Return the smaller operand, or `x` if either is NaN. It compiles to one instruction."""
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    return select(x < limit, limit, x)


def clamp(x: Expr, limit: float) -> Expr:
    return at_least(at_most(x, limit), -limit)


def flip_sign(x: Expr, pattern: Expr) -> Expr:
    """Negate `x` where the top bit of the integer `pattern` is set."""
    return reinterpret(bits(x) ^ (pattern & (1 << (8 * x.dtype.itemsize - 1))), x.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial whose coefficients are given lowest first."""
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    # Two chains run side by side. The lowest terms decide the error, so they keep Horner's rule.
    square = x * x
    even, odd = polynomial(square, coefficients[2::2]), polynomial(square, coefficients[3::2])
    return _horner(x, [*coefficients[:2], even, odd])


def _horner(x: Expr, terms: Sequence[Operand]) -> Expr:
    return reduce(
        lambda total, term: fma(total, x, term), terms[-3::-1], fma(terms[-1], x, terms[-2])
    )


def odd_series(x: Expr, square: Expr, coefficients: Sequence[float]) -> Expr:
    """Return `x + x**3 P(x**2)`."""
    return fma(x * square, polynomial(square, coefficients), x)


def power_of_two(n: Expr) -> Expr:
    """Return `2**n`, for whole `n` where that is a normal number."""
    return _as_exponent(bits(n + (rounder(n) + bias(n))), n)


def _as_exponent(biased: Expr, like: Expr) -> Expr:
    return reinterpret(biased << fraction_bits(like), like.dtype)


def scale(x: Expr, n: Expr) -> Expr:
    """Return `x * 2**n` rounded once, overflow and underflow included.

    `n` is whole and at most `2 * (bias - 1)` in size, or else `x` is NaN. `x` is of moderate size
    unless `n` is 0 or -1.
    """
    return shortcut("scale", x.dtype, [x, n], _scale)


def _scale(x: Expr, n: Expr) -> Expr:
    # `2**n` itself may not be representable. The first product is exact.
    first = bits(fma(n, 0.5, rounder(x) + bias(x)))
    second = bits(n + (rounder(x) + 2 * bias(x))) - first
    return x * _as_exponent(first, x) * _as_exponent(second, x)


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """Return `m` from 3/4 to 3/2 and whole `e`, with `x = m * 2**e`.

    Zeros and infinity give `m = 1` and an infinite `e`, so that logarithms need no special cases.
    Negative numbers and NaN give NaN for `m`, and any `e`.
    """
    return (
        shortcut("mantissa", x.dtype, [x], _mantissa),
        shortcut("exponent", x.dtype, [x], _exponent),
    )


def _carried(x: Expr) -> tuple[Expr, Expr]:
    """Return where `x` is subnormal, and its normalised bits plus half an exponent step.

    The addition carries into the exponent when the mantissa is 3/2 or more.
    """
    subnormal = x < 2.0 ** (1 - bias(x))
    normal = select(subnormal, x * 2.0 ** fraction_bits(x), x)
    pattern = reinterpret(normal, np.dtype(f"u{x.dtype.itemsize}"))
    return subnormal, pattern + (1 << (fraction_bits(x) - 1))


def _mantissa(x: Expr) -> Expr:
    fraction = _carried(x)[1] & ((1 << fraction_bits(x)) - 1)
    lowest = reinterpret(constant(0.75, x.dtype), fraction.dtype)
    return select(x >= 0, reinterpret(fraction + lowest, x.dtype), math.nan)


def _exponent(x: Expr) -> Expr:
    subnormal, pattern = _carried(x)
    whole = reinterpret(constant(rounder(x), x.dtype), pattern.dtype)
    shifted = reinterpret((pattern >> fraction_bits(x)) | whole, x.dtype)
    offset = constant(rounder(x) + bias(x), x.dtype)
    e = shifted - select(subnormal, offset + fraction_bits(x), offset)
    return select(x.eq(0), -math.inf, select(x < math.inf, e, x))
