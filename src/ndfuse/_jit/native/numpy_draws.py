"""The methods of NumPy's two generators that are compiled, with NumPy's own streams.

Each checks its arguments before it draws. Where they are in doubt, Python has the last word.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics.dtypes import DType, bool_, float64, int64, is_standard, uint64
from ndfuse._ir.scalar import Expr, bits, constant, convert, fma, library
from ndfuse._ir.vectors import as_address
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import (
    creation,
    elementwise,
    indexing,
    integers,
    nests,
    roundings,
    scalars,
    searching,
    sequential,
    storing,
    twister,
)
from ndfuse._jit.native.data import Array, Scalar, Shape, integer, is_number, kind_of
from ndfuse._jit.native.elementwise import as_array, ufunc
from ndfuse._jit.native.generators import LEGACY, MODERN, Stream
from ndfuse._jit.native.integers import HIGHEST, LONGEST, Size, expr
from ndfuse._jit.native.python_numbers import as_count, as_float, check_range, checked, is_finite
from ndfuse._jit.native.shaping import c_order
from ndfuse._jit.native.storing import load, stored, write

# Past the words that a twister's routine takes.
_ONE_RESULT = support.GIVEN + 16
_LARGEST_WORD = 0xFFFFFFFF
_LARGEST_RATE = 1e18

# NumPy lets probabilities be 1.5e-8 from a total of 1, which it adds up in another way.
_TOLERANCE = 1e-8


def _shape(s: Stream, size: Any) -> Shape | None:
    if size in ((), []):
        raise Refusal("draws an array with no axes")
    return None if size is None else creation.as_shape(s.c, size)


def real(x: Any) -> Expr:
    if not is_number(x) or np.dtype(kind_of(x)).kind == "c":
        raise Refusal("draws with a parameter that is not one real number")
    return as_float(x)


def _filled(s: Stream, size: Any, dtype: DType, fill: Callable[[Size, Expr], object]) -> Any:
    """Return an array or a Python number. `fill` is given a count, and where to store them."""
    c, shape = s.c, _shape(s, size)
    if shape is None:
        s.open()
        fill(1, as_address(support.word(_ONE_RESULT)))
        return _number(support.read(c.builder, _ONE_RESULT, dtype))
    result = c.allocate(dtype, shape, c_order(len(shape)))
    s.open()
    s.before_many(result.size)
    fill(result.size, expr(result.place.base))
    return result


def _number(x: Expr) -> Scalar:
    return (
        Scalar(float, (x,))
        if x.kind == "f"
        else Scalar(int, (integers.unknown(convert(x, int64)),))
    )


def each(s: Stream, size: Any, dtype: DType, one: Callable[[], Expr]) -> Any:
    def fill(count: Size, out: Expr) -> None:
        for n in s.c.builder.range(0, expr(count)):
            s.c.builder.store(out + n * dtype.itemsize, convert(one(), dtype))

    if size is not None:
        return _filled(s, size, dtype, fill)
    s.open()
    return _number(one())


def _standard(name: str, s: Stream, size: Any) -> Any:
    if size is None:
        return each(s, size, float64, lambda: s.by_numpy(f"standard_{name}", float64))
    return _filled(
        s, size, float64, lambda n, out: s.by_numpy(f"standard_{name}_fill", None, expr(n), out)
    )


def random(s: Stream, size: Any = None) -> Any:
    if size is None:
        return each(s, size, float64, s.double)
    if s.is_twister:
        return _filled(s, size, float64, partial(s.by_twister, twister.doubles))
    return _standard("uniform", s, size)


def usual_integers(s: Stream) -> DType:
    """`RandomState` gives C's `long`, which has 32 bits on Windows."""
    return np.dtype(np.long) if s.family == LEGACY else int64


def _scaled(s: Stream, drawn: Any, start: Any, width: Expr) -> Any:
    """Return `start + width * drawn`. An array is changed in place."""
    if type(drawn) is Scalar:
        scaled = width * drawn.parts[0]
        return Scalar(float, (scaled if start is None else real(start) + scaled,))
    if start in (0, None) and width.op == "constant" and width.detail == 1:
        return drawn
    c, operations = s.c, s.c.operations
    values = ufunc(c, np.multiply, Scalar(float, (width,)), drawn)
    values = values if start is None else ufunc(c, np.add, Scalar(float, (real(start),)), values)
    c.launch(nests.assignment(drawn, values.operand()))
    c.operations = operations
    return drawn


