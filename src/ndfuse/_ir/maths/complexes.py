"""Functions of complex numbers, each of which is a pair of real expressions.

Arithmetic takes NumPy's steps, and so gives its bits on a processor with fused multiply-adds. The
functions in `FINITE_ONLY` are right only where every part of their result is finite.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ndfuse._ir import maths, scalar
from ndfuse._ir.scalar import Expr, copysign, fma, select


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: Complex) -> Complex:
        (a, b), (c, d) = self, other
        return Complex(fma(a, c, -(b * d)), fma(a, d, b * c))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)


add, subtract, multiply, conj = Complex.plus, Complex.minus, Complex.times, Complex.conjugate


def negative(z: Complex) -> Complex:
    return Complex(-z.real, -z.imag)


def real(z: Complex) -> tuple[Expr]:
    return (z.real,)


def imag(z: Complex) -> tuple[Expr]:
    return (z.imag,)


def square(z: Complex) -> Complex:
    return multiply(z, z)


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing and so seldom overflows."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = select(is_flat, b.real, b.imag), select(is_flat, b.imag, b.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    x, y = a.real * ratio, a.imag * ratio
    return Complex(
        select(is_flat, a.real + y, x + a.imag) * scale,
        select(is_flat, a.imag - x, y - a.real) * scale,
    )


def magnitude(z: Complex) -> tuple[Expr]:
    x, y = abs(z.real), abs(z.imag)
    large, small = select(x < y, y, x), select(x < y, x, y)
    ratio = select(large.eq(0), small, small / large)
    return (scalar.sqrt(fma(ratio, ratio, 1)) * large,)


def sqrt(z: Complex) -> Complex:
    length = maths.hypot(*z)
    large = scalar.sqrt((abs(z.real) + length) * 0.5)
    small = select(length.eq(0), 0, abs(z.imag) / (2 * large))
    # A subnormal length has lost digits that its root would need.
    is_coarse = (length > 0) & (length < 2 * float(np.finfo(length.dtype).smallest_normal))
    large = select(is_coarse, math.nan, large)
    is_left = z.real < 0
    return Complex(select(is_left, small, large), copysign(select(is_left, large, small), z.imag))


def exp(z: Complex) -> Complex:
    length = maths.exp(z.real)
    return Complex(length * maths.cos(z.imag), length * maths.sin(z.imag))


def sin(z: Complex) -> Complex:
    return Complex(maths.sin(z.real) * maths.cosh(z.imag), maths.cos(z.real) * maths.sinh(z.imag))


def cos(z: Complex) -> Complex:
    return Complex(maths.cos(z.real) * maths.cosh(z.imag), -maths.sin(z.real) * maths.sinh(z.imag))


FINITE_ONLY = frozenset((divide, magnitude, sqrt, exp, sin, cos))
