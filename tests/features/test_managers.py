"""Managers and workspaces: who owns what, what closing does, and the counts and caps."""

import asyncio
import copy
import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ndfuse as nd
from ndfuse._core import handle
from ndfuse._core.contents import data_of

LARGE = 70_001
sizes = pytest.mark.parametrize("size", [6, LARGE])


@pytest.fixture(autouse=True)
def _nothing_is_left_listening():
    before = list(handle.births)
    yield
    assert handle.births == before


# Ownership --------------------------------------------------------------------------------------

RESULTS = {
    "operator": lambda x: 2 - x,
    "unary": nd.exp,
    "reduction": nd.sum,
    "composite": nd.std,
    "softmax": nd.softmax,
    "copy": nd.copy,
    "cast": lambda x: x.astype(nd.int16),
    "view": lambda x: x[1:],
    "element": lambda x: x[1],
    "mask": lambda x: x[x > 2],
    "positions": lambda x: x[[0, 2]],
    "product": lambda x: x @ x,
    "sort": nd.sort,
    "cumsum": nd.cumsum,
    "concat": lambda x: nd.concat([nd.ones(2), x]),
    "stack": lambda x: x.stack(x),
    "median": nd.median,
    "tile_to": lambda x: x.tile_to(2 * x.size),
    "repeat_to": lambda x: x.repeat_to(2 * x.size),
    "like": lambda x: x.like(),
    "zeros_like": lambda x: x.zeros_like(),
    "ones_like": lambda x: x.ones_like(),
    "create_mask": lambda x: x.create_mask("1:"),
    "sequence_mask": lambda x: x[None].sequence_mask(nd.NDManager().create([2])),
}


@sizes
@pytest.mark.parametrize("operation", RESULTS)
def test_a_result_joins_its_operands_manager(mode, size, operation):
    with nd.NDManager() as manager:
        result = RESULTS[operation](manager.arange(float(size)))
        assert result.manager is manager
    assert result.is_closed


@sizes
def test_the_first_managed_operand_decides(mode, size):
    first, second = nd.NDManager(), nd.NDManager()
    a, b, free = first.ones(size), second.ones(size), nd.ones(size)
    assert [x.manager for x in (a + b, b + a, free + b, free + 1)] == [first, second, second, None]


@sizes
def test_writing_changes_no_owner(mode, size):
    keeper = nd.NDManager()
    free, kept = nd.zeros(size), keeper.zeros(size)
    with nd.NDManager() as manager:
        x = manager.ones(size)
        for target in (free, kept):
            target += x
            target.muli(x + 2)
            target[1:] = x[1:] * 7
    assert (free.manager, kept.manager) == (None, keeper)
    for target in (free, kept):
        assert_array_equal(target.numpy(), [3] + [7] * (size - 1))


@sizes
def test_attach_and_detach_move_an_array_with_its_views(mode, size):
    keeper = nd.NDManager()
    with nd.NDManager() as manager:
        moved, freed, taken = manager.ones(size), manager.ones(size), nd.ones(size)
        part = moved[1:3]
        moved.attach(keeper)
        assert freed.detach() is None
        taken.attach(manager)
        assert (manager.live_arrays, keeper.live_bytes) == (1, 4 * size)
    assert (part.manager, freed.manager, taken.is_closed) == (keeper, None, True)
    assert (part.tolist(), freed.sum().item()) == ([1, 1], size)
    keeper.close()
    assert part.is_closed


def test_sub_managers_count_in_and_close_with_their_parents():
    top = nd.NDManager("top", dtype=nd.float64)
    middle = top.new_sub_manager("middle")
    bottom, sibling = middle.new_sub_manager(), top.new_sub_manager()
    a, b, c, d = (m.ones(2) for m in (top, middle, bottom, sibling))
    assert (bottom.parent, bottom.dtype, bottom.device) == (middle, nd.float64, nd.cpu())
    assert [m.live_bytes for m in (top, middle, bottom)] == [64, 32, 16]
    middle.close()
    assert [x.is_closed for x in (a, b, c, d)] == [False, True, True, False]
    assert [m.is_open for m in (top, middle, bottom, sibling)] == [True, False, False, True]
    assert repr(top) == "<NDManager 'top': 2 arrays, 32 bytes>"
    top.close()
    with pytest.raises(
        nd.ClosedArrayError, match=f"'top' was closed, and with it .*{sibling.name}"
    ):
        d.tolist()


