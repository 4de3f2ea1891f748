"""Padding and sliding windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native.copying import copy_into
from ndfuse._basics.axes import Axes, ShapeLike, as_shape, integers, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, dense
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_numpy, as_viewable
from ndfuse._core.observe import claimed
from ndfuse._core.scope import composite
from ndfuse._core.write import mutate
from ndfuse._memory import pool
from ndfuse._ops.composites import blank, is_settled
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.manipulation.shaping import broadcast_to
from ndfuse._ops.manipulation.strides import as_strided, order_of

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _mirrored(places: Data, period: int, turn: int) -> Data:
    places = places % period
    folded: Data = np.minimum(places, turn - places)
    return folded


# For each mode, maps positions outside an axis of `n` elements to the elements that they repeat.
_SOURCES: dict[str, Callable[[Data, int], Data]] = {
    "edge": lambda places, n: np.minimum(np.maximum(places, 0), n - 1),
    "wrap": lambda places, n: places % n,
    "reflect": lambda places, n: _mirrored(places, max(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda places, n: _mirrored(places, 2 * n, 2 * n - 1),
}


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    if type(pad_width) is int and pad_width >= 0:
        return [[pad_width, pad_width]] * rank
    given = as_numpy(pad_width, None, "pad")
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"pad: needs integer widths, got {pad_width!r}")
    if given.min(initial=0) < 0:
        raise ValueError(f"pad: needs widths of 0 or more, got {pad_width}")
    _check_pairs(given.shape, rank, "widths")
    widths: list[list[int]] = np.broadcast_to(given, (rank, 2)).tolist()
    return widths


def _check_pairs(shape: Sequence[int], rank: int, what: str) -> None:
    if shape not in ((), (1,), (2,), (1, 1), (1, 2), (rank, 1), (rank, 2)):
        raise ValueError(f"pad: needs {what} that broadcast to ({rank}, 2), got shape {shape}")


def _inside(shape: Sequence[int], widths: list[list[int]]) -> list[slice]:
    return [slice(before, n - after) for (before, after), n in zip(widths, shape, strict=True)]


def _add_border(result: Any, widths: list[list[int]], mode: str, values: Any) -> None:
    """Fill in the border of a NumPy array or an NDArray whose interior is already written."""
    inside = _inside(result.shape, widths)
    for axis, (before, after) in enumerate(widths if result.size else ()):
        # Earlier axes are already padded, so slicing them in full also fills the corners.
        whole, rest, end = (slice(None),) * axis, inside[axis + 1 :], inside[axis].stop
        for side, (start, stop) in enumerate(((0, before), (end, end + after))):
            if start == stop:
                continue
            if mode == "constant":
                border = values if isinstance(values, int | float | complex) else values[axis, side]
            else:
                places = _SOURCES[mode](np.arange(start - before, stop - before), end - before)
                border = result[(*whole, places + before, *rest)]
            result[(*whole, slice(start, stop), *rest)] = border


def _padded(layout: Layout, x: Data, widths: list[list[int]], *border: Any) -> Data:
    result, _ = pool.allocate(layout)
    key: Any = (*_inside(layout.shape, widths), ...)
    copy_into(result[key], x)
    _add_border(result, widths, *border)
    return result


@composite
def pad(
    x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> NDArray:
    """Return `x` with a border. `pad_width` is one width, a (before, after) pair, or one per axis.

    In "constant" mode the border holds `constant_values`, which is given like the widths and
    defaults to 0. The other modes repeat elements of `x`. Before `1 2 3`, "edge" puts `1 1`,
    "reflect" `3 2`, "symmetric" `2 1` and "wrap" `2 3`.

    >>> nd.pad([1, 2, 3], (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x = as_array(x, "pad")
    widths, extents = _widths(pad_width, x.ndim), x.shape
    values = 0 if constant_values is None else constant_values
    if mode == "constant":
        if not isinstance(values, int | float | complex):
            values = as_array(values, "pad")
            _check_pairs(values.shape, x.ndim, "constant_values")
            values = broadcast_to(astype(values, x.dtype, copy=False), (x.ndim, 2))
    elif mode not in _SOURCES:
        raise ValueError(f"pad: mode must be one of constant, {', '.join(_SOURCES)}, got {mode!r}")
    elif constant_values is not None:
        raise ValueError(f"pad: constant_values needs mode 'constant', got {mode!r}")
    elif any(pair != [0, 0] and not extent for pair, extent in zip(widths, extents, strict=True)):
        raise ValueError(f"pad: needs elements to repeat in mode {mode!r}, got shape {extents}")
    padded = [n + before + after for (before, after), n in zip(widths, extents, strict=True)]
    shape = as_shape(padded, "pad", x.itemsize)
    layout = dense(x.dtype, shape, range(x.ndim)[:: -1 if order_of(x) == "F" else 1])
    if is_settled(x):
        return at_once("pad", _padded, layout, x, widths, mode, values)
    result = blank(layout)
    result[(*_inside(shape, widths), ...)] = x
    # A border that repeats the interior forces it to be evaluated, and NumPy is then faster.
    is_direct = mode != "constant" and not (settings.is_watched or settings.uses_gpu)
    if is_direct:
        mutate("pad", _add_border, result, widths, mode, values)
    else:
        _add_border(result, widths, mode, values)
    return claimed("pad", result, [x, values])


def sliding_window_view(
    x: Operand, /, window_shape: ShapeLike, axis: Axes = None, *, writeable: bool = False
) -> NDArray:
    """Return a view of every window along `axis`, or along all axes. Window axes come last.

    A reduction over the windows fuses, and copies nothing.

    >>> nd.sliding_window_view(nd.arange(4), 2).sum(axis=-1).tolist()
    [1, 3, 5]
    """
    name = "sliding_window_view"
    x, window = as_viewable(x, name), as_shape(window_shape, name)
    given = range(x.ndim) if axis is None else integers(axis, name, "axes")
    axes, shape = [one_axis(n, x.ndim, name) for n in given], list(x.shape)
    if len(axes) != len(window):
        raise ValueError(f"{name}: needs a window extent for each of axes {axes}, got {window}")
    for n, extent in zip(axes, window, strict=True):
        if extent > shape[n]:
            raise ValueError(f"{name}: needs a window that fits in {x.shape}, got {window}")
        shape[n] -= extent - 1
    strides = (*x.strides, *(x.strides[n] for n in axes))
    return as_strided(x, (*shape, *window), strides, writeable=writeable)
