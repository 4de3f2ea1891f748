"""Tests of size that choose between two algorithms. `_core/policy.py` decides what is deferred."""

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.quiet import error_state, quiet_states, wants_errors


def is_large(size: int, factor: int = 1) -> bool:
    """Whether `size / factor` elements are enough work to be worth launching native code.

    The evaluation mode moves the threshold. Native code raises no floating-point errors, so nothing
    is large while `numpy.errstate` asks for them.
    """
    is_enough = size > 0 and size // factor >= settings.record_from
    return is_enough and (error_state() in quiet_states or not wants_errors())


def is_small(size: int) -> bool:
    """Whether this many elements are few, whatever the evaluation mode."""
    return size < tuning.DEFER_FROM
