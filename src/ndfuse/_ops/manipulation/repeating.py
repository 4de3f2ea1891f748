"""Repeating elements, slices and arrays. A uniform repeat is a copy of a broadcast, so it fuses."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._backends.cpu.native import counting
from ndfuse._basics.axes import as_shape, integers, one_axis
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._core.calls import from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import shortcut
from ndfuse._core.record import converted
from ndfuse._core.scope import composite
from ndfuse._graph.operations import keeps
from ndfuse._memory import pool
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.indexing.gradients import put_back
from ndfuse._ops.manipulation.shaping import broadcast_to, ravel, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _copies(data: Data, compact: Sequence[int], full: Sequence[int], shape: Sequence[int]) -> Data:
    result = np.empty(shape, data.dtype)
    result.reshape(full)[...] = data.reshape(compact)
    return result


def _spread(
    name: str, x: NDArray, compact: Sequence[int], full: Sequence[int], shape: Sequence[int]
) -> NDArray:
    """Return a C-ordered array of `shape`: `x` reshaped to `compact` and broadcast to `full`."""
    if (
        is_small(math.prod(full))
        and (result := shortcut(_copies, x, compact, full, shape)) is not None
    ):
        return result
    layout = dense(x.dtype, as_shape(full, name, x.itemsize))
    pool.check(layout.nbytes)
    result = converted(broadcast_to(reshape(x, compact), layout.shape), layout)
    return result if shape is full else reshape(result, shape)


@composite
def tile(x: Operand, /, reps: int | Sequence[int]) -> NDArray:
    """Repeat the whole of `x`. `reps` gives the number of copies along each of the last axes.

    >>> nd.tile([1, 2], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = as_array(x, "tile"), integers(reps, "tile", "repetitions")
    if counts and min(counts) < 0:
        raise ValueError(f"tile: needs repetitions of 0 or more, got {counts}")
    extents = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (len(extents) - len(counts)) + counts, extents, strict=True))
    shape = [count * extent for count, extent in pairs]
    compact = [n for _, extent in pairs for n in (1, extent)]
    return _spread("tile", x, compact, [n for pair in pairs for n in pair], shape)


def _repeated(data: Data, counts: Data, axis: int) -> tuple[Data]:
    # NumPy's sum of the counts can overflow. Viewed as unsigned, negative counts fail this check
    # too.
    if int(counts.view(np.uint64).max(initial=0)) * max(data.shape[axis], 1) > sys.maxsize:
        raise ValueError(f"needs counts of 0 or more that memory can hold, got {counts}")
    is_vector = data.ndim == 1 and counts.shape == data.shape and data.itemsize <= 8
    if is_vector and is_large(data.size):
        found = counting.repeated(data.ravel(), counts.ravel())
        if found is not None:
            return (found,)
    return (data.repeat(counts, axis),)


@composite
def repeat(x: Operand, /, repeats: Operand, axis: int | None = None) -> NDArray:
    """Repeat each slice along `axis`, by one count or a count each. With no axis, `x` is flattened.

    >>> nd.repeat([1, 2], 2).tolist(), nd.repeat([1, 2], [0, 3]).tolist()
    ([1, 1, 2, 2], [2, 2, 2])
    """
    x = as_array(x, "repeat")
    is_few = type(repeats) is int and repeats >= 0 and is_small(repeats * x.size)
    if is_few and (result := shortcut(np.ndarray.repeat, x, repeats, axis)) is not None:
        return result
    if axis is None or not x.ndim:
        x, axis = ravel(x), axis or 0
    axis = one_axis(axis, x.ndim, "repeat")
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        count = int(repeats)
        if count < 0:
            raise ValueError(f"repeat: needs a count of 0 or more, got {count}")
        compact, full = ((*before, extent, n, *after) for n in (1, count))
        return _spread("repeat", x, compact, full, (*before, extent * count, *after))
    counts = as_array(repeats, "repeat")
    if counts.dtype.kind not in "iub" and counts.size:
        raise TypeError(f"repeat: needs integer counts, got {counts.dtype}")
    if counts.shape not in ((), (1,), (extent,)):
        raise ValueError(f"repeat: needs one count or {extent}, got shape {counts.shape}")
    counts = astype(counts, int64, copy=False)
    derivative = (
        keeps(1, 2)(lambda g, _y, _x, counts, axis: put_back(g[0], _x, _repeated, counts, axis)),
    )
    return from_data("repeat", _repeated, x, counts, axis, derivative=derivative)[0]


@composite
def meshgrid(
    *arrays: Operand, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[NDArray, ...]:
    """Return the coordinate grids of the vectors. Large grids fuse into the work that reads them.

    `indexing` is "ij" to keep the axes in order, or "xy" to exchange the first two. With `sparse`,
    the other axes have extent 1. The grids are new arrays, whatever `copy` says.

    >>> [grid.tolist() for grid in nd.meshgrid([1, 2], [3], indexing="ij")]
    [[[1], [2]], [[3], [3]]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    vectors = [as_array(x, "meshgrid") for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[n].size for n in axes]
    grids = []
    for axis, vector in zip(axes, vectors, strict=True):
        compact = [extent if n == axis else 1 for n, extent in enumerate(shape)]
        full = compact if sparse else shape
        grids.append(_spread("meshgrid", vector, compact, full, full))
    return tuple(grids)
