"""Arithmetic. Every result equals NumPy's bit for bit."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.dtypes import DType
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import binary, into, unary
from ndfuse._graph.operations import Elementwise, Kind, as_result
from ndfuse._ir import maths, reducers, scalar
from ndfuse._ir.scalar import Expr, convert, select

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


ADD = Elementwise("add", np.add, reducers.add)


def add(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x1 + x2`.

    >>> nd.add([1, 2], 10).tolist()
    [11, 12]
    """
    return binary(ADD, x1, x2, out)


SUBTRACT = Elementwise("subtract", np.subtract, operator.sub)


def subtract(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x1 - x2`.

    >>> nd.subtract([1, 2], 10).tolist()
    [-9, -8]
    """
    return binary(SUBTRACT, x1, x2, out)


MULTIPLY = Elementwise("multiply", np.multiply, reducers.multiply)


def multiply(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x1 * x2`.

    >>> nd.multiply([1, 2], 10).tolist()
    [10, 20]
    """
    return binary(MULTIPLY, x1, x2, out)


DIVIDE = Elementwise("divide", np.divide, operator.truediv)


def divide(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x1 / x2`. Integers give floats.

    >>> nd.divide([1, 2], 4).tolist()
    [0.25, 0.5]
    """
    return binary(DIVIDE, x1, x2, out)


NEGATIVE = Elementwise("negative", np.negative, operator.neg)


def negative(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `-x`.

    >>> nd.negative([1, -2]).tolist()
    [-1, 2]
    """
    return unary(NEGATIVE, x, out)


POSITIVE = Elementwise("positive", np.positive, lambda x: x)


def positive(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `+x`, a copy.

    >>> nd.positive([1, -2]).tolist()
    [1, -2]
    """
    return unary(POSITIVE, x, out)


ABS = Elementwise("abs", np.absolute, operator.abs)


def abs(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the absolute value, or the magnitude of a complex number.

    >>> nd.abs([1, -2]).tolist()
    [1, 2]
    """
    return unary(ABS, x, out)


def _sign(x: Expr) -> Expr:
    sign = convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    return select(scalar.isnan(x), x, sign) if x.kind == "f" else sign


SIGN = Elementwise("sign", np.sign, _sign)


def sign(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return -1, 0 or 1 by the sign of `x`, and NaN for NaN.

    >>> nd.sign([-3.0, 0.0, 2.0]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return unary(SIGN, x, out)


SQUARE = Elementwise("square", np.square, lambda x: reducers.multiply(x, x))


def square(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x * x`.

    >>> nd.square([3, -4]).tolist()
    [9, 16]
    """
    return unary(SQUARE, x, out)


SQRT = Elementwise("sqrt", np.sqrt, scalar.sqrt)


def sqrt(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the square root, correctly rounded.

    >>> nd.sqrt([9.0, 0.25]).tolist()
    [3.0, 0.5]
    """
    return unary(SQRT, x, out)


def _floats_only(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
    return None if result.kind in "iu" else (result,)


RECIPROCAL = Elementwise("reciprocal", np.reciprocal, lambda x: 1 / x, _floats_only)


def reciprocal(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `1 / x`, in the dtype of `x`.

    >>> nd.reciprocal([4.0, -0.5]).tolist()
    [0.25, -2.0]
    """
    return unary(RECIPROCAL, x, out)


MAXIMUM = Elementwise("maximum", np.maximum, reducers.maximum)


def maximum(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the larger of each pair, and NaN if either is.

    >>> nd.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return binary(MAXIMUM, x1, x2, out)


MINIMUM = Elementwise("minimum", np.minimum, reducers.minimum)


def minimum(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the smaller of each pair, and NaN if either is.

    >>> nd.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return binary(MINIMUM, x1, x2, out)


def clip(
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    out: NDArray | None = None,
) -> NDArray:
    """Return `x` limited to the range from `min` to `max`. None is no limit.

    >>> nd.clip([1, 5, 9], 2, 6).tolist()
    [2, 5, 6]
    """
    x = as_array(x, "clip")
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    if min is None:
        return into(out, x.copy(), "clip") if max is None else minimum(x, max, out=out)
    return maximum(x, min, out=out) if max is None else minimum(maximum(x, min), max, out=out)


COPYSIGN = Elementwise("copysign", np.copysign, scalar.copysign)


def copysign(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the magnitude of `x1` with the sign of `x2`.

    >>> nd.copysign([1.0, 2.0], -0.0).tolist()
    [-1.0, -2.0]
    """
    return binary(COPYSIGN, x1, x2, out)


def _unless_half(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
    return None if result.itemsize == 2 else (result, result)


NEXTAFTER = Elementwise("nextafter", np.nextafter, maths.nextafter, _unless_half)


def nextafter(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the next representable number after `x1` in the direction of `x2`.

    >>> nd.nextafter([1.0], 1.0).tolist()
    [1.0]
    """
    return binary(NEXTAFTER, x1, x2, out)


CONJ = Elementwise("conj", np.conjugate, lambda x: x)


def conj(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the complex conjugate. Real numbers are unchanged.

    >>> nd.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    return unary(CONJ, x, out)


REAL = Elementwise("real", lambda x: np.array(x.real), lambda x: x, as_result)


def real(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return a copy of the real part.

    >>> nd.real([1 + 2j]).tolist()
    [1.0]
    """
    return unary(REAL, x, out)


IMAG = Elementwise(
    "imag",
    lambda x: np.array(x.imag) if x.dtype.kind == "c" else np.zeros_like(x),
    lambda x: scalar.constant(0, x.dtype),
    as_result,
)


def imag(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return a copy of the imaginary part.

    >>> nd.imag([1 + 2j]).tolist()
    [2.0]
    """
    return unary(IMAG, x, out)
