"""Singular values, and what follows from them: ranks, pseudo-inverses and least squares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.linalg import LinAlgError

from ndfuse import pickling
from ndfuse._basics.dtypes import Data, float64, is_half, kind_of
from ndfuse._core.calls import at_once, from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import as_number
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._graph.operations import CONSTANT, RESULT, keeps
from ndfuse._ops.data_types.promotion import finfo
from ndfuse._ops.linalg import cusolver, factor_rules
from ndfuse._ops.linalg.contractions import tril
from ndfuse._ops.linalg.factor_rules import adjoint, bar
from ndfuse._ops.linalg.stacks import (
    as_single,
    if_finite,
    matrices,
    narrowed,
    one_result,
    several_results,
)
from ndfuse._ops.sorting.parallel import by_stacks

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class SVDResult(NamedTuple):
    U: NDArray
    S: NDArray
    Vh: NDArray


_svd = partial(if_finite, by_stacks(np.linalg.svd))
_svdvals = partial(if_finite, by_stacks(np.linalg.svdvals))
_pinv = partial(if_finite, by_stacks(np.linalg.pinv))
_lstsq = partial(if_finite, np.linalg.lstsq)


@keeps(RESULT)
def _by_svd(g: list[Any], y: Sequence[NDArray], *_: Any) -> NDArray:
    return factor_rules.of_svd(g[0], g[1], g[2], bar(y[0]), y[1], bar(y[2]))


@keeps(0)
def _by_svdvals(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return _by_svd([None, g, None], svd(x, full_matrices=False))


@overload
def svd(
    x: Operand, /, full_matrices: bool = True, compute_uv: Literal[True] = True
) -> SVDResult: ...
@overload
def svd(x: Operand, /, full_matrices: bool = True, *, compute_uv: Literal[False]) -> NDArray: ...
@composite
def svd(x: Operand, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | NDArray:
    """Return `U`, the descending singular values `S`, and `Vh`; without `compute_uv`, `S` alone.

    `U` and `Vh` are square with `full_matrices`. Otherwise `(U * S) @ Vh == x`.

    >>> nd.linalg.svd([[0.0, 2.0], [3.0, 0.0]]).S.round(6).tolist()
    [3.0, 2.0]
    """
    x = matrices(x, "svd")
    return (
        SVDResult(*several_results("svd", _svd, _by_svd, x, full_matrices))
        if compute_uv
        else svdvals(x)
    )


@composite
def svdvals(x: Operand, /) -> NDArray:
    """Return the singular values, largest first.

    >>> nd.linalg.svdvals([[0.0, 2.0], [3.0, 0.0]]).round(6).tolist()
    [3.0, 2.0]
    """
    return one_result("svdvals", _svdvals, _by_svdvals, matrices(x, "svdvals"))


def _tolerance(x: NDArray, rtol: Operand | None, name: str) -> Any:
    if rtol is not None:
        return rtol if type(rtol) is float else as_array(rtol, name)
    dtype = x.dtype if kind_of(x.dtype) in "fc" else float64
    # At half precision, the usual bound would reach 1 for a matrix of a few hundred rows.
    return finfo(dtype).eps * (1 if is_half(dtype) else max(x.shape[-2:]))


def _mirrored(x: NDArray, name: str) -> NDArray:
    """Return the Hermitian matrices that have the same lower triangles."""
    return tril(matrices(x, name, square=True)) + adjoint(tril(x, -1))


@keeps(RESULT, 0)
def _by_pinv(g: NDArray, y: NDArray, x: NDArray, *_: Any) -> NDArray:
    return factor_rules.of_pinv(g, bar(x), bar(y))


@composite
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
    return one_result(
        "pinv", _pinv, _by_pinv, x, _tolerance(x, rtol if rcond is None else rcond, "pinv")
    )


def _rank(values: Data, tolerance: Any, is_relative: bool) -> Any:
    scale = values[..., :1] if is_relative else 1
    return (values > scale * np.asarray(tolerance)[..., None]).sum(-1)


@composite
def matrix_rank(
    x: Operand,
    /,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
) -> NDArray:
    """Return how many singular values `pinv` would keep, or how many are greater than `tol`.

    As in NumPy, a vector or a number has rank 1 unless it is all 0, whatever the tolerance.

    >>> nd.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]).item()
    1
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: needs at most one of tol and rtol, got both")
    x = as_array(x, "matrix_rank")
    if x.ndim < 2:
        return as_number(x.any().astype(np.int64))
    x = matrices(x, "matrix_rank")
    x = _mirrored(x, "matrix_rank") if hermitian else x
    values = at_once("matrix_rank", _svdvals, as_single(x), derivative=CONSTANT)
    tolerance = _tolerance(x, rtol if tol is None else tol, "matrix_rank")
    return at_once("matrix_rank", _rank, values, tolerance, tol is None)


@keeps(RESULT, 0, 1, 2)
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


@composite
def lstsq(a: Operand, b: Operand, /, rcond: float | None = None) -> tuple[NDArray, ...]:
    """Return the minimum-norm `x` that minimises `norm(a @ x - b)`, as NumPy does.

    The result also holds the squared residuals, the rank of `a` and its singular values.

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
        "lstsq", _lstsq, as_single(a), as_single(b), rcond, derivative=(_by_fit, _by_fit)
    )
    return tuple(narrowed(part, a, b) for part in found)


twin_of(_svd)(cusolver.named("svd"))
twin_of(_svdvals)(cusolver.svdvals)
