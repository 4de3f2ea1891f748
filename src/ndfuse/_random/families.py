"""The distributions that take more than one counter's bits for an element, or transform others.

Those that reject draws are NumPy's samplers. Each call seeds one from the key and a fresh counter,
which are ordinary arguments, so a replay of a traced function draws anew.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data, float64, uint32, uint64
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.exponentials import exp
from ndfuse._ops.operands import real_array
from ndfuse._random.distributions import Distributions
from ndfuse._random.parameters import (
    Size,
    as_parameter,
    chance,
    float_dtypes,
    not_negative,
    positive,
    require,
    rounding_of,
    shape_for,
    trials,
)

# A Poisson count with a larger mean might not fit in int64.
_LARGEST_MEAN = 9e18


def _sample(name: str, shape: Shape, key: Any, counter: Any, *given: Any) -> Any:
    generator = np.random.default_rng(np.array([key, counter], uint64).view(uint32))
    if name == "multinomial":
        given = given[0], _within_one(given[1])
    return np.asarray(getattr(generator, name)(*given, size=shape))[()]


def _within_one(p: Data) -> Data:
    """Rescale sums just over 1: `multinomial` allows more rounding error than NumPy's sampler."""
    scaled: Data = p / np.maximum(p[..., :-1].sum(-1, keepdims=True), 1)
    return scaled


def _root(covariance: Data, tolerance: float) -> Data:
    """Return the symmetric square root, which exists even where Cholesky fails (if singular)."""
    if not np.isfinite(covariance).all():
        raise ValueError("needs a finite covariance, got a NaN or an infinity")
    values, vectors = np.linalg.eigh(covariance)
    slack = tolerance * np.abs(covariance).max()
    if values[0] < -slack or np.abs(covariance - covariance.T).max() > slack:
        raise ValueError("needs a covariance that is symmetric and positive semidefinite")
    root: Data = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    return root


