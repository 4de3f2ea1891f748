"""Sparse arrays, against NumPy on the same elements."""

import copy
import operator
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from samples import assert_same, loaded, saved

import ndfuse as nd
from ndfuse import sparse

FORMATS = ["coo", "csr", "row_sparse"]
DTYPES = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "complex128"]
each_format = pytest.mark.parametrize("format", FORMATS)


def _random(shape, seed=0, dtype="float64", density=0.3):
    """Small whole numbers, so that every sum is exact, with some rows empty."""
    generator = np.random.default_rng(seed)
    data = generator.integers(1, 4, shape) * (generator.random(shape) < density)
    data[1::3] = 0
    return data.astype(nd.bfloat16 if dtype == "bfloat16" else dtype)


def _check(found, expected):
    """Also check that the indices are in the order that SciPy's loops are promised."""
    if isinstance(found, sparse.SparseArray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        is_rows = found.sparse_format == "row_sparse"
        places = [x.tolist() for x in ([found.indices] if is_rows else found.coords)]
        places = list(zip(*places, strict=True))
        assert places == sorted(set(places))
        found = found.to_dense()
    assert isinstance(found, nd.NDArray)
    assert (found.shape, found.dtype) == (np.shape(expected), expected.dtype)
    assert np.array_equal(found.numpy(), expected)


def _both_ways(data, format):
    """The array as it is stored, and as the transpose of another."""
    return sparse.to_sparse(data, format), sparse.to_sparse(data.T, format).T


@each_format
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_behaves_as_in_numpy(format, dtype):
    a, b = _random((7, 5), 0, dtype), _random((7, 5), 1, dtype)
    s, t = sparse.to_sparse(a, format), sparse.to_sparse(b, format)
    for other in FORMATS:
        _check(s.to_sparse(other), a)
    _check(s + t, a + b)
    _check(s * t, a * b)
    _check(s * 2, np.asarray(nd.asarray(a) * 2))
    _check(s.T, a.T)
    _check(s[[4, 0]], a[[4, 0]])
    _check(s[2], a[2])
    for axis in (None, 0, 1):
        _check(s.sum(axis), a.sum(axis))
    product = np.asarray(nd.matmul(a, b.T))
    for found in (s @ b.T, a @ t.T, s @ t.T):
        assert np.array_equal(sparse.to_dense(found), product)


@each_format
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (1, 1), (4, 3)])
def test_empty_arrays(format, shape):
    a = np.zeros(shape)
    for s in (sparse.to_sparse(a, format), sparse.zeros(shape, format=format)):
        for found in (s + s, s * s, s.T.T, s[::-1], s * a, *map(s.to_sparse, FORMATS)):
            _check(found, a)
        _check(s @ a.T, a @ a.T)
        _check(a.T @ s, a.T @ a)
        _check(s @ s.T, a @ a.T)
        for axis in (None, 0, 1):
            _check(s.sum(axis), a.sum(axis))
        _check(loaded(saved(s))[0], a)


@each_format
def test_large_strided_pending_operands(format, mode):
    a, b = _random((701, 403), density=0.5), _random((45, 403), 1, density=1)
    s = sparse.to_sparse((nd.asarray(a.T) + 0).T, format)
    pending = (nd.asarray(b) * 2).T
    assert np.array_equal((s * 3) @ pending, 6 * a @ b.T)
    assert np.array_equal(pending.T @ s.T, 2 * b @ a.T)
    assert np.array_equal((s[5:600] * b[0]).to_dense(), a[5:600] * b[0])
    assert np.array_equal(s.sum(0), a.sum(0))