# Closing ----------------------------------------------------------------------------------------

USES = [
    lambda x: x + 1,
    lambda x: nd.ones(1) * x,
    lambda x: x.sum(),
    lambda x: x.tolist(),
    lambda x: x.numpy(),
    lambda x: np.asarray(x),
    lambda x: x[0],
    lambda x: x[:1],
    lambda x: x.copy(),
    lambda x: x.addi(1),
    lambda x: x.set(0, 1),
    lambda x: nd.where(True, x, 0),
    lambda x: nd.concat([x, x]),
    lambda x: x.detach(),
    lambda x: x.attach(nd.NDManager()),
]


@sizes
def test_use_after_close_names_the_array_and_the_manager(mode, size):
    x = nd.arange(float(size))
    x.name = "weights"
    early = x[1:4]
    with nd.NDManager("model") as manager:
        x.attach(manager)
        late, whole = x[::2], x[:]
    for array in (x, early, late, whole):
        for use in USES:
            with pytest.raises(nd.ClosedArrayError, match=r"'weights'.*NDManager 'model'"):
                use(array)


@sizes
def test_closing_an_array_closes_its_views_but_not_the_reverse(mode, size):
    for manager in (nd, nd.NDManager()):
        x = manager.ones(size)
        first, second = x[1:3], x[2:]
        with first:
            assert first.tolist() == [1, 1]
        assert (first.is_closed, x.sum().item()) == (True, size)
        with pytest.raises(nd.ClosedArrayError):
            first + 1
        x.close()
        x.close()
        with pytest.raises(nd.ClosedArrayError, match=r"close\(\)"):
            second.sum()


def test_a_reshaped_array_stands_in_for_its_dropped_base():
    manager = nd.NDManager()
    left, right = manager.arange(6.0).split(2)
    left.close()
    assert right.tolist() == [3, 4, 5]
    x = manager.arange(6.0).reshape(2, 3)
    row = x[0]
    x.close()
    assert (row.is_closed, manager.live_arrays) == (True, 1)


def test_a_closed_manager_refuses_everything():
    manager, x = nd.NDManager("gone"), nd.ones(2)
    child = manager.new_sub_manager()
    manager.close()
    manager.close()
    for m in (manager, child):
        for use in (m.new_sub_manager, m.__enter__, m.random_normal, lambda m=m: x.attach(m)):
            with pytest.raises(nd.ClosedArrayError, match="'gone' was closed"):
                use()
    assert (x.manager, x.tolist(), repr(manager)) == (None, [1, 1], "<NDManager 'gone': closed>")


@sizes
def test_pending_work_and_exports_survive_a_close(mode, size):
    data = np.arange(2 * size, dtype=np.float32)
    with nd.NDManager() as manager:
        x = manager.create(data)
        result, export = x[::2] * 3 + 1, x.numpy()
        result.detach()
    nd.evaluate([nd.full(2 * size, -1.0, nd.float32) for _ in range(3)])
    assert_array_equal(result.numpy(), data[::2] * 3 + 1)
    assert_array_equal(export, data)


def test_closing_releases_memory_at_once(mode):
    size = 1 << 18
    gc.collect()
    with nd.NDManager() as manager:
        x = manager.create(np.ones(size, np.float32))
        y = x * 2
        corner = y[:3]
        nd.evaluate(y)
        nd.trim_pool()
        memory = [weakref.ref(data_of(array)) for array in (x, y)]
    assert [ref() for ref in memory] == [None, None]
    assert corner.is_closed
    idle = nd.pool_bytes()
    assert idle >= 4 * size
    assert (nd.trim_pool(idle), nd.trim_pool(), nd.pool_bytes()) == (0, idle, 0)


def test_an_exception_closes_the_block():
    for manager in (nd.NDManager(), nd.Workspace()):
        with pytest.raises(KeyError), manager:
            x = manager.ones(2)
            raise KeyError
        assert (x.is_closed, manager.live_bytes, nd.ones(1).manager) == (True, 0, None)


