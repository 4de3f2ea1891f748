"""Cumulative operations. They run strictly in order, so they match NumPy bit for bit.

In particular, a running sum of non-negative numbers never decreases.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cuda.tuning import LONGEST_SCAN
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import DType, bool_, is_half
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._core.calls import at_once
from ndfuse._core.handle import layout_of_array
from ndfuse._core.library import twin_of
from ndfuse._core.policy import defers
from ndfuse._core.record import deferred
from ndfuse._graph.operations import Derivative
from ndfuse._graph.step import Scan
from ndfuse._ir import reducers

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_COMBINE: dict[Any, Any] = {
    np.add: reducers.add,
    np.multiply: reducers.multiply,
    np.maximum: reducers.maximum,
    np.minimum: reducers.minimum,
}


def _accumulated(data: Any, axis: int, dtype: DType | None, ufunc: np.ufunc) -> Any:
    return ufunc.accumulate(data, axis, dtype)


_BY_CUPY: dict[Any, str] = {np.add: "cumsum", np.multiply: "cumprod"}


@twin_of(_accumulated)
def _accumulated_on_gpu(cupy: Any, data: Any, axis: int, dtype: DType | None, ufunc: Any) -> Any:
    result = ufunc.accumulate(np.empty(0, data.dtype), 0, dtype).dtype
    # CuPy's scan counts elements in 32 bits.
    if ufunc not in _BY_CUPY or result == bool_ or data.size >> 31:
        return NotImplemented
    return getattr(cupy, _BY_CUPY[ufunc])(data, axis, result)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _step(
    name: str, operand: Layout, axis: int, dtype: DType | None, ufunc: np.ufunc
) -> Scan | None:
    sample = layout_of(_accumulated(operand.miniature, axis, dtype, ufunc))
    if "c" in (operand.dtype.kind, sample.dtype.kind):
        return None
    if is_half(sample.dtype) or sample.dtype == bool_ or operand.shape[axis] < 2:
        return None
    if operand.is_on_gpu and operand.shape[axis] > LONGEST_SCAN and ufunc in _BY_CUPY:
        return None
    # The additive identity is -0.0: adding 0.0 would turn -0.0 into 0.0.
    identity = -0.0 if ufunc is np.add else ufunc.identity
    if identity is None:
        identity = reducers.extreme(sample.dtype, highest=ufunc is np.minimum)
    layout = dense(sample.dtype, operand.shape, sample.order).on(operand.device)
    return Scan(
        name, layout, axis, _COMBINE[ufunc], identity, lambda x: _accumulated(x, axis, dtype, ufunc)
    )


def scan(
    name: str,
    x: NDArray,
    axis: int,
    dtype: DType | None,
    ufunc: np.ufunc,
    derivative: Derivative | None = None,
) -> NDArray:
    """Return `ufunc.accumulate(x, axis, dtype)`, for add, multiply, maximum or minimum."""
    layout = layout_of_array(x)
    step = _step(name, layout, axis, dtype, ufunc) if defers(layout, x) else None
    if step is None:
        return at_once(name, _accumulated, x, axis, dtype, ufunc, derivative=derivative)
    return deferred(step, x, axis, dtype, ufunc, derivative=derivative)
