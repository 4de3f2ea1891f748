"""The keywords and methods of NumPy's ufuncs, and `where=` and `initial=` on reductions."""

import inspect
import pickle

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

SHAPES = [(5, 8), (211, 406)]
UFUNCS = sorted(
    name
    for name in nd.__all__
    if isinstance(ufunc := getattr(np, name, None), np.ufunc)
    and name == getattr(nd, name).__name__
    and ufunc.nout == 1
    and not ufunc.signature
)


def whole(x):
    return (x * 100).astype(np.int32)


def updated(function, x, key, values):
    x = x.copy()
    before = x + 1
    # pytest rewrites an `assert`, and `nd.jit` then finds that the source does not match.
    if function.at(x[::-1], key, values) is not None:
        raise AssertionError
    return x, before


PROGRAMS = {
    "where": lambda xp, x: (
        xp.divide(1, x, out=xp.zeros_like(x), where=x != 0),
        xp.log(x, xp.full_like(x, 7), where=x > 0),
        xp.add(x[0], 1, out=x * 2, where=x[:, :1] > 0),
        xp.power(whole(x), whole(x) // 50, out=whole(x), where=x > 0),
        xp.negative(x, out=x.astype(np.float32), where=False),
    ),
    "dtype": lambda xp, x: (
        xp.multiply(whole(x).astype(np.uint8), 300, dtype=np.int64),
        xp.add(x, x[0], dtype=np.float32),
        xp.sqrt(abs(whole(x)), dtype="f4"),
        xp.less(x, 0.5, dtype=bool),
        xp.abs(x + 1j, dtype=np.float64),
        xp.abs((x + 1j).astype(np.complex64), dtype=np.float32),
        xp.multiply(x, 10, out=whole(x), casting="unsafe"),
        xp.subtract(x, 2.5, dtype=np.int16, casting="unsafe"),
    ),
    "totals": lambda xp, x: (
        xp.sum(x, where=x > 0),
        x.sum(0, None, None, True, 5, x[0] < 0),
        xp.sum(x > 0, axis=1, where=x < 1, initial=2),
        xp.sum(whole(x).astype(np.int8), initial=1000),
        xp.prod(x[:, :4], 1, where=x[:, :4] != 0, initial=2),
        xp.all(x > 0, 1, where=x > -0.01),
        x.any(0, keepdims=True, where=x > 2),
    ),
    "extremes": lambda xp, x: (
        xp.max(x, 1, initial=1.0),
        x.min(where=x > 0, initial=np.inf),
        xp.max(whole(x), 0, where=x < -1, initial=-1000),
        xp.max(x[:0], 0, initial=3),
        xp.min(x[:0], initial=3),
        xp.min(x[:, :0], 0, keepdims=True, initial=3),
    ),
    "moments": lambda xp, x: (
        xp.mean(xp.where(x > 0, x, np.nan), where=x > 0),
        whole(x).mean(1, keepdims=True, where=xp.arange(x.shape[1]) > 0),
        xp.var(x, 0, where=xp.arange(len(x))[:, None] != 1, ddof=1),
        xp.std(x * 1j + 1, where=x < 1),
    ),
    "reduce": lambda xp, x: (
        xp.add.reduce(x),
        xp.add.reduce(x > 0, (0, 1), np.int16, keepdims=True),
        xp.multiply.reduce(x[:3], initial=2),
        xp.maximum.reduce(x, None),
        xp.minimum.reduce(x, 1, where=x > 0, initial=9),
        xp.logical_or.reduce(x > 2, -1),
        xp.logaddexp.reduce(x, 1),
        xp.subtract.reduce(x, initial=3),
        xp.bitwise_xor.reduce(whole(x), 1, where=x > 0),
        xp.gcd.reduce(whole(x) * 3, None),
        xp.add.reduce(x.sum()),
    ),
    "lists": lambda xp, x: (
        xp.maximum.reduce([x, -x, x * x]),
        xp.add.reduce([x > 0, x > 1]),
        xp.add.reduce([x, whole(x)], 1),
        xp.logical_and.reduce((x > 0, x < 1)),
        xp.subtract.reduce([x, x * 2, x * 4]),
        xp.minimum.reduce([x]),
    ),
    "accumulate": lambda xp, x: (
        xp.add.accumulate(x),
        xp.multiply.accumulate(x[:, :4], 1),
        xp.maximum.accumulate(x, -1),
        xp.minimum.accumulate(whole(x), 0, np.int64),
        xp.logical_or.accumulate(x > 1),
        xp.fmax.accumulate(xp.where(x > 0, x, np.nan)),
    ),
    "reduceat": lambda xp, x: (
        xp.add.reduceat(x, [0, 2, 2, 4, 1]),
        xp.add.reduceat(x > 0, xp.arange(3), 1),
        xp.maximum.reduceat(x, [0, 3], axis=-1),
        xp.add.reduceat(x, []),
    ),
    "outer": lambda xp, x: (
        xp.subtract.outer(x[0], x[:, 1]),
        xp.less.outer(x, [0, 1]),
        xp.multiply.outer(2, whole(x), dtype=float),
    ),
    "at": lambda xp, x: (
        updated(xp.add, x, [0, 0, -1], x[0]),
        updated(xp.subtract, x, ([1, 1, 2], [3, 3, 0]), [1, 2, 3]),
        updated(xp.maximum, x, (slice(None), [1, 1]), x[:, :2]),
        updated(xp.multiply, x, x > 0, 2),
        updated(xp.add, whole(x), [1, 1], 1.5),
        updated(xp.bitwise_or, whole(x), 2, 64),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_against_numpy(mode, name, shape):
    check(lambda xp, x: PROGRAMS[name](xp, x[:, ::-2]), sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("name", PROGRAMS)
def test_numpys_own_agree_on_our_arrays_and_replays_do_too(name):
    program, traced = PROGRAMS[name], nd.jit(lambda x: PROGRAMS[name](nd, x), strict=True)
    for seed in range(2):
        data = sample((5, 4), seed=seed)
        assert_same(traced(nd.asarray(data)), program(np, data), 1e-13)
    # NumPy does not look for other arrays inside a list.
    if name != "lists":
        assert_same(program(np, nd.asarray(data)), program(np, data), 1e-13)


@pytest.mark.parametrize("name", UFUNCS)
def test_every_ufunc_takes_the_keywords(name):
    theirs, ours = getattr(np, name), getattr(nd, name)
    is_whole = not any("d" in loop.partition("->")[0] for loop in theirs.types) or name == "ldexp"
    given = [np.array([1, 1, 3], int if is_whole else float)] * theirs.nin
    mask = [True, True, False]
    with np.errstate(all="ignore"):
        expected = np.where(mask, theirs(*given), np.zeros(3, theirs(*given).dtype))
    assert_same(ours(*given, where=mask), expected, 1e-15)
    assert inspect.isfunction(ours) and pickle.loads(pickle.dumps(ours)) is ours
    assert hasattr(ours, "outer") == (theirs.nin == 2)


def test_they_fuse():
    x = nd.asarray(sample((300, 400)))
    with nd.config(mode="auto"):
        for result in (
            nd.divide(1, x, out=nd.zeros_like(x), where=x != 0),
            x.max(1, where=x < 0, initial=-9),
            np.sum(x, 1, where=x < 0),
            nd.maximum.reduce([x, -x, x * x]),
            np.subtract.outer(x[0], x[1]).min(1),
        ):
            assert len(nd.explain(result).kernels) == 1


def test_what_a_mask_leaves_out_spoils_nothing(mode):
    x = nd.asarray([0.0, 2.0, -1.0])
    assert nd.grad(lambda x: nd.log(x, where=x > 0).sum())(x).tolist() == [0, 0.5, 0]
    assert nd.grad(lambda x: nd.divide(4, x, where=x != 0).sum())(x).tolist() == [0, -1, -4]
    assert nd.grad(lambda x: x.var(where=x == x))(nd.asarray([1, np.nan, 3])).tolist() == [-1, 0, 1]
    with nd.config(check_finite=True):
        assert nd.sqrt(x * 2, where=x >= 0).tolist() == [0, 2, 0]


def test_segments_are_summed_accurately():
    ones = nd.full((40_000, 2), 0.1, nd.float32)
    assert nd.add.reduceat(ones, [0]).tolist() == [[4000, 4000]]


def test_a_method_that_numpy_runs_has_no_gradient():
    for fold in (nd.subtract.reduce, nd.hypot.accumulate, lambda x: nd.maximum.reduceat(x, [0])):
        with pytest.raises(nd.GradientError, match="has no derivative"):
            nd.grad(lambda x, fold=fold: fold(x).sum())(nd.ones(3))


@pytest.mark.parametrize(
    ("error", "text", "program"),
    [
        (TypeError, "add: got an unexpected keyword 'axis'", lambda x: nd.add(x, x, axis=0)),
        (TypeError, "boolean mask", lambda x: nd.add(x, 1, x, where=x)),
        (ValueError, "broadcast", lambda x: nd.add(x, 1, x, where=[True, False])),
        (TypeError, "add: Cannot cast", lambda x: nd.add(x, 0.5, x, where=True)),
        (TypeError, "add: Cannot cast", lambda x: nd.add(x, 0.5, dtype=int)),
        (TypeError, "sqrt: cannot give int32", lambda x: nd.sqrt(x, dtype=x.dtype)),
        (TypeError, "out must be", lambda x: nd.add(x, 1, [0.0] * 3, where=x > 0)),
        (ValueError, "max: needs initial", lambda x: x.max(where=x > 0)),
        (ValueError, "sum: needs one number", lambda x: x.sum(initial=[1, 2])),
        (ValueError, "sum: needs a mask that", lambda x: x[0].sum(where=x > 0)),
        (IndexError, "out of bounds", lambda x: nd.add.at(x, [0, 2], 1)),
        (IndexError, "out of bounds", lambda x: nd.add.at(x, ([0, 0], [0, 3]), 1)),
        (TypeError, "complex", lambda x: nd.add.at(x, [0], 1j)),
        (TypeError, "add.at: needs an NDArray", lambda x: nd.add.at(np.ones(2), [0], 1)),
        (IndexError, "add.reduceat", lambda x: nd.add.reduceat(x, [2])),
        (TypeError, "add.reduceat", lambda x: nd.add.reduceat(x, [0.5])),
        (ValueError, "subtract.reduce", lambda x: nd.subtract.reduce(x, None)),
    ],
)
def test_refusals_change_nothing(mode, error, text, program):
    x = nd.ones((2, 3), nd.int32)
    with pytest.raises(error, match=text):
        program(x)
    assert x.tolist() == [[1] * 3] * 2
