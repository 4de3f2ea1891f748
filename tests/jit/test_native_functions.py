"""Every NumPy function that regions compile, against NumPy, at several sizes and layouts."""

import linecache
import math
import sys
from itertools import count

import numpy as np
import pytest

import ndfuse as nd

_numbers = count()

# `A` and `B` are n x m, `S` is m x m, `x` and `y` have m elements, `k` holds indices below m, and
# `Z` is complex. All hold small whole numbers, so that sums are exact in any order.
EXACT = """
A + x; A * 2 - B / 4; -abs(A) // 2; A % 3; A ** 2; (A > B) | (A == 0); k << 1; ~k; k ** 2
np.where(A > 0, A, 0); np.clip(A, -2, x); A.clip(None, 1); np.maximum(A, B); np.round(A / 3)
np.add(A, B, out=A); np.multiply(x, 2, x); np.floor_divide(x, np.inf); np.sign(x); np.fabs(k)
A.sum(); A.sum(0); A.sum(-1, keepdims=True); np.sum(A[None] * A[:2, None], (1, 2)); k.sum()
A.max(); A.min(0); np.amax(A, axis=1); (A > 8).any(0); (A > -9).all(); np.count_nonzero(A)
A.mean(); A.mean(0); k.mean(); x.argmax(); A.argmin(0); A.argmax(1); np.sign(A).prod(0)
np.add.reduce(A); np.trace(S); Z.sum(); Z.sum(0); A[:0].sum(0); A.sum(dtype=np.float32)
x @ y; A @ x; x @ A.T; A[:, 0] @ B; A @ S; A.T @ B; S @ A.T; np.dot(k, k); Z @ S; Z @ x
A[None] @ S; S[None] @ S[None]; np.vdot(Z[0], Z[1]); np.outer(x, k); np.add.outer(x, y)
np.cross(A[:3, 0], B[:3, 1]); A[:3, :3] @ S[:3, :3]; A[:, :0] @ S[:0]; A.astype(int) @ k
A[k[0] % n]; A[::-1, 1::2]; A[..., None]; A[-2:, :-1]; A[n // 2 :: n]; x[k]; A[:, k]; S[k, k]
A[B[:, 0] > 0]; A[1:, x > 0]; S[k]; x[-k]; x[[0, -1]]; Z[:, k]
A[A > 0]; A[A > 0].sum(); A[A < 9].max(); len(x[x > 0])
A[A > B] * B[A > B]; x[x > 0] + x[x > 0][::-1]; np.nonzero(A); np.where(x > 0); Z[A > 0].sum()
A.T; A.transpose(1, 0); np.swapaxes(A, 0, 1); np.flip(A, 1); np.flipud(A); np.expand_dims(x, 0)
A.reshape(-1); A.copy().reshape(m, n); x.reshape(-1, 1); A.T.reshape(n * m); A.ravel(); A.flatten()
np.concatenate([A, B * 2], 1); np.stack((x, k), -1); np.hstack([x, y]); np.vstack([A, x])
np.roll(np.roll(A, m, 1), -1, 0) - np.roll(A, n, 1); np.roll(np.roll(Z, 1, 1), 2, 1) * 2
np.roll(A.T, (1, 2, 3), (0, 1, 0)).sum(0); np.roll(A[:, ::2], 1, 1); np.roll(A > 0, -1, 1)
np.astype(A, np.float32); A.mT * 2; np.cross(S[:, :3], S[:1, :3] + 1); np.linalg.cross(x[:3], y[:3])
np.column_stack([x, y]); np.roll(A, 1, 0); np.roll(x, -3 * m - 1); np.roll(A, (2, -1), (0, 1))
np.diff(A, axis=0); np.repeat(A, 3, 1); np.repeat(x, 2); np.meshgrid(x, A[:, 0]); S.diagonal()
np.histogram(A, m); np.histogram(x / 3, 7, (-1, 2), weights=y); np.bincount(k, x, 5); np.bincount(k)
np.cumsum(x); A.cumsum(0); np.cumsum(A > 0); np.cumprod(np.sign(A), 1)
np.zeros((n, 3), np.int32); np.ones_like(A); np.full(m, 2.5); np.full_like(k, 7); np.eye(n, m, 1)
np.triu(A, 1); np.tril(A); np.arange(m); np.arange(n, -1, -2); np.linspace(0, x[0] + 20, m)
np.array([x[0], 1, n]); np.array([[1, 2], [n, m]]); np.array([x, y]); np.copy(A); A.copy()
A.astype(np.int8); np.asarray(A); Z.real; Z.imag * 2; Z.conj(); Z * Z + A; Z == 0; Z ** 2
A.shape; A.size; A.ndim; len(A); A[:1, :1].item(); A.dtype; np.float32(x[0]); int(x[0])
3 ** (n % 7); A.fill(3); divmod(n, -3); round(x[0] / 2); min(n, m, 7); (n, m) == A.shape
np.isclose(A, B + 1e-9); np.isclose(x[0], 1.0, atol=y[0]); np.allclose(A, A); np.array_equal(A, B)
np.array_equal(x, x[1:]); A[:, None].squeeze(); np.squeeze(A[:1], 0); np.atleast_2d(x); np.ptp(A, 0)
np.atleast_1d(x[0]); np.moveaxis(A[None], 0, -1); np.take(A, k); S.take(k, 0); np.take(A, 1, 0)
np.append(x, 1); np.append(A, k); np.append(A, B, axis=0); np.diag(x); np.diag(S); np.isscalar(n)
np.flatnonzero(A); np.round(A / 7, 2); round(x[0] / 7, 3); x[0].copy(); (x[0] > 0).any()
np.arange(0.1, n, 0.3); np.arange(x[0] / 3); np.arange(m, -2.5, -1); k[0] ** (n % 5); x + range(m)
np.arange(-n / 2, n / 2, dtype=float); np.tile(x, (n, 1)) - A; np.tile(A[:, :1] * 2, m) + A
np.tile(A, (0, 1, 1)); np.tile(x * 2, (n, 1)).T; np.tile(x[0], [n, m]); np.tile(A, 1).sum(0)
np.searchsorted(np.sort(x), y[0]); np.arange(m).searchsorted(1, side="right"); np.dot(A[None], S)
sum(x / 7); sum(k); sum(A); sum(x > 0); sum(x[x > 8]); sum(Z[0]); max(x); min(k); any(x)
np.clip(a=A, a_min=0, a_max=2); np.roll(a=x, shift=2); math.factorial(n % 21); math.gcd(n, -6)
math.log(n, 3); k ** (n % 5); all(x[x > 0]); np.isclose(x, 0); np.extract(A > 0, B)
"""

