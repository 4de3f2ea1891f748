"""Sorting, partitioning and set functions."""

from ndfuse._old_names import moved_out

__getattr__ = moved_out(__name__, "argsort", "sort")
