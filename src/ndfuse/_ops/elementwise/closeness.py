"""Comparing arrays, exactly or within a tolerance. Each test is one fused pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ndfuse._basics.axes import broadcast
from ndfuse._basics.dtypes import float32, is_half
from ndfuse._basics.quiet import ignoring_errors
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import arithmetic
from ndfuse._ops.elementwise.logic import equal, isfinite, isnan
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.moments import inexact

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _comparable(x: NDArray) -> NDArray:
    """Cast to a float dtype: integer subtraction wraps, and tolerances underflow in float16."""
    return astype(x, float32 if is_half(x.dtype) else inexact(x.dtype), copy=False)


@composite
@ignoring_errors
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> NDArray:
    """Return where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.

    >>> nd.isclose([1.0, 2.0, nd.inf], [1.000001, 2.1, nd.inf]).tolist()
    [True, False, True]
    """
    x, y = as_array(a, "isclose"), as_array(b, "isclose")
    broadcast((x.shape, y.shape), "isclose")
    # A Python number takes the other side's dtype, as it does in arithmetic.
    if type(b) in (int, float) and x.dtype.kind in "fV":
        y = astype(y, x.dtype)
    elif type(a) in (int, float) and y.dtype.kind in "fV":
        x = astype(x, y.dtype)
    x, y = _comparable(x), _comparable(y)
    is_near = arithmetic.abs(x - y) <= arithmetic.abs(y) * rtol + atol
    is_close = (is_near & isfinite(y)) | equal(x, y)
    return is_close | (isnan(x) & isnan(y)) if equal_nan else is_close


@composite
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` holds everywhere.

    >>> nd.allclose([1e10, 1e-8], [1.00001e10, 1e-9])
    True
    """
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


@composite
def array_equal(a: Operand, b: Operand, equal_nan: bool = False) -> bool:
    """Return whether the shapes and all the elements are equal.

    >>> nd.array_equal([1, 2], [1.0, 2.0])
    True
    """
    x, y = as_array(a, "array_equal"), as_array(b, "array_equal")
    if x.shape != y.shape:
        return False
    is_same = equal(x, y)
    return bool(reductions.all(is_same | (isnan(x) & isnan(y)) if equal_nan else is_same))