UPDATES = """
A[1:] = A[:-1]; A[::-1] += A; A[:, 0] -= A[:, 1]; S[...] = S.T; x[:] = x[k]; A[A > 0] = 7
A[A > B] += B[A > B]; A[A > 0] = np.arange(len(A[A > 0])); x[k] = y; x[k] += 1; A[:, k] = B
A[:, x > 0] = 1; A[B[:, 0] > 0] += x; A[B[:, 0] > 0, 1] *= -1
S[k, k] = 0; S[k] = x; Z.real[...] = A; Z[A > 0] *= 2j; A -= A.mean(0) // 1; k[:] = x
x.sort(); A[::2].sort(0); np.add.at(x, k, y); np.subtract.at(S, (k, k), 1); np.maximum.at(S, k, x)
np.fill_diagonal(A, 3); np.gcd(k, 4, out=k); Z **= 1.5; np.place(A, B > 0, 2.5)
np.place(x, y > 0, x[y > 0][::-1] * 2)
"""

ROUNDED = """
np.exp(A / 9) * np.sin(B); np.log1p(abs(A)); abs(A) ** 0.3; np.arctan2(A, B); np.hypot(x, y)
A.std(); A.var(0, ddof=1); np.linalg.norm(A); np.linalg.norm(A, axis=1); np.linalg.norm(x, 1)
abs(Z); np.exp(Z / 9); Z / (Z + 0.5); np.tanh(x[0]); math.hypot(x[0], n); complex(x[0], 2) / 3j
np.exp(A[A > 7]); np.log(abs(A[A > 0]) + B[A > 0] ** 2).sum(); np.exp(Z[A > 7] / 9)
"""

# Python calls these for the region, so they have NumPy's bits.
DELEGATED = """
np.sort(x); np.sort(A, axis=0); A.argsort(kind="stable"); np.median(A, 1); np.median(x)
np.linalg.solve(S + 99 * m * np.eye(m), x); np.linalg.inv(S + 99 * m * np.eye(m)); np.unique(A)
np.linalg.eigh(S + S.T); np.linalg.qr(A); np.linalg.svd(A, full_matrices=False); np.kron(x, k)
np.fft.fft(x); np.fft.rfft2(A); np.fft.ifft(Z, 16, axis=0).real; np.fft.irfft(Z); np.fft.fftfreq(n)
np.interp(x, np.sort(y), y); np.interp(x[0], [0, 1], [2, 3]); np.convolve(x, y, "same")
np.einsum("ij,kj->ik", A, B); np.einsum("i,i", x, y); np.tensordot(A, B, 2); np.gradient(A)
np.pad(A, 1, mode="wrap"); np.pad(x, (n, 2)); np.tile(x, 3); np.tile(A, (2, 1)); np.cov(A.T)
np.dot(A[0], S[None]); np.dot(A, 2); np.lexsort((x, y)); np.argwhere(A > 0); np.delete(x, [0, 2])
np.unique(k, return_counts=True); np.unravel_index(A.argmax(), A.shape); np.repeat(x, k)
np.gcd(k, 6); 2**k; Z ** 1.5; np.modf(x / 3); np.add.reduceat(x, [0, 2]); np.maximum.accumulate(A)
np.linalg.norm(A, "fro"); np.linalg.norm(Z); Z.max(); Z.var(); np.sum(A, where=A > 0); np.diff(x, 2)
np.add(k, k, dtype=np.int16); np.nan_to_num(A); np.array([x, range(m)]); np.sort(A[A > 0]) * 2
np.logaddexp(x[0], 1); np.sort(np.sort(A, 0), 1) + A; np.sort(A)[::-1].cumsum(); np.angle(Z)
np.linalg.det(S / m); np.linalg.slogdet(S); np.percentile(A, 95); np.zeros((n, m), order="F")
np.polyval(x[:3], A); np.roll(A, 3)
"""

