"""Checking the parameters of distributions. All of it happens before any counter is used."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import ShapeLike, as_shape, broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import (
    Data,
    DType,
    as_dtype,
    float32,
    float64,
    int64,
    kind_of,
    uint64,
)
from ndfuse._basics.layout import Shape
from ndfuse._core.calls import at_once, several_at_once
from ndfuse._core.convert import Operand
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import finfo
from ndfuse._ops.operands import real_array

Size: TypeAlias = ShapeLike | None
Parameter: TypeAlias = float | NDArray

# Beyond this many standard deviations, the normal distribution's tail underflows.
_FURTHEST_BOUND = 35


def float_dtypes(dtype: DTypeLike | None, name: str) -> tuple[DType, DType]:
    """Return the dtype to compute in, and that of the result."""
    if dtype is None:
        return settings.default_float, settings.default_float
    result = as_dtype(dtype, name)
    if kind_of(result) != "f":
        raise TypeError(f"{name}: needs a floating-point dtype, got {result}")
    return float64 if result.itemsize == 8 else float32, result


@cache
def largest(dtype: DType) -> float:
    return finfo(dtype).max


def as_parameter(given: Operand, dtype: DType, name: str) -> Parameter:
    if isinstance(given, float | int | np.floating | np.integer):
        return float(given)
    return astype(real_array(given, name), dtype, copy=False)


def shape_for(size: Size, name: str, *parameters: Any) -> Shape:
    """Return the shape of a draw: `size`, or else that of the parameters."""
    if size is None:
        shape: Shape = ()
    else:
        shape = (size,) if type(size) is int and 0 <= size < 2**56 else as_shape(size, name, 8)
    if NDArray not in map(type, parameters):
        return shape
    shapes = [x.shape for x in parameters if type(x) is NDArray]
    joint = broadcast([shape, *shapes], name)
    if size is not None and joint != shape:
        shown = " and ".join(map(str, shapes))
        raise ValueError(f"{name}: needs parameters that broadcast to size {shape}, got {shown}")
    return joint


def _verify(need: str, verdicts: Any, *args: Any) -> Any:
    is_right = np.asarray(verdicts)
    if not is_right.all():
        wrong = (np.broadcast_to(x, is_right.shape).flat[is_right.argmin()] for x in args)
        raise ValueError(f"needs {need}, got {' and '.join(map(str, wrong))}")
    return np.True_


def require(name: str, need: str, holds: Callable[..., Any], *parameters: Any) -> None:
    """Raise unless `holds(*parameters)`.

    Testing and raising are separate calls, because tracing runs each call on dummy inputs.
    """
    if NDArray in map(type, parameters):
        at_once(name, _verify, need, at_once(name, holds, *parameters), *parameters)
    elif not holds(*parameters):
        at_once(name, _verify, need, False, *parameters)


def _derived(name: str, derive: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """Return what `derive` makes of parameters: numbers if all are numbers, else arrays."""
    if NDArray in map(type, args):
        return several_at_once(
            name, lambda *data: [*map(np.asarray, derive(*data))], *args, derivative=CONSTANT
        )
    return tuple(derive(*args))


def _upper_tail(x: Any) -> Any:
    if type(x) is float:
        return math.erfc(x * math.sqrt(0.5)) / 2
    import scipy.special

    return scipy.special.ndtr(-x)


def _masses(lower: Any, upper: Any) -> tuple[Any, Any, Any]:
    below, above = _upper_tail(-lower), _upper_tail(upper)
    # Subtract within the tail that the interval lies in, where the probabilities are small.
    right, left = _upper_tail(lower) - above, _upper_tail(-upper) - below
    return below, (lower > 0) * right + (lower <= 0) * left, above


def truncation(lower: Parameter, upper: Parameter, name: str) -> tuple[Any, ...]:
    """Return the bounds, and the probabilities below, between and above them."""
    require(name, "lower below upper", lambda a, b: a < b, lower, upper)
    require(
        name,
        f"an interval that comes within {_FURTHEST_BOUND} standard deviations of the mean",
        lambda a, b: (a <= _FURTHEST_BOUND) & (b >= -_FURTHEST_BOUND),
        lower,
        upper,
    )
    return lower, upper, *_derived(name, _masses, lower, upper)


def as_bound(given: Operand, name: str) -> int | NDArray:
    if isinstance(given, int | np.integer):
        return int(given)
    bound = real_array(given, name)
    if bound.size and bound.dtype.kind not in "iub":
        raise TypeError(f"{name}: needs integers as bounds, got {bound.dtype}")
    return bound if bound.dtype == uint64 else astype(bound, int64, copy=False)


def _wrapped(x: Any) -> Any:
    return x % 2**64 if type(x) is int else x.astype(uint64)


def _check_interval(low: Any, high: Any, endpoint: bool, dtype: DType, name: str) -> None:
    if dtype.kind == "b":
        least, most = 0, 1
    else:
        most = (1 << (8 * dtype.itemsize - (dtype.kind == "i"))) - 1
        least = -most - 1 if dtype.kind == "i" else 0
    beyond = most + (not endpoint)

    def fits(low: Any, high: Any) -> Any:
        return (least <= low) & (low <= high if endpoint else low < high) & (high <= beyond)

    if type(low) is not int or type(high) is not int or not fits(low, high):
        require(
            name, f"{least} <= low {'<=' if endpoint else '<'} high <= {beyond}", fits, low, high
        )


def _interval(low: Any, high: Any, endpoint: bool) -> tuple[Any, Any]:
    if type(low) is type(high) is int:
        return (low + 2**63) % 2**64 - 2**63, (high - low + endpoint) % 2**64
    first, last = (np.asarray(_wrapped(x), uint64) for x in (low, high))
    return first.astype(int64), last - first + endpoint


def interval(
    low: int | NDArray, high: int | NDArray, endpoint: bool, dtype: DType, name: str
) -> tuple[Any, ...]:
    """Return the first integer as an int64, and how many there are as a uint64. Both wrap."""
    if dtype.kind not in "iub":
        raise TypeError(f"{name}: needs an integer or boolean dtype, got {dtype}")
    _check_interval(low, high, endpoint, dtype, name)
    return _derived(name, _interval, low, high, endpoint)


def rounding_of(x: NDArray | Data) -> float:
    """Return how far a sum of such numbers may be off, as a share of it."""
    return {2: 2.0**-6, 4: 2.0**-12}.get(x.itemsize, 2.0**-26)


def positive(given: Operand, what: str, name: str) -> Parameter:
    found = as_parameter(given, float64, name)
    require(name, f"{what} above 0", lambda x: x > 0, found)
    return found


def not_negative(given: Operand, what: str, name: str, dtype: DType = float64) -> Parameter:
    found = as_parameter(given, dtype, name)
    require(name, f"{what} of 0 or more", lambda x: x >= 0, found)
    # Adding 0 turns -0.0, which NumPy's samplers count as negative, into 0.0.
    return found + 0.0


def chance(given: Operand, name: str) -> Parameter:
    found = as_parameter(given, float64, name)
    require(name, "probabilities from 0 to 1", lambda x: (x >= 0) & (x <= 1), found)
    return found


def trials(given: Operand, name: str) -> int | NDArray:
    count = as_bound(given, name)
    require(name, "n from 0 to 2**63 - 1", lambda x: (x >= 0) & (x < 2**63), count)
    return count if isinstance(count, int) else astype(count, int64, copy=False)
