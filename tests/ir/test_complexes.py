"""The complex formulas agree with NumPy on all input."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pytest
from lowerings import run, runnable_targets
from systems import judgeable, need_wider_than

from ndfuse._basics.dtypes import Data, DType, complex64, complex128
from ndfuse._ir.maths.complexes import BY_UFUNC, Complex
from ndfuse._ir.scalar import Expr

TOLERANCE = 3.5
ROUNDED = (np.sqrt, np.exp, np.log, np.sin, np.cos)
EXACT = [ufunc for ufunc in BY_UFUNC if ufunc not in ROUNDED]

both_widths = pytest.mark.parametrize("dtype", [complex64, complex128], ids=str)


@pytest.fixture(autouse=True)
def quiet() -> Iterator[None]:
    with np.errstate(all="ignore"):
        yield


def joined(real: Data, imag: Data, dtype: DType) -> Data:
    z = np.empty(len(real), dtype)
    z.real, z.imag = real, imag
    return z


def special(dtype: DType) -> Data:
    limits = np.finfo(dtype)
    overflowing = np.log(limits.max) + 0.25
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal, 1, 2, overflowing, limits.max]
    values = [sign * size for size in (*sizes, np.inf, np.nan) for sign in (1, -1)]
    real, imag = np.array([*product(values, repeat=2)]).T
    return joined(real, imag, dtype)


def spread(dtype: DType, count: int, seed: int) -> Data:
    random, limits = np.random.default_rng(seed), np.finfo(dtype)

    def part() -> Data:
        sizes = (1, 6, 1.6 * limits.maxexp)
        patterns = np.frombuffer(random.bytes(count * limits.dtype.itemsize), limits.dtype)
        tiny = random.uniform(-8, 8, count) * limits.smallest_normal
        sorts = [patterns, tiny, *(random.uniform(-size, size, count) for size in sizes)]
        return random.permutation(np.concatenate(sorts))

    circle = np.exp(1j * random.uniform(-4, 4, count))
    return np.concatenate([joined(part(), part(), dtype), circle], dtype=dtype)


def parts_of(z: Data) -> list[Data]:
    return [z.real.copy(), z.imag.copy()] if z.dtype.kind == "c" else [z]


def computed(ufunc: np.ufunc, number: int, *args: Data) -> Data:
    """Return one part of the formula's result, which has to be the same on every target."""

    def lowering(*parts: Expr) -> Expr:
        return BY_UFUNC[ufunc](*map(Complex, parts[::2], parts[1::2]))[number]

    inputs = [part for z in args for part in parts_of(z)]
    first, *others = (run(lowering, *inputs, target=target) for target in runnable_targets())
    assert all(np.array_equal(first, other, equal_nan=True) for other in others)
    return first


def is_same(found: Data, wanted: Data) -> Data:
    equal = (found == wanted) & (np.signbit(found) == np.signbit(wanted))
    same: Data = equal | (np.isnan(found) & np.isnan(wanted))
    return same


@both_widths
@pytest.mark.parametrize("ufunc", EXACT, ids=lambda ufunc: ufunc.__name__)
def test_arithmetic_has_numpys_bits(ufunc: np.ufunc, dtype: DType) -> None:
    grids = np.meshgrid(*[special(dtype)] * ufunc.nin)
    args = [np.append(x, spread(dtype, 2000, seed)) for seed, x in enumerate(grids)]
    for number, wanted in enumerate(parts_of(ufunc(*args))):
        wrong = ~is_same(computed(ufunc, number, *args), wanted)
        assert not wrong.any(), [z[wrong][:5] for z in args]


@both_widths
@pytest.mark.parametrize("ufunc", ROUNDED, ids=lambda ufunc: ufunc.__name__)
def test_each_part_of_a_function_is_accurate(ufunc: np.ufunc, dtype: DType) -> None:
    need_wider_than(dtype)
    z, limits = judgeable(np.append(special(dtype), spread(dtype, 10_000, 0))), np.finfo(dtype)
    for number, wanted in enumerate(parts_of(ufunc(z.astype(np.clongdouble)))):
        found = computed(ufunc, number, z)
        exponent = np.frexp(np.clip(abs(wanted), limits.smallest_normal, limits.max))[1]
        errors = np.ldexp(abs(found - wanted), limits.nmant + 1 - exponent)
        right = is_same(found, wanted.astype(found.dtype)) | ((errors <= TOLERANCE) & (wanted != 0))
        assert right.all(), (z[~right][:5], found[~right][:5], errors[~right][:5])
