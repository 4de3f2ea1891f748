"""Calling elementwise operations. These reach the same answers as `apply`, sooner for small arrays.

If NumPy refuses the arguments here, `apply` gets them too, and words the error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.quiet import quiet
from ndfuse._core import handle
from ndfuse._core.apply import apply
from ndfuse._core.convert import SCALARS
from ndfuse._core.handle import direct, form_of_array
from ndfuse._core.write import is_unread, write
from ndfuse._graph.operations import Elementwise

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_REFUSALS = (TypeError, ValueError, OverflowError)


def unary(op: Elementwise, a: Any, out: NDArray | None = None) -> NDArray:
    if out is not None:
        return into(out, unary(op, a), op.name)
    if type(a) is handle.Array:
        x = a._data
        if x is not None and x.size < settings.shortcut_below and a._storage.is_plain:
            try:
                return direct(quiet().run(op.reference, x))
            except _REFUSALS:
                pass
    return apply(op, a)


def binary(op: Elementwise, a: Any, b: Any, out: NDArray | None = None) -> NDArray:
    x = y = None
    if type(a) is handle.Array:
        x = a._data
        if x is None or x.size >= settings.shortcut_below or not a._storage.is_plain:
            pass
        elif type(b) is not handle.Array:
            y = b if type(b) in SCALARS else None
        elif b._storage.is_plain:
            y = b._data
            if y is not None and x.size * y.size >= settings.shortcut_below and x.shape != y.shape:
                return nary(op, a, b) if out is None else into(out, nary(op, a, b), op.name)
    elif type(a) in SCALARS and type(b) is handle.Array and b._storage.is_plain:
        x, y = a, b._data
        if y is not None and y.size >= settings.shortcut_below:
            y = None
    if y is not None:
        try:
            if out is None:
                return direct(quiet().run(op.reference, x, y))
            if type(op.reference) is np.ufunc and a is out and is_unread(out._storage):
                quiet().run(op.reference, x, y, out=x)
                return out
        except _REFUSALS:
            pass
    return apply(op, a, b) if out is None else into(out, apply(op, a, b), op.name)


def nary(op: Elementwise, *args: Any) -> NDArray:
    data = []
    for arg in args:
        if type(arg) is handle.Array and arg._data is not None and arg._storage.is_plain:
            data.append(arg._data)
        elif type(arg) in SCALARS and data:
            data.append(arg)
        else:
            return apply(op, *args)
    try:
        if np.broadcast(*data).size < settings.shortcut_below:
            return direct(quiet().run(op.reference, *data))
    except _REFUSALS:
        pass
    return apply(op, *args)


def into(out: NDArray | None, result: NDArray, name: str) -> NDArray:
    """Write a fresh result to `out` as NumPy's `out=` does, and return whichever holds it."""
    if out is None:
        return result
    if type(out) is not handle.Array:
        raise TypeError(f"{name}: out must be an NDArray, got {type(out).__name__}")
    have, room = form_of_array(result), form_of_array(out)
    if have is not room:
        if not np.can_cast(have.dtype, room.dtype, "same_kind"):
            raise TypeError(f"{name}: cannot store a {have.dtype} result in a {room.dtype} array")
        if len(have.shape) > len(room.shape):
            raise ValueError(f"{name}: a result of shape {have.shape} does not fit {room.shape}")
    write(out, result, name, is_fresh=True)
    return out
