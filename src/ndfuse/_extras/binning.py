"""Counting elements by value. Results are NumPy's, with half precision binned as float32."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any, overload

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import as_shape, one_axis
from ndfuse._basics.dtypes import Data, float32, float64, int64, is_bfloat16, is_half, uint64
from ndfuse._core.apply import at_once, defers, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import form_of_array, is_on_gpu
from ndfuse._core.tape import constant, is_recorded
from ndfuse._ops import reductions
from ndfuse._ops.activations import real_array
from ndfuse._ops.casting import astype
from ndfuse._ops.logic import where
from ndfuse._ops.native import counting, indexed, searches
from ndfuse._ops.native.launch import instead_of, is_large
from ndfuse._ops.searching import comparable
from ndfuse._ops.sets import distinct
from ndfuse._ops.shaping import ravel
from ndfuse._ops.taking import take


def at_least_single(x: Operand, name: str) -> NDArray:
    """Return real numbers in a dtype that all of NumPy's functions can work in."""
    x = real_array(x, name)
    return astype(x, float32) if is_half(x.dtype) else x


@instead_of(np.bincount)
def _counts(data: Data, weights: Data | None, minlength: int) -> Data | None:
    if not is_large(data.size) or (weights is not None and weights.shape != data.shape):
        return None
    flat = data.ravel()
    lowest, highest = map(int, counting.extremes(flat))
    bins = max(highest + 1, minlength)
    # With more bins than elements, NumPy's zeros cost less: their pages are never touched.
    if lowest < 0 or bins > 2 * flat.size:
        return None
    if weights is None:
        return counting.tally(flat, 0, bins)
    totals = np.zeros(bins)
    return totals if indexed.update(totals, weights, np.add, (None,), {0: flat}) else None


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
    derivative = (None, lambda g, _y, x, *_: take(g[0], x))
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


def digitize(x: Operand, /, bins: Operand, right: bool = False) -> NDArray:
    """Return the bin of each element, among rising or falling edges. Bin 0 precedes them all.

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
    """Guess each bin by arithmetic, and let the edges themselves correct its rounding."""
    edges = at_once("histogram", _edges, reductions.min(x), reductions.max(x), count, None)
    first, last = astype(edges[0], float64), astype(edges[-1], float64)
    guess = astype((x - first) / (last - first) * count, int64).clip(0, count - 1)
    bins = guess - (x < take(edges, guess))
    bins = where((x >= take(edges[1:], guess)) & (guess < count - 1), guess + 1, bins)
    return at_once("histogram", _tally, bins, count), edges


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
    if isinstance(bins, int) and is_plain and is_on_gpu(x) and defers(form_of_array(x), x):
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


@overload
def unique(x: Operand, /, *, axis: int | None = None, equal_nan: bool = True) -> NDArray: ...
@overload
def unique(
    x: Operand,
    /,
    return_index: bool = ...,
    return_inverse: bool = ...,
    return_counts: bool = ...,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any: ...
def unique(
    x: Operand,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Return the distinct elements in order, or the distinct slices along `axis`.

    On request it returns a tuple, that adds where each first occurs, the indices that rebuild `x`
    from them, and how often each occurs.

    >>> [part.tolist() for part in nd.unique([3, 1, 3], return_counts=True)]
    [[1, 3], [1, 2]]
    """
    x, wanted = as_array(x, "unique"), (return_index, return_inverse, return_counts)
    axis = None if axis is None else one_axis(axis, x.ndim, "unique")
    if is_recorded(x):
        found = unique(constant(x), True, return_inverse, return_counts, axis, equal_nan=equal_nan)
        values = take(x, found[1], axis)
        return (values, *found[2 - bool(return_index) :]) if any(wanted) else values
    if axis is None and x.dtype.kind != "c" and x.ndim:
        values, *rest = from_data("unique", distinct, comparable(x), *wanted, equal_nan)
    else:
        # NumPy gives a tuple only if more than the values is asked for.
        find = partial(np.unique, axis=axis, equal_nan=equal_nan)
        values, *rest = from_data("unique", find, comparable(x), *wanted[:2], True)
        rest = rest if return_counts else rest[:-1]
    values = astype(values, x.dtype) if is_bfloat16(x.dtype) else values
    return (values, *rest) if any(wanted) else values
