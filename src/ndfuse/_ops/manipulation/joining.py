"""Joining arrays. Each large piece is computed directly into its place in the result."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._backends.cpu.native import copying
from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, ShapeLike, as_shape, integers, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, as_dtype
from ndfuse._basics.layout import (
    DUMMY_ADDRESS,
    Layout,
    Shape,
    address_of,
    dense,
    layout_of,
    strided,
)
from ndfuse._core import handle
from ndfuse._core.calls import at_once, call, device_for
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import Operand, as_array, as_viewable
from ndfuse._core.direct import shortcut
from ndfuse._core.handle import is_on_gpu, layout_of_array
from ndfuse._core.library import twin_of
from ndfuse._core.policy import defers
from ndfuse._core.record import assembled, rolled, stacked
from ndfuse._core.scope import composite
from ndfuse._core.views import view
from ndfuse._core.write import into
from ndfuse._graph.step import Patch
from ndfuse._ops.composites import as_one, is_settled
from ndfuse._ops.data_types.casting import layout_like
from ndfuse._ops.manipulation.shaping import ravel, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_ALL = slice(None)

# A kernel takes 8 us longer than NumPy to start copying. From this size, threads make up for it.
THREADED_COPY = 1 << 17

# A piece that is less than one part in this many of a join is taken to be appended to the rest.
GROWTH = 8

# Each fused piece gets its own code. Beyond this many, one loop over a table of pieces is faster.
FUSED_PIECES = 16


def _listed(arrays: Iterable[Operand], name: str) -> list[NDArray]:
    if type(arrays) not in (list, tuple) and not isinstance(arrays, Iterable):
        raise TypeError(f"{name}: needs a sequence of arrays, got {type(arrays).__name__}")
    found = [x if type(x) is handle.Array else as_array(x, name) for x in arrays]
    if not found:
        raise ValueError(f"{name}: needs at least one array, got none")
    return found


def _place(layout: Layout, key: Any) -> tuple[Layout, int]:
    part = layout.dummy[key]
    return strided(layout.dtype, part.shape, part.strides), address_of(part) - DUMMY_ADDRESS


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _joining_step(layout: Layout, axis: int, extents: tuple[int, ...], is_stack: bool) -> Patch:
    places = (_place(layout, key) for key in _keys(axis, extents, is_stack))
    return Patch(layout, tuple(place for place in places if place[0].size), has_base=False)


def _check_shapes(shapes: list[Shape], axis: int, name: str) -> None:
    first = shapes[0]
    for shape in shapes[1:]:
        if name == "stack" and shape != first:
            raise ValueError(f"stack: needs arrays of one shape, got {first} and {shape}")
        others = shape[:axis] + shape[axis + 1 :]
        if len(shape) != len(first) or others != first[:axis] + first[axis + 1 :]:
            raise ValueError(
                f"concat: needs shapes that differ only along axis {axis}, got {first} and {shape}"
            )


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _joined_sample(
    layouts: tuple[Layout, ...], axis: int, dtype: DType | None, name: str
) -> Layout:
    """Return a layout with the dtype and order that NumPy gives a join of these shrunk layouts."""
    samples = [layout.miniature for layout in layouts] * 2
    join = np.stack if name == "stack" else np.concatenate
    return layout_of(call(name, lambda: join(samples, axis, dtype=dtype)))


@twin_of(copying.joined)
def _joined_on_gpu(cupy: Any, layout: Layout, axis: int, *pieces: Any) -> Any:
    key = (*(_ALL,) * axis, None) if pieces[0].ndim < len(layout.shape) else ...
    # When CuPy joins many small arrays, it cuts their strides to 32 bits.
    near = [x.copy() if any(abs(n) >> 31 for n in x.strides) else x for x in pieces]
    return cupy.concatenate([x[key].astype(layout.dtype, copy=False) for x in near], axis)


def _suits_kernels(layout: Layout, axis: int, pieces: list[NDArray]) -> bool:
    if len(pieces) > FUSED_PIECES or not defers(layout, *pieces):
        return False
    is_interleaved = layout.strides[axis] == 1 and layout.shape[axis] <= tuning.SHORT
    is_due = is_interleaved or any(map(is_pending, pieces)) or is_on_gpu(pieces[0])
    # An array that grows a little at a time has a new size at each step. A routine needs no plan.
    is_growing = len(pieces) == 2 and min(x.size for x in pieces) * GROWTH < layout.size
    return is_due or (layout.size >= THREADED_COPY and not is_growing)


def _joined(pieces: list[NDArray], axis: int, dtype: DTypeLike | None, name: str) -> NDArray:
    layouts = [layout_of_array(piece) for piece in pieces]
    if settings.uses_gpu:
        device_for(name, pieces)
    first, is_stack = layouts[0].shape, name == "stack"
    axis = one_axis(axis, len(first) + is_stack, name)
    wanted = None if dtype is None else as_dtype(dtype, name)
    distinct = dict.fromkeys(layouts)
    _check_shapes([layout.shape for layout in distinct], axis, name)
    sample = _joined_sample(tuple([layout.shrunk for layout in distinct]), axis, wanted, name)
    extents = [1] * len(layouts) if is_stack else [layout.shape[axis] for layout in layouts]
    shape = (*first[:axis], sum(extents), *first[axis + (not is_stack) :])
    layout = dense(sample.dtype, as_shape(shape, name, sample.dtype.itemsize), sample.order)
    derivative = (None, None, *(_by_slices if is_stack else _by_runs,) * len(pieces))
    if not _suits_kernels(layout, axis, pieces):
        return at_once(name, copying.joined, layout, axis, *pieces, derivative=derivative)

    def by_kernels(layout: Layout, axis: int, *pieces: NDArray) -> NDArray:
        if 1 < len(pieces) <= tuning.UNROLLED and set(extents) == {1}:
            return stacked(layout, axis, pieces)
        step = _joining_step(layout, axis, tuple(extents), is_stack)
        return assembled(step, [piece for piece in pieces if piece.size])

    return as_one(name, by_kernels, layout, axis, *pieces, derivative=derivative)


def _keys(axis: int, extents: Sequence[int], is_stack: bool) -> list[Any]:
    spans = itertools.pairwise(itertools.accumulate(extents, initial=0))
    return [(*(_ALL,) * axis, span[0] if is_stack else slice(*span), ...) for span in spans]


def _by_slices(g: NDArray, _y: Layout, _layout: Layout, axis: int, *_: Layout) -> tuple[Any, ...]:
    return None, None, *unstack(g, axis=axis)


def _by_runs(g: NDArray, _y: Layout, _layout: Layout, axis: int, *_: Layout) -> tuple[Any, ...]:
    return None, None, *(g[key] for key in _keys(axis, [layout.shape[axis] for layout in _], False))


def _are_modest(pieces: list[NDArray], axis: int) -> bool:
    """Whether NumPy would join these, in long runs, before a routine had been launched."""
    size = 0
    for piece in pieces:
        if not is_settled(piece) or (axis and piece.ndim > 1):
            return False
        size += piece.size
    return size < 2 * THREADED_COPY and settings.mode == "auto" and not settings.uses_gpu


def _concatenate(axis: int, *pieces: Data) -> Data:
    return np.concatenate(pieces, axis)


@composite
def concat(
    arrays: Iterable[Operand],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Join arrays end to end along an existing axis. With no axis, they are flattened first.

    >>> nd.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    pieces = _listed(arrays, "concat")
    if axis is None:
        pieces, axis = [ravel(piece) for piece in pieces], 0
    result = shortcut(_concatenate, axis, *pieces) if dtype is None else None
    if result is None and dtype is None and type(axis) is int and _are_modest(pieces, axis):
        with suppress(TypeError, ValueError):
            result = at_once("concat", _concatenate, axis, *pieces)
    return into(out, _joined(pieces, axis, dtype, "concat") if result is None else result, "concat")


def _stack(axis: int, *pieces: Data) -> Data:
    key = (*(_ALL,) * axis, None)
    return np.concatenate([piece[key] for piece in pieces], axis)


@composite
def stack(
    arrays: Iterable[Operand],
    /,
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Join arrays of one shape along a new axis.

    >>> nd.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    pieces = _listed(arrays, "stack")
    axis = one_axis(axis, pieces[0].ndim + 1, "stack")
    result = shortcut(_stack, axis, *pieces) if dtype is None else None
    return into(out, _joined(pieces, axis, dtype, "stack") if result is None else result, "stack")


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[NDArray, ...]:
    """Return a view of each slice of `x` along `axis`.

    >>> [column.tolist() for column in nd.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    x = as_viewable(x, "unstack")
    before = (_ALL,) * one_axis(axis, x.ndim, "unstack")
    if x.ndim > 1 and not before:
        return tuple(x)
    return tuple(view("unstack", x, subscript, (*before, n, ...)) for n in range(x.shape[axis]))


def _moves(shifts: Shape) -> list[tuple[Any, Any]]:
    """Return the (destination, source) index of each block that a roll moves."""
    moves: list[tuple[Any, Any]] = [((...,), (...,))]
    for n in shifts:
        halves = [(slice(n, None), slice(-n)), (slice(n), slice(-n, None))] if n else [(_ALL, _ALL)]
        moves = [((*to, a), (*source, b)) for to, source in moves for a, b in halves]
    return moves


def _rolled(data: Data, shifts: Shape) -> Data:
    result = np.empty_like(data)
    for target, source in _moves(shifts):
        result[target] = data[source]
    return result


@composite
def roll(x: Operand, /, shift: ShapeLike, axis: Axes = None) -> NDArray:
    """Shift elements `shift` places along `axis`, wrapping around. With no axis, `x` is flattened.

    >>> nd.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    x = as_array(x, "roll")
    shape = x.shape
    if axis is None and len(shape) != 1:
        return reshape(roll(ravel(x), shift, 0), shape)
    if type(shift) is type(axis) is int and -len(shape) <= axis < len(shape):
        totals = [0] * len(shape)
        totals[axis] = shift % (shape[axis] or 1)
        return _moved(x, tuple(totals))
    shifts = integers(shift, "roll", "shifts")
    axes = integers(0 if axis is None else axis, "roll", "axes")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: needs one shift, or one for each of the axes {axes}, got {shifts}")
    totals = [0] * len(shape)
    for n in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[one_axis(axes[n % len(axes)], len(shape), "roll")] += shifts[n % len(shifts)]
    return _moved(x, tuple(total % (n or 1) for total, n in zip(totals, shape, strict=True)))


def _moved(x: NDArray, shifts: Shape) -> NDArray:
    if not defers(layout_of_array(x), x):
        return at_once("roll", _rolled, x, shifts, derivative=(_by_moving_back,))
    return as_one("roll", _moved_by_kernels, x, shifts, derivative=(_by_moving_back,))


def _moved_by_kernels(x: NDArray, shifts: Shape) -> NDArray:
    return rolled(x, layout_like(layout_of_array(x), x.dtype, "K"), shifts)


def _by_moving_back(g: NDArray, _y: Layout, _x: Layout, shifts: Shape) -> NDArray:
    return _moved(g, tuple(-shift % (n or 1) for shift, n in zip(shifts, g.shape, strict=True)))
