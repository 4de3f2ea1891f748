"""The derivatives of matrix factorisations, in terms of their factors.

The formulas are the standard ones, for gradients in the direction of steepest ascent. Derivative
rules work with the conjugate of that gradient, so callers pass conjugated factors. A gradient of
None means zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import GradientError
from ndfuse._core.calls import at_once
from ndfuse._core.convert import copied
from ndfuse._ops.data_types.promotion import finfo
from ndfuse._ops.elementwise.arithmetic import conj
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.linalg.contractions import tril
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.manipulation.shaping import diagonal

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Gradient: TypeAlias = "NDArray | None"
Solver: TypeAlias = Callable[["NDArray", "NDArray"], "NDArray"]

# Rounding error lets a gradient depend on an arbitrary phase by up to this fraction of its size.
_PHASE_TOLERANCE = 1e-2


def bar(x: NDArray) -> NDArray:
    return conj(x) if x.dtype.kind == "c" else x


def adjoint(x: NDArray) -> NDArray:
    return bar(x).mT


def _is_diagonal(side: int) -> NDArray:
    return copied(np.eye(side, dtype=bool))


def _diagonal(x: NDArray) -> NDArray:
    return diagonal(x, 0, -2, -1)


def _with_diagonal(x: NDArray, values: Gradient) -> NDArray:
    return where(_is_diagonal(x.shape[-1]), 0 if values is None else values[..., None], x)


def _halved(x: NDArray) -> NDArray:
    """Return the lower triangle, with half of the diagonal."""
    return tril(where(_is_diagonal(x.shape[-1]), x * 0.5, x))


def on_triangle(g: NDArray, upper: bool) -> NDArray:
    """Return the gradient of the one triangle from which a Hermitian matrix was read."""
    lower = _halved(g + adjoint(g))
    return adjoint(lower) if upper else lower


def _per_gap(x: NDArray, values: NDArray) -> NDArray:
    """Divide by the pairwise differences of `values`. Equal values give 0 where `x` is 0."""
    gaps = values[..., None, :] - values[..., None]
    return x / where(_is_diagonal(x.shape[-1]) | ((gaps == 0) & (x == 0)), math.inf, gaps)


def _insist(holds: Data, message: str) -> Any:
    if not holds:
        raise GradientError(message)
    return np.True_


def _check_phase(name: str, turn: NDArray, size: NDArray) -> None:
    if size.dtype.kind == "c" and size.size:
        limit = abs(size).max() * _PHASE_TOLERANCE + finfo(size.dtype).eps ** 0.5
        message = f"{name}: needs a result that does not depend on the vectors' arbitrary phase"
        at_once(name, _insist, ~(abs(turn.imag) > limit).any(), message)


def _leading(name: str, g: Gradient, count: int) -> Gradient:
    """Drop the columns that only complete a basis, and are therefore arbitrary."""
    if g is None or g.shape[-1] == count:
        return g
    message = f"{name}: has no derivative for the vectors that complete a square matrix"
    at_once(name, _insist, ~g[..., count:].any(), message)
    return g[..., :count]


def of_cholesky(g: NDArray, lower: NDArray, solve: Solver) -> NDArray:
    upper = adjoint(lower)
    return solve(upper, adjoint(solve(upper, _halved(upper @ g))))


def of_eigh(by_values: Gradient, by_vectors: Gradient, values: NDArray, v: NDArray) -> NDArray:
    if by_vectors is None:
        assert by_values is not None
        return (v * by_values[..., None, :]) @ adjoint(v)
    inner = adjoint(v) @ by_vectors
    _check_phase("eigh", _diagonal(inner), inner)
    turning = _per_gap((inner - adjoint(inner)) * 0.5, values)
    return v @ _with_diagonal(turning, by_values) @ adjoint(v)


def of_eig(
    by_values: Gradient, by_vectors: Gradient, values: NDArray, v: NDArray, solve: Solver
) -> NDArray:
    rows = adjoint(v)
    if by_vectors is None:
        assert by_values is not None
        return solve(rows, by_values[..., None] * rows)
    inner = rows @ by_vectors
    _check_phase("eig", _diagonal(inner), inner)
    inner = inner - rows @ (v * _diagonal(inner).real[..., None, :])
    return solve(rows, _with_diagonal(_per_gap(inner, bar(values)), by_values) @ rows)


def of_svd(
    by_u: Gradient, by_s: Gradient, by_vh: Gradient, u: NDArray, s: NDArray, vh: NDArray
) -> NDArray:
    count = s.shape[-1]
    u, vh, across, down = u[..., :count], vh[..., :count, :], s[..., None, :], s[..., None]
    if by_u is None and by_vh is None:
        assert by_s is not None
        return (u * by_s[..., None, :]) @ vh
    by_u = _leading("svd", by_u, count)
    by_v = _leading("svd", None if by_vh is None else adjoint(by_vh), count)
    left = vh[..., :count].zeros_like() if by_u is None else adjoint(u) @ by_u
    right = left.zeros_like() if by_v is None else vh @ by_v
    _check_phase("svd", _diagonal(left + right), left)
    turning = (left - adjoint(left)) * across + down * (right - adjoint(right))
    if u.dtype.kind == "c":
        phases = _per_value(_diagonal(left).imag, s) * 1j
        by_s = phases if by_s is None else by_s + phases
    found = u @ _with_diagonal(_per_gap(turning / _sums(s), s), by_s)
    if by_u is not None and u.shape[-2] > count:
        found = found + _per_value(by_u - u @ left, across)
    found = found @ vh
    if by_v is not None and vh.shape[-1] > count:
        found = found + u @ _per_value(adjoint(by_v) - adjoint(right) @ vh, down)
    return found


def _sums(s: NDArray) -> NDArray:
    sums = s[..., None, :] + s[..., None]
    return where(sums == 0, 1, sums)


def _per_value(x: NDArray, s: NDArray) -> NDArray:
    return x / where((s == 0) & (x == 0), 1, s)


def of_qr(by_q: Gradient, by_r: Gradient, q: NDArray, r: NDArray, solve: Solver) -> NDArray:
    count = min(q.shape[-2], r.shape[-1])
    q, r = q[..., :count], r[..., :count, :]
    by_q = q.zeros_like() if by_q is None else _leading("qr", by_q, count)
    by_r = r.zeros_like() if by_r is None else by_r[..., :count, :]
    assert by_q is not None
    # Columns beyond the leading square of `r` are `q.H @ x`, and do not affect `q`.
    square, by_rest = r[..., :count], by_r[..., count:]
    if by_rest.size:
        by_q = by_q + q @ r[..., count:] @ adjoint(by_rest)
    half = _halved(square @ adjoint(by_r[..., :count]) - adjoint(by_q) @ q)
    found = adjoint(solve(square, adjoint(by_q + q @ (half + adjoint(half)))))
    return concat([found, q @ by_rest], -1) if by_rest.size else found


def of_pinv(g: NDArray, x: NDArray, inverse: NDArray) -> NDArray:
    """Return the gradient of `pinv`, valid at constant rank. No temporary is larger than `x`."""
    if x.shape[-2] < x.shape[-1]:
        return adjoint(of_pinv(adjoint(g), adjoint(x), adjoint(inverse)))
    turned, left = adjoint(inverse), inverse @ adjoint(g)
    outside = (adjoint(g) - x @ left) @ (inverse @ turned)
    return outside + turned @ (left - left @ (inverse @ x) - g @ turned)
