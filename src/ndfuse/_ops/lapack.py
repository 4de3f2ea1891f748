"""Decompositions and solvers: LAPACK's, through NumPy. Axes before the last two are a stack.

Integers give float64. Half precision is computed in float32 and rounded back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from ndfuse._basics.axes import listed_axes
from ndfuse._basics.dtypes import Data, complex64, float32, float64, is_half, kind_of
from ndfuse._core.apply import at_once, from_data, several_at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._ops.casting import astype
from ndfuse._ops.promotion import finfo, result_type
from ndfuse._ops.shaping import permute_dims, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


class EigResult(NamedTuple):
    eigenvalues: NDArray
    eigenvectors: NDArray


class QRResult(NamedTuple):
    Q: NDArray
    R: NDArray


class SlogdetResult(NamedTuple):
    sign: NDArray
    logabsdet: NDArray


class SVDResult(NamedTuple):
    U: NDArray
    S: NDArray
    Vh: NDArray


def matrices(x: Operand, name: str, *, square: bool = False) -> NDArray:
    x = as_array(x, name)
    shape = x.shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        what = "square matrix" if square else "matrix"
        raise LinAlgError(f"{name}: needs a {what} or a stack of them, got shape {shape}")
    return x


def _widened(x: NDArray) -> NDArray:
    return astype(x, float32) if x.itemsize == 2 and is_half(x.dtype) else x


def _narrowed(result: NDArray, *sources: NDArray) -> NDArray:
    """Round a result to half precision if its sources promote to that."""
    if sources[0].itemsize > 2 or result.dtype.kind != "f":
        return result
    dtype = result_type(*sources)
    return astype(result, dtype) if is_half(dtype) else result


def _one(name: str, function: Callable[..., Any], x: NDArray, *args: Any) -> NDArray:
    return _narrowed(at_once(name, function, _widened(x), *args), x)


def _several(name: str, function: Callable[..., Any], x: NDArray, *args: Any) -> list[NDArray]:
    return [_narrowed(part, x) for part in several_at_once(name, function, _widened(x), *args)]


def _if_finite(function: Callable[..., Any], data: Data, *args: Any) -> Any:
    """LAPACK's SVD may print to the terminal, or never return, if it is given an infinity."""
    if not np.isfinite(data).all():
        raise LinAlgError("needs finite numbers, got a NaN or an infinity")
    return function(data, *args)


def _cholesky(data: Data, upper: bool) -> Data:
    return np.linalg.cholesky(data, upper=upper)


def cholesky(x: Operand, /, *, upper: bool = False) -> NDArray:
    """Return the lower triangular `L` with `L @ L.mT.conj() == x`, or its conjugate transpose.

    >>> nd.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]]).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return _one("cholesky", _cholesky, matrices(x, "cholesky", square=True), upper)


def det(x: Operand, /) -> NDArray:
    """Return the determinant.

    >>> nd.linalg.det([[0.0, 1.0], [1.0, 0.0]]).item()
    -1.0
    """
    return _one("det", np.linalg.det, matrices(x, "det", square=True))


def slogdet(x: Operand, /) -> SlogdetResult:
    """Return the determinant's sign and the logarithm of its magnitude, which does not overflow.

    >>> nd.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]]).sign.item()
    -1.0
    """
    x = matrices(x, "slogdet", square=True)
    return SlogdetResult(*_several("slogdet", np.linalg.slogdet, x))


def inv(x: Operand, /) -> NDArray:
    """Return the inverse. A singular matrix raises `LinAlgError`.

    >>> nd.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _one("inv", np.linalg.inv, matrices(x, "inv", square=True))


def solve(x1: Operand, x2: Operand, /) -> NDArray:
    """Return `y` with `x1 @ y == x2`, where `x2` is one vector or a stack of matrices.

    >>> nd.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0]).tolist()
    [1.0, 0.5]
    """
    a, b = matrices(x1, "solve", square=True), as_array(x2, "solve")
    if b.shape[-2:][:1] != a.shape[-1:]:
        raise ValueError(f"solve: needs as many rows on each side, got {a.shape} and {b.shape}")
    return _narrowed(at_once("solve", np.linalg.solve, _widened(a), _widened(b)), a, b)


