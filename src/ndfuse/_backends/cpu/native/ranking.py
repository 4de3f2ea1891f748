"""Top-k of each row, and selection of the elements of given ranks, without a full sort."""

# The body of a `Builder` loop runs once, to emit code, so late binding in closures is harmless.
# ruff: noqa: B023

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ndfuse._backends.cpu import program
from ndfuse._backends.cpu.native.counting import extremes
from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    instead_of,
    launch,
    runs,
    steps_per_task,
    task_share,
    vector_runs,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, int32, int64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_small
from ndfuse._ir import reducers
from ndfuse._ir.builder import Builder, Variable
from ndfuse._ir.scalar import Expr, bits, convert, isnan, select
from ndfuse._ir.vectors import as_bits, count_bits, vector
from ndfuse._memory import pool

# Each of the arrays in a thread's scratch memory has room for this many words.
_ROOM = 4 * tuning.RANKED_UP_TO


def _key(value: Expr, is_largest: bool) -> Expr:
    """Return a signed integer that is greater for a better element, and equal for an equal one."""
    wide = int64 if value.dtype.itemsize == 8 else int32
    highest = int(np.iinfo(wide).max)
    if value.kind == "f":
        key = bits(value + 0.0)  # This makes -0.0 into 0.0.
        key = select(isnan(value), highest, key ^ ((key >> 8 * wide.itemsize - 1) & highest))
    else:
        key = convert(value, wide) ^ (~highest if value.kind == "u" else 0)
    return key if is_largest else ~key


class _Candidates:
    """Keys and their positions, in scratch memory. Equal keys are in the order of the positions."""

    def __init__(self, code: Builder, dtype: DType) -> None:
        self.code, self.dtype, self.size = code, dtype, dtype.itemsize
        self.lanes = code.vector_bytes // dtype.itemsize
        arrays = [code.now(code.scratch + n * _ROOM * 8) for n in range(5)]
        self.keys, self.positions, self.ranks, self.ranked_keys, self.ranked_positions = arrays

    def rank(self, count: Expr) -> None:
        """Sort the candidates without branching: each one's rank is the number of better ones."""
        code, dtype, size, lanes = self.code, self.dtype, self.size, self.lanes
        for first in code.range(0, count, lanes):
            keys = code.load(self.keys + first * size, dtype, lanes)
            numbers = code.now(vector(range(lanes), dtype) + convert(first, dtype))
            ranks = code.variable(0, dtype, lanes)
            for n in code.range(0, count):
                other = code.load(self.keys + n * size, dtype)
                is_better = (other > keys) | (other.eq(keys) & (convert(n, dtype) < numbers))
                ranks.value += convert(is_better, dtype)
            code.store(self.ranks + first * size, ranks.value, lanes)
        for n in code.range(0, count):
            rank = convert(code.load(self.ranks + n * size, dtype), int64)
            code.store(self.ranked_keys + rank * size, code.load(self.keys + n * size, dtype))
            code.store(self.ranked_positions + rank * 8, code.load(self.positions + n * 8))


def _choosing(code: Builder, dtype: DType, is_largest: bool) -> None:
    """Find the top `k` of each row.

    The row is split into interleaved groups. The k-th largest of the groups' maxima is a lower
    bound for the answer, so most elements can be skipped.
    """
    ((start, stop),) = bounds(code)
    data, stride, length, k, out = code.arguments(5)
    wide = int64 if dtype.itemsize == 8 else int32
    found, size = _Candidates(code, wide), wide.itemsize
    lanes, lowest, highest = found.lanes, int(np.iinfo(wide).min), int(np.iinfo(wide).max)
    groups = code.now((k + (k >> 1) + (lanes - 1)) & -lanes)
    room = code.now(2 * groups + 2 * lanes)

    def keys_at(row: Expr, position: Expr, active: Expr | None = None) -> Expr:
        return _key(code.load(row + position * dtype.itemsize, dtype, lanes, active), is_largest)

    def bound_of(row: Expr) -> Expr:
        for group in code.range(0, groups, lanes):
            code.store(found.keys + group * size, keys_at(row, group), lanes)
        for first in code.range(groups, length - groups + 1, groups):
            for group in code.range(0, groups, lanes):
                best = code.load(found.keys + group * size, wide, lanes)
                best = reducers.maximum(best, keys_at(row, first + group))
                code.store(found.keys + group * size, best, lanes)
        found.rank(groups)
        return code.load(found.ranked_keys + (k - 1) * size, wide)

    def collect(row: Expr, position: Variable, count: Variable, bound: Expr) -> None:
        with code.repeating(lambda: (position.value < length) & (count.value < room)):
            here = position.value
            keys, passed = code.variable(0, wide, lanes), code.variable(-1)
            for is_whole in code.either(here + lanes <= length):
                keys.value = keys_at(row, here, None if is_whole else length - here)
                passed.value = -1 if is_whole else (code.number(1) << (length - here)) - 1
            passed.value &= as_bits(keys.value >= bound)
            code.store(found.ranks, keys.value, lanes)
            for lane in code.set_bits(passed.value):
                code.store(
                    found.keys + count.value * size, code.load(found.ranks + lane * size, wide)
                )
                code.store(found.positions + count.value * 8, here + lane)
                count.value += 1
            position.value += lanes

    for number in code.range(start, stop):
        row, bound = code.now(data + number * stride), code.variable(lowest, wide)
        with code.when(length >= 2 * groups):
            bound.value = bound_of(row)
        position, count = code.variable(0), code.variable(0)
        with code.repeating(lambda: position.value < length):
            collect(row, position, count, bound.value)
            found.rank(count.value)
            with code.when(position.value < length, rare=True):
                # The buffer is full. Keep the best k, and accept only strictly better ones now.
                code.copy(found.keys, found.ranked_keys, k * size)
                code.copy(found.positions, found.ranked_positions, k * 8)
                last = code.load(found.keys + (k - 1) * size, wide)
                bound.value, count.value = last + convert(last < highest, wide), k
        code.copy(out + number * k * 8, found.ranked_positions, k * 8)


