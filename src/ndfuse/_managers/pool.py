"""Inspecting and trimming the pool of buffers kept for reuse."""

from ndfuse._basics.axes import integers
from ndfuse._memory import pool


def byte_count(given: int, operation: str, what: str) -> int:
    (count,) = integers((given,), operation, what)
    if count < 0:
        raise ValueError(f"{operation}: needs {what} of 0 or more, got {count}")
    return count


def pool_bytes() -> int:
    """Return the size of the idle buffers that are kept for new arrays to reuse.

    >>> nd.pool_bytes() >= 0
    True
    """
    return pool.idle_bytes


def trim_pool(keep_bytes: int = 0) -> int:
    """Give idle buffers back to the operating system, down to `keep_bytes`. Return the bytes freed.

    >>> freed = nd.trim_pool()
    >>> nd.pool_bytes()
    0
    """
    before = pool.idle_bytes
    pool.trim(byte_count(keep_bytes, "trim_pool", "keep_bytes"))
    return max(before - pool.idle_bytes, 0)
