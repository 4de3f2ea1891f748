"""Scaled dot-product attention, in memory that grows only in proportion to the sequences.

On the CPU one kernel does it. The gradients, and a GPU, use matrix products on a block of queries
at a time, and compute that block's scores again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.dtypes import Data, bool_, kind_of
from ndfuse._basics.layout import Layout, Shape, dense
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import layout_of_array
from ndfuse._core.policy import choose
from ndfuse._core.record import deferred
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant, is_recorded
from ndfuse._graph.operations import RESULT, Elementwise, keeps, unchanged
from ndfuse._graph.step import Attention
from ndfuse._ir.ufuncs import as_result
from ndfuse._nn.arguments import floats, probability, rounded
from ndfuse._nn.layers import dropout
from ndfuse._ops.composites import as_one
from ndfuse._ops.creation.basic import arange, full
from ndfuse._ops.elementwise.exponentials import exp
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.manipulation.joining import concat

_NAME = "scaled_dot_product_attention"

# Its first argument, computed only after the second. Without such an order between blocks, a plan
# might make the scores of them all before it used any.
_AFTER = Elementwise(
    "after",
    lambda x, earlier: np.where(True, x, earlier),
    lambda x, _earlier: x,
    as_result,
    derivative=(unchanged, None),
)


def _stack(*operands: NDArray | None) -> Shape:
    return broadcast([x.shape[:-2] for x in operands if x is not None], _NAME)


def _weights(
    query: NDArray, key: NDArray, mask: NDArray | None, scale: float, first: int | None
) -> NDArray:
    """Return the softmax of the scores. If causal, `first` is the number of the first query."""
    scores = (query @ key.mT) * scale
    scores = scores if mask is None else scores + mask
    if first is not None:
        queries = arange(first, first + query.shape[-2])[:, None]
        scores = where(queries >= arange(key.shape[-2]), scores, -math.inf)
    if not scores.size:
        return scores
    top = constant(scores).max(-1, keepdims=True)
    weights = exp(scores - where(top == -math.inf, 0, top))
    total = weights.sum(-1, keepdims=True)
    return weights * (1 / where(total == 0, 1, total))


def _blocks(stack: Shape, queries: int, keys: int) -> Iterator[tuple[int, Any]]:
    """Yield the number of each block's first query, and the index that selects the block."""
    size = max(tuning.SCORES_PER_BLOCK // (math.prod(stack) * keys), tuning.QUERIES_PER_BLOCK)
    for first in range(0, queries, size):
        yield first, (..., slice(first, first + size), slice(None))


def _rows(mask: NDArray | None, block: Any) -> NDArray | None:
    return mask if mask is None or mask.shape[-2] == 1 else mask[block]


def _after(x: NDArray, *earlier: NDArray) -> NDArray:
    for other in earlier:
        x = apply(_AFTER, x, other[(0,) * other.ndim + (...,)])
    return x


def _by_blocks(
    query: NDArray,
    key: NDArray,
    value: NDArray,
    mask: NDArray | None,
    scale: float,
    is_causal: bool,
) -> NDArray:
    pieces = []
    for first, block in _blocks(_stack(query, key, value), query.shape[-2], key.shape[-2]):
        given = (query[block], key, _rows(mask, block), scale, first if is_causal else None)
        pieces.append(_weights(*given) @ value)
    return pieces[0] if len(pieces) == 1 else concat(pieces, axis=-2)


def _on_numpy(
    scale: float, is_causal: bool, query: Data, key: Data, value: Data, *mask: Data
) -> Data:
    """Stand in for the kernel, where none can be compiled."""
    pieces = []
    for first in range(0, query.shape[-2], tuning.QUERIES_PER_BLOCK):
        rows = np.arange(first, min(first + tuning.QUERIES_PER_BLOCK, query.shape[-2]))
        scores = sum(
            (x.take(rows, -2, mode="clip") for x in mask), query[..., rows, :] @ key.mT * scale
        )
        if is_causal:
            scores = np.where(rows[:, None] >= np.arange(key.shape[-2]), scores, -np.inf)
        weights = np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True)))
        pieces.append(weights @ value / np.maximum(weights.sum(-1, keepdims=True), 1))
    return np.concatenate(pieces, -2)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _step(query: Layout, shape: Shape, scale: float, is_causal: bool) -> Attention:
    """The result is laid out as the query is, so heads that were split by a view join by one."""
    order = None
    if query.shape[:-1] == shape[:-1] and not query.repeats:
        last = len(shape) - 1
        order = [*(axis for axis in query.order if axis != last), last]
    layout = dense(query.dtype, shape, order)
    return Attention(layout, scale, is_causal, partial(_on_numpy, scale, is_causal))


def _attend(
    query: NDArray,
    key: NDArray,
    value: NDArray,
    mask: NDArray | None,
    scale: float,
    is_causal: bool,
) -> NDArray:
    operands = [x for x in (query, key, value, mask) if x is not None]
    shape = (*_stack(*operands), query.shape[-2], value.shape[-1])
    if (
        layout_of_array(query).is_on_gpu
        or query.shape[-2] < tuning.FEWEST_QUERIES
        or max(query.shape[-1], value.shape[-1]) > tuning.ATTENTION_WIDTH
        or choose(math.prod(shape) * key.shape[-2], operands) == "run"
    ):
        return _by_blocks(query, key, value, mask, scale, is_causal)
    if query.shape[-1] > 1 and layout_of_array(query).strides[-1] != 1:
        operands[0] = query = query.copy("C")
    return deferred(_step(layout_of_array(query), shape, scale, is_causal), *operands)


