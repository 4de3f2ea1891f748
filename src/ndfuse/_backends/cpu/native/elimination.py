"""Gaussian elimination of a stack of small matrices, with one in each lane of a vector.

Like NumPy, it works in float64 and pivots on the largest element of each column. If any matrix is
nearly singular, the whole stack goes to LAPACK, so that LAPACK decides which are singular.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from ndfuse._backends.cpu import program
from ndfuse._backends.cpu.native.launch import bounds, instead_of, launch, runs, steps_per_task
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, float32, float64, int64
from ndfuse._basics.layout import dense
from ndfuse._basics.sizes import is_large
from ndfuse._ir import reducers
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, convert, least, select, sqrt
from ndfuse._ir.vectors import as_bits
from ndfuse._memory import pool

_Job: TypeAlias = Literal["det", "solve", "cholesky"]

# A pivot below this fraction of its matrix's largest element may be a zero plus rounding error.
_SUSPECT = 1e-11

# If no element exceeds _LARGEST and the product of the pivots exceeds _SMALLEST, that product did
# not overflow or underflow on the way.
_LARGEST = 1e15
_SMALLEST = 1e-80


class _System:
    """One matrix per lane in scratch memory, each augmented with its right-hand sides."""

    def __init__(self, code: Builder, dtype: DType) -> None:
        self.code, self.dtype, self.lanes = code, dtype, code.vector_bytes // 8
        self.n, self.sides = code.arguments(2)
        self.columns = code.now(self.n + self.sides)

    def at(self, row: Expr, column: Expr) -> Expr:
        return self.code.scratch + (row * self.columns + column) * self.code.vector_bytes

    def __getitem__(self, place: tuple[Expr, Expr]) -> Expr:
        return self.code.load(self.at(*place), float64, self.lanes)

    def __setitem__(self, place: tuple[Expr, Expr], value: Expr) -> None:
        self.code.store(self.at(*place), value, self.lanes)

    def elements(
        self, stack: list[Expr], first: Expr, last: Expr, left: Expr, right: Expr
    ) -> Iterator[tuple[Expr, Expr]]:
        """Yield each element's address in `stack` and in scratch memory, for a range of columns."""
        code, (start, step, down, across) = self.code, stack
        # Lanes past the last matrix repeat it.
        starts = [code.now(start + least(first + lane, last) * step) for lane in range(self.lanes)]
        for row in code.range(0, self.n):
            for column in code.range(left, right):
                offset = row * down + (column - left) * across
                for lane, matrix in enumerate(starts):
                    yield matrix + offset, self.at(row, column) + lane * 8

    def largest(self) -> Expr:
        found = self.code.variable(0, float64, self.lanes)
        for row in self.code.range(0, self.n):
            for column in self.code.range(0, self.n):
                found.value = reducers.maximum(abs(self[row, column]), found.value)
        return found.value

    def eliminate(self) -> tuple[Expr, Expr]:
        """Make the matrices triangular. Return their determinants and their least pivots."""
        code = self.code
        product, lowest = (code.variable(x, float64, self.lanes) for x in (1, math.inf))
        for k in code.range(0, self.n):
            for row in code.range(k + 1, self.n):
                swaps = code.now(abs(self[row, k]) > abs(self[k, k]))
                product.value = select(swaps, -product.value, product.value)
                for column in code.range(k, self.columns):
                    a, b = self[k, column], self[row, column]
                    self[k, column], self[row, column] = select(swaps, b, a), select(swaps, a, b)
            pivot = self[k, k]
            product.value *= pivot
            lowest.value = reducers.minimum(abs(pivot), lowest.value)
            for row in code.range(k + 1, self.n):
                factor = code.now(select(pivot.eq(0), 0, self[row, k] / pivot))
                for column in code.range(k + 1, self.columns):
                    self[row, column] -= factor * self[k, column]
        return product.value, lowest.value

    def substitute(self) -> None:
        code = self.code
        for done in code.range(0, self.n):
            row = code.now(self.n - 1 - done)
            for column in code.range(self.n, self.columns):
                rest = code.variable(self[row, column])
                for k in code.range(row + 1, self.n):
                    rest.value -= self[row, k] * self[k, column]
                self[row, column] = rest.value / self[row, row]

    def factor(self) -> Expr:
        """Replace the matrices by their Cholesky factors, and return their least pivots."""
        code, lowest = self.code, self.code.variable(math.inf, float64, self.lanes)
        for column in code.range(0, self.n):
            root = code.variable(0, float64, self.lanes)
            for row in code.range(column, self.n):
                rest = code.variable(self[row, column])
                for k in code.range(0, column):
                    rest.value -= self[row, k] * self[column, k]
                with code.when(row.eq(column)):
                    root.value = sqrt(rest.value)
                    lowest.value = reducers.minimum(rest.value, lowest.value)
                self[column, row] = code.number(0, float64)
                self[row, column] = select(row.eq(column), root.value, rest.value / root.value)
        return lowest.value


