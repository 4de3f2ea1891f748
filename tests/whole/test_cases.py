"""Kinds of fault that array libraries have shipped, each at sizes around every threshold."""

import numpy as np
import pytest

import ndfuse as nd

# Around a vector, the start of chains, the deferral threshold, and several tasks.
COPIES = [1, 5, 17, 2731, 10_923, 70_001]


@pytest.fixture(params=COPIES)
def tiled(request, mode):
    """Return a function that repeats a row, and one that checks every repeat of a result."""
    copies = request.param

    def make(values, dtype=None):
        return nd.asarray(np.tile(np.array(values, dtype), (copies, *[1] * np.ndim(values))))

    def check(found, expected):
        assert found.shape[0] == copies
        np.testing.assert_array_equal(found, np.broadcast_to(expected, found.shape))

    with nd.config(threads=1 if copies == 17 else 3):
        yield make, check


def test_pending_reader_then_write(tiled):
    make, check = tiled
    x = make([5, 6, 7])
    doubled = x * 2
    x[:, 1:2] = 0
    check(doubled, [10, 12, 14])
    check(x, [5, 0, 7])


def test_equal_constants_share_nothing(tiled):
    make, check = tiled
    shape = make([0, 0]).shape
    p, q = nd.zeros(shape), nd.zeros(shape)
    nd.evaluate(p, q)
    p[:, 1] = 7
    check(q, [0, 0])


def test_write_to_a_view_of_pending_work(tiled):
    make, check = tiled
    y = make([[1, 2], [3, 4]]) + 0
    y[:, :, 0][:] = 9
    check(y, [[9, 2], [9, 4]])


def test_numpy_writes_behind_our_back(tiled):
    make, check = tiled
    outside = np.array(make([1.0, 2.0]))
    shared, copied = nd.asarray(outside, copy=False) + 1, nd.asarray(outside) + 1
    outside[:, 0] = 50
    check(shared, [2, 3])
    check(copied, [2, 3])


def test_a_source_outlives_the_shared_memory_that_it_was_stored_in(tiled):
    make, check = tiled
    outside = np.array(make([1.0, 2.0]))
    source = make([3.0, 4.0]) * 2
    nd.asarray(outside, copy=False)[...] = source
    outside[:] = 0
    check(source, [6, 8])


def test_exports_see_later_writes(tiled):
    make, check = tiled
    x = make([1.0, 2.0]) * 1
    seen = np.asarray(x)
    x += 1
    check(seen, [2, 3])


def test_overlap(tiled):
    make, check = tiled
    x, a, b = make([[0, 1], [2, 3]]), make([3, 1, 4, 1, 5]), make([1, 2, 3])
    x += x.mT
    a[:, 1:] = a[:, :-1]
    b[:, :2] = b[:, ::2]
    check(x, [[0, 3], [3, 6]])
    check(a, [3, 3, 1, 4, 1])
    check(b, [1, 3, 3])


def test_element_swap_and_running_best(tiled):
    make, _ = tiled
    a = make([1, 2, 3]) + 0
    a[0, 0], a[0, 2] = a[0, 2], a[0, 0]
    assert a[0].tolist() == [3, 2, 1]
    best = total = a.max()
    total += 1
    assert (best.item(), total.item()) == (3, 4)


def test_negative_strides(tiled):
    make, check = tiled
    x, out = make([0.0, 1, 2, 3]), make([0.0] * 4)
    out[::-1, ::-1] = 3 * x[::-1, ::-1]
    check(out, [0, 3, 6, 9])


def test_reshape_after_transpose(tiled):
    make, check = tiled
    t = (make([[0, 1, 2], [3, 4, 5]]) + 0).mT
    check(t.reshape(-1, 6), [0, 3, 1, 4, 2, 5])
    check(t.reshape(-1, 6, order="F"), [0, 1, 2, 3, 4, 5])


