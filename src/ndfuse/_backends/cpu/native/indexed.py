"""Reading and updating at integer indices. Every index is checked where it is used.

As in `gathered` in `_ops/indexing/gather.py`, the *picked* elements are described by two things.
`axes` gives, for each axis of the picked array, the axis of the data that it runs along, or None.
Each of the data's `indexed` axes has an array of indices, which broadcasts to the picked shape.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    fixed_length,
    instead_of,
    is_below,
    is_real,
    launch,
    ranges_for_threads,
    steps_per_task,
    tile_of,
    tiling,
    vector_runs,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, int64
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._basics.sizes import is_large
from ndfuse._ir import reducers
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, Lowering, constant, convert
from ndfuse._ir.tiles import StridedLoop, joined_loops
from ndfuse._ir.vectors import as_bits
from ndfuse._memory import pool

Axes: TypeAlias = tuple[int | None, ...]

_COMBINE: dict[Any, Lowering] = {
    np.add: reducers.add,
    np.subtract: Expr.__sub__,
    np.multiply: reducers.multiply,
    np.divide: Expr.__truediv__,
    np.minimum: reducers.minimum,
    np.maximum: reducers.maximum,
}


class _Nest(NamedTuple):
    """The properties of a loop nest that are compiled into the routine.

    Attributes:
        indices: Each index array's dtype, and the innermost loop in which it changes.
        length: The bytes that one step moves, or None if that is given at launch.
        strides: The innermost loop's strides where they are 0 or contiguous, else None.
        steps: The indexed axes' strides where they are contiguous, else None.
    """

    rank: int
    indices: tuple[tuple[DType, int], ...]
    length: int | None
    strides: tuple[int | None, ...]
    steps: tuple[int | None, ...]


def _loops(
    picked: Layout, data: Layout, axes: Axes, indices: Sequence[Layout], order: Sequence[int]
) -> list[StridedLoop]:
    """Return each loop's extent, and its strides in the picked, the data and the indices."""
    along = [0 if axis is None else data.byte_strides[axis] for axis in axes]
    padded = [(0,) * (len(axes) - len(x.shape)) + x.byte_strides for x in indices]
    loops = list(zip(picked.shape, picked.byte_strides, along, *padded, strict=True))
    return joined_loops(loops[axis] for axis in order)


def _as_records(loops: list[StridedLoop], itemsize: int) -> int:
    """Remove the innermost loop if it is a contiguous copy. Return the bytes moved per step."""
    is_plain = loops and loops[-1][1:3] == (itemsize, itemsize) and not any(loops[-1][3:])
    return itemsize * (loops.pop()[0] if is_plain else 1)


def _described(
    loops: Sequence[StridedLoop],
    data: Layout,
    indexed: Sequence[int],
    indices: Sequence[Layout],
    nbytes: int,
) -> tuple[_Nest, list[int]]:
    """Return the compiled-in properties, and the arguments that `_Walk` takes after its tile."""
    levels = tuple(
        (index.dtype, max((n for n, loop in enumerate(loops) if loop[place]), default=0))
        for place, index in enumerate(indices, 3)
    )
    length, steps = fixed_length(nbytes), [data.byte_strides[axis] for axis in indexed]
    widths = (length, length, *(index.dtype.itemsize for index in indices))
    strides = tuple(x if x in (0, n) else None for x, n in zip(loops[-1][1:], widths, strict=True))
    nest = _Nest(
        len(loops), levels, length, strides, tuple(x if x == length else None for x in steps)
    )
    words = [stride for loop in loops for stride in loop[1:]]
    return nest, [*words, *steps, *(data.shape[axis] for axis in indexed), nbytes]


