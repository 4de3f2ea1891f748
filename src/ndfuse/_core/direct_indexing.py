"""Indexing and iteration, with fast paths for small keys, as in `direct.py`.

A Python call costs more than NumPy takes to read an element, so the commonest keys make none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from operator import setitem
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.quiet import error_state, runners
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._core import handle
from ndfuse._core.contents import data_of
from ndfuse._core.convert import BASIC, INTEGERS
from ndfuse._core.direct import REALS, REFUSALS, go_native, next_call, with_native
from ndfuse._core.handle import LOOSE, UNMEASURED, adopt, announce, births, direct, new, storage_of
from ndfuse._core.irregular import is_allowed, is_brief, is_odd_cut
from ndfuse._core.storage import lend
from ndfuse._core.views import large_slice, of_memory
from ndfuse._core.write import write

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

F = TypeVar("F", bound=Callable[..., Any])

# Storing either of these in a float64 array cannot raise a floating-point error.
_FLOATS = (float, np.float64)
_FLOAT64 = np.dtype(np.float64)

# Looking up a global is faster than looking up an attribute of `np`.
_ARRAY, _LONG = np.ndarray, np.int64


def _plain_key(key: Any) -> tuple[Any, ...] | list[Any] | None:
    """Return a key's items with NumPy's data in place of small arrays, or None if there are others.

    They are in a tuple if the key gives a view or an element, and otherwise in a list.
    """
    if type(key) is tuple and BASIC.issuperset(map(type, key)):
        return key
    items, has_arrays = [], False
    for item in key if type(key) is tuple else (key,):
        if type(item) is handle.Array:
            item = item._data if item._storage.is_plain else None
            if type(item) is _ARRAY and item.ndim:
                has_arrays = True
            elif type(item) not in INTEGERS:
                return None
        elif type(item) not in BASIC:
            return None
        items.append(item)
    return items if has_arrays else tuple(items)


def _picks_few(data: Any, items: Sequence[Any]) -> bool:
    """Whether index arrays are sure to select few elements."""
    count = size = data.size
    for item in items:
        if type(item) is _ARRAY:
            count *= item.size
    if count < settings.direct_below:
        return True
    if len(items) == 1 and size and data.ndim and items[0].dtype.kind in "iu":
        # A lone integer index picks whole rows, so this count is exact, however large the array.
        picked = count // len(data)
        return picked < settings.direct_below or (is_small(size) and not is_large(picked))
    for item in items:
        if type(item) is _ARRAY and item.dtype.kind == "b":
            count //= item.size or 1
    return is_small(size) and size > 1 and not is_large(count // min(data.shape))


def _window_data(x: NDArray) -> Any:
    """Return the data of a large view of a plain array in main memory, or else None."""
    storage = x._storage
    is_ready = type(storage.data) is _ARRAY and storage.is_plain and not settings.is_watched
    return data_of(x) if is_ready and x._data is None else None


def reading(general: F) -> F:
    """Wrap `__getitem__` with a fast path for small keys."""

    @wraps(general)
    def getitem(x: NDArray, key: Any, /) -> Any:
        data, storage = x._data, x._storage
        if type(data) is not _ARRAY:
            data = storage.data if x._window is None else None
            if type(data) is not _ARRAY:
                if x._data is None and (large := large_slice(x, key)) is not None:
                    return large
                if (data := _window_data(x)) is None:
                    return general(x, key)
        try:
            if settings.is_watched or not storage.is_plain:
                part = None
            elif (
                type(key) is int
                or type(key) is slice
                or (
                    type(key) is tuple
                    and len(key) == 2
                    and type(key[0]) in BASIC
                    and type(key[1]) in BASIC
                )
            ):
                part = data[key]
            elif type(key) is handle.Array and type(key._data) is _LONG:
                part = data[key._data]
            elif type(plain := _plain_key(key)) is tuple:
                part = data[plain]
            elif plain and _picks_few(data, plain):
                return adopt(data[tuple(plain)])
            else:
                part = None
        except REFUSALS:
            reraise_if_users()
            part = None
        if part is None:
            data = None
            return general(x, key)
        if next_call() == tuning.NATIVE_FROM_CALLS:
            go_native()
        if type(part) is not _ARRAY:
            result = new(handle.Array)
            result._chain = 0
            result._data = part
            result._storage = LOOSE
            result._window = None
            if births:
                announce(result)
        elif not data.ndim:
            return general(x, key)
        elif part.size < settings.direct_below:
            result = new(handle.Array)
            result._chain = 0
            result._data = part
            result._storage = storage_of(x) if storage is LOOSE else storage
            result._window = UNMEASURED
        else:
            storage_of(x)
            is_odd = x._data is None and is_odd_cut(part.shape, data.shape) and is_allowed()
            result = of_memory(x, part, is_odd and storage.keepsake is None)
        return result

    return cast(F, with_native(getitem, "reading"))


def writing(general: F) -> F:
    """Wrap `__setitem__` with a fast path for small writes."""

    @wraps(general)
    def put(x: NDArray, key: Any, value: Any, /) -> None:
        data, storage = x._data, x._storage
        if data is None:
            data = storage.data if x._window is None else _window_data(x)
        if type(data) is _ARRAY and storage.is_plain and not settings.is_watched:
            source: Any = value
            if type(value) is handle.Array:
                source = value._data if value._storage.is_plain else None
            try:
                is_element = type(key) is int and data.ndim == 1
                if type(key) is tuple and len(key) == 2 == data.ndim:
                    is_element = type(key[0]) is type(key[1]) is int
                if not (is_element and type(source) in REALS):
                    data, plain, source = _small_write(data, key, source, value)
                elif (
                    type(source) in _FLOATS and data.dtype is _FLOAT64 and x._storage.value is None
                ):
                    data[key] = source
                    return
                else:
                    plain = key
                if data is not None:
                    run = runners[error_state()]
                    _loan = None if x._storage.value is None else lend(x._storage)
                    run(setitem, data, plain, source)
                    return
            except REFUSALS:
                reraise_if_users()
        data = source = None
        if x._data is None and type(key) is not int and (large := large_slice(x, key)) is not None:
            write(large, value, "assign")
        else:
            general(x, key, value)

    return cast(F, with_native(put, "writing"))


def _small_write(data: Any, key: Any, source: Any, value: Any) -> tuple[Any, Any, Any]:
    """Return the target, key and source of a write, if NumPy would do just what is wanted."""
    declined = None, None, None
    is_array = type(source) is _ARRAY and type(value) is handle.Array
    is_lossless = is_array and (source.dtype.kind != "c" or data.dtype.kind == "c")
    if not (is_lossless or type(source) in REALS):
        return declined
    may_overlap = is_array and (value._storage is not LOOSE or source is data)
    given = key
    if type(key) is handle.Array and key._storage is LOOSE and not may_overlap:
        index = key._data
        if index is not data and data.size * index.size < settings.direct_below:
            return data, index, source
    if type(key) not in BASIC and (key := _plain_key(key)) is None:
        return declined
    if type(key) is list:
        if not _picks_few(data, key):
            return declined
        # NumPy would read an index or a value that overlaps the target while it writes.
        if type(given) is tuple or given._storage is not LOOSE or given._data is data:
            key = [item.copy("K") if type(item) is _ARRAY else item for item in key]
        return data, tuple(key), source.copy("K") if may_overlap else source
    if not is_array and data.size < settings.direct_below:
        return data, key, source
    part = data[key]
    is_quick = part.size < tuning.DEFER_FROM or (
        is_odd_cut(part.shape, data.shape)
        # Each short stride would need a kernel of its own, which would fill no faster.
        and (is_brief(part) if is_array or part.flags.forc else is_allowed())
    )
    if not is_quick or (is_array and source.ndim > part.ndim):
        return declined
    if type(part) is not _ARRAY or not is_array:
        return data, key, source
    # NumPy misses an overlap between vectors whose strides differ.
    return part, ..., source.copy() if may_overlap and part.strides != source.strides else source


def elements(x: NDArray) -> Iterator[NDArray] | None:
    """Return an iterator over a small vector that no gradient tape could later record."""
    data, storage = x._data, x._storage
    if data is None or data.ndim != 1 or settings.is_watched or not storage.is_plain:
        return None
    return map(direct, data) if storage.gradient is None else None
