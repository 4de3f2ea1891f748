"""The key-value store in one process. What it should do is taken from MXNet's documentation."""

import numpy as np
import pytest

import ndfuse as nd
from ndfuse.distributed import KVStore
from ndfuse.distributed._exchange import buckets

SHAPES = [(), (2, 3), (301, 203)]


@pytest.fixture(params=["local", "device"])
def store(request, mode):
    return KVStore(request.param)


def sample(shape, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape))


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_one_process(store):
    store.barrier()
    assert (store.rank, store.num_workers) == (0, 1)
    assert repr(store) == f"KVStore({store.type!r}, rank 0 of 1, 0 keys)"


@pytest.mark.parametrize("shape", SHAPES)
def test_a_push_is_summed_over_devices_and_replaces_the_value(store, shape):
    a, b, c = (sample(shape, seed) for seed in range(3))
    store.init("3", a)
    same(store.pull("3"), a)
    store.push("3", [nd.asarray(b.T.copy()).T, nd.asarray(c)])
    outs = [nd.zeros(shape), nd.zeros(shape, order="f")]
    assert store.pull("3", out=outs) is outs
    for out in outs:
        same(out, b + c)


def test_lists_of_keys(store):
    store.init([5, "5"], [nd.zeros(2), nd.zeros(3)])
    store.push(["5", 5, "5"], [nd.ones(3), [nd.ones(2)] * 4, nd.ones(3)])
    assert [x.tolist() for x in store.pull([5, "5"])] == [[4.0] * 2, [2.0] * 3]
    values = [[nd.ones(2), nd.ones(2)], nd.ones(3)]
    store.pushpull([5, "5"], values)
    assert [x.tolist() for x in (*values[0], values[1])] == [[2.0] * 2, [2.0] * 2, [1.0] * 3]
    value, out = nd.ones(2), nd.zeros((2, 2))
    store.pushpull(5, [value, value], out=out[:, 1])
    assert (value.tolist(), out.tolist()) == ([1.0, 1.0], [[0.0, 2.0], [0.0, 2.0]])


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_the_store_shares_nothing(store, shape):
    data = sample(shape)
    with nd.Workspace():
        x = nd.asarray(data)
        store.init(0, x)
        x[0] = 0
        store.pull(0)[1] = 0
    same(store.pull(0), data)
    x, out = nd.asarray(data) + 1, nd.zeros(shape)
    store.push(0, x)
    x[0] = 0
    first = store.pull(0)
    nd.evaluate(store.pull(0, out=out))
    first.numpy(writable=True)[...] = 0
    out *= 2
    second = store.pull(0)
    store.push(0, data)
    same(second, data + 1)
    same(out, (data + 1) * 2)


def test_half_precision_is_rounded_once(store):
    store.init(0, nd.zeros(1, nd.bfloat16))
    store.push(0, [nd.full(1, 256, nd.bfloat16), *[nd.ones(1, nd.bfloat16)] * 4])
    assert (store.pull(0).dtype, store.pull(0).item()) == (nd.bfloat16, 260)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_optimiser_makes_a_push_a_step(store, shape):
    x = nd.asarray(sample(shape))
    store.init("early", x)
    store.set_optimizer(nd.optim.Adam, lr=0.5, weight_decay=0.1)
    optimizer = nd.optim.Adam(x, lr=0.5, weight_decay=0.1)
    optimizer.lr = store.lr = 0.125
    store.init("late", x)
    before = store.pull("early")
    for seed in 1, 2, 3:
        gradient = nd.asarray(sample(shape, seed))
        optimizer.step(gradient + gradient)
        store.push(["early", "late"], [[gradient, gradient]] * 2)
    for found in store.pull(["early", "late"]):
        same(found, np.asarray(x))
    same(before, sample(shape))


def test_row_sparse(store):
    table = sample((5, 2))
    store.init(["dense", "sparse"], [table, nd.asarray(table).to_sparse("row_sparse")])
    for found in store.row_sparse_pull(["dense", "sparse"], row_ids=nd.asarray([[3, 0], [3, 3]])):
        assert (found.sparse_format, found.shape) == ("row_sparse", (5, 2))
        assert found.indices.tolist() == [0, 3]
        same(found.data, table[[0, 3]])
    out = store.row_sparse_pull("dense", out=nd.ones((5, 2)), row_ids=[1])
    same(out, table * (np.arange(5) == 1)[:, None])
    assert store.row_sparse_pull("dense", row_ids=[]).nnz == 0
    store.set_optimizer(nd.optim.SGD, lr=1, weight_decay=0.5)
    rows = nd.sparse.row_sparse(nd.ones((1, 2)), [4], (5, 2))
    store.push(["dense", "sparse"], [[rows, rows]] * 2)
    table[4] -= 2 + 0.5 * table[4]
    for found in store.pull(["dense", "sparse"]):
        same(found, table)


def test_a_huge_sparse_table_stays_sparse(store, tmp_path):
    shape = (10**12, 2)
    store.init(0, nd.sparse.zeros(shape, format="row_sparse"))
    store.push(0, nd.sparse.row_sparse([[1.0, 2.0]], [10**11], shape))
    store.save_checkpoint(tmp_path / "x.npz")
    store.push(0, nd.sparse.zeros(shape, format="row_sparse"))
    store.load_checkpoint(tmp_path / "x.npz")
    assert store.row_sparse_pull(0, row_ids=[10**11, 5]).data.tolist() == [[0, 0], [1, 2]]


