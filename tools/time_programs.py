"""Time whole programs under `python` and under `ndfuse run`, and compare what they print.

    python tools/time_programs.py FOLDER --set tuned --repeat 3

FOLDER has a directory for each program, and `programs.toml` with a table for each:

    [[program]]
    name = "heat"               # its directory, which is also where it runs
    script = "main.py"
    args = ["--steps", "500"]   # optional, like all that follows
    ignore = "^Took"            # lines of output where this expression is found are not compared
    held_out = true             # set aside while the compiler is tuned

`field`, `source` (repository, path and commit) and `edits` say what a program is, where it came
from and what was changed in it. They are for the reader.

Programs run under this interpreter, with no input and with Matplotlib's Agg backend. Each round
runs plain Python, ndfuse with an empty kernel cache, and ndfuse with a filled one; the best time of
each counts. Standard output is "identical", "close" if it differs only in spacing and in numbers
within a relative 1e-6, or "different". A program fails, and is left out of the means, if any run
has different output or another exit status. Python may cache bytecode, so after a module has
changed, one round is too few.
"""

import argparse
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

Table = dict[str, Any]

CACHES = ("empty", "filled")
VERDICTS = ("identical", "close", "different")
TOLERANCE = 1e-6
# Without cached bytecode, importing Matplotlib alone adds about a second to every run.
SETTINGS = {"MPLBACKEND": "Agg", "PYTHONDONTWRITEBYTECODE": ""}
NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


class Run(NamedTuple):
    seconds: float
    status: int
    output: str
    errors: str


def run(folder: Path, program: Table, launcher: list[str], cache: Path, timeout: float) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *launcher, program["script"], *program.get("args", ())],
        cwd=folder / program["name"],
        env=os.environ | SETTINGS | {"NDFUSE_CACHE_DIR": str(cache)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="backslashreplace",
        process_group=0,
    ) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)  # A pool's workers too.
            raise
    seconds = time.perf_counter() - start
    if ignore := program.get("ignore"):
        output = "\n".join(line for line in output.splitlines() if not re.search(ignore, line))
    return Run(seconds, process.returncode, output, errors)


def compare(expected: str, actual: str) -> str:
    if expected == actual:
        return "identical"
    # Text and numbers alternate. NumPy pads and wraps an array to suit its digits.
    ours, theirs = NUMBER.split(actual), NUMBER.split(expected)
    if [text.split() for text in ours[::2]] != [text.split() for text in theirs[::2]]:
        return "different"
    pairs = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=True)
    return "close" if all(math.isclose(*pair, rel_tol=TOLERANCE) for pair in pairs) else "different"


def measure(options: argparse.Namespace, program: Table) -> Table:
    """Return the best times and the worst verdict, with an error if the program failed."""
    ndfuse = ["-m", "ndfuse", "run", *["--exact"] * options.exact]
    runs: dict[str, list[Run]] = {way: [] for way in ("python", *CACHES)}
    with tempfile.TemporaryDirectory() as caches:
        for number in range(options.repeat):
            for way, done in runs.items():
                # The first round's empty cache is from then on the filled one.
                cache = Path(caches, str(number if way == "empty" else 0))
                launcher = [] if way == "python" else ndfuse
                try:
                    done.append(run(options.folder, program, launcher, cache, options.timeout))
                except subprocess.TimeoutExpired:
                    return {"error": f"{way}: timed out"}
    expected = runs["python"][0]
    row: Table = {way: min(one.seconds for one in done) for way, done in runs.items()}
    verdicts = []
    for way, done in runs.items():
        for one in done:
            verdicts.append(compare(expected.output, one.output))
            if one.status != expected.status:
                reason = one.errors.strip().rpartition("\n")[2]
                row.setdefault("error", f"{way}: exit {one.status}, not {expected.status} {reason}")
            elif way == "python" and verdicts[-1] != "identical":
                row.setdefault("error", "python: the output varies between runs")
            elif verdicts[-1] == "different":
                row.setdefault("error", f"{way}: other output")
    return row | {"status": expected.status, "output": max(verdicts, key=VERDICTS.index)}


def speed(row: Table, cache: str) -> float:
    return float(row["python"] / row[cache])


def print_row(row: Table) -> None:
    line = f"{row['name']:22}{row['set']:9}"
    if "python" in row:
        line += f"{row['python']:7.2f}s"
        line += "".join(f"{row[cache]:8.2f}s{speed(row, cache):7.2f}x" for cache in CACHES)
        line += f"  {row['output']}" + f" (exit {row['status']})" * bool(row["status"])
    print(line + (f"  FAILED {row['error']}" if "error" in row else ""), flush=True)


def print_summary(rows: list[Table]) -> None:
    valid = [row for row in rows if "error" not in row]
    print("\nGeometric means of speed over plain Python")
    for label in ("tuned", "held-out", "all"):
        if chosen := [row for row in valid if label in (row["set"], "all")]:
            means = {c: statistics.geometric_mean(speed(r, c) for r in chosen) for c in CACHES}
            figures = ", ".join(f"{cache} cache {mean:.2f}x" for cache, mean in means.items())
            print(f"  {label:9}{figures}, on {len(chosen)}")
    for cache in CACHES:
        speeds = sorted((speed(row, cache), row["name"]) for row in valid)
        losses = ", ".join(f"{name} {figure:.2f}x" for figure, name in speeds if figure < 1)
        print(f"Slower, {cache} cache: {losses or 'none'}")
    print("Failed:", ", ".join(row["name"] for row in rows if "error" in row) or "none")


def main() -> bool:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--set", choices=("tuned", "held-out", "all"), default="all")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="rounds (default 3)")
    parser.add_argument("--exact", action="store_true", help="pass --exact to ndfuse run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for a run")
    options = parser.parse_args()

    manifest = options.folder / "programs.toml"
    if not manifest.is_file():
        parser.error(f"{options.folder} has no programs.toml")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    programs = {table["name"]: table for table in tomllib.loads(manifest.read_text())["program"]}
    sets = {name: "held-out" if programs[name].get("held_out") else "tuned" for name in programs}
    names = [name for name in programs if options.set in (sets[name], "all")]
    if unknown := set(options.only or ()) - set(names):
        parser.error(f"no such program in set '{options.set}': {', '.join(sorted(unknown))}")
    print(f"{'program':22}{'set':9}{'python':>8}{'empty cache':>17}{'filled cache':>17}  output")
    rows = []
    for name in options.only or names:
        rows.append({"name": name, "set": sets[name]} | measure(options, programs[name]))
        print_row(rows[-1])
        if options.json:
            options.json.write_text(json.dumps({"exact": options.exact, "rows": rows}, indent=1))
    print_summary(rows)
    return any("error" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
