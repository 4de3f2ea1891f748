"""ND4J's parts: orders, strides, arrays over buffers, tensors along axes and finiteness checks."""

import array

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import ndfuse as nd

shapes = pytest.mark.parametrize("shape", [(3, 4, 5), (37, 41, 43)])


@shapes
@pytest.mark.parametrize("letter", "cCfF")
def test_order_is_taken_in_either_case(mode, shape, letter):
    order, data = letter.upper(), np.arange(np.prod(shape), dtype=float).reshape(shape)
    x = nd.asarray(data)
    made = [make(shape, order=letter) for make in (nd.zeros, nd.ones, nd.empty)]
    made += [nd.array(data, order=letter), x.copy(letter), nd.NDManager().ones(shape, order=letter)]
    for y in made:
        assert y.order == order
        assert y.strides == tuple(n * y.itemsize for n in nd.strides_for(shape, letter))
    assert_array_equal(x.flatten(letter).numpy(), data.flatten(order))
    assert_array_equal(x.reshape(-1, 1, order=letter).numpy(), data.reshape(-1, 1, order=order))


@shapes
def test_order_and_is_view_of_views(mode, shape):
    x = nd.ones(shape)
    views = [x.T, x[::2, 1:], x[::-1], x.swapaxes(0, 1), x[0].broadcast(2, *shape[1:]), x[0, 0]]
    assert [v.order for v in views] == ["F", "C", "C", None, "C", "C"]
    assert all(v.is_view for v in (*views, x.reshape(-1), x[:]))
    assert not any(y.is_view for y in (x, x + 1, x.T.copy(), x[0, 0, 0], x[x > 0]))


@pytest.mark.parametrize("shape", [(), (7,), (2, 1, 3), (1, 4)])
@pytest.mark.parametrize("order", "CF")
def test_strides_for_counts_elements(shape, order):
    assert nd.strides_for(shape, order) == np.empty(shape, np.uint8, order).strides


def test_state_can_be_views_of_one_flat_array(mode):
    flat = nd.zeros(12)
    first, second = (half.reshape(2, 3, order="f", copy=False) for half in flat.split(2))
    first[0] += 1
    second[:, 0] = 2
    assert flat.tolist() == [1, 0, 1, 0, 1, 0, 2, 2, 0, 0, 0, 0]
    with pytest.raises(ValueError, match="needs a copy"):
        first.reshape(6, copy=False)


def test_ragged_rows_are_named():
    with pytest.raises(ValueError, match=r"row \[2\]"):
        nd.array([[1, 2], [3, 4], [5]], order="f")


@pytest.mark.parametrize("size", [6, 70_002])
def test_frombuffer_shares_both_ways(mode, size):
    buffer = array.array("f", range(size + 1))
    x = nd.frombuffer(buffer, nd.float32, offset=4, shape=(2, -1), order="f")
    doubled = x * 2
    buffer[1] = 50
    assert_array_equal(doubled.numpy(), 2 * np.arange(1, size + 1).reshape(2, -1, order="F"))
    x += 1
    assert (x.item(0, 0), buffer[0], buffer[-1]) == (51, 0, size + 1)


def test_frombuffer_of_bytes_and_copies(mode):
    x = nd.frombuffer(np.arange(3.0).tobytes(), count=2)
    assert (x + 1).tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    raw = b"\0\0\1\0\2"
    assert nd.frombuffer(raw, ">i2", offset=1).tolist() == [1, 2]
    buffer = bytearray(raw)
    copy = nd.frombuffer(buffer, "<i2", offset=1, copy=True)
    buffer[1] = 9
    assert copy.tolist() == [256, 512]
    assert nd.frombuffer(b"\x80\x3f", "bfloat16").tolist() == [1]


@pytest.mark.parametrize(
    ("error", "buffer", "options"),
    [
        (ValueError, bytes(7), {}),
        (ValueError, bytes(8), {"count": 2}),
        (ValueError, bytes(8), {"offset": 16}),
        (ValueError, bytes(8), {"offset": -8}),
        (ValueError, bytes(8), {"shape": (2, 2)}),
        (ValueError, bytearray(9), {"offset": 1}),
        (ValueError, bytearray(8), {"dtype": ">f8"}),
        (ValueError, np.ones(4)[::2], {}),
        (TypeError, np.array([None]), {}),
        (TypeError, bytes(8), {"dtype": object}),
        (TypeError, "text", {}),
    ],
)
def test_frombuffer_refuses(error, buffer, options):
    with pytest.raises(error, match=r"^frombuffer: "):
        nd.frombuffer(buffer, **options)


