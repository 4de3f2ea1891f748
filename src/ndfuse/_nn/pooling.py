"""Pooling: a reduction over a view of the windows, which fuses like any other."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.dtypes import Data, int32, int64
from ndfuse._basics.layout import dense
from ndfuse._core.convert import Operand, copied
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._nn import windows
from ndfuse._nn.arguments import Sizes, batched, floats, per_axis, rounded
from ndfuse._nn.windows import Phase, Slides, padded, spread_out, windows_of
from ndfuse._ops.composites import as_one
from ndfuse._ops.creation.basic import arange, zeros
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.operands import real_array


def _slides(
    name: str,
    x: NDArray,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Slides:
    rank = x.ndim - 2
    taps = per_axis(kernel_size, rank, 1, name, "kernel_size")
    steps = taps if stride is None else per_axis(stride, rank, 1, name, "stride")
    gaps = per_axis(dilation, rank, 1, name, "dilation")
    margins = per_axis(padding, rank, 0, name, "padding")
    if any(2 * margin > n for margin, n in zip(margins, taps, strict=True)):
        raise ValueError(
            f"{name}: needs padding of at most half of kernel_size, got {padding} for {kernel_size}"
        )
    axes = zip(x.shape[2:], taps, steps, gaps, zip(margins, margins, strict=True), strict=True)
    return tuple(windows.slide(name, *axis, bool(ceil_mode)) for axis in axes)


def _of_no_images(x: NDArray, slides: Slides) -> NDArray:
    return x.reshape(*x.shape[:2], *(s.windows for s in slides)).copy()


def _tap_axes(slides: Slides) -> tuple[int, ...]:
    return tuple(range(-len(slides), 0))


def _for_each_tap(y: NDArray) -> NDArray:
    return y[(..., *(None,) * (y.ndim - 2))]


def _positions(slides: Slides) -> NDArray:
    """Return an image in which each pixel has its flat index."""
    size = math.prod(s.pixels for s in slides)
    dtype = int32 if size < np.iinfo(int32).max else int64
    return arange(size, dtype=dtype).reshape(1, 1, *(s.pixels for s in slides))


def _sum_windows(x: NDArray, winners: NDArray | None, slides: Slides) -> NDArray:
    taps = windows_of(x, slides, 0)
    if winners is not None:
        taps = where(windows_of(_positions(slides), slides, -1) == _for_each_tap(winners), taps, 0)
    return taps.sum(_tap_axes(slides))


def _spread_windows(y: NDArray, winners: NDArray | None, slides: Slides) -> NDArray:
    margins, _ = windows.gathering(slides)
    shape = (*y.shape[:2], *(s.pixels for s in slides))
    order = windows.order_of(y if winners is None else winners)
    y = padded(y, margins, 0, order)
    winners = None if winners is None else padded(winners, margins, -1)

    def gather(phases: tuple[Phase, ...]) -> NDArray:
        axes = [(shape[0], 0, 1), (shape[1], 1, 1)]
        for axis, phase in enumerate(phases, 2):
            axes += (phase.length, axis, 1), (phase.run, axis, 0)
        axes += [(phase.taps, axis, phase.spread) for axis, phase in enumerate(phases, 2)]
        taps = spread_out(y, axes, first := [phase.window for phase in phases])
        if winners is not None:
            pixels = windows.pixels_of(phases, slides) + [(1, 0, 0)] * len(phases)
            here = spread_out(_positions(slides), pixels, [phase.start for phase in phases])
            taps = where(spread_out(winners, axes, first) == here, taps, 0)
        return taps.sum(_tap_axes(slides))

    return windows.from_phases(dense(y.dtype, shape, order).on(y.device), slides, gather)


def _summed(x: NDArray, winners: NDArray | None, slides: Slides) -> NDArray:
    """Return each window's sum, or only its pixel whose position is in `winners`."""
    rule = keeps(1)(lambda g, _y, _x, winners, slides: _spread(g, winners, slides))
    return as_one("pool", _sum_windows, x, winners, slides, derivative=(rule,))


def _spread(y: NDArray, winners: NDArray | None, slides: Slides) -> NDArray:
    """Return the gradient of `sum(y * _summed(x, winners))` by `x`."""
    rule = keeps(1)(lambda g, _x, _y, winners, slides: _summed(g, winners, slides))
    return as_one("pool", _spread_windows, y, winners, slides, derivative=(rule,))


def _lowest(x: NDArray) -> float:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf


def _maxima(x: NDArray, slides: Slides) -> NDArray:
    return windows_of(x, slides, _lowest(x)).max(_tap_axes(slides))


def _winners(x: NDArray, maxima: NDArray, slides: Slides) -> NDArray:
    """Return the position of the first pixel in each window that is its maximum, or NaN."""
    taps, positions = windows_of(constant(x), slides, _lowest(x)), _positions(slides)
    is_top, beyond = (taps == _for_each_tap(constant(maxima))) | (taps != taps), positions.size
    return where(is_top, windows_of(positions, slides, beyond), beyond).min(_tap_axes(slides))


