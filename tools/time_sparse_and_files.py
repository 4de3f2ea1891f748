"""Time sparse operations against SciPy, or loading against `np.load`. Ratios above 1 favour ndfuse.

python tools/time_sparse_and_files.py sparse|files
"""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import ndfuse as nd
from ndfuse._memory import pool

SIDE, STORED, WIDTH = 50_000, 1_000_000, 64
FILE_ELEMENTS = 50_000_000
generator = np.random.default_rng(0)


def seconds(program):
    start = time.perf_counter()
    result = program()
    if isinstance(result, nd.sparse.SparseArray):
        nd.evaluate(*result._stored.arrays)
    elif isinstance(result, nd.NDArray):
        nd.evaluate(result)
    return time.perf_counter() - start


def race(name, theirs, ours, rounds, before=lambda: None):
    """The two take turns, and each is timed on the second of two calls."""
    times = {theirs: [], ours: []}
    for program in [theirs, ours] * rounds:
        program()
        before()
        times[program].append(seconds(program))
    their_time, our_time = (1e3 * statistics.median(found) for found in times.values())
    print(f"{name:24}{their_time:8.2f} ms{our_time:8.2f} ms{their_time / our_time:7.2f}x")


def matrix(stored):
    places = generator.integers(0, SIDE, (2, stored), np.int32)
    values = generator.random(stored, np.float32)
    return scipy.sparse.csr_array((values, tuple(places)), shape=(SIDE, SIDE))


def sparse():
    dense = generator.random((SIDE, WIDTH), np.float32)
    picture = (generator.random((2000, 2000)) < 0.02).astype(np.float32)
    theirs = {
        "a": matrix(STORED),
        "b": matrix(STORED),
        "thin": matrix(STORED // 7),
        "coo": matrix(STORED).tocoo(),
        "small": scipy.sparse.csr_array(picture),
        "dense": dense,
        "wide": dense.T.copy(),
        "vector": dense[:, 0].copy(),
        "rows": generator.integers(0, SIDE, 5000),
        "picture": picture,
    }
    ours = {
        name: nd.sparse.from_scipy(x) if scipy.sparse.issparse(x) else nd.asarray(x)
        for name, x in theirs.items()
    }
    theirs |= {"to_sparse": scipy.sparse.csr_array, "to_dense": scipy.sparse.csr_array.toarray}
    ours |= {"to_sparse": nd.sparse.to_sparse, "to_dense": nd.sparse.to_dense}
    products = ["a @ dense", "coo @ dense", "a @ vector", "a.T @ dense", "wide @ a", "thin @ a"]
    others = ["a + b", "a * b", "a * 2", "a * vector", "a.sum(0)", "a.sum(1)", "a[rows]"]
    for source in [*products, *others, "to_sparse(picture)", "to_dense(small)"]:
        race(source, eval(f"lambda: {source}", theirs), eval(f"lambda: {source}", ours), 9)


def files():
    data = generator.random(FILE_ELEMENTS, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("npy", "safetensors", "params", "ndarray", "bin", "npz"):
            path = Path(folder, f"x.{suffix}")
            nd.save(path, data)
            theirs = partial(np.load, path.with_suffix(".npy"))
            if suffix == "npz":
                theirs = lambda path=path: np.load(path)["arr_0"]  # noqa: E731
            # An empty pool makes ndfuse pay for fresh pages, as NumPy does.
            race(path.suffix, theirs, partial(nd.load, path), 7, pool.trim)


if __name__ == "__main__":
    {"sparse": sparse, "files": files}[sys.argv[1]]()
