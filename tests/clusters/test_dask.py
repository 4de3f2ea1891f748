"""NDArray chunks on Dask's local scheduler, and on real clusters of worker processes."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import servers

import ndfuse as nd
from ndfuse._core.contents import is_pending
from ndfuse.distributed import _npy, from_dask, read_npy, read_zarr, setup_dask, to_dask

da = pytest.importorskip("dask.array", reason="needs the dask extra")
distributed = pytest.importorskip("distributed", reason="needs the dask extra")
dask = pytest.importorskip("dask")

pytestmark = pytest.mark.xdist_group("dask")

DATA = np.random.default_rng(0).normal(3, 2, size=(601, 403))
CHUNKS = (250, 201)
LIMIT = 384 << 20
HANG_SECONDS = 120


@contextmanager
def cluster(folder, **options):
    environment = {"NDFUSE_CACHE_DIR": nd.config().cache_dir, "AWS_EC2_METADATA_DISABLED": "true"}
    with (
        # Dask sets its workers' limits on malloc and threads in this process, and leaves them.
        mock.patch.dict(os.environ),
        dask.config.set(
            {"temporary-directory": str(folder), "distributed.nanny.environ": environment}
        ),
        distributed.LocalCluster(
            host=servers.HOST,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{servers.HOST}:0"},
            silence_logs=logging.CRITICAL,
            **{"n_workers": 2, "threads_per_worker": 1, **options},
        ) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def chunks_of(x):
    return dask.compute(*x.to_delayed().ravel())


def check(x, expected):
    assert {type(chunk) for chunk in chunks_of(x)} == {nd.NDArray}
    found = from_dask(x)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


def pipeline(x):
    return np.tanh((x - x.mean(axis=0)) / x.std(axis=0) + 0.5).sum(axis=0)


PROGRAMS = {
    "arithmetic": lambda x: np.exp(-abs(x)) * x + 1 / (x**2 + 1),
    "numpy operand": lambda x: x - DATA[0],
    "where": lambda x: np.where(x > 3, x, 0),
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.mean(axis=1),
    "variance": lambda x: x.var(axis=0, ddof=1),
    "extremes": lambda x: x.max(axis=0) - x.min(),
    "any": lambda x: (x > 9).any(axis=1),
    "nanmean": lambda x: np.nanmean(np.where(x > 3, x, np.nan), axis=0),
    "cumsum": lambda x: x.cumsum(axis=0),
    "matmul": lambda x: x.T @ x,
    "matvec": lambda x: x @ x[0],
    "tensordot": lambda x: np.tensordot(x, x, axes=(0, 0)),
    "einsum": lambda x: np.einsum("ij,ij->j", x, x),
    "slice": lambda x: x[7:590:3, ::-2],
    "element": lambda x: x[300, 202],
    "rows": lambda x: x[[3, 600, 251, 3]],
    "reshape": lambda x: x.reshape(-1),
    "concatenate": lambda x: np.concatenate([x, 2 * x], axis=1),
    "pipeline": pipeline,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_chunks_stay_ours(name, mode):
    check(PROGRAMS[name](to_dask(DATA, CHUNKS)), PROGRAMS[name](DATA))


def test_rechunk_and_map_blocks(mode):
    x = to_dask(nd.asarray(DATA).T[::-1], (100, 333)).rechunk((403, 150))
    expected = np.exp(DATA.T[::-1])
    check(x.map_blocks(nd.softmax, axis=0), expected / expected.sum(axis=0))


def test_argmax_is_right():
    x = to_dask(DATA, CHUNKS)
    check(x.argmax(axis=0), DATA.argmax(axis=0))
    assert from_dask(x.argmin()).item() == DATA.argmin()


def test_numpy_chunks_are_converted():
    check(to_dask(da.from_array(DATA, CHUNKS)), DATA)
    assert to_dask(da.from_array(DATA, CHUNKS), -1).numblocks == (1, 1)


@pytest.mark.parametrize("data", [np.array(2.5), np.zeros((0, 3)), np.arange(5) > 2])
def test_odd_arrays(data):
    check(to_dask(data), data)


def test_no_write_reaches_the_graph(mode):
    with nd.NDManager() as manager:
        source = manager.create(DATA)
        x = to_dask(source, CHUNKS)
        source[...] = 0
        assert to_dask(source, CHUNKS).name != x.name
    assert to_dask(DATA, CHUNKS).name == x.name
    for _ in range(2):
        check(x.map_blocks(lambda chunk: chunk.addi(1)), DATA + 1)


def test_bad_input():
    with pytest.raises(TypeError, match="from_dask: needs a Dask array, got NDArray"):
        from_dask(nd.ones(3))
    with pytest.raises(TypeError, match="to_dask: needs numbers"):
        to_dask(["a"])
    with pytest.raises(TypeError, match="to_dask: needs a boolean or numeric"):
        to_dask(da.from_array(np.array(["a"])))
    with pytest.raises(TypeError, match="setup_dask: needs a Dask Client, got str"):
        setup_dask("client")
    with pytest.raises(nd.GradientError, match="to_dask"):
        nd.grad(lambda x: from_dask(to_dask(x)).sum())(nd.ones(3))


def test_engines_load_on_first_use_and_name_their_extras():
    program = """
