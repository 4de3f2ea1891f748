"""Normalisation layers, composed so that they fuse with their neighbours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import float64
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant
from ndfuse._graph.operations import keeps
from ndfuse._nn.arguments import Sizes, check_shape, floats, per_channel, rounded
from ndfuse._ops.composites import as_one
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.arithmetic import maximum, sqrt
from ndfuse._ops.statistics.reductions import ROUGH_SUM


def _affine(y: NDArray, weight: NDArray | None, bias: NDArray | None) -> NDArray:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _normalised(
    x: NDArray,
    weight: NDArray | None,
    bias: NDArray | None,
    mean: NDArray,
    scale: NDArray,
    _: Shape,
) -> NDArray:
    return _affine((x - mean) * scale, weight, bias)


@keeps(0, 1, 3, 4)
def _gradients(
    g: NDArray,
    _y: Any,
    x: NDArray,
    weight: NDArray | None,
    _bias: Any,
    mean: NDArray,
    scale: NDArray,
    axes: Shape,
) -> tuple[NDArray, ...]:
    """The mean and the scale come from `x`. Allowing for that here saves a pass over the data."""
    y, count = (x - mean) * scale, x.size // scale.size
    # A batch norm's weight is the same for all that is summed, so its gradient needs no more sums.
    is_shared = 0 in axes
    by_y = g if is_shared else _affine(g, weight, None)
    plain, weighted = by_y.sum(axes, keepdims=True), (by_y * y).sum(axes, keepdims=True)
    centred = by_y - plain / count - y * (weighted / count)
    if is_shared:
        return centred * _affine(scale, weight, None), weighted, plain
    return centred * scale, g * y, g


def _moments(x: NDArray, axes: Shape) -> tuple[NDArray, NDArray]:
    """Return the mean and the variance. For float32, double precision makes one pass enough."""
    if x.dtype == float64:
        return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    wide, count = astype(x, float64), math.prod([x.shape[axis] for axis in axes])
    mean, squares = (reduce(ROUGH_SUM, y, axes, True) / count for y in (wide, wide * wide))
    return astype(mean, x.dtype), astype(maximum(squares - mean * mean, 0.0), x.dtype)


def _standardised(
    x: NDArray, axes: Shape, weight: NDArray | None, bias: NDArray | None, eps: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Standardise along `axes`, scale and shift. Return that, the mean and the variance."""
    if not x.size:
        return _affine(x * 1, weight, bias), x, x
    # Only a second derivative needs to know where the statistics come from.
    mean, variance = _moments(x if settings.watchers > 1 else constant(x), axes)
    given = (x, weight, bias, mean, 1 / sqrt(variance + eps), axes)
    return as_one("normalise", _normalised, *given, derivative=(_gradients,) * 3), mean, variance


def _check_channels(name: str, x: NDArray, **vectors: NDArray | None) -> None:
    if len(shape := x.shape) < 2:
        raise ValueError(f"{name}: needs a batch axis and a channel axis, got shape {shape}")
    for what, vector in vectors.items():
        check_shape(vector, shape[1:2], name, what)


def _by_channel(x: NDArray, *vectors: NDArray | None) -> list[NDArray | None]:
    return [vector if vector is None else per_channel(vector, x.ndim) for vector in vectors]


def _update(running: Any, latest: NDArray, momentum: float) -> None:
    if not isinstance(running, NDArray):
        raise TypeError(
            "batch_norm: needs running_mean and running_var as NDArrays to update them in "
            f"training, got {type(running).__name__}"
        )
    running[...] = running * (1 - momentum) + constant(latest).reshape(-1) * momentum


@composite
def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> NDArray:
    """Standardise each channel, on axis 1, then multiply by `weight` and add `bias`.

    In `training` it uses the batch's own mean and variance, and moves the running ones, if given,
    that way in place: by the share `momentum`, and with the unbiased variance.

    >>> nd.nn.batch_norm([[3.0, 8.0]], [1.0, 2.0], [4.0, 9.0], eps=0).tolist()
    [[1.0, 2.0]]
    """
    name = "batch_norm"
    (x, mean, var, scale, shift), dtype = floats(
        name, input, running_mean, running_var, weight, bias
    )
    _check_channels(name, x, running_mean=mean, running_var=var, weight=scale, bias=shift)
    if (mean is None) != (var is None) or (mean is None and not training):
        raise ValueError(f"{name}: needs both running_mean and running_var, or in training neither")
    if not training:
        scale = (1 if scale is None else scale) / sqrt(var + eps)
        shift = (0 if shift is None else shift) - mean * scale
        return rounded(_affine(x, *_by_channel(x, scale, shift)), dtype)
    count = len(x) * math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(f"{name}: needs several values per channel in training, got {x.shape}")
    scale, shift = _by_channel(x, scale, shift)
    y, mean, var = _standardised(x, (0, *range(2, x.ndim)), scale, shift, eps)
    if running_mean is not None and x.size:
        _update(running_mean, mean, momentum)
        _update(running_var, var * (count / (count - 1)), momentum)
    return rounded(y, dtype)


def _last_axes(name: str, x: NDArray, normalized_shape: Sizes, **others: NDArray | None) -> Shape:
    shape = integers(normalized_shape, name, "normalized_shape")
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: needs an input whose shape ends in {shape}, got {x.shape}")
    for what, other in others.items():
        check_shape(other, shape, name, what)
    return tuple(range(-len(shape), 0))


@composite
def layer_norm(
    input: Operand,
    normalized_shape: Sizes,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> NDArray:
    """Standardise over the last axes, which have `normalized_shape`, as `weight` and `bias` do.

    >>> nd.nn.layer_norm([[1.0, 5.0]], (2,), eps=0).tolist()
    [[-1.0, 1.0]]
    """
    (x, scale, shift), dtype = floats("layer_norm", input, weight, bias)
    axes = _last_axes("layer_norm", x, normalized_shape, weight=scale, bias=shift)
    return rounded(_standardised(x, axes, scale, shift, eps)[0], dtype)


@composite
def rms_norm(
    input: Operand, normalized_shape: Sizes, weight: Operand | None = None, eps: float | None = None
) -> NDArray:
    """Divide by the root mean square over the last axes. `eps` defaults to the machine epsilon.

    >>> nd.nn.rms_norm([[1.0, 7.0]], (2,)).round(4).tolist()
    [[0.2, 1.4]]
    """
    (x, scale), dtype = floats("rms_norm", input, weight)
    axes = _last_axes("rms_norm", x, normalized_shape, weight=scale)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return rounded(
        _affine(x * (1 / sqrt((x * x).mean(axes, keepdims=True) + eps)), scale, None), dtype
    )


@composite
def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> NDArray:
    """Standardise each sample's channels in `num_groups` runs. `weight` and `bias` are per channel.

    >>> nd.nn.group_norm([[1.0, 5.0, 9.0, 7.0]], 2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    name = "group_norm"
    (x, scale, shift), dtype = floats(name, input, weight, bias)
    _check_channels(name, x, weight=scale, bias=shift)
    (groups,), channels = integers((num_groups,), name, "num_groups"), x.shape[1]
    if groups < 1 or channels % groups:
        raise ValueError(f"{name}: needs num_groups that divides {channels} channels, got {groups}")
    grouped = x.reshape(len(x), groups, channels // groups, *x.shape[2:])
    y, _, _ = _standardised(grouped, tuple(range(2, grouped.ndim)), None, None, eps)
    return rounded(_affine(y.reshape(x.shape), *_by_channel(x, scale, shift)), dtype)
