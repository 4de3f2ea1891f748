"""Arrays with a regular pattern. Large ones are fusible comparisons and often need no memory."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import as_shape, one_axis
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype, bool_, float64, int32, int64
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_viewable
from ndfuse._core.scope import composite
from ndfuse._ops.composites import is_settled
from ndfuse._ops.creation.basic import arange, eye, linspace, zeros
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.elementwise.powers import pow
from ndfuse._ops.manipulation.padding import pad
from ndfuse._ops.manipulation.shaping import diagonal, expand_dims, ravel

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@composite
def identity(n: int, /, dtype: DTypeLike | None = None) -> NDArray:
    """Return the identity matrix with `n` rows.

    >>> nd.identity(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return eye(n, dtype=dtype)


@composite
def diag(x: Operand, /, k: int = 0) -> NDArray:
    """Return the matrix with a vector on its diagonal `k`, or a view of a matrix's diagonal `k`.

    >>> nd.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x, k = as_viewable(x, "diag"), operator.index(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    as_shape((x.size + abs(k),) * 2, "diag", x.itemsize)
    if is_settled(x):
        return at_once("diag", np.diag, x, k)
    on_diagonal = eye(x.size + abs(k), k=k, dtype=bool_)
    return where(on_diagonal, pad(x, (max(k, 0), max(-k, 0))) if k else x, zeros((), x.dtype))


@composite
def diagflat(x: Operand, /, k: int = 0) -> NDArray:
    """Return `diag` of all the elements of `x`.

    >>> nd.diagflat([[1], [2]]).tolist()
    [[1, 0], [0, 2]]
    """
    return diag(ravel(as_array(x, "diagflat")), k)


def _classes(labels: Data, count: int) -> Data:
    for label in (labels.min(), labels.max()) if labels.size else ():
        if not 0 <= label < count:
            raise IndexError(f"needs labels from 0 to {count - 1}, got {label}")
    return labels.astype(int32 if count < 2**31 else int64)


@composite
def one_hot(
    labels: Operand, /, num_classes: int, *, axis: int = -1, dtype: DTypeLike | None = None
) -> NDArray:
    """Return the one-hot encoding of integer labels, with the classes along a new `axis`.

    >>> nd.one_hot([2, 0], 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    labels, count = as_array(labels, "one_hot"), operator.index(num_classes)
    dtype = settings.default_float if dtype is None else as_dtype(dtype, "one_hot")
    if labels.size and labels.dtype.kind not in "iub":
        raise TypeError(f"one_hot: needs integer labels, got {labels.dtype}")
    as_shape((*labels.shape, count), "one_hot", dtype.itemsize)
    axis = one_axis(axis, labels.ndim + 1, "one_hot")
    labels = at_once("one_hot", _classes, labels, count)
    classes = arange(count, dtype=labels.dtype)[(..., *(None,) * (labels.ndim - axis))]
    return astype(expand_dims(labels, axis) == classes, dtype, copy=False)


@composite
def logspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
) -> NDArray:
    """Return `base` to the powers `linspace(start, stop, num)`.

    >>> nd.logspace(0, 2, 3).tolist()
    [1.0, 10.0, 100.0]
    """
    powers = pow(base, linspace(start, stop, num, dtype=float64, endpoint=endpoint))
    return astype(powers, settings.default_float if dtype is None else dtype, copy=False)


@composite
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: DTypeLike | None = None
) -> NDArray:
    """Return `num` numbers from `start` to `stop`, each a constant multiple of the one before.

    >>> nd.geomspace(1, 8, 4).round(9).tolist()
    [1.0, 2.0, 4.0, 8.0]
    """
    (count,) = as_shape(operator.index(num), "geomspace", 8)
    numbers = at_once("geomspace", np.geomspace, start, stop, count, endpoint)
    if dtype is None and numbers.dtype.kind == "c":
        return numbers
    return astype(numbers, settings.default_float if dtype is None else dtype, copy=False)
