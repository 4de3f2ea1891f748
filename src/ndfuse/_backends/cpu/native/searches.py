"""Looking up many values in one sorted table, without branching on the values.

A short table is scanned against whole vectors of values. A long one is binary-searched for several
values at once, so that their loads overlap.
"""

# The body of a `Builder` loop runs once, to emit code, so late binding in closures is harmless.
# ruff: noqa: B023

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    is_below,
    is_real,
    launch,
    runs,
    steps_per_task,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, bool_, int32, int64, uint8
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, convert, isnan, select
from ndfuse._memory import pool

# The insertion point to the left or right of equal entries, or whether the value is in the table.
Question: TypeAlias = Literal["left", "right", "member"]

_TOGETHER = 8


def _searching(
    code: Builder, given: DType, dtype: DType, question: Question, is_short: bool
) -> None:
    ((start, stop),) = bounds(code)
    data, table, count, nan_place, out = code.arguments(5)
    size = dtype.itemsize

    def value_at(position: Expr, lanes: int = 1) -> Expr:
        return code.now(convert(code.load(data + position * given.itemsize, given, lanes), dtype))

    def is_before(address: Expr, value: Expr) -> Expr:
        entry = code.load(address, dtype)
        return entry < value if question == "left" else entry <= value

    def answer(position: Expr, value: Expr, found: Expr, lanes: int = 1) -> None:
        if question == "member":
            code.store(out + position, convert(found, bool_), lanes)
        else:
            place = convert(found, int64)
            place = select(isnan(value), nan_place, place) if dtype.kind == "f" else place
            code.store(out + position * 8, place, lanes)

    if is_short:
        for position, lanes in code.by_vectors(start, stop, code.vector_bytes // 2):
            value, passed = value_at(position, lanes), code.variable(0, int32, lanes)
            for entry in code.range(table, table + count * size, size):
                is_member = question == "member"
                hit = code.load(entry, dtype).eq(value) if is_member else is_before(entry, value)
                passed.value += convert(hit, int32)
            answer(position, value, passed.value, lanes)
        return
    for position, together in code.by_vectors(start, stop, _TOGETHER):
        values = [value_at(position + n) for n in range(together)]
        lows, left = [code.variable(table) for _ in values], code.variable(count)
        with code.repeating(lambda: left.value > 1):
            half = left.value >> 1
            for low, value in zip(lows, values, strict=True):
                middle = low.value + half * size
                low.value = select(is_before(middle, value), middle, low.value)
            left.value -= half
        for n, (low, value) in enumerate(zip(lows, values, strict=True)):
            if question == "member":
                answer(position + n, value, code.load(low.value, dtype).eq(value))
            else:
                place = (low.value - table) >> (size.bit_length() - 1)
                answer(position + n, value, place + convert(is_before(low.value, value), int64))


def suits(table: Data, values: Data) -> bool:
    """Whether there are enough values to look up, in dtypes that the processor can compare."""
    is_worthwhile = is_large(values.size) and table.size > 0
    return is_worthwhile and is_real(table.dtype) and is_real(values.dtype)


@declining
def looked_up(table: Data, values: Data, question: Question) -> Data:
    """Answer the question for each value, in C order. NaNs sort last, and equal nothing."""
    table, flat = np.ascontiguousarray(table, np.result_type(table, values)), values.ravel()
    out = pool.allocate(dense(bool_ if question == "member" else int64, values.shape))[0]
    is_placed = table.dtype.kind == "f" and question == "left"
    nan_place = int(table.searchsorted(table.dtype.type("nan"))) if is_placed else table.size
    routine = (_searching, flat.dtype, table.dtype, question, table.nbytes <= tuning.SCANNED_BYTES)
    size = steps_per_task(flat.size * tuning.SEARCH_COST) // tuning.SEARCH_COST
    launch(routine, *runs(flat.size, size), flat, table, table.size, nan_place, out)
    return out


def _marking(code: Builder, dtype: DType) -> None:
    ((start, stop),) = bounds(code)
    data, lowest, count, marks, out = code.arguments(5)
    for position in code.unrolled(start, stop):
        place = convert(code.load(data + position * dtype.itemsize, dtype), int64) - lowest
        code.store(
            out + position, code.load(marks + select(is_below(place, count), place, count), uint8)
        )


@declining
def marked(table: Data, values: Data) -> Data:
    """Return whether each integer is in a sorted table, using a byte map of the table's range."""
    lowest, flat = int(table[0]), values.ravel()
    count = int(table[-1]) - lowest + 1
    marks, out = np.zeros(count + 1, bool_), pool.allocate(dense(bool_, values.shape))[0]
    marks[table.astype(int64) - lowest] = True
    cuts = runs(flat.size, steps_per_task(flat.size))
    launch((_marking, flat.dtype), *cuts, flat, lowest, count, marks, out)
    return out
