"""Derivatives, integrals, interpolation and filtering of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.creation import zeros_like
from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, listed_axes, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import float32, float64, is_half, kind_of
from ndfuse._basics.form import dense
from ndfuse._basics.watch import is_tracing
from ndfuse._core.apply import at_once, defers
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import like_numpy
from ndfuse._core.tape import is_recorded
from ndfuse._extras.binning import at_least_single
from ndfuse._extras.padding import pad, sliding_window_view
from ndfuse._extras.stacking import atleast_1d
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops import arithmetic, reductions
from ndfuse._ops.activations import real_array, widened
from ndfuse._ops.casting import astype
from ndfuse._ops.composites import as_one
from ndfuse._ops.cumulative import diff
from ndfuse._ops.joining import concat
from ndfuse._ops.logic import where
from ndfuse._ops.promotion import result_type
from ndfuse._ops.searching import comparable, searchsorted
from ndfuse._ops.shortcut import shortcut
from ndfuse._ops.sorting import argsort
from ndfuse._ops.splitting import sliced
from ndfuse._ops.taking import take

# Longer filters are quicker as NumPy applies them, with one call to BLAS for each result.
_FUSED_TAPS = 128

# Enough places to tell a shuffle, which turns at two in three, from a curve.
_SAMPLED = 256


def _gaps(coordinates: NDArray, x: NDArray, axis: int, name: str) -> NDArray:
    """Return the distances between samples, shaped to broadcast against `x`."""
    if coordinates.shape != (x.shape[axis],):
        raise ValueError(
            f"{name}: needs {x.shape[axis]} coordinates along axis {axis}, "
            f"got shape {coordinates.shape}"
        )
    return diff(widened(coordinates)[0])[(..., *(None,) * (x.ndim - axis - 1))]


def _derivative(x: NDArray, spacing: Operand, axis: int, edge_order: int) -> NDArray:
    if x.shape[axis] <= edge_order:
        raise ValueError(
            f"gradient: needs over {edge_order} elements along axis {axis}, got shape {x.shape}"
        )

    def part(of: NDArray, start: int | None, stop: int | None) -> NDArray:
        return sliced(of, axis, start, stop)

    def slope(start: int, stop: int | None) -> Any:
        """Return the slopes of the intervals `start:stop`. They fuse, so none is stored."""
        samples = part(x, start - (start < 0), stop if stop is None or stop < 0 else stop + 1)
        return (part(samples, 1, None) - part(samples, None, -1)) / gap(start, stop)

    def gap(start: int, stop: int | None) -> Any:
        return gaps[start:stop] if is_uneven else gaps

    gaps: Any = spacing if isinstance(spacing, int | float) else real_array(spacing, "gradient")
    is_uneven = isinstance(gaps, NDArray) and gaps.ndim > 0
    if is_uneven:
        gaps = _gaps(gaps, x, axis, "gradient")
        before, after = gap(0, -1), gap(1, None)
        middle = (slope(0, -1) * after + slope(1, None) * before) / (before + after)
    else:
        middle = (part(x, 2, None) - part(x, None, -2)) / (gaps * 2.0)
    first, last = slope(0, 1), slope(-1, None)
    if edge_order == 2:
        first = first + (first - slope(1, 2)) * (gap(0, 1) / (gap(0, 1) + gap(1, 2)))
        last = last + (last - slope(-2, -1)) * (gap(-1, None) / (gap(-1, None) + gap(-2, -1)))
    return concat([astype(piece, x.dtype, copy=False) for piece in (first, middle, last)], axis)


def gradient(x: Operand, /, *spacings: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    """Return the derivative of samples by central differences: a tuple, if along several axes.

    Each spacing is a distance or a vector of coordinates, and one distance serves all axes. At the
    ends, the differences are one-sided and of order `edge_order`.

    >>> nd.gradient([1, 2, 4, 7]).tolist()
    [1.0, 1.5, 2.5, 3.0]
    """
    x, dtype = widened(as_array(x, "gradient"))
    axes = listed_axes(axis, x.ndim, "gradient")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order!r}")
    if not spacings or (len(spacings) == 1 and not as_array(spacings[0], "gradient").ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise ValueError(f"gradient: needs a spacing for each of axes {axes}, got {len(spacings)}")
    found = tuple(
        astype(_derivative(x, spacing, n, edge_order), dtype, copy=False)
        for spacing, n in zip(spacings, axes, strict=True)
    )
    return found[0] if len(found) == 1 else found


def trapezoid(
    y: Operand, /, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1
) -> NDArray:
    """Integrate samples along `axis` by the trapezoidal rule, at coordinates `x` or `dx` apart.

    >>> nd.trapezoid([1, 2, 3]).item()
    4.0
    """
    y, dtype = widened(as_array(y, "trapezoid"))
    axis = one_axis(axis, y.ndim, "trapezoid")
    if x is not None:
        x = as_array(x, "trapezoid")
        dtype = result_type(dtype, x)
        dx = (
            diff(widened(x)[0], axis=axis - y.ndim)
            if x.ndim > 1
            else _gaps(x, y, axis, "trapezoid")
        )
    areas = (sliced(y, axis, 1, None) + sliced(y, axis, None, -1)) * dx
    total = reductions.sum(areas, axis - y.ndim) * 0.5
    return astype(total, dtype) if is_half(dtype) else total


def polyval(coefficients: Operand, x: Operand, /) -> NDArray:
    """Evaluate a polynomial, whose coefficients are given highest power first, by Horner's rule.

    >>> nd.polyval([3, 0, 1], [0, 5]).tolist()
    [1, 76]
    """
    terms, x = as_array(coefficients, "polyval"), as_array(x, "polyval")
    if not terms.ndim:
        raise ValueError("polyval: needs a vector of coefficients, got a 0-d array")
    dtype = result_type(terms, x)
    total = zeros_like(x, float32 if is_half(dtype) else dtype)
    for power, term in enumerate(terms):
        total = (total * x if power else total) + term
    return astype(total, dtype, copy=False)


def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Any = None,
    right: Any = None,
    period: float | None = None,
) -> NDArray:
    """Interpolate linearly at `x`, in double precision, between values `fp` at rising points `xp`.

    Outside those it gives `left` and `right`, by default the end values, unless there is a period.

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
    """NumPy starts each search where the last ended, which is 3 times as quick if `x` is smooth."""
    if x.size < max(settings.direct_below, points.size, _SAMPLED) or is_tracing():
        return False
    is_rising = diff(x.flat[:_SAMPLED]) > 0
    return bool(diff(is_rising).sum() > _SAMPLED // 4)


def _looked_up(x: NDArray, points: NDArray, values: NDArray, left: Any, right: Any) -> NDArray:
    """Do as `interp` does by NumPy's own arithmetic, after a quicker search."""
    below = (searchsorted(points, x, "right") - 1).clip(0, points.size - 2)
    slope = take(diff(values) / diff(points), below)
    (start, end), (low, high) = (
        (take(table, below), take(table[1:], below)) for table in (points, values)
    )
    # An infinite value makes a NaN from one end, and perhaps not from the other.
    found = slope * (x - start) + low
    found = where(found == found, found, slope * (x - end) + high)
    found = where((x == start) | ((found != found) & (low == high) & (x == x)), low, found)
    found = where(x >= points[-1], values[-1], found)
    found = found if right is None else where(x > points[-1], right, found)
    return where(x < points[0], values[0] if left is None else left, found)


def _interpolated(
    x: NDArray, points: NDArray, values: NDArray, left: Any, right: Any, period: Any
) -> NDArray:
    """Do as `interp` does, by operations that have derivatives."""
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
    return like_numpy(where(x < points[0], values[0] if left is None else left, inside))


def _signals(a: Operand, b: Operand, mode: str, name: str) -> tuple[NDArray, NDArray]:
    a, b = atleast_1d(as_array(a, name)), atleast_1d(as_array(b, name))
    if a.ndim > 1 or b.ndim > 1 or not (a.size and b.size):
        raise ValueError(f"{name}: needs two non-empty vectors, got shapes {a.shape} and {b.shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', got {mode!r}")
    return a, b


def _correlated(g: NDArray, other: NDArray, size: int) -> NDArray:
    """Return the gradient of one vector in a convolution, which has `size` elements."""
    missing = size + other.size - 1 - g.size
    if g.size < size:
        start = other.size - 1 - missing // 2
        return _convolved(g, other[::-1], "full")[start : start + size]
    whole = pad(g, (missing // 2, missing - missing // 2)) if missing else g
    return _convolved(whole, other[::-1], "valid")


_CONVOLUTION = (
    lambda g, _y, _a, b, _mode: _correlated(g, b, _a.size),
    lambda g, _y, a, _b, _mode: _correlated(g, a, _b.size),
)


def _convolved(a: NDArray, b: NDArray, mode: str) -> NDArray:
    return as_one("convolve", _filtered, a, b, mode, derivative=_CONVOLUTION)


def _filtered(a: NDArray, b: NDArray, mode: str) -> NDArray:
    dtype = result_type(a, b)
    working = float32 if is_half(dtype) else dtype
    signal, taps = (
        astype(x, working, copy=False) for x in ((a, b) if a.size >= b.size else (b, a))
    )
    is_short = signal.size * taps.size < tuning.DEFER_FROM
    if is_short and (found := shortcut(np.convolve, signal, taps, mode)) is not None:
        return astype(found, dtype, copy=False)
    count, terms = taps.size, dense(working, (signal.size, taps.size))
    is_quick = count <= _FUSED_TAPS or kind_of(working) != "f"
    if is_short or (is_quick and defers(terms, signal, taps)):
        if mode != "valid":
            signal = pad(signal, count - 1 if mode == "full" else (count // 2, (count - 1) // 2))
        result = reductions.sum(sliding_window_view(signal, count) * taps[::-1], 1, working)
    else:
        result = at_once("convolve", np.convolve, signal, taps, mode)
    return astype(result, dtype, copy=False)


def convolve(a: Operand, v: Operand, /, mode: str = "full") -> NDArray:
    """Convolve two vectors: at every overlap, to the "same" length as the longer, or where "valid".

    >>> nd.convolve([1, 2, 3], [1, 1]).tolist()
    [1, 3, 5, 3]
    """
    a, v = _signals(a, v, mode, "convolve")
    is_short = a.size * v.size < tuning.DEFER_FROM and a.itemsize > 2 and v.itemsize > 2
    found = shortcut(np.convolve, a, v, mode) if is_short else None
    return _convolved(a, v, mode) if found is None else found


def correlate(a: Operand, v: Operand, /, mode: str = "valid") -> NDArray:
    """Return the dot product of `a` and the conjugate of `v` at each shift, in `convolve`'s modes.

    >>> nd.correlate([1, 2, 3], [1, 10]).tolist()
    [21, 32]
    """
    a, v = _signals(a, v, mode, "correlate")
    v = arithmetic.conj(v) if v.dtype.kind == "c" else v
    # With an even overlap there are two middles, and NumPy's choice follows the longer vector.
    return _convolved(a, v[::-1], mode) if a.size >= v.size else _convolved(a[::-1], v, mode)[::-1]
