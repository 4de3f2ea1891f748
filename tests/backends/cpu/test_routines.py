"""Hand-written routines give NumPy's results, on any threads and processor, and stay in bounds."""

import numpy as np
import pytest
from guard_pages import guarded_pool
from lowerings import AARCH64, runnable_targets
from oracle import assert_same, check, sample

import ndfuse as nd
from ndfuse._backends.cpu import jit, program, routines
from ndfuse._backends.cpu.native import launch
from ndfuse._basics import tuning

REAL = ["float32", "float64", "int8", "uint16", "int64", "uint64"]
BY_SIZE = ["bool", "float16", "float32", "int64", "complex128"]
VIEWS = [lambda x: x, lambda x: x[::-1, ..., ::2], lambda x: x.T]


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """Take small arrays through routines, in many tasks, with a guard page after each array."""
    seen = []

    def run(routine, *args):
        seen.append(routine)
        routines.run_routine(routine, *args)

    monkeypatch.setattr(launch, "run_routine", run)
    for name, value in {"ROUTINE_TASK_STEPS": 40, "CACHED_BYTES": 0, "DEFER_FROM": 300}.items():
        monkeypatch.setattr(tuning, name, value)
    with nd.config(mode="compiled", threads=3), guarded_pool(True, True, False):
        yield seen
    assert seen


def numbers(shape, dtype, seed=0):
    """Return data that has ties and, where they exist, extremes, NaNs and both zeros."""
    x = sample(shape, dtype, seed)
    if x.dtype.kind == "f":
        odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, -np.nan]
    else:
        odd = [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
    rng = np.random.default_rng(seed)
    x.flat[rng.integers(0, x.size, 2 * len(odd))] = np.array(odd * 2, x.dtype)
    return x


def places(shape, extent, dtype="int64", seed=0):
    lowest = -extent * (np.dtype(dtype).kind == "i")
    return np.random.default_rng(seed).integers(lowest, extent, shape).astype(dtype)


def assigned(x, key, value):
    x = x.copy("K")
    x[key] = value
    return x


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("view", VIEWS)
def test_reading_at_indices(dtype, view):
    def program(xp, x, i, j, along):
        x = view(x)
        along = along[: len(x), :, : x.shape[2]]
        taken = [xp.take(x, j, axis=axis) for axis in range(3)]
        return [*taken, x[i], x[..., i], x[i, :, j], x[1, i], xp.take_along_axis(x, along, 1)]

    indices = places(13, 9), places((3, 1), 9, "uint8"), places((21, 4, 21), 9, "int32")
    check(program, sample((19, 9, 21), dtype), *indices, layout=True)


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("view", VIEWS)
def test_of_assignments_to_one_place_the_last_wins(dtype, view):
    def program(xp, x, y, i, j):
        found = []
        for key in (i, np.s_[:, i], np.s_[2:, :, i], (i, j), np.s_[:, i[:, None], j]):
            for value in (view(y)[key][::-1], y[0, 0, 0], view(y)[key][0]):
                found.append(x.copy())
                view(found[-1])[key] = value
        return found

    x, y = (sample((19, 9, 41), dtype, seed) for seed in (0, 1))
    check(program, x, y, places(23, 9), places(23, 9, "int16", 1))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("shape", "axis"), [((9,), 0), ((9, 70), 0), ((70, 9), 1), ((4, 9, 3), 1)])
@pytest.mark.parametrize(
    ("op", "ufunc"),
    [("add", np.add), ("mul", np.multiply), ("sub", np.subtract), ("max", np.maximum)],
)
def test_updates_apply_in_order(dtype, shape, axis, op, ufunc):
    x, index = sample(shape, dtype), places((5, 9), 9)
    updates = sample(x.take(index, axis).shape, dtype, 1)
    found = nd.scatter_update(nd.array(x), index, updates, op, axis)
    ufunc.at(x, (*(slice(None),) * axis, index), updates)
    assert_same(found, x)


