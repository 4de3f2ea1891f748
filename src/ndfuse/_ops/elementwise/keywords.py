"""`where=`, `dtype=` and `casting=` on elementwise functions. They are compositions, so they fuse.

What a mask leaves out reaches neither a result nor a gradient, even if it is NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import DType, as_dtype, bool_, complex64
from ndfuse._basics.layout import Shape
from ndfuse._basics.quiet import wants_errors
from ndfuse._core import handle
from ndfuse._core.calls import call
from ndfuse._core.convert import SCALARS, Operand, as_array, as_numpy, as_operand, copied
from ndfuse._core.dispatch import store_regardless
from ndfuse._core.handle import as_number
from ndfuse._core.scope import composite
from ndfuse._core.tape import check_unrecorded
from ndfuse._core.write import into
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import logic
from ndfuse._ops.indexing.masked_write import write_where

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def as_mask(mask: Operand, name: str, shape: Shape | None = None) -> NDArray:
    """Return a boolean array, which broadcasts to `shape` if one is given."""
    found = as_array(mask, name)
    if found.dtype != bool_ and not isinstance(mask, int | list | tuple):
        raise TypeError(f"{name}: needs a boolean mask, got {found.dtype}")
    if shape is not None and found.shape != shape != broadcast((found.shape, shape), name):
        raise ValueError(f"{name}: needs a mask that broadcasts to {shape}, got {found.shape}")
    return astype(found, bool_, copy=False)


def _cast(x: Any, dtype: DType, casting: Any, name: str) -> NDArray:
    is_array = type(x) is handle.Array
    # Let NumPy check the casting rule, without copying any elements.
    call(name, np.copyto, np.empty(0, dtype), np.empty(0, x.dtype) if is_array else x, casting)
    return astype(x, dtype, copy=False) if is_array else copied(as_numpy(x, dtype, name))


@composite
def with_options(
    function: Callable[..., NDArray],
    operands: Sequence[Operand],
    out: NDArray | None,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> NDArray:
    name = function.__name__
    given = [as_operand(x, name) for x in operands]
    wanted = None if dtype is None else as_dtype(dtype, name)
    # A comparison gives booleans, but does not compute in them.
    if wanted is not None and wanted != bool_:
        # The magnitude of complex numbers is real, and is computed at that precision.
        is_magnitude = name == "abs" and wanted.kind == "f" and np.iscomplexobj(given[0])
        working = np.result_type(wanted, complex64) if is_magnitude else wanted
        given = [_cast(x, working, casting, name) for x in given]
    mask = None if where is True else as_mask(where, name)
    if mask is not None and (settings.is_watched or name == "pow" or wants_errors()):
        # Gradients, `check_finite`, `errstate` and the check of powers would see what is left out.
        given = [x if type(x) in SCALARS else logic.where(mask, x, True) for x in given]
    try:
        result = function(*given)
    except FloatingPointError as error:
        if out is not None:
            store_regardless(error, with_options, function, operands, out, where, dtype, casting)
        raise
    if wanted is not None and result.dtype != wanted:
        raise TypeError(f"{name}: cannot give {wanted} for these arguments, only {result.dtype}")
    if isinstance(out, handle.Array | np.ndarray):
        result = _cast(result, out.dtype, casting, name)
    if mask is None:
        return into(out, result, name)
    if isinstance(out, handle.Array):
        write_where(out, mask, result, name)
    elif isinstance(out, np.ndarray):
        check_unrecorded(result, name)
        call(name, np.copyto, out, result, "same_kind", mask)
    else:
        return into(out, as_number(logic.where(mask, result, False)), name)
    return out
