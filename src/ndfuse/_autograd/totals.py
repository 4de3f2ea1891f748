"""A gradient that comes in pieces. Each piece costs its own size, however large the whole is."""

from __future__ import annotations

import math

import numpy as np

from ndfuse._array.creation import arange
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.form import Form, dense, strided
from ndfuse._core.convert import small_on
from ndfuse._core.handle import Window, form_of_array, is_whole
from ndfuse._core.policy import choose
from ndfuse._core.record import converted
from ndfuse._core.tape import Rows
from ndfuse._core.views import through
from ndfuse._core.write import write
from ndfuse._ops.adjoints import add_rows


def laid_out(g: NDArray, form: Form) -> NDArray:
    """Return a gradient that is the whole of a storage of this dense form."""
    is_ready = is_whole(g) and form_of_array(g) is form
    return g if is_ready else converted(g, form)


def _accumulate(total: NDArray, form: Form, offset: int, g: NDArray) -> None:
    """Add `g` to a window. One that overlaps itself is taken a slice at a time."""
    if not form.repeats:
        window = through(total, form, offset)
        window += g
        return
    axis = min(form.order, key=lambda axis: form.shape[axis])
    shape = (*form.shape[:axis], 1, *form.shape[axis + 1 :])
    thin = strided(form.dtype, shape, form.strides).on(form.device)
    for n in range(form.shape[axis]):
        part = g[(slice(None),) * axis + (slice(n, n + 1),)]
        _accumulate(total, thin, offset + n * form.strides[axis], part)


class Total:
    """The parts of one node's gradient.

    Attributes:
        shared: The sum of the parts that have the node's shape. Others may refer to it.
        owned: Another such part, which may be written to.
        windows: Parts that cover a window on memory of some form, with that form.
        rows: Parts that cover some rows, with the form of the memory and that of its indexed view.
    """

    __slots__ = ("owned", "rows", "shared", "windows")

    def __init__(self, shared: NDArray | None = None) -> None:
        self.shared = shared
        self.owned: NDArray | None = None
        self.windows: list[tuple[Form, Window, NDArray]] = []
        self.rows: list[tuple[Form, Form, Rows]] = []

    def value(self, whole: Form | None = None) -> NDArray:
        """Return the sum. Given a form, it is laid out so and may be written to."""
        g, owned = self.shared, self.owned
        if owned is not None:
            g = owned = owned if g is None else owned + g
        for memory, window, part in self.windows:
            # A large sum would read the zeros; a small one takes less time than a write.
            is_first, g = g is None, _writable(g, owned, memory)
            if is_first and choose(memory.size, (g,)) != "run" and not window.form.repeats:
                write(through(g, window.form, window.offset), part, "gradient")
            else:
                _accumulate(g, window.form, window.offset, part)
            owned = g
        for memory, indexed, rows in self.rows:
            g = owned = _writable(g, owned, memory)
            add_rows(g if indexed is memory else through(g, indexed), *rows)
        if whole is not None:
            return _writable(g, owned, whole)
        assert g is not None
        return g

    def as_rows(self, form: Form) -> list[Rows] | None:
        """Return the parts as rows of a view that spans the memory, if they all are."""
        if self.shared is not None or self.owned is not None:
            return None
        found = [rows for _, indexed, rows in self.rows if indexed is form]
        width = max(math.prod(form.shape[1:]), 1)
        for _, (window, offset, _), part in self.windows:
            is_run = window is dense(form.dtype, window.shape).on(form.device)
            if (
                is_run
                and form is dense(form.dtype, form.shape).on(form.device)
                and not offset % width
            ):
                count, rest = divmod(window.size, width)
                if not rest:
                    indices = arange(offset // width, offset // width + count, device=form.device)
                    found.append(Rows(indices, part.reshape(count, *form.shape[1:])))
        return found if len(found) == len(self.rows) + len(self.windows) else None


def _writable(g: NDArray | None, owned: NDArray | None, form: Form) -> NDArray:
    if g is None:
        return converted(small_on(form.device, np.zeros((), form.dtype)), form)
    return laid_out(g, form) if g is owned else converted(g, form)
