"""`x.sort()`, which returns a copy where NumPy's sorts in place.

A program ported from NumPy would silently go on with unsorted data. So a call whose result is
discarded gives a warning.
"""

from __future__ import annotations

import sys
import warnings
from opcode import opmap
from types import FrameType
from typing import TYPE_CHECKING

from ndfuse._ops.sorting import sorting

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _drops_result(caller: FrameType) -> bool:
    """Whether the instruction after the call in progress is the one that discards a value."""
    code, place = caller.f_code.co_code, caller.f_lasti + 2
    while code[place] == opmap["CACHE"]:
        place += 2
    return code[place] == opmap["POP_TOP"]


def sort(
    x: NDArray,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> NDArray:
    """Return `nd.sort(x)`. To sort in place, as NumPy's method does, write `x[...] = x.sort()`."""
    result = sorting.sort(x, axis, kind, descending=descending, stable=stable)
    if (caller := sys._getframe().f_back) and _drops_result(caller):
        warnings.warn(
            "sort: returns a sorted copy, which this line drops; write x[...] = x.sort()",
            stacklevel=2,
        )
    return result