@declining
def best_positions(rows: Data, k: int, is_largest: bool) -> Data:
    """Return where the `k` best of each contiguous row are, best first. NaN is the largest."""
    assert 0 < k <= min(rows.shape[1], tuning.RANKED_UP_TO)
    out = pool.allocate(dense(int64, (len(rows), k)))[0]
    steps = rows.shape[1] // 8 + 8 * k
    cuts = runs(len(rows), -(-steps_per_task(len(rows) * steps) // steps))
    launch((_choosing, rows.dtype, is_largest), *cuts, rows, rows.strides[0], rows.shape[1], k, out)
    return out


def _sides(code: Builder, dtype: DType) -> Iterator[tuple[Expr, Expr, int]]:
    """Yield each vector of the task's elements, its mask of `< pivot`, and its lane count."""
    ((start, stop),) = bounds(code)
    data, pivots = code.arguments(2)
    pivot = code.load(pivots, dtype)
    for position, lanes in code.by_vectors(start, stop, code.vector_bytes // dtype.itemsize):
        value = code.load(data + position * dtype.itemsize, dtype, lanes)
        yield value, value < pivot, lanes


def _counting_below(code: Builder, dtype: DType) -> None:
    (counts,) = code.arguments(1)
    total = code.variable(0)
    for _, is_low, _ in _sides(code, dtype):
        total.value += count_bits(as_bits(is_low))
    code.store(counts + code.task * 8, total.value)


def _dividing(code: Builder, dtype: DType) -> None:
    lows, highs, low_out, high_out = code.arguments(4)
    shares = [task_share(code, counts) for counts in (lows, highs)]
    places = [code.variable(first) for first, _ in shares]
    for value, is_low, _ in _sides(code, dtype):
        for mask, out, place, (_, end) in zip(
            (is_low, ~is_low), (low_out, high_out), places, shares, strict=True
        ):
            following = place.value + count_bits(as_bits(mask))
            with code.when(following <= end):
                code.store_selected(out + place.value * dtype.itemsize, value, mask)
                place.value = following


def can_divide(dtype: DType) -> bool:
    """Whether the processor has a compress instruction for this dtype."""
    return dtype.itemsize in (4, 8) and dtype.kind in "iuf" and program.target().has_masks


@declining
def divided(flat: Data, share: float) -> tuple[Data, int]:
    """Partition a copy around a pivot near quantile `share`. Return it and the count below."""
    sample = np.sort(flat[:: flat.size // tuning.PIVOT_SAMPLES | 1])
    pivot = sample[int(share * (len(sample) - 1)) :]
    tasks, *cuts = vector_runs(flat)
    lows, out = np.empty(tasks, int64), pool.allocate(dense(flat.dtype, flat.shape))[0]
    launch((_counting_below, flat.dtype), tasks, lows, *cuts, flat, pivot)
    highs, cut = cuts[1] - lows, sum(lows.tolist())
    highs[-1] -= tasks * cuts[1] - flat.size
    launch((_dividing, flat.dtype), tasks, lows, highs, out, out[cut:], *cuts, flat, pivot)
    return out, cut


def _of_ranks(flat: Data, ranks: list[int]) -> list[Data]:
    """Quickselect the ascending `ranks`, each time cutting off the longest part that has none."""
    if not ranks:
        return []
    if not is_small(flat.size):
        # A sampled pivot's quantile is nearly always within this margin of the one intended.
        margin = 1.5 / tuning.PIVOT_SAMPLES**0.5
        low, high = ranks[0] / flat.size - margin, ranks[-1] / flat.size + margin
        share = 0.5 if max(low, 1 - high) < 0.25 else low if low > 1 - high else high
        out, cut = divided(flat, share) or (flat, 0)
        # With many equal elements, partitioning gains little, and sorting is fast.
        if cut:
            below, above = [n for n in ranks if n < cut], [n - cut for n in ranks if n >= cut]
            if max(cut * bool(below), (flat.size - cut) * bool(above)) < 0.9 * flat.size:
                return _of_ranks(out[:cut], below) + _of_ranks(out[cut:], above)
    return [np.sort(flat)[ranks]]


def _by_sorting(flat: Data, ranks: Data) -> Data:
    ordered = np.sort(flat)
    return ordered[np.where(ordered[-1] == ordered[-1], ranks, -1)]


@instead_of(_by_sorting)
def of_ranks(flat: Data, ranks: Data) -> Data:
    """Return `sort(flat)[ranks]`, or all NaNs if `flat` contains a NaN."""
    if flat.dtype.kind == "f" and np.isnan(highest := extremes(flat)[1]):
        return np.full(ranks.shape, highest)
    wanted = sorted(set(ranks.ravel().tolist()))
    return np.concatenate(_of_ranks(flat, wanted))[np.searchsorted(wanted, ranks)]
