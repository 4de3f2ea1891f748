"""Indexing by NumPy's rules, and the methods that are other ways to say it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import one_axis
from ndfuse._basics.dtypes import Data, int64
from ndfuse._core.calls import from_data
from ndfuse._core.convert import Operand, as_array, as_numpy
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing import keys
from ndfuse._ops.indexing.ndindex import key_of
from ndfuse._ops.manipulation import joining
from ndfuse._sparse import kernels, shaping
from ndfuse._sparse.filling import would_fill
from ndfuse._sparse.parts import Parts, by_element, convert, coordinate, in_order, to_dense
from ndfuse._sparse.selecting import sliced, taken

_NAME = "getitem"


def _nonzero(values: Data, *coordinates: Data) -> tuple[Data, ...]:
    is_kept = values != 0
    kept = slice(None) if is_kept.all() else is_kept
    return tuple(x[kept].astype(int64) for x in coordinates)


def nonzero(x: Parts, /) -> tuple[NDArray, ...]:
    """Return, for each axis, the coordinates of the elements that are not 0."""
    x = by_element(x)
    coordinates = (coordinate(x, axis) for axis in range(len(x.shape)))
    return from_data("nonzero", _nonzero, x.values, *coordinates, derivative=())


def argwhere(x: Parts, /) -> NDArray:
    """Return a row of coordinates for each element that is not 0."""
    return joining.stack(nonzero(x), axis=1)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Parts) or (isinstance(item, NDArray) and item.dtype.kind == "b")


def _position(given: int, extent: int, axis: int) -> int:
    if not -extent <= given < extent:
        raise IndexError(f"{_NAME}: needs positions under {extent} on axis {axis}, got {given}")
    return given % extent


def _positions(item: NDArray, extent: int, axis: int) -> Data:
    given = as_numpy(item, None, _NAME)
    ends = [int(given.min()), int(given.max())] if given.size else []
    is_from_start = [_position(end, extent, axis) for end in ends] == ends
    return given.astype(int64) if is_from_start else np.asarray(given.astype(int64) % extent)


def _items(x: Parts, key: Any) -> list[Any]:
    """Return a range, an integer or an integer array for each axis, among any None or `...`."""
    given = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, Parts) for item in given):
        given = tuple(x if isinstance(x, Parts) else _checked(x)[0] for x in given)
    else:
        given = _checked(key)
    named = sum(len(x.shape) if _is_mask(x) else x is not None and x is not ... for x in given)
    ellipses = sum(item is ... for item in given)
    if named > len(x.shape) or ellipses > 1:
        raise IndexError(
            f"{_NAME}: needs at most {len(x.shape)} indices and one ..., got {named} and {ellipses}"
        )
    items: list[Any] = []
    axis = 0
    for item in given if ellipses else (*given, ...):
        found: Sequence[Any]
        if item is None or item is ...:
            items.append(item)
            found = [] if item is None else list(map(range, x.shape[axis:][: len(x.shape) - named]))
        elif isinstance(item, slice):
            found = [range(x.shape[axis])[item]]
        elif _is_mask(item):
            found = _of_mask(item, x.shape[axis:])
        elif isinstance(item, NDArray):
            found = [_positions(item, x.shape[axis], axis)]
        else:
            found = [_position(int(item), x.shape[axis], axis)]
        items += found
        axis += len(found)
    return items


def _checked(key: Any) -> tuple[Any, ...]:
    return keys.joined(*keys.split(key, -1, _NAME))


def _of_mask(mask: Parts | NDArray, extents: Sequence[int]) -> list[Data]:
    if isinstance(mask, Parts) and mask.values.dtype.kind != "b":
        raise IndexError(f"{_NAME}: needs a sparse index to be boolean, got {mask.values.dtype}")
    if not mask.shape or mask.shape != extents[: len(mask.shape)]:
        raise IndexError(f"{_NAME}: needs a mask that fits axes of {extents}, got {mask.shape}")
    found = nonzero(in_order(mask)) if isinstance(mask, Parts) else mask.nonzero()
    return [as_numpy(positions, None, _NAME) for positions in found]


def _csr_elements(
    values: Data, columns: Data, pointers: Data, width: int, rows: Data, wanted: Data
) -> tuple[Data, Data]:
    found = np.empty(len(rows), kernels.working_dtype(values.dtype))
    stored = np.ascontiguousarray(values, found.dtype)
    places = (np.ascontiguousarray(x, columns.dtype) for x in (rows, wanted))
    sizes = len(pointers) - 1, width
    kernels.loops().csr_sample_values(*sizes, pointers, columns, stored, len(rows), *places, found)
    return kernels.nonzero_elements(found.astype(values.dtype, copy=False))


def _gathered(x: Parts, arrays: dict[int, Data], place: int) -> Parts:
    """Index some axes by vectors of one length. One axis replaces them, after `place` others."""
    others = [axis for axis in range(len(x.shape)) if axis not in arrays]
    if len(arrays) == 1:
        ((axis, positions),) = arrays.items()
        return shaping.permuted(taken(x, axis, positions), (*others[:place], axis, *others[place:]))
    if x.format == "csr":
        found = from_data(_NAME, _csr_elements, *x.arrays, x.shape[1], *arrays.values())
        return Parts("coo", arrays[0].shape, *found)
    extents = tuple(x.shape[axis] for axis in arrays)
    x = shaping.permuted(convert(x, "coo"), (*arrays, *others))
    x = replace(x, shape=(math.prod(extents), *x.shape[len(arrays) :]))
    flat = np.zeros(1, int64)
    for extent, positions in zip(extents, arrays.values(), strict=True):
        flat = flat * extent + positions
    return _gathered(x, {0: flat}, place)


def getitem(x: Parts, key: Any, /) -> Parts | NDArray:
    """Index by NumPy's rules. One element is dense, and so is a part of one row-sparse row."""
    items = _items(x, key)
    on_axes = [item for item in items if item is not None and item is not ...]
    arrays = {axis: item for axis, item in enumerate(on_axes) if isinstance(item, np.ndarray)}
    format, is_row = x.format, x.format == "row_sparse" and type(on_axes[0]) is int
    for axis, item in enumerate(on_axes):
        if axis not in arrays:
            x = sliced(in_order(x), axis, item if type(item) is range else range(item, item + 1))
    shape = [1 if item is None else len(item) for item in items if _is_kept(item)]
    if arrays:
        try:
            spread = np.broadcast_arrays(*arrays.values())
        except ValueError:
            shapes = " and ".join(str(item.shape) for item in arrays.values())
            raise IndexError(f"{_NAME}: needs indices that broadcast, got {shapes}") from None
        # The indices' axes stay in place unless something else stands between them.
        places = [n for n, item in enumerate(items) if not (_is_kept(item) or item is ...)]
        before = items[: places[0]] if places[-1] - places[0] == len(places) - 1 else []
        start = sum(map(_is_kept, before))
        shape[start:start] = spread[0].shape
        flat = {axis: item.reshape(-1) for axis, item in zip(arrays, spread, strict=True)}
        x = _gathered(in_order(x), flat, sum(type(item) is range for item in before))
    if not shape:
        return x.values.sum(dtype=x.values.dtype)
    found = shaping.reshaped(x, tuple(shape), format)
    return to_dense(found) if is_row else found


