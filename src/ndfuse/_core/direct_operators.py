"""Operators and conversions to numbers, with fast paths for small arrays as in `direct.py`.

A Python call costs as much as NumPy takes to multiply two numbers, so the fast paths make none.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.quiet import error_state, runners
from ndfuse._core import handle
from ndfuse._core.convert import SCALARS
from ndfuse._core.direct import REALS, REFUSALS, go_native, next_call, with_native
from ndfuse._core.dispatch import apply, on_data, record_plain, update
from ndfuse._core.handle import LOOSE, announce, births, direct, new
from ndfuse._core.irregular import is_brief
from ndfuse._core.storage import lend
from ndfuse._graph.operations import Elementwise

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

F = TypeVar("F", bound=Callable[..., Any])
Operator: TypeAlias = Callable[["NDArray", Any], "NDArray"]

_CONVERTIBLE = REALS | {np.bool_}

_COMPARISONS = (lt, le, gt, ge, eq, ne)

# Looking up a global is faster than looking up an attribute of `np`.
_ARRAY, _DOUBLE = np.ndarray, np.float64


def _longer_chain(op: Elementwise, x: NDArray, other: Any) -> int:
    """Return the `_chain` of a medium-sized result that the policy would run now, and else 0."""
    data, chain = x._data, x._chain
    if type(other) is handle.Array:
        if other._data.shape != data.shape or not other._storage.is_plain:
            return 0
        chain += other._chain
    chain += data.nbytes
    is_short = op.is_light and chain <= tuning.CHAIN_BYTES and data.size < settings.record_from
    return chain if is_short and settings.direct_below and x._storage.is_plain else 0


def forward(op: Elementwise | None, quick: Callable[..., Any], general: Operator) -> Operator:
    """Return a binary operator. `op` is the primitive that it stands for, if there is one."""

    # Comparing with a float64 cannot raise a floating-point error.
    is_comparison = quick in _COMPARISONS

    def operator(x: NDArray, other: Any, /) -> NDArray:
        a, chain = x._data, 0
        if type(other) is handle.Array:
            b = other._data
            if a is None or b is None:
                return record_plain(op, x, other) if op else general(x, other)
            if type(a) is type(b) is _DOUBLE:
                is_quick = settings.direct_below > 0
            else:
                size, limit = a.size, settings.direct_below
                is_quick = size * b.size < limit or (size < limit and a.shape == b.shape)
                is_quick = is_quick and x._storage.is_plain and other._storage.is_plain
        elif type(other) not in SCALARS:
            return general(x, other)
        elif a is None:
            return record_plain(op, x, other) if op else general(x, other)
        else:
            b = other
            if type(a) is _DOUBLE:
                is_quick = settings.direct_below > 0
            else:
                is_quick = a.size < settings.direct_below and x._storage.is_plain
        if not is_quick:
            if op is None:
                return general(x, other)
            if not (chain := _longer_chain(op, x, other)):
                return on_data(op, (x, other))
        try:
            if is_comparison and type(a) is _DOUBLE:
                found = quick(a, b)
            else:
                found = runners[error_state()](quick, a, b)
        except REFUSALS:
            reraise_if_users()
            return general(x, other)
        result = new(handle.Array)
        result._chain = chain
        result._data = found
        result._storage = LOOSE
        result._window = None
        if births:
            announce(result)
        if next_call() == tuning.NATIVE_FROM_CALLS:
            go_native()
        return result

    return with_native(operator, "forward", quick) if op else operator


def reflected(op: Elementwise, general: Operator) -> Operator:
    """Return the operator for `other op x`."""
    quick = op.operator

    def operator(x: NDArray, other: Any, /) -> NDArray:
        b = x._data
        if type(other) in REALS:
            if b is None:
                return record_plain(op, other, x)
            is_quick = b.size < settings.direct_below and x._storage.is_plain
            if is_quick or (chain := _longer_chain(op, x, other)):
                try:
                    result = direct(runners[error_state()](quick, other, b))
                except REFUSALS:
                    reraise_if_users()
                    return general(x, other)
                if not is_quick:
                    result._chain = chain
                return result
        return general(x, other)

    return with_native(operator, "reflected", quick)


def unary(op: Elementwise) -> Callable[[NDArray], NDArray]:
    quick = op.operator

    def operator(x: NDArray, /) -> NDArray:
        a = x._data
        # Changing the sign of a float64 cannot raise a floating-point error.
        if type(a) is _DOUBLE and settings.direct_below:
            return direct(quick(a))
        if a is not None and a.size < settings.direct_below and x._storage.is_plain:
            try:
                return direct(runners[error_state()](quick, a))
            except REFUSALS:
                reraise_if_users()
        return apply(op, x)

    return with_native(operator, "unary", quick)


def in_place(op: Elementwise, plain: Operator, general: Operator) -> Operator:
    """Return the operator for `x op= other`. On a scalar it falls back to `plain`, as in NumPy.

    An update would end a chain of operations anyway, so it runs on NumPy at medium sizes too.
    """
    ufunc = op.reference

    def operator(x: NDArray, other: Any, /) -> NDArray:
        a, kind = x._data, type(other)
        if type(a) is not _ARRAY:
            if a is not None and (kind is handle.Array or kind in SCALARS):
                return plain(x, other)
            layout = x._storage.layout if a is None and x._window is None else None
            return update(op, x, (x, other)) if layout and layout.shape else general(x, other)
        storage = x._storage
        if kind is handle.Array:
            b = other._data if other._storage.is_plain else None
        else:
            b = other if kind in SCALARS else None
        is_quick = b is not None and settings.direct_below > 0 and storage.is_plain
        if a.size >= tuning.DEFER_FROM:
            is_quick = is_quick and op.is_light and is_brief(a)
        if is_quick and (a.ndim or not hasattr(x, "_is_number")):
            try:
                run = runners[error_state()]
                _loan = None if x._storage.value is None else lend(x._storage)
                run(ufunc, a, b, a)
                return x
            except REFUSALS:
                reraise_if_users()
        # Drop these references to the array's memory: they would stop the update being deferred.
        a = b = None
        return general(x, other)

    return with_native(operator, "in place", op.operator, ufunc)


def converting(convert: Callable[[Any], Any], general: F) -> F:
    """Return the method that turns a number into Python's, as `float` or `bool` does."""

    def method(x: NDArray, /) -> Any:
        data = x._data
        if type(data) in _CONVERTIBLE and not settings.is_watched:
            try:
                return convert(data)
            except TypeError:
                pass
        return general(x)

    return cast(F, with_native(method, "converting", convert))
