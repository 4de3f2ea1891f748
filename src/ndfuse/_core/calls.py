"""Operations that a library does at once: NumPy, SciPy, CuPy, or one of our native routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ndfuse._backends import cuda
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device, one_device
from ndfuse._basics.quiet import as_asked
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core import handle
from ndfuse._core.contents import buffer_of, data_of
from ndfuse._core.handle import adopt, as_number, device_of, resident
from ndfuse._core.library import on_gpu
from ndfuse._core.observe import claimed, observed
from ndfuse._core.policy import choose
from ndfuse._core.scope import placed
from ndfuse._core.tape import record
from ndfuse._graph.operations import Derivative

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def at_once(
    name: str, function: Callable[..., Any], *args: Any, derivative: Derivative | None = None
) -> NDArray:
    """Call NumPy now, with the arrays among `args` replaced by their data.

    The function must not modify its arguments or return memory that they share. The result's shape
    must depend only on their shapes: otherwise use `from_data`. While a function is being traced,
    the call is deferred instead.
    """
    if settings.is_watched and choose(0, args) == "trace":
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
    if settings.is_watched and choose(0, args) == "trace":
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
    found = call(name, on_gpu, name, function, given, device)
    return [as_number(resident(buffer), is_scalar) for buffer, is_scalar in found]


def _together(
    name: str, results: list[NDArray], args: Sequence[Any], derivative: Derivative | None
) -> tuple[NDArray, ...]:
    if settings.watchers:
        record(name, derivative, results, args)
    return tuple([claimed(name, result, args) for result in results])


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
    data = []
    for arg in args:
        data.append(data_of(arg) if type(arg) is handle.Array else arg)
    context = as_asked()
    try:
        if settings.profiler and not is_tracing():
            return context.run(settings.profiler.time_call, name, function, data)
        return context.run(function, *data)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise named(error, name) from None


def named(error: Exception, name: str) -> Exception:
    """Return an error of the same kind whose message starts with the operation's name."""
    kind: type[Exception] = next(
        kind for kind in type(error).__mro__ if not kind.__name__.startswith(("_", "UFunc"))
    )
    message = str(error)
    return kind(message if message.startswith(f"{name}:") else f"{name}: {message}")
