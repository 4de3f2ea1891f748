"""Operations that take another route on large input still give NumPy's results."""

import numpy as np
import pytest
from fresh import run
from oracle import check

import ndfuse as nd


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_a_long_sort_is_shared_and_stable(dtype, threads):
    x = np.random.default_rng(0).integers(-999, 999, 1_200_006).astype(dtype)
    if dtype != "int16":
        x[::1000], x[2::14] = np.nan, -0.0
    expected = np.sort(x[::2], kind="stable")
    with nd.config(threads=threads):
        found = np.asarray(nd.sort(nd.array(x)[::2]))
        same(nd.sort(nd.array(x)[None, ::2], descending=True)[0], -np.sort(-x[::2]))
    same(found, expected)
    same(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "members", [[3], [[1, 5], [5, 300]], [np.nan, 2.5, -0.0], np.uint64([7]), range(32), []]
)
@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_isin_with_few_members(mode, dtype, members, invert):
    x = np.random.default_rng(0).integers(-9, 50, (201, 403)).astype(dtype)
    if dtype == "float32":
        x[::7] = np.nan
    found = nd.isin(nd.array(x)[:, ::2].T, np.array(members), invert=invert)
    same(found, np.isin(x[:, ::2].T, members, invert=invert))


@pytest.mark.parametrize("shape", [(70_001,), (31, 33, 70)])
@pytest.mark.parametrize("share", [0, 0.3])
def test_argwhere(mode, shape, share):
    x = np.random.default_rng(0).random(shape) < share
    same(nd.argwhere(nd.array(x)[..., ::2]), np.argwhere(x[..., ::2]))


def test_a_choppy_mask_on_a_strided_array(mode):
    x = np.random.default_rng(0).normal(size=(301, 403))
    y = nd.array(x)[::-1, ::2].T
    same(y[y > 0], x[::-1, ::2].T[x[::-1, ::2].T > 0])


def test_storing_one_element_leaves_pending_readers_alone(mode):
    x = nd.arange(40_000.0).reshape(200, 200) * 1
    before = x + 1
    x[1, 1] = x[2, 2, ...]
    assert (x[1, 1].item(), before[1, 1].item()) == (402, 202)
    with pytest.raises(IndexError, match="assign: index 200"):
        x[200, 0] = 1.0


def test_a_few_indices_into_a_large_array(mode):
    x = np.arange(9 * 20_001).reshape(9, -1)
    y, rows = nd.array(x), nd.array([-1, 0, 3, -9])
    taken = y[rows]
    rows[0] = 2
    same(taken, x[[-1, 0, 3, -9]])
    with pytest.raises(IndexError, match="take: index 9 is out of bounds"):
        nd.take(y, [0, 9, 1], axis=0)


@pytest.mark.parametrize("name", ["percentile", "quantile", "nanpercentile", "nanquantile"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.parametrize("q", [0.5, [0.25, 0.5], np.float64(0.5), np.float32([0.5])])
def test_quantiles_promote_with_q(name, dtype, q):
    x = np.arange(12, dtype=dtype).reshape(3, 4)
    found = getattr(nd, name)(x, q, axis=0)
    # Before 2.4, NumPy took its own float64 for a Python float here.
    expected = getattr(np, name)(x, np.asarray(q) if type(q) is np.float64 else q, axis=0)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, 4 * np.finfo(expected.dtype).eps)


def test_whole_percentiles_in_a_list_are_float64():
    assert nd.percentile(nd.ones((3, 3), nd.float32), [10, 90], axis=0).dtype == nd.float64


@pytest.mark.parametrize("order", ["C", "F"])
def test_gathering_across_memory(order):
    rng = np.random.default_rng(0)
    data, places = rng.normal(size=(301, 3, 211)).copy(order), rng.integers(-200, 200, 157)
    for key in (np.s_[..., places], np.s_[places], np.s_[::-1, 1, places]):
        check(lambda xp, x, key=key: x[key], data, layout=True)
    check(lambda xp, x: xp.take(x, places, axis=0), data)
    weights = rng.normal(size=(301, 3, 157))
    expected = np.zeros_like(data)
    np.add.at(expected, np.s_[..., places], weights)
    found = nd.grad(lambda x: (x[..., places] * weights).sum())(nd.asarray(data))
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "svdvals", "pinv"])
def test_a_long_stack_is_shared_among_threads(name):
    x = np.random.default_rng(0).normal(size=(701, 2, 5, 5))
    with nd.config(threads=3):
        check(lambda xp, x: getattr(xp.linalg, name)(x), x, tolerance=1e-9)


