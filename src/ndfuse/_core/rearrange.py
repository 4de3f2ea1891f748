"""Deferring the rearrangements that a kernel can see through, so that they cost no copy.

No tape sees these: their callers give the derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ndfuse._basics.config import settings
from ndfuse._basics.form import Form, Shape
from ndfuse._core.apply import deferred, device_for
from ndfuse._core.handle import value_of
from ndfuse._graph.step import Roll, roll_step, stack_step
from ndfuse._graph.value import pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def rolled(x: NDArray, form: Form, shifts: Shape) -> NDArray:
    """Move the elements by `shifts`, which lie within the extents. A roll of a roll is one."""
    source = value_of(x)
    operands, step = source.operands, source.step
    if type(step) is Roll and operands:
        (source,) = operands
        shifts = tuple((a + b) % n for a, b, n in zip(shifts, step.shifts, form.shape, strict=True))
    return deferred(pending(roll_step(form, shifts), (source,)), x)


def stacked(form: Form, axis: int, pieces: Sequence[NDArray]) -> NDArray:
    """Join a few pieces, each of which is one slice of `form` along `axis`."""
    if settings.uses_gpu:
        form = form.on(device_for("stack", pieces))
    return deferred(pending(stack_step(form, axis), tuple(map(value_of, pieces))), *pieces)
