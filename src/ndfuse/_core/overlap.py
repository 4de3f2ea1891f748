"""Where a window lies in its storage, and whether storing to it would disturb pending reads."""

from contextlib import suppress

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.form import Form
from ndfuse._core.handle import Window
from ndfuse._graph.step import Map, View
from ndfuse._graph.value import Value, descendants

_MAX_OVERLAP_WORK = 1000


def _span(form: Form, offset: int) -> range:
    moves = [stride * (extent - 1) for stride, extent in zip(form.strides, form.shape, strict=True)]
    return range(
        offset + sum(x for x in moves if x < 0), offset + sum(x for x in moves if x > 0) + 1
    )


def _overlap(value: Value, first: Window, second: Window, exactly: bool) -> bool:
    a, b = _span(first.form, first.offset), _span(second.form, second.offset)
    if a.stop <= b.start or b.stop <= a.start:
        return False
    if exactly:
        assert value.data is not None
        one, other = (window.form.over(value.data, window.offset) for window in (first, second))
        with suppress(np.exceptions.TooHardError):
            return np.shares_memory(one, other, _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    return True


def reads_what_it_writes(value: Value, window: Window, *, exactly: bool) -> bool:
    """Whether pending work reads the window other than element by element, each in its place."""
    aligned = []
    for reader in value.readers():
        read = Window(value.form, 0)
        if isinstance(reader.step, View):
            offset = reader.step.offset
            if offset is None:
                offset = reader.constants[0] // value.form.dtype.itemsize
            read = Window(reader.form, offset)
        if read[:2] == window[:2]:
            aligned.append(reader)
        elif _overlap(value, read, window, exactly):
            return True
    users = descendants(aligned) + [x for x in aligned if not isinstance(x.step, View)]
    return not all(isinstance(x.step, Map) and x.form.shape == window.form.shape for x in users)


def borders(whole: Form, window: Window) -> list[tuple[slice, ...]] | None:
    """Return slices that cover what the window leaves out, if it is a box that leaves little."""
    form = window.form
    if form.size < whole.size * tuning.MOVE_FROM_SHARE or form.strides != whole.strides:
        return None
    edges = []
    for axis, (stride, extent) in enumerate(zip(whole.strides, whole.shape, strict=True)):
        start = window.offset // stride % extent if stride else 0
        stop = start + form.shape[axis]
        if stop > extent:
            return None
        for edge in (slice(0, start), slice(stop, extent)):
            if edge.start < edge.stop:
                edges.append((slice(None),) * axis + (edge,))
    return edges
