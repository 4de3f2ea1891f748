"""Activation functions, composed so that they fuse. Half precision is rounded once, at the end."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, Elementwise, keeps
from ndfuse._ir import reducers, scalar
from ndfuse._ir.ufuncs import as_result
from ndfuse._ops.composites import as_one, per_length
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.arithmetic import clip, maximum
from ndfuse._ops.elementwise.exponentials import exp, log, logaddexp
from ndfuse._ops.elementwise.logic import isfinite, where
from ndfuse._ops.elementwise.special import erfc, sigmoid
from ndfuse._ops.operands import real_array, widened
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# The gates of `silu` and `gelu` are exactly 0 at and below this value. Clamping `x` to it avoids
# `-inf * 0`, which is NaN.
_SHUT = -1000.0


RELU = Elementwise(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda x: reducers.maximum(x, scalar.constant(0, x.dtype)),
    as_result,
    derivative=(keeps(RESULT)(lambda g, y, _x: where(y > 0, g, 0)),),
)


@composite
def relu(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `maximum(x, 0)`. Its derivative at 0 is 0.

    >>> nd.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return apply(RELU, real_array(x, "relu"), out=out)


@composite
def softplus(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `log(1 + exp(x))`, without overflow.

    >>> nd.softplus([0.0, 1000.0]).round(4).tolist()
    [0.6931, 1000.0]
    """
    x, dtype = widened(real_array(x, "softplus"))
    return into(out, astype(logaddexp(x, 0.0), dtype, copy=False), "softplus")


def _silu(x: NDArray) -> NDArray:
    return maximum(x, _SHUT) * sigmoid(x)


@keeps(0)
def _by_silu(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    x = clip(x, _SHUT, -_SHUT)
    gate = sigmoid(x)
    return g * (gate * (1 + x * (1 - gate)))


@composite
def silu(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x * sigmoid(x)`.

    >>> nd.silu([0.0, 1.0]).round(4).tolist()
    [0.0, 0.7311]
    """
    x, dtype = widened(real_array(x, "silu"))
    result = as_one("silu", _silu, x, derivative=(_by_silu,))
    return into(out, astype(result, dtype, copy=False), "silu")


_CUBIC, _SCALE = 0.044715, math.sqrt(8 / math.pi)


def _gate(x: NDArray, approximate: bool) -> NDArray:
    # Use `sigmoid` and `erfc`, since `1 + tanh` and `1 + erf` suffer cancellation for negative `x`.
    if approximate:
        return sigmoid((x * x * _CUBIC + 1) * x * _SCALE)
    return erfc(x * -math.sqrt(0.5)) * 0.5


def _gelu(x: NDArray, approximate: bool) -> NDArray:
    return maximum(x, _SHUT) * _gate(x, approximate)


@keeps(0)
def _by_gelu(g: NDArray, _y: Any, x: NDArray, approximate: bool) -> NDArray:
    x = clip(x, _SHUT, -_SHUT)
    gate = _gate(x, approximate)
    if approximate:
        slope = gate * (1 - gate) * (x * x * (3 * _CUBIC * _SCALE) + _SCALE)
    else:
        slope = exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)
    return g * (gate + x * slope)


@composite
def gelu(x: Operand, /, *, approximate: bool = False, out: NDArray | None = None) -> NDArray:
    """Return `x` times the standard normal CDF of `x`, or the usual tanh approximation of that.

    >>> nd.gelu([-1.0, 1.0]).round(4).tolist()
    [-0.1587, 0.8413]
    """
    if not isinstance(approximate, bool):
        raise TypeError(f"gelu: approximate must be True or False, got {approximate!r}")
    x, dtype = widened(real_array(x, "gelu"))
    result = as_one("gelu", _gelu, x, approximate, derivative=(_by_gelu,))
    return into(out, astype(result, dtype, copy=False), "gelu")


# A `log` whose gradient at 0 is 0, not NaN. The weights of a row that is all -inf add up to 0.
_LOG_OF_WEIGHTS = Elementwise(
    "log", np.log, derivative=(keeps(0)(lambda g, _y, total: per_length(g, total)),)
)


@composite
def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `log(sum(exp(x)))` along `axis`, or of all elements, without overflow.

    >>> nd.logsumexp([1000.0, 1000.0]).round(4).item()
    1000.6931
    """
    x, dtype = widened(real_array(x, "logsumexp"))
    axes = listed_axes(axis, x.ndim, "logsumexp")
    if not x.size:
        return astype(log(reductions.sum(x, axes, keepdims=keepdims)), dtype, copy=False)
    top = reductions.max(constant(x), axes, keepdims=True)
    shift = where(isfinite(top), top, 0)
    result = apply(_LOG_OF_WEIGHTS, reductions.sum(exp(x - shift), axes, keepdims=True)) + shift
    return astype(result if keepdims else without_axes(result, axes), dtype, copy=False)


def without_axes(x: NDArray, axes: tuple[int, ...]) -> NDArray:
    """Drop the axes that `keepdims` kept. If none remain, the result is a scalar, as in NumPy."""
    return x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]
