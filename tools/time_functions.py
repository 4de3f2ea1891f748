"""Time every public function alone against NumPy and, if it is installed, PyTorch: worst first.

    python tools/time_functions.py --sizes large --part 1/4 --json large1.json

Each is timed as a function, as a method, through `np.*` and under `nd.jit`, on contiguous and on
strided input. A time is the best of a few milliseconds of calls, so this finds gaps, and
`ndfuse bench` measures them. Results are not checked here. A new public function is timed too: its
arguments come from `tests/public_calls.py`.
"""

import argparse
import json
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

import ndfuse as nd
from ndfuse._bench import libraries

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import public_calls

SIDES = {"small": 4, "large": 1001}
SECONDS = 0.002
INSTANT, INSTANT_SECONDS = "large, where a peer takes under 10 us", 10e-6
WAYS = ("function", "method", "np.*", "jit")

# PyTorch's function of this name gives a view, or does other work with these arguments.
UNLIKE_IN_TORCH = "array_split conj equal flatten meshgrid pad positive put repeat split take tile"

NEWER_NUMPY = SimpleNamespace(
    random=np.random.default_rng(0), sliding_window_view=np.lib.stride_tricks.sliding_window_view
)


def seconds(function: Any, args: Any, finish: Callable[..., object]) -> float | None:
    """Return the best time of a call, or None if the library cannot make it."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            finish(function(*args))
        return (time.perf_counter() - start) / count

    try:
        timed(1)
    except Exception:
        return None
    once = min(timed(1), timed(1))  # The second call may be the one that compiles.
    if once > SECONDS:
        return once
    count = int(SECONDS / 4 / once) + 1
    return min(timed(count) for _ in range(4))


def evaluate(result: Any) -> None:
    if type(result) is nd.NDArray:
        nd.evaluate(result)
    elif isinstance(result, tuple | list):
        nd.evaluate(*result)


def own_ways(name: str, function: Any, args: Any) -> dict[str, tuple[Any, Any]]:
    places = [n for n, x in enumerate(args) if isinstance(x, nd.NDArray | list)]

    def traced(*given: Any) -> Any:
        return function(*(dict(enumerate(args)) | dict(zip(places, given, strict=True))).values())

    ways = {"function": (function, args)}
    if places:
        ways["np.*"] = (public_calls.find(name, np), args)
        ways["method"] = (public_calls.find(name, nd.NDArray), args)
        ways["jit"] = (nd.jit(traced), [args[n] for n in places])
    return ways


def race(
    size: str, layout: str, functions: list[Any], ways: list[str], rounds: int
) -> Iterator[dict[str, Any]]:
    def scope(xp: Any, load: Any) -> dict[str, Any]:
        return public_calls.arrays(SIDES[size], layout == "strided", load) | {
            "xp": xp,
            "side": SIDES[size],
        }

    own, peers = (
        scope(nd, nd.asarray),
        {"numpy": ((NEWER_NUMPY, np, special), scope(np, np.asarray))},
    )
    if find_spec("torch"):
        torch = libraries.torch_eager().xp
        # Its default driver finds no singular values, and NumPy's `lstsq` returns them.
        alike = SimpleNamespace(
            linalg=SimpleNamespace(lstsq=partial(torch.linalg.lstsq, driver="gelsd"))
        )
        peers["torch"] = ((alike, torch), scope(torch, torch.from_numpy))
    rows: dict[str, dict[str, Any]] = {name: {"name": name} for name, _ in functions}
    texts = {name: public_calls.arguments(name, f) for name, f in functions}

    def note(name: str, column: str, found: float | None) -> None:
        rows[name][column] = min(filter(None, (found, rows[name].get(column))), default=None)

    # One library at a time, since each one's idle threads spin for a while. So do those of BLAS,
    # and each round takes the functions in another order, so that none always follows it.
    for turn in range(rounds):
        order = random.Random(turn).sample(functions, len(functions))
        for name, function in order:
            for way, call in own_ways(name, function, eval(texts[name], own)).items():
                if way in ways:
                    note(name, way, seconds(*call, evaluate))
        for peer, (modules, names) in peers.items():
            for name, _ in order:
                if peer == "numpy" or name not in UNLIKE_IN_TORCH.split():
                    note(
                        name,
                        peer,
                        seconds(public_calls.find(name, *modules), eval(texts[name], names), id),
                    )
    for row in rows.values():
        best = min(filter(None, map(row.get, peers)), default=None)
        ratios = {way: best / row[way] for way in ways if best and row.get(way)}
        yield row | {"size": size, "layout": layout, "best": best, "ratios": ratios}


def show(rows: list[dict[str, Any]], ways: list[str], count: int) -> None:
    def cell(seconds: float | None) -> str:
        return f"{seconds * 1e6:10.1f}" if seconds else f"{'-':>10}"

    def lost(row: dict[str, Any]) -> float:
        """Views cost microseconds at any size: at large sizes they would hide the real gaps."""
        return float(min(row["ratios"].values(), default=np.inf) + 1e6 * (kind(row) == INSTANT))

    def kind(row: dict[str, Any]) -> str:
        is_instant = row["size"] == "large" and (row["best"] or 1) < INSTANT_SECONDS
        return INSTANT if is_instant else str(row["size"])

    columns = ("numpy", "torch", *ways)
    print(f"{'microseconds':38}", *(f"{name:>10}" for name in columns), "  worst")
    for row in sorted(rows, key=lost)[:count]:
        worst = f"{min(row['ratios'].values()):6.2f}x" if row["ratios"] else ""
        title = f"{row['name']} {row['size']} {row['layout']}"
        print(f"{title:38}", *(cell(row.get(name)) for name in columns), worst)
    for size in (*SIDES, INSTANT):
        for way in ways:
            if found := [r["ratios"][way] for r in rows if kind(r) == size and way in r["ratios"]]:
                mean, under = statistics.geometric_mean(found), sum(x < 0.85 for x in found)
                print(f"{size}, {way}: {mean:.2f}x the best; {under} of {len(found)} under 0.85x")
    for way in {"function", "jit"} & {*ways}:
        if failed := {row["name"] for row in rows if row.get(way, 1) is None}:
            print(f"Raised an error ({way}):", *sorted(failed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choose = partial(parser.add_argument, nargs="+")
    choose("--only", default=["*"], metavar="PATTERN")
    for option, choices in {
        "sizes": SIDES,
        "layouts": ("contiguous", "strided"),
        "ways": WAYS,
    }.items():
        choose(f"--{option}", choices=choices, default=list(choices))
    parser.add_argument("--part", default="1/1", help="a slice of the functions, as in 2/4")
    parser.add_argument("--rounds", type=int, default=2, help="how often to time each function")
    parser.add_argument("--worst", type=int, default=40, help="how many rows to print")
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    arguments = parser.parse_args()
    part, parts = map(int, arguments.part.split("/"))
    functions = [
        x for x in public_calls.public() if any(fnmatchcase(x[0], p) for p in arguments.only)
    ]
    warnings.simplefilter("ignore")
    rows = [
        row
        for size in arguments.sizes
        for layout in arguments.layouts
        for row in race(
            size, layout, functions[part - 1 :: parts], arguments.ways, arguments.rounds
        )
    ]
    show(rows, arguments.ways, arguments.worst)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
