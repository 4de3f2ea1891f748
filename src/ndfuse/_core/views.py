"""Taking views. NumPy computes each layout, on the data or a dummy, so aliasing matches NumPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.layout import DUMMY_ADDRESS, Layout, address_of, strided
from ndfuse._basics.sizes import is_large
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.calls import named
from ndfuse._core.contents import data_of
from ndfuse._core.handle import (
    LOOSE,
    UNMEASURED,
    Window,
    as_number,
    check_open,
    is_number,
    is_writable,
    layout_of_array,
    measured,
    new,
    new_tuple,
    storage_of,
    viewing,
    window_of,
)
from ndfuse._core.irregular import is_allowed, is_odd_cut
from ndfuse._core.storage import Storage, layout_of_storage, memory

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


# Slices are not hashable, so the cache key is `slice.indices` for an axis of this length.
_FAR = 1 << 62


def view(
    name: str, x: NDArray, arrange: Callable[[Data, Any], Data], how: Any, lazily: bool = False
) -> NDArray:
    """Return the view that `arrange(data, how)` makes. It must not look at any element.

    A small view of a large array evaluates it, unless it is taken `lazily`, to join deferred work.
    """
    storage = x._storage
    if storage is LOOSE:
        storage = storage_of(x)
    elif not storage.is_plain:
        check_open(x)
    data = x._data
    if data is None and x._window is None and not (lazily or settings.is_watched):
        data = storage.data
    try:
        if type(data) is np.ndarray:
            part = arrange(data, how)
            if part.size < settings.direct_below and storage.is_plain:
                result = new(handle.Array)
                result._chain = 0
                result._data, result._storage, result._window = part, storage, UNMEASURED
            else:
                result = of_memory(x, part)
            return result if data.ndim else _like_scalar(name, x, result, arrange, how)
        whole = layout_of_storage(storage)
        layout, offset, may_write = x._window or (whole, 0, storage.data is None or is_writable(x))
        dummy = arrange(layout.dummy, how)
    except (TypeError, ValueError, IndexError) as error:
        raise named(error, name) from None
    found = strided(layout.dtype, dummy.shape, dummy.strides)
    if whole.is_on_gpu:
        found = found.on(whole.device)
    offset += address_of(dummy) - DUMMY_ADDRESS
    window = new_tuple(Window, (found, offset, may_write and dummy.flags.writeable))
    result = _through(storage, whole, window)
    is_short = found.size < tuning.CHAIN_FROM and not (lazily or whole.is_on_gpu or is_tracing())
    if is_short and is_large(whole.size) and not is_large(found.size):
        data_of(result)
    return result if layout.shape else _like_scalar(name, x, result, arrange, how)


def small_view(x: Any, arrange: Callable[..., Data], *how: Any) -> NDArray | None:
    """Return `arrange(data, *how)` of a small array in C order, or None to take the general way.

    Unlike `view`, this needs no checked arguments, since NumPy's refusal gives None too.
    """
    data = x._data if type(x) is handle.Array else None
    if type(data) is not np.ndarray or not (data.ndim and data.flags.c_contiguous):
        return None
    try:
        part = arrange(data, *how)
    except (TypeError, ValueError, IndexError, OverflowError):
        reraise_if_users()
        return None
    storage = x._storage
    if not storage.is_plain:
        return None
    result = new(handle.Array)
    result._chain = 0
    result._data = part
    result._storage = storage_of(x) if storage is LOOSE else storage
    result._window = UNMEASURED
    return result


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _sliced(layout: Layout, *limits: tuple[int, int, int]) -> tuple[Layout, int, bool]:
    def restored(end: int) -> int:
        return -_FAR if end < 0 else end - _FAR if _FAR // 2 < end < _FAR else end

    dummy = layout.dummy[tuple([slice(restored(a), restored(b), step) for a, b, step in limits])]
    found = strided(layout.dtype, dummy.shape, dummy.strides).on(layout.device)
    return found, address_of(dummy) - DUMMY_ADDRESS, is_odd_cut(found.shape, layout.shape)


def large_slice(x: NDArray, key: Any) -> NDArray | None:
    """Return `x[key]` if the key is all slices and the view needs no data, and otherwise None.

    A stencil takes the same slices at every step, so their layouts are remembered.
    """
    storage, limits = x._storage, []
    whole = storage.layout
    if whole is None or storage.keepsake is not None:
        return None
    layout, offset, may_write = x._window or (whole, 0, True)
    try:
        for item in key if type(key) is tuple else (key,):
            if type(item) is not slice:
                return None
            limits.append(item.indices(_FAR))
        found, start, is_odd = _sliced(layout, *limits)
    except (TypeError, ValueError, IndexError):
        return None
    # Leave two cases to `view`: a small view of evaluated data caches its NumPy view, and a short
    # view of a large array evaluates that array.
    is_short = found.size < tuning.CHAIN_FROM and whole.size >= tuning.DEFER_FROM
    if not found.shape or (
        found.size < tuning.DEFER_FROM and (is_short or storage.data is not None)
    ):
        return None
    result = _through(storage, whole, new_tuple(Window, (found, offset + start, may_write)))
    if is_odd and storage.is_plain and not (whole.is_on_gpu or storage.is_frozen) and is_allowed():
        # An array that has been computed once already is likely to be sliced again and again.
        value = storage.value
        is_due = found.size < tuning.IRREGULAR_SIZE or (value and value.step.is_repeated)
        if storage.data is not None or (is_due and whole.nbytes <= tuning.SLICED_BYTES):
            result._data = data_of(result)
    return result


def _like_scalar(
    name: str, x: NDArray, result: NDArray, arrange: Callable[[Data, Any], Data], how: Any
) -> NDArray:
    """Transposing or squeezing NumPy's scalar gives a scalar. Axes or `[...]` give a new array.

    So a number, which may be a key in a dict, changes only by an assignment to that very object.
    """
    if not is_number(x):
        return result
    if name != "assign" and (result.ndim or how is ...) and is_writable(result):
        return view(name, viewing(storage_of(x.copy()), None), arrange, how)
    return as_number(result, how is not ...)


def of_memory(x: NDArray, part: Data, is_odd: bool = False) -> NDArray:
    """Return the array for a NumPy view of the memory of `x`, which has an open storage."""
    storage = x._storage
    # A cached NumPy view refers to the memory, which stops a large array from being rebound to a
    # new value.
    if is_odd or x._data is not None or (part.size < tuning.DEFER_FROM and not is_large(part.size)):
        return viewing(storage, UNMEASURED, part)
    whole = storage.layout or layout_of_storage(storage)
    return _through(storage, whole, measured(part, memory(storage)))


def _through(storage: Storage, whole: Layout, window: Window) -> NDArray:
    if window.layout is not whole or window.offset or not window.is_writable:
        return viewing(storage, window)
    result = viewing(storage, None)
    result._is_view = True
    return result


def through(x: NDArray, layout: Layout, offset: int = 0) -> NDArray:
    """Return a window on an array that is the whole of a dense storage."""
    storage, data = storage_of(x), None
    if x._data is not None and layout.size and not is_tracing():
        start = offset * layout.dtype.itemsize
        data = np.ndarray(
            layout.shape, layout.dtype, x._data.ravel("K"), start, layout.byte_strides
        )
    return viewing(storage, Window(layout, offset), data)


def part_of(z: NDArray, is_imaginary: bool) -> NDArray:
    """Return a view of the real or the imaginary parts of a complex array."""
    check_open(z)
    storage = storage_of(z)
    if (data := z._data) is not None:
        part = viewing(storage, UNMEASURED, data.imag if is_imaginary else data.real)
    else:
        layout, window = layout_of_array(z), window_of(z)
        strides = tuple([2 * stride for stride in layout.strides])
        parts = strided(np.finfo(layout.dtype).dtype, layout.shape, strides).on(layout.device)
        offset = 2 * (window.offset if window else 0) + is_imaginary
        part = viewing(storage, Window(parts, offset, is_writable(z)))
    return as_number(part, is_number(z))
