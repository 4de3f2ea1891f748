"""Linear layers, embeddings, dropout and activations."""

from __future__ import annotations

import math

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import integers
from ndfuse._basics.dtypes import float32
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant, is_recorded
from ndfuse._graph.operations import keeps
from ndfuse._nn.arguments import floats, indices_below, per_channel, probability, rounded
from ndfuse._ops.composites import as_one
from ndfuse._ops.creation.basic import zeros
from ndfuse._ops.elementwise import activations
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.indexing.gradients import scattered
from ndfuse._ops.linalg.norms import vector_norm
from ndfuse._random.default import generator


@composite
def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> NDArray:
    """Return `input @ weight.T + bias`. The weight has shape (outputs, inputs).

    >>> nd.nn.linear([[1.0, 2.0]], [[3.0, 4.0]], [0.5]).tolist()
    [[11.5]]
    """
    (x, matrix, shift), dtype = floats("linear", input, weight, bias)
    if matrix.ndim not in (1, 2) or x.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            "linear: needs a weight of shape (outputs, inputs) and an input whose last axis has "
            f"those inputs, got shapes {matrix.shape} and {x.shape}"
        )
    if shift is not None and shift.shape not in ((), (1,), matrix.shape[:-1]):
        raise ValueError(f"linear: needs a bias of shape {matrix.shape[:-1]}, got {shift.shape}")
    # A stack of matrices with few rows would be taken for many thin products.
    if x.ndim > 2 and x.shape[-2] < tuning.SHORT:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        y = (rows @ matrix.T).reshape(*x.shape[:-1], *matrix.shape[:-1])
    else:
        y = x @ matrix.T
    return rounded(y if shift is None else y + shift, dtype)


def _scaling_gradient(x: NDArray, factors: NDArray) -> NDArray:
    """Return a copy of `x` whose gradient is multiplied by `factors`."""
    rule = keeps(1)(lambda g, _y, _x, factors: where(factors == 0, 0, g * factors))
    return as_one("embedding", lambda x, _: x.copy(), x, factors, derivative=(rule,))


@composite
def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> NDArray:
    """Return the rows of `weight` at the indices in `input`.

    Args:
        padding_idx: A row that gets no gradient.
        max_norm: Rows whose `norm_type` norm is larger are scaled down to it in the result.
            `weight` is not changed, and the gradient ignores the scaling.
        scale_grad_by_freq: Divide each row's gradient by how often it is read.
        sparse: It has no effect. The gradient is always made of the rows that were read, and stays
            so if the weight has `attach_gradient("row_sparse")`.

    >>> nd.nn.embedding([2, 0], [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]).tolist()
    [[4.0, 5.0], [0.0, 1.0]]
    """
    name = "embedding"
    table = as_array(weight, name)
    if table.ndim != 2:
        raise ValueError(f"{name}: needs a weight of shape (rows, width), got {table.shape}")
    count = len(table)
    if (
        padding_idx is not None
        and not -count <= integers((padding_idx,), name, "padding_idx")[0] < count
    ):
        raise IndexError(f"{name}: needs a padding_idx among {count} rows, got {padding_idx}")
    indices = indices_below(input, count, name, "indices")
    rows = take(table, indices, 0)
    if max_norm is not None:
        found = constant(rows)
        norms = vector_norm(found, axis=-1, keepdims=True, ord=norm_type)
        rows = rows + where(norms > max_norm, found * (max_norm / (norms + 1e-7) - 1), 0)
    if not is_recorded(rows) or (padding_idx is None and not scale_grad_by_freq):
        return rows
    factors = zeros(indices.shape, rows.dtype) + 1
    if scale_grad_by_freq:
        factors = factors / take(scattered(factors, indices, (count,)), indices)
    if padding_idx is not None:
        factors = where(indices == padding_idx % count, 0, factors)
    return _scaling_gradient(rows, factors[..., None])


def _stored(input: Operand, result: NDArray, inplace: bool, name: str) -> NDArray:
    if not inplace:
        return result
    if not isinstance(input, NDArray):
        raise TypeError(f"{name}: needs an NDArray to work in place, got {type(input).__name__}")
    input[...] = result
    return input


@composite
def dropout(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> NDArray:
    """Zero each element with probability `p`, and divide the rest by `1 - p`.

    It draws from `nd.random`'s default generator. If not `training`, it returns the input.

    >>> sorted(set(nd.nn.dropout(nd.ones(100), 0.75).tolist()))
    [0.0, 4.0]
    """
    p = probability(p, "dropout", "p")
    if not (training and p):
        return as_array(input, "dropout")
    (x,), dtype = floats("dropout", input)
    is_kept = generator.random(x.shape, float32) >= p
    result = where(is_kept, x * (1 / (1 - p) if p < 1 else 0), 0)
    return _stored(input, rounded(result, dtype), inplace, "dropout")


@composite
def prelu(input: Operand, weight: Operand) -> NDArray:
    """Return `input`, times `weight` where it is negative: one slope, or one for each channel.

    >>> nd.nn.prelu([-2.0, 3.0], [0.25]).tolist()
    [-0.5, 3.0]
    """
    (x, slopes), dtype = floats("prelu", input, weight)
    if slopes.shape in ((), (1,)):
        slopes = slopes.reshape(())
    elif x.ndim > 1 and slopes.shape == x.shape[1:2]:
        slopes = per_channel(slopes, x.ndim)
    else:
        raise ValueError(
            f"prelu: needs one weight, or one for each channel on axis 1 of shape {x.shape}, "
            f"got shape {slopes.shape}"
        )
    return rounded(where(x > 0, x, x * slopes), dtype)


def relu(input: Operand, inplace: bool = False) -> NDArray:
    """Return `maximum(input, 0)`.

    >>> nd.nn.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    return _stored(input, activations.relu(input), inplace, "relu")


def silu(input: Operand, inplace: bool = False) -> NDArray:
    """Return `input * sigmoid(input)`.

    >>> nd.nn.silu([0.0, 1.0]).round(4).tolist()
    [0.0, 0.7311]
    """
    return _stored(input, activations.silu(input), inplace, "silu")


def gelu(input: Operand, approximate: str = "none") -> NDArray:
    """Return `input` times its standard normal CDF, or with "tanh" the usual approximation.

    >>> nd.nn.gelu([-1.0, 1.0]).round(4).tolist()
    [-0.1587, 0.8413]
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return activations.gelu(input, approximate=approximate == "tanh")
