"""Functions that treat NaN as a missing value. They fuse, and none warns on an all-NaN slice."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import (
    Data,
    DType,
    as_dtype,
    float32,
    is_half,
    kind_of,
)
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.dispatch import apply
from ndfuse._core.handle import as_number
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.write import into
from ndfuse._graph.operations import CONSTANT, RESULT, Elementwise, Reduction, keeps
from ndfuse._ir import reducers
from ndfuse._ir.functions import Reducer
from ndfuse._ir.ufuncs import LOWERINGS
from ndfuse._ops.composites import root
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import finfo
from ndfuse._ops.elementwise.logic import isfinite, isnan, where
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified, ufunc
from ndfuse._ops.operands import real_array
from ndfuse._ops.statistics import cumulative, reductions
from ndfuse._ops.statistics.moments import inexact, masked_mean, masked_squares
from ndfuse._ops.statistics.quantiles import quantiles

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _replaced(x: NDArray, condition: NDArray, value: Any) -> NDArray:
    return astype(where(condition, value, x), x.dtype, copy=False)


def _filled(x: Operand, value: int, name: str) -> NDArray:
    x = as_array(x, name)
    return _replaced(x, isnan(x), value) if kind_of(x.dtype) in "fc" else x


@keeps(0)
def _by_finite_parts(g: NDArray, _y: Any, x: NDArray, *_: Any) -> NDArray:
    return where(isfinite(x.real), g.real, 0) + where(isfinite(x.imag), g.imag, 0) * 1j


@quick(np.nan_to_num, 1)
def nan_to_num(
    x: Operand,
    /,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> NDArray:
    """Return a copy with NaN and the infinities replaced: by default, by 0 and the largest floats.

    With `copy=False` they are replaced in `x` itself.

    >>> nd.nan_to_num([nd.nan, nd.inf, 2.0], posinf=9).tolist()
    [0.0, 9.0, 2.0]
    """
    x = as_array(x, "nan_to_num")
    if not copy:
        return into(x, nan_to_num(x, True, nan, posinf, neginf), "nan_to_num")
    if x.dtype.kind == "c":
        return at_once(
            "nan_to_num",
            np.nan_to_num,
            x,
            True,
            nan,
            posinf,
            neginf,
            derivative=(_by_finite_parts,),
        )
    if kind_of(x.dtype) != "f":
        return as_number(x.copy("K"))
    largest = finfo(x.dtype).max
    result = _replaced(x, x == math.inf, largest if posinf is None else posinf)
    result = _replaced(result, x == -math.inf, -largest if neginf is None else neginf)
    return as_number(_replaced(result, isnan(x), nan))


@keeps(RESULT, 0, 1)
def _by_chosen(g: NDArray, y: NDArray, a: Any, b: Any) -> tuple[NDArray, NDArray]:
    share = where((y == a) & (y == b), g * 0.5, g)
    return where(y == a, share, 0), where(y == b, share, 0)


FMAX = Elementwise("fmax", np.fmax, derivative=(_by_chosen, _by_chosen))
FMIN = Elementwise("fmin", np.fmin, derivative=(_by_chosen, _by_chosen))


@ufunc
def fmax(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the larger of each pair, or the one that is not NaN.

    >>> nd.fmax([1.0, nd.nan], 0.0).tolist()
    [1.0, 0.0]
    """
    if options:
        return qualified(fmax, options, out, x1, x2)
    return apply(FMAX, x1, x2, out=out)


