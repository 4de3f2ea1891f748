"""Writing where a mask is true, without undoing what others write elsewhere in the array."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.sizes import is_large
from ndfuse._basics.threads import lock
from ndfuse._core.handle import layout_of_array, storage_of
from ndfuse._core.policy import defers, must_defer
from ndfuse._core.storage import graph_value
from ndfuse._core.tape import is_recorded
from ndfuse._core.write import mutate, write
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def fused_write_where(x: NDArray, mask: NDArray, value: NDArray, name: str) -> bool:
    """Try `x[...] = where(mask, value, x)`, which fuses. Return False if nothing was written.

    That rewrites every element, so it is done only while the lock keeps all other writers out.
    """
    layout, storage = layout_of_array(x), storage_of(x)
    is_needed = must_defer(x, mask, value) or (settings.is_watched and is_recorded(x, value))
    if not (is_needed or (is_large(layout.size) and defers(layout, mask, value))):
        return False
    with lock:
        version = storage.version
        if not is_needed and (layout.repeats or graph_value(storage) is None):
            return False
        chosen = where(mask, astype(value, x.dtype, copy=False), x)
        return write(x, chosen, name, is_fresh=True, version=None if is_needed else version)


def write_where(x: NDArray, mask: NDArray, value: NDArray, name: str) -> None:
    """Do as `np.copyto(x, value, where=mask)` does, for a value whose cast has been checked."""
    if not fused_write_where(x, mask, value, name):
        mutate(name, _copy_where, x, value, mask)


def _copy_where(data: Data, value: Data, mask: Data) -> None:
    np.copyto(data, value, "unsafe", mask)
