"""Irregular arrays: those whose size the program is unlikely to use again, as in `x[a:b]`.

Deferred work is quick only at a size that has been met before. At a new one it takes about as long
as NumPy takes to write `IRREGULAR_BYTES`. So an irregular array keeps its NumPy data as a small one
does, whatever its size, and that much cheap work on it runs at once.

Whether an array is irregular follows from how it was made, and never from what ran before, so a
program's bits do not depend on that. Nothing is irregular to the steps of a composite operation,
which therefore gives equal results for equal arrays.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.layout import Shape
from ndfuse._core.contents import data_of
from ndfuse._core.handle import direct
from ndfuse._core.scope import current_scope

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# The numbers that people choose as sizes.
_ROUND = frozenset((
    *(m << k for m in (1, 3) for k in range(48)),
    *(m * 10**k for m in (*range(1, 10), 25) for k in range(15)),
))  # fmt: skip


def is_allowed() -> bool:
    """Whether the caller is the program itself, and nothing needs its work to be recorded."""
    return settings.mode == "auto" and not settings.is_watched and current_scope.get() is None


def is_odd_cut(part: Shape, whole: Shape) -> bool:
    """Whether a slice has an extent that is not among the few that programs come back to.

    Those are round numbers, and an extent of the whole that is trimmed as a stencil or a moving
    window trims it, or is divided evenly.
    """
    for extent in part:
        if extent <= tuning.STENCIL_TRIM or extent in _ROUND:
            continue
        for full in whole:
            cut = full - extent
            if cut >= 0 and (cut <= tuning.STENCIL_TRIM or cut in _ROUND or cut + 1 in _ROUND):
                break
            if not full % extent or abs(full - 2 * extent) <= tuning.UNROLLED:
                break
        else:
            return True
    return False


def is_irregular(x: NDArray) -> bool:
    return x._data is not None and x._data.size >= tuning.DEFER_FROM


def is_brief(data: Any, chain: int = 0) -> bool:
    """Whether NumPy should make a cheap pass over irregular data, after writing `chain` bytes."""
    is_short = data.size < tuning.IRREGULAR_SIZE and chain <= tuning.IRREGULAR_BYTES
    return is_short and data.size >= tuning.DEFER_FROM and is_allowed()


def as_irregular(result: NDArray) -> NDArray:
    """Return an array for a fresh result whose size depends on the data."""
    is_usual = result._data is None and result._storage.is_plain and not settings.uses_gpu
    if is_usual and result._storage.data is not None and is_brief(result):
        return direct(data_of(result))
    return result
