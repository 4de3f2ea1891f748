"""Grids of positions, and conversions between kinds of index."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._basics.axes import ShapeLike, as_order, as_shape, integers
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype, int64
from ndfuse._core import handle
from ndfuse._core.calls import at_once, call, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array, as_viewable
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import arange, asarray, empty
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.python_numbers import from_numbers, promoted
from ndfuse._ops.manipulation.joining import concat, stack
from ndfuse._ops.manipulation.shaping import broadcast_to, reshape
from ndfuse._ops.searching.nonzeros import nonzero

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

s_ = np.s_
"""`s_[1:, ::2]` is the index between its brackets."""


def _across(vectors: Sequence[NDArray]) -> tuple[NDArray, ...]:
    """Reshape vector `n` to lie along axis `n`, so that the vectors broadcast together."""
    rank = len(vectors)
    return tuple(
        reshape(x, (*(1,) * n, x.size, *(1,) * (rank - n - 1))) for n, x in enumerate(vectors)
    )


def _spread(axes: Sequence[NDArray]) -> NDArray:
    shape = tuple(x.size for x in axes)
    return stack([broadcast_to(x, shape) for x in axes])


@overload
def indices(
    dimensions: Sequence[int], /, dtype: DTypeLike = int64, sparse: Literal[False] = False
) -> NDArray: ...
@overload
def indices(dimensions: Sequence[int], /, dtype: DTypeLike = int64, sparse: bool = ...) -> Any: ...
@composite
def indices(dimensions: Sequence[int], /, dtype: DTypeLike = int64, sparse: bool = False) -> Any:
    """Return every element's position along each axis: stacked, or as arrays that broadcast.

    >>> nd.indices((2, 2)).tolist()
    [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]
    """
    dtype = as_dtype(dtype, "indices")
    axes = _across([arange(extent, dtype=dtype) for extent in as_shape(dimensions, "indices")])
    if sparse:
        return axes
    return _spread(axes) if axes else empty(0, dtype)


def _of_numbers(key: Any, name: str) -> slice:
    if not isinstance(key, slice) or key.stop is None:
        raise TypeError(f"{name}: needs slices that have a stop, got {key!r}")
    parts = (key.start, key.stop, key.step)
    return slice(*(x.item() if isinstance(x, handle.Array) else x for x in parts))


def _range(key: Any, name: str) -> NDArray:
    return from_numbers(call(name, operator.getitem, np.ogrid, _of_numbers(key, name)))


Coordinates = TypeVar("Coordinates")


@pickling.register
class _Grid(Generic[Coordinates]):
    """A grid of points defined by slices.

    An imaginary step gives the number of points, and then the stop is included.

    `mgrid` stacks the coordinates, and `ogrid` gives them as arrays that broadcast.

    >>> nd.mgrid[0:2, 0:1:3j].tolist()
    [[[0.0, 0.0, 0.0], [1.0, 1.0, 1.0]], [[0.0, 0.5, 1.0], [0.0, 0.5, 1.0]]]
    >>> [x.shape for x in nd.ogrid[:2, :3]]
    [(2, 1), (1, 3)]
    """

    # It never changes, so `nd.jit` has nothing to guard.
    _traced_state = ()

    def __init__(self, name: str) -> None:
        self._name = name

    @overload
    def __getitem__(self, key: slice) -> NDArray: ...
    @overload
    def __getitem__(self, key: tuple[slice, ...]) -> Coordinates: ...
    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if not isinstance(key, tuple):
            return _range(key, self._name)
        slices = tuple(_of_numbers(part, self._name) for part in key)
        axes = tuple(map(from_numbers, call(self._name, operator.getitem, np.ogrid, slices)))
        return axes if self is ogrid else _spread(axes)


mgrid: _Grid[NDArray] = _Grid("mgrid")
"""`mgrid[0:2, 0:1:5j]` stacks the coordinates of a grid. An imaginary step counts points."""
ogrid: _Grid[tuple[NDArray, ...]] = _Grid("ogrid")
"""The coordinates of `mgrid`, as arrays that broadcast together."""


@pickling.register
class _Joiner:
    """Joins arrays, numbers and ranges: `r_` along the first axis, and `c_` as columns.

    >>> nd.r_[0, [5, 6], 1:3].tolist()
    [0, 5, 6, 1, 2]
    >>> nd.c_[[1, 2], [3, 4]].tolist()
    [[1, 3], [2, 4]]
    """

    # It never changes, so `nd.jit` has nothing to guard.
    _traced_state = ()

    def __init__(self, name: str) -> None:
        self._name = name

    @composite
    def __getitem__(self, key: Any) -> NDArray:
        name, items = self._name, key if isinstance(key, tuple) else (key,)
        pieces = promoted((_range(x, name) if isinstance(x, slice) else x for x in items), name)
        if self is r_:
            return concat([x if x.ndim else reshape(x, 1) for x in pieces])
        return concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in pieces], axis=-1)


r_ = _Joiner("r_")
"""`r_[x, 0, 1:4]` joins arrays, numbers and ranges along the first axis."""
c_ = _Joiner("c_")
"""`c_[x, y]` joins arrays along the last axis, with vectors as columns."""


@composite
def ix_(*vectors: Operand) -> tuple[NDArray, ...]:
    """Return the index that selects every combination of these positions or masks.

    >>> nd.arange(9).reshape(3, 3)[nd.ix_([0, 2], [1, 2])].tolist()
    [[1, 2], [7, 8]]
    """
    found = []
    for vector in vectors:
        x = as_viewable(vector, "ix_")
        if x.ndim != 1:
            raise ValueError(f"ix_: needs vectors, got shape {x.shape}")
        found.append(nonzero(x)[0] if x.dtype.kind == "b" else x if x.size else astype(x, int64))
    return _across(found)


def _unravelled(places: Data, shape: Any, order: Any) -> list[Any]:
    # Copy each part, because NumPy returns views of a single array.
    return [part.copy() for part in np.unravel_index(places, shape, order)]


@composite
def unravel_index(indices: Operand, shape: ShapeLike, order: str = "C") -> tuple[NDArray, ...]:
    """Convert flat indices to one array of indices for each axis of `shape`.

    >>> [int(n) for n in nd.unravel_index(5, (2, 3))]
    [1, 2]
    """
    name = "unravel_index"
    places, order = as_array(indices, name), as_order(order, "CF", name)
    return several_at_once(name, _unravelled, places, as_shape(shape, name), order)


def _ravelled(shape: Any, mode: Any, order: Any, *places: Data) -> Any:
    return np.ravel_multi_index(places, shape, mode, order)


@composite
def ravel_multi_index(
    multi_index: Iterable[Operand],
    dims: ShapeLike,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> NDArray:
    """Undo `unravel_index`. `mode` is as for `take`, for all the axes or for each.

    >>> nd.ravel_multi_index(([1, 0], [2, 1]), (2, 3)).tolist()
    [5, 1]
    """
    name = "ravel_multi_index"
    places = [as_array(x, name) for x in multi_index]
    modes = mode if isinstance(mode, str) else tuple(mode)
    order = as_order(order, "CF", name)
    return at_once(name, _ravelled, as_shape(dims, name), modes, order, *places)


@composite
def diag_indices(n: int, ndim: int = 2) -> tuple[NDArray, ...]:
    """Return the index of the main diagonal of an array whose `ndim` axes all have extent `n`.

    >>> nd.arange(4).reshape(2, 2)[nd.diag_indices(2)].tolist()
    [0, 3]
    """
    n, ndim = as_shape((n, ndim), "diag_indices")
    return (arange(n),) * ndim


def _triangle(name: str, function: Any, n: int, k: int, m: int | None) -> tuple[NDArray, ...]:
    rows, columns = as_shape((n, n if m is None else m), name)
    args = rows, *integers(k, name, "the diagonal"), columns
    if settings.uses_gpu or settings.is_watched:
        return tuple(map(asarray, function(*args)))
    return from_data(name, function, *args)


@composite
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[NDArray, ...]:
    """Return the indices on and above diagonal `k` of an `n` by `m` matrix.

    >>> [x.tolist() for x in nd.triu_indices(3, 1)]
    [[0, 0, 1], [1, 2, 2]]
    """
    return _triangle("triu_indices", np.triu_indices, n, k, m)


@composite
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[NDArray, ...]:
    """Return the indices on and below diagonal `k` of an `n` by `m` matrix.

    >>> [x.tolist() for x in nd.tril_indices(2)]
    [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle("tril_indices", np.tril_indices, n, k, m)


def _extents(x: Operand, name: str) -> tuple[int, int]:
    shape = as_array(x, name).shape
    if len(shape) != 2:
        raise ValueError(f"{name}: needs a matrix, got shape {shape}")
    return shape[0], shape[1]


@composite
def diag_indices_from(x: Operand, /) -> tuple[NDArray, ...]:
    """Return `diag_indices` for an array whose axes all have one extent.

    >>> [places.tolist() for places in nd.diag_indices_from(nd.eye(2))]
    [[0, 1], [0, 1]]
    """
    shape = as_array(x, "diag_indices_from").shape
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"diag_indices_from: needs 2 or more equal extents, got shape {shape}")
    return diag_indices(shape[0], len(shape))


