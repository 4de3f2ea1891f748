"""Reductions, running totals and statistics."""

from ndfuse._old_names import moved_out

__getattr__ = moved_out(__name__, "log_softmax", "mean", "softmax", "std", "var")