def _eliminating(code: Builder, dtype: DType, job: _Job) -> None:
    ((start, stop),) = bounds(code)
    system, (failed,) = _System(code, dtype), code.arguments(1)
    a, b, out = (code.arguments(4) for _ in range(3))
    matrix, sides = (code.number(0), system.n), (system.n, system.columns)
    for first in code.range(start, stop, system.lanes):
        for stack, columns in [(a, matrix), (b, sides)][: 1 + (job == "solve")]:
            for source, here in system.elements(stack, first, stop - 1, *columns):
                code.store(here, convert(code.load(source, dtype), float64))
        largest = system.largest()
        if job == "det":
            product, lowest = system.eliminate()
            is_fine = (abs(product) > _SMALLEST) | lowest.eq(0)
            used = least(stop - first, system.lanes)
            code.store_fields(
                out[0] + first * dtype.itemsize, [convert(product + 0.0, dtype)], used
            )
        else:
            lowest = system.factor() if job == "cholesky" else system.eliminate()[1]
            is_fine = lowest > largest * _SUSPECT
            if job == "solve":
                system.substitute()
            columns = sides if job == "solve" else matrix
            for to, here in system.elements(out, first, stop - 1, *columns):
                code.store(to, convert(code.load(here, float64), dtype))
        with code.when(as_bits(~(is_fine & (largest < _LARGEST))).ne(0), rare=True):
            code.store(failed, 1)


def _suits(a: Data, sides: int) -> bool:
    n = a.shape[-1]
    is_small = 0 < n <= tuning.ELIMINATED_SIDE and sides <= 4 * tuning.ELIMINATED_SIDE
    count = a.size // max(n * n, 1)
    is_many = count >= tuning.ELIMINATED_MATRICES and is_large(a.size)
    return is_small and is_many and a.dtype in (float32, float64)


def _eliminated(job: _Job, a: Data, b: Data) -> Data | None:
    """Return the determinants for "det", or else an array shaped like `b`. None means failure."""
    n, count = a.shape[-1], math.prod(a.shape[:-2])
    out = pool.allocate(dense(a.dtype, a.shape[:-2] if job == "det" else b.shape))[0]
    sides, failed = b.shape[-1] if job == "solve" else 0, np.zeros(1, int64)
    stacks = [
        x.reshape(count, n, -1) if x.ndim == a.ndim else x.reshape(-1, 1, 1) for x in (a, b, out)
    ]
    words: list[Data | int] = []
    for stack in stacks:
        words += [stack, *stack.strides]
    steps, lanes = n * n * (n + sides), program.target().vector_bytes // 8
    size = -(-steps_per_task(count * steps) // (steps * lanes)) * lanes
    launch((_eliminating, a.dtype, job), *runs(count, size), n, sides, failed, *words)
    return None if failed[0] else out


@instead_of(np.linalg.det)
def determinants(a: Data) -> Data | None:
    return _eliminated("det", a, a) if _suits(a, 0) else None


@instead_of(np.linalg.slogdet)
def logarithms(a: Data) -> list[Data] | None:
    if (
        not _suits(a, 0)
        or (found := _eliminated("det", wide := a.astype(float64, copy=False), wide)) is None
    ):
        return None
    return [part.astype(a.dtype, copy=False) for part in (np.sign(found), np.log(abs(found)))]


@instead_of(lambda a, upper: np.linalg.cholesky(a, upper=upper))
def factors(a: Data, upper: bool) -> Data | None:
    given = a.mT if upper else a
    found = _eliminated("cholesky", given, given) if _suits(a, 0) else None
    return found.mT.copy() if upper and found is not None else found


@instead_of(np.linalg.inv)
def inverses(a: Data) -> Data | None:
    if not _suits(a, 0):
        return None
    return _eliminated("solve", a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))


@instead_of(np.linalg.solve)
def solutions(a: Data, b: Data) -> Data | None:
    columns = b[:, None] if b.ndim == 1 else b
    is_alike = b.dtype == a.dtype and columns.shape[:-2] in ((), a.shape[:-2]) and b.size
    if not (is_alike and _suits(a, columns.shape[-1])):
        return None
    found = _eliminated("solve", a, np.broadcast_to(columns, (*a.shape[:-1], columns.shape[-1])))
    return found[..., 0] if b.ndim == 1 and found is not None else found
