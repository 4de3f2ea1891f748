"""Magnitudes and phases, common divisors, polynomial fits and windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Unpack, overload

import numpy as np

from ndfuse._array.creation import arange, zeros
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import as_shape
from ndfuse._basics.dtypes import float16, int64
from ndfuse._core.apply import at_once, call, from_data
from ndfuse._core.convert import SCALARS, Operand, as_array
from ndfuse._core.dispatch import into
from ndfuse._extras.grids import from_numbers
from ndfuse._ops import arithmetic
from ndfuse._ops.activations import real_array
from ndfuse._ops.casting import astype, copy
from ndfuse._ops.cumulative import cumulative_prod
from ndfuse._ops.logic import where
from ndfuse._ops.trigonometry import atan2
from ndfuse._ops.ufuncs import Options, Out, qualified, ufunc


def fabs(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the magnitude of real numbers, as floats.

    >>> nd.fabs([-1, 2]).tolist()
    [1.0, 2.0]
    """
    if options:
        return qualified(fabs, options, out, x)
    x = real_array(x, "fabs")
    if x.dtype.kind in "biu":
        x = astype(x, np.promote_types(x.dtype, float16))
    return arithmetic.abs(x, out=out)


def angle(z: Operand, /, deg: bool = False) -> NDArray:
    """Return the phase of complex numbers, from -pi to pi or in degrees.

    >>> nd.angle([1j, -1], deg=True).tolist()
    [90.0, 180.0]
    """
    z = as_array(z, "angle")
    phase = atan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return phase * (180 / math.pi) if deg else phase


def _of_integers(function: np.ufunc, x1: Operand, x2: Operand, out: NDArray | None) -> NDArray:
    name = function.__name__
    operands = (x if type(x) in SCALARS else as_array(x, name) for x in (x1, x2))
    return into(out, at_once(name, function, *operands), name)


@ufunc
def gcd(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the greatest common divisor of integers.

    >>> nd.gcd([12, 7], 18).tolist()
    [6, 1]
    """
    if options:
        return qualified(gcd, options, out, x1, x2)
    return _of_integers(np.gcd, x1, x2, out)


@ufunc
def lcm(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the least common multiple of integers.

    >>> nd.lcm([4, 5], 6).tolist()
    [12, 30]
    """
    if options:
        return qualified(lcm, options, out, x1, x2)
    return _of_integers(np.lcm, x1, x2, out)


def vander(x: Operand, /, N: int | None = None, increasing: bool = False) -> NDArray:
    """Return a row of the powers below `N` for each element, by default the highest first.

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
def polyfit(
    x: Operand,
    y: Operand,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Operand | None = None,
    cov: bool | str = False,
) -> Any:
    """Return the coefficients of the least-squares polynomial, the highest power's first.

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


def hanning(M: int) -> NDArray:
    """Return the symmetric Hann window of `M` points.

    >>> nd.hanning(3).tolist()
    [0.0, 1.0, 0.0]
    """
    return from_numbers(call("hanning", np.hanning, M))


def hamming(M: int) -> NDArray:
    """Return the symmetric Hamming window of `M` points.

    >>> nd.hamming(3).round(6).tolist()
    [0.08, 1.0, 0.08]
    """
    return from_numbers(call("hamming", np.hamming, M))


def blackman(M: int) -> NDArray:
    """Return the symmetric Blackman window of `M` points.

    >>> nd.blackman(5)[1:4].round(6).tolist()
    [0.34, 1.0, 0.34]
    """
    return from_numbers(call("blackman", np.blackman, M))


def bartlett(M: int) -> NDArray:
    """Return the symmetric triangular window of `M` points.

    >>> nd.bartlett(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return from_numbers(call("bartlett", np.bartlett, M))


def kaiser(M: int, beta: float) -> NDArray:
    """Return the symmetric Kaiser window of `M` points, which a larger `beta` narrows.

    >>> nd.kaiser(3, 0).tolist()
    [1.0, 1.0, 1.0]
    """
    return from_numbers(call("kaiser", np.kaiser, M, beta))
