"""Filters, windows and phases of sampled signals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, bool_, float32, int64, is_half, kind_of
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_small
from ndfuse._core.calls import at_once, call
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick, shortcut
from ndfuse._core.policy import defers, must_defer
from ndfuse._core.scope import composite
from ndfuse._graph.operations import keeps
from ndfuse._ops.composites import as_one
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.data_types.python_numbers import from_numbers
from ndfuse._ops.elementwise import arithmetic, logic
from ndfuse._ops.elementwise.logic import isfinite, where
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.manipulation.padding import pad, sliding_window_view
from ndfuse._ops.manipulation.splitting import sliced
from ndfuse._ops.manipulation.stacking import atleast_1d
from ndfuse._ops.operands import real_array
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.cumulative import cumsum, diff

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# For longer filters NumPy is faster. It makes one BLAS call for each output element.
_FUSED_TAPS = 128


def _signals(a: Operand, b: Operand, mode: str, name: str) -> tuple[NDArray, NDArray]:
    a, b = atleast_1d(as_array(a, name)), atleast_1d(as_array(b, name))
    if a.ndim > 1 or b.ndim > 1 or not (a.size and b.size):
        raise ValueError(f"{name}: needs two non-empty vectors, got shapes {a.shape} and {b.shape}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', got {mode!r}")
    return a, b


def _correlated(g: NDArray, other: NDArray, size: int) -> NDArray:
    """Return the gradient of one operand of a convolution. That operand has `size` elements."""
    missing = size + other.size - 1 - g.size
    if g.size < size:
        start = other.size - 1 - missing // 2
        return _convolved(g, other[::-1], "full")[start : start + size]
    whole = pad(g, (missing // 2, missing - missing // 2)) if missing else g
    return _convolved(whole, other[::-1], "valid")


_CONVOLUTION = (
    keeps(1)(lambda g, _y, _a, b, _mode: _correlated(g, b, _a.size)),
    keeps(0)(lambda g, _y, a, _b, _mode: _correlated(g, a, _b.size)),
)


def _convolved(a: NDArray, b: NDArray, mode: str) -> NDArray:
    return as_one("convolve", _filtered, a, b, mode, derivative=_CONVOLUTION)


def _filtered(a: NDArray, b: NDArray, mode: str) -> NDArray:
    dtype = result_type(a, b)
    working = float32 if is_half(dtype) else dtype
    signal, taps = (
        astype(x, working, copy=False) for x in ((a, b) if a.size >= b.size else (b, a))
    )
    is_short = is_small(signal.size * taps.size)
    if is_short and (found := shortcut(np.convolve, signal, taps, mode)) is not None:
        return astype(found, dtype, copy=False)
    count, terms = taps.size, dense(working, (signal.size, taps.size))
    is_quick = count <= _FUSED_TAPS or kind_of(working) != "f"
    if is_short or (is_quick and defers(terms, signal, taps)):
        widths = {"valid": 0, "full": count - 1, "same": (count // 2, (count - 1) // 2)}[mode]
        padded = pad(signal, widths) if widths else signal
        products = sliding_window_view(padded, count) * taps[::-1]
        if widths and kind_of(working) in "fc" and (must_defer(taps) or not isfinite(taps).all()):
            # Zero times an infinite tap is NaN, where the padding should add nothing.
            is_inside = pad(signal.ones_like().astype(bool_), widths)
            products = where(sliding_window_view(is_inside, count), products, 0)
        result = reductions.sum(products, 1, working)
    else:
        result = at_once("convolve", np.convolve, signal, taps, mode)
    return astype(result, dtype, copy=False)


def _are_short(a: Data, v: Any) -> bool:
    return np.ndim(v) == 1 and v.size <= a.size and is_small(a.size * v.size)


def _short(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that it returns None unless the vectors are too small to plan."""
    return lambda a, v: function(a, v) if _are_short(a, v) else None


@quick(_short(np.convolve), 2)
def convolve(a: Operand, v: Operand, /, mode: str = "full") -> NDArray:
    """Return the discrete convolution of two vectors.

    Mode "full" gives every overlap, "same" gives the length of the longer vector, and "valid" gives
    only complete overlaps.

    >>> nd.convolve([1, 2, 3], [1, 1]).tolist()
    [1, 3, 5, 3]
    """
    a, v = _signals(a, v, mode, "convolve")
    is_short = is_small(a.size * v.size) and a.itemsize > 2 and v.itemsize > 2
    found = shortcut(np.convolve, a, v, mode) if is_short else None
    return _convolved(a, v, mode) if found is None else found


@quick(_short(np.correlate), 2)
def correlate(a: Operand, v: Operand, /, mode: str = "valid") -> NDArray:
    """Return the dot product of `a` and the conjugate of `v` at each shift, in `convolve`'s modes.

    >>> nd.correlate([1, 2, 3], [1, 10]).tolist()
    [21, 32]
    """
    a, v = _signals(a, v, mode, "correlate")
    v = arithmetic.conj(v) if v.dtype.kind == "c" else v
    # An even overlap has two possible centres. NumPy's choice depends on which vector is longer.
    return _convolved(a, v[::-1], mode) if a.size >= v.size else _convolved(a[::-1], v, mode)[::-1]


@composite
def unwrap(
    x: Operand, /, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> NDArray:
    """Add whole periods to a phase to remove jumps over `discont`, by default half a period.

    Unsigned integers with an integer period give int64, since a phase may fall below 0.

    >>> nd.unwrap([340, 355, 10, 25], period=360).tolist()
    [340, 355, 370, 385]
    """
    x = real_array(x, "unwrap")
    axis, dtype = one_axis(axis, x.ndim, "unwrap"), result_type(x, period)
    x = astype(x, int64 if dtype.kind == "u" else dtype, copy=False)
    steps, half = diff(x, axis=axis), period // 2 if x.dtype.kind in "iu" else period / 2
    shortest = (steps + half) % period - half
    if 2 * half == period:
        # A step of exactly half a period keeps its direction.
        shortest = logic.where((shortest == -half) & (steps > 0), half, shortest)
    is_smooth = abs(steps) < (period / 2 if discont is None else discont)
    turns = cumsum(logic.where(is_smooth, 0, shortest - steps), axis, x.dtype)
    return concat([sliced(x, axis, None, 1), sliced(x, axis, 1, None) + turns], axis)


@composite
def hanning(M: int) -> NDArray:
    """Return the symmetric Hann window of `M` points.

    >>> nd.hanning(3).tolist()
    [0.0, 1.0, 0.0]
    """
    return from_numbers(call("hanning", np.hanning, M))


@composite
def hamming(M: int) -> NDArray:
    """Return the symmetric Hamming window of `M` points.

    >>> nd.hamming(3).round(6).tolist()
    [0.08, 1.0, 0.08]
    """
    return from_numbers(call("hamming", np.hamming, M))


@composite
def blackman(M: int) -> NDArray:
    """Return the symmetric Blackman window of `M` points.

    >>> nd.blackman(5)[1:4].round(6).tolist()
    [0.34, 1.0, 0.34]
    """
    return from_numbers(call("blackman", np.blackman, M))


@composite
def bartlett(M: int) -> NDArray:
    """Return the symmetric triangular window of `M` points.

    >>> nd.bartlett(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return from_numbers(call("bartlett", np.bartlett, M))


@composite
def kaiser(M: int, beta: float) -> NDArray:
    """Return the symmetric Kaiser window of `M` points, which a larger `beta` narrows.

    >>> nd.kaiser(3, 0).tolist()
    [1.0, 1.0, 1.0]
    """
    return from_numbers(call("kaiser", np.kaiser, M, beta))
