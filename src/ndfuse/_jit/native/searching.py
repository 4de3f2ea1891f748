"""Binary search, as loops of the region itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import float32, float64, int64
from ndfuse._ir.scalar import Expr, isnan, select
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import integers, scalars
from ndfuse._jit.native.data import Scalar, is_number, kind_of
from ndfuse._jit.native.elementwise import as_array
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import LONGEST, Size, expr
from ndfuse._jit.native.storing import load, stored

_SEARCH_WORK = 30


def first_where(c: Emitter, count: Size, holds: Callable[[Size], Expr]) -> Expr:
    """Return the first position at which a test holds, given that it does at all later ones."""
    b = c.builder
    low, high = b.variable(0), b.variable(expr(count))
    with b.repeating(lambda: low.value < high.value):
        middle = b.now((low.value + high.value) >> 1)
        is_found = b.now(holds(integers.unknown(middle, 0, LONGEST)))
        high.value = select(is_found, middle, high.value)
        low.value = select(is_found, low.value, middle + 1)
    c.fixed_work += _SEARCH_WORK
    return low.value


def _precedes(a: Expr, b: Expr) -> Expr:
    """NaN comes last, as in sorting."""
    return (a < b) | (isnan(b) & ~isnan(a)) if a.kind == "f" else a < b


def searchsorted(c: Emitter, a: Any, v: Any, /, side: Any = "left") -> Scalar:
    """Find the place of one number."""
    if (
        not is_number(v)
        or (a := as_array(c, a)).ndim != 1
        or c.constant(side) not in ("left", "right")
    ):
        raise Refusal("calls `searchsorted` with arguments that are not compiled")
    if (dtype := np.result_type(a.dtype, np.dtype(kind_of(v)))) not in (int64, float32, float64):
        raise Refusal(f"searches for a number of {dtype}")
    (wanted,), step = scalars.cast(c, v, dtype).parts, stored(c, a).place.strides[0]

    def holds(n: Size) -> Expr:
        (found,) = scalars.cast(c, load(c, a, n * step), dtype).parts
        return ~_precedes(found, wanted) if side == "left" else _precedes(wanted, found)

    c.operations += 1
    return Scalar(int64.type, (first_where(c, a.shape[0], holds),))
