"""Reading elements at integer indices. Bounds are checked at once, even for a deferred read."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.native import indexed
from ndfuse._basics import tuning
from ndfuse._basics.axes import as_shape, broadcast, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, int64
from ndfuse._basics.layout import Layout, Shape, dense, strided
from ndfuse._basics.sizes import is_large
from ndfuse._basics.watch import is_tracing
from ndfuse._core.calls import at_once
from ndfuse._core.contents import data_of, is_pending, value_of
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick, shortcut
from ndfuse._core.handle import as_number, layout_of_array
from ndfuse._core.observe import observed
from ndfuse._core.policy import defers, must_defer
from ndfuse._core.record import converted, filled, gather
from ndfuse._core.scope import composite
from ndfuse._core.tape import Rows, record
from ndfuse._core.views import view
from ndfuse._core.write import into
from ndfuse._graph.operations import keeps
from ndfuse._memory import pool
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.arithmetic import add, clip
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.elementwise.rounding import remainder
from ndfuse._ops.indexing.gradients import add_rows, put_back, scattered
from ndfuse._ops.manipulation.shaping import broadcast_to, moveaxis, permute_dims, ravel
from ndfuse._ops.statistics import reductions
from ndfuse._runtime.force import force_all

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


# Transpose the source first if it is at most this many times the size of the result. Per element,
# reading down columns takes over ten times as long as a transposing copy.
TRANSPOSE_FROM_SHARE = 4

# Deferring a read adds 25 us of setup, about the time to store and load `FUSED_READ_BYTES`. When
# each index selects only a short run of elements, a deferred read is up to three times slower, and
# is worthwhile only if the result is too large for the cache.
FUSED_READ_BYTES = 1 << 20
FUSED_RUN = 4


def _checked(lowest: Any, highest: Any, extent: int, axis: int, name: str) -> np.int64:
    for index in (int(lowest), int(highest)):
        if not -extent <= index < extent:
            raise IndexError(
                f"{name}: index {index} is out of bounds for axis {axis} with size {extent}"
            )
    return np.int64(0)


def _from_start(indices: Data, extent: int, axis: int, name: str) -> Data:
    lowest = indices.min()
    _checked(lowest, indices.max(), extent, axis, name)
    return np.where(indices < 0, indices + extent, indices) if lowest < 0 else indices.copy("K")


def in_bounds(indices: NDArray, extent: int, axis: int, name: str) -> NDArray:
    """Check that non-empty `indices` lie within `extent`; return them as non-negative int64."""
    indices = astype(indices, int64, copy=False)
    if (places := shortcut(_from_start, indices, extent, axis, name)) is not None:
        return places
    lowest, highest = reductions.min(indices), reductions.max(indices)
    if is_tracing() and is_pending(indices):
        # The check returns 0. Adding it makes a replay run the check before any read.
        zero = at_once(name, _checked, lowest, highest, extent, axis, name)
        return where(indices < 0, indices + extent, indices) + zero
    force_all([value_of(lowest), value_of(highest)])
    _checked(lowest, highest, extent, axis, name)
    return where(indices < 0, indices + extent, indices) if int(lowest) < 0 else indices


def _counting(extent: int, axis: int, rank: int) -> Data:
    return np.arange(extent).reshape(-1, *(1,) * (rank - axis - 1))


@keeps(3, ...)
def _by_gathered(
    g: NDArray,
    _y: Layout,
    _x: Layout,
    axes: Sequence[int | None],
    picked: Sequence[int],
    *at: NDArray,
) -> NDArray:
    shape, indices = _x.shape, dict(zip(picked, at, strict=True))
    is_pairs = len(shape) == len(at) == 2 and g.shape == shape[:1] == at[0].shape
    if is_pairs and not is_pending(at[0]) and (data_of(at[0]) == np.arange(shape[0])).all():
        # It is `x[arange(len(x)), columns]`.
        g, axes, indices = g[:, None], (0, None), {1: at[1][..., None]}
    (axis, index), *others = indices.items()
    is_lanes = list(axes) == [None if n == axis else n for n in range(len(shape))]
    if is_lanes and not others and g.shape[axis] == 1:
        # Each lane gives one element, so no index repeats and a fusible `where` is enough.
        return where(index == _counting(shape[axis], axis, g.ndim), g, 0)
    steps = [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    moves = [index * steps[n] for n, index in indices.items()]
    for place, n in enumerate(axes):
        if n is not None:
            moves.append(as_array(_counting(shape[n], place, g.ndim) * steps[n], "gradient"))
    return scattered(g, broadcast_to(reduce(add, moves), g.shape), shape)


def gathered(
    x: NDArray, layout: Layout, axes: Sequence[int | None], indices: Mapping[int, NDArray]
) -> NDArray:
    """Defer a read of `x` whose result has a dense layout.

    Args:
        axes: For each axis of the result, the axis of `x` that it runs along, if it does.
        indices: For each other axis of `x`, `in_bounds` positions that broadcast to `layout`.
    """
    result = _gathered(x, layout, axes, indices)
    if settings.watchers:
        record("index", (_by_gathered,), result, (x, axes, tuple(indices), *indices.values()))
    return result


def read_at_once(
    name: str,
    x: NDArray,
    layout: Layout,
    axes: Sequence[int | None],
    indices: Mapping[int, NDArray],
) -> NDArray | None:
    """Return what `gathered` would, from unchecked indices, or None if deferring is better.

    A deferred read needs an extra pass to check the indices. That is worthwhile if the indices are
    pending and need never be stored, or if each selects a run of elements, which a kernel loads as
    SIMD vectors.
    """
    if settings.is_watched or not (layout.order and x.size and is_large(layout.size)):
        return None
    if must_defer(x, *indices.values()):
        return None
    if any(map(is_pending, indices.values())):
        return None
    source, inner = layout_of_array(x), axes[layout.order[-1]]
    if len(indices) > 1 or (inner is not None and abs(source.byte_strides[inner]) < LINE_BYTES):
        run = layout.size // sum(index.size for index in indices.values())
        limit = FUSED_READ_BYTES if run > tuning.SHORT else tuning.LAST_CACHE_BYTES
        if run >= FUSED_RUN and layout.nbytes > limit:
            return None
    return at_once(name, indexed.read, x, layout, tuple(axes), tuple(indices), *indices.values())


def _reads_across(source: Layout, layout: Layout, axes: Sequence[int | None]) -> bool:
    """Whether to transpose the source first, because many reads would each load a cache line."""
    if source.is_on_gpu or not layout.order or (axis := axes[layout.order[-1]]) is None:
        return False
    return (
        abs(source.byte_strides[axis]) >= LINE_BYTES
        and source.shape[axis] > tuning.SHORT
        and tuning.CACHED_BYTES < source.nbytes <= TRANSPOSE_FROM_SHARE * layout.nbytes
    )


def _gathered(
    x: NDArray, layout: Layout, axes: Sequence[int | None], indices: Mapping[int, NDArray]
) -> NDArray:
    pool.check(layout.nbytes)
    if _reads_across(layout_of_array(x), layout, axes):
        order = [*indices, *(axis for axis in range(x.ndim) if axis not in indices)]
        order.sort(key=lambda axis: axis == axes[layout.order[-1]])
        x = converted(x, dense(x.dtype, x.shape, order))
    strides = layout_of_array(x).strides
    moves = (index if strides[n] == 1 else index * strides[n] for n, index in indices.items())
    offsets = reduce(add, moves)
    steps = tuple(0 if axis is None else strides[axis] for axis in axes)
    if list(layout.order) == sorted(layout.order):
        return gather(x, strided(layout.dtype, layout.shape, steps), offsets)
    order = [*(n for n, extent in enumerate(layout.shape) if extent == 1), *layout.order]
    offsets = view("index", offsets, subscript, (*(None,) * (len(axes) - offsets.ndim), ...))
    shape, steps = (tuple(items[n] for n in order) for items in (layout.shape, steps))
    result = gather(x, strided(layout.dtype, shape, steps), permute_dims(offsets, order))
    return permute_dims(result, [order.index(n) for n in range(len(order))])


def _as_indices(indices: Operand, name: str) -> NDArray:
    indices = as_array(indices, name)
    if indices.dtype.kind in "iu":
        return indices
    if indices.size:
        raise TypeError(f"{name}: needs integer indices, got {indices.dtype}")
    return astype(indices, int64)


@keeps(1)
def _by_taken(g: NDArray, _y: Layout, _x: Layout, indices: NDArray, axis: int) -> NDArray | Rows:
    if not axis:
        return Rows(indices, g)
    shape = (_x.shape[axis], *_x.shape[:axis], *_x.shape[axis + 1 :])
    total = filled(dense(g.dtype, shape), 0)
    add_rows(total, indices, moveaxis(g, range(axis, axis + indices.ndim), range(indices.ndim)))
    return moveaxis(total, 0, axis)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _taken(dtype: DType, extents: Shape, picked: Shape, axis: int) -> tuple[Layout, Any, Any]:
    """Return the layout and `axes` of a `take`, and the key that makes its indices broadcast."""
    shape = as_shape((*extents[:axis], *picked, *extents[axis + 1 :]), "take", dtype.itemsize)
    after = range(axis + 1, len(extents))
    axes = (*range(axis), *(None,) * len(picked), *after)
    return dense(dtype, shape), axes, (..., *(None,) * len(after))


@quick(lambda x, indices: x.take(indices) if np.asarray(indices).dtype.kind == "i" else None, 2)
def take(
    x: Operand,
    /,
    indices: Operand,
    axis: int | None = None,
    out: NDArray | None = None,
    mode: str = "raise",
) -> NDArray:
    """Return the slices of `x` at `indices` along `axis`. With no axis, `x` counts as flat.

    `mode` says what to do with an index out of range: "raise", "wrap" it around, or "clip" it.

    >>> nd.take([[1, 2], [3, 4], [5, 6]], [2, 0], axis=0).tolist()
    [[5, 6], [1, 2]]
    """
    if out is not None:
        return into(out, take(x, indices, axis, mode=mode), "take")
    x, indices = as_array(x, "take"), _as_indices(indices, "take")
    if axis is None and x.ndim != 1:
        x = ravel(x)
    axis = 0 if axis is None else one_axis(axis, x.ndim, "take")
    extents = x.shape
    if mode != "raise":
        if mode not in ("wrap", "clip"):
            raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
        indices, extent = astype(indices, int64, copy=False), extents[axis]
        indices = remainder(indices, extent) if mode == "wrap" else clip(indices, 0, extent - 1)
    is_few = not is_large(x.size * indices.size // max(extents[axis], 1))
    if is_few and (result := shortcut(np.ndarray.take, x, indices, axis)) is not None:
        return result
    layout, axes, spare = _taken(x.dtype, extents, indices.shape, axis)
    if (result := read_at_once("take", x, layout, axes, {axis: indices[spare]})) is not None:
        return result
    if not defers(layout, x, indices):
        return at_once("take", np.ndarray.take, x, indices, axis, derivative=(_by_taken,))
    places = in_bounds(indices, extents[axis], axis, "take")[spare]
    result = _gathered(x, layout, axes, {axis: places})
    return as_number(observed("take", result, (x, indices, axis), (_by_taken,)))


def _taken_along(data: Data, indices: Data, axis: int) -> Data:
    return np.ascontiguousarray(np.take_along_axis(data, indices, axis))


@keeps(1)
def _by_lane(g: NDArray, _y: Layout, _x: Layout, indices: NDArray, axis: int) -> NDArray:
    return put_back(g, _x, _taken_along, indices, axis)


@composite
def take_along_axis(x: Operand, /, indices: Operand, axis: int | None = -1) -> NDArray:
    """Pick from each lane of `x` along `axis` by the same lane of `indices`. Other axes broadcast.

    >>> nd.take_along_axis([[10, 20], [30, 40]], [[1], [0]]).tolist()
    [[20], [30]]
    """
    name = "take_along_axis"
    x, indices = as_array(x, name), _as_indices(indices, name)
    if axis is None:
        x, axis = ravel(x), 0
    extents = x.shape
    axis = one_axis(axis, len(extents), name)
    if indices.ndim != len(extents):
        raise ValueError(f"{name}: needs indices with {x.ndim} axes, got shape {indices.shape}")
    if not (is_large(x.size * indices.size) or must_defer(x, indices)):
        return at_once(name, _taken_along, x, indices, axis, derivative=(_by_lane,))
    lanes = (*extents[:axis], 1, *extents[axis + 1 :])
    layout = dense(x.dtype, broadcast((lanes, indices.shape), name))
    axes = [None if n == axis else n for n in range(len(extents))]
    if (result := read_at_once(name, x, layout, axes, {axis: indices})) is not None:
        return result
    if not defers(layout, x, indices):
        return at_once(name, _taken_along, x, indices, axis, derivative=(_by_lane,))
    return gathered(x, layout, axes, {axis: in_bounds(indices, extents[axis], axis, name)})
