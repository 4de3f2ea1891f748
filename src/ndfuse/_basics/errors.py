"""Mistakes that are hard to understand from a built-in error alone."""

import sys

from ndfuse import pickling

_LIBRARIES = frozenset(("ndfuse", "numpy", "scipy", *sys.stdlib_module_names))


@pickling.register
class ClosedArrayError(RuntimeError):
    """An array was used after it, or its manager, was closed.

    To keep a result, call `x.detach()` or `x.attach(other_manager)` before the manager closes.
    """


@pickling.register
class NonFiniteError(FloatingPointError):
    """Under `nd.config(check_finite=True)`, an operation made a NaN or an infinity."""


@pickling.register
class DeviceError(RuntimeError):
    """A GPU was asked for that cannot be used. The message says what is missing.

    Arrays on the CPU are not affected. `nd.num_gpus()` tells beforehand whether there is one.
    """


@pickling.register
class GradientError(RuntimeError):
    """A gradient was asked for that cannot be given, or would have been wrong.

    If a value should count as a constant, pass it through `nd.stop_gradient`. To give an operation
    a derivative of your own, wrap it in `nd.custom_gradient`.
    """


@pickling.register
class TracingError(RuntimeError):
    """A line of a function under `nd.jit(strict=True)` cannot be compiled.

    The message names the line and the reason. Without `strict` that line runs in Python, and the
    function's `explain` lists it. Move it out of the function, or rewrite it: with `nd.where` in
    place of a test of an array's elements, say, or `nd.random` in place of another generator.
    """


# During a trace, a `TracingError` never reaches the user. It leaves the statement to Python, and
# its message has to complete "this line runs in Python, because it".
def unreadable() -> TracingError:
    return TracingError(
        "needs an array's elements, which differ from call to call; nd.where can take the place "
        "of `if` and of boolean indexing"
    )


def reraise_if_users() -> None:
    """Re-raise the current exception if it came from user code, such as a signal handler.

    A signal handler can raise anything just after NumPy has written a result. Taking that for
    NumPy's refusal would hide the exception and repeat the write.
    """
    error = sys.exception()
    assert error is not None
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            raise error
        entry = entry.tb_next
