"""Calling a Python function over an array's elements, lanes or coordinates.

The function runs in the caller's own context, so workspaces, tapes and traces see what it does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._basics.axes import one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, bool_
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.ownership import with_owner_of
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import asarray
from ndfuse._ops.creation.grids import indices
from ndfuse._ops.creation.like_functions import zeros_like
from ndfuse._ops.manipulation.joining import stack
from ndfuse._ops.manipulation.shaping import broadcast_to, moveaxis, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class vectorize:
    """Wraps a function of Python numbers so that it takes and returns arrays. Also a decorator.

    The options are those of `numpy.vectorize`, which runs the loop. So it is as slow as Python, has
    no gradient and cannot be traced. Results that are not numbers are returned as NumPy arrays.

    >>> import math
    >>> nd.vectorize(math.comb)([4, 5], 2).tolist()
    [6, 10]
    """

    def __init__(
        self,
        pyfunc: Callable[..., Any] | None = None,
        otypes: str | Iterable[DTypeLike] | None = None,
        doc: str | None = None,
        excluded: Iterable[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.pyfunc = pyfunc
        self._options: Any = (otypes, doc, excluded, cache, signature)
        if pyfunc is not None:
            self._loop = np.vectorize(pyfunc, *self._options)
            self.excluded = self._loop.excluded
            functools.update_wrapper(self, pyfunc, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:
            (function,) = args
            return vectorize(function, *self._options)
        first = next((x for x in (*args, *kwargs.values()) if isinstance(x, handle.Array)), None)

        def taken(key: int | str, x: Any) -> Any:
            return x.numpy() if isinstance(x, handle.Array) and key not in self.excluded else x

        def given(data: Any) -> Any:
            if data.dtype not in STANDARD:
                return data
            if first is None:
                return asarray(data)
            return with_owner_of(first, asarray(data, device=first.device))

        found = self._loop(
            *(taken(*pair) for pair in enumerate(args)),
            **{key: taken(key, x) for key, x in kwargs.items()},
        )
        return tuple(map(given, found)) if isinstance(found, tuple) else given(found)


@composite
def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Operand, *args: Any, **kwargs: Any
) -> NDArray:
    """Return `func1d(lane, *args, **kwargs)` for each lane along `axis`, in place of that axis.

    The loop is Python's. The results are promoted to one dtype, where NumPy casts them to the
    first one's.

    >>> nd.apply_along_axis(nd.diff, 1, [[1, 4, 9], [0, 1, 1]]).tolist()
    [[3, 5], [1, 0]]
    """
    name = "apply_along_axis"
    x = as_array(arr, name)
    axis = one_axis(axis, x.ndim, name)
    lanes = moveaxis(x, axis, -1)
    outer = lanes.shape[:-1]
    if 0 in outer:
        raise ValueError(f"{name}: needs at least one lane along axis {axis}, got shape {x.shape}")
    results = [asarray(func1d(lanes[at], *args, **kwargs), copy=True) for at in np.ndindex(outer)]
    if len(shapes := dict.fromkeys(result.shape for result in results)) > 1:
        raise ValueError(f"{name}: needs results of one shape, got {list(shapes)[:2]}")
    inner = results[0].shape
    found = reshape(stack(results), outer + inner)
    return moveaxis(found, range(len(outer), found.ndim), range(axis, axis + len(inner)))


@composite
def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike | None = None,
    **kwargs: Any,
) -> Any:
    """Return `function(*coordinates, **kwargs)`. Large arrays of coordinates are never stored.

    >>> nd.fromfunction(lambda i, j: 10 * i + j, (2, 2), dtype=int).tolist()
    [[0, 1], [10, 11]]
    """
    axes = indices(shape, settings.default_float if dtype is None else dtype, sparse=True)
    return function(*(broadcast_to(x, shape).copy() for x in axes), **kwargs)


@composite
def piecewise(
    x: Operand,
    /,
    condlist: Operand | Sequence[Operand],
    funclist: Sequence[Operand | Callable[..., Operand]],
    *args: Any,
    **kwargs: Any,
) -> NDArray:
    """Apply each function, or constant, where its condition holds. Other elements are 0.

    An extra function at the end applies where no condition holds. Each function gets only its own
    elements, so this runs at once. Use `nd.select` for a version that fuses.

    >>> x = nd.arange(4.0)
    >>> nd.piecewise(x, [x < 2], [-1, nd.square]).tolist()
    [-1.0, -1.0, 4.0, 9.0]
    """
    x, conditions = as_array(x, "piecewise"), asarray(condlist, bool_)
    masks = list(conditions) if conditions.ndim > x.ndim else [conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"piecewise: needs {len(masks)} or {len(masks) + 1} functions, got {len(funclist)}"
        )
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kwargs)
    return result


def ndenumerate(x: Operand, /) -> Iterator[tuple[tuple[int, ...], NDArray]]:
    """Iterate over each element's index and value, in C order.

    >>> [(at, int(n)) for at, n in nd.ndenumerate([[7, 8]])]
    [((0, 0), 7), ((0, 1), 8)]
    """
    array = as_array(x, "ndenumerate")
    return ((at, array[at]) for at in np.ndindex(array.shape))
