"""Memory that other libraries can see: writes arrive, and deferred work is not disturbed."""

import csv
import io
import sys
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import ndfuse as nd

sizes = pytest.mark.parametrize("side", [3, 60, 110, 200])

EXPORTS = {
    "asarray": np.asarray,
    "numpy": nd.NDArray.numpy,
    "dlpack": np.from_dlpack,
    "view of a view": lambda x: np.asarray(x.T).T[...],
    "buffer": lambda x: np.asarray(memoryview(np.asarray(x))),
}


def square(side):
    return np.asfortranarray(np.random.default_rng(side).normal(size=(side, side)))


@sizes
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_writes_through_an_export_reach_the_array_and_no_earlier_result(mode, side, export):
    data = square(side)
    x = nd.asarray(data) * 1
    before = x * 2
    view = export(x)
    during = [x * 2, x[:, :1] - x[:1], x.sum(axis=0) * 0 + x[0]]
    view[...] = 7
    x += 1
    assert_array_equal(view, 8)
    assert_array_equal(x, 8)
    for found, expected in zip(
        [before, *during], [data * 2, data * 2, data[:, :1] - data[:1], data[0]], strict=True
    ):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_array_is_private_again_once_its_export_is_gone(export):
    with nd.config(mode="auto"):
        x = nd.asarray(square(200))
        view = export(x)
        assert not nd.explain(x * 2).kernels
        del view
        assert nd.explain(x * 2).kernels


def test_all_pairs_of_shared_memory_are_not_stored():
    with nd.config(mode="auto"):
        data = np.random.default_rng(0).normal(size=(3000, 3))
        for points in (nd.asarray(data, copy=False), nd.asarray(data)):
            view = np.asarray(points)
            distances = ((points[:, None] - points) ** 2).sum(axis=2).min(axis=1)
            column = nd.broadcast_to(points[:, :1], (3000, 3000)) - points[:, 0]
            (kernel,) = nd.explain(distances).kernels
            assert [layout for layout, _ in kernel.stores] == ["float64[3000]"]
            assert nd.explain(column).kernels
            expected = view[7, 0] - view[:, 0]
            view *= 2
            assert_array_equal(column[7], expected)


@sizes
def test_scipy_overwrites_an_array(mode, side):
    data = square(side)
    x = nd.asarray(data)
    y = x * 2
    factors, _ = scipy.linalg.lu_factor(x, overwrite_a=True)
    assert_array_equal(y, data * 2)
    assert_array_equal(x, factors)


def test_a_library_that_ignores_a_read_only_flag_disturbs_nothing(mode):
    x = nd.asarray(data := square(200))
    y = x * 2
    scipy.linalg.lapack.dgetrf(x.numpy(writable=False), overwrite_a=True)
    assert_array_equal(y, data * 2)


def test_cython_takes_an_array_as_a_writable_buffer():
    assert_allclose(Rotation.from_rotvec(nd.asarray([0, 0, 1.0])).magnitude(), 1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="a class can be a buffer from Python 3.12")
@sizes
def test_a_memoryview_shares_the_memory(mode, side):
    x = nd.zeros((side, side))
    y = x + 1
    memoryview(x)[1, 2] = 5
    assert (x[1, 2].item(), y[1, 2].item()) == (5, 1)


def test_a_plot_takes_columns_for_columns():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    assert len(figure.subplots().boxplot(nd.zeros((100, 4)))["boxes"]) == 4


def test_a_number_is_written_with_all_its_digits(mode):
    x, text = nd.asarray([0.1, 0.2, 0.4]), io.StringIO()
    csv.writer(text).writerow([x.mean(), x.argmax(), x.all(), x.astype(nd.float32)[0]])
    assert text.getvalue() == f"{x.mean().item()},2,True,0.1\r\n"


def test_a_subclass_changes_nothing():
    class Mine(nd.NDArray):
        pass

    assert type(nd.ones(3)) is type(nd.ones(100_000) * 2) is nd.NDArray is not Mine


@sizes
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_real_and_imaginary_parts_are_views(mode, side, dtype):
    start = (square(side) + 1j * square(side).T).astype(dtype)

    def program(xp):
        z = xp.array(start)
        real, imaginary = xp.real(z), z[::-1, 1:].imag
        earlier = real * 2
        real[0] = 5
        imaginary += real[:, 1:]
        z[1] = 3j
        np.imag(z)[:, 0] *= 2
        z.T.real[2:] = imaginary.T[1:] * 2
        return z, real, imaginary, earlier, real.ravel()[xp.arange(side) * 2], real[:, :1] - real[0]

    for run in (program, lambda xp: nd.jit(lambda: program(xp), strict=True)()):
        for found, expected in zip(run(nd), program(np), strict=True):
            assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("side", [1, 3, 200])
