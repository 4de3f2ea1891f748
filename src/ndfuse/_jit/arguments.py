"""A call's arguments: which trace they select, and whether a replay may write to them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._backends import cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import STANDARD, Data
from ndfuse._basics.trees import map_leaves
from ndfuse._core.contents import data_of, memory_of
from ndfuse._core.convert import is_shareable
from ndfuse._core.exports import for_reading
from ndfuse._core.handle import (
    is_number,
    is_plain,
    layout_of_array,
    possible_aliases,
)
from ndfuse._core.tape import has_gradient
from ndfuse._core.write import borrowed
from ndfuse._ops.creation.basic import asarray
from ndfuse._ops.manipulation.shaping import broadcast_to

_BY_VALUE = frozenset((type(None), bool, int, str, bytes, range, type(...)))
NUMPY = frozenset((np.ndarray, np.memmap))
LEAVES = frozenset((NDArray, float, *NUMPY, *_BY_VALUE))

# The work limit for NumPy's overlap check. Ordinary views never reach it.
_OVERLAP_WORK: Any = 1000


class _ByIdentity:
    """A static argument compared by identity. It is kept alive so that its id is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def _static_key(value: Any) -> object:
    if type(value) in _BY_VALUE or (type(value) is float and value and value == value):
        return type(value), value
    if isinstance(value, np.generic):
        return value.dtype.str, type(value), value.tobytes()
    if isinstance(value, float | complex | np.dtype):
        return type(value), repr(value)
    if isinstance(value, slice):
        return slice, *map(_static_key, (value.start, value.stop, value.step))
    if isinstance(value, MethodType):
        return _ByIdentity(value.__self__), _ByIdentity(value.__func__)
    return _ByIdentity(value)


def _is_usable(data: Data) -> bool:
    """Whether kernels can read NumPy's data where it is."""
    return (
        data.dtype in STANDARD
        and data.flags.aligned
        and (data.dtype.kind != "c" or is_shareable(data))
    )


def wrapped(x: Any) -> Any:
    """Wrap a NumPy argument as an NDArray. If that takes a copy, the result is read-only."""
    if type(x) not in NUMPY:
        return x
    if not _is_usable(x):
        x = for_reading(asarray(x), "jit")
    return asarray(x, copy=False)


def uploaded(arguments: Any, leaves: Sequence[Any]) -> Any:
    """For a GPU call, replace NumPy arguments by read-only GPU copies. Otherwise return None."""
    if NUMPY.isdisjoint(map(type, leaves)):
        return None
    devices = (x.device for x in leaves if type(x) is NDArray)
    if (device := next(devices, settings.default_device)) is CPU:
        return None

    def moved(x: Any) -> Any:
        return broadcast_to(asarray(x, device=device), x.shape) if type(x) in NUMPY else x

    return map_leaves(moved, arguments)


def signature_of(
    structure: Hashable, leaves: Sequence[Any]
) -> tuple[Hashable, dict[int, Data], bool]:
    """Return a call's trace cache key, its arrays' data by position, and whether all are plain."""
    key: list[Any] = [structure, settings.default_float]
    data: dict[int, Data] = {}
    places: dict[int, int] = {}
    are_plain = True
    for place, x in enumerate(leaves):
        if type(x) is NDArray and not has_gradient(x):
            item = memory_of(x)
            are_plain = are_plain and is_plain(x)
            if type(item) is not np.ndarray:
                if (first := places.setdefault(id(x), place)) == place:
                    data[place] = item
                key += first, layout_of_array(x), is_number(x)
                continue
        elif type(x) in NUMPY:
            item = x if _is_usable(x) else data_of(wrapped(x))
        else:
            key.append(_static_key(x))
            continue
        if (first := places.setdefault(id(x), place)) == place:
            key += item.dtype, item.shape or (type(x) is NDArray and is_number(x)), item.strides
            data[place] = item
        else:
            key.append(first)
    if settings.uses_gpu:
        key.append(settings.default_device)
    return tuple(key), data, are_plain


def overlap(
    owners: Sequence[Any], sources: Sequence[Data], written: frozenset[int], arguments: int
) -> bool:
    """Whether memory that a replay writes to is also another of its inputs.

    `owners` holds the arguments, then the captured arrays. `sources` holds their data, then the
    NumPy arrays that the function refers to.
    """
    suspects = possible_aliases(owners, arguments)
    suspects += range(len(owners), len(sources))
    if suspects and settings.uses_gpu:
        sources = [x.outline() if isinstance(x, cuda.Buffer) else x for x in sources]
    for n in suspects:
        for m in range(len(sources)) if n in written else written:
            if n != m and np.may_share_memory(sources[n], sources[m], _OVERLAP_WORK):
                return True
    return False


def loans_for(owners: Sequence[Any], sources: list[Data], written: frozenset[int]) -> list[Any]:
    """Prepare the arrays that a replay will overwrite, or raise if one is not writable.

    Whatever still needs their old contents gets them first. The replay may write for as long as the
    returned loans are kept.
    """
    loans = []
    for n in written:
        x = owners[n]
        if type(x) is NDArray:
            sources[n], loan = borrowed(x, "jit")
            loans.append(loan)
        elif not sources[n].flags.writeable:
            raise ValueError(
                "jit: needs a writable, aligned NumPy array in order to update it in place"
            )
    return loans
