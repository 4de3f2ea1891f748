"""Every primitive, compiled, against its reference: over dtypes, layouts and special values."""

import itertools

import numpy as np
import pytest
from systems import judgeable

import ndfuse as nd
from ndfuse._basics.dtypes import STANDARD
from ndfuse._core.dispatch import apply
from ndfuse._core.record import reduce
from ndfuse._graph.operations import REGISTRY, Elementwise

DTYPES = sorted(STANDARD, key=str)
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25, 100.0, 1e-5, 6e-8, 1e-40, 5e-324, 6e4, -1e30]
FLOATS += [1e300, np.inf, -np.inf, np.nan]

# These round more than once. Every other primitive has to match bit for bit.
ROUNDED = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "cbrt", "hypot", "pow"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "erf", "erfc", "erfinv", "sigmoid"),
}
# NumPy's choice between 0.0 and -0.0 depends on the processor.
EITHER_ZERO = {
    "maximum",
    "minimum",
    "fmax",
    "fmin",
    "max",
    "min",
    "nanmax",
    "nanmin",
    "sum",
    "relu",
}

ELEMENTWISE = [
    name
    for name, op in REGISTRY.items()
    if isinstance(op, Elementwise) and not name.startswith("random_")
]
REDUCTIONS = [name for name, op in REGISTRY.items() if not isinstance(op, Elementwise)]


def specials(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 8, 31, 64, 100, high, high - 1, low, low + 1, -1, -2, -7]
        return np.array([x for x in values if x >= low], dtype)
    with np.errstate(all="ignore"):
        return np.array(FLOATS).astype(dtype)


def arity(op):
    for count in (1, 2, 3):
        for dtype in (float, int):
            try:
                with np.errstate(all="ignore"):
                    op.reference(*(np.ones(1, dtype) for _ in range(count)))[0].dtype  # noqa: B018
            except (TypeError, ValueError):
                continue
            if op.name != "where" or count == 3:
                return count
    raise AssertionError(f"{op.name} takes nothing that this test knows of")


