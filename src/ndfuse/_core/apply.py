"""The one way in for operations. Each call either runs now on NumPy, or adds a value to the graph.

It runs now if its result is small and its operands are in memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.form import Form
from ndfuse._basics.quiet import quiet
from ndfuse._core import handle
from ndfuse._core.convert import SCALARS, as_array
from ndfuse._core.handle import (
    adopt,
    data_of,
    direct,
    form_of_array,
    holding,
    is_pending,
    like_numpy,
    value_of,
)
from ndfuse._core.observe import observed
from ndfuse._engine.bounds import track_reduction
from ndfuse._engine.force import force
from ndfuse._graph.operations import Elementwise, Key, Reduction, copy_step, is_compilable
from ndfuse._graph.value import Value, pending
from ndfuse._memory import pool

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

NEVER = sys.maxsize


def apply(op: Elementwise, *args: Any) -> NDArray:
    """Apply an elementwise operation to arrays, scalars, or anything that converts to an array."""
    operands: tuple[Value, ...] = ()
    constants: tuple[Any, ...] = ()
    keys: tuple[Key, ...] = ()
    is_plain = not settings.is_watched
    for arg in args:
        kind = type(arg)
        if kind is handle.Array:
            storage = arg._storage
            value = storage.value
            if value is None or arg._window is not None:
                value = value_of(arg)
            if not storage.is_plain:
                is_plain = False
            operands += (value,)
            keys += (value.step.form,)
        elif kind in SCALARS:
            constants += (arg,)
            keys += (kind,)
        else:
            return apply(op, *(x if type(x) in SCALARS else as_array(x, op.name) for x in args))
    if not operands:
        return apply(op, as_array(args[0], op.name), *args[1:])
    step = op.step(*keys)
    if step is not None and (step.form.size >= settings.direct_below or defers_after(*args)):
        for constant in constants:
            if type(constant) is int and constant not in step.limits:
                break
        else:
            result = pending(step, operands, constants)
            if is_plain and step.form.shape:
                return holding(result)
            return like_numpy(deferred(result, *args))
    return at_once(op.name, op.reference, *args)


def defers_after(*args: Any) -> bool:
    """Whether small work on these should join the pending work that it needs."""
    if settings.direct_below != NEVER:
        for arg in args:
            if type(arg) is handle.Array and arg._data is None and is_pending(arg):
                return True
    return False


def deferred(value: Value, *sources: Any) -> NDArray:
    """Return the array for new work. If it reads memory that others can write to, finish it."""
    for source in sources:
        if type(source) is handle.Array and source._storage.is_shared:
            force(value)
    return observed(value.step.name, holding(value), sources)


def at_once(name: str, function: Callable[..., Any], *args: Any) -> NDArray:
    """Call NumPy now, with the arrays among `args` replaced by their data.

    The function changes nothing, and its result shares no memory with its arguments. That result's
    shape depends on their shapes alone: otherwise use `from_data`.
    """
    return observed(name, adopt(call(name, function, *args)), args)


def several_at_once(name: str, function: Callable[..., Any], *args: Any) -> tuple[NDArray, ...]:
    """Do as `at_once` does, for a function with several results."""
    return tuple(observed(name, adopt(result), args) for result in call(name, function, *args))


def from_data(name: str, function: Callable[..., Any], *args: Any) -> tuple[NDArray, ...]:
    """Do as `several_at_once` does, where the results' shapes depend on the elements."""
    return several_at_once(name, function, *args)


def call(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Return what `function` gives for the arrays' data. Its errors get the operation's name."""
    data = [data_of(arg) if type(arg) is handle.Array else arg for arg in args]
    try:
        return quiet().run(function, *data)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise named(error, name) from None


def named(error: Exception, name: str) -> Exception:
    """Return an error of the same kind whose message starts with the operation's name."""
    kind: type[Exception] = next(
        kind for kind in type(error).__mro__ if not kind.__name__.startswith(("_", "UFunc"))
    )
    message = str(error)
    return kind(message if message.startswith(f"{name}:") else f"{name}: {message}")


def reduce(
    op: Reduction, x: Any, axis: Axes, keepdims: bool, dtype: DType | None = None
) -> NDArray:
    """Fold some axes of an array."""
    if type(x) is not handle.Array:
        x = as_array(x, op.name)
    data = x._data
    if data is not None and data.size < settings.shortcut_below and x._storage.is_plain:
        try:
            return direct(quiet().run(op.reference, data, axis, dtype, keepdims))
        except (TypeError, ValueError):
            pass
    form = form_of_array(x)
    if not (axis is None or type(axis) is int):
        axis = listed_axes(axis, len(form.shape), op.name)
    axes, step = op.step(form, axis, dtype, bool(keepdims))
    if step is None or not (form.size >= settings.direct_below or defers_after(x)):
        return at_once(op.name, op.reference, x, axes, dtype, bool(keepdims))
    value = pending(step, (value_of(x),))
    track_reduction(value)
    if x._storage.is_plain and not settings.is_watched and step.form.shape:
        return holding(value)
    return like_numpy(deferred(value, x))


def defers(form: Form, *sources: NDArray) -> bool:
    """Whether to defer making an array of this form out of `sources`."""
    if not (form.size >= settings.direct_below or defers_after(*sources)):
        return False
    return form.size > 0 and is_compilable(form.dtype, *[source.dtype for source in sources])


def converted(x: NDArray, form: Form) -> NDArray:
    """Return a copy of `x` that is cast and broadcast to a dense form."""
    if defers(form, x):
        return deferred(pending(copy_step(form), (value_of(x),)), x)
    return filled(form, x)


def filled(form: Form, contents: Any) -> NDArray:
    return at_once("copy", _filled, form, contents)


def _filled(form: Form, contents: Any) -> Data:
    data, _ = pool.allocate(form)
    np.copyto(data, contents, "unsafe")
    return data