def _as_complex(data: Data) -> Data:
    return data.astype(np.result_type(data, complex64), copy=False)


def _eig(data: Data) -> list[Data]:
    return [_as_complex(part) for part in np.linalg.eig(data)]


def eig(x: Operand, /) -> EigResult:
    """Return the eigenvalues, and unit eigenvectors as columns. Both are always complex.

    >>> nd.linalg.eig([[0.0, -1.0], [1.0, 0.0]]).eigenvalues.imag.round(6).tolist()
    [1.0, -1.0]
    """
    return EigResult(*_several("eig", _eig, matrices(x, "eig", square=True)))


def _eigvals(data: Data) -> Data:
    return _as_complex(np.linalg.eigvals(data))


def eigvals(x: Operand, /) -> NDArray:
    """Return the eigenvalues, which are always complex.

    >>> nd.linalg.eigvals([[2.0, 1.0], [0.0, 3.0]]).tolist()
    [(2+0j), (3+0j)]
    """
    return _one("eigvals", _eigvals, matrices(x, "eigvals", square=True))


def eigh(x: Operand, /, UPLO: str = "L") -> EigResult:
    """Return a Hermitian matrix's ascending eigenvalues, and unit eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper.

    >>> nd.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues.round(6).tolist()
    [1.0, 3.0]
    """
    return EigResult(*_several("eigh", np.linalg.eigh, matrices(x, "eigh", square=True), UPLO))


def eigvalsh(x: Operand, /, UPLO: str = "L") -> NDArray:
    """Return the eigenvalues that `eigh` gives.

    >>> nd.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).round(6).tolist()
    [1.0, 3.0]
    """
    return _one("eigvalsh", np.linalg.eigvalsh, matrices(x, "eigvalsh", square=True), UPLO)


