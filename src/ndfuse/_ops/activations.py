"""Activation functions, composed so that they fuse. Half precision is rounded once, at the end."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import DType, float32, is_half
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import into
from ndfuse._ops import reductions
from ndfuse._ops.arithmetic import maximum
from ndfuse._ops.casting import astype
from ndfuse._ops.exponentials import exp, log, logaddexp
from ndfuse._ops.logic import isfinite, where
from ndfuse._ops.special import erfc, sigmoid
from ndfuse._ops.statistics import inexact

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Every gate is exactly 0 from here down. Stopping here keeps -inf from meeting that 0.
_SHUT = -1000.0


def real_array(x: Operand, name: str) -> NDArray:
    x = as_array(x, name)
    if x.dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, got {x.dtype}")
    return x


def widened(x: NDArray) -> tuple[NDArray, DType]:
    """Return `x` as floats of at least single precision, and the dtype to round a result to."""
    dtype = inexact(x.dtype)
    return astype(x, float32 if is_half(dtype) else dtype, copy=False), dtype


def relu(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `maximum(x, 0)`.

    >>> nd.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return maximum(real_array(x, "relu"), 0, out=out)


def softplus(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `log(1 + exp(x))`, without overflow.

    >>> nd.softplus([0.0, 1000.0]).round(4).tolist()
    [0.6931, 1000.0]
    """
    x, dtype = widened(real_array(x, "softplus"))
    return into(out, astype(logaddexp(x, 0.0), dtype, copy=False), "softplus")


def silu(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `x * sigmoid(x)`.

    >>> nd.silu([0.0, 1.0]).round(4).tolist()
    [0.0, 0.7311]
    """
    x, dtype = widened(real_array(x, "silu"))
    return into(out, astype(maximum(x, _SHUT) * sigmoid(x), dtype, copy=False), "silu")


def gelu(x: Operand, /, *, approximate: bool = False, out: NDArray | None = None) -> NDArray:
    """Return `x` times the normal distribution function at `x`, or its usual tanh approximation.

    >>> nd.gelu([-1.0, 1.0]).round(4).tolist()
    [-0.1587, 0.8413]
    """
    if not isinstance(approximate, bool):
        raise TypeError(f"gelu: approximate must be True or False, got {approximate!r}")
    x, dtype = widened(real_array(x, "gelu"))
    # `1 + erf` and `1 + tanh` would cancel for negative `x`.
    if approximate:
        gate = sigmoid((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi))
    else:
        gate = erfc(x * -math.sqrt(0.5)) * 0.5
    return into(out, astype(maximum(x, _SHUT) * gate, dtype, copy=False), "gelu")


def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `log(sum(exp(x)))` along `axis`, or of all elements, without overflow.

    >>> nd.logsumexp([1000.0, 1000.0]).round(4).item()
    1000.6931
    """
    x, dtype = widened(real_array(x, "logsumexp"))
    axes = listed_axes(axis, x.ndim, "logsumexp")
    if not x.size:
        return astype(log(reductions.sum(x, axes, keepdims=keepdims)), dtype, copy=False)
    top = reductions.max(x, axes, keepdims=True)
    shift = where(isfinite(top), top, 0)
    result = log(reductions.sum(exp(x - shift), axes, keepdims=True)) + shift
    return astype(result if keepdims else without_axes(result, axes), dtype, copy=False)


def without_axes(x: NDArray, axes: tuple[int, ...]) -> NDArray:
    """Drop the axes that a reduction kept. With none left, the result is a number, as NumPy's."""
    return x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]
