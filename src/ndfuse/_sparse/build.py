"""Making sparse arrays. Indices are checked, sorted and copied; the values of repeats are added."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import ShapeLike, as_shape
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, call, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import zeros as dense_zeros
from ndfuse._sparse import kernels, parts
from ndfuse._sparse.array import SparseArray, wrap
from ndfuse._sparse.parts import Format, Parts


def _check_indices(indices: Data, count: int, stop: int, what: str) -> None:
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"needs {what} as integers, got {indices.dtype}")
    if indices.shape != (count,):
        raise ValueError(f"needs {what} of shape ({count},), got {indices.shape}")
    for extreme in (indices.min(), indices.max()) if count else ():
        if not 0 <= int(extreme) < stop:
            raise ValueError(f"needs {what} from 0 to {stop - 1}, got {extreme}")


def _checked_keys(count: int, shape: Shape, what: str, *coordinates: Data) -> Data:
    keys = np.zeros(count, int64)
    for extent, indices in zip(shape, coordinates, strict=True):
        _check_indices(indices, count, extent, what)
        keys *= extent
        np.add(keys, indices, out=keys, dtype=int64, casting="unsafe")
    return keys


def _checked_csr(columns: Data, pointers: Data, count: int, shape: Shape) -> tuple[Data, Data]:
    _check_indices(columns, count, shape[1], "indices")
    _check_indices(pointers, shape[0] + 1, count + 1, "indptr")
    if pointers[0] != 0 or pointers[-1] != count or (pointers[1:] < pointers[:-1]).any():
        shown = np.array2string(pointers, threshold=8, separator=", ")
        raise ValueError(f"needs indptr to rise from 0 to {count}, got {shown}")
    index = kernels.index_dtype(shape, count)
    return columns.astype(index), pointers.astype(index)


def _is_sorted_csr(columns: Data, pointers: Data) -> bool:
    is_rising = np.ones(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=is_rising[1:-1])
    is_rising[pointers] = True
    return bool(is_rising.all())


def _values(data: Operand, row_shape: Shape, copy: bool, operation: str) -> NDArray:
    values = as_array(data, operation)
    if not values.ndim or values.shape[1:] != row_shape:
        needed = f"rows of shape {row_shape}" if row_shape else "one axis"
        raise ValueError(f"{operation}: needs data with {needed}, got shape {values.shape}")
    return values.copy() if copy and values is data else values


def _sorted(format: Format, shape: Shape, values: NDArray, keys: NDArray) -> Parts:
    if not call(format, kernels.is_increasing, keys):
        values, keys = from_data(format, kernels.merged, values, keys)
    return Parts(format, shape, values, keys)


def _shape(shape: ShapeLike, format: Format) -> Shape:
    found = as_shape(shape, format)
    parts.as_format(format, found, format)
    return found


@composite
def coo(
    data: Operand, coords: Operand | Sequence[Operand], shape: ShapeLike, *, copy: bool = True
) -> SparseArray:
    """Return the array with `data[i]` at `(coords[0][i], coords[1][i], ...)`.

    With `copy=False` an `NDArray` given as `data` may be shared, and must not be changed later.

    >>> nd.sparse.coo([1, 2, 3], [[0, 1, 0], [1, 0, 1]], (2, 2)).to_dense().tolist()
    [[0, 4], [2, 0]]
    """
    shape = _shape(shape, "coo")
    values = _values(data, (), copy, "coo")
    given: Any = coords
    if len(given) != len(shape):
        raise ValueError(f"coo: needs coords for each of {len(shape)} axes, got {len(given)}")
    coordinates = (as_array(indices, "coo") for indices in given)
    keys = at_once("coo", _checked_keys, len(values), shape, "coords", *coordinates)
    return wrap(_sorted("coo", shape, values, keys))


@composite
def csr(
    data: Operand, indices: Operand, indptr: Operand, shape: ShapeLike, *, copy: bool = True
) -> SparseArray:
    """Return the matrix whose row `i` has the `data` and `indices` from `indptr[i]` on.

    >>> nd.sparse.csr([1, 2], [1, 0], [0, 1, 2], (2, 2)).to_dense().tolist()
    [[0, 1], [2, 0]]
    """
    shape = _shape(shape, "csr")
    values = _values(data, (), copy, "csr")
    given = (as_array(indices, "csr"), as_array(indptr, "csr"))
    checked = several_at_once("csr", _checked_csr, *given, len(values), shape)
    found = Parts("csr", shape, values, *checked)
    if call("csr", _is_sorted_csr, *checked):
        return wrap(found)
    return wrap(parts.convert(_sorted("coo", shape, *parts.convert(found, "coo").arrays), "csr"))


@composite
def row_sparse(
    data: Operand, indices: Operand, shape: ShapeLike, *, copy: bool = True
) -> SparseArray:
    """Return the array whose row `indices[i]` is `data[i]`.

    >>> nd.sparse.row_sparse([[1, 2]], [1], (3, 2)).to_dense().tolist()
    [[0, 0], [1, 2], [0, 0]]
    """
    name: Format = "row_sparse"
    shape = _shape(shape, name)
    values = _values(data, shape[1:], copy, name)
    keys = at_once(name, _checked_keys, len(values), shape[:1], "indices", as_array(indices, name))
    return wrap(_sorted(name, shape, values, keys))


@composite
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, format: str = "csr") -> SparseArray:
    """Return a sparse array with nothing stored.

    >>> nd.sparse.zeros((10**9, 8), format="row_sparse").nnz
    0
    """
    shape = as_shape(shape, "zeros")
    empty = Parts("coo", shape, dense_zeros(0, dtype), dense_zeros(0, int64))
    return wrap(parts.convert(empty, parts.as_format(format, shape, "zeros")))


@composite
def from_scipy(matrix: Any, /) -> SparseArray:
    """Return a copy of a SciPy sparse array or matrix: CSR for CSR and CSC, and otherwise COO.

    >>> import scipy.sparse
    >>> nd.sparse.from_scipy(scipy.sparse.eye_array(3, format="csr")).nnz
    3
    """
    from scipy.sparse import issparse

    if not issparse(matrix):
        raise TypeError(f"from_scipy: needs a SciPy sparse array, got {type(matrix).__name__}")
    if matrix.format == "csc":
        return from_scipy(matrix.T).T
    if matrix.format == "csr" and matrix.ndim == 2:
        stored = slice(matrix.nnz)
        return csr(matrix.data[stored], matrix.indices[stored], matrix.indptr, matrix.shape)
    matrix = matrix.tocoo()
    return coo(matrix.data, matrix.coords, matrix.shape)


@composite
def to_sparse(x: SparseArray | Operand, /, format: str = "csr") -> SparseArray:
    """Return the elements of `x` that are not 0, as `"csr"`, `"coo"` or `"row_sparse"`.

    >>> nd.sparse.to_sparse(nd.eye(3), "coo")
    ND: (3, 3) cpu() float64 coo, 3 stored
    """
    if hasattr(x, "tocsr"):
        x = from_scipy(x)
    if isinstance(x, SparseArray):
        return x.to_sparse(format)
    dense = as_array(x, "to_sparse")
    return wrap(parts.from_dense(dense, parts.as_format(format, dense.shape, "to_sparse")))


@composite
def to_dense(x: SparseArray | Operand, /) -> NDArray:
    """Return the elements of `x` in a new dense array.

    >>> nd.sparse.to_dense(nd.sparse.zeros((1, 2))).tolist()
    [[0.0, 0.0]]
    """
    return x.to_dense() if isinstance(x, SparseArray) else as_array(x, "to_dense").copy()
