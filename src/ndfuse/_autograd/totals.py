"""A gradient accumulated in pieces, each at a cost proportional to its own size."""

from __future__ import annotations

import math

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.layout import Layout, dense, strided
from ndfuse._core.convert import small_on
from ndfuse._core.handle import Window, is_whole, layout_of_array
from ndfuse._core.policy import choose
from ndfuse._core.record import converted
from ndfuse._core.tape import Rows
from ndfuse._core.views import through
from ndfuse._core.write import write
from ndfuse._ops.creation.basic import arange
from ndfuse._ops.indexing.gradients import add_rows


def laid_out(g: NDArray, layout: Layout) -> NDArray:
    """Return `g` as an array that fills its storage in this dense layout, copying if needed."""
    is_ready = is_whole(g) and layout_of_array(g) is layout
    return g if is_ready else converted(g, layout)


def _accumulate(total: NDArray, layout: Layout, offset: int, g: NDArray) -> None:
    """Add `g` to a window of `total`. A self-overlapping window is updated slice by slice."""
    if not layout.repeats:
        window = through(total, layout, offset)
        window += g
        return
    axis = min(layout.order, key=lambda axis: layout.shape[axis])
    shape = (*layout.shape[:axis], 1, *layout.shape[axis + 1 :])
    thin = strided(layout.dtype, shape, layout.strides).on(layout.device)
    for n in range(layout.shape[axis]):
        part = g[(slice(None),) * axis + (slice(n, n + 1),)]
        _accumulate(total, thin, offset + n * layout.strides[axis], part)


class Total:
    """The parts of one node's gradient.

    Attributes:
        shared: The sum of the parts that have the node's shape. Others may refer to it.
        owned: Another such part, which may be written to.
        windows: Parts that cover a window, each as (the memory's layout, window, part).
        rows: Parts that cover some rows, with the layouts of the memory and of its indexed view.
    """

    __slots__ = ("owned", "rows", "shared", "windows")

    def __init__(self, shared: NDArray | None = None) -> None:
        self.shared = shared
        self.owned: NDArray | None = None
        self.windows: list[tuple[Layout, Window, NDArray]] = []
        self.rows: list[tuple[Layout, Layout, Rows]] = []

    def value(self, whole: Layout | None = None) -> NDArray:
        """Return the sum. If `whole` is given, the result has that layout and may be written to."""
        g, owned = self.shared, self.owned
        if owned is not None:
            g = owned = owned if g is None else owned + g
        for memory, window, part in self.windows:
            # For a large array, write the first part, since adding would read the zeros. For a
            # small one, adding is faster.
            is_first, g = g is None, _writable(g, owned, memory)
            if is_first and choose(memory.size, (g,)) != "run" and not window.layout.repeats:
                write(through(g, window.layout, window.offset), part, "gradient")
            else:
                _accumulate(g, window.layout, window.offset, part)
            owned = g
        for memory, indexed, rows in self.rows:
            g = owned = _writable(g, owned, memory)
            add_rows(g if indexed is memory else through(g, indexed), *rows)
        if whole is not None:
            return _writable(g, owned, whole)
        assert g is not None
        return g

    def as_rows(self, layout: Layout) -> list[Rows] | None:
        """Return the parts as rows of a view that spans the memory, or None if any is not."""
        if self.shared is not None or self.owned is not None:
            return None
        found = [rows for _, indexed, rows in self.rows if indexed is layout]
        width = max(math.prod(layout.shape[1:]), 1)
        for _, (window, offset, _), part in self.windows:
            is_run = window is dense(layout.dtype, window.shape).on(layout.device)
            if (
                is_run
                and layout is dense(layout.dtype, layout.shape).on(layout.device)
                and not offset % width
            ):
                count, rest = divmod(window.size, width)
                if not rest:
                    indices = arange(offset // width, offset // width + count, device=layout.device)
                    found.append(Rows(indices, part.reshape(count, *layout.shape[1:])))
        return found if len(found) == len(self.rows) + len(self.windows) else None


def _writable(g: NDArray | None, owned: NDArray | None, layout: Layout) -> NDArray:
    if g is None:
        return converted(small_on(layout.device, np.zeros((), layout.dtype)), layout)
    return laid_out(g, layout) if g is owned else converted(g, layout)
