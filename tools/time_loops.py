"""Time ordinary loops over slices of NDArrays, with no decorator, as multiples of NumPy's time.

    python tools/time_loops.py --only 'window*'

Each library runs a loop three times in a new process, with an empty kernel cache. The figures are
for the first run and for the better of the later ones. Lower is better. The results have to agree.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from fnmatch import fnmatchcase

import numpy as np

LOOPS = {}


def loop(*shapes):
    """Register a loop. It gets the array library, and a random array of each shape."""

    def register(function):
        LOOPS[function.__name__] = function, shapes
        return function

    return register


def spans(count, shortest, longest):
    random = np.random.default_rng(1)
    starts, lengths = random.integers(0, 1000, count), random.integers(shortest, longest, count)
    return zip(starts.tolist(), (starts + lengths).tolist(), strict=True)


@loop(100_000)
def add_to_ranges(xp, v):
    for a, b in spans(10_000, 35_000, 45_000):
        v[a:b] += 1
    return v


@loop(1_000_000)
def fill_ranges(xp, v):
    for a, b in spans(3000, 30_000, 300_000):
        v[a:b] = a
    return v


@loop(100)
def grow_by_concatenate(xp, piece):
    grown = xp.zeros(0)
    for n in range(2500):
        grown = xp.concatenate([grown, piece * n])
    return grown


@loop(200)
def grow_by_vstack(xp, row):
    grown = xp.zeros((0, 200))
    for n in range(1500):
        grown = xp.vstack([grown, row + n])
    return grown


@loop(2_000_000)
def any_with_early_hit(xp, x):
    flags = x > 0.9
    return sum(bool(flags[n:].any()) for n in range(40_000))


@loop(2_000_000)
def next_true(xp, x):
    flags, place = x > 0.99, 0
    for _ in range(18_000):
        place += int(flags[place:].argmax()) + 1
    return place


@loop((1800, 1400))
def covariance_by_rows(xp, data):
    result = xp.zeros((1400, 1400))
    for i in range(1400):
        result[i, i:] = data[:, i] @ data[:, i:]
    return result


@loop(400_000)
def window_sums(xp, x):
    return sum(float(x[a:b].sum()) for a, b in spans(3000, 1000, 300_000))


@loop(400_000)
def window_statistics(xp, x):
    return sum(float(x[a:b].std() + x[a:b].max()) for a, b in spans(600, 1000, 300_000))


@loop((600, 600))
def box_means(xp, image):
    sides = zip(spans(2000, 50, 500), reversed(list(spans(2000, 50, 500))), strict=True)
    return sum(float(image[: b - a, : d - c].mean()) for (a, b), (c, d) in sides)


@loop(60_000)
def autocorrelation(xp, x):
    return [float((x[:-k] * x[k:]).mean()) for k in range(1, 3000)]


@loop(200_000)
def lagged_dots(xp, x):
    return [float(x[:-k] @ x[k:]) for k in range(1, 4000)]


@loop((600, 600))
def elimination(xp, a):
    a += 600 * xp.eye(600)
    for k in range(599):
        a[k + 1 :, k:] -= xp.outer(a[k + 1 :, k] / a[k, k], a[k, k:])
    return a


@loop((1000, 400))
def gram_schmidt(xp, a):
    for k in range(400):
        a[:, k] -= a[:, :k] @ (a[:, :k].T @ a[:, k])
        a[:, k] /= xp.linalg.norm(a[:, k])
    return a


@loop((500, 400))
def householder(xp, a):
    for k in range(400):
        v = a[k:, k].copy()
        v[0] += xp.linalg.norm(v)
        v /= xp.linalg.norm(v)
        a[k:, k:] -= 2 * xp.outer(v, v @ a[k:, k:])
    return xp.triu(a)


@loop()
def sieve(xp):
    is_prime = xp.ones(20_000_000, bool)
    for n in range(2, 4473):
        if is_prime[n]:
            is_prime[n * n :: n] = False
    return is_prime.sum()


@loop()
def knapsack(xp):
    best = xp.zeros(60_000)
    for value, weight in spans(2000, 1, 5000):
        best[weight:] = xp.maximum(best[weight:], best[:-weight] + value)
    return best


@loop(50_000)
def selection_sort(xp, x):
    for n in range(10_000):
        least = n + int(x[n:].argmin())
        x[n], x[least] = x[least], x[n]
    return x


@loop((20_000, 3))
def nearest_later_point(xp, points):
    return [float(((points[n + 1 :] - points[n]) ** 2).sum(1).min()) for n in range(400)]


@loop(50_000)
def binomial_tree(xp, values):
    for _ in range(3000):
        values = 0.49 * values[1:] + 0.5 * values[:-1]
    return values


@loop(100_000)
def shrink_by_mask(xp, x):
    for n in range(600):
        x = x[x > n / 1000]
    return x


@loop(80_000)
def discounted_tails(xp, x):
    return [
        float((x[n:] * xp.exp(-1e-4 * xp.arange(len(x) - n))).sum()) for n in range(0, 9000, 20)
    ]


@loop(500_000, 50_000)
def overlap_add(xp, signal, burst):
    for a, b in spans(4000, 20_000, 50_000):
        signal[100 * a : 99 * a + b] += 0.5 * burst[: b - a]
    return signal


@loop(100_000)
def running_totals(xp, x):
    return [float(x[a:b].cumsum()[-1]) for a, b in spans(600, 30_000, 90_000)]


@loop(100_000)
def shift_buffer(xp, x):
    for a, b in spans(4000, 1, 2000):
        x[: a - b] = x[b - a :]
        x[a - b :] = a
    return x


@loop(200_000)
def count_in_windows(xp, x):
    return [int(xp.count_nonzero(x[a:b] > 0.5)) for a, b in spans(4000, 30_000, 150_000)]


@loop((2000, 2000))
def normalise_rows(xp, a):
    for _ in range(10):
        for row in a:
            row -= row.mean()
            row /= abs(row).max()
    return a


@loop((1024, 1024))
def tiles(xp, image):
    for _ in range(20):
        for i in range(0, 1024, 200):
            for j in range(0, 1024, 200):
                tile = image[i : i + 200, j : j + 200]
                tile[...] = (tile - tile.min()) / (tile.max() - tile.min())
    return image


@loop(3_000_000, 300_000)
def sums_beside_a_busy_thread(xp, large, small):
    """Only the sums are timed. Another thread runs long kernels meanwhile."""
    is_done = threading.Event()

    def work():
        while not is_done.is_set():
            float(
                xp.sin(large[:, None] * small[:40]).sum() if xp is not np else np.sin(large).sum()
            )

    worker = threading.Thread(target=work)
    worker.start()
    time.sleep(0.3)
    start = time.perf_counter()
    totals = [float(small.sum()) for _ in range(2000)]
    seconds = time.perf_counter() - start
    is_done.set()
    worker.join()
    return Timed(seconds, totals)


class Timed(tuple):
    def __new__(cls, *items):
        return super().__new__(cls, items)


def timed(name, xp):
    function, shapes = LOOPS[name]
    random = np.random.default_rng(0)
    arrays = [xp.asarray(random.random(shape)) for shape in shapes]
    start = time.perf_counter()
    result = function(xp, *arrays)
    if type(result) is Timed:
        return result
    result = np.asarray(result)
    return time.perf_counter() - start, result


def work(name, library, reply):
    xp = importlib.import_module(library)
    (first, result), *later = (timed(name, xp) for _ in range(3))
    np.savez(reply, seconds=[first, min(seconds for seconds, _ in later)], result=result)


def measured(name, library):
    """Return the seconds of a first run and of a later one, and the result."""
    with tempfile.TemporaryDirectory() as folder:
        reply = os.path.join(folder, "reply.npz")
        command = [sys.executable, __file__, "--work", name, library, reply]
        subprocess.check_call(command, env=os.environ | {"NDFUSE_CACHE_DIR": folder})
        with np.load(reply) as found:
            return found["seconds"], found["result"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN")
    patterns, ratios = parser.parse_args().only, []
    print(f"{'':28}{'numpy ms':>10}{'later':>11}{'ratio':>11}{'later':>11}")
    for name in (x for x in LOOPS if any(fnmatchcase(x, pattern) for pattern in patterns)):
        (plain, expected), (ours, result) = measured(name, "numpy"), measured(name, "ndfuse")
        np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-9)
        ratios.append(ours / plain)
        cells = [*(f"{x * 1e3:10.0f}" for x in plain), *(f"{x:10.2f}" for x in ratios[-1])]
        print(f"{name:27}", *cells, flush=True)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'geometric mean':49}", *(f"{x:10.2f}" for x in means))


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
