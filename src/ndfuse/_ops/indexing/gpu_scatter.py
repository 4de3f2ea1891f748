"""Updates at positions that are data, on a GPU. Each takes the CuPy module, and CuPy's arrays.

CuPy lets any of a position's repeats win, and adds them in any order. Here positions are sorted
first, so that no call to it has one twice, and the result has the same bits every time.
"""

from collections.abc import Sequence
from typing import Any

from ndfuse._basics.dtypes import complex128, float64, int64

# Each repeat of a position takes a round of launches. Past this many, main memory is quicker.
MOST_ROUNDS = 64


def _ranked(cupy: Any, places: Any) -> tuple[Any, Any, Any]:
    """Return the stable order of places, and in it how many equals precede and follow each."""
    order = cupy.argsort(places)
    ordered, numbers = places[order], cupy.arange(len(places))
    before = numbers - cupy.searchsorted(ordered, ordered, "left")
    return order, before, cupy.searchsorted(ordered, ordered, "right") - numbers - 1


def update(cupy: Any, data: Any, indices: Sequence[Any], values: Any, ufunc: Any = None) -> Any:
    """Store `values[n]` at the nth of the indices into the first axes, or combine it, in order.

    An index that is out of range gives `NotImplemented`, so that NumPy can word the error.
    """
    key, places = [], 0
    for index, extent in zip(indices, data.shape, strict=False):
        if not -extent <= index.min().item() <= index.max().item() < extent:
            return NotImplemented
        key.append(index.astype(int64).ravel() % extent)
        places = key[-1] + places * extent
    order, before, after = _ranked(cupy, places)
    if (rounds := before.max().item() + 1 if ufunc else 1) > MOST_ROUNDS:
        return NotImplemented
    for turn in range(rounds):
        chosen = order[before == turn if ufunc else after == 0]
        at, new = tuple(index[chosen] for index in key), values[chosen]
        data[at] = getattr(cupy, ufunc.__name__)(data[at], new) if ufunc else new
    return None


def add_totals(cupy: Any, data: Any, rows: Any, values: Any) -> None:
    """Add values to rows that are in range. Repeats are added pairwise, in double precision."""
    rows = rows.astype(int64).ravel() % len(data)
    order, before, after = _ranked(cupy, rows)
    wide = complex128 if values.dtype.kind == "c" else float64
    totals = values.reshape(len(rows), *data.shape[1:])[order].astype(wide)
    for level in range(before.max().item().bit_length()):
        (firsts,) = cupy.nonzero((before % (2 << level) == 0) & (after >= 1 << level))
        totals[firsts] = totals[firsts] + totals[firsts + (1 << level)]
    at = rows[order[before == 0]]
    data[at] = data[at] + totals[before == 0].astype(data.dtype)