NOT_PURE = """
np.einsum("ii->i", S)[...] = 1; np.diag(S, 1); np.diff(x, 0)[...] = 2; np.cumsum(x, 0, None, y)
np.median(x, overwrite_input=True); np.take(x, k, out=y); np.add.accumulate(x, 0, float, y)
np.array(x, copy=None)[...] = 3; np.divmod(x, 2, x, y); np.resize(x, m)[0] = 9
"""

REJECTED = """
np.eye(3, k=0.5); np.eye(True); A.sum(True); A.max([0]); A.sum(0, keepdims=None); A.argmin(False)
A.transpose(True, 0); x.reshape(-1, True); np.roll(A, 1, 0.0); np.repeat(A, 3, ()); A.cumsum(0.0)
np.bincount(k, x, (0,)); np.round(x, 0.0); A.swapaxes(axis1=0, axis2=1); np.concatenate([A], False)
"""

VIEWS = """
A[:j, j : j + j].ravel(); A[1 : 1 + j, 1:].ravel(); A[:j, ::2][:, :j].ravel(); x[::2][:j].ravel()
A[1 : 1 + j, 1:].reshape(1, -1); A[:j, 1:].reshape(m - 1, j); A[:, :j].reshape(-1)
"""

WRITTEN_MIDWAY = """
return (x + 1) + np.add(x, 1, out=x); return np.add(x, 1, out=x) + t; return x * 2, x.fill(3)
y[:] = t + np.negative(x, x); return x[x > 0], np.abs(x, out=x); return [t, x.fill(0)]
"""

