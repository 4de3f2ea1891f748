"""The Array API's families beyond arithmetic, each on 16 elements and on a million."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndfuse._bench.case import Case, Data, Inputs, Program, Suite

SIZES = [16, 2**20]


def _side(data: Data) -> int:
    return round(float(data.size**0.5))


def _vector(data: Data) -> Sequence[NDArray[Any]]:
    return [data.normal(data.size)]


def _matrix(data: Data) -> Sequence[NDArray[Any]]:
    return [data.normal(_side(data), _side(data))]


def _matrices(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), *_matrix(data)]


def _positive(data: Data) -> Sequence[NDArray[Any]]:
    (x,) = _matrix(data)
    return [(x + x.T) / len(x) + 2 * np.eye(len(x), dtype=x.dtype)]


def _tall(data: Data) -> Sequence[NDArray[Any]]:
    width = min(_side(data), 32)
    return [data.normal(data.size // width, width)]


def _points(data: Data) -> Sequence[NDArray[Any]]:
    return [data.normal(data.rows(3), 3), data.normal(data.rows(3), 3)]


def _labels(data: Data) -> Sequence[NDArray[Any]]:
    return [data.integers(_side(data), data.size)]


def _lookup(data: Data) -> Sequence[NDArray[Any]]:
    return [*_vector(data), data.integers(data.size, data.size)]


def _rows(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), data.integers(_side(data), _side(data))]


def _places(data: Data) -> Sequence[NDArray[Any]]:
    return [*_matrix(data), data.integers(_side(data), _side(data), _side(data))]


def _masked(data: Data) -> Sequence[NDArray[Any]]:
    return [*_vector(data), data.normal(data.size) > 0]


def _table(data: Data) -> Sequence[NDArray[Any]]:
    return [np.sort(data.normal(_side(data))), *_vector(data)]


_PROGRAMS: dict[str, tuple[Inputs, Program]] = {
    "concat": (_matrices, lambda xp, x, y: xp.concat([x, y])),
    "concat_computed": (_matrices, lambda xp, x, y: xp.concat([x * y, x + y], axis=1)),
    "stack": (_matrices, lambda xp, x, y: xp.stack([x, y], axis=-1)),
    "roll": (_matrix, lambda xp, x: xp.roll(x, 1, axis=1)),
    "flip": (_matrix, lambda xp, x: xp.flip(x, axis=1) + x),
    "tile": (_matrix, lambda xp, x: xp.tile(x, (1, 2))),
    "repeat": (_vector, lambda xp, x: xp.repeat(x, 2)),
    "meshgrid": (_matrix, lambda xp, x: xp.hypot(*xp.meshgrid(x[0], x[1]))),
    "tril": (_matrix, lambda xp, x: xp.tril(x)),
    "cumsum": (_labels, lambda xp, x: xp.cumsum(x)),
    "cumsum_rows": (_matrix, lambda xp, x: xp.cumsum(x, axis=1)),
    "cumsum_columns": (_matrix, lambda xp, x: xp.cumsum(x, axis=0)),
    "diff": (_vector, lambda xp, x: xp.diff(x)),
    "sort": (_vector, lambda xp, x: xp.sort(x)),
    "sort_rows": (_matrix, lambda xp, x: xp.sort(x)),
    "argsort": (_vector, lambda xp, x: xp.argsort(x, stable=True)),
    "argsort_rows": (_matrix, lambda xp, x: xp.argsort(x, stable=True)),
    "searchsorted": (_table, lambda xp, table, x: xp.searchsorted(table, x)),
    "nonzero": (_matrix, lambda xp, x: xp.nonzero(x > 0)),
    "count_nonzero": (_vector, lambda xp, x: xp.count_nonzero(x)),
    "unique_counts": (_labels, lambda xp, x: tuple(xp.unique_counts(x))),
    "unique_inverse": (_labels, lambda xp, x: tuple(xp.unique_inverse(x))),
    "isin": (_labels, lambda xp, x: xp.isin(x, x[:4])),
    "take": (_lookup, lambda xp, x, i: xp.take(x, i)),
    "take_along_axis": (_places, lambda xp, x, i: xp.take_along_axis(x, i, axis=1)),
    "index_elements": (_lookup, lambda xp, x, i: x[i]),
    "index_rows": (_rows, lambda xp, x, i: x[i]),
    "index_columns": (_rows, lambda xp, x, i: x[:, i]),
    "index_pairs": (_places, lambda xp, x, i: x[i, i[::-1]]),
    "index_mask": (_masked, lambda xp, x, mask: x[mask]),
    "assign_mask": (_masked, lambda xp, x, mask: xp.assign(x, mask, 1.0)),
    "assign_elements": (_lookup, lambda xp, x, i: xp.assign(x, i, 1.0)),
    "tensordot": (_matrices, lambda xp, x, y: xp.tensordot(x, y, axes=1)),
    "vecdot": (_matrices, lambda xp, x, y: xp.vecdot(x, y)),
    "trace": (_matrix, lambda xp, x: xp.trace(x)),
    "norm": (_vector, lambda xp, x: xp.linalg.norm(x)),
    "norm_rows": (_matrix, lambda xp, x: xp.linalg.vector_norm(x, axis=1)),
    "cross": (_points, lambda xp, x, y: xp.linalg.cross(x, y)),
    "solve": (_positive, lambda xp, x: xp.linalg.solve(x, x[0])),
    "cholesky": (_positive, lambda xp, x: xp.linalg.cholesky(x)),
    "svdvals": (_tall, lambda xp, x: xp.linalg.svdvals(x)),
    "rfft": (_vector, lambda xp, x: abs(xp.fft.rfft(x))),
    "fft2": (_matrix, lambda xp, x: abs(xp.fft.fft2(x))),
    "numpy_dispatch": (_vector, lambda xp, x: np.mean(np.exp(x) * x)),
}

suite = Suite(
    peers=["numpy"],
    ratios=["numpy"],
    cases={name: Case(name, run, inputs, SIZES) for name, (inputs, run) in _PROGRAMS.items()},
)