def test_a_product_of_sparse_matrices_works_like_any_other():
    a, b = _random((9, 8), density=0.5), _random((8, 9), 1, density=0.5)
    for use in (
        lambda x: x,
        lambda x: (2 * x).copy() + x.T,
        lambda x: x * x * a[:, 0],
        lambda x: x[2:7],
        lambda x: x[[5, 0]],
        lambda x: x @ x @ a,
        lambda x: x.sum(0) + x.sum(1),
    ):
        _check(use(sparse.to_sparse(a) @ sparse.to_sparse(b)), use(a @ b))
    _check(loaded(saved(sparse.to_sparse(a) @ sparse.to_sparse(b)))[0], a @ b)


def test_the_bits_do_not_depend_on_the_threads():
    matrix = scipy.sparse.random_array((3001, 900), density=0.15, format="csr", rng=0)
    s, x = sparse.from_scipy(matrix), np.random.default_rng(0).normal(size=(900, 5))
    wide = np.random.default_rng(1).normal(size=(3001, 33))
    thin = scipy.sparse.random_array((900, 50), density=0.02, format="csr", rng=1)
    results = []
    for threads in (1, 3):
        with nd.config(threads=threads):
            product = (s @ sparse.from_scipy(thin)).to_dense()
            results.append([s @ x, s @ x[:, 0], s.sum(0), s.sum(1), product, s.to_dense()])
            results[-1].append(s.T @ wide)
    expected = [matrix @ x, matrix @ x[:, 0], matrix.sum(0), matrix.sum(1)]
    expected += [(matrix @ thin).toarray(), matrix.toarray(), matrix.T @ wide]
    for one, three, wanted in zip(*results, expected, strict=True):
        assert_same(one, three)
        np.testing.assert_allclose(one, wanted, rtol=1e-12)


@each_format
@pytest.mark.parametrize("batch", [(), (4,), (2, 3, 4)])
def test_products_with_dense_on_either_side(format, batch, mode):
    a = _random((7, 5))
    left = _random((*batch, 7), 1, "float32", 1)
    right = _random((*batch[:-1], 5, *batch[-1:]), 2, "int32", 1)
    for s in _both_ways(a, format):
        for convert in (np.asarray, nd.asarray):
            _check(s @ convert(right), a @ right)
            _check(convert(left) @ s, left @ a)
        with pytest.raises(ValueError, match=r"matmul: .*\(7, 5\) and \(7,\)"):
            s @ np.ones(7)


@each_format
@pytest.mark.parametrize("other", FORMATS)
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
def test_two_formats_combine(format, other, function):
    a, b = _random((7, 5)), _random((7, 5), 1, "int16")
    for s in _both_ways(a, format):
        _check(function(s, sparse.to_sparse(b, other)), function(a, b))
        _check(function(s, nd.asarray(b)), function(a, b))
        _check(function(b, s), function(b, a))
    assert (s - s).nnz == 0


@each_format
def test_scaling_and_zero_preserving_functions(format, mode):
    a = _random((7, 5), dtype="float32")
    for s in _both_ways(a, format):
        for function in (
            operator.neg,
            abs,
            lambda x: 2 * x / 4,
            lambda x: x**2,
            lambda x: sum([x, x]),
        ):
            _check(function(s), function(a))
        for shape in [(), (1,), (5,), (7, 1), (7, 5)]:
            factor = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
            _check(nd.asarray(factor) * s, factor * a)
            _check(s / factor, a / factor)
        _check(s.map(nd.sqrt), np.sqrt(a))
        _check(s.map(lambda x: x > 1), a > 1)
        _check(s.astype(nd.int8), a.astype(np.int8))


@each_format
def test_nothing_densifies_silently(format):
    s = sparse.to_sparse(_random((4, 3)), format)
    for fills in (
        lambda: s + 1,
        lambda: 1 - s,
        lambda: s + np.ones(3),
        lambda: s * np.inf,
        lambda: s / 0,
        lambda: s / np.array([1, 0, 1]),
        lambda: s / s,
        lambda: s**0,
        lambda: s.map(nd.exp),
        lambda: s == s,
    ):
        with pytest.raises(ValueError, match="would fill in the zeros"):
            fills()
    for needs_dense in (np.asarray, nd.asarray, nd.exp):
        with pytest.raises(TypeError, match="to_dense"):
            needs_dense(s)


