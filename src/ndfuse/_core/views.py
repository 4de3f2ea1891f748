"""Taking views. NumPy lays each one out, on the data or a ghost of it, so aliasing is NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import GHOST_ADDRESS, address_of, strided
from ndfuse._basics.watch import is_tracing
from ndfuse._core.apply import named
from ndfuse._core.handle import (
    LOOSE,
    UNMEASURED,
    Window,
    current,
    data_of,
    storage_of,
    viewing,
    window_of,
)

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# A named tuple's own constructor takes three times as long.
_tuple = tuple.__new__


def view(
    name: str, x: NDArray, arrange: Callable[[Data, Any], Data], how: Any, lazily: bool = False
) -> NDArray:
    """Return the view that `arrange(data, how)` makes. It must not look at any element.

    A small view of a large array evaluates it, unless it is taken `lazily`, to join deferred work.
    """
    data, storage = x._data, x._storage
    try:
        if data is not None and (storage.is_plain or not storage.closed):
            data = arrange(data, how)
            if storage is LOOSE:
                storage = storage_of(x)
            if data.size < tuning.DEFER_FROM:
                return viewing(storage, UNMEASURED, data)
        value = storage.value or current(storage)
        whole = value.step.form
        if (
            x._window is None
            and type(value.data) is np.ndarray
            and not (lazily or settings.is_watched)
        ):
            data = arrange(value.data, how)
            if data.size < settings.chain_from <= settings.direct_below <= whole.size:
                return viewing(storage, UNMEASURED, data)
        window = x._window and window_of(x)
        form, offset, is_writable = window or (whole, 0, True)
        ghost = arrange(form.ghost, how)
    except (TypeError, ValueError, IndexError) as error:
        raise named(error, name) from None
    form = strided(form.dtype, ghost.shape, ghost.strides)
    if whole.is_on_gpu:
        form = form.on(whole.device)
    offset += address_of(ghost) - GHOST_ADDRESS
    is_writable = is_writable and ghost.flags.writeable
    if form is whole and not offset and is_writable:
        result = viewing(storage, None, None)
        result._is_view = True
        return result
    result = viewing(storage, _tuple(Window, (form, offset, is_writable)), None)
    if (
        form.size < settings.chain_from
        and settings.direct_below <= whole.size
        and not (lazily or whole.is_on_gpu or is_tracing())
    ):
        data_of(result)
    return result
