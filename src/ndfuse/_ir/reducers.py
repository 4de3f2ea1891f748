"""Reducers. Each gives nearly the same answer in any order, as vectorising requires."""

from collections.abc import Callable
from functools import cache, partial
from itertools import chain, islice

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, float32, float64, int32, int64, is_half, kind_of
from ndfuse._ir.functions import Reducer, ScalarFunction, caster
from ndfuse._ir.scalar import Expr, Lowering, bits, convert, isnan, reinterpret, select


def add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype == bool_ else a + b


def multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype == bool_ else a * b


def maximum(a: Expr, b: Expr) -> Expr:
    return select((a > b) | isnan(a) if a.kind == "f" else a > b, a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return select((a < b) | isnan(a) if a.kind == "f" else a < b, a, b)


def extreme(dtype: DType, *, highest: bool) -> float:
    if kind_of(dtype) == "f":
        return np.inf if highest else -np.inf
    if dtype == bool_:
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


@cache
def plain(combine: Lowering, identity: float, dtype: DType, result: DType) -> Reducer:
    def step(state: Expr, x: Expr) -> Expr:
        return combine(x, state)

    return Reducer((dtype,), (identity,), step, step, caster(result))


@cache
def compensated_sum(result: DType) -> Reducer:
    """Carry the rounding error of every float64 addition along.

    A step finds it exactly unless the element is larger than the total, and then loses no more than
    that element's last place. A merge is Knuth's two-sum, which is exact in either order.
    """

    def step(total: Expr, error: Expr, x: Expr) -> tuple[Expr, Expr]:
        rounded = total + x
        return rounded, error + (x - (rounded - total))

    def merge(total: Expr, error: Expr, other: Expr, other_error: Expr) -> tuple[Expr, Expr]:
        rounded = total + other
        taken = rounded - total
        return rounded, (error + other_error) + ((total - (rounded - taken)) + (other - taken))

    def finish(total: Expr, error: Expr) -> Expr:
        return caster(result)(select(abs(error) < np.inf, total + error, total))

    return Reducer((float64, float64), (0.0, 0.0), step, merge, finish)


@cache
def for_each_part(real: Reducer) -> Reducer:
    """Reduce the real and the imaginary parts of complex numbers separately, as a sum may."""

    def twice(function: ScalarFunction, *widths: int) -> ScalarFunction:
        """Each argument of `function` is so many numbers wide, and now comes once for each part."""

        def both(*args: Expr) -> list[Expr]:
            numbers = iter(args)
            results: list[Expr] = []
            halves = [[*islice(numbers, width)] for width in widths for _ in range(2)]
            for part in range(2):
                found = function(*chain(*halves[part::2]))
                results += [found] if isinstance(found, Expr) else found
            return results

        return both

    state = len(real.dtypes)
    return Reducer(
        real.dtypes * 2,
        real.identity * 2,
        twice(real.step, state, 1),
        twice(real.merge, state, state),
        twice(real.finish, state),
    )


_BIAS, _FRACTION_BITS = 1023, 52


def _power_of_two(exponent: Expr) -> Expr:
    return reinterpret((exponent + _BIAS) << _FRACTION_BITS, float64)


def _scaled(x: Expr, exponent: Expr) -> tuple[Expr, Expr]:
    """Move a power of two from `x` to `exponent`, so that `x` is near 1 unless it is special."""
    own = ((bits(x) >> _FRACTION_BITS) & 0x7FF) - _BIAS
    own = minimum(own, (own & 0) + (_BIAS - 1))
    return x * _power_of_two(-own), exponent + own


@cache
def scaled_product(result: DType) -> Reducer:
    """Multiply with the exponent kept separately.

    Otherwise one lane could overflow to infinity while another holds a zero, giving NaN.
    """

    def merge(
        product: Expr, exponent: Expr, other: Expr, other_exponent: Expr
    ) -> tuple[Expr, Expr]:
        return _scaled(product * other, exponent + other_exponent)

    def step(product: Expr, exponent: Expr, x: Expr) -> tuple[Expr, Expr]:
        return merge(product, exponent, *_scaled(x, exponent & 0))

    def finish(product: Expr, exponent: Expr) -> Expr:
        limit = (exponent & 0) + 2 * (_BIAS - 1)
        exponent = maximum(minimum(exponent, limit), -limit)
        half = exponent >> 1
        return caster(result)(product * _power_of_two(half) * _power_of_two(exponent - half))

    return Reducer((float64, int64), (1.0, 0), step, merge, finish)


@cache
def first_best(dtype: DType, position: DType, *, highest: bool) -> Reducer:
    """Find where the first extreme element is. NaN is more extreme than any number."""

    def beats(a: Expr, b: Expr) -> Expr:
        if a.kind == "f":
            return ~(a <= b if highest else a >= b) & b.eq(b)
        return a > b if highest else a < b

    def step(best: Expr, where: Expr, x: Expr, at: Expr) -> tuple[Expr, Expr]:
        wins = beats(x, best)
        return select(wins, x, best), select(wins, at, where)

    def merge(best: Expr, where: Expr, x: Expr, at: Expr) -> tuple[Expr, Expr]:
        wins = beats(x, best) | (~beats(best, x) & (at < where))
        return select(wins, x, best), select(wins, at, where)

    # If no element beats the identity, they all equal it, and the first of them is at 0.
    identity = (extreme(dtype, highest=not highest), 0)
    return Reducer(
        (dtype, position), identity, step, merge, lambda _, at: convert(at, int64), position
    )


def widened(dtype: DType) -> DType:
    return float32 if is_half(dtype) else dtype


def _summing(dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
    if kind_of(result) != "f" or (count <= tuning.PLAIN_SUM and not is_half(result)):
        return result, plain(add, 0, result, result)
    if result == float64 and dtype.itemsize == 8 and count > tuning.PLAIN_FLOAT64_SUM:
        return float64, compensated_sum(result)
    return float64, plain(add, 0, float64, result)


def _multiplying(dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
    if kind_of(result) == "f" and count > tuning.UNROLLED:
        return float64, scaled_product(result)
    return widened(result), plain(multiply, 1, widened(result), result)


def _best(highest: bool, dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
    combine, identity = maximum if highest else minimum, extreme(dtype, highest=not highest)
    return widened(dtype), plain(combine, identity, widened(dtype), result)


def _locating(highest: bool, dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
    position = int32 if count < 2**31 - 2**8 else int64
    return widened(dtype), first_best(widened(dtype), position, highest=highest)


# NumPy's reductions. From the dtypes of the operand and the result, and the number of elements that
# each result combines, each gives the dtype to cast the elements to, and the reducer.
BY_NAME: dict[str, Callable[[DType, DType, int], tuple[DType, Reducer]]] = {
    "sum": _summing,
    "prod": _multiplying,
    "max": partial(_best, True),
    "min": partial(_best, False),
    "argmax": partial(_locating, True),
    "argmin": partial(_locating, False),
    "all": lambda *_: (bool_, plain(multiply, 1, bool_, bool_)),
    "any": lambda *_: (bool_, plain(add, 0, bool_, bool_)),
}