# Counts and caps --------------------------------------------------------------------------------


@sizes
def test_arrays_are_held_weakly(mode, size):
    manager = nd.NDManager()
    x = manager.zeros(size)
    for _ in range(30):
        x = x * 0.5 + 1
    part = x[1:]
    assert (manager.live_arrays, manager.live_bytes) == (1, 4 * size)
    del x
    assert manager.live_arrays == 1
    del part
    assert (manager.live_arrays, manager.live_bytes) == (0, 0)


def test_loops_of_results_views_and_sub_managers_run_in_flat_memory():
    manager, workspace = nd.NDManager(), nd.Workspace()
    x = manager.ones(8)

    def memory_after(count):
        for _ in range(count):
            x[1:] + manager.new_sub_manager().ones(7)
            with workspace:
                x + 1
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = memory_after(100)
        assert memory_after(1000) - settled < 16_000
    finally:
        tracemalloc.stop()


def test_a_dropped_sub_manager_in_a_reference_cycle_is_counted_out():
    top = nd.NDManager()
    knot = [top.new_sub_manager().ones(4)]
    knot.append(knot)
    del knot
    gc.collect()
    assert top.live_bytes == 0


@sizes
def test_the_cap_refuses_at_the_line_and_changes_nothing(mode, size):
    manager = nd.NDManager("tight", max_bytes=8 * size)
    x, y, other = manager.ones(size), manager.ones(size), nd.NDManager().ones(size)
    attempts = [
        lambda: x + y,
        lambda: x.copy(),
        lambda: x.tile(2),
        lambda: manager.zeros(1),
        lambda: manager.ones(10**13),
        lambda: manager.new_sub_manager().create([1.0]),
        lambda: other.attach(manager),
    ]
    for attempt in attempts:
        with pytest.raises(nd.ByteCapError, match=f"'tight'.*max_bytes={8 * size:,}"):
            attempt()
    gc.collect()
    assert (manager.live_bytes, other.manager.live_arrays) == (8 * size, 1)
    x.attach(manager.new_sub_manager())
    y.close()
    assert_array_equal((x + 1).numpy(), np.full(size, 2))


@sizes
@pytest.mark.parametrize("kind", [nd.NDManager, nd.Workspace])
def test_temporaries_do_not_count_against_the_cap(mode, size, kind):
    data = np.linspace(0, 1, size, dtype=np.float32)
    with kind(max_bytes=4 * size + 16) as manager:
        x = manager.create(data)
        assert_allclose(x.std().item(), data.std(), rtol=1e-5)
        assert_allclose(nd.logsumexp(x).item(), np.log(np.exp(data).sum()), rtol=1e-5)
        assert x.allclose(x)
        x += 1
        x.muli(x)
        x[1:] = data[1:]
        assert_array_equal(x.numpy(), [1, *data[1:]])
    with kind(max_bytes=8 * size) as manager:
        assert_allclose(manager.ones(size).softmax().numpy(), 1 / size, rtol=1e-5)


@sizes
def test_kept_results_of_composites_reach_the_cap(mode, size):
    manager = nd.NDManager(max_bytes=16 * size)
    x, kept = manager.ones(size), []
    with pytest.raises(nd.ByteCapError):
        for _ in range(5):
            kept.append(x.softmax())
    assert len(kept) in (3, 4)


# Workspaces -------------------------------------------------------------------------------------


@sizes
def test_a_workspace_takes_what_is_made_in_its_block(mode, size):
    model = nd.NDManager()
    weights, total = model.ones(size), nd.zeros(size)
    with nd.Workspace("step") as workspace:
        made = [nd.ones(size), nd.asarray(np.ones(size)), weights * 2, nd.random.normal(size=size)]
        assert {x.manager for x in made} == {workspace}
        part, explicit, detached = total[1:], model.ones(size), made[0] + 1
        detached.detach()
        with workspace.outside():
            outside = [nd.ones(size), made[0] * 5, weights + 1]
        total += made[2]
    assert all(x.is_closed for x in made)
    assert [x.manager for x in (part, explicit, *outside)] == [None, model, None, None, model]
    assert [x[-1].item() for x in (total, detached, outside[1])] == [2, 2, 5]
    with pytest.raises(nd.ClosedArrayError, match="block of Workspace 'step' ended"):
        made[0].sum()


