"""The parts of `linalg` that are products and views. All are compositions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import integers
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import copy
from ndfuse._ops.elementwise.arithmetic import multiply
from ndfuse._ops.linalg import contractions
from ndfuse._ops.linalg.products import matmul
from ndfuse._ops.linalg.stacks import matrices
from ndfuse._ops.linalg.systems import inv
from ndfuse._ops.manipulation import shaping

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def diagonal(x: Operand, /, *, offset: int = 0) -> NDArray:
    """Return a read-only view of each matrix's diagonal, `offset` places above the main one.

    >>> nd.linalg.diagonal([[[1, 2], [3, 4]]]).tolist()
    [[1, 4]]
    """
    return shaping.diagonal(x, offset, -2, -1)


@composite
def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> NDArray:
    """Return the sum of each matrix's `diagonal`.

    >>> nd.linalg.trace([[[1, 2], [3, 4]]]).tolist()
    [5]
    """
    return contractions.trace(x, offset, -2, -1, dtype)


@composite
def outer(x1: Operand, x2: Operand, /) -> NDArray:
    """Return the matrix of all products of two vectors' elements.

    >>> nd.linalg.outer([1, 2], [1, 10]).tolist()
    [[1, 10], [2, 20]]
    """
    a, b = as_array(x1, "outer"), as_array(x2, "outer")
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: needs two vectors, got shapes {a.shape} and {b.shape}")
    return multiply(a[:, None], b)


@composite
def matrix_power(x: Operand, n: int, /) -> NDArray:
    """Return each matrix multiplied by itself `n` times. A negative power inverts it first.

    >>> nd.linalg.matrix_power([[1, 1], [1, 0]], 10).tolist()
    [[89, 55], [55, 34]]
    """
    x = matrices(x, "matrix_power", square=True)
    (count,) = integers(n, "matrix_power", "the power")
    if count == 0:
        return copy(shaping.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape), "C")
    if count == 1:
        return copy(x)
    result = base = inv(x) if count < 0 else x
    for digit in f"{abs(count):b}"[1:]:
        result = matmul(result, result)
        if digit == "1":
            result = matmul(result, base)
    return result


def _cheapest_cuts(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """Return the cheapest split point for each subchain of a matrix product.

    Matrix `n` is `sides[n]` by `sides[n + 1]`.
    """
    costs = {(n, n + 1): 0 for n in range(len(sides) - 1)}
    cuts = {}
    for length in range(2, len(sides)):
        for start in range(len(sides) - length):
            stop = start + length
            costs[start, stop], cuts[start, stop] = min(
                (costs[start, n] + costs[n, stop] + sides[start] * sides[n] * sides[stop], n)
                for n in range(start + 1, stop)
            )
    return cuts


@composite
def multi_dot(arrays: Sequence[Operand], /) -> NDArray:
    """Return the product of a chain of matrices, in the cheapest order. The ends may be vectors.

    >>> nd.linalg.multi_dot([[1, 2], [[1, 0], [0, 1]], [3, 4]]).item()
    11
    """
    chain = [as_array(x, "multi_dot") for x in arrays]
    if (
        len(chain) < 2
        or any(x.ndim != 2 for x in chain[1:-1])
        or {chain[0].ndim, chain[-1].ndim} - {1, 2}
    ):
        shapes = [x.shape for x in chain]
        raise ValueError(f"multi_dot: needs two or more matrices, got shapes {shapes}")
    first, last = (1, *chain[0].shape)[-2], (*chain[-1].shape, 1)[1]
    sides = [first, *(x.shape[0] for x in chain[1:]), last]
    if len(set(sides)) == 1:
        return reduce(matmul, chain)
    cuts = _cheapest_cuts(sides)

    def product(start: int, stop: int) -> NDArray:
        if stop - start == 1:
            return chain[start]
        return matmul(product(start, cuts[start, stop]), product(cuts[start, stop], stop))

    return product(0, len(chain))
