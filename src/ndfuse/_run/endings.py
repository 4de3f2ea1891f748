"""Writing to standard error once the program has ended, however it ends."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress

_messages: list[Callable[[], None]] = []


def say_nothing() -> None:
    """Withdraw every message, for a program that could not start."""
    while _messages:
        atexit.unregister(_messages.pop())


def say_at_exit(make_text: Callable[[], str]) -> None:
    """Forked children say nothing. Register it before the program starts, so that it comes last."""
    process = os.getpid()

    def say() -> None:
        if os.getpid() != process:
            return
        text = make_text()
        # The program may have closed or replaced either stream.
        with suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        with suppress(OSError, ValueError):
            print(text, file=sys.__stderr__, flush=True)

    _messages.append(atexit.register(say))
