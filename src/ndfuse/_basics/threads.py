"""Python's threads, for jobs that release the GIL. None outlives the call that started it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import TYPE_CHECKING, TypeVar

from ndfuse._basics.config import settings

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def executor(threads: int, name: str) -> Executor:
    """Once the main thread has finished, this or `submit` raises RuntimeError."""
    # It brings in `logging`, which would add 5% to the time that importing ndfuse takes.
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, name)


def on_threads(
    function: Callable[[_Job], _Result], jobs: Sequence[_Job], threads: int | None = None
) -> list[_Result]:
    """Return `function(job)` for each job. It may not launch a kernel or a routine.

    Threads claim the jobs in turn, since a core may be slow. Each sees the caller's context
    variables, and so its settings for NumPy's warnings.
    """
    count = min(threads or settings.threads, len(jobs))
    if count < 2:
        return [function(job) for job in jobs]
    unclaimed, helpers = enumerate(jobs), []
    results: dict[int, _Result] = {}

    def work() -> None:
        try:
            for position, job in unclaimed:
                results[position] = function(job)
        finally:
            list(unclaimed)  # After an error, the others stop too.

    with ExitStack() as stack:
        # The caller does the share of any thread that the system will not give.
        with suppress(RuntimeError):
            team = stack.enter_context(executor(count - 1, "ndfuse helper"))
            for _ in range(count - 1):
                helpers.append(team.submit(copy_context().run, work))
        work()
    for helper in helpers:
        helper.result()
    return [results[position] for position in range(len(jobs))]
