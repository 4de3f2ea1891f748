"""Complex arrays fuse as real ones do, and give NumPy's results in every mode."""

import numpy as np
import pytest
from guard_pages import guarded_pool
from lowerings import runnable_targets
from oracle import assert_same, check, sample
from systems import judgeable, need_wider_than

import ndfuse as nd
from ndfuse._backends.cpu import program

SHAPE = (210, 201)

both_widths = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


@pytest.fixture
def compiled():
    with nd.config(mode="compiled"):
        yield


def whole(shape, dtype, seed=0):
    """Return small whole numbers, whose sums are exact in any order."""
    return (sample(shape, dtype, seed) * 4).round()


def mandelbrot(xp, z, c):
    z = z * z + c
    return xp.where(z.real**2 + z.imag**2 < 4, z, 2 + 0j)


CHAINS = {
    "mandelbrot": mandelbrot,
    "rotation": lambda xp, z, c: z * xp.exp(1j * c.real),
    "magnitude": lambda xp, z, c: abs(z / c - 0.5j) ** 2,
    "casts": lambda xp, z, c: z.astype("c16") * c.imag.astype("f4").astype("c8") + z.astype(bool),
    "stencil": lambda xp, z, c: (z[2:] + z[:-2] - 2 * z[1:-1]) * 0.25j + c[1:-1, ::-1],
    "transposed parts": lambda xp, z, c: (z * c).imag.T + (z - c).T.real,
    "rows": lambda xp, z, c: z - (z * xp.conj(c)).mean(1, keepdims=True),
    "total": lambda xp, z, c: (xp.conj(z) * c).sum(),
    "tests": lambda xp, z, c: xp.isfinite(xp.reciprocal(z)) & (z != c) & ~xp.isnan(xp.log(c)),
}


@both_widths
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_kernel(name, dtype, mode):
    z, c = sample(SHAPE, dtype), sample(SHAPE, dtype, 1) + 0.001
    found = CHAINS[name](nd, nd.asarray(z), nd.asarray(c))
    if mode != "eager":
        assert len(nd.explain(found).kernels) == 1
    with np.errstate(all="ignore"):
        assert_same(found, CHAINS[name](np, z, c), 20 * float(np.finfo(dtype).eps))


def mixed_arithmetic(xp, z, w, x):
    found = [z + w, z - w[0], z * w, z / w, -z, xp.conj(z), z**2, xp.square(z), abs(z), z.real + 0]
    return [*found, x * 1j, 2 - z, x / w[..., :1], z[::-1] * x, z.T * w.T, xp.imag(z) + 0]


@pytest.mark.parametrize("shape", [(1001,), (7, 33), (3, 5, 17), (210, 201)])
@pytest.mark.parametrize(
    "dtypes",
    [("c8", "c8", "f4"), ("c16", "c16", "f8"), ("c8", "c16", "i2"), ("c8", "c8", "i8")],
)
def test_complex_arithmetic(shape, dtypes, mode):
    rng = np.random.default_rng(0)
    z, w = (rng.normal(size=(*shape, 2)).view("c16")[..., 0].astype(x) for x in dtypes[:2])
    check(mixed_arithmetic, z, w, sample(shape, dtypes[2]), layout=True)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["exp", "sqrt", "sin", "cos", "log"])
def test_each_part_of_a_complex_function_is_accurate(name, dtype, compiled):
    need_wider_than(dtype)
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(20_000, 2)) * 10 ** rng.uniform(-9, 1.2, (20_000, 2))
    z = parts.view("complex128")[:, 0].astype(dtype)
    found, exact = np.asarray(getattr(nd, name)(z)), getattr(np, name)(z.astype(np.clongdouble))
    for part, right in [(found.real, exact.real), (found.imag, exact.imag)]:
        assert np.max(abs(part - right) / np.spacing(abs(right).astype(part.dtype))) <= 3.5


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["exp", "sqrt", "sin", "cos", "log", "abs", "divide"])
def test_special_complex_values_are_numpys(name, dtype, compiled):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal * 3, 1, np.log(limits.max) + 0.2, limits.max, np.inf]
    parts = [*sizes, *-np.array(sizes), np.nan]
    for z in (np.full(19, complex(x, y), dtype) for x in parts for y in parts):
        if name in ("exp", "sqrt", "sin", "cos") and not judgeable(z).size:
            continue
        args = (np.ones(19, dtype), z) if name == "divide" else (z,)
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*args).view(limits.dtype)
        found = np.asarray(getattr(nd, name)(*args)).view(limits.dtype)
        np.testing.assert_allclose(found, expected, 6 * limits.eps, limits.smallest_subnormal)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all(), z[0]


