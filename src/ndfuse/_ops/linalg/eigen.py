"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse import pickling
from ndfuse._basics.dtypes import Data, complex64
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand
from ndfuse._core.library import twin_of
from ndfuse._core.scope import composite
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.indexing.gather import take_along_axis
from ndfuse._ops.linalg import cusolver, factor_rules
from ndfuse._ops.linalg.factor_rules import bar, on_triangle
from ndfuse._ops.linalg.stacks import matrices, one_result, several_results
from ndfuse._ops.linalg.systems import solve
from ndfuse._ops.sorting.parallel import by_stacks

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@pickling.register
class EigResult(NamedTuple):
    eigenvalues: NDArray
    eigenvectors: NDArray


_eigh, _eigvalsh = by_stacks(np.linalg.eigh), by_stacks(np.linalg.eigvalsh)


def _as_complex(data: Data) -> Data:
    return data.astype(np.result_type(data, complex64), copy=False)


@by_stacks
def _eig(data: Data) -> list[Data]:
    return [_as_complex(part) for part in np.linalg.eig(data)]


@keeps(RESULT)
def _by_eig(g: list[Any], y: Sequence[NDArray], _x: Any) -> NDArray:
    return factor_rules.of_eig(g[0], g[1], bar(y[0]), bar(y[1]), solve)


@composite
def eig(x: Operand, /) -> EigResult:
    """Return the eigenvalues, and unit eigenvectors as columns. Both are always complex.

    >>> nd.linalg.eig([[0.0, -1.0], [1.0, 0.0]]).eigenvalues.imag.round(6).tolist()
    [1.0, -1.0]
    """
    return EigResult(*several_results("eig", _eig, _by_eig, matrices(x, "eig", square=True)))


@by_stacks
def _eigvals(data: Data) -> Data:
    return _as_complex(np.linalg.eigvals(data))


@keeps(RESULT, 0)
def _by_eigvals(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
    """Return the gradient of `eigvals`. `eig` may order the values differently, so match them."""
    found = eig(x)
    order = at_once("eigvals", _matched, found.eigenvalues, y)
    return _by_eig([take_along_axis(g, order), None], found, x)


def _matched(values: Data, others: Data) -> Data:
    """Return the index in `others` of each of `values`. The two differ only in order."""
    if np.allclose(values, others, rtol=0, atol=np.finfo(values.dtype).eps * abs(values).sum()):
        return np.broadcast_to(np.arange(values.shape[-1]), values.shape).copy()
    from scipy.optimize import linear_sum_assignment

    order = np.empty(values.shape, np.int64)
    for place in np.ndindex(values.shape[:-1]):
        order[place] = linear_sum_assignment(abs(values[place][:, None] - others[place]))[1]
    return order


@composite
def eigvals(x: Operand, /) -> NDArray:
    """Return the eigenvalues, which are always complex.

    >>> nd.linalg.eigvals([[2.0, 1.0], [0.0, 3.0]]).tolist()
    [(2+0j), (3+0j)]
    """
    return one_result("eigvals", _eigvals, _by_eigvals, matrices(x, "eigvals", square=True))


@keeps(RESULT)
def _by_eigh(g: list[Any], y: Sequence[NDArray], _x: Any, UPLO: str) -> NDArray:
    return on_triangle(factor_rules.of_eigh(g[0], g[1], y[0], bar(y[1])), UPLO in "Uu")


@keeps(0)
def _by_eigvalsh(g: NDArray, _y: Any, x: NDArray, UPLO: str) -> NDArray:
    return _by_eigh([g, None], eigh(x, UPLO), x, UPLO)


@composite
def eigh(x: Operand, /, UPLO: str = "L") -> EigResult:
    """Return a Hermitian matrix's ascending eigenvalues, and unit eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper.

    >>> nd.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues.round(6).tolist()
    [1.0, 3.0]
    """
    return EigResult(
        *several_results("eigh", _eigh, _by_eigh, matrices(x, "eigh", square=True), UPLO)
    )


@composite
def eigvalsh(x: Operand, /, UPLO: str = "L") -> NDArray:
    """Return the eigenvalues that `eigh` gives.

    >>> nd.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]).round(6).tolist()
    [1.0, 3.0]
    """
    return one_result(
        "eigvalsh", _eigvalsh, _by_eigvalsh, matrices(x, "eigvalsh", square=True), UPLO
    )


twin_of(_eigh)(cusolver.named("eigh"))
twin_of(_eigvalsh)(cusolver.named("eigvalsh"))
