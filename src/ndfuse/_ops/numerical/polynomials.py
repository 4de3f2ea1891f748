"""Polynomials as vectors of coefficients, highest power first."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ndfuse._basics.axes import as_shape
from ndfuse._basics.dtypes import float32, int64, is_half
from ndfuse._core.calls import from_data
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import arange, zeros
from ndfuse._ops.creation.like_functions import zeros_like
from ndfuse._ops.data_types.casting import astype, copy
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.statistics.cumulative import cumulative_prod

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@composite
def roots(coefficients: Operand, /) -> NDArray:
    """Return a polynomial's roots: real numbers if they all are, and otherwise complex ones.

    >>> nd.roots([1, -3, 2]).round(9).real.tolist()
    [2.0, 1.0]
    """
    return from_data("roots", lambda data: [np.roots(data)], as_array(coefficients, "roots"))[0]


@quick(np.polyder, 1)
def polyder(coefficients: Operand, /, m: int = 1) -> NDArray:
    """Return the coefficients of a polynomial's derivative of order `m`.

    >>> nd.polyder([1, 1, 1, 1]).tolist()
    [3, 2, 1]
    """
    terms = as_array(coefficients, "polyder")
    if terms.ndim != 1:
        raise ValueError(f"polyder: needs a vector of coefficients, got shape {terms.shape}")
    for _ in range(min(*as_shape(m, "polyder"), terms.size)):
        terms = terms[:-1] * arange(terms.size - 1, 0, -1, device=terms.device)
    return terms


@composite
def polyval(coefficients: Operand, x: Operand, /) -> NDArray:
    """Evaluate a polynomial, whose coefficients are given highest power first, by Horner's rule.

    >>> nd.polyval([3, 0, 1], [0, 5]).tolist()
    [1, 76]
    """
    terms, x = as_array(coefficients, "polyval"), as_array(x, "polyval")
    if not terms.ndim:
        raise ValueError("polyval: needs a vector of coefficients, got a 0-d array")
    dtype = result_type(terms, x)
    total = zeros_like(x, float32 if is_half(dtype) else dtype)
    for power, term in enumerate(terms):
        total = (total * x if power else total) + term
    return astype(total, dtype, copy=False)


@composite
def vander(x: Operand, /, N: int | None = None, increasing: bool = False) -> NDArray:
    """Return the Vandermonde matrix with `N` columns, by default with the highest power first.

    >>> nd.vander([2, 3], 3).tolist()
    [[4, 2, 1], [9, 3, 1]]
    """
    x = as_array(x, "vander")
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, got shape {x.shape}")
    dtype = np.promote_types(x.dtype, int64)
    shape = as_shape((x.size, x.size if N is None else N), "vander", dtype.itemsize)
    if not math.prod(shape):
        return zeros(shape, dtype, device=x.device)
    factors = where(arange(shape[1], device=x.device) == 0, 1, astype(x, dtype)[:, None])
    powers = cumulative_prod(factors, axis=1)
    return powers if increasing else copy(powers[:, ::-1])


@overload
def polyfit(
    x: Operand, y: Operand, deg: int, rcond: float | None = None, *, w: Operand | None = None
) -> NDArray: ...
@overload
def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = ...,
    w: Operand | None = None,
    cov: bool | str = ...,
) -> Any: ...
@composite
def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> Any:
    """Return the coefficients of the least-squares polynomial, highest power first.

    `w` weighs the residuals. `full` adds the squared residuals, the rank, the singular values and
    `rcond`, and otherwise `cov` adds the coefficients' covariance, all as in NumPy.

    >>> nd.polyfit([0, 1, 2], [1, 3, 5], 1).round(6).tolist()
    [2.0, 1.0]
    """
    fit: Callable[..., Any] = np.polyfit

    def fitted(points: Any, values: Any, weights: Any) -> list[Any]:
        found = fit(points, values, deg, rcond, full, weights, cov)
        return [np.array(part) for part in (found if full or cov else [found])]

    weights = None if w is None else as_array(w, "polyfit")
    results = from_data("polyfit", fitted, as_array(x, "polyfit"), as_array(y, "polyfit"), weights)
    return results if full or cov else results[0]