import sys, ndfuse as nd
nd.distributed.KVStore("local")
engines = "dask", "distributed", "pyspark", "mpi4py", "zarr"
assert not sys.modules.keys() & set(engines)
sys.modules.update(dict.fromkeys(engines))
for call in "to_dask(1)", "partition(None, 1)", "KVStore('dist_sync')":
    try:
        eval(call, vars(nd.distributed))
    except ImportError as error:
        print(str(error).split()[-1])
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert said.stdout.split() == ["'ndfuse[dask]'", "'ndfuse[spark]'", "'ndfuse[mpi]'"], (
        said.stderr
    )


def check_fusion():
    def kernels(chunk):
        return nd.full((1, 1), len(nd.explain(chunk).kernels))

    def count(x):
        return from_dask(x.map_blocks(kernels, chunks=(1, 1), meta=x._meta.astype(int))).tolist()

    x = to_dask(DATA[:600, :400], (300, 400)).persist()
    assert count(np.tanh(np.exp(x * 2 + 1) - 3)) == [[1], [1]]
    assert count(np.tanh(np.exp(x * 2 + 1) - 4).persist()) == [[0], [0]]


def test_chains_fuse_within_a_task_and_end_with_it():
    with nd.config(mode="auto"):
        check_fusion()


def test_sizes_count_what_is_kept_alive():
    setup_dask()
    x = nd.asarray(DATA) + 1
    assert dask.sizeof.sizeof(x) == dask.sizeof.sizeof(x[:2]) == DATA.nbytes
    assert not is_pending(x)
    assert dask.sizeof.sizeof(nd.broadcast_to(nd.ones(3), (10**6, 3))) == 24


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">i2", "?", ">c8"])
@pytest.mark.parametrize("chunks", [None, (4, -1, -1), (-1, -1, 5), (5, 3, 4), (1, -1, 6)])
@pytest.mark.parametrize("gap", [0, 1 << 17])
def test_npy_boxes(tmp_path, monkeypatch, order, dtype, chunks, gap):
    monkeypatch.setattr(_npy, "_LOCAL_GAP_BYTES", gap)
    monkeypatch.setattr(_npy, "BLOCK_BYTES", 2000)
    data = np.random.default_rng(1).integers(0, 9, (9, 7, 11)).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", data)
    found = from_dask(read_npy(tmp_path / "x.npy", chunks), scheduler="synchronous")
    assert found.dtype == data.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, data)


