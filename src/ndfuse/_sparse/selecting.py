"""Selecting along one axis. The format is kept, and the cost follows what is stored.

A run of rows costs in proportion to what it holds, and shares the memory of its whole.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ndfuse._basics.axes import as_shape
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import call, from_data
from ndfuse._sparse import kernels
from ndfuse._sparse.parts import Parts, convert

_NAME = "getitem"

# SciPy picks columns through a table as long as a row, which has to be in proportion to the work.
_TABLE_RATIO, _SMALL_TABLE = 16, 1 << 16


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _key_shape(x: Parts) -> Shape:
    """Return the shape whose elements the keys of a COO or row-sparse array number."""
    return x.shape if x.format == "coo" else x.shape[:1]


def _run(x: Parts, start: int, stop: int) -> Parts:
    shape = (stop - start, *x.shape[1:])
    if x.pointers is not None:
        pointers = x.pointers[start : stop + 1]
        first, last = pointers.item(0), pointers.item(-1)
        return Parts("csr", shape, x.values[first:last], x.keys[first:last], pointers - first)
    span = math.prod(_key_shape(x)[1:])
    kept = slice(*call(_NAME, np.searchsorted, x.keys, (start * span, stop * span)).tolist())
    return Parts(x.format, shape, x.values[kept], x.keys[kept] - start * span)


def _within(coordinates: Data, wanted: range) -> tuple[Data, Data]:
    """Return which coordinates are in a range, and their places in it."""
    low, high = sorted((wanted[0], wanted[-1])) if wanted else (1, 0)
    kept = np.flatnonzero((coordinates >= low) & (coordinates <= high))
    places = coordinates.take(kept)
    if len(wanted) < 2 or wanted.step == 1:
        places -= low
        return kept, places
    places -= wanted.start
    steps = places // wanted.step
    on_step = np.flatnonzero(steps * wanted.step == places)
    return kept.take(on_step), steps.take(on_step)


def _moved(keys: Data, shape: Shape, axis: int, places: Data, extent: int) -> Data:
    """Return the keys of the same elements at other `places` on an axis of a new extent."""
    inner = max(math.prod(shape[axis + 1 :]), 1)
    moved: Data = (keys // max(inner * shape[axis], 1) * extent + places) * inner
    return moved + keys % inner if inner > 1 else moved


# The two slices give the positions of the values to keep, so that `take` gives those a gradient.


def _keyed_slice(keys: Data, shape: Shape, axis: int, wanted: range) -> tuple[Data, Data]:
    kept, places = _within(kernels.coordinate(keys, shape, axis), wanted)
    return kernels.in_order(kept, _moved(keys.take(kept), shape, axis, places, len(wanted)))


def _csr_slice(columns: Data, pointers: Data, wanted: range) -> tuple[Data, ...]:
    kept, places = _within(columns, wanted)
    return kept, places, kept.searchsorted(pointers).astype(pointers.dtype)


def sliced(x: Parts, axis: int, wanted: range) -> Parts:
    if wanted == range(x.shape[axis]):
        return x
    if not axis and (wanted.step == 1 or not wanted):
        return _run(x, wanted.start, wanted.start + len(wanted)) if wanted else _run(x, 0, 0)
    shape = with_extent(x.shape, axis, len(wanted))
    if x.format == "row_sparse" and axis:
        run = slice(wanted.start, None if wanted.stop < 0 else wanted.stop, wanted.step)
        values = x.values[(*(slice(None),) * axis, run if wanted else slice(0))]
        return replace(x, shape=shape, values=values)
    if x.format != "csr":
        kept, keys = from_data(_NAME, _keyed_slice, x.keys, _key_shape(x), axis, wanted)
        return Parts(x.format, shape, x.values.take(kept, 0), keys)
    if not axis:
        return taken(x, 0, np.arange(wanted.start, wanted.stop, wanted.step))
    kept, *indices = from_data(_NAME, _csr_slice, x.keys, x.pointers, wanted)
    return Parts("csr", shape, x.values.take(kept, 0), *indices, is_sorted=wanted.step > 0)


def _keyed_take(
    values: Data, keys: Data, shape: Shape, axis: int, positions: Data
) -> tuple[Data, Data]:
    order = positions.argsort(kind="stable")
    rising, coordinates = positions[order], kernels.coordinate(keys, shape, axis)
    starts = rising.searchsorted(coordinates)
    counts = rising.searchsorted(coordinates, "right") - starts
    kept = np.repeat(np.arange(len(keys)), counts)
    keys = _moved(keys[kept], shape, axis, order[kernels.runs(starts, counts)], len(positions))
    return kernels.in_order(values[kept], keys)


def _csr_take(
    values: Data, columns: Data, pointers: Data, width: int, positions: Data
) -> tuple[Data, ...]:
    matrix = kernels.scipy_csr(values, columns, pointers, width, values.dtype)
    return kernels.csr_arrays(matrix[:, positions], values.dtype)


def taken(x: Parts, axis: int, positions: Data) -> Parts:
    """Pick by a vector of positions, which are in range and not negative. They may repeat."""
    shape = as_shape(with_extent(x.shape, axis, len(positions)), _NAME)
    positions = positions.astype(int64, copy=False)
    if x.format == "csr" and not axis:
        found = from_data(_NAME, kernels.csr_rows, *x.arrays, positions, x.shape[1])
    elif not axis:
        span = math.prod(_key_shape(x)[1:])
        found = from_data(_NAME, kernels.keyed_rows, *x.arrays, positions, span)
    elif x.format == "row_sparse":
        return replace(x, shape=shape, values=x.values.take(positions, axis))
    elif x.format == "coo":
        found = from_data(_NAME, _keyed_take, *x.arrays, x.shape, axis, positions)
    elif x.shape[1] > _SMALL_TABLE + _TABLE_RATIO * (x.values.size + len(positions)):
        return convert(taken(convert(x, "coo"), axis, positions), "csr")
    else:
        found = from_data(_NAME, _csr_take, *x.arrays, x.shape[1], positions)
        return Parts("csr", shape, *found, is_sorted=kernels.is_increasing(positions))
    return Parts(x.format, shape, *found)
