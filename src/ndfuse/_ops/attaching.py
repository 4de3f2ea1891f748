"""Attaching a gradient to an array, for `nd.GradientCollector` to fill in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndfuse._basics.dtypes import kind_of
from ndfuse._basics.errors import GradientError
from ndfuse._core import ledger
from ndfuse._core.apply import converted
from ndfuse._core.handle import direct, form_of_storage, storage_of, viewing, window_of
from ndfuse._core.tape import VariableTape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def attach_gradient(x: NDArray, /) -> None:
    """Ask every `nd.GradientCollector` for the gradient of this array and all its views.

    >>> x = nd.ones(2)
    >>> x.attach_gradient()
    >>> x.gradient.tolist()
    [0.0, 0.0]
    """
    if kind_of(x.dtype) not in "fc":
        raise TypeError(f"attach_gradient: needs a floating-point array, got {x.dtype}")
    storage = storage_of(x)
    if storage.gradient is None:
        form = form_of_storage(storage)
        if not form.is_dense:
            raise ValueError("attach_gradient: needs an array whose memory has no gaps; copy it")
        with ledger.outside():
            storage.gradient = converted(direct(np.zeros((), form.dtype)), form)
        VariableTape.attachments += 1


def gradient(x: NDArray, /) -> NDArray:
    """Return the attached gradient, which follows its array from manager to manager."""
    whole: NDArray | None = x._storage.gradient
    if whole is None:
        x.shape  # noqa: B018  A closed array has its own error.
        raise GradientError("gradient: none is attached; call x.attach_gradient() before recording")
    claim, own = ledger.claim_of(x), ledger.claim_of(whole)
    if claim and not (own and own.ledger is claim.ledger):
        claim.ledger.attach(whole)
    window = window_of(x)
    return whole if window is None else viewing(storage_of(whole), window, None)
