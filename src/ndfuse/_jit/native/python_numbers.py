"""Arithmetic on Python's numbers. Where Python would raise or outgrow 64 bits, the region ends."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import float64, int64
from ndfuse._ir import scalar
from ndfuse._ir.maths.division import quotient_and_remainder
from ndfuse._ir.scalar import Expr, constant, convert, library, overflows, select
from ndfuse._jit.evaluation.values import Refusal, name_of
from ndfuse._jit.native import exactness, integers
from ndfuse._jit.native.data import Scalar, as_scalar, boolean, expressions, integer, kind_of
from ndfuse._jit.native.integers import HIGHEST, LOWEST, Condition, Size, at_most, expr, high, low
from ndfuse._jit.native.rules import LARGEST_EXPONENT, converter, integer_power, results

if TYPE_CHECKING:
    from ndfuse._jit.native.emitter import Emitter

COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE = (operator.and_, operator.or_, operator.xor)
_EXACT_FLOATS = 1 << 53
_LONGEST_POWER = 64


def compared(op: Any, a: Expr, b: Expr) -> Expr:
    return a.eq(b) if op is operator.eq else a.ne(b) if op is operator.ne else op(a, b)


def is_finite(*parts: Expr) -> Condition:
    return integers.every(*(abs(x) < math.inf for x in parts))


def check_range(c: Emitter, size: Size, least: int, most: int) -> Size:
    c.check(at_most(max(least, LOWEST), size))
    c.check(at_most(size, min(most, HIGHEST)))
    return integers.within(size, least, most)


def as_size(c: Emitter, value: Any) -> Size:
    """Return an integer or a boolean, Python's or NumPy's, as a polynomial."""
    if not issubclass(kind_of(value), int | np.integer | np.bool_):
        raise Refusal(f"needs an integer, and has a `{kind_of(value).__name__}`")
    if type(value) is not Scalar:
        return as_scalar(int(value)).parts[0]  # type: ignore[no-any-return]
    if value.kind is int:
        return value.parts[0]  # type: ignore[no-any-return]
    (part,) = value.parts
    if part.dtype == np.uint64:
        c.check(convert(part, int64) >= 0)
    if value.index is None:
        limits = (
            (0, 1) if part.kind == "b" else (np.iinfo(part.dtype).min, np.iinfo(part.dtype).max)
        )
        bounds = limits[0], min(limits[1], HIGHEST)
        value.index = integers.unknown(convert(part, int64), *bounds, value.born)
    return value.index


def as_count(c: Emitter, value: Any) -> Size:
    """Return a length or a shift. For those, NumPy often takes no boolean, and never a float."""
    if kind_of(value) in (bool, np.bool_):
        raise Refusal("needs an integer, and has a `bool`")
    return as_size(c, value)


def from_library(c: Emitter, name: str, *args: Expr) -> Expr:
    """Call the C maths library, and count that as work."""
    c.fixed_work += tuning.REMAINDER_WORK if name == "fmod" else tuning.LIBRARY_WORK
    if name == "pow" and c.lessons.is_exact:
        args = tuple(exactness.hidden(c, x) for x in args)
    return library(name, *args)


def checked(c: Emitter, name: str, a: Size, b: Size) -> Size:
    """Return the "add", "sub" or "mul" of two integers."""
    result: Size = getattr(operator, name)(a, b)
    if integers.fits(result):
        return result
    if isinstance(result, int):
        raise Refusal("makes an integer of over 64 bits")
    c.check(~overflows(name, expr(a), expr(b)))
    bounds = max(low(result), LOWEST), min(high(result), HIGHEST)
    return integers.derived(name, getattr(operator, name), *bounds, a, b)


def _floored(part: int, a: Expr, b: Expr) -> Expr:
    quotient = a / b
    left = a - quotient * b
    is_over = left.ne(0) & ((left ^ b) < 0)
    return select(is_over, left + b, left) if part else quotient - convert(is_over, int64)


def _divided(c: Emitter, part: int, a: Size, b: Size) -> Size:
    """Return the quotient, or if `part` is 1, the remainder."""
    c.check(integers.negation(integers.equal(b, 0)))
    c.check(integers.negation(integers.every(integers.equal(a, LOWEST), integers.equal(b, -1))))
    largest = max(high(a), -low(a))
    bounds = (min(low(b) + 1, 0), max(high(b) - 1, 0)) if part else (-largest, largest)
    if not part and low(b) >= 0:
        bounds = min(low(a) // max(low(b), 1), 0), max(high(a) // max(low(b), 1), 0)

    def compute(x: Expr, y: Expr) -> Expr:
        if isinstance(b, int) and b > 0 and b.bit_count() == 1:
            return x & (b - 1) if part else x >> b.bit_length() - 1
        if low(a) >= 0 and low(b) >= 0:
            return x - x / y * y if part else x / y
        return _floored(part, x, y)

    bounds = max(bounds[0], LOWEST), min(bounds[1], HIGHEST)
    found = integers.derived(("divide", part, low(a) >= 0, low(b) >= 0), compute, *bounds, a, b)
    if part and low(b) >= 0:
        found.newest.ceiling = b - 1
    return found


def _shifted(c: Emitter, op: Any, a: Size, b: Size) -> Size:
    c.check(at_most(0, b))
    if op is operator.rshift:
        bounds = min(low(a), 0), max(high(a), 0)
        return integers.derived(">>", lambda x, n: x >> scalar.least(n, 63), *bounds, a, b)
    b = check_range(c, b, 0, 62)
    if isinstance(b, int):
        return checked(c, "mul", a, 1 << b)
    factor = integers.derived("<<", lambda n: constant(1, int64) << n, 1, 1 << max(high(b), 0), b)
    return checked(c, "mul", a, factor)


def _bitwise(op: Any, a: Size, b: Size) -> Size:
    bounds = LOWEST, HIGHEST
    if op is operator.and_ and max(low(a), low(b)) >= 0:
        bounds = 0, min(high(x) for x in (a, b) if low(x) >= 0)
    elif min(low(a), low(b)) >= 0:
        bounds = 0, (1 << max(high(a), high(b)).bit_length()) - 1
    return integers.derived(op, op, *bounds, a, b)


def _by_squaring(multiply: Callable[[Any, Any], Any], result: Any, base: Any, count: int) -> Any:
    while count:
        result = multiply(result, base) if count & 1 else result
        count >>= 1
        base = multiply(base, base) if count else base
    return result


def _integer_power(c: Emitter, a: Size, b: Size) -> Any:
    if isinstance(b, int) and b < 0:
        return _on_floats(c, operator.pow, integer(a), b)
    if isinstance(b, int) and b <= _LONGEST_POWER:
        return integer(_by_squaring(lambda x, y: checked(c, "mul", x, y), 1, a, b))
    if a == 2:
        return integer(_shifted(c, operator.lshift, 1, b))
    if a == -1:
        c.check(at_most(0, b))
        return integer(1 - 2 * _bitwise(operator.and_, b, 1))
    # A float tells whether the power fits. If it does, the squares that wrap round go unused.
    b = check_range(c, b, 0, LARGEST_EXPONENT)
    estimate = from_library(c, "pow", *(convert(expr(x), float64) for x in (a, b)))
    c.check(abs(estimate) < 2.0**62)
    result = integer_power(expr(a), expr(b))
    return integer(integers.unknown(result, 0 if low(a) >= 0 else -(1 << 62), 1 << 62))


def _compare_integers(op: Any, a: Size, b: Size) -> Condition:
    if op in (operator.eq, operator.ne):
        return (
            integers.equal(a, b) if op is operator.eq else integers.negation(integers.equal(a, b))
        )
    if op in (operator.gt, operator.ge):
        a, b = b, a
    return integers.less(a, b) if op in (operator.lt, operator.gt) else at_most(a, b)


def _on_integers(c: Emitter, op: Any, a: Size, b: Size = 0) -> Any:
    if op in COMPARISONS:
        return boolean(_compare_integers(op, a, b))
    if op in (operator.add, operator.sub, operator.mul):
        return integer(checked(c, op.__name__, a, b))
    if op in (operator.floordiv, operator.mod):
        return integer(_divided(c, op is operator.mod, a, b))
    if op in (operator.lshift, operator.rshift):
        return integer(_shifted(c, op, a, b))
    if op in _BITWISE:
        return integer(_bitwise(op, a, b))
    if op is operator.truediv:
        exact = (integer(check_range(c, x, -_EXACT_FLOATS, _EXACT_FLOATS)) for x in (a, b))
        return _on_floats(c, op, *exact)
    if op is operator.pow:
        return _integer_power(c, a, b)
    if op is operator.neg or op is abs:
        opposite = checked(c, "sub", 0, a)
        return integer(
            integers.within(integers.larger(a, opposite), 0, HIGHEST) if op is abs else opposite
        )
    return integer(a if op is operator.pos else -1 - a)


def as_float(value: Any) -> Expr:
    if type(value) is int and abs(value) < 1 << 1023:
        return constant(float(value), float64)
    return results(converter(np.dtype(kind_of(value)), float64)(*expressions(value)))[0]


def _on_floats(c: Emitter, op: Any, *args: Any) -> Any:
    a, *others = map(as_float, args)
    if not others:
        return Scalar(float, (a if op is operator.pos else op(a),))
    b = others[0]
    if op in COMPARISONS:
        for x in args:
            if kind_of(x) is int:
                check_range(c, as_size(c, x), -_EXACT_FLOATS, _EXACT_FLOATS)
        return Scalar(bool, (compared(op, a, b),))
    if op in (operator.truediv, operator.floordiv, operator.mod):
        c.check(b.ne(0) if type(args[1]) is Scalar else bool(args[1]))
    if op in (operator.floordiv, operator.mod):
        c.fixed_work += tuning.REMAINDER_WORK
        return Scalar(float, (quotient_and_remainder(a, b)[op is operator.mod],))
    if op is operator.pow:
        result = a * a if args[1] == 2 and not c.lessons.is_exact else from_library(c, "pow", a, b)
        c.check(is_finite(result))
        return Scalar(float, (result,))
    return Scalar(float, (op(a, b),))


def plain_product(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    """Multiply complex numbers as scalars do, with no fused multiply-add."""
    return a * c - b * d, a * d + b * c


def _complex_quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, Expr]:
    is_flat = abs(c) >= abs(d)
    large, small = select(is_flat, c, d), select(is_flat, d, c)
    ratio = small / large
    scale = large + small * ratio
    real, imag = (
        select(is_flat, a + b * ratio, a * ratio + b),
        select(is_flat, b - a * ratio, b * ratio - a),
    )
    return real / scale, imag / scale


def as_complex(value: Any) -> tuple[Expr, ...]:
    if np.dtype(kind_of(value)).kind == "c":
        return tuple(convert(x, float64) for x in expressions(value))
    return as_float(value), constant(0, float64)


def _on_complex(c: Emitter, op: Any, *args: Any) -> Any:
    z, w = as_complex(args[0]), as_complex(args[-1])
    if op in (operator.eq, operator.ne):
        is_equal = z[0].eq(w[0]) & z[1].eq(w[1])
        return Scalar(bool, (is_equal if op is operator.eq else ~is_equal,))
    if op in (operator.add, operator.sub, operator.neg):
        return Scalar(complex, tuple(map(op, *(z, w)[: len(args)])))
    parts: tuple[Expr, ...] = z
    if op is abs:
        parts = (from_library(c, "hypot", *z),)
    elif op in (operator.mul, operator.truediv):
        parts = (plain_product if op is operator.mul else _complex_quotient)(*z, *w)
    elif op is operator.pow and type(args[1]) is int and 0 <= args[1] <= _LONGEST_POWER:
        parts = _by_squaring(lambda x, y: plain_product(*x, *y), as_complex(1), z, args[1])
    elif op is not operator.pos:
        raise Refusal(f"applies {name_of(op)} to a complex number")
    # Python's versions differ in what they make of infinities, and some operations raise.
    c.check(is_finite(*parts))
    return Scalar(float if op is abs else complex, parts)


def operate(c: Emitter, op: Any, *args: Any) -> Any:
    """Apply an operator that Python defines for numbers of these types."""
    kinds = [np.dtype(kind_of(x)).kind for x in args]
    if "c" in kinds:
        return _on_complex(c, op, *args)
    if "f" in kinds:
        return _on_floats(c, op, *args)
    if op in _BITWISE and kinds == ["b", "b"]:
        return Scalar(bool, (op(*(expressions(x)[0] for x in args)),))
    return _on_integers(c, op, *(as_size(c, x) for x in args))


def whole_number(c: Emitter, x: Expr, rounding: Callable[[Expr], Expr] = scalar.trunc) -> Any:
    c.check(abs(x) < 2.0**63)
    return integer(integers.unknown(convert(x if rounding is scalar.trunc else rounding(x), int64)))