def assert_matches(name, found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    if name in ROUNDED and expected.dtype.kind == "c" and REGISTRY[name].formula:
        assert_matches(name, found.real, expected.real)
        assert_matches(name, found.imag, expected.imag)
    elif name in ROUNDED and expected.dtype.kind == "f":
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        # Both sides may be off by 3.5 units in the last place, and tests/ir/test_maths.py is exact.
        info = np.finfo(expected.dtype)
        np.testing.assert_allclose(found, expected, 7 * info.eps, 7 * info.smallest_subnormal)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
    if expected.dtype.kind == "f" and name not in EITHER_ZERO:
        zeros = (expected == 0) & (found == 0)
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def check(op, *data):
    with np.errstate(all="ignore"), nd.config(mode="compiled"):
        args = [nd.asarray(x) if isinstance(x, np.ndarray) else x for x in data]
        try:
            expected = op.reference(*data)
        except (TypeError, ValueError, OverflowError) as error:
            kind = next(x for x in (TypeError, ValueError, OverflowError) if isinstance(error, x))
            with pytest.raises(kind, match=op.name):
                apply(op, *args)
        else:
            assert_matches(op.name, apply(op, *args), expected)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_on_special_values(name):
    op = REGISTRY[name]
    for dtype in DTYPES:
        values = judgeable(specials(dtype)) if name in ROUNDED else specials(dtype)
        grids = np.meshgrid(*[values] * arity(op))
        check(op, *(np.resize(grid, max(grid.size, 300)) for grid in grids))


@pytest.mark.parametrize("name", ["add", "divide", "less", "floor_divide", "maximum"])
def test_promotion(name):
    kinds = [np.dtype(x) for x in ("?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "c8")]
    for first, second in itertools.combinations(kinds, 2):
        check(REGISTRY[name], specials(first)[:, None], specials(second))
    for dtype, scalar in itertools.product(kinds, [True, 3, -1, 300, 2**70, 0.1, np.float64(0.1)]):
        check(REGISTRY[name], specials(dtype), scalar)


def test_casts_of_numbers_that_fit():
    values = np.resize([0, 1, 2.7, 100.5, 127, 0.4], 300)
    for first, second in itertools.product((x for x in DTYPES if x.kind != "c"), DTYPES):
        with nd.config(mode="compiled"):
            found = nd.asarray(values.astype(first)).astype(second)
        assert_matches("astype", found, values.astype(first).astype(second))


@pytest.mark.parametrize("exponent", [*range(-16, 17), -1.5, -0.5, 0.5, 1.5, 2.5, 2.0])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_in_powers(dtype, exponent):
    generator = np.random.default_rng(0)
    scales = generator.uniform(-1, 1, 999) * np.finfo(dtype).maxexp * 1.1 / max(abs(exponent), 1.1)
    data = np.concatenate([specials(np.dtype(dtype)), np.exp2(scales).astype(dtype)])
    with np.errstate(all="ignore"), nd.config(mode="compiled"):
        wide = (
            np.sqrt(data) if exponent == 0.5 else data.astype(np.longdouble) ** np.full(1, exponent)
        )
        assert_matches("pow", nd.asarray(data) ** exponent, wide.astype(dtype))
        if isinstance(exponent, int) and 0 <= exponent <= 15:
            assert (nd.asarray([3], dtype) ** exponent).item() == 3**exponent


LAYOUTS = {
    "transposed": lambda x: x.reshape(-1)[: 70 * 45].reshape(45, 70).T,
    "reversed": lambda x: x[:70][::-1, 44::-1],
    "every_second": lambda x: x[:140:2, :90:2],
    "every_third": lambda x: x[:70, 1:136:3],
    "sparse_columns": lambda x: x.reshape(-1)[: 70 * 45 * 7 : 7].reshape(70, 45),
    "one_row": lambda x: x[3, :45],
    "one_column": lambda x: x[:70, 2:3],
}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_read_and_written(mode, layout, dtype):
    data = np.random.default_rng(0).integers(0, 5, (160, 140)).astype(dtype)
    other = data[5:75, 7:52].copy()
    x, arrange = nd.asarray(data), LAYOUTS[layout]
    assert_matches("add", arrange(x) + nd.asarray(other), arrange(data) + other)
    for whole, source in ((x, nd.asarray(other)), (data, other)):
        target = arrange(whole)
        target[...] = source[0] if target.ndim == 1 else source[:, : target.shape[1]]
    assert_matches("assign", x, data)


SHAPES = [((700,), None), ((40, 70), 0), ((40, 70), 1), ((300, 3), 1), ((5, 40, 9), (0, 1))]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in REDUCTIONS
        for dtype in ("f2", "f4", "f8", *(() if name.startswith("nan") else ("?", "i1", "u8")))
    ],
)
def test_reductions(name, dtype):
    op, generator = REGISTRY[name], np.random.default_rng(0)
    for shape, axis in SHAPES:
        data = generator.choice([1, 1, 1, 1, 1, 1, -1, 2, 0], shape).astype(dtype)
        if name == "prod":
            data[data == 2] = 1
        if data.dtype.kind == "f" and axis is not None:
            data.reshape(-1)[generator.choice(data.size, 6)] = [np.nan, np.inf, -np.inf] * 2
        with np.errstate(all="ignore"), nd.config(mode="compiled"):
            for arrange in (lambda x: x, lambda x: x.copy("F")[::-1]):
                found = reduce(op, arrange(nd.asarray(data)), axis, False)
                assert_matches(name, found, op.reference(arrange(data), axis, None, False))


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_long_integer_division_around_the_precision_of_floats(name):
    generator = np.random.default_rng(0)
    a, b = generator.integers(-(2**63), 2**63, (2, 50_000)) >> generator.integers(
        0, 63, (2, 50_000)
    )
    # Quotients that fall just short of a whole number are those that rounding could carry over.
    for tops in (a, a // np.where(b, b, 1) * b - 1):
        order = np.argsort(np.maximum(abs(tops), abs(b)))
        check(REGISTRY[name], tops[order], b[order])
