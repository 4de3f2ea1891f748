"""Refusing to turn the zeros into stored elements, unless that is asked for or costs little."""

from __future__ import annotations

import math

from ndfuse._array.ndarray import NDArray
from ndfuse._sparse.parts import Parts, to_dense

# A dense result may be this large, or this many times the sparse array's own size if that is more.
DENSE_BYTES = 256 << 20
DENSE_RATIO = 8


def would_fill(operation: str, what: str) -> ValueError:
    return ValueError(f"{operation}: {what} would fill in the zeros; call to_dense() first")


def is_affordable(x: Parts, nbytes: int) -> bool:
    return nbytes <= DENSE_BYTES or nbytes <= DENSE_RATIO * sum(part.nbytes for part in x.arrays)


def check_affordable(x: Parts, count: int, operation: str) -> None:
    """Raise if storing `count` elements would take far more memory than `x` does."""
    if not is_affordable(x, count * x.values.itemsize):
        raise ValueError(
            f"{operation}: would store {count:,} elements for a sparse array that stores "
            f"{x.values.size:,}; take a part of it, or call to_dense() if there is room"
        )


def affordably_dense(x: Parts, operation: str) -> NDArray:
    check_affordable(x, math.prod(x.shape), operation)
    return to_dense(x)
