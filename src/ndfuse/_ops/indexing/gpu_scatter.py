"""Scatter updates on a GPU. Each function takes the CuPy module and CuPy arrays.

With repeated indices, CuPy assigns or adds in an unspecified order. Here the indices are sorted
first, so that no CuPy call sees a repeat and the result is bitwise reproducible.
"""

from collections.abc import Sequence
from typing import Any

from ndfuse._basics.dtypes import complex128, float64, int64

# Each repeat of an index costs one round of kernel launches. Beyond this many, the CPU is faster.
MOST_ROUNDS = 64


def _ranked(cupy: Any, places: Any) -> tuple[Any, Any, Any]:
    """Return the stable argsort of `places`, and how many equal items precede and follow each.

    The counts are in sorted order.
    """
    order = cupy.argsort(places)
    ordered, numbers = places[order], cupy.arange(len(places))
    before = numbers - cupy.searchsorted(ordered, ordered, "left")
    return order, before, cupy.searchsorted(ordered, ordered, "right") - numbers - 1


def update(cupy: Any, data: Any, indices: Sequence[Any], values: Any, ufunc: Any = None) -> Any:
    """Store `values[n]` at the nth index into the leading axes, or combine it by `ufunc`.

    Updates apply in order.

    An out-of-range index gives `NotImplemented`, so that NumPy raises the error.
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
