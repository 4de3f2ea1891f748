"""Run a script with `python` and with `ndfuse run`, and compare their times and their output.

    python tools/demo.py SCRIPT [ARGS]

Each time is that of a whole process. The first run under ndfuse starts with an empty kernel cache.
"""

import os
import subprocess
import sys
import tempfile
import time


def timed(command, **environment):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *command], env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        sys.exit(f"`python {' '.join(command)}` failed, with status {done.returncode}")
    return done.stdout, time.perf_counter() - start


def main(program):
    shown = " ".join(program)
    expected, plain = timed(program)
    print(f"{expected}\npython {shown}      {plain:6.2f} s", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        for note in ("first run, which compiles", "second run"):
            output, seconds = timed(["-m", "ndfuse", "run", *program], NDFUSE_CACHE_DIR=cache)
            print(f"ndfuse run {shown}  {seconds:6.2f} s  {plain / seconds:4.1f}x  ({note})")
            if output != expected:
                sys.exit(f"The outputs differ. Under ndfuse it was:\n{output}")
    print("The outputs agree.")


if __name__ == "__main__":
    if sys.argv[1:2] in ([], ["-h"], ["--help"]):
        sys.exit(__doc__)
    main(sys.argv[1:])
