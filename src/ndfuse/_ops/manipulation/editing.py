"""Turning, cutting and filling arrays, in terms of views, `take`, `where` and assignment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import integers, listed_axes, one_axis
from ndfuse._basics.dtypes import Data, bool_, int64
from ndfuse._core import handle
from ndfuse._core.calls import call, from_data
from ndfuse._core.convert import Operand, as_array, as_operand, as_viewable, check_target
from ndfuse._core.direct import changed
from ndfuse._core.handle import is_on_gpu
from ndfuse._core.scope import composite
from ndfuse._core.views import small_view
from ndfuse._core.write import mutate, write
from ndfuse._ops.composites import is_settled
from ndfuse._ops.creation.basic import arange, asarray
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.python_numbers import promoted
from ndfuse._ops.elementwise import logic
from ndfuse._ops.elementwise.keywords import as_mask
from ndfuse._ops.indexing.flat import Flat
from ndfuse._ops.indexing.gather import take
from ndfuse._ops.indexing.masked_write import write_where
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.manipulation.shaping import broadcast_to, flip, moveaxis, ravel, reshape, swapaxes
from ndfuse._ops.manipulation.splitting import sliced
from ndfuse._ops.operands import with_axis

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def fliplr(x: Operand, /) -> NDArray:
    """Return a view with the columns reversed.

    >>> nd.fliplr([[1, 2], [3, 4]]).tolist()
    [[2, 1], [4, 3]]
    """
    if (result := small_view(x, np.ndarray.__getitem__, np.s_[:, ::-1])) is not None:
        return result
    x = as_viewable(x, "fliplr")
    return flip(x, axis=one_axis(1, x.ndim, "fliplr"))


def flipud(x: Operand, /) -> NDArray:
    """Return a view with the rows reversed.

    >>> nd.flipud([[1, 2], [3, 4]]).tolist()
    [[3, 4], [1, 2]]
    """
    if (result := small_view(x, np.ndarray.__getitem__, np.s_[::-1])) is not None:
        return result
    x = as_viewable(x, "flipud")
    return flip(x, axis=one_axis(0, x.ndim, "flipud"))


def rot90(x: Operand, /, k: int = 1, axes: Sequence[int] = (0, 1)) -> NDArray:
    """Return a view that is turned `k` quarters, from the first of `axes` towards the second.

    >>> nd.rot90([[1, 2], [3, 4]]).tolist()
    [[2, 4], [1, 3]]
    """
    x, (k,) = as_viewable(x, "rot90"), integers(k, "rot90", "the turns")
    plane = listed_axes(axes, x.ndim, "rot90")
    if len(plane) != 2:
        raise ValueError(f"rot90: needs two axes, got {axes}")
    turned = flip(x, axis=((), plane[1:], plane, plane[:1])[k % 4])
    return swapaxes(turned, *plane) if k % 2 else turned


def _as_places(given: slice | Operand, extent: int, name: str) -> NDArray:
    if isinstance(given, slice):
        return arange(*given.indices(extent))
    places = as_array(given, name)
    return places if places.size or places.dtype == bool_ else astype(places, int64)


def _taken(x: NDArray, axis: int, name: str, order: Callable[..., Data], *args: Any) -> NDArray:
    """Return the slices of `x` at the positions that `order(*args)` gives."""
    (positions,) = from_data(name, lambda *data: [order(*data)], *args)
    return take(x, asarray(positions, device=x.device), axis)


@composite
def delete(x: Operand, /, obj: slice | Operand, axis: int | None = None) -> NDArray:
    """Return a copy without the slices at some positions, in a slice, or under a mask.

    >>> nd.delete([[1, 2, 3], [4, 5, 6]], 1, axis=1).tolist()
    [[1, 3], [4, 6]]
    """
    x, axis = with_axis(x, axis, "delete")
    extent = x.shape[axis]
    if type(obj) is int and -extent <= obj < extent:
        place = obj % extent
        return concat([sliced(x, axis, None, place), sliced(x, axis, place + 1, None)], axis=axis)
    places = _as_places(obj, extent, "delete")
    return _taken(x, axis, "delete", lambda gone: np.delete(np.arange(extent), gone), places)


def _merged(places: Data, extent: int, count: int) -> Data:
    return np.insert(np.arange(extent), places, np.arange(extent, extent + count))


@composite
def insert(
    x: Operand, /, obj: slice | Operand, values: Operand, axis: int | None = None
) -> NDArray:
    """Return a copy with `values`, cast to the dtype of `x`, before the positions `obj`.

    >>> nd.insert([1, 2, 3], [0, 2], [8, 9]).tolist()
    [8, 1, 2, 9, 3]
    """
    x, axis = with_axis(x, axis, "insert")
    extent, new = x.shape[axis], asarray(values, x.dtype, device=x.device)
    places = _as_places(obj, extent, "insert")
    if places.dtype == bool_ and places.ndim == 1:
        (places,) = places.nonzero()
    if places.dtype == bool_ or places.ndim > 1:
        raise ValueError(
            f"insert: needs a position or a vector of them, got {places.dtype} {places.shape}"
        )
    count = places.size
    if count == 1:
        # Any number of slices may go in at a single position.
        new = reshape(new, (*(1,) * (x.ndim - new.ndim), *new.shape))
        new = new if places.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if type(obj) is int and -extent <= obj <= extent:
        return concat([sliced(x, axis, None, obj), new, sliced(x, axis, obj, None)], axis=axis)
    return _taken(concat([x, new], axis=axis), axis, "insert", _merged, places, extent, count)


@composite
def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> NDArray:
    """Return, for each element, the choice of the first condition that holds, or else `default`.

    >>> x = nd.arange(4)
    >>> nd.select([x < 1, x < 3], [10, x], -1).tolist()
    [10, 1, 2, -1]
    """
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            "select: needs as many choices as conditions, and at least one, "
            f"got {len(choicelist)} and {len(condlist)}"
        )
    *choices, result = promoted([*choicelist, default], "select")
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = logic.where(as_mask(condition, "select"), choice, result)
    return result


@composite
def copyto(dst: NDArray, src: Operand, casting: str = "same_kind", where: Operand = True) -> None:
    """Broadcast `src` into `dst`, at the elements `where` a mask is true.

    >>> x = nd.zeros(3)
    >>> nd.copyto(x, [1, 2, 3], where=[True, False, True])
    >>> x.tolist()
    [1.0, 0.0, 3.0]
    """
    if casting == "same_kind" and where is True and changed(np.copyto, dst, src):
        return
    check_target(dst, "copyto")
    source = as_operand(src, "copyto")
    # Let NumPy check the casting rule, on one element.
    example = np.zeros((), source.dtype) if isinstance(source, handle.Array) else source
    call("copyto", np.copyto, np.empty((), dst.dtype), example, casting)
    if where is True:
        write(dst, source, "copyto")
    else:
        source = asarray(source, dst.dtype, device=dst.device)
        write_where(dst, as_mask(where, "copyto"), source, "copyto")


@composite
def fill_diagonal(x: NDArray, val: Operand, wrap: bool = False) -> None:
    """Write `val`, repeated as needed, along the main diagonal.

    With `wrap`, the diagonal of a tall matrix starts again after a gap of one row.

    >>> x = nd.zeros((2, 2))
    >>> nd.fill_diagonal(x, [1, 2])
    >>> x.tolist()
    [[1.0, 0.0], [0.0, 2.0]]
    """
    if not wrap and changed(np.fill_diagonal, x, val):
        return
    check_target(x, "fill_diagonal")
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix, or equal extents, got shape {x.shape}")
    values = ravel(asarray(val, x.dtype, device=x.device))
    if is_settled(x) and not is_on_gpu(x):
        mutate("fill_diagonal", np.fill_diagonal, x, values, wrap)
        return
    key = (arange(min(x.shape), device=x.device),) * x.ndim
    if wrap and x.ndim == 2 and x.size:
        places = arange(0, x.size, x.shape[1] + 1, device=x.device)
        key = (places // x.shape[1], places % x.shape[1])
    if values.size:
        x[key] = take(values, arange(key[0].size, device=x.device), mode="wrap")


@composite
def put_along_axis(x: NDArray, indices: Operand, values: Operand, axis: int | None) -> None:
    """Write `values` to the elements that `take_along_axis` would read.

    >>> x = nd.zeros((2, 2))
    >>> nd.put_along_axis(x, [[1], [0]], 7, axis=1)
    >>> x.tolist()
    [[0.0, 7.0], [7.0, 0.0]]
    """
    name = "put_along_axis"
    check_target(x, name)
    places = as_array(indices, name)
    if places.dtype.kind not in "iu":
        raise IndexError(f"{name}: needs integer indices, got {places.dtype}")
    ndim = 1 if axis is None else x.ndim
    if places.ndim != ndim:
        raise ValueError(f"{name}: needs indices with {ndim} axes, got shape {places.shape}")
    if axis is None:
        target, index = Flat(x).located(places)
        target[index] = values
        return
    axis = one_axis(axis, x.ndim, name)
    key = [
        places if n == axis else arange(extent, device=x.device)[(..., *(None,) * (x.ndim - n - 1))]
        for n, extent in enumerate(x.shape)
    ]
    x[tuple(key)] = values
