"""Counting elements by value, integer cumulative sums, and counting sort.

Each task counts into a private row of bins, so the number of tasks is limited by the cost of
clearing and summing those rows.
"""

# The body of a `Builder` loop runs once, to emit code, so late binding in closures is harmless.
# ruff: noqa: B023

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    instead_of,
    is_below,
    launch,
    ranges_for_threads,
    runs,
    steps_per_task,
    task_share,
    vector_runs,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, float64, int64, uint64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large
from ndfuse._ir import reducers
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, convert, select
from ndfuse._memory import pool


def _bounding(code: Builder, dtype: DType) -> None:
    ((start, stop),) = bounds(code)
    data, found = code.arguments(2)
    size = dtype.itemsize
    lanes, first = 2 * LINE_BYTES // size, code.load(data, dtype)
    ends = {
        combine: code.variable(first, lanes=lanes)
        for combine in (reducers.minimum, reducers.maximum)
    }
    for position, count in code.by_vectors(start, stop, lanes):
        value = code.load(data + position * size, dtype, count)
        for combine, end in ends.items():
            end.value = combine(value, end.value)
    for n, end in enumerate(ends.values()):
        code.store(found + (code.task * 2 + n) * (lanes * size), end.value, lanes)


def extremes(flat: Data) -> tuple[Any, Any]:
    """Return the least and the greatest of a contiguous vector. A NaN makes both NaN."""
    cuts = vector_runs(flat)
    found = np.empty((cuts[0], 4 * LINE_BYTES // flat.itemsize), flat.dtype)
    launch((_bounding, flat.dtype), *cuts, flat, found)
    return found.min(), found.max()


def _rows(size: int, bins: int) -> tuple[Data, tuple[int, ...]]:
    """Return a zeroed row of bins per task, padded against false sharing, and the tiling."""
    wanted = size // max(tuning.ELEMENTS_PER_BIN * bins, tuning.ROUTINE_TASK_STEPS)
    cuts = runs(size, -(-size // min(max(wanted, 1), ranges_for_threads())))
    rows = pool.allocate(dense(int64, (cuts[0], bins + LINE_BYTES // 8)))[0]
    rows.fill(0)
    return rows, cuts


def _counters(code: Builder, dtype: DType) -> Iterator[tuple[Expr, Expr]]:
    """Yield each position in the task's share of some integers, and the address of its count."""
    ((start, stop),) = bounds(code)
    data, lowest, bins, rows, stride = code.arguments(5)
    row = code.now(rows + code.task * stride)
    for position in code.unrolled(start, stop):
        place = convert(code.load(data + position * dtype.itemsize, dtype), int64) - lowest
        with code.when(is_below(place, bins)):
            yield position, row + place * 8


def _tallying(code: Builder, dtype: DType) -> None:
    for _, counter in _counters(code, dtype):
        code.store(counter, code.load(counter) + 1)


def _tallied(flat: Data, lowest: int, bins: int) -> tuple[Data, tuple[Any, ...]]:
    rows, cuts = _rows(flat.size, bins)
    arguments: tuple[Any, ...] = (*cuts, flat, lowest, bins, rows, rows.strides[0])
    launch((_tallying, flat.dtype), *arguments)
    return rows[:, :bins], arguments


def tally(flat: Data, lowest: int, bins: int) -> Data:
    """Count each of the `bins` integers from `lowest` up in a contiguous vector."""
    rows, _ = _tallied(flat, lowest, bins)
    counts: Data = rows[0] if len(rows) == 1 else rows.sum(0)
    return counts


@declining
def narrow_range(flat: Data, elements_per_bin: int) -> tuple[int, int] | None:
    """Return the minimum and the number of bins spanned, or None if there are too many bins."""
    if flat.dtype.kind not in "iu":
        return None
    lowest, highest = map(int, extremes(flat))
    bins = highest - lowest + 1
    return (lowest, bins) if bins * elements_per_bin <= flat.size and highest < 2**63 else None


def _placing(code: Builder, dtype: DType) -> None:
    out, size = code.arguments(2)
    for position, counter in _counters(code, dtype):
        place = code.load(counter)
        code.store(counter, place + 1)
        with code.when(place < size):
            code.store(out + place * 8, position)


@declining
def positions_by_counting(flat: Data, lowest: int, bins: int) -> Data:
    """Return the stable `argsort` of integers in `range(lowest, lowest + bins)`."""
    rows, (tasks, *arguments) = _tallied(flat, lowest, bins)
    rows.T[...] = rows.T.cumsum().reshape(bins, -1) - rows.T
    out = pool.allocate(dense(int64, flat.shape))[0]
    launch((_placing, flat.dtype), tasks, out, out.size, *arguments)
    return out


def _binning(code: Builder, dtype: DType) -> None:
    """Estimate each bin arithmetically, then correct for rounding by comparing with the edges."""
    ((start, stop),) = bounds(code)
    data, edges, bins, rows, stride = code.arguments(5)
    row, highest = code.now(rows + code.task * stride), code.now(convert(bins + 1, float64))
    first, last = code.load(edges + 8, float64), code.load(edges + (bins + 1) * 8, float64)
    scale = code.now(convert(bins, float64) / (last - first))
    block, lanes = 256, code.vector_bytes // 8
    values, guesses = code.scratch, code.scratch + block * 8
    for offset in code.range(start, stop, block):
        count = code.now(select(stop - offset < block, stop - offset, block))
        for n, width in code.by_vectors(0, count, lanes):
            value = convert(code.load(data + (offset + n) * dtype.itemsize, dtype, width), float64)
            guess = (value - first) * scale + 1
            guess = select(guess > 0, select(guess < highest, guess, highest), 0)
            code.store(values + n * 8, value, width)
            code.store(guesses + n * 8, convert(guess, int64) * 8, width)
        for n in code.range(0, count):
            value, place = (
                code.load(values + n * 8, float64),
                code.variable(code.load(guesses + n * 8)),
            )
            with code.repeating(lambda: value < code.load(edges + place.value, float64), rare=True):
                place.value -= 8
            with code.repeating(
                lambda: value >= code.load(edges + place.value + 8, float64), rare=True
            ):
                place.value += 8
            code.store(row + place.value, code.load(row + place.value) + 1)


def tally_evenly(flat: Data, edges: Data) -> Data:
    """Return how many elements lie between each two evenly spaced edges. The last bin is closed."""
    bins = len(edges) - 1
    # Two extra bins catch values out of range. Their outer edges are NaN, which stops the search.
    padded = np.full(bins + 3, np.nan)
    padded[1:-1] = edges
    padded[-2] = np.nextafter(padded[-2], np.inf)
    rows, cuts = _rows(flat.size, bins + 2)
    launch((_binning, flat.dtype), *cuts, flat, padded, bins, rows, rows.strides[0])
    counts: Data = rows[:, 1 : bins + 1].sum(0)
    return counts


def _repeating(code: Builder, dtype: DType) -> None:
    """Repeat with whole-vector stores. Any excess is overwritten by the next element's run."""
    ((start, stop),) = bounds(code)
    data, counts, totals, out = code.arguments(4)
    size, lanes = dtype.itemsize, code.vector_bytes // dtype.itemsize
    first, end = task_share(code, totals)
    filled = code.variable(first)
    for position in code.range(start, stop):
        value, count = code.load(data + position * size, dtype), code.load(counts + position * 8)
        here = filled.value
        for is_short in code.either(
            is_below(count, code.number(lanes + 1)) & (here + lanes <= end)
        ):
            if is_short:
                code.store(out + here * size, value, lanes)
                filled.value = here + count
                continue
            filled.value = select(is_below(count, end - here), here + count, end)
            for place, width in code.by_vectors(here, filled.value, lanes):
                code.store(out + place * size, value, width)


@declining
def repeated(flat: Data, counts: Data) -> Data | None:
    """Return `flat.repeat(counts)`, for contiguous vectors, and counts that have been checked."""
    size = min(steps_per_task(flat.size), -(-flat.size // tuning.WAKE_FROM_TASKS))
    totals = np.add.reduceat(counts, np.arange(0, flat.size, size))
    if totals.min() < 0:
        return None
    out = pool.allocate(dense(flat.dtype, (sum(totals.tolist()),)))[0]
    routine = (_repeating, np.dtype(f"u{flat.itemsize}"))
    launch(routine, *runs(flat.size, size), flat, counts, totals, out)
    return out


@declining
def sorted_by_counting(flat: Data, lowest: int, bins: int) -> Data | None:
    """Return a sorted copy of integers in `range(lowest, lowest + bins)`."""
    out = repeated(values_from(lowest, bins, flat.dtype), tally(flat, lowest, bins))
    return out if out is not None and out.size == flat.size else None


def values_from(lowest: int, count: int, dtype: DType) -> Data:
    return (np.arange(count) + lowest).astype(dtype)


def _totalling(code: Builder, dtype: DType, is_second: bool) -> None:
    ((start, stop),) = bounds(code)
    data, totals, out = code.arguments(3)

    def term(position: Expr, lanes: int = 1) -> Expr:
        return convert(code.load(data + position * dtype.itemsize, dtype, lanes), int64)

    if is_second:
        total = code.variable(task_share(code, totals)[0])
        for position in code.unrolled(start, stop):
            total.value += term(position)
            code.store(out + position * 8, total.value)
        return
    lanes = code.vector_bytes // 4
    sums, total = code.variable(0, int64, lanes), code.variable(0)
    for position, count in code.by_vectors(start, stop, lanes):
        (sums if count > 1 else total).value += term(position, count)
    code.store(code.scratch, sums.value, lanes)
    for lane in code.range(0, lanes):
        total.value += code.load(code.scratch + lane * 8)
    code.store(totals + code.task * 8, total.value)


@instead_of(np.cumsum)
def running_totals(flat: Data) -> Data | None:
    """Return the `cumsum` of integers or booleans, whose sums can be reordered exactly."""
    if not (is_large(flat.size) and flat.flags.c_contiguous):
        return None
    cuts = runs(flat.size, steps_per_task(flat.size))
    layout = dense(uint64 if flat.dtype.kind == "u" else int64, flat.shape)
    totals, out = np.empty(cuts[0], int64), pool.allocate(layout)[0]
    for is_second in (False, True):
        launch((_totalling, flat.dtype, is_second), *cuts, flat, totals, out)
    return out
