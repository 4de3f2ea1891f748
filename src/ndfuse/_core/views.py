"""Taking views. NumPy lays each one out, on the data or a ghost of it, so aliasing is NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.form import GHOST_ADDRESS, Form, address_of, strided
from ndfuse._basics.watch import is_tracing
from ndfuse._core.apply import named
from ndfuse._core.handle import (
    LOOSE,
    UNMEASURED,
    Storage,
    Window,
    current,
    data_of,
    measured,
    new_tuple,
    storage_of,
    viewing,
)

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def view(
    name: str, x: NDArray, arrange: Callable[[Data, Any], Data], how: Any, lazily: bool = False
) -> NDArray:
    """Return the view that `arrange(data, how)` makes. It must not look at any element.

    A small view of a large array evaluates it, unless it is taken `lazily`, to join deferred work.
    """
    data = x._data
    if data is None or not x._storage.is_plain:
        if x._storage.closed:
            raise ClosedArrayError(x._storage.closed)
        if data is None and x._window is None and not (lazily or settings.is_watched):
            data = x._storage.value.data  # type: ignore[union-attr]
    try:
        if type(data) is np.ndarray:
            return of_memory(x, arrange(data, how))
        value = x._storage.value
        assert value is not None
        whole = value.form
        form, offset, is_writable = x._window or (whole, 0, True)
        ghost = arrange(form.ghost, how)
    except (TypeError, ValueError, IndexError) as error:
        raise named(error, name) from None
    form = strided(form.dtype, ghost.shape, ghost.strides)
    if whole.is_on_gpu:
        form = form.on(whole.device)
    offset += address_of(ghost) - GHOST_ADDRESS
    window = new_tuple(Window, (form, offset, is_writable and ghost.flags.writeable))
    result = _through(x._storage, whole, window)
    if (
        form.size < settings.chain_from
        and settings.direct_below <= whole.size
        and not (lazily or whole.is_on_gpu or is_tracing())
    ):
        data_of(result)
    return result


def of_memory(x: NDArray, part: Data) -> NDArray:
    """Return the array for a NumPy view of the memory of `x`, whose storage is open."""
    storage = x._storage
    if storage is LOOSE:
        storage = storage_of(x)
    # While a small view holds the memory, a large array cannot take a new value in its place.
    if part.size < tuning.DEFER_FROM and (x._data is not None or part.size < settings.direct_below):
        return viewing(storage, UNMEASURED, part)
    value = storage.value or current(storage)
    return _through(storage, value.form, measured(part, value))


def _through(storage: Storage, whole: Form, window: Window) -> NDArray:
    if window.form is not whole or window.offset or not window.is_writable:
        return viewing(storage, window, None)
    result = viewing(storage, None, None)
    result._is_view = True
    return result
