"""Reinterpreting an array's bytes as another dtype, or swapping them. Neither has a gradient."""

from __future__ import annotations

from operator import getitem as subscript
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import STANDARD, is_bfloat16
from ndfuse._basics.errors import unreadable
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle, views
from ndfuse._core.calls import at_once, call
from ndfuse._core.convert import is_shareable
from ndfuse._core.handle import direct, is_number, sharing, storage_of
from ndfuse._core.ownership import with_owner_of
from ndfuse._ops.interchange import exports

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def view(x: NDArray, /, dtype: DTypeLike | None = None) -> NDArray:
    """Return a view of the same bytes. A dtype of another width changes the last axis's extent.

    With another dtype, the view and `x` count as shared memory, as with `asarray(copy=False)`, for
    as long as the view lives. So make a copy before using either in a long computation. A dtype
    that `NDArray` does not support, such as a structured one, gives a NumPy array.

    >>> nd.asarray([1.0], nd.float32).view(nd.uint32).tolist()
    [1065353216]
    """
    wanted = x.dtype if dtype is None or dtype is handle.Array else call("view", np.dtype, dtype)
    if not (wanted in STANDARD or is_bfloat16(wanted)):
        return call("view", np.ndarray.view, exports.numpy(x), wanted)  # type: ignore[no-any-return]
    if wanted == x.dtype:
        return views.view("view", x, subscript, ...)
    if is_number(x):
        return at_once("view", lambda data: data.view(wanted)[()], x)
    if x.device is not CPU:
        raise ValueError(f"view: needs an array on cpu() to change its dtype, got {x.device}")
    if is_tracing():
        raise unreadable()
    found = call("view", np.ndarray.view, exports.numpy(x), wanted)
    if not is_shareable(found):
        raise ValueError(f"view: needs memory that is aligned for {wanted}; view a copy() instead")
    return with_owner_of(x, sharing(found, storage_of(x))) if found.size else direct(found.copy())


def byteswap(x: NDArray, /) -> NDArray:
    """Return a copy with each number's bytes reversed, as for a big-endian file.

    >>> nd.asarray([1], nd.uint16).byteswap().tobytes().hex()
    '0001'
    """
    return at_once("byteswap", np.ndarray.byteswap, x)