@pytest.mark.parametrize("axis", [0, 1])
def test_partitions_are_shared_among_threads(axis):
    x = np.random.default_rng(0).normal(size=(501, 403))
    with nd.config(threads=3):
        check(lambda xp, x: [xp.partition(x, 7, axis), xp.argpartition(x, (7, -2), axis)], x)
        with pytest.raises(ValueError, match=r"partition: kth.*out of bounds"):
            nd.partition(x, 999, axis)


def test_integers_before_or_among_the_arrays_of_a_key(mode):
    def program(xp, x, mask, few):
        y = x.copy()
        y[1, mask] = x[2, mask]
        y[few, -1, :] = x[few, -2, :]
        y[0, few] = 5.0
        return y, x[few, 3], x[:, few, 3], x[few, :, 0]

    x = np.random.default_rng(0).normal(size=(4, 301, 150))
    check(program, x, x[0] > 1, np.array([3, 0]), layout=True)


def test_threads_and_the_compiler_serve_a_program_that_is_exiting():
    code = """
import atexit, ndfuse as nd
atexit.register(lambda: print(nd.sort(nd.exp(nd.zeros((600, 600))))[3, 3].item()))
"""
    assert run(code, NDFUSE_THREADS="3", PYTHONWARNINGS="error") == "1.0"


@pytest.mark.parametrize("n", [70_000, 70_001])
def test_frequencies(mode, n):
    check(lambda xp: [xp.fft.fftfreq(n, 0.3), xp.fft.rfftfreq(n, 3), xp.fft.fftfreq(np.int32(n))])


@pytest.mark.parametrize("step", [1, 2, -1])
def test_ufuncs_that_have_no_kernel_share_their_rows_among_threads(step, mode):
    a, b = np.random.default_rng(0).integers(-300, 300, (2, 700, 450))[..., ::step]
    x, y = nd.asarray(a), nd.asarray(b)
    for name in ("gcd", "lcm"):
        np.testing.assert_array_equal(getattr(nd, name)(x, y), getattr(np, name)(a, b), strict=True)
        np.testing.assert_array_equal(getattr(nd, name)(x, 12), getattr(np, name)(a, 12))
    np.testing.assert_array_equal(nd.ldexp(x / 7, y), np.ldexp(a / 7, b), strict=True)
    np.testing.assert_array_equal(nd.ldexp(x.T / 7, y[:, 0]), np.ldexp(a.T / 7, b[:, 0]))
    for found, expected in zip(nd.frexp(x / 7), np.frexp(a / 7), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("size", [1, 7, 50_000])
def test_resize_repeats_into_memory_of_its_own(size, mode):
    data = np.arange(size, dtype=np.float64)
    x = nd.asarray(data)
    found = nd.resize(x, (400, 300))
    found += 1
    np.testing.assert_array_equal(found, np.resize(data, (400, 300)) + 1)
    np.testing.assert_array_equal(x, data)


@pytest.mark.parametrize("wrap", [False, True])
def test_the_diagonal_of_a_large_view_is_filled_in_place(wrap, mode):
    data = np.zeros((900, 400))
    x = nd.asarray(data)
    before = x + 1
    nd.fill_diagonal(x[:, ::2], x[0, :3] + [1, 2, 3], wrap)
    np.fill_diagonal(data[:, ::2], [1, 2, 3], wrap)
    np.testing.assert_array_equal(x, data)
    assert before.max() == 1


def test_a_large_matrix_times_its_transpose(mode):
    data = np.random.default_rng(0).integers(-9, 10, (300, 70)).astype(np.float64)
    x = nd.asarray(data) + 1
    np.testing.assert_array_equal(x @ x.T, (data + 1) @ (data + 1).T)
    np.testing.assert_array_equal(x[1:] @ x[:-1].T, (data[1:] + 1) @ (data[:-1] + 1).T)
