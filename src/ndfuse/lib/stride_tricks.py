"""Overlapping views, at NumPy's path for them."""

from ndfuse._extras.padding import sliding_window_view
from ndfuse._ops.layouts import as_strided

__all__ = ["as_strided", "sliding_window_view"]
