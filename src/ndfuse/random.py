"""Random numbers that fuse into kernels. The functions draw from one default `Generator`."""

from ndfuse._random.default import default_rng, rand, randint, randn
from ndfuse._random.default import generator as _generator
from ndfuse._random.generator import Generator

bernoulli = _generator.bernoulli
beta = _generator.beta
binomial = _generator.binomial
chisquare = _generator.chisquare
choice = _generator.choice
dirichlet = _generator.dirichlet
exponential = _generator.exponential
gamma = _generator.gamma
integers = _generator.integers
laplace = _generator.laplace
lognormal = _generator.lognormal
multinomial = _generator.multinomial
multivariate_normal = _generator.multivariate_normal
normal = _generator.normal
permutation = _generator.permutation
poisson = _generator.poisson
random = _generator.random
seed = _generator.seed
shuffle = _generator.shuffle
spawn = _generator.spawn
standard_exponential = _generator.standard_exponential
standard_normal = _generator.standard_normal
standard_t = _generator.standard_t
truncated_normal = _generator.truncated_normal
uniform = _generator.uniform

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "integers",
    "laplace",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "rand",
    "randint",
    "randn",
    "random",
    "seed",
    "shuffle",
    "spawn",
    "standard_exponential",
    "standard_normal",
    "standard_t",
    "truncated_normal",
    "uniform",
]
