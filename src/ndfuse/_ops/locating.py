"""Finding where elements are: the non-zero ones, and the largest."""

from __future__ import annotations

import operator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, bool_, float32, int64, is_half, uint8
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import is_on_gpu
from ndfuse._core.policy import is_large, is_small
from ndfuse._core.scope import composite
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.casting import astype
from ndfuse._ops.joining import stack
from ndfuse._ops.lanes import by_lanes
from ndfuse._ops.native.masked import true_places, true_rows
from ndfuse._ops.native.ranking import best_positions
from ndfuse._ops.operands import real_array
from ndfuse._ops.searching import nonzero
from ndfuse._ops.shaping import moveaxis
from ndfuse._ops.taking import take_along_axis

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _mask(x: Operand, name: str) -> NDArray:
    return astype(as_array(x, name), bool_, copy=False)


@quick(np.argwhere, 1)
def argwhere(x: Operand, /) -> NDArray:
    """Return the indices of the non-zero elements, one row for each.

    >>> nd.argwhere([[0, 5], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    mask = _mask(x, "argwhere")
    if is_on_gpu(mask) and not is_small(mask.size):
        return stack(nonzero(mask)).T
    return from_data("argwhere", lambda mask: (true_rows(mask),), mask)[0]


@quick(np.flatnonzero, 1)
def flatnonzero(x: Operand, /) -> NDArray:
    """Return the positions of the non-zero elements, counted in C order.

    >>> nd.flatnonzero([[0, 5], [7, 0]]).tolist()
    [1, 2]
    """
    mask = _mask(x, "flatnonzero")
    return from_data("flatnonzero", lambda mask: true_places(mask.ravel()), mask)[0]


class TopK(NamedTuple):
    values: NDArray
    indices: NDArray


def _best_mask(rows: Data, k: int, largest: bool) -> Data:
    """Mark the `k` best of each row. Selecting values is far quicker than selecting indices."""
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
