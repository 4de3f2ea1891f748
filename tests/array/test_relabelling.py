"""Assigning to `shape` and `flags.writeable`, and NumPy's low-level constructor."""

import pickle

import numpy as np
import pytest
from samples import assert_same

import ndfuse as nd

SIZES = [0, 12, 12_000, 120_000]


def _reshaping(xp, size):
    x = xp.arange(float(size)) * 2
    earlier, pending, export = x[::2], x + 1, np.asarray(x) if size == 12_000 else None
    x.shape = (3, -1) if size else (3, 0)
    x[1] += 5
    x *= 3
    earlier -= 1
    part = x[1:]
    part.shape = -1
    part[:2] = 7
    columns = x.T
    columns.shape = (*columns.shape, 1)
    total = x.sum(1)
    x.shape = size
    x += 1
    return x, earlier, pending, part, columns, total, x if export is None else export


@pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array")
@pytest.mark.parametrize("size", SIZES)
def test_assigning_a_shape_changes_that_array_alone(mode, size):
    for found, expected in zip(_reshaping(nd, size), _reshaping(np, size), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("size", SIZES[1:])
def test_a_relabelled_array_still_owns_its_memory(size):
    manager = nd.NDManager()
    x = manager.ones(size)
    x.name, view = "x", x[1:]
    x.shape = (2, -1)
    x.flags.writeable = False
    view.shape = (1, -1)
    assert (x.name, x.manager, x.flags.owndata, view.is_view) == ("x", manager, True, True)
    copy = pickle.loads(pickle.dumps(x))
    assert (copy.shape, copy.flags.writeable) == ((2, size // 2), True)
    x.close()
    with pytest.raises(nd.ClosedArrayError):
        view.sum()
    with pytest.raises(nd.ClosedArrayError):
        x.shape = -1


def test_relabelling_evaluates_nothing():
    with nd.config(mode="compiled"):
        x = nd.asarray(np.ones(120_000)) * 2
        x.shape = (300, 400)
        x.flags.writeable = False
        (kernel,) = nd.explain(x + 1).kernels
    assert kernel.operations == ("multiply", "add")


def test_a_shape_that_cannot_be_given_changes_nothing():
    x = nd.ones((2, 3)).T
    for shape, error in ((6, AttributeError), ((4, -1), ValueError), (1.5, TypeError)):
        with pytest.raises(error, match="shape"):
            x.shape = shape
    assert x.shape == (3, 2)
    with pytest.raises(AttributeError, match="got a number"):
        x.sum().shape = 1
    with pytest.raises(ValueError, match="got a number"):
        x.sum().flags.writeable = False


WRITES = [
    lambda x: x.__setitem__(0, 1.0),
    lambda x: x.__setitem__(slice(1, None), 1.0),
    lambda x: x.__setitem__(x > 0, 1.0),
    lambda x: x.__setitem__([0, 1], 1.0),
    lambda x: x.__iadd__(1),
    lambda x: x.fill(1),
    lambda x: x.flat.__setitem__(0, 1),
    lambda x: x[1:].__imul__(2),
    lambda x: x.reshape(2, -1).T.fill(1),
    lambda x: x.view(nd.int64 if x.device == nd.cpu() else None).fill(1),
    lambda x: x.numpy().fill(1),
    lambda x: nd.as_strided(x, (2,), (8,)).fill(1),
    lambda x: nd.exp(x, out=x),
    lambda x: np.add(x, 1, out=x),
    lambda x: nd.add.at(x, [0], 1),
    lambda x: nd.putmask(x, x > 0, 1.0),
    lambda x: nd.random.shuffle(x),
    lambda x: nd.optim.SGD([x], lr=1.0).step([x + 1]),
]


@pytest.mark.parametrize("size", SIZES[1:])
def test_a_read_only_array_refuses_every_write(mode, size):
    for write in WRITES:
        x = nd.arange(float(size)) + 1
        x.flags.writeable = False
        with pytest.raises(ValueError, match=r"read-only|writable"):
            write(x)
        assert_same(x, np.arange(float(size)) + 1)


@pytest.mark.parametrize("size", SIZES[1:])
def test_the_flag_belongs_to_one_array_and_its_later_views(mode, size):
    x = nd.ones(size) * 2
    earlier = x[:]
    x.setflags(write=False)
    later, pending = x[:], x + 1
    earlier += 1
    x.shape = (2, -1)
    assert (x.flags.writeable, x.copy().flags.writeable, x.max()) == (False, True, 3)
    x.flags["WRITEABLE"] = True
    x += 1
    assert (later.flags.writeable, later.min(), pending.max()) == (False, 4, 3)


def test_what_was_always_read_only_stays_so(tmp_path):
    nd.save(path := tmp_path / "x.npy", nd.ones(3))
    indices = nd.eye(3).to_sparse().indices
    for x in (nd.ones(1).broadcast(3), nd.load(path, mmap=True, device=nd.cpu()), indices):
        x.flags.writeable = False
        with pytest.raises(ValueError, match="has always been"):
            x.flags.writeable = True


@pytest.mark.parametrize("size", [12, 120_000])
def test_gradients_follow_a_relabelled_array(mode, size):
    def loss(x):
        y = x * x
        before = (y * x).sum()
        y.shape = x.shape = (2, -1)
        y[0] *= 2
        y.flags.writeable = False
        return before + (y * x).sum()

    x = nd.arange(float(size))
    expected = 3 * np.arange(float(size)) ** 2 * np.repeat([3, 2], size // 2)
    assert_same(nd.grad(loss)(x), expected)
    x.shape = -1
    x.attach_gradient()
    earlier = x.gradient
    earlier.shape, earlier.flags.writeable = (-1, 3), False
    with nd.GradientCollector() as collector:
        collector.backward(loss(x))
    assert_same(x.gradient, expected.reshape(2, -1))
    assert_same(earlier, expected.reshape(-1, 3))


@pytest.mark.parametrize("size", [12, 120_000])
def test_a_compiled_function_sees_a_captured_array_change(size):
    weights, counter, sizes = nd.ones((2, size // 2)), nd.zeros(size), nd.ones((3, 4))

    @nd.jit
    def step(x):
        counter[...] += 1
        return nd.softmax(weights, axis=0).sum(0) * x * sizes.shape[0]

    x = nd.asarray(1.0)
    assert [step(x).shape for _ in range(2)] == [(size // 2,)] * 2
    weights.shape = (size // 2, 2)
    assert step(x).tolist() == pytest.approx([3, 3])
    sizes.shape = (4, 3)
    assert step(x).tolist() == pytest.approx([4, 4])
    counter.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        step(x)
    assert counter.max() == 4


@pytest.mark.parametrize("xp", [nd, np])
def test_a_compiled_function_may_relabel_and_respects_the_flag(xp):
    @nd.jit
    def relabel(x):
        y = x * 2
        x.shape = y.shape = (2, -1)
        y += x
        y.setflags(write=False)
        x.flags.writeable = False
        return y, y[0]

    @nd.jit
    def increment(x):
        for n in range(len(x)):
            x[n] += 1

    for _ in range(3):
        increment(x := xp.zeros(4))
        y, row = relabel(x)
        assert (x.shape, y.tolist()) == ((2, 2), [[3, 3], [3, 3]])
        assert not any(z.flags.writeable for z in (x, y, row))
        increment(xp.zeros((2, 2)))
        with pytest.raises(ValueError, match="read-only"):
            increment(x)


def test_the_constructor_makes_an_array_or_shares_a_buffer():
    x = nd.ndarray((2, 3), nd.int32, order="F")
    assert (type(x), x.dtype, x.strides) == (nd.NDArray, nd.int32, (4, 8))
    assert nd.ndarray(2).dtype == nd.float64
    memory = bytearray(range(8))
    shared = nd.ndarray((2, 2), nd.uint8, buffer=memory, offset=1, strides=(4, 2))
    shared += 10
    assert list(memory) == [0, 11, 2, 13, 4, 15, 6, 17]
    assert nd.ndarray(2, nd.int64, nd.arange(3), 8).tolist() == [1, 2]
    assert not nd.ndarray(1, nd.uint8, b"a").flags.writeable
    for options in (
        {"buffer": memory, "offset": 7},
        {"buffer": memory, "offset": -1},
        {"buffer": memory, "strides": (9,)},
        {"buffer": b"", "strides": (1,)},
        {"strides": (1,)},
    ):
        with pytest.raises((TypeError, ValueError), match="ndarray: "):
            nd.ndarray(2, nd.uint8, **options)
    with pytest.raises(TypeError, match="ndarray: "):
        nd.ndarray([1.5, 2.5])
