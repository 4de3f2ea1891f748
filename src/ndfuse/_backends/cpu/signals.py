"""Keeping signal handlers out of llvmlite, which frees memory twice if one raises inside it."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uninterrupted(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a function on a thread of its own, since handlers run only on the main one."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        results: list[_R] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(function(*args, **kwargs))
            except BaseException as error:
                errors.append(error)
            busy.release()

        # An interrupted `join` can mark the thread as finished, so the first wait is on a lock.
        busy = threading.Lock()
        busy.acquire()
        thread = threading.Thread(target=work, name="ndfuse compiler")
        thread.start()
        try:
            with busy:
                pass
        finally:
            # After Ctrl-C too: the caller's lock must cover the work, or a fork could split it.
            thread.join()
        if errors:
            raise errors.pop()
        return results[0]

    return call
