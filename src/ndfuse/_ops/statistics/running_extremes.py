"""Running maxima and minima. The gradient goes to the last element that set or tied the extreme."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data
from ndfuse._core.convert import Operand
from ndfuse._core.scan import scan
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.indexing.gradients import put_back
from ndfuse._ops.operands import real_array

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@composite
def cumulative_max(
    x: Operand, /, axis: int | None = None, *, out: NDArray | None = None
) -> NDArray:
    """Return the running maximum along `axis`. Only a vector may omit `axis`.

    >>> nd.cumulative_max([1, 3, 2]).tolist()
    [1, 3, 3]
    """
    return _running("cumulative_max", np.maximum, x, axis, out)


@composite
def cumulative_min(
    x: Operand, /, axis: int | None = None, *, out: NDArray | None = None
) -> NDArray:
    """Return the running minimum along `axis`. Only a vector may omit `axis`.

    >>> nd.cumulative_min([2, 3, 1]).tolist()
    [2, 2, 1]
    """
    return _running("cumulative_min", np.minimum, x, axis, out)


def _latest(data: Data, is_record: Data, axis: int) -> Data:
    """Return, for each place, the last element so far that is marked."""
    places = np.arange(data.shape[axis]).reshape(-1, *(1,) * (data.ndim - axis - 1))
    return np.take_along_axis(data, np.maximum.accumulate(places * is_record, axis), axis)


@keeps(RESULT, 0)
def _by_record(g: NDArray, y: NDArray, x: NDArray, axis: int, *_: Any) -> NDArray:
    return put_back(g, x, _latest, (x == y) | (x != x), axis)


def _running(
    name: str, ufunc: np.ufunc, x: Operand, axis: int | None, out: NDArray | None
) -> NDArray:
    x = real_array(x, name)
    x = x if x.ndim else x[None]
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: needs an axis for an array of shape {x.shape}")
    axis = one_axis(axis or 0, x.ndim, name)
    result = scan(name, x, axis, None, ufunc, (_by_record,))
    return into(out, result, name)
