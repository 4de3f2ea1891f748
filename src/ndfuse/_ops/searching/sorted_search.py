"""Finding where values belong in a sorted array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native import searches
from ndfuse._basics.dtypes import Data, float32, int64, is_bfloat16
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.library import twin_of
from ndfuse._ops.data_types.casting import astype

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def comparable(x: NDArray) -> NDArray:
    """Return `x` in a dtype that NumPy orders correctly. NumPy misplaces bfloat16's NaNs."""
    return astype(x, float32) if is_bfloat16(x.dtype) else x


def _search(ordered: Data, values: Data, side: Any, sorter: Data | None) -> Any:
    if values.ndim and searches.suits(ordered, values):
        # NumPy checks only the entries of a sorter that it reads. Use the fast path only if all are
        # valid.
        is_sound = sorter is not None and sorter.shape == ordered.shape and sorter.dtype.kind == "i"
        if sorter is not None and is_sound and 0 <= sorter.min() <= sorter.max() < len(ordered):
            ordered, sorter = ordered.take(sorter), None
        if sorter is None and (found := searches.looked_up(ordered, values, side)) is not None:
            return found
    return ordered.searchsorted(values, side, sorter)


@twin_of(_search)
def _search_on_gpu(cupy: Any, ordered: Any, values: Any, side: Any, sorter: Any) -> Any:
    dtype = np.result_type(ordered.dtype, values.dtype)
    # NumPy orders complex NaNs by their other part, and CuPy's search takes them all as equal.
    if sorter is not None or dtype.kind == "c":
        return NotImplemented
    ordered, values = ordered.astype(dtype, copy=False), values.astype(dtype, copy=False)
    return cupy.searchsorted(ordered, values, side)


@quick(np.ndarray.searchsorted, 2)
def searchsorted(
    x1: Operand, /, v: Operand, side: str = "left", sorter: Operand | None = None
) -> NDArray:
    """Return the insertion index of each of `v` in the sorted vector `x1`, on `side` of any ties.

    `sorter` gives the positions that sort `x1`, if it is not sorted itself.

    >>> nd.searchsorted([10, 20, 30], [20, 25]).tolist()
    [1, 2]
    """
    ordered, values = as_array(x1, "searchsorted"), as_array(v, "searchsorted")
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: needs a vector to search, got shape {ordered.shape}")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', got {side!r}")
    if sorter is not None:
        sorter = as_array(sorter, "searchsorted")
        sorter = astype(sorter, int64, copy=False) if sorter.dtype.kind == "u" else sorter
    return at_once("searchsorted", _search, comparable(ordered), comparable(values), side, sorter)
