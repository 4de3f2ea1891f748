"""Sorting by several keys."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native.indexed import picked
from ndfuse._basics.dtypes import Data
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.searching.sorted_search import comparable
from ndfuse._ops.sorting.sorting import STABLE_ARGSORT_UP_TO, sorting_positions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _by_keys(axis: int, *keys: Data) -> Any:
    """Sort stably by each key in turn. NumPy does the same, but with a slower sort."""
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