def test_workspaces_nest_even_in_themselves():
    outer, inner = nd.Workspace(), nd.Workspace()
    with outer:
        a = nd.ones(1)
        with inner:
            b, promoted = a + 1, a + 2
            promoted.attach(outer)
            with outer:
                c = nd.ones(1)
            assert (b.manager, c.is_closed, a.is_closed) == (inner, True, False)
        assert (b.is_closed, promoted.item(), nd.ones(1).manager) == (True, 3, outer)
        with outer.outside():
            with inner:
                assert nd.ones(1).manager is inner
            assert nd.ones(1).manager is None
    assert a.is_closed and promoted.is_closed


def test_what_a_workspace_makes_between_cycles_lasts_until_it_closes():
    workspace = nd.Workspace()
    x = workspace.ones(2)
    with workspace:
        y = workspace.new_sub_manager().ones(2)
    assert (x.is_closed, y.is_closed, workspace.is_open) == (False, True, True)
    with workspace:
        workspace.close()
        assert nd.ones(1).manager is None
    assert x.is_closed


def test_cycles_reuse_the_same_buffers():
    workspace, data, addresses = nd.Workspace(), np.ones(1 << 17), set()
    nd.trim_pool()
    for _ in range(10):
        with workspace, nd.config(mode="auto"):
            x = nd.asarray(data)
            y = x * 2
            addresses |= {y.numpy().ctypes.data, x.numpy().ctypes.data}
    assert len(addresses) == 2


def test_blocks_may_end_out_of_order():
    def produce():
        with nd.Workspace():
            yield nd.ones(1)

    producer = produce()
    first = next(producer)
    with nd.Workspace() as workspace:
        producer.close()
        assert (first.is_closed, nd.ones(1).manager) == (True, workspace)
    assert nd.ones(1).manager is None


def test_a_workspace_covers_only_its_own_thread():
    with nd.Workspace() as workspace, ThreadPoolExecutor(1) as pool:
        x = nd.ones(2)
        unrelated, derived = pool.submit(lambda: (nd.ones(2), x + 1)).result()
        assert (unrelated.manager, derived.manager) == (None, workspace)
    assert (unrelated.is_closed, derived.is_closed) == (False, True)


def test_a_task_that_outlives_the_block_is_not_taken():
    async def make():
        return nd.ones(2)

    async def main():
        with nd.Workspace():
            task = asyncio.create_task(make())
        with nd.Workspace():
            return await task

    assert asyncio.run(main()).tolist() == [1, 1]


def test_threads_share_a_tree_and_a_workspace():
    top, workspace, barrier = nd.NDManager(), nd.Workspace(), threading.Barrier(4)

    def work(number):
        barrier.wait()
        kept = []
        for _ in range(100):
            with top.new_sub_manager() as step, workspace:
                x = step.full(5, float(number)) * 2 + nd.ones(5, nd.float32)
                x.attach(top)
                kept.append(x)
        return kept

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert (top.live_arrays, top.live_bytes, workspace.live_arrays) == (400, 8000, 0)
    assert [{x.item(0) for x in kept} for kept in results] == [{1}, {3}, {5}, {7}]


# Creation ---------------------------------------------------------------------------------------


@pytest.mark.parametrize("dtype", [nd.float32, nd.float64, nd.float16])
def test_creation_methods_use_the_managers_dtype(mode, dtype):
    manager = nd.NDManager(dtype=dtype)
    pairs = [
        (manager.create([0.5, 2, 3, 4], (2, 2)), [[0.5, 2], [3, 4]]),
        (manager.create([0.5, 2, 3, 4], (2, -1), order="f"), [[0.5, 3], [2, 4]]),
        (manager.create(2.5), 2.5),
        (manager.create([]), []),
        (manager.zeros((1, 2)), [[0, 0]]),
        (manager.ones(2), [1, 1]),
        (manager.full(2, 1.5), [1.5, 1.5]),
        (manager.empty(0), []),
        (manager.arange(1, 3, 0.5), [1, 1.5, 2, 2.5]),
        (manager.linspace(0, 2, 3), [0, 1, 2]),
        (manager.eye(2, 3, 1), [[0, 1, 0], [0, 0, 1]]),
    ]
    for x, expected in pairs:
        assert (x.tolist(), x.dtype, x.manager, x.is_view) == (expected, dtype, manager, False)


