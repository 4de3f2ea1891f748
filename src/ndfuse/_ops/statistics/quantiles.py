"""Medians and quantiles.

Short rows are sorted, and long ones partitioned around the ranks needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native.ranking import can_divide, of_ranks
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import Data, float32, float64, int64, is_half
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._core.calls import at_once, several_at_once
from ndfuse._core.convert import Operand
from ndfuse._core.handle import as_number, is_on_gpu
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._graph.operations import CONSTANT, keeps
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise.logic import isnan, where
from ndfuse._ops.indexing.gather import take_along_axis
from ndfuse._ops.manipulation.shaping import permute_dims, reshape
from ndfuse._ops.operands import real_array, widened
from ndfuse._ops.sorting.sorting import sort
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.moments import inexact

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Selection is faster than sorting for up to `SELECTED_RANKS` quantiles of a row with at least
# `SELECTED_FACTOR * DEFER_FROM` elements.
SELECTED_RANKS = 4
SELECTED_FACTOR = 4


def _plotting(alpha: float, beta: float) -> Callable[[Any, Data], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where quantile `q` lies among `n` sorted elements, counted from 0 (Hyndman and Fan, 1996).
_PLACES: dict[str, Callable[[Any, Data], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}
# These pick an element, and so keep the dtype.
_PICKING = frozenset(("lower", "higher", "nearest", "inverted_cdf", "closest_observation"))


def _neighbours(count: Any, q: Data, whole: int, method: str) -> tuple[Data, Data, Data]:
    """Return the indices below and above each quantile, and its distance from the first."""
    if q.size and not 0 <= q.min() <= q.max() <= whole:
        raise ValueError(f"needs q from 0 to {whole}, got {q.min() if q.min() < 0 else q.max()}")
    places = _PLACES[method](count, q.astype(float64).ravel() / whole)
    places = np.maximum(np.minimum(places, count - 1), 0)
    below = places.astype(int64)
    return below, np.ceil(places).astype(int64), places - below


def _slopes(count: Any, q: Data, whole: int, method: str) -> Data:
    """Return the derivative of each quantile's position with respect to `q`.

    It applies only to methods that interpolate.
    """
    place, shares = _PLACES[method], q.astype(float64).ravel() / whole
    is_inside = (place(count, shares) > 0) & (place(count, shares) < count - 1)
    slopes: Data = is_inside * (place(count, np.ones(1)) - place(count, np.zeros(1))) / whole
    return slopes


@keeps(0, 1)
def _by_q(g: list[NDArray], _y: Any, count: Any, q: NDArray, whole: int, method: str) -> Any:
    if method in _PICKING or method in ("midpoint", "averaged_inverted_cdf"):
        return None
    moves = g[2] * at_once("quantile", _slopes, count, q, whole, method, derivative=CONSTANT)
    return reshape(moves if moves.ndim == 1 else reductions.sum(moves, 0), q.shape)


def _between(low: NDArray, high: NDArray, share: NDArray) -> NDArray:
    """Interpolate from the nearer end, or by weights if the ends are too far apart to subtract."""
    gap = high - low
    nearer = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    weighted = where(low == high, low, low * (1 - share) + high * share)
    return where(gap < math.inf, nearer, weighted)


def _rows(x: NDArray, axes: tuple[int, ...]) -> NDArray:
    """Return a matrix with a row for each result. An empty row becomes one NaN."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows, count = (math.prod(x.shape[axis] for axis in group) for group in (kept, axes))
    x = reshape(permute_dims(x, (*kept, *axes)), (rows, count))
    if not count:
        return reductions.sum(widened(x)[0], 1, keepdims=True) + math.nan
    return astype(x, float32) if is_half(x.dtype) else x


def _suits_selection(rows: NDArray, ranks: int) -> bool:
    """Whether to find `ranks` order statistics per row by selection, which has no derivative."""
    is_long = ranks <= SELECTED_RANKS and is_large(rows.shape[1], SELECTED_FACTOR)
    is_long = is_long and not is_small(rows.shape[1]) and len(rows) > 0
    return is_long and not (is_recorded(rows) or is_on_gpu(rows)) and can_divide(rows.dtype)


