"""Search for generated functions on which `nd.jit` and plain Python disagree.

    python tools/fuzz_jit.py --start 0 --count 1000    check these seeds, shrinking any that fails
    python tools/fuzz_jit.py --show SEED               print a function, its calls and its verdict
    python tools/fuzz_jit.py --shrink SEED             the same, after deleting all that it can
    python tools/fuzz_jit.py --exact ...               add rounded operations, and compare all bits

Functions run in a worker process, so a crash or a hang is reported with its seed.
"""

import argparse
import collections
import sys
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path[:0] = [str(TESTS / "jit"), str(TESTS)]

from fuzzing_functions.comparing import listing  # noqa: E402
from fuzzing_functions.programs import generate  # noqa: E402
from fuzzing_functions.shrinking import shrink  # noqa: E402
from fuzzing_functions.workers import Worker  # noqa: E402

PROGRESS_EVERY = 500


def report(worker, program, verdict, shrinking_seconds):
    if verdict.kind and shrinking_seconds:
        program, verdict = shrink(program, verdict, worker.check, shrinking_seconds)
    print(listing(program), verdict.difference or "No difference.", "", sep="\n", flush=True)


def search(worker, options):
    """Check a range of seeds, and return whether any failed."""
    totals, failures = collections.Counter(), collections.defaultdict(list)
    start = time.monotonic()
    for done, seed in enumerate(range(options.start, options.start + options.count), 1):
        program = generate(seed, options.exact)
        verdict = worker.check(program)
        totals.update(calls=verdict.calls, raised=verdict.raised, compiled=int(verdict.compiled))
        if verdict.kind:
            failures[verdict.kind].append(seed)
            print(f"seed {seed} FAILED: {verdict.kind}", flush=True)
            if not options.brief:
                report(worker, program, verdict, options.shrink_seconds)
        failed = sum(map(len, failures.values()))
        is_last = done == options.count or failed == options.max_failures
        if is_last or done % PROGRESS_EVERY == 0:
            print(
                f"{done} functions ({totals['compiled']} compiled a region),"
                f" {totals['calls']} calls ({totals['raised']} raise in Python),"
                f" {failed} failed, {time.monotonic() - start:.0f} s",
                flush=True,
            )
        if is_last:
            break
    for kind, seeds in failures.items():
        print(f"{kind}:", *seeds)
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--shrink", type=int, metavar="SEED")
    parser.add_argument("--brief", action="store_true", help="print only the seeds that fail")
    parser.add_argument("--max-failures", type=int, default=-1, metavar="N", help="stop after N")
    parser.add_argument("--shrink-seconds", type=float, default=30, help="0 turns shrinking off")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each function")
    parser.add_argument("--exact", action="store_true", help="compile as `--exact` does")
    parser.add_argument("--decorator", metavar="MODULE:NAME")
    options = parser.parse_args()

    usual = "fuzzing_functions.comparing:exact_jit" if options.exact else "ndfuse:jit"
    with Worker(options.decorator or usual, options.timeout) as worker:
        if options.show is None and options.shrink is None:
            return search(worker, options)
        program = generate(options.shrink if options.show is None else options.show, options.exact)
        verdict = worker.check(program)
        report(worker, program, verdict, options.shrink_seconds if options.show is None else 0)
        return verdict.kind is not None


if __name__ == "__main__":
    sys.exit(main())
