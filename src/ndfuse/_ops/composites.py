"""Helpers that make composite operations work with autograd and tracing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.layout import Layout
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.contents import is_pending
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import allocated
from ndfuse._core.observe import observed
from ndfuse._core.record import recorded
from ndfuse._core.scope import placed
from ndfuse._core.tape import constant, is_recorded
from ndfuse._graph.operations import (
    RESULT,
    Derivative,
    Elementwise,
    copy_step,
    keeps,
)
from ndfuse._ops.elementwise.logic import where

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def as_one(
    name: str, function: Callable[..., NDArray], *args: Any, derivative: Derivative
) -> NDArray:
    """Return `function(*args)`, a new array, and record it on tapes as a single operation."""
    if not is_recorded(*args):
        return function(*args)
    result = function(*[constant(x) if type(x) is handle.Array else x for x in args])
    return observed(name, result, args, derivative)


def blank(layout: Layout) -> NDArray:
    """Return an array for the caller to fill by writing to it.

    While tracing, it is deferred zeros: allocated memory would become a constant of the trace,
    which every replay would have to copy.
    """
    if settings.uses_gpu:
        layout = layout.on(placed(None, "empty"))
    if is_tracing() and layout.size:
        return recorded(copy_step(layout, int), (), (0,))
    return allocated(layout)


def per_length(x: NDArray | float, length: NDArray) -> NDArray:
    """Return `x / length`, or 0 where the length is 0 (the minimal subgradient of a norm at 0)."""
    return x / where(length == 0, math.inf, length)


ROOT = Elementwise(
    "root", np.sqrt, derivative=(keeps(RESULT)(lambda g, y, _x: per_length(g * 0.5, y)),)
)


def root(squares: NDArray) -> NDArray:
    """Return the `sqrt` of a sum of squares. Its gradient at 0 is 0, and not NaN."""
    return apply(ROOT, squares)


def is_settled(x: NDArray) -> bool:
    """Whether `x` is already computed and nothing is watching, so that fusing gains nothing."""
    return not (settings.is_watched or is_pending(x))
