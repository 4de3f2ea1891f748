"""Converting angles between degrees and radians."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ndfuse._basics.dtypes import Data, float32, float_for, is_half
from ndfuse._core.convert import Operand
from ndfuse._core.dispatch import apply
from ndfuse._graph.operations import Elementwise
from ndfuse._ir.ufuncs import LOWERINGS, as_result
from ndfuse._ops.elementwise.ufuncs import Options, Out, qualified

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _scaling(factor: float) -> Callable[[Data], Any]:
    """Return a reference function that matches the kernel bit for bit.

    NumPy's `degrees` and `radians` do not, because in float32 they round the factor twice.
    """

    def reference(x: Data) -> Any:
        dtype = float_for(x.dtype)
        scaled = np.multiply(x, factor, dtype=float32 if is_half(dtype) else dtype)
        return scaled.astype(dtype, copy=False)

    return reference


DEGREES = Elementwise(
    "degrees",
    _scaling(180 / math.pi),
    LOWERINGS[np.degrees],
    as_result,
    derivative=(lambda g, *_: degrees(g),),
)


def degrees(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Convert radians to degrees.

    >>> nd.degrees([0.0, nd.pi]).tolist()
    [0.0, 180.0]
    """
    if options:
        return qualified(degrees, options, out, x)
    return apply(DEGREES, x, out=out)


RADIANS = Elementwise(
    "radians",
    _scaling(math.pi / 180),
    LOWERINGS[np.radians],
    as_result,
    derivative=(lambda g, *_: radians(g),),
)


def radians(x: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray:
    """Convert degrees to radians.

    >>> nd.radians([0, 180]).round(4).tolist()
    [0.0, 3.1416]
    """
    if options:
        return qualified(radians, options, out, x)
    return apply(RADIANS, x, out=out)
