"""Splitting numbers into integer parts, exponents and bits, and recombining them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from ndfuse._basics.dtypes import complex128, float64
from ndfuse._basics.quiet import ignoring_errors
from ndfuse._core.calls import at_once, several_at_once
from ndfuse._core.convert import Operand, as_array, as_operand
from ndfuse._core.direct import quick
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import CONSTANT, RESULT, keeps
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.elementwise import arithmetic, logic
from ndfuse._ops.elementwise.powers import pow
from ndfuse._ops.elementwise.rounding import trunc
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc
from ndfuse._ops.operands import real_floats
from ndfuse._ops.sorting.parallel import by_elements

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_split, _scaled, _gaps = (partial(by_elements, x) for x in (np.frexp, np.ldexp, np.spacing))


@composite
@ignoring_errors
def modf(x: Operand, /) -> tuple[NDArray, NDArray]:
    """Return the fractional and the whole part. Both have the sign of `x`.

    >>> [part.tolist() for part in nd.modf([-1.5, 2.25])]
    [[-0.5, 0.25], [-1.0, 2.0]]
    """
    x = real_floats(x, "modf")
    whole = trunc(x)
    return arithmetic.copysign(logic.where(logic.isinf(x), False, x - whole), x), whole


@keeps(RESULT)
def _by_mantissa(g: list[NDArray], y: list[NDArray], _x: Any) -> NDArray:
    return ldexp(g[0], -y[1])


@composite
def frexp(x: Operand, /) -> tuple[NDArray, NDArray]:
    """Return the mantissa, of magnitude 0.5 to 1, and the base-2 exponent of `x`.

    >>> [part.tolist() for part in nd.frexp([12.0])]
    [[0.75], [4]]
    """
    x = real_floats(x, "frexp")
    mantissa, exponent = several_at_once("frexp", _split, x, derivative=(_by_mantissa,))
    return mantissa, exponent


@keeps(1)
def _by_scaled(g: NDArray, _y: Any, _x: Any, exponent: NDArray) -> NDArray:
    return ldexp(g, exponent)


@ufunc
@composite
def ldexp(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 * 2 ** x2`, exactly, for integers `x2`.

    >>> nd.ldexp([0.75], 4).tolist()
    [12.0]
    """
    if options:
        return qualified(ldexp, options, out, x1, x2)
    given = real_floats(x1, "ldexp"), as_array(x2, "ldexp")
    return into(out, at_once("ldexp", _scaled, *given, derivative=(_by_scaled,)), "ldexp")


@composite
def spacing(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the distance from `x` to the next float away from 0.

    >>> nd.spacing(1.0).item() == nd.finfo(nd.float64).eps
    True
    """
    if options:
        return qualified(spacing, options, out, x)
    found = at_once("spacing", _gaps, real_floats(x, "spacing"), derivative=CONSTANT)
    return into(out, found, "spacing")


@ufunc
@composite
def float_power(
    x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
) -> NDArray:
    """Return `x1 ** x2` in double precision, so that integers may have negative exponents.

    >>> nd.float_power([2, 4], -1).tolist()
    [0.5, 0.25]
    """
    if options:
        return qualified(float_power, options, out, x1, x2)
    base = as_array(x1, "float_power")
    exponent = as_operand(x2, "float_power")
    dtype = complex128 if result_type(base, exponent).kind == "c" else float64
    return pow(astype(base, dtype, copy=False), exponent, out)


@quick(np.iscomplex, 1)
def iscomplex(x: Operand, /) -> NDArray:
    """Return whether each element has an imaginary part other than 0.

    >>> nd.iscomplex([1, 1j]).tolist()
    [False, True]
    """
    return arithmetic.imag(x) != 0


@quick(np.isreal, 1)
def isreal(x: Operand, /) -> NDArray:
    """Return whether each element's imaginary part is 0.

    >>> nd.isreal([1, 1j]).tolist()
    [True, False]
    """
    return arithmetic.imag(x) == 0


@quick(np.packbits, 1)
def packbits(
    x: Operand, /, axis: int | None = None, bitorder: Literal["big", "little"] = "big"
) -> NDArray:
    """Pack each eight booleans along `axis` into one uint8. With no axis, `x` is flattened.

    >>> nd.packbits([1, 0, 1]).tolist()
    [160]
    """
    return at_once("packbits", np.packbits, as_array(x, "packbits"), axis, bitorder)


@composite
def unpackbits(
    x: Operand,
    /,
    axis: int | None = None,
    count: int | None = None,
    bitorder: Literal["big", "little"] = "big",
) -> NDArray:
    """Undo `packbits`, and keep the first `count` bits along the axis.

    >>> nd.unpackbits(nd.packbits([1, 0, 1]), count=3).tolist()
    [1, 0, 1]
    """
    return at_once("unpackbits", np.unpackbits, as_array(x, "unpackbits"), axis, count, bitorder)
