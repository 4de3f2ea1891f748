"""Overlapping views, at NumPy's path for them."""

from ndfuse._ops.manipulation.padding import sliding_window_view
from ndfuse._ops.manipulation.strides import as_strided

__all__ = ["as_strided", "sliding_window_view"]
