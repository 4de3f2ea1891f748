"""Turning what users pass into arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import STANDARD, Data, DType, as_dtype, complex64, float32
from ndfuse._basics.form import dense, form_of
from ndfuse._basics.quiet import quiet
from ndfuse._core import handle
from ndfuse._core.handle import direct, holding
from ndfuse._core.placement import placed
from ndfuse._graph.value import realised, resident
from ndfuse._memory import pool

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Operand: TypeAlias = "NDArray | ArrayLike"

SCALARS = frozenset((bool, int, float, complex, *(dtype.type for dtype in STANDARD))) - {np.bool_}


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


def as_numpy(source: Any, dtype: DType | None, operation: str) -> Data:
    """Return `source` as NumPy data of a supported dtype. It may share the source's memory."""
    try:
        data: Data = quiet().run(np.asarray, source, dtype)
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
        return holding(resident(cuda.upload(np.asarray(data, order=order), target)))
    if data.size < tuning.DEFER_FROM:
        return direct(data.copy(order))
    miniature = form_of(data[(slice(2),) * data.ndim].copy(order))
    memory, _ = pool.allocate(dense(data.dtype, data.shape, miniature.order))
    np.copyto(memory, data)
    return holding(realised(memory))


def small_on(device: Device, data: Data) -> NDArray:
    """Return an array for small, fresh data of NumPy's."""
    return direct(data) if device is CPU else copied(data, device=device)


def as_array(x: Any, operation: str) -> NDArray:
    """Return `x` if it is an array, and otherwise a copy of it."""
    if type(x) is handle.Array:
        return x
    return copied(as_numpy(x, None, operation))


def as_operand(x: Any, operation: str) -> Any:
    """Do as `as_array` does, but leave a scalar as it is, since promotion treats it apart."""
    return x if type(x) in SCALARS else as_array(x, operation)


def check_target(x: object, operation: str) -> None:
    if type(x) is not handle.Array:
        raise TypeError(f"{operation}: needs an NDArray to write to, got {type(x).__name__}")
