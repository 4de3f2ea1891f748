"""One elementwise operation on complex arrays, which kernels have no dtype for.

Complex numbers are loaded as one vector of real parts and one of imaginary parts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    is_real,
    launch,
    steps_per_task,
    tile_of,
    tiling,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._basics.sizes import is_large
from ndfuse._graph.operations import Elementwise, Key, is_compilable
from ndfuse._ir.builder import Builder
from ndfuse._ir.maths.complexes import Complex
from ndfuse._ir.scalar import Expr, constant, convert, least
from ndfuse._ir.tiles import joined_loops
from ndfuse._ir.vectors import widen
from ndfuse._memory import pool

Formula = Callable[..., Sequence[Expr]]

# No vector has more lanes than this, and no row may have fewer.
_WIDEST = 16


class _Row(NamedTuple):
    """An array's run along the inner loop: contiguous if it `moves`, or else one number."""

    dtype: DType
    moves: bool


_Rows = tuple[_Row, ...]


def _part(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def _loaded(code: Builder, address: Expr, row: _Row, part: DType, lanes: int) -> Complex:
    own, count = _part(row.dtype), 1 + (row.dtype.kind == "c")
    if row.moves:
        fields = code.load_fields(address, own, count, lanes, None)
    else:
        fields = [code.load(address + n * own.itemsize, own) for n in range(count)]
    return Complex(*[*(convert(x, part) for x in fields), constant(0, part)][:2])


def _mapping(code: Builder, formula: Formula, rank: int, rows: _Rows) -> None:
    """The first row is the result's."""
    *outer, (start, stop) = bounds(code, rank)
    (extent,) = code.arguments(1)
    part = _part(rows[0].dtype)
    lanes = code.vector_bytes // part.itemsize
    firsts = code.arguments(len(rows))
    strides = [code.arguments(len(rows)) for _ in outer]

    def walk(depth: int, addresses: Sequence[Expr]) -> None:
        if depth < len(outer):
            for n in code.range(*outer[depth]):
                moved = zip(addresses, strides[depth], strict=True)
                walk(depth + 1, [code.now(address + n * stride) for address, stride in moved])
            return
        for position in code.range(start, stop, lanes):
            # A last vector that would be short overlaps its neighbour, and stores the same values.
            at = least(position, extent - lanes)
            to, *sources = (
                address + at * (row.moves * row.dtype.itemsize)
                for address, row in zip(addresses, rows, strict=True)
            )
            given = zip(sources, rows[1:], strict=True)
            results = formula(*(_loaded(code, source, row, part, lanes) for source, row in given))
            code.store_fields(to, [widen(x, lanes) for x in results], None)

    walk(0, firsts)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _arrangement(
    op: Elementwise, *keys: Key
) -> tuple[Layout, tuple[int, _Rows], list[int], list[int]] | None:
    """Return the result's layout, what the code depends on, and the non-address arguments."""
    result = op.layout(*keys)
    layouts = [
        result,
        *(key if isinstance(key, Layout) else dense(result.dtype, ()) for key in keys),
    ]
    dtypes = [layout.dtype for layout in layouts]
    if is_compilable(*dtypes) or not (result.size and all(is_real(_part(x)) for x in dtypes)):
        return None
    dummies = [np.broadcast_to(layout.dummy, result.shape) for layout in layouts]
    loops = joined_loops(
        (result.shape[axis], *(x.strides[axis] for x in dummies)) for axis in result.order
    )
    if not loops or loops[-1][0] < _WIDEST or not set(loops[-1][1:]) <= {0, 1}:
        return None
    extents = [loop[0] for loop in loops]
    tile = tile_of(extents, steps_per_task(result.size))
    rows = tuple(map(_Row, dtypes, map(bool, loops[-1][1:])))
    strides = [
        n * x.itemsize for _, *steps in loops[:-1] for n, x in zip(steps, dtypes, strict=True)
    ]
    return result, (len(loops), rows), [*tiling(extents, tile)], [extents[-1], *strides]


@declining
def _attempt(formula: Formula, op: Elementwise, *args: Any) -> Data | None:
    keys: list[Any] = [layout_of(x) if type(x) is np.ndarray else type(x) for x in args]
    found = _arrangement(op, *keys)
    if found is None or not is_large(found[0].size):
        return None
    layout, (rank, rows), (tasks, *cuts), (extent, *strides) = found
    arrays = [x if type(x) is np.ndarray else np.array(x, layout.dtype) for x in args]
    out = pool.allocate(layout)[0]
    launch((_mapping, formula, rank, rows), tasks, *cuts, extent, out, *arrays, *strides)
    return out


def by_parts(formula: Formula) -> Callable[..., Data | None]:
    """Return the routine of an operation that does this to complex numbers."""
    return partial(_attempt, formula)
