"""What ndfuse costs before it is warm: first calls, importing, and peak memory.

Each figure comes from a fresh process, so a first call includes loading the compiler.
"""

import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

from ndfuse._bench.case import QUICK_SIZE, Job
from ndfuse._bench.child import PYTHON, Child, environment
from ndfuse._bench.race import Row, unjudged
from ndfuse._bench.report import Report, duration, problem

MEMORY_SIZE = 16_000_000
_CACHES = ("empty", "filled")
_IMPORT_RUNS = 5
_IMPORT = """
import numpy, time
start = time.perf_counter()
import ndfuse
print(time.perf_counter() - start)
"""


def import_seconds() -> float:
    """Return what importing ndfuse adds to importing NumPy, once its bytecode is cached."""
    runs = [
        float(subprocess.check_output([*PYTHON, "-c", _IMPORT], env=environment()))
        for _ in range(1 + _IMPORT_RUNS)
    ]
    return statistics.median(runs[1:])


def run(suite: str, jobs: Iterable[Job], quick: bool) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as directory, Child("numpy", directory) as judge:
        for job in jobs:
            judged = judge.ask("expect", suite, job)
            large = job._replace(size=QUICK_SIZE if quick else MEMORY_SIZE)
            # The first process fills the cache for the second.
            steps = {"empty": ("speed", job), "filled": ("speed", job), "memory": ("memory", large)}
            cache = tempfile.mkdtemp(dir=directory)
            outcomes = {}
            for name, (action, work) in steps.items():
                with Child("ndfuse", directory, NDFUSE_CACHE_DIR=cache) as child:
                    ready = judged["status"] == "ok"
                    outcomes[name] = (
                        child.ask(action, suite, work, quick=True) if ready else unjudged(judged)
                    )
            rows.append(Row(job, outcomes))
    return rows


def summarise(rows: Sequence[Row]) -> Report:
    table = [["program", "size", "empty cache", "filled cache", "peak memory", "of in + out"]]
    results: list[dict[str, Any]] = []
    problems, failures = [], 0
    for job, outcomes in rows:
        extra = {
            cache: outcomes[cache]["first_seconds"] - outcomes[cache]["seconds"]
            for cache in _CACHES
            if outcomes[cache]["status"] == "ok"
        }
        line = [job.case, f"{job.size:,}"]
        line += [duration(extra[cache]) if cache in extra else "-" for cache in _CACHES]
        memory, share = outcomes["memory"], None
        if memory["status"] == "ok":
            share = memory["peak_bytes"] / memory["needed_bytes"]
        line += [f"{memory['peak_bytes'] / 1e6:.1f} MB", f"{share:.0%}"] if share else ["-", "-"]
        table.append(line)
        results.append(
            {**job._asdict(), "runs": outcomes, "extra_seconds": extra, "memory_ratio": share}
        )
        problems += [problem(job, name, x) for name, x in outcomes.items() if x["status"] != "ok"]
        failures += any(x["status"] not in ("ok", "unsupported") for x in outcomes.values())

    extras = [result["extra_seconds"] for result in results]
    medians = {
        cache: statistics.median(found)
        for cache in _CACHES
        if (found := [extra[cache] for extra in extras if cache in extra])
    }
    imported = import_seconds()
    notes = {
        "Median extra time of a first call": [
            f"{duration(median)} with the cache {cache}" for cache, median in medians.items()
        ],
        "Import": [f"{duration(imported)} more than NumPy's"],
        "Problems": problems,
    }
    figures = {"results": results, "median_extra_seconds": medians, "import_seconds": imported}
    return Report(table, notes, figures, failures)
