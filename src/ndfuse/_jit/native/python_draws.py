"""The functions of Python's `random` module that are compiled, with Python's own streams."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._basics.dtypes import bool_, float64, int32
from ndfuse._ir.scalar import Expr, library, sqrt
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import integers, twister
from ndfuse._jit.native.data import Scalar, integer, is_number
from ndfuse._jit.native.generators import Stream
from ndfuse._jit.native.integers import Size, expr
from ndfuse._jit.native.python_numbers import as_size, check_range, checked

_LARGEST_COUNT = 0xFFFFFFFF


def random(s: Stream, /) -> Scalar:
    s.open()
    return Scalar(float, (s.double(),))


def _spread(s: Stream, start: Any, width: Any, drawn: Scalar) -> Any:
    if not (is_number(start) and is_number(width)):
        raise Refusal("draws with a parameter that is not a number")
    return s.c.operate(operator.add, start, s.c.operate(operator.mul, width, drawn))


def uniform(s: Stream, a: Any, b: Any) -> Any:
    return _spread(s, a, s.c.operate(operator.sub, b, a), random(s))


def _below(s: Stream, count: Size) -> Size:
    """Take as many of a word's top bits as the count has, until they are less than it."""
    b, count = s.c.builder, check_range(s.c, count, 1, _LARGEST_COUNT)
    s.open()
    shift, found = b.now(32 - twister.bit_length(expr(count))), b.variable(expr(count))
    with b.repeating(lambda: found.value >= expr(count), may_be_empty=False):
        found.value = s.word() >> shift
    return integers.unknown(found.value, 0, integers.high(count) - 1)


def randrange(s: Stream, start: Any, stop: Any = None, step: Any = 1) -> Any:
    c = s.c
    if stop is None and (type(step), step) != (int, 1):
        raise Refusal("calls `randrange` with a step and no stop")
    given = (0, start, 1) if stop is None else (start, stop, step)
    first, end, stride = (as_size(c, c.call(operator.index, [x], {})) for x in given)
    width = check_range(c, checked(c, "sub", end, first), 1, integers.HIGHEST)
    count = integers.pieces(width, check_range(c, stride, 1, integers.HIGHEST))
    return integer(checked(c, "add", first, checked(c, "mul", stride, _below(s, count))))


def randint(s: Stream, a: Any, b: Any) -> Any:
    return randrange(s, a, s.c.operate(operator.add, b, 1))


def _item(s: Stream, items: Sequence[Any], place: Size) -> Any:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return s.c.choose(
        integers.less(place, half),
        lambda: _item(s, items[:half], place),
        lambda: _item(s, items[half:], place - half),
    )


def choice(s: Stream, seq: Any) -> Any:
    place = _below(s, as_size(s.c, s.c.call(len, [seq], {})))
    if type(seq) is range:
        return s.c.operate(
            operator.add, seq.start, s.c.operate(operator.mul, seq.step, integer(place))
        )
    return _item(s, seq, place) if type(seq) in (list, tuple) else s.c.get_item(seq, integer(place))


def gauss(s: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """Box and Muller's method gives two numbers, and the second waits for the next call."""
    b = s.c.builder
    s.open()
    found, has_spare = b.variable(b.load(s.spare + 8, float64)), b.load(s.spare, int32).ne(0)
    with b.when(~has_spare):
        angle = b.now(s.double() * math.tau)
        radius = sqrt(-2 * library("log", 1 - s.double()))
        found.value = library("cos", angle) * radius
        b.store(s.spare + 8, library("sin", angle) * radius)
    b.store(s.spare, b.load(s.spare, int32) ^ 1)
    return _spread(s, mu, sigma, Scalar(float, (found.value,)))


def normalvariate(s: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    """Kinderman and Monahan's ratio of two uniform numbers."""
    b = s.c.builder
    s.open()
    found, is_rejected = b.variable(0.0, float64), b.variable(True, bool_)
    with b.repeating(lambda: is_rejected.value, may_be_empty=False):
        above, below = b.now(s.double() - 0.5), 1 - s.double()
        found.value = z = 4 * math.exp(-0.5) / math.sqrt(2.0) * above / below
        is_rejected.value = z * z / 4 > -library("log", below)
    return _spread(s, mu, sigma, Scalar(float, (found.value,)))


def expovariate(s: Stream, lambd: Any) -> Any:
    drawn: Expr = -library("log", 1 - random(s).parts[0])
    return s.c.operate(operator.truediv, Scalar(float, (drawn,)), lambd)


HANDLERS: dict[str, Callable[..., Any]] = {
    x.__name__: x
    for x in (random, uniform, randrange, randint, choice, gauss, normalvariate, expovariate)
}
