"""Splitting an index. NumPy interprets it; this module only finds the arrays in it.

A key is split into a *pattern*, a tuple with `ARRAY` in each array's place, and those arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.dtypes import int64
from ndfuse._core import handle
from ndfuse._core.convert import BASIC, INTEGERS, as_numpy, copied
from ndfuse._core.handle import is_number
from ndfuse._ops.indexing.ndindex import NDIndex

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

ARRAY: Any = object()


def _refusal(name: str, got: str) -> IndexError:
    return IndexError(
        f"{name}: needs integers, slices, ..., None, or integer or boolean arrays, got {got}"
    )


def _converted(item: Any, name: str) -> Any:
    """Return an item that is neither basic nor an array as an integer or an array."""
    if hasattr(item, "__index__") and not isinstance(item, bool | np.ndarray | np.bool_):
        return (
            operator.index(item)
            if not getattr(item, "ndim", 0)
            else _converted(np.asarray(item), name)
        )
    try:
        data = as_numpy(item, None, name)
    except TypeError:
        raise _refusal(name, f"{item!r:.80}") from None
    return copied(data if data.size or isinstance(item, np.ndarray) else data.astype(int64))


def split(key: Any, rank: int, name: str) -> tuple[tuple[Any, ...], list[NDArray]]:
    """Return a key's pattern and arrays.

    An integer scalar returned by an operation counts as an integer, as NumPy's scalars do. It is
    evaluated only if the result is then a view.
    """
    if type(key) is NDIndex:
        key = key.key
    pattern, arrays = [], []
    are_numbers = True
    for item in key if isinstance(key, tuple) else (key,):
        if type(item) is not handle.Array and type(item) not in BASIC:
            item = _converted(item, name)
        if type(item) is handle.Array:
            kind = item.dtype.kind
            if kind not in "iub":
                raise _refusal(name, f"dtype {item.dtype}")
            are_numbers = are_numbers and kind != "b" and is_number(item)
            arrays.append(item)
            item = ARRAY
        pattern.append(item)
    if are_numbers and not (
        len(pattern) == rank and all(item is ARRAY or type(item) in INTEGERS for item in pattern)
    ):
        return joined(pattern, [int(number) for number in arrays]), []
    return tuple(pattern), arrays


def joined(pattern: Sequence[Any], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """Return the key that has `arrays` in their places."""
    remaining = iter(arrays)
    return tuple([next(remaining) if item is ARRAY else item for item in pattern])
