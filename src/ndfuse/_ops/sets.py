"""Distinct elements, in ascending order, and membership. Arrays count as flat."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndfuse._basics.dtypes import Data, int64, uint64
from ndfuse._core.apply import at_once, defers, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import form_of_array
from ndfuse._core.tape import is_recorded
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.casting import astype, copy
from ndfuse._ops.joining import unstack
from ndfuse._ops.logic import logical_not, logical_or
from ndfuse._ops.searching import comparable
from ndfuse._ops.shaping import ravel
from ndfuse._ops.sorting import sorted_data, sorting_positions
from ndfuse._ops.taking import take

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Up to this many members, one fused pass that compares with each beats NumPy's table.
COMPARED_MEMBERS = 32


class UniqueAllResult(NamedTuple):
    values: NDArray
    indices: NDArray
    inverse_indices: NDArray
    counts: NDArray


class UniqueCountsResult(NamedTuple):
    values: NDArray
    counts: NDArray


class UniqueInverseResult(NamedTuple):
    values: NDArray
    inverse_indices: NDArray


def _distinct(data: Data, index: bool, inverse: bool, counts: bool) -> list[Data]:
    flat = data.reshape(-1)
    if index or inverse:
        order = sorting_positions(flat, 0, False)
        ordered = flat.take(order)
    else:
        ordered = sorted_data(flat, 0, False)
    is_first = np.ones(flat.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], is_first[1:])
    starts = is_first.nonzero()[0]
    found = [ordered.take(starts)]
    if index:
        found.append(order.take(starts))
    if inverse:
        groups = np.empty(flat.size, int64)
        groups[order] = is_first.cumsum() - 1
        found.append(groups.reshape(data.shape))
    if counts:
        sizes = np.empty_like(starts)
        sizes[:-1], sizes[-1:] = starts[1:], flat.size
        found.append(np.subtract(sizes, starts, sizes))
    return found


def _unique(x: Operand, index: bool, inverse: bool, counts: bool) -> tuple[NDArray, ...]:
    x = as_array(x, "unique")
    if not is_recorded(x):
        return from_data("unique", _distinct, x, index, inverse, counts)
    _, firsts, *rest = from_data("unique", _distinct, x, True, inverse, counts, derivative=CONSTANT)
    return take(x, firsts), *(firsts,) * index, *rest


def unique_values(x: Operand, /) -> NDArray:
    """Return the distinct elements. No NaN equals another.

    >>> nd.unique_values([3, 1, 3]).tolist()
    [1, 3]
    """
    return _unique(x, False, False, False)[0]


def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """Return the distinct elements, and how often each occurs.

    >>> nd.unique_counts([3, 1, 3]).counts.tolist()
    [1, 2]
    """
    return UniqueCountsResult(*_unique(x, False, False, True))


def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """Return the distinct elements, and the indices into them that give `x`.

    >>> nd.unique_inverse([3, 1, 3]).inverse_indices.tolist()
    [1, 0, 1]
    """
    return UniqueInverseResult(*_unique(x, False, True, False))


def unique_all(x: Operand, /) -> UniqueAllResult:
    """Return the distinct elements, where each first occurs, the inverse indices and the counts.

    >>> nd.unique_all([3, 1, 3]).indices.tolist()
    [1, 0]
    """
    return UniqueAllResult(*_unique(x, True, True, True))


def _contained(data: Data, members: Data, invert: bool) -> Data:
    return np.isin(data, members, invert=invert)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> NDArray:
    """Return whether each element of `x1` is among those of `x2`, or with `invert` is not.

    >>> nd.isin([1, 2, 3], [3, 1]).tolist()
    [True, False, True]
    """
    x, members = as_array(x1, "isin"), as_array(x2, "isin")
    if type(x2) is float and x.dtype.kind not in "biu":
        members = astype(members, x.dtype)
    x, members = comparable(x), comparable(members)
    is_few = 0 < members.size <= COMPARED_MEMBERS and uint64 not in (x.dtype, members.dtype)
    if not (is_few and x.ndim and defers(form_of_array(x), x, members)):
        return at_once("isin", _contained, x, members, bool(invert))
    found = reduce(logical_or, (x == member for member in unstack(ravel(members))))
    return copy(logical_not(found) if invert else found, "C")
