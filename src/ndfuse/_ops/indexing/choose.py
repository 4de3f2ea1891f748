"""NumPy's older ways to pick, place and assemble elements, in terms of indexing and joining."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ndfuse._basics.axes import MAX_RANK, ShapeLike, as_shape
from ndfuse._basics.dtypes import bool_, int64
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array, as_viewable, check_target
from ndfuse._core.direct import changed, quick
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._ops.creation.basic import asarray, zeros
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.python_numbers import promoted
from ndfuse._ops.indexing.flat import Flat, cycled
from ndfuse._ops.indexing.gather import take, take_along_axis
from ndfuse._ops.manipulation.editing import copyto
from ndfuse._ops.manipulation.joining import concat, stack
from ndfuse._ops.manipulation.shaping import broadcast_arrays, ravel, reshape
from ndfuse._ops.manipulation.stacking import raised
from ndfuse._ops.searching.nonzeros import flatnonzero

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _depth(blocks: Any, levels: int = 0) -> int:
    """Return how deeply lists are nested around every block."""
    if isinstance(blocks, tuple):
        raise TypeError("block: needs blocks in lists, got a tuple")
    if not isinstance(blocks, list):
        return levels
    depths = {_depth(item, levels + 1) for item in blocks} if levels < MAX_RANK else ()
    if len(depths) != 1:
        raise ValueError("block: needs lists that are not empty, and are nested equally deep")
    return max(depths)


def _rank(blocks: Any) -> int:
    if isinstance(blocks, list):
        return max(map(_rank, blocks))
    return len(getattr(blocks, "shape", ()))


def _assembled(blocks: Any, depth: int, rank: int) -> NDArray:
    if not depth:
        return raised(blocks, rank, "block")
    return concat([_assembled(item, depth - 1, rank) for item in blocks], axis=-depth)


@composite
def block(arrays: Any, /) -> NDArray:
    """Join nested lists of arrays: the innermost along the last axis, and so on outwards.

    >>> nd.block([[nd.eye(2), nd.zeros((2, 1))], [nd.ones(2), 5]]).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [1.0, 1.0, 5.0]]
    """
    depth = _depth(arrays)
    if not depth:
        return asarray(arrays, copy=True)
    return _assembled(arrays, depth, max(depth, _rank(arrays)))


@composite
def resize(x: Operand, /, new_shape: ShapeLike) -> NDArray:
    """Return a copy with the elements repeated or cut short to fill a shape.

    >>> nd.resize([1, 2, 3], (2, 2)).tolist()
    [[1, 2], [3, 1]]
    """
    x = as_array(x, "resize")
    shape = as_shape(new_shape, "resize", x.itemsize)
    if not x.size:
        return zeros(shape, x.dtype, device=x.device)
    found = cycled(x, shape)
    # Repeating makes a copy, but for one element, whose broadcast is a view.
    return found if 1 < x.size < found.size else found.copy()


@composite
def choose(
    x: Operand,
    /,
    choices: Sequence[Operand] | NDArray,
    out: NDArray | None = None,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> NDArray:
    """Return, at each place, the element of the choice whose number `x` holds there.

    >>> nd.choose([1, 0, 1], [[1, 2, 3], [10, 20, 30]]).tolist()
    [10, 2, 30]
    """
    x, options = as_array(x, "choose"), promoted(choices, "choose")
    if x.dtype.kind not in "iub":
        raise TypeError(f"choose: needs integers, got {x.dtype}")
    numbers, *options = broadcast_arrays(astype(x, int64, copy=False), *options)
    if mode == "raise":
        # To `take`, a negative number counts from the end.
        numbers = numbers.maximum(0) + (numbers < 0) * len(options)
    lanes = stack(options, axis=-1)
    try:
        picked = take(asarray(range(len(options)), device=x.device), numbers, mode=mode)
    except IndexError:
        raise ValueError(f"choose: needs numbers from 0 to {len(options) - 1}") from None
    return into(out, take_along_axis(lanes, picked[..., None], axis=-1)[..., 0], "choose")


@composite
def compress(
    condition: Operand, x: Operand, /, axis: int | None = None, out: NDArray | None = None
) -> NDArray:
    """Return the slices along `axis` where a vector is true. With no axis, `x` counts as flat.

    >>> nd.compress([False, True], [[1, 2], [3, 4]], axis=1).tolist()
    [[2], [4]]
    """
    mask = as_array(condition, "compress")
    if mask.ndim != 1:
        raise ValueError(f"compress: needs a vector as the condition, got shape {mask.shape}")
    return take(x, flatnonzero(mask), axis, out)


@quick(np.extract, 2)
def extract(condition: Operand, x: Operand, /) -> NDArray:
    """Return the elements where `condition` is true, with both counted as flat.

    >>> nd.extract([[1, 0], [0, 1]], [[5, 6], [7, 8]]).tolist()
    [5, 8]
    """
    return compress(ravel(condition), x)


def _mask_for(x: NDArray, mask: Operand, name: str) -> NDArray:
    check_target(x, name)
    mask = asarray(mask, bool_, device=x.device)
    if mask.size != x.size:
        raise ValueError(f"{name}: needs a mask of {x.size} elements, got {mask.size}")
    return reshape(mask, x.shape)


@composite
def putmask(x: NDArray, /, mask: Operand, values: Operand) -> None:
    """Where `mask` is true, write the element that `resize(values, x.shape)` has there.

    >>> x = nd.arange(4)
    >>> nd.putmask(x, x > 1, -x)
    >>> x.tolist()
    [0, 1, -2, -3]
    """
    if changed(np.putmask, x, mask, values):
        return
    mask = _mask_for(x, mask, "putmask")
    new = ravel(values if isinstance(values, handle.Array) else asarray(values, x.dtype))
    if new.size:
        copyto(x, new[0] if new.size == 1 else cycled(new, x.shape), "safe", mask)


@composite
def place(x: NDArray, /, mask: Operand, vals: Operand) -> None:
    """Write `vals`, one after another and repeated as needed, where `mask` is true.

    >>> x = nd.arange(4)
    >>> nd.place(x, x > 0, [8, 9])
    >>> x.tolist()
    [0, 8, 9, 8]
    """
    if changed(np.place, x, mask, vals):
        return
    mask, new = _mask_for(x, mask, "place"), asarray(vals, x.dtype, device=x.device)
    if not new.size and mask.any():
        raise ValueError("place: needs at least one value, got none")
    Flat(x)[ravel(mask)] = new


@composite
def trim_zeros(x: Operand, /, trim: str = "fb") -> NDArray:
    """Return a view of a vector without the zeros at its front, its back, or both.

    >>> nd.trim_zeros([0, 1, 0, 2, 0]).tolist()
    [1, 0, 2]
    """
    x, sides = as_viewable(x, "trim_zeros"), set(trim.lower())
    if x.ndim != 1 or not sides or sides - {"f", "b"}:
        raise ValueError(
            f"trim_zeros: needs a vector and 'f', 'b' or 'fb', got {x.shape}, {trim!r}"
        )
    places = flatnonzero(x)
    if not places.size:
        return x[:0]
    return x[int(places[0]) if "f" in sides else 0 : int(places[-1]) + 1 if "b" in sides else None]
