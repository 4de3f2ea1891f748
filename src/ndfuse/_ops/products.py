"""Matrix products. BLAS takes them, except for shapes that it is bad at, which fuse instead."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, float32, float64, is_half
from ndfuse._basics.form import Form, dense
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing
from ndfuse._core.apply import at_once, defers
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import into
from ndfuse._core.handle import direct, form_of_array, is_pending, like_numpy, value_of
from ndfuse._core.observe import observed
from ndfuse._core.trace import results_of
from ndfuse._graph.step import Product
from ndfuse._graph.value import pending
from ndfuse._memory import pool
from ndfuse._ops import reductions
from ndfuse._ops.arithmetic import conj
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


def _adjoint(x: NDArray) -> NDArray:
    return (conj(x) if x.dtype.kind == "c" else x).mT


def _as_matrices(g: NDArray, a: Form | NDArray, b: Form | NDArray) -> NDArray:
    """Give a product's gradient back the axes that multiplying by vectors dropped."""
    g = g[..., None] if len(b.shape) == 1 else g
    return g[..., None, :] if len(a.shape) == 1 else g


def _by_first(g: NDArray, _y: Form, _a: Form, b: NDArray, *_: Any) -> NDArray:
    found = matmul(_as_matrices(g, _a, b), _adjoint(b[:, None] if b.ndim == 1 else b))
    return found[..., 0, :] if len(_a.shape) == 1 else found


def _by_second(g: NDArray, _y: Form, a: NDArray, _b: Form, *_: Any) -> NDArray:
    g, a = _as_matrices(g, a, _b), a[None] if a.ndim == 1 else a
    if len(_b.shape) <= 2 < a.ndim and a.size and g.size:
        a, g = a.reshape(-1, a.shape[-1]), g.reshape(-1, g.shape[-1])
    found = matmul(_adjoint(a), g)
    return found[..., 0] if len(_b.shape) == 1 else found


def _traced(a: NDArray, b: NDArray, dtype: DType) -> NDArray:
    """Return a product of matrices that a replay gives straight to BLAS."""
    a, b = (astype(x, dtype, copy=False) for x in (a, b))
    a, b = (x if cpu.blas_layout(form_of_array(x)) else x.copy() for x in (a, b))
    form = dense(dtype, (a.shape[0], b.shape[1]))
    step = Product("matmul", lambda *data: [np.matmul(*data)], (form,))
    (result,) = results_of(pending(step, (value_of(a), value_of(b))))
    return observed("matmul", result, (a, b), (_by_first, _by_second))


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
    if b.ndim <= 2 and dtype in (float32, float64) and terms.size and is_tracing():
        rows = a.reshape(-1, left[-1])
        return like_numpy(_traced(rows, b[:, None] if b.ndim == 1 else b, dtype).reshape(shape))
    form = dense(dtype, shape)
    return like_numpy(at_once("matmul", _by_blas, a, b, form, derivative=(_by_first, _by_second)))
