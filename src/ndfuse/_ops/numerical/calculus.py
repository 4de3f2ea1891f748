"""Derivatives and integrals of sampled functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndfuse._basics.axes import Axes, listed_axes, one_axis
from ndfuse._basics.dtypes import is_half
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.data_types.promotion import result_type
from ndfuse._ops.manipulation.joining import concat
from ndfuse._ops.manipulation.splitting import sliced
from ndfuse._ops.operands import real_array, widened
from ndfuse._ops.statistics import reductions
from ndfuse._ops.statistics.cumulative import diff

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _gaps(coordinates: NDArray, x: NDArray, axis: int, name: str) -> NDArray:
    """Return the distances between samples, shaped to broadcast against `x`."""
    if coordinates.shape != (x.shape[axis],):
        raise ValueError(
            f"{name}: needs {x.shape[axis]} coordinates along axis {axis}, "
            f"got shape {coordinates.shape}"
        )
    return diff(widened(coordinates)[0])[(..., *(None,) * (x.ndim - axis - 1))]


def _derivative(x: NDArray, spacing: Operand, axis: int, edge_order: int) -> NDArray:
    if x.shape[axis] <= edge_order:
        raise ValueError(
            f"gradient: needs over {edge_order} elements along axis {axis}, got shape {x.shape}"
        )

    def part(of: NDArray, start: int | None, stop: int | None) -> NDArray:
        return sliced(of, axis, start, stop)

    def slope(start: int, stop: int | None) -> Any:
        """Return the slopes of the intervals `start:stop`. They fuse, so none is stored."""
        samples = part(x, start - (start < 0), stop if stop is None or stop < 0 else stop + 1)
        return (part(samples, 1, None) - part(samples, None, -1)) / gap(start, stop)

    def gap(start: int, stop: int | None) -> Any:
        return gaps[start:stop] if is_uneven else gaps

    gaps: Any = spacing if isinstance(spacing, int | float) else real_array(spacing, "gradient")
    is_uneven = isinstance(gaps, handle.Array) and gaps.ndim > 0
    if is_uneven:
        gaps = _gaps(gaps, x, axis, "gradient")
        before, after = gap(0, -1), gap(1, None)
        middle = (slope(0, -1) * after + slope(1, None) * before) / (before + after)
    else:
        middle = (part(x, 2, None) - part(x, None, -2)) / (gaps * 2.0)
    first, last = slope(0, 1), slope(-1, None)
    if edge_order == 2:
        first = first + (first - slope(1, 2)) * (gap(0, 1) / (gap(0, 1) + gap(1, 2)))
        last = last + (last - slope(-2, -1)) * (gap(-1, None) / (gap(-1, None) + gap(-2, -1)))
    return concat([astype(piece, x.dtype, copy=False) for piece in (first, middle, last)], axis)


@composite
def gradient(x: Operand, /, *spacings: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    """Return the derivative of samples by central differences: a tuple, if along several axes.

    Each spacing is a distance or a vector of coordinates, and a single distance applies to all
    axes. At the ends, the differences are one-sided and of order `edge_order`.

    >>> nd.gradient([1, 2, 4, 7]).tolist()
    [1.0, 1.5, 2.5, 3.0]
    """
    x, dtype = widened(as_array(x, "gradient"))
    axes = listed_axes(axis, x.ndim, "gradient")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, got {edge_order!r}")
    if not spacings or (len(spacings) == 1 and not as_array(spacings[0], "gradient").ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise ValueError(f"gradient: needs a spacing for each of axes {axes}, got {len(spacings)}")
    found = tuple(
        astype(_derivative(x, spacing, n, edge_order), dtype, copy=False)
        for spacing, n in zip(spacings, axes, strict=True)
    )
    return found[0] if len(found) == 1 else found


@composite
def trapezoid(
    y: Operand, /, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1
) -> NDArray:
    """Integrate samples along `axis` by the trapezoidal rule, at coordinates `x` or `dx` apart.

    >>> nd.trapezoid([1, 2, 3]).item()
    4.0
    """
    y, dtype = widened(as_array(y, "trapezoid"))
    axis = one_axis(axis, y.ndim, "trapezoid")
    if x is not None:
        x = as_array(x, "trapezoid")
        dtype = result_type(dtype, x)
        dx = (
            diff(widened(x)[0], axis=axis - y.ndim)
            if x.ndim > 1
            else _gaps(x, y, axis, "trapezoid")
        )
    areas = (sliced(y, axis, 1, None) + sliced(y, axis, None, -1)) * dx
    total = reductions.sum(areas, axis - y.ndim) * 0.5
    return astype(total, dtype) if is_half(dtype) else total
