"""Time sparse operations against SciPy, or loading against `np.load`. Ratios above 1 favour ndfuse.

python tools/time_sparse_and_files.py sparse|methods|files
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
    print(f"{name:24}{their_time:9.3f} ms{our_time:9.3f} ms{their_time / our_time:7.2f}x")


def matrix(stored, side=SIDE):
    places = generator.integers(0, side, (2, stored), np.int32)
    values = generator.random(stored, np.float32)
    return scipy.sparse.csr_array((values, tuple(places)), shape=(side, side))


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


# Each is SciPy's spelling, and then ours where that differs.
METHODS = [
    ("a[:, side // 4 :]",),
    ("a[:, ::2]",),
    ("a[:, picks]",),
    ("a[:, 7]",),
    ("a[picks, picks]",),
    ("a[5, 7]",),
    ("a > 0.5",),
    ("a != b",),
    ("a.maximum(b)",),
    ("a.max()",),
    ("a.max(0).toarray()", "a.max(0)"),
    ("a.max(1).toarray()", "a.max(1)"),
    ("a.argmax(0)",),
    ("a.argmax(1)",),
    ("a.count_nonzero(1)",),
    ("a.nonzero()",),
    ("a.diagonal()",),
    ("a.reshape(side // 2, -1).tocsr()", "a.reshape(side // 2, -1)"),
    ("vstack([a, b])", "a.concat(b)"),
    ("hstack([a, b])", "a.concat(b, 1)"),
    ("(a != b).nnz == 0", "a.content_equals(b)"),
]


def methods():
    for side, stored in ((100, 500), (SIDE, STORED)):
        print(f"{side:,} x {side:,}, {stored:,} stored")
        common = {"side": side, "picks": generator.integers(0, side, side // 10)}
        matrices = {"a": matrix(stored, side), "b": matrix(stored, side)}
        theirs = vars(scipy.sparse) | common | matrices
        ours = common | {name: nd.sparse.from_scipy(x) for name, x in matrices.items()}
        for sources in METHODS:
            programs = eval(f"lambda: {sources[0]}", theirs), eval(f"lambda: {sources[-1]}", ours)
            race(sources[-1], *programs, 5 if side == SIDE else 51)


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
    {"sparse": sparse, "methods": methods, "files": files}[sys.argv[1]]()