OF_OURS = """
np.array(x); np.asarray(x); np.array([x[0], 1]); np.array([x, x]); np.full(3, x[0]); np.copy(x)
np.zeros(x.argmax() + 1); np.full_like(y, x[0]); np.where(y > 0, x, 0); y.dot(x); np.dot(y, x)
np.roll(y, x.argmax()); np.add(y, x); np.concatenate([y, x]); y.clip(x, 9); np.outer(y, x)
np.linspace(0, x[0] + 20, 9); np.clip(y, x, 9); np.meshgrid(y, x)[0]; np.bincount(k, x)
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def defined(body):
    text = f"def f(A, B, S, Z, x, y, k, n, m):\n    for _ in range(1):\n        {body}\n"
    name = f"<case {next(_numbers)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    scope = {"np": np, "math": math}
    exec(compile(text, name, "exec"), scope)
    return scope["f"]


def arguments(n, m, layout):
    rng = np.random.default_rng(n)

    def made(*shape):
        data = rng.integers(-8, 9, [2 * size for size in shape]).astype(float)
        part = data[tuple(slice(None, None, -2) for _ in shape)]
        return part if layout == "strided" else part.copy(layout)

    z = made(n, m) + 1j * made(n, m)
    return made(n, m), made(n, m), made(m, m), z, made(m), made(m), rng.integers(0, m, m), n, m


def check(found, expected, compare):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            check(*pair, compare)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        compare(found, expected, strict=True)
    else:
        assert found == expected


def close(found, expected, strict):
    np.testing.assert_allclose(found, expected, rtol=1e-13, strict=strict)


def run(body, compare):
    plain = defined(body)
    jitted = nd.jit(plain, strict=True)
    for size in ((4, 3, "C"), (37, 9, "C"), (403, 331, "C")):
        check(*((f(*(given := arguments(*size))), *given) for f in (jitted, plain)), compare)
    assert jitted.traces >= 1
    # Some other layouts are left to Python.
    jitted = nd.jit(plain)
    for size in ((37, 9, "F"), (403, 331, "strided")):
        check(*((f(*(given := arguments(*size))), *given) for f in (jitted, plain)), compare)


@pytest.mark.parametrize("expression", cases(DELEGATED))
def test_functions_that_python_calls_for_a_region(expression):
    run(f"return {expression}", np.testing.assert_array_equal)


@pytest.mark.parametrize("expression", cases(REJECTED))
def test_arguments_that_numpy_rejects(expression):
    plain = defined(f"return {expression}")
    with pytest.raises((TypeError, ValueError)) as expected:
        plain(*arguments(37, 9, "C"))
    with pytest.raises(expected.type):
        nd.jit(plain)(*arguments(37, 9, "C"))


@pytest.mark.parametrize("view", cases(VIEWS))
def test_an_axis_of_one_element_does_not_prevent_a_view(view):
    run(f"j = n // n\n        {view}[...] = 5", np.testing.assert_array_equal)


@pytest.mark.parametrize("statement", cases(WRITTEN_MIDWAY))
def test_operands_are_read_before_a_later_write(statement):
    plain = defined(f"t = x + 1\n        {statement}")
    found, expected = ((f(*(y := arguments(37, 9, "C"))), *y) for f in (nd.jit(plain), plain))
    check(found, expected, np.testing.assert_array_equal)


@pytest.mark.parametrize("expression", cases(OF_OURS))
def test_only_some_functions_of_an_ndarray_give_one(expression):
    plain = defined(f"for _ in range(n):\n            z = {expression}\n        return z")
    given = list(arguments(37, 9, "C"))
    given[4] = nd.asarray(given[4])
    found, expected = nd.jit(plain)(*given), plain(*given)
    assert type(found) is type(expected) and np.array_equal(found, expected)


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="counts page faults")
@pytest.mark.skipif(sys.executable.endswith("emulated"), reason="qemu has page tables of its own")
def test_huge_zeros_are_not_written():
    import resource

    def sparse(n):
        for _ in range(2):
            x = np.zeros(n)
            x[0] += 1
        return x

    jitted = nd.jit(sparse, strict=True)
    assert jitted(9).tolist() == sparse(9).tolist()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    x = jitted(1 << 27)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 400
    assert x.flags.owndata and x[:2].tolist() == [1, 0]


@pytest.mark.parametrize("expression", cases(EXACT))
def test_exact_functions(expression):
    run(f"return {expression}", np.testing.assert_array_equal)


@pytest.mark.parametrize("statement", cases(UPDATES))
def test_updates(statement):
    run(statement, np.testing.assert_array_equal)


@pytest.mark.parametrize("expression", cases(ROUNDED))
def test_rounded_functions(expression):
    run(f"return {expression}", close)


@pytest.mark.parametrize("between", ["pass", "w[:2] = w[1::-1]", "w[::-1].sort()", "y[0] += 1"])
def test_a_mask_may_change_between_selecting_and_storing(between):
    lines = (
        "w, y[0] = x > 0, 0",
        "w[1], w[0] = True, False",
        "s, t = x[w] + y[w], x[w] * y[w]",
        "x[w] = s",
        between,
        "y[w] = t",
    )
    plain = defined("\n        ".join(lines))
    found, expected = ((f(*(y := arguments(37, 9, "C"))), *y) for f in (nd.jit(plain), plain))
    check(found, expected, np.testing.assert_array_equal)


def test_a_call_that_raises_does_so_at_its_own_iteration():
    def run(x, log):
        for i in range(len(x)):
            log[i] = np.linalg.inv(x[i]).sum()

    x, log = np.stack([np.eye(5) * n for n in (1, 2, 4, 0, 8)]), np.zeros(5)
    with pytest.raises(np.linalg.LinAlgError):
        nd.jit(run, strict=True)(x, log)
    assert log.tolist() == [5, 2.5, 1.25, 0, 0]


def test_a_result_of_another_kind_than_predicted_is_left_to_python():
    def eigenvalues(x):
        for _ in range(2):
            found, _ = np.linalg.eig(x)
        return found

    jitted = nd.jit(eigenvalues)
    for x in (np.diag([1.0, 2]), np.array([[0.0, 1], [-1, 0]])):
        np.testing.assert_array_equal(jitted(x), eigenvalues(x), strict=True)


@pytest.mark.parametrize("statement", cases(NOT_PURE))
def test_a_call_that_writes_or_gives_a_view_is_not_taken_for_pure(statement):
    plain = defined(statement)
    found, expected = ((f(*(y := arguments(37, 9, "C"))), *y) for f in (nd.jit(plain), plain))
    check(found, expected, np.testing.assert_array_equal)


def test_large_results_of_calls_stay_apart():
    def run(x):
        for _ in range(3):
            a, b = np.sort(x), np.tile(x, 2)
            x = a[::-1] + b[len(x) :] + np.fft.fft(x).real * 0
        return a, b, x

    x = np.random.default_rng(0).random(100_000)
    found = nd.jit(run, strict=True)(x)
    check(found, run(x), np.testing.assert_array_equal)
    assert all(y.flags.owndata for y in found)