@overload
def qr(x: Operand, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: Operand, /, mode: Literal["r"]) -> NDArray: ...
def qr(x: Operand, /, mode: str = "reduced") -> QRResult | NDArray:
    """Return `Q`, with orthonormal columns, and upper triangular `R`, with `Q @ R == x`.

    `mode` is "reduced", "complete" for a square `Q`, or "r" for `R` alone.

    >>> [part.shape for part in nd.linalg.qr(nd.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    x = matrices(x, "qr")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    if mode == "r":
        return _one("qr", np.linalg.qr, x, mode)
    return QRResult(*_several("qr", np.linalg.qr, x, mode))


_svd = partial(_if_finite, np.linalg.svd)
_svdvals = partial(_if_finite, np.linalg.svdvals)
_pinv = partial(_if_finite, np.linalg.pinv)
_lstsq = partial(_if_finite, np.linalg.lstsq)


@overload
def svd(
    x: Operand, /, full_matrices: bool = True, compute_uv: Literal[True] = True
) -> SVDResult: ...
@overload
def svd(x: Operand, /, full_matrices: bool = True, *, compute_uv: Literal[False]) -> NDArray: ...
def svd(x: Operand, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | NDArray:
    """Return `U`, the descending singular values `S`, and `Vh`; without `compute_uv`, `S` alone.

    `U` and `Vh` are square with `full_matrices`. Otherwise `(U * S) @ Vh == x`.

    >>> nd.linalg.svd([[0.0, 2.0], [3.0, 0.0]]).S.round(6).tolist()
    [3.0, 2.0]
    """
    x = matrices(x, "svd")
    return SVDResult(*_several("svd", _svd, x, full_matrices)) if compute_uv else svdvals(x)


def svdvals(x: Operand, /) -> NDArray:
    """Return the singular values, largest first.

    >>> nd.linalg.svdvals([[0.0, 2.0], [3.0, 0.0]]).round(6).tolist()
    [3.0, 2.0]
    """
    return _one("svdvals", _svdvals, matrices(x, "svdvals"))


def _tolerance(x: NDArray, rtol: Operand | None, name: str) -> Any:
    if rtol is not None:
        return rtol if type(rtol) is float else as_array(rtol, name)
    dtype = x.dtype if kind_of(x.dtype) in "fc" else float64
    # At half precision, the usual bound would reach 1 for a matrix of a few hundred rows.
    return finfo(dtype).eps * (1 if is_half(dtype) else max(x.shape[-2:]))


def pinv(x: Operand, /, *, rtol: Operand | None = None) -> NDArray:
    """Return the pseudo-inverse. Singular values up to `rtol` times the largest count as zero.

    The default is the dtype's `eps` times the longer side, or at half precision `eps` alone.

    >>> nd.linalg.pinv([[2.0, 0.0], [0.0, 0.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    x = matrices(x, "pinv")
    return _one("pinv", _pinv, x, _tolerance(x, rtol, "pinv"))


def _rank(values: Data, rtol: Any) -> Any:
    return (values > values[..., :1] * np.asarray(rtol)[..., None]).sum(-1)


def matrix_rank(x: Operand, /, *, rtol: Operand | None = None) -> NDArray:
    """Return how many singular values `pinv` would keep.

    >>> nd.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]).item()
    1
    """
    x = matrices(x, "matrix_rank")
    values = at_once("matrix_rank", _svdvals, _widened(x))
    return at_once("matrix_rank", _rank, values, _tolerance(x, rtol, "matrix_rank"))


def lstsq(a: Operand, b: Operand, /, rcond: float | None = None) -> tuple[NDArray, ...]:
    """Return the shortest `x` that minimises `norm(a @ x - b)`, as NumPy does.

    With it come the squared residuals, the rank of `a` and its singular values.

    >>> nd.linalg.lstsq([[1.0], [1.0]], [1.0, 3.0])[0].round(6).tolist()
    [2.0]
    """
    a, b = as_array(a, "lstsq"), as_array(b, "lstsq")
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(
            f"lstsq: needs a matrix, and a vector or matrix of as many rows, "
            f"got {a.shape} and {b.shape}"
        )
    found = from_data("lstsq", _lstsq, _widened(a), _widened(b), rcond)
    return tuple(_narrowed(part, a, b) for part in found)


def cond(x: Operand, /, p: float | str | None = None) -> NDArray:
    """Return the condition number in the `matrix_norm` of order `p`. The default is the 2-norm.

    >>> nd.linalg.cond([[4.0, 0.0], [0.0, 2.0]]).item()
    2.0
    """
    return _one("cond", partial(_if_finite, np.linalg.cond), matrices(x, "cond"), p)


def _unfolded(x: NDArray, split: int, name: str) -> NDArray:
    side = math.prod(x.shape[:split])
    if side != math.prod(x.shape[split:]):
        raise LinAlgError(f"{name}: needs shape {x.shape} to be square when cut at axis {split}")
    return reshape(x, (side, side))


def tensorinv(a: Operand, /, ind: int = 2) -> NDArray:
    """Return the inverse of `a` for `tensordot(..., ind)`.

    >>> nd.linalg.tensorinv(nd.eye(6).reshape(2, 3, 6)).shape
    (6, 2, 3)
    """
    a = as_array(a, "tensorinv")
    if ind < 1:
        raise ValueError(f"tensorinv: needs 1 or more summed axes, got {ind}")
    return reshape(inv(_unfolded(a, ind, "tensorinv")), a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: Operand, b: Operand, /, axes: Sequence[int] | None = None) -> NDArray:
    """Return `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to the end.

    >>> nd.linalg.tensorsolve(nd.eye(6).reshape(6, 2, 3), nd.ones(6)).shape
    (2, 3)
    """
    a, b = as_array(a, "tensorsolve"), as_array(b, "tensorsolve")
    last = listed_axes(() if axes is None else axes, a.ndim, "tensorsolve")
    a = permute_dims(a, [*(n for n in range(a.ndim) if n not in last), *last])
    return reshape(solve(_unfolded(a, b.ndim, "tensorsolve"), reshape(b, -1)), a.shape[b.ndim :])
