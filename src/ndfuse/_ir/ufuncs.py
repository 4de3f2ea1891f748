"""How one real element of each of NumPy's ufuncs is computed. `maths/complexes.py` has the rest.

The operations' records and the compiler of regions both read these tables, so a region on NumPy's
arrays computes what a kernel on ours does, and loads no operation.
"""

import math
import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ndfuse._basics.dtypes import DType, bool_, kind_of
from ndfuse._ir import maths, reducers, scalar
from ndfuse._ir.maths import division
from ndfuse._ir.scalar import Expr, Lowering, bits, constant, convert, select

# A dtype, or the type of a Python number, which adapts to the other operands.
Kind: TypeAlias = DType | type

# From the kinds of the arguments and the result's dtype, this gives the dtypes to cast them to, or
# None where there is no lowering.
Signature: TypeAlias = Callable[[tuple[Kind, ...], DType], tuple[DType, ...] | None]


def _sign(x: Expr) -> Expr:
    sign = convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    return select(scalar.isnan(x), x, sign) if x.kind == "f" else sign


def _isinf(x: Expr) -> Expr:
    return abs(x).eq(np.inf) if x.kind == "f" else constant(False, bool_)


def _isfinite(x: Expr) -> Expr:
    return abs(x) < np.inf if x.kind == "f" else constant(True, bool_)


def _last_bit(x: Expr) -> int:
    return 8 * x.dtype.itemsize - 1


def _fits(count: Expr) -> Expr:
    return (count & ~_last_bit(count)).eq(0)


def _left(x: Expr, count: Expr) -> Expr:
    return select(_fits(count), x << (count & _last_bit(x)), 0)


def _right(x: Expr, count: Expr) -> Expr:
    emptied = x >> _last_bit(x) if x.kind == "i" else 0
    return select(_fits(count), x >> (count & _last_bit(x)), emptied)


def _on_floats(rounding: Lowering) -> Lowering:
    return lambda x: rounding(x) if x.kind == "f" else x


def _step(x: Expr, at_zero: Expr) -> Expr:
    return select(x.eq(0), at_zero, select(x.eq(x), convert(x > 0, x.dtype), x))


def _larger(a: Expr, b: Expr) -> Expr:
    return select((a > b) | scalar.isnan(b) if a.kind == "f" else a > b, a, b)


def _smaller(a: Expr, b: Expr) -> Expr:
    return select((a < b) | scalar.isnan(b) if a.kind == "f" else a < b, a, b)


def _degrees(x: Expr) -> Expr:
    return x * (180 / math.pi)


def _radians(x: Expr) -> Expr:
    return x * (math.pi / 180)


LOWERINGS: dict[np.ufunc, Lowering] = {
    np.absolute: operator.abs,
    np.acos: maths.acos,
    np.acosh: maths.acosh,
    np.add: reducers.add,
    np.asin: maths.asin,
    np.asinh: maths.asinh,
    np.atan: maths.atan,
    np.atan2: maths.atan2,
    np.atanh: maths.atanh,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.cbrt: maths.cbrt,
    np.ceil: _on_floats(scalar.ceil),
    np.conjugate: lambda x: x,
    np.copysign: scalar.copysign,
    np.cos: maths.cos,
    np.cosh: maths.cosh,
    np.deg2rad: _radians,
    np.degrees: _degrees,
    np.divide: operator.truediv,
    np.equal: Expr.eq,
    np.exp: maths.exp,
    np.exp2: maths.exp2,
    np.expm1: maths.expm1,
    np.fabs: operator.abs,
    np.floor: _on_floats(scalar.floor),
    np.floor_divide: lambda a, b: division.quotient_and_remainder(a, b)[0],
    np.fmax: _larger,
    np.fmin: _smaller,
    np.fmod: division.truncated_remainder,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.heaviside: _step,
    np.hypot: maths.hypot,
    np.invert: operator.invert,
    np.isfinite: _isfinite,
    np.isinf: _isinf,
    np.isnan: scalar.isnan,
    np.left_shift: _left,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.log: maths.log,
    np.log10: maths.log10,
    np.log1p: maths.log1p,
    np.log2: maths.log2,
    np.logaddexp: maths.logaddexp,
    np.logical_and: operator.and_,
    np.logical_not: operator.invert,
    np.logical_or: operator.or_,
    np.logical_xor: operator.xor,
    np.maximum: reducers.maximum,
    np.minimum: reducers.minimum,
    np.multiply: reducers.multiply,
    np.negative: operator.neg,
    np.nextafter: maths.nextafter,
    np.not_equal: Expr.ne,
    np.positive: lambda x: x,
    np.power: maths.pow,
    np.rad2deg: _degrees,
    np.radians: _radians,
    np.reciprocal: lambda x: 1 / x,
    np.remainder: lambda a, b: division.quotient_and_remainder(a, b)[1],
    np.right_shift: _right,
    np.rint: scalar.rint,
    np.sign: _sign,
    np.signbit: lambda x: bits(x) < 0,
    np.sin: maths.sin,
    np.sinh: maths.sinh,
    np.sqrt: scalar.sqrt,
    np.square: lambda x: reducers.multiply(x, x),
    np.subtract: operator.sub,
    np.tan: maths.tan,
    np.tanh: maths.tanh,
    np.trunc: _on_floats(scalar.trunc),
}


def as_result(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...]:
    """The signature of an operation that casts every argument to the dtype of its result."""
    return (result,) * len(kinds)


def floats_only(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
    """An integer power runs at once: it must raise an error if any exponent is negative."""
    return (result,) * len(kinds) if kind_of(result) == "f" else None


def _unless_integer(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
    return None if result.kind in "iu" else (result,)


def _unless_half(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
    return None if result.itemsize == 2 else (result, result)


_SIGNATURES: dict[np.ufunc, Signature] = {
    np.logical_and: as_result,
    np.logical_not: as_result,
    np.logical_or: as_result,
    np.logical_xor: as_result,
    np.nextafter: _unless_half,
    np.power: floats_only,
    np.reciprocal: _unless_integer,
}


def signature_of(ufunc: np.ufunc) -> Signature:
    """With a few exceptions it is the loop that NumPy would choose, unless that mixes dtypes."""

    def of_loop(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...] | None:
        dtypes = ufunc.resolve_dtypes((*kinds, None))[:-1]
        return dtypes if len(set(dtypes)) == 1 else None

    return _SIGNATURES.get(ufunc, of_loop)
