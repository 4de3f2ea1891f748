"""The BLAS routines. None changes an argument: pass `out=` to update one in place, as BLAS does.

Products are `matmul` with the scaling fused after it. Triangular solves and the norm are SciPy's.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from ndfuse._basics.dtypes import Data, DType, float32, float64, is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.composites import per_length, root
from ndfuse._ops.creation.basic import arange, zeros
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise import arithmetic
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.linalg.contractions import tril, triu
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.moments import inexact

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

# No transpose, transpose, or conjugate transpose. False means "N" and True means "T".
Transpose: TypeAlias = Literal["N", "T", "C"] | bool

# Below this norm, underflow in the squares may have changed the result.
_SMALLEST_PLAIN_NORM = 1e-140


def _operands(name: str, **given: tuple[Operand | None, int | None]) -> tuple[Any, ...]:
    """Check each operand's rank. Return the result's dtype, then the operands in working dtype."""
    arrays = {label: as_array(x, name) for label, (x, _) in given.items() if x is not None}
    for label, x in arrays.items():
        if given[label][1] not in (None, x.ndim):
            kind = "vector" if given[label][1] == 1 else "matrix"
            raise ValueError(f"{name}: needs a {kind} as {label}, got shape {x.shape}")
    dtype = inexact(result_type(*arrays.values()))
    working = float32 if is_half(dtype) else dtype
    return dtype, *(astype(arrays[n], working, copy=False) if n in arrays else None for n in given)


def _check_shape(x: NDArray | None, shape: Shape, label: str, name: str) -> None:
    if x is not None and x.shape != shape:
        raise ValueError(f"{name}: needs {label} of shape {shape}, got {x.shape}")


def _letter(trans: Transpose, name: str) -> str:
    letter = "NT"[trans] if isinstance(trans, bool) else trans
    if letter not in ("N", "T", "C"):
        raise ValueError(f"{name}: a transposition must be 'N', 'T', 'C' or a bool, got {trans!r}")
    return letter


def _turned(a: NDArray, trans: Transpose, name: str) -> NDArray:
    letter = _letter(trans, name)
    return a if letter == "N" else (arithmetic.conj(a) if letter == "C" else a).T


def _times(factor: Any, x: NDArray, name: str) -> NDArray:
    if not isinstance(factor, int | float | complex):
        factor = as_array(factor, name)
        if factor.ndim:
            raise ValueError(f"{name}: needs one number as a factor, got shape {factor.shape}")
        return astype(factor, x.dtype, copy=False) * x
    return x if factor == 1 else factor * x


def _combined(alpha: Any, product: NDArray, beta: Any, base: NDArray | None, name: str) -> NDArray:
    """Return `alpha * product + beta * base`. As in BLAS, a `beta` of 0 ignores even a NaN."""
    result = _times(alpha, product, name)
    if base is None or (isinstance(beta, int | float | complex) and beta == 0):
        return result
    scaled = _times(beta, base, name)
    return result + (scaled if isinstance(beta, int | float) else where(beta == 0, 0, scaled))


def _finished(result: NDArray, dtype: DType, out: NDArray | None, name: str) -> NDArray:
    return into(out, astype(result, dtype) if is_half(dtype) else result, name)


@composite
def axpy(alpha: Operand, x: Operand, y: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `alpha * x + y`, for arrays of one shape.

    >>> nd.blas.axpy(2, [1, 2], [10, 10]).tolist()
    [12.0, 14.0]
    """
    dtype, a, b = _operands("axpy", x=(x, None), y=(y, None))
    _check_shape(b, a.shape, "y", "axpy")
    return _finished(_times(alpha, a, "axpy") + b, dtype, out, "axpy")


@composite
def dot(x: Operand, y: Operand, /, *, conjugate: bool = False) -> NDArray:
    """Return the dot product of two vectors, with the first conjugated if asked.

    >>> nd.blas.dot([1, 2], [3, 4]).item()
    11.0
    """
    dtype, a, b = _operands("dot", x=(x, 1), y=(y, 1))
    _check_shape(b, a.shape, "y", "dot")
    return _finished((arithmetic.conj(a) if conjugate else a) @ b, dtype, None, "dot")