def test_gradients_follow_writes_through_the_parts(mode, side):
    def loss(z, w):
        imaginary = z.imag
        z *= 2
        z.real[...] = imaginary * w
        z.imag[:1] += w[:1]
        return (z.real + 3 * imaginary).sum()

    z, w = square(side) + 1j * square(side).T, square(side) * 2
    by_w = 2 * z.imag
    by_w[:1] += 3
    gradient = nd.grad(loss, (0, 1))
    for function in (gradient, nd.jit(gradient, strict=True)):
        found = function(nd.asarray(z), nd.asarray(w))
        assert_allclose(found[0], 2j * (w + 3))
        assert_allclose(found[1], by_w)


def test_a_copied_number_is_a_number(mode):
    x = nd.arange(100_000.0)
    for copy in (lambda t: t.copy(), lambda t: t.T, lambda t: t.reshape(()), lambda t: t.real):
        best = t = copy(x.sum())
        t += 1
        assert t.item() - best.item() == 1


@pytest.mark.parametrize("size", [3, 10_000, 100_000])
def test_errors_are_raised_at_their_line_when_asked_for(mode, size):
    x = nd.zeros(size)
    earlier = 1 / x
    for line in (lambda: 1 / x, lambda: nd.log(x), lambda: nd.jit(lambda y: 1 / y)(x)):
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide"):
            line()
    with np.errstate(divide="raise"):
        assert nd.isinf(earlier).all()
        assert nd.isnan(x / x).all()


@pytest.mark.parametrize("action", ["ignore", "error", "default"])
@pytest.mark.parametrize("shuffle", [np.random.shuffle, np.random.default_rng(0).shuffle])
def test_numpys_shuffle_never_duplicates_rows(action, shuffle):
    x = nd.arange(40).reshape(20, 2)
    with warnings.catch_warnings():
        warnings.simplefilter(action)
        with pytest.raises(UserWarning, match="shuffling"):
            shuffle(x)
        warnings.simplefilter("ignore")
        shuffle(vector := nd.arange(40))
    assert x.ravel().tolist() == sorted(vector.tolist()) == list(range(40))


@pytest.mark.parametrize("other", [None, "a", object(), Fraction(1, 2), {}])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, complex])
def test_comparing_with_another_type_gives_an_array(mode, other, dtype):
    data = np.array([[0.5, 1], [0, 2]]).astype(dtype)
    assert_array_equal(nd.asarray(data) == other, data == other, strict=True)
    assert_array_equal(other != nd.asarray(data), other != data, strict=True)


def test_a_masked_row_has_no_gradient(mode):
    x = nd.asarray([[-np.inf, -np.inf], [0, 0]])
    for inner in (
        lambda x: nd.logsumexp(x, axis=1),
        lambda x: nd.logaddexp(x[:, 0], x[:, 1]),
        lambda x: nd.logaddexp.reduce(x, axis=1),
    ):
        found = nd.grad(lambda x: nd.logsumexp(inner(x)))(x)  # noqa: B023
        assert found.tolist() == [[0, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    "arrange",
    [lambda a: a[:, :40_000], lambda a: a[::-1, ::-1], lambda a: a.T, lambda a: a[::2]],
)
@pytest.mark.parametrize("part", [lambda x: x[1], lambda x: x.T, nd.flip, lambda x: x[:, 1]])
def test_reading_shared_memory_never_changes_it(mode, arrange, part):
    whole = np.ones((4, 50_000))
    result = part(nd.asarray(arrange(whole), copy=False)) * 2
    assert (result == 2).all() and (whole == 1).all()
    assert not np.shares_memory(np.asarray(result), whole)


def test_shuffling_a_vector_does_not_silence_the_guard_for_rows():
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        with pytest.raises(UserWarning, match="shuffling"):
            for x in nd.arange(5), nd.arange(12).reshape(6, 2):
                np.random.shuffle(x)
    assert x.ravel().tolist() == list(range(12))


def test_a_number_is_exported_as_a_copy(mode):
    largest = nd.arange(5.0).max()
    np.asarray(largest)[...] += 1
    assert largest.item() == 4


def test_a_trace_refuses_a_write_that_an_export_would_miss():
    def stale(x):
        total = nd.zeros(3)
        view = np.asarray(total)
        total += 1
        return x + view

    with pytest.raises(nd.TracingError, match="would miss the write"):
        nd.jit(nd.grad(lambda x: stale(x).sum()), strict=True)(nd.ones(3))
    assert nd.jit(stale)(nd.ones(3)).tolist() == [2, 2, 2]
