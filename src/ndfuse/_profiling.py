"""Timing each kernel and library call, with the line of the program that asked for it."""

from __future__ import annotations

import json
import linecache
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, Self

import numpy as np

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.config import settings
from ndfuse._compiler.groups import Group
from ndfuse._compiler.nodes import Node
from ndfuse._core import handle
from ndfuse._core.contents import pending_value
from ndfuse._graph.value import Value

_PACKAGE = os.path.dirname(__file__) + os.sep
_NAME_WIDTH = 60


@pickling.register
class Line(NamedTuple):
    """A place in the user's program."""

    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{os.path.basename(self.file)}:{self.number}  {text}".strip()


@pickling.register
class Event(NamedTuple):
    """One kernel or library call. `nbytes` counts each array that it reads or writes once."""

    name: str
    line: Line
    start: float
    seconds: float
    nbytes: int
    thread: int


def _calling_line() -> Line:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def _bytes_moved(group: Group, values: Sequence[Value]) -> int:
    touched: dict[Node, int] = {}
    read = (x.node for x in group.instances if x.args is None and x is not group.product)
    for node in read:
        nbytes = touched.get(node.base, 0) + node.layout_in(values).nbytes
        touched[node.base] = min(nbytes, node.base.layout_in(values).nbytes)
    written = [root.instance.node for root in group.roots] + group.parts
    return sum(touched.values()) + sum(node.layout_in(values).nbytes for node in written)


class _Timing:
    """Times a series of launches. `launch` runs no Python code, as `commit` requires."""

    def __init__(
        self, launches: Sequence[Callable[[], int]], record: Callable[[Sequence[float]], None]
    ) -> None:
        calls = [time.perf_counter, *(f for x in launches for f in (x, time.perf_counter))]
        self._record, self._count = record, len(calls)
        self._readings: list[float] = []
        # A launch returns 1 if it gave up.
        found = takewhile(partial(operator.ne, 1), map(operator.call, calls))
        self.launch = partial(self._readings.extend, found)

    def report(self) -> int:
        """Record the events, and return non-zero if a launch gave up."""
        self._record(self._readings[::2])
        return len(self._readings) < self._count


class profile:
    """Time the kernels and library calls of a `with` block, on every thread.

    Work is timed when it runs, so evaluate what you want to see inside the block. Printing the
    profile gives a table, slowest first. Small operations that run straight on NumPy are left out.

    >>> x = nd.asarray(np.ones(1_000_000))
    >>> with nd.config(mode="auto"), nd.profile() as profile:
    ...     nd.evaluate(nd.exp(x) + 1)
    >>> [(event.name, event.nbytes) for event in profile.events]
    [('exp, add', 16000000)]
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._lines: dict[int, Line] = {}

    def __enter__(self) -> Self:
        if settings.profiler is not None:
            raise RuntimeError("profile: one is running already")
        settings.profiler = self
        handle.births.append(self._note_line)
        return self

    def __exit__(self, *exception: object) -> None:
        settings.profiler = None
        handle.births.remove(self._note_line)
        self._lines.clear()

    def _note_line(self, x: NDArray) -> None:
        if value := pending_value(x):
            self._lines[value.serial] = _calling_line()

    def _add(self, name: str, line: Line, start: float, seconds: float, nbytes: int) -> None:
        self.events.append(Event(name, line, start, seconds, nbytes, threading.get_ident()))

    def time_call(self, name: str, function: Callable[..., Any], data: Sequence[Any]) -> Any:
        """Run a library call for the engine."""
        start = time.perf_counter()
        result = function(*data)
        seconds = time.perf_counter() - start
        arrays = (*data, *(result if isinstance(result, tuple) else (result,)))
        if nbytes := sum(x.nbytes for x in arrays if isinstance(x, np.ndarray)):
            self._add(name, _calling_line(), start, seconds, nbytes)
        return result

    def timing(
        self,
        groups: Sequence[Group],
        launches: Sequence[Callable[[], int]],
        values: Sequence[Value],
    ) -> _Timing:
        """Prepare to run a plan for the engine, one group at a time."""
        return _Timing(launches, partial(self._add_kernels, groups, values))

    def _add_kernels(
        self, groups: Sequence[Group], values: Sequence[Value], times: Sequence[float]
    ) -> None:
        """Each group gets the line of its last step."""
        for group, (start, end) in zip(groups, pairwise(times), strict=False):
            computed = [x.node for x in group.instances if x.args is not None or x is group.product]
            nodes = sorted({*computed, *group.parts}, key=lambda node: node.number)
            steps = [group.call.step] if group.call else [node.step for node in nodes]
            slots = (node.slot for node in reversed(nodes) if 0 <= node.slot < len(values))
            lines = (self._lines.get(values[n].serial) for n in slots)
            name = ", ".join(dict.fromkeys(step.name for step in steps))
            line = next(filter(None, lines), _calling_line())
            self._add(name, line, start, end - start, _bytes_moved(group, values))

    def __repr__(self) -> str:
        totals: dict[tuple[str, Line], list[Event]] = {}
        for event in self.events:
            totals.setdefault((event.name, event.line), []).append(event)
        rows = sorted(
            ((sum(x.seconds for x in events), *key, events) for key, events in totals.items()),
            key=lambda row: -row[0],
        )
        lines = [f"{'ms':>10} {'calls':>6} {'MB':>10} {'GB/s':>7}  kernel @ source line"]
        for seconds, name, line, events in rows:
            nbytes = sum(event.nbytes for event in events)
            figures = f"{seconds * 1e3:10.3f} {len(events):6} {nbytes / 1e6:10.2f}"
            rate = nbytes / 1e9 / max(seconds, 1e-9)
            lines.append(f"{figures} {rate:7.1f}  {name:.{_NAME_WIDTH}}  @ {line}")
        return "\n".join(lines)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in the Trace Event format, which Perfetto and Chrome's tracing open."""
        origin = min((event.start for event in self.events), default=0.0)
        events = [
            {
                "name": event.name,
                "ph": "X",
                "ts": (event.start - origin) * 1e6,
                "dur": event.seconds * 1e6,
                "pid": os.getpid(),
                "tid": event.thread % 2**31,
                "args": {"line": str(event.line), "bytes": event.nbytes},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
