"""Random orders and samples, as functions of random numbers that were drawn already."""

import math

import numpy as np

from ndfuse._basics.dtypes import Data, float64, int64
from ndfuse._random.parameters import rounding_of

# Above this share of a population, shuffling all of it is quicker than discarding repeats.
SPARSE_SHARE = 4


def untied(packed: Data, words: Data, mask: int) -> Data:
    """Return the indices in the low bits (`mask`) of the sorted `packed`.

    Where the high bits tie, the full random `words` decide the order.
    """
    ties = np.flatnonzero(packed[1:] ^ packed[:-1] <= mask)
    order: Data = (packed & mask).view(int64)
    places = np.union1d(ties, ties + 1)
    order[places] = order[places][words[order[places]].argsort(kind="stable")]
    return order


def draws_for(count: int, population: int) -> int:
    """Return how many draws hold `count` distinct ones, but for a chance below 2**-64.

    It is Chernoff's bound on the repeats, for a sample of at most `1 / SPARSE_SHARE`.
    """
    return count + 3 * count * count // population + 64


def distinct(draws: Data, order: Data, count: int) -> Data:
    """Return `count` of the distinct draws, in an order made from a permutation of them all."""
    ordered = np.sort(draws)
    found: Data = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return found[order[order < found.size][:count]]


def flaw_of(p: Data, needed: int) -> str:
    """Return what is wrong with these probabilities, if anything, to their dtype's precision.

    At least `needed` of them must be above 0.
    """
    weights = p.astype(float64, copy=False)
    total, tolerance = weights.sum(), rounding_of(p)
    if not weights.min(initial=0) >= 0:
        return f"needs probabilities of 0 or more, got {weights.min()}"
    if not math.isclose(total, 1, abs_tol=tolerance):
        return f"needs probabilities that add up to 1, got {total}"
    if needed > 1 and (possible := np.count_nonzero(weights)) < needed:
        return f"needs {needed} probabilities above 0 for that sample, got {possible}"
    return ""


def are_weights(p: Data, needed: int) -> np.bool_:
    return np.bool_(not flaw_of(p, needed))


def as_weights(are_right: Data, p: Data, needed: int) -> Data:
    if not are_right:
        raise ValueError(flaw_of(p, needed))
    return p.astype(float64)


def weighted(weights: Data, uniforms: Data) -> Data:
    totals = weights.cumsum()
    totals /= totals[-1]
    return totals.searchsorted(uniforms, side="right")


def weighted_distinct(weights: Data, exponentials: Data, count: int) -> Data:
    """Return a weighted sample without replacement (Efraimidis and Spirakis, 2006).

    Each item gets an exponential time with its weight as the rate, and the `count` earliest win.
    """
    times = np.where(weights > 0, np.minimum(exponentials / weights, np.finfo(float).max), np.inf)
    first = times.argpartition(max(count - 1, 0))[:count]
    return first[times[first].argsort(kind="stable")]
