"""What a sparse array is made of, and conversions between the formats.

Indices are always in range and free of repeats, and nothing ever writes to them. They are sorted,
except in a product of two sparse matrices or a choice of columns: sorting those takes longer than
computing them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, from_data, several_at_once
from ndfuse._core.ownership import outside
from ndfuse._graph.operations import keeps
from ndfuse._sparse import kernels

Format: TypeAlias = Literal["coo", "csr", "row_sparse"]


@pickling.register
@dataclass(frozen=True, eq=False)
class Parts:
    """`keys` are CSR's columns, row-sparse's rows, or COO's positions in row-major order."""

    format: Format
    shape: Shape
    values: NDArray
    keys: NDArray
    pointers: NDArray | None = None
    _: KW_ONLY
    is_sorted: bool = True

    @property
    def arrays(self) -> tuple[NDArray, ...]:
        return (self.values, self.keys, *(() if self.pointers is None else (self.pointers,)))

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    def each(self, function: Callable[[NDArray], NDArray]) -> Parts:
        pointers = None if self.pointers is None else function(self.pointers)
        values, keys = function(self.values), function(self.keys)
        return replace(self, values=values, keys=keys, pointers=pointers)


@pickling.register
class Store:
    """Parts, and the other forms of a matrix that have been needed so far.

    Those last as long as the parts do, so a workspace that happens to be open must not own them.
    """

    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    @cached_property
    def csr(self) -> Parts:
        with outside():
            return convert(self.parts, "csr")

    @cached_property
    def _sorted(self) -> Store:
        with outside():
            return Store(in_order(self.parts))

    @property
    def sorted(self) -> Store:
        return self if self.parts.is_sorted else self._sorted

    @cached_property
    def transposed(self) -> Store:
        with outside():
            return Store(transpose(self.parts, (1, 0)))


def as_format(format: str, shape: Shape, operation: str) -> Format:
    """Return the format's name, if an array of this shape can have it."""
    for known in get_args(Format):
        if isinstance(format, str) and format.lower() == known:
            if len(shape) != 2 if known == "csr" else not shape:
                needed = "two axes" if known == "csr" else "at least one axis"
                raise ValueError(f"{operation}: {known} needs {needed}, got shape {shape}")
            return known  # type: ignore[no-any-return]
    raise ValueError(f"{operation}: format must be one of {get_args(Format)}, got {format!r}")


def common_format(*formats: Format) -> Format:
    """Return the format of a result that is made from arrays in these."""
    return "csr" if "csr" in formats else "coo" if "coo" in formats else "row_sparse"


def in_order(x: Parts) -> Parts:
    if x.is_sorted:
        return x
    return Parts("csr", x.shape, *from_data("sort", kernels.csr_sorted, *x.arrays, x.shape[1]))


def from_dense(x: NDArray, format: Format) -> Parts:
    if format == "row_sparse":
        return Parts(format, x.shape, *from_data("to_sparse", kernels.nonzero_rows, x))
    found = Parts("coo", x.shape, *from_data("to_sparse", kernels.nonzero_elements, x))
    return convert(found, format)


def to_dense(x: Parts) -> NDArray:
    kernel = kernels.csr_dense if x.format == "csr" else kernels.scattered
    rule = _by_csr_values if x.format == "csr" else _by_values
    return at_once("to_dense", kernel, *x.arrays, x.shape, derivative=(rule,))


@keeps(1)
def _by_values(g: NDArray, _y: Any, _values: Any, keys: NDArray, _shape: Shape) -> NDArray:
    return g.take(keys, None if len(_values.shape) == 1 else 0)


@keeps(1, 2)
def _by_csr_values(
    g: NDArray, _y: Any, _values: Any, columns: NDArray, pointers: NDArray, shape: Shape
) -> NDArray:
    return g.take(at_once("to_dense", kernels.csr_keys, columns, pointers, shape[1]))


def _elements_of_rows(values: Data, rows: Data, row_size: int) -> tuple[Data, Data]:
    values, keys = kernels.nonzero_elements(values)
    stored, within = np.divmod(keys, max(row_size, 1))
    return values, rows[stored] * row_size + within


def _rows_of_elements(values: Data, keys: Data, row_shape: Shape) -> tuple[Data, Data]:
    row_size = math.prod(row_shape)
    rows, within = np.divmod(keys, max(row_size, 1))
    rows, stored = np.unique(rows, return_inverse=True)
    return kernels.scattered(values, stored * row_size + within, (len(rows), *row_shape)), rows


def convert(x: Parts, format: Format) -> Parts:
    """Every conversion goes by way of COO."""
    if x.format == format:
        return x
    name = "to_sparse"
    values, keys = x.values, x.keys
    if x.format == "csr":
        keys = at_once(name, kernels.csr_keys, keys, x.pointers, x.shape[1])
    elif x.format == "row_sparse":
        values, keys = from_data(name, _elements_of_rows, values, keys, x.row_size)
    if format == "csr":
        indices = several_at_once(name, kernels.csr_indices, keys, x.shape)
        return Parts(format, x.shape, values, *indices)
    if format == "row_sparse":
        values, keys = from_data(name, _rows_of_elements, values, keys, x.shape[1:])
    return Parts(format, x.shape, values, keys)


def by_element(x: Parts) -> Parts:
    """Return the array in a format that has a key for each value."""
    return convert(x, "coo") if x.format == "row_sparse" else x


def transpose(x: Parts, axes: Shape) -> Parts:
    """A row-sparse array becomes COO, since its transpose would have to store every row."""
    shape = tuple(x.shape[axis] for axis in axes)
    if x.format == "csr":
        return Parts(
            "csr", shape, *from_data("transpose", kernels.csr_transposed, *x.arrays, x.shape[1])
        )
    x = convert(x, "coo")
    keys = at_once("transpose", kernels.rekeyed, x.keys, x.shape, axes)
    return Parts("coo", shape, *from_data("transpose", kernels.merged, x.values, keys))


def coordinate(x: Parts, axis: int) -> NDArray:
    """Return one coordinate of each stored element of a COO or CSR array."""
    if x.format == "coo":
        return at_once("coords", kernels.coordinate, x.keys, x.shape, axis)
    return x.keys if axis else at_once("coords", _row_numbers, x.keys, x.pointers)


def _row_numbers(columns: Data, pointers: Data) -> Data:
    return np.repeat(np.arange(len(pointers) - 1, dtype=columns.dtype), np.diff(pointers))
