"""Bitwise operations. A shift count that is negative or at least the width shifts out all bits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import numpy as np

from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import Elementwise
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


BITWISE_AND = Elementwise("bitwise_and", np.bitwise_and)


@ufunc
def bitwise_and(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 & x2`.

    >>> nd.bitwise_and([6, 5], 3).tolist()
    [2, 1]
    """
    if options:
        return qualified(bitwise_and, options, out, x1, x2)
    return apply(BITWISE_AND, x1, x2, out=out)


BITWISE_OR = Elementwise("bitwise_or", np.bitwise_or)


@ufunc
def bitwise_or(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 | x2`.

    >>> nd.bitwise_or([6, 5], 3).tolist()
    [7, 7]
    """
    if options:
        return qualified(bitwise_or, options, out, x1, x2)
    return apply(BITWISE_OR, x1, x2, out=out)


BITWISE_XOR = Elementwise("bitwise_xor", np.bitwise_xor)


@ufunc
def bitwise_xor(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 ^ x2`.

    >>> nd.bitwise_xor([6, 5], 3).tolist()
    [5, 6]
    """
    if options:
        return qualified(bitwise_xor, options, out, x1, x2)
    return apply(BITWISE_XOR, x1, x2, out=out)


BITWISE_INVERT = Elementwise("bitwise_invert", np.invert)


def bitwise_invert(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `~x`.

    >>> nd.bitwise_invert([0, 5]).tolist()
    [-1, -6]
    """
    if options:
        return qualified(bitwise_invert, options, out, x)
    return apply(BITWISE_INVERT, x, out=out)


BITWISE_LEFT_SHIFT = Elementwise("bitwise_left_shift", np.left_shift)


@ufunc
def bitwise_left_shift(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 << x2`.

    >>> nd.bitwise_left_shift([1, 3], 2).tolist()
    [4, 12]
    """
    if options:
        return qualified(bitwise_left_shift, options, out, x1, x2)
    return apply(BITWISE_LEFT_SHIFT, x1, x2, out=out)


BITWISE_RIGHT_SHIFT = Elementwise("bitwise_right_shift", np.right_shift)


@ufunc
def bitwise_right_shift(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 >> x2`, which keeps the sign.

    >>> nd.bitwise_right_shift([8, -8], 2).tolist()
    [2, -2]
    """
    if options:
        return qualified(bitwise_right_shift, options, out, x1, x2)
    return apply(BITWISE_RIGHT_SHIFT, x1, x2, out=out)
