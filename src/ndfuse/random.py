"""Random numbers that fuse into kernels. The functions draw from one default `Generator`."""

from numpy.random import SeedSequence

from ndfuse._random.default import default_rng, get_state, rand, randint, randn, set_state
from ndfuse._random.default import generator as _generator
from ndfuse._random.generator import Generator
from ndfuse._random.legacy import RandomState

bernoulli = _generator.bernoulli
beta = _generator.beta
binomial = _generator.binomial
chisquare = _generator.chisquare
choice = _generator.choice
dirichlet = _generator.dirichlet
exponential = _generator.exponential
gamma = _generator.gamma
geometric = _generator.geometric
gumbel = _generator.gumbel
hypergeometric = _generator.hypergeometric
integers = _generator.integers
laplace = _generator.laplace
logistic = _generator.logistic
lognormal = _generator.lognormal
multinomial = _generator.multinomial
multivariate_normal = _generator.multivariate_normal
negative_binomial = _generator.negative_binomial
normal = _generator.normal
pareto = _generator.pareto
permutation = _generator.permutation
poisson = _generator.poisson
random = _generator.random
rayleigh = _generator.rayleigh
seed = _generator.seed
shuffle = _generator.shuffle
spawn = _generator.spawn
standard_cauchy = _generator.standard_cauchy
standard_exponential = _generator.standard_exponential
standard_gamma = _generator.standard_gamma
standard_normal = _generator.standard_normal
standard_t = _generator.standard_t
triangular = _generator.triangular
truncated_normal = _generator.truncated_normal
uniform = _generator.uniform
vonmises = _generator.vonmises
weibull = _generator.weibull

# NumPy's older names for `random`.
random_sample = ranf = sample = _generator.random

__all__ = [
    "Generator",
    "RandomState",
    "SeedSequence",
    "bernoulli",
    "beta",
    "binomial",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "geometric",
    "get_state",
    "gumbel",
    "hypergeometric",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "normal",
    "pareto",
    "permutation",
    "poisson",
    "rand",
    "randint",
    "randn",
    "random",
    "random_sample",
    "ranf",
    "rayleigh",
    "sample",
    "seed",
    "set_state",
    "shuffle",
    "spawn",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "truncated_normal",
    "uniform",
    "vonmises",
    "weibull",
]
