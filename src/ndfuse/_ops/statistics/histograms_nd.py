"""Histograms of points with several coordinates. NumPy counts them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.interchange.numpy_fallback import on_numpy

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


@composite
def histogram2d(
    x: Operand,
    y: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Operand | None = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return how many points lie in each cell of a grid, as floats, and each axis's edges.

    `bins` is a number or the edges, for both axes or for each.

    >>> nd.histogram2d([0, 1, 1], [0, 0, 1], 2)[0].tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    given = as_array(x, "histogram2d"), as_array(y, "histogram2d"), bins, range, density, weights
    return on_numpy("histogram2d", np.histogram2d, given, {})  # type: ignore[no-any-return]


@composite
def histogramdd(
    sample: Operand,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: Operand | None = None,
) -> tuple[NDArray, list[NDArray]]:
    """Like `histogram2d`, for a matrix with one point per row. The edges are returned as a list.

    >>> nd.histogramdd(nd.eye(3), 2)[0].shape
    (2, 2, 2)
    """
    given = sample, bins, range, density, weights
    return on_numpy("histogramdd", np.histogramdd, given, {})  # type: ignore[no-any-return]
