"""Choosing which loops of a kernel run across the lanes of a vector, by estimated cost.

On each path through the nest one loop is chosen. An inner loop suits long contiguous rows. An outer
loop puts a different row in each lane, which suits short rows and needs no sums across lanes.
"""

from collections import Counter
from typing import NamedTuple

from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning
from ndfuse._ir import kernel as ir

_LOOP_COST = 2
_GATHER_COST_PER_LANE = 2.5
_MAX_LANES = 64


class Vector(NamedTuple):
    """A loop that runs `lanes` iterations at once. If `peel`, only its last round is masked."""

    loop: int
    lanes: int
    peel: bool


def _own_cost(body: tuple[ir.Statement, ...]) -> int:
    """Return about how many instructions a block's code has."""
    total = 0
    for statement in ir.statements(body):
        if isinstance(statement, ir.Pass):
            total += sum(fold.cost for fold in statement.folds)
        else:
            total += statement.cost if isinstance(statement, ir.Compute) else 1
    return total


def _element_bytes(body: tuple[ir.Statement, ...]) -> int:
    """Return the width of the elements that most of the work is done on."""
    work: Counter[int] = Counter()
    for statement in ir.statements(body):
        if isinstance(statement, ir.Load | ir.Store):
            work[statement.dtype.itemsize] += 2
        elif isinstance(statement, ir.Compute) and statement.dtypes[0].kind != "b":
            work[statement.dtypes[0].itemsize] += statement.cost
    width = max(work, key=lambda size: (work[size], -size), default=8)
    return max(width, max(work, default=8) // 4)


class Vectoriser:
    """`choices` maps the identity of each chosen pass to its vector, and `cost` is the total."""

    def __init__(self, kernel: ir.Kernel, trips: tuple[int, ...], target: Target) -> None:
        self._kernel = kernel
        self._trips = trips
        self._target = target
        self.cost, self.choices = self._scalar_block(kernel.body)

    def _scalar_block(self, body: tuple[ir.Statement, ...]) -> tuple[float, dict[int, Vector]]:
        total, choices = 0.0, {}
        for statement in body:
            if isinstance(statement, ir.Pass):
                cost, inner = self._best(statement)
                total += cost
                choices.update(inner)
            else:
                total += statement.cost if isinstance(statement, ir.Compute) else 1
        return total, choices

    def _best(self, nest: ir.Pass) -> tuple[float, dict[int, Vector]]:
        trips = self._trips[nest.loop]
        folding = sum(fold.cost for fold in nest.folds)
        inner_cost, inner_choices = self._scalar_block(nest.body)
        scalar = trips * (inner_cost + folding + _LOOP_COST)
        stores = (x for x in ir.statements(nest.body) if isinstance(x, ir.Store))
        if any(store.at.stride(nest.loop) == 0 for store in stores):
            return scalar, inner_choices
        vector, registers = self._vector(nest)
        rounds = -(-trips // vector.lanes)
        across = sum(fold.cost + 2 * len(fold.reducer.dtypes) for fold in nest.folds)
        cost = rounds * (self._vector_block(nest.body, vector, registers) + registers * folding)
        cost += rounds * _LOOP_COST + across * vector.lanes.bit_length()
        # An innermost loop is vectorised whatever the estimate, since a short one may grow.
        is_long = isinstance(self._kernel.loops[nest.loop].extent, ir.Argument)
        is_innermost = not any(isinstance(statement, ir.Pass) for statement in nest.body)
        if cost <= scalar or (is_long and is_innermost and trips <= tuning.SHORT):
            return cost, {id(nest): vector}
        return scalar, inner_choices

    def _vector(self, nest: ir.Pass) -> tuple[Vector, int]:
        """Return a loop's vector, and how many registers one of its values takes."""
        native = self._target.vector_bytes // _element_bytes(nest.body)
        size = _own_cost((nest,))
        extent = self._kernel.loops[nest.loop].extent
        lanes = min(_MAX_LANES, native * (2 if size < tuning.DOUBLE_LANES_BELOW else 1))
        if isinstance(extent, int):
            lanes = min(lanes, 1 << (extent - 1).bit_length())
        peel = size < tuning.PEEL_BELOW or not self._target.has_masks
        return Vector(nest.loop, lanes, peel), max(1, lanes // native)

    def _vector_block(
        self, body: tuple[ir.Statement, ...], vector: Vector, registers: int
    ) -> float:
        total = 0.0
        for statement in body:
            if isinstance(statement, ir.Pass):
                folding = registers * sum(fold.cost for fold in statement.folds)
                inner = self._vector_block(statement.body, vector, registers)
                total += self._trips[statement.loop] * (inner + folding + _LOOP_COST)
            elif isinstance(statement, ir.Compute):
                total += registers * statement.cost
        for cluster in clusters(body, vector.loop):
            stride = cluster[0].at.stride(vector.loop)
            if stride == 0:
                total += 1
            elif is_dense_enough(cluster, stride):
                assert isinstance(stride, int)
                odd = abs(stride) // (stride & -stride)
                shuffles = (stride & -stride).bit_length() + odd - 2
                total += registers * abs(stride) * (1 + shuffles)
            else:
                total += len(cluster) * vector.lanes * _GATHER_COST_PER_LANE
        return total


Access = ir.Load | ir.Store


def clusters(body: tuple[ir.Statement, ...], loop: int) -> list[list[Access]]:
    """Group a block's accesses with their neighbours in memory, as x, y and z of a point are."""
    families: dict[object, list[Access]] = {}
    for statement in body:
        if isinstance(statement, ir.Store):
            families.setdefault(("store", statement.pointer, statement.at.terms), []).append(
                statement
            )
        elif isinstance(statement, ir.Load):
            key = (statement.indirect, statement.pointer, statement.at.terms)
            families.setdefault(key, []).append(statement)
    found: list[list[Access]] = []
    for family in families.values():
        stride = family[0].at.stride(loop)
        width = stride if isinstance(stride, int) else 0
        end = None
        for access in sorted(family, key=lambda access: access.at.constant):
            if end is None or access.at.constant >= end:
                found.append([])
                end = access.at.constant + width
            found[-1].append(access)
    return found


def is_dense_enough(cluster: list[Access], stride: ir.Size) -> bool:
    """Whether moving whole vectors and shuffling them beats moving each element alone."""
    return isinstance(stride, int) and (stride == -1 or 0 < stride <= 4 * len(cluster))
