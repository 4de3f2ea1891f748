"""Putting arrays together. Each large piece is computed straight into its place in the result."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, as_shape, integers, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype, int64
from ndfuse._basics.form import Form, dense, form_of
from ndfuse._core import handle
from ndfuse._core.apply import at_once, call, converted, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import into
from ndfuse._core.handle import adopt, form_of_array
from ndfuse._core.observe import observed
from ndfuse._core.views import view
from ndfuse._core.write import write
from ndfuse._memory import pool
from ndfuse._ops.casting import astype, form_like
from ndfuse._ops.shaping import broadcast_to, expand_dims, ravel, reshape
from ndfuse._ops.shortcut import shortcut

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_ALL = slice(None)


def _listed(arrays: Iterable[Operand], name: str) -> list[NDArray]:
    if type(arrays) not in (list, tuple) and not isinstance(arrays, Iterable):
        raise TypeError(f"{name}: needs a sequence of arrays, got {type(arrays).__name__}")
    found = [x if type(x) is handle.Array else as_array(x, name) for x in arrays]
    if not found:
        raise ValueError(f"{name}: needs at least one array, got none")
    return found


def _assembled(name: str, form: Form, pieces: Sequence[tuple[Any, NDArray]]) -> NDArray:
    """Return the array that has each piece at its key."""
    result = adopt(pool.allocate(form)[0])
    for key, piece in pieces:
        write(view(name, result, subscript, key), piece, name)
    return observed(name, result, [piece for _, piece in pieces])


def _joined_form(forms: list[Form], axis: int, dtype: DTypeLike | None, name: str) -> Form:
    first = forms[0].shape
    distinct = list(dict.fromkeys(forms))
    for form in distinct:
        shape = form.shape
        others = shape[:axis] + shape[axis + 1 :]
        if len(shape) != len(first) or others != first[:axis] + first[axis + 1 :]:
            raise ValueError(
                f"{name}: needs shapes that differ only along axis {axis}, "
                f"got {first} and {shape} (array {forms.index(form)})"
            )
    samples = [form.miniature for form in distinct] * min(len(forms), 2)
    wanted = None if dtype is None else as_dtype(dtype, name)
    sample = call(name, lambda: np.concatenate(samples, axis, dtype=wanted))
    shape = (*first[:axis], sum(form.shape[axis] for form in forms), *first[axis + 1 :])
    return dense(sample.dtype, as_shape(shape, name, sample.itemsize), form_of(sample).order)


def _concatenated(form: Form, axis: int, *pieces: Data) -> Data:
    return np.concatenate(pieces, axis, out=pool.allocate(form)[0])


def _joined(pieces: list[NDArray], axis: int, dtype: DTypeLike | None, name: str) -> NDArray:
    forms = [form_of_array(piece) for piece in pieces]
    axis = one_axis(axis, len(forms[0].shape), name)
    form = _joined_form(forms, axis, dtype, name)
    if form.size < max(settings.direct_below, 1) * len(pieces):
        return at_once("concat", _concatenated, form, axis, *pieces)
    ends = itertools.accumulate((each.shape[axis] for each in forms), initial=0)
    keys = [(*(_ALL,) * axis, slice(*span)) for span in itertools.pairwise(ends)]
    return _assembled(name, form, list(zip(keys, pieces, strict=True)))


def _concatenate(axis: int, *pieces: Data) -> Data:
    return np.concatenate(pieces, axis)


def concat(
    arrays: Iterable[Operand],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Join arrays end to end along an existing axis. With no axis, they count as flat.

    >>> nd.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    pieces = _listed(arrays, "concat")
    if axis is None:
        pieces, axis = [ravel(piece) for piece in pieces], 0
    result = shortcut(_concatenate, axis, *pieces) if dtype is None else None
    return into(out, _joined(pieces, axis, dtype, "concat") if result is None else result, "concat")


def _stack(axis: int, *pieces: Data) -> Data:
    key = (*(_ALL,) * axis, None)
    return np.concatenate([piece[key] for piece in pieces], axis)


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
    shape = pieces[0].shape
    axis = one_axis(axis, len(shape) + 1, "stack")
    result = shortcut(_stack, axis, *pieces) if dtype is None else None
    if result is None:
        for number, piece in enumerate(pieces):
            if piece.shape != shape:
                raise ValueError(
                    f"stack: needs arrays of one shape, got {shape} and {piece.shape} "
                    f"(array {number})"
                )
        result = _joined([expand_dims(piece, axis) for piece in pieces], axis, dtype, "stack")
    return into(out, result, "stack")


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[NDArray, ...]:
    """Return a view of each slice of `x` along `axis`.

    >>> [column.tolist() for column in nd.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    x = as_array(x, "unstack")
    before = (_ALL,) * one_axis(axis, x.ndim, "unstack")
    return tuple(view("unstack", x, subscript, (*before, n, ...)) for n in range(x.shape[axis]))


def _rolled(data: Data, moves: list[tuple[Any, Any]]) -> Data:
    result = np.empty_like(data)
    for target, source in moves:
        result[target] = data[source]
    return result


def roll(x: Operand, /, shift: int | Sequence[int], axis: Axes = None) -> NDArray:
    """Move the elements `shift` places along `axis`, wrapping round. With no axis, `x` is flat.

    >>> nd.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    x = as_array(x, "roll")
    shape = x.shape
    if axis is None and len(shape) != 1:
        return reshape(roll(ravel(x), shift, 0), shape)
    shifts = integers(shift, "roll", "shifts")
    axes = integers(0 if axis is None else axis, "roll", "axes")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: needs one shift, or one for each of the axes {axes}, got {shifts}")
    totals = [0] * len(shape)
    for n in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[one_axis(axes[n % len(axes)], len(shape), "roll")] += shifts[n % len(shifts)]
    moves: list[tuple[Any, Any]] = [((), ())]
    for total, extent in zip(totals, shape, strict=True):
        n = total % (extent or 1)
        halves = [(slice(n, None), slice(-n)), (slice(n), slice(-n, None))] if n else [(_ALL, _ALL)]
        moves = [((*to, a), (*source, b)) for to, source in moves for a, b in halves]
    if (result := shortcut(_rolled, x, moves)) is not None:
        return result
    pieces = [((*to, ...), view("roll", x, subscript, (*source, ...))) for to, source in moves]
    return _assembled("roll", form_like(form_of_array(x), x.dtype, "K"), pieces)


def _spread(x: NDArray, compact: Sequence[int], full: Sequence[int], name: str) -> NDArray:
    """Return a C-ordered copy of `x`, given axes of extent 1 by `compact` and broadcast."""
    form = dense(x.dtype, as_shape(full, name, x.itemsize))
    pool.check(form.nbytes)
    return converted(broadcast_to(reshape(x, compact), form.shape), form)


def _tiled(data: Data, shape: Sequence[int], counts: Sequence[int]) -> Data:
    return np.asarray(np.tile(data, counts), order="C").reshape(shape)


def tile(x: Operand, repetitions: int | Sequence[int], /) -> NDArray:
    """Repeat the whole of `x`, so many times along each of the last axes.

    >>> nd.tile([1, 2], (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, counts = as_array(x, "tile"), integers(repetitions, "tile", "repetitions")
    if counts and min(counts) < 0:
        raise ValueError(f"tile: needs repetitions of 0 or more, got {counts}")
    extents = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (len(extents) - len(counts)) + counts, extents, strict=True))
    shape = [count * extent for count, extent in pairs]
    is_small = x.size * max(counts, default=1) ** len(counts) < tuning.DEFER_FROM
    if is_small and (result := shortcut(_tiled, x, shape, counts)) is not None:
        return result
    compact = [n for _, extent in pairs for n in (1, extent)]
    return reshape(_spread(x, compact, [n for pair in pairs for n in pair], "tile"), shape)


def _repeated(data: Data, counts: Data, axis: int) -> tuple[Data]:
    extent = data.shape[axis]
    if counts.size and (counts.min() < 0 or counts.sum(dtype=float) * extent / counts.size > 2**60):
        raise ValueError(f"needs counts of 0 or more that memory can hold, got {counts}")
    return (data.repeat(counts, axis),)


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> NDArray:
    """Repeat each slice along `axis`, all equally or each by its own count. With none, `x` is flat.

    >>> nd.repeat([1, 2], 2).tolist(), nd.repeat([1, 2], [0, 3]).tolist()
    ([1, 1, 2, 2], [2, 2, 2])
    """
    x = as_array(x, "repeat")
    is_small = type(repeats) is int and 0 <= repeats * x.size < tuning.DEFER_FROM
    if is_small and (result := shortcut(np.ndarray.repeat, x, repeats, axis)) is not None:
        return result
    if axis is None or not x.ndim:
        x, axis = ravel(x), axis or 0
    axis = one_axis(axis, x.ndim, "repeat")
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        count = int(repeats)
        if count < 0:
            raise ValueError(f"repeat: needs a count of 0 or more, got {count}")
        copies = _spread(
            x, (*before, extent, 1, *after), (*before, extent, count, *after), "repeat"
        )
        return reshape(copies, (*before, extent * count, *after))
    counts = as_array(repeats, "repeat")
    if counts.dtype.kind not in "iub" and counts.size:
        raise TypeError(f"repeat: needs integer counts, got {counts.dtype}")
    if counts.shape not in ((), (1,), (extent,)):
        raise ValueError(f"repeat: needs one count or {extent}, got shape {counts.shape}")
    return from_data("repeat", _repeated, x, astype(counts, int64, copy=False), axis)[0]


def meshgrid(*arrays: Operand, indexing: str = "xy", sparse: bool = False) -> tuple[NDArray, ...]:
    """Return each vector spread over the grid that they span. Large grids fuse into their uses.

    `indexing` is "ij" to keep the axes in order, or "xy" to exchange the first two. With `sparse`,
    the other axes have extent 1.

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
        grids.append(_spread(vector, compact, compact if sparse else shape, "meshgrid"))
    return tuple(grids)
