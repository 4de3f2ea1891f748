"""Choosing which loops of a kernel run across the lanes of a vector, by estimated cost.

On each path through the nest one loop is chosen. An inner loop suits long contiguous rows. An outer
loop puts a different row in each lane, which suits short rows and needs no sums across lanes.
"""

from collections import Counter
from collections.abc import Sequence, Sized
from typing import TypeAlias, TypeVar

from ndfuse._backends.cpu.target import Target
from ndfuse._basics import tuning
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import kernel as ir

Access = TypeVar("Access", ir.Load, ir.Store)

Loops: TypeAlias = tuple[int, ...]

_COSTED = (ir.Compute, ir.Running)
_LOOP_COST = 2
_GATHER_COST_PER_LANE = 2.5
_SCATTER_COST_PER_LANE = 5
_MAX_LANES = 64
_POINTER_REGISTERS = 12


class Vector(NamedTuple):
    """A loop that runs `lanes` iterations at once. If `peel`, only its last iteration is masked.

    A hot loop takes `wide` lanes at once for as long as it can, unless that is 0.
    """

    loop: int
    lanes: int
    peel: bool
    wide: int


def code_size(body: tuple[ir.Statement, ...]) -> int:
    """Return about how many instructions a block's code has."""
    total = 0
    for statement in ir.statements(body):
        if isinstance(statement, ir.Pass):
            total += sum(reduction.cost for reduction in statement.reductions)
        else:
            total += statement.cost if isinstance(statement, _COSTED) else 1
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

    def __init__(
        self, kernel: ir.Kernel, trips: tuple[int, ...], target: Target, hot: Loops = ()
    ) -> None:
        self._hot = hot
        self._kernel = kernel
        self._trips = trips
        self._target = target
        self._found_gathers: dict[int, set[ir.Statement]] = {}
        self.cost, self.choices = self._scalar_block(kernel.body)

    def _scalar_block(self, body: tuple[ir.Statement, ...]) -> tuple[float, dict[int, Vector]]:
        total, choices = 0.0, {}
        for statement in body:
            if isinstance(statement, ir.Pass):
                cost, inner = self._best(statement)
                total += cost
                choices.update(inner)
            else:
                total += statement.cost if isinstance(statement, _COSTED) else 1
        return total, choices

    def _best(self, nest: ir.Pass) -> tuple[float, dict[int, Vector]]:
        trips = self._trips[nest.loop]
        reducing = sum(reduction.cost for reduction in nest.reductions)
        inner_cost, inner_choices = self._scalar_block(nest.body)
        if transposed_loads(nest, self._kernel):
            return trips * inner_cost / tuning.UNROLLED, inner_choices
        scalar = trips * (inner_cost + reducing + _LOOP_COST)
        stores = (
            x
            for x in ir.statements(nest.body)
            if isinstance(x, ir.Store) and not is_short_row(x, self._kernel)
        )
        carries = (x for x in ir.statements(nest.body) if isinstance(x, ir.IsFirst))
        if any(x.at.stride(nest.loop) == 0 for x in stores) or any(
            nest.loop in x.loops for x in carries
        ):
            return scalar, inner_choices
        vector, registers = self._vector(nest)
        rounds = -(-trips // vector.lanes)
        across = sum(
            reduction.cost + 2 * len(reduction.reducer.dtypes) for reduction in nest.reductions
        )
        cost = rounds * (self._vector_block(nest.body, vector, registers) + registers * reducing)
        cost += rounds * _LOOP_COST + across * vector.lanes.bit_length()
        # An innermost loop is vectorised whatever the estimate: a short one may grow, and what it
        # reads transposed is staged.
        is_long = isinstance(self._kernel.loops[nest.loop].extent, ir.Argument)
        is_innermost = not any(isinstance(statement, ir.Pass) for statement in nest.body)
        if cost <= scalar or (
            is_long and is_innermost and (trips <= tuning.SHORT or not nest.reductions)
        ):
            return cost, {id(nest): vector}
        return scalar, inner_choices

    def _vector(self, nest: ir.Pass) -> tuple[Vector, int]:
        """Return a loop's vector, and how many registers one of its values takes."""
        native = self._target.vector_bytes // _element_bytes(nest.body)
        size = code_size((nest,))
        extent, tile, _ = self._kernel.loops[nest.loop]
        # More registers at once hide the latency of a reduction, or of one long chain of
        # instructions.
        longest = max((x.cost for x in nest.body if isinstance(x, ir.Compute)), default=0)
        registers = 2 if size < tuning.DOUBLE_LANES_BELOW or 3 * longest > 2 * size else 1
        if tile and nest.reductions and size < tuning.QUADRUPLE_LANES_BELOW:
            registers = 4
        lanes = min(_MAX_LANES, native * registers)
        if isinstance(extent, int):
            lanes = min(lanes, 1 << (extent - 1).bit_length())
        # Rows start anywhere in a cache line, and only the masked form can align them.
        stores = (x for x in nest.body if isinstance(x, ir.Store))
        stores_rows = not nest.reductions and any(len(store.at.terms) > 1 for store in stores)
        peel = (size < tuning.PEEL_BELOW and not stores_rows) or not self._target.has_masks
        moves = sum(isinstance(x, ir.Load | ir.Store) for x in ir.statements(nest.body))
        is_intense = moves <= tuning.HOT_MOVES and size - moves >= tuning.HOT_INTENSITY * moves
        is_hot = nest.loop in self._hot and is_intense and size <= tuning.HOT_SIZE
        wide = max(lanes, min(_MAX_LANES, native * tuning.HOT_REGISTERS)) if is_hot else 0
        return Vector(nest.loop, lanes, peel, wide), max(1, lanes // native)

    def _vector_block(
        self, body: tuple[ir.Statement, ...], vector: Vector, registers: int
    ) -> float:
        total = 0.0
        for statement in body:
            if isinstance(statement, ir.Pass):
                reducing = registers * sum(reduction.cost for reduction in statement.reductions)
                inner = self._vector_block(statement.body, vector, registers)
                total += self._trips[statement.loop] * (inner + reducing + _LOOP_COST)
            elif isinstance(statement, _COSTED):
                total += registers * statement.cost
        loads = clusters([x for x in body if isinstance(x, ir.Load)], vector.loop)
        stores = clusters([x for x in body if isinstance(x, ir.Store)], vector.loop)
        total += max(len(loads) + len(stores) - _POINTER_REGISTERS, 0)
        for cluster in loads + stores:
            stride = cluster[0].at.stride(vector.loop)
            if is_short_row(cluster[0], self._kernel):
                total += registers
            elif cluster[0] in self._gathers(vector.loop):
                total += len(cluster) * vector.lanes * _GATHER_COST_PER_LANE
            elif stride == 0:
                total += 1
            elif is_dense_enough(cluster, stride):
                assert isinstance(stride, int)
                odd = abs(stride) // (stride & -stride)
                shuffles = (stride & -stride).bit_length() + odd - 2
                total += registers * abs(stride) * (1 + shuffles)
            else:
                is_store = isinstance(cluster[0], ir.Store)
                each = _SCATTER_COST_PER_LANE if is_store else _GATHER_COST_PER_LANE
                total += len(cluster) * vector.lanes * each
        return total

    def _gathers(self, loop: int) -> set[ir.Statement]:
        """Return the loads whose place depends on data that varies along a loop."""
        if loop not in self._found_gathers:
            gathers = self._found_gathers[loop] = set()
            varying: set[int] = set()
            for x in ir.statements(self._kernel.body):
                if isinstance(x, ir.Load) and x.indirect in varying:
                    gathers.add(x)
                if isinstance(x, ir.Load) and (x.at.stride(loop) or x in gathers):
                    varying.add(x.result)
                if isinstance(x, ir.Compute) and not varying.isdisjoint(x.args):
                    varying.add(x.result)
        return self._found_gathers[loop]


def clusters(accesses: Sequence[Access], loop: int | None) -> list[list[Access]]:
    """Group loads, or stores, with their neighbours in memory, as x, y and z of a point are."""
    families: dict[object, list[Access]] = {}
    for access in accesses:
        key = (getattr(access, "indirect", None), access.pointer, access.at.terms)
        families.setdefault(key, []).append(access)
    found: list[list[Access]] = []
    for family in families.values():
        stride = 0 if loop is None else family[0].at.stride(loop)
        width = stride if isinstance(stride, int) else 0
        end = None
        for access in sorted(family, key=lambda access: access.at.constant):
            if end is None or access.at.constant >= end:
                found.append([])
                end = access.at.constant + width
            found[-1].append(access)
    return found


def transposed_loads(nest: ir.Pass, kernel: ir.Kernel) -> list[ir.Load]:
    """Return the loads of a plain double loop that are contiguous along the outer one only."""
    passes = [statement for statement in nest.body if isinstance(statement, ir.Pass)]
    if len(passes) != 1 or nest.reductions or passes[0].reductions:
        return []
    (inner,) = passes
    ordered = (ir.Pass, ir.Running, ir.IsFirst)
    if any(isinstance(x, (ir.Store, ir.IsFirst)) for x in nest.body) or any(
        isinstance(x, ordered) for x in inner.body
    ):
        return []
    rows, columns = (kernel.loops[x.loop].extent for x in (nest, inner))
    if isinstance(columns, int) or (isinstance(rows, int) and rows <= tuning.UNROLLED):
        return []
    loads = (x for x in inner.body if isinstance(x, ir.Load) and x.indirect is None)
    found = [
        load
        for load in loads
        if load.at.stride(nest.loop) == 1 and isinstance(load.at.stride(inner.loop), ir.Argument)
    ]
    return found[: tuning.ROW_BUFFERS]


def is_short_row(access: ir.Load | ir.Store, kernel: ir.Kernel) -> bool:
    """Whether the access is to a row buffer short enough to hold a whole vector per element."""
    return isinstance(access.pointer, ir.RowBuffer) and all(
        isinstance(kernel.loops[loop].extent, int) for loop, _ in access.at.terms
    )


def is_dense_enough(cluster: Sized, stride: ir.Size) -> bool:
    """Whether moving whole vectors and shuffling them beats moving each element alone."""
    return isinstance(stride, int) and (stride == -1 or 0 < stride <= 4 * len(cluster))
