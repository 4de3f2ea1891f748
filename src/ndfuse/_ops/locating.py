"""Finding where elements are: the non-zero ones, and the largest."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, bool_, float32, int64, is_half
from ndfuse._core.apply import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.activations import real_array
from ndfuse._ops.casting import astype
from ndfuse._ops.joining import stack
from ndfuse._ops.searching import nonzero
from ndfuse._ops.taking import take_along_axis

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _mask(x: Operand, name: str) -> NDArray:
    return astype(as_array(x, name), bool_, copy=False)


def argwhere(x: Operand, /) -> NDArray:
    """Return the indices of the non-zero elements, one row for each.

    >>> nd.argwhere([[0, 5], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    mask = _mask(x, "argwhere")
    if mask.size >= tuning.DEFER_FROM:
        return stack(nonzero(mask)).T
    return from_data("argwhere", lambda mask: (np.argwhere(mask),), mask)[0]


def flatnonzero(x: Operand, /) -> NDArray:
    """Return the positions of the non-zero elements, counted in C order.

    >>> nd.flatnonzero([[0, 5], [7, 0]]).tolist()
    [1, 2]
    """
    mask = _mask(x, "flatnonzero")
    return from_data("flatnonzero", lambda mask: (np.flatnonzero(mask),), mask)[0]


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


def best_indices(data: Data, k: int, axis: int, largest: bool) -> Data:
    moved = np.moveaxis(data, axis, -1)
    if k and data.size:
        rows = np.ascontiguousarray(moved).reshape(-1, moved.shape[-1])
        # Sorting backwards and reversing the result keeps equal elements in their order.
        step = -1 if largest else 1
        places = np.flatnonzero(_best_mask(rows, k, largest)).reshape(-1, k)[:, ::step]
        order = rows.ravel()[places].argsort(axis=1, kind="stable")[:, ::step]
        found = np.take_along_axis(places, order, axis=1) % rows.shape[1]
    else:
        found = np.empty(0, int64)
    indices: Data = np.moveaxis(found.reshape(*moved.shape[:-1], k), -1, axis)
    return indices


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
    keys = astype(x, float32) if is_half(x.dtype) else x
    indices = at_once("topk", best_indices, keys, k, axis, bool(largest))
    return TopK(take_along_axis(x, indices, axis=axis), indices)
