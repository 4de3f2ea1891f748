"""Functions of complex numbers, each of which is a pair of real expressions.

Arithmetic takes NumPy's steps, and so gives its bits on a processor with fused multiply-adds. The
other functions have C's special values, and overflow only where their result does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ndfuse._basics.dtypes import float32
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import maths, scalar
from ndfuse._ir.maths.exponential import times_exp
from ndfuse._ir.maths.floats import at_least, bias, odd_series, power_of_two
from ndfuse._ir.maths.logarithmic import log_of_sum
from ndfuse._ir.maths.trigonometric import cos_and_sin
from ndfuse._ir.scalar import Expr, constant, copysign, fma, rarely, select

Formula: TypeAlias = Callable[..., Sequence[Expr]]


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


def positive(z: Complex) -> Complex:
    return z


def negative(z: Complex) -> Complex:
    return Complex(-z.real, -z.imag)


def real(z: Complex) -> tuple[Expr]:
    return (z.real,)


def imag(z: Complex) -> tuple[Expr]:
    return (z.imag,)


def square(z: Complex) -> Complex:
    return multiply(z, z)


def _by_size(z: Complex) -> tuple[Expr, Expr, Expr]:
    """Return where the real part is the larger, the larger part, and the smaller."""
    is_flat = abs(z.real) >= abs(z.imag)
    return is_flat, select(is_flat, z.real, z.imag), select(is_flat, z.imag, z.real)


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, which squares nothing and so seldom overflows."""
    is_flat, large, small = _by_size(b)
    is_zero = is_flat & large.eq(0)
    ratio = small / large
    scale = 1 / select(is_zero, 0, large + small * ratio)
    x, y = a.real * ratio, a.imag * ratio
    return Complex(
        select(is_zero, a.real, select(is_flat, a.real + y, x + a.imag)) * scale,
        select(is_zero, a.imag, select(is_flat, a.imag - x, y - a.real)) * scale,
    )


def reciprocal(z: Complex) -> Complex:
    is_flat, large, small = _by_size(z)
    ratio = small / large
    divisor = large + small * ratio
    real = select(is_flat, 1, ratio) / divisor
    # From NumPy 2.6, the real part for zero is infinite. Before that it is NaN.
    with np.errstate(all="ignore"):
        if np.isinf(np.reciprocal(0j)):
            real = select(is_flat & large.eq(0), math.inf, real)
    return Complex(real, -select(is_flat, ratio, 1) / divisor)


def equal(a: Complex, b: Complex) -> tuple[Expr]:
    return (a.real.eq(b.real) & a.imag.eq(b.imag),)


def not_equal(a: Complex, b: Complex) -> tuple[Expr]:
    return (a.real.ne(b.real) | a.imag.ne(b.imag),)