def test_creation_keeps_integers_booleans_and_given_dtypes():
    manager, source = nd.NDManager(), nd.ones(4)
    made = [
        manager.create([2**40 + 1]),
        manager.create([True]),
        manager.create(np.ones(2)),
        manager.create(source, (2, 2)),
        manager.create([1j]),
        manager.create([1, 2], dtype=nd.uint8),
        manager.arange(3),
    ]
    names = ["int64", "bool", "float64", "float64", "complex64", "uint8", "int64"]
    assert [x.dtype.name for x in made] == names
    made[3].muli(2)
    assert (source.manager, source.tolist()) == (None, [1] * 4)
    with nd.config(default_float=nd.float32):
        assert nd.NDManager(dtype=nd.float64).create([0.1]).item() == 0.1


def test_random_creation_follows_the_generator():
    manager, rng = nd.NDManager(max_bytes=1 << 20), nd.random.Generator
    single = {"dtype": nd.float32}
    pairs = [
        (
            manager.random_uniform(2, 3, (4, 5), generator=rng(1)),
            rng(1).uniform(2, 3, 20, **single),
        ),
        (manager.random_normal(1, 2, 9, generator=rng(2)), rng(2).normal(1, 2, 9, **single)),
        (
            manager.truncated_normal(shape=9, generator=rng(3)),
            rng(3).truncated_normal(size=9, **single),
        ),
        (manager.random_integer(3, 8, 9, generator=rng(4)), rng(4).integers(3, 8, 9)),
        (manager.random_permutation(9, generator=rng(5)), rng(5).permutation(9)),
    ]
    for x, expected in pairs:
        assert (x.ravel().tolist(), x.dtype) == (expected.tolist(), expected.dtype)
        assert x.manager is manager
    nd.random.seed(6)
    assert manager.random_uniform(shape=3).tolist() == rng(6).uniform(size=3, **single).tolist()


def test_decoded_and_loaded_arrays_join_the_manager(tmp_path):
    manager, x = nd.NDManager(), nd.arange(3)
    nd.save(tmp_path / "pair.npz", {"a": x, "b": x})
    one, pair = manager.decode(x.encode()), manager.load(tmp_path / "pair.npz")
    assert (one.tolist(), one.manager, pair["b"].manager) == ([0, 1, 2], manager, manager)
    assert manager.live_arrays == 3


@pytest.mark.parametrize(
    ("error", "attempt"),
    [
        (ValueError, lambda: nd.NDManager(max_bytes=-1)),
        (TypeError, lambda: nd.NDManager(max_bytes="1 GB")),
        (TypeError, lambda: nd.NDManager(dtype=nd.int8)),
        (TypeError, lambda: nd.NDManager(nd.cpu())),
        (TypeError, lambda: nd.NDManager(parent="top")),
        (ValueError, lambda: nd.NDManager(device="abacus")),
        (TypeError, lambda: nd.ones(1).attach(None)),
        (ValueError, lambda: nd.NDManager().create([1, 2, 3], (2, 2))),
        (ValueError, lambda: nd.NDManager().create([[1, 2], [3]])),
        (ValueError, lambda: nd.NDManager().zeros(-1)),
        (TypeError, lambda: nd.NDManager().random_normal((2, 3))),
        (TypeError, lambda: copy.deepcopy(nd.NDManager())),
        (ValueError, lambda: nd.trim_pool(-1)),
    ],
)
def test_bad_arguments(error, attempt):
    with pytest.raises(error, match=r"needs|must|cannot"):
        attempt()


@pytest.mark.parametrize("kind", [nd.NDManager, nd.Workspace])
def test_a_view_of_another_dtype_is_charged_once(kind):
    with kind(max_bytes=4000) as manager:
        bits = manager.ones(1000).view(nd.uint32).view(nd.uint8)
        assert (manager.live_bytes, bits.manager) == (4000, manager)
        del bits
        assert manager.live_bytes == 0
        bits = manager.ones(1000).view(nd.uint32)
    assert bits.is_closed
