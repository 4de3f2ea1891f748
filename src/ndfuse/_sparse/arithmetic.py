"""Elementwise work and sums. An operation that would fill in the zeros is refused."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import broadcast
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import as_array
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.statistics.reductions import sum as dense_sum
from ndfuse._sparse import kernels
from ndfuse._sparse.filling import would_fill
from ndfuse._sparse.parts import Parts, common_format, convert, coordinate, to_dense


def mapped(x: Parts, function: Callable[[NDArray], Any], operation: str) -> Parts:
    """Apply an elementwise function that leaves zero as it is."""
    at_zero = function(as_array(np.zeros(1, x.values.dtype), operation))
    if as_array(at_zero, operation).any():
        raise would_fill(operation, f"turning 0 into {np.asarray(at_zero).flat[0]}")
    values = as_array(function(x.values), operation)
    if values.shape != x.values.shape:
        raise ValueError(
            f"{operation}: needs an elementwise function, got one that turns shape "
            f"{x.values.shape} into {values.shape}"
        )
    return replace(x, values=values)


def _alike(x: Parts, y: Parts, operation: str) -> tuple[Parts, Parts]:
    if x.shape != y.shape:
        raise ValueError(f"{operation}: needs equal shapes, got {x.shape} and {y.shape}")
    format = common_format(x.format, y.format)
    return convert(x, format), convert(y, format)


def _numbered(keys: Data, shift: int) -> Data:
    return np.arange(1 << shift, len(keys) + 1 << shift, 1 << shift)


def aligned(x: Parts, y: Parts, operation: str) -> tuple[Parts, NDArray]:
    """Return `x` with a value wherever either array stores one, and the values of `y` there."""
    x, y = _alike(x, y, operation)
    # Number each array's values from 1, in separate bits. Their sum has both numbers, or 0 for one.
    shift = len(x.keys).bit_length()
    left = replace(x, values=at_once(operation, _numbered, x.keys, 0))
    right = replace(y, values=at_once(operation, _numbered, y.keys, shift))
    union = combined("add", left, right)

    def at(values: NDArray, numbers: NDArray) -> NDArray:
        return concat([np.zeros((1, *values.shape[1:]), values.dtype), values]).take(numbers, 0)

    own = at(x.values, union.values & (1 << shift) - 1)
    return replace(union, values=own), at(y.values, union.values >> shift)


def paired(x: Parts, y: Parts, function: Callable[..., NDArray], operation: str) -> Parts:
    """Apply an elementwise function that takes two zeros to zero."""
    if operation in ("add", "subtract", "multiply"):
        return combined(operation, x, y)
    at_zero = function(*(np.zeros(1, z.values.dtype) for z in (x, y)))
    if at_zero.any():
        raise would_fill(operation, f"turning two zeros into {at_zero.item()}")
    left, right = aligned(x, y, operation)
    return replace(left, values=function(left.values, right))


def with_dense(
    x: Parts, dense: NDArray, function: Callable[..., NDArray], operation: str, keeps_zeros: bool
) -> Parts | NDArray:
    """Apply an elementwise function to `x` and a dense array that broadcasts to it.

    If that array has the full shape, so may the result, unless the function usually `keeps_zeros`.
    """
    if dense.shape == x.shape and not keeps_zeros:
        return function(to_dense(x), dense)
    met = at_stored(x, dense, operation)
    # As in SciPy, what is not stored takes no part in a product or quotient with infinity or NaN.
    if operation == "divide" and keeps_zeros:
        if not dense.all():
            raise would_fill(operation, "dividing by 0")
    elif operation != "multiply" and function(np.zeros(1, x.values.dtype), dense).any():
        raise would_fill(operation, f"this dense array of shape {dense.shape}")
    return replace(x, values=function(x.values, met))


def combined(operation: str, x: Parts, y: Parts) -> Parts:
    """Add, subtract or multiply two sparse arrays."""
    x, y = _alike(x, y, operation)
    if operation == "subtract" and x.values.dtype.kind == y.values.dtype.kind == "b":
        raise TypeError("subtract: needs numbers, got booleans")
    if x.format == "csr":
        kernel, size = kernels.csr_combined, x.shape[1]
        return Parts(
            "csr", x.shape, *from_data(operation, kernel, operation, *x.arrays, *y.arrays, size)
        )
    size = math.prod(x.shape)
    found = from_data(operation, kernels.keyed_combined, operation, *x.arrays, *y.arrays, size)
    return Parts(x.format, x.shape, *found)


def at_stored(x: Parts, dense: NDArray, operation: str) -> NDArray:
    """Return the elements of `dense`, broadcast, that meet the stored values of `x`."""
    if broadcast((x.shape, dense.shape), operation) != x.shape:
        raise ValueError(
            f"{operation}: needs a dense array that broadcasts to {x.shape}, got {dense.shape}"
        )
    dense = dense.reshape((1,) * (len(x.shape) - dense.ndim) + dense.shape)
    if x.format == "row_sparse":
        return dense if dense.shape[0] == 1 else dense[x.keys]
    axes = [axis for axis, extent in enumerate(dense.shape) if extent != 1]
    dense = dense.reshape([dense.shape[axis] for axis in axes])
    return dense[tuple(coordinate(x, axis) for axis in axes)] if axes else dense


def total_dtype(x: Parts) -> DType:
    dtype: DType = np.zeros(0, x.values.dtype).sum().dtype
    return dtype


def summed(x: Parts, axes: Shape) -> NDArray:
    """Return the dense sums over `axes`, of which there is at least one."""
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    shape = tuple(x.shape[axis] for axis in kept)
    if not kept:
        return dense_sum(x.values)
    if x.format == "row_sparse":
        totals = dense_sum(x.values, axes)
        return totals if 0 in axes else to_dense(replace(x, shape=shape, values=totals))
    dtype = total_dtype(x)
    if x.format == "csr" and kept == (0,):
        return at_once("sum", kernels.csr_row_sums, x.values, x.pointers, dtype)
    keys = x.keys if x.format == "csr" else at_once("sum", kernels.rekeyed, x.keys, x.shape, kept)
    totals = at_once("sum", kernels.sums_by_key, x.values, keys, math.prod(shape), dtype)
    return totals.reshape(shape)
