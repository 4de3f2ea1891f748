"""NumPy's other products, in terms of `matmul` and `multiply`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.axes import one_axis
from ndfuse._basics.errors import reraise_if_users
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick, shortcut
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._ops.elementwise.arithmetic import conj, multiply
from ndfuse._ops.linalg.contractions import tensordot, vector_axis
from ndfuse._ops.linalg.products import matmul, quick_product
from ndfuse._ops.manipulation.joining import stack
from ndfuse._ops.manipulation.shaping import moveaxis, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _contracted(name: str, a: NDArray, b: NDArray, axis: int) -> NDArray:
    """Sum products over the last axis of `a` and `axis` of `b`."""
    left, right = a.shape, b.shape
    if not left or not right:
        return multiply(a, b)
    axis %= len(right)
    if left[-1] != right[axis]:
        raise ValueError(
            f"{name}: needs the last axis of the first array to match axis {axis} of the second, "
            f"got shapes {left} and {right}"
        )
    if len(left) <= 2 and len(right) <= 2:
        return matmul(a, b.T if axis else b)
    return tensordot(a, b, (-1, axis))


def dot(a: Operand, b: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Sum products over the last axis of `a` and the second-to-last, or only, axis of `b`.

    >>> nd.dot([[1, 2], [3, 4]], [1, 1]).tolist()
    [3, 7]
    """
    if out is None and type(a) is type(b) is handle.Array and (a.ndim < 3 and b.ndim < 3):
        try:
            return a @ b
        except ValueError:
            reraise_if_users()
    return _dot(a, b, out)


@composite
def _dot(a: Operand, b: Operand, out: NDArray | None) -> NDArray:
    return into(out, _contracted("dot", as_array(a, "dot"), as_array(b, "dot"), -2), "dot")


@quick(lambda a, b: quick_product(a, b) if a.ndim == np.ndim(b) == 1 else None, 2)
def inner(a: Operand, b: Operand, /) -> NDArray:
    """Sum products over the last axis of each array.

    >>> nd.inner([[1, 2], [3, 4]], [[1, 1]]).tolist()
    [[3], [7]]
    """
    return _contracted("inner", as_array(a, "inner"), as_array(b, "inner"), -1)


@quick(lambda a, b: np.vdot(a, b) if np.ndim(b) else None, 2)
def vdot(a: Operand, b: Operand, /) -> NDArray:
    """Sum the products of all elements, with those of `a` conjugated.

    >>> nd.vdot([[1j, 2]], [1j, 3]).item()
    (7+0j)
    """
    a, b = reshape(as_array(a, "vdot"), -1), reshape(as_array(b, "vdot"), -1)
    return _contracted("vdot", conj(a) if a.dtype.kind == "c" else a, b, 0)


@composite
def outer(a: Operand, b: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return each element of `a` times each of `b`, as a matrix. It fuses with what reads it.

    >>> nd.outer([1, 2], [3, 4]).tolist()
    [[3, 4], [6, 8]]
    """
    a, b = as_array(a, "outer"), as_array(b, "outer")
    return multiply(reshape(a, (a.size, 1)), reshape(b, b.size), out=out)


@composite
def kron(a: Operand, b: Operand, /) -> NDArray:
    """Return the Kronecker product: a block of `b` for each element of `a`, scaled by it.

    >>> nd.kron([1, 10], [1, 2, 3]).tolist()
    [1, 2, 3, 10, 20, 30]
    """
    a, b = as_array(a, "kron"), as_array(b, "kron")
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    blocks = reshape(a, [n for extent in left for n in (extent, 1)])
    elements = reshape(b, [n for extent in right for n in (1, extent)])
    return reshape(multiply(blocks, elements), [m * n for m, n in zip(left, right, strict=True)])


@composite
def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> NDArray:
    """Return the cross products of the 3-vectors along `axis`.

    >>> nd.linalg.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    a, b = vector_axis(as_array(x1, "cross"), as_array(x2, "cross"), axis, "cross")
    if a.shape[-1] != 3:
        raise ValueError(f"cross: needs vectors of 3 elements, got {a.shape[-1]}")
    result = shortcut(np.cross, a, b)
    if result is None:
        pairs = ((1, 2), (2, 0), (0, 1))
        parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs]
        result = stack(parts, -1)
    return result if axis == -1 else moveaxis(result, -1, one_axis(axis, result.ndim, "cross"))
