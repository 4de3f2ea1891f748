"""Comparing whole arrays, whatever their formats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._array.djl.adapters import shape_of
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import broadcast
from ndfuse._core.convert import SCALARS, as_array
from ndfuse._ops.elementwise import closeness, logic
from ndfuse._sparse import arithmetic
from ndfuse._sparse.filling import check_affordable
from ndfuse._sparse.parts import Parts, to_dense


def _holds_everywhere(x: Parts, other: Any, test: Callable[..., NDArray], operation: str) -> bool:
    """Whether a test that two zeros pass holds for every pair of elements."""
    size = math.prod(x.shape)
    if isinstance(other, Parts):
        left, right = arithmetic.aligned(x, other, operation)
        return bool(test(left.values, right).all())
    if type(other) in SCALARS or not (other := as_array(other, operation)).ndim:
        zero = np.zeros(int(x.values.size < size), x.values.dtype)
        return bool(test(x.values, other).all()) and bool(test(zero, other).all())
    if other.size < size:
        check_affordable(x, math.prod(broadcast((x.shape, other.shape), operation)), operation)
    return bool(test(to_dense(x), other).all())


def shape_equals(x: Parts, other: Any, /) -> bool:
    """Return whether the two shapes are the same."""
    return x.shape == shape_of(other, "shape_equals")


def content_equals(x: Parts, other: Any, /) -> bool:
    """Return whether all elements equal a number, or the array equals one in any format."""
    if not isinstance(other, int | float | complex | np.generic) and not shape_equals(x, other):
        return False
    return _holds_everywhere(x, other, logic.equal, "content_equals")


def allclose(
    x: Parts, other: Any, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether every element is close to that of a number or an array in any format."""

    def is_close(a: Any, b: Any) -> NDArray:
        return closeness.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)

    return _holds_everywhere(x, other, is_close, "allclose")


def contains(x: Parts, value: Any, /) -> bool:
    """Return whether any element equals a number."""
    if np.ndim(value):
        raise TypeError(f"in: needs a number to look for in a sparse array, got {np.shape(value)}")
    return value in x.values or bool(x.values.size < math.prod(x.shape) and value == 0)
