"""Attaching a gradient to an array, for `nd.GradientCollector` to fill in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.dtypes import int64, kind_of
from ndfuse._basics.errors import GradientError, TracingError
from ndfuse._basics.layout import Layout
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle, ownership
from ndfuse._core.contents import small_data
from ndfuse._core.convert import small_on
from ndfuse._core.handle import check_open, layout_of_array, storage_of, viewing, window_of
from ndfuse._core.record import converted
from ndfuse._core.storage import layout_of_storage
from ndfuse._core.tape import VariableTape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


class RowGradient:
    """A row-sparse gradient of the view with `layout`: sorted row indices and their values."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows = small_on(layout.device, np.empty(0, int64))
        self.values = small_on(layout.device, np.empty((0, *layout.shape[1:]), layout.dtype))


def attach_gradient(x: NDArray, /, format: str = "dense") -> None:
    """Ask every `nd.GradientCollector` for the gradient of this array and all its views.

    A `"row_sparse"` gradient holds only the rows that were looked up, so its cost depends on those
    rows alone.

    >>> x = nd.ones(2)
    >>> x.attach_gradient()
    >>> x.gradient.tolist()
    [0.0, 0.0]
    """
    if kind_of(x.dtype) not in "fc":
        raise TypeError(f"attach_gradient: needs a floating-point array, got {x.dtype}")
    if format not in ("dense", "row_sparse"):
        raise ValueError(f"attach_gradient: format must be 'dense' or 'row_sparse', got {format!r}")
    storage = storage_of(x)
    whole, layout = layout_of_storage(storage), layout_of_array(x)
    if not whole.is_dense:
        raise ValueError("attach_gradient: needs an array whose memory has no gaps; copy it")
    with ownership.outside():
        if format == "dense":
            if type(storage.gradient) is handle.Array:
                return
            storage.gradient = converted(small_on(whole.device, np.zeros((), whole.dtype)), whole)
        elif not (layout.shape and layout.is_dense and layout.size == whole.size):
            raise ValueError(
                "attach_gradient: a row-sparse gradient needs a whole array with at least one "
                f"axis, got {layout} in {whole}"
            )
        elif type(storage.gradient) is not RowGradient or storage.gradient.layout is not layout:
            storage.gradient = RowGradient(layout)
    VariableTape.attachments += 1


def _beside(x: NDArray, part: NDArray) -> None:
    claim, own = ownership.claim_of(x), ownership.claim_of(part)
    if claim and not (own and own.account is claim.account):
        claim.account.attach(part)
    elif own and not claim:
        ownership.detach(part)


def gradient(x: NDArray, /) -> NDArray | RowGradient:
    """Return the attached gradient. What is returned belongs to the array's manager."""
    whole: NDArray | RowGradient | None = storage_of(x).gradient
    if whole is None:
        check_open(x)
        raise GradientError("gradient: none is attached; call x.attach_gradient() before recording")
    if isinstance(whole, RowGradient):
        if is_tracing():
            raise TracingError("uses a row-sparse gradient, whose size differs from call to call")
        if layout_of_array(x) is not whole.layout:
            raise GradientError("gradient: only the array that it was attached to has a sparse one")
        _beside(x, whole.rows)
        _beside(x, whole.values)
        return whole
    _beside(x, whole)
    window = window_of(x)
    # The caller gets an array of its own, whose shape and flags it may set.
    found = viewing(storage_of(whole), window)
    if not is_tracing():
        small_data(found)
    return found
