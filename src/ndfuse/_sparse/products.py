"""Matrix products. A COO or CSR array meets a dense one in `times_dense` and nowhere else."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cuda
from ndfuse._basics.dtypes import is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.library import twin_of
from ndfuse._graph.operations import keeps
from ndfuse._sparse import kernels
from ndfuse._sparse.parts import Parts, coordinate, to_dense


def times_dense(matrix: Parts, is_transposed: bool, dense: NDArray) -> NDArray:
    """Multiply a CSR matrix, or its transpose, by a dense array along that array's first axis.

    It is linear in `dense`, and its adjoint is the same call with `is_transposed` negated.
    """
    kernel = kernels.csr_times_dense
    # Our own copy of a transposed operand is tiled, and NumPy's is not.
    dense = dense.astype(dense.dtype, copy=False, order="C")
    return at_once(
        "sparse_matmul",
        kernel,
        *matrix.arrays,
        dense,
        matrix.shape,
        is_transposed,
        derivative=_RULES,
    )


@twin_of(kernels.csr_times_dense)
def _by_cusparse(
    cupy: Any,
    values: Any,
    columns: Any,
    pointers: Any,
    other: Any,
    shape: Shape,
    is_transposed: bool,
) -> Any:
    dtype = np.result_type(values.dtype, other.dtype)
    if dtype.kind not in "fc" or is_half(dtype):
        return NotImplemented
    # CuPy sorts a matrix's columns in place before it multiplies, so it is given a copy.
    arrays = (values.astype(dtype, copy=False), columns, pointers)
    matrix = cuda.cupyx("scipy.sparse").csr_matrix(arrays, shape=shape, copy=True)
    flat = other.astype(dtype, copy=False).reshape(len(other), -1)
    product = (matrix.T if is_transposed else matrix) @ flat
    return cupy.ascontiguousarray(product).reshape(len(product), *other.shape[1:])


@keeps(0, 1, 2)
def _by_dense(
    g: NDArray,
    _y: Any,
    values: NDArray,
    columns: NDArray,
    pointers: NDArray,
    _dense: Any,
    shape: Shape,
    is_transposed: bool,
) -> NDArray:
    return times_dense(Parts("csr", shape, values, columns, pointers), not is_transposed, g)


@keeps(1, 2, 3)
def _by_values(
    g: NDArray,
    _y: Any,
    _values: Any,
    columns: NDArray,
    pointers: NDArray,
    dense: NDArray,
    shape: Shape,
    is_transposed: bool,
) -> NDArray:
    rows = coordinate(Parts("csr", shape, _values, columns, pointers), 0)
    left, right = (dense, g) if is_transposed else (g, dense)
    return (left.take(rows, 0) * right.take(columns, 0)).sum(tuple(range(1, g.ndim)))


_RULES = (_by_values, None, None, _by_dense)


def check_shapes(left: Shape, right: Shape) -> None:
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            "matmul: needs the last axis of the first array to match the second-to-last of the "
            f"second, got shapes {left} and {right}"
        )


def rows_times_dense(rows: Parts, is_transposed: bool, dense: NDArray) -> NDArray:
    """Do as `times_dense` does for a row-sparse matrix, whose stored rows go to BLAS."""
    others = dense.shape[1:]
    if is_transposed:
        dense = dense[rows.keys]
    stored = rows.values.T if is_transposed else rows.values
    product = stored @ dense.reshape(len(dense), math.prod(others))
    product = product.reshape(len(product), *others)
    if is_transposed:
        return product
    return to_dense(replace(rows, shape=(rows.shape[0], *others), values=product))


def times_sparse(left: Parts, right: Parts) -> Parts:
    arrays = (*left.arrays, *right.arrays)
    values, columns, pointers = from_data("matmul", kernels.csr_times_csr, *arrays, *right.shape)
    return Parts("csr", (left.shape[0], right.shape[1]), values, columns, pointers, is_sorted=False)