def test_npy_default_chunks_are_unbroken(tmp_path):
    np.save(tmp_path / "c.npy", DATA)
    np.save(tmp_path / "f.npy", DATA.T)
    with dask.config.set({"array.chunk-size": 100 * 403 * 8}):
        assert read_npy(tmp_path / "c.npy").chunksize == (100, 403)
        assert read_npy(tmp_path / "f.npy").chunksize == (403, 100)
    for data in np.array(1.5), np.zeros((0, 3)):
        np.save(tmp_path / "odd.npy", data)
        check(read_npy(tmp_path / "odd.npy"), data)


def test_bad_npy_files(tmp_path):
    path = tmp_path / "x.npy"
    with pytest.raises(FileNotFoundError):
        read_npy(path)
    np.save(path, np.array([{}]))
    with pytest.raises(nd.FormatError, match="pickled objects"):
        read_npy(path)
    np.save(path, DATA)
    x = read_npy(path, CHUNKS)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(nd.FormatError, match="truncated"):
        read_npy(path)
    with pytest.raises(nd.FormatError, match="has changed"):
        x.compute()


def test_zarr(tmp_path):
    zarr = pytest.importorskip("zarr", reason="needs the zarr extra")
    zarr.create_array(tmp_path / "group", name="x", data=DATA, chunks=CHUNKS)
    x = read_zarr(tmp_path / "group", component="x")
    assert x.chunksize == CHUNKS
    check(x, DATA)
    (2 * x).to_zarr(tmp_path / "doubled")
    check(read_zarr(tmp_path / "doubled", (77, -1)), 2 * DATA)
    with pytest.raises(FileNotFoundError):
        read_zarr(tmp_path / "missing")
    assert not (tmp_path / "missing").exists()


def round_trips():
    """Run on a worker, with the functions that its transfers and its spilling call."""
    from distributed.protocol import deserialize, serialize

    data = np.random.default_rng(0).normal(size=(301, 203))
    for x in (nd.asarray(data) * 2, nd.asarray(data).T, nd.asarray(data, nd.bfloat16)):
        x.name = "x"
        header, (frame,) = serialize(x, on_error="raise")
        assert np.shares_memory(frame, x.numpy())
        arrived = bytearray(frame)
        y = deserialize(header, [arrived])
        assert np.shares_memory(np.frombuffer(arrived, np.uint8), y.numpy())
        assert (y.name, y.dtype, y.strides) == ("x", x.dtype, x.strides)
        assert y.tobytes() == x.tobytes()
        assert not np.shares_memory(deserialize(header, [frame]).numpy(), x.numpy())
        y += 1
        assert y.tobytes() == (x + 1).tobytes()
    for x in (nd.asarray(data)[::2, ::-3], nd.ones((0, 2)), nd.ones(3).sum()):
        y = deserialize(*serialize(x, on_error="raise"))
        assert (y.shape, y.tolist()) == (x.shape, x.tolist())
    return True


