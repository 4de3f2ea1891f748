"""The real and imaginary parts of complex values that are still pending.

They have no memory to view, so they are picked from a stack of both. A view's index says at compile
time which piece of the stack it reads, and the stack is then never stored.
"""

from functools import lru_cache

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import parts_of
from ndfuse._basics.layout import Layout, dense
from ndfuse._graph.step import Map, Stack, View, stack_step, view_step
from ndfuse._graph.value import Value, pending
from ndfuse._ir.functions import on_parts
from ndfuse._ir.maths import complexes


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _steps(whole: Layout) -> tuple[View, list[Map], Stack]:
    (low, high), dtypes, part = whole.span, (whole.dtype,), parts_of(whole.dtype)[0]
    size, device = high - low + 1, whole.device
    row, pickers = dense(part, (size,)).on(device), []
    for formula, reference in ((complexes.real, np.real), (complexes.imag, np.imag)):
        function = on_parts(formula, dtypes, part)
        pickers.append(Map(formula.__name__, row, function, reference, dtypes, (None,)))
        pickers[-1].is_exact = True
    flat = view_step(dense(whole.dtype, (size,)).on(device), low)
    return flat, pickers, stack_step(dense(part, (size, 2)).on(device), 1)


def parts_through(value: Value, layout: Layout, offset: int) -> Value:
    """Return a complex value seen through a real layout, from the `offset`th real number in it."""
    flat, pickers, stack = _steps(value.layout)
    numbers = (pending(flat, (value,)),)
    both = pending(stack, tuple([pending(picker, numbers) for picker in pickers]))
    return pending(view_step(layout, offset - 2 * value.layout.span[0]), (both,))
