"""The vector maths and casts: accuracy, special values, and one answer on every target."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import product

import mpmath  # type: ignore[import-untyped]
import numpy as np
import pytest
from lowerings import AARCH64, assemble, run, runnable_targets
from scipy import special

from ndfuse._backends.cpu import jit
from ndfuse._basics.dtypes import (
    INTEGERS,
    Data,
    DType,
    bool_,
    float16,
    float32,
    float64,
    int32,
    int64,
    kind_of,
    load_bfloat16,
    uint32,
    uint64,
)
from ndfuse._ir import maths
from ndfuse._ir.casts import cast

TOLERANCE = 3.5
BINARY = ("atan2", "fmod", "hypot", "logaddexp", "nextafter", "pow")
EXACT = ("fmod", "nextafter")
SPECIAL = {
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": lambda x: np.copysign(special.erfinv(x), x),  # SciPy loses the sign of zero.
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
}
REAL = (bool_, *INTEGERS, float16, load_bfloat16(), float32, float64)

every_function = pytest.mark.parametrize("name", maths.__all__)
both_floats = pytest.mark.parametrize("dtype", [float32, float64], ids=str)


@pytest.fixture(autouse=True)
def quiet() -> Iterator[None]:
    with np.errstate(all="ignore"):
        yield


def reference(name: str) -> Callable[..., Data]:
    found: Callable[..., Data] = SPECIAL.get(name) or getattr(np, name)
    return found


def precise(name: str, *args: Data) -> Data:
    """Return the function's value with bits to spare."""
    if args[0].dtype == float32:
        return reference(name)(*(x.astype(float64) for x in args))
    if not name.startswith("erf"):
        return reference(name)(*(x.astype(np.longdouble) for x in args))
    (x,) = args
    values = reference(name)(x).astype(np.longdouble)
    with mpmath.workprec(80):
        for index in np.flatnonzero(np.isfinite(values) & (abs(x) < 30)):
            values[index] = np.longdouble(str(getattr(mpmath, name)(x[index])))
    return values


def ulps(name: str, found: Data, *args: Data) -> Data:
    """Return each error in units of the last place. A wrong NaN or infinity is infinitely far."""
    wanted, limits = precise(name, *args), np.finfo(found.dtype)
    size = abs(wanted)
    if name == "logaddexp":
        # A negative operand can cancel the logarithm that is added to it.
        size = np.maximum(size, abs(np.maximum(*args)))
    exponent = np.frexp(np.clip(size, limits.smallest_normal, limits.max))[1]
    errors = np.ldexp(abs(found - wanted), limits.nmant + 1 - exponent)
    overflowed = np.isinf(found) & (found == wanted.astype(found.dtype))
    errors[overflowed | (np.isnan(found) & np.isnan(wanted))] = 0
    return np.where(np.isnan(errors), np.inf, errors)


def patterns(dtype: DType, count: int, random: np.random.Generator) -> Data:
    return np.frombuffer(random.bytes(count * dtype.itemsize), dtype)


def spread(dtype: DType, count: int, random: np.random.Generator) -> Data:
    """Return `count` values of each sort that some function finds hard, shuffled."""
    limits = np.finfo(dtype)
    signs = random.choice([-1.0, 1.0], count)
    small = 2 ** random.uniform(-limits.nmant - 3, 0, count)
    sorts = [
        patterns(dtype, count, random),
        *(random.uniform(-size, size, count) for size in (1, 2, 6, 30, 1.25 * limits.maxexp)),
        signs * 2 ** random.uniform(-60, 60, count),
        signs * small * 8 * limits.smallest_normal,
        signs * (1 + random.permutation(signs) * small),
        np.rint(2 ** random.uniform(0, 44, count)) * (np.pi / 2),
    ]
    return random.permutation(np.concatenate(sorts, dtype=dtype))


