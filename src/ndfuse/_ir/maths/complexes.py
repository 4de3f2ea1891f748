"""Functions of complex numbers, each of which is a pair of real expressions.

Arithmetic takes NumPy's steps, and so gives its bits on a processor with fused multiply-adds. The
functions in `FINITE_ONLY` are right only where every part of their result is finite.
"""

import math
from typing import NamedTuple

import numpy as np

from ndfuse._ir import maths, scalar
from ndfuse._ir.scalar import Expr, copysign, fma, select


class Parts(NamedTuple):
    real: Expr
    imag: Expr


def add(a: Parts, b: Parts) -> Parts:
    return Parts(a.real + b.real, a.imag + b.imag)


def subtract(a: Parts, b: Parts) -> Parts:
    return Parts(a.real - b.real, a.imag - b.imag)


def negative(z: Parts) -> Parts:
    return Parts(-z.real, -z.imag)


def conj(z: Parts) -> Parts:
    return Parts(z.real, -z.imag)


def real(z: Parts) -> tuple[Expr]:
    return (z.real,)


def imag(z: Parts) -> tuple[Expr]:
    return (z.imag,)


def multiply(a: Parts, b: Parts) -> Parts:
    return Parts(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))


def square(z: Parts) -> Parts:
    return multiply(z, z)


def divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, which squares nothing and so seldom overflows."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = select(is_flat, b.real, b.imag), select(is_flat, b.imag, b.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    x, y = a.real * ratio, a.imag * ratio
    return Parts(
        select(is_flat, a.real + y, x + a.imag) * scale,
        select(is_flat, a.imag - x, y - a.real) * scale,
    )


def magnitude(z: Parts) -> tuple[Expr]:
    x, y = abs(z.real), abs(z.imag)
    large, small = select(x < y, y, x), select(x < y, x, y)
    ratio = select(large.eq(0), small, small / large)
    return (scalar.sqrt(fma(ratio, ratio, 1)) * large,)


def sqrt(z: Parts) -> Parts:
    length = maths.hypot(*z)
    large = scalar.sqrt((abs(z.real) + length) * 0.5)
    small = select(length.eq(0), 0, abs(z.imag) / (2 * large))
    # A subnormal length has lost digits that its root would need.
    is_coarse = (length > 0) & (length < 2 * float(np.finfo(length.dtype).smallest_normal))
    large = select(is_coarse, math.nan, large)
    is_left = z.real < 0
    return Parts(select(is_left, small, large), copysign(select(is_left, large, small), z.imag))


def exp(z: Parts) -> Parts:
    length = maths.exp(z.real)
    return Parts(length * maths.cos(z.imag), length * maths.sin(z.imag))


def sin(z: Parts) -> Parts:
    return Parts(maths.sin(z.real) * maths.cosh(z.imag), maths.cos(z.real) * maths.sinh(z.imag))


def cos(z: Parts) -> Parts:
    return Parts(maths.cos(z.real) * maths.cosh(z.imag), -maths.sin(z.real) * maths.sinh(z.imag))


FINITE_ONLY = frozenset((divide, magnitude, sqrt, exp, sin, cos))