@pytest.mark.parametrize("bad", [50, -51, 2**62, -(2**63)])
@pytest.mark.parametrize("place", [0, 498])
def test_a_bad_index_is_refused_with_nothing_changed(bad, place):
    x, index = nd.ones((50, 3)), places(499, 50)
    index[place] = bad
    for call in (
        lambda: x[index],
        lambda: nd.take(x.T, index, axis=1),
        lambda: x.__setitem__(index, 0.0),
        lambda: nd.scatter_update(x, index, 1.0, "add"),
    ):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            call()
    assert (np.asarray(x) == 1).all()


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_masks(dtype, share):
    def program(xp, x, mask):
        found = [x[mask], x[mask[..., 0]], x[mask[:, 0, 0]], x.T[mask.T], x[::-2][mask[::2]]]
        for key in (mask, mask[..., 0], mask[:, 0, 0]):
            found += [assigned(x, key, x[key][::-1]), assigned(x, key, x[0, 0, 0])]
        rows = assigned(x, mask[..., 0], x[0, 0])
        return [*found, rows, *xp.nonzero(mask), xp.argwhere(mask.T), xp.flatnonzero(mask.T)]

    check(program, sample((67, 7, 3), dtype), np.random.default_rng(0).random((67, 7, 3)) < share)


def test_a_mask_refuses_the_wrong_number_of_values():
    x = nd.arange(500.0)
    with pytest.raises(ValueError, match=r"assign: .*3 input values to the 9 output"):
        x[x > 490] = nd.ones(3)
    assert_same(x, np.arange(500.0))


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("axis", [0, 1])
def test_joining_many(dtype, view, axis):
    def program(xp, x):
        x = view(x)
        even = [x[n : n + 9] for n in range(20)]
        uneven = [x[:n] if axis == 0 else x[:, :n] for n in [0, 1, 30] + [2] * 17]
        return xp.stack(even, axis), xp.concatenate(uneven, axis), xp.stack(list(x), axis)

    check(program, sample((45, 71), dtype), layout=True)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
def test_repeating(dtype):
    counts = places(501, 4, "uint8").astype(int) ** 4
    check(lambda xp, x, n: [xp.repeat(x, n), xp.repeat(x, n * 0)], sample(501, dtype), counts)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_running_totals_of_integers(dtype):
    check(lambda xp, x: [xp.cumsum(x), xp.cumsum(x > 0), xp.cumsum(x[:1])], numbers(2003, dtype))