def _is_kept(item: Any) -> bool:
    return item is None or type(item) is range


def get(x: Parts, /, *index: Any) -> Parts | NDArray:
    """Return the part that an `NDIndex`, or its string and arguments, select."""
    is_sparse_mask = len(index) == 1 and isinstance(index[0], Parts)
    return getitem(x, index if is_sparse_mask else key_of(index))


def item(x: Parts, /, *index: Any) -> Any:
    """Return one element as a Python number: the only one, or the one at `index`."""
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    if not index and math.prod(x.shape) != 1:
        raise ValueError(f"item: needs an array with one element, got shape {x.shape}")
    if len(index) < 2:
        x, index = shaping.flatten(x), index or (0,)
    if len(index) != len(x.shape):
        raise ValueError(f"item: needs 1 or {len(x.shape)} indices, got {len(index)}")
    found: Any = getitem(x, tuple(map(operator.index, index)))
    return found.item()


def take(
    x: Parts, indices: Operand, /, axis: int | None = None, *, mode: str = "raise"
) -> Parts | NDArray:
    """Return the parts at `indices` along an axis, or of the flattened array."""
    x, axis = (shaping.flatten(x), 0) if axis is None else (x, one_axis(axis, len(x.shape), "take"))
    positions = as_numpy(indices, None, "take")
    if positions.size and positions.dtype.kind not in "iu":
        raise TypeError(f"take: needs integers as indices, got {positions.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    if not positions.size or mode != "raise":
        positions, extent = positions.astype(int64), max(x.shape[axis], 1)
        positions = positions % extent if mode == "wrap" else positions.clip(0, extent - 1)
    return getitem(x, (*(slice(None),) * axis, positions))


def boolean_mask(x: Parts, mask: Any, /, axis: int = 0) -> Parts | NDArray:
    """Return the parts where `mask` is not zero. It spans the axes from `axis` on."""
    axis = one_axis(axis, len(x.shape), "boolean_mask")
    if isinstance(mask, Parts):
        mask = replace(mask, values=mask.values != 0)
    else:
        mask = as_array(mask, "boolean_mask") != 0
    return getitem(x, (*(slice(None),) * axis, mask))


def sequence_mask(x: Parts, lengths: Operand, /, value: float = 0) -> Parts:
    """Return a batch of sequences, of shape (batch, steps, ...), with 0 past each length."""
    name, lengths = "sequence_mask", as_array(lengths, "sequence_mask")
    if value != 0:
        raise would_fill(name, f"padding with {value}")
    if len(x.shape) < 2 or lengths.shape != x.shape[:1]:
        raise ValueError(
            f"{name}: needs shapes (batch, steps, ...) and (batch,), "
            f"got {x.shape} and {lengths.shape}"
        )
    # The dense method checks the lengths.
    lengths[:, None].sequence_mask(lengths)
    if x.format == "row_sparse":
        return replace(x, values=x.values.sequence_mask(lengths[x.keys]))
    is_within = coordinate(x, 1) < lengths[coordinate(x, 0)]
    return replace(x, values=where(is_within, x.values, x.values.dtype.type(0)))
