"""Unique elements, in ascending order, and set membership. Arrays are flattened."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from ndfuse import pickling
from ndfuse._backends.cpu.native import counting, indexed, searches
from ndfuse._backends.cpu.native.launch import declining, is_real
from ndfuse._backends.cpu.native.masked import selected, true_places
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, int64, is_bfloat16, uint64
from ndfuse._basics.sizes import is_large
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import layout_of_array
from ndfuse._core.policy import defers
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant, is_recorded
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.data_types.casting import astype, copy
from ndfuse._ops.elementwise.logic import logical_not, logical_or
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.indexing.scatter import scatter
from ndfuse._ops.manipulation.joining import unstack
from ndfuse._ops.manipulation.shaping import ravel
from ndfuse._ops.searching.sorted_search import comparable
from ndfuse._ops.sorting.sorting import sorted_data, sorting_positions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# Up to this many members, one fused pass that compares with each is faster than NumPy's lookup
# table.
COMPARED_MEMBERS = 32


@pickling.register
class UniqueAllResult(NamedTuple):
    values: NDArray
    indices: NDArray
    inverse_indices: NDArray
    counts: NDArray


@pickling.register
class UniqueCountsResult(NamedTuple):
    values: NDArray
    counts: NDArray


@pickling.register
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
    """Return the results of `np.unique` as a list. With `equal_nan`, `data` must not be complex."""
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
    # Mixed with uint64, the common dtype would round integers that NumPy compares exactly.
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
def isin(
    x1: Operand,
    x2: Operand,
    /,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> NDArray:
    """Return whether each element of `x1` is among those of `x2`, or with `invert` is not.

    NumPy's hints `assume_unique` and `kind` make no difference: the method suits the data.

    >>> nd.isin([1, 2, 3], [3, 1]).tolist()
    [True, False, True]
    """
    x, members = as_array(x1, "isin"), as_array(x2, "isin")
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: kind must be None, 'sort' or 'table', got {kind!r}")
    if kind == "table" and not {x.dtype.kind, members.dtype.kind} <= set("biu"):
        raise ValueError(f"isin: kind='table' needs integers, got {x.dtype} and {members.dtype}")
    if type(x2) is float and x.dtype.kind not in "biu":
        members = astype(members, x.dtype)
    x, members = comparable(x), comparable(members)
    is_few = 0 < members.size <= COMPARED_MEMBERS and uint64 not in (x.dtype, members.dtype)
    if not (is_few and x.ndim and defers(layout_of_array(x), x, members)):
        return at_once("isin", contained, x, members, bool(invert))
    found = reduce(logical_or, (x == member for member in unstack(ravel(members))))
    return copy(logical_not(found) if invert else found, "C")


def _values(data: Data) -> Data:
    return distinct(data, False, False, False, True)[0]


def _common(a: Data, b: Data) -> Data:
    both = sorted_data(np.concatenate([_values(a), _values(b)]), 0, False)
    return selected(both[:-1], both[1:] == both[:-1])


def _either(a: Data, b: Data) -> Data:
    return _values(np.concatenate([a, b], None))


def _only_first(a: Data, b: Data) -> Data:
    values = _values(a)
    return selected(values, contained(values, b, True))


def _just_one(a: Data, b: Data) -> Data:
    both = sorted_data(np.concatenate([_values(a), _values(b)]), 0, False)
    is_new = np.concatenate([[True], both[1:] != both[:-1], [True]])
    return selected(both, is_new[1:] & is_new[:-1])


_BY_SORTING: dict[Any, Callable[[Data, Data], Data]] = {
    np.intersect1d: _common,
    np.union1d: _either,
    np.setdiff1d: _only_first,
    np.setxor1d: _just_one,
}


def _of_sets(function: Callable[..., Any], x1: Operand, x2: Operand, *options: bool) -> Any:
    name = function.__name__

    def listed(*data: Data) -> Any:
        is_plain = not any(options) and all(is_real(x.dtype) and x.size for x in data)
        if is_plain and is_large(data[0].size + data[1].size):
            return [_BY_SORTING[function](*data)]
        found = function(*data, *options)
        return found if isinstance(found, tuple) else [found]

    results = from_data(name, listed, as_array(x1, name), as_array(x2, name))
    return results if len(results) > 1 else results[0]


@composite
def intersect1d(
    x1: Operand, x2: Operand, /, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """Return the sorted distinct elements of both, and optionally their first indices in each.

    >>> nd.intersect1d([3, 1, 2], [2, 3, 4]).tolist()
    [2, 3]
    """
    return _of_sets(np.intersect1d, x1, x2, assume_unique, return_indices)


@composite
def union1d(x1: Operand, x2: Operand, /) -> NDArray:
    """Return the distinct elements of either, in order.

    >>> nd.union1d([3, 1], [2, 3]).tolist()
    [1, 2, 3]
    """
    return _of_sets(np.union1d, x1, x2)  # type: ignore[no-any-return]


@composite
def setdiff1d(x1: Operand, x2: Operand, /, assume_unique: bool = False) -> NDArray:
    """Return the distinct elements of `x1` that `x2` lacks.

    >>> nd.setdiff1d([3, 1, 2], [2]).tolist()
    [1, 3]
    """
    return _of_sets(np.setdiff1d, x1, x2, assume_unique)  # type: ignore[no-any-return]


@composite
def setxor1d(x1: Operand, x2: Operand, /, assume_unique: bool = False) -> NDArray:
    """Return the distinct elements that are in just one of the two, in order.

    >>> nd.setxor1d([3, 1], [2, 3]).tolist()
    [1, 2]
    """
    return _of_sets(np.setxor1d, x1, x2, assume_unique)  # type: ignore[no-any-return]


@overload
def unique(x: Operand, /, *, axis: int | None = None, equal_nan: bool = True) -> NDArray: ...
@overload
def unique(
    x: Operand,
    /,
    return_index: bool = ...,
    return_inverse: bool = ...,
    return_counts: bool = ...,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any: ...
@quick(np.unique, 1)
def unique(
    x: Operand,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Return the distinct elements in order, or the distinct slices along `axis`.

    With any `return_` option the result is a tuple, which adds the index of each first occurrence,
    the inverse indices that rebuild `x`, or the counts.

    >>> [part.tolist() for part in nd.unique([3, 1, 3], return_counts=True)]
    [[1, 3], [1, 2]]
    """
    x, wanted = as_array(x, "unique"), (return_index, return_inverse, return_counts)
    axis = None if axis is None else one_axis(axis, x.ndim, "unique")
    if is_recorded(x):
        found = unique(constant(x), True, return_inverse, return_counts, axis, equal_nan=equal_nan)
        values = take(x, found[1], axis)
        return (values, *found[2 - bool(return_index) :]) if any(wanted) else values
    if axis is None and x.dtype.kind != "c" and x.ndim:
        values, *rest = from_data("unique", distinct, comparable(x), *wanted, equal_nan)
    else:
        # Always ask for the counts, so that NumPy always returns a tuple.
        find = partial(np.unique, axis=axis, equal_nan=equal_nan)
        values, *rest = from_data("unique", find, comparable(x), *wanted[:2], True)
        rest = rest if return_counts else rest[:-1]
    values = astype(values, x.dtype) if is_bfloat16(x.dtype) else values
    return (values, *rest) if any(wanted) else values
