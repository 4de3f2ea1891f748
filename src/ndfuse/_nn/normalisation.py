"""Normalisation layers, composed so that they fuse with their neighbours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant
from ndfuse._graph.operations import keeps
from ndfuse._nn.arguments import Sizes, check_shape, floats, per_channel, rounded
from ndfuse._ops.composites import as_one
from ndfuse._ops.elementwise.arithmetic import sqrt


def _shifted_and_scaled(x: NDArray, mean: NDArray, scale: NDArray, _axes: Shape) -> NDArray:
    return (x - mean) * scale


@keeps(0, 1, 2)
def _by_input(
    g: NDArray, _y: Any, x: NDArray, mean: NDArray, scale: NDArray, axes: Shape
) -> NDArray:
    """The mean and the scale come from `x`. Allowing for that here saves a pass over the data."""
    y = (x - mean) * scale
    return (g - g.mean(axes, keepdims=True) - y * (g * y).mean(axes, keepdims=True)) * scale


def _standardised(x: NDArray, axes: Shape, eps: float) -> tuple[NDArray, NDArray, NDArray]:
    """Return `x` with a mean of 0 and a variance of 1 along `axes`, and what those were."""
    if not x.size:
        return x * 1, x, x
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    scale = 1 / sqrt(variance + eps)
    y = as_one("normalise", _shifted_and_scaled, x, mean, scale, axes, derivative=(_by_input,))
    return y, mean, variance


def _affine(y: NDArray, weight: NDArray | None, bias: NDArray | None) -> NDArray:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _for_channels(name: str, x: NDArray, **vectors: NDArray | None) -> list[Any]:
    if x.ndim < 2:
        raise ValueError(f"{name}: needs a batch axis and a channel axis, got shape {x.shape}")
    for what, vector in vectors.items():
        check_shape(vector, x.shape[1:2], name, what)
    return [None if vector is None else per_channel(vector, x.ndim) for vector in vectors.values()]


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
    mean, var, scale, shift = _for_channels(
        name, x, running_mean=mean, running_var=var, weight=scale, bias=shift
    )
    if (mean is None) != (var is None) or (mean is None and not training):
        raise ValueError(f"{name}: needs both running_mean and running_var, or in training neither")
    if not training:
        scale = (1 if scale is None else scale) / sqrt(var + eps)
        return rounded(_affine(x - mean, scale, shift), dtype)
    count = len(x) * math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(f"{name}: needs several values per channel in training, got {x.shape}")
    y, mean, var = _standardised(x, (0, *range(2, x.ndim)), eps)
    if running_mean is not None and x.size:
        _update(running_mean, mean, momentum)
        _update(running_var, var * (count / (count - 1)), momentum)
    return rounded(_affine(y, scale, shift), dtype)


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
    return rounded(_affine(_standardised(x, axes, eps)[0], scale, shift), dtype)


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
    scale, shift = _for_channels(name, x, weight=scale, bias=shift)
    (groups,), channels = integers((num_groups,), name, "num_groups"), x.shape[1]
    if groups < 1 or channels % groups:
        raise ValueError(f"{name}: needs num_groups that divides {channels} channels, got {groups}")
    grouped = x.reshape(len(x), groups, channels // groups, *x.shape[2:])
    y, _, _ = _standardised(grouped, tuple(range(2, grouped.ndim)), eps)
    return rounded(_affine(y.reshape(x.shape), scale, shift), dtype)