@pytest.mark.parametrize("view", VIEWS)
def test_padding(view):
    check(lambda xp, x: xp.pad(view(x), ((1, 2), (3, 0)), "reflect"), sample((45, 71)), layout=True)


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("count", [1, 7, 400])
def test_searching(dtype, count):
    def program(xp, table, x):
        ordered, sorter = xp.sort(table), xp.argsort(table)
        found = [xp.searchsorted(ordered, x.T, side) for side in ("left", "right")]
        found += [xp.searchsorted(table, x, sorter=sorter), xp.searchsorted(ordered, x * 0.5)]
        edges = ordered[ordered == ordered]
        found += [xp.digitize(x, edges), xp.digitize(x, edges[::-1], right=True)]
        return [*found, xp.isin(x, table), xp.isin(x, xp.tile(x[0] // 9, 3), invert=True)]

    with np.errstate(invalid="ignore"):
        check(program, numbers(400, dtype)[:count], numbers((31, 17), dtype, 1))


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("largest", [True, False])
def test_topk(dtype, largest):
    x = numbers((7, 1103), dtype)
    x[1], x[2], x[3], x[4] = np.sort(x[0]), np.sort(x[0])[::-1], 1, np.arange(1103) % 16
    for length, k in [(1103, 1), (1103, 11), (1103, 256), (1103, 300), (21, 21), (3, 2)]:
        rows = x[:, :length]
        ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        expected = np.take_along_axis(rows, order, 1), order
        assert_same(nd.topk(rows, k, largest=largest), expected)
        assert_same(nd.topk(rows.T, k, 0, largest=largest), [part.T for part in expected])


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("make", [sample, numbers])
def test_orders_and_sets(dtype, make, monkeypatch):
    monkeypatch.setattr("ndfuse._ops.sorting.sorting.SHARED_SORT_FROM", 500)

    def program(xp, x, y):
        found = [xp.sort(x, kind="stable"), xp.argsort(x, kind="stable"), xp.lexsort((y, x))]
        found += [xp.argsort(x.reshape(-1, 23), kind="stable"), *xp.unique(x, True, True, True)]
        sets = (xp.union1d, xp.intersect1d, xp.setdiff1d, xp.setxor1d)
        return [*found, *xp.unique_all(x + 3), *(function(x, y[:99] + 2) for function in sets)]

    x = make(23 * 101, dtype)
    check(program, x, make(23 * 101, dtype, 1))
    assert_same(nd.signbit(nd.sort(x)[:-9] * 1.0), np.signbit(np.sort(x, kind="stable")[:-9] * 1.0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("kind", ["spread", "sorted", "tied", "constant", "nan"])
def test_quantiles_of_long_rows(dtype, kind):
    x = (np.random.default_rng(0).normal(size=(2, 9002)) * (1 if kind == "tied" else 1e4)).round()
    x = {"sorted": np.sort(x), "constant": x * 0}.get(kind, x).astype(dtype)
    if kind == "nan" and x.dtype.kind == "f":
        x[1, 77] = np.nan

    def program(xp, x):
        return xp.median(x), xp.median(x, 1), xp.percentile(x, [0, 99.5, 30], 1, method="lower")

    check(program, x)
    check(lambda xp, x: xp.quantile(x[0], [0.25, 0.75]), x, tolerance=1e-7)


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_bincount(dtype):
    def program(xp, x, weights):
        return xp.bincount(x), xp.bincount(x[::2], minlength=300), xp.bincount(x, weights)

    check(program, places(5001, 99, "uint8").astype(dtype), sample(5001))
    with pytest.raises(ValueError, match=r"bincount: .*negative"):
        nd.bincount(places(5001, 99))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("bins", [1, 7, 300])
def test_histogram(dtype, bins):
    def program(xp, x, odd):
        found = [*xp.histogram(x.T, bins), *xp.histogram(x * 0, bins, density=True)]
        return [*found, *xp.histogram(odd, bins, (-0.7, 1.4)), *xp.histogram(odd, bins, (0, 3))]

    check(program, sample((51, 99), dtype), numbers(5001, dtype))
    with pytest.raises(ValueError, match=r"histogram: .*not finite"):
        nd.histogram(numbers(5001, "float32"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 5e-7), ("float64", 1e-15)])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("shape", "axis", "lengths"),
    [
        ((37, 240), 1, [240, 60, 480]),
        ((2, 91, 21), 1, [91, 26, 2]),
        ((11, 33), 1, [33]),
        ((2, 1024), 1, [1024, 512, 8192]),
        ((3375,), 0, [3375]),
    ],
)
def test_fourier_transforms(dtype, tolerance, name, shape, axis, lengths):
    x = sample(shape, dtype)
    x = x.real if name == "rfft" else x
    for n, norm in zip(lengths, [None, "ortho", "forward"], strict=False):
        found = getattr(nd.fft, name)(nd.asarray(x.repeat(2, -1))[..., ::2], n, axis, norm)
        exact = getattr(np.fft, name)(x.astype(np.result_type(x, np.longdouble)), n, axis, norm)
        assert_same(found, exact.astype(getattr(np.fft, name)(x).dtype), tolerance)


def test_one_transform_does_not_touch_another():
    x = sample((20, 64), "float32")
    clean = np.asarray(nd.fft.rfft(x))
    x[3, 5] = np.nan
    assert_same(nd.fft.rfft(x)[np.arange(20) != 3], np.delete(clean, 3, 0))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-11)])