def _gradients(
    g: NDArray,
    y: NDArray,
    query: NDArray,
    key: NDArray,
    value: NDArray,
    mask: NDArray | None,
    scale: float,
    is_causal: bool,
    has_mask_gradient: bool,
) -> tuple[NDArray | None, ...]:
    by_query: list[NDArray] = []
    by_mask: list[NDArray] = []
    totals: list[NDArray] = []
    for first, block in _blocks(y.shape[:-2], query.shape[-2], key.shape[-2]):
        queries, slopes = _after(query[block], *by_query[-1:], *totals), g[block]
        weights = _weights(queries, key, _rows(mask, block), scale, first if is_causal else None)
        centre = (slopes * y[block]).sum(-1, keepdims=True)
        by_scores = weights * (_after(slopes, *totals) @ value.mT - centre)
        by_query.append((by_scores @ key) * scale)
        by_mask += [by_scores] if has_mask_gradient else []
        shares = [(by_scores.mT @ queries) * scale, weights.mT @ slopes]
        totals = [x + share for x, share in zip(totals, shares, strict=True)] if totals else shares
    joined = [
        concat(x, axis=-2) if len(x) > 1 else x[0] if x else None for x in (by_query, by_mask)
    ]
    return joined[0], *totals, joined[1]


_RULES = tuple(
    keeps(RESULT, 0, 1, 2, 3)(partial(_gradients, has_mask_gradient=wanted))
    for wanted in (False, True)
)


def _check_shapes(query: Shape, key: Shape, value: Shape) -> None:
    if min(map(len, (query, key, value))) < 2 or query[-1] != key[-1] or key[-2] != value[-2]:
        raise ValueError(
            f"{_NAME}: needs a query (..., L, E), a key (..., S, E) and a value (..., S, V), "
            f"got shapes {query}, {key} and {value}"
        )


def _additive(given: Operand, query: NDArray, scores: Shape) -> NDArray:
    mask = as_array(given, _NAME)
    if mask.dtype != bool_ and kind_of(mask.dtype) != "f":
        raise TypeError(f"{_NAME}: needs a mask of booleans or floats, got {mask.dtype}")
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(n not in (1, extent) for n, extent in pairs):
        raise ValueError(f"{_NAME}: needs a mask that broadcasts to {scores}, got {mask.shape}")
    if mask.dtype == bool_:
        mask = where(mask, 0, full((), -math.inf, query.dtype))
    return rounded(mask, query.dtype)[(None,) * (len(scores) - mask.ndim)]


def _in_groups(x: NDArray, groups: int) -> NDArray:
    """Split the axis of heads into one for the groups and one within a group."""
    count = 1 if x.shape[-3] == 1 else groups
    return x.reshape(*x.shape[:-3], count, x.shape[-3] // count, *x.shape[-2:])


@composite
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> NDArray:
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value`, without storing the scores.

    The shapes are (..., L, E), (..., S, E) and (..., S, V). A query that sees no key gives zeros.

    Args:
        attn_mask: True where a query may see a key, or floats to add. It broadcasts to (..., L, S).
        dropout_p: The dropout of the weights. If it is not 0, they are stored.
        is_causal: Query `n` sees only the keys up to `n`.
        scale: The default is `1 / sqrt(E)`.
        enable_gqa: Each head of the key and value, on axis -3, serves a run of the query's heads.

    >>> q, v = nd.zeros((2, 4)), nd.asarray([[1.0], [3.0]])
    >>> nd.nn.scaled_dot_product_attention(q, q, v, is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    (q, k, v), dtype = floats(_NAME, query, key, value)
    _check_shapes(q.shape, k.shape, v.shape)
    dropout_p = probability(dropout_p, _NAME, "dropout_p")
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale)
    heads = q.shape[-3:-2]
    if enable_gqa:
        if (
            min(q.ndim, k.ndim) < 3
            or k.shape[-3:-2] != v.shape[-3:-2]
            or heads[0] % (k.shape[-3] or -1)
        ):
            raise ValueError(
                f"{_NAME}: enable_gqa needs a key and a value whose heads, on axis -3, divide the "
                f"query's, got shapes {q.shape}, {k.shape} and {v.shape}"
            )
        stack = (*broadcast([x.shape[:-3] for x in (q, k, v)], _NAME), *heads)
    else:
        stack = _stack(q, k, v)
    shape = (*stack, q.shape[-2], v.shape[-1])
    mask = None if attn_mask is None else _additive(attn_mask, q, (*shape[:-1], k.shape[-2]))
    if enable_gqa:
        groups = k.shape[-3] or 1
        q, k, v = (_in_groups(x, groups) for x in (q, k, v))
        mask = None if mask is None else _in_groups(mask, groups)
    if dropout_p or not (q.size and k.size and v.size):
        y = dropout(_weights(q, k, mask, scale, 0 if is_causal else None), dropout_p) @ v
    else:
        rules = (_RULES[is_recorded(mask)],) * 4
        y = as_one(_NAME, _attend, q, k, v, mask, scale, bool(is_causal), derivative=rules)
    return rounded(y.reshape(shape) if enable_gqa else y, dtype)
