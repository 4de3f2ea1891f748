"""Factorisations on a GPU, by cuSOLVER. What it cannot do, or fails at, is left to LAPACK.

A singular or non-finite matrix therefore gives the same errors and values as on the CPU.
"""

from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from ndfuse._backends import cuda
from ndfuse._core.library import Twin


def _are_finite_floats(cupy: Any, items: Any) -> bool:
    arrays = (x for x in items if isinstance(x, cupy.ndarray))
    return all(x.dtype.kind in "fc" and cupy.isfinite(x).all().item() for x in arrays)


def checked(function: Callable[..., Any]) -> Twin:
    """Return a GPU implementation that calls `function(cupy.linalg, *args)`.

    It returns `NotImplemented` if the call fails, or if an input or a result is not a finite float.
    """

    def twin(cupy: Any, *args: Any) -> Any:
        if not _are_finite_floats(cupy, args):
            return NotImplemented
        try:
            # By default CuPy ignores cuSOLVER's status code.
            with cuda.cupyx().errstate(linalg="raise"):
                found = function(cupy.linalg, *args)
        except LinAlgError:
            return NotImplemented
        results = found if isinstance(found, tuple) else [found]
        return found if _are_finite_floats(cupy, results) else NotImplemented

    return twin


def named(name: str) -> Twin:
    return checked(lambda linalg, *args: getattr(linalg, name)(*args))


@checked
def cholesky(linalg: Any, data: Any, upper: bool) -> Any:
    if upper:
        return linalg.cholesky(data.swapaxes(-1, -2)).swapaxes(-1, -2)
    return linalg.cholesky(data)


@checked
def solve(linalg: Any, a: Any, b: Any) -> Any:
    """Solve only if the stacks have equal shapes, because CuPy does not broadcast them."""
    is_matched = a.shape[:-1] == (b.shape if b.ndim == 1 else b.shape[:-1])
    return linalg.solve(a, b) if is_matched else NotImplemented


@checked
def svdvals(linalg: Any, data: Any) -> Any:
    return linalg.svd(data, compute_uv=False)