class _Walk:
    """The loops of one task. Address lists hold the picked array, the data, then each index."""

    def __init__(self, code: Builder, nest: _Nest) -> None:
        self.code, self.nest, count = code, nest, len(nest.indices)
        self.bounds = bounds(code, nest.rank)
        self.strides = [code.arguments(2 + count) for _ in range(nest.rank - 1)]
        self.strides.append(self._unless_fixed(nest.strides))
        self.steps, self.extents = self._unless_fixed(nest.steps), code.arguments(count)
        (self.nbytes,) = self._unless_fixed([nest.length])
        self.starts = code.arguments(2 + count)

    def _unless_fixed(self, numbers: Sequence[int | None]) -> list[Expr]:
        pairs = zip(numbers, self.code.arguments(len(numbers)), strict=True)
        return [given if fixed is None else constant(fixed, int64) for fixed, given in pairs]

    def turns(self, level: int, outer: Sequence[Expr]) -> Iterator[list[Expr]]:
        """Yield the addresses for each iteration of a loop. The innermost loop is unrolled."""
        is_short = level == self.nest.rank - 1 and self.nest.length
        for position in (self.code.unrolled if is_short else self.code.range)(*self.bounds[level]):
            pairs = zip(outer, self.strides[level], strict=True)
            yield [self.code.now(address + position * step) for address, step in pairs]

    def follow(self, level: int, addresses: list[Expr], failed: Expr) -> dict[int, Expr]:
        """Apply this level's indices to the data address, and return them.

        An index that is out of bounds sets `failed` and is replaced by 0.
        """
        code, found = self.code, {}
        for n, (dtype, last) in enumerate(self.nest.indices):
            if last == level:
                index = code.variable(convert(code.load(addresses[2 + n], dtype), int64))
                with code.when(~is_below(index.value, self.extents[n]), rare=True):
                    index.value += self.extents[n]
                    with code.when(~is_below(index.value, self.extents[n]), rare=True):
                        code.store(failed, 1)
                        index.value = 0
                addresses[1] = code.now(addresses[1] + index.value * self.steps[n])
                found[n] = index.value
        return found


