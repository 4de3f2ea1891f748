"""Powers. Each of the few small exponents that are compiled in has an operation of its own."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._basics.dtypes import Data, DType
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import CONSTANT, RESULT, Elementwise, keeps, unchanged
from ndfuse._ir.maths import complexes
from ndfuse._ir.maths.fixed_powers import COMPILED_IN, power_by
from ndfuse._ir.ufuncs import Kind, floats_only
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.arithmetic import multiply
from ndfuse._ops.elementwise.exponentials import log
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@keeps(0, 1)
def _by_base(g: NDArray, _y: Any, x: NDArray, exponent: Any) -> NDArray | None:
    if type(exponent) is not handle.Array:
        number = exponent.item() if isinstance(exponent, np.generic) else exponent
        if not number:
            return None
        return multiply(g, number) * pow(astype(x, g.dtype, copy=False), number - 1)
    power = astype(exponent, g.dtype, copy=False)
    return g * power * pow(x, where((power == 0) & (x == 0), 1, power - 1))


@keeps(RESULT, 0)
def _by_exponent(g: NDArray, y: NDArray, x: Any, _exponent: Any) -> NDArray:
    x = astype(as_array(x, "pow"), y.dtype, copy=False)
    return g * y * log(where(x == 0, 1, x))


POW = Elementwise("pow", np.power, derivative=(_by_base, _by_exponent))


@cache
def power_of(exponent: float, kind: type) -> Elementwise:
    """Return the operation for a constant exponent.

    `kind` is only a cache key. It separates 2 from 2.0, which give different dtypes for integers.
    """

    def signature(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
        return (result,) if exponent >= 0 else floats_only(kinds, result)

    @keeps(0)
    def by_base(g: NDArray, _y: Any, x: NDArray) -> NDArray:
        return g * exponent * (x if exponent == 2 else pow(x, exponent - 1))

    # Used when `exponent - 1` is not in `COMPILED_IN`.
    @keeps(RESULT, 0)
    def by_quotient(g: NDArray, y: NDArray, x: NDArray) -> NDArray:
        return g * exponent * (y / x)

    rule = by_base if exponent - 1 in COMPILED_IN else by_quotient

    def reference(x: Data) -> Any:
        return x * x if exponent == 2 and x.dtype.kind in "fc" else np.power(x, exponent)

    op = Elementwise(
        "pow",
        reference,
        power_by(exponent),
        signature,
        like=lambda x: np.power(x, abs(exponent)),
        formula=complexes.square if exponent == 2 else None,
        derivative=(unchanged if exponent == 1 else rule,) if exponent else CONSTANT,
    )
    op.is_light = exponent == 2
    return op


def by_operator(x: Any, exponent: Any) -> Any:
    """Return `pow` of NumPy arrays.

    `**` is faster, but is used only for floats because it gives booleans a different dtype.
    """
    kind = x.dtype.kind
    if kind == "c" and type(exponent) in (int, float) and exponent == 2:
        return x * x
    return x**exponent if kind == "f" else np.power(x, exponent)


@ufunc
def pow(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return `x1 ** x2`. A negative power of an integer is an error.

    >>> nd.pow([2.0, 3.0], 3).tolist()
    [8.0, 27.0]
    """
    if options:
        return qualified(pow, options, out, x1, x2)
    if (type(x2) is int or type(x2) is float) and x2 in COMPILED_IN:
        return apply(power_of(x2, type(x2)), x1, out=out)
    return apply(POW, x1, x2, out=out)
