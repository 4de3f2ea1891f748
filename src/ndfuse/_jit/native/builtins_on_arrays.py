"""Python's `sum`, `min`, `max`, `any` and `all` over an array, which take its items in order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_, float64, int64
from ndfuse._ir.scalar import select
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import composed, integers, sequential
from ndfuse._jit.native.data import Array, Scalar, Selected, resolved
from ndfuse._jit.native.elementwise import as_array, ufunc
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.reductions import reduced
from ndfuse._jit.native.storing import load, stored


def _vector(c: Emitter, x: Any) -> Array:
    if (found := as_array(c, x)).ndim != 1:
        raise Refusal("takes an array of any length apart into its rows")
    return found


def _in_order(c: Emitter, x: Array, first: Scalar, step: Callable[[Scalar, Scalar], Any]) -> Scalar:
    """Combine a first value with each element from the second on."""
    variables = [c.builder.variable(part) for part in first.parts]

    def so_far() -> Scalar:
        return Scalar(first.kind, tuple(y.value for y in variables))

    for (n,) in sequential.positions(c, (x.shape[0] - 1,)):
        new = step(so_far(), load(c, x, (n + 1) * x.place.strides[0]))
        for variable, part in zip(variables, c.builder.all_now(new.parts), strict=True):
            variable.value = part
    c.spend(x.size * sequential.ELEMENT_COST)
    c.operations += tuning.WORTHWHILE_OPERATIONS
    return so_far()


def _total(c: Emitter, x: Array) -> Any:
    if x.dtype in (bool_, int64) or (x.ndim > 1 and x.dtype == float64):
        return ufunc(c, np.add, 0, reduced(c, "sum", x, 0))
    first = c.operate(operator.add, 0, load(c, stored(c, _vector(c, x))))
    return _in_order(c, x, first, partial(c.operate, operator.add))


def _sum(c: Emitter, x: Any) -> Any:
    """Of no items, the sum is Python's 0."""
    if (x := as_array(c, x)).ndim > 2:
        raise Refusal("adds up the matrices in an array of any length")
    return c.choose(integers.less(0, x.shape[0]), lambda: _total(c, x), lambda: 0)


def _extreme(beats: Any, c: Emitter, x: Any) -> Scalar:
    def better(best: Scalar, item: Scalar) -> Scalar:
        is_better = c.truth(c.operate(beats, item, best))
        return Scalar(best.kind, (select(is_better, item.parts[0], best.parts[0]),))

    if (x := stored(c, _vector(c, x))).dtype.kind == "c":
        raise Refusal("compares complex numbers")
    c.check(integers.less(0, x.shape[0]))
    return _in_order(c, x, load(c, x), better)


def _quantified(name: str, c: Emitter, x: Any) -> Any:
    return composed.everywhere(c, x if type(x) is Selected else _vector(c, x), name)


FUNCTIONS: dict[Any, Callable[[Emitter, Any], Any]] = {
    sum: _sum, min: partial(_extreme, operator.lt), max: partial(_extreme, operator.gt),
    any: partial(_quantified, "any"), all: partial(_quantified, "all"),
}  # fmt: skip


def takes(function: Any, args: list[Any]) -> bool:
    """Whether it is one of these, on an array that is too long to be taken apart."""
    if len(args) != 1 or type(function) is not type(sum) or function not in FUNCTIONS:
        return False
    if type(x := resolved(args[0])) is not Array:
        return type(x) is Selected and not x.is_ours
    count = x.shape[0] if x.ndim else 0
    return not (x.is_ours or (isinstance(count, int) and count <= tuning.UNROLLED))
