"""What the ranks run for test_mpi.py: `python mpi_programs.py NAME [ARGUMENT]`."""

import os
import signal
import sys
import threading
from unittest.mock import Mock

import numpy as np
import pytest

import ndfuse as nd
from ndfuse.distributed import KVStore, RankError, _ranks


def of_rank(rank, shape, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    return np.asarray(np.random.default_rng(rank).integers(0, 20, shape)).astype(dtype)


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def values(store):
    rank, ranks = store.rank, range(store.num_workers)
    layouts = [(shape, "f4") for shape in ((), (0, 3), (5, 3), (1201, 1003))]
    layouts += [((7,), dtype) for dtype in ("f8", "i1", "u8", "c16", "f2", nd.bfloat16)]
    keys = list(range(len(layouts)))
    store.init(keys, [of_rank(rank, *layout) for layout in layouts])
    for found, layout in zip(store.pull(keys), layouts, strict=True):
        same(found, of_rank(0, *layout))
    for mode in "eager", "auto", "compiled":
        with nd.config(mode=mode):
            mine = [nd.asarray(of_rank(rank, *layout).T.copy()).T for layout in layouts]
            step = -1 if rank % 2 else 1
            store.pushpull(keys[::step], mine[::step])
            for x, key, layout in zip(mine, keys, layouts, strict=True):
                expected = np.asarray(sum(of_rank(n, *layout) for n in ranks)).astype(layout[1])
                same(x, expected)
                x[...] = 0
                same(store.pull(key), expected)


def collectives(store):
    """Check each collective on data of several pieces, with integers that wrap round."""
    ranks, rank, everyone = store._ranks, store.rank, range(store.num_workers)

    def data(rank, size, dtype):
        return (np.arange(size) * 37 + rank * 101).astype(dtype)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_ranks, "_PIECE_BYTES", 1024)
        for dtype in "bBhHiIqQfdFD":
            ranks.add(data(rank, 3001, dtype), total := np.empty(3001, dtype))
            same(total, sum(data(n, 3001, dtype) for n in everyone))
            ranks.broadcast(mine := data(rank, 3001, dtype))
            same(mine, data(0, 3001, dtype))
        patch.setattr(ranks, "_communicator", watched := Mock(wraps=ranks._communicator))
        for sizes in (0, 0, 0), (0, 700, 1), (128, 128, 128), (1000, 0, 333):
            expected = np.concatenate([data(n, sizes[n], "d") for n in everyone])
            same(ranks.gather(data(rank, sizes[rank], "d")), expected)
        assert max(call.args[1][0].nbytes for call in watched.Iallgatherv.call_args_list) == 1024


def past_two_gibibytes():
    """Check each collective, on two ranks, where a count or an offset would not fit in 32 bits."""
    store = KVStore("dist_sync")
    ranks, size = store._ranks, (1 << 31) + 5
    # Pages that are never written take no memory, so each rank holds one large array at a time.
    mine = np.zeros(size, np.uint8)
    mine[[0, -1]] = store.rank + 1
    joined = ranks.gather(mine[:7] if store.rank else mine)
    assert (joined.size, np.count_nonzero(joined)) == (size + 7, 3)
    assert joined[[0, size - 1, size]].tolist() == [1, 1, 2]
    ranks.add(mine, total := joined[:size])
    assert (np.count_nonzero(total), total[0], total[-1]) == (2, 3, 3)
    total += store.rank
    ranks.broadcast(total)
    assert (np.count_nonzero(total), total[0], total[-1]) == (2, 3, 3)
    print(f"rank {store.rank} passed", flush=True)


def bucketing(store):
    keys, messages = [f"small {n}" for n in range(200)], []
    store.init(keys, [nd.zeros(10)] * 200)
    add = store._ranks.add
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store._ranks, "add", lambda *buffers: messages.append(add(*buffers)))
        store.push(keys, [nd.full(10, n * 1.0) for n in range(200)])
    assert len(messages) == 1
    assert [x.item(9) for x in store.pull(keys)] == [n * store.num_workers for n in range(200)]


