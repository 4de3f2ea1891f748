"""Matrix products. BLAS takes them, except for shapes that it is bad at, which fuse instead."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, is_half
from ndfuse._basics.form import Form, dense
from ndfuse._basics.quiet import quiet
from ndfuse._core.apply import at_once, defers
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import into
from ndfuse._core.handle import direct, is_pending, like_numpy
from ndfuse._memory import pool
from ndfuse._ops import reductions
from ndfuse._ops.casting import astype

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _is_better_fused(a: NDArray, b: NDArray, dtype: DType) -> bool:
    """BLAS has no integers, and spends its time packing when a matrix is very thin."""
    rows, depth = a.shape[-2:] if a.ndim > 1 else (1, a.size)
    columns = b.shape[-1] if b.ndim > 1 else 1
    if is_half(dtype):
        return False
    if dtype.kind != "f" or depth <= tuning.FUSED_DEPTH or rows * columns <= tuning.FUSED_RESULTS:
        return True
    return (columns == 1 and is_pending(a)) or (rows == 1 and is_pending(b))


def _fused(a: NDArray, b: NDArray, dtype: DType) -> NDArray:
    if b.ndim == 1:
        return reductions.sum(a * b, -1, dtype)
    terms = a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])
    return reductions.sum(terms, -2, dtype)


def _by_blas(a: Data, b: Data, form: Form) -> Data:
    return np.matmul(a, b, out=pool.allocate(form)[0])


def matmul(x1: Operand, x2: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the matrix product `x1 @ x2`. Axes before the last two broadcast.

    >>> nd.matmul([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    if out is not None:
        return into(out, matmul(x1, x2), "matmul")
    a, b = as_array(x1, "matmul"), as_array(x2, "matmul")
    x, y = a._data, b._data
    if x is not None and y is not None and a._storage.is_plain and b._storage.is_plain:
        is_small = x.size * y.size < settings.shortcut_below
        if is_small and 0 < x.ndim < 3 and 0 < y.ndim < 3 and x.shape[-1] == len(y):
            return direct(quiet().run(x.dot, y))
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            "matmul: needs the last axis of the first array to match the second-to-last of the "
            f"second, got shapes {left} and {right}"
        )
    batch = broadcast((left[:-2], right[:-2]), "matmul")
    shape = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[2]
    terms = dense(dtype, (math.prod(shape) * left[-1],))
    if _is_better_fused(a, b, dtype) and defers(terms, a, b):
        return astype(_fused(a, b, dtype), dtype, copy=False, order="C")
    return like_numpy(at_once("matmul", _by_blas, a, b, dense(dtype, shape)))
