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
from ndfuse._core.library import twin_of
from ndfuse._core.tape import is_recorded
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops import factor_rules, gpu_lapack
from ndfuse._ops.casting import astype
from ndfuse._ops.contractions import tril
from ndfuse._ops.factor_rules import adjoint, bar, on_triangle
from ndfuse._ops.lanes import by_stacks
from ndfuse._ops.native.elimination import determinants, factors, inverses, logarithms, solutions
from ndfuse._ops.promotion import finfo, result_type
from ndfuse._ops.shaping import permute_dims, reshape
from ndfuse._ops.taking import take_along_axis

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


def _one(name: str, function: Callable[..., Any], rule: Any, x: NDArray, *args: Any) -> NDArray:
    return _narrowed(at_once(name, function, _widened(x), *args, derivative=(rule,)), x)


def _several(
    name: str, function: Callable[..., Any], rule: Any, x: NDArray, *args: Any
) -> list[NDArray]:
    found = several_at_once(name, function, _widened(x), *args, derivative=(rule,))
    return [_narrowed(part, x) for part in found]


def _if_finite(function: Callable[..., Any], data: Data, *args: Any) -> Any:
    """LAPACK's SVD may print to the terminal, or never return, if it is given an infinity."""
    if not np.isfinite(data).all():
        raise LinAlgError("needs finite numbers, got a NaN or an infinity")
    return function(data, *args)


_eigh, _eigvalsh = by_stacks(np.linalg.eigh), by_stacks(np.linalg.eigvalsh)


def _by_cholesky(g: NDArray, y: NDArray, _x: Any, upper: bool) -> NDArray:
    g, lower = (adjoint(g), y.mT) if upper else (g, bar(y))
    return on_triangle(factor_rules.of_cholesky(g, lower, solve), upper)


def cholesky(x: Operand, /, *, upper: bool = False) -> NDArray:
    """Return the lower triangular `L` with `L @ L.mT.conj() == x`, or its conjugate transpose.

    >>> nd.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]]).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return _one("cholesky", factors, _by_cholesky, matrices(x, "cholesky", square=True), upper)


def _cofactors(data: Data) -> Any:
    """Return the determinant times the transposed inverse, or what that tends to if singular."""
    sizes = np.linalg.det(data)[..., None, None]
    if sizes.all() or not np.isfinite(data).all():
        return sizes * np.linalg.inv(data).mT
    u, s, vh = np.linalg.svd(data)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
    return np.linalg.det(u @ vh)[..., None, None] * ((u * others) @ vh).conj()


def _by_cofactors(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    turned = inv(x).mT
    return (g * y).sum((-2, -1), keepdims=True) * turned - y @ g.mT @ turned


def _by_det(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return g[..., None, None] * _one("det", _cofactors, _by_cofactors, x)


def det(x: Operand, /) -> NDArray:
    """Return the determinant.

    >>> nd.linalg.det([[0.0, 1.0], [1.0, 0.0]]).item()
    -1.0
    """
    return _one("det", determinants, _by_det, matrices(x, "det", square=True))


def _by_slogdet(g: list[Any], y: list[NDArray], x: NDArray) -> NDArray | None:
    by_sign, scale = g
    if by_sign is not None and x.dtype.kind == "c":
        turn = (by_sign * y[0]).imag * 1j
        scale = turn if scale is None else scale + turn
    return None if scale is None else scale[..., None, None] * inv(x).mT


def slogdet(x: Operand, /) -> SlogdetResult:
    """Return the determinant's sign and the logarithm of its magnitude, which does not overflow.

    >>> nd.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]]).sign.item()
    -1.0
    """
    x = matrices(x, "slogdet", square=True)
    return SlogdetResult(*_several("slogdet", logarithms, _by_slogdet, x))


def _by_inv(g: NDArray, y: NDArray, _x: Any) -> NDArray:
    return -(y.mT @ g @ y.mT)


def inv(x: Operand, /) -> NDArray:
    """Return the inverse. A singular matrix raises `LinAlgError`.

    >>> nd.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _one("inv", inverses, _by_inv, matrices(x, "inv", square=True))


def _by_system(g: NDArray, y: NDArray, a: NDArray, _b: Any) -> tuple[NDArray, NDArray]:
    if len(_b.shape) == 1:
        by_b = solve(a.mT, g[..., None])
        return -by_b * y[..., None, :], by_b[..., 0]
    by_b = solve(a.mT, g)
    return -by_b @ y.mT, by_b


def solve(x1: Operand, x2: Operand, /) -> NDArray:
    """Return `y` with `x1 @ y == x2`, where `x2` is one vector or a stack of matrices.

    >>> nd.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0]).tolist()
    [1.0, 0.5]
    """
    a, b = matrices(x1, "solve", square=True), as_array(x2, "solve")
    if b.shape[-2:][:1] != a.shape[-1:]:
        raise ValueError(f"solve: needs as many rows on each side, got {a.shape} and {b.shape}")
    derivative = (_by_system, _by_system)
    found = at_once("solve", solutions, _widened(a), _widened(b), derivative=derivative)
    return _narrowed(found, a, b)


