"""Checking and converting the arguments that several operators share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import integers
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, float32, int64, is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, device_for
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.statistics.moments import inexact

# One number for every spatial axis, or one for each.
Sizes: TypeAlias = int | Sequence[int]


@lru_cache
def _dtypes(name: str, *given: DType) -> tuple[DType, DType]:
    dtype = inexact(result_type(*given))
    if dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, got {dtype}")
    return float32 if is_half(dtype) else dtype, dtype


def floats(name: str, *operands: Operand | None) -> tuple[list[Any], DType]:
    """Return real arrays in the dtype to compute in, and the dtype to round the result to.

    An operand that is None stays so.
    """
    arrays = [x if x is None or type(x) is NDArray else as_array(x, name) for x in operands]
    given = {x.dtype for x in arrays if x is not None}
    working, dtype = _dtypes(name, *given)
    if settings.uses_gpu:
        device_for(name, arrays)
    if given != {working}:
        arrays = [x if x is None else astype(x, working, copy=False) for x in arrays]
    return arrays, dtype


def rounded(x: NDArray, dtype: DType) -> NDArray:
    return x if x.dtype == dtype else astype(x, dtype)


def per_axis(given: Sizes, rank: int, least: int, name: str, what: str) -> Shape:
    """Return an integer of at least `least` for each of `rank` spatial axes."""
    if type(given) is int and given >= least:
        return (given,) * rank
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
    return x.reshape((-1,) + (1,) * (rank - 2)) if rank > 2 else x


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