def _double_norm(x: Data) -> Any:
    """Return the 2-norm. BLAS's overflow-safe `nrm2` is ten times slower, so it is a fallback."""
    plain = np.linalg.norm(x)
    if _SMALLEST_PLAIN_NORM < plain < math.inf or not x.size:
        return plain
    from scipy.linalg import get_blas_funcs

    return np.float64(get_blas_funcs("nrm2", (x,))(x))


@composite
def nrm2(x: Operand, /) -> NDArray:
    """Return a vector's Euclidean length, even where its square would overflow or underflow.

    >>> nd.blas.nrm2([3e200, 4e200]).item() / 1e200  # doctest: +NUMBER
    5.0000
    """
    dtype, a = _operands("nrm2", x=(x, 1))
    a = arithmetic.abs(a) if dtype == np.complex64 else a
    if a.dtype != float32:
        derivative = (keeps(RESULT, 0)(lambda g, y, x: g * per_length(arithmetic.conj(x), y)),)
        return at_once("nrm2", _double_norm, a, derivative=derivative)
    length = root(reductions.sum(arithmetic.square(astype(a, float64))))
    return astype(length, dtype if is_half(dtype) else float32)


@composite
def gemv(
    alpha: Operand,
    a: Operand,
    x: Operand,
    /,
    beta: Operand = 0.0,
    y: Operand | None = None,
    *,
    trans: Transpose = "N",
    out: NDArray | None = None,
) -> NDArray:
    """Return `alpha * op(a) @ x + beta * y`. `trans` is "N", "T", or "C" to conjugate as well.

    >>> nd.blas.gemv(2, [[1, 2], [3, 4]], [1, 0], trans="T").tolist()
    [2.0, 4.0]
    """
    dtype, matrix, vector, base = _operands("gemv", a=(a, 2), x=(x, 1), y=(y, 1))
    matrix = _turned(matrix, trans, "gemv")
    _check_shape(vector, matrix.shape[1:], "x", "gemv")
    _check_shape(base, matrix.shape[:1], "y", "gemv")
    return _finished(_combined(alpha, matrix @ vector, beta, base, "gemv"), dtype, out, "gemv")


