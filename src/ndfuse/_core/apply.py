"""The one way in for operations. Each call either runs now on NumPy, or adds a value to the graph.

It runs now if its result is small and its operands are in memory.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device, one_device
from ndfuse._basics.dtypes import Data, DType, is_bfloat16
from ndfuse._basics.form import Form
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core import handle
from ndfuse._core.convert import SCALARS, as_array, copied
from ndfuse._core.handle import (
    adopt,
    buffer_of,
    data_of,
    device_of,
    direct,
    form_of_array,
    holding,
    is_on_gpu,
    is_pending,
    like_numpy,
    value_of,
)
from ndfuse._core.library import on_gpu, twin_of
from ndfuse._core.observe import claimed, observed
from ndfuse._core.placement import placed
from ndfuse._core.tape import record
from ndfuse._engine.bounds import track_summary
from ndfuse._engine.force import force
from ndfuse._graph.operations import (
    Derivative,
    Elementwise,
    Key,
    Reduction,
    copy_step,
    is_compilable,
    unchanged,
)
from ndfuse._graph.step import Patch, patch_step
from ndfuse._graph.value import Value, pending, resident
from ndfuse._memory import pool

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

NEVER = sys.maxsize


def apply(op: Elementwise, *args: Any, defer: bool = False) -> NDArray:
    """Apply an elementwise operation to arrays, scalars, or anything that converts to an array."""
    arrays, is_special = [], settings.is_watched
    keys: tuple[Key, ...] = ()
    constants: tuple[Any, ...] = ()
    for arg in args:
        if type(arg) is handle.Array:
            arrays.append(arg)
            keys += (form_of_array(arg),)
            is_special = is_special or not arg._storage.is_plain
        elif type(arg) in SCALARS:
            constants += (arg,)
            keys += (type(arg),)
        else:
            return apply(op, *(x if type(x) in SCALARS else as_array(x, op.name) for x in args))
    if not arrays:
        return apply(op, as_array(args[0], op.name), *args[1:])
    step = op.step(*keys)
    if step and (defer or step.form.size >= settings.direct_below or defers_after(*arrays)):
        for constant in constants:
            if type(constant) is int and constant not in step.limits:
                break
        else:
            result = pending(step, tuple(map(value_of, arrays)), constants)
            if step.form.shape and not is_special:
                return holding(result)
            return like_numpy(deferred(result, *args, derivative=op.derivative))
    # A GPU knows a function's twin by its reference.
    is_for_gpu = settings.uses_gpu and any(map(is_on_gpu, arrays))
    function = op.reference if step or is_for_gpu else op.by_routine
    return at_once(op.name, function, *args, derivative=op.derivative)


def defers_after(*args: Any) -> bool:
    """Whether small work on these should join the pending work that it needs, as on a GPU."""
    if settings.uses_gpu and any(type(x) is handle.Array and is_on_gpu(x) and x.size for x in args):
        return True
    if settings.direct_below != NEVER:
        for arg in args:
            if type(arg) is handle.Array and is_pending(arg):
                return True
    return False


def deferred(value: Value, *args: Any, derivative: Derivative | None = None) -> NDArray:
    """Return the array for new work. If it reads memory that others can write to, finish it."""
    for arg in args:
        if type(arg) is handle.Array and arg._storage.is_shared and not is_tracing():
            force(value)
    return observed(value.step.name, holding(value), args, derivative)


def at_once(
    name: str, function: Callable[..., Any], *args: Any, derivative: Derivative | None = None
) -> NDArray:
    """Call NumPy now, with the arrays among `args` replaced by their data.

    The function changes nothing, and its result shares no memory with its arguments. That result's
    shape depends on their shapes alone: otherwise use `from_data`. While a function is being
    traced, the call is deferred instead.
    """
    if settings.is_watched and is_tracing() and defers_after(*args):
        (result,) = _traced(name, function, args)
    elif settings.uses_gpu and (device := device_for(name, args)) is not CPU:
        (result,) = _on_gpu(name, function, args, device)
    else:
        result = adopt(call(name, function, *args))
    return observed(name, result, args, derivative)


def several_at_once(
    name: str, function: Callable[..., Any], *args: Any, derivative: Derivative | None = None
) -> tuple[NDArray, ...]:
    """Do as `at_once` does, for a function with several results."""
    if is_tracing() and defers_after(*args):
        return _together(name, _traced(name, function, args), args, derivative)
    return from_data(name, function, *args, derivative=derivative)


def from_data(
    name: str, function: Callable[..., Any], *args: Any, derivative: Derivative | None = None
) -> tuple[NDArray, ...]:
    """Do as `several_at_once` does, where the results' shapes depend on the elements."""
    if settings.uses_gpu and (device := device_for(name, args)) is not CPU:
        return _together(name, _on_gpu(name, function, args, device), args, derivative)
    return _together(name, list(map(adopt, call(name, function, *args))), args, derivative)