def _reading(code: Builder, nest: _Nest) -> None:
    walk = _Walk(code, nest)
    (failed,) = code.arguments(1)

    def visit(level: int, outer: Sequence[Expr]) -> None:
        if level == nest.rank:
            code.copy(outer[0], outer[1], walk.nbytes)
            return
        for addresses in walk.turns(level, outer):
            walk.follow(level, addresses, failed)
            visit(level + 1, addresses)

    visit(0, walk.starts)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _read_plan(
    layout: Layout, axes: Axes, indexed: tuple[int, ...], data: Layout, *indices: Layout
) -> tuple[_Nest, tuple[int, ...]]:
    loops = _loops(layout, data, axes, indices, layout.order)
    nbytes = _as_records(loops, layout.dtype.itemsize)
    loops = loops or [(1, 0, 0, *(0 for _ in indices))]
    extents = [loop[0] for loop in loops]
    steps = steps_per_task(math.prod(extents), nbytes)
    tile = tile_of(extents, steps)
    if len(loops) > 1 and abs(loops[-1][2]) >= LINE_BYTES > nbytes and not any(loops[-1][3:]):
        # This read transposes. Tile it so a few rows of the data stay cached until fully read.
        rows = min(max(LINE_BYTES // nbytes, tuning.ROWS_READ_ACROSS), extents[-1])
        tile = [*tile_of(extents[:-1], max(steps // rows, extents[-2])), rows]
    nest, words = _described(loops, data, indexed, indices, nbytes)
    return nest, (*tiling(extents, tile), *words)


def _read_by_numpy(
    data: Data, layout: Layout, axes: Axes, indexed: tuple[int, ...], *indices: Data
) -> Data:
    grids = np.ix_(*(range(1 if axis is None else data.shape[axis]) for axis in axes))
    items = dict(zip((*axes, *indexed), (*grids, *indices), strict=True))
    out = pool.allocate(layout)[0]
    out[...] = data[tuple(items[axis] for axis in range(data.ndim))]
    return out


@instead_of(_read_by_numpy)
def read(
    data: Data, layout: Layout, axes: Axes, indexed: tuple[int, ...], *indices: Data
) -> Data | None:
    """Return the picked elements in a dense layout, which has at least one axis."""
    if not (data.size and layout.size):
        return None
    nest, plan = _read_plan(layout, axes, indexed, layout_of(data), *map(layout_of, indices))
    (out, address), failed = pool.allocate(layout), np.zeros(1, int64)
    launch((_reading, nest), *plan, address, data, *indices, failed)
    return None if failed[0] else out


def picked(vector: Data, indices: Data) -> Data:
    """Return `vector[indices]`, where both are one-dimensional."""
    if not is_large(indices.size):
        return vector.take(indices)
    return read(vector, dense(vector.dtype, indices.shape), (None,), (0,), indices)


def _checking(code: Builder, dtype: DType) -> None:
    ((start, stop),) = bounds(code)
    indices, extent, failed = code.arguments(3)
    for position, lanes in code.by_vectors(start, stop, code.vector_bytes // 4):
        index = convert(code.load(indices + position * dtype.itemsize, dtype, lanes), int64)
        with code.when(as_bits(~is_below(index + extent, extent * 2)).ne(0), rare=True):
            code.store(failed, 1)


def are_inside(indices: Data, extent: int) -> bool:
    """Whether every index is in `range(-extent, extent)`."""
    flat, failed = indices.ravel("K"), np.zeros(1, int64)
    launch((_checking, flat.dtype), *vector_runs(flat), flat, extent, failed)
    return not failed[0]


def _updating(code: Builder, nest: _Nest, dtype: DType, combine: Lowering | None) -> None:
    """Each task owns a range of the first index, and skips updates outside that range."""
    walk, size = _Walk(code, nest), dtype.itemsize
    tiles, share = code.arguments(2)
    lowest = code.now(code.task / tiles * share)
    from_step, to_step, *others = nest.strides
    is_run = to_step == size and from_step is not None and set(others) == {0} and nest.rank > 1

    def update(to: Expr, source: Expr, lanes: int = 1) -> None:
        value = code.load(source, dtype, lanes if from_step else 1)
        code.store(to, combine(code.load(to, dtype, lanes), value) if combine else value, lanes)

    def visit(level: int, outer: Sequence[Expr]) -> None:
        if level == nest.rank and combine:
            update(outer[1], outer[0])
        elif level == nest.rank:
            code.copy(outer[1], outer[0], walk.nbytes)
        elif level == nest.rank - 1 and is_run:
            for position, lanes in code.by_vectors(*walk.bounds[level], code.vector_bytes // size):
                update(outer[1] + position * size, outer[0] + position * (from_step or 0), lanes)
        else:
            for addresses in walk.turns(level, outer):
                found = walk.follow(level, addresses, code.scratch)
                is_shared = 0 in found and not (level == nest.rank - 1 and nest.length)
                with code.when(is_below(found[0] - lowest, share)) if is_shared else nullcontext():
                    visit(level + 1, addresses)

    visit(0, walk.starts)


def _update_order(picked: Layout, data: Layout, axes: Axes, indexed: Sequence[int]) -> list[int]:
    """Order the loops by the data's strides, keeping the indices' axes together and in order."""
    step = min(abs(data.strides[axis]) for axis in indexed)
    moves = [step if axis is None else abs(data.strides[axis]) for axis in axes]
    return sorted(range(len(picked.shape)), key=lambda n: -moves[n])


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _update_plan(
    picked: Layout,
    axes: Axes,
    indexed: tuple[int, ...],
    is_copy: bool,
    data: Layout,
    *indices: Layout,
) -> tuple[_Nest, tuple[int, ...], bool]:
    """Return the nest, its arguments, and whether tasks should split the first index's range."""
    itemsize = data.dtype.itemsize
    loops = _loops(picked, data, axes, indices, _update_order(picked, data, axes, indexed))
    nbytes = _as_records(loops, itemsize) if is_copy else itemsize
    if not loops or (len(loops) == 1 and loops[0][2]):
        loops.insert(0, (1, 0, 0, *(0 for _ in indices)))
    nest, words = _described(loops, data, indexed, indices, nbytes)
    extents = [loop[0] for loop in loops]
    # Updates that may collide must stay in one task, so only an outer loop over a data axis is cut.
    tile = list(extents)
    if loops[0][2]:
        tile[0] = tile_of(extents, steps_per_task(math.prod(extents), nbytes))[0]
    # If the range is split, every task reads all the indices. That pays only if each index selects
    # a whole row.
    is_rows = nbytes * math.prod(extents[nest.indices[0][1] + 1 :]) >= LINE_BYTES
    is_divided = is_rows and tile == extents and picked.nbytes > tuning.CACHED_BYTES
    return nest, (*tiling(extents, tile), *words), is_divided


@declining
def update(
    data: Data, values: Data, ufunc: np.ufunc | None, axes: Axes, indices: dict[int, Data]
) -> bool:
    """Assign to the picked elements, or combine them with `values`, in the order of the indices.

    `values` has the data's dtype and the picked shape. Return False, with nothing changed, if NumPy
    has to do it, as when an index is out of bounds.
    """
    target, dtype = layout_of(data), data.dtype
    if not ((ufunc is None or is_real(dtype)) and data.size and values.size) or target.repeats:
        return False
    if not all(are_inside(index, data.shape[axis]) for axis, index in indices.items()):
        return False
    layouts, indexed = map(layout_of, indices.values()), tuple(indices)
    nest, plan, is_divided = _update_plan(
        layout_of(values), axes, indexed, not ufunc, target, *layouts
    )
    extent, tiles = data.shape[indexed[0]], plan[0]
    share = -(-extent // ranges_for_threads()) if is_divided else extent
    moved = dtype if ufunc else np.dtype(f"u{min(dtype.itemsize, 8)}")
    routine = (_updating, nest, moved, _COMBINE.get(ufunc))
    launch(
        routine,
        tiles * -(-extent // share),
        *plan[1:],
        values,
        data,
        *indices.values(),
        tiles,
        share,
    )
    return True
