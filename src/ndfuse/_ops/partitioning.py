"""Partial orders. Each is one call to NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import integers, one_axis
from ndfuse._core.apply import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.casting import astype
from ndfuse._ops.searching import comparable
from ndfuse._ops.shaping import ravel
from ndfuse._ops.sorting import argsort
from ndfuse._ops.taking import take_along_axis

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _lanes(x: NDArray, kth: Any, axis: int | None, name: str) -> tuple[Any, ...]:
    x = comparable(ravel(x) if axis is None else x)
    return x, integers(kth, name, "kth"), one_axis(axis or 0, x.ndim, name)


def _by_rank(g: NDArray, y: NDArray, x: NDArray, _kth: Any, axis: int) -> NDArray:
    """An element has the same rank in its lane wherever it was moved to."""
    ranked = take_along_axis(g, argsort(y, axis), axis)
    return take_along_axis(ranked, argsort(argsort(x, axis), axis), axis)


def partition(x: Operand, /, kth: int | Sequence[int], axis: int | None = -1) -> NDArray:
    """Return a copy whose element `kth` is as if sorted, with no greater one before it.

    >>> nd.partition([7, 1, 5, 3], 1)[:2].tolist()
    [1, 3]
    """
    x = as_array(x, "partition")
    lanes = _lanes(x, kth, axis, "partition")
    found = at_once("partition", np.partition, *lanes, derivative=(_by_rank,))
    return astype(found, x.dtype, copy=False)


def argpartition(x: Operand, /, kth: int | Sequence[int], axis: int | None = -1) -> NDArray:
    """Return the positions that would partition `x`.

    >>> nd.argpartition([7, 1, 5, 3], 1)[:2].tolist()
    [1, 3]
    """
    name = "argpartition"
    return at_once(name, np.argpartition, *_lanes(as_array(x, name), kth, axis, name))