def arguments(name: str, dtype: DType, count: int, seed: int = 0) -> list[Data]:
    random = np.random.default_rng(seed)
    a, b = spread(dtype, count, random), spread(dtype, count, random)
    if name == "pow":
        # Exponents that spread the results over the whole range, where errors are magnified most.
        reach = 1.2 * np.finfo(dtype).maxexp
        ranging = (random.uniform(-reach, reach, len(a)) / np.log2(abs(a))).astype(dtype)
        return [np.concatenate([a, abs(a), a]), np.concatenate([b, ranging, np.rint(ranging)])]
    return [a, b] if name in BINARY else [a]


def special_arguments(name: str, dtype: DType) -> list[Data]:
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.smallest_normal,
        0.5,
        1,
        2,
        3,
        2**24 - 1,
        2**53 - 1,
    ]
    values = np.array([*sizes, limits.max, np.inf, np.nan], dtype)
    values = np.concatenate([values, -values])
    return [x.ravel() for x in np.meshgrid(values, values)] if name in BINARY else [values]


def assert_same(found: Data, wanted: Data) -> None:
    """Require the same bits, except that any NaN stands for any other."""
    assert found.dtype == wanted.dtype
    unsigned = f"u{found.itemsize}"
    same = (found.view(unsigned) == wanted.view(unsigned)) | ((found != found) & (wanted != wanted))
    assert same.all(), (np.flatnonzero(~same)[:5], found[~same][:5], wanted[~same][:5])


@every_function
@both_floats
def test_accuracy(name: str, dtype: DType) -> None:
    if dtype == float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("the reference needs a long double that is wider than float64")
    count = 300 if dtype == float64 and name.startswith("erf") else 10_000
    pairs = zip(arguments(name, dtype, count), special_arguments(name, dtype), strict=True)
    args = [np.concatenate(pair) for pair in pairs]
    found = run(getattr(maths, name), *args)
    if name in EXACT:
        assert_same(found, reference(name)(*args))
    else:
        errors = ulps(name, found, *args)
        assert errors.max() <= TOLERANCE, [x[errors.argmax()] for x in args]


@every_function
@both_floats
def test_special_values(name: str, dtype: DType) -> None:
    args = special_arguments(name, dtype)
    wanted = reference(name)(*args)
    fixed = np.isin(abs(wanted), [0, 1, np.inf]) | np.isnan(wanted)
    if name not in BINARY:
        fixed |= np.isinf(args[0])
    assert_same(run(getattr(maths, name), *args)[fixed], wanted[fixed])


