"""Copies, and changes of dtype."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics import tuning
from ndfuse._basics.axes import as_order
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import STANDARD, Data, DType, as_dtype
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import copy_of, shortcut
from ndfuse._core.handle import as_number, is_number, layout_of_array
from ndfuse._core.record import converted
from ndfuse._core.scope import placed
from ndfuse._ops.interchange.devices import to_device

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def layout_like(layout: Layout, dtype: DType, order: str) -> Layout:
    """Return the dense layout that NumPy gives a copy made in `order`: C, F or K."""
    axes = layout_of(layout.miniature.copy(order)).order  # type: ignore[arg-type]
    return dense(dtype, layout.shape, axes).on(layout.device)


def native_dtype(dtype: DTypeLike | None, name: str) -> DType:
    """Return the dtype for a new array. Raise TypeError if its byte order is not native."""
    found = as_dtype(dtype, name)
    if found is not dtype and type(dtype) is not type and not np.dtype(dtype).isnative:
        raise TypeError(
            f"{name}: needs a dtype in this machine's byte order, got {np.dtype(dtype).str}; "
            "x.byteswap().tobytes() gives the other, and nd.frombuffer reads it"
        )
    return found


def _copy(x: NDArray, dtype: DType, order: str) -> NDArray:
    if (result := shortcut(np.ndarray.astype, x, dtype, order)) is not None:
        return result
    return converted(x, layout_like(layout_of_array(x), dtype, order))


def _cast(data: Data, dtype: Any) -> Data | None:
    wanted = np.dtype(dtype)
    is_plain_cast = data.ndim and data.dtype.kind != "c" and wanted in STANDARD
    return data.astype(wanted) if is_plain_cast else None


def copy(x: Operand, /, order: str = "K") -> NDArray:
    """Return a copy that shares no memory with `x`. Order K keeps the axes' order in memory.

    >>> nd.copy(nd.ones((2, 3)), order="F").strides
    (8, 16)
    """
    if (result := copy_of(x, order)) is not None:
        return result
    x = as_array(x, "copy")
    return _copy(x, x.dtype, as_order(order, "CFK", "copy"))


def astype(
    x: Operand,
    /,
    dtype: DTypeLike,
    *,
    copy: bool = True,
    device: Device | None = None,
    order: str = "K",
    casting: Any = "unsafe",
) -> NDArray:
    """Return `x` cast to `dtype`. With `copy=False`, that may be `x` itself.

    Floats are truncated towards zero to give integers. `casting` is one of NumPy's casting rules,
    such as "safe".

    >>> nd.astype([1.9, -1.9], nd.int32).tolist()
    [1, -1]
    """
    is_usual = copy and device is None and order == "K" and casting == "unsafe"
    if is_usual and type(x) is handle.Array and (result := shortcut(_cast, x, dtype)) is not None:
        return result
    x, dtype = as_array(x, "astype"), native_dtype(dtype, "astype")
    if device is not None and (moved := to_device(x, placed(device, "astype"))) is not x:
        x, copy = moved, False
    order = order if order == "K" else as_order(order, "CFK", "astype")
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(f"astype: cannot cast {x.dtype} to {dtype}; take its real part first")
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {x.dtype} to {dtype} with casting={casting!r}")
    if not copy and x.dtype == dtype and (order == "K" or is_contiguous(x, order)):
        return x
    return as_number(_copy(x, dtype, order), is_number(x))


def is_contiguous(x: NDArray, order: str) -> bool:
    layout = layout_of_array(x)
    return layout.size == 0 or layout.strides == layout_like(layout, layout.dtype, order).strides
