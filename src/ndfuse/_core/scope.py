"""What the steps of a composite operation need to know about the call that they are part of.

- What has no device yet, such as a list or a mask that the operation makes for itself, goes where
  the call's operands are. An operation never moves an array that it is given.
- A manager's byte cap applies to the arrays that the program holds, so the steps' temporaries may
  exceed it. Those still alive when the call returns are checked then.
- The steps take no array to be irregular: see `irregular.py`.

Until a GPU or a cap is in use, a scope is kept only for a call on a large array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device, as_device
from ndfuse._core import handle

F = TypeVar("F", bound=Callable[..., Any])

# How many items of a list to inspect. A few are enough, since mixed devices raise later anyway.
_GLANCE = 8


class Scope(NamedTuple):
    """`checks` belong to the outermost call, which runs them as it returns."""

    device: Device | None
    checks: list[Callable[[], None]]


current_scope: ContextVar[Scope | None] = ContextVar("ndfuse.scope", default=None)


def _device_among(values: Iterable[Any], depth: int = 3) -> Device | None:
    """Return the device of the first array, sparse array or layout, searching nested lists."""
    for value in values:
        if isinstance(value, list | tuple):
            device = _device_among(value[:_GLANCE], depth - 1) if depth else None
        else:
            device = getattr(value, "device", None)
        if type(device) is Device:
            return device
    return None


def _run_in(scope: Scope, function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    current_scope.set(scope)
    return function(*args, **keywords)


def _scoped(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    outer = current_scope.get()
    device = _device_among((*args, *keywords.values())) if settings.uses_gpu else None
    scope = Scope(device or outer.device, outer.checks) if outer else Scope(device, [])
    # The caller's context is never changed. Python 3.11 may run a finaliser in the middle of any
    # `ContextVar.set`, and a second `set` from there corrupts the context.
    results = [copy_context().run(_run_in, scope, function, args, keywords)]
    try:
        while scope.checks and not outer:
            scope.checks.pop()()
        return results[0]
    finally:
        # An error's traceback must not keep a refused result alive.
        results.clear()


def composite(function: F) -> F:
    """Mark an operation that converts operands, or makes arrays, on the way to its result."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if settings.needs_scopes:
            return _scoped(function, args, keywords)
        for x in args:
            if type(x) is handle.Array and (x._data is None or x._data.size >= tuning.DEFER_FROM):
                if current_scope.get() is None:
                    return copy_context().run(_run_in, Scope(None, []), function, args, keywords)
                break
        return function(*args, **keywords) if keywords else function(*args)

    return cast(F, call)


def placed(device: Device | str | None, operation: str) -> Device:
    """Return where to make an array that was asked for on `device`, or raise if it is not there."""
    if device is not None:
        device = as_device(device, operation)
    elif settings.uses_gpu:
        scope = current_scope.get()
        device = (scope and scope.device) or settings.default_device
    else:
        return CPU
    if device is not CPU:
        cuda.require(device, operation)
    return device