def _selected(rows: Data, *ranks: Any) -> list[Data]:
    """Return, for each list of ranks, those order statistics of each row.

    A NaN makes them all NaN.
    """
    wanted = np.array(ranks).reshape(len(ranks), -1)
    found = np.stack([of_ranks(row.ravel(), wanted) for row in rows], 1)
    return [part.copy() for part in found]


def _shaped(
    x: NDArray, found: NDArray, axes: tuple[int, ...], keepdims: bool, *first: int
) -> NDArray:
    extents = enumerate(x.shape)
    shape = (1 if axis in axes else n for axis, n in extents if keepdims or axis not in axes)
    return as_number(reshape(found, (*first, *shape)))


def quantiles(
    name: str,
    x: Operand,
    q: Operand,
    axis: Axes,
    method: str,
    keepdims: bool,
    *,
    whole: int = 1,
    skips_nan: bool = False,
) -> NDArray:
    """Return the quantiles at `q / whole`."""
    if method not in _PLACES:
        raise ValueError(f"{name}: method must be one of {', '.join(_PLACES)}, got {method!r}")
    is_weak = type(q) in (int, float)
    x, q = real_array(x, name), real_array(q, name)
    axes = listed_axes(axis, x.ndim, name)
    rows = _rows(x, axes)
    count = reductions.sum(rows == rows, 1, keepdims=True) if skips_nan else rows.shape[1]
    below, above, share = several_at_once(
        name, _neighbours, count, q, whole, method, derivative=(None, _by_q)
    )
    is_selected = not skips_nan and q.size > 0 and _suits_selection(rows, q.size)
    if is_selected:
        found, high = several_at_once(name, _selected, rows, below, above, derivative=CONSTANT)
    else:
        rows = sort(rows)
        found, high = (
            take_along_axis(rows, ranks if skips_nan else ranks[None], axis=1)
            for ranks in (below, above)
        )
    dtype = x.dtype if method in _PICKING and x.size else inexact(x.dtype)
    if method not in _PICKING:
        if not is_weak and (q.dtype.kind == "f" or whole != 1):
            dtype = result_type(x.dtype, inexact(q.dtype))
        found = _between(astype(found, float64), astype(high, float64), share)
    if not (skips_nan or is_selected):
        found = _unless_nan(rows, found)
    return _shaped(x, astype(found.T, dtype, copy=False), axes, keepdims, *q.shape)


def _unless_nan(rows: NDArray, found: NDArray) -> NDArray:
    """Return `found`, but NaN for each sorted row that holds one. NaN sorts last."""
    last = rows[:, -1:]
    return where(isnan(last), last, found) if rows.dtype.kind == "f" else found


@composite
def quantile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    """Return the value that a fraction `q` of the elements lie below, by any of NumPy's methods.

    The axes of `q` come first in the result. Floats keep their dtype if `q` is a Python number,
    and are otherwise promoted with it. A NaN gives NaN.

    >>> nd.quantile([1, 2, 3, 5], [0.5, 1]).tolist()
    [2.5, 5.0]
    """
    return quantiles("quantile", x, q, axis, method, keepdims)


@composite
def percentile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    """Return `quantile` with `q` from 0 to 100.

    >>> nd.percentile([[1, 2], [3, 7]], 25, axis=1).tolist()
    [1.25, 4.0]
    """
    return quantiles("percentile", x, q, axis, method, keepdims, whole=100)


@composite
def median(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the middle element along `axis`, or the mean of the middle two. A NaN gives NaN.

    >>> nd.median([[1, 9, 2], [3, 4, 8]], axis=1).tolist()
    [2.0, 4.0]
    """
    x = real_array(x, "median")
    axes = listed_axes(axis, x.ndim, "median")
    rows = _rows(x, axes)
    ranks = ((rows.shape[1] - 1) // 2, rows.shape[1] // 2)
    if _suits_selection(rows, 1):
        (rows,) = several_at_once("median", _selected, rows, ranks, derivative=CONSTANT)
        middle = astype(rows, float64)
    else:
        rows = sort(rows)
        middle = astype(rows[:, ranks[0] : ranks[1] + 1], float64)
    low, high = middle[:, :1], middle[:, -1:]
    found = _unless_nan(rows, where(low == high, low, low * 0.5 + high * 0.5))
    return _shaped(x, astype(found, inexact(x.dtype), copy=False), axes, keepdims)
