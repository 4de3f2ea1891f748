"""The factorisations that have a triangular factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np

from ndfuse import pickling
from ndfuse._backends.cpu.native.elimination import factors
from ndfuse._core.convert import Operand
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.linalg import cusolver, factor_rules
from ndfuse._ops.linalg.factor_rules import adjoint, bar, on_triangle
from ndfuse._ops.linalg.stacks import matrices, one_result, several_results
from ndfuse._ops.linalg.systems import solve

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class QRResult(NamedTuple):
    Q: NDArray
    R: NDArray


@keeps(RESULT)
def _by_cholesky(g: NDArray, y: NDArray, _x: Any, upper: bool) -> NDArray:
    g, lower = (adjoint(g), y.mT) if upper else (g, bar(y))
    return on_triangle(factor_rules.of_cholesky(g, lower, solve), upper)


@composite
def cholesky(x: Operand, /, *, upper: bool = False) -> NDArray:
    """Return the lower triangular `L` with `L @ L.mT.conj() == x`, or its conjugate transpose.

    >>> nd.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]]).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return one_result(
        "cholesky", factors, _by_cholesky, matrices(x, "cholesky", square=True), upper
    )


@keeps(RESULT)
def _by_qr(g: list[Any], y: Sequence[NDArray], *_: Any) -> NDArray:
    return factor_rules.of_qr(g[0], g[1], bar(y[0]), bar(y[1]), solve)


@overload
def qr(x: Operand, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: Operand, /, mode: Literal["r"]) -> NDArray: ...
@composite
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
        return one_result(
            "qr", np.linalg.qr, keeps(0)(lambda g, _y, x, _mode: _by_qr([None, g], qr(x))), x, mode
        )
    return QRResult(*several_results("qr", np.linalg.qr, _by_qr, x, mode))


twin_of(factors)(cusolver.cholesky)
twin_of(np.linalg.qr)(cusolver.named("qr"))
