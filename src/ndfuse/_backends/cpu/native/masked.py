"""Selecting by a mask in two passes: count each task's true elements, then write at its offset.

The second pass takes the mask 64 elements at a time and visits only the bits that are set, so its
time is proportional to the number selected, and it does not branch on individual elements.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ndfuse._backends.cpu.native.launch import (
    bounds,
    fixed_length,
    instead_of,
    launch,
    runs,
    steps_per_task,
    task_share,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, bool_, float64, int64
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._basics.sizes import is_large
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, convert, select
from ndfuse._ir.tiles import joined_loops
from ndfuse._ir.vectors import as_bits, count_bits
from ndfuse._memory import pool

_WORD = 64


def _words(code: Builder, mask: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Yield every 64th position in the task's share of a mask, with its elements as a word."""
    ((start, stop),) = bounds(code)
    for position in code.range(start, stop, _WORD):
        word = code.variable(0)
        for is_whole in code.either(position + _WORD <= stop):
            if is_whole:
                word.value = as_bits(code.load(mask + position, bool_, _WORD))
                continue
            for bit in code.range(0, stop - position):
                word.value |= convert(code.load(mask + position + bit, bool_), int64) << bit
        yield position, word.value


def _counting(code: Builder) -> None:
    mask, counts = code.arguments(2)
    total = code.variable(0)
    for _, word in _words(code, mask):
        total.value += count_bits(word)
    code.store(counts + code.task * 8, total.value)


class _Counted(NamedTuple):
    """A mask's count of true elements, and the launch arguments for `_selected`."""

    total: int
    tasks: int
    arguments: tuple[Data | int, ...]


def _counted(mask: Data, nbytes: int = 1) -> _Counted:
    flat = mask.ravel()
    tasks, *cuts = runs(flat.size, -(-2 * steps_per_task(flat.size // 2, nbytes) // _WORD) * _WORD)
    counts = np.empty(tasks, int64)
    arguments: tuple[Data | int, ...] = (flat, counts, *cuts)
    launch((_counting,), tasks, *arguments)
    return _Counted(sum(counts.tolist()), tasks, arguments)


def _selected(code: Builder) -> Iterator[tuple[Expr, Expr]]:
    """Yield the position of each true element, and how many come before it."""
    mask, counts = code.arguments(2)
    first, end = task_share(code, counts)
    number = code.variable(first)
    for position, word in _words(code, mask):
        # The mask may have changed since it was counted.
        for bit in code.set_bits(select(number.value + count_bits(word) <= end, word, 0)):
            yield position + bit, number.value
            number.value += 1


class _Unravelling:
    """Turns a flat position into coordinates. Multiplying by reciprocals is exact below 2**50."""

    def __init__(self, code: Builder, rank: int) -> None:
        self._extents = [(n, code.now(1.0 / convert(n, float64))) for n in code.arguments(rank - 1)]

    def __call__(self, position: Expr) -> list[Expr]:
        found = []
        for extent, inverse in reversed(self._extents):
            rest = convert((convert(position, float64) + 0.5) * inverse, int64)
            found.append(position - rest * extent)
            position = rest
        return [position, *reversed(found)]


def _locating(code: Builder, rank: int) -> None:
    unravelled, outs = _Unravelling(code, rank), code.arguments(rank)
    for position, number in _selected(code):
        for out, coordinate in zip(outs, unravelled(position), strict=True):
            code.store(out + number * 8, coordinate)


def _locate(mask: Data, counted: _Counted, outs: Sequence[Data]) -> None:
    launch((_locating, mask.ndim), counted.tasks, *mask.shape[1:], *outs, *counted.arguments)


@instead_of(np.nonzero)
def true_places(mask: Data) -> list[Data] | None:
    """Return the indices of the true elements, as one array for each axis."""
    if not is_large(mask.size):
        return None
    counted = _counted(mask)
    outs = [pool.allocate(dense(int64, (counted.total,)))[0] for _ in mask.shape]
    _locate(mask, counted, outs)
    return outs


@instead_of(np.argwhere)
def true_rows(mask: Data) -> Data | None:
    """Return the indices of the true elements, as one row for each."""
    if not (mask.ndim and is_large(mask.size)):
        return None
    counted = _counted(mask)
    out = pool.allocate(dense(int64, (counted.total, mask.ndim), (1, 0)))[0]
    _locate(mask, counted, list(out.T))
    return out


def _moving(code: Builder, rank: int, length: int | None, is_read: bool) -> None:
    unravelled, strides = _Unravelling(code, rank), code.arguments(rank)
    nbytes, data, packed, step = code.arguments(4)
    for position, number in _selected(code):
        place = data
        for coordinate, stride in zip(unravelled(position), strides, strict=True):
            place += coordinate * stride
        ends = (packed + number * step, place)
        code.copy(*(ends if is_read else ends[::-1]), length or nbytes)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _records(data: Layout, rank: int) -> tuple[int, tuple[int, ...]] | None:
    """Return the masked axes' loop count, with their extents, strides and the record size."""
    loops = list(zip(data.shape, data.byte_strides, strict=True))
    itemsize = data.dtype.itemsize
    (count, step), *others = joined_loops(loops[rank:]) or [(1, itemsize)]
    if others or step != itemsize or not data.size:
        return None
    extents, strides = zip(*(joined_loops(loops[:rank]) or [(1, 0)]), strict=True)
    return len(extents), (*extents[1:], *strides, count * itemsize)


def has_records(data: Layout, mask: Layout) -> bool:
    """Whether a mask covers the leading axes of a large array whose other axes are contiguous."""
    rank = len(mask.shape)
    is_leading = mask.dtype == bool_ and () != mask.shape == data.shape[:rank]
    return is_leading and is_large(data.size) and _records(data, rank) is not None


def _move(data: Data, rank: int, counted: _Counted, packed: Data, is_read: bool) -> None:
    records = _records(layout_of(data), rank)
    assert records
    loops, words = records
    routine = (_moving, loops, fixed_length(words[-1]), is_read)
    launch(routine, counted.tasks, *words, data, packed, packed.strides[0], *counted.arguments)


@instead_of(np.ndarray.__getitem__)
def selected(data: Data, mask: Data) -> Data | None:
    """Return `data[mask]`."""
    if not has_records(layout_of(data), layout_of(mask)):
        return None
    counted = _counted(mask, data.nbytes // mask.size)
    out = pool.allocate(dense(data.dtype, (counted.total, *data.shape[mask.ndim :])))[0]
    _move(data, mask.ndim, counted, out, True)
    return out


@instead_of(np.ndarray.__setitem__)
def assign(data: Data, mask: Data, values: Data) -> bool | None:
    """Do `data[mask] = values`. The three arrays must not share memory."""
    target, rest = layout_of(data), data.shape[mask.ndim :]
    if values.dtype != data.dtype or target.repeats or not has_records(target, layout_of(mask)):
        return None
    counted = _counted(mask, data.nbytes // mask.size)
    if values.shape == (counted.total, *rest):
        packed = np.ascontiguousarray(values)
    elif values.shape in ((), rest):
        packed = np.broadcast_to(np.full(rest, values), (2, *rest))
    else:
        return None
    _move(data, mask.ndim, counted, packed, False)
    return True
