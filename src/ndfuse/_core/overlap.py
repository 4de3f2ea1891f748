"""Whether storing to a window would disturb the pending work that reads its storage."""

from contextlib import suppress

import numpy as np

from ndfuse._core.handle import Window
from ndfuse._graph.step import Map, View
from ndfuse._graph.value import Value, descendants

_MAX_OVERLAP_WORK = 1000


def _overlap(value: Value, first: Window, second: Window, exactly: bool) -> bool:
    (low, high), (other_low, other_high) = first.layout.span, second.layout.span
    apart = second.offset - first.offset
    if high < other_low + apart or other_high + apart < low:
        return False
    if exactly:
        # NumPy only compares addresses here, so they may be a GPU's.
        width = value.layout.dtype.itemsize
        one, other = (x.layout.at(value.address + x.offset * width) for x in (first, second))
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