@every_function
@both_floats
def test_every_target_gives_the_same_bits(name: str, dtype: DType) -> None:
    pairs = zip(arguments(name, dtype, 1000), special_arguments(name, dtype), strict=True)
    args = [np.concatenate(pair) for pair in pairs]
    first, *others = (run(getattr(maths, name), *args, target=t) for t in runnable_targets())
    for other in others:
        assert_same(other, first)
    text, _ = assemble(getattr(maths, name), [x.dtype for x in args], AARCH64, 16 // dtype.itemsize)
    assert jit.object_code(text, AARCH64)


@pytest.mark.parametrize("name", ["log1p", "pow", "sin"])
@both_floats
def test_every_lane_count_gives_the_same_bits(name: str, dtype: DType) -> None:
    args = arguments(name, dtype, 200)
    wanted = run(getattr(maths, name), *args, lanes=1)
    for lanes in (2, 4, 8, 16, 32, 64):
        assert_same(run(getattr(maths, name), *args, lanes=lanes), wanted)


@both_floats
def test_exact_logarithms_and_roots(dtype: DType) -> None:
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers = np.ldexp(dtype.type(1), exponents)
    assert_same(run(maths.exp2, exponents.astype(dtype)), powers)
    assert_same(run(maths.pow, np.full_like(powers, 2), exponents.astype(dtype)), powers)
    assert_same(run(maths.log2, powers), exponents.astype(dtype))
    digits = range(11 if dtype == float32 else 23)
    tens = np.array([float(10**count) for count in digits], dtype)
    assert_same(run(maths.log10, tens), np.array(digits, dtype))
    largest = int(2 ** (limits.nmant / 3))
    roots = np.arange(-largest, largest, dtype=dtype)
    assert_same(run(maths.cbrt, roots * roots * roots), roots)


@both_floats
def test_representable_whole_powers_are_exact(dtype: DType) -> None:
    bases = [Fraction(top, bottom) for top in range(-100, 1500) if top for bottom in (1, 16)]
    cases = [(base, n, base**n) for base in bases for n in range(-3, 16 if base < 100 else 6)]
    cases += [(Fraction(base), n, Fraction(base) ** n) for base in range(2, 11) for n in range(38)]
    cases = [case for case in cases if float(dtype.type(float(case[2]))) == case[2]]
    a, b, wanted = np.array(cases, float64).astype(dtype).T
    assert_same(run(maths.pow, a, b), wanted)
    largest = int(2 ** ((np.finfo(dtype).nmant + 1) / 2))
    roots = np.linspace(1, largest, 200_000).round().astype(dtype)
    assert_same(run(maths.pow, roots, np.full_like(roots, 2)), roots * roots)
    anything = spread(dtype, 10_000, np.random.default_rng(0))
    assert_same(run(maths.pow, anything, np.ones_like(anything)), anything)


@both_floats
def test_bounded_functions_stay_bounded(dtype: DType) -> None:
    peaks = np.pi / 2 * np.arange(8)[:, None] + np.geomspace(1e-10, 1e-3, 5000)
    x = np.concatenate([peaks.ravel(), np.linspace(-40, 40, 100_000)], dtype=dtype)
    for function in (maths.sin, maths.cos, maths.tanh, maths.erf, maths.sigmoid):
        assert abs(run(function, x)).max() == 1


def cast_inputs(dtype: DType) -> Data:
    random = np.random.default_rng(0)
    if dtype == bool_:
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind != "f":
        shifts = random.integers(0, 8 * dtype.itemsize, 5000).astype(dtype)
        ties = np.array([257, 259], dtype) << np.arange(8 * dtype.itemsize, dtype=dtype)[:, None]
        near = np.concatenate([ties - 1, ties, ties + 1]).ravel()
        return np.concatenate([patterns(dtype, 5000, random) >> shifts, near, -near])
    halves = np.arange(0x7C00, dtype=np.uint16).view(float16).astype(dtype)
    ties = (halves + np.append(halves[1:], dtype.type(2**16))) / 2
    edges = np.concatenate([ties, ties * 2.0**20, 2.0 ** np.arange(66)], dtype=dtype)
    near = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    return np.concatenate([near, -near, spread(dtype, 500, random), *special_arguments("", dtype)])


def documented_integers(x: Data, dtype: DType) -> Data:
    """Apply the rule of docs/numerics.md. NumPy's own answer depends on the processor."""
    x = x.astype(float64)
    carrier = int64 if dtype in (uint32, int64, uint64) else int32
    lowest = np.iinfo(carrier).min
    wanted = np.where(abs(x) < -float(lowest), x, lowest).astype(carrier).astype(dtype)
    if dtype == uint64:
        return np.where(x >= 2.0**63, np.where(x < 2.0**64, x, 0).astype(dtype), wanted)
    return wanted


@pytest.mark.parametrize("source", REAL, ids=str)
def test_casts(source: DType) -> None:
    x = cast_inputs(source)
    for dtype in REAL:
        truncates = kind_of(source) == "f" and dtype in INTEGERS
        wanted = documented_integers(x, dtype) if truncates else x.astype(dtype)
        for target in runnable_targets():
            assert_same(run(partial(cast, dtype=dtype), x, target=target), wanted)


@pytest.mark.parametrize("lanes", [1, 2, 4, 64])
def test_float16_casts_need_no_library(lanes: int) -> None:
    for source, dtype in product((float16, float32, float64), repeat=2):
        lowering, x = partial(cast, dtype=dtype), cast_inputs(source)
        assert_same(run(lowering, x, lanes=lanes), x.astype(dtype))
        for target in (*runnable_targets(), AARCH64):
            code = jit.object_code(assemble(lowering, [source], target, lanes)[0], target)
            assert not any(name in code for name in (b"__trunc", b"__extend", b"__gnu_"))
