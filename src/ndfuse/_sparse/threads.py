"""Running jobs that release the GIL on several threads, none of which outlives the call."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from ndfuse._basics.config import settings
from ndfuse._basics.quiet import quiet

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_all(
    work: Callable[[Job], Result], jobs: Sequence[Job], threads: int | None = None
) -> list[Result]:
    """Return `work(job)` for each job. Threads claim them in turn, since a core may be slow."""
    count = min(threads or settings.threads, len(jobs))
    if count < 2:
        return [work(job) for job in jobs]
    unclaimed = enumerate(jobs)
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def serve() -> None:
        try:
            for position, job in unclaimed:
                if failures:
                    break
                results[position] = work(job)
        except BaseException as failure:
            failures.append(failure)

    helpers = [threading.Thread(target=quiet().run, args=(serve,)) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    serve()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
    return [results[position] for position in range(len(jobs))]