@pytest.mark.parametrize("format", ["coo", "row_sparse"])
@pytest.mark.parametrize("shape", [(9,), (5, 3, 4)])
def test_other_ranks(format, shape):
    a, b = _random(shape), _random(shape, 1)
    s = sparse.to_sparse(a, format)
    _check(s + sparse.to_sparse(b, format), a + b)
    _check(s * b[0], a * b[0])
    _check(s.T, a.T)
    _check(s[3], a[3])
    _check(s[1:4], a[1:4])
    for axis in (0, -1, None, *([(0, 2), (2, 1), 1] if a.ndim > 1 else [])):
        _check(s.sum(axis, keepdims=True), a.sum(axis, keepdims=True))
        _check(s.mean(axis), a.mean(axis))
    if a.ndim > 1:
        _check(s.transpose(0, 2, 1), a.transpose(0, 2, 1))
        _check(s[2, 1, 3], a[2, 1, 3])


@each_format
def test_rows(format, mode):
    a = _random((7, 5))
    parts = [np.s_[2:5], np.s_[5:2], np.s_[::-2], np.s_[-3:99], np.s_[1:3, :], -1, (3, 2), []]
    for s in _both_ways(a, format):
        for index in (*parts, [6, 0, 0, -2], a[:, 0] > 0, np.array([3], np.uint8)):
            _check(s[index], a[index])
        _check(s.slice(-1), a[-1:])
        _check(s[nd.asarray([2, 3])], a[2:4])
        for index in (7, [0, -8], 1.0, np.s_[:, 5], (0, 5), (0, 0, 0), [True]):
            with pytest.raises(IndexError):
                s[index]


def test_construction_sorts_and_adds_repeats():
    expected = np.array([[2, 0, 4], [0, 0, 0], [0, 9, 0]])
    _check(sparse.csr([1, 2, 3, 9], [2, 0, 2, 1], [0, 3, 3, 4], (3, 3)), expected)
    _check(sparse.coo([9, 1, 2, 3], [[2, 0, 0, 0], [1, 2, 0, 2]], (3, 3)), expected)
    rows = [[0, 4, 0], [2, 0, 4], [0, 2, 0], [0, 3, 0]]
    _check(sparse.row_sparse(rows, np.array([2, 0, 2, 2], np.uint64), (3, 3)), expected)
    far = sparse.coo(np.arange(5), [[2**59, 1, 2**59, 0, 1]], 2**60)
    assert (far.coords[0].tolist(), far.data.tolist()) == ([0, 1, 2**59], [3, 5, 2])


@pytest.mark.parametrize(
    ("make", "arguments", "error", "message"),
    [
        (sparse.csr, ([1], [0], [0, 1], (2, 2)), ValueError, r"indptr of shape \(3,\)"),
        (sparse.csr, ([1], [0], [1, 1, 1], (2, 2)), ValueError, "rise from 0 to 1"),
        (sparse.csr, ([1], [0], [0, 0, 0], (2, 2)), ValueError, "rise from 0 to 1"),
        (sparse.csr, ([1, 1], [0, 1], [0, 2, 1, 2], (3, 2)), ValueError, "rise from 0 to 2"),
        (sparse.csr, ([1], [2], [0, 1], (1, 2)), ValueError, "indices from 0 to 1, got 2"),
        (sparse.csr, ([1], [2**32], [0, 1], (1, 2)), ValueError, "indices from 0 to 1"),
        (sparse.csr, ([1], [0.0], [0, 1], (1, 2)), TypeError, "as integers"),
        (sparse.csr, ([1], [0], [0, 1], (1, 2, 3)), ValueError, "two axes"),
        (sparse.coo, ([1], [[-1]], (2,)), ValueError, "got -1"),
        (sparse.coo, ([1], [[0]], (2, 2)), ValueError, "each of 2 axes"),
        (sparse.coo, ([1, 2], [[0]], (2,)), ValueError, r"shape \(2,\)"),
        (sparse.coo, ([], [[], []], (2**40, 2**40)), ValueError, "addressed"),
        (sparse.row_sparse, ([[1]], [0], (2, 2)), ValueError, r"rows of shape \(2,\)"),
        (sparse.to_sparse, (np.ones((2, 2)), "csc"), ValueError, "format must be"),
        (sparse.to_sparse, (1.0, "coo"), ValueError, "at least one axis"),
        (sparse.from_scipy, (np.ones(2),), TypeError, "SciPy"),
    ],
)
def test_malformed_parts_are_refused(make, arguments, error, message):
    with pytest.raises(error, match=f"{make.__name__}: .*{message}"):
        make(*arguments)


