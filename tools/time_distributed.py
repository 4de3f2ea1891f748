"""Measure the figures in docs/distributed.md, with every process on this machine.

Usage: python tools/time_distributed.py dask
       python tools/time_distributed.py spill
       UCX_TLS=self,sm mpiexec.gforker -n 2 python tools/time_distributed.py kvstore

Rivals take turns, after one run each to warm up, and the median time is given.
"""

import logging
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import ndfuse as nd

COLUMNS = 1024
CHUNK_ROWS = 8192


def race(rivals, rounds, before=lambda: None, slowest=lambda seconds: seconds):
    times = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, run in rivals.items():
            before()
            start = time.perf_counter()
            run()
            times[name].append(slowest(time.perf_counter() - start))
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def show(title, times):
    print(title)
    baseline = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"  {name:<44}{seconds * 1e3:9.3f} ms {seconds / baseline:6.2f}x the time")


@contextmanager
def cluster(**options):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            **options,
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def pipeline(x):
    """Standardise the columns, transform each element, and reduce. It is plain Dask code."""
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return np.log1p(np.exp(-abs(1.5 * z + 0.25))).mean(axis=0)


def written(folder, chunks):
    path = Path(folder) / "x.npy"
    file = np.lib.format.open_memmap(path, "w+", np.float32, (chunks * CHUNK_ROWS, COLUMNS))
    block = np.random.default_rng(0).standard_normal((CHUNK_ROWS, COLUMNS), np.float32)
    for number in range(chunks):
        file[number * CHUNK_ROWS : (number + 1) * CHUNK_ROWS] = block + np.float32(number / chunks)
    file.flush()
    return path


def time_dask():
    from distributed import wait

    with tempfile.TemporaryDirectory() as folder, cluster():
        ours = nd.distributed.read_npy(written(folder, 32), (CHUNK_ROWS, COLUMNS)).persist()
        theirs = ours.map_blocks(np.array, meta=np.empty((0, 0), np.float32)).persist()
        wait([ours, theirs])
        found = {}
        rivals = {
            "NumPy chunks": lambda: found.update(theirs=pipeline(theirs).compute()),
            "NDArray chunks": lambda: found.update(ours=pipeline(ours).compute()),
        }
        show(f"{ours.nbytes >> 20} MiB in the workers' memory", race(rivals, 5))
        assert type(found["theirs"]) is np.ndarray and type(found["ours"]) is nd.NDArray
        np.testing.assert_allclose(found["ours"], found["theirs"], rtol=1e-4)


def time_spill():
    limit = 512 << 20
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(memory_limit=limit, local_directory=folder) as client,
    ):
        x = nd.distributed.read_npy(written(folder, 128), (CHUNK_ROWS, COLUMNS))
        workers = client.run(lambda dask_worker: dask_worker.id)
        start = time.perf_counter()
        result = nd.distributed.from_dask(pipeline(x))
        seconds = time.perf_counter() - start
        spilled = client.run(
            lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "bytes"]
        )
        assert workers == client.run(lambda dask_worker: dask_worker.id), "a worker was restarted"
        print(f"{x.nbytes >> 20} MiB on 2 workers of {limit >> 20} MiB each: {seconds:.1f} s")
        print(f"{sum(spilled.values()) / 2**20:.0f} MiB spilled, result {result.mean():.6f}")


def time_kvstore():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    store = nd.distributed.KVStore("dist_sync")

    def report(title, rivals, rounds):
        times = race(rivals, rounds, world.Barrier, lambda t: world.allreduce(t, MPI.MAX))
        if store.rank == 0:
            show(f"{title}, {store.num_workers} ranks", times)

    sent = np.random.default_rng(store.rank).random(16 << 20, np.float32)
    received = np.empty_like(sent)
    x, out = nd.asarray(sent), nd.asarray(sent)
    store.init("large", x)

    def push_and_pull(target):
        store.push("large", x)
        nd.evaluate(store.pull("large", out=target))

    # NumPy can see this one, so its memory cannot be swapped and has to be written.
    pinned = nd.asarray(np.empty_like(sent), copy=False)
    rivals = {
        "bare Allreduce": lambda: world.Allreduce(sent, received),
        "push, then pull": lambda: push_and_pull(out),
        "push, then pull into shared memory": lambda: push_and_pull(pinned),
    }
    report("64 MiB of float32", rivals, 21)
    np.testing.assert_allclose(out, received, rtol=1e-6)

    keys = list(range(100))
    small = [nd.ones(256, nd.float32) for _ in keys]
    store.init(keys, small)
    rivals = {
        "one push for each": lambda: [store.push(key, small[key]) for key in keys],
        "one push for all": lambda: store.push(keys, small),
    }
    report("100 keys of 1 KiB", rivals, 51)


if __name__ == "__main__":
    {"dask": time_dask, "spill": time_spill, "kvstore": time_kvstore}[sys.argv[1]]()
