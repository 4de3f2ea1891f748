"""Print the bandwidth of memory-bound kernels on a GPU, as a share of a plain copy's.

Bytes count each input read once and each output written once. Arrays are far larger than the GPU's
cache, and launches are queued back to back, so neither the cache nor Python is measured.
"""

import sys
import time

import ndfuse as nd
from ndfuse._backends import cuda

COLUMNS, REPEATS = 1024, 20


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / nd.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


PROGRAMS = {
    "2 * x + 1": lambda x: 2 * x + 1,
    "transpose": lambda x: x.T.copy(),
    "sum": nd.sum,
    "sum of rows": lambda x: x.sum(1),
    "sum of columns": lambda x: x.sum(0),
    "softmax": nd.softmax,
    "layer norm": layer_norm,
}


def seconds(function, *args):
    times = []
    for _ in range(4):
        cuda.synchronize(nd.gpu())
        start = time.perf_counter()
        for _ in range(REPEATS):
            function(*args)
        cuda.synchronize(nd.gpu())
        times.append((time.perf_counter() - start) / REPEATS)
    return sorted(times[1:])[1]


def main(rows=1 << 18):
    with nd.config(default_device=nd.gpu()):
        x = nd.random.default_rng(0).standard_normal((rows, COLUMNS), nd.float32)
    source, target = (cuda.cupy().asarray(x.copy()) for _ in range(2))
    copying = 2 * x.nbytes / seconds(cuda.cupy().copyto, target, source)
    print(f"{'copy':16}{copying / 1e9:8.0f} GB/s")
    for name, program in PROGRAMS.items():
        replayed = nd.jit(program)
        rate = (x.nbytes + replayed(x).nbytes) / seconds(replayed, x)
        print(f"{name:16}{rate / 1e9:8.0f} GB/s {rate / copying:5.0%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
