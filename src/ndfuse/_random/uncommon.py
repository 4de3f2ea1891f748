"""The rarer distributions. NumPy's samplers draw most of them, as `families` describes."""

from __future__ import annotations

from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import float64
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.arithmetic import sqrt
from ndfuse._ops.elementwise.logic import where
from ndfuse._random.families import Families
from ndfuse._random.parameters import (
    Size,
    as_parameter,
    chance,
    not_negative,
    positive,
    require,
    shape_for,
    trials,
)


class Uncommon(Families):
    """Each has NumPy's parameters."""

    @composite
    def standard_gamma(
        self, shape: Operand, size: Size = None, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Return `gamma` with a scale of 1.

        >>> round(nd.random.Generator(0).standard_gamma(2, 10_000).mean().item())
        2
        """
        return self.gamma(shape, 1.0, size, dtype=dtype)

    @composite
    def standard_cauchy(self, size: Size = None) -> NDArray:
        """Draw from the Cauchy distribution, half of which lies between -1 and 1.

        >>> round(abs(nd.random.Generator(0).standard_cauchy(10_000)).median().item())
        1
        """
        return self._floats("standard_cauchy", size, None)

    def _located(self, name: str, loc: Operand, scale: Operand, size: Size) -> NDArray:
        given = as_parameter(loc, float64, name), not_negative(scale, "a scale", name)
        return self._floats(name, size, None, *given)

    @composite
    def gumbel(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> NDArray:
        """Draw from the Gumbel distribution of maxima, whose mode is `loc`.

        >>> round(nd.random.Generator(0).gumbel(size=10_000).mean().item(), 1)
        0.6
        """
        return self._located("gumbel", loc, scale, size)

    @composite
    def logistic(self, loc: Operand = 0.0, scale: Operand = 1.0, size: Size = None) -> NDArray:
        """Draw from the distribution whose distribution function is a sigmoid.

        >>> round(nd.random.Generator(0).logistic(3, size=10_000).mean().item())
        3
        """
        return self._located("logistic", loc, scale, size)

    @composite
    def vonmises(self, mu: Operand, kappa: Operand, size: Size = None) -> NDArray:
        """Draw angles from -pi to pi, which a greater `kappa` gathers more closely round `mu`.

        >>> round(nd.random.Generator(0).vonmises(1, 50, 10_000).mean().item())
        1
        """
        given = as_parameter(mu, float64, "vonmises"), not_negative(kappa, "a kappa", "vonmises")
        return self._floats("vonmises", size, None, *given)

    @composite
    def rayleigh(self, scale: Operand = 1.0, size: Size = None) -> NDArray:
        """Draw the lengths of plane vectors whose coordinates are normal with this scale.

        >>> round((nd.random.Generator(0).rayleigh(1, 10_000) ** 2).mean().item())
        2
        """
        return self._floats("rayleigh", size, None, not_negative(scale, "a scale", "rayleigh"))

    @composite
    def weibull(self, a: Operand, size: Size = None) -> NDArray:
        """Draw standard exponential numbers, raised to `1 / a`.

        >>> round(nd.random.Generator(0).weibull(1, 10_000).mean().item())
        1
        """
        return self._floats("weibull", size, None, not_negative(a, "a", "weibull"))

    @composite
    def pareto(self, a: Operand, size: Size = None) -> NDArray:
        """Draw from Pareto's distribution, moved to start at 0 as NumPy's is.

        >>> round(nd.random.Generator(0).pareto(1, 10_000).median().item())
        1
        """
        return self._floats("pareto", size, None, positive(a, "a", "pareto"))

    @composite
    def triangular(
        self, left: Operand, mode: Operand, right: Operand, size: Size = None
    ) -> NDArray:
        """Draw from a density that rises straight from `left` to `mode`, and falls to `right`.

        >>> round(nd.random.Generator(0).triangular(0, 3, 3, 10_000).mean().item())
        2
        """
        given = [as_parameter(x, float64, "triangular") for x in (left, mode, right)]
        need = "left <= mode <= right, and left < right"
        require("triangular", need, lambda a, b, c: (a <= b) & (b <= c) & (a < c), *given)
        low, peak, high = given
        share, width = self.random(shape_for(size, "triangular", *given), float64), high - low
        is_rising = share * width < peak - low
        area = where(is_rising, share * (peak - low), (1 - share) * (high - peak))
        run = sqrt(area * width)
        return astype(where(is_rising, low + run, high - run), settings.default_float, copy=False)

    @composite
    def geometric(self, p: Operand, size: Size = None) -> NDArray:
        """Draw how many trials it takes for one to succeed, each with probability `p`.

        >>> nd.random.Generator(0).geometric(1.0, 2).tolist()
        [1, 1]
        """
        odds = chance(positive(p, "p", "geometric"), "geometric")
        return self._sampled("geometric", shape_for(size, "geometric", odds), odds)

    @composite
    def negative_binomial(self, n: Operand, p: Operand, size: Size = None) -> NDArray:
        """Draw how many trials fail before `n` have succeeded, each with probability `p`.

        >>> nd.random.Generator(0).negative_binomial(3, 1.0, 2).tolist()
        [0, 0]
        """
        name = "negative_binomial"
        given = positive(n, "n", name), chance(positive(p, "p", name), name)
        return self._sampled(name, shape_for(size, name, *given), *given)

    @composite
    def hypergeometric(
        self, ngood: Operand, nbad: Operand, nsample: Operand, size: Size = None
    ) -> NDArray:
        """Draw how many are good, of `nsample` that are taken without replacement.

        >>> nd.random.Generator(0).hypergeometric(2, 3, 5).item()
        2
        """
        name = "hypergeometric"
        given = [trials(count, name) for count in (ngood, nbad, nsample)]
        require(name, "nsample up to ngood + nbad", lambda a, b, c: c <= a + b, *given)
        return self._sampled(name, shape_for(size, name, *given), *given)
