"""Weighted means, ranges and covariances."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from numpy.typing import DTypeLike

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import Data, as_dtype, float64
from ndfuse._core import handle
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import as_number
from ndfuse._core.scope import composite
from ndfuse._graph.operations import unchanged
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise import arithmetic
from ndfuse._ops.manipulation.shaping import broadcast_to, diagonal, moveaxis, squeeze
from ndfuse._ops.manipulation.stacking import atleast_2d, vstack
from ndfuse._ops.operands import real_array, widened
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.moments import inexact, mean

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@composite
def ptp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the range of the elements along `axis`: their `max` minus their `min`.

    >>> nd.ptp([4, 9, 2]).item()
    7
    """
    x = as_array(x, "ptp")
    return reductions.max(x, axis, keepdims=keepdims) - reductions.min(x, axis, keepdims=keepdims)


def _nonzero(totals: Data) -> Data:
    if not totals.all():
        raise ZeroDivisionError("average: needs weights that do not add up to 0")
    return totals.copy()


@overload
def average(
    x: Operand,
    /,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = False,
) -> NDArray: ...
@overload
def average(
    x: Operand,
    /,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = ...,
    *,
    keepdims: bool = False,
) -> Any: ...
@composite
def average(
    x: Operand,
    /,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """Return the mean along `axis`, by `weights` that have the shape of `x` or of those axes.

    With `returned`, a tuple adds the sum of the weights.

    >>> nd.average([1, 2], weights=[3, 1]).item()
    1.25
    """
    x = as_array(x, "average")
    axes = listed_axes(axis, x.ndim, "average")
    if weights is None:
        result = mean(x, axes, keepdims=keepdims)
        total = as_array(x.size / max(result.size, 1), "average")
    else:
        weights = as_array(weights, "average")
        if weights.shape != x.shape:
            if weights.shape != tuple(x.shape[n] for n in axes):
                raise ValueError(
                    f"average: needs weights of shape {x.shape} or along axis {axis} of it, "
                    f"got {weights.shape}"
                )
            weights = moveaxis(
                weights[(..., *(None,) * (x.ndim - len(axes)))], range(len(axes)), axes
            )
        dtype = result_type(inexact(x.dtype), weights)
        weights = widened(astype(weights, dtype, copy=False))[0]
        sums = reductions.sum(x * weights, axes, keepdims=keepdims)
        total = reductions.sum(weights, axes, keepdims=keepdims)
        total = at_once("average", _nonzero, total, derivative=(unchanged,))
        result = astype(sums / total, dtype, copy=False)
    if not returned:
        return result
    return result, as_number(astype(broadcast_to(total, result.shape), result.dtype))


def _variables(x: Operand, rowvar: bool, name: str) -> NDArray:
    x = as_array(x, name)
    if x.ndim > 2:
        raise ValueError(f"{name}: needs at most 2 axes, got shape {x.shape}")
    return x.T if x.ndim == 2 and not rowvar else atleast_2d(x)


def _checked_weights(weights: Data, count: int, is_whole: bool) -> Data:
    if weights.shape != (count,):
        raise ValueError(f"needs a weight for each of {count} observations, got {weights.shape}")
    if not (weights >= 0).all() or (is_whole and (weights % 1).any()):
        raise ValueError("needs weights of 0 or more, and whole numbers as fweights")
    return weights.astype(float64)


def _weights(given: Operand, count: int, is_whole: bool) -> NDArray:
    weights = real_array(given, "cov")
    return at_once("cov", _checked_weights, weights, count, is_whole, derivative=(unchanged,))


@composite
def cov(
    x: Operand,
    /,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> NDArray:
    """Return the covariances of the rows of `x` and `y`, or of the columns, in double precision.

    It divides by the number of observations minus `ddof`, which is 1 unless `bias` is set.
    `fweights` count repeats of each observation, and `aweights` give its importance.

    >>> nd.cov([[0, 1, 2], [2, 1, 0]]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    rows = _variables(x, rowvar, "cov")
    rows = rows if y is None else vstack([rows, _variables(y, rowvar, "cov")])
    result = result_type(rows, float64) if dtype is None else as_dtype(dtype, "cov")
    rows, count = widened(astype(rows, result, copy=False))[0], rows.shape[1]
    ddof = int(not bias) if ddof is None else ddof
    repeats, importance = (
        1 if w is None else _weights(w, count, is_whole)
        for w, is_whole in ((fweights, True), (aweights, False))
    )
    weights = repeats * importance
    freedom: Any
    if isinstance(weights, handle.Array):
        centred = rows - average(rows, 1, weights, keepdims=True)
        total, scaled = reductions.sum(weights), centred * weights
        freedom = arithmetic.maximum(total - reductions.sum(weights * importance) * ddof / total, 0)
    else:
        scaled = centred = rows - mean(rows, 1, keepdims=True)
        freedom = float(max(count - ddof, 0))
    products = centred @ (arithmetic.conj(scaled) if result.kind == "c" else scaled).T
    return as_number(squeeze(astype(products / freedom, result, copy=False)))


@composite
def corrcoef(
    x: Operand, /, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> NDArray:
    """Return Pearson's correlations of the variables that `cov` would take.

    >>> nd.corrcoef([0, 1, 2], [4, 2, 0]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    covariances = cov(x, y, rowvar)
    if covariances.ndim:
        deviations = arithmetic.sqrt(arithmetic.real(diagonal(covariances)))
        result = covariances / deviations[:, None] / deviations
    else:
        result = covariances / covariances
    result = result if result.dtype.kind == "c" else arithmetic.clip(result, -1, 1)
    return result if dtype is None else astype(result, dtype, copy=False)