class Families(Distributions):
    """The generator's methods for which one large draw differs from several small ones."""

    def _sampled(self, name: str, shape: Shape, *given: Any) -> NDArray:
        return at_once(name, _sample, name, shape, *self._reserve(1), *given)

    def _floats(self, name: str, size: Size, dtype: DTypeLike | None, *given: Any) -> NDArray:
        _, dtype = float_dtypes(dtype, name)
        return astype(self._sampled(name, shape_for(size, name, *given), *given), dtype, copy=False)

    @composite
    def lognormal(
        self,
        mean: Operand = 0.0,
        sigma: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw numbers whose logarithms are normal, with this mean and standard deviation.

        >>> round(nd.log(nd.random.Generator(0).lognormal(3, 1, 10_000)).mean().item())
        3
        """
        working, dtype = float_dtypes(dtype, "lognormal")
        middle = as_parameter(mean, working, "lognormal")
        spread = not_negative(sigma, "a sigma", "lognormal", working)
        x = self.standard_normal(shape_for(size, "lognormal", middle, spread), working)
        return astype(exp(x * spread + middle), dtype, copy=False)

    @composite
    def laplace(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw from the distribution that falls off exponentially on both sides of `loc`.

        >>> round(abs(nd.random.Generator(0).laplace(0, 2, 10_000)).mean().item())
        2
        """
        working, dtype = float_dtypes(dtype, "laplace")
        middle = as_parameter(loc, working, "laplace")
        spread = not_negative(scale, "a scale", "laplace", working)
        shape = shape_for(size, "laplace", middle, spread)
        x = self.standard_exponential(shape, working) - self.standard_exponential(shape, working)
        return astype(x * spread + middle, dtype, copy=False)

    @composite
    def multivariate_normal(
        self, mean: Operand, cov: Operand, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw normal vectors, along a last axis, with this mean and covariance matrix.

        >>> nd.random.Generator(0).multivariate_normal([0, 5], [[1, 0.5], [0.5, 1]], 3).shape
        (3, 2)
        """
        name = "multivariate_normal"
        _, dtype = float_dtypes(dtype, name)
        mean, cov, shape = real_array(mean, name), real_array(cov, name), shape_for(size, name)
        if mean.ndim != 1 or not mean.size or cov.shape != mean.shape * 2:
            raise ValueError(
                f"{name}: needs shapes (n,) and (n, n), got {mean.shape} and {cov.shape}"
            )
        root = at_once(name, _root, astype(cov, float64, copy=False), rounding_of(cov))
        x = self.standard_normal((*shape, mean.size), float64)
        return astype(x @ root + mean, dtype, copy=False)

    @composite
    def gamma(
        self,
        shape: Operand,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw from the gamma distribution, whose mean is `shape * scale`.

        >>> round(nd.random.Generator(0).gamma(2, 3, 10_000).mean().item())
        6
        """
        _, dtype = float_dtypes(dtype, "gamma")
        order = not_negative(shape, "a shape", "gamma")
        spread = not_negative(scale, "a scale", "gamma")
        x = self._sampled("gamma", shape_for(size, "gamma", order, spread), order)
        return astype(x * spread, dtype, copy=False)

    @composite
    def beta(
        self, a: Operand, b: Operand, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw from the beta distribution, whose mean is `a / (a + b)`.

        >>> round(nd.random.Generator(0).beta(1, 4, 10_000).mean().item(), 1)
        0.2
        """
        return self._floats("beta", size, dtype, positive(a, "a", "beta"), positive(b, "b", "beta"))

    @composite
    def chisquare(
        self, df: Operand, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw from the chi-squared distribution with `df` degrees of freedom.

        >>> round(nd.random.Generator(0).chisquare(3, 10_000).mean().item())
        3
        """
        return self._floats("chisquare", size, dtype, positive(df, "df", "chisquare"))

    @composite
    def standard_t(
        self, df: Operand, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw from Student's t distribution with `df` degrees of freedom.

        >>> nd.random.Generator(0).standard_t(5, (2, 3)).shape
        (2, 3)
        """
        return self._floats("standard_t", size, dtype, positive(df, "df", "standard_t"))

    @composite
    def dirichlet(
        self, alpha: Operand, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw shares that add up to 1 along a last axis, on average in proportion to `alpha`.

        >>> nd.random.Generator(0).dirichlet([1, 2, 3], 2).sum(-1).round(9).tolist()
        [1.0, 1.0]
        """
        name = "dirichlet"
        _, dtype = float_dtypes(dtype, name)
        alpha = real_array(alpha, name)
        if alpha.ndim != 1:
            raise ValueError(f"{name}: needs a vector as alpha, got shape {alpha.shape}")
        weights = not_negative(alpha, "an alpha", name)
        return astype(self._sampled(name, shape_for(size, name), weights), dtype, copy=False)

    @composite
    def poisson(self, lam: Operand = 1.0, size: Size = None) -> NDArray:
        """Draw counts from the Poisson distribution with mean `lam`.

        >>> round(nd.random.Generator(0).poisson(4, 10_000).mean().item())
        4
        """
        mean = not_negative(lam, "a mean", "poisson")
        require("poisson", f"a mean up to {_LARGEST_MEAN}", lambda x: x <= _LARGEST_MEAN, mean)
        return self._sampled("poisson", shape_for(size, "poisson", mean), mean)

    @composite
    def binomial(self, n: Operand, p: Operand, size: Size = None) -> NDArray:
        """Draw how many of `n` trials succeed, each with probability `p`.

        >>> nd.random.Generator(0).binomial(5, [0.0, 1.0]).tolist()
        [0, 5]
        """
        count, odds = trials(n, "binomial"), chance(p, "binomial")
        return self._sampled("binomial", shape_for(size, "binomial", count, odds), count, odds)

    @composite
    def multinomial(self, n: Operand, pvals: Operand, size: Size = None) -> NDArray:
        """Draw how many of `n` trials have each outcome, along a last axis.

        As in NumPy, the last outcome has whatever probability the others leave.

        >>> nd.random.Generator(0).multinomial(5, [0.0, 1.0, 0.0]).tolist()
        [0, 5, 0]
        """
        name = "multinomial"
        count, pvals = trials(n, name), real_array(pvals, name)
        if not (pvals.ndim and pvals.shape[-1]):
            raise ValueError(f"{name}: needs at least one probability, got shape {pvals.shape}")
        chances, limit = chance(pvals, name), 1 + rounding_of(pvals)
        totals = pvals[..., :-1].sum(-1, dtype=float64)
        require(name, "probabilities that add up to at most 1", lambda x: x <= limit, totals)
        return self._sampled(name, shape_for(size, name, count, totals), count, chances)
