"""Norms, composed so that they fuse. Powers of narrow floats are summed in double precision."""

from __future__ import annotations

import math
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import Data, complex64, complex128, float32, float64, kind_of
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import shortcut
from ndfuse._core.handle import as_number
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._ops.composites import root
from ndfuse._ops.data_types.casting import astype, is_contiguous
from ndfuse._ops.elementwise import arithmetic
from ndfuse._ops.elementwise.logic import not_equal, where
from ndfuse._ops.elementwise.powers import pow
from ndfuse._ops.linalg.contractions import vecdot
from ndfuse._ops.linalg.singular import svdvals
from ndfuse._ops.linalg.stacks import if_finite, matrices, one_result
from ndfuse._ops.linalg.systems import inv
from ndfuse._ops.manipulation.shaping import expand_dims, moveaxis, ravel
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _length(data: Data) -> Any:
    wide = data.ravel("K").astype(float64, copy=False)
    return data.dtype.type(math.sqrt(wide.dot(wide)))


def _largest(x: NDArray, axis: Axes, keepdims: bool) -> NDArray:
    """Return the maximum of magnitudes, which is 0 if there are none."""
    return (reductions.max if x.size else reductions.sum)(x, axis, keepdims=keepdims)


@composite
def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> NDArray:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` along `axis`, or over all elements.

    The orders `inf` and `-inf` give the largest and smallest magnitude, and 0 counts non-zeros.

    >>> nd.linalg.vector_norm([3.0, -4.0]).item()
    5.0
    """
    x = as_array(x, "vector_norm")
    is_length = ord == 2 and axis is None and not keepdims and x.dtype in (float32, float64)
    if is_length and (result := shortcut(_length, x)) is not None:
        return result
    if not isinstance(ord, Real) or math.isnan(ord):
        raise ValueError(f"vector_norm: needs a number as its order, got {ord!r}")
    axis = None if axis is None else listed_axes(axis, x.ndim, "vector_norm")
    if kind_of(x.dtype) not in "fc":
        x = astype(x, float64)
    is_double = x.dtype == float64 and not is_pending(x) and is_contiguous(x, "C")
    if ord == 2 and axis is None and not keepdims and (is_double or x.dtype.kind == "c"):
        flat = ravel(x if is_double else astype(x, complex128, copy=False))
        length = root(vecdot(flat, flat).real)
        return astype(length, float32) if x.dtype == complex64 else length
    if ord != 2 or x.dtype.kind == "c":
        x = arithmetic.abs(x)
    if ord == math.inf:
        return _largest(x, axis, keepdims)
    if ord == -math.inf:
        return reductions.min(x, axis, keepdims=keepdims)
    if ord == 1:
        return reductions.sum(x, axis, keepdims=keepdims)
    if ord == 0:
        return astype(reductions.sum(not_equal(x, 0), axis, keepdims=keepdims), x.dtype)
    wide = astype(x, float64, copy=False)
    terms = arithmetic.square(wide) if ord == 2 else pow(wide, float(ord))
    total = reduce(reductions.ROUGH_SUM, terms, axis, keepdims)
    if ord == 2:
        length = root(total)
    elif ord > 0 and is_recorded(total):
        # The slope at 0 is infinite, and would make the gradient NaN.
        length = as_number(where(total == 0, 0, pow(where(total == 0, 1, total), 1 / float(ord))))
    else:
        length = pow(total, 1 / float(ord))
    return astype(length, x.dtype, copy=False)


@composite
def matrix_norm(
    x: Operand, /, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> NDArray:
    """Return the norm of each matrix: "fro", "nuc", or the operator norm of order 1, 2 or `inf`.

    A negative order takes the smallest where the positive one takes the largest.

    >>> nd.linalg.matrix_norm([[1.0, -2.0], [3.0, 4.0]], ord=1).item()
    6.0
    """
    x = matrices(x, "matrix_norm")
    if ord in ("fro", "f", None):
        return vector_norm(x, axis=None if x.ndim == 2 else (-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        sizes = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = vector_norm(x, axis=-2 if ord in (1, -1) else -1, ord=1)
    else:
        raise ValueError(f"matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    outer = 1 if isinstance(ord, str) else math.copysign(math.inf, ord)
    result = vector_norm(sizes, axis=-1, ord=outer)
    return expand_dims(result, (-2, -1)) if keepdims else result


@composite
def norm(x: Operand, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> NDArray:
    """Return `vector_norm` along one axis or `matrix_norm` along two, as NumPy does.

    With neither `ord` nor `axis`, it is the 2-norm of all the elements.

    >>> nd.linalg.norm([[3.0, 4.0], [0.0, 1.0]], axis=1).tolist()
    [5.0, 1.0]
    """
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    x = as_array(x, "norm")
    axes = listed_axes(axis, x.ndim, "norm")
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: needs one or two axes, got {axes}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


@composite
def cond(x: Operand, /, p: float | str | None = None) -> NDArray:
    """Return the condition number in the `matrix_norm` of order `p`. The default is the 2-norm.

    >>> nd.linalg.cond([[4.0, 0.0], [0.0, 2.0]]).item()
    2.0
    """
    x = matrices(x, "cond")
    if not is_recorded(x):
        return one_result("cond", partial(if_finite, np.linalg.cond), None, x, p)
    if p in (None, 2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
