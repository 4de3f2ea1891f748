"""Taking views. NumPy lays each one out, on the data or a ghost of it, so aliasing is NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import ghost_offset, strided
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


def view(name: str, x: NDArray, arrange: Callable[[Data, Any], Data], how: Any) -> NDArray:
    """Return the view that `arrange(data, how)` makes. It must not look at any element."""
    data = x._data
    try:
        if data is not None and not x._storage.closed:
            data = arrange(data, how)
            storage = x._storage
            if storage is LOOSE:
                storage = storage_of(x)
            if data.size < tuning.DEFER_FROM:
                return viewing(storage, UNMEASURED, data)
        whole = current(x._storage)
        form, offset, is_writable = window_of(x) or (whole.step.form, 0, True)
        ghost = arrange(form.ghost, how)
    except (TypeError, ValueError, IndexError) as error:
        raise named(error, name) from None
    form = strided(form.dtype, ghost.shape, ghost.strides)
    offset += ghost_offset(ghost)
    is_writable = is_writable and ghost.flags.writeable
    if form is whole.step.form and not offset and is_writable:
        return viewing(x._storage, None, None)
    result = viewing(x._storage, Window(form, offset, is_writable), None)
    # A small piece of a large array is worked on directly, so the array has to be in memory.
    if form.size < settings.direct_below <= whole.step.form.size:
        data_of(result)
    return result