@pytest.mark.parametrize("width", [4, 17_001])
def test_as_strided_reads_and_writes_as_numpy_does(mode, width):
    layouts = [
        ((3, width), (1, 1), 0),
        ((3, width), (width + 1, 1), 2),
        ((width, 2), (-2, 3), 3 * width),
        ((2, width), (0, 2), 1),
        ((), (), 5),
    ]
    for shape, steps, offset in layouts:
        data = np.arange(4.0 * width).reshape(width, 4).T * 2
        x = nd.arange(4.0 * width).reshape(width, 4).T * 2
        strides = [8 * step for step in steps]
        expected = as_strided(data.T.reshape(-1)[offset:], shape, strides)
        view = nd.as_strided(x, shape, strides, offset=8 * offset)
        assert_array_equal((view + 1).numpy(), expected + 1, strict=True)
        x += 1
        data += 1
        assert view.sum().item() == expected.sum()
        nd.as_strided(x, shape, steps, offset=offset, unit="elements")[...] = -1
        expected[...] = -1
        assert_array_equal(x.numpy(), data)


def test_as_strided_accepts_exactly_what_stays_inside():
    rng, x = np.random.default_rng(0), nd.arange(40)[29:9:-1]
    for _ in range(300):
        shape, steps, offset = rng.integers(1, 5, 2), rng.integers(-6, 7, 2), rng.integers(-22, 3)
        expected = 29 + offset + np.tensordot(steps, np.indices(shape), 1)
        if expected.min() >= 10 and expected.max() < 30:
            found = nd.as_strided(x, shape, steps, offset=offset, unit="elements")
            assert_array_equal(found.numpy(), expected)
        else:
            with pytest.raises(ValueError, match="needs a view inside"):
                nd.as_strided(x, shape, steps, offset=offset, unit="elements")


@pytest.mark.parametrize("size", [4, 70_001])
def test_as_strided_edges(mode, size):
    x = nd.ones(size)
    assert nd.as_strided(x, (0, 5), (2**70, 8)).shape == (0, 5)
    assert nd.as_strided(x, (1, 2), (2**70, 8)).tolist() == [[1, 1]]
    for shape, strides in [(2, 2**64), (2, 4), ((2, 2), 8), (-1, 8), ((2**40, 2**40), (0, 0))]:
        with pytest.raises(ValueError, match=r"^as_strided: "):
            nd.as_strided(x, shape, strides)
    with pytest.raises(ValueError, match="inside"):
        nd.as_strided(x[:0], 1, 8)
    for locked in (nd.as_strided(x, writeable=False), nd.as_strided(x.broadcast(2, size), size, 8)):
        with pytest.raises(ValueError, match="read-only"):
            locked[0] = 2


@shapes
def test_tensors_along_are_views_in_c_order(mode, shape):
    data = np.arange(np.prod(shape)).reshape(shape)
    x = nd.asarray(data)
    planes, lines = x.tensors_along((2, 0)), x.tensors_along(-2)
    assert (len(planes), len(lines)) == (shape[1], shape[0] * shape[2])
    assert_array_equal(np.stack([plane.numpy() for plane in planes], 1), data)
    assert_array_equal(lines[shape[2] + 2].numpy(), data[1, :, 2])
    assert [line.item(0) for line in lines[1:3]] == [1, 2]
    lines[-1].addi(1)
    data[-1, :, -1] += 1
    assert_array_equal(x.tensors_along(None)[0].numpy(), data)
    with pytest.raises(IndexError, match="tensors_along"):
        planes[shape[1]]


@pytest.mark.parametrize("size", [5, 70_001])
@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("log", lambda x: nd.log(x) * 2 + 1),
        ("divide", lambda x: (1 / x).sum()),
        ("sqrt", lambda x: nd.sqrt(x - 0.5) * 0),
        ("exp", lambda x: nd.exp(1000 - 1000 * x)),
    ],
)
def test_check_finite_names_the_first_operation_and_place(mode, size, name, work):
    x = nd.ones(size)
    x[3] = 0
    with (
        nd.config(check_finite=True),
        pytest.raises(nd.NonFiniteError, match=rf"^{name}: .*\(3,\)"),
    ):
        work(x)
    assert not nd.isfinite(work(x)).all()


@pytest.mark.parametrize("size", [5, 70_001])
def test_check_finite_covers_reductions_products_casts_and_writes(mode, size):
    x = nd.full(size, 3e38, nd.float32)
    with nd.config(check_finite=True):
        for work in (x.sum, lambda: x @ x, lambda: x.astype(nd.float16), lambda: x.muli(2)):
            with pytest.raises(nd.NonFiniteError, match="inf"):
                work()
    assert x.min().item() == x.max().item() == np.float32(3e38)


def test_check_finite_lets_given_infinities_through(mode):
    with nd.config(check_finite=True):
        assert nd.softmax(nd.asarray([-np.inf, 0, 0])).tolist() == [0, 0.5, 0.5]
        assert nd.where(nd.asarray([True, False]), 1.0, -np.inf).tolist() == [1, -np.inf]
        assert (nd.arange(2) // 0).tolist() == [0, 0]
