"""Families of graphs that differ only in how many rows they have, and so can share a plan.

A plan is always made for the family's *pattern*, whose row count is rounded up, and a member runs
it with the loops over rows stopped early. So results do not depend on which member ran first. Rows
are the outermost axis of everything stored, so a member's arrays are prefixes of the pattern's.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ndfuse._basics import tuning
from ndfuse._basics.layout import Layout, dense, strided
from ndfuse._graph.step import Gather, Leaf, LibraryCall, Part, Patch, Reduce, Roll, Step, View
from ndfuse._graph.value import Value


def _rounded_up(count: int) -> int:
    return count + -count % (1 << max(count.bit_length() - tuning.FAMILY_BITS, 0))


class Family(NamedTuple):
    """A graph's place in its family.

    Attributes:
        key: Equal for all members. For each value it has a step's signature, a dtype, the pattern's
            shape, and strides.
        stretched: The pattern's extents that count rows. `x[1:] - x[:-1]` needs more than one.
        spare: How many more rows the pattern has than this graph.
    """

    key: tuple[tuple[Hashable, ...], ...]
    stretched: range
    spare: int

    def pattern(self, values: Sequence[Value]) -> list[Step]:
        """Return the steps to plan, one for each value."""
        if not self.key:
            return [value.step for value in values]
        steps: dict[Hashable, Step] = {}
        for value, member in zip(values, self.key, strict=True):
            if member not in steps:
                steps[member] = value.step.resized(strided(*member[1:]))
        return [steps[member] for member in self.key]


ALONE = Family((), range(0), 0)


def _whole_inputs(values: Sequence[Value]) -> set[Value]:
    """Return the arrays that are read directly, not only through a view or a gather."""
    return {
        operand
        for value in values
        if not isinstance(value.step, View)
        for operand in value.operands[isinstance(value.step, Gather) :]
    }


def _stretches(value: Value, axis: int | None, axes: dict[Value, int | None]) -> bool:
    """Whether adding rows along `axis` leaves every element's address and position unchanged."""
    step, layout = value.step, value.layout
    if isinstance(step, View):
        if step.offset is None:
            return True
        base = value.operands[0]
        if axis is None or (rows := axes.get(base)) is None:
            return axis is axes.get(base)
        return layout.strides[axis] == base.layout.strides[rows]
    if isinstance(step, Reduce) and step.reducer.position is not None:
        rows = axes[value.operands[0]]
        if rows in step.axes and rows != step.axes[0]:
            return False
    return axis is None or axis == layout.order[0]


def family_of(values: Sequence[Value]) -> Family:
    """Return the family of a traced graph, or `ALONE`."""
    whole = _whole_inputs(values)
    layouts: dict[Value, Layout] = {}
    rows = 0
    for value in values:
        step = value.step
        if isinstance(step, Patch | Roll | LibraryCall | Part):
            return ALONE
        if value in whole or not isinstance(step, Leaf):
            layout = layouts[value] = step.layout
            if layout.order and layout.shape[layout.order[0]] > rows:
                rows = layout.shape[layout.order[0]]
    most = _rounded_up(rows)
    spare, least = most - rows, rows - min(most >> tuning.FAMILY_BITS, tuning.FAMILY_SPREAD)
    # A short loop has a constant extent in the kernel, so it cannot stop early.
    if least <= max(tuning.FAMILY_FROM_ROWS, tuning.SHORT) or values[0].layout.is_on_gpu:
        return ALONE
    axes: dict[Value, int | None] = {}
    key = []
    for value in values:
        step, layout = value.step, value.layout
        if value not in layouts:
            layout = dense(layout.dtype, (_rounded_up(layout.size),))
        shape, axes[value] = layout.shape, None
        for axis, extent in enumerate(shape if value in layouts else ()):
            if least <= extent <= most:
                if extent > rows or axes[value] is not None:
                    return ALONE
                shape, axes[value] = (*shape[:axis], extent + spare, *shape[axis + 1 :]), axis
        key.append((step.signature(), layout.dtype, shape, layout.strides))
    if all(_stretches(value, axes[value], axes) for value in layouts):
        return Family(tuple(key), range(least + spare, most + 1), spare)
    return ALONE
