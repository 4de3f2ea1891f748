"""Arithmetic. Every real result equals NumPy's bit for bit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._core.convert import Operand, as_array, as_viewable, small_on
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import as_number, is_number
from ndfuse._core.observe import claimed
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._core.views import part_of, view
from ndfuse._core.write import into
from ndfuse._graph.operations import CONSTANT, RESULT, Elementwise, keeps, unchanged
from ndfuse._ops.composites import per_length
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


ADD = Elementwise("add", np.add, derivative=(unchanged, unchanged))


@ufunc
def add(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 + x2`.

    >>> nd.add([1, 2], 10).tolist()
    [11, 12]
    """
    if options:
        return qualified(add, options, out, x1, x2)
    return apply(ADD, x1, x2, out=out)


def _negated(g: NDArray, *_: Any) -> NDArray:
    return apply(NEGATIVE, g)


SUBTRACT = Elementwise("subtract", np.subtract, derivative=(unchanged, _negated))


@ufunc
def subtract(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 - x2`.

    >>> nd.subtract([1, 2], 10).tolist()
    [-9, -8]
    """
    if options:
        return qualified(subtract, options, out, x1, x2)
    return apply(SUBTRACT, x1, x2, out=out)


MULTIPLY = Elementwise(
    "multiply",
    np.multiply,
    derivative=(keeps(1)(lambda g, _y, _a, b: g * b), keeps(0)(lambda g, _y, a, _b: g * a)),
)


@ufunc
def multiply(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 * x2`.

    >>> nd.multiply([1, 2], 10).tolist()
    [10, 20]
    """
    if options:
        return qualified(multiply, options, out, x1, x2)
    return apply(MULTIPLY, x1, x2, out=out)


DIVIDE = Elementwise(
    "divide",
    np.divide,
    derivative=(
        keeps(1)(lambda g, _y, _a, b: g / b),
        keeps(RESULT, 1)(lambda g, y, _a, b: -(g / b) * y),
    ),
)


@ufunc
def divide(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 / x2`. Integers give floats.

    >>> nd.divide([1, 2], 4).tolist()
    [0.25, 0.5]
    """
    if options:
        return qualified(divide, options, out, x1, x2)
    return apply(DIVIDE, x1, x2, out=out)


NEGATIVE = Elementwise("negative", np.negative, derivative=(_negated,))


def negative(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `-x`.

    >>> nd.negative([1, -2]).tolist()
    [-1, 2]
    """
    if options:
        return qualified(negative, options, out, x)
    return apply(NEGATIVE, x, out=out)


POSITIVE = Elementwise("positive", np.positive, derivative=(unchanged,))


def positive(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `+x`, a copy.

    >>> nd.positive([1, -2]).tolist()
    [1, -2]
    """
    if options:
        return qualified(positive, options, out, x)
    return apply(POSITIVE, x, out=out)


@keeps(0)
def _by_magnitude(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return g * (conj(sign(x)) if x.dtype.kind == "c" else sign(x))


ABS = Elementwise("abs", np.absolute, derivative=(_by_magnitude,))


def abs(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the absolute value, or the magnitude of a complex number.

    >>> nd.abs([1, -2]).tolist()
    [1, 2]
    """
    if options:
        return qualified(abs, options, out, x)
    return apply(ABS, x, out=out)


SIGN = Elementwise("sign", np.sign, derivative=CONSTANT)


@keeps(RESULT, 0)
def _by_direction(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    return per_length(imag(g * y), abs(x)) * conj(y) * 1j


# The sign of a complex number, `x / abs(x)`, varies with its phase, so it has a gradient.
DIRECTION = Elementwise("direction", np.sign, None, derivative=(_by_direction,))


def sign(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return -1, 0 or 1 by the sign of `x`, and NaN for NaN.

    >>> nd.sign([-3.0, 0.0, 2.0]).tolist()
    [-1.0, 0.0, 1.0]
    """
    if options:
        return qualified(sign, options, out, x)
    is_turning = is_recorded(x) and as_array(x, "sign").dtype.kind == "c"
    return apply(DIRECTION if is_turning else SIGN, x, out=out)


SQUARE = Elementwise("square", np.square, derivative=(keeps(0)(lambda g, _y, x: g * 2 * x),))


def square(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x * x`.

    >>> nd.square([3, -4]).tolist()
    [9, 16]
    """
    if options:
        return qualified(square, options, out, x)
    return apply(SQUARE, x, out=out)


SQRT = Elementwise("sqrt", np.sqrt, derivative=(keeps(RESULT)(lambda g, y, _x: g * 0.5 / y),))


def sqrt(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the square root. For real numbers it is correctly rounded.

    >>> nd.sqrt([9.0, 0.25]).tolist()
    [3.0, 0.5]
    """
    if options:
        return qualified(sqrt, options, out, x)
    return apply(SQRT, x, out=out)


RECIPROCAL = Elementwise(
    "reciprocal", np.reciprocal, derivative=(keeps(RESULT)(lambda g, y, _x: -g * y * y),)
)


def reciprocal(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `1 / x`, in the dtype of `x`.

    >>> nd.reciprocal([4.0, -0.5]).tolist()
    [0.25, -2.0]
    """
    if options:
        return qualified(reciprocal, options, out, x)
    return apply(RECIPROCAL, x, out=out)


def _unless_below(g: NDArray, a: Any, b: Any) -> NDArray:
    """Return all of `g` where `a` is the larger, and half where the two tie."""
    return where(a < b, 0, where(a == b, g * 0.5, g))


_LARGER = (
    keeps(0, 1)(lambda g, _y, a, b: _unless_below(g, a, b)),
    keeps(0, 1)(lambda g, _y, a, b: _unless_below(g, b, a)),
)

MAXIMUM = Elementwise("maximum", np.maximum, derivative=_LARGER)


@ufunc
def maximum(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the larger of each pair, and NaN if either is.

    >>> nd.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    if options:
        return qualified(maximum, options, out, x1, x2)
    return apply(MAXIMUM, x1, x2, out=out)


MINIMUM = Elementwise("minimum", np.minimum, derivative=_LARGER[::-1])


@ufunc
def minimum(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the smaller of each pair, and NaN if either is.

    >>> nd.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    if options:
        return qualified(minimum, options, out, x1, x2)
    return apply(MINIMUM, x1, x2, out=out)


@composite
def clip(
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Return `x` limited to the range from `min` to `max`. None is no limit.

    `a_min` and `a_max` are NumPy's older names for them.

    >>> nd.clip([1, 5, 9], 2, 6).tolist()
    [2, 5, 6]
    """
    if a_min is not None or a_max is not None:
        if not ((min is None or a_min is None) and (max is None or a_max is None)):
            raise TypeError("clip: needs each limit once, got one under both of its names")
        min, max = min if a_min is None else a_min, max if a_max is None else a_max
    x = as_array(x, "clip")
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return into(out, x.copy(), "clip") if max is None else minimum(x, max, out=out)
    return maximum(x, min, out=out) if max is None else minimum(maximum(x, min), max, out=out)


COPYSIGN = Elementwise(
    "copysign",
    np.copysign,
    derivative=(keeps(RESULT, 0)(lambda g, y, x, _sign: g * sign(x) * sign(y)), None),
)


@ufunc
def copysign(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the magnitude of `x1` with the sign of `x2`.

    >>> nd.copysign([1.0, 2.0], -0.0).tolist()
    [-1.0, -2.0]
    """
    if options:
        return qualified(copysign, options, out, x1, x2)
    return apply(COPYSIGN, x1, x2, out=out)


NEXTAFTER = Elementwise("nextafter", np.nextafter, derivative=(unchanged, None))


@ufunc
def nextafter(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the next representable number after `x1` in the direction of `x2`.

    >>> nd.nextafter([1.0], 1.0).tolist()
    [1.0]
    """
    if options:
        return qualified(nextafter, options, out, x1, x2)
    return apply(NEXTAFTER, x1, x2, out=out)


CONJ = Elementwise("conj", np.conjugate, derivative=(lambda g, *_: conj(g),))


def conj(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the complex conjugate. Real numbers are unchanged.

    >>> nd.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    if options:
        return qualified(conj, options, out, x)
    return apply(CONJ, x, out=out)


def real(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return a view of the real parts, or `x` itself if it is real.

    >>> nd.real([1 + 2j]).tolist()
    [1.0]
    """
    x = as_viewable(x, "real")
    parts = part_of(x, False) if x.dtype.kind == "c" else x
    return parts if out is None else into(out, parts.copy(), "real")


def imag(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return a view of the imaginary parts, or read-only zeros if `x` is real.

    >>> nd.imag([1 + 2j]).tolist()
    [2.0]
    """
    x = as_viewable(x, "imag")
    if x.dtype.kind == "c":
        return into(out, part_of(x, True), "imag")
    zero = claimed("imag", small_on(x.device, np.zeros((), x.dtype)), (x,))
    zeros = (
        view("imag", zero, np.broadcast_to, x.shape) if x.ndim else as_number(zero, is_number(x))
    )
    return into(out, zeros, "imag")
