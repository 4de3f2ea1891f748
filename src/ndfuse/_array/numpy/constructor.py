"""NumPy's low-level constructor, `ndarray(shape, dtype, buffer, ...)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import ShapeLike, as_order, as_shape, integers
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import as_dtype
from ndfuse._basics.errors import unreadable
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.calls import call
from ndfuse._ops.interchange import exports

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def constructed(
    shape: ShapeLike,
    dtype: DTypeLike | None,
    buffer: Any,
    offset: int,
    strides: Sequence[int] | None,
    order: str,
) -> NDArray:
    # The creation functions depend on the array class.
    from ndfuse._ops.creation.basic import asarray, empty

    name = "ndarray"
    kind = settings.default_float if dtype is None else as_dtype(dtype, name)
    extents, order = as_shape(shape, name, kind.itemsize), as_order(order, "CF", name)
    if buffer is None:
        if offset or strides is not None:
            raise ValueError(f"{name}: needs a buffer to go with an offset or strides, got none")
        return empty(extents, kind, order)
    if is_tracing():
        raise unreadable()
    if integers(offset, name, "an offset")[0] < 0:
        raise ValueError(f"{name}: needs an offset of 0 or more, got {offset}")
    memory = exports.as_numpy_array(buffer, copy=False) if type(buffer) is handle.Array else buffer
    # NumPy checks that every element lies inside the buffer, unless that is empty.
    if 0 not in extents and not call(name, memoryview, memory).nbytes:
        raise ValueError(f"{name}: needs a buffer that holds shape {extents}, got an empty one")
    return asarray(
        call(name, np.ndarray, extents, kind, memory, offset, strides, order), copy=False
    )
