"""Finding and counting elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import Data, bool_, float32, int64, is_bfloat16
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import is_on_gpu
from ndfuse._core.library import twin_of
from ndfuse._core.policy import is_large, is_small
from ndfuse._core.scope import composite
from ndfuse._ops import reductions
from ndfuse._ops.casting import astype
from ndfuse._ops.native import searches
from ndfuse._ops.native.masked import true_places

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def comparable(x: NDArray) -> NDArray:
    """Return `x` in a dtype that NumPy orders properly: it misplaces the NaNs of bfloat16."""
    return astype(x, float32) if is_bfloat16(x.dtype) else x


@composite
def nonzero(x: Operand, /) -> tuple[NDArray, ...]:
    """Return the indices of the non-zero elements in C order, as one array for each axis.

    >>> [indices.tolist() for indices in nd.nonzero([[0, 7], [8, 0]])]
    [[0, 1], [1, 0]]
    """
    x = as_array(x, "nonzero")
    if not x.ndim:
        raise ValueError("nonzero: needs an array with at least one axis, got a 0-d one")
    if not (is_large(x.size) or is_on_gpu(x)):
        return from_data("nonzero", np.ndarray.nonzero, x)
    return from_data("nonzero", true_places, astype(x, bool_, copy=False))


@twin_of(true_places)
def _nonzero_on_gpu(cupy: Any, mask: Any) -> Any:
    return cupy.nonzero(mask)


def _count(data: Data) -> Any:
    return np.int64(np.count_nonzero(data))


@quick(_count, 1)
def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return how many elements along `axis`, or in all, are non-zero.

    >>> nd.count_nonzero([[0, 7], [8, 9]], axis=1).tolist()
    [1, 2]
    """
    x = as_array(x, "count_nonzero")
    if axis is not None:
        axis = listed_axes(axis, x.ndim, "count_nonzero")
    elif not (keepdims or is_pending(x) or (is_on_gpu(x))) and (
        is_small(x.size) or x.dtype.kind in "biu"
    ):
        return at_once("count_nonzero", _count, x)
    return reductions.sum(astype(x, bool_, copy=False), axis, keepdims=keepdims)


def _search(ordered: Data, values: Data, side: Any, sorter: Data | None) -> Any:
    if values.ndim and searches.suits(ordered, values):
        # NumPy looks at no more of a sorter than it needs, so only a sound one is taken here.
        is_sound = sorter is not None and sorter.shape == ordered.shape and sorter.dtype.kind == "i"
        if sorter is not None and is_sound and 0 <= sorter.min() <= sorter.max() < len(ordered):
            ordered, sorter = ordered.take(sorter), None
        if sorter is None and (found := searches.looked_up(ordered, values, side)) is not None:
            return found
    return ordered.searchsorted(values, side, sorter)


@twin_of(_search)
def _search_on_gpu(cupy: Any, ordered: Any, values: Any, side: Any, sorter: Any) -> Any:
    if sorter is not None:
        return NotImplemented
    dtype = np.result_type(ordered.dtype, values.dtype)
    ordered, values = ordered.astype(dtype, copy=False), values.astype(dtype, copy=False)
    return cupy.searchsorted(ordered, values, side)


@quick(np.ndarray.searchsorted, 2)
def searchsorted(
    x1: Operand, /, v: Operand, side: str = "left", sorter: Operand | None = None
) -> NDArray:
    """Return where each of `v` would go in the ascending vector `x1`: left or right of its equals.

    `sorter` gives the positions that sort `x1`, if it is not sorted itself.

    >>> nd.searchsorted([10, 20, 30], [20, 25]).tolist()
    [1, 2]
    """
    ordered, values = as_array(x1, "searchsorted"), as_array(v, "searchsorted")
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: needs a vector to search, got shape {ordered.shape}")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        sorter = as_array(sorter, "searchsorted")
        sorter = astype(sorter, int64, copy=False) if sorter.dtype.kind == "u" else sorter
    return at_once("searchsorted", _search, comparable(ordered), comparable(values), side, sorter)
