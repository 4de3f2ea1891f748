"""Many-keyed orders, and arrays as sets. Each is one call to NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._core.apply import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.searching import comparable


def lexsort(keys: Iterable[Operand], axis: int = -1) -> NDArray:
    """Return the positions that sort by the last key, with ties settled by those before it.

    >>> nd.lexsort(([2, 1, 0], [5, 5, 9])).tolist()
    [1, 0, 2]
    """
    arrays = [comparable(as_array(key, "lexsort")) for key in keys]
    return at_once("lexsort", lambda *data: np.lexsort(data, axis), *arrays)


def _of_sets(function: Callable[..., Any], x1: Operand, x2: Operand, *options: bool) -> Any:
    name = function.__name__

    def listed(*data: Data) -> Any:
        found = function(*data, *options)
        return found if isinstance(found, tuple) else [found]

    results = from_data(name, listed, as_array(x1, name), as_array(x2, name))
    return results if len(results) > 1 else results[0]


def intersect1d(
    x1: Operand, x2: Operand, /, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """Return the distinct elements of both, in order, and on request their first places in each.

    >>> nd.intersect1d([3, 1, 2], [2, 3, 4]).tolist()
    [2, 3]
    """
    return _of_sets(np.intersect1d, x1, x2, assume_unique, return_indices)


def union1d(x1: Operand, x2: Operand, /) -> NDArray:
    """Return the distinct elements of either, in order.

    >>> nd.union1d([3, 1], [2, 3]).tolist()
    [1, 2, 3]
    """
    return _of_sets(np.union1d, x1, x2)  # type: ignore[no-any-return]


def setdiff1d(x1: Operand, x2: Operand, /, assume_unique: bool = False) -> NDArray:
    """Return the distinct elements of `x1` that `x2` lacks.

    >>> nd.setdiff1d([3, 1, 2], [2]).tolist()
    [1, 3]
    """
    return _of_sets(np.setdiff1d, x1, x2, assume_unique)  # type: ignore[no-any-return]


def setxor1d(x1: Operand, x2: Operand, /, assume_unique: bool = False) -> NDArray:
    """Return the distinct elements that are in just one of the two, in order.

    >>> nd.setxor1d([3, 1], [2, 3]).tolist()
    [1, 2]
    """
    return _of_sets(np.setxor1d, x1, x2, assume_unique)  # type: ignore[no-any-return]
