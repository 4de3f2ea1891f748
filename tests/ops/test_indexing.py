"""Advanced indexing, for reading and writing, against NumPy: values, layout and errors."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")


def _random_key(generator, shape):
    """Return a key that mixes every kind of item. A few are wrong."""
    picked = [(3,), (2, 3), (1,), (2, 1), ()][generator.integers(5)]
    key, axis = [], 0
    while axis < len(shape) and generator.random() < 0.9:
        extent, kind = shape[axis], generator.integers(10)
        if kind < 4:
            index = np.array(generator.integers(-extent, extent, picked[kind // 3 :]), np.int32)
            index += extent * (generator.random() < 0.03)
            key.append([index, index.tolist(), np.array(index, order="F"), index][kind])
        elif kind == 4:
            span = generator.integers(3)
            mask = np.zeros(shape[axis : axis + span], bool)
            mask.flat[generator.permutation(mask.size)[:3]] = True
            key.append(mask)
            axis += mask.ndim - 1
        elif kind == 5:
            key.append(int(generator.integers(-extent, extent)))
        elif kind == 6:
            key.append(None)
            axis -= 1
        elif kind == 7 and not any(item is ... for item in key):
            key.append(...)
            axis = generator.integers(axis, len(shape) + 1) - 1
        else:
            key.append([slice(None), slice(None, None, -1), slice(1, None, 2)][kind % 3])
        axis += 1
    return tuple(key)


def _ours(key):
    return tuple(nd.asarray(item) if isinstance(item, np.ndarray) else item for item in key)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys(seed):
    generator = np.random.default_rng(seed)
    for _ in range(40):
        data = sample((4, 5, 3, 6), np.float32).transpose(generator.permutation(4)).copy("K")
        x, key = nd.asarray(data), _random_key(generator, data.shape)
        try:
            expected = data[key]
        except IndexError:
            with pytest.raises(IndexError, match="index: "):
                x[_ours(key)]
            with pytest.raises(IndexError, match="assign: "):
                x[_ours(key)] = 1
        else:
            assert_same(x[_ours(key)], expected, layout=True)
            value = sample(expected.shape[generator.integers(2) :], np.int16)
            data[key], x[_ours(key)] = value, nd.asarray(value)
        assert_same(x, data)


def _places(xp, count, extent):
    return xp.arange(count) * 7 % (2 * extent) - extent


LARGE = {
    "rows": lambda xp, x: x[_places(xp, 301, 211)],
    "columns": lambda xp, x: x[:, _places(xp, 301, 403)],
    "pairs": lambda xp, x: (x * 2)[_places(xp, 50_001, 211), _places(xp, 50_001, 403)],
    "grid": lambda xp, x: x[_places(xp, 301, 211)[:, None], _places(xp, 199, 403)],
    "apart": lambda xp, x: x[None][0, ::-1, _places(xp, 301, 403)],
    "of a transpose": lambda xp, x: x.T[_places(xp, 301, 403)],
    "mask": lambda xp, x: (x[x > 0], x[x > -3], x.T[x.T > 0]),
    "row mask": lambda xp, x: (x[x[:, 0] > -1], x[::2, x[0] > -1]),
    "mask and list": lambda xp, x: xp.stack([x, -x], axis=-1)[x > -1, [1]],
    "narrow indices": lambda xp, x: x[xp.arange(200).astype(xp.uint8)],
    "nothing": lambda xp, x: (x[[]], x[x > 99], x[:, :0][[1, 2]]),
    "booleans": lambda xp, x: (x[True], x[False]),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_reads(name):
    check(LARGE[name], sample((211, 403)), layout=True)


@pytest.mark.parametrize("size", [6, 50_001])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "complex64"])
def test_writes(size, dtype):
    def program(xp, x):
        x = x.copy()
        before, picked = x * 1, x[xp.arange(size)[::-1]]
        x[xp.abs(x) > 1] = 0
        x[xp.arange(size) // 2] = x
        x[xp.arange(size)[::-1]] += 1
        x[x != 1] = x[x != 1][::-1]
        x[0] = x[3]
        return x, before, picked

    check(program, sample(size, nd.result_type(dtype)))


@pytest.mark.parametrize("size", [5, 50_001])
def test_a_read_keeps_the_indices_that_it_was_given(size):
    x, indices = nd.arange(size) * 2, nd.arange(size)
    result = x[indices]
    indices[:] = 10**12
    assert_same(result, np.arange(size) * 2)


def test_an_array_may_index_itself():
    x = nd.asarray([1, 2, 0, 3])
    x[x] = x[::-1]
    assert x.tolist() == [2, 3, 0, 1]


def test_an_ndindex_is_a_key():
    x = nd.arange(6).reshape(2, 3)
    x[nd.NDIndex("1:, {}", 2)] = 9
    assert x[nd.NDIndex("-1")].tolist() == [3, 4, 9]


def test_the_last_duplicate_wins():
    x = nd.zeros(3)
    x[[2, 0, 2]] = [5, 6, 7]
    assert x.tolist() == [6, 0, 7]


def test_computed_integers_index_as_integers_do():
    x = nd.arange(6).reshape(2, 3)
    row, element = x[x[:, 0].argmax()], x[x[:, 0].argmax(), x[0].argmax()]
    row[:] = 0
    assert (x.tolist(), element.item()) == ([[0, 1, 2], [0, 0, 0]], 5)


@pytest.mark.parametrize("rows", [4, 40_000])
@pytest.mark.parametrize(
    "key",
    [
        lambda n: nd.arange(n + 1),
        lambda n: (nd.arange(n), -3),
        lambda n: (nd.arange(n), nd.arange(3)),
        lambda n: nd.ones(n + 1, nd.bool),
        lambda n: nd.zeros(n),
        lambda n: (nd.arange(n), 0, 0),
        lambda n: (..., nd.arange(2), ...),
        lambda n: 1.5,
        lambda n: "1",
        lambda n: 2**70,
        lambda n: [2**70],
    ],
)
def test_bad_keys_change_nothing(rows, key):
    x = nd.zeros((rows, 2))
    with pytest.raises(IndexError, match="index: "):
        x[key(rows)]
    with pytest.raises(IndexError, match="assign: "):
        x[key(rows)] = 1
    assert not x.any()


@pytest.mark.parametrize("size", [4, 40_000])
def test_bad_values_change_nothing(size):
    x = nd.zeros(size)
    for value, error in (([1, 2], ValueError), (nd.asarray(1j), TypeError), ("one", ValueError)):
        for key in (nd.arange(size), x == 0):
            with pytest.raises(error, match="assign: "):
                x[key] = value
    with pytest.raises(ValueError, match="needs a writable array"):
        nd.broadcast_to(x[0], (size,))[x == 0] = 1
    assert not x.any()
