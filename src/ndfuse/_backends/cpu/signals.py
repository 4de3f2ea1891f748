"""Keeping signal handlers out of llvmlite, which frees memory twice if one raises inside it."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from ndfuse._basics.threads import executor

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uninterrupted(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a function on a thread of its own, since handlers run only on the main one."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # Once the main thread has finished, as in an `atexit` function, executors refuse work.
        main = threading.main_thread()
        if threading.current_thread() is not main or not main.is_alive():
            return function(*args, **kwargs)
        # Leaving waits for the work, after Ctrl-C too: the caller's lock must cover it all, or a
        # fork could split it.
        with executor(1, "ndfuse compiler") as compiler:
            return compiler.submit(function, *args, **kwargs).result()

    return call
