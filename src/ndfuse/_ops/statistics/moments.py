"""Statistics and normalisations, composed from the primitives so that they fuse."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from operator import getitem as subscript
from operator import truediv
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.dtypes import DType, as_dtype, complex128, float32, float64, is_half
from ndfuse._basics.layout import Shape
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.dispatch import apply
from ndfuse._core.record import reduce
from ndfuse._core.scope import composite
from ndfuse._core.tape import is_recorded
from ndfuse._core.views import view
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, Elementwise, keeps
from ndfuse._ir.maths import complexes
from ndfuse._ir.ufuncs import Kind
from ndfuse._ops.composites import as_one, root
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise import arithmetic, logic
from ndfuse._ops.elementwise.exponentials import exp, log
from ndfuse._ops.elementwise.keywords import as_mask
from ndfuse._ops.manipulation.shaping import broadcast_to
from ndfuse._ops.statistics import reductions

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def inexact(dtype: DType) -> DType:
    """Return the dtype of a mean of `dtype`."""
    return dtype if dtype.kind not in "biu" else float64


def _count(x: NDArray, axis: Axes, name: str) -> int:
    if axis is None:
        return x.size
    shape = x.shape
    if type(axis) is int and -len(shape) <= axis < len(shape):
        return shape[axis]
    return math.prod(shape[n] for n in listed_axes(axis, len(shape), name))


@cache
def _quotient(dtype: DType) -> Elementwise:
    """Return the operation that divides a double-precision total by a count, giving `dtype`."""
    return Elementwise(
        "divide",
        lambda total, count: np.divide(total, count).astype(dtype),
        truediv,
        _as_given,
        formula=complexes.divide,
        derivative=(
            keeps(1)(
                lambda g, _y, _total, count: (astype(g, float32) if is_half(dtype) else g) / count
            ),
        ),
    )


def _as_given(kinds: tuple[Kind, ...], result: DType) -> tuple[DType, ...]:
    return (complex128 if np.dtype(kinds[0]).kind == "c" else float64,) * 2


def _mean(x: NDArray, axis: Axes, keepdims: bool, count: int, dtype: DType) -> NDArray:
    wide = complex128 if x.dtype.kind == "c" else float64
    return apply(_quotient(dtype), reduce(reductions.SUM, x, axis, keepdims, wide), float(count))


def _selection(x: NDArray, where: Operand, name: str) -> NDArray:
    return broadcast_to(as_mask(where, name, x.shape), x.shape)


def masked_mean(x: NDArray, mask: NDArray, axes: Axes, keepdims: bool) -> NDArray:
    """Return the double-precision mean of the elements selected by a mask of the same shape."""
    wide = complex128 if x.dtype.kind == "c" else float64
    total = reductions.sum(x, axes, wide, keepdims=keepdims, where=mask)
    return total / reductions.sum(mask, axes, keepdims=keepdims)


def masked_squares(
    x: NDArray, mask: NDArray, axes: Axes, keepdims: bool
) -> tuple[NDArray, NDArray]:
    """Return the sum of the squared deviations from `masked_mean`, and how many there are."""
    deviation = logic.where(mask, x - masked_mean(x, mask, axes, True), 0)
    deviation = arithmetic.abs(deviation) if x.dtype.kind == "c" else deviation
    squares = reductions.sum(arithmetic.square(deviation), axes, keepdims=keepdims)
    return squares, reductions.sum(mask, axes, keepdims=keepdims)


@composite
def mean(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
    keepdims: bool = False,
    where: Operand = True,
) -> NDArray:
    """Return the mean along `axis`, or of all elements. It is summed in double precision.

    `where` is a mask of the elements that count.

    >>> nd.mean([[1, 2], [3, 5]], axis=0).tolist()
    [2.0, 3.5]
    """
    x = as_array(x, "mean")
    result = inexact(x.dtype) if dtype is None else as_dtype(dtype, "mean")
    if where is not True:
        found = masked_mean(x, _selection(x, where, "mean"), axis, keepdims)
        return into(out, astype(found, result, copy=False), "mean")
    found = _mean(x, axis, keepdims, _count(x, axis, "mean"), result)
    return found if out is None else into(out, found, "mean")


def _spread(x: NDArray, centre: NDArray, axis: Axes, keepdims: bool, freedom: float) -> NDArray:
    deviation = arithmetic.subtract(x, centre)
    if x.dtype.kind == "c":
        deviation = arithmetic.abs(deviation)
    # A result narrower than double precision needs no compensated sum: rounding drops the extra
    # digits.
    is_double = inexact(x.dtype) in (float64, complex128)
    total = reductions.SUM if is_double else reductions.ROUGH_SUM
    return arithmetic.divide(reduce(total, arithmetic.square(deviation), axis, keepdims), freedom)


def _in_one_pass(x: NDArray, axes: Shape, keepdims: bool, count: int, freedom: float) -> NDArray:
    key = tuple([slice(1 if axis in axes else None) for axis in range(x.ndim)])
    deviation = x - astype(view("var", x, subscript, key, lazily=True), float64)
    total = reduce(reductions.ROUGH_SUM, deviation, axes, keepdims)
    squares = reduce(reductions.ROUGH_SUM, deviation * deviation, axes, keepdims)
    return arithmetic.maximum(squares - total * total / float(count), 0.0) / freedom


@keeps(0, 1)
def _by_sample(
    g: NDArray, _y: Any, x: NDArray, centre: NDArray, axis: Axes, keepdims: bool, freedom: float
) -> NDArray:
    """Return the gradient of `_spread` for `x`.

    That for the mean is 0, since it minimises the sum.
    """
    dtype = float32 if is_half(x.dtype) else x.dtype
    g = reductions.with_axes(g, tuple(sorted(listed_axes(axis, x.ndim, "var"))), keepdims)
    deviation = x - astype(centre, dtype, copy=False)
    scale = astype(g * 2 / freedom, dtype, copy=False)
    return scale * (arithmetic.conj(deviation) if dtype.kind == "c" else deviation)


def _wide_variance(
    x: Operand,
    axis: Axes,
    keepdims: bool,
    correction: float,
    ddof: float | None,
    where: Operand,
    name: str,
) -> tuple[NDArray, DType]:
    """Return the variance in double precision, and the dtype to round it to."""
    if ddof is not None and correction:
        raise ValueError(f"{name}: needs only one of correction and ddof, got both")
    x = as_array(x, name)
    count, dtype, wide = _count(x, axis, name), inexact(x.dtype), float64
    if dtype.kind == "c":
        dtype, wide = float64 if dtype == complex128 else float32, complex128
    if where is not True:
        squares, counts = masked_squares(x, _selection(x, where, name), axis, keepdims)
        return squares / arithmetic.maximum(counts - float(ddof or correction), 0), dtype
    freedom = float(max(count - (ddof or correction), 0))
    is_long = tuning.SHORT < count <= tuning.ONE_PASS_VARIANCE and x.size > tuning.ONE_PASS_FROM
    if is_long and x.dtype == float32 and not is_recorded(x):
        return _in_one_pass(x, listed_axes(axis, x.ndim, name), keepdims, count, freedom), dtype
    centre = _mean(x, axis, True, count, wide)
    axis = axis if axis is None or type(axis) is int else listed_axes(axis, x.ndim, name)
    return as_one(
        name, _spread, x, centre, axis, keepdims, freedom, derivative=(_by_sample,)
    ), dtype


@composite
def var(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
    where: Operand = True,
) -> NDArray:
    """Return the variance: the sum of squared deviations, divided by `count - correction`.

    `ddof` is NumPy's name for `correction`.

    >>> nd.var([1.0, 2.0, 3.0], correction=1).item()
    1.0
    """
    variance, usual = _wide_variance(x, axis, keepdims, correction, ddof, where, "var")
    return into(out, astype(variance, usual if dtype is None else dtype, copy=False), "var")


@composite
def std(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
    where: Operand = True,
) -> NDArray:
    """Return the standard deviation, the square root of `var`.

    >>> nd.std([[0.0, 4.0], [1.0, 1.0]], axis=1).tolist()
    [2.0, 0.0]
    """
    variance, usual = _wide_variance(x, axis, keepdims, correction, ddof, where, "std")
    return into(out, astype(root(variance), usual if dtype is None else dtype, copy=False), "std")


def _normalised(
    name: str,
    function: Callable[..., NDArray],
    rule: Callable[..., NDArray],
    x: Operand,
    axis: Axes,
    temperature: float,
) -> NDArray:
    x = as_array(x, name)
    dtype = inexact(x.dtype)
    if dtype.kind == "c":
        raise TypeError(f"{name}: needs real numbers, got {dtype}")
    if not temperature > 0:
        raise ValueError(f"{name}: needs a temperature above 0, got {temperature}")
    if not (type(axis) is int and -x.ndim <= axis < x.ndim):
        axis = listed_axes(axis, x.ndim, name)
    if x.dtype != dtype or dtype.itemsize == 2:
        x = astype(x, float32 if is_half(dtype) else dtype)
    result = as_one(name, function, x, axis, float(temperature), derivative=(rule,))
    return result if dtype.itemsize > 2 else astype(result, dtype)


def _cooled(x: NDArray, temperature: float) -> NDArray:
    return x if temperature == 1 else arithmetic.divide(x, temperature)


def _shifted(x: NDArray, axis: Axes, temperature: float) -> NDArray:
    """Return `x / temperature` minus its maximum, so that `exp` cannot overflow."""
    if x.size:
        x = arithmetic.subtract(x, reductions.max(x, axis, keepdims=True))
    return _cooled(x, temperature)


def _softmax(x: NDArray, axis: Axes, temperature: float) -> NDArray:
    weights = exp(_shifted(x, axis, temperature))
    scale = arithmetic.reciprocal(reductions.sum(weights, axis, keepdims=True))
    return arithmetic.multiply(weights, scale)


@keeps(RESULT)
def _by_softmax(g: NDArray, y: NDArray, _x: Any, axis: Axes, temperature: float) -> NDArray:
    return _cooled(y * (g - reductions.sum(g * y, axis, keepdims=True)), temperature)


@composite
def softmax(x: Operand, /, axis: Axes = -1, *, temperature: float = 1.0) -> NDArray:
    """Return `exp(x / temperature)`, scaled to add up to 1 along `axis`, which may be several.

    >>> nd.softmax([900.0, 900.0]).tolist()
    [0.5, 0.5]
    """
    return _normalised("softmax", _softmax, _by_softmax, x, axis, temperature)


def _log_softmax(x: NDArray, axis: Axes, temperature: float) -> NDArray:
    shifted = _shifted(x, axis, temperature)
    return arithmetic.subtract(shifted, log(reductions.sum(exp(shifted), axis, keepdims=True)))


@keeps(RESULT)
def _by_log_softmax(g: NDArray, y: NDArray, _x: Any, axis: Axes, temperature: float) -> NDArray:
    return _cooled(g - exp(y) * reductions.sum(g, axis, keepdims=True), temperature)


@composite
def log_softmax(x: Operand, /, axis: Axes = -1, *, temperature: float = 1.0) -> NDArray:
    """Return the logarithm of `softmax`, accurately where that is tiny.

    >>> nd.log_softmax([0.0, -1000.0]).tolist()
    [0.0, -1000.0]
    """
    return _normalised("log_softmax", _log_softmax, _by_log_softmax, x, axis, temperature)
