"""Losses."""

from __future__ import annotations

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.dtypes import kind_of
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._nn.arguments import (
    check_shape,
    floats,
    indices_below,
    per_channel,
    probability,
    rounded,
)
from ndfuse._ops.creation.basic import arange
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.statistics.moments import log_softmax


def _reduction(reduction: str, size_average: bool | None, reduce: bool | None) -> str:
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"cross_entropy: reduction must be mean, sum or none, got {reduction!r}")
    return reduction


@composite
def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> NDArray:
    """Return the cross-entropy between the softmax of some logits and their targets.

    Args:
        input: The logits, with the classes on axis 1, or a vector of them.
        target: Class indices, which lack that axis, or probabilities, which have it.
        weight: One for each class. With indices, the mean divides by the targets' total weight.
        size_average: With `reduce`, an older way to give the reduction.
        ignore_index: Targets with this index count for nothing.
        reduce: See `size_average`.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of each target that is spread evenly over the classes.

    >>> nd.nn.cross_entropy([[0.0, 0.0], [9.0, -9.0]], [1, 0]).round(4).item()
    0.3466
    """
    name = "cross_entropy"
    reduction = _reduction(reduction, size_average, reduce)
    smoothing = probability(label_smoothing, name, "label_smoothing")
    (ignored,) = integers((ignore_index,), name, "ignore_index")
    labels = as_array(target, name)
    is_soft = kind_of(labels.dtype) == "f"
    (x, weights, shares), dtype = floats(name, input, weight, labels if is_soft else None)
    axis = int(x.ndim > 1)
    if not (x.ndim and x.shape[axis]):
        raise ValueError(f"{name}: needs logits for at least one class, got shape {x.shape}")
    classes, samples = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    check_shape(weights, (classes,), name, "a weight")
    if labels.shape != (x.shape if is_soft else samples):
        raise ValueError(
            f"{name}: needs a target of integers with shape {samples}, or of probabilities with "
            f"shape {x.shape}, got {labels.dtype} with shape {labels.shape}"
        )
    terms = -log_softmax(x, axis)
    if weights is not None:
        terms = terms * (weights := per_channel(weights, x.ndim))
    count: NDArray | int = x.size // classes
    if is_soft:
        losses = (terms * (shares * (1 - smoothing) + smoothing / classes)).sum(axis)
    else:
        labels = indices_below(labels, classes, name, "targets", ignored)
        is_used, column = labels != ignored, labels[(*(slice(None),) * axis, None)]
        is_target = column == per_channel(arange(classes), x.ndim)
        losses = where(is_target, terms, 0).sum(axis)
        if smoothing:
            losses = losses * (1 - smoothing) + terms.sum(axis) * (smoothing / classes)
        losses = where(is_used, losses, 0)
        counted = is_used if weights is None else where(is_target, weights, 0).sum(axis) * is_used
        count = counted.sum(dtype=x.dtype)
    if reduction != "none":
        losses = losses.sum() / count if reduction == "mean" else losses.sum()
    return rounded(losses, dtype)
