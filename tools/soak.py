"""The long checks: tests of scale, and a search for programs on which ndfuse and NumPy disagree.

    python tools/soak.py                           both, with 100,000 programs
    python tools/soak.py scale [PYTEST_OPTIONS]    tests/soak_*.py, which need 10 GB of memory
    python tools/soak.py fuzz FIRST COUNT          the programs of these seeds

A seed decides its program's kind and path. A program that fails is shrunk and printed.
"""

import argparse
import collections
import contextlib
import faulthandler
import os
import random
import subprocess
import sys
import time
import traceback
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from fuzzing import kinds, shrinking  # noqa: E402

import ndfuse as nd  # noqa: E402

PROGRAMS = 100_000
SHRINKING_SECONDS = 20

# How many of each 1,000 programs are of a kind and take a path. The last four paths compile, and
# are some twenty times slower.
COLUMNS = ("small", "eager", "interpreted", "auto", "compiled", "guarded", "large")
SHARES = {
    "core": (45, 40, 125, 5, 2, 3, 2),
    "surface": (130, 70, 250, 10, 3, 5, 4),
    "starved": (0, 0, 10, 3, 0, 0, 1),
    "interrupted": (0, 0, 10, 3, 0, 0, 1),
    "handled": (4, 2, 14, 3, 0, 1, 2),
    "threads": (4, 2, 14, 2, 0, 0, 1),
    "counters": (3, 1, 11, 4, 0, 0, 4),
    "resized": (0, 0, 10, 12, 2, 3, 5),
    "history": (0, 0, 0, 3, 1, 0, 2),
    "jit": (0, 0, 0, 7, 2, 1, 1),
    "grad": (25, 10, 38, 2, 0, 1, 1),
    "collector": (25, 10, 37, 2, 1, 0, 0),
    "jit-grad": (0, 0, 0, 2, 1, 0, 1),
    "resized-grad": (0, 0, 0, 1, 0, 0, 0),
}
ROTA = [
    (kind, path)
    for kind, shares in SHARES.items()
    for path, share in zip(COLUMNS, shares, strict=True)
    for _ in range(share)
]
random.Random(0).shuffle(ROTA)


def failure(text, kind, path):
    try:
        kinds.judge(text, kind, path)
    except Exception as error:
        return error
    return None


def report(text, kind, path, error, seconds):
    """Print a failing program, as short as it can be made in the time."""
    deadline = time.monotonic() + seconds

    def fails(shorter):
        return time.monotonic() < deadline and type(failure(shorter, kind, path)) is type(error)

    text = [text, *shrinking.shrink(text, fails)][-1]
    print(text, flush=True)
    traceback.print_exception(failure(text, kind, path) or error, limit=-6)


def last_seed(log):
    lines = log.read_text().split("\n") if log and log.exists() else []
    return max((int(line.split()[0]) for line in lines if line), default=-1)


def fuzz(first, count, only=None, seconds=float("inf"), log=None, shrink=SHRINKING_SECONDS):
    faulthandler.enable()
    warnings.simplefilter("error")
    nd.config(cache_dir=os.environ.get("NDFUSE_CACHE_DIR", ROOT / ".pytest_cache" / "ndfuse"))
    deadline, tally, failures = time.monotonic() + seconds, collections.Counter(), 0
    with open(log or os.devnull, "a") as record, contextlib.suppress(KeyboardInterrupt):
        for seed in range(max(first, last_seed(log) + 1), first + count):
            if time.monotonic() > deadline:
                break
            kind, path = only.split("/") if only else ROTA[seed % len(ROTA)]
            # A crash leaves this line with no verdict.
            print(f"\n{seed} {kind}/{path}", end="", file=record, flush=True)
            text = kinds.program(seed, kind, path)
            error = failure(text, kind, path)
            print(" FAILED" if error else " agrees", end="", file=record, flush=True)
            tally[kind] += 1
            if error:
                failures += 1
                print(f"== Seed {seed} fails as {kind}/{path}:")
                report(text, kind, path, error, shrink)
    print(f"{tally.total()} programs, of which {failures} failed: {dict(tally)}")
    return failures > 0


def scale(options):
    files = sorted(ROOT.glob("tests/soak_*.py"))
    return subprocess.call([sys.executable, "-m", "pytest", *files, *options], cwd=ROOT)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("scale")
    search = commands.add_parser("fuzz", argument_default=argparse.SUPPRESS)
    search.add_argument("first", type=int)
    search.add_argument("count", type=int)
    pairs = [f"{kind}/{path}" for kind in SHARES for path in COLUMNS]
    search.add_argument("--only", choices=pairs, metavar="KIND/PATH", help="such as resized/auto")
    search.add_argument("--seconds", type=float, help="start no program after this long")
    search.add_argument("--log", type=Path, help="list each verdict here, and resume from it")
    search.add_argument("--shrink", type=float, metavar="SECONDS", help="for each failure")
    if sys.argv[1:2] == ["scale"]:
        return scale(sys.argv[2:])
    options = vars(parser.parse_args())
    if options.pop("command"):
        return fuzz(**options)
    return scale([]) | fuzz(0, PROGRAMS)


if __name__ == "__main__":
    sys.exit(main())
