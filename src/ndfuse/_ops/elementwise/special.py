"""Special functions. They promote dtypes as `cbrt` does: real numbers only."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.dtypes import Data, float64, float_for
from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import RESULT, Elementwise, keeps
from ndfuse._ir import maths
from ndfuse._ir.ufuncs import as_result

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _special(name: str) -> Callable[[Data], Any]:
    """Return a wrapper of SciPy's function. SciPy is slow to import, so it loads on first call."""

    @cache
    def function() -> Any:
        import scipy.special

        return getattr(scipy.special, name)

    def reference(x: Data) -> Any:
        dtype = float_for(x.dtype)
        return function()(x, dtype=float64).astype(dtype, copy=False)

    return reference


_ERF_SLOPE = 2 / math.sqrt(math.pi)

ERF = Elementwise(
    "erf",
    _special("erf"),
    maths.erf,
    as_result,
    like=np.cbrt,
    derivative=(keeps(0)(lambda g, _y, x: g * _ERF_SLOPE * (-x * x).exp()),),
)


def erf(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the error function.

    >>> nd.erf([0.0, 1.0]).round(4).tolist()
    [0.0, 0.8427]
    """
    return apply(ERF, x, out=out)


ERFC = Elementwise(
    "erfc",
    _special("erfc"),
    maths.erfc,
    as_result,
    like=np.cbrt,
    derivative=(keeps(0)(lambda g, _y, x: g * -_ERF_SLOPE * (-x * x).exp()),),
)


def erfc(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `1 - erf(x)`, accurately for large `x`.

    >>> nd.erfc([0.0, 1.0]).round(4).tolist()
    [1.0, 0.1573]
    """
    return apply(ERFC, x, out=out)


ERFINV = Elementwise(
    "erfinv",
    lambda x: np.copysign(_special("erfinv")(x), x),  # SciPy loses the sign of -0.0.
    maths.erfinv,
    as_result,
    like=np.cbrt,
    derivative=(keeps(RESULT)(lambda g, y, _x: g * (1 / _ERF_SLOPE) * (y * y).exp()),),
)


def erfinv(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return the inverse of the error function.

    >>> nd.erfinv([0.0, 0.5]).round(4).tolist()
    [0.0, 0.4769]
    """
    return apply(ERFINV, x, out=out)


SIGMOID = Elementwise(
    "sigmoid",
    _special("expit"),
    maths.sigmoid,
    as_result,
    like=np.cbrt,
    derivative=(keeps(RESULT)(lambda g, y, _x: g * (y * (1 - y))),),
)


def sigmoid(x: Operand, /, *, out: NDArray | None = None) -> NDArray:
    """Return `1 / (1 + exp(-x))`.

    >>> nd.sigmoid([0.0, 2.0]).round(4).tolist()
    [0.5, 0.8808]
    """
    return apply(SIGMOID, x, out=out)
