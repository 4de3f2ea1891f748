"""Symbolic positions: which element of a value a kernel is at, in terms of its loop counters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from ndfuse._basics.layout import Layout
from ndfuse._basics.records import NamedTuple


class Axis:
    """A loop of a kernel. The root of the tree of loops stands for the kernel's body.

    Loops with the same extent and the same parent are the same object. That is what lets separate
    passes over a row share their work, and sibling outputs share a pass.

    In a plan shared by a family (graphs that differ only in their number of rows), a loop over the
    rows has `per_row` iterations for each row.
    """

    __slots__ = ("_children", "chain", "extent", "parent", "per_row")

    def __init__(self, parent: Axis | None = None, extent: int = 1, per_row: int = 0) -> None:
        self.per_row = per_row
        self.parent = parent
        self.extent = extent
        self.chain: tuple[Axis, ...] = (*parent.chain, self) if parent else ()
        self._children: dict[tuple[int, int], Axis] = {}

    def child(self, extent: int, per_row: int = 0) -> Axis:
        if (extent, per_row) not in self._children:
            self._children[extent, per_row] = Axis(self, extent, per_row)
        return self._children[extent, per_row]

    def length(self, spare: int) -> int:
        """Return its extent in a graph that has `spare` rows fewer than was planned for."""
        return self.extent - spare * self.per_row

    def nest(self, extents: Iterable[int]) -> tuple[Axis, ...]:
        """Return loops of these extents, one inside another, inside this one."""
        axis = self
        for extent in extents:
            axis = axis.child(extent)
        return axis.chain[len(self.chain) :]


def depth(axis: Axis) -> int:
    return len(axis.chain)


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


class Index(NamedTuple):
    """`constant` plus multiples of loop counters, outermost loop first."""

    terms: tuple[tuple[Axis, int], ...] = ()
    constant: int = 0

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis, _ in self.terms)

    def executions(self, unrolled: int) -> int:
        """Return how often a statement at this index runs, once hoisted as far as it can be.

        Loops of extent up to `unrolled` are assumed to be unrolled, so they cause no recomputation.
        """
        rolled = [axis for axis in self.axes if axis.extent > unrolled]
        around = rolled[-1].chain if rolled else ()
        return volume({*self.axes, *(axis for axis in around if axis.extent > unrolled)})

    def bounds(self) -> tuple[int, int]:
        """Return its lowest and its highest value."""
        moves = [stride * (axis.extent - 1) for axis, stride in self.terms]
        below, above = sum(x for x in moves if x < 0), sum(x for x in moves if x > 0)
        return self.constant + below, self.constant + above

    def is_apart_from(self, other: Index) -> bool:
        return self.bounds()[1] < other.bounds()[0] or other.bounds()[1] < self.bounds()[0]

    def covers(self, layout: Layout) -> bool:
        """Whether it visits each element of a dense layout exactly once, using every outer loop."""
        step = 1
        for axis, stride in sorted(self.terms, key=lambda term: term[1]):
            if stride != step:
                return False
            step *= axis.extent
        return step == layout.size and (not self.terms or self.axes == self.axes[-1].chain)


def counter(axis: Axis) -> Index:
    return Index(((axis, 1),))


def address(coordinates: Sequence[Index], strides: Sequence[int], offset: int = 0) -> Index:
    """Return the memory index of `coordinates`. Strides align from the right, as in broadcasts."""
    terms: dict[Axis, int] = {}
    for coordinate, stride in zip(reversed(coordinates), reversed(strides), strict=False):
        offset += coordinate.constant * stride
        for axis, step in coordinate.terms:
            terms[axis] = terms.get(axis, 0) + step * stride
    moving = sorted((axis for axis in terms if terms[axis]), key=depth)
    return Index(tuple((axis, terms[axis]) for axis in moving), offset)


def coordinates(index: Index, layout: Layout) -> list[Index] | None:
    """Undo `address` for a dense layout, or return None if a loop runs across the end of an axis.

    The first step of each loop gives a guess at how it moves along each axis. If the corners of the
    box that those steps span are all inside the shape, no coordinate ever carries into the next,
    and the guess is exact.
    """

    def unravel(position: int) -> list[int]:
        pairs = zip(layout.strides, layout.shape, strict=True)
        return [position // stride % extent if stride else 0 for stride, extent in pairs]

    start = unravel(index.constant)
    steps = [(axis, unravel(index.constant + stride)) for axis, stride in index.terms]
    found = []
    for number, (first, extent) in enumerate(zip(start, layout.shape, strict=True)):
        terms = tuple((axis, at[number] - first) for axis, at in steps if at[number] != first)
        found.append(Index(terms, first))
        lowest, highest = found[-1].bounds()
        if lowest < 0 or highest >= extent:
            return None
    return found