def test_an_array_never_changes(mode):
    data, indices = nd.asarray([1.0, 2.0]), nd.asarray([0, 1], nd.int32)
    s = sparse.csr(data, indices, [0, 1, 2], (2, 2))
    data[:], indices[:] = 9, 9
    s.to_scipy().data[:] = s.to_dense()[:] = 9
    for part in (s.data, s.indices, s.indptr, *s.coords):
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 99
    for same in (s, s.copy(), copy.deepcopy(s), pickle.loads(pickle.dumps(s.T)).T):
        _check(same, np.diag([1.0, 2.0]))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
def test_scipy_in_and_out(kind):
    a = _random((6, 4))
    for theirs in (scipy.sparse.coo_array(a), scipy.sparse.coo_matrix(a)):
        s = sparse.from_scipy(theirs.asformat(kind))
        _check(s, a)
        for format in FORMATS:
            assert_same(s.to_sparse(format).to_scipy().toarray(), a)


@each_format
def test_special_values_are_stored(format):
    a = np.array([[np.nan, 0], [0, -np.inf], [5e-324, 0]])
    assert_same(sparse.to_sparse(a, format), a)


@pytest.mark.parametrize("format", ["coo", "csr"])
def test_float32_sums_are_accurate_along_both_axes(format):
    column = np.full((300_000, 1), 0.1, np.float32)
    exact = 300_000 * float(column[0, 0])
    assert sparse.to_sparse(column, format).sum(0).item() == pytest.approx(exact, rel=1e-6)
    assert sparse.to_sparse(column.T, format).sum(1).item() == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("format", ["coo", "row_sparse"])
def test_cost_follows_what_is_stored(format):
    s = sparse.row_sparse(np.ones((2, 4)), [5, 10**11], (10**12, 4)).to_sparse(format)
    (s + s).sum(0)
    tracemalloc.start()
    found = ((s + s) * s * 0.5)[3:].sum(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tolist() == [2.0] * 4
    assert peak < 1e6


@each_format
def test_files_keep_it_sparse(format):
    a = _random((7, 5))
    for s in _both_ways(a, format):
        found = loaded(saved({"s": s}))["s"]
        assert found.sparse_format == s.sparse_format.replace("coo", "csr")
        _check(found, a)


@each_format
def test_managers_close_only_the_array_that_they_were_given(format):
    a = _random((7, 5))
    s = sparse.to_sparse(a, format)
    flipped = s.T
    with nd.NDManager() as manager:
        given, kept = s * 2, s * 3
        nd.NDList(given, kept).attach(manager)
        assert given.manager is manager
        kept.detach()
    with nd.Workspace():
        _check(flipped[:2] @ (s @ np.ones(5)), a.T[:2] @ a.sum(1))
    _check(s @ np.ones(5), a.sum(1))
    s.close()
    _check(flipped[:2], a.T[:2])
    _check(kept, a * 3)
    for closed in (given, s):
        with pytest.raises(nd.ClosedArrayError):
            closed.to_dense()
