"""Keeping signal handlers out of llvmlite, which frees memory twice if one raises inside it."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from ndfuse._basics.threads import on_helpers

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uninterrupted(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Run a function on a thread of its own, since handlers run only on the main one."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        results: list[_R] = []
        on_helpers(
            lambda: results.append(function(*args, **kwargs)), 1, "ndfuse compiler", also_here=False
        )
        return results[0]

    return call
