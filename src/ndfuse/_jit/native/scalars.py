"""Operations on single numbers: NumPy's scalars, conversions, and the `math` module."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, float32, float64
from ndfuse._ir import scalar
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.values import NUMBERS, Refusal, name_of
from ndfuse._jit.native import exactness, inner_loops, integers, python_numbers
from ndfuse._jit.native.data import (
    PYTHON_NUMBERS,
    Scalar,
    as_scalar,
    expressions,
    integer,
    is_number,
    kind_of,
)
from ndfuse._jit.native.integers import Condition
from ndfuse._jit.native.python_numbers import (
    as_complex,
    as_float,
    as_size,
    check_range,
    from_library,
    is_finite,
    plain_product,
    whole_number,
)
from ndfuse._jit.native.rules import (
    LARGEST_EXPONENT,
    Kind,
    Rule,
    converter,
    integer_power,
    loop_dtypes,
    power_rule,
    results,
    rule,
)

if TYPE_CHECKING:
    from ndfuse._jit.native.emitter import Emitter

UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.pow: np.power, operator.lshift: np.left_shift, operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute,
}  # fmt: skip

# For one number, calling the C library is as quick as the vector formula, and far less code.
_C_NAMES = [
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "atan2",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "pow",
    "cbrt",
    "hypot",
    "fmod",
    "erf",
    "erfc",
]
_C_UFUNCS = {getattr(np, name): name for name in _C_NAMES if hasattr(np, name)}
_INSTRUCTIONS_PER_WORK = 4
_LARGEST_FACTORIAL = 20


def promotion_kind(value: Any) -> Kind:
    kind = kind_of(value)
    return kind if kind in (int, float, complex) else np.dtype(kind)


def cast(c: Emitter, value: Any, dtype: DType) -> Scalar:
    """Convert as an operand of a ufunc is. A Python integer has to be in range."""
    kind = kind_of(value)
    if kind is int and dtype.kind in "iu":
        if type(value) is int and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            return as_scalar(dtype.type(value))
        check_range(c, as_size(c, value), np.iinfo(dtype).min, np.iinfo(dtype).max)
    if kind is int and dtype.kind in "fc":
        value = Scalar(float, (as_float(value),))
    if np.dtype(kind_of(value)) == dtype:
        return Scalar(dtype.type, expressions(value))
    function = converter(np.dtype(kind_of(value)), dtype)
    return Scalar(dtype.type, results(function(*expressions(value))))


def converted(c: Emitter, value: Any, dtype: DType) -> Scalar:
    """Convert as an element that is stored is. A number that does not fit is left to NumPy."""
    source = np.dtype(kind_of(value))
    if dtype.kind in "iu" and source.kind in "fiu" and not np.can_cast(source, dtype):
        value = to_int(c, value)
    return cast(c, value, dtype)


def truth(value: Scalar) -> Condition:
    if value.kind is int:
        return integers.negation(integers.equal(value.parts[0], 0))
    parts = (results(converter(x.dtype, bool_)(x))[0] for x in value.parts)
    return integers.some(*parts)


def integer_power_rule(c: Emitter, exponent: Any, dtype: DType) -> Rule:
    """Return the rule for integers, once their one exponent has been checked."""
    check_range(c, as_size(c, exponent), 0, LARGEST_EXPONENT)
    return Rule(integer_power, (dtype, dtype), dtype)


def _by_numpys_loop(c: Emitter, ufunc: np.ufunc, args: Sequence[Any], refusal: Refusal) -> Scalar:
    *dtypes, dtype = loop_dtypes(ufunc, *map(promotion_kind, args))
    if not inner_loops.exists(ufunc, (*dtypes, dtype)):
        raise refusal
    operands = [cast(c, x, to) for x, to in zip(args, dtypes, strict=True)]
    return inner_loops.on_numbers(c, ufunc, operands, dtype)


def _has_own_arithmetic(ufunc: np.ufunc, args: Sequence[Any], dtype: DType) -> bool:
    """Whether an operator on NumPy's scalars takes other steps than the ufunc's loop."""
    if ufunc is np.power:
        return any(kind_of(x) is dtype.type for x in args)
    return ufunc is not np.divide


def apply(c: Emitter, ufunc: np.ufunc, *args: Any, is_operator: bool = False) -> Scalar:
    *dtypes, dtype = loop_dtypes(ufunc, *map(promotion_kind, args))
    is_own = is_operator and _has_own_arithmetic(ufunc, args, dtype)
    differs = exactness.differs(c, ufunc, dtypes)
    found = None
    if ufunc is np.power and kind_of(args[0]) not in PYTHON_NUMBERS and not differs:
        base = np.dtype(kind_of(args[0]))
        if base.kind != "f" or args[1] == 2:
            found = power_rule(base, args[1])
    if found:
        args = args[:1]
    elif ufunc is np.power and dtype.kind in "iu":
        found = integer_power_rule(c, args[1], dtype)
    try:
        is_by_library = ufunc is not np.power or dtype in (float32, float64)
        exactness.refuse_if(c, differs and not (is_own and is_by_library))
        found = found or rule(ufunc, *map(promotion_kind, args))
    except Refusal as refusal:
        if is_own:
            raise
        return _by_numpys_loop(c, ufunc, args, refusal)
    parts = [x for arg, to in zip(args, found.dtypes, strict=True) for x in cast(c, arg, to).parts]
    function = found.function
    if ufunc in _C_UFUNCS and found.dtype in (float32, float64) and len(args) == ufunc.nin:
        function = partial(from_library, c, _C_UFUNCS[ufunc])
    elif is_operator and found.dtype.kind == "c" and ufunc is np.multiply:
        function = plain_product
    elif is_operator and ufunc is np.absolute and len(parts) == 2:
        function = partial(from_library, c, "hypot")
    elif ufunc in (np.remainder, np.floor_divide, np.fmod) and found.dtype.kind == "f":
        c.fixed_work += tuning.REMAINDER_WORK
    else:
        c.fixed_work += found.cost // _INSTRUCTIONS_PER_WORK
    return Scalar(found.dtype.type, results(function(*parts)))


@cache
def _result_kind(op: Any, *kinds: type) -> type:
    try:
        return type(op(*(kind(1) for kind in kinds)))
    except TypeError:
        raise Refusal(f"raises TypeError in {name_of(op)}") from None


def operate(c: Emitter, op: Any, *args: Any) -> Any:
    if op not in UFUNCS:
        raise Refusal(f"applies {name_of(op)} to a number")
    kinds = tuple(map(kind_of, args))
    if op is operator.invert and kinds == (bool,):
        raise Refusal("inverts a `bool`")
    is_ours = any(getattr(x, "is_ours", False) for x in args)
    if _result_kind(op, *kinds) in PYTHON_NUMBERS and not is_ours:
        return python_numbers.operate(c, op, *args)
    result = apply(c, UFUNCS[op], *args, is_operator=True)
    if is_ours or np.dtype(kind := _result_kind(op, *kinds)) == result.dtype:
        return result if is_ours else Scalar(kind, result.parts)
    raise Refusal(f"applies {name_of(op)} to scalars, which differ from arrays in that")


def _real(value: Any) -> Any:
    if not is_number(value) or np.dtype(kind_of(value)).kind == "c":
        raise Refusal(f"needs a real number, and has {name_of(value)}")
    return value


def to_int(c: Emitter, x: Any, /, *, rounding: Callable[[Expr], Expr] = scalar.trunc) -> Any:
    if np.dtype(kind_of(_real(x))).kind == "f":
        return whole_number(c, as_float(x), rounding)
    return integer(as_size(c, x))


def _rounded(rounding: Callable[[Expr], Expr], c: Emitter, x: Any, /) -> Any:
    if kind_of(x) not in (int, float, np.float64):
        raise Refusal(f"rounds a `{kind_of(x).__name__}`")
    return to_int(c, x, rounding=rounding)


def _index(c: Emitter, x: Any, /) -> Any:
    if kind_of(x) is np.bool_:
        raise Refusal("uses a NumPy boolean as an integer")
    return integer(as_size(c, x))


def _to_complex(c: Emitter, real: Any, imag: Any = None, /) -> Scalar:
    if imag is None:
        return Scalar(complex, as_complex(real))
    return Scalar(complex, (as_float(_real(real)), as_float(_real(imag))))


def _math(function: Callable[..., Expr], count: int, c: Emitter, /, *args: Any) -> Scalar:
    """Python raises for some arguments. Each of those gives a result that is not finite."""
    if len(args) != count:
        raise Refusal("calls a `math` function with arguments that are not compiled")
    result = function(*(as_float(_real(x)) for x in args))
    if result.dtype == bool_:
        return Scalar(bool, (result,))
    c.check(is_finite(result))
    return Scalar(float, (result,))


def _math_in_c(name: str, c: Emitter, /, *args: Any) -> Scalar:
    # Python has its own `hypot`, which rounds better than the library's.
    exactness.refuse_if(c, name == "hypot")
    count = 2 if name in ("atan2", "pow", "hypot", "fmod") else 1
    return _math(partial(from_library, c, name), count, c, *args)


def _logarithm(c: Emitter, x: Any, base: Any = None, /) -> Any:
    found = _math_in_c("log", c, x)
    return found if base is None else c.operate(operator.truediv, found, _math_in_c("log", c, base))


def _round(c: Emitter, x: Any, digits: Any = None, /) -> Any:
    if digits is None:
        return _rounded(scalar.rint, c, x)
    if kind_of(x) is not np.float64:
        raise Refusal(f"rounds a `{kind_of(x).__name__}` to a number of decimals")
    return c.call(np.round, [x, digits], {})


def _factorial(c: Emitter, n: Any, /) -> Any:
    count = check_range(c, as_size(c, _index(c, n)), 0, _LARGEST_FACTORIAL)
    product = c.builder.variable(1)
    for factor in c.builder.range(2, integers.expr(count + 1)):
        product.value *= factor
    return integer(integers.unknown(product.value, 1, math.factorial(_LARGEST_FACTORIAL)))


def _common_divisor(c: Emitter, a: Any, b: Any, /) -> Any:
    sizes = [as_size(c, c.operate(abs, _index(c, x))) for x in (a, b)]
    first, second = (c.builder.variable(integers.expr(x)) for x in sizes)
    with c.builder.repeating(lambda: second.value.ne(0)):
        x, y = first.value, second.value
        first.value, second.value = y, x - x / y * y
    c.fixed_work += tuning.LIBRARY_WORK
    return integer(integers.unknown(first.value, 0, integers.HIGHEST))


def _to_numpy(kind: Any, c: Emitter, x: Any, /) -> Scalar:
    return Scalar(kind, converted(c, x, np.dtype(kind)).parts)


# Each of these takes numbers alone.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    int: lambda c, x, /: to_int(c, x),
    float: lambda c, x, /: Scalar(float, (as_float(_real(x)),)),
    complex: _to_complex,
    operator.index: _index,
    round: _round,
    math.factorial: _factorial,
    math.gcd: _common_divisor,
    math.floor: partial(_rounded, scalar.floor),
    math.ceil: partial(_rounded, scalar.ceil),
    math.trunc: partial(_rounded, scalar.trunc),
    pow: lambda c, a, b, /: c.operate(operator.pow, a, b),
    divmod: lambda c, a, b, /: tuple(
        c.operate(op, a, b) for op in (operator.floordiv, operator.mod)
    ),
    math.sqrt: partial(_math, scalar.sqrt, 1),
    math.fabs: partial(_math, abs, 1),
    math.copysign: partial(_math, scalar.copysign, 2),
    math.isnan: partial(_math, scalar.isnan, 1),
    math.isinf: partial(_math, lambda x: abs(x).eq(math.inf), 1),
    math.isfinite: partial(_math, lambda x: abs(x) < math.inf, 1),
    math.radians: partial(_math, lambda x: x * (math.pi / 180), 1),
    math.degrees: partial(_math, lambda x: x * (180 / math.pi), 1),
}
FUNCTIONS |= {getattr(math, name): partial(_math_in_c, name) for name in _C_NAMES}
FUNCTIONS[math.log] = _logarithm
FUNCTIONS |= {kind: partial(_to_numpy, kind) for kind in NUMBERS if kind not in PYTHON_NUMBERS}