def rows(store):
    rank, shape = store.rank, (50, 2)
    store.init("table", nd.sparse.row_sparse([[rank + 1.0] * 2], [10 + rank], shape))
    expected = np.zeros(shape)
    expected[10] = 1
    same(store.pull("table"), expected)
    store.set_optimizer(nd.optim.SGD, lr=0.5)
    store.push("table", nd.sparse.row_sparse(nd.ones((rank, 2)), nd.arange(rank), shape))
    for other in range(store.num_workers):
        expected[:other] -= 0.5
    same(store.pull("table"), expected)
    same(store.row_sparse_pull("table", row_ids=[rank]).data, expected[[rank]])


def disagreements(store, folder):
    is_odd, other_store = store.rank == 1, KVStore("dist_sync")
    ones = nd.ones(2)
    for each in store, other_store:
        each.init(["a", "b"], [nd.zeros(2), nd.zeros(2)])
    for call, message in (
        (lambda: store.init("c", nd.ones(2 + is_odd)), r"disagree: .*'c' as float64 \(3,\)"),
        (lambda: store.init("c", nd.ones(2, "f4" if is_odd else "f8")), "'c' as float32"),
        (lambda: store.push("ab"[is_odd], ones), "rank 1 has key 'b'"),
        (lambda: store.push(["a", "b"][: 1 + is_odd], [ones] * (1 + is_odd)), "rank 1 has key 'b'"),
        (lambda: store.barrier() if is_odd else store.push("a", ones), "rank 1 called barrier"),
        (lambda: (other_store if is_odd else store).push("a", ones), "uses store number"),
        (lambda: store.set_optimizer(nd.optim.SGD, lr=1 + is_odd), "learning rate 2"),
    ):
        with pytest.raises(RankError, match=message):
            call()
    with pytest.raises(ValueError if is_odd else RankError, match=r"needs shape \(2,\) for key"):
        store.push("a", nd.ones(2 + is_odd))
    with pytest.raises(RankError if store.rank else FileNotFoundError, match="No such file"):
        store.load_checkpoint(os.path.join(folder, "missing.npz"))
    assert store.pull("a").tolist() == [0, 0]
    assert store.pushpull("a", ones).tolist() == [store.num_workers] * 2


def everything(folder):
    cores = nd.config().threads
    store = KVStore("dist_sync")
    assert nd.config().threads <= max(1, len(os.sched_getaffinity(0)) // store.num_workers) <= cores
    values(store)
    collectives(store)
    bucketing(store)
    rows(KVStore("dist_sync"))
    disagreements(store, folder)
    store.barrier()
    vendor, _ = store._ranks._mpi.get_vendor()
    print(f"rank {store.rank} of {store.num_workers} passed on {vendor}", flush=True)


def losing_a_rank(how):
    from mpi4py import MPI

    KVStore("dist_sync")
    store = KVStore("dist_sync", timeout=2 if how == "stuck" else 300)
    store.init("w", nd.zeros(2))
    if store.rank == 1:
        match how:
            case "killed":
                MPI.COMM_WORLD.recv(source=0)
                os.kill(os.getpid(), signal.SIGKILL)
            case "raises":
                raise OSError("the disk is full")
            case "stuck":
                threading.Event().wait()
            case "fails midway":
                store._ranks.add = Mock(side_effect=MemoryError)
                store.push("w", nd.ones(2))
        return
    if how == "killed":
        # The launcher ends the job at once, so rank 0 has to be waiting by then.
        threading.Timer(0.5, MPI.COMM_WORLD.send, (None, 1)).start()
    try:
        store.push("w", nd.ones(2))
    except RankError:
        with pytest.raises(RankError, match="cannot go on"):
            store.barrier()
        raise
    print("the push returned")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
