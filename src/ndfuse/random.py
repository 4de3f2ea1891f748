"""Random numbers that fuse into kernels. The functions draw from one default `Generator`."""

from ndfuse._random.default import default_rng, rand, randint, randn
from ndfuse._random.default import generator as _generator
from ndfuse._random.generator import Generator

bernoulli = _generator.bernoulli
choice = _generator.choice
exponential = _generator.exponential
integers = _generator.integers
normal = _generator.normal
permutation = _generator.permutation
random = _generator.random
seed = _generator.seed
shuffle = _generator.shuffle
spawn = _generator.spawn
standard_exponential = _generator.standard_exponential
standard_normal = _generator.standard_normal
truncated_normal = _generator.truncated_normal
uniform = _generator.uniform

__all__ = [
    "Generator",
    "bernoulli",
    "choice",
    "default_rng",
    "exponential",
    "integers",
    "normal",
    "permutation",
    "rand",
    "randint",
    "randn",
    "random",
    "seed",
    "shuffle",
    "spawn",
    "standard_exponential",
    "standard_normal",
    "truncated_normal",
    "uniform",
]
