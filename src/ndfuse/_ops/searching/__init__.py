"""Finding elements and their positions."""

from ndfuse._old_names import moved_out

__getattr__ = moved_out(__name__, "count_nonzero", "nonzero", "searchsorted")
