"""Rearranging, repeating and joining. Only stored elements are ever touched.

A result has its operand's format if that suits it, and is otherwise COO. CSR suits two axes, unless
its row pointers would be huge. Row-sparse suits a result whose stored rows are still whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ndfuse._array.djl.adapters import multiples, shape_of
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import Axes, ShapeLike, as_order, as_shape, integers, listed_axes, one_axis
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import from_data
from ndfuse._core.convert import Operand, as_array, as_numpy
from ndfuse._ops.manipulation.shaping import completed
from ndfuse._sparse import kernels, parts
from ndfuse._sparse.filling import check_affordable, is_affordable
from ndfuse._sparse.parts import Format, Parts, convert, in_order
from ndfuse._sparse.selecting import sliced, taken, with_extent


def preferring(x: Parts, format: Format) -> Parts:
    """Return a COO array in a format, if that suits it. The caller vouches for row-sparse."""
    fits_csr = len(x.shape) == 2 and is_affordable(x, x.shape[0] * int64.itemsize)
    return x if format == "csr" and not fits_csr else convert(x, format)


def permuted(x: Parts, axes: Shape) -> Parts:
    if axes == tuple(range(len(axes))):
        return x
    if x.format == "row_sparse" and not axes[0]:
        shape = tuple(x.shape[axis] for axis in axes)
        return replace(x, shape=shape, values=x.values.transpose(axes))
    is_too_wide = x.format == "csr" and not is_affordable(x, x.shape[1] * int64.itemsize)
    return parts.transpose(convert(x, "coo") if is_too_wide else x, axes)


def reshaped(x: Parts, shape: Shape, format: Format | None = None) -> Parts:
    """Give `x` a shape of the same size. It may be on its way from an array in `format`."""
    format = format or x.format
    if not shape:
        raise ValueError("reshape: a sparse array needs at least one axis; use item()")
    if x.format == format and shape == x.shape:
        return x
    if x.format == "row_sparse" and shape[0] == x.shape[0]:
        return replace(x, shape=shape, values=x.values.reshape(len(x.values), *shape[1:]))
    found = replace(convert(in_order(x), "coo"), shape=as_shape(shape, "reshape"))
    return preferring(found, "csr") if format == "csr" else found


def _reversed(x: Parts) -> Parts:
    return permuted(convert(x, "coo"), tuple(range(len(x.shape)))[::-1])


def reshape(x: Parts, /, *shape: ShapeLike, order: str = "C") -> Parts:
    """Return the elements, read in `order`, in a new shape. One extent may be -1."""
    given = integers(shape[0] if len(shape) == 1 else shape, "reshape", "a shape")
    wanted = completed(given, math.prod(x.shape))
    if as_order(order, "CF", "reshape") == "C":
        return reshaped(x, wanted)
    return reshaped(_reversed(reshaped(_reversed(x), wanted[::-1])), wanted, x.format)


def reshape_like(x: Parts, other: Any, /) -> Parts:
    """Return the elements in the shape of another array."""
    return reshape(x, shape_of(other, "reshape_like"))


def flatten(x: Parts, /, order: str = "C") -> Parts:
    """Return the elements along one axis."""
    return reshape(x, -1, order=order) if math.prod(x.shape) else reshape(x, 0)


def expand_dims(x: Parts, /, axis: int | Sequence[int] = 0) -> Parts:
    """Return the array with new axes of extent 1."""
    rank = len(x.shape) + len(integers(axis, "expand_dims", "axes"))
    added, extents = listed_axes(axis, rank, "expand_dims"), iter(x.shape)
    return reshaped(x, tuple(1 if n in added else next(extents) for n in range(rank)))


def squeeze(x: Parts, /, axis: Axes = None) -> Any:
    """Return the array without some or all axes of extent 1. With none left, it is dense."""
    axes = listed_axes(axis, len(x.shape), "squeeze")
    if axis is not None and any(x.shape[n] != 1 for n in axes):
        raise ValueError(f"squeeze: needs axes of extent 1, got {axis} of shape {x.shape}")
    shape = tuple(extent for n, extent in enumerate(x.shape) if extent != 1 or n not in axes)
    return reshaped(x, shape) if shape else parts.to_dense(x).reshape(())


def tensors_along(x: Parts, /, axes: int | Sequence[int]) -> Parts:
    """Return the sub-arrays that span `axes`, along a first axis that numbers them in C order."""
    inner = sorted(listed_axes(axes, len(x.shape), "tensors_along"))
    outer = [axis for axis in range(len(x.shape)) if axis not in inner]
    shape = (math.prod(x.shape[axis] for axis in outer), *(x.shape[axis] for axis in inner))
    return reshaped(permuted(x, (*outer, *inner)), shape, x.format)


def _copies(values: Data, keys: Data, shape: Shape, wanted: Shape) -> tuple[Data, Data]:
    moved, offsets = np.zeros(len(keys), int64), np.zeros(1, int64)
    for axis, extent in enumerate(wanted if len(keys) else ()):
        moved *= extent
        offsets *= extent
        if extent == shape[axis]:
            moved += kernels.coordinate(keys, shape, axis)
        else:
            offsets = np.add.outer(offsets, np.arange(extent)).reshape(-1)
    return kernels.in_order(values.repeat(len(offsets)), np.add.outer(moved, offsets).reshape(-1))


def _spread(x: Parts, shape: Shape, wanted: Shape, final: Shape, operation: str) -> Parts:
    """Reshape to `shape`, broadcast that to `wanted`, and reshape again."""
    final = as_shape(final, operation)
    found = from_data(operation, _copies, *convert(x, "coo").arrays, shape, wanted)
    return preferring(Parts("coo", final, *found), x.format)


def broadcast(x: Parts, /, *shape: ShapeLike) -> Parts:
    """Return the array broadcast to a shape. Unlike a dense one, it stores every copy."""
    given: Any = shape[0] if len(shape) == 1 else shape
    wanted = as_shape(given, "broadcast")
    own = (1,) * (len(wanted) - len(x.shape)) + x.shape
    if len(own) > len(wanted) or any(n not in (1, m) for n, m in zip(own, wanted, strict=True)):
        raise ValueError(f"broadcast: needs a shape that {x.shape} broadcasts to, got {wanted}")
    copies = math.prod(m for n, m in zip(own, wanted, strict=True) if n != m)
    check_affordable(x, copies * x.values.size, "broadcast")
    return _spread(reshaped(x, own), own, wanted, wanted, "broadcast")


def _repeated(x: Parts, counts: Shape, is_whole: bool, operation: str) -> Parts:
    """Repeat each axis: as a whole, or else element by element."""
    if min(counts, default=0) < 0:
        raise ValueError(f"{operation}: needs counts of 0 or more, got {counts}")
    step = 1 if is_whole else -1
    pairs = list(zip(counts, x.shape, strict=True))
    shape = tuple(n for _, extent in pairs for n in (1, extent)[::step])
    wanted = tuple(n for pair in pairs for n in pair[::step])
    return _spread(x, shape, wanted, tuple(map(math.prod, pairs)), operation)


def tile(x: Parts, /, reps: int | Sequence[int]) -> Parts:
    """Repeat the whole array along each axis."""
    counts = integers(reps, "tile", "counts")
    spare = len(counts) - len(x.shape)
    return _repeated(reshaped(x, (1,) * spare + x.shape), (1,) * -spare + counts, True, "tile")


def tile_to(x: Parts, shape: ShapeLike, /) -> Parts:
    """Repeat the whole array until it has `shape`. A shorter shape describes the last axes."""
    return _repeated(x, multiples(x.shape, shape, "tile_to"), True, "tile_to")


def repeat_to(x: Parts, shape: ShapeLike, /) -> Parts:
    """Repeat each element until the array has `shape`. A shorter shape describes the last axes."""
    return _repeated(x, multiples(x.shape, shape, "repeat_to"), False, "repeat_to")


def repeat(x: Parts, repeats: Operand, /, axis: int | None = None) -> Parts:
    """Repeat each part along an axis, or each element of the flattened array."""
    x, axis = (flatten(x), 0) if axis is None else (x, one_axis(axis, len(x.shape), "repeat"))
    counts = as_numpy(repeats, None, "repeat")
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeat: needs integers as counts, got {counts.dtype}")
    if counts.size == 1 and counts.ndim < 2:
        each = with_extent((1,) * len(x.shape), axis, int(counts.item()))
        return _repeated(x, each, False, "repeat")
    if counts.shape != (x.shape[axis],) or (counts < 0).any():
        raise ValueError(f"repeat: needs 1 or {x.shape[axis]} counts of 0 or more, got {counts}")
    return taken(x, axis, np.repeat(np.arange(len(counts)), counts.astype(int64)))


def _csr_joined(axis: int, widths: Shape, *arrays: Data) -> tuple[Data, ...]:
    from scipy.sparse import hstack, vstack

    dtype = np.result_type(*arrays[::3])
    triples = zip(arrays[::3], arrays[1::3], arrays[2::3], widths, strict=True)
    matrices = [kernels.scipy_csr(*triple, dtype) for triple in triples]
    return kernels.csr_arrays((hstack if axis else vstack)(matrices, "csr"), dtype)


def _keyed_joined(axis: int, shapes: Sequence[Shape], *arrays: Data) -> tuple[Data, Data]:
    spans = [math.prod(shape[axis:]) for shape in shapes]
    moved = [
        keys + start + (keys // max(span, 1) * (sum(spans) - span) if axis else 0)
        for keys, span, start in zip(arrays[1::2], spans, accumulate([0, *spans]), strict=False)
    ]
    values = np.concatenate(arrays[::2], dtype=np.result_type(*arrays[::2]))
    return kernels.in_order(values, np.concatenate(moved))


def _pieces(x: Parts, others: Any, operation: str) -> list[Parts]:
    is_several = isinstance(others, list | tuple) and any(
        isinstance(y, Parts | NDArray) for y in others
    )
    found = [x]
    for y in others if is_several else [others]:
        if not isinstance(y, Parts):
            y = as_array(y, operation)
            y = parts.from_dense(y, x.format if y.ndim == len(x.shape) else "coo")
        found.append(y)
    return found


def _joined(pieces: list[Parts], axis: int, operation: str) -> Parts:
    shapes = [x.shape for x in pieces]
    if len({(len(shape), with_extent(shape, axis, 0)) for shape in shapes}) > 1:
        raise ValueError(f"{operation}: needs shapes that differ only on axis {axis}, got {shapes}")
    shape = as_shape(with_extent(shapes[0], axis, sum(x[axis] for x in shapes)), operation)
    formats = {x.format for x in pieces}
    if formats == {"csr"}:
        widths, arrays = [x[1] for x in shapes], [y for x in pieces for y in x.arrays]
        return Parts("csr", shape, *from_data(operation, _csr_joined, axis, widths, *arrays))
    if formats == {"row_sparse"} and not axis:
        rows, arrays = [x[:1] for x in shapes], [y for x in pieces for y in x.arrays]
        return Parts("row_sparse", shape, *from_data(operation, _keyed_joined, 0, rows, *arrays))
    arrays = [y for x in pieces for y in convert(x, "coo").arrays]
    found = Parts("coo", shape, *from_data(operation, _keyed_joined, axis, shapes, *arrays))
    return preferring(found, parts.common_format(*formats))


def concat(x: Parts, others: Any, /, axis: int = 0) -> Parts:
    """Join the array and another, or a list of them, along an axis. Those may be dense."""
    return _joined(_pieces(x, others, "concat"), one_axis(axis, len(x.shape), "concat"), "concat")


def stack(x: Parts, others: Any, /, axis: int = 0) -> Parts:
    """Join the array and another, or a list of them, along a new axis. Those may be dense."""
    pieces, axis = _pieces(x, others, "stack"), one_axis(axis, len(x.shape) + 1, "stack")
    if any(y.shape != x.shape for y in pieces):
        raise ValueError(f"stack: needs equal shapes, got {[y.shape for y in pieces]}")
    return _joined([expand_dims(y, axis) for y in pieces], axis, "stack")


def split(x: Parts, /, indices_or_sections: Any, axis: int = 0) -> list[Parts]:
    """Cut the array along an axis, into equal sections or at some positions."""
    axis = one_axis(axis, len(x.shape), "split")
    cuts, extent = integers(indices_or_sections, "split", "positions"), x.shape[axis]
    if not np.ndim(indices_or_sections):
        if cuts[0] < 1 or extent % cuts[0]:
            raise ValueError(f"split: needs a count that divides {extent}, got {cuts[0]}")
        cuts = tuple(n * extent // cuts[0] for n in range(1, cuts[0]))
    return [sliced(x, axis, range(extent)[a:b]) for a, b in pairwise((0, *cuts, extent))]


def _on_diagonal(
    values: Data, keys: Data, shape: Shape, axes: Shape, offset: int, length: int
) -> tuple[Data, Data]:
    first, second = (kernels.coordinate(keys, shape, axis) for axis in axes)
    kept = np.flatnonzero(second - first == offset)
    others = tuple(axis for axis in range(len(shape)) if axis not in axes)
    places = (first if offset > 0 else second)[kept]
    return kernels.in_order(
        values[kept], kernels.rekeyed(keys[kept], shape, others) * length + places
    )


def _on_csr_diagonal(
    values: Data, columns: Data, pointers: Data, width: int, offset: int
) -> tuple[Data, Data]:
    line = kernels.scipy_csr(values, columns, pointers, width, values.dtype).diagonal(offset)
    return kernels.nonzero_elements(line.astype(values.dtype, copy=False))


def diagonal(x: Parts, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Parts:
    """Return a diagonal of two axes, which becomes the last axis."""
    axes = listed_axes((axis1, axis2), len(x.shape), "diagonal")
    (offset,) = integers(offset, "diagonal", "an offset")
    length = max(min(x.shape[axes[0]] + min(offset, 0), x.shape[axes[1]] - max(offset, 0)), 0)
    shape = (*(extent for axis, extent in enumerate(x.shape) if axis not in axes), length)
    if x.format == "csr" and length:
        above = -offset if axes[0] else offset
        found = from_data("diagonal", _on_csr_diagonal, *x.arrays, x.shape[1], above)
        return Parts("coo", shape, *found)
    arrays = convert(x, "coo").arrays
    return Parts(
        "coo", shape, *from_data("diagonal", _on_diagonal, *arrays, x.shape, axes, offset, length)
    )
