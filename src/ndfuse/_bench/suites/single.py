"""One large operation at a time, on a contiguous matrix and on every other column of one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench.case import Array, Case, Data, Inputs, Namespace, Program, Suite
from ndfuse._bench.suites.extras import generator

_SIZES = [2001**2]


def _matrix(data: Data) -> Sequence[NDArray[Any]]:
    return [data.normal(data.side(), data.side())]


def _matrices(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), *_matrix(data)]


def _counts(data: Data) -> Sequence[NDArray[Any]]:
    """Return whole numbers, whose running totals are exact in any order."""
    return [data.integers(100, data.side(), data.side(), dtype=np.float32)]


def _narrow(data: Data) -> Sequence[NDArray[Any]]:
    return [data.normal(data.rows(3), 3)]


def _masked(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), data.normal(data.side(), data.side()) > 0]


def _row_mask(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), data.normal(data.side()) > 0]


def _numbered(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), np.argsort(data.normal(data.side()))]


def _places(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), data.integers(data.side(), data.side(), data.side())]


def _batch(side: int) -> Inputs:
    return lambda data: [*data.normal(2, data.rows(side * side), side, side)]


_PROGRAMS: dict[str, tuple[Inputs, Program]] = {
    "add": (_matrices, lambda xp, x, y: x + y),
    "compare": (_matrices, lambda xp, x, y: x < y),
    "exp": (_matrix, lambda xp, x: xp.exp(x)),
    "sin": (_matrix, lambda xp, x: xp.sin(x)),
    "where": (_masked, lambda xp, x, mask: xp.where(mask, x, 0.0)),
    "astype": (_matrix, lambda xp, x: xp.astype(x, xp.float64)),
    "transposing_copy": (_matrix, lambda xp, x: xp.ascontiguousarray(x.T)),
    "sum": (_counts, lambda xp, x: x.sum()),
    "sum_columns": (_matrix, lambda xp, x: x.sum(axis=0)),
    "sum_short_rows": (_narrow, lambda xp, x: x.sum(axis=1)),
    "max_short_rows": (_narrow, lambda xp, x: xp.max(x, axis=1)),
    "argmax_columns": (_matrix, lambda xp, x: xp.argmax(x, axis=0)),
    "variance": (_matrix, lambda xp, x: xp.var(x)),
    "variance_columns": (_matrix, lambda xp, x: xp.var(x, axis=0)),
    "cumsum_rows": (_counts, lambda xp, x: xp.cumsum(x, axis=1)),
    "cumsum_columns": (_counts, lambda xp, x: xp.cumsum(x, axis=0)),
    "select": (_masked, lambda xp, x, mask: x[mask]),
    "select_rows": (_row_mask, lambda xp, x, mask: x[mask]),
    "gather_rows": (_numbered, lambda xp, x, i: x[i]),
    "gather_columns": (_numbered, lambda xp, x, i: x[:, i]),
    "gather_along_rows": (_places, lambda xp, x, i: xp.take_along_axis(x, i, axis=1)),
    "scatter_rows": (_numbered, lambda xp, x, i: xp.assign(xp.empty_like(x), i, x)),
    "scatter_mask": (_masked, lambda xp, x, mask: xp.assign(x, mask, 1.0)),
    "sort": (_matrix, lambda xp, x: xp.sort(x.reshape(-1))),
    "sort_rows": (_matrix, lambda xp, x: xp.sort(x, axis=1)),
    "median_rows": (_matrix, lambda xp, x: xp.median(x, axis=1)),
    "concatenate": (_matrices, lambda xp, x, y: xp.concatenate([x, y], axis=1)),
    "stack_many": (
        _matrix,
        lambda xp, x: xp.stack([x[n : n + len(x) // 40 + 1] for n in range(40)]),
    ),
    "matmul_batch_4": (_batch(4), lambda xp, x, y: x @ y),
    "matmul_batch_16": (_batch(16), lambda xp, x, y: x @ y),
}


def _strided(name: str, inputs: Inputs, program: Program) -> Case:
    def widened(data: Data) -> Sequence[NDArray[Any]]:
        first, *others = inputs(data)
        return [first.repeat(2, axis=-1), *others]

    def narrowed(xp: Namespace, first: Array, *others: Array) -> Array:
        return program(xp, first[..., ::2], *others)

    return Case(f"{name}_strided", narrowed, widened, _SIZES)


def _drawn(method: str, in_torch: str) -> Case:
    def draw(xp: Namespace, x: Array) -> Array:
        if hasattr(xp, "manual_seed"):
            return getattr(xp, in_torch)(x.shape, dtype=x.dtype)
        return getattr(generator(xp), method)(x.shape, x.dtype)

    # The streams differ, so only the shapes are judged.
    return Case(method, draw, _matrix, _SIZES, ties=1)


_CASES = [
    *(Case(name, program, inputs, _SIZES) for name, (inputs, program) in _PROGRAMS.items()),
    _drawn("random", "rand"),
    _drawn("standard_normal", "randn"),
    *(_strided(name, *entry) for name, entry in _PROGRAMS.items()),
]

suite = Suite(
    peers=["numpy", "torch"], ratios=["eager"], cases={case.name: case for case in _CASES}
)
