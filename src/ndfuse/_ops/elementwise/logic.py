"""Comparisons, tests and choices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from ndfuse._basics.dtypes import DType, bool_
from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import Elementwise, keeps
from ndfuse._ir import scalar
from ndfuse._ir.maths import complexes
from ndfuse._ir.ufuncs import Kind
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


EQUAL = Elementwise("equal", np.equal)


@ufunc
def equal(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 == x2`.

    >>> nd.equal([1, 2, 3], 2).tolist()
    [False, True, False]
    """
    if options:
        return qualified(equal, options, out, x1, x2)
    return apply(EQUAL, x1, x2, out=out)


NOT_EQUAL = Elementwise("not_equal", np.not_equal)


@ufunc
def not_equal(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 != x2`.

    >>> nd.not_equal([1, 2, 3], 2).tolist()
    [True, False, True]
    """
    if options:
        return qualified(not_equal, options, out, x1, x2)
    return apply(NOT_EQUAL, x1, x2, out=out)


LESS = Elementwise("less", np.less)


@ufunc
def less(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 < x2`.

    >>> nd.less([1, 2, 3], 2).tolist()
    [True, False, False]
    """
    if options:
        return qualified(less, options, out, x1, x2)
    return apply(LESS, x1, x2, out=out)


LESS_EQUAL = Elementwise("less_equal", np.less_equal)


@ufunc
def less_equal(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 <= x2`.

    >>> nd.less_equal([1, 2, 3], 2).tolist()
    [True, True, False]
    """
    if options:
        return qualified(less_equal, options, out, x1, x2)
    return apply(LESS_EQUAL, x1, x2, out=out)


GREATER = Elementwise("greater", np.greater)


@ufunc
def greater(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 > x2`.

    >>> nd.greater([1, 2, 3], 2).tolist()
    [False, False, True]
    """
    if options:
        return qualified(greater, options, out, x1, x2)
    return apply(GREATER, x1, x2, out=out)


GREATER_EQUAL = Elementwise("greater_equal", np.greater_equal)


@ufunc
def greater_equal(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 >= x2`.

    >>> nd.greater_equal([1, 2, 3], 2).tolist()
    [False, True, True]
    """
    if options:
        return qualified(greater_equal, options, out, x1, x2)
    return apply(GREATER_EQUAL, x1, x2, out=out)


LOGICAL_AND = Elementwise("logical_and", np.logical_and)


@ufunc
def logical_and(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return whether both are non-zero.

    >>> nd.logical_and([True, False], True).tolist()
    [True, False]
    """
    if options:
        return qualified(logical_and, options, out, x1, x2)
    return apply(LOGICAL_AND, x1, x2, out=out)


LOGICAL_OR = Elementwise("logical_or", np.logical_or)


@ufunc
def logical_or(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether either is non-zero.

    >>> nd.logical_or([True, False], True).tolist()
    [True, True]
    """
    if options:
        return qualified(logical_or, options, out, x1, x2)
    return apply(LOGICAL_OR, x1, x2, out=out)


LOGICAL_XOR = Elementwise("logical_xor", np.logical_xor)


@ufunc
def logical_xor(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return whether exactly one is non-zero.

    >>> nd.logical_xor([True, False], True).tolist()
    [False, True]
    """
    if options:
        return qualified(logical_xor, options, out, x1, x2)
    return apply(LOGICAL_XOR, x1, x2, out=out)


LOGICAL_NOT = Elementwise("logical_not", np.logical_not)


def logical_not(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether `x` is zero.

    >>> nd.logical_not([0, 3]).tolist()
    [True, False]
    """
    if options:
        return qualified(logical_not, options, out, x)
    return apply(LOGICAL_NOT, x, out=out)


ISNAN = Elementwise("isnan", np.isnan)


def isnan(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether `x` is NaN.

    >>> nd.isnan([1.0, nd.nan]).tolist()
    [False, True]
    """
    if options:
        return qualified(isnan, options, out, x)
    return apply(ISNAN, x, out=out)


ISINF = Elementwise("isinf", np.isinf)


def isinf(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether `x` is infinite.

    >>> nd.isinf([1.0, -nd.inf]).tolist()
    [False, True]
    """
    if options:
        return qualified(isinf, options, out, x)
    return apply(ISINF, x, out=out)


ISFINITE = Elementwise("isfinite", np.isfinite)


def isfinite(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether `x` is neither infinite nor NaN.

    >>> nd.isfinite([1.0, nd.inf]).tolist()
    [True, False]
    """
    if options:
        return qualified(isfinite, options, out, x)
    return apply(ISFINITE, x, out=out)


SIGNBIT = Elementwise("signbit", np.signbit)


def signbit(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return whether the sign bit is set, as it is in -0.0.

    >>> nd.signbit([1.0, -0.0]).tolist()
    [False, True]
    """
    if options:
        return qualified(signbit, options, out, x)
    return apply(SIGNBIT, x, out=out)


def _choice(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...]:
    return bool_, result, result


WHERE = Elementwise(
    "where",
    np.where,
    scalar.select,
    _choice,
    formula=complexes.where,
    derivative=(
        None,
        keeps(0)(lambda g, _y, is_first, *_: where(is_first, g, 0)),
        keeps(0)(lambda g, _y, is_first, *_: where(is_first, 0, g)),
    ),
)


@overload
def where(condition: Operand, /) -> tuple[NDArray, ...]: ...
@overload
def where(condition: Operand, x1: Operand, x2: Operand, /) -> NDArray: ...
def where(
    condition: Operand, x1: Operand | None = None, x2: Operand | None = None, /
) -> NDArray | tuple[NDArray, ...]:
    """Return `x1` where `condition` is non-zero, and `x2` elsewhere. Without them, it is `nonzero`.

    >>> nd.where([True, False], [1, 2], -1).tolist()
    [1, -1]
    """
    if x1 is not None and x2 is not None:
        return apply(WHERE, condition, x1, x2)
    if x1 is not x2:
        raise ValueError("where: needs both choices or neither, got one")
    # Imported here to avoid a cycle: that module depends on this one.
    from ndfuse._ops.searching.nonzeros import nonzero

    return nonzero(condition)
