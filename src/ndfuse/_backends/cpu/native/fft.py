"""Fourier transforms, with one in each lane of a vector, so that no pass needs a shuffle.

A task copies a vector's worth of transforms into scratch memory, where each point is a vector of
real parts and one of imaginary parts. It decimates in frequency there, in place, and copies the
results out in order. A long transform is done as the columns and then the rows of a matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ndfuse._backends.cpu import program
from ndfuse._backends.cpu.native.butterflies import (
    USUAL_RADICES,
    butterfly,
    radices_of,
    result_places,
    roots,
    twiddles,
)
from ndfuse._backends.cpu.native.launch import (
    bounds,
    declining,
    launch,
    steps_per_task,
    tile_of,
    tiling,
)
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, complex64, float32, float64
from ndfuse._basics.layout import dense, layout_of
from ndfuse._ir.builder import Builder
from ndfuse._ir.maths.complexes import Complex
from ndfuse._ir.scalar import Expr, least
from ndfuse._ir.tiles import joined_loops
from ndfuse._memory import pool

# The prefetch distance in points, used when each point is in a different row.
_AHEAD = 8


class _Side(NamedTuple):
    """The layout of the input or the output.

    `parts` is 1 for real data and 2 for complex. The data is contiguous along each transform if
    `is_along`, and otherwise across transforms.
    """

    parts: int
    is_along: bool


class _Variant(NamedTuple):
    """What a kernel depends on.

    Attributes:
        name: "rfft" or "irfft", or "fft" if the input and the output are both whole.
        is_halved: Pairs of reals are packed as complex numbers, for a transform of half the length.
        is_twisted: It does the columns of a long transform.
    """

    dtype: DType
    radices: tuple[int, ...]
    source: _Side
    result: _Side
    name: str
    is_halved: bool
    is_twisted: bool


class _Batch:
    """The transforms that one vector holds."""

    def __init__(self, code: Builder, variant: _Variant) -> None:
        self.code, self.variant, self.dtype = code, variant, variant.dtype
        self.size, self.width = variant.dtype.itemsize, code.vector_bytes
        self.lanes = self.width // self.size
        self.n, self.given, self.kept, self.passes, self.pass_count = code.arguments(5)
        self.twiddles, self.places, self.scale, self.coarse, self.fine = code.arguments(5)
        self.length = code.now(self.n >> 1) if variant.is_halved else self.n
        self.staging, self.points = code.scratch, code.now(code.scratch + self.lanes * self.width)

    def point(self, n: Expr) -> Expr:
        return self.points + n * (2 * self.width)

    def load(self, address: Expr, lanes: int) -> Complex:
        parts = (address, address + lanes * self.size)
        return Complex(*(self.code.load(part, self.dtype, lanes) for part in parts))

    def store(self, address: Expr, value: Complex) -> None:
        for n, part in enumerate(value):
            self.code.store(address + n * self.width, part, self.lanes)

    def take_in(self, source: Expr, step: Expr, stride: Expr, active: Expr) -> None:
        code, dtype, lanes, (parts, is_along) = (
            self.code,
            self.dtype,
            self.lanes,
            self.variant.source,
        )
        zero, name, is_halved = code.number(0, dtype), self.variant.name, self.variant.is_halved
        is_packed = is_halved and name == "rfft"
        apart = self.width * (1 if is_packed else 2)

        def put(n: Expr, *fields: Expr) -> None:
            for part, field in enumerate((*fields, zero, zero)[: apart // self.width]):
                code.store(self.points + n * apart + part * self.width, field, lanes)

        if is_along:
            # Lanes past the last repeat it, and are never stored.
            rows = [code.now(source + least(active - 1, n) * stride) for n in range(lanes)]
            for first in code.range(0, self.given * parts, lanes):
                lines = [row + first * self.size for row in rows]
                used = least(self.given * parts - first, lanes)
                code.transpose(
                    self.points + first * (apart // parts), apart // parts, lines, dtype, used
                )
            for n in code.range(0, self.given) if parts == 1 and not is_packed else ():
                code.store(self.point(n) + self.width, zero, lanes)
        else:
            for n in code.range(0, self.given):
                for part in range(parts):
                    code.prefetch(source + (n + _AHEAD) * step + part * self.width)
                put(n, *code.load_fields(source + n * step, dtype, parts, lanes, active))
        for n in code.range(self.given, (self.n >> 1) + 1 if name == "irfft" else self.n):
            put(n)
        if name == "irfft":
            # The first term of a real signal's transform is real, and so is a middle one.
            for end in (self.n & 0, (self.n >> 1) * (~self.n & 1)):
                code.store(self.point(end) + self.width, zero, lanes)
            for n in () if is_halved else code.range(1, (self.n + 1) >> 1):
                self.store(self.point(self.n - n), self.load(self.point(n), lanes).conjugate())

    def recombine(self, place: Callable[[Expr], Expr]) -> None:
        """Convert between a real signal's transform and that of its packed pairs, either way."""
        for n in self.code.range(0, (self.length >> 1) + 1):
            low, high = place(n), place(self.length - n)
            a, b = self.load(low, self.lanes), self.load(high, self.lanes).conjugate()
            gap = a.minus(b).times(self.load(self.coarse + n * (2 * self.size), 1))
            self.store(low, a.plus(b).plus(gap))
            self.store(high, a.plus(b).minus(gap).conjugate())

    def transform(self) -> None:
        code, factors, span = (
            self.code,
            self.code.variable(self.twiddles),
            self.code.variable(self.length),
        )
        for number in code.range(0, self.pass_count):
            given = code.load(self.passes + number * 8)
            count = code.now(span.value / given)
            for radix in self.variant.radices:
                with code.when(given.eq(radix)):
                    self._pass(radix, count, factors.value)
            factors.value += count * (given - 1) * (2 * self.size)
            span.value = count

    def _pass(self, radix: int, count: Expr, factors: Expr) -> None:
        code, apart = self.code, self.code.now(count * (2 * self.width))
        for block in code.range(0, self.length, count * radix):
            for n in code.range(0, count):
                addresses = [self.point(block + n) + apart * k for k in range(radix)]
                results = butterfly([self.load(address, self.lanes) for address in addresses])
                for k, (address, value) in enumerate(zip(addresses, results, strict=True)):
                    factor = factors + (n * (radix - 1) + (k - 1)) * (2 * self.size)
                    self.store(address, value.times(self.load(factor, 1)) if k else value)

    def result(self, n: Expr) -> Expr:
        return self.points + self.code.load(self.places + n * 8) * self.width

    def give_out(self, out: Expr, step: Expr, stride: Expr, active: Expr, group: Expr) -> None:
        code, dtype, lanes, (parts, is_along) = (
            self.code,
            self.dtype,
            self.lanes,
            self.variant.result,
        )
        scale = code.load(self.scale, dtype)
        if is_along:
            for first in code.range(0, self.kept, lanes // parts):
                points = [
                    self.result(least(first + n, self.kept - 1)) for n in range(lanes // parts)
                ]
                lines = [point + part * self.width for point in points for part in range(parts)]
                code.transpose(self.staging, self.width, lines, dtype)
                used = code.now(least((self.kept - first) * parts, lanes))
                for row in code.range(0, active):
                    value = code.load(self.staging + row * self.width, dtype, lanes) * scale
                    code.store_fields(
                        out + row * stride + first * (parts * self.size), [value], used
                    )
            return
        for n in code.range(0, self.kept):
            point = self.load(self.result(n), lanes)
            if self.variant.is_twisted:
                coarse = self.load(self.coarse + (group * self.n + n) * (2 * self.size), 1)
                point = point.times(
                    self.load(self.fine + n * (2 * self.width), lanes).times(coarse)
                )
            for part in range(parts):
                code.prefetch(out + (n + _AHEAD) * step + part * self.width)
            code.store_fields(out + n * step, [part * scale for part in point[:parts]], active)


def _transforming(code: Builder, variant: _Variant) -> None:
    outers, groups = bounds(code, 2)
    batch = _Batch(code, variant)
    count, source, source_outer, source_lane, source_step = code.arguments(5)
    out, out_outer, out_lane, out_step = code.arguments(4)
    for outer in code.range(*outers):
        for group in code.range(*groups):
            first = group * batch.lanes
            active = code.now(least(count - first, batch.lanes))
            start = code.now(source + outer * source_outer + first * source_lane)
            batch.take_in(start, source_step, source_lane, active)
            if variant.is_halved and variant.name == "irfft":
                batch.recombine(batch.point)
            batch.transform()
            if variant.is_halved and variant.name == "rfft":
                batch.store(batch.point(batch.length), batch.load(batch.points, batch.lanes))
                batch.recombine(batch.result)
            start = code.now(out + outer * out_outer + first * out_lane)
            batch.give_out(start, out_step, out_lane, active, group)


def _lanes(dtype: DType) -> int:
    return program.target().vector_bytes // dtype.itemsize


def _complex(dtype: DType) -> DType:
    return np.result_type(dtype, complex64)


class _Tables(NamedTuple):
    """The tables for one length. `places` gives the scratch vector that holds each result."""

    compiled: tuple[int, ...]
    passes: Data
    twiddles: Data
    places: Data
    recombining: Data | None


@lru_cache(tuning.TRANSFORM_TABLES)
def _tables(n: int, dtype: DType, name: str) -> _Tables:
    is_halved = "r" in name and n % 2 == 0 and n > 2
    length, sign = n >> is_halved, -1 if name.startswith("i") else 1
    radices = radices_of(length)
    assert radices
    # The inverse transform has the same results, in the opposite order.
    places, recombining = 2 * result_places(radices)[sign * np.arange(length)], None
    if is_halved:
        recombining = (roots(sign * np.arange(n // 4 + 1), n) * -1j * sign).astype(_complex(dtype))
        places = np.append(places, n) if name == "rfft" else (places[:, None] + [0, 1]).ravel()
    compiled = tuple(sorted({*radices, *USUAL_RADICES[: 2 * (length % 4 == 0)]}))
    factors = twiddles(radices).astype(_complex(dtype))
    return _Tables(compiled, np.array(radices), factors, places, recombining)


@lru_cache(tuning.TRANSFORM_TABLES)
def _twists(rows: int, columns: int, dtype: DType, lanes: int, sign: int) -> tuple[Data, Data]:
    """Return the twiddle factors between the column and row passes: per group, and per lane."""
    steps, n = sign * np.arange(rows), rows * columns
    coarse = roots(np.arange(0, columns, lanes)[:, None] * steps, n).astype(_complex(dtype))
    fine = roots(steps[:, None] * np.arange(lanes), n)
    return coarse, np.stack([fine.real, fine.imag], 1).astype(dtype)


def _side(x: Data, lane_stride: int, step: int) -> _Side | None:
    parts = 1 + (x.dtype.kind == "c")
    return _Side(parts, step == x.itemsize) if x.itemsize in (step, lane_stride) else None


def _run(data: Data, out: Data, axis: int, n: int, name: str, scale: float, *twists: Data) -> bool:
    """Write the leading results of `n`-point transforms. Return False for unsuitable strides."""
    others = [other for other in layout_of(out).order if other != axis]
    loops = joined_loops((out.shape[k], data.strides[k], out.strides[k]) for k in others)
    outer, (count, *strides) = [(1, 0, 0), (1, 0, 0), *loops][-2:]
    source = _side(data, strides[0], data.strides[axis])
    result = _side(out, strides[1], out.strides[axis])
    if len(loops) > 2 or not (source and result):
        return False
    dtype = out.real.dtype
    radices, passes, factors, places, recombining = _tables(n, dtype, name)
    is_halved = recombining is not None
    variant = _Variant(
        dtype, radices, source, result, name.replace("ifft", "fft"), is_halved, bool(twists)
    )
    scale *= 0.5 if is_halved and name == "rfft" else 1
    extents = (outer[0], -(-count // _lanes(dtype)))
    tile = tile_of(extents, -(-steps_per_task(math.prod(extents) * n * 8) // (n * 8)))
    given = min(data.shape[axis], n // 2 + 1 if name == "irfft" else n)
    launch(
        (_transforming, variant),
        *tiling(extents, tile),
        *(n, given, out.shape[axis], passes, len(passes), factors, places),
        *(
            np.array(scale, dtype),
            *(twists or (0 if recombining is None else recombining, 0)),
            count,
        ),
        *(data, outer[1], strides[0], data.strides[axis]),
        *(out, outer[2], strides[1], out.strides[axis]),
    )
    return True


def _whole_rows(data: Data, n: int, is_mirrored: bool) -> Data:
    """Return contiguous rows of all `n` points."""
    given = min(data.shape[-1], n // 2 + 1 if is_mirrored else n)
    if given == n:
        return np.ascontiguousarray(data[..., :n])
    rows = pool.allocate(dense(data.dtype, (*data.shape[:-1], n)))[0]
    rows[..., :given], rows[..., given:] = data[..., :given], 0
    if is_mirrored:
        np.conjugate(rows[..., (n - 1) // 2 : 0 : -1], rows[..., n // 2 + 1 :])
        ends = (..., [0, 0 if n % 2 else n // 2])
        rows[ends] = rows[ends].real
    return rows


def _as_matrices(data: Data, out: Data, n: int, name: str, scale: float) -> Data | None:
    """Transform long rows. At `[a, b]` are point `a * columns + b` and result `a + b * rows`."""
    dtype, is_inverse = out.real.dtype, name.startswith("i")
    rows = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    columns, lanes = n // rows, _lanes(dtype)
    if columns > tuning.LONGEST_TRANSFORM or rows < lanes:
        return None
    matrices = _whole_rows(data, n, name == "irfft").reshape(-1, rows, columns)
    # Rows that are a power of two apart would compete for the same few sets of the cache.
    padded = (len(matrices), rows, columns + lanes)
    halfway = pool.allocate(dense(_complex(dtype), padded))[0][..., :columns]
    twists = _twists(rows, columns, dtype, lanes, -1 if is_inverse else 1)
    kept = out.shape[-1]
    whole = out.reshape(-1, kept)
    if kept % rows:
        whole = pool.allocate(dense(out.dtype, (len(matrices), kept + -kept % rows)))[0]
    results = whole.reshape(len(matrices), -1, rows).swapaxes(1, 2)
    _run(matrices, halfway, 1, rows, name.replace("r", ""), 1, *twists)
    _run(halfway, results, 2, columns, name.replace("r", ""), scale)
    return whole[:, :kept].reshape(out.shape)


@declining
def transformed(data: Data, out: Data, n: int, axis: int, name: str, scale: float) -> Data | None:
    """Return `scale` times the transform `name`, in `out` or an array like it, if that is quick."""
    if n < 2 or radices_of(n) is None or not program.target().has_fma or not data.size:
        return None
    if data.real.dtype not in (float32, float64):
        data = data.astype(float64)
    if n > tuning.LONGEST_TRANSFORM or data.size < data.shape[axis] * tuning.FEWEST_TRANSFORMS:
        is_rows = axis == data.ndim - 1 and out.flags.c_contiguous
        return _as_matrices(data, out, n, name, scale) if is_rows else None
    options = (axis, n, name, scale)
    return out if _run(data, out, *options) or _run(data.copy("K"), out, *options) else None
