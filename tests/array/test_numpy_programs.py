"""What ordinary NumPy programs use besides functions of arrays: attributes, callbacks, files."""

import io
import math
import pickle
from collections import Counter

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

SHAPES = [(5, 8), (211, 406)]


def whole(x):
    return (x * 100).astype(np.int32)


def marked(x):
    x = x.copy()
    x[0, :3] = [np.inf, -0.0, np.nan]
    return x


PROGRAMS = {
    "flat": lambda xp, x: [
        y.flat[key]
        for y in (x, x.copy(), x.T, x[0])
        for key in (3, -1, slice(None, None, -3), [[0, -2], [3, 3]], x.argmax(1)[0] // 999)
    ],
    "block": lambda xp, x: (
        xp.block([[x, x[:, :1]], [x[0], 7]]),
        xp.block([1, x[0]]),
        xp.block([[[x]], [[whole(x)]]]),
        xp.block(x),
    ),
    "resize": lambda xp, x: (xp.resize(x, (3, x.size)), xp.resize(x, 3), xp.resize(x[:0], 2)),
    "choose": lambda xp, x: (
        xp.choose(x > 0, [x, 5]),
        xp.choose(whole(x), [x[0], x, -1], mode="wrap"),
        xp.choose(whole(x[0]), x[:3], mode="clip"),
    ),
    "lanes": lambda xp, x: (
        xp.apply_along_axis(lambda lane: xp.outer(lane[:2], lane[:3]), 0, x[:, :4]),
        xp.apply_along_axis(xp.sum, -1, x[:3, None], initial=1),
        xp.apply_along_axis(len, 0, x[0]),
        xp.fromfunction(lambda i, j, k: i * j + k, x.shape, k=x),
    ),
    "parts": lambda xp, x: (
        xp.modf(marked(x) * 3),
        xp.modf(whole(x)),
        xp.frexp(marked(x)),
        xp.ldexp(x, whole(x) // 30),
        xp.spacing(x),
        xp.float_power(whole(x) | 1, -2),
        nd.fix(x) if xp is nd else xp.trunc(x),  # NumPy has deprecated its own.
        xp.isreal(x + 1j * (x > 0)),
        xp.iscomplex(x),
    ),
    "unwrap": lambda xp, x: (
        xp.unwrap(x * 5),
        xp.unwrap(whole(x), axis=0, period=50),
        xp.unwrap(whole(x), 40, period=51),
    ),
    "bits": lambda xp, x: (
        xp.packbits(x > 0),
        xp.unpackbits(xp.packbits(x > 0, 0, bitorder="little"), axis=0, count=len(x)),
        whole(x).byteswap(),
    ),
    "small": lambda xp, x: (
        xp.diag_indices_from(x[:3, :3]),
        xp.triu_indices_from(x[:3, :4], 1),
        xp.tril_indices_from(x[:4, :3]),
        xp.polyder(x[0], 2),
        xp.kaiser(5, 3),
        xp.bartlett(4),
        xp.linspace(start=0, stop=1, num=5, endpoint=False, retstep=True),
        xp.linspace(x[0], x[1], 3, axis=-1, retstep=True),
        xp.arange(start=2, stop=5),
    ),
}
FROM_DATA = {
    "flat masks": lambda xp, x: (x.flat[x.ravel() > 0], x.T.flat[x.ravel() > 0]),
    "compress": lambda xp, x: (xp.compress(x[0] > 0, x, axis=1), xp.extract(x > 1, x * 2)),
    "piecewise": lambda xp, x: (
        xp.piecewise(x, [x < 0, x > 1], [-1, xp.log, lambda x: x * 2]),
        xp.piecewise(x[0, 0], [x[0, 0] > -9], [xp.exp]),
    ),
    "trim": lambda xp, x: [xp.trim_zeros(xp.pad(x[0], 2), side) for side in ("fb", "f", "b")],
    "histograms": lambda xp, x: (
        xp.histogram2d(x[0], x[1], [x[2].min() + xp.arange(3), 2], weights=x[2]),
        xp.histogramdd(x[:, :3], 2, density=True),
    ),
    "vectorize": lambda xp, x: (
        xp.vectorize(math.atan2)(x[:4, :1], x[0]),
        xp.vectorize(lambda a, b: (xp.sqrt(abs(a)), a > b))(x[0], b=0.5),
        xp.vectorize(otypes=[np.float32], excluded={1})(lambda a, b: a + b.sum())(x[0], x[1]),
        xp.vectorize(np.dot, signature="(n),(n)->()")(x, x[0]),
    ),
    "others": lambda xp, x: (
        xp.roots(x[0, :4] + 9),
        xp.setxor1d(whole(x[0]), whole(x[1])),
    ),
}
WRITES = {
    "flat": lambda xp, x: x.flat.__setitem__(slice(1, None, 3), [1, 2]),
    "flat, by mask": lambda xp, x: x.flat.__setitem__(x.ravel() > 0, 4),
    "flat, from itself": lambda xp, x: setattr(x, "flat", x[-1] * 2),
    "flat, one": lambda xp, x: x.T.flat.__setitem__(-2, 9),
    "put": lambda xp, x: x.put([[0, 10**6], [-1, 3]], [5, 6, 7], mode="wrap"),
    "putmask": lambda xp, x: xp.putmask(x, x > 0, [1, 2, 3]),
    "putmask, whole": lambda xp, x: xp.putmask(x, x < 0, x * x),
    "place": lambda xp, x: xp.place(x, x > 0, [1, 2, 3]),
    "nan_to_num": lambda xp, x: (x.__setitem__(0, np.nan), xp.nan_to_num(x, copy=False, nan=3)),
    "real": lambda xp, x: setattr(x, "real", 2),
    "partition": lambda xp, x: x[:2, :3].partition(1),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", PROGRAMS | FROM_DATA)
def test_against_numpy(mode, name, shape):
    program = (PROGRAMS | FROM_DATA)[name]
    check(lambda xp, x: program(xp, x[:, ::-2]), sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("name", PROGRAMS)
def test_replays_follow_their_arguments(name):
    traced = nd.jit(lambda x: PROGRAMS[name](nd, x), strict=True)
    for seed in range(2):
        data = sample((5, 4), seed=seed)
        assert_same(traced(nd.asarray(data)), PROGRAMS[name](np, data), 1e-13)


@pytest.mark.parametrize("name", PROGRAMS | FROM_DATA)
def test_numpys_own_functions_agree_on_our_arrays(name):
    program, data = (PROGRAMS | FROM_DATA)[name], sample((5, 4))

    def ours(tree):
        return list(map(ours, tree)) if isinstance(tree, list | tuple) else nd.asarray(tree)

    assert_same(ours(program(np, nd.asarray(data))), program(np, data), 1e-13)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_the_array_and_not_its_pending_readers(mode, name, step, shape):
    def program(xp, x):
        x = x.copy()
        before, picked = x + 1, x.flat[:3]
        WRITES[name](xp, x[::step])
        return x, before, picked

    check(program, sample(shape))


@pytest.mark.parametrize("ends", [(), (-7, 7)])
def test_a_long_interpolation_has_numpys_bits(mode, ends):
    points = np.array([-2, -1, -1, 0, 0.25, 0.5, 0.75, 1, 1.5, 2])
    values = np.array([1, 2, 3, np.inf, np.inf, 0.1, np.nan, 5, 0.3, -np.inf])
    x = np.r_[sample(40_001), np.nan, np.inf, -np.inf, points]
    for table in (values, sample(10), np.ones(10, np.int8)):
        check(lambda xp, *given: xp.interp(*given, *ends), x, points, table)


def test_large_rows_are_stacked_as_numpy_does(mode):
    def program(xp, x):
        return xp.array([x.T, x.T * 2]), xp.asarray((x, x), np.float32, order="F")

    check(program, sample((211, 406)), layout=True)


def test_a_mask_gives_the_places_of_an_insertion():
    assert nd.insert([1, 2, 3], [True, False, True], 9).tolist() == [9, 1, 2, 9, 3]


def test_flat_iterates_in_c_order():
    x = nd.arange(6).reshape(2, 3).T
    elements = x.flat
    assert (len(elements), int(next(elements)), list(map(int, elements))) == (6, 0, [3, 1, 4, 2, 5])
    assert nd.asarray(x.flat).tolist() == x.flat.copy().tolist() == [0, 3, 1, 4, 2, 5]
    assert dict(nd.ndenumerate(x)) == dict(np.ndenumerate(x.numpy()))


@pytest.mark.parametrize("shape", SHAPES)
def test_flags_are_numpys_and_evaluate_nothing(shape):
    def flags(xp, x):
        views = (x, x.T, x[:1], x[:, ::2], x[:0], xp.broadcast_to(x, x.shape), x.diagonal())
        names = ("C_CONTIGUOUS", "F", "WRITEABLE", "OWNDATA")
        return [[*(y.flags[name] for name in names), y.flags.contiguous] for y in views]

    assert flags(nd, nd.ones(shape) + 1) == flags(np, np.ones(shape))
    with nd.config(mode="compiled"):
        x = nd.ones(shape) + 1
        assert x.flags.writeable and len(nd.explain(x).kernels) == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_a_view_of_another_dtype_shares_memory_both_ways(mode, shape):
    def program(xp, x):
        x = x * 2
        before, bits = x + 1, x[1:].view(np.uint64)
        bits ^= 1 << 63
        halves, after = x.view(np.int32), x + 1
        x[0] = 3
        x *= 2
        locked = xp.broadcast_to(x, x.shape).view(np.complex128)
        x += 1
        x.view()[-1] = 0
        return x, before, after, bits, halves, locked, x[0, 0].view(np.int64), x[:0].view(np.uint8)

    check(program, sample(shape))


def test_a_view_keeps_what_it_may_do():
    assert nd.zeros(1, nd.int64).view(nd.float64).dtype == nd.float64
    swapped = nd.ones(1, nd.int16).view(">i2")
    assert (swapped.tolist(), swapped.flags.writeable) == ([256], True)
    assert not nd.frombuffer(bytes(8)).view(nd.uint8).flags.writeable
    with pytest.raises(nd.GradientError):
        nd.grad(lambda x: x.view(nd.complex128).real.sum())(nd.ones(2))
    with nd.NDManager() as manager:
        bits = manager.ones(2).view(nd.int32)
    assert bits.is_closed


def test_parts_of_complex_numbers_can_be_assigned(mode):
    z = nd.zeros(2, complex)
    z.real, z.imag = [1, np.inf], 3
    assert z.tolist() == [1 + 3j, complex(np.inf, 3)]


def test_numbers_are_keys_and_counts():
    x = nd.asarray([3, 1, 3])
    assert Counter(x) == {3: 2, 1: 1}
    assert {1.5: "found"}[x.max() / 2] == "found"
    assert (missing := (x * np.nan)[0]) in {missing}
    assert [0] * x.max() == x.max() * [0] == [0, 0, 0]
    assert ([1, 2] * x.mean()).shape == ([1, 2] * nd.asarray(3)).shape == (2,)
    for array in (x, nd.asarray(3)):
        with pytest.raises(TypeError, match="unhashable"):
            hash(array)


def test_a_sort_that_was_meant_to_be_in_place_warns():
    x = nd.asarray([2, 1])
    # Python rewrites the instructions of a loop once it is hot.
    for _ in range(100):
        with pytest.warns(UserWarning, match="which this line drops") as caught:
            x.sort(kind="stable")
        assert [warning.filename for warning in caught] == [__file__]
        assert x.sort().tolist() == [1, 2]
    x[...] = x.sort()
    assert x.tolist() == [1, 2]


def test_an_absent_name_says_where_it_is():
    with pytest.raises(AttributeError, match="'nditer'; import numpy"):
        nd.nditer  # noqa: B018
    with pytest.raises(AttributeError, match=r"'zeroes'$"):
        nd.zeroes  # noqa: B018


def test_a_byte_order_is_never_dropped_unseen():
    x, swapped = nd.arange(3), np.arange(3, dtype=">i2")
    for make in (x.astype, lambda t: nd.array([1], t), lambda t: nd.zeros(1, t)):
        with pytest.raises(TypeError, match="byte order"):
            make(">i2")
    assert nd.asarray(swapped, swapped.dtype).byteswap().tobytes() == swapped.tobytes()


def test_callbacks_lose_no_derivative():
    with pytest.raises(nd.GradientError):
        nd.grad(lambda x: nd.vectorize(math.sin)(x).sum())(nd.ones(2))
    with pytest.raises(nd.GradientError):
        nd.grad(lambda x: nd.vectorize(lambda a: a * x[0])([1.0, 2.0]).sum())(nd.ones(2))
    assert nd.vectorize(hex)(nd.arange(2)).tolist() == ["0x0", "0x1"]


def test_a_lane_function_may_reuse_its_result():
    buffer = nd.empty(2)
    found = nd.apply_along_axis(lambda lane: nd.add(lane, 1, buffer), 1, nd.eye(2))
    assert found.tolist() == [[2, 1], [1, 2]]


def test_text_and_raw_files(tmp_path):
    data, path = sample((4, 3)), tmp_path / "table.csv.gz"
    nd.savetxt(path, nd.asarray(data), delimiter=",", header="a,b,c")
    assert_same(nd.loadtxt(path, delimiter=",", usecols=(0, 2), unpack=True), data.T[::2])
    assert_same(nd.genfromtxt(path, delimiter=","), np.loadtxt(path, delimiter=","))
    assert nd.loadtxt(["a b"], str).tolist() == ["a", "b"]
    with nd.config(default_float=nd.float32):
        assert nd.loadtxt(["1"]).dtype == nd.genfromtxt(["1"]).dtype == nd.float32
    nd.asarray(data).T.byteswap().tofile(tmp_path / "raw")
    assert_same(nd.fromfile(tmp_path / "raw", ">f8", offset=8), data.T.ravel()[1:])
    with pytest.raises(nd.GradientError):
        nd.grad(lambda x: nd.savetxt(io.StringIO(), x))(nd.ones(2))


@pytest.mark.parametrize("save", ["savez", "savez_compressed"])
def test_archives(tmp_path, save):
    getattr(nd, save)(tmp_path / "run", nd.arange(3), rate=0.5, sizes=[1, 2])
    with np.load(tmp_path / "run.npz") as theirs:
        with nd.load(tmp_path / "run.npz", allow_pickle=True) as ours:
            assert ours.files == theirs.files == ["rate", "sizes", "arr_0"]
        assert_same([ours[name] for name in ours], [theirs[name] for name in theirs])


def test_allow_pickle_unpickles_nothing(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(nd.FormatError):
        nd.load(tmp_path / "objects.npy", allow_pickle=True)


def test_numpys_own_tools_take_our_arrays():
    x = nd.linspace(0, 1, 5)
    nd.testing.assert_allclose(nd.poly1d(nd.polyfit(x, x * x, 2))(x), x * x, atol=1e-12)
    nd.testing.assert_array_almost_equal(nd.polynomial.Polynomial.fit(x, 2 * x, 1)(x), 2 * x)
    with pytest.raises(AssertionError, match="Mismatched elements: 4 / 5"):
        nd.testing.assert_array_equal(x, -x)
    with nd.printoptions(precision=1):
        assert str(x[1:2]).endswith("[0.2]")
    assert nd.shares_memory(x, x[1:]) and not nd.may_share_memory(x, x + 1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda xp, state: state.randn(3, 2),
        lambda xp, state: state.normal(xp.arange(3), scale=xp.ones(1).sum(), size=(20_000, 3)),
        lambda xp, state: state.choice(xp.arange(9) * 2, xp.asarray([4]), False, xp.ones(9) / 9),
        lambda xp, state: state.permutation(xp.arange(5).max()),
        lambda xp, state: (state.shuffle(x := xp.arange(12).reshape(6, 2)), x)[1],
    ],
)
def test_a_random_state_gives_numpys_numbers(draw):
    ours, theirs = nd.random.RandomState(3), np.random.RandomState(3)
    assert_same(draw(nd, ours), draw(np, theirs))
    assert pickle.loads(pickle.dumps(ours)).rand() == ours.rand() == theirs.rand()


def test_a_random_state_is_not_replayed():
    state, twin = nd.random.RandomState(0), np.random.RandomState(0)
    noisy = nd.jit(lambda x: x + state.randn(2))
    for _ in range(2):
        assert_same(noisy(nd.ones(2)), 1 + twin.randn(2))
    with pytest.raises(nd.TracingError, match="RandomState"):
        nd.jit(noisy.__wrapped__, strict=True)(nd.ones(2))
    unseeded = nd.jit(lambda x: x + nd.random.RandomState().randn(2))
    assert unseeded(nd.ones(2)).tolist() != unseeded(nd.ones(2)).tolist()


def test_lanes_are_permuted_apart(mode):
    x, rng = nd.broadcast_to(nd.arange(201), (199, 201)), nd.random.Generator(0)
    rows, mixed = rng.permuted(x, axis=1), rng.permuted(x)
    assert nd.array_equal(rows.sort(1), x) and len(nd.unique(rows, axis=0)) == 199
    assert nd.array_equal(mixed.ravel().sort(), x.ravel().sort())
    assert not nd.array_equal(mixed.sort(1), x)


def test_a_generator_picks_strings_too():
    names = ["a", "b", "c"]
    picked = nd.random.Generator(0).choice(names, 20, p=[0.5, 0, 0.5])
    assert set(picked) == {"a", "c"}
    assert nd.random.choice(names[:1]) == "a"
    assert sorted(nd.random.permutation(names)) == names


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_phases_unwrap_in_both_directions(mode, dtype):
    phases = np.array([340, 355, 10, 25, 350, 200, 30, 300], dtype)
    expected = np.unwrap(phases.astype(np.int64), period=360)
    assert_same(nd.unwrap(nd.asarray(phases), period=360), expected)


@pytest.mark.parametrize(
    ("error", "text", "program"),
    [
        (IndexError, "bounds", lambda x: x.T.flat.__setitem__([0, 6], 2)),
        (IndexError, "bounds", lambda x: x.T.flat[6]),
        (IndexError, "bounds", lambda x: x.put([0, -7], 2)),
        (TypeError, "put", lambda x: x.put([0.5], 2)),
        (KeyError, "flags", lambda x: x.flags["aligned?"]),
        (AttributeError, "owndata", lambda x: setattr(x.flags, "owndata", False)),
        (TypeError, "imag", lambda x: setattr(x, "imag", 1)),
        (ValueError, "view", lambda x: x.view(nd.int64)),
        (ValueError, "view", lambda x: x[:, 1:].view(nd.int64)),
        (ValueError, "block", lambda x: nd.block([x, [x]])),
        (ValueError, "block", lambda x: nd.block([[]])),
        (TypeError, "block", lambda x: nd.block([(x, x)])),
        (ValueError, "choose", lambda x: nd.choose(x, [x])),
        (ValueError, "choose", lambda x: nd.choose(-x, [x, x])),
        (ValueError, "putmask", lambda x: nd.putmask(x, [True], 0)),
        (TypeError, "Cannot cast", lambda x: nd.putmask(x, x > 0, x / 2)),
        (ValueError, "place", lambda x: nd.place(x, x > 0, [])),
        (ValueError, "piecewise", lambda x: nd.piecewise(x, [x > 0], [1, 2, 3])),
        (ValueError, "apply_along_axis", lambda x: nd.apply_along_axis(len, 1, x[:0])),
        (ValueError, "mmap_mode", lambda x: nd.load(io.BytesIO(), mmap_mode="r+")),
    ],
)
def test_refusals_change_nothing(mode, error, text, program):
    x = nd.ones((2, 3), nd.int32)
    with pytest.raises(error, match=text):
        program(x)
    assert x.tolist() == [[1] * 3] * 2


def test_assert_equal_compares_our_arrays_wherever_they_are():
    x = nd.asarray([1.0, nd.nan])
    nd.testing.assert_equal({"a": (x, x[0])}, {"a": (x.copy(), 1)})
    nd.testing.assert_almost_equal(x, x + 1e-9)
    for other, options in ((x + 1, {}), (x[:1], {}), (x.astype(nd.float32), {"strict": True})):
        with pytest.raises(AssertionError, match="not equal"):
            nd.testing.assert_equal(x, other, **options)
    with pytest.raises(AssertionError, match="not almost equal"):
        nd.testing.assert_almost_equal(x, x + 1e-3)


@pytest.mark.parametrize("name", ["atleast_1d", "atleast_2d", "atleast_3d"])
def test_atleast_takes_several_arrays(name):
    x = nd.zeros(2)
    found, expected = getattr(nd, name)(x, 1, [[2]]), getattr(np, name)(np.zeros(2), 1, [[2]])
    assert (type(found), [y.tolist() for y in found]) == (tuple, [y.tolist() for y in expected])
    found[0].fill(1)
    assert x.tolist() == [1, 1]


def test_isin_takes_a_kind_and_a_vector_has_a_rank():
    for kind in ("sort", "table"):
        assert nd.isin([1, 2], [2], kind=kind).tolist() == [False, True]
    for x, kind in (([1], "hash"), ([1.5], "table")):
        with pytest.raises(ValueError, match="isin: kind"):
            nd.isin(x, [2], kind=kind)
    for x in ([0.0, 0.0], [0, 3], [np.nan], [], 2.0, 0):
        assert nd.linalg.matrix_rank(x).item() == np.linalg.matrix_rank(x)


@pytest.mark.parametrize("size", [3, 100_000])
def test_an_array_made_from_a_number_is_a_copy(mode, size):
    views = (lambda t: t.reshape(1), lambda t: t[None], lambda t: t[...], nd.ravel, nd.atleast_2d)
    for view in views * 2:
        for number in (total := nd.ones(size).sum(), (nd.ones(size) * size)[1], total.T):
            for _ in range(2):
                view(number).fill(0)
                assert number == size
    nd.put(total, [0], 5)
    assert total == 5
    assert nd.grad(lambda x: (x.sum().reshape(1) * 2)[0])(nd.ones(size)).min() == 2


@pytest.mark.parametrize("size", [3, 10_000, 100_000])
@pytest.mark.parametrize(
    "line",
    [
        "x /= 0",
        "x //= 0",
        "x[1:] **= 1e9",
        "x *= 1e308",
        "xp.exp(x * 1e9, out=x)",
        "xp.divide(x, x - 2, out=x, where=xp.arange(len(x)) > 0)",
    ],
)
def test_an_update_that_raises_has_been_made_once_as_in_numpy(mode, size, line):
    results = []
    for xp in (np, nd):
        x = xp.ones(size) * 2
        earlier = x + 1
        with np.errstate(all="raise"), pytest.raises(FloatingPointError):
            exec(line, {"x": x, "xp": xp})
        results.append((x.tolist(), earlier.tolist()))
    assert results[0] == results[1]


def test_masked_out_elements_raise_no_floating_point_error():
    x = nd.asarray([0.0, 2.0])
    with np.errstate(all="raise"):
        assert nd.divide(1, x, where=x != 0).tolist() == [0, 0.5]
