"""Making arrays that take their shape, dtype, order, device and manager from another."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import ShapeLike, as_order, as_shape
from ndfuse._basics.device import Device
from ndfuse._basics.layout import Layout, dense
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick
from ndfuse._core.handle import allocated, layout_of_array
from ndfuse._core.ownership import claim_of
from ndfuse._core.scope import composite, placed
from ndfuse._ops.creation.basic import full_of, layout_for
from ndfuse._ops.data_types.casting import layout_like, native_dtype

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _layout_like(
    name: str,
    x: Operand,
    dtype: DTypeLike | None,
    device: Device | None,
    order: str,
    shape: ShapeLike | None,
) -> Layout:
    layout = layout_of_array(as_array(x, name))
    if device is not None:
        layout = layout.on(placed(device, name))
    dtype = layout.dtype if dtype is None else native_dtype(dtype, name)
    order = as_order(order, "CFK", name)
    like = layout_like(layout, dtype, order)
    if shape is None:
        return like
    shape = as_shape(shape, name, dtype.itemsize)
    if order == "K" and len(shape) == len(like.shape) == len(like.order):
        return dense(dtype, shape, like.order).on(layout.device)
    return layout_for(name, shape, dtype, layout.device, "F" if order == "F" else "C")


def _beside(result: NDArray, x: Operand) -> NDArray:
    """Give `result` to the manager of `x`, unless it already has one, and return it."""
    if isinstance(x, handle.Array) and (claim := claim_of(x)) and not claim_of(result):
        claim.take(result)
    return result


@quick(np.empty_like, 1)
def empty_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Device | None = None,
    order: str = "K",
) -> NDArray:
    """Return `empty` with the shape, dtype and order of `x`, unless others are given.

    >>> nd.empty_like([1, 2]).shape
    (2,)
    """
    return _beside(allocated(_layout_like("empty_like", x, dtype, device, order, shape)), x)


@quick(np.zeros_like, 1)
def zeros_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Device | None = None,
    order: str = "K",
) -> NDArray:
    """Return zeros with the shape, dtype and order of `x`, unless others are given.

    >>> nd.zeros_like([1, 2]).tolist()
    [0, 0]
    """
    return _beside(
        full_of("zeros_like", _layout_like("zeros_like", x, dtype, device, order, shape), 0), x
    )


@quick(np.ones_like, 1)
def ones_like(
    x: Operand,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Device | None = None,
    order: str = "K",
) -> NDArray:
    """Return ones with the shape, dtype and order of `x`, unless others are given.

    >>> nd.ones_like([3.0, 4.0]).tolist()
    [1.0, 1.0]
    """
    return _beside(
        full_of("ones_like", _layout_like("ones_like", x, dtype, device, order, shape), 1), x
    )


@composite
def full_like(
    x: Operand,
    /,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Device | None = None,
    order: str = "K",
) -> NDArray:
    """Return `fill_value` with the shape, dtype and order of `x`, unless others are given.

    >>> nd.full_like([1, 2], 9).tolist()
    [9, 9]
    """
    return _beside(
        full_of("full_like", _layout_like("full_like", x, dtype, device, order, shape), fill_value),
        x,
    )
