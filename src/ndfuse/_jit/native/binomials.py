"""Binomial and multinomial draws. `RandomState`'s are compiled for a few trials, as is usual."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ndfuse._backends.cpu import support
from ndfuse._basics.dtypes import bool_, float64, int64
from ndfuse._ir.scalar import Expr, convert, library, select, sqrt
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import elementwise, numpy_draws, sequential
from ndfuse._jit.native.data import Array, Scalar
from ndfuse._jit.native.generators import LEGACY, Stream
from ndfuse._jit.native.integers import HIGHEST, expr
from ndfuse._jit.native.python_numbers import as_count, check_range
from ndfuse._jit.native.storing import load, stored, write

# Up to here, at most 30 of the rarer outcome are expected, and NumPy inverts the distribution.
_MOST_INVERTED = 60

# NumPy allows 1e-12, in a sum that it compensates.
_LARGEST_TOTAL = 1 + 1e-13


def _trials(s: Stream, n: Any) -> Expr:
    if s.family == LEGACY and (type(n) is not int or n > _MOST_INVERTED):
        raise Refusal("draws from a number of trials that is large, or that changes")
    return expr(check_range(s.c, as_count(s.c, n), 0, HIGHEST))


def _inverted(s: Stream, trials: Expr, chance: Expr) -> Expr:
    """Count the rarer outcome, by taking each count's probability from a uniform number.

    Ten deviations past the mean, only rounding can be to blame, and it starts again. That bound is
    the only place where a fused multiply-add in NumPy's build could round differently.
    """
    b, n = s.c.builder, convert(trials, float64)
    p = select(chance <= 0.5, chance, 1 - chance)
    q, mean = 1 - p, n * p
    first, far = library("exp", n * library("log", q)), mean + 10 * sqrt(mean * q + 1)
    first, bound = b.all_now([first, convert(select(far < n, far, n), int64)])
    count = b.variable(bound + 1)
    with b.repeating(lambda: count.value > bound, may_be_empty=False):
        count.value, mass, left = 0, b.variable(first), b.variable(s.double())
        with b.repeating(lambda: (left.value > mass.value) & (count.value <= bound)):
            count.value += 1
            left.value -= mass.value
            x = convert(count.value, float64)
            mass.value = (n - x + 1) * p * mass.value / (x * q)
    return select(chance <= 0.5, count.value, trials - count.value)


def _successes(s: Stream, trials: Expr, chance: Expr) -> Expr:
    if s.family == LEGACY:
        return _inverted(s, trials, chance)
    # The function keeps its set-up in these words, the first of which says that there is none.
    s.c.give([0])
    found: Expr = s.by_numpy("binomial", int64, chance, trials, support.word(support.GIVEN))
    return found


def binomial(s: Stream, n: Any, p: Any, size: Any = None) -> Any:
    trials, chance = _trials(s, n), numpy_draws.real(p)
    s.c.check((chance >= 0) & (chance <= 1))
    dtype = numpy_draws.usual_integers(s)
    return numpy_draws.each(s, size, dtype, lambda: _successes(s, trials, chance))


@cache
def _draws_for_impossible() -> bool:
    """Whether `RandomState` takes a number for an outcome of probability 0, as NumPy 2.6's does."""
    state = np.random.RandomState(0)
    state.multinomial(1, [0.0, 1.0])
    return state.random() != np.random.RandomState(0).random()


def multinomial(s: Stream, n: Any, pvals: Any) -> Array:
    """Each outcome but the last takes a binomial share of the trials that are left."""
    c, b, trials = s.c, s.c.builder, _trials(s, n)
    if (p := elementwise.as_array(c, pvals)).ndim != 1 or p.dtype != float64:
        raise Refusal("draws with probabilities that are not a vector of float64")
    last, step = check_range(c, p.shape[0], 1, HIGHEST) - 1, stored(c, p).place.strides[0]
    (final,) = load(c, p, last * step).parts
    total, is_valid = b.variable(0.0, float64), b.variable((final >= 0) & (final <= 1), bool_)
    for (k,) in sequential.positions(c, (last,)):
        (chance,) = load(c, p, k * step).parts
        total.value += chance
        is_valid.value &= (chance >= 0) & (chance <= 1)
    c.check(is_valid.value & (total.value <= _LARGEST_TOTAL))
    result = c.allocate(dtype := numpy_draws.usual_integers(s), p.shape, (0,))
    s.open()
    s.before_many(p.size)
    left, rest = b.variable(trials), b.variable(1.0, float64)
    for (k,) in sequential.positions(c, (last,)):
        (chance,), count = load(c, p, k * step).parts, b.variable(0)
        share, is_drawn = chance / rest.value, left.value > 0
        if not (s.family == LEGACY and _draws_for_impossible()):
            is_drawn &= share.ne(0)
        with b.when(is_drawn):
            count.value = _successes(s, left.value, share)
        write(c, result, k, Scalar(dtype.type, (convert(count.value, dtype),)))
        left.value -= count.value
        rest.value -= chance
    write(c, result, last, Scalar(dtype.type, (convert(left.value, dtype),)))
    return result


HANDLERS = {"binomial": binomial, "multinomial": multinomial}