def _shifted(s: Stream, name: str, drawn: Any, start: Any, width: Expr) -> Any:
    """Return `start + width * drawn`, rounded as NumPy's `uniform` or `normal` rounds it."""
    form, b = roundings.scaling(s.family == LEGACY, name), s.c.builder
    if form is roundings.separate:
        return _scaled(s, drawn, start, width)
    if type(drawn) is Scalar:
        return Scalar(float, (form(fma, real(start), width, drawn.parts[0]),))
    start, width = b.all_now([real(start), width])
    for n in b.range(0, expr(drawn.size)):
        place = expr(drawn.place.base) + n * float64.itemsize
        b.store(place, form(fma, start, width, b.load(place, float64)))
    return drawn


def _scale(s: Stream, scale: Any) -> Expr:
    s.c.check(bits(found := real(scale)) >= 0)
    return found


def uniform(s: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = real(high) - real(low)
    if type(low) is not Scalar and type(high) is not Scalar:
        width = constant(float(high) - float(low), float64)
    s.c.check(integers.every(is_finite(width), s.family == LEGACY or bits(width) >= 0))
    return _shifted(s, "uniform", random(s, size), low, width)


def standard_normal(s: Stream, size: Any = None) -> Any:
    if s.family == MODERN:
        return _standard("normal", s, size)
    if not s.is_twister:
        raise Refusal("draws normal numbers from a `RandomState` with another bit generator")
    return _filled(s, size, float64, partial(s.by_twister, twister.normals))


def normal(s: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _, width = real(loc), _scale(s, scale)
    return _shifted(s, "normal", standard_normal(s, size), loc, width)


def standard_exponential(s: Stream, size: Any = None) -> Any:
    if s.family == MODERN:
        return _standard("exponential", s, size)
    return each(s, size, float64, lambda: -library("log", 1 - s.double()))


def exponential(s: Stream, scale: Any = 1.0, size: Any = None) -> Any:
    width = _scale(s, scale)
    return _scaled(s, standard_exponential(s, size), None, width)


def poisson(s: Stream, lam: Any = 1.0, size: Any = None) -> Any:
    dtype = usual_integers(s)
    s.c.check(((rate := real(lam)) >= 0) & (rate < min(_LARGEST_RATE, np.iinfo(dtype).max / 2)))
    return each(s, size, dtype, lambda: s.by_numpy("poisson", int64, rate))


def _of_positives(name: str, s: Stream, size: Any, *parameters: Any) -> Any:
    found = [real(x) for x in parameters]
    s.c.check(integers.every(*(x > 0 for x in found)))
    return each(s, size, float64, lambda: s.by_numpy(name, float64, *found))


def _gamma(s: Stream, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _of_positives("gamma", s, size, shape, scale)


def _beta(s: Stream, a: Any, b: Any, size: Any = None) -> Any:
    return _of_positives("beta", s, size, a, b)


def _masked(s: Stream, low: Expr, span: Expr, dtype: DType, count: Size, out: Expr) -> None:
    """Keep as many bits of each word as the span has, and reject those that exceed it."""
    b = s.c.builder
    mask, done = b.now((constant(1, int64) << twister.bit_length(span)) - 1), b.variable(0)
    with b.repeating(lambda: done.value < expr(count)):
        found = s.word() & mask
        b.store(out + done.value * dtype.itemsize, convert(low + found, dtype))
        done.value += convert(found <= span, int64)


def _between(s: Stream, low: Size, last: Size, size: Any, dtype: DType) -> Any:
    """Draw integers from `low` to `last`, both included."""
    c, limits = s.c, np.iinfo(dtype)
    low, last = (check_range(c, x, limits.min, limits.max) for x in (low, last))
    span = check_range(c, checked(c, "sub", last, low), 0, HIGHEST)
    is_masked, wide = s.family == LEGACY, np.dtype(f"u{max(dtype.itemsize, 4)}")

    def by_numpy(count: Size, out: Expr) -> None:
        bounds = (
            convert(convert(expr(x), np.dtype(f"u{dtype.itemsize}")), wide) for x in (low, span)
        )
        flag = convert(constant(is_masked, bool_), int64)
        s.by_numpy(f"bounded_uint{8 * dtype.itemsize}_fill", None, *bounds, expr(count), flag, out)

    def fill(count: Size, out: Expr) -> None:
        is_short = integers.every(integers.less(0, span), integers.at_most(span, _LARGEST_WORD))
        c.either(
            is_masked and s.is_twister and dtype.itemsize >= 4 and is_short,
            lambda: _masked(s, expr(low), expr(span), dtype, count, out),
            lambda: by_numpy(count, out),
        )

    if type(found := _filled(s, size, dtype, fill)) is Scalar:
        found = integer(integers.within(found.parts[0], integers.low(low), integers.high(last)))
    return found


def _integers(
    s: Stream,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    c = s.c
    wanted = usual_integers(s) if dtype is int else creation.as_dtype(c, dtype)
    if not is_standard(wanted) or wanted.kind not in "iu" or wanted == uint64:
        raise Refusal(f"draws integers of {wanted}")
    low, high = (as_count(c, x) for x in ((0, low) if high is None else (low, high)))
    found = _between(s, low, checked(c, "sub", high, int(not c.constant(endpoint))), size, wanted)
    return found if size is not None or dtype is int else scalars.cast(c, found, wanted)


def _randint(s: Stream, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    return _integers(s, low, high, size, dtype)


def _random_integers(s: Stream, low: Any, high: Any = None, size: Any = None) -> Any:
    """It is deprecated, so it is left to Python if warnings are to be seen each time."""

    def is_shown() -> bool:
        return any(x[0] in ("error", "always") for x in warnings.filters)

    s.c.guards.require(f"{s.c.guards.constant(is_shown)}() is {is_shown()}")
    if is_shown():
        raise Refusal("calls a function that gives a warning")
    low, high = (1, low) if high is None else (low, high)
    return _integers(s, low, high, size, np.long, True)


def _weighted(s: Stream, count: Size, p: Any, size: Any) -> Any:
    c = s.c
    if (p := as_array(c, p)).ndim != 1 or p.dtype != float64:
        raise Refusal("draws with probabilities that are not a vector of float64")
    elementwise.same_extent(c, stored(c, p).shape[0], count)
    b, totals = c.builder, c.allocate(float64, p.shape, (0,))
    total, is_valid = b.variable(0.0, float64), b.variable(True, bool_)
    for (n,) in sequential.positions(c, p.shape):
        (chance,) = load(c, p, n * p.place.strides[0]).parts
        total.value += chance
        is_valid.value &= chance >= 0
        write(c, totals, n, Scalar(np.float64, (total.value,)))
    whole = total.value
    c.check(is_valid.value & (abs(whole - 1) < _TOLERANCE))
    c.spend(count * sequential.ELEMENT_COST)

    def one() -> Expr:
        drawn = b.now(s.double())
        return searching.first_where(
            c, count, lambda n: load(c, totals, n).parts[0] / whole > drawn
        )

    return each(s, size, usual_integers(s), one)


def choice(s: Stream, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    c = s.c
    c.frame.stack.append(items := None if is_number(a) else stored(c, as_array(c, a)))
    if (items and items.ndim != 1) or c.constant(replace) is not True:
        raise Refusal("chooses among rows, or without replacement")
    count = check_range(c, items.shape[0] if items else as_count(c, a), 1, LONGEST)
    if p is None:
        places = _between(s, 0, count - 1, size, usual_integers(s))
    else:
        places = _weighted(s, count, p, size)
    c.operations += 4
    return indexing.get(c, items, places) if items else places


def _mix(s: Stream, x: Array) -> None:
    c = s.c
    s.open()
    s.before_many(x.size)
    for (n,) in sequential.positions(c, (x.size - 1,)):
        last = x.size - 1 - n
        other = integers.unknown(s.by_numpy("interval", int64, expr(last)))
        first, second = (place * x.place.strides[0] for place in (last, other))
        one, another = load(c, x, first), load(c, x, second)
        write(c, x, first, another)
        write(c, x, second, one)


def permutation(s: Stream, x: Any) -> Any:
    c = s.c
    c.frame.stack.append(items := None if is_number(x) else as_array(c, x))
    if items and not items.ndim:
        raise Refusal("permutes an array with no axes")
    (count,) = items.shape[:1] if items else creation.as_shape(c, x)
    is_vector = items is not None and items.ndim == 1
    if items and is_vector:
        result = stored(c, storing.copied(items))
    else:
        result = stored(c, elementwise.astype(c, creation.counting(count), usual_integers(s)))
    _mix(s, result)
    return indexing.get(c, items, result) if items and not is_vector else result


def shuffle(s: Stream, x: Any) -> None:
    if type(x) is not Array:
        raise Refusal("shuffles something other than an array")
    if x.ndim != 1:
        indexing.assign(s.c, x, permutation(s, x))
        return
    storing.before_writing(s.c, x)
    _mix(s, x)
    s.c.note_store(x.place.memory)


_SHARED: dict[str, Callable[..., Any]] = {
    x.__name__: x
    for x in (
        *(random, uniform, standard_normal, normal, standard_exponential, exponential, poisson),
        *(choice, permutation, shuffle),
    )
}

HANDLERS: dict[str, dict[str, Callable[..., Any]]] = {
    LEGACY: {
        **_SHARED,
        "random_sample": random,
        "rand": lambda s, *shape: random(s, shape or None),
        "randn": lambda s, *shape: standard_normal(s, shape or None),
        "randint": _randint,
        "random_integers": _random_integers,
    },
    MODERN: {**_SHARED, "integers": _integers, "gamma": _gamma, "beta": _beta},
}
