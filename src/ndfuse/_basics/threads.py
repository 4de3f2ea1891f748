"""Python's threads, for jobs that release the GIL. None outlives the call that started it.

An executor would not do. A fork takes its lock and then waits for the engine's, so submitting work
under the engine's lock could wait for ever.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import TypeVar

from ndfuse._basics.config import settings

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


@contextmanager
def alongside(work: Callable[[], object], name: str) -> Iterator[None]:
    """Run `work` on a new thread, in the caller's context. Leaving waits, and raises its error."""
    errors: list[BaseException] = []
    # An interrupted `join` can mark the thread as finished, so the first wait is on a lock.
    busy = threading.Lock()
    busy.acquire()

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        busy.release()

    thread = threading.Thread(target=copy_context().run, args=[run], name=name)
    thread.start()
    try:
        yield
        with busy:
            pass
    finally:
        # After Ctrl-C too: the caller's lock must cover the work, or a fork could split it.
        thread.join()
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

    with ExitStack() as helpers:
        # The caller does the share of any thread that the system will not give.
        with suppress(RuntimeError):
            for _ in range(count - 1):
                helpers.enter_context(alongside(work, "ndfuse helper"))
        work()
    return [results[position] for position in range(len(jobs))]
