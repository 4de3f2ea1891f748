"""Checking and converting the arguments that several operators share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.device import one_device
from ndfuse._basics.dtypes import Data, DType, float32, int64, is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.operands import real_array
from ndfuse._ops.statistics.moments import inexact

# One number for every spatial axis, or one for each.
Sizes: TypeAlias = int | Sequence[int]


@lru_cache
def _dtypes(*given: DType) -> tuple[DType, DType]:
    dtype = inexact(result_type(*given))
    return float32 if is_half(dtype) else dtype, dtype


def floats(name: str, *operands: Operand | None) -> tuple[list[Any], DType]:
    """Return real arrays in the dtype to compute in, and the dtype to round the result to.

    An operand that is None stays so.
    """
    arrays = [None if x is None else real_array(x, name) for x in operands]
    given = [x for x in arrays if x is not None]
    one_device([x.device for x in given], name)
    working, dtype = _dtypes(*[x.dtype for x in given])
    return [x if x is None or x.dtype == working else astype(x, working) for x in arrays], dtype


def rounded(x: NDArray, dtype: DType) -> NDArray:
    return x if x.dtype == dtype else astype(x, dtype)


def per_axis(given: Sizes, rank: int, least: int, name: str, what: str) -> Shape:
    """Return an integer of at least `least` for each of `rank` spatial axes."""
    found = integers(given, name, what)
    if len(found) not in (1, rank) or min(found) < least:
        raise ValueError(
            f"{name}: needs {what} as one integer or {rank}, each at least {least}, got {given!r}"
        )
    return found if len(found) == rank else found * rank


def batched(x: NDArray, rank: int, name: str) -> NDArray:
    """Return images with a batch axis, which a single one may lack."""
    if x.ndim not in (rank + 1, rank + 2):
        raise ValueError(
            f"{name}: needs an input of shape (channels, {rank} spatial axes), with or without a "
            f"batch axis first, got shape {x.shape}"
        )
    return x if x.ndim == rank + 2 else x[None]


def check_shape(x: NDArray | None, shape: Shape, name: str, what: str) -> None:
    if x is not None and x.shape != shape:
        raise ValueError(f"{name}: needs {what} of shape {shape}, got {x.shape}")


def per_channel(x: NDArray, rank: int) -> NDArray:
    """Return a vector shaped to broadcast along axis 1 of an array with `rank` axes."""
    return x[(slice(None), *(None,) * (rank - 2))] if rank > 2 else x


def probability(p: Any, name: str, what: str) -> float:
    if not isinstance(p, Real) or not 0 <= float(p) <= 1:
        raise ValueError(f"{name}: needs {what} from 0 to 1, got {p!r}")
    return float(p)


def _in_range(indices: Data, count: int, allowed: int | None, what: str) -> Data:
    is_wrong = ((indices < 0) | (indices >= count)) & (indices != allowed)
    if is_wrong.any():
        raise IndexError(f"needs {what} from 0 to {count - 1}, got {indices[is_wrong][0]}")
    return np.array(indices, int64)


def indices_below(x: Operand, count: int, name: str, what: str, also: int | None = None) -> NDArray:
    """Return indices as int64, once checked: negative ones do not count from the end here."""
    x = as_array(x, name)
    if x.dtype.kind not in "iu" and x.size:
        raise TypeError(f"{name}: needs {what} as integers, got {x.dtype}")
    return at_once(name, _in_range, x, count, also, what)