def trainer(kind=nd.optim.Adam, shape=(3, 2)):
    store = KVStore()
    store.init(["a/b", 1, "1"], [nd.ones(shape), nd.ones(2, nd.bfloat16), nd.arange(2)])
    if kind:
        store.set_optimizer(kind, lr=0.5)
    return store


def test_checkpoints(tmp_path, mode):
    first, second, path = trainer(), trainer(), tmp_path / "checkpoint"
    first.lr = 0.25
    first.push(["a/b", 1], [sample((3, 2)), sample(2)])
    first.save_checkpoint(path, step=11)
    assert (second.load_checkpoint(path), second.lr) == (11, 0.25)
    for store in first, second:
        store.push(["a/b", 1], [sample((3, 2), 1), sample(2, 1)])
    for key in "a/b", 1, "1":
        same(second.pull(key), np.asarray(first.pull(key)))


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path, saved = tmp_path / "x.npz", trainer()
    saved.push(1, nd.ones(2))
    saved.save_checkpoint(path)
    larger = trainer()
    larger.init("more", 1.0)
    for store, message in (
        (trainer(None), "call set_optimizer"),
        (trainer(nd.optim.SGD), "needs this optimiser's state"),
        (trainer(shape=(2, 3)), r"needs shape \(2, 3\) for key 'a/b'"),
        (larger, "lacks 'more'"),
    ):
        with pytest.raises(ValueError, match=f"load_checkpoint: .*{message}"):
            store.load_checkpoint(path)
        assert store.pull(1).tolist() == [1, 1]
    nd.save(path, {"w": nd.ones(2)})
    with pytest.raises(ValueError, match="needs a file from save_checkpoint"):
        saved.load_checkpoint(path)


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: KVStore("dist_async"), ValueError, "KVStore: needs a type"),
        (lambda s: KVStore(timeout=0), ValueError, "needs a timeout above 0"),
        (lambda s: s.init(["new", "w"], [1, 2]), ValueError, "got 'w' a second time"),
        (lambda s: s.init(1.5, ONES), TypeError, "integers or strings as keys"),
        (lambda s: s.init("new", nd.eye(2).to_sparse()), TypeError, "row-sparse array, got csr"),
        (lambda s: s.push(["w", "x"], [ONES, ONES]), KeyError, "given to init, got 'x'"),
        (lambda s: s.push(["w", "n"], [ONES]), ValueError, "list of 2 values, one a key, got 1"),
        (lambda s: s.push("w", [ONES, ONES[:1]]), ValueError, r"shape \(2,\) for key 'w', got"),
        (lambda s: s.push(["w", "n"], [ONES, ONES]), TypeError, "cannot store float64 in int64"),
        (lambda s: s.pull("new"), KeyError, "pull: needs a key"),
        (lambda s: s.pull("w", out=nd.ones((2, 2))), ValueError, "pull: needs shape"),
        (lambda s: s.pushpull("w", ONES), TypeError, "NDArray for out, got ndarray"),
        (lambda s: s.pushpull("w", nd.broadcast_to(nd.ones(1), (2,))), ValueError, "writable"),
        (lambda s: s.row_sparse_pull("w", row_ids=[0, 2]), IndexError, "from 0 to 1, got 2"),
        (lambda s: s.row_sparse_pull("w", row_ids=[-1]), IndexError, "got -1"),
        (lambda s: s.row_sparse_pull("w", row_ids=[0.5]), TypeError, "needs integers"),
        (lambda s: s.set_optimizer(nd.optim.SGD(nd.ones(1))), TypeError, "class and its options"),
        (lambda s: s.set_optimizer(nd.optim.SGD, lr=-1), ValueError, "lr"),
        (lambda s: s.lr, AttributeError, "call set_optimizer"),
        (lambda s: strictly(lambda x: s.push("w", x)), nd.TracingError, "push"),
        (lambda s: strictly(lambda x: s.pull("w") + x), nd.TracingError, "pull"),
        (lambda s: nd.grad(lambda x: s.push("w", x))(nd.ones(2)), nd.GradientError, "push"),
    ],
)
def test_bad_input_changes_nothing(call, error, message):
    store = KVStore()
    store.init(["w", "n"], [nd.zeros(2), nd.zeros(2, nd.int64)])
    with pytest.raises(error, match=message):
        call(store)
    assert [x.tolist() for x in store.pull(["w", "n"])] == [[0, 0], [0, 0]]
    assert "2 keys" in repr(store)


def strictly(function):
    return nd.jit(function, strict=True)(nd.ones(2))


def test_a_jitted_function_pushes_and_pulls_in_every_call():
    store = KVStore()
    store.init("w", nd.zeros(2))

    @nd.jit
    def exchange(x):
        store.push("w", x * 2)
        return store.pull("w") + 1

    assert [exchange(nd.full(2, x)).tolist() for x in (1.0, 2.0)] == [[3, 3], [5, 5]]


def test_small_arrays_of_one_dtype_share_buckets():
    arrays = [nd.ones(3), nd.ones(10**5), nd.ones(3, nd.int32), *[nd.ones(1 << 15)] * 17]
    assert sorted(buckets(dict(enumerate(arrays)))) == [[0, *range(3, 18)], [1], [2], [18, 19]]