def test_nan_in_reductions_and_sorting(tiled):
    make, check = tiled
    a = make([2, np.nan, 9, np.nan])
    assert (a.argmax().item(), a.argmin().item()) == (1, 1)
    check(a.argmax(1), 1)
    check(a.max(1), np.nan)
    check(nd.sort(make([4, -np.nan, -np.inf, np.inf, 0])), [-np.inf, 0, 4, np.inf, np.nan])


def test_empty(mode):
    x = nd.zeros((3, 0))
    assert (x.sum().item(), x.prod().item()) == (0, 1)
    assert np.isnan(x.mean().item())
    with pytest.raises(ValueError, match="max: needs at least one element"):
        x.max()


def test_integers_never_trap(tiled):
    make, check = tiled
    for dtype in (np.int32, np.int64):
        low = np.iinfo(dtype).min
        check(make([low, 9], dtype) // -1, [low, -9])
        check(make([low, 9], dtype) % -1, [0, 0])
        check(make([-7, 0, 7], dtype) % 0, [0, 0, 0])


def test_errors_are_raised_at_their_line(tiled):
    make, check = tiled
    x = make([2, 0])
    with pytest.raises(ValueError, match="pow"):
        x ** make([1, -1])
    with pytest.raises(ValueError, match="add: needs shapes that broadcast"):
        x + make([1, 2, 3])
    with pytest.raises(TypeError, match="divide: cannot store a float64 result"):
        x /= 2
    with pytest.raises(OverflowError, match="add"):
        x.astype(nd.uint8) + 256
    with pytest.raises(IndexError):
        x[:, 2]
    with pytest.raises(ValueError, match="read-only"):
        nd.broadcast_to(x, (2, *x.shape))[0] = 1
    check(x, [2, 0])


def test_softmax_range(tiled):
    make, check = tiled
    check(nd.softmax(make([900.0, 900.0])), [0.5, 0.5])
    check(nd.softmax(make([-np.inf, 0, 0])), [0, 0.5, 0.5])


def test_nothing_is_contracted_or_left_unrounded(tiled):
    make, check = tiled
    s = make([0.3, 0.7], np.float32) * 1e12
    check(nd.exp(s - s.max()), [0, 1])
    check(make([2049, 70000], np.float32).astype(nd.float16).astype(nd.float32), [2048, np.inf])
    check(nd.log2(make([2.0**-140], np.float32)), [-140])


def test_a_zero_factor_survives_overflow(tiled):
    make, _ = tiled
    assert make([0.0, *[1e200] * 7]).prod().item() == 0
    assert make([2.0**600, 2.0**-600] * 4).prod().item() == 1


def test_sums_are_accurate_down_columns(mode):
    assert nd.ones((17_000_000, 2), nd.float32).sum(0).tolist() == [17e6, 17e6]
    tenths = nd.asarray(np.full((300_000, 3), 0.1))
    np.testing.assert_allclose(tenths.sum(0), 30_000, rtol=1e-15)


@pytest.mark.parametrize("shape", [(3,), (7, 3), (1000, 37), (70_001,)])
def test_constant_float32_data_has_no_variance(mode, shape):
    x = nd.asarray(np.full(shape, 1000.1, np.float32))
    for axis in (None, 0, -1):
        assert not np.any(np.asarray(x.var(axis)))
        assert np.all(np.asarray(x.mean(axis)) == np.float32(1000.1))


def test_past_two_billion_elements(mode):
    x = nd.broadcast_to(nd.asarray([1, 2], nd.uint8), (2**31 + 1, 2))
    assert x[2**31, 1].item() == 2
    if mode == "auto":
        assert x.sum().item() == 3 * (2**31 + 1)
        assert (nd.arange(2**31 + 9) == 2**31 + 5).argmax().item() == 2**31 + 5


def test_duplicate_indices(tiled):
    make, check = tiled
    a = make([0.0, 0, 0])
    a[:, [2, 0, 2]] = [5, 6, 7]
    check(a, [6, 0, 7])
