"""Time everyday lines on 16 elements against NumPy, worst first. All that they cost is Python.

    python tools/time_lines.py

A time is the best of many short rounds, in which the two libraries take turns.
"""

import statistics
import timeit
from typing import Any

import numpy as np

import ndfuse as nd

ROUNDS, CALLS = 15, 500

# `a` and `b` are vectors, `m` is a matrix, `r` is as long as its rows, `s` and `t` are elements.
LINES = {
    "elements": """a[3] | m[1, 2] | a[k] | a[3] = 1.0 | a[3] = s | m[1, 2] = s | a[3] += 1
        | a[3] * a[4] + a[5] | float(s) | s.item()""",
    "scalar maths": """s * t | s + 1.0 | 2 * s | s / t | s**2 | -s | abs(s) | s > t | u = s; u += t
        | xp.cos(0.1) | xp.sqrt(s) | xp.maximum(s, 0)""",
    "creation": """xp.zeros(3) | xp.zeros((3, 3)) | xp.ones(3) | xp.empty(3) | xp.full(3, 2.0)
        | xp.array([1.0, 2.0, 3.0]) | xp.array([s, t]) | xp.arange(5) | xp.linspace(0, 1, 5)
        | xp.eye(3) | xp.zeros_like(a) | a.copy() | a.astype(xp.float32)""",
    "slices": """a[1:] | m[1] | m[:, 1] | m[1:3, 1:3] | m[:, None] | m.T | a.reshape(4, 4)
        | m.ravel() | a[i] | a[mask] | a[2:5] = 0 | m[1] = r | a[1:] = b[:-1] | a[mask] = 0
        | a[i] = r | a[1:] += b[1:]""",
    "arithmetic": """a + b | a * 2 | a**2 | -a | a > 0 | m * r | a += b | xp.exp(a) | np.exp(a)
        | xp.where(mask, a, b) | xp.clip(a, 0, 1)""",
    "reductions": """a.sum() | a.mean() | a.max() | a.argmax() | a.std() | m.sum(axis=0)
        | mask.any() | a.cumsum() | xp.linalg.norm(a) | np.sum(a)""",
    "products": "a @ b | xp.dot(a, b) | m @ m | m @ r | xp.outer(r, r) | xp.linalg.solve(m, r)",
    "joins": "xp.concatenate([a, b]) | xp.stack([a, b]) | xp.vstack([a, b]) | xp.append(a, 1.0)",
    "iteration": "for e in a: pass | for e in m: pass | list(a) | a.tolist() | sum(a) | len(a)",
}


def timer(line: str, xp: Any) -> timeit.Timer:
    rng = np.random.default_rng(0)
    a, b, m, r = (xp.array(rng.random(shape)) for shape in (16, 16, (4, 4), 4))
    i = xp.array([3, 1, 2, 0])
    names = {"xp": xp, "np": np, "a": a, "b": b, "m": m, "r": r, "i": i, "mask": a > 0.5}
    names |= {"s": a[3], "t": a[4], "k": i[2]}
    return timeit.Timer(line, f"{', '.join(names)} = values", globals={"values": names.values()})


def main() -> None:
    lines = {line.strip(): kind for kind, text in LINES.items() for line in text.split("|")}
    timers = {(line, xp): timer(line, xp) for line in lines for xp in (nd, np)}
    rounds = [{key: x.timeit(CALLS) / CALLS for key, x in timers.items()} for _ in range(ROUNDS)]
    best = {key: min(each[key] for each in rounds) for key in timers}
    ratios = {line: best[line, nd] / best[line, np] for line in lines}
    print(f"{'nanoseconds':28}{'ndfuse':>8}{'numpy':>8}")
    for line in sorted(lines, key=ratios.__getitem__, reverse=True):
        print(
            f"{line:28}{best[line, nd] * 1e9:8.0f}{best[line, np] * 1e9:8.0f}{ratios[line]:7.1f}x"
        )
    for kind in (*LINES, "all"):
        found = [ratios[line] for line in lines if kind in (lines[line], "all")]
        mean = statistics.geometric_mean(found)
        print(f"{kind}: {mean:.1f}x NumPy's time, at most {max(found):.1f}x")


if __name__ == "__main__":
    main()
