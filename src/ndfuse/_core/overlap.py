"""Whether storing to a window would disturb the pending work that reads its storage."""

from contextlib import suppress

import numpy as np

from ndfuse._core.handle import Window
from ndfuse._graph.step import Map, View
from ndfuse._graph.value import Value, descendants

_MAX_OVERLAP_WORK = 1000


def _bytes(window: Window) -> tuple[int, int]:
    """Return where a window starts and stops. One on the parts of complex numbers is narrower."""
    (low, high), width = window.layout.span, window.layout.dtype.itemsize
    return (window.offset + low) * width, (window.offset + high + 1) * width


def _overlap(value: Value, first: Window, second: Window, exactly: bool) -> bool:
    (start, stop), (other_start, other_stop) = _bytes(first), _bytes(second)
    if stop <= other_start or other_stop <= start:
        return False
    if exactly:
        # NumPy only compares addresses here, so they may be a GPU's.
        one, other = (
            x.layout.at(value.address + x.offset * x.layout.dtype.itemsize) for x in (first, second)
        )
        with suppress(np.exceptions.TooHardError):
            return np.shares_memory(one, other, _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    return True


def reads_what_it_writes(value: Value, window: Window, *, exactly: bool) -> bool:
    """Whether pending work reads the window in any way but elementwise at the same index."""
    aligned = []
    for reader in value.readers():
        read = Window(value.layout, 0)
        if isinstance(reader.step, View):
            read = Window(reader.layout, reader.view_offset())
        if read[:2] == window[:2]:
            aligned.append(reader)
        elif _overlap(value, read, window, exactly):
            return True
    users = descendants(aligned) + [x for x in aligned if not isinstance(x.step, View)]
    return not all(isinstance(x.step, Map) and x.layout.shape == window.layout.shape for x in users)
