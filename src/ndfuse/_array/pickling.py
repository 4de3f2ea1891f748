"""Pickling and `copy`. The new array has the contents, the name and memory of its own.

It is on the same device, belongs to no view and takes no sharing with it, so it is writable and its
work is deferred.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, as_dtype, is_bfloat16, uint16
from ndfuse._core.convert import as_numpy, copied
from ndfuse._core.placement import placed
from ndfuse._ops import casting, exports

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _labelled(x: NDArray, name: str | None, is_number: bool) -> NDArray:
    x.name = name
    if is_number:
        x._is_number = True
    return x


def duplicate(x: NDArray, memo: object = None, /) -> NDArray:
    return _labelled(casting.copy(x), x.name, hasattr(x, "_is_number"))


def reduce(x: NDArray, protocol: SupportsIndex, /) -> tuple[Any, ...]:
    """From protocol 5, NumPy gives contiguous memory to the pickler with no copy."""
    data = exports.numpy(x)
    if not data.flags.forc:
        data = data.copy()
    # A dtype that NumPy does not know has no buffer format, and would be pickled in band.
    raw = data.view(uint16) if is_bfloat16(data.dtype) else data
    return restore, (raw, data.dtype.name, x.name, hasattr(x, "_is_number"), *x.device)


# Pickles refer to this function by its module and name.
def restore(
    raw: Data, dtype: str, name: str | None, is_number: bool, kind: str = "cpu", number: int = 0
) -> NDArray:
    data = as_numpy(raw, None, "pickle").view(as_dtype(dtype, "pickle"))
    return _labelled(copied(data, device=placed(Device(kind, number), "pickle")), name, is_number)
