"""`partition` and `argpartition`: NumPy's, with the lanes split across threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import integers
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._memory import pool
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.indexing.gather import take_along_axis
from ndfuse._ops.operands import with_axis
from ndfuse._ops.searching.sorted_search import comparable
from ndfuse._ops.sorting.parallel import allocate_like, by_lanes
from ndfuse._ops.sorting.sorting import argsort

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _lanes(x: Operand, kth: Any, axis: int | None, name: str) -> tuple[Any, ...]:
    x, axis = with_axis(x, axis, name)
    return comparable(x), integers(kth, name, "kth"), axis


def _partitioned(data: Data, kth: Sequence[int], axis: int) -> Data:
    def work(part: Data, out: Data) -> None:
        out[...] = part
        out.partition(kth, axis)

    if not is_large(data.size):
        return np.partition(data, kth, axis)
    return by_lanes(work, data, allocate_like(data, data.dtype), axis)


def _partitioning_positions(data: Data, kth: Sequence[int], axis: int) -> Data:
    def work(part: Data, out: Data) -> None:
        out[...] = part.argpartition(kth, axis)

    if not is_large(data.size) or data.size == data.shape[axis]:
        return data.argpartition(kth, axis)
    return by_lanes(work, data, pool.allocate(dense(int64, data.shape))[0], axis)


@keeps(RESULT, 0)
def _by_rank(g: NDArray, y: NDArray, x: NDArray, _kth: Any, axis: int) -> NDArray:
    """Return the gradient of `partition`, matching each input to the output of the same rank."""
    ranked = take_along_axis(g, argsort(y, axis), axis)
    return take_along_axis(ranked, argsort(argsort(x, axis), axis), axis)


@composite
def partition(x: Operand, /, kth: int | Sequence[int], axis: int | None = -1) -> NDArray:
    """Return a copy whose element `kth` is as if sorted, with no greater one before it.

    >>> nd.partition([7, 1, 5, 3], 1)[:2].tolist()
    [1, 3]
    """
    x = as_array(x, "partition")
    lanes = _lanes(x, kth, axis, "partition")
    found = at_once("partition", _partitioned, *lanes, derivative=(_by_rank,))
    return astype(found, x.dtype, copy=False)


@composite
def argpartition(x: Operand, /, kth: int | Sequence[int], axis: int | None = -1) -> NDArray:
    """Return the positions that would partition `x`.

    >>> nd.argpartition([7, 1, 5, 3], 1)[:2].tolist()
    [1, 3]
    """
    name = "argpartition"
    return at_once(name, _partitioning_positions, *_lanes(x, kth, axis, name))
