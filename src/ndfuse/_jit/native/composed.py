"""NumPy's functions that are a few steps of others, and so fuse or give views as those do."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import bool_, float64
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import creation, indexing, integers, sequential, shaping
from ndfuse._jit.native.data import Array, Selected, integer, is_number, kind_of
from ndfuse._jit.native.elementwise import as_array, as_data, astype, promotion_kind, ufunc, where
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.reductions import axes_of, reduced
from ndfuse._jit.native.storing import copied, stored

# Up to here, a power of ten is an exact float.
_MOST_DECIMALS = 22


def isclose(c: Emitter, a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = c.each(partial(as_data, c), (a, b))
    b = c.call(float, [b], {}) if kind_of(b) is int else b
    if not (type(rtol) is type(atol) is float and max(abs(rtol), abs(atol)) < np.inf):
        if not (is_number(rtol) and is_number(atol)):
            raise Refusal("compares with tolerances that are arrays")
        c.check(c.truth(ufunc(c, np.isfinite, ufunc(c, np.add, rtol, atol))))
    if not all(np.dtype(promotion_kind(x)).kind == "f" for x in (a, b)):
        raise Refusal("tests whether numbers other than floats are close")
    gap = c.call(abs, [c.operate(operator.sub, a, b)], {})
    allowed = c.operate(operator.add, atol, c.operate(operator.mul, rtol, c.call(abs, [b], {})))
    is_near = ufunc(
        c, np.bitwise_and, ufunc(c, np.less_equal, gap, allowed), ufunc(c, np.isfinite, b)
    )
    return ufunc(c, np.bitwise_or, is_near, ufunc(c, np.equal, a, b))


def everywhere(c: Emitter, test: Any, name: str = "all") -> Any:
    """Return a Python `bool`."""
    return c.as_bool(c.truth(test if is_number(test) else reduced(c, name, test)))


def allclose(c: Emitter, a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return everywhere(c, isclose(c, a, b, rtol, atol))


def array_equal(c: Emitter, a: Any, b: Any, /) -> Any:
    a, b = c.each(partial(as_array, c), (a, b))
    is_alike = a.ndim == b.ndim and integers.every(*map(integers.equal, a.shape, b.shape))
    return c.choose(is_alike, lambda: everywhere(c, ufunc(c, np.equal, a, b)), lambda: False)


def squeeze(c: Emitter, x: Any, /, axis: Any = None) -> Any:
    x = shaping.as_view(c, x)
    if type(axis) is list:
        raise Refusal("takes a list for its axes")
    gone = [n for n in axes_of(c, axis, x.ndim) if axis is not None or x.shape[n] == 1]
    for n, extent in enumerate(x.shape):
        if axis is None or n in gone:
            c.check(
                integers.equal(extent, 1)
                if n in gone
                else integers.negation(integers.equal(extent, 1))
            )
    keys = (*(0 if n in gone else slice(None) for n in range(x.ndim)), ...)
    return indexing.get(c, x, keys) if gone else x


def _at_least(rank: int, c: Emitter, x: Any, /) -> Any:
    if (x := as_array(c, x)).ndim >= rank:
        return x
    return indexing.get(c, x, (*[None] * (rank - x.ndim), ...))


def moveaxis(c: Emitter, x: Any, source: Any, destination: Any, /) -> Array:
    rank = (x := shaping.as_view(c, x)).ndim
    first, last = (shaping.one_axis(c, axis, rank) for axis in (source, destination))
    picks = [n for n in range(rank) if n != first]
    return shaping.transpose(c, x, [*picks[:last], first, *picks[last:]])


def _flat(c: Emitter, x: Any) -> Any:
    """Return an array's elements in one axis, perhaps as a copy."""
    return _at_least(1, c, x) if (x := as_array(c, x)).ndim < 2 else shaping.flatten(c, x)


