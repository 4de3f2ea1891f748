"""The update rules, as pure functions of one parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import float64


class Rule(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """The names of the state arrays that the rule keeps for each parameter."""

    def factors(self, rate: NDArray, steps: NDArray) -> Sequence[NDArray]:
        """Return the float64 numbers that are the same for every parameter in this step."""

    def applied(self, x: NDArray, gradient: NDArray, *others: NDArray) -> Sequence[NDArray]:
        """Return the new parameter and state, given the old state and then the factors."""


@pickling.register
@dataclass(frozen=True)
class Descent:
    # It is frozen, so `nd.jit` need only check that it is the same object.
    _traced_state = ()

    momentum: float
    decay: float
    is_nesterov: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def factors(self, rate: NDArray, steps: NDArray) -> Sequence[NDArray]:
        return (rate,)

    def applied(self, x: NDArray, gradient: NDArray, *others: NDArray) -> Sequence[NDArray]:
        rate = others[-1]
        if self.decay:
            gradient = gradient + self.decay * x
        if not self.momentum:
            return (x - rate * gradient,)
        velocity = self.momentum * others[0] + gradient
        direction = gradient + self.momentum * velocity if self.is_nesterov else velocity
        return x - rate * direction, velocity


@pickling.register
@dataclass(frozen=True)
class Moments:
    _traced_state = ()

    first: float
    second: float
    eps: float
    decay: float
    is_decoupled: bool

    names = ("mean", "variance")

    def factors(self, rate: NDArray, steps: NDArray) -> Sequence[NDArray]:
        """Include Adam's bias correction, which is needed because both averages start at 0."""
        count = steps.astype(float64)
        found = rate / (1 - self.first**count), 1 / (1 - self.second**count).sqrt()
        return (*found, 1 - rate * self.decay) if self.is_decoupled else found

    def applied(self, x: NDArray, gradient: NDArray, *others: NDArray) -> Sequence[NDArray]:
        mean, variance, rate, scale = others[:4]
        if self.is_decoupled:
            x = x * others[4]
        elif self.decay:
            gradient = gradient + self.decay * x
        mean = self.first * mean + (1 - self.first) * gradient
        variance = self.second * variance + (1 - self.second) * gradient * gradient
        return x - rate * mean / (variance.sqrt() * scale + self.eps), mean, variance
