"""Picking rows. A slice costs in proportion to the rows in it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data, int64
from ndfuse._core.calls import call, from_data
from ndfuse._core.convert import as_numpy
from ndfuse._sparse import kernels
from ndfuse._sparse.parts import Parts, convert


def _span(x: Parts) -> int:
    """Return how many keys a row covers."""
    return x.row_size if x.format == "coo" else 1


def _run(x: Parts, start: int, stop: int) -> Parts:
    shape = (stop - start, *x.shape[1:])
    if x.pointers is not None:
        pointers = x.pointers[start : stop + 1]
        first, last = pointers.item(0), pointers.item(-1)
        return Parts("csr", shape, x.values[first:last], x.keys[first:last], pointers - first)
    bounds = (start * _span(x), stop * _span(x))
    kept = slice(*call("getitem", np.searchsorted, x.keys, bounds).tolist())
    return Parts(x.format, shape, x.values[kept], x.keys[kept] - bounds[0])


def _row_numbers(index: Any, count: int) -> Data:
    rows = as_numpy(index, None, "getitem")
    if rows.dtype.kind == "b" and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        got = f"{rows.dtype}{list(rows.shape)}"
        raise IndexError(f"getitem: needs row numbers or a mask of {count} rows, got {got}")
    outside = rows[(rows < -count) | (rows >= count)]
    if outside.size:
        raise IndexError(f"getitem: needs rows under {count}, got {outside[0]}")
    return np.where(rows < 0, rows.astype(int64) + count, rows.astype(int64))


def pick(x: Parts, index: Any) -> Parts | NDArray:
    """Index the first axis. One row of a row-sparse array or of a vector is dense."""
    if isinstance(index, slice):
        rows = range(x.shape[0])[index]
        if rows.step == 1:
            return _run(x, rows.start, rows.start + len(rows))
        return _taken(x, np.arange(rows.start, rows.stop, rows.step))
    if index is None or index is Ellipsis:
        raise IndexError(f"getitem: a sparse array is indexed by rows, got {index}")
    numbers = _row_numbers(index, x.shape[0])
    if numbers.ndim:
        return _taken(x, numbers)
    row = _run(x, int(numbers), int(numbers) + 1)
    if x.format == "row_sparse" or len(x.shape) == 1:
        return row.values.sum(0, x.values.dtype)
    return replace(convert(row, "coo"), shape=x.shape[1:])


def _taken(x: Parts, rows: Data) -> Parts:
    if x.format == "csr":
        found = from_data("getitem", kernels.csr_rows, *x.arrays, rows, x.shape[1])
    else:
        found = from_data("getitem", kernels.keyed_rows, *x.arrays, rows, _span(x))
    return Parts(x.format, (len(rows), *x.shape[1:]), *found)


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def split_index(index: Any, rank: int) -> tuple[Any, tuple[Any, ...]]:
    """Return the index of the rows, and the index into the one row that it picks, if any."""
    keys = index if isinstance(index, tuple) else (index,)
    if not 1 <= len(keys) <= rank:
        raise IndexError(f"getitem: needs 1 to {rank} indices, got {len(keys)}")
    first, *rest = keys
    while rest and (rest[-1] is Ellipsis or _is_whole(rest[-1])):
        rest.pop()
    if rest and (isinstance(first, slice) or np.ndim(first)):
        raise IndexError("getitem: a sparse array is indexed by rows; for columns use x.T[...].T")
    return first, tuple(rest)
