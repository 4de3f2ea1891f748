"""Linear interpolation. NumPy does it, unless composing is faster or a gradient is needed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.dtypes import float64
from ndfuse._basics.sizes import is_large
from ndfuse._basics.watch import is_tracing
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import as_number
from ndfuse._core.tape import is_recorded
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.operands import at_least_single, real_array
from ndfuse._ops.searching.sorted_search import comparable, searchsorted
from ndfuse._ops.sorting.sorting import argsort
from ndfuse._ops.statistics.cumulative import diff

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# How many points `_is_shuffled` looks at. Shuffled data changes direction at two points in three,
# so this is enough to tell it from a smooth curve.
_SAMPLED = 256


@quick(np.interp, 3)
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Any = None,
    right: Any = None,
    period: float | None = None,
) -> NDArray:
    """Interpolate linearly at `x`, in double precision, between values `fp` at ascending `xp`.

    Outside the range of `xp` the result is `left` or `right`, by default the end values, unless
    `period` is given.

    >>> nd.interp([0.5, 9], [0, 1], [10, 20]).tolist()
    [15.0, 20.0]
    """
    places = astype(real_array(x, "interp"), float64, copy=False)
    points, values = at_least_single(xp, "interp"), comparable(as_array(fp, "interp"))
    given = (places, points, values, left, right, period)
    is_plain = period is None and values.dtype.kind != "c" and points.size > 1
    if not (is_recorded(*given) or (is_plain and _is_shuffled(places, points))):
        return at_once("interp", np.interp, *given)
    # NumPy checks the arguments.
    at_once("interp", np.interp, 0.0, *given[1:], derivative=CONSTANT)
    if is_recorded(*given):
        return _interpolated(*given)
    return _looked_up(places, astype(points, float64), astype(values, float64), left, right)


def _is_shuffled(x: NDArray, points: NDArray) -> bool:
    """Whether `x` is large and looks randomly ordered.

    NumPy starts each search where the last one ended, so it is 3 times as fast for smooth `x`.
    """
    if not is_large(x.size) or x.size < max(points.size, _SAMPLED) or is_tracing():
        return False
    is_rising = diff(x.flat[:_SAMPLED]) > 0
    return bool(diff(is_rising).sum() > _SAMPLED // 4)


def _looked_up(x: NDArray, points: NDArray, values: NDArray, left: Any, right: Any) -> NDArray:
    """Interpolate with the same arithmetic as `np.interp`, but a faster search."""
    below = (searchsorted(points, x, "right") - 1).clip(0, points.size - 2)
    slope = take(diff(values) / diff(points), below)
    (start, end), (low, high) = (
        (take(table, below), take(table[1:], below)) for table in (points, values)
    )
    # With an infinite value, interpolating from one end can give NaN where the other end does not.
    found = slope * (x - start) + low
    found = where(found == found, found, slope * (x - end) + high)
    found = where((x == start) | ((found != found) & (low == high) & (x == x)), low, found)
    found = where(x >= points[-1], values[-1], found)
    found = found if right is None else where(x > points[-1], right, found)
    return where(x < points[0], values[0] if left is None else left, found)


def _interpolated(
    x: NDArray, points: NDArray, values: NDArray, left: Any, right: Any, period: Any
) -> NDArray:
    """Interpolate as `interp` does, using only differentiable operations."""
    points, values = astype(points, float64), astype(values, result_type(values, float64))
    if period is not None:
        period, left, right = abs(period), None, None
        x, points = x % period, points % period
        order = argsort(points)
        points, values = take(points, order), take(values, order)
        points = concat([points[-1:] - period, points, points[:1] + period])
        values = concat([values[-1:], values, values[:1]])
    above = searchsorted(points, x, "right").clip(None, points.size - 1)
    below = (above - 1).clip(0)
    start, width = take(points, below), take(points, above) - take(points, below)
    low, high = take(values, below), take(values, above)
    inside = where(width == 0, high, low + (high - low) / where(width == 0, 1, width) * (x - start))
    inside = where(x > points[-1], values[-1] if right is None else right, inside)
    return as_number(where(x < points[0], values[0] if left is None else left, inside))