@composite
def ger(
    alpha: Operand,
    x: Operand,
    y: Operand,
    /,
    a: Operand | None = None,
    *,
    conjugate: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Return `alpha * outer(x, y) + a`, with `y` conjugated if asked.

    >>> nd.blas.ger(1, [1, 2], [1, 10]).tolist()
    [[1.0, 10.0], [2.0, 20.0]]
    """
    dtype, column, row, base = _operands("ger", x=(x, 1), y=(y, 1), a=(a, 2))
    _check_shape(base, (column.size, row.size), "a", "ger")
    product = column[:, None] * (arithmetic.conj(row) if conjugate else row)
    return _finished(_combined(alpha, product, 1, base, "ger"), dtype, out, "ger")


@composite
def gemm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    /,
    beta: Operand = 0.0,
    c: Operand | None = None,
    *,
    trans_a: Transpose = "N",
    trans_b: Transpose = "N",
    out: NDArray | None = None,
) -> NDArray:
    """Return `alpha * op(a) @ op(b) + beta * c`.

    >>> nd.blas.gemm(1, [[1, 2]], [[3, 4]], trans_b="T").tolist()
    [[11.0]]
    """
    dtype, left, right, base = _operands("gemm", a=(a, 2), b=(b, 2), c=(c, 2))
    left, right = _turned(left, trans_a, "gemm"), _turned(right, trans_b, "gemm")
    _check_shape(right, (left.shape[1], right.shape[1]), "op(b)", "gemm")
    _check_shape(base, (left.shape[0], right.shape[1]), "c", "gemm")
    return _finished(_combined(alpha, left @ right, beta, base, "gemm"), dtype, out, "gemm")


@composite
def syrk(
    alpha: Operand,
    a: Operand,
    /,
    beta: Operand = 0.0,
    c: Operand | None = None,
    *,
    trans: Transpose = "N",
    lower: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Return `alpha * op(a) @ op(a).T + beta * c` in one triangle, and `c` or 0 in the other.

    >>> nd.blas.syrk(1, [[1], [2]]).tolist()
    [[1.0, 2.0], [0.0, 4.0]]
    """
    dtype, matrix, base = _operands("syrk", a=(a, 2), c=(c, 2))
    matrix = _turned(matrix, trans, "syrk")
    _check_shape(base, matrix.shape[:1] * 2, "c", "syrk")
    whole, places = _combined(alpha, matrix @ matrix.T, beta, base, "syrk"), arange(len(matrix))
    is_updated = places[:, None] >= places if lower else places[:, None] <= places
    result = where(is_updated, whole, zeros((), whole.dtype) if base is None else base)
    return _finished(result, dtype, out, "syrk")


def solved(a: Data, b: Data, lower: bool, unit_diagonal: bool) -> Data:
    """Solve `a @ x = b`. A matrix in C order goes to BLAS as its transpose, and is not copied."""
    if not b.size:
        return b.copy()
    from scipy.linalg import get_blas_funcs

    is_turned = not a.flags.f_contiguous
    a, lower = (a.T, not lower) if is_turned else (a, lower)
    trsv, trsm = get_blas_funcs(("trsv", "trsm"), (a,))
    found: Data
    if b.ndim == 1:
        found = trsv(a, b, lower=lower, trans=is_turned, diag=unit_diagonal)
    elif b.flags.f_contiguous:
        found = trsm(1, a, b, lower=lower, trans_a=is_turned, diag=unit_diagonal)
    else:
        found = trsm(1, a, b.T, side=1, lower=lower, trans_a=not is_turned, diag=unit_diagonal).T
    return found


@keeps(RESULT, 0)
def _by_both(
    g: NDArray, y: NDArray, a: NDArray, _b: Any, lower: bool, unit_diagonal: bool
) -> tuple[NDArray, NDArray]:
    by_b = _solve("trsm", a.T, g, not lower, unit_diagonal)
    by_a = -(by_b[:, None] * y if y.ndim == 1 else by_b @ y.T)
    return tril(by_a, -unit_diagonal) if lower else triu(by_a, int(unit_diagonal)), by_b


def _solve(name: str, a: NDArray, b: NDArray, lower: bool, unit_diagonal: bool) -> NDArray:
    _check_shape(a, b.shape[:1] * 2, "a", name)
    return at_once(
        name, solved, a, b, bool(lower), bool(unit_diagonal), derivative=(_by_both, _by_both)
    )


@composite
def trsv(
    a: Operand,
    x: Operand,
    /,
    *,
    lower: bool = False,
    trans: Transpose = "N",
    unit_diagonal: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Solve `op(a) @ result = x`, reading only the upper triangle of `a`, or the lower.

    `unit_diagonal` takes the diagonal to be ones. A zero on it gives infinities or NaNs.

    >>> nd.blas.trsv([[2, 0], [1, 1]], [4, 5], lower=True).tolist()
    [2.0, 3.0]
    """
    dtype, matrix, vector = _operands("trsv", a=(a, 2), x=(x, 1))
    lower = bool(lower) == (_letter(trans, "trsv") == "N")
    result = _solve("trsv", _turned(matrix, trans, "trsv"), vector, lower, unit_diagonal)
    return _finished(result, dtype, out, "trsv")


@composite
def trsm(
    alpha: Operand,
    a: Operand,
    b: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    lower: bool = False,
    trans_a: Transpose = "N",
    unit_diagonal: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Solve `op(a) @ result = alpha * b`, or with `op(a)` on the right, as `trsv` does.

    >>> nd.blas.trsm(1, [[2, 1], [0, 1]], [[4, 5]], side="right").tolist()
    [[2.0, 3.0]]
    """
    if side not in ("left", "right"):
        raise ValueError(f"trsm: side must be 'left' or 'right', got {side!r}")
    dtype, matrix, given = _operands("trsm", a=(a, 2), b=(b, 2))
    lower = bool(lower) == (_letter(trans_a, "trsm") == "N")
    matrix = _turned(matrix, trans_a, "trsm")
    if side == "left":
        result = _solve("trsm", matrix, given, lower, unit_diagonal)
    else:
        result = _solve("trsm", matrix.T, given.T, not lower, unit_diagonal).T
    return _finished(_times(alpha, result, "trsm"), dtype, out, "trsm")
