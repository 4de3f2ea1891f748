"""Passing stacks of matrices to LAPACK.

Integers give float64. Half precision is computed in float32 and rounded back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from ndfuse._basics.dtypes import Data, float32, is_half
from ndfuse._core.calls import at_once, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def matrices(x: Operand, name: str, *, square: bool = False) -> NDArray:
    x = as_array(x, name)
    shape = x.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        what = "square matrix" if square else "matrix"
        raise LinAlgError(f"{name}: needs a {what} or a stack of them, got shape {shape}")
    return x


def as_single(x: NDArray) -> NDArray:
    return astype(x, float32) if x.itemsize == 2 and is_half(x.dtype) else x


def narrowed(result: NDArray, *sources: NDArray) -> NDArray:
    """Round a result to half precision if its sources promote to that."""
    if sources[0].itemsize > 2 or result.dtype.kind != "f":
        return result
    dtype = result_type(*sources)
    return astype(result, dtype) if is_half(dtype) else result


def one_result(
    name: str, function: Callable[..., Any], rule: Any, x: NDArray, *args: Any
) -> NDArray:
    return narrowed(at_once(name, function, as_single(x), *args, derivative=(rule,)), x)


def several_results(
    name: str, function: Callable[..., Any], rule: Any, x: NDArray, *args: Any
) -> list[NDArray]:
    found = several_at_once(name, function, as_single(x), *args, derivative=(rule,))
    return [narrowed(part, x) for part in found]


def if_finite(function: Callable[..., Any], data: Data, *args: Any) -> Any:
    """Call `function` if `data` is finite. On an infinity, LAPACK's SVD may print or hang."""
    if not np.isfinite(data).all():
        raise LinAlgError("needs finite numbers, got a NaN or an infinity")
    return function(data, *args)