@pytest.mark.parametrize("n", [1, 3, 16])
def test_stacks_of_small_systems(dtype, tolerance, n):
    def program(xp, a, b):
        a, solve = a[::-1].mT, xp.linalg.solve
        solutions = [solve(a, b), solve(a, b[0, 0]), solve(a, b[0, 0, :, 0])]
        square = a @ a.mT + xp.eye(n, dtype=dtype)
        factors = [xp.linalg.cholesky(xp.tril(square)), xp.linalg.cholesky(square, upper=True)]
        return [xp.linalg.det(a), *xp.linalg.slogdet(a), xp.linalg.inv(a), *solutions, *factors]

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(3, 23, n, sides)).astype(dtype) for sides in (n, 2))
    check(program, a, b, tolerance=tolerance)


def test_lapack_says_which_systems_are_singular():
    a = np.random.default_rng(0).normal(size=(99, 3, 3))
    a[70], a[71], a[72] = [[1, 2, 3], [2, 4, 6], [0, 1, 1]], 0, np.diag([1e-200, 1e-200, 1e14])
    with pytest.raises(np.linalg.LinAlgError, match="inv: Singular"):
        nd.linalg.inv(a)
    with pytest.raises(np.linalg.LinAlgError, match="cholesky: Matrix is not positive definite"):
        nd.linalg.cholesky(a)
    assert nd.linalg.det(a[:72])[70:].tolist() == [0, 0]
    a[72], a[73] = np.diag([1e-200, 1e-200, 1e200]), np.diag([1e200, 1e200, 1e-200])
    np.testing.assert_allclose(nd.linalg.det(a), np.linalg.det(a), 1e-12)


def everything():
    x, index = numbers((40, 1103), "float32"), places(40, 40)

    def program(xp, x, index):
        found = [x[index], x[:, index], x[x > 0], assigned(x, index, x), xp.stack(list(x))]
        found += [xp.searchsorted(xp.sort(x[0]), x), xp.argsort(x[:, :20], kind="stable")]
        found += [xp.histogram(x, 9, (0, 1))[0], xp.unique(index), xp.repeat(x[:, 0], index % 3)]
        return [*found, xp.bincount(index % 3), xp.digitize(x, [0, 1]), *xp.nonzero(x > 1)]

    check(program, x, index)
    for signal in (sample((9, 48), "complex128"), sample(1024, "float32")):
        check(lambda xp, x: xp.fft.fft(x), signal, tolerance=1e-6)


@pytest.mark.parametrize("target", runnable_targets())
def test_other_processors(target, monkeypatch):
    monkeypatch.setattr(program, "target", lambda: target)
    everything()


def test_routines_compile_for_aarch64(launched):
    everything()
    for routine in set(launched):
        if routine[0].__name__ != "_dividing":
            assert jit.object_code(routines.assembly(routine, AARCH64)[0], AARCH64)


@pytest.mark.filterwarnings("ignore:ndfuse is running .*on NumPy")
def test_without_a_compiler_numpy_does_the_work(monkeypatch):
    def refuse(*_):
        raise program.CompileError("no executable memory")

    monkeypatch.setattr(routines, "run_routine", refuse)
    everything()


def test_routines_run_inside_a_replay():
    @nd.jit(strict=True)
    def function(x):
        return nd.searchsorted(nd.sort(x * 2), x) + 1, nd.topk(x + 1, 3).indices, nd.median(x)

    turn = nd.jit(lambda x: (x * 1j + 1) * 2, strict=True)

    for seed in range(3):
        x = np.random.default_rng(seed).normal(size=5001)
        expected = np.sort(x * 2).searchsorted(x) + 1, np.argsort(-x)[:3], np.median(x)
        assert_same(function(nd.asarray(x)), expected)
        assert_same(turn(nd.asarray(x)), (x * 1j + 1) * 2)
