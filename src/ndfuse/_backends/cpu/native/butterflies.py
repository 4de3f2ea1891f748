"""Fourier transforms of a few points, and the tables that make a long one out of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ndfuse._basics.dtypes import Data, int64
from ndfuse._ir.maths.complexes import Complex
from ndfuse._ir.scalar import Expr, fma

# A kernel that needs radix 8 or 4 is compiled with both, so that it serves every power of two.
USUAL_RADICES = (8, 4, 2)
RARE_RADICES = (3, 5, 7, 11, 13)


def _turned(z: Complex, eighths: int) -> Complex:
    """Rotate `z` clockwise by `eighths` eighths of a turn, from 0 to 3."""
    a, b = (z.imag, -z.real) if eighths >= 2 else z
    root = math.sqrt(0.5)
    return Complex((a + b) * root, (b - a) * root) if eighths % 2 else Complex(a, b)


def roots(steps: Data, n: int) -> Data:
    """Return `exp(-2j * pi * steps / n)`. Whole quarters of a turn are taken off exactly."""
    quarters = (8 * steps + n) // (2 * n)
    rest = np.exp(-0.5j * np.pi * ((4 * steps - quarters * n) / n))
    found: Data = rest * np.array([1, -1j, -1, 1j])[quarters % 4]
    return found


def _weighted(first: Expr | None, terms: Sequence[Expr], weights: Data) -> Expr:
    pairs = list(zip(terms, weights.tolist(), strict=True))
    if first is None:
        (term, weight), *pairs = pairs
        first = term * weight
    return reduce(lambda total, pair: fma(pair[0], pair[1], total), pairs, first)


def butterfly(points: Sequence[Complex]) -> list[Complex]:
    """Return the transform of 1, 2, 4 or 8 points, or of an odd number."""
    n, first = len(points), points[0]
    if n % 2 == 0:
        evens, odds = butterfly(points[::2]), butterfly(points[1::2])
        pairs = [(evens[k], _turned(odd, 8 * k // n)) for k, odd in enumerate(odds)]
        return [a.plus(b) for a, b in pairs] + [a.minus(b) for a, b in pairs]
    # Points k and n - k share their cosines and sines, and so do those results.
    steps = range(1, n // 2 + 1)
    sums = [points[k].plus(points[-k]) for k in steps]
    gaps = [points[k].minus(points[-k]) for k in steps]
    found = [reduce(Complex.plus, sums, first)] * n
    for k in steps:
        turns = roots(np.array(steps) * k, n)
        even = Complex(*(_weighted(first[i], [x[i] for x in sums], turns.real) for i in (0, 1)))
        odd = Complex(*(_weighted(None, [x[i] for x in gaps], turns.imag) for i in (0, 1)))
        found[k], found[-k] = even.minus(_turned(odd, 2)), even.plus(_turned(odd, 2))
    return found


def radices_of(n: int) -> list[int] | None:
    """Return the radices whose product is `n`, or None if it has a larger prime factor."""
    found = []
    for radix in (*USUAL_RADICES, *RARE_RADICES):
        # Two passes of 4 are quicker than one of 8 and one of 2.
        while n % radix == 0 and not (radix == 8 and n % 32 == 16):
            found.append(radix)
            n //= radix
    return found if n == 1 else None


def twiddles(radices: Sequence[int]) -> Data:
    """Return the twiddle factors of every pass, for all butterfly outputs but the first."""
    parts, n = [np.ones(0)], math.prod(radices)
    for radix in radices:
        parts.append(roots(np.arange(n // radix)[:, None] * np.arange(1, radix), n).ravel())
        n //= radix
    return np.concatenate(parts)


def result_places(radices: Sequence[int]) -> Data:
    """Return the position of each result after the in-place passes: digit-reversed order."""
    return np.arange(math.prod(radices), dtype=int64).reshape(radices).T.ravel()
