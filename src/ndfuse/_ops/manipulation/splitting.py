"""Cutting an array into views along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import integers, one_axis
from ndfuse._core.convert import Operand, as_viewable
from ndfuse._ops.indexing.subscript import getitem

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def sliced(x: NDArray, axis: int, start: int | None, stop: int | None, step: int = 1) -> NDArray:
    """Return the view `start:stop:step` along a non-negative `axis`."""
    return getitem(x, (*(slice(None),) * axis, slice(start, stop, step)))


def _pieces(name: str, x: Operand, where: Any, axis: int, *, is_even: bool) -> list[NDArray]:
    x = as_viewable(x, name)
    axis = one_axis(axis, x.ndim, name)
    extent, numbers = x.shape[axis], integers(where, name, "sections or indices")
    if type(where) is not int and np.ndim(where):
        edges = [0, *numbers, extent]
    else:
        (count,) = numbers
        if count < 1:
            raise ValueError(f"{name}: needs at least 1 section, got {count}")
        size, longer = divmod(extent, count)
        if longer and is_even:
            raise ValueError(f"{name}: needs sections that divide extent {extent}, got {count}")
        edges = [n * size + min(n, longer) for n in range(count + 1)]
    return [sliced(x, axis, start, stop) for start, stop in pairwise(edges)]


def split(
    x: Operand, /, indices_or_sections: int | Sequence[int] | NDArray, axis: int = 0
) -> list[NDArray]:
    """Return views: a number of equal sections of `axis`, or the pieces between some indices.

    >>> [piece.tolist() for piece in nd.split(nd.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    return _pieces("split", x, indices_or_sections, axis, is_even=True)


def array_split(
    x: Operand, /, indices_or_sections: int | Sequence[int] | NDArray, axis: int = 0
) -> list[NDArray]:
    """Like `split`, but the first sections are one longer if they cannot all be equal.

    >>> [piece.tolist() for piece in nd.array_split(nd.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    return _pieces("array_split", x, indices_or_sections, axis, is_even=False)


def hsplit(x: Operand, /, indices_or_sections: int | Sequence[int] | NDArray) -> list[NDArray]:
    """Return `split` of the columns, or of a vector's only axis.

    >>> nd.hsplit(nd.zeros((3, 4)), 2)[0].shape
    (3, 2)
    """
    x = as_viewable(x, "hsplit")
    return _pieces("hsplit", x, indices_or_sections, int(x.ndim > 1), is_even=True)


def vsplit(x: Operand, /, indices_or_sections: int | Sequence[int] | NDArray) -> list[NDArray]:
    """Return `split` of the rows.

    >>> nd.vsplit(nd.zeros((4, 3)), 2)[0].shape
    (2, 3)
    """
    x = as_viewable(x, "vsplit")
    if x.ndim < 2:
        raise ValueError(f"vsplit: needs at least 2 axes, got shape {x.shape}")
    return _pieces("vsplit", x, indices_or_sections, 0, is_even=True)
