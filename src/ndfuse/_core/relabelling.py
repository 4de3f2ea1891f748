"""Changing an array's shape or writability in place, as NumPy allows. Its memory stays as it is.

Only the one array changes: it becomes another window on its storage. Its views, its exports,
pending work and tapes have windows of their own. A compiled region that has captured the array
does not, so each change is counted, on the storage and in all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ndfuse._basics.errors import TracingError
from ndfuse._basics.watch import is_tracing
from ndfuse._core.contents import small_data
from ndfuse._core.handle import (
    Window,
    check_open,
    is_number,
    is_view,
    is_writable,
    layout_of_array,
    storage_of,
    window_of,
)
from ndfuse._core.storage import Storage, layout_of_storage

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _place(x: NDArray) -> Window:
    return window_of(x) or Window(layout_of_array(x), 0, is_writable(x))


def _move(x: NDArray, window: Window) -> None:
    if is_tracing():
        raise TracingError("changes the shape or the flags of an array")
    storage, was_view = storage_of(x), is_view(x)
    # Only an array that is the whole of its storage can take a new value with no copy.
    found = None if window == Window(layout_of_storage(storage), 0) else window
    # No call comes between these assignments, so no other thread or signal handler does either.
    x._seen, x._is_view, x._window, x._data = None, was_view, found, None
    storage.relabellings = Storage.all_relabellings = Storage.all_relabellings + 1
    small_data(x)


def take_shape_of(x: NDArray, view: NDArray) -> None:
    """Give `x` the layout of a view of all of its elements."""
    if (window := _place(view)).layout is not layout_of_array(x):
        _move(x, window)


def set_writable(x: NDArray, wanted: bool) -> None:
    """Forbid writes through `x` and its later views, or undo that.

    What was read-only from the start stays so: a broadcast, a mapped file and a sparse array's
    indices all rely on it.
    """
    check_open(x)
    if is_number(x):
        raise ValueError("flags: needs an array to set them on, got a number; use nd.array(x)")
    if wanted == is_writable(x):
        return
    if wanted and not hasattr(x, "_was_writable"):
        raise ValueError(
            "flags: needs an array that was made read-only by its own flag, got one that has "
            "always been; write to its copy()"
        )
    _move(x, _place(x)._replace(is_writable=wanted))
    x._was_writable = True
