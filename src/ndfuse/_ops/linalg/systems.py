"""Square systems by elimination: determinants, inverses and solutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ndfuse import pickling
from ndfuse._backends.cpu.native.elimination import determinants, inverses, logarithms, solutions
from ndfuse._basics.axes import listed_axes
from ndfuse._basics.dtypes import Data
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.linalg import cusolver
from ndfuse._ops.linalg.stacks import as_single, matrices, narrowed, one_result, several_results
from ndfuse._ops.manipulation.shaping import permute_dims, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class SlogdetResult(NamedTuple):
    sign: NDArray
    logabsdet: NDArray


def _cofactors(data: Data) -> Any:
    """Return the cofactor matrix: `det * inv.T`, or its limit for a singular matrix."""
    sizes = np.linalg.det(data)[..., None, None]
    if sizes.all() or not np.isfinite(data).all():
        return sizes * np.linalg.inv(data).mT
    u, s, vh = np.linalg.svd(data)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
    return np.linalg.det(u @ vh)[..., None, None] * ((u * others) @ vh).conj()


@keeps(RESULT, 0)
def _by_cofactors(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    turned = inv(x).mT
    return (g * y).sum((-2, -1), keepdims=True) * turned - y @ g.mT @ turned


@keeps(0)
def _by_det(g: NDArray, _y: Any, x: NDArray) -> NDArray:
    return g[..., None, None] * one_result("det", _cofactors, _by_cofactors, x)


@composite
def det(x: Operand, /) -> NDArray:
    """Return the determinant.

    >>> nd.linalg.det([[0.0, 1.0], [1.0, 0.0]]).item()
    -1.0
    """
    return one_result("det", determinants, _by_det, matrices(x, "det", square=True))


@keeps(RESULT, 0)
def _by_slogdet(g: list[Any], y: list[NDArray], x: NDArray) -> NDArray | None:
    by_sign, scale = g
    if by_sign is not None and x.dtype.kind == "c":
        turn = (by_sign * y[0]).imag * 1j
        scale = turn if scale is None else scale + turn
    return None if scale is None else scale[..., None, None] * inv(x).mT


@composite
def slogdet(x: Operand, /) -> SlogdetResult:
    """Return the determinant's sign and the logarithm of its magnitude, which does not overflow.

    >>> nd.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]]).sign.item()
    -1.0
    """
    x = matrices(x, "slogdet", square=True)
    return SlogdetResult(*several_results("slogdet", logarithms, _by_slogdet, x))


@keeps(RESULT)
def _by_inv(g: NDArray, y: NDArray, _x: Any) -> NDArray:
    return -(y.mT @ g @ y.mT)


@composite
def inv(x: Operand, /) -> NDArray:
    """Return the inverse. A singular matrix raises `LinAlgError`.

    >>> nd.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return one_result("inv", inverses, _by_inv, matrices(x, "inv", square=True))


@keeps(RESULT, 0)
def _by_system(g: NDArray, y: NDArray, a: NDArray, _b: Any) -> tuple[NDArray, NDArray]:
    if len(_b.shape) == 1:
        by_b = solve(a.mT, g[..., None])
        return -by_b * y[..., None, :], by_b[..., 0]
    by_b = solve(a.mT, g)
    return -by_b @ y.mT, by_b


@composite
def solve(x1: Operand, x2: Operand, /) -> NDArray:
    """Return `y` with `x1 @ y == x2`, where `x2` is one vector or a stack of matrices.

    >>> nd.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0]).tolist()
    [1.0, 0.5]
    """
    a, b = matrices(x1, "solve", square=True), as_array(x2, "solve")
    if b.shape[-2:][:1] != a.shape[-1:]:
        raise ValueError(f"solve: needs as many rows on each side, got {a.shape} and {b.shape}")
    derivative = (_by_system, _by_system)
    found = at_once("solve", solutions, as_single(a), as_single(b), derivative=derivative)
    return narrowed(found, a, b)


def _unfolded(x: NDArray, split: int, name: str) -> NDArray:
    side = math.prod(x.shape[:split])
    if side != math.prod(x.shape[split:]):
        raise LinAlgError(f"{name}: needs shape {x.shape} to be square when cut at axis {split}")
    return reshape(x, (side, side))


@composite
def tensorinv(a: Operand, /, ind: int = 2) -> NDArray:
    """Return the inverse of `a` for `tensordot(..., ind)`.

    >>> nd.linalg.tensorinv(nd.eye(6).reshape(2, 3, 6)).shape
    (6, 2, 3)
    """
    a = as_array(a, "tensorinv")
    if ind < 1:
        raise ValueError(f"tensorinv: needs 1 or more summed axes, got {ind}")
    return reshape(inv(_unfolded(a, ind, "tensorinv")), a.shape[ind:] + a.shape[:ind])


@composite
def tensorsolve(a: Operand, b: Operand, /, axes: Sequence[int] | None = None) -> NDArray:
    """Return `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to the end.

    >>> nd.linalg.tensorsolve(nd.eye(6).reshape(6, 2, 3), nd.ones(6)).shape
    (2, 3)
    """
    a, b = as_array(a, "tensorsolve"), as_array(b, "tensorsolve")
    last = listed_axes(() if axes is None else axes, a.ndim, "tensorsolve")
    a = permute_dims(a, [*(n for n in range(a.ndim) if n not in last), *last])
    return reshape(solve(_unfolded(a, b.ndim, "tensorsolve"), reshape(b, -1)), a.shape[b.ndim :])


twin_of(determinants)(cusolver.named("det"))
twin_of(logarithms)(cusolver.named("slogdet"))
twin_of(inverses)(cusolver.named("inv"))
twin_of(solutions)(cusolver.solve)
