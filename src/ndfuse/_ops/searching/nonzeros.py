"""Finding and counting the elements that are not zero."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native.masked import true_places, true_rows
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import Data, bool_
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import is_on_gpu
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.manipulation.joining import stack
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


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