def take(c: Emitter, x: Any, indices: Any, /, axis: Any = None) -> Any:
    c.frame.stack.append(x := _flat(c, x) if axis is None else as_array(c, x))
    indices = as_data(c, indices)
    if shaping.axis_or_first(c, axis, x.ndim) or np.dtype(promotion_kind(indices)).kind != "i":
        raise Refusal("takes along a later axis, or by something other than integers")
    found = indexing.get(c, x, indices)
    return copied(found, shaping.c_order(found.ndim)) if type(found) is Array else found


def append(c: Emitter, x: Any, values: Any, /, axis: Any = None) -> Array:
    if axis is not None:
        return shaping.concatenate(c, (x, values), axis)
    return shaping.joined(c, c.each(partial(_flat, c), (x, values)), 0)


def diag(c: Emitter, x: Any, /) -> Any:
    if (x := as_array(c, x)).ndim != 1:
        return shaping.diagonal(c, x)
    return where(c, creation.eye(c, integer(x.shape[0]), dtype=bool), x, x.dtype.type(0))


def fill_diagonal(c: Emitter, x: Any, value: Any, /) -> None:
    if type(x) is not Array or not is_number(value):
        raise Refusal("fills a diagonal with something other than a number")
    (line := shaping.diagonal(c, x)).access = x.access
    indexing.assign(c, line, value)


def _mask_for(c: Emitter, mask: Any, x: Any) -> Array:
    if type(mask) is not Array or mask.dtype != bool_ or not 0 < mask.ndim == as_array(c, x).ndim:
        raise Refusal("selects by something other than a mask of the array's own shape")
    return mask


def extract(c: Emitter, mask: Any, x: Any, /) -> Any:
    return indexing.get(c, x := as_array(c, x), _mask_for(c, mask, x))


def place(c: Emitter, x: Any, mask: Any, values: Any, /) -> None:
    """Values that would have to be repeated, or that are too many, are left to NumPy."""
    is_alike = (
        type(x) is Array and np.dtype(promotion_kind(values := as_data(c, values))) == x.dtype
    )
    if not is_alike or getattr(values, "ndim", 1) != 1:
        raise Refusal("places values of another dtype, or that are not a vector")
    indexing.put(c, x, _mask_for(c, mask, x), values)


def flatnonzero(c: Emitter, x: Any, /) -> Array:
    c.frame.stack.append(mask := astype(c, as_array(c, x), bool_))
    return sequential.nonzero(c, stored(c, _flat(c, mask)))[0]


def ptp(c: Emitter, x: Any, /, axis: Any = None) -> Any:
    c.frame.stack.append(x := as_data(c, x))
    return ufunc(c, np.subtract, *c.each(lambda name: reduced(c, name, x, axis), ("max", "min")))


def rounded(c: Emitter, x: Any, /, decimals: Any = 0) -> Any:
    dtype, decimals = np.dtype(promotion_kind(x := as_data(c, x))), c.constant(decimals)
    is_compiled = type(decimals) is int and 0 <= decimals <= _MOST_DECIMALS * (dtype == float64)
    if dtype.kind != "f" or not is_compiled:
        raise Refusal("rounds with arguments that are not compiled")
    if not decimals:
        return ufunc(c, np.rint, x)
    scale = float(10**decimals)
    return ufunc(c, np.divide, ufunc(c, np.rint, ufunc(c, np.multiply, x, scale)), scale)


def _is_scalar(c: Emitter, x: Any, /) -> bool:
    if getattr(x, "is_ours", False) or not (is_number(x) or type(x) in (Array, Selected)):
        raise Refusal("calls `isscalar` on something other than NumPy's arrays and numbers")
    return is_number(x)


METHODS: dict[str, Any] = {"squeeze": squeeze, "take": take, "round": rounded}

FUNCTIONS: dict[Any, Any] = {
    **{getattr(np, name): handler for name, handler in METHODS.items()},
    **{
        getattr(np, x.__name__): x
        for x in (isclose, allclose, array_equal, moveaxis, append, diag, flatnonzero, ptp)
    },
    np.extract: extract, np.place: place, np.around: rounded,
    np.isscalar: _is_scalar, np.fill_diagonal: fill_diagonal,
    np.atleast_1d: partial(_at_least, 1), np.atleast_2d: partial(_at_least, 2),
}  # fmt: skip
