"""The dtypes that Python's numbers take when they become arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._core import handle
from ndfuse._core.calls import call
from ndfuse._core.convert import Operand, as_array, as_operand
from ndfuse._ops.creation.basic import asarray

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def from_numbers(data: Data) -> NDArray:
    """Convert NumPy data built from Python numbers to an array. Floats get the default dtype."""
    return asarray(data, settings.default_float if data.dtype.kind == "f" else None)


def promoted(items: Iterable[Operand], name: str) -> list[NDArray]:
    """Convert the items to arrays of a common dtype. Python numbers adopt the arrays' dtype."""
    given = [as_operand(x, name) for x in items]
    if handle.Array not in map(type, given):
        given = [as_array(x, name) if type(x) in (float, complex) else x for x in given]
    dtype = call(name, np.result_type, *(getattr(x, "dtype", x) for x in given))
    return [asarray(x, dtype) for x in given]
