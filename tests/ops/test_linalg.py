"""`nd.linalg` against NumPy, and against the identities that define the decompositions."""

import numpy as np
import pytest
from oracle import assert_same, check, sample

import ndfuse as nd

pytestmark = pytest.mark.usefixtures("mode")


def _positive(dtype):
    x = sample((3, 4, 4), dtype)
    return x @ x.mT.conj() + 4 * np.eye(4, dtype=dtype)


PROGRAMS = {
    "cholesky": lambda la, x: (la.cholesky(x), la.cholesky(x, upper=True)),
    "det": lambda la, x: (la.det(x), la.slogdet(x)),
    "inv": lambda la, x: (la.inv(x), la.pinv(x[:, :3]), la.cond(x), la.cond(x, 1)),
    "solve": lambda la, x: (la.solve(x, x[0, 0]), la.solve(x, x[0, :, :2])),
    "lstsq": lambda la, x: la.lstsq(x[0, :, :2], x[1, 0]),
    "eigvalsh": lambda la, x: la.eigvalsh(x),
    "svdvals": lambda la, x: (la.svdvals(x), la.svd(x, compute_uv=False)),
    "qr": lambda la, x: (la.qr(x[..., :2]), la.qr(x[..., :2], mode="complete"), la.qr(x, "r")),
    "matrix_rank": lambda la, x: (la.matrix_rank(x), la.matrix_rank(x, rtol=0.5)),
    "matrix_power": lambda la, x: [la.matrix_power(x, n) for n in (-3, 0, 1, 5)],
    "multi_dot": lambda la, x: la.multi_dot([x[0, 0], x[0, :, :2], x[1, :2], x[2]]),
    "cross": lambda la, x: (la.cross(x[..., :3], x[0, 0, 1:]), la.cross(x, x[::-1], axis=-3)),
    "parts": lambda la, x: (la.diagonal(x, offset=1), la.trace(x), la.outer(x[0, 0], x[1, 1])),
    "vecdot": lambda la, x: la.vecdot(x, x[0]),
    "tensorinv": lambda la, x: la.tensorinv(x[0].reshape(2, 2, 4)),
    "tensorsolve": lambda la, x: la.tensorsolve(x[0].reshape(4, 2, 2), x[1, 0]),
    "matrix_norm": lambda la, x: [
        la.matrix_norm(x, ord=order, keepdims=order == 2)
        for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ],
    "norm": lambda la, x: (la.norm(x), la.norm(x[0], 1), la.norm(x, 1, (2, 0), True)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("name", PROGRAMS)
def test_is_close_to_numpy(name, dtype):
    tolerance = 100 * np.finfo(dtype).eps
    check(lambda xp, x: PROGRAMS[name](xp.linalg, x), _positive(dtype), tolerance=tolerance)


@pytest.mark.parametrize(
    "name", sorted(PROGRAMS.keys() - {"matrix_power", "matrix_rank", "lstsq", "multi_dot"})
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(name, dtype):
    def narrowed(result):
        if isinstance(result, tuple | list):
            return [narrowed(part) for part in result]
        return np.asarray(result).astype(x.dtype)

    x = nd.asarray(_positive(np.float32)).astype(dtype)
    expected = PROGRAMS[name](np.linalg, x.numpy().astype(np.float32))
    assert_same(PROGRAMS[name](nd.linalg, x), narrowed(expected), 4 * nd.finfo(dtype).eps)


@pytest.mark.parametrize("order", [0, 1, 2, 3.5, -1, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(3, 10), (211, 806)])
def test_vector_norm(order, shape):
    def program(xp, x):
        return [xp.linalg.vector_norm(x[:, ::2], ord=order, axis=n) for n in (None, 0, 1)]

    with np.errstate(divide="ignore"):
        check(program, sample(shape), tolerance=1e-13)


@pytest.mark.parametrize("size", [4, 40_000])
def test_single_precision_lengths_neither_overflow_nor_underflow(size):
    for scale in (2.0**100, 2.0**-100):
        assert nd.linalg.norm(nd.full(size, scale, nd.float32)).item() == scale * size**0.5


def test_decompositions_rebuild_their_input():
    data = _positive(np.float64)
    u, s, vh = nd.linalg.svd(data[:, :3], full_matrices=False)
    assert_same((u * s[:, None]) @ vh, data[:, :3], 1e-13)
    values, vectors = nd.linalg.eigh(data)
    assert_same((vectors * values[:, None]) @ vectors.mT, data, 1e-13)
    values, vectors = nd.linalg.eig(data)
    assert_same(vectors * values[:, None], data @ vectors.numpy(), 1e-13)
    assert_same(nd.linalg.eigvals(data), values.numpy(), 1e-13)
    assert values.dtype == nd.complex128


def test_every_function_of_numpy_is_there():
    assert set(np.linalg.__all__) <= set(nd.linalg.__all__)


@pytest.mark.parametrize(
    ("message", "program"),
    [
        ("inv: Singular", lambda la: la.inv(nd.ones((2, 2)))),
        ("inv: needs a square matrix", lambda la: la.inv(nd.ones((2, 3)))),
        ("cholesky: .*not positive definite", lambda la: la.cholesky(-nd.eye(2))),
        ("svd: needs a matrix", lambda la: la.svd(nd.ones(2))),
        ("svd: needs finite", lambda la: la.svd(nd.full((3, 3), nd.inf))),
        ("lstsq: needs finite", lambda la: la.lstsq(nd.full((3, 3), nd.nan), nd.ones(3))),
        ("solve: needs as many rows", lambda la: la.solve(nd.eye(2), nd.ones(3))),
        ("qr: mode", lambda la: la.qr(nd.eye(2), mode="thin")),
        ("cross: needs vectors of 3", lambda la: la.cross([1, 2], [3, 4])),
        ("matrix_norm: ord", lambda la: la.matrix_norm(nd.eye(2), ord=3)),
        ("vector_norm: needs a number", lambda la: la.norm(nd.ones(2), "fro")),
        ("multi_dot: needs two", lambda la: la.multi_dot([nd.eye(2)])),
    ],
)
def test_bad_input(message, program):
    with pytest.raises(ValueError, match=message):
        program(nd.linalg)
