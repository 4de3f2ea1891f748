"""Many-keyed orders, and arrays as sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, is_bfloat16
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.policy import is_large
from ndfuse._core.scope import composite
from ndfuse._core.tape import constant, is_recorded
from ndfuse._ops.casting import astype
from ndfuse._ops.native.indexed import picked
from ndfuse._ops.native.launch import is_real
from ndfuse._ops.native.masked import selected
from ndfuse._ops.searching import comparable
from ndfuse._ops.sets import contained, distinct
from ndfuse._ops.sorting import STABLE_ARGSORT_UP_TO, sorted_data, sorting_positions
from ndfuse._ops.taking import take


def _by_keys(axis: int, *keys: Data) -> Any:
    """Sort stably by each key in turn, which is how NumPy does it, with a slower sort."""
    is_usual = keys and axis in (0, -1) and {key.shape for key in keys} == {(keys[0].size,)}
    if not (is_usual and keys[0].size > STABLE_ARGSORT_UP_TO):
        return np.lexsort(keys, axis)
    order = sorting_positions(keys[0], 0, False)
    for key in keys[1:]:
        order = picked(order, sorting_positions(picked(key, order), 0, False))
    return order


@composite
def lexsort(keys: Iterable[Operand], axis: int = -1) -> NDArray:
    """Return the positions that sort by the last key, with ties settled by those before it.

    >>> nd.lexsort(([2, 1, 0], [5, 5, 9])).tolist()
    [1, 0, 2]
    """
    arrays = [comparable(as_array(key, "lexsort")) for key in keys]
    return at_once("lexsort", _by_keys, axis, *arrays)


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
    """Return the distinct elements of both, in order, and on request their first places in each.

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

    On request it returns a tuple, that adds where each first occurs, the indices that rebuild `x`
    from them, and how often each occurs.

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
        # NumPy gives a tuple only if more than the values is asked for.
        find = partial(np.unique, axis=axis, equal_nan=equal_nan)
        values, *rest = from_data("unique", find, comparable(x), *wanted[:2], True)
        rest = rest if return_counts else rest[:-1]
    values = astype(values, x.dtype) if is_bfloat16(x.dtype) else values
    return (values, *rest) if any(wanted) else values