def check_spilling(client):
    rows, row = 8192, np.random.default_rng(2).uniform(1, 2, 512).astype("f4")
    count = 4 * LIMIT // (rows * row.nbytes)
    scales = to_dask(da.arange(count * rows, chunks=rows)[:, None] // rows + 1).astype("f4")
    x = scales * to_dask(row)
    assert x.nbytes == 4 * LIMIT
    workers = client.run(lambda dask_worker: dask_worker.id)
    # Workers that are out of memory pause for ever.
    found = client.compute(pipeline(x)).result(timeout=HANG_SECONDS)
    expected = rows * pipeline(np.arange(1.0, count + 1)[:, None] * row)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert client.run(lambda dask_worker: dask_worker.id) == workers
    spilled = client.run(
        lambda dask_worker: dask_worker.data.cumulative_metrics["disk-write", "bytes"]
    )
    assert sum(spilled.values()) > 2 * LIMIT


class TestCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        # Made before there is a client to set up.
        early = to_dask(DATA, CHUNKS)
        with cluster(tmp_path_factory.mktemp("dask"), memory_limit="2GB") as client:
            result = pipeline(early).compute()
            cls.early = result, client.run(lambda: nd.config().threads)
            setup_dask(client)
            yield client

    def test_arrays_that_are_older_than_the_client(self, client):
        result, threads = self.early
        np.testing.assert_allclose(result, pipeline(DATA))
        assert set(threads.values()) == {1}

    @pytest.mark.parametrize("name", ["pipeline", "matmul", "slice", "element", "reshape"])
    def test_chunks_stay_ours(self, client, name):
        x = to_dask(DATA, CHUNKS).rechunk((200, 403))
        check(PROGRAMS[name](x), PROGRAMS[name](DATA))

    def test_chains_fuse_within_a_task_and_end_with_it(self, client):
        check_fusion()

    def test_chunks_travel_without_copies(self, client):
        assert all(client.run(round_trips).values())

    def test_the_scheduler_knows_the_sizes(self, client):
        x = (to_dask(DATA, CHUNKS) + 1).persist()
        distributed.wait(x)
        keys = [future.key for future in distributed.futures_of(x)]
        assert sum(client.nbytes(keys, summary=False).values()) == DATA.nbytes

    @pytest.fixture(scope="class")
    @classmethod
    def s3(cls, tmp_path_factory):
        with servers.s3(tmp_path_factory.mktemp("s3")) as found:
            yield found

    def test_npy_on_s3(self, client, s3):
        root, options = s3
        nd.save(f"{root}/x.npy", DATA, storage_options=options)
        check(read_npy(f"{root}/x.npy", CHUNKS, storage_options=options), DATA)

    def test_data_four_times_the_memory_limit(self, tmp_path):
        # A worker of its own, which has spent none of its memory on other tests' imports.
        with cluster(tmp_path, n_workers=1, memory_limit=LIMIT) as client:
            check_spilling(client)

    def test_a_paused_worker_gives_up_its_idle_buffers(self, client):
        async def idle_bytes_once_paused(dask_worker):
            nd.evaluate(nd.ones(1 << 20) + 1)
            before, dask_worker.status = nd.pool_bytes(), distributed.Status.paused
            dask_worker.plugins["ndfuse"]._watch.callback()
            dask_worker.status = distributed.Status.running
            return before > 0, nd.pool_bytes()

        assert set(client.run(idle_bytes_once_paused).values()) == {(True, 0)}

    # This comes late, since the server holds up a second write for its first 15 seconds.
    def test_zarr_on_s3(self, client, s3):
        zarr = pytest.importorskip("zarr", reason="needs the zarr extra")
        root, options = s3
        zarr.create_array(f"{root}/x.zarr", data=DATA, chunks=CHUNKS, storage_options=options)
        check(read_zarr(f"{root}/x.zarr", storage_options=options), DATA)

    def test_a_killed_worker_changes_nothing(self, client, tmp_path):
        marker = tmp_path / "killed"

        def fatal_once(chunk, block_id=None):
            if block_id == (4, 1) and not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return chunk

        x = to_dask(DATA, (100, 201))
        expected = from_dask(pipeline(x - x.mean()))
        centred = (x - x.mean()).map_blocks(fatal_once, meta=x._meta)
        assert from_dask(pipeline(centred)).tobytes() == expected.tobytes()
        client.wait_for_workers(2, timeout=60)
        assert int(marker.read_text()) not in client.run(os.getpid).values()
        # The new worker has run none of our tasks, and has still been set up.
        assert set(client.run(lambda: nd.config().threads).values()) == {1}
        assert all(client.run(round_trips).values())


def test_workers_in_this_process_leave_its_settings_as_they_were(tmp_path):
    from ndfuse._basics import tuning

    before = tuning.POOL_BYTES
    with nd.config(threads=8):
        with cluster(tmp_path, processes=False, protocol="tcp://", memory_limit="4GB"):
            check(pipeline(to_dask(DATA, CHUNKS)), pipeline(DATA))
            assert nd.config().threads == 2
        assert (nd.config().threads, tuning.POOL_BYTES) == (8, before)
