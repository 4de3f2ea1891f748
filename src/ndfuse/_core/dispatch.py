"""Calling elementwise operations. These reach the same answers as `apply`, sooner for small arrays.

If NumPy refuses the arguments here, `apply` gets them too, and words the error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.apply import apply
from ndfuse._core.convert import SCALARS
from ndfuse._core.handle import direct, form_of_array, holding, value_of
from ndfuse._core.observe import observed
from ndfuse._core.write import is_unread, write
from ndfuse._graph.operations import Elementwise
from ndfuse._graph.value import Value, pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_REALS = (float, int)
_REFUSALS = (TypeError, ValueError, OverflowError)


def unary(op: Elementwise, a: Any, out: NDArray | None = None) -> NDArray:
    if out is not None:
        return into(out, unary(op, a), op.name)
    if type(a) is handle.Array:
        x = a._data
        if x is None:
            return _joined(op, a, None)
        if x.size < settings.tiny_below and a._storage.is_plain:
            try:
                return direct(quiet().run(op.reference, x))
            except _REFUSALS:
                pass
    return nary(op, a)


def binary(op: Elementwise, a: Any, b: Any, out: NDArray | None = None) -> NDArray:
    x = y = None
    if type(a) is handle.Array:
        x = a._data
        if x is None and out is None and b is not None:
            return _joined(op, a, b)
        # An update in place would end a chain anyway, so it goes straight to NumPy for longer.
        limit = settings.shortcut_below if a is out else settings.tiny_below
        if x is None or x.size >= limit or not a._storage.is_plain:
            pass
        elif type(b) is not handle.Array:
            y = b if type(b) in SCALARS else None
        elif b._storage.is_plain:
            y = b._data
            if y is not None and x.size * y.size >= limit and x.shape != y.shape:
                y = None
    elif type(a) in SCALARS and type(b) is handle.Array and b._storage.is_plain:
        x, y = a, b._data
        if y is None and out is None:
            return _joined(op, a, b)
        if y is not None and y.size >= settings.tiny_below:
            y = None
    if y is not None:
        try:
            if out is None:
                return direct(quiet().run(op.reference, x, y))
            if type(op.reference) is np.ufunc and a is out and is_unread(out._storage):
                quiet().run(op.reference, x, y, out=x)
                return out  # type: ignore[no-any-return]
        except _REFUSALS:
            pass
    return nary(op, a, b) if out is None else into(out, nary(op, a, b), op.name)


def _joined(op: Elementwise, a: Any, b: Any) -> NDArray:
    """Defer the commonest work in half the time of `apply`: large results of plain arrays."""
    constants: tuple[float, ...] = ()
    operands: tuple[Value, ...]
    x = y = step = None
    is_pending = False
    if not settings.is_watched:
        if type(a) is handle.Array and a._storage.is_plain:
            x = (a._window is None and a._storage.value) or value_of(a)
            is_pending = x.data is None and a._window is None
        if type(b) is handle.Array and b._storage.is_plain:
            y = (b._window is None and b._storage.value) or value_of(b)
            is_pending = is_pending or (y.data is None and b._window is None)
    if x and y:
        step, operands = op.step(x.step.form, y.step.form), (x, y)
    elif x and b is None:
        step, operands = op.step(x.step.form), (x,)
    elif x and type(b) in _REALS:
        step, operands, constants = op.step(x.step.form, type(b)), (x,), (b,)
    elif y and type(a) in _REALS:
        step, operands, constants = op.step(type(a), y.step.form), (y,), (a,)
    if (
        step is not None
        and step.form.shape
        and (step.form.size >= settings.direct_below or (is_pending and settings.mode != "eager"))
        and not (constants and type(constants[0]) is int and constants[0] not in step.limits)
    ):
        return holding(pending(step, operands, constants))
    return apply(op, a) if b is None else apply(op, a, b)


def nary(op: Elementwise, *args: Any) -> NDArray:
    """Apply an operation to any number of arguments.

    At middling sizes one operation is quicker on NumPy, and several are quicker fused. So such
    results count the work behind them, and the operation that makes the chain long is deferred.
    """
    data, bound, chain, is_special = [], 1, 0, settings.is_watched
    for arg in args:
        if type(arg) is handle.Array and arg._data is not None and not arg._storage.closed:
            data.append(arg._data)
            bound *= arg._data.size
            is_special = is_special or not arg._storage.is_plain
        elif type(arg) in SCALARS and (data or (len(args) == 2 and type(args[1]) is handle.Array)):
            data.append(arg)
        else:
            return apply(op, *args)
    if is_special and is_tracing():
        return apply(op, *args)
    try:
        size = bound if bound < settings.chain_from else np.broadcast(*data).size
        if settings.chain_from <= size < settings.direct_below:
            for arg in args:
                chain += getattr(arg, "_chain", 0)
            if chain >= tuning.LONG_CHAIN:
                return apply(op, *args, defer=True)
            chain += 1
        found = quiet().run(op.reference, *data) if size < settings.direct_below else None
    except _REFUSALS:
        found = None
    if found is None:
        return apply(op, *args)
    result = direct(found)
    if chain:
        result._chain = chain
    return observed(op.name, result, args, op.derivative) if is_special else result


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
