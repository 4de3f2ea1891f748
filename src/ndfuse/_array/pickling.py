"""Pickling and `copy`. The new array has the contents, the name and memory of its own.

It is on the same device. It is never a view and never shares memory with another library, even if
the original did, so it is writable and operations on it are deferred.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

from ndfuse import pickling
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, as_dtype, is_bfloat16, uint16
from ndfuse._core.convert import as_numpy, copied
from ndfuse._core.exports import for_reading
from ndfuse._core.handle import as_number, is_number
from ndfuse._core.scope import placed
from ndfuse._ops.data_types import casting

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _labelled(x: NDArray, name: str | None, is_scalar: bool) -> NDArray:
    x.name = name
    return as_number(x, is_scalar)


def duplicate(x: NDArray, memo: object = None, /) -> NDArray:
    return _labelled(casting.copy(x), x.name, is_number(x))


def reduce(x: NDArray, protocol: SupportsIndex, /) -> tuple[Any, ...]:
    """From protocol 5, NumPy gives contiguous memory to the pickler with no copy."""
    data = for_reading(x, "pickle")
    if not data.flags.forc:
        data = data.copy()
    # A dtype that NumPy does not know has no buffer format, and would be pickled in band.
    raw = data.view(uint16) if is_bfloat16(data.dtype) else data
    return pickling.call, ("restore", raw, data.dtype.name, x.name, is_number(x), *x.device)


# Stored pickles hold these arguments, so any new one needs a default.
def restore(
    raw: Data, dtype: str, name: str | None, is_scalar: bool, kind: str = "cpu", number: int = 0
) -> NDArray:
    data = as_numpy(raw, None, "pickle").view(as_dtype(dtype, "pickle"))
    return _labelled(copied(data, device=placed(Device(kind, number), "pickle")), name, is_scalar)
