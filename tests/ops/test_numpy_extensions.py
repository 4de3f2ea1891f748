"""What NumPy users expect beyond the standard, against NumPy and SciPy."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special
from scipy.linalg import blas

import ndfuse as nd

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def _topk(x, k, axis=-1, largest=True):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis, "stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


NUMPY = SimpleNamespace(
    **vars(np),
    sliding_window_view=np.lib.stride_tricks.sliding_window_view,
    cumulative_max=np.maximum.accumulate,
    cumulative_min=np.minimum.accumulate,
    logsumexp=special.logsumexp,
    relu=lambda x: np.maximum(x, 0),
    softplus=lambda x: np.logaddexp(x, 0),
    silu=lambda x: x * special.expit(x),
    gelu=lambda x: x * special.ndtr(x.astype(float)).astype(x.dtype),
    topk=_topk,
)

# `x` is a strided matrix, `y` is another, and `holes` has NaNs.
CASES = {
    "dot": lambda m, x, y, _: (m.dot(x.T, y), m.inner(x, y[0]), m.vdot(x, y), m.dot(x, y[0, 0])),
    "outer": lambda m, x, y, _: (m.outer(x[0], y[:, 0]), m.kron(x, y[:2, :3])),
    "einsum": lambda m, x, y, _: (m.einsum("ij,ij->j", x, y), m.einsum("ij,kj", x, y)),
    "median": lambda m, x, y, holes: (m.median(x), m.median(x[1:], 0), m.median(holes, 1)),
    "percentile": lambda m, x, y, holes: (m.percentile(x, 30, 1), m.quantile(holes, 0.9, 0)),
    "isclose": lambda m, x, y, holes: m.isclose(holes, x, 0, 0.25, equal_nan=True),
    "argwhere": lambda m, x, y, _: (m.argwhere(x > y), m.flatnonzero(m.relu(x))),
    "angles": lambda m, x, y, _: (m.degrees(x), m.radians(y)),
    "split": lambda m, x, y, _: (*m.array_split(x, 3, -1), *m.split(y, [1, -2, 10**6])),
    "stack": lambda m, x, y, _: (m.vstack([x, y[0]]), m.hstack([x, y]), m.append(x, y[0])),
    "columns": lambda m, x, y, _: (m.column_stack([x, y[:, 0]]), m.dstack([x, y])),
    "activations": lambda m, x, y, _: (m.relu(x), m.softplus(x), m.gelu(x), m.silu(x)),
    "logsumexp": lambda m, x, y, _: (m.logsumexp(x), m.logsumexp(x, 0, keepdims=True)),
    "topk": lambda m, x, y, holes: (*m.topk(holes, 3), *m.topk(x, 2, 0, largest=False)),
    "pad": lambda m, x, y, _: (m.pad(x, 2, constant_values=3), m.pad(-x, (1, 9), "reflect")),
    "windows": lambda m, x, y, _: m.sliding_window_view(x, (2, 3)).max(axis=(2, 3)),
    "diag": lambda m, x, y, _: (m.diag(-x[0], -2), m.diag(-x[0], 1), m.diag(x[0]), m.diag(x, 1)),
    "nansum": lambda m, x, y, holes: (m.nansum(holes, 0), m.nanmean(holes, 1), m.nanmean(holes)),
    "nanvar": lambda m, x, y, holes: (m.nanvar(holes, 0, ddof=1), m.nanstd(holes)),
    "nanmax": lambda m, x, y, holes: (m.nanmax(holes, 0), m.nanmin(holes), m.fmax(holes, y)),
    "nanargmax": lambda m, x, y, holes: (m.nanargmax(holes, 1), m.nanargmin(holes)),
    "nanmedian": lambda m, x, y, holes: (m.nanmedian(holes, 1), m.nanpercentile(holes, 20, 0)),
    "nanprod": lambda m, x, y, holes: (m.nanprod(holes[:3], 0), m.nancumsum(holes[:3], 0)),
    "nan_to_num": lambda m, x, y, holes: m.nan_to_num(holes / 0, nan=2, posinf=5, neginf=-5),
    "running": lambda m, x, y, holes: (m.cumulative_max(holes, 1), m.cumulative_min(x, 0)),
    "average": lambda m, x, y, _: (*m.average(x, 1, abs(y[0]), True), m.average(x), m.ptp(x, 0)),
    "unique": lambda m, x, y, holes: (m.unique(holes), *m.unique(x, True, True, True)),
    "digitize": lambda m, x, y, holes: m.digitize(holes, [1, 0, -1], right=True),
    "fmod": lambda m, x, y, _: (m.fmod(x, y), m.heaviside(m.trunc(x), y), m.sinc(x)),
    "gradient": lambda m, x, y, _: (*m.gradient(x, 0.5), m.gradient(x, axis=1, edge_order=2)),
    "trapezoid": lambda m, x, y, _: (m.trapezoid(x, y[0]), m.trapezoid(x, dx=2, axis=0)),
    "polyval": lambda m, x, y, _: m.polyval(y[0, :4], x),
    "convolve": lambda m, x, y, _: (m.convolve(x.ravel(), y[0, :4]), m.convolve(x.ravel(), y[0])),
}
# These give float64 whatever they are given.
WIDE_CASES = {
    "cov": lambda m, x, y, _: (m.cov(x), m.cov(x, y, False, True), m.corrcoef(x), m.cov(x[0])),
    "interp": lambda m, x, y, _: m.interp(x, [-1, 0, 2], y[0, :3], right=9),
    "bincount": lambda m, x, y, _: m.bincount(abs(x).astype(int).ravel(), y.ravel(), 9),
}


def _inputs(shape, dtype):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, *shape)).astype(dtype)
    holes = x.copy()
    holes[::3, ::2] = np.nan
    return x, y, holes


def _strided(data):
    return nd.asarray(np.repeat(data[::-1], 2, 1))[::-1, ::2]


def _results(case, module, arrays):
    with np.errstate(all="ignore"):
        found = case(module, *arrays)
    return found if isinstance(found, tuple) else (found,)


def _compare(name, shape, dtype):
    case, inputs = (CASES | WIDE_CASES)[name], _inputs(shape, dtype)
    found = _results(case, nd, map(_strided, inputs))
    exact = _results(case, NUMPY, (x.astype(float) for x in inputs))
    for result, expected in zip(found, exact, strict=True):
        assert type(result) is nd.NDArray
        assert result.shape == expected.shape
        if expected.dtype.kind == "f":
            assert result.dtype == (np.float64 if name in WIDE_CASES else dtype)
            tolerance = EPSILON[dtype.name] * (1 if dtype.itemsize == 2 else 16)
            floor = tolerance * max(np.nanmax(abs(expected), initial=0), 1)
            np.testing.assert_allclose(result.numpy().astype(float), expected, 0, floor)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("name", CASES | WIDE_CASES)
def test_agrees_with_numpy(mode, name):
    _compare(name, (7, 9), nd.float64 if mode == "auto" else nd.float32)
    _compare(name, (181, 203), nd.float32)


@pytest.mark.parametrize("name", CASES | WIDE_CASES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(name, dtype):
    dtype = nd.zeros(0, dtype).dtype
    _compare(name, (7, 9), dtype)
    if name.startswith(("nan", "activations", "angles", "fmod", "isclose")):
        _compare(name, (181, 203), dtype)


def same(found, expected):
    assert (found.shape, found.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    np.testing.assert_allclose(found, expected, 1e-11, 1e-11)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("ba", [(2, 3)]),
        (",", [(), ()]),
        ("i,i", [(0,), (0,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("i,j", [(2,), (3,)]),
        ("ij,j", [(4, 3), (3,)]),
        ("ij,jk->ki", [(4, 1), (3, 2)]),
        ("aB,Bc->", [(4, 3), (3, 2)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...i,...->...i", [(2, 3, 2), (4, 3)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij, jk, kl, li ->", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("i,ij,j,k->k", [(2,), (2, 3), (3,), (4,)]),
        ("ij,ij,ij->ij", [(2, 3), (1, 3), (2, 1)]),
    ],
)
def test_einsum(mode, subscripts, shapes):
    rng = np.random.default_rng(1)
    for dtype in (np.int8, float, bool, complex) if mode == "auto" else (float,):
        arrays = [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]
        for options in ({}, {"dtype": dtype}):
            same(nd.einsum(subscripts, *arrays, **options), np.einsum(subscripts, *arrays))


def test_einsum_lists_views_and_order():
    x = nd.arange(6.0).reshape(2, 3)
    same(nd.einsum(x, [0, 1], x, [2, 1], [2, ..., 0]), x @ x.T)
    assert nd.einsum(x, [0, 1], out=x) is x
    nd.einsum("ij->ji", x)[2, 0] = 9
    assert x[0, 2] == 9
    # From left to right, this would make a matrix of 10**12 elements.
    v = nd.ones(10**6)
    assert nd.einsum("i,j,i,j", v, v, v, v) == 1e12


def test_compositions_fuse():
    x = nd.asarray(_inputs((300, 200), np.float32)[0])
    for result in (
        nd.einsum("ij,ij->i", x + 1, nd.gelu(x)),
        nd.logsumexp(x, 1, keepdims=True),
        nd.nanstd(x, 1),
        nd.polyval([1, 2, 3], nd.nan_to_num(x)),
        nd.sliding_window_view(x, 3, 1).mean(-1),
    ):
        assert len(nd.explain(result).kernels) == 1


@pytest.mark.parametrize("method", nd._ops.statistics.quantiles._PLACES)
def test_quantile_methods(method):
    q = np.array([[0, 0.125, 0.25, 0.3], [0.5, 0.625, 0.99, 1]])
    for count in (1, 4, 7, 8):
        x = np.random.default_rng(count).normal(size=(2, count, 1))
        options = {"method": method, "keepdims": count == 4}
        same(nd.quantile(x, q, (2, 1), **options), np.quantile(x, q, (2, 1), **options))
        x = np.append(x, [[[np.nan]], [[1.0]]], 1)
        same(nd.nanquantile(x, q[0], 1, **options), np.nanquantile(x, q[0], 1, **options))


@pytest.mark.parametrize("how", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode, how):
    for shape, widths in [((1,), 3), ((3,), (7, 11)), ((2, 3, 2), [(0, 1), (5, 0), (2, 3)])]:
        x = np.arange(np.prod(shape)).reshape(shape) + 1
        options = {"constant_values": np.negative(widths)} if how == "constant" else {}
        for given in (x, nd.asarray(x) + 0):
            same(nd.pad(given, widths, how, **options), np.pad(x, widths, how, **options))
    assert nd.pad(nd.zeros((0, 2)), [(0, 0), (1, 1)], how).shape == (0, 4)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_filter_modes(name):
    rng = np.random.default_rng(2)
    for m, n, how in itertools.product([1, 4, 5, 200], [2, 3, 4, 300], ["full", "same", "valid"]):
        a, v = (rng.normal(size=k) + 1j * rng.normal(size=k) for k in (m, n))
        for is_watched in (False, True):
            with nd.config(check_finite=is_watched):
                same(getattr(nd, name)(a, v, how), getattr(np, name)(a, v, how))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_histogram_has_numpys_bins(mode, dtype):
    # Many of these lie on an edge, or within rounding of one.
    x = (np.random.default_rng(3).integers(-30, 71, 40_001) * 0.1).astype(dtype)
    for args in [(), (100,), (1,), (7, (0, 3)), ([0, 1, 5], None, True, x * x), ("auto",)]:
        for found, expected in zip(nd.histogram(x, *args), np.histogram(x, *args), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
    same(nd.histogram(x * 0, 3)[0], np.histogram(x * 0, 3)[0])


def test_uneven_spacing_and_weights():
    rng = np.random.default_rng(4)
    x, places = rng.normal(size=(3, 6)), rng.random(6).cumsum()
    for order in (1, 2):
        found = nd.gradient(x, [0, 1, 5], places, edge_order=order)
        same(nd.stack(found), np.gradient(x, [0, 1, 5], places, edge_order=order))
    same(nd.trapezoid(x, x**2, axis=0), np.trapezoid(x, x**2, axis=0))
    options = {"fweights": [1, 2, 0, 3, 1, 1], "aweights": places, "ddof": 2}
    same(nd.cov(x * (1 + 2j) + x[::-1], **options), np.cov(x * (1 + 2j) + x[::-1], **options))
    cube = rng.normal(size=(6, 2, 3))
    same(nd.average(cube, (2, 0), x**2), np.average(cube, (2, 0), x**2))
    same(nd.dot(cube, cube.mT), np.tensordot(cube, cube.mT, (-1, -2)))
    same(nd.inner(cube, x.T), np.inner(cube, x.T))


def test_special_values(mode):
    inf, nan = np.inf, np.nan
    rows = [[-inf, -inf], [inf, 1], [nan, nan], [nan, -inf], [1e308, 1.5e308]]
    same(nd.logsumexp(rows, 1), [-inf, inf, nan, nan, 1.5e308])
    same(nd.median(rows, 1), [-inf, inf, nan, nan, 1.25e308])
    same(nd.nanmedian(rows, 1), [-inf, inf, nan, -inf, 1.25e308])
    same(nd.nanmax(rows, 1), [-inf, inf, nan, -inf, 1.5e308])
    same(nd.quantile([-inf, 1, 2, inf], [0, 1 / 3, 2 / 3, 0.9, 1]), [-inf, 1, 2, inf, inf])
    same(nd.nanvar([[nan, nan], [1, nan]], 1), [nan, 0])
    assert nd.nanargmax([nan, -inf]) == 1
    for gate in (nd.gelu, nd.silu, nd.softplus, lambda x: nd.gelu(x, approximate=True)):
        same(gate([-inf, inf, nan]), [0, inf, nan])
    assert nd.gelu(-10.0).item() == pytest.approx(-10 * special.ndtr(-10), rel=1e-12, abs=0)
    assert nd.gelu(1.0, approximate=True).item() == pytest.approx(0.8411919906)
    assert nd.isclose([inf, inf, nan, 1], [inf, -inf, nan, inf]).tolist() == [1, 0, 0, 0]
    assert nd.allclose(nd.asarray([3], nd.uint8), nd.asarray([4], nd.uint8), atol=1)
    assert nd.array_equal([nan], [nan], equal_nan=True) > nd.array_equal([1], [[1]])
    same(nd.nan_to_num([inf, -inf, nan]), np.nan_to_num([inf, -inf, nan]))
    a, b = np.array([-128, -128, 7, -7, 7], np.int8), np.array([-1, 3, 0, 3, -3], np.int8)
    same(nd.fmod(a, b), np.array([0, -2, 0, -1, 1], np.int8))


def test_empty_input():
    nothing = nd.zeros((2, 0))
    same(nd.median(nothing, 1), [np.nan] * 2)
    same(nd.nanquantile(nothing, 0.5, 1), [np.nan] * 2)
    same(nd.logsumexp(nothing, 1), [-np.inf] * 2)
    assert nd.median(nothing, 0).shape == nd.percentile(nothing, 5, 0).shape == (0,)
    assert nd.topk(nothing, 1, 0).indices.shape == (1, 0)
    assert nd.topk([1, 2], 0).values.shape == nd.bincount([]).shape == (0,)


def test_topk_ties_and_nans():
    x = np.random.default_rng(5).choice([0, 1, 2, np.nan], (50, 6))
    for k, largest in itertools.product(range(1, 7), [True, False]):
        same(nd.topk(x, k, largest=largest).indices, _topk(x, k, largest=largest)[1])


def test_patterns(mode):
    labels = np.random.default_rng(6).integers(0, 300, (2, 77))
    same(nd.one_hot(labels, 300), np.eye(300)[labels])
    same(nd.one_hot(labels, 300, axis=0, dtype=bool), labels == np.arange(300)[:, None, None])
    same(nd.identity(3, int), np.identity(3, int))
    same(nd.logspace(1, 3, 5, False, 2), np.logspace(1, 3, 5, False, 2))
    same(nd.geomspace(-1, -100, 4), np.geomspace(-1, -100, 4))


@pytest.mark.parametrize("op", ["assign", "add", "sub", "mul", "div", "min", "max"])
@pytest.mark.parametrize("rows", [5, 20_001])
def test_scatter_update(mode, op, rows):
    ufunc = {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "add": np.add}
    combine = (ufunc | {"min": np.minimum, "max": np.maximum}).get(op, lambda _, new: new)
    rng, indices = np.random.default_rng(7), np.array([[2, -1], [2, 0]])
    for axis, load in itertools.product([0, 1], [nd.asarray, _strided]):
        data = rng.normal(size=(rows, 3))
        x, updates = load(data), rng.normal(size=data.take(indices, axis).shape)
        before, expected = x + 0, data.copy()
        assert nd.scatter_update(x, indices, updates, op, axis) is x
        lanes = np.moveaxis(expected, axis, 0)
        for place in np.ndindex(2, 2):
            new = updates[(slice(None),) * axis + place]
            lanes[indices[place]] = combine(lanes[indices[place]], new)
        assert np.array_equal(x, expected)
        assert np.array_equal(before, data)


def test_scatter_update_from_itself_and_in_half_precision():
    x = nd.arange(4)
    assert nd.scatter_update(x, x[:0:-1], x[:3], "add").tolist() == [0, 3, 3, 3]
    for dtype in (nd.float16, nd.bfloat16):
        assert nd.scatter_update(nd.ones(2, dtype), [1, 1], 0.5, "mul").tolist() == [1, 0.25]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("load", [nd.asarray, _strided, lambda x: nd.asarray(x, order="F")])
def test_blas(mode, dtype, load):
    rng, n = np.random.default_rng(8), 6 if mode == "compiled" else 191
    a, b, c = (
        (
            rng.normal(size=(3, n, n, 2)) @ [1, 1j] / n
            if dtype is np.complex128
            else rng.normal(size=(3, n, n)) / n
        )
        + np.eye(n) * 2
    ).astype(dtype)
    x, y, (big_a, big_b, big_c) = b[0], c[:, 1], map(load, (a, b, c))

    def check(found, name, *args, **options):
        expected = blas.get_blas_funcs(name, (a,))(*args, **options)
        assert found.dtype == (a.real.dtype if name == "nrm2" else dtype)
        np.testing.assert_allclose(found, expected, 0, 300 * np.finfo(dtype).eps)

    check(nd.blas.axpy(2, x, y), "axpy", x, y.copy(), a=2)
    check(nd.blas.dot(x, y, conjugate=True), "dot", x, y)
    check(nd.blas.nrm2(big_c[:, 1]), "nrm2", y)
    check(nd.blas.ger(2, x, y, big_a, conjugate=True), "ger", 2, x, y, a=a)
    for (number, trans), lower in itertools.product(enumerate("NTC"), [False, True]):
        check(nd.blas.gemv(2, big_a, x, 3, y, trans=trans), "gemv", 2, a, x, 3, y, trans=number)
        check(nd.blas.gemm(2, big_a, b, 3, c, trans_b=trans), "gemm", 2, a, b, 3, c, trans_b=number)
        found = nd.blas.syrk(2, big_a, 3, c, trans=lower, lower=lower)
        check(found, "syrk", 2, a, 3, c, trans=lower, lower=lower)
        found = nd.blas.trsv(big_a, y, lower=lower, trans=trans, unit_diagonal=lower)
        check(found, "trsv", a, y, lower=lower, trans=number, diag=lower)
        for right, side in enumerate(["left", "right"]):
            found = nd.blas.trsm(2, big_a, big_b, side=side, lower=lower, trans_a=trans)
            check(found, "trsm", 2, a, b, side=right, lower=lower, trans_a=number)
    assert all(map(np.array_equal, (big_a, big_b, big_c), (a, b, c)))


def test_blas_details():
    c = nd.full((1, 1), np.nan, nd.bfloat16)
    assert nd.blas.gemm(2, nd.ones_like(c), nd.ones_like(c), 0, c, out=c).tolist() == [[2]]
    assert nd.blas.trsv(c, c[0]).dtype == nd.bfloat16
    for scale, dtype in [(1e200, float), (1e-200, float), (1e30, nd.float32), (1e-30, "complex64")]:
        length = nd.blas.nrm2(nd.asarray([3 * scale, 4 * scale], dtype)).item()
        assert length / scale == pytest.approx(5)


@pytest.mark.parametrize(
    ("name", "error", "args"),
    [
        ("dot", ValueError, ([1, 2], [1, 2, 3])),
        ("percentile", ValueError, ([1], 101)),
        ("quantile", ValueError, ([1], np.nan)),
        ("median", TypeError, ([1j],)),
        ("split", ValueError, ([1, 2, 3], 2)),
        ("array_split", ValueError, ([1], 0)),
        ("vstack", ValueError, ([[1], [1, 2]],)),
        ("hstack", ValueError, ([],)),
        ("topk", ValueError, ([1], 2)),
        ("einsum", ValueError, ("ij", [1])),
        ("einsum", ValueError, ("i,i", [1, 2], [1, 2, 3])),
        ("einsum", ValueError, ("ii", [[1, 2]])),
        ("einsum", ValueError, ("i->ii", [1])),
        ("einsum", ValueError, ("i->j", [1])),
        ("einsum", ValueError, ("i,j", [1])),
        ("einsum", ValueError, ("i$", [[1]])),
        ("einsum", ValueError, ("...i->i", [[1]])),
        ("pad", ValueError, ([1], -1)),
        ("pad", ValueError, ([1], 2**62)),
        ("pad", ValueError, ([1], [1, 2, 3])),
        ("pad", ValueError, ([], 1, "wrap")),
        ("pad", ValueError, ([1], 1, "mean")),
        ("pad", TypeError, ([1], 0.5)),
        ("sliding_window_view", ValueError, ([1], 2)),
        ("one_hot", IndexError, ([-1], 3)),
        ("one_hot", TypeError, ([0.5], 3)),
        ("nanargmax", ValueError, ([np.nan],)),
        ("nanmax", ValueError, ([],)),
        ("bincount", ValueError, ([-1],)),
        ("digitize", ValueError, ([1], [1, 3, 2])),
        ("histogram", ValueError, (np.full(40_000, np.nan),)),
        ("histogram", ValueError, (np.zeros(40_000), 0)),
        ("average", ZeroDivisionError, ([1, 2], None, [1, -1])),
        ("average", ValueError, ([1, 2], 0, [1])),
        ("gradient", ValueError, ([1],)),
        ("convolve", ValueError, ([1], [])),
    ],
)
def test_bad_input(name, error, args):
    with pytest.raises(error, match=f"^{name}: "):
        getattr(nd, name)(*args)


@pytest.mark.parametrize(
    ("error", "args"),
    [
        (IndexError, ([0, 3], 1, "add")),
        (IndexError, ([1] * 20_000 + [-4], 1, "add")),
        (IndexError, ([0] * 20_000 + [3], 1)),
        (IndexError, (np.array([0, 2**64 - 1], np.uint64), 1)),
        (TypeError, ([0.0], 1)),
        (TypeError, ([0], 1.5)),
        (TypeError, ([0], 1, "div")),
        (ValueError, ([0], [1, 2])),
        (ValueError, ([0], 1, "pow")),
    ],
)
def test_a_refused_scatter_changes_nothing(error, args):
    for x in (nd.arange(3), nd.arange(9).reshape(3, 3), nd.arange(9).reshape(3, 3).T):
        before = x.tolist()
        with pytest.raises(error, match=r"^scatter_update: "):
            nd.scatter_update(x, *args)
        assert x.tolist() == before
