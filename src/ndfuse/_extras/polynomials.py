"""Polynomials as vectors of coefficients, with the highest power's first."""

from __future__ import annotations

import numpy as np

from ndfuse._array.creation import arange
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import as_shape
from ndfuse._core.apply import from_data
from ndfuse._core.convert import Operand, as_array


def roots(coefficients: Operand, /) -> NDArray:
    """Return a polynomial's roots: real numbers if they all are, and otherwise complex ones.

    >>> nd.roots([1, -3, 2]).round(9).real.tolist()
    [2.0, 1.0]
    """
    return from_data("roots", lambda data: [np.roots(data)], as_array(coefficients, "roots"))[0]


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
