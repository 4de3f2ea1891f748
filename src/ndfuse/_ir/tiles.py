"""Cutting a nest of loops into tiles, one for each task."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ndfuse._basics.dtypes import int64, uint64
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, least, reinterpret

# A loop's extent, followed by its stride in each of the arrays that it walks.
StridedLoop: TypeAlias = tuple[int, ...]


def joined_loops(loops: Iterable[StridedLoop]) -> list[StridedLoop]:
    """Drop loops of one iteration, and join neighbours that are contiguous for every array."""
    found: list[StridedLoop] = []
    for extent, *strides in loops:
        if found and found[-1][1:] == tuple(extent * stride for stride in strides):
            found[-1] = (found[-1][0] * extent, *strides)
        elif extent != 1:
            found.append((extent, *strides))
    return found


def split_task(b: Builder, counts: Sequence[Expr]) -> list[Expr]:
    """Return the task's tile number along each loop, given how many tiles each loop has.

    The loops are given outermost first, so consecutive tasks are neighbours along the last.
    If there are more tasks than tiles, the tiles repeat.
    """
    numbers, rest = [], b.task
    for count in reversed(counts):
        quotient = reinterpret(reinterpret(rest, uint64) / reinterpret(count, uint64), int64)
        numbers.append(b.now(rest - quotient * count))
        rest = quotient
    return numbers[::-1]


def tile_bounds(b: Builder, number: Expr, size: Expr, extent: Expr) -> tuple[Expr, Expr]:
    """Return where a loop's tile starts and stops. The last tile may be short."""
    start = b.now(number * size)
    return start, b.now(least(start + size, extent))