def device_for(name: str, args: Sequence[Any]) -> Device:
    """Return the device of the arrays among `args`, or else the one on which to make arrays."""
    devices = [device_of(x) for x in args if type(x) is handle.Array and not x._storage.closed]
    return one_device(devices, name) if devices else placed(None, name)


def _on_gpu(
    name: str, function: Callable[..., Any], args: Sequence[Any], device: Device
) -> list[NDArray]:
    given = [buffer_of(arg) if type(arg) is handle.Array else arg for arg in args]
    results = []
    for buffer, is_number in call(name, on_gpu, name, function, given, device):
        results.append(holding(resident(buffer)))
        if is_number:
            results[-1]._is_number = True
    return results


def _together(
    name: str, results: list[NDArray], args: Sequence[Any], derivative: Derivative | None
) -> tuple[NDArray, ...]:
    if settings.watchers:
        record(name, derivative, results, args)
    return tuple(claimed(name, result, args) for result in results)


def _traced(name: str, function: Callable[..., Any], args: Sequence[Any]) -> list[NDArray]:
    device = device_for(name, args)

    def quietly(*data: Any) -> Any:
        if any(type(x) is cuda.Buffer for x in data):
            return [buffer for buffer, _ in call(name, on_gpu, name, function, data, device)]
        found = call(name, function, *data)
        return found if isinstance(found, list | tuple) else (found,)

    return tracing.get().call(name, quietly, args, device)  # type: ignore[no-any-return]


def call(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Return what `function` gives for the arrays' data. Its errors get the operation's name."""
    data = [data_of(arg) if type(arg) is handle.Array else arg for arg in args]
    try:
        if settings.profiler and not is_tracing():
            return quiet().run(settings.profiler.time_call, name, function, data)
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
    if data is None and x._window is None and (whole := x._storage.value):
        data = None if whole.form.is_on_gpu else whole.data
    # NumPy folds a whole contiguous array so quickly that a launch pays only for more of it.
    factor = op.whole_factor if axis is None and x._window is None else 1
    if data is not None and data.size < settings.shortcut_below * factor and x._storage.is_plain:
        try:
            return direct(quiet().run(op.reference, data, axis, dtype, keepdims))
        except (TypeError, ValueError):
            pass
    form = form_of_array(x)
    if not (axis is None or type(axis) is int):
        axis = listed_axes(axis, len(form.shape), op.name)
    axes, step = op.step(form, axis, dtype, keepdims := bool(keepdims))
    if step is None or not (form.size >= settings.direct_below * factor or defers_after(x)):
        return at_once(op.name, op.reference, x, axes, dtype, keepdims, derivative=op.derivative)
    value = pending(step, (value_of(x),))
    track_summary(value)
    if x._storage.is_plain and not settings.is_watched and step.form.shape:
        return holding(value)
    return like_numpy(deferred(value, x, axes, dtype, keepdims, derivative=op.derivative))


def defers(form: Form, *sources: NDArray) -> bool:
    """Whether to defer making an array of this form out of `sources`."""
    if not (form.size >= settings.direct_below or form.is_on_gpu or defers_after(*sources)):
        return False
    return form.size > 0 and is_compilable(form.dtype, *[source.dtype for source in sources])


def converted(x: NDArray, form: Form) -> NDArray:
    """Return a copy of `x` that is cast and broadcast to a dense form, on its own device."""
    if settings.uses_gpu:
        form = form.on(device_of(x))
    if defers(form, x):
        return deferred(pending(copy_step(form), (value_of(x),)), x, derivative=(unchanged,))
    return filled(form, x)


def assembled(step: Patch, pieces: Sequence[NDArray]) -> NDArray:
    """Defer putting an array together, with each piece at its place. No tape sees this."""
    if settings.uses_gpu and (device := device_for(step.name, pieces)) is not CPU:
        places = tuple((form.on(device), offset) for form, offset in step.places)
        step = patch_step(step.form.on(device), places, step.has_base)
    return deferred(pending(step, tuple(map(value_of, pieces))), *pieces)


def filled(form: Form, contents: Any) -> NDArray:
    """Return an array of a dense form. It is on the device of `contents`, if that has one."""
    if settings.uses_gpu:
        if type(contents) is not handle.Array:
            contents = copied(np.asarray(contents))
        form = form.on(device_of(contents))
        if form.is_on_gpu and defers(form, contents):
            return converted(contents, form)
    return at_once("copy", _filled, form, contents, derivative=(None, unchanged))


def _filled(form: Form, contents: Any) -> Data:
    data, _ = pool.allocate(form)
    np.copyto(data, contents, "unsafe")
    return data


@twin_of(_filled)
def _filled_on_gpu(cupy: Any, form: Form, contents: Any) -> Any:
    if is_bfloat16(form.dtype):
        return NotImplemented
    data = cuda.allocate(form).as_cupy()
    cupy.copyto(data, contents, "unsafe")
    return data
