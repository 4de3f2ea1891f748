"""The default generator, and the functions that only it has."""

from __future__ import annotations

import copy

from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import int64
from ndfuse._core.convert import Operand
from ndfuse._random.generator import Generator
from ndfuse._random.parameters import Size
from ndfuse._random.stream import Seed

generator = Generator()


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Return a new generator, or `seed` if it is a generator already.

    >>> nd.random.default_rng(0).random(3).shape
    (3,)
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


def rand(*shape: int, dtype: DTypeLike | None = None) -> NDArray:
    """Return `random(shape)`.

    >>> nd.random.rand(2, 3).shape
    (2, 3)
    """
    return generator.random(shape, dtype)


def randn(*shape: int, dtype: DTypeLike | None = None) -> NDArray:
    """Return `standard_normal(shape)`.

    >>> nd.random.randn(2, 3).shape
    (2, 3)
    """
    return generator.standard_normal(shape, dtype)


def randint(
    low: Operand, high: Operand | None = None, size: Size = None, dtype: DTypeLike = int64
) -> NDArray:
    """Return `integers(low, high, size, dtype)`.

    >>> nd.random.randint(5, 6).item()
    5
    """
    return generator.integers(low, high, size, dtype)


def get_state() -> object:
    """Return the default generator's state, for `set_state`. It can be pickled.

    >>> state, first = nd.random.get_state(), nd.random.rand().item()
    >>> nd.random.set_state(state)
    >>> nd.random.rand().item() == first
    True
    """
    return copy.copy(generator)


def set_state(state: object) -> None:
    """Make the default generator go on from what `get_state` gave."""
    if not isinstance(state, Generator):
        raise TypeError(
            f"set_state: needs what nd.random.get_state gave, got {type(state).__name__}"
        )
    generator.__setstate__(state.__getstate__())
