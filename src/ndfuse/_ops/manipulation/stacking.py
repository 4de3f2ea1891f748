"""NumPy's shorthands for adding axes and joining arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, float64
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array, as_viewable
from ndfuse._core.direct import quick
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import asarray
from ndfuse._ops.data_types.casting import is_contiguous
from ndfuse._ops.manipulation.joining import concat

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def raised(x: Operand, rank: int, name: str) -> NDArray:
    x = as_viewable(x, name)
    return x if x.ndim >= rank else x[(None,) * (rank - x.ndim)]


def _each(function: Callable[[Operand], NDArray], arrays: Sequence[Operand]) -> Any:
    return function(arrays[0]) if len(arrays) == 1 else tuple(map(function, arrays))


@overload
def atleast_1d(x: Operand, /) -> NDArray: ...
@overload
def atleast_1d(x: Operand, y: Operand, /, *others: Operand) -> tuple[NDArray, ...]: ...
def atleast_1d(*arrays: Operand) -> Any:
    """Return an array, or a view of it with one axis if it has none. Several give a tuple.

    >>> nd.atleast_1d(5).shape
    (1,)
    """
    return _each(lambda x: raised(x, 1, "atleast_1d"), arrays)


@overload
def atleast_2d(x: Operand, /) -> NDArray: ...
@overload
def atleast_2d(x: Operand, y: Operand, /, *others: Operand) -> tuple[NDArray, ...]: ...
def atleast_2d(*arrays: Operand) -> Any:
    """Return an array, or a view of it as one row if it has under two axes. Several give a tuple.

    >>> [x.shape for x in nd.atleast_2d([1, 2], 3)]
    [(1, 2), (1, 1)]
    """
    return _each(lambda x: raised(x, 2, "atleast_2d"), arrays)


@overload
def atleast_3d(x: Operand, /) -> NDArray: ...
@overload
def atleast_3d(x: Operand, y: Operand, /, *others: Operand) -> tuple[NDArray, ...]: ...
def atleast_3d(*arrays: Operand) -> Any:
    """Return an array, or a view of `atleast_2d` of it with a last axis. Several give a tuple.

    >>> nd.atleast_3d([1, 2]).shape
    (1, 2, 1)
    """
    return _each(_with_depth, arrays)


def _with_depth(x: Operand) -> NDArray:
    x = raised(x, 2, "atleast_3d")
    return x if x.ndim > 2 else x[..., None]


def ascontiguousarray(x: Operand, /, dtype: DTypeLike | None = None) -> NDArray:
    """Return `x` in C order and with at least one axis, copied only if need be.

    >>> nd.ascontiguousarray(nd.ones((2, 3)).T).strides
    (16, 8)
    """
    if type(x) is handle.Array and dtype is None and x.ndim and is_contiguous(x, "C"):
        return x
    return atleast_1d(asarray(x, dtype, order="C"))


def asfortranarray(x: Operand, /, dtype: DTypeLike | None = None) -> NDArray:
    """Return `x` in Fortran order and with at least one axis, copied only if need be.

    >>> nd.asfortranarray(nd.ones((2, 3))).strides
    (8, 16)
    """
    return atleast_1d(asarray(x, dtype, order="F"))


def _joined(name: str, arrays: list[NDArray], axis: int) -> NDArray:
    if not arrays:
        raise ValueError(f"{name}: needs at least one array, got none")
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in arrays}) > 1:
        shown = ", ".join(map(str, dict.fromkeys(x.shape for x in arrays)))
        raise ValueError(f"{name}: needs shapes that differ only along axis {axis}, got {shown}")
    return concat(arrays, axis=axis)


@composite
def vstack(arrays: Iterable[Operand], /) -> NDArray:
    """Join arrays along the first axis. A vector counts as a row.

    >>> nd.vstack([[1, 2], [3, 4]]).tolist()
    [[1, 2], [3, 4]]
    """
    return _joined("vstack", [raised(x, 2, "vstack") for x in arrays], 0)


@composite
def hstack(arrays: Iterable[Operand], /) -> NDArray:
    """Join arrays along the second axis, or vectors end to end.

    >>> nd.hstack([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    pieces = [raised(x, 1, "hstack") for x in arrays]
    return _joined("hstack", pieces, int(any(x.ndim > 1 for x in pieces)))


@composite
def dstack(arrays: Iterable[Operand], /) -> NDArray:
    """Join arrays along the third axis, after `atleast_3d`.

    >>> nd.dstack([[1, 2], [3, 4]]).tolist()
    [[[1, 3], [2, 4]]]
    """
    return _joined("dstack", list(map(atleast_3d, arrays)), 2)


@composite
def column_stack(arrays: Iterable[Operand], /) -> NDArray:
    """Join arrays along the second axis. A vector counts as a column.

    >>> nd.column_stack([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    pieces = (raised(x, 1, "column_stack") for x in arrays)
    return _joined("column_stack", [x if x.ndim > 1 else x[:, None] for x in pieces], 1)


def _appended(x: Data, values: Any) -> Data | None:
    is_usual = type(values) is not float or settings.default_float is float64
    return np.concatenate((x, np.asarray(values)), None) if is_usual else None


@quick(_appended, 2)
def append(x: Operand, /, values: Operand, axis: int | None = None) -> NDArray:
    """Return `x` followed by `values` along `axis`. With no axis, both are flattened.

    >>> nd.append([[1, 2]], 3).tolist()
    [1, 2, 3]
    """
    return concat([as_array(x, "append"), as_array(values, "append")], axis=axis)
