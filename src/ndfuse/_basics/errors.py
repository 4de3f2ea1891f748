"""Mistakes that are hard to understand from a built-in error alone."""

import sys
from traceback import walk_tb

_LIBRARIES = frozenset(("ndfuse", "numpy", "scipy", *sys.stdlib_module_names))


class ClosedArrayError(RuntimeError):
    """An array was used after it, or its manager, was closed.

    To keep a result, call `x.detach()` or `x.attach(other_manager)` before the manager closes.
    """


class NonFiniteError(FloatingPointError):
    """Under `nd.config(check_finite=True)`, an operation made a NaN or an infinity."""


class DeviceError(RuntimeError):
    """A GPU was asked for that cannot be used. The message says what is missing.

    Arrays on the CPU are not affected. `nd.num_gpus()` tells beforehand whether there is one.
    """


class GradientError(RuntimeError):
    """A gradient was asked for that cannot be given, or would have been wrong.

    If a value should count as a constant, pass it through `nd.stop_gradient`. To give an operation
    a derivative of your own, wrap it in `nd.custom_gradient`.
    """


class TracingError(RuntimeError):
    """A function under `nd.jit` did something that a replay could not repeat.

    While it is traced its arrays have shapes and no elements. Use `nd.where` in place of `if`,
    return what you want to look at, update arrays in place, and draw from `nd.random`.
    """


def unreadable() -> TracingError:
    return TracingError(
        "nd.jit: the function needs an array's elements while it is being traced, but they differ "
        "from call to call. Use nd.where in place of `if` and of boolean indexing, keep numbers as "
        "0-d arrays, and return what you want to print or hand to NumPy"
    )


def reraise_if_users() -> None:
    """Re-raise the current exception if it came from user code, such as a signal handler.

    A signal handler can raise anything just after NumPy has written a result. Taking that for
    NumPy's refusal would hide the exception and repeat the write.
    """
    error = sys.exception()
    assert error is not None
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            raise error