@composite
def triu_indices_from(x: Operand, /, k: int = 0) -> tuple[NDArray, ...]:
    """Return `triu_indices` for the shape of a matrix.

    >>> [places.tolist() for places in nd.triu_indices_from(nd.eye(2), 1)]
    [[0], [1]]
    """
    rows, columns = _extents(x, "triu_indices_from")
    return triu_indices(rows, k, columns)


@composite
def tril_indices_from(x: Operand, /, k: int = 0) -> tuple[NDArray, ...]:
    """Return `tril_indices` for the shape of a matrix.

    >>> [places.tolist() for places in nd.tril_indices_from(nd.eye(2), -1)]
    [[1], [0]]
    """
    rows, columns = _extents(x, "tril_indices_from")
    return tril_indices(rows, k, columns)


@composite
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> NDArray:
    """Return an `N` by `M` matrix with ones on and below the diagonal `k`.

    >>> nd.tri(2, dtype=nd.int8).tolist()
    [[1, 0], [1, 1]]
    """
    dtype = settings.default_float if dtype is None else as_dtype(dtype, "tri")
    rows, columns = as_shape((N, N if M is None else M), "tri", dtype.itemsize)
    (k,) = integers(k, "tri", "the diagonal")
    is_below = arange(rows)[:, None] + min(max(k, -rows), columns) >= arange(columns)
    return astype(is_below, dtype, copy=False)
