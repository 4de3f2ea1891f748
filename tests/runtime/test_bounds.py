"""Pending work and the pool stay bounded."""

import gc
import sys
import time
import tracemalloc
import weakref

import fresh
import numpy as np
import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._basics.layout import dense
from ndfuse._graph.value import Value, dependency_order
from ndfuse._memory import Pool, pool


@pytest.fixture(autouse=True)
def _auto():
    with nd.config(mode="auto"):
        yield


def graph_size(x):
    return len(dependency_order([x._storage.value]))


def leased_bytes():
    return sum(lease.block.size for lease in list(pool._leases) if lease() is not None)


def test_a_long_loop_runs_in_flat_memory():
    x, step = nd.zeros(40_000, nd.float32), nd.asarray(np.ones(40_000, np.float32))
    gc.collect()
    before = sum(type(item) is Value for item in gc.get_objects())
    for _ in range(100_000):
        x += step
    assert sum(type(item) is Value for item in gc.get_objects()) - before <= tuning.REVIEW_WEIGHT
    assert len(step._storage.value._readers or ()) <= 3 * tuning.REVIEW_WEIGHT
    assert x.min().item() == x.max().item() == 100_000


@pytest.mark.parametrize("keeps_branches", [False, True])
def test_shared_work_does_not_escape_the_bound(keeps_branches):
    data = np.linspace(0.1, 0.9, 40_000)
    x, branches = nd.asarray(data), []
    for _ in range(300):
        branches += [x + 1] * keeps_branches
        x, data = 3.7 * x * (1 - x), 3.7 * data * (1 - data)
        assert graph_size(x) <= 2 * tuning.REVIEW_WEIGHT
    np.testing.assert_array_equal(x, data)


def test_small_work_after_a_reduction_returns_to_numpy():
    total = nd.ones(100_000).sum()
    for _ in range(1000):
        total = total + 1
    assert not nd.explain(total).kernels
    assert total.item() == 101_000


def test_pending_work_does_not_pin_dropped_inputs():
    batch, before = np.ones(2_000_000), leased_bytes()
    total, sums, peak = nd.zeros(batch.shape), [], 0
    for _ in range(40):
        total += nd.asarray(batch)
        sums.append(nd.asarray(batch).mean())
        peak = max(peak, leased_bytes() - before)
    assert peak <= 4 * tuning.PINNED_BYTES
    assert (total[0].item(), sum(sums).item()) == (40, 40)


@pytest.mark.parametrize(
    "summary",
    [lambda u: u[::5, ::5].copy(), lambda u: u[:30] * 2, lambda u: u.ravel()[nd.arange(40_000)]],
)
def test_snapshots_do_not_pin_what_they_are_of(summary):
    state, kept, before, peak = nd.zeros((1500, 1500)), [], leased_bytes(), 0
    for _ in range(50):
        state = state + 1
        state[0, 0].item()
        kept.append(summary(state))
        peak = max(peak, leased_bytes() - before)
    assert peak <= 3 * tuning.PINNED_BYTES
    assert [(x / kept[0]).max().item() for x in kept] == list(range(1, 51))


def traced_peak(loop, xp):
    """Return the most memory that a loop's arrays took at once, whichever way they got it."""
    gc.collect()
    tracemalloc.start()
    try:
        before, peak = leased_bytes(), 0
        for _ in loop(xp):
            peak = max(peak, leased_bytes() - before + tracemalloc.get_traced_memory()[0])
        return peak
    finally:
        tracemalloc.stop()


SMALL_RESULTS = {
    "product": lambda xp, x: x @ xp.ones((500, 10)),
    "thin product": lambda xp, x: x @ xp.ones(500),
    "comparison": lambda xp, x: x > 0.5,
    "cast": lambda xp, x: x.astype(xp.uint8),
    "reduction": lambda xp, x: (x * x).sum(axis=0),
    "slice": lambda xp, x: x[:, :40] + 1,
    "gather": lambda xp, x: x[xp.arange(80) * 3],
    "scan": lambda xp, x: x[:100].cumsum(axis=0),
    "roll": lambda xp, x: xp.roll(x > 0, 1, axis=0),
    "stack": lambda xp, x: xp.stack([x[:40], x[-40:]]),
    "join": lambda xp, x: xp.concatenate([x[:50] * 2, x[-30:]]),
    "patch": lambda xp, x: (y := xp.zeros((90, 500)), y[1:].__setitem__(..., x[:89]))[0],
    "overwritten": lambda xp, x: (x > 0, x.fill(0), x[0, 0].item())[0],
    "exported": lambda xp, x: (x[:100] * 2, np.asarray(x))[0],
}


