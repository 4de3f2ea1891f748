"""NumPy's legacy generator, whose point is that a seed gives the numbers that it always has."""

from __future__ import annotations

from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import STANDARD, Data
from ndfuse._core.convert import copied
from ndfuse._core.exports import for_reading
from ndfuse._core.scope import composite
from ndfuse._core.write import write


def _plain(x: Any) -> Any:
    return for_reading(x, "RandomState")[()] if type(x) is NDArray else x


def _drawing(name: str) -> Callable[..., Any]:
    @composite
    def method(self: RandomState, /, *args: Any, **kwargs: Any) -> Any:
        options = {key: _plain(x) for key, x in kwargs.items()}
        found = getattr(self._state, name)(*map(_plain, args), **options)
        return copied(found) if type(found) is np.ndarray and found.dtype in STANDARD else found

    method.__name__, method.__qualname__ = name, f"RandomState.{name}"
    method.__doc__ = f"Draw as `numpy.random.RandomState.{name}` does."
    return method


@pickling.register
class RandomState:
    """NumPy's `RandomState`, with its very numbers for a seed, as arrays of ours.

    It draws at once and at NumPy's speed. It has no gradients, and `nd.jit` leaves it to Python:
    a `Generator` has both. As in NumPy, floats are float64, and one number is a Python number.

    >>> nd.random.RandomState(42).rand(2).tolist() == np.random.RandomState(42).rand(2).tolist()
    True
    """

    def __init__(self, seed: Any = None) -> None:
        self._state = np.random.RandomState(_plain(seed))

    def seed(self, seed: Any = None) -> None:
        """Start again from `seed`, or from the operating system's entropy."""
        self._state.seed(_plain(seed))

    def get_state(self, legacy: bool = True) -> Any:
        """Return the state, in NumPy's form."""
        return self._state.get_state(legacy)  # type: ignore[call-overload]

    def set_state(self, state: Any) -> None:
        """Go on from what `get_state` gave, here or in NumPy."""
        self._state.set_state(state)

    def shuffle(self, x: NDArray | Data | MutableSequence[Any]) -> None:
        """Reorder an array along its first axis, or a list, in place."""
        if isinstance(x, NDArray):
            # This changes nothing, and raises before any number is used if the real write would.
            write(x, x, "shuffle")
            write(x, x[self._state.permutation(len(x))], "shuffle", is_fresh=True)
        else:
            self._state.shuffle(x)

    beta = _drawing("beta")
    binomial = _drawing("binomial")
    bytes = _drawing("bytes")
    chisquare = _drawing("chisquare")
    choice = _drawing("choice")
    dirichlet = _drawing("dirichlet")
    exponential = _drawing("exponential")
    f = _drawing("f")
    gamma = _drawing("gamma")
    geometric = _drawing("geometric")
    gumbel = _drawing("gumbel")
    hypergeometric = _drawing("hypergeometric")
    laplace = _drawing("laplace")
    logistic = _drawing("logistic")
    lognormal = _drawing("lognormal")
    logseries = _drawing("logseries")
    multinomial = _drawing("multinomial")
    multivariate_normal = _drawing("multivariate_normal")
    negative_binomial = _drawing("negative_binomial")
    noncentral_chisquare = _drawing("noncentral_chisquare")
    noncentral_f = _drawing("noncentral_f")
    normal = _drawing("normal")
    pareto = _drawing("pareto")
    permutation = _drawing("permutation")
    poisson = _drawing("poisson")
    power = _drawing("power")
    rand = _drawing("rand")
    randint = _drawing("randint")
    randn = _drawing("randn")
    random = _drawing("random")
    random_sample = _drawing("random_sample")
    rayleigh = _drawing("rayleigh")
    standard_cauchy = _drawing("standard_cauchy")
    standard_exponential = _drawing("standard_exponential")
    standard_gamma = _drawing("standard_gamma")
    standard_normal = _drawing("standard_normal")
    standard_t = _drawing("standard_t")
    triangular = _drawing("triangular")
    uniform = _drawing("uniform")
    vonmises = _drawing("vonmises")
    wald = _drawing("wald")
    weibull = _drawing("weibull")
    zipf = _drawing("zipf")
