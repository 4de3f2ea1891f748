"""Watching the calls that a function makes while it is traced, for inputs that no guard can check.

It uses a profile hook. That slows tracing, so the hook is set only if the search for guards found
something that could lead to such an input.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from inspect import CO_GENERATOR
from io import IOBase
from random import Random
from threading import Thread
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._array.numpy.flags import Flags
from ndfuse._basics.watch import tracing
from ndfuse._core.handle import storage_of
from ndfuse._jit.code import BOOKKEEPING, LABELS
from ndfuse._jit.foreign import package_of
from ndfuse._jit.guards import Guards


def _property(name: str) -> Any:
    return getattr(NDArray if hasattr(NDArray, name) else Flags, name)


# These are keyed by identity, since hashing a code object is slow.
_LABELS = {id(_property(name).fget.__code__): name for name in LABELS}
_RENAME = _property("name").fset.__code__
_FILES = set(map(id, (open, os.open, os.stat, os.listdir, os.scandir, np.fromfile)))
_CLOCKS = {
    id(getattr(time, name + unit))
    for name in ("time", "monotonic", "perf_counter", "process_time", "thread_time")
    for unit in ("", "_ns")
} | set(map(id, (time.localtime, time.gmtime, time.strftime, time.ctime, time.asctime)))

# File access and entropy use in these modules cannot affect a result.
_HOUSEKEEPING = ("importlib", "_frozen_importlib", "logging", "warnings", "_py_warnings")
_BACKGROUND = ("linecache", "ndfuse._backends", "ndfuse._random")

# Through these modules a function can get data, or have work done, outside its trace.
_OUTSIDE = {"concurrent", "multiprocessing", "subprocess", "queue", "_queue", "socket", "sqlite3"}
_TALKS = "deals with another thread, a process or a server"

# These modules read an array's labels on behalf of their caller.
_RELAYS = ("ndfuse._array.ndlist", "ndfuse._array.numpy.flags")


class Unreplayable(BaseException):
    """Aborts the trace of a function that must really run on every call. Its argument says why."""


class Probe:
    """What one trace did that its guards do not cover.

    Attributes:
        varying: What it read that differs from call to call, if anything.
        iterator: The name of an outside iterator that it advanced, if any.
        unseen: User code that ran but that the search for guards had missed, with its globals.
    """

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._met = guards.codes.copy()
        self._stop: str | None = None
        self.varying: str | None = None
        self._calls_next = False
        self.iterator: str | None = None
        self.unseen: list[tuple[CodeType, dict[str, Any]]] = []

    @contextmanager
    def watching(self, is_needed: bool) -> Iterator[None]:
        # A profiler's hook is left alone, since those written in C cannot be put back.
        if not (is_needed or self._guards.is_suspect) or sys.getprofile() is not None:
            yield
            return
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(None)
            if self._stop:  # The function may have caught the first one.
                raise Unreplayable(self._stop)
        self.iterator = self.iterator or self._guards.advanced(self._calls_next)

    def _end(self, reason: str) -> None:
        """Abort before the input is consumed, so that it is still there for the untraced call."""
        self._stop = reason
        raise Unreplayable(reason)

    def _is_own(self, frame: FrameType | None) -> bool:
        """Whether a frame runs user code.

        Code with no module does not count: a library generated it, or its globals are already
        guarded.
        """
        module = frame.f_globals.get("__name__") if frame else None
        return module is not None and not self._guards.is_library(module)

    def _is_housekeeping(self, frame: FrameType | None) -> bool:
        while frame and frame.f_globals.get("__name__") != "ndfuse._jit.entry":
            module = frame.f_globals.get("__name__") or ""
            if package_of(module) in _HOUSEKEEPING or module.startswith(_BACKGROUND):
                return True
            frame = frame.f_back
        return False

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            self._builtin(frame, function)
        elif event == "call":
            code = frame.f_code
            if code.co_flags & CO_GENERATOR and (name := self._guards.generator_in(frame)):
                self.iterator = name
            elif id(code) not in self._met:
                self._python(frame)

    def _builtin(self, frame: FrameType, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        name = function.__name__
        is_read = name.startswith(("read", "getvalue")) and isinstance(owner, IOBase)
        if is_read or id(function) in _FILES:
            if not self._is_housekeeping(frame):
                self._end("uses a file")
        elif function is os.urandom:
            if not self._is_housekeeping(frame):
                self.varying = "draws fresh entropy"
        elif function is next:
            self._calls_next |= self._is_own(frame)
        elif function is input:
            self._end("waits for input")
        elif package_of(type(owner).__module__) in _OUTSIDE and self._is_own(frame):
            self._end(_TALKS)
        elif _is_clock(function, owner) and self._is_own(frame):
            self.varying = "reads a clock"

    def _python(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) in _LABELS or code is _RENAME:
            self._label(frame)
        elif (
            code is Thread.start.__code__ or package_of(frame.f_globals.get("__name__")) in _OUTSIDE
        ):
            if self._is_own(frame.f_back):
                self._end(_TALKS)
        elif code is Random.seed.__code__:
            if frame.f_locals["a"] is None and not self._is_housekeeping(frame):
                self.varying = "draws fresh entropy"
        else:
            self._met[id(code)] = code
            is_new = self._is_own(frame) and code.co_name not in BOOKKEEPING
            if is_new and not self._is_housekeeping(frame):
                self.unseen.append((code, frame.f_globals))

    def _label(self, frame: FrameType) -> None:
        """Handle a use of a label: abort for an argument, or add a guard for a captured array.

        An argument is traced through a stand-in, which lacks its labels.
        """
        name = _LABELS.get(id(frame.f_code), "name")
        owner = frame.f_locals["self"]
        x = owner._array if isinstance(owner, Flags) else owner
        caller = frame.f_back
        assert caller is not None
        if not (self._is_own(caller) or caller.f_globals.get("__name__") in _RELAYS):
            return
        trace = tracing.get()
        is_argument = storage_of(x) in trace.inputs and not trace.is_outside(storage_of(x))
        if is_argument and name not in ("has_gradient", "is_closed"):
            self._end(f"uses an argument's `{name}`")
        elif not is_argument and any(x is y for y in self._guards.every_array()):
            if frame.f_code is _RENAME:
                self._end("names an array from outside")
            self._guards.watch_label(owner, x, name)


def _is_clock(function: Any, owner: Any) -> bool:
    if function.__name__ in ("now", "utcnow", "today"):
        return isinstance(owner, type) and issubclass(owner, date)
    return id(function) in _CLOCKS