@both_widths
def test_scalars_keep_numpys_promotion(dtype, mode):
    numbers = [2, True, 0.1, 0.1 - 0.3j, np.complex64(0.1j), np.complex128(0.1j), np.int16(3)]

    def program(xp, z, x):
        found = [z * number - 1.5j + 3 for number in numbers] + [number / z for number in numbers]
        return [*found, x * 0.1j, xp.where(x > 0, 1j, x), xp.full(SHAPE, 2 - 1j, dtype) + z]

    check(program, sample(SHAPE, dtype) + 0.001, sample(SHAPE, "float32"))


@both_widths
@pytest.mark.parametrize("shape", [SHAPE, (20_000, 3), (3, 20_000)])
def test_sums_and_means(shape, dtype, mode):
    def program(xp, z):
        found = [(z * 1j).sum(axis) for axis in (None, 0, 1)]
        return [*found, z.sum(0, "c16"), z.real.sum(1, dtype), (z + 1).prod(1) * 0 == 1]

    with np.errstate(all="ignore"):
        check(program, whole(shape, dtype))
    need_wider_than(dtype)
    z = whole(shape, dtype) + 3j
    for axis in (None, 0, 1):
        wide, eps = z.astype(np.clongdouble), float(np.finfo(dtype).eps)
        assert_same(nd.mean(nd.asarray(z), axis), wide.mean(axis).astype(dtype), 2 * eps)
        assert_same(nd.var(nd.asarray(z), axis), wide.var(axis).astype(z.real.dtype), 20 * eps)


@both_widths
def test_long_sums_are_accurate(dtype, mode):
    z = np.full((200_000, 2), 0.1 + 0.7j, dtype)
    exact = (z[0].astype(np.clongdouble) * len(z)).astype(dtype)
    assert_same(nd.sum(nd.asarray(z), 0), exact, 4 * float(np.finfo(dtype).eps))


def rearranged(xp, z, index):
    w = z * 2j
    found = [w[index], (z + 1).imag[index], z.real[:, index], xp.take(w - 1, index, axis=1)]
    found += [xp.roll(w, 3, 1) + z, xp.roll((z - 1j).imag, 2, 0), xp.concat([w, z.real])]
    return [*found, xp.stack([w, z, z.imag], -1), xp.stack([w, z]) * 2, xp.cumsum(w, axis=0)]


def written(xp, z, index):
    z, w = z + 1, z * 1j
    old, parts = z * 2, z.imag
    z[1:-1, 1:-1] = z[2:, 1:-1] * 1j - z[:-2, 1:-1]
    z.real = z.imag * 2
    z.imag[1:] += z.real[:-1]
    w *= z
    w[::2] = w.imag[::2]
    w[:, 5:] = w[:, :-5].real * 1j
    w[w.real > 0] = 1j
    return [z, w, old, parts + 0]


@both_widths
@pytest.mark.parametrize("function", [rearranged, written])
def test_views_and_writes(function, dtype, mode):
    index = sample(190, "int64")
    check(function, whole(SHAPE, dtype), index)
    traced = nd.jit(lambda *args: function(nd, *args), strict=True)
    if function is rearranged:
        z = whole(SHAPE, dtype, 1)
        assert_same(traced(nd.asarray(z), nd.asarray(index)), function(np, z, index))


@pytest.mark.parametrize("target", runnable_targets())
def test_other_processors_stay_in_bounds(target, monkeypatch, compiled):
    monkeypatch.setattr(program, "target", lambda: target)
    with guarded_pool(True, True, False):
        for z in (sample((9, 19), "complex64"), sample(999, "complex128")):
            check(lambda xp, z: xp.sqrt(xp.exp(z / 9j) * z + abs(z)) + z.imag, z, tolerance=1e-5)
            check(lambda xp, z: [xp.roll(z, n, -1) + z for n in (1, 11, -2)], z)
