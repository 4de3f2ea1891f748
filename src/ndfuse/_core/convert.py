"""Turning what users pass into arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import STANDARD, Data, DType, as_dtype, complex64, float32, is_bfloat16
from ndfuse._basics.layout import dense, layout_of
from ndfuse._basics.quiet import as_asked, quiet
from ndfuse._core import handle
from ndfuse._core.handle import (
    LOOSE,
    Window,
    direct,
    layout_of_array,
    resident,
    sharing,
    storage_of,
    viewing,
)
from ndfuse._core.scope import composite, placed
from ndfuse._memory import pool

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Operand: TypeAlias = "NDArray | ArrayLike"

SCALARS = frozenset((bool, int, float, complex, *(dtype.type for dtype in STANDARD))) - {np.bool_}
NUMPY_SCALARS = frozenset(dtype.type for dtype in STANDARD)

# The types of an index that picks one position, and of any that gives a view.
INTEGERS = frozenset(
    (int, *(kind for kind in np.sctypeDict.values() if issubclass(kind, np.integer)))
)
BASIC = INTEGERS | {slice, type(None), type(...)}

# Lists up to this long are cheap to search for ndfuse scalars.
_FEW_ITEMS = 64


def _ragged_row(rows: Any) -> str:
    """Name the first row whose shape differs from its first sibling's."""
    path = ""
    while isinstance(rows, list | tuple):
        shapes: list[tuple[int, ...]] = []
        for number, row in enumerate(rows):
            try:
                shapes.append(np.shape(row))
            except ValueError:
                path, rows = f"{path}[{number}]", row
                break
            if shapes[-1] != shapes[0]:
                return f"row {path}[{number}] has shape {shapes[-1]} and {path}[0] has {shapes[0]}"
        else:
            break
        if len(path) > 200:
            break
    return ""


def plain_items(source: Any, dtype: Any) -> Any:
    """Replace the ndfuse scalars in a short list by their NumPy data, to avoid slow exports."""
    if type(source) not in (list, tuple) or len(source) > _FEW_ITEMS or settings.is_watched:
        return source
    # NumPy casts an array, but checks that a scalar fits.
    if dtype is not None or handle.Array not in map(type, source):
        return source
    return [x._data if type(x) is handle.Array and x._storage is LOOSE else x for x in source]


def as_numpy(source: Any, dtype: DType | None, operation: str) -> Data:
    """Return `source` as NumPy data of a supported dtype. It may share the source's memory."""
    try:
        data: Data = as_asked().run(np.asarray, plain_items(source, dtype), dtype)
    except ValueError as error:
        ragged = _ragged_row(source)
        cause = f"needs rows of equal shape, but {ragged}" if ragged else error
        raise ValueError(f"{operation}: {cause}") from None
    except (TypeError, OverflowError) as error:
        raise type(error)(f"{operation}: {error}") from None
    if data.dtype.kind in "OSU":
        raise TypeError(f"{operation}: needs numbers or booleans, got {source!r:.80}")
    if isinstance(source, np.ma.MaskedArray if hasattr(source, "_mask") else ()):
        raise TypeError(f"{operation}: a masked array would lose its mask; call .filled() first")
    wanted = as_dtype(data.dtype, operation)
    if dtype is None and settings.default_float == float32 and _is_python_floats(source):
        wanted = {"f": float32, "c": complex64}.get(wanted.kind, wanted)
    return data if data.dtype == wanted else quiet().run(data.astype, wanted)


def _is_python_floats(source: Any) -> bool:
    while isinstance(source, list | tuple) and source:
        source = source[0]
    return isinstance(source, list | tuple) or type(source) in (bool, int, float, complex)


def copied(data: Data, order: Any = "K", device: Device | None = None) -> NDArray:
    """Return an array with a copy of `data`: on `device`, or else where `placed` says."""
    if settings.uses_gpu and (target := placed(device, "asarray")) is not CPU:
        return resident(cuda.upload(np.asarray(data, order=order), target))
    if data.size < tuning.DEFER_FROM:
        return direct(data.copy(order))
    miniature = layout_of(data[(slice(2),) * data.ndim].copy(order))
    memory, _ = pool.allocate(dense(data.dtype, data.shape, miniature.order))
    np.copyto(memory, data)
    return resident(memory)


def small_on(device: Device, data: Data) -> NDArray:
    """Return an array for small, fresh data of NumPy's."""
    return direct(data) if device is CPU else copied(data, device=device)


def as_array(x: Any, operation: str) -> NDArray:
    """Return `x` if it is an array, and otherwise a copy of it."""
    if type(x) is handle.Array:
        return x
    return copied(as_numpy(x, None, operation))


def as_array_beside(others: Any, x: Any, operation: str) -> NDArray:
    """Do as `as_array` does. A copy goes to the device of `others`, which may be nested arrays."""
    return x if type(x) is handle.Array else _in_scope(others, x, operation)


@composite
def _in_scope(_others: Any, x: Any, operation: str) -> NDArray:
    return as_array(x, operation)


def is_shareable(data: Data) -> bool:
    """Whether an array of ours can be laid over NumPy's data where it is."""
    is_whole = not any(stride % data.itemsize for stride in data.strides)
    return (data.dtype in STANDARD or is_bfloat16(data.dtype)) and data.flags.aligned and is_whole


def as_viewable(x: Any, operation: str) -> NDArray:
    """Do as `as_array` does, for an operation that gives a view: NumPy's memory is shared.

    If it cannot be shared, the copy is read-only, so that a write raises and is not silently lost.
    """
    if type(x) is handle.Array:
        return x
    if not isinstance(x, np.ndarray):
        return as_array(x, operation)
    data = as_numpy(x, None, operation)
    if data.dtype == x.dtype and is_shareable(data) and placed(None, operation) is CPU:
        return sharing(data)
    copy = copied(data)
    return viewing(storage_of(copy), Window(layout_of_array(copy), 0, is_writable=False))


def as_operand(x: Any, operation: str) -> Any:
    """Like `as_array`, but leave a scalar as it is, since promotion has special rules for it."""
    return x if type(x) in SCALARS else as_array(x, operation)


def check_target(x: object, operation: str) -> None:
    if type(x) is not handle.Array:
        raise TypeError(f"{operation}: needs an NDArray to write to, got {type(x).__name__}")