@ufunc
def fmin(x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Return the smaller of each pair, or the one that is not NaN.

    >>> nd.fmin([1.0, nd.nan], 2.0).tolist()
    [1.0, 2.0]
    """
    if options:
        return qualified(fmin, options, out, x1, x2)
    return apply(FMIN, x1, x2, out=out)


@composite
def nansum(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> NDArray:
    """Return `sum` without the NaNs.

    >>> nd.nansum([1.0, nd.nan, 2.0]).item()
    3.0
    """
    return reductions.sum(_filled(x, 0, "nansum"), axis, dtype, keepdims=keepdims)


@composite
def nanprod(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> NDArray:
    """Return `prod` without the NaNs.

    >>> nd.nanprod([3.0, nd.nan, 2.0]).item()
    6.0
    """
    return reductions.prod(_filled(x, 1, "nanprod"), axis, dtype, keepdims=keepdims)


@quick(np.nancumsum, 1)
def nancumsum(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> NDArray:
    """Return `cumsum` with each NaN counted as 0.

    >>> nd.nancumsum([1.0, nd.nan, 2.0]).tolist()
    [1.0, 1.0, 3.0]
    """
    return cumulative.cumsum(_filled(x, 0, "nancumsum"), axis, dtype)


@quick(np.nancumprod, 1)
def nancumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> NDArray:
    """Return `cumprod` with each NaN counted as 1.

    >>> nd.nancumprod([3.0, nd.nan, 2.0]).tolist()
    [3.0, 3.0, 6.0]
    """
    return cumulative.cumprod(_filled(x, 1, "nancumprod"), axis, dtype)


@composite
def nanmean(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> NDArray:
    """Return `mean` without the NaNs.

    >>> nd.nanmean([1.0, nd.nan, 2.0]).item()
    1.5
    """
    x = as_array(x, "nanmean")
    result = inexact(x.dtype) if dtype is None else as_dtype(dtype, "nanmean")
    axes = listed_axes(axis, x.ndim, "nanmean")
    return astype(masked_mean(x, x == x, axes, keepdims), result, copy=False)


def _wide_variance(
    x: Operand, axis: Axes, keepdims: bool, correction: float, ddof: float | None, name: str
) -> tuple[NDArray, DType]:
    if ddof is not None and correction:
        raise ValueError(f"{name}: needs only one of correction and ddof, got both")
    x = as_array(x, name)
    squares, counts = masked_squares(x, x == x, listed_axes(axis, x.ndim, name), keepdims)
    freedom = counts - float(ddof or correction)
    return squares / where(freedom > 0, freedom, math.nan), finfo(inexact(x.dtype)).dtype


@composite
def nanvar(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
) -> NDArray:
    """Return `var` without the NaNs.

    >>> nd.nanvar([1.0, nd.nan, 3.0]).item()
    1.0
    """
    variance, usual = _wide_variance(x, axis, keepdims, correction, ddof, "nanvar")
    return astype(variance, usual if dtype is None else dtype, copy=False)


@composite
def nanstd(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
) -> NDArray:
    """Return `std` without the NaNs.

    >>> nd.nanstd([1.0, nd.nan, 5.0]).item()
    2.0
    """
    variance, usual = _wide_variance(x, axis, keepdims, correction, ddof, "nanstd")
    return astype(root(variance), usual if dtype is None else dtype, copy=False)


@keeps(RESULT, 0)
def _by_best(g: NDArray, y: NDArray, x: NDArray, axes: Shape, _: Any, keepdims: bool) -> NDArray:
    return reductions.shared_among(x == reductions.with_axes(y, axes, keepdims), g, axes, keepdims)


def _skipping(name: str, ufunc: Any) -> Reduction:
    """Return a reduction of floats, whose identity is NaN."""

    def reference(data: Data, axes: Any, dtype: DType | None, keepdims: bool) -> Any:
        return ufunc.reduce(data, axes, dtype, None, keepdims)

    def reducer(dtype: DType, result: DType, count: int) -> tuple[DType, Reducer]:
        working = float32 if is_half(dtype) else dtype
        return working, reducers.plain(LOWERINGS[ufunc], math.nan, working, result)

    return Reduction(name, reference, reducer, has_identity=False, derivative=(_by_best,))


NANMAX = _skipping("nanmax", np.fmax)
NANMIN = _skipping("nanmin", np.fmin)


@composite
def nanmax(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `max` without the NaNs.

    >>> nd.nanmax([1.0, nd.nan, 2.0]).item()
    2.0
    """
    x = as_array(x, "nanmax")
    return reduce(NANMAX if kind_of(x.dtype) in "fc" else reductions.MAX, x, axis, keepdims)


@composite
def nanmin(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `min` without the NaNs.

    >>> nd.nanmin([1.0, nd.nan, 2.0]).item()
    1.0
    """
    x = as_array(x, "nanmin")
    return reduce(NANMIN if kind_of(x.dtype) in "fc" else reductions.MIN, x, axis, keepdims)


def _present(best: Data) -> Data:
    if np.isnan(best).any():
        raise ValueError("needs a number in every slice, got one that is all NaN")
    return best.copy()


def _located(name: str, x: NDArray, best: NDArray, axis: Axes, keepdims: bool) -> NDArray:
    best = at_once(name, _present, best, derivative=CONSTANT)
    return reductions.argmax(x == best, axis, keepdims=keepdims)


@composite
def nanargmax(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `argmax` without the NaNs. An all-NaN slice raises ValueError.

    >>> nd.nanargmax([1.0, nd.nan, 2.0]).item()
    2
    """
    x = real_array(x, "nanargmax")
    return _located("nanargmax", x, nanmax(x, axis, keepdims=True), axis, keepdims)


@composite
def nanargmin(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `argmin` without the NaNs. An all-NaN slice raises ValueError.

    >>> nd.nanargmin([nd.nan, 1.0, 2.0]).item()
    1
    """
    x = real_array(x, "nanargmin")
    return _located("nanargmin", x, nanmin(x, axis, keepdims=True), axis, keepdims)


@composite
def nanmedian(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
    """Return `median` without the NaNs.

    >>> nd.nanmedian([1.0, nd.nan, 2.0]).item()
    1.5
    """
    return quantiles("nanmedian", x, 0.5, axis, "linear", keepdims, skips_nan=True)


@composite
def nanquantile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    """Return `quantile` without the NaNs.

    >>> nd.nanquantile([1.0, nd.nan, 2.0], 0.25).item()
    1.25
    """
    return quantiles("nanquantile", x, q, axis, method, keepdims, skips_nan=True)


@composite
def nanpercentile(
    x: Operand, /, q: Operand, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> NDArray:
    """Return `percentile` without the NaNs.

    >>> nd.nanpercentile([1.0, nd.nan, 2.0], 25).item()
    1.25
    """
    return quantiles("nanpercentile", x, q, axis, method, keepdims, whole=100, skips_nan=True)
