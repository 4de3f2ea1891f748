"""The time and the memory that one library takes for one case, in this process."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from timeit import timeit
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench import check
from ndfuse._bench.case import Array, Case, Program
from ndfuse._bench.libraries import Library, as_tuple

SECONDS, QUICK_SECONDS = 0.4, 0.1  # Spent on timed calls, for each case and library.
_BATCH_SECONDS = 0.002  # Long enough that reading the clock does not count.
_LEAST_SAMPLES = 3
_PRIMING_SIZE = 200_000


class Outcome(TypedDict):
    """`status` is ok, wrong, unsupported, error, crashed or timeout. Only ok has figures."""

    status: str
    detail: NotRequired[str]
    seconds: NotRequired[float]
    first_seconds: NotRequired[float]
    read_bytes: NotRequired[int]
    written_bytes: NotRequired[int]
    needed_bytes: NotRequired[int]
    peak_bytes: NotRequired[int]


def _caller(library: Library, function: Program, arrays: Sequence[Array]) -> Callable[[], Any]:
    finish = library.finish

    def call() -> Sequence[Array]:
        results = as_tuple(function(*arrays))
        finish(*results)
        return results

    return call


def _median_seconds(call: Callable[[], Any], idle: Callable[[], Any], budget: float) -> float:
    """Time `call` in batches, less the cost of the harness, which is what `idle` takes."""
    warm = time.perf_counter() + budget / 4
    once = timeit(call, number=1)
    while time.perf_counter() < warm:
        once = min(once, timeit(call, number=1))
    count = max(int(_BATCH_SECONDS / max(once, 1e-7)), 1)
    samples: list[float] = []
    end = time.perf_counter() + budget
    while len(samples) < _LEAST_SAMPLES or time.perf_counter() < end:
        harness = timeit(idle, number=count) if count > 1 else 0.0
        samples.append((timeit(call, number=count) - harness) / count)
    return max(statistics.median(samples), 1e-9)


def speed(
    library: Library, case: Case, size: int, expected: Sequence[NDArray[Any]], budget: float
) -> Outcome:
    """Time the first call and the warm ones. The first and the last are checked."""
    inputs = case.inputs(size)
    function = library.prepare(case.program, case.is_traced)

    def loaded() -> list[Array]:
        arrays = [library.load(array) for array in inputs]
        library.finish(*arrays)
        return arrays

    arrays = loaded()
    call = _caller(library, function, arrays)
    start = time.perf_counter()
    results = call()
    first_seconds = time.perf_counter() - start
    results = [*map(library.export, results)]
    if fault := check.fault(case, results, expected):
        return {"status": "wrong", "detail": fault}
    written_bytes = sum(np.asarray(result).nbytes for result in results)
    del results

    seconds = _median_seconds(call, _caller(library, lambda *given: given[0], arrays), budget)
    # A warm call may take another path, and the calls so far may have overwritten their inputs.
    results = [*map(library.export, _caller(library, function, loaded())())]
    if fault := check.fault(case, results, expected):
        return {"status": "wrong", "detail": f"when warm, {fault}"}
    return {
        "status": "ok",
        "seconds": seconds,
        "first_seconds": first_seconds,
        "read_bytes": sum(array.nbytes for array in inputs),
        "written_bytes": written_bytes,
    }


def _resident_bytes(field: str) -> int:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


def memory(library: Library, case: Case, size: int) -> Outcome:
    """Compare a call's peak memory with that of its inputs and outputs. Needs a fresh process."""
    function = library.prepare(case.program, case.is_traced)
    # A small run first, so that the compiler's own memory is not put down to the program.
    _caller(library, function, [library.load(array) for array in case.inputs(_PRIMING_SIZE)])()
    inputs = case.inputs(size)
    arrays = [library.load(array) for array in inputs]
    library.finish(*arrays)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Starts the high-water mark afresh.
        before = _resident_bytes("VmRSS")
    except OSError:
        return {"status": "unsupported", "detail": "peak memory is read from Linux's /proc"}
    results = _caller(library, function, arrays)()
    growth = max(_resident_bytes("VmHWM") - before, 0)
    given = sum(array.nbytes for array in inputs)
    made = sum(np.asarray(x).nbytes for x in results if not any(x is array for array in arrays))
    return {"status": "ok", "needed_bytes": given + made, "peak_bytes": given + growth}
