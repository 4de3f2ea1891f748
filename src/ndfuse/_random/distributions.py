"""The distributions. Each element uses one counter, whatever its distribution or dtype."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import DType, as_dtype, bool_, float64, int64
from ndfuse._basics.layout import Shape
from ndfuse._basics.sizes import is_small
from ndfuse._core.convert import Operand
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import Elementwise
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where
from ndfuse._random import parameters, primitives
from ndfuse._random.parameters import (
    Parameter,
    Size,
    as_parameter,
    float_dtypes,
    not_negative,
    require,
    shape_for,
)
from ndfuse._random.stream import Stream


def _placed(x: NDArray, loc: Parameter, scale: Parameter, dtype: DType) -> NDArray:
    if type(scale) is not float or scale != 1:
        x = x * scale
    if type(loc) is not float or loc:
        x = x + loc
    return _cast(x, dtype)


def _cast(x: NDArray, dtype: DType) -> NDArray:
    return x if x.dtype is dtype else astype(x, dtype, copy=False)


def _below(x: NDArray, low: Parameter, high: Parameter) -> NDArray:
    """Replace draws that were rounded up to `high` by `low`, to keep the interval half-open.

    This adds no bias: rounding gives `low` only half its share, and these are the other half.
    """
    first, last = (_cast(end, x.dtype) if isinstance(end, NDArray) else end for end in (low, high))
    return _cast(where(x < last, x, first), x.dtype)


class Distributions(Stream):
    """The generator's methods that compute each element from its own counter."""

    def _draw(self, op: Elementwise, shape: Shape, *parameters: Any) -> NDArray:
        return primitives.draw(op, shape, *self._reserve(math.prod(shape)), *parameters)

    def _standard(
        self,
        name: str,
        ops: dict[DType, Elementwise],
        size: Size,
        dtype: DTypeLike | None,
        out: NDArray | None,
    ) -> NDArray:
        if out is not None:
            if not isinstance(out, NDArray):
                raise TypeError(f"{name}: out must be an NDArray, got {type(out).__name__}")
            if size is not None and shape_for(size, name) != out.shape:
                raise ValueError(f"{name}: needs the size of out, {out.shape}, got {size}")
            if dtype is not None and as_dtype(dtype, name) != out.dtype:
                raise TypeError(f"{name}: needs the dtype of out, {out.dtype}, got {dtype}")
            return into(out, self._standard(name, ops, out.shape, out.dtype, None), name)
        working, dtype = float_dtypes(dtype, name)
        x = self._draw(ops[working], shape_for(size, name))
        if dtype.itemsize > 2:
            return x
        return _below(_cast(x, dtype), 0.0, 1.0) if ops is primitives.UNIFORM else _cast(x, dtype)

    @composite
    def random(
        self, size: Size = None, dtype: DTypeLike | None = None, out: NDArray | None = None
    ) -> NDArray:
        """Draw floats evenly from 0 up to but not including 1.

        >>> nd.random.Generator(0).random((2, 3), nd.float32).shape
        (2, 3)
        """
        return self._standard("random", primitives.UNIFORM, size, dtype, out)

    @composite
    def standard_normal(
        self, size: Size = None, dtype: DTypeLike | None = None, out: NDArray | None = None
    ) -> NDArray:
        """Draw from the normal distribution with mean 0 and standard deviation 1.

        >>> round(nd.random.Generator(0).standard_normal(10_000).std().item(), 1)
        1.0
        """
        return self._standard("standard_normal", primitives.NORMAL, size, dtype, out)

    @composite
    def standard_exponential(
        self, size: Size = None, dtype: DTypeLike | None = None, *, out: NDArray | None = None
    ) -> NDArray:
        """Draw from the exponential distribution with mean 1.

        >>> round(nd.random.Generator(0).standard_exponential(10_000).mean().item(), 1)
        1.0
        """
        return self._standard("standard_exponential", primitives.EXPONENTIAL, size, dtype, out)

    @composite
    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw floats evenly from `low` up to but not including `high`.

        >>> nd.random.Generator(0).uniform([0, 10], [1, 11]).astype(int).tolist()
        [0, 10]
        """
        working, dtype = float_dtypes(dtype, "uniform")
        first, last = as_parameter(low, working, "uniform"), as_parameter(high, working, "uniform")
        shape = shape_for(size, "uniform", first, last)
        limit = parameters.largest(dtype)
        require(
            "uniform",
            "low up to high, with a width that the dtype holds",
            lambda a, b: (-limit <= a) & (a <= b) & (b <= limit) & (b - a <= limit),
            first,
            last,
        )
        x = self._draw(primitives.UNIFORM[working], shape)
        return _below(_placed(x, first, last - first, dtype), first, last)

    @composite
    def normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw from the normal distribution with mean `loc` and standard deviation `scale`.

        >>> nd.random.Generator(0).normal([5, 100], 0.01).round().tolist()
        [5.0, 100.0]
        """
        working, dtype = float_dtypes(dtype, "normal")
        mean = as_parameter(loc, working, "normal")
        spread = not_negative(scale, "a scale", "normal", working)
        x = self._draw(primitives.NORMAL[working], shape_for(size, "normal", mean, spread))
        return _placed(x, mean, spread, dtype)

    @composite
    def truncated_normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        lower: Operand = -2.0,
        upper: Operand = 2.0,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Draw as `normal` does, but only from `loc + lower * scale` to `loc + upper * scale`.

        The bounds count standard deviations, and may be infinite.

        >>> x = nd.random.Generator(0).truncated_normal(10, 0.5, 1000)
        >>> bool(9 <= x.min() < x.max() <= 11)
        True
        """
        name = "truncated_normal"
        _, dtype = float_dtypes(dtype, name)
        mean, first, last = (as_parameter(x, float64, name) for x in (loc, lower, upper))
        spread = not_negative(scale, "a scale", name)
        shape = shape_for(size, name, mean, spread, first, last)
        truncation = parameters.truncation(first, last, name)
        x = self._draw(primitives.TRUNCATED_NORMAL, shape, *truncation)
        return _placed(x, mean, spread, dtype)

    @composite
    def exponential(
        self, scale: Operand = 1.0, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Draw from the exponential distribution with mean `scale`.

        >>> round(nd.random.Generator(0).exponential(5, 10_000).mean().item())
        5
        """
        working, dtype = float_dtypes(dtype, "exponential")
        mean = not_negative(scale, "a scale", "exponential", working)
        x = self._draw(primitives.EXPONENTIAL[working], shape_for(size, "exponential", mean))
        return _placed(x, 0.0, mean, dtype)

    @composite
    def bernoulli(
        self, p: Operand = 0.5, size: Size = None, *, dtype: DTypeLike = bool_
    ) -> NDArray:
        """Draw True with probability `p`, and otherwise False.

        >>> nd.random.Generator(0).bernoulli([0.0, 1.0]).tolist()
        [False, True]
        """
        chance, dtype = as_parameter(p, float64, "bernoulli"), as_dtype(dtype, "bernoulli")
        require("bernoulli", "p from 0 to 1", lambda x: (x >= 0) & (x <= 1), chance)
        x = self._draw(primitives.UNIFORM[float64], shape_for(size, "bernoulli", chance))
        return _cast(x < chance, dtype)

    @composite
    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: Size = None,
        dtype: DTypeLike = int64,
        endpoint: bool = False,
    ) -> NDArray:
        """Draw integers evenly from `low` up to `high`, which only `endpoint` includes.

        One bound is `high`, with 0 as `low`.

        >>> sorted(set(nd.random.Generator(0).integers(1, 4, 100).tolist()))
        [1, 2, 3]
        """
        name = "integers"
        start = 0 if high is None else parameters.as_bound(low, name)
        stop, dtype = (
            parameters.as_bound(low if high is None else high, name),
            as_dtype(dtype, name),
        )
        shape = shape_for(size, name, start, stop)
        first, span = parameters.interval(start, stop, bool(endpoint), dtype, name)
        is_whole_bits = type(span) is int and 1 < span <= 2**32 and span.bit_count() == 1
        if is_whole_bits and not is_small(math.prod(shape)):
            x = astype(self._draw(primitives.TOP_BITS, shape, 33 - span.bit_length()), int64)
        else:
            x = self._draw(primitives.INTEGER, shape, span)
        return _cast(x if type(first) is int and not first else x + first, dtype)
