"""Copying any number of arrays into their places in a new one, with a single compiled routine.

A table describes each piece as rows and columns. Each task copies the same band of rows (or of
columns) from several consecutive pieces.
"""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    launch,
    steps_per_task,
    tiling,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, Shape, address_of
from ndfuse._basics.sizes import is_large
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import select
from ndfuse._ir.tiles import joined_loops
from ndfuse._memory import pool

# A piece's two addresses, and the extent and both strides of its rows and of its columns.
_FIELDS = 8


def _copying(code: Builder, itemsize: int) -> None:
    pieces, (band, _) = bounds(code, 2)
    table, bands = code.arguments(2)
    for piece in code.range(*pieces):
        fields = (code.load(table + (piece * _FIELDS + n) * 8) for n in range(_FIELDS))
        to, source, rows, to_row, source_row, columns, to_column, source_column = fields
        is_tall = rows >= bands
        top, bottom = (select(is_tall, rows * (band + n) / bands, rows * n) for n in (0, 1))
        left, right = (
            code.now(select(is_tall, columns * n, columns * (band + n) / bands)) for n in (0, 1)
        )
        is_run = code.now(to_column.eq(itemsize) & source_column.eq(itemsize))
        for row in code.range(top, bottom):
            a, b = code.now(to + row * to_row), code.now(source + row * source_row)
            for is_whole in code.either(is_run):
                if is_whole:
                    code.copy(a + left * itemsize, b + left * itemsize, (right - left) * itemsize)
                    continue
                for column in code.range(left, right):
                    code.copy(a + column * to_column, b + column * source_column, itemsize)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _block(shape: Shape, to: Shape, source: Shape) -> tuple[int, ...] | None:
    """Return a piece's row and column extents and strides, or None if it needs over two loops."""
    loops = joined_loops(sorted(zip(shape, to, source, strict=True), key=lambda loop: -loop[1]))
    return None if len(loops) > 2 else (*(1, 0, 0) * (2 - len(loops)), *itertools.chain(*loops))


@declining
def copy_pieces(
    out: Data, pieces: Sequence[Data], offsets: Sequence[int], strides: Shape, is_interleaved: bool
) -> bool:
    """Copy each piece to its offset in bytes, laid out by `strides`, or return False."""
    table, start, dtype = array("q"), address_of(out), out.dtype
    for piece, offset in zip(pieces, offsets, strict=False):
        block = _block(piece.shape, strides, piece.strides)
        if block is None or piece.dtype != dtype:
            return False
        table.extend((start + offset, address_of(piece), *block))
    steps = out.nbytes // tuning.FIXED_RECORD_BYTES
    tasks = max(steps // steps_per_task(steps, tuning.FIXED_RECORD_BYTES), 1)
    # Interleaved pieces share cache lines, and uneven pieces would unbalance the tasks. In both
    # cases, split by bands only, and not by pieces.
    is_even = max(piece.size for piece in pieces) * len(pieces) <= 2 * out.size
    groups = min(tasks, len(pieces)) if is_even and not is_interleaved else 1
    bands = -(-tasks // groups)
    cuts = tiling((len(pieces), bands), (-(-len(pieces) // groups), 1))
    launch((_copying, dtype.itemsize), *cuts, table.buffer_info()[0], bands)
    return True


def copy_into(out: Data, data: Data) -> None:
    """Copy to an array of the same shape, which shares no memory with the data."""
    is_due = is_large(data.size, tuning.THREADED_COPY_FACTOR)
    if not (is_due and copy_pieces(out, [data], [0], out.strides, False)):
        out[...] = data


def joined(layout: Layout, axis: int, *pieces: Data) -> Data:
    """Concatenate pieces that exactly fill a dense layout, or stack them if it has more axes."""
    out, is_stack = pool.allocate(layout)[0], pieces[0].ndim < len(layout.shape)
    if is_large(layout.size, tuning.THREADED_COPY_FACTOR):
        strides, step = layout.byte_strides, layout.byte_strides[axis]
        extents = [1] * len(pieces) if is_stack else [piece.shape[axis] for piece in pieces]
        offsets = [step * n for n in itertools.accumulate(extents, initial=0)]
        strides = strides[:axis] + strides[axis + is_stack :]
        if copy_pieces(out, pieces, offsets, strides, layout.order[:1] != (axis,)):
            return out
    key = (*(slice(None),) * axis, None)
    return np.concatenate([x[key] for x in pieces] if is_stack else pieces, axis, out=out)
