"""Histograms of even bins, and counts of integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._basics.dtypes import float64, int64
from ndfuse._ir.scalar import Expr, convert, select
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import creation, exactness, integers, sequential, shaping
from ndfuse._jit.native.data import Array, Scalar, integer, is_number, kind_of
from ndfuse._jit.native.elementwise import as_array, filled, same_extent, ufunc
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size, expr
from ndfuse._jit.native.python_numbers import as_float, as_size, is_finite
from ndfuse._jit.native.reductions import reduced
from ndfuse._jit.native.storing import load, stored, write


def _vector(c: Emitter, x: Any) -> Array:
    x = as_array(c, x)
    c.frame.stack.append(x := x if x.ndim == 1 else shaping.ravel(c, x))
    return stored(c, x)


def _tally(c: Emitter, x: Array, weights: Any, length: Size, bin_of: Any) -> Array:
    """Add each element's weight, or 1, to its bin. One whose bin is out of range is left out."""
    if weights is not None:
        if (weights := as_array(c, weights)).dtype != float64 or weights.ndim != 1:
            raise Refusal("counts with weights that are not a vector of float64")
        same_extent(c, x.shape[0], _vector(c, weights).shape[0])
    totals = stored(c, filled(c, (length,), 0, int64 if weights is None else float64))
    for (n,) in sequential.positions(c, x.shape):
        place = integers.unknown(bin_of(load(c, x, n * x.place.strides[0]).parts[0]))
        with c.builder.when(integers.as_expr(integers.is_below(place, length))):
            more = 1 if weights is None else load(c, weights, n * weights.place.strides[0]).parts[0]
            total = load(c, totals, place)
            write(c, totals, place, Scalar(total.kind, (total.parts[0] + more,)))
    c.spend(x.size * sequential.ELEMENT_COST)
    c.operations += 4
    return totals


def bincount(c: Emitter, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    if (x := as_array(c, x)).ndim != 1 or x.dtype.kind != "i":
        raise Refusal("calls `bincount` on something other than a vector of integers")
    least, most = (as_size(c, reduced(c, name, _vector(c, x))) for name in ("min", "max"))
    c.check(integers.every(integers.at_most(0, least), integers.less(most, integers.LONGEST)))
    (shortest,) = creation.as_shape(c, [minlength])
    length = integers.larger(integers.within(most + 1, 0, integers.LONGEST), shortest)
    return _tally(c, x, weights, length, lambda value: convert(value, int64))


def histogram(
    c: Emitter, x: Any, /, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[Array, Array]:
    """An element's bin is estimated by scaling, and then corrected by the edges themselves."""
    if (
        (x := as_array(c, x)).dtype != float64
        or not is_number(bins)
        or (weights is not None and x.ndim != 1)
    ):
        raise Refusal("takes a histogram of something other than float64, or with uneven bins")
    exactness.refuse_if(c, weights is not None)
    x, (count,) = _vector(c, x), creation.as_shape(c, bins)
    ends = [reduced(c, name, x) for name in ("min", "max")] if range is None else range
    if (
        type(ends) not in (list, tuple)
        or len(ends) != 2
        or not all(is_number(y) and kind_of(y) in (int, float, np.float64) for y in ends)
    ):
        raise Refusal("takes a histogram over a range that is not two numbers")
    low, high = map(as_float, ends)
    c.check(integers.every(is_finite(high - low), low < high, integers.less(0, count)))
    first, last = (Scalar(float, (y,)) for y in (low, high))
    edges = stored(c, creation.linspace(c, first, last, integer(count + 1)))
    c.check(c.truth(reduced(c, "all", ufunc(c, np.greater, shaping.diff(c, edges), 0))))
    scale = convert(expr(count), float64) / (high - low)
    c.check(is_finite(scale))

    def bin_of(value: Expr) -> Expr:
        is_inside = (value >= low) & (value <= high)
        guess = convert(select(is_inside, (value - low) * scale, 0), int64)
        place = integers.unknown(select(guess < expr(count), guess, expr(count - 1)))
        left, right = (load(c, edges, place + n).parts[0] for n in (0, 1))
        is_later = (value >= right) & (expr(place + 1) < expr(count))
        return select(
            is_inside, expr(place) - convert(value < left, int64) + convert(is_later, int64), -1
        )

    return _tally(c, x, weights, count, bin_of), edges
