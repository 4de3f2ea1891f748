"""Reductions, which are dense, and sorting. Elements that are not stored take part, as zeros."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import Axes, listed_axes, one_axis
from ndfuse._basics.dtypes import Data, int64, is_half, kind_of
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_numpy
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.manipulation import joining
from ndfuse._sparse import arithmetic, kernels, shaping
from ndfuse._sparse.filling import check_affordable, would_fill
from ndfuse._sparse.parts import Parts, by_element, convert, coordinate, to_dense
from ndfuse._sparse.selecting import sliced


class _Reduction(NamedTuple):
    """So many `groups` of `length` elements each, which become a result of `shape`."""

    axes: Shape
    kept: Shape
    groups: int
    length: int
    shape: Shape


def _planned(
    x: Parts, axis: Axes, keepdims: bool, name: str, needs_one: bool = False
) -> _Reduction:
    axes = tuple(sorted(listed_axes(axis, len(x.shape), name)))
    if not axes:
        raise would_fill(name, "reducing over no axis")
    kept = tuple(n for n in range(len(x.shape)) if n not in axes)
    count, length = (math.prod(x.shape[n] for n in group) for group in (kept, axes))
    if needs_one and not length:
        raise ValueError(f"{name}: needs at least one element along {axes}, got shape {x.shape}")
    check_affordable(x, count, name)
    shown = range(len(x.shape)) if keepdims else kept
    return _Reduction(
        axes, kept, count, length, tuple(x.shape[n] if n in kept else 1 for n in shown)
    )


def _groups(x: Parts, plan: _Reduction, name: str) -> NDArray:
    """Return the number of the group of each value of a COO or CSR array."""
    if x.format == "coo":
        return at_once(name, kernels.rekeyed, x.keys, x.shape, plan.kept)
    return coordinate(x, plan.kept[0]) if plan.kept else x.keys.zeros_like()


def _shaped(result: NDArray, plan: _Reduction) -> NDArray:
    return result.reshape(plan.shape) if plan.shape else result.reshape(-1)[0]


def _as_rows(x: Parts, plan: _Reduction) -> Parts:
    """Return the COO matrix that has a row for each group."""
    found = shaping.permuted(convert(x, "coo"), (*plan.kept, *plan.axes))
    return replace(found, shape=(plan.groups, plan.length))


def _extremes_of_rows(ufunc: np.ufunc, values: Data, pointers: Data, length: int) -> Data:
    counts, found = np.diff(pointers), np.zeros(len(pointers) - 1, values.dtype)
    filled = np.flatnonzero(counts)
    found[filled] = ufunc.reduceat(values, pointers[filled])
    return np.where(counts < length, ufunc(found, found.dtype.type(0)), found)


def _extremes_by_key(ufunc: np.ufunc, values: Data, groups: Data, count: int, length: int) -> Data:
    found = np.zeros(count, values.dtype)
    # A group starts from 0 unless all of it is stored.
    if len(values) >= length:
        is_full = np.bincount(groups, minlength=count) == length
        if is_full.any():
            members = np.flatnonzero(is_full[groups])
            found[groups[members]] = values[members]
    ufunc.at(found, groups, values)
    return found


def _extreme(x: Parts, name: str, axis: Axes, keepdims: bool) -> NDArray:
    plan, ufunc = _planned(x, axis, keepdims, name, True), getattr(np, f"{name}imum")
    if not plan.kept:
        initial = None if x.values.size == plan.length else x.values.dtype.type(0)
        found = getattr(x.values, name)(initial=initial)
    elif x.format == "csr" and plan.kept == (0,):
        found = at_once(name, _extremes_of_rows, ufunc, x.values, x.pointers, plan.length)
    else:
        x = by_element(x)
        groups = _groups(x, plan, name)
        found = at_once(name, _extremes_by_key, ufunc, x.values, groups, plan.groups, plan.length)
    return _shaped(found, plan)


def maximum(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the greatest elements along some axes."""
    return _extreme(x, "max", axis, keepdims)


