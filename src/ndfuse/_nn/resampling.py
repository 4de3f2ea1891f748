"""Resizing images, one axis at a time: each new pixel is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import as_shape
from ndfuse._basics.dtypes import Data, float32, int64
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand, as_array, copied
from ndfuse._core.scope import composite
from ndfuse._nn.arguments import Sizes, batched, floats, per_axis, rounded
from ndfuse._nn.pooling import average_pool
from ndfuse._nn.windows import order_of
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.manipulation.shaping import broadcast_to, permute_dims

# The number of spatial axes that each mode needs, or None for any.
_MODES = {
    **dict.fromkeys(("nearest", "nearest-exact", "area")),
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}


def _triangle(distance: Data) -> Data:
    return np.where(distance < 1, 1 - distance, 0)


def _cubic(distance: Data, slope: float) -> Data:
    """Keys' cubic convolution kernel, which has `slope` at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _sources(
    old: int, new: int, step: float, mode: str, align_corners: bool, antialias: bool
) -> tuple[Data, Data | None]:
    """Return the old pixels that each new one reads, as columns, and their weights.

    New pixels are `step` old ones apart.
    """
    pixels = np.arange(new)
    if mode.startswith("nearest"):
        # Frameworks round this in single precision, and that decides ties.
        places = (pixels + 0.5 * (mode != "nearest")).astype(float32) * np.float32(step)
        return np.minimum(places.astype(int64), old - 1)[None], None
    if mode == "area":
        starts, stops = pixels * old // new, -(-(pixels + 1) * old // new)
        sources = starts + np.arange((stops - starts).max())[:, None]
        return np.minimum(sources, old - 1), (sources < stops) / (stops - starts)
    if old == new and mode != "bicubic" and not antialias:
        return pixels[None], None
    if align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
    centres = pixels * step if align_corners and not antialias else (pixels + 0.5) * step - 0.5
    stretch = max(step, 1) if antialias else 1
    radius = math.ceil(stretch * (2 if mode == "bicubic" else 1))
    sources = np.floor(centres).astype(int64) + np.arange(1 - radius, radius + 1)[:, None]
    distances = abs(sources - centres) / stretch
    slope = -0.5 if antialias else -0.75
    weights = _cubic(distances, slope) if mode == "bicubic" else _triangle(distances)
    if antialias:
        weights = weights * ((sources >= 0) & (sources < old))
        weights /= weights.sum(0)
    return sources.clip(0, old - 1), weights