@keeps(RESULT, 0)
def _by_maxima(g: NDArray, y: NDArray, x: NDArray, slides: Slides) -> NDArray:
    return _spread(g, _winners(x, y, slides), slides)


@composite
def _max_pool(rank: int, input: Operand, how: tuple[Any, ...], return_indices: bool) -> Any:
    name = f"max_pool{rank}d"
    given = real_array(input, name)
    (x,), dtype = ([given], given.dtype) if given.dtype.kind in "iu" else floats(name, given)
    x = batched(x, rank, name)
    slides = _slides(name, x, *how)
    if x.size:
        y = as_one(name, _maxima, x, slides, derivative=(_by_maxima,))
    else:
        y = _of_no_images(x, slides)
    found = [rounded(y, dtype)]
    if return_indices:
        found.append(rounded(_winners(x, y, slides), int64) if x.size else zeros(y.shape, int64))
    found = found if given.ndim == x.ndim else [result[0] for result in found]
    return tuple(found) if return_indices else found[0]


def _counts(slides: Slides, counts_padding: bool) -> Data:
    """Return how many elements each window averages. What sticks out past the padding is none."""
    lengths = []
    for s in slides:
        margin = s.before if counts_padding else 0
        starts = np.arange(s.windows) * s.stride - s.before
        lengths.append(np.minimum(starts + s.taps, s.pixels + margin) - np.maximum(starts, -margin))
    return reduce(np.multiply.outer, lengths)


@composite
def average_pool(
    rank: int, input: Operand, how: tuple[Any, ...], counts_padding: bool, divisor: int | None
) -> NDArray:
    name = f"avg_pool{rank}d"
    (given,), dtype = floats(name, input)
    x = batched(given, rank, name)
    slides = _slides(name, x, *how)
    if divisor is not None and integers((divisor,), name, "divisor_override") == (0,):
        raise ValueError(f"{name}: needs a divisor_override other than 0")
    y = _summed(x, None, slides) if x.size else _of_no_images(x, slides)
    counts = _counts(slides, counts_padding) if divisor is None else np.array(divisor)
    y = y / (int(counts.max()) if counts.min() == counts.max() else copied(counts.astype(y.dtype)))
    return rounded(y if given.ndim == x.ndim else y[0], dtype)


def max_pool1d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Do as `max_pool2d` does, for sequences.

    >>> nd.nn.max_pool1d([[1, 3, 2, 0]], 2).tolist()
    [[3, 2]]
    """
    return _max_pool(1, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def max_pool2d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of (batch, channels, height, width) images.

    The gradient goes to the first maximum in a window.

    Args:
        stride: The default is `kernel_size`.
        padding: It is never the maximum.
        ceil_mode: Keep a last window that sticks out, if it starts before the end of the image.
        return_indices: Return a pair: the maxima, and their flat positions in the image.

    >>> nd.nn.max_pool2d(nd.arange(16).reshape(1, 4, 4), 2).tolist()
    [[[5, 7], [13, 15]]]
    """
    return _max_pool(2, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def max_pool3d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Do as `max_pool2d` does, for volumes.

    >>> nd.nn.max_pool3d(nd.ones((1, 2, 4, 6, 8)), 2).shape
    (1, 2, 2, 3, 4)
    """
    return _max_pool(3, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def avg_pool1d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> NDArray:
    """Do as `avg_pool2d` does, for sequences.

    >>> nd.nn.avg_pool1d([[1, 3, 2, 0]], 2).tolist()
    [[2.0, 1.0]]
    """
    how = (kernel_size, stride, padding, 1, ceil_mode)
    return average_pool(1, input, how, count_include_pad, None)


def avg_pool2d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> NDArray:
    """Return the mean of each window. The first arguments are as in `max_pool2d`.

    Args:
        count_include_pad: Whether the padding's zeros count among the elements.
        divisor_override: What to divide each sum by, in place of the count.

    >>> nd.nn.avg_pool2d(nd.arange(16).reshape(1, 4, 4), 2).tolist()
    [[[2.5, 4.5], [10.5, 12.5]]]
    """
    how = (kernel_size, stride, padding, 1, ceil_mode)
    return average_pool(2, input, how, count_include_pad, divisor_override)


def avg_pool3d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> NDArray:
    """Do as `avg_pool2d` does, for volumes.

    >>> nd.nn.avg_pool3d(nd.ones((1, 2, 4, 6, 8)), 2).shape
    (1, 2, 2, 3, 4)
    """
    how = (kernel_size, stride, padding, 1, ceil_mode)
    return average_pool(3, input, how, count_include_pad, divisor_override)
