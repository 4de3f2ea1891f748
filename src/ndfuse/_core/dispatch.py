"""Calling elementwise operations. These reach the same answers as `apply`, sooner for small arrays.

If NumPy refuses the arguments here, `apply` gets them too, and words the error.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD
from ndfuse._basics.form import Shape
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.apply import NEVER, apply
from ndfuse._core.convert import SCALARS
from ndfuse._core.handle import direct, form_of_array, holding, like_numpy, value_of
from ndfuse._core.observe import observed
from ndfuse._core.write import is_unread, rebound, write
from ndfuse._graph.operations import Elementwise
from ndfuse._graph.value import Value, pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_DTYPES = frozenset(STANDARD)
_REFUSALS = (TypeError, ValueError, OverflowError)


def unary(op: Elementwise, a: Any, out: NDArray | None = None) -> NDArray:
    if out is not None:
        return into(out, unary(op, a), op.name)
    if type(a) is not handle.Array or not a._storage.is_plain:
        return nary(op, a)
    x = a._data
    if x is None:
        if not settings.is_watched:
            whole: Any = a._storage.value
            operand = whole if a._window is None else value_of(a)
            step = op.step(operand.form)
            if step is not None and (
                step.form.size >= settings.join_from
                or (whole.data is None and step.form.shape and settings.direct_below != NEVER)
            ):
                return holding(pending(step, (operand,)))
        return apply(op, a)
    try:
        if x.size < settings.tiny_below:
            return direct(quiet().run(op.reference, x))
        if x.size < settings.shortcut_below and (chain := _longer(op, a._chain, x.nbytes)):
            return direct(quiet().run(op.reference, x), chain)
    except _REFUSALS:
        pass
    return nary(op, a)


def binary(op: Elementwise, a: Any, b: Any, out: NDArray | None = None) -> NDArray:
    if out is not None:
        return _update(op, a, b, out)
    if type(a) is handle.Array:
        x = a._data
        if x is None or not a._storage.is_plain:
            return _joined(op, a, b)
        size = x.size
        if type(b) is handle.Array:
            y = b._data
            if y is None or not b._storage.is_plain:
                return _joined(op, a, b)
            if size * y.size >= settings.tiny_below and x.shape != y.shape:
                size = _broadcast_size(x.shape, y.shape)
        elif type(b) in SCALARS:
            y = b
        elif type(b) is np.ndarray and b.dtype in _DTYPES:
            y, size = b, _broadcast_size(x.shape, b.shape)
        else:
            return nary(op, a, b)
    elif type(b) is handle.Array and type(a) in SCALARS:
        x, y = a, b._data
        if y is None or not b._storage.is_plain:
            return _joined(op, a, b)
        size = y.size
    else:
        return nary(op, a, b)
    try:
        if size < settings.tiny_below:
            return direct(quiet().run(op.reference, x, y))
        if size < settings.shortcut_below:
            chain = (0 if x is a else a._chain) + (0 if y is b else b._chain)
            if chain := _longer(op, chain, size * (y if x is a else x).itemsize):
                return direct(quiet().run(op.reference, x, y), chain)
            return _joined(op, a, b, True)
    except _REFUSALS:
        pass
    return _joined(op, a, b)


def _longer(op: Elementwise, chain: int, nbytes: int) -> int:
    """Return the work behind one more result of NumPy, or 0 if it is time to defer.

    At middling sizes a few operations are quicker on NumPy, and many are quicker fused. Nobody
    knows how many will follow, so deferring starts once NumPy has spent what a launch would cost.
    """
    longer = chain + nbytes * op.effort
    return 0 if chain and longer > tuning.CHAIN_BYTES else longer


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _broadcast_size(*shapes: Shape) -> int:
    """Shapes that do not broadcast count as too large, which leaves them to `apply`."""
    try:
        return math.prod(broadcast(shapes, ""))
    except ValueError:
        return NEVER


def _update(op: Elementwise, a: Any, b: Any, out: NDArray) -> NDArray:
    """An update in place would end a chain anyway, so it goes straight to NumPy for longer."""
    if type(out) is handle.Array and a is out and out._storage.is_plain:
        x = out._data
        if x is not None and x.size < settings.shortcut_below and type(op.reference) is np.ufunc:
            if type(b) is handle.Array:
                y = b._data if b._storage.is_plain else None
            else:
                y = b if type(b) in SCALARS else None
            if y is not None and is_unread(a._storage):
                try:
                    quiet().run(op.reference, x, y, out=x)
                    return out  # type: ignore[no-any-return]
                except _REFUSALS:
                    pass
        # These would look like views of its memory, and so keep the update from being deferred.
        x = y = None
    return into(out, binary(op, a, b), op.name)


def _joined(op: Elementwise, a: Any, b: Any, is_due: bool = False) -> NDArray:
    """Defer the commonest work in half the time of `apply`: that on plain arrays and numbers."""
    if settings.is_watched:
        return nary(op, a, b)
    x: Any = None
    y: Any = None
    if type(a) is handle.Array:
        if not a._storage.is_plain:
            return nary(op, a, b)
        if a._data is None:
            x = a._storage.value if a._window is None else value_of(a)
        elif a._data.ndim or settings.uses_gpu or type(a._data[()]) not in SCALARS:
            x = value_of(a)
    if type(b) is handle.Array:
        if not b._storage.is_plain:
            return nary(op, a, b)
        if b._data is None:
            y = b._storage.value if b._window is None else value_of(b)
        elif b._data.ndim or settings.uses_gpu or type(b._data[()]) not in SCALARS:
            y = value_of(b)
    if x is not None and y is not None:
        step = op.step(x.form, y.form)
        operands: tuple[Value, ...] = (x, y)
        constants: tuple[Any, ...] = ()
    else:
        # An array of one number, in memory, is as good as that number.
        number = a if x is None else b
        if type(number) is handle.Array:
            number = number._data[()]  # type: ignore[index]
        kind = type(number)
        if kind not in SCALARS or x is y:
            return apply(op, a, b)
        if x is None:
            step, operands = op.step(kind, y.form), (y,)
        else:
            step, operands = op.step(x.form, kind), (x,)
        if kind is int and step is not None and number not in step.limits:
            return apply(op, a, b)
        constants = (number,)
    if step is not None:
        if step.form.size >= settings.join_from or is_due:
            return holding(pending(step, operands, constants))
        if settings.direct_below != NEVER and (
            (x is not None and a._storage.value.data is None)
            or (y is not None and b._storage.value.data is None)
        ):
            result = holding(pending(step, operands, constants))
            return result if step.form.shape else like_numpy(result)
    return apply(op, a, b)


def nary(op: Elementwise, *args: Any) -> NDArray:
    """Apply an operation to any number of arguments."""
    data, shapes, chain, width, is_special = [], [], 0, 1, settings.is_watched
    for arg in args:
        if type(arg) is handle.Array and arg._data is not None and not arg._storage.closed:
            data.append(arg._data)
            shapes.append(arg._data.shape)
            chain, width = chain + arg._chain, max(width, arg._data.itemsize)
            is_special = is_special or not arg._storage.is_plain
        elif type(arg) in SCALARS and (data or (len(args) == 2 and type(args[1]) is handle.Array)):
            data.append(arg)
        else:
            return apply(op, *args)
    size = _broadcast_size(*shapes)
    if size >= settings.direct_below or (is_special and is_tracing()):
        return apply(op, *args)
    if size < settings.chain_from:
        chain = 0
    elif not (chain := _longer(op, chain, size * width)):
        return apply(op, *args, defer=True)
    try:
        result = direct(quiet().run(op.reference, *data), chain)
    except _REFUSALS:
        pass
    else:
        return observed(op.name, result, args, op.derivative) if is_special else result
    return apply(op, *args)


def into(out: NDArray | None, result: NDArray, name: str) -> NDArray:
    """Write a fresh result to `out` as NumPy's `out=` does, and return whichever holds it."""
    if out is None:
        return result
    if type(out) is not handle.Array:
        raise TypeError(f"{name}: out must be an NDArray, got {type(out).__name__}")
    if rebound(out, result):
        return out
    have, room = form_of_array(result), form_of_array(out)
    if have is not room:
        if not np.can_cast(have.dtype, room.dtype, "same_kind"):
            raise TypeError(f"{name}: cannot store a {have.dtype} result in a {room.dtype} array")
        if len(have.shape) > len(room.shape):
            raise ValueError(f"{name}: a result of shape {have.shape} does not fit {room.shape}")
    write(out, result, name, is_fresh=True)
    return out
