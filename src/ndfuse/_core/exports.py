"""Handing an array's memory to other libraries. They may write even through read-only views.

So every export holds a loan: the array's pending readers are evaluated or given a copy first, the
memory counts as shared while the export or any view of it lives, and it is private again
afterwards.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics.dtypes import Data, is_bfloat16, uint16
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core.aliases import note_export
from ndfuse._core.contents import data_of, memory_of
from ndfuse._core.handle import is_number, is_on_gpu, storage_of
from ndfuse._core.storage import loan_for
from ndfuse._core.tape import check_unrecorded

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def for_reading(x: NDArray, name: str) -> Data:
    """Return a read-only NumPy view, for code of ours that is known not to write through it."""
    check_unrecorded(x, name)
    data = data_of(x).view()
    data.flags.writeable = False
    return data


def exported(x: NDArray, name: str) -> Any:
    """Return a view of the array's memory: NumPy's, or a GPU's buffer.

    A trace has no memory to share, so it gives a read-only copy of a constant. What NumPy would
    give as a scalar is copied too, as NumPy copies those.
    """
    check_unrecorded(x, name)
    if is_tracing():
        copy = memory_of(x).copy()
        if not is_on_gpu(x):
            copy.flags.writeable = False
            tracing.get().exports.append((storage_of(x), ref(copy)))
        return copy
    if is_number(x) and not is_on_gpu(x):
        return memory_of(x).copy()
    loan, data = loan_for(storage_of(x)), memory_of(x)
    note_export(x._storage)
    if loan is None:
        return data.view()
    if type(data) is cuda.Buffer:
        return cuda.Buffer(data.layout, data.address, (data, loan), data.flags.writeable)
    # Each view of the result refers to it, and it refers to the loan.
    raw = data.view(uint16) if is_bfloat16(data.dtype) else data
    view = np.asarray(SimpleNamespace(__array_struct__=raw.__array_struct__, loan=loan))
    return view if raw is data else view.view(data.dtype)


def exported_for_good(x: NDArray, name: str) -> Any:
    """Export to a consumer that keeps only the address and a reference to the array."""
    view = exported(x, name)
    storage = storage_of(x)
    # Under a trace each export is a copy, so all are kept. Otherwise the first export keeps the
    # whole memory alive, even after the array is closed.
    if storage.keepsake is None or is_tracing():
        storage.keepsake = storage.keepsake, view
    return view