def minimum(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the least elements along some axes."""
    return _extreme(x, "min", axis, keepdims)


def _first_places(values: Data, keys: Data, best: Data, length: int) -> Data:
    """Return where each row first has its `best` value."""
    rows = keys // length
    places = keys - rows * length
    found: Data = np.where(best == 0, 0, length)
    # NaN is the best of any row that has one.
    matches = np.flatnonzero(((values == best[rows]) | (values != values)) & (values != 0))
    np.minimum.at(found, rows[matches], places[matches])
    # A row's first 0 follows the run of other values that it starts with.
    others = np.flatnonzero((best == 0)[rows] & (values != 0))
    rows, places = rows[others], places[others]
    leading = rows[places == np.arange(len(rows)) - rows.searchsorted(rows)]
    found += np.bincount(leading, minlength=len(best))
    return found


def _place_of_extreme(x: Parts, name: str, axis: int | None, keepdims: bool) -> NDArray:
    along = None if axis is None else one_axis(axis, len(x.shape), name)
    plan = _planned(x, along, keepdims, name, True)
    best = _extreme(x, name.removeprefix("arg"), along, False).reshape(-1)
    found = at_once(name, _first_places, *_as_rows(x, plan).arrays, best, plan.length)
    return _shaped(found, plan)


def argmax(x: Parts, /, axis: int | None = None, *, keepdims: bool = False) -> NDArray:
    """Return where the greatest element first is, along an axis or in the flattened array."""
    return _place_of_extreme(x, "argmax", axis, keepdims)


def argmin(x: Parts, /, axis: int | None = None, *, keepdims: bool = False) -> NDArray:
    """Return where the least element first is, along an axis or in the flattened array."""
    return _place_of_extreme(x, "argmin", axis, keepdims)


def _products(values: Data, groups: Data, count: int, length: int) -> Data:
    dtype = values[:0].prod().dtype
    is_full = np.bincount(groups, minlength=count) == length
    # Starting from the 0 that a group has keeps its other elements from overflowing.
    found: Data = is_full.astype(kernels.summing_dtype(dtype))
    np.multiply.at(found, groups, values.astype(found.dtype))
    return found.astype(dtype)


def prod(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the products along some axes."""
    plan, x = _planned(x, axis, keepdims, "prod"), by_element(x)
    groups = _groups(x, plan, "prod")
    return _shaped(at_once("prod", _products, x.values, groups, plan.groups, plan.length), plan)


def _counts_of_rows(values: Data, pointers: Data) -> Data:
    zeros = np.flatnonzero(values == 0)
    zeros_before = zeros.searchsorted(pointers) if len(zeros) else 0
    return np.diff(pointers - zeros_before).astype(int64, copy=False)


def _counted(x: Parts, axis: Axes, keepdims: bool, name: str) -> tuple[NDArray, int]:
    """Return how many elements of each group are not 0, and how many it has in all."""
    plan = _planned(x, axis, keepdims, name)
    if x.format == "csr" and plan.kept == (0,):
        counts = at_once(name, _counts_of_rows, x.values, x.pointers)
    else:
        counts = arithmetic.summed(replace(x, values=x.values != 0), plan.axes)
    return _shaped(counts, plan), plan.length


def count_nonzero(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return how many elements are not 0, along some axes."""
    return _counted(x, axis, keepdims, "count_nonzero")[0]


def any_of(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return whether any element is not 0, along some axes."""
    return _counted(x, axis, keepdims, "any")[0] > 0


def none_of(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return whether every element is 0, along some axes."""
    return _counted(x, axis, keepdims, "none")[0] == 0


def all_of(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return whether no element is 0, along some axes."""
    count, length = _counted(x, axis, keepdims, "all")
    return count == length


def _variances(values: Data, groups: Data, count: int, length: int, correction: float) -> Data:
    wide = kernels.summing_dtype(values.dtype if values.dtype.kind in "c" else np.dtype(float))
    values = values.astype(wide)
    means = kernels.sums_by_key(values, groups, count, wide) / length
    squares = np.abs(values - means[groups]) ** 2
    totals = kernels.sums_by_key(squares, groups, count, squares.dtype)
    totals += (length - np.bincount(groups, minlength=count)) * np.abs(means) ** 2 if length else 0
    return totals / np.float64(max(length - correction, 0))


def _spread(x: Parts, name: str, axis: Axes, correction: float, keepdims: bool) -> NDArray:
    plan, x = _planned(x, axis, keepdims, name), by_element(x)
    groups = _groups(x, plan, name)
    found = at_once(name, _variances, x.values, groups, plan.groups, plan.length, correction)
    dtype = x.values.dtype
    wanted = dtype if is_half(dtype) else np.ones(1, dtype).var().dtype
    return _shaped((found.sqrt() if name == "std" else found).astype(wanted), plan)


def var(
    x: Parts,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    ddof: float = 0,
) -> NDArray:
    """Return the variances along some axes. `ddof` is NumPy's name for `correction`."""
    return _spread(x, "var", axis, correction or ddof, keepdims)


def std(
    x: Parts,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    ddof: float = 0,
) -> NDArray:
    """Return the standard deviations along some axes. `ddof` is NumPy's name for `correction`."""
    return _spread(x, "std", axis, correction or ddof, keepdims)


def trace(
    x: Parts, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> NDArray:
    """Return the sums along a diagonal of two axes."""
    line = shaping.diagonal(x, offset, axis1, axis2)
    plan = _planned(line, -1, False, "trace")
    if dtype is None:
        return arithmetic.summed(line, plan.axes)
    return arithmetic.summed(replace(line, values=line.values.astype(dtype)), plan.axes).astype(
        dtype
    )


def _sorted_rows(values: Data, keys: Data, length: int, is_descending: bool) -> tuple[Data, Data]:
    """Move each row's negative values to its start, and its others to its end."""
    if is_descending and kind_of(values.dtype) in "fc":
        # NaN comes last in either direction.
        values, keys = _sorted_rows(-values, keys, length, False)
        return -values, keys
    rows = keys // max(length, 1)
    by_value = values.astype(kernels.working_dtype(values.dtype), copy=False).argsort()
    values = values[by_value[kernels.stably_sorted(rows[by_value])[1]]]
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    counts = np.diff(starts, append=len(rows))
    places = np.arange(len(rows)) - starts.repeat(counts)
    places += np.where(values < values.dtype.type(0), 0, length - counts.repeat(counts))
    return kernels.in_order(
        values, rows * length + (length - 1 - places if is_descending else places)
    )


def _sorted(x: Parts, plan: _Reduction, is_descending: bool, name: str) -> Parts:
    rows = _as_rows(x, plan)
    return Parts(
        "coo", rows.shape, *from_data(name, _sorted_rows, *rows.arrays, plan.length, is_descending)
    )


def sort(x: Parts, /, axis: int | None = -1, *, descending: bool = False) -> Parts:
    """Return the array sorted along an axis, or flattened and sorted. Its zeros are not stored."""
    x, axis = (shaping.flatten(x), 0) if axis is None else (x, one_axis(axis, len(x.shape), "sort"))
    kept = tuple(n for n in range(len(x.shape)) if n != axis)
    extents = tuple(x.shape[n] for n in kept)
    plan = _Reduction((axis,), kept, math.prod(extents), x.shape[axis], extents)
    found = replace(_sorted(x, plan, descending, "sort"), shape=(*extents, plan.length))
    found = shaping.permuted(found, (*range(axis), len(kept), *range(axis, len(kept))))
    return found if x.format == "row_sparse" and not axis else shaping.preferring(found, x.format)


def _column(rows: Parts, place: int) -> NDArray:
    return to_dense(sliced(rows, 1, range(place, place + 1)))[:, 0]


def _with_nans(found: NDArray, rows: Parts, plan: _Reduction) -> NDArray:
    """A row that has a NaN, which sorts last, has NaN for every statistic."""
    last = _column(rows, plan.length - 1)
    return _shaped(where(last.isnan(), last.astype(found.dtype), found), plan)


def _neighbours(rows: Parts, place: float) -> NDArray:
    places = sorted({math.floor(place), math.ceil(place)})
    return joining.stack([_column(rows, min(n, rows.shape[1] - 1)) for n in places])


def median(x: Parts, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return the medians along some axes."""
    plan = _planned(x, axis, keepdims, "median", True)
    rows = _sorted(x, plan, False, "median")
    return _with_nans(_neighbours(rows, (plan.length - 1) / 2).median(0), rows, plan)


def percentile(
    x: Parts, q: Operand, /, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    """Return percentiles along some axes, by the method linear, lower, higher or midpoint."""
    name, shares = "percentile", as_numpy(q, None, "percentile")
    if method not in ("linear", "lower", "higher", "midpoint"):
        raise ValueError(
            f"{name}: needs the method linear, lower, higher or midpoint, got {method!r}"
        )
    if not (shares.size and ((shares >= 0) & (shares <= 100)).all()):
        raise ValueError(f"{name}: needs percentages from 0 to 100, got {shares}")
    plan = _planned(x, axis, keepdims, name, True)
    rows = _sorted(x, plan, False, name)
    found: list[Any] = []
    for share in shares.reshape(-1).tolist():
        place = share / 100 * (plan.length - 1)
        between = _neighbours(rows, place).percentile(place % 1 * 100, 0, method=method)
        found.append(_with_nans(between, rows, plan))
    return joining.stack(found).reshape(*shares.shape, *plan.shape) if shares.ndim else found[0]
