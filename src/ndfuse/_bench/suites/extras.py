"""Random numbers, BLAS and NumPy's functions beyond the standard, each against NumPy's own call.

Where NumPy has no such function, it runs what its users write instead.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench.case import Array, Case, Data, Namespace, Program, Suite

_SIZES = (16, 2**20)


def _inputs(data: Data) -> Sequence[NDArray[Any]]:
    """Return two square matrices, and a label for each element that is also the number of a row."""
    side = round(data.size**0.5)
    return [data.normal(side, side), data.uniform(0.5, 2, side, side), data.integers(side, side**2)]


def _own(name: str, otherwise: Program) -> Program:
    """Return the program that calls ndfuse's function `name`, or else `otherwise`."""
    return lambda xp, *args: getattr(xp, name)(*args) if hasattr(xp, name) else otherwise(*args)


def _scipy(module: str, name: str) -> Program:
    def call(*args: Any, **options: Any) -> Array:
        import scipy

        return getattr(getattr(scipy, module), name)(*args, **options)

    return call


def _largest(x: Array, k: int) -> tuple[Array, Array]:
    places = np.argpartition(x, -k)[..., -k:]
    places = np.take_along_axis(places, np.argsort(-np.take_along_axis(x, places, -1)), -1)
    return np.take_along_axis(x, places, -1), places


def _scattered(x: Array, indices: Array, updates: Array, op: str) -> Array:
    np.add.at(x, indices, updates)
    return x


def _solved(xp: Namespace, a: Array, b: Array) -> Array:
    if hasattr(xp, "blas"):
        return xp.blas.trsm(1, a, b, unit_diagonal=True)
    return _scipy("linalg", "solve_triangular")(a, b, unit_diagonal=True, check_finite=False)


_gelu = _own("gelu", lambda x: x * _scipy("special", "ndtr")(x))
_logsumexp = _own("logsumexp", _scipy("special", "logsumexp"))
_one_hot = _own("one_hot", lambda labels, n: (labels[:, None] == np.arange(n)).astype(float))
_running_max = _own("cumulative_max", np.maximum.accumulate)
_scatter = _own("scatter_update", _scattered)
_topk = _own("topk", _largest)
_windows = _own("sliding_window_view", np.lib.stride_tricks.sliding_window_view)

_PROGRAMS: dict[str, Program] = {
    "dot": lambda xp, x, y, n: xp.dot(x.ravel(), y.ravel()),
    "outer": lambda xp, x, y, n: xp.outer(x[0], y[0]),
    "kron": lambda xp, x, y, n: xp.kron(x[::2, ::2], y[:2, :2]),
    "einsum_rows": lambda xp, x, y, n: xp.einsum("ij,ij->i", x, y),
    "einsum_matrices": lambda xp, x, y, n: xp.einsum("ij,kj->ik", x, y, optimize=True),
    "median": lambda xp, x, y, n: xp.median(y),
    "percentile_columns": lambda xp, x, y, n: xp.percentile(x, [10, 90], axis=0),
    "isclose": lambda xp, x, y, n: xp.isclose(x, x * 2),
    "argwhere": lambda xp, x, y, n: xp.argwhere(x > 1),
    "degrees": lambda xp, x, y, n: xp.degrees(x),
    "fmod": lambda xp, x, y, n: xp.fmod(x, y),
    "vstack": lambda xp, x, y, n: xp.vstack([x, y]),
    "column_stack": lambda xp, x, y, n: xp.column_stack([x.ravel(), y.ravel()]),
    "pad": lambda xp, x, y, n: xp.pad(x, 2),
    "pad_reflect": lambda xp, x, y, n: xp.pad(x, 2, "reflect"),
    "diag": lambda xp, x, y, n: xp.diag(x[0]),
    "one_hot": lambda xp, x, y, n: _one_hot(xp, n[: len(x)], len(x)),
    "nansum": lambda xp, x, y, n: xp.nansum(y),
    "nanmean_columns": lambda xp, x, y, n: xp.nanmean(y, axis=0),
    "nanstd": lambda xp, x, y, n: xp.nanstd(x),
    "nanmax": lambda xp, x, y, n: xp.nanmax(x),
    "nanargmax": lambda xp, x, y, n: xp.nanargmax(x),
    "nan_to_num": lambda xp, x, y, n: xp.nan_to_num(x),
    "cumulative_max": lambda xp, x, y, n: _running_max(xp, x.ravel()),
    "histogram": lambda xp, x, y, n: xp.histogram(xp.floor(x * 9), 50),
    "bincount": lambda xp, x, y, n: xp.bincount(n),
    "digitize": lambda xp, x, y, n: xp.digitize(x, [-1, 0, 0.5, 1]),
    "unique": lambda xp, x, y, n: xp.unique(n),
    "topk": lambda xp, x, y, n: tuple(_topk(xp, x, 3)),
    "window_mean": lambda xp, x, y, n: _windows(xp, y.ravel(), 8).mean(axis=1),
    "logsumexp": lambda xp, x, y, n: _logsumexp(xp, x, 1),
    "gelu": lambda xp, x, y, n: _gelu(xp, x),
    "average": lambda xp, x, y, n: xp.average(x, axis=1, weights=y),
    "ptp": lambda xp, x, y, n: xp.ptp(x),
    "corrcoef": lambda xp, x, y, n: xp.corrcoef(x.ravel()[: x.size // 4 * 4].reshape(4, -1)),
    "interp": lambda xp, x, y, n: xp.interp(x, xp.linspace(-3, 3, len(y)), y[0]),
    "convolve": lambda xp, x, y, n: xp.convolve(x.ravel(), y[0, :5]),
    "convolve_long": lambda xp, x, y, n: xp.convolve(x.ravel(), y[0, :100], "same"),
    "gradient": lambda xp, x, y, n: xp.gradient(x),
    "trapezoid": lambda xp, x, y, n: xp.trapezoid(y),
    "polyval": lambda xp, x, y, n: xp.polyval(y[0, :4], x),
    "scatter_elements": lambda xp, x, y, n: _scatter(xp, y[0].copy(), n, y.ravel(), "add"),
    "scatter_rows": lambda xp, x, y, n: _scatter(xp, x.copy(), n[: len(x)], y, "add"),
    "trsm": lambda xp, x, y, n: _solved(xp, x / len(x), y),
}

_DRAWS: dict[str, Program] = {
    "random": lambda rng, n: rng.random(n),
    "random_float32": lambda rng, n: rng.random(n, np.float32),
    "random_normal": lambda rng, n: rng.normal(1, 2, n),
    "random_normal_float32": lambda rng, n: rng.standard_normal(n, np.float32),
    "random_exponential": lambda rng, n: rng.exponential(2, n),
    "random_integers": lambda rng, n: rng.integers(0, 1000, n),
    "random_bytes": lambda rng, n: rng.integers(0, 256, n, np.uint8),
    "random_permutation": lambda rng, n: rng.permutation(n),
    "random_sample": lambda rng, n: rng.choice(10**9, n, replace=False),
}


@cache
def generator(xp: Namespace) -> Any:
    return xp.random.default_rng(0)


def _drawing(draw: Program) -> Program:
    return lambda xp, x, y, n: draw(generator(xp), n.size)


suite = Suite(
    peers=["numpy"],
    ratios=["numpy"],
    cases={name: Case(name, program, _inputs, _SIZES) for name, program in _PROGRAMS.items()}
    # The two streams differ, so only the shapes are judged here. The tests judge the numbers.
    | {name: Case(name, _drawing(draw), _inputs, _SIZES, ties=1) for name, draw in _DRAWS.items()},
)
