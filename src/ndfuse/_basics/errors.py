"""Mistakes that are hard to understand from a built-in error alone."""


class ClosedArrayError(RuntimeError):
    """An array was used after it, or its manager, was closed.

    To keep a result, call `x.detach()` or `x.attach(other_manager)` before the manager closes.
    """


class NonFiniteError(FloatingPointError):
    """Under `nd.config(check_finite=True)`, an operation made a NaN or an infinity."""
