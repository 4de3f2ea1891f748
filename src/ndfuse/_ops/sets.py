"""Distinct elements, in ascending order, and membership. Arrays count as flat."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndfuse._basics.dtypes import Data, int64, uint64
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import form_of_array
from ndfuse._core.policy import defers, is_large
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.casting import astype, copy
from ndfuse._ops.joining import unstack
from ndfuse._ops.logic import logical_not, logical_or
from ndfuse._ops.native import counting, indexed, searches
from ndfuse._ops.native.launch import declining
from ndfuse._ops.native.masked import selected, true_places
from ndfuse._ops.scatter import scatter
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


@declining
def _distinct_by_counting(
    data: Data, index: bool, inverse: bool, counts: bool
) -> list[Data] | None:
    flat = data.ravel()
    if not (span := counting.narrow_range(flat, 1)):
        return None
    lowest, bins = span
    tallies = counting.tally(flat, lowest, bins)
    (present,) = true_places(tallies > 0)
    found = [(present + lowest).astype(flat.dtype)]
    if index or inverse:
        places = np.subtract(flat, lowest, dtype=int64, casting="unsafe") if lowest else flat
    if index:
        firsts = np.empty(bins, int64)
        scatter(firsts, places[::-1], np.arange(flat.size - 1, -1, -1), "assign", 0)
        found.append(firsts.take(present))
    if inverse:
        found.append(indexed.picked((tallies > 0).cumsum() - 1, places).reshape(data.shape))
    return [*found, tallies.take(present)] if counts else found


def distinct(data: Data, index: bool, inverse: bool, counts: bool, equal_nan: bool) -> list[Data]:
    """Return what `np.unique` does, as a list. With `equal_nan`, the data is not complex."""
    if is_large(data.size) and (found := _distinct_by_counting(data, index, inverse, counts)):
        return found
    flat = data.reshape(-1)
    if index or inverse:
        order = sorting_positions(flat, 0, False)
        ordered = indexed.picked(flat, order)
    else:
        ordered = sorted_data(flat, 0, False)
    is_first = np.ones(flat.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], is_first[1:])
    if equal_nan and flat.size and ordered[-1] != ordered[-1]:
        is_first[ordered.searchsorted(ordered[-1]) + 1 :] = False
    found = [selected(ordered, is_first)]
    if index:
        found.append(selected(order, is_first))
    if inverse:
        groups = np.empty(flat.size, int64)
        scatter(groups, order, counting.running_totals(is_first) - 1, "assign", 0)
        found.append(groups.reshape(data.shape))
    if counts:
        (starts,) = true_places(is_first)
        sizes = np.empty_like(starts)
        sizes[:-1], sizes[-1:] = starts[1:], flat.size
        found.append(np.subtract(sizes, starts, sizes))
    return found


def _unique(x: Operand, index: bool, inverse: bool, counts: bool) -> tuple[NDArray, ...]:
    x = as_array(x, "unique")
    if not is_recorded(x):
        return from_data("unique", distinct, x, index, inverse, counts, False)
    _, firsts, *rest = from_data(
        "unique", distinct, x, True, inverse, counts, False, derivative=CONSTANT
    )
    return take(x, firsts), *(firsts,) * index, *rest


@composite
def unique_values(x: Operand, /) -> NDArray:
    """Return the distinct elements. No NaN equals another.

    >>> nd.unique_values([3, 1, 3]).tolist()
    [1, 3]
    """
    return _unique(x, False, False, False)[0]


@composite
def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """Return the distinct elements, and how often each occurs.

    >>> nd.unique_counts([3, 1, 3]).counts.tolist()
    [1, 2]
    """
    return UniqueCountsResult(*_unique(x, False, False, True))


@composite
def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """Return the distinct elements, and the indices into them that give `x`.

    >>> nd.unique_inverse([3, 1, 3]).inverse_indices.tolist()
    [1, 0, 1]
    """
    return UniqueInverseResult(*_unique(x, False, True, False))


@composite
def unique_all(x: Operand, /) -> UniqueAllResult:
    """Return the distinct elements, where each first occurs, the inverse indices and the counts.

    >>> nd.unique_all([3, 1, 3]).indices.tolist()
    [1, 0]
    """
    return UniqueAllResult(*_unique(x, True, True, True))


def contained(data: Data, members: Data, invert: bool) -> Data:
    # With uint64, the dtype in common would round integers that NumPy compares exactly.
    is_exact = (data.dtype == uint64) == (members.dtype == uint64)
    if data.ndim and is_exact and searches.suits(members, data):
        ordered = sorted_data(members.ravel(), 0, False)
        is_whole = np.result_type(data, members).kind in "iu" and ordered.dtype != uint64
        if is_whole and int(ordered[-1]) - int(ordered[0]) <= 2 * (data.size + members.size):
            found = searches.marked(ordered, data)
        else:
            found = searches.looked_up(ordered, data, "member")
        if found is not None:
            return np.logical_not(found, found) if invert else found
    return np.isin(data, members, invert=invert)


@composite
def isin(x1: Operand, x2: Operand, /, assume_unique: bool = False, invert: bool = False) -> NDArray:
    """Return whether each element of `x1` is among those of `x2`, or with `invert` is not.

    NumPy's hint `assume_unique` makes no difference.

    >>> nd.isin([1, 2, 3], [3, 1]).tolist()
    [True, False, True]
    """
    x, members = as_array(x1, "isin"), as_array(x2, "isin")
    if type(x2) is float and x.dtype.kind not in "biu":
        members = astype(members, x.dtype)
    x, members = comparable(x), comparable(members)
    is_few = 0 < members.size <= COMPARED_MEMBERS and uint64 not in (x.dtype, members.dtype)
    if not (is_few and x.ndim and defers(form_of_array(x), x, members)):
        return at_once("isin", contained, x, members, bool(invert))
    found = reduce(logical_or, (x == member for member in unstack(ravel(members))))
    return copy(logical_not(found) if invert else found, "C")
