"""Finding the largest or smallest few elements along an axis."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndfuse import pickling
from ndfuse._backends.cpu.native.ranking import best_positions
from ndfuse._basics import tuning
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, bool_, float32, int64, is_half, uint8
from ndfuse._basics.sizes import is_large
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.indexing.gather import take_along_axis
from ndfuse._ops.manipulation.shaping import moveaxis
from ndfuse._ops.operands import real_array
from ndfuse._ops.sorting.parallel import by_lanes

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class TopK(NamedTuple):
    values: NDArray
    indices: NDArray


def _best_mask(rows: Data, k: int, largest: bool) -> Data:
    """Mark the `k` best of each row. Partitioning values is much faster than `argpartition`."""
    place = rows.shape[1] - k if largest else k - 1
    edge = np.partition(rows, place, axis=1)[:, place, None]
    chosen: Data = ~(rows < edge) if largest else rows <= edge
    if np.count_nonzero(chosen) == k * len(rows) and not np.isnan(edge).any():
        return chosen
    is_nan, is_nan_edge = np.isnan(rows), np.isnan(edge)
    ties: Data = (rows == edge) | (is_nan & is_nan_edge)
    chosen = np.where(is_nan_edge, not largest, chosen)
    chosen &= ~ties
    wanted = k - np.count_nonzero(chosen, axis=1, keepdims=True)
    chosen |= ties & (ties.cumsum(axis=1) <= wanted)
    return chosen


def _best_into(k: int, largest: bool, rows: Data, out: Data) -> None:
    # Sorting backwards and reversing the result keeps equal elements in their order.
    step = -1 if largest else 1
    places = np.flatnonzero(_best_mask(rows, k, largest)).reshape(-1, k)[:, ::step]
    order = rows.ravel()[places].argsort(axis=1, kind="stable")[:, ::step]
    np.remainder(np.take_along_axis(places, order, axis=1), rows.shape[1], out)


def _best_indices(data: Data, k: int, largest: bool) -> Data:
    """Return the positions of the `k` best along the last axis."""
    shape = (*data.shape[:-1], k)
    if not (k and data.size):
        return np.empty(shape, int64)
    rows, found = np.ascontiguousarray(data).reshape(-1, data.shape[-1]), None
    if k <= tuning.RANKED_UP_TO and is_large(data.size):
        found = best_positions(rows.view(uint8) if rows.dtype == bool_ else rows, k, largest)
    if found is None:
        found = by_lanes(partial(_best_into, k, largest), rows, np.empty((len(rows), k), int64), 1)
    return found.reshape(shape)


@composite
def topk(x: Operand, /, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """Return the `k` largest elements along `axis`, or smallest, best first, and their indices.

    Of equal elements the earlier comes first. NaN is larger than any number.

    >>> values, indices = nd.topk([3, 9, 4, 9], 3)
    >>> values.tolist(), indices.tolist()
    ([9, 9, 4], [1, 3, 2])
    """
    x, k = real_array(x, "topk"), operator.index(k)
    axis = one_axis(axis, x.ndim, "topk")
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"topk: needs k from 0 to {x.shape[axis]}, got {k}")
    is_last = axis == x.ndim - 1
    keys = x if is_last else moveaxis(x, axis, -1)
    keys = astype(keys, float32 if is_half(x.dtype) else x.dtype, copy=False, order="C")
    indices = at_once("topk", _best_indices, keys, k, bool(largest), derivative=CONSTANT)
    indices = indices if is_last else moveaxis(indices, -1, axis)
    return TopK(take_along_axis(x, indices, axis=axis), indices)
