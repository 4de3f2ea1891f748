"""NumPy's own functions, called on our arrays."""

from collections import deque

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

CALLS = {
    "ufuncs": lambda x: (np.exp(x), np.arctan2(1, x), np.absolute(x), np.divmod(x, 2)),
    "mixed": lambda x: (np.ones(x.shape[1]) + x, np.float32(2) * x, np.eye(len(x)) @ x),
    "other ufuncs": lambda x: (np.modf(x), np.heaviside(x, 0.5), np.add(x, 1, dtype=np.float32)),
    "methods": lambda x: (np.add.reduce(x), np.maximum.accumulate(x), np.add.outer(x[0], x[1])),
    "reductions": lambda x: (
        np.mean(x),
        np.sum(x, 0, np.float64, None, True),
        np.amax(a=x, axis=1),
    ),
    "spare keywords": lambda x: (
        np.sum(x, where=x > 0),
        np.max(x, initial=99),
        np.sum(x, out=None),
    ),
    "statistics": lambda x: (np.var(x, 0, None, None, 1), np.std(x, ddof=1), np.median(x, axis=0)),
    "clip": lambda x: (np.clip(x, 0, None), np.clip(x, a_max=1, a_min=0), np.around(x, 1)),
    "where": lambda x: (np.where(x > 0), np.where(x > 0, x, 0)),
    "joining": lambda x: (np.concatenate([x, np.ones(x.shape)], 1), np.block([[x], [x]])),
    "shapes": lambda x: (np.reshape(x, -1), np.ravel(x.T, "K"), np.transpose(x), np.rot90(x)),
    "creation": lambda x: (np.zeros_like(x, shape=3), np.ones(2, like=x), np.full_like(x, 2)),
    "sorting": lambda x: (np.sort(x, axis=0), np.argsort(x, kind="stable"), np.lexsort(x[:2])),
    "linalg": lambda x: (
        np.linalg.norm(x, axis=1),
        np.linalg.svd(x[:3, :3]),
        np.linalg.pinv(x[:2]),
    ),
    "real eigenvalues": lambda x: np.linalg.eigvals(x[:2] @ x[:2].T),
    "fft": lambda x: (np.fft.rfft(x), np.fft.fft2(x)),
    "another module's sqrt": lambda x: np.emath.sqrt(x),
    "lacking": lambda x: (np.interp(x, [0, 1], [2, 5]), np.cov(x[:3]), np.gradient(x)),
    "other containers": lambda x: np.choose(x > 0, deque([x, -x])),
    "einsum": lambda x: np.einsum("ij,ij->i", x, x, optimize=True),
    "pad": lambda x: (
        np.pad(x, 1),
        np.pad(x, 1, "constant", constant_values=3),
        np.pad(x, 1, "mean"),
    ),
}


@pytest.mark.parametrize("shape", [(4, 10), (211, 406)])
@pytest.mark.parametrize("name", CALLS)
def test_results_are_numpys_in_our_arrays(mode, name, shape):
    check(lambda xp, x: CALLS[name](x[:, ::2]), sample(shape), tolerance=1e-12)


def test_numpy_calls_stay_fused():
    import scipy.special

    x = nd.asarray(sample((300, 400)))
    y = np.clip(np.exp(x) + scipy.special.erf(x), 0, 1)
    assert (np.shape(y), np.ndim(y), np.iscomplexobj(y)) == ((300, 400), 2, False)
    assert np.result_type(y, 1) == nd.float64
    assert len(nd.explain(y).kernels) == 1
    assert len(nd.explain(np.mean(np.where(y > 0.5, y, 0), axis=1)).kernels) == 1


WRITES = {
    "out": lambda x: np.multiply(x, 2, out=x),
    "out where": lambda x: np.add(x, 1, out=x, where=x > 0),
    "two outs": lambda x: np.modf(x[0] * 3, out=(x[1], x[2])),
    "reduction": lambda x: np.sum(x, 0, None, x[1]),
    "lacking": lambda x: np.choose(x[0] > 0, [x[1], x[2]], out=x[0]),
    "at": lambda x: np.add.at(x, ([0, 0, 1], [2, 2, 1]), 1),
    "copyto": lambda x: np.copyto(x[::2], x[0], where=x[1] > 0),
    "put": lambda x: np.put(x, [1, 5], [7, 8]),
    "fill_diagonal": lambda x: np.fill_diagonal(x, 9),
    "nan_to_num": lambda x: np.nan_to_num(np.multiply(x, np.nan, out=x), copy=False, nan=4),
    "through a view": lambda x: np.rot90(x[1:])[0].fill(3),
    "through split views": lambda x: np.hsplit(x, 2)[1].fill(3),
}


@pytest.mark.parametrize("shape", [(4, 6), (211, 406)])
@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_the_array_and_not_its_pending_readers(mode, name, shape):
    def program(xp, x):
        x = x.copy()
        before = x + 1
        WRITES[name](x)
        return x, before

    check(program, sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("size", [3, 40_001])
def test_numpy_arrays_can_be_written_to(mode, size):
    x, total = nd.arange(float(size)), np.ones(size)
    same = total
    total += x * 2
    assert total is same
    np.testing.assert_array_equal(total, 1 + 2 * np.arange(size))
    assert np.cumsum(x, out=total) is same
    np.testing.assert_array_equal(total, np.arange(size).cumsum())
    np.copyto(total, x)
    np.testing.assert_array_equal(total, np.arange(size))


def test_out_is_returned():
    x, out = nd.ones((2, 2)), nd.zeros(2)
    assert np.sum(x, axis=0, out=out) is out
    assert np.cbrt(x[0], out=out, where=True) is out


def test_results_do_not_share_memory_with_numpy_arguments():
    data = np.ones((2, 2, 2))
    _, result = np.dsplit(data, nd.asarray([1]))
    data[:] = 5
    assert_same(result, np.ones((2, 2, 1)))


def test_results_that_are_not_numbers_stay_as_they_are():
    x = nd.arange(2)
    assert np.array2string(x) == "[0 1]"
    assert (np.timedelta64(3, "D") * x).tolist()[1].days == 3


def test_save_writes_numpys_format(tmp_path):
    np.save(tmp_path / "x", nd.arange(3))
    assert np.load(tmp_path / "x.npy").tolist() == [0, 1, 2]


def test_errors_are_ours_and_change_nothing():
    x = nd.ones(3)
    with pytest.raises(ValueError, match="add: needs shapes"):
        np.add(x, nd.ones(2), out=x)
    with pytest.raises(IndexError):
        np.put(x, [0, 9], [5, 5])
    assert x.tolist() == [1, 1, 1]


def test_other_array_types_get_their_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "ufunc"

        def __array_function__(self, *args):
            return "function"

    assert np.add(nd.ones(1), Other()) == "ufunc"
    assert np.concatenate([nd.ones(1), Other()]) == "function"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(mode, dtype):
    data = sample((4, 6), nd.result_type(dtype))
    check(lambda xp, x: (np.abs(x), np.rot90(x), np.fmax(x, x[0]), np.hstack([x, x])), data)