def where(condition: Expr, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def isnan(z: Complex) -> tuple[Expr]:
    return not_equal(z, z)


def _is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _is_infinite(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def isinf(z: Complex) -> tuple[Expr]:
    return (_is_infinite(z.real) | _is_infinite(z.imag),)


def isfinite(z: Complex) -> tuple[Expr]:
    return (_is_finite(z.real) & _is_finite(z.imag),)


def _unless_infinite(z: Complex, result: Expr) -> Expr:
    """Return infinity where either part is infinite, even if the other is NaN."""
    return select(isinf(z)[0], math.inf, result)


def magnitude(z: Complex) -> tuple[Expr]:
    x, y = abs(z.real), abs(z.imag)
    large, small = select(x < y, y, x), select(x < y, x, y)
    ratio = select(large.eq(0), small, small / large)
    return (_unless_infinite(z, scalar.sqrt(fma(ratio, ratio, 1)) * large),)


def _moderated(z: Complex) -> tuple[Expr, Expr, Expr]:
    """Return the parts' sizes over `4**n`, so that the larger has a normal square, and `n`."""
    x, y = abs(z.real), abs(z.imag)
    step = 2 * bias(x) // 5
    zero = constant(0, x.dtype)
    n = select(x + y > 2.0**step, step, select(x + y < 2.0**-step, -step, zero))
    factor = power_of_two(n * -2)
    return x * factor, y * factor, n


def sqrt(z: Complex) -> Complex:
    x, y, n = _moderated(z)
    large = scalar.sqrt((x + scalar.sqrt(fma(x, x, y * y))) * 0.5) * power_of_two(n)
    large, height = _unless_infinite(z, large), abs(z.imag)
    small = select(large.eq(0) | height.eq(math.inf), height, height / (large + large))
    is_left = z.real < 0
    return Complex(select(is_left, small, large), copysign(select(is_left, large, small), z.imag))


def log(z: Complex) -> Complex:
    x, y, n = _moderated(z)
    x, y = select(x < y, y, x), select(x < y, x, y)
    # Near the unit circle, the logarithm consists of what rounding takes from the sum of squares.
    p, q = x * x, y * y
    total = p + q
    p_lost, q_lost = fma(x, x, -p), fma(y, y, -q)
    lost = p_lost + q_lost
    taken = lost - p_lost
    tails = (q - (total - p), lost, (p_lost - (lost - taken)) + (q_lost - taken))
    length = 0.5 * log_of_sum(total, tails, 4 * n)
    return Complex(_unless_infinite(z, length), maths.atan2(z.imag, z.real))


def _special_exp_real(x: Expr, cosine: Expr) -> Expr:
    """An infinite `x` decides the result, even if the angle has no cosine."""
    return select(_is_infinite(x) & scalar.isnan(cosine), at_least(x, 0), _grown(cosine, x))


def _special_exp_imag(x: Expr, sine: Expr, y: Expr) -> Expr:
    vanishes = y.eq(0) | (x.eq(-math.inf) & scalar.isnan(sine))
    return select(vanishes, copysign(0, y), _grown(sine, x))


def _grown(factor: Expr, x: Expr) -> Expr:
    return select(x > 0, times_exp(factor, x, 0), factor * maths.exp(x))


def exp(z: Complex) -> Complex:
    x, y = z
    length, (cosine, sine) = maths.exp(x), cos_and_sin(y)
    is_special = ~((length < math.inf) & _is_finite(y))
    return Complex(
        rarely(is_special, _special_exp_real, [x, cosine], length * cosine),
        rarely(is_special, _special_exp_imag, [x, sine, y], length * sine),
    )


def _special_product(wave: Expr, growth: Expr, y: Expr) -> Expr:
    """Multiply a sine or cosine by `growth`, which is `sinh(y)` or `cosh(y)` and may overflow."""
    sign = select(scalar.isnan(growth), 1, copysign(1, growth))
    product = select(_is_infinite(growth), times_exp(wave * sign, abs(y), -1), wave * growth)
    return select(wave.eq(0), wave * sign, select(growth.eq(0), growth, product))


def _product(wave: Expr, growth: Expr, y: Expr) -> Expr:
    product = wave * growth
    return rarely(~_is_finite(product), _special_product, [wave, growth, y], product)


def _factors(z: Complex) -> tuple[Expr, Expr, Expr, Expr]:
    """Return the cosine and sine of the real part, and the hyperbolic ones of the imaginary."""
    x, y = z
    cosine, sine = cos_and_sin(x)
    # An infinite `y` makes one part of the result infinite, even if `x` has no cosine.
    cosine = select(_is_infinite(y) & ~_is_finite(x), 1, cosine)
    # Below 1 the series is more accurate than `sinh`, which leaves no error to spare for a product.
    taylor = [1 / math.factorial(n) for n in range(3, 12 if y.dtype == float32 else 20, 2)]
    series = copysign(odd_series(y, y * y, taylor), y)
    return cosine, sine, maths.cosh(y), select(abs(y) < 1, series, maths.sinh(y))


def sin(z: Complex) -> Complex:
    cosine, sine, cosh, sinh = _factors(z)
    sinh = select(_is_infinite(z.imag) & ~_is_finite(z.real), math.inf, sinh)
    return Complex(_product(sine, cosh, z.imag), _product(cosine, sinh, z.imag))


def cos(z: Complex) -> Complex:
    cosine, sine, cosh, sinh = _factors(z)
    falling = select(z.imag.eq(0) & ~_is_finite(z.real), 0, -sinh)
    return Complex(_product(cosine, cosh, z.imag), _product(sine, falling, z.imag))


# Each takes one `Complex` for each operand, and gives the one or two parts of its result.
BY_UFUNC: dict[np.ufunc, Formula] = {
    np.add: add, np.subtract: subtract, np.multiply: multiply, np.divide: divide,
    np.negative: negative, np.positive: positive, np.conjugate: conj, np.square: square,
    np.reciprocal: reciprocal, np.absolute: magnitude, np.equal: equal, np.not_equal: not_equal,
    np.isnan: isnan, np.isinf: isinf, np.isfinite: isfinite,
    np.sqrt: sqrt, np.exp: exp, np.log: log, np.sin: sin, np.cos: cos,
}  # fmt: skip
