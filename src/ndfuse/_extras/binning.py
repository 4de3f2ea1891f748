"""Counting elements by value. Results are NumPy's, with half precision binned as float32."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import as_shape, one_axis
from ndfuse._basics.dtypes import Data, float32, float64, int64, is_bfloat16, is_half
from ndfuse._core.apply import at_once, defers, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import form_of_array
from ndfuse._core.tape import constant, is_recorded
from ndfuse._ops import reductions
from ndfuse._ops.activations import real_array
from ndfuse._ops.casting import astype
from ndfuse._ops.logic import where
from ndfuse._ops.searching import comparable
from ndfuse._ops.shaping import ravel
from ndfuse._ops.taking import take


def at_least_single(x: Operand, name: str) -> NDArray:
    """Return real numbers in a dtype that all of NumPy's functions can work in."""
    x = real_array(x, name)
    return astype(x, float32) if is_half(x.dtype) else x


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
    x = astype(x, int64, copy=False)
    derivative = (None, lambda g, _y, x, *_: take(g[0], x))
    return from_data(
        "bincount",
        lambda *args: (np.bincount(*args),),
        x,
        weights,
        minlength,
        derivative=derivative,
    )[0]


def digitize(x: Operand, /, bins: Operand, right: bool = False) -> NDArray:
    """Return the bin of each element, among rising or falling edges. Bin 0 precedes them all.

    A bin includes its lower edge, or with `right` its upper one.

    >>> nd.digitize([0.5, 1.0, 9.0], [0, 1, 2]).tolist()
    [1, 2, 3]
    """
    x, edges = at_least_single(x, "digitize"), at_least_single(bins, "digitize")
    return at_once("digitize", np.digitize, x, edges, right)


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
    if isinstance(bins, int) and is_plain and defers(form_of_array(x), x):
        return _fused_histogram(ravel(x), bins)
    run = from_data if isinstance(bins, str) else several_at_once
    counts, edges = run("histogram", _histogram, x, bins, limits, density, weights)
    return counts, edges


def _histogram(*args: Any) -> tuple[Data, Data]:
    counts, edges = np.histogram(*args)
    return counts, edges.copy()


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
    # For the values alone NumPy would hash, which is several times slower than its sorting.
    asked = wanted if any(wanted) else (False, False, True)
    if is_recorded(x):
        found = unique(constant(x), True, return_inverse, return_counts, axis, equal_nan=equal_nan)
        values = take(x, found[1], axis)
        return (values, *found[2 - bool(return_index) :]) if any(wanted) else values
    find = partial(np.unique, axis=axis, equal_nan=equal_nan)
    values, *rest = from_data("unique", find, comparable(x), *asked)
    values = astype(values, x.dtype) if is_bfloat16(x.dtype) else values
    return (values, *rest) if any(wanted) else values
