"""Converting operands to arrays of the dtype or shape that an operation needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import DType, float16, float32, is_half
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.manipulation.shaping import ravel
from ndfuse._ops.statistics.moments import inexact

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def real_array(x: Operand, name: str) -> NDArray:
    x = as_array(x, name)
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, got {x.dtype}")
    return x


def widened(x: NDArray) -> tuple[NDArray, DType]:
    """Return `x` as floats of at least single precision, and the dtype to round a result to."""
    dtype = inexact(x.dtype)
    return astype(x, float32 if is_half(dtype) else dtype, copy=False), dtype


def at_least_single(x: Operand, name: str) -> NDArray:
    """Return a real array, with half precision widened to float32 so that NumPy supports it."""
    x = real_array(x, name)
    return astype(x, float32) if is_half(x.dtype) else x


def real_floats(x: Operand, name: str) -> NDArray:
    """Return a real array as floats. Integers get the narrowest float that fits, as in ufuncs."""
    x = real_array(x, name)
    return astype(x, np.promote_types(x.dtype, float16)) if x.dtype.kind in "biu" else x


def with_axis(x: Operand, axis: int | None, name: str) -> tuple[NDArray, int]:
    """Return an array and a non-negative axis. With no axis, the array is flattened."""
    x = as_array(x, name)
    return (ravel(x), 0) if axis is None else (x, one_axis(axis, x.ndim, name))
