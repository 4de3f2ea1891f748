"""Blocks of code whose every operation is seen: by a gradient tape, or by `nd.jit` as it traces."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ndfuse._basics.config import settings

# The trace that this thread is making, if any. Look only while `settings.is_watched`.
tracing: ContextVar[Any] = ContextVar("ndfuse.tracing", default=None)

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def add_watchers(count: int) -> None:
    """While there are any, every thread's operations take the paths on which they can be seen."""
    with _lock:
        settings.watchers += count
        settings.derive()


@contextmanager
def traced_by(trace: object) -> Iterator[None]:
    token = tracing.set(trace)
    add_watchers(1)
    try:
        yield
    finally:
        add_watchers(-1)
        tracing.reset(token)


def is_tracing() -> bool:
    return settings.is_watched and tracing.get() is not None
