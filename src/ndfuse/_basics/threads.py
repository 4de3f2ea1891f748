"""Python's threads, for jobs that release the GIL. No job outlives the call that started it.

An executor would not do. A fork takes its lock and then waits for the engine's, so submitting work
under the engine's lock could wait for ever.
"""

import gc
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from operator import call
from typing import Any, Generic, TypeVar

from ndfuse._basics.config import settings

# The one lock. `_core/storage.py` says what it covers.
lock = threading.RLock()

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def can_unlock() -> bool:
    """Whether `unlocked` works in this version of Python, and another thread might gain from it."""
    return threading.active_count() > 1 and hasattr(lock, "_recursion_count")


def unlocked(native_call: Callable[[], object]) -> None:
    """Let go of the lock, however many times this thread holds it, for the length of a call.

    No Python code runs in between, so neither can Ctrl-C leave the lock in the wrong state.
    """
    private: Any = lock
    depth = private._recursion_count()
    restore = partial(private._acquire_restore, (depth, threading.get_ident()))
    steps: list[Any] = [*[lock.release] * depth, native_call, restore]
    list(map(call, steps))


class shared_cache(Generic[_Result]):
    """Like `functools.cache`, but threads that race for a result all get the same one.

    Use it where native code will hold a bare address into the result.
    """

    def __init__(self, function: Callable[..., _Result]) -> None:
        self._function = function
        self.results: dict[Hashable, _Result] = {}

    def __call__(self, *args: Hashable) -> _Result:
        if args in self.results:
            return self.results[args]
        return self.results.setdefault(args, self._function(*args))


def on_helpers(work: Callable[[], object], count: int, name: str, *, also_here: bool) -> None:
    """Run `work` on `count` new threads, in the caller's context, and raise any error of theirs.

    The calling thread runs it too if `also_here` is set, or if no thread can be started, as when
    Python is exiting.
    """
    errors: list[BaseException] = []
    locks = [threading.Lock() for _ in range(count)]
    helpers, is_wanted = [], True

    def run(busy: threading.Lock) -> None:
        with busy:
            try:
                if is_wanted:
                    work()
            except BaseException as error:
                errors.append(error)

    # A finaliser that ran on a helper and used an array would wait for the caller's lock for ever.
    pauses_collection = lock._is_owned() and gc.isenabled()  # type: ignore[attr-defined]
    try:
        if pauses_collection:
            gc.disable()
        with suppress(RuntimeError):
            for busy in locks:
                helper = threading.Thread(target=copy_context().run, args=[run, busy], name=name)
                helper.start()
                helpers.append(helper)
        if also_here or not helpers:
            work()
        for helper in helpers:
            helper.join()
    finally:
        # Wait for the work even after Ctrl-C: the caller's lock must be held until it ends, or a
        # fork could happen in the middle of it. An interrupted `start` or `join` leaves no way to
        # wait for the thread itself.
        is_wanted = False
        for busy in locks:
            with busy:
                pass
        if pauses_collection:
            gc.enable()
    if errors:
        raise errors.pop()


def on_threads(
    function: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int | None = None
) -> list[_Result]:
    """Return `function(job)` for each job. It may not launch a kernel or a routine.

    Threads claim the jobs in turn, since a core may be slow.
    """
    count = min(threads or settings.threads, len(jobs))
    if count < 2:
        return [function(job) for job in jobs]
    unclaimed = enumerate(jobs)
    results: dict[int, _Result] = {}

    def work() -> None:
        try:
            for position, job in unclaimed:
                results[position] = function(job)
        finally:
            list(unclaimed)  # After an error, the others stop too.

    on_helpers(work, count - 1, "ndfuse helper", also_here=True)
    return [results[position] for position in range(len(jobs))]