def _as_complex(data: Data) -> Data:
    return data.astype(np.result_type(data, complex64), copy=False)


@by_stacks
def _eig(data: Data) -> list[Data]:
    return [_as_complex(part) for part in np.linalg.eig(data)]


def _by_eig(g: list[Any], y: Sequence[NDArray], _x: Any) -> NDArray:
    return factor_rules.of_eig(g[0], g[1], bar(y[0]), bar(y[1]), solve)


def eig(x: Operand, /) -> EigResult:
    """Return the eigenvalues, and unit eigenvectors as columns. Both are always complex.

    >>> nd.linalg.eig([[0.0, -1.0], [1.0, 0.0]]).eigenvalues.imag.round(6).tolist()
    [1.0, -1.0]
    """
    return EigResult(*_several("eig", _eig, _by_eig, matrices(x, "eig", square=True)))


@by_stacks
def _eigvals(data: Data) -> Data:
    return _as_complex(np.linalg.eigvals(data))


def _by_eigvals(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    """LAPACK may order the values otherwise when it finds the vectors too."""
    found = eig(x)
    order = at_once("eigvals", _matched, found.eigenvalues, y)
    return _by_eig([take_along_axis(g, order), None], found, x)


def _matched(values: Data, others: Data) -> Data:
    """Return where each of the values is among the same ones in another order."""
    if np.allclose(values, others, rtol=0, atol=np.finfo(values.dtype).eps * abs(values).sum()):
        return np.broadcast_to(np.arange(values.shape[-1]), values.shape).copy()
    from scipy.optimize import linear_sum_assignment

    order = np.empty(values.shape, np.int64)
    for place in np.ndindex(values.shape[:-1]):
        order[place] = linear_sum_assignment(abs(values[place][:, None] - others[place]))[1]
    return order


def eigvals(x: Operand, /) -> NDArray:
    """Return the eigenvalues, which are always complex.

    >>> nd.linalg.eigvals([[2.0, 1.0], [0.0, 3.0]]).tolist()
    [(2+0j), (3+0j)]
    """
    return _one("eigvals", _eigvals, _by_eigvals, matrices(x, "eigvals", square=True))


def _by_eigh(g: list[Any], y: Sequence[NDArray], _x: Any, UPLO: str) -> NDArray:
    return on_triangle(factor_rules.of_eigh(g[0], g[1], y[0], bar(y[1])), UPLO in "Uu")


def _by_eigvalsh(g: NDArray, _y: Any, x: NDArray, UPLO: str) -> NDArray:
    return _by_eigh([g, None], eigh(x, UPLO), x, UPLO)


def eigh(x: Operand, /, UPLO: str = "L") -> EigResult:
    """Return a Hermitian matrix's ascending eigenvalues, and unit eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper.

    >>> nd.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues.round(6).tolist()
    [1.0, 3.0]
    """
    return EigResult(*_several("eigh", _eigh, _by_eigh, matrices(x, "eigh", square=True), UPLO))


def eigvalsh(x: Operand, /, UPLO: str = "L") -> NDArray:
    """Return the eigenvalues that `eigh` gives.

    >>> nd.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).round(6).tolist()
    [1.0, 3.0]
    """
    return _one("eigvalsh", _eigvalsh, _by_eigvalsh, matrices(x, "eigvalsh", square=True), UPLO)


def _by_qr(g: list[Any], y: Sequence[NDArray], *_: Any) -> NDArray:
    return factor_rules.of_qr(g[0], g[1], bar(y[0]), bar(y[1]), solve)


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
        return _one("qr", np.linalg.qr, lambda g, _y, x, _mode: _by_qr([None, g], qr(x)), x, mode)
    return QRResult(*_several("qr", np.linalg.qr, _by_qr, x, mode))


_svd = partial(_if_finite, by_stacks(np.linalg.svd))
_svdvals = partial(_if_finite, by_stacks(np.linalg.svdvals))
_pinv = partial(_if_finite, by_stacks(np.linalg.pinv))
_lstsq = partial(_if_finite, np.linalg.lstsq)


def _by_svd(g: list[Any], y: Sequence[NDArray], *_: Any) -> NDArray:
    return factor_rules.of_svd(g[0], g[1], g[2], bar(y[0]), y[1], bar(y[2]))


def _by_svdvals(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return _by_svd([None, g, None], svd(x, full_matrices=False))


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
    return (
        SVDResult(*_several("svd", _svd, _by_svd, x, full_matrices)) if compute_uv else svdvals(x)
    )


def svdvals(x: Operand, /) -> NDArray:
    """Return the singular values, largest first.

    >>> nd.linalg.svdvals([[0.0, 2.0], [3.0, 0.0]]).round(6).tolist()
    [3.0, 2.0]
    """
    return _one("svdvals", _svdvals, _by_svdvals, matrices(x, "svdvals"))


def _tolerance(x: NDArray, rtol: Operand | None, name: str) -> Any:
    if rtol is not None:
        return rtol if type(rtol) is float else as_array(rtol, name)
    dtype = x.dtype if kind_of(x.dtype) in "fc" else float64
    # At half precision, the usual bound would reach 1 for a matrix of a few hundred rows.
    return finfo(dtype).eps * (1 if is_half(dtype) else max(x.shape[-2:]))


def _mirrored(x: NDArray, name: str) -> NDArray:
    """Return the Hermitian matrices that have the same lower triangles."""
    return tril(matrices(x, name, square=True)) + adjoint(tril(x, -1))


def _by_pinv(g: NDArray, y: NDArray, x: NDArray, *_: Any) -> NDArray:
    return factor_rules.of_pinv(g, bar(x), bar(y))


def pinv(
    x: Operand,
    /,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
) -> NDArray:
    """Return the pseudo-inverse. Singular values up to `rtol` times the largest count as zero.

    The default is the dtype's `eps` times the longer side, or at half precision `eps` alone.
    `rcond` is NumPy's older name for `rtol`. With `hermitian`, only the lower triangle is read.

    >>> nd.linalg.pinv([[2.0, 0.0], [0.0, 0.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.0]]
    """
    x = matrices(x, "pinv")
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: needs at most one of rcond and rtol, got both")
    x = _mirrored(x, "pinv") if hermitian else x
    return _one("pinv", _pinv, _by_pinv, x, _tolerance(x, rtol if rcond is None else rcond, "pinv"))


def _rank(values: Data, tolerance: Any, is_relative: bool) -> Any:
    scale = values[..., :1] if is_relative else 1
    return (values > scale * np.asarray(tolerance)[..., None]).sum(-1)


def matrix_rank(
    x: Operand,
    /,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
) -> NDArray:
    """Return how many singular values `pinv` would keep, or how many are greater than `tol`.

    >>> nd.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]).item()
    1
    """
    x = matrices(x, "matrix_rank")
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: needs at most one of tol and rtol, got both")
    x = _mirrored(x, "matrix_rank") if hermitian else x
    values = at_once("matrix_rank", _svdvals, _widened(x), derivative=CONSTANT)
    tolerance = _tolerance(x, rtol if tol is None else tol, "matrix_rank")
    return at_once("matrix_rank", _rank, values, tolerance, tol is None)


def _by_fit(g: list[Any], y: list[NDArray], a: NDArray, b: NDArray, rcond: Any) -> tuple[Any, Any]:
    by_x, by_squares, _, by_values = g
    columns = (..., None) if b.ndim == 1 else ...
    x, targets = y[0][columns], b[columns]
    by_a, by_b = a.zeros_like(), targets.zeros_like()
    if by_x is not None:
        inverse = pinv(a, rtol=None if rcond is None else max(float(rcond), finfo(x.dtype).eps))
        by_a, by_b = _by_pinv(by_x[columns] @ targets.T, inverse, a), inverse.T @ by_x[columns]
    if by_squares is not None and by_squares.size:
        by_misses = bar(targets - a @ x) * by_squares * 2
        by_a, by_b = by_a - by_misses @ x.T, by_b + by_misses
    if by_values is not None:
        by_a = by_a + _by_svdvals(by_values, None, a)
    return by_a, by_b.reshape(b.shape)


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
    found = from_data(
        "lstsq", _lstsq, _widened(a), _widened(b), rcond, derivative=(_by_fit, _by_fit)
    )
    return tuple(_narrowed(part, a, b) for part in found)


def cond(x: Operand, /, p: float | str | None = None) -> NDArray:
    """Return the condition number in the `matrix_norm` of order `p`. The default is the 2-norm.

    >>> nd.linalg.cond([[4.0, 0.0], [0.0, 2.0]]).item()
    2.0
    """
    x = matrices(x, "cond")
    if not is_recorded(x):
        return _one("cond", partial(_if_finite, np.linalg.cond), None, x, p)
    if p in (None, 2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    # The norms build on this module.
    from ndfuse._ops.norms import matrix_norm

    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)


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


for _name, _function in {
    "det": determinants,
    "eigh": _eigh,
    "eigvalsh": _eigvalsh,
    "inv": inverses,
    "qr": np.linalg.qr,
    "slogdet": logarithms,
}.items():
    twin_of(_function)(gpu_lapack.named(_name))
twin_of(solutions)(gpu_lapack.solve)
twin_of(factors)(gpu_lapack.cholesky)
twin_of(_svd)(gpu_lapack.named("svd"))
twin_of(_svdvals)(gpu_lapack.svdvals)
