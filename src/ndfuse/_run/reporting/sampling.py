"""Finding out where a program's threads are, every few milliseconds, from a thread of our own."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock, get_ident, start_new_thread
from collections import defaultdict
from enum import Enum, auto
from time import perf_counter
from types import FrameType

from ndfuse._basics.records import NamedTuple
from ndfuse._run.reporting.ledger import Compiled, Ledger, Place
from ndfuse._run.units import FILES

# Seconds. A sample takes about 20 us, so this costs about 1%.
_PERIOD = 0.003

# How long the sampler waits for the GIL before it asks for it. With Python's usual 5 ms, a call
# that releases the GIL would be given the time of all the lines before it.
_SWITCH_INTERVAL = 2e-5

_MOST_CALLERS = 12

_OURS = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")
_MACHINERY = tuple(os.path.join(_OURS, x, "") for x in ("_run", "_jit"))
_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_INSTALLED = frozenset(("site-packages", "dist-packages"))

# These modules of ours start the program's code, and are on the stack while it runs.
_LAUNCHERS = frozenset(("ndfuse._run.command", "ndfuse._run.importing", "runpy"))
_COMPILING = frozenset(("<module>", "region_for", "load", "shell", "_prepare"))
_WAITING = frozenset(
    ("threading", "queue", "selectors", "multiprocessing", "concurrent", "subprocess")
)


class Activity(Enum):
    PYTHON = auto()
    REGION = auto()
    LIBRARY = auto()
    IMPORTING = auto()
    WAITING = auto()
    COMPILING = auto()
    COUNTING = auto()
    CHECKING = auto()


class Sample(NamedTuple):
    """What a thread was doing.

    Attributes:
        places: The program's own lines that were running, innermost first.
        called: The full name of the library's function that the first of them called.
        regions_before: How many regions had run by then.
    """

    activity: Activity
    places: tuple[Place, ...] = ()
    function: str = ""
    called: str = ""
    region: Compiled | None = None
    regions_before: int = 0

    @property
    def package(self) -> str:
        return self.called.partition(".")[0]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


class Sampler:
    """
    Attributes:
        samples: The seconds that each stands for. Every thread of the program adds its own.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.samples: dict[Sample, float] = defaultdict(float)
        self.elapsed = 0.0
        self._ledger, self._main = ledger, get_ident()
        self._own: dict[str, bool] = {}
        self._usual_interval = self._interval = sys.getswitchinterval()
        self._running, self._unfinished = allocate_lock(), allocate_lock()
        self._running.acquire()
        self._unfinished.acquire()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._switch_every(self._usual_interval))
        # `threading` does not list a thread that is started in this way.
        start_new_thread(self._work, (perf_counter(),))

    def stop(self) -> None:
        self._running.release()
        self._unfinished.acquire()

    def _switch_every(self, seconds: float) -> None:
        """Leave the interval alone if the program has set it."""
        if sys.getswitchinterval() == self._interval:
            sys.setswitchinterval(seconds)
            self._interval = sys.getswitchinterval()

    def _work(self, start: float) -> None:
        last = start
        try:
            while not self._running.acquire(timeout=_PERIOD):
                now, found = perf_counter(), self._look()
                for sample in found:
                    self.samples[sample] += now - last
                # A short interval would slow threads that take turns with the GIL.
                self._switch_every(self._usual_interval if len(found) > 1 else _SWITCH_INTERVAL)
                last = now
        finally:
            self.elapsed = perf_counter() - start
            self._switch_every(self._usual_interval)
            self._unfinished.release()

    def _look(self) -> list[Sample]:
        stacks = sys._current_frames()
        del stacks[get_ident()]
        found = (self._sample(x, thread == self._main) for thread, x in stacks.items())
        present = [x for x in found if x is not None]
        # A thread that waits for another would count that one's time again.
        return [x for x in present if x.activity is not Activity.WAITING] or present[:1]

    def _is_own(self, filename: str) -> bool:
        if filename not in self._own:
            is_installed = not _INSTALLED.isdisjoint(filename.split(os.sep))
            is_other = is_installed or filename.startswith((_OURS, _STANDARD, "<"))
            self._own[filename] = not is_other and os.path.isfile(filename)
        return self._own[filename] or filename in FILES

    def _sample(self, frame: FrameType | None, is_main: bool) -> Sample | None:
        inside: list[FrameType] = []
        places: list[Place] = []
        function = ""
        while frame is not None and len(places) < _MOST_CALLERS:
            code = frame.f_code
            is_check = code.co_qualname == "Check.run" and code.co_filename.startswith(_OURS)
            if is_check and not any(x.f_code is Compiled.run.__code__ for x in inside):
                return Sample(Activity.CHECKING)
            if self._is_own(code.co_filename):
                places.append((code.co_filename, frame.f_lineno or code.co_firstlineno))
                function = function or code.co_qualname
            elif not places:
                if (module := _module(frame)) == "ndfuse._run.command":
                    break
                inside += [frame] * (module not in _LAUNCHERS)
            frame = frame.f_back
        if not (places or (is_main and inside)):
            return None
        activity, called, region = _doing(inside, bool(places))
        return Sample(activity, tuple(places), function, called, region, len(self._ledger.ran))


def _doing(inside: list[FrameType], has_caller: bool) -> tuple[Activity, str, Compiled | None]:
    """Tell from the frames that are inside the program's own, innermost first."""
    if not inside:
        return Activity.PYTHON, "", None
    if any(x.f_code.co_filename.startswith(_MACHINERY) for x in inside):
        if any(x.f_code.co_name in _COMPILING for x in inside if _module(x).startswith("ndfuse")):
            return Activity.COMPILING, "", None
        running = next((x for x in inside if x.f_code is Compiled.run.__code__), None)
        if running is None:
            return Activity.COUNTING, "", None
        return Activity.REGION, "", running.f_locals["self"]
    if any(x.f_code.co_filename.startswith("<frozen importlib") for x in inside):
        return Activity.IMPORTING, "", None
    if _module(inside[0]).partition(".")[0] in _WAITING:
        return Activity.WAITING, "", None
    called = inside[-1 if has_caller else 0]
    return Activity.LIBRARY, f"{_module(called)}.{called.f_code.co_name}", None
