"""Counting elements by value. Results are NumPy's, with half precision binned as float32."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native import counting, indexed, searches
from ndfuse._backends.cpu.native.launch import instead_of
from ndfuse._basics.axes import as_shape
from ndfuse._basics.dtypes import Data, float64, int64, uint64
from ndfuse._basics.sizes import is_large
from ndfuse._core.calls import at_once, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import is_on_gpu, layout_of_array
from ndfuse._core.policy import defers
from ndfuse._core.scope import composite
from ndfuse._graph.operations import keeps
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.manipulation.shaping import ravel
from ndfuse._ops.operands import at_least_single, real_array
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@instead_of(np.bincount)
def _counts(data: Data, weights: Data | None, minlength: int) -> Data | None:
    if not is_large(data.size) or (weights is not None and weights.shape != data.shape):
        return None
    flat = data.ravel()
    lowest, highest = map(int, counting.extremes(flat))
    bins = max(highest + 1, minlength)
    # With far more bins than elements NumPy is faster, since it never touches most of its zero
    # pages.
    if lowest < 0 or bins > 2 * flat.size:
        return None
    if weights is None:
        return counting.tally(flat, 0, bins)
    totals = np.zeros(bins)
    return totals if indexed.update(totals, weights, np.add, (None,), {0: flat}) else None


@quick(np.bincount, 1)
def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> NDArray:
    """Return how often each integer from 0 up occurs in a vector, or the sum of its `weights`.

    >>> nd.bincount([0, 2, 2]).tolist()
    [1, 0, 2]
    """
    x, (minlength,) = as_array(x, "bincount"), as_shape(operator.index(minlength), "bincount", 8)
    if x.size and x.dtype.kind not in "iub":
        raise TypeError(f"bincount: needs integers, got {x.dtype}")
    if x.ndim != 1:
        raise ValueError(f"bincount: needs a vector, got shape {x.shape}")
    if weights is not None:
        weights = astype(real_array(weights, "bincount"), float64, copy=False)
    x = x if x.dtype.kind in "iu" and x.dtype != uint64 else astype(x, int64)
    derivative = (None, keeps(0)(lambda g, _y, x, *_: take(g[0], x)))
    return from_data(
        "bincount", lambda *args: (_counts(*args),), x, weights, minlength, derivative=derivative
    )[0]


@instead_of(np.digitize)
def _bins(data: Data, edges: Data, right: bool) -> Data | None:
    if not (data.ndim and edges.ndim == 1 and searches.suits(edges, data)):
        return None
    side: Any = "left" if right else "right"
    if (edges[1:] >= edges[:-1]).all():
        return searches.looked_up(edges, data, side)
    is_falling = (edges[1:] <= edges[:-1]).all()
    found = searches.looked_up(edges[::-1], data, side) if is_falling else None
    return None if found is None else np.subtract(len(edges), found, found)


@quick(np.digitize, 2)
def digitize(x: Operand, /, bins: Operand, right: bool = False) -> NDArray:
    """Return each element's bin, for ascending or descending edges. Bin 0 precedes every edge.

    A bin includes its lower edge, or with `right` its upper one.

    >>> nd.digitize([0.5, 1.0, 9.0], [0, 1, 2]).tolist()
    [1, 2, 3]
    """
    x, edges = at_least_single(x, "digitize"), at_least_single(bins, "digitize")
    return at_once("digitize", _bins, x, edges, right)


def _edges(lowest: Data, highest: Data, count: int, limits: Any) -> Data:
    return np.histogram_bin_edges(np.stack([lowest, highest]), count, limits)


def _tally(bins: Data, count: int) -> Data:
    return np.bincount(bins, minlength=count + 1)[:count]


def _fused_histogram(x: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Compute each bin arithmetically, then compare with the edges to correct rounding errors."""
    edges = at_once("histogram", _edges, reductions.min(x), reductions.max(x), count, None)
    first, last = astype(edges[0], float64), astype(edges[-1], float64)
    guess = astype((x - first) / (last - first) * count, int64).clip(0, count - 1)
    bins = guess - (x < take(edges, guess))
    bins = where((x >= take(edges[1:], guess)) & (guess < count - 1), guess + 1, bins)
    return at_once("histogram", _tally, bins, count), edges


@composite
def histogram(
    x: Operand,
    /,
    bins: Operand | str = 10,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: Operand | None = None,
) -> tuple[NDArray, NDArray]:
    """Return how many elements lie in each bin, and the bins' edges. Only the last bin is closed.

    `bins` is a number of equal bins across `range` or the data, or their edges, or the name of one
    of NumPy's rules for choosing them.

    >>> [part.tolist() for part in nd.histogram([0, 1, 1, 2], 2)]
    [[1, 3], [0.0, 1.0, 2.0]]
    """
    x = at_least_single(x, "histogram")
    x = astype(x, np.uint8) if x.dtype.kind == "b" else x
    weights = None if weights is None else at_least_single(weights, "histogram")
    limits = None if range is None else tuple(map(float, range))
    if not isinstance(bins, str | int):
        bins = at_least_single(bins, "histogram")
        bins = bins if bins.ndim else operator.index(bins)
    is_plain = weights is None and limits is None and not density and x.dtype.kind == "f"
    if isinstance(bins, int) and is_plain and is_on_gpu(x) and defers(layout_of_array(x), x):
        return _fused_histogram(ravel(x), bins)
    run = from_data if isinstance(bins, str) else several_at_once
    counts, edges = run("histogram", _histogram, x, bins, limits, density, weights)
    return counts, edges


def _by_numpy(*args: Any) -> tuple[Data, Data]:
    counts, edges = np.histogram(*args)
    return counts, edges.copy()


@instead_of(_by_numpy)
def _histogram(data: Data, bins: Any, limits: Any, density: bool, weights: Data | None) -> Any:
    if not (isinstance(bins, int) and weights is None and is_large(data.size)):
        return None
    flat = data.ravel("K")
    ends = counting.extremes(flat) if limits is None else (flat[0], flat[0])
    edges = _edges(*ends, bins, limits)
    counts = counting.tally_evenly(flat, edges)
    return counts / np.diff(edges).astype(float64) / counts.sum() if density else counts, edges
