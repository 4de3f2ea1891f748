"""Having the C library keep the memory that NumPy's temporary arrays free.

By default glibc hands it back to the system at once, so the next temporary faults in every page
again. That can take as long as the arithmetic.
"""

import os
import sys
from functools import cache

from ndfuse._basics import tuning

# The numbers of `mallopt`'s settings, and the largest value that the second accepts.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_IN_HEAP = 32 << 20


@cache
def keep_freed_memory() -> None:
    """Do nothing with another C library, or if the user has tuned it."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if sys.platform != "linux" or is_tuned:
        return
    import ctypes

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and mallopt(_MMAP_THRESHOLD, _LARGEST_IN_HEAP):
        mallopt(_TRIM_THRESHOLD, tuning.KEPT_HEAP_BYTES)
