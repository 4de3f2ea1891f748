"""What happens to a result besides being computed: it joins a manager, is recorded, is checked.

Operations on plain arrays come here only while a setting asks to watch them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import kind_of
from ndfuse._basics.errors import NonFiniteError
from ndfuse._core import handle
from ndfuse._core.contents import data_of
from ndfuse._core.tape import record
from ndfuse._graph.operations import Derivative

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def observed(
    name: str, result: NDArray, args: Sequence[Any], derivative: Derivative | None = None
) -> NDArray:
    """Return `result`, which the operation `name` has just made from `args`."""
    if settings.watchers:
        record(name, derivative, result, args)
    return claimed(name, result, args)


def claimed(name: str, result: NDArray, args: Sequence[Any]) -> NDArray:
    """Like `observed`, for a result that the gradient tapes have already recorded."""
    for arg in args:
        if type(arg) is handle.Array and not arg._storage.is_plain and arg._storage.manager:
            if result._storage.manager is None:
                arg._storage.manager.take(result)
            break
    if settings.check_finite:
        _check_finite(name, result, args)
    return result


def _is_finite(x: Any) -> bool:
    if type(x) is handle.Array:
        return kind_of(x.dtype) not in "fc" or bool(np.isfinite(data_of(x)).all())
    return not isinstance(x, float | complex | np.inexact) or bool(np.isfinite(x))


def _check_finite(name: str, result: NDArray, args: Sequence[Any]) -> None:
    if not _is_finite(result) and all(map(_is_finite, args)):
        data = data_of(result)
        place = tuple(map(int, np.unravel_index(np.isfinite(data).argmin(), data.shape)))
        raise NonFiniteError(f"{name}: made {data[place]} at index {place} from finite arguments")
