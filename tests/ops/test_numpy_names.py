"""NumPy's everyday names and keywords that the standard lacks, against NumPy."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

SHAPES = [(5, 8), (211, 406)]


def ranked(xp, x, kth, axis):
    """Return what every valid partition has in common."""
    lanes = x.reshape(-1) if axis is None else x
    by_position = xp.take_along_axis(lanes, xp.argpartition(x, kth, axis), axis or 0)
    both = [xp.moveaxis(y, axis or 0, 0) for y in (xp.partition(x, kth, axis), by_position)]
    return [(xp.sort(y[:kth], axis=0), y[kth], xp.sort(y[kth:], axis=0)) for y in both]


def whole(x):
    return (x * 100).astype(np.int32)


# The shapes of their results follow from shapes, so they can be traced.
PROGRAMS = {
    "aliases": lambda xp, x: (xp.amax(x, 0), xp.amin(x), xp.around(x, 1)),
    "fabs": lambda xp, x: (xp.fabs(x), xp.fabs(whole(x)), xp.fabs(whole(x).astype(np.int8))),
    "angle": lambda xp, x: (xp.angle(x), xp.angle(x + 1j * x[0], deg=True), xp.angle(whole(x))),
    "turns": lambda xp, x: (
        xp.fliplr(x),
        xp.flipud(x),
        [xp.rot90(x, k) for k in range(-1, 4)],
        xp.rot90(x[:, None], 1, (2, 0)),
    ),
    "grids": lambda xp, x: (
        xp.indices(x.shape),
        xp.indices(x.shape, np.int8 if len(x) < 9 else np.int16, sparse=True),
        xp.indices(()),
        xp.mgrid[: len(x), -1 : 1 : x.shape[1] * 1j],
        xp.ogrid[2:9:3, 0:1:0.3, :2],
        xp.mgrid[1:4],
        xp.ogrid[0:1:5j],
    ),
    "joiners": lambda xp, x: (
        xp.r_[x[0], 0, 1:4, 0:1:3j],
        xp.r_[x, x],
        xp.r_[0, x[0].astype(np.float32), 1.5],
        xp.r_[1, 2],
        xp.r_[True, 2.5],
        xp.c_[x, x[:, 0]],
        xp.c_[1:3, [5, 6]],
        xp.c_[1, 2],
    ),
    "ix_": lambda xp, x: (x[xp.ix_([3, 0], [1, 1, 2])], x[xp.s_[1:, ::2]], xp.ix_([], [1])),
    "flat positions": lambda xp, x: (
        xp.unravel_index(x.argmax(), x.shape),
        xp.unravel_index(x.argmax(1), (99, 3), "F"),
        xp.ravel_multi_index((x.argmax(1), 1), (x.shape[1], 2)),
        xp.ravel_multi_index(whole(x[:2]), (7, 9), ("wrap", "clip"), "F"),
    ),
    "triangles": lambda xp, x: (
        x[xp.diag_indices(3)],
        x[xp.triu_indices(len(x), 1, x.shape[1])],
        xp.tril_indices(4, -1),
        xp.tri(*x.shape, 1) * x,
        xp.tri(3, k=-9, dtype=bool),
    ),
    "partition": lambda xp, x: [ranked(xp, x, 2, axis) for axis in (0, -1, None)],
    "lexsort": lambda xp, x: (xp.lexsort((x[0], x[1] > 0)), xp.lexsort(xp.stack([x, x // 1]), 0)),
    "delete": lambda xp, x: [
        xp.delete(x, obj, axis)
        for obj in (0, -1, np.int64(2), [3, -1, 3], [], slice(None, None, -2))
        for axis in (None, 1)
    ],
    "insert": lambda xp, x: (
        xp.insert(x, -1, 7),
        xp.insert(x, 1, x[:, 0], 1),
        xp.insert(x, np.int64(1), x[:, :2].T, 1),
        xp.insert(x, [1], x[:, :2], 1),
        xp.insert(x, len(x), x[:2], 0),
        xp.insert(x, [3, 0, 3, -1], x[:4], 0),
        xp.insert(whole(x), slice(0, 4, 2), 1.5, 0),
        xp.insert(x, [], 1, 0),
    ),
    "select": lambda xp, x: (
        xp.select([x < 0, x < 1], [-x, x[0]], 9),
        xp.select([x < 0, x[0] < 1], [1, x.astype(np.float32)]),
        xp.select([x < 0], [1]),
    ),
    "vander": lambda xp, x: (
        xp.vander(x[0, :4]),
        xp.vander(x.reshape(-1), 3, increasing=True),
        xp.vander(whole(x[0]), 2),
        xp.vander(x[0], 0),
    ),
    "divisors": lambda xp, x: (xp.gcd(whole(x), 12), xp.lcm(whole(x), whole(x[0])), xp.gcd(4, 6)),
    "windows": lambda xp, x: (xp.hanning(len(x)), xp.hamming(1), xp.blackman(8), xp.hanning(0)),
    "keywords": lambda xp, x: (
        xp.array(x, ndmin=4),
        xp.array([1, 2], copy=None, ndmin=2),
        xp.clip(x, a_min=0, a_max=1),
        xp.clip(x, 0, a_max=None),
        xp.eye(len(x), M=3),
        xp.zeros_like(x, shape=3),
        xp.ones_like(x[:1], np.int8, shape=(2,)),
        xp.full_like(x, 2, shape=(2, *x.shape)),
    ),
}

FROM_DATA = {
    "where": lambda xp, x: (xp.where(x > 0), xp.where(x[0])),
    "masks": lambda xp, x: (xp.delete(x, x[:, 0] > 0, 0), x[xp.ix_(x[:, 0] > 0, x[0] > 0)]),
    "bounds": lambda xp, x: xp.r_[: x.argmax() + 1],
    "sets": lambda xp, x: (
        xp.intersect1d(x, -x),
        xp.intersect1d(whole(x), [1, 13, 64], return_indices=True),
        xp.union1d(x, [7]),
        xp.setdiff1d(x, x[0]),
        xp.setdiff1d([3, 1, 2], [2], assume_unique=True),
    ),
    "polyfit": lambda xp, x: (
        xp.polyfit(x[:, 0], x, 2),
        xp.polyfit(x[:, 0], x[:, 1], 1, w=abs(x[:, 2]) + 1, cov=True),
        xp.polyfit(x[:, 0], x[:, 1], 1, full=True)[:2],
    ),
}

WRITES = {
    "copyto": lambda xp, x: xp.copyto(x[1:], x[:-1]),
    "copyto where": lambda xp, x: xp.copyto(x, whole(x[0]), where=x > 0),
    "copyto a number": lambda xp, x: xp.copyto(x, 3, where=x[0] > 0),
    "fill_diagonal": lambda xp, x: xp.fill_diagonal(x.T, 9),
    "fill_diagonal wraps": lambda xp, x: xp.fill_diagonal(x[:, :2], [1, 2, 3], wrap=True),
    "fill_diagonal in 3-d": lambda xp, x: xp.fill_diagonal(x[:2, :4].reshape(2, 2, 2), [5, 6]),
    "put_along_axis": lambda xp, x: xp.put_along_axis(x, x.argmax(1, keepdims=True), 0, 1),
    "put rows": lambda xp, x: xp.put_along_axis(x, xp.array([[2], [0]]), x[:2] * 2, 0),
    "views": lambda xp, x: (xp.rot90(x)[0].fill(1), xp.fliplr(x)[0].fill(2)),
    "real": lambda xp, x: xp.real(x).fill(1),
    "no copy": lambda xp, x: xp.array(x, copy=False, ndmin=3).fill(1),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", PROGRAMS | FROM_DATA)
def test_results_are_numpys(mode, name, shape):
    program = (PROGRAMS | FROM_DATA)[name]
    check(lambda xp, x: program(xp, x[::-1, ::2]), sample(shape), tolerance=1e-14)


@pytest.mark.parametrize("name", PROGRAMS | FROM_DATA)
def test_numpys_own_functions_agree_on_our_arrays(name):
    program, data = (PROGRAMS | FROM_DATA)[name], sample((5, 4))
    found, expected = (program(np, x) for x in (nd.asarray(data), data))

    def ours(tree):
        return list(map(ours, tree)) if isinstance(tree, list | tuple) else nd.asarray(tree)

    assert_same(ours(found), expected, 1e-14)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_the_array_and_not_its_pending_readers(mode, name, shape):
    def program(xp, x):
        x = x.copy()
        before = x + 1
        WRITES[name](xp, x[:, ::2])
        return x, before

    check(program, sample(shape))


@pytest.mark.parametrize("name", PROGRAMS | WRITES)
def test_replays_follow_their_arguments(name):
    def program(xp, x):
        return PROGRAMS[name](xp, x) if name in PROGRAMS else (WRITES[name](xp, x), x)[1]

    traced = nd.jit(lambda x: program(nd, x), strict=True)
    for seed in range(3):
        data = sample((5, 4), seed=seed)
        assert_same(traced(nd.asarray(data)), program(np, data), 1e-14)


@pytest.mark.parametrize("name", FROM_DATA)
def test_shapes_that_depend_on_elements_are_not_traced(name):
    def program(x):
        return FROM_DATA[name](nd, x)

    lenient = nd.jit(program)
    for seed in range(2):
        data = sample((5, 4), seed=seed)
        assert_same(lenient(nd.asarray(data)), FROM_DATA[name](np, data), 1e-14)
    strict = nd.jit(program, strict=True)
    if name == "where":  # A native region can count as it runs.
        assert_same(strict(nd.asarray(data)), FROM_DATA[name](np, data), 0)
        return
    with pytest.raises(nd.TracingError, match="elements"):
        strict(nd.asarray(data))


@pytest.mark.parametrize("name", ["intersect1d", "union1d", "setdiff1d", "polyfit"])
def test_no_rule_means_no_gradient(name):
    rest = ([1.0, 5.0, 4.0], 1)[: 1 + (name == "polyfit")]
    with pytest.raises(nd.GradientError, match=f"{name}: has no derivative"):
        nd.grad(lambda x: getattr(nd, name)(x, *rest).sum())(nd.arange(3.0))


def test_putting_into_a_flat_view(mode):
    x = nd.zeros((2, 3))
    nd.put_along_axis(x.T, [1, -1], [7, 8], None)
    assert x.tolist() == [[0, 0, 0], [7, 0, 8]]


def test_questions_evaluate_nothing():
    x = nd.ones((300, 400)) * 2 + 1
    assert (nd.shape(x), nd.ndim(x), nd.size(x), nd.size(x, -1)) == ((300, 400), 2, 120_000, 400)
    assert (np.shape(a=x), np.size(x, axis=0), np.size(x, 1)) == ((300, 400), 300, 400)
    assert isinstance(x, nd.ndarray)
    assert not nd.isscalar(x)
    assert len(nd.explain(x).kernels) == 1
    assert nd.isscalar(x[0, 0])
    assert not nd.isscalar([1])


def test_families_of_dtypes():
    assert nd.issubdtype(nd.bfloat16, nd.floating)
    assert not nd.issubdtype(nd.bfloat16, nd.integer)
    assert nd.issubdtype(nd.dtype("u1"), nd.unsignedinteger)
    assert not nd.issubdtype(nd.bool, nd.number)


def test_a_new_shape_keeps_the_order():
    for order in "KCF":
        data = np.ones((3, 4), order="F")
        check(lambda xp, x, o=order: xp.zeros_like(x, order=o, shape=(5, 2)), data, layout=True)


def test_floats_have_the_default_dtype():
    with nd.config(default_float=nd.float32):
        made = nd.mgrid[0:1:3j, :2], nd.r_[1, 2.0], nd.tri(2), nd.hanning(3), nd.r_[0:1:0.5]
        chosen = nd.select([[True]], [1.5])
    assert {x.dtype for x in (*made, chosen)} == {nd.float32}


def test_errstate_quietens_numpy_and_raises_for_both():
    with nd.errstate(divide="ignore"):
        assert (1 / np.zeros(1)).tolist() == (1 / nd.zeros(1)).tolist()
    with nd.errstate(all="raise"), pytest.raises(FloatingPointError):
        1 / nd.zeros(1)


def test_empty_like_refuses_records_so_that_dask_keeps_our_type():
    records = [("vals", float), ("arg", int)]
    with pytest.raises(TypeError, match="empty_like: needs a boolean or numeric"):
        np.empty_like(nd.ones(2), shape=(3,), dtype=records)
    with pytest.raises(TypeError, match="empty_like: needs a boolean or numeric"):
        np.empty_like(nd.ones(2), records)


@pytest.mark.parametrize(
    ("error", "name", "program"),
    [
        (ValueError, "where", lambda x: nd.where(x, 1)),
        (TypeError, "clip", lambda x: nd.clip(x, 0, a_min=1)),
        (TypeError, "eye", lambda x: nd.eye(2, 3, M=3)),
        (ValueError, "asarray", lambda x: nd.array([1], copy=False)),
        (ValueError, "fliplr", lambda x: nd.fliplr(x[0])),
        (ValueError, "rot90", lambda x: nd.rot90(x, 1, (0, 0))),
        (TypeError, "mgrid", lambda x: nd.mgrid[1:, :2]),
        (TypeError, "r_", lambda x: nd.r_["0,2", x]),
        (ValueError, "ix_", lambda x: nd.ix_(x)),
        (ValueError, "unravel_index", lambda x: nd.unravel_index(6, (2, 3))),
        (ValueError, "partition", lambda x: nd.partition(x, 3)),
        (IndexError, "delete", lambda x: nd.delete(x, 2, 0)),
        (IndexError, "insert", lambda x: nd.insert(x, 3, 0, 0)),
        (TypeError, "select", lambda x: nd.select([x], [x])),
        (TypeError, "copyto", lambda x: nd.copyto(x, 1.5)),
        (TypeError, "copyto", lambda x: nd.copyto(x, 2, where=x)),
        (TypeError, "copyto", lambda x: nd.copyto(np.ones(3), x)),
        (ValueError, "copyto", lambda x: nd.copyto(x, [1, 2])),
        (ValueError, "fill_diagonal", lambda x: nd.fill_diagonal(x[0], 0)),
        (IndexError, "bounds", lambda x: nd.put_along_axis(x, [[0], [3]], 0, 1)),
        (TypeError, "gcd", lambda x: nd.gcd(x, 1.5)),
        (TypeError, "fabs", lambda x: nd.fabs(x * 1j)),
    ],
)
def test_refusals_change_nothing(mode, error, name, program):
    x = nd.ones((2, 3), nd.int32)
    with pytest.raises(error, match=name):
        program(x)
    assert x.tolist() == [[1] * 3] * 2