@pytest.mark.parametrize("kind", SMALL_RESULTS)
def test_small_results_of_dropped_inputs_take_about_what_numpy_takes(kind):
    batch = np.ones((1000, 500))

    def loop(xp):
        kept = []
        for _ in range(60):
            yield kept.append(SMALL_RESULTS[kind](xp, xp.array(batch)))
        np.testing.assert_array_equal(kept[0], SMALL_RESULTS[kind](np, batch.copy()))

    allowance = tuning.PINNED_BYTES + tuning.REVIEW_BYTES + 2 * batch.nbytes
    assert traced_peak(loop, nd) <= traced_peak(loop, np) + allowance < 60 * batch.nbytes / 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("mode", ["auto", "eager"])
def test_zeros_take_no_memory_until_they_are_written(mode):
    code = """
import ndfuse as nd
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
before = resident()
arrays = [nd.zeros((8000, 8000)), nd.zeros((8000, 4000), complex), nd.full((8000, 8000), 0.0)]
for z in arrays:
    z[5, 5] = 1
    assert z[5, 4:7].tolist() == [0, 1, 0]
print(resident() - before < 50e6)
"""
    assert fresh.run(code, NDFUSE_MODE=mode) == "True"
    assert nd.signbit(nd.full((1000, 1000), -0.0)[5, 5])


def test_idle_memory_goes_back_with_no_further_call(monkeypatch):
    monkeypatch.setattr(tuning, "POOL_IDLE_SECONDS", 0.04)
    own = Pool()
    data, _ = own.allocate(dense(nd.float64, (100_000,)))
    pages = weakref.ref(data.base)
    del data
    deadline = time.monotonic() + 60
    while pages() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert pages() is None


@pytest.mark.parametrize("use", [Pool.trim, lambda own: own.take(800_000)])
def test_another_thread_may_take_back_the_last_block_first(use):
    class Raced(list):
        def pop(self, place):
            own.give_back(super().pop(place).block)
            return super().pop(place)

    own = Pool()
    own._expired = Raced()
    own.allocate(dense(nd.float64, (100_000,)))
    use(own)
    assert (own._expired, own.idle_bytes) == ([], 0)


def test_a_cut_does_not_store_all_pairs():
    points = nd.asarray(np.random.default_rng(0).normal(size=(1500, 3)))
    nd.trim_pool()
    for _ in range(60):
        apart = points[:, None] - points
        points = points - 1e-6 * (apart * apart * apart).sum(1)
    nd.evaluate(points)
    assert pool.idle_bytes < 1500 * 1500


def test_row_by_row_writes_copy_nothing():
    table = nd.zeros((200, 40_000))
    table[0] = 1
    memory = weakref.ref(table._storage.value.data)
    for n in range(1, 200):
        row = table[n - 1] * 2 % 7
        table[n] = row
    assert table._storage.value.data is memory()
    assert table[199, 5].item() == row[0].item() == pow(2, 199, 7)


def test_the_pool_reuses_memory_only_once_every_view_is_gone():
    x = nd.asarray(np.ones(100_000))
    export = np.asarray(x)[10:]
    del x
    other = nd.asarray(np.zeros(100_000))
    assert export.min() == 1
    address = export.ctypes.data - 80
    del export
    assert np.asarray(other + 1).ctypes.data == address


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(tuning, "POOL_BYTES", 1 << 20)
    own = Pool()
    for block in [own.take(300_000) for _ in range(10)]:
        own.give_back(block)
    assert 900_000 <= own.idle_bytes <= 1 << 20


def test_absurd_sizes_are_refused_and_nothing_is_lost():
    x = nd.asarray(np.ones(4_000_000))
    with pytest.raises(MemoryError):
        nd.zeros(2**50)
    with pytest.raises(ValueError, match="more bytes than can be addressed"):
        nd.zeros((2**40, 2**40))
    doubled = x * 2
    with pytest.raises(MemoryError):
        nd.evaluate(doubled[:, None] * x)
    assert (x.sum().item(), doubled.sum().item()) == (4e6, 8e6)
