"""Adding gradients back at the positions that elements were read from.

Repeated positions are added in double precision. The positions are known to be in range.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, float64, int32, int64
from ndfuse._basics.layout import Layout, Shape
from ndfuse._basics.watch import is_tracing
from ndfuse._core.calls import at_once
from ndfuse._core.convert import copied
from ndfuse._core.library import twin_of
from ndfuse._core.write import mutate
from ndfuse._graph.operations import keeps, unchanged
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing import gpu_scatter

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Above this many rows per index, sorting the indices is faster than keeping a total for every row.
_MANY_ROWS = 16

# A kernel compares this many pairs of positions in the time that a replay takes to call NumPy.
_FUSED_PAIRS = 1 << 16


def _totals(rows: Data, values: Data, shape: Shape) -> Data:
    if values.dtype.kind == "c":
        both = _totals(rows, values.real, shape).astype(complex)
        both.imag = _totals(rows, values.imag, shape)
        return both
    width = math.prod(shape[1:])
    places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
    weights = values.astype(float64, "C", copy=False).ravel()
    totals: Data = np.bincount(places, weights, math.prod(shape)).reshape(shape)
    return totals


def _from_start(indices: Data, extent: int) -> Data:
    rows: Data = indices.astype(int64, copy=False).ravel() % max(extent, 1)
    return rows


def merged_rows(indices: Data, values: Data, shape: Shape) -> tuple[Data, Data]:
    """Return the distinct rows that `indices` name in an array of `shape`, and each one's total."""
    given = _from_start(indices, shape[0])
    rows, firsts, groups, counts = np.unique(given, True, True, True)
    values = values.reshape(len(given), *shape[1:])
    totals = values.take(firsts, 0)
    # Most rows of a large table are read once, and need no adding.
    if len(rows) < len(given):
        is_repeated = counts > 1
        members = np.flatnonzero(is_repeated[groups])
        numbers = (is_repeated.cumsum() - 1)[groups[members]]
        sums = (int(is_repeated.sum()), *shape[1:])
        totals[is_repeated] = _totals(numbers, values.take(members, 0), sums)
    return rows, totals


def _add_rows(data: Data, indices: Data, values: Data) -> None:
    if len(data) > _MANY_ROWS * indices.size:
        rows, totals = merged_rows(indices, values, data.shape)
        data[rows] += totals
    else:
        data += _totals(_from_start(indices, len(data)), values, data.shape).astype(data.dtype)


twin_of(_add_rows)(gpu_scatter.add_totals)


def add_rows(x: NDArray, indices: NDArray, values: NDArray) -> None:
    """Add to `x`, in place, values that have the shape of `x[indices]`."""
    derivative = (unchanged, None, keeps(1)(lambda g, _y, _x, indices, _values: g.take(indices, 0)))
    mutate("gradient", _add_rows, x, indices, values, derivative=derivative)


def _scattered(values: Data, places: Data, shape: Shape) -> Data:
    size = math.prod(shape)
    if size <= max(_MANY_ROWS * places.size, _FUSED_PAIRS):
        return _totals(places.ravel(), values, (size,)).reshape(shape).astype(values.dtype)
    found = np.zeros(shape, values.dtype)
    _add_rows(found.reshape(-1), places, values)
    return found


@twin_of(_scattered)
def _scattered_on_gpu(cupy: Any, values: Any, places: Any, shape: Shape) -> Any:
    found = cupy.zeros(math.prod(shape), values.dtype)
    gpu_scatter.add_totals(cupy, found, places, values)
    return found.reshape(shape)


def scattered(values: NDArray, places: NDArray, shape: Shape) -> NDArray:
    """Return zeros with each value added at its place, a non-negative flat index in C order."""
    size = math.prod(shape)
    if is_tracing() and 0 < size * values.size <= _FUSED_PAIRS:
        is_here = places.astype(int32).reshape(-1, 1) == copied(np.arange(size, dtype=int32))
        return where(is_here, values.reshape(-1, 1), 0).sum(0).reshape(shape)
    derivative = (keeps(1)(lambda g, _y, _values, places, _shape: g.take(places)),)
    return at_once("gradient", _scattered, values, places, shape, derivative=derivative)


def _numbered(function: Callable[..., Any], shape: Shape, *args: Any) -> Any:
    found = function(np.arange(math.prod(shape)).reshape(shape), *args)
    return found[0] if type(found) is tuple else found


def _put_back(values: Data, function: Callable[..., Any], shape: Shape, *args: Any) -> Data:
    return _scattered(values, np.asarray(_numbered(function, shape, *args)), shape)


def put_back(
    g: NDArray, layout: Layout | NDArray, function: Callable[..., Any], *args: Any
) -> NDArray:
    """Return the gradient of `data`, which has `layout`, through `function(data, *args)`.

    The function must only select elements.
    """
    if not settings.is_watched:
        return at_once("gradient", _put_back, g, function, layout.shape, *args)
    return scattered(g, at_once("gradient", _numbered, function, layout.shape, *args), layout.shape)