def _along(x: NDArray, axis: int, sources: Data, weights: Data | None) -> NDArray:
    old, new = x.shape[axis], sources.shape[1]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if weights is None and new % old == 0 and (sources == np.arange(new) // (new // old)).all():
        repeated = broadcast_to(
            x.reshape(*before, old, 1, *after), (*before, old, new // old, *after)
        )
        return repeated.copy("C").reshape(*before, new, *after)
    if weights is None:
        return take(x, sources[0], axis)
    factors = copied(weights.astype(x.dtype).reshape(*weights.shape, *(1,) * len(after)))
    # A pixel with no weight may be infinite.
    return (where(factors == 0, 0, take(x, sources, axis)) * factors).sum(axis)


def _resized(x: NDArray, sizes: Shape, steps: Sequence[float], *how: Any) -> NDArray:
    """Work on the axes in the order of memory, which the result then keeps."""
    as_shape((*x.shape[:2], *sizes), "interpolate", x.itemsize)
    order = order_of(x)
    y = permute_dims(x, order)
    for axis in reversed(range(2, x.ndim)):
        tables = _sources(x.shape[axis], sizes[axis - 2], steps[axis - 2], *how)
        y = _along(y, order.index(axis), *tables)
    return permute_dims(y, [order.index(axis) for axis in range(x.ndim)])


def _averaged(x: NDArray, sizes: Shape) -> NDArray:
    if max(sizes) == 1:
        return x.mean(tuple(range(2, x.ndim)), keepdims=True)
    if any(old % new for old, new in zip(x.shape[2:], sizes, strict=True)):
        return _resized(x, sizes, sizes, "area", False, False)
    taps = [old // new for old, new in zip(x.shape[2:], sizes, strict=True)]
    return average_pool(len(sizes), x, (taps, None, 0, 1, False), True, None)


def _check_pixels(x: NDArray, name: str) -> None:
    if 0 in x.shape[2:]:
        raise ValueError(f"{name}: needs at least one element on each spatial axis, got {x.shape}")


@composite
def _adaptive_pool(rank: int, input: Operand, output_size: Any) -> NDArray:
    name = f"adaptive_avg_pool{rank}d"
    (given,), dtype = floats(name, input)
    _check_pixels(x := batched(given, rank, name), name)
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        pairs = zip(output_size, x.shape[2:], strict=True)
        output_size = [old if new is None else new for new, old in pairs]
    y = _averaged(x, per_axis(output_size, rank, 1, name, "output_size"))
    return rounded(y if given.ndim == x.ndim else y[0], dtype)


def adaptive_avg_pool1d(input: Operand, output_size: Sizes) -> NDArray:
    """Do as `adaptive_avg_pool2d` does, for sequences.

    >>> nd.nn.adaptive_avg_pool1d([[1, 3, 5]], 2).tolist()
    [[2.0, 4.0]]
    """
    return _adaptive_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Operand, output_size: int | Sequence[int | None]) -> NDArray:
    """Average images down to `output_size`, in which None keeps an extent.

    Each new pixel is the mean of all the old ones that it overlaps.

    >>> nd.nn.adaptive_avg_pool2d(nd.arange(16).reshape(1, 4, 4), 1).tolist()
    [[[7.5]]]
    """
    return _adaptive_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Operand, output_size: int | Sequence[int | None]) -> NDArray:
    """Do as `adaptive_avg_pool2d` does, for volumes.

    >>> nd.nn.adaptive_avg_pool3d(nd.ones((1, 2, 4, 6, 8)), (1, None, 3)).shape
    (1, 2, 1, 6, 3)
    """
    return _adaptive_pool(3, input, output_size)


def _scale_factors(given: Any, pixels: Shape) -> list[float]:
    factors = list(given) if isinstance(given, Sequence) else [given] * len(pixels)
    if len(factors) != len(pixels) or not all(
        isinstance(factor, Real) and 1 <= n * float(factor) < math.inf
        for factor, n in zip(factors, pixels, strict=True)
    ):
        raise ValueError(
            f"interpolate: needs scale_factor as one number or {len(pixels)}, which leave at least "
            f"one element of {pixels}, got {given!r}"
        )
    return [float(factor) for factor in factors]


def _check_mode(mode: str, shape: Shape, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {', '.join(_MODES)}, got {mode!r}")
    if len(shape) - 2 not in ((_MODES[mode],) if _MODES[mode] else (1, 2, 3)):
        raise ValueError(
            f"interpolate: mode {mode!r} needs a batch axis, a channel axis and "
            f"{_MODES[mode] or '1 to 3'} spatial axes, got shape {shape}"
        )
    if align_corners is not None and not _MODES[mode]:
        raise ValueError(f"interpolate: align_corners needs a linear or cubic mode, got {mode!r}")
    if antialias and _MODES[mode] != 2:
        raise ValueError(f"interpolate: antialias needs 'bilinear' or 'bicubic', got {mode!r}")


@composite
def interpolate(
    input: Operand,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> NDArray:
    """Resize the axes after the batch and the channels, to `size` or by `scale_factor`.

    Args:
        mode: "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
            The first two keep any dtype.
        align_corners: Line up the centres of the corner pixels, and not their outer edges.
        recompute_scale_factor: Space the pixels by the ratio of the sizes, not by `scale_factor`.
        antialias: Widen the filter when shrinking, as Pillow does.

    >>> nd.nn.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    name = "interpolate"
    x = as_array(input, name)
    _check_mode(mode, x.shape, align_corners, antialias)
    _check_pixels(x, name)
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"{name}: needs one of size and scale_factor, got {size} and {scale_factor}"
        )
    pixels, factors = x.shape[2:], None
    if size is None:
        factors = _scale_factors(scale_factor, pixels)
        size = [math.floor(n * factor) for n, factor in zip(pixels, factors, strict=True)]
    sizes = per_axis(size, len(pixels), 1, name, "size")
    steps = [old / new for old, new in zip(pixels, sizes, strict=True)]
    if factors and not recompute_scale_factor:
        steps = [1 / factor for factor in factors]
    if mode.startswith("nearest"):
        return _resized(x, sizes, steps, mode, False, False)
    (x,), dtype = floats(name, x)
    if mode == "area":
        return rounded(_averaged(x, sizes), dtype)
    return rounded(_resized(x, sizes, steps, mode, bool(align_corners), bool(antialias)), dtype)
