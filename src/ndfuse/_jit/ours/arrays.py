"""Taking an `NDArray` into a native region, and making one of a result."""

from typing import Any

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._core.contents import memory_of
from ndfuse._core.handle import (
    adopt,
    as_number,
    is_number,
    is_on_gpu,
    is_plain,
    is_writable,
    measured,
    storage_of,
    viewing,
)
from ndfuse._core.ownership import disowned
from ndfuse._core.storage import memory
from ndfuse._core.tape import has_gradient, is_recorded
from ndfuse._core.write import borrowed

__all__ = ["adopt", "is_recorded", "lent", "number", "view_of"]


def lent(x: NDArray) -> tuple[Any, Any] | None:
    """Return the data of an ordinary `NDArray`, and the loan that lets a region write to it."""
    if not is_plain(x) or has_gradient(x) or is_on_gpu(x) or is_recorded(x):
        return None
    if is_number(x):
        return memory_of(x)[()], None
    return borrowed(x, "jit") if is_writable(x) else (memory_of(x), None)


def number(value: Any) -> NDArray:
    """No workspace may close this array, since it may stand for one that was made outside."""
    return disowned(as_number(adopt(value)))


def view_of(array: NDArray, part: Data) -> NDArray:
    """Return the view that a part of an array's data stands for."""
    storage = storage_of(array)
    return viewing(storage, measured(part, memory(storage)))
