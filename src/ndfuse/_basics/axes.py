"""Checking the axes and shapes that callers give."""

import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ndfuse._basics.layout import Shape

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

MAX_RANK = 64


def _is_iterable(given: Any) -> bool:
    return type(given) is tuple or isinstance(given, Iterable)


def integers(given: Any, operation: str, what: str) -> tuple[int, ...]:
    """Return one integer, or a sequence of them, as a tuple."""
    try:
        if type(given) is int or getattr(given, "shape", None) == () or not _is_iterable(given):
            return (operator.index(given),)
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"{operation}: {what} must be given as integers, got {given!r}") from None


def one_axis(axis: SupportsIndex, rank: int, operation: str) -> int:
    """Return an axis counted from the start."""
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{operation}: needs one axis as an integer, got {axis!r}")
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(number, rank, operation)
    return number % rank


def listed_axes(axes: Axes, rank: int, operation: str) -> tuple[int, ...]:
    """Return distinct axes counted from the start, in the order given. None stands for all."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (one_axis(axes, rank, operation),)
    found = tuple(one_axis(axis, rank, operation) for axis in integers(axes, operation, "axes"))
    if len(set(found)) != len(found):
        raise ValueError(f"{operation}: needs each axis at most once, got {axes}")
    return found


def as_shape(shape: ShapeLike, operation: str, itemsize: int = 1) -> Shape:
    found = integers(shape, operation, "a shape")
    if min(found, default=0) < 0:
        raise ValueError(f"{operation}: needs extents of 0 or more, got shape {found}")
    if len(found) > MAX_RANK:
        raise ValueError(f"{operation}: needs at most {MAX_RANK} axes, got {len(found)}")
    if math.prod(filter(None, found)) * itemsize > sys.maxsize:
        raise ValueError(f"{operation}: shape {found} has more bytes than can be addressed")
    return found


def broadcast(shapes: Sequence[Shape], operation: str) -> Shape:
    """Return the shape that all of `shapes` broadcast to."""
    rank = max(map(len, shapes), default=0)
    found = []
    for axis in range(-rank, 0):
        extents = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(extents) > 1:
            shown = " and ".join(map(str, shapes))
            raise ValueError(f"{operation}: needs shapes that broadcast together, got {shown}")
        found.append(extents.pop() if extents else 1)
    return as_shape(found, operation)


def as_order(order: str, allowed: str, operation: str) -> Any:
    """Return a memory order's letter in upper case."""
    if not (isinstance(order, str) and len(order) == 1 and order.upper() in allowed):
        raise ValueError(f"{operation}: order must be one of {', '.join(allowed)}, got {order!r}")
    return order.upper()
