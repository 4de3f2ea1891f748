"""Blocks of code whose every operation is seen: by a gradient tape, or by `nd.jit` as it traces."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ndfuse._basics.config import settings

if TYPE_CHECKING:
    from ndfuse._core.tape import VariableTape

# The trace that this thread is making, if any. Look only while `settings.is_watched`.
tracing: ContextVar[Any] = ContextVar("ndfuse.tracing", default=None)

# The tape of the `GradientCollector` that this thread is inside, if any.
collecting: ContextVar[VariableTape | None] = ContextVar("ndfuse.collecting", default=None)

_watchers: set[object] = set()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def set_watching(watcher: object, is_watching: bool) -> None:
    """While anything is watching, every thread's operations take the paths where they can be seen.

    Repeating a call changes nothing, so it is safe to undo one that Ctrl-C may have cut short.
    """
    with _lock:
        (_watchers.add if is_watching else _watchers.discard)(watcher)
        settings.watchers = len(_watchers)
        settings.derive()


@contextmanager
def traced_by(trace: object) -> Iterator[None]:
    outer, watcher = tracing.get(), object()
    try:
        tracing.set(trace)
        set_watching(watcher, True)
        yield
    finally:
        tracing.set(outer)
        set_watching(watcher, False)


def is_tracing() -> bool:
    return settings.is_watched and tracing.get() is not None
