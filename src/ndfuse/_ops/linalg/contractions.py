"""Sums over paired axes, and parts of matrices. All are compositions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import broadcast, integers, listed_axes, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, float32, float64, is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import shortcut
from ndfuse._core.handle import is_plain
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._ops.composites import is_settled
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise.arithmetic import conj, multiply
from ndfuse._ops.elementwise.logic import greater_equal, less_equal, where
from ndfuse._ops.linalg.products import matmul
from ndfuse._ops.manipulation.shaping import diagonal, moveaxis, permute_dims, reshape
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _paired_axes(
    axes: int | Sequence[int | Sequence[int]], left: Shape, right: Shape
) -> tuple[Shape, Shape]:
    if not isinstance(axes, Sequence):
        (count,) = integers(axes, "tensordot", "axes")
        if not 0 <= count <= min(len(left), len(right)):
            raise ValueError(f"tensordot: cannot pair {count} axes of shapes {left} and {right}")
        return tuple(range(len(left) - count, len(left))), tuple(range(count))
    if len(axes) != 2:
        raise ValueError(f"tensordot: needs a count or two lists of axes, got {axes}")
    first = listed_axes(axes[0], len(left), "tensordot")
    return first, listed_axes(axes[1], len(right), "tensordot")


def _contracted(a: Data, b: Data, axes: tuple[Shape, Shape]) -> Any:
    return np.tensordot(a, b, axes)[()]


@composite
def tensordot(
    x1: Operand, x2: Operand, /, axes: int | Sequence[int | Sequence[int]] = 2
) -> NDArray:
    """Sum products over pairs of axes: two lists, or the last `axes` of `x1` and first of `x2`.

    >>> nd.tensordot([[1, 2], [3, 4]], [[1, 0], [0, 1]]).item()
    5
    """
    a, b = as_array(x1, "tensordot"), as_array(x2, "tensordot")
    left, right = a.shape, b.shape
    first, second = _paired_axes(axes, left, right)
    if a.itemsize > 2 and (result := shortcut(_contracted, a, b, (first, second))) is not None:
        return result
    summed = [left[n] for n in first]
    if summed != [right[n] for n in second]:
        raise ValueError(
            f"tensordot: needs equal extents along axes {first} and {second}, "
            f"got shapes {left} and {right}"
        )
    rows = [n for n in range(len(left)) if n not in first]
    columns = [n for n in range(len(right)) if n not in second]
    height, width = [left[n] for n in rows], [right[n] for n in columns]
    a = reshape(permute_dims(a, (*rows, *first)), (math.prod(height), math.prod(summed)))
    b = reshape(permute_dims(b, (*second, *columns)), (math.prod(summed), math.prod(width)))
    product = matmul(a, b)
    return reshape(product, (*height, *width)) if height or width else product[0, 0]


def vector_axis(a: NDArray, b: NDArray, axis: int, name: str) -> tuple[NDArray, NDArray]:
    """Check that the vectors along `axis` match, and return views with that axis moved last."""
    first, second = one_axis(axis, a.ndim, name), one_axis(axis, b.ndim, name)
    if a.shape[first] != b.shape[second]:
        raise ValueError(
            f"{name}: needs equal extents along axis {axis}, got shapes {a.shape} and {b.shape}"
        )
    if axis != -1:
        a, b = moveaxis(a, first, -1), moveaxis(b, second, -1)
    broadcast((a.shape[:-1], b.shape[:-1]), name)
    return a, b


@composite
def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1, out: NDArray | None = None) -> NDArray:
    """Return the dot products of the vectors along `axis`. Those of `x1` are conjugated.

    >>> nd.vecdot([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    a, b = as_array(x1, "vecdot"), as_array(x2, "vecdot")
    if axis == -1 and a.itemsize > 2 and (result := shortcut(np.vecdot, a, b)) is not None:
        return into(out, result, "vecdot")
    a, b = vector_axis(a, b, axis, "vecdot")
    dtype = result_type(a, b)
    is_one_sum = a.ndim == b.ndim == 1 and a.dtype == b.dtype == float64
    is_for_blas = (dtype.kind == "c" or is_one_sum) and not settings.is_watched
    if is_for_blas and not (is_pending(a) or is_pending(b)):
        return into(out, at_once("vecdot", np.vecdot, a, b), "vecdot")
    wide = float32 if is_half(dtype) else dtype
    terms = multiply(conj(a) if a.dtype.kind == "c" else astype(a, wide, copy=False), b)
    # Use an uncompensated sum, as BLAS does. A compensated one would take three times as long.
    total = reduce(
        reductions.ROUGH_SUM if wide == float64 else reductions.SUM, terms, -1, False, wide
    )
    return into(out, astype(total, dtype, copy=False), "vecdot")


@composite
def trace(
    x: Operand,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Return the sum along `diagonal(x, offset, axis1, axis2)`.

    >>> nd.trace([[1, 2], [3, 4]]).item()
    5
    """
    x = as_array(x, "trace")
    # A diagonal is short even in a large matrix, so NumPy sums it if the matrix is already
    # computed.
    is_at_hand = is_plain(x) and is_settled(x)
    is_matrix = x.ndim == 2 and (axis1, axis2) in ((0, 1), (-2, -1))
    is_usual = is_matrix and type(offset) is int and dtype is None
    if is_at_hand and is_usual and x.itemsize > 2 and abs(offset) < x.size:
        return into(out, at_once("trace", np.ndarray.trace, x, offset), "trace")
    return into(out, reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype), "trace")


def _triangle(x: Operand, k: int, name: str) -> NDArray:
    x, (k,) = as_array(x, name), integers(k, name, "the diagonal")
    if not x.ndim:
        raise ValueError(f"{name}: needs a matrix or a stack of them, got a 0-d array")
    rows, columns = (x.shape * 2)[-2:]
    k = min(max(k, -rows - 1), columns + 1)
    if (result := shortcut(getattr(np, name), x, k)) is not None:
        return result
    is_kept = greater_equal if name == "tril" else less_equal
    numbers = np.arange(max(rows, columns), dtype=np.int32 if rows + columns < 2**30 else np.int64)
    return where(is_kept(numbers[:rows, None] + k, numbers[:columns]), x, np.zeros((), x.dtype))


@composite
def tril(x: Operand, /, k: int = 0) -> NDArray:
    """Return each matrix with zeros above the diagonal `k` places right of the main one.

    >>> nd.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(x, k, "tril")


@composite
def triu(x: Operand, /, k: int = 0) -> NDArray:
    """Return each matrix with zeros below the diagonal `k` places right of the main one.

    >>> nd.triu([[1, 2], [3, 4]], k=1).tolist()
    [[0, 2], [0, 0]]
    """
    return _triangle(x, k, "triu")
