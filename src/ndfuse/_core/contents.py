"""Reading an array: as a value for deferred work, or as memory for NumPy to use at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import dense
from ndfuse._basics.watch import tracing
from ndfuse._core.handle import LOOSE, Window, is_on_gpu, layout_of_array, storage_of, window_of
from ndfuse._core.storage import (
    Storage,
    graph_value,
    is_tiny,
    layout_of_storage,
    memory,
    tiny_snapshot,
)
from ndfuse._graph.operations import copy_step
from ndfuse._graph.parts import parts_through
from ndfuse._graph.step import view_step
from ndfuse._graph.value import Value, leaf, pending
from ndfuse._runtime.force import force

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def seen_through(value: Value, window: Window | None) -> Value:
    if window is None:
        return value
    layout, offset, _ = window
    if value.data is None and layout.dtype != value.layout.dtype:
        return parts_through(value, layout, offset)
    if value.data is None:
        return pending(view_step(layout, offset), (value,))
    return pending(view_step(layout, None), (value,), (offset * layout.dtype.itemsize,))


def _copied(data: Any) -> Value:
    source = leaf(data)
    layout = source.layout.packed
    if layout.size < tuning.DEFER_FROM or settings.mode == "eager":
        return leaf(data.copy() if layout.is_on_gpu else data.copy("K"))
    force(copy := pending(copy_step(layout), (source,)))
    return copy


def contents_of(storage: Storage) -> Value:
    """Return the contents of a dense storage as of now, whatever a trace has written to it."""
    if value := graph_value(storage):
        return value
    is_kept = is_tiny(layout_of_storage(storage))
    return tiny_snapshot(storage) if is_kept else _copied(memory(storage))


def cheap_value(x: NDArray) -> Value | None:
    """Return `value_of(x)`, or None if that would take a copy of more than a tiny array."""
    storage, window = x._storage, x._window
    value = storage.value
    if settings.is_watched and (trace := tracing.get()):
        return trace.value_of(x)  # type: ignore[no-any-return]
    if value is None or storage.loan is not None:
        storage = storage_of(x) if storage is LOOSE else storage
        # Only tiny storages have snapshots, and they never enter the graph.
        value = None if storage.snapshot else graph_value(storage)
        if value is None:
            if not (storage.snapshot or is_tiny(layout_of_storage(storage))):
                return None
            value = tiny_snapshot(storage)
    if window is None:
        return value
    if type(window) is not Window:
        window = window_of(x)
        assert window is not None
    seen = None if x._seen is None else x._seen()
    if seen is None or seen.operands != (value,):
        seen = seen_through(value, window)
        x._seen = ref(seen)
    return seen


def snapshot(x: NDArray, keeps_strides: bool = False) -> Value:
    """Return a value over a copy of the array. Repeated elements are copied once."""
    layout, data = layout_of_array(x), memory_of(x)
    if not (layout.size and (keeps_strides or layout.repeats)):
        return _copied(data)
    low, high = layout.span
    span = dense(layout.dtype, (high - low + 1,)).on(layout.device)
    return seen_through(_copied(span.over(data, low)), Window(layout, -low))


def value_of(x: NDArray) -> Value:
    """Return the array's contents as of now, whatever is written to it later."""
    return cheap_value(x) or snapshot(x)


def pending_value(x: NDArray) -> Value | None:
    """Return the work that reading the array would run, if there is any."""
    value = x._storage.value
    return value if value is not None and value.data is None else None


def is_pending(x: NDArray) -> bool:
    if settings.is_watched and (trace := tracing.get()):
        return trace.is_pending(x)  # type: ignore[no-any-return]
    value = x._storage.value
    return value is not None and value.data is None


def due_value(x: NDArray) -> Value | None:
    """Like `pending_value`, for an array about to be evaluated. Also resets its `_chain`."""
    value = x._storage.value
    x._chain = 0
    return value if value is not None and value.data is None else None


def buffer_of(x: NDArray) -> cuda.Buffer:
    """Return the memory of an array on a GPU, for reading at once."""
    if settings.is_watched and (trace := tracing.get()):
        if not x.size:
            return cuda.allocate(layout_of_array(x).packed)
        trace.check_readable(x)
    buffer: cuda.Buffer = memory(x._storage)
    return buffer.window(*x._window) if x._window else buffer


def memory_of(x: NDArray) -> Any:
    """Return the array's memory where it is: NumPy's data, or a GPU's buffer."""
    data, storage = x._data, x._storage
    if data is None and x._window is None:
        data = storage.data
    if type(data) is np.ndarray and storage.is_plain and not settings.is_watched:
        return data
    return buffer_of(x) if settings.uses_gpu and is_on_gpu(x) else data_of(x)


def data_of(x: NDArray) -> Data:
    """Return the array's memory, for reading at once. While it is referred to, it does not move.

    For an array on a GPU, this is a read-only copy.
    """
    if settings.is_watched and (trace := tracing.get()):
        if not x.size:
            return np.empty(x.shape, x.dtype)
        trace.check_readable(x)
    data, storage, window = x._data, x._storage, x._window
    if data is not None and (storage.is_plain or storage.closed is None):
        return data if storage is not LOOSE or type(data) is np.ndarray else np.asarray(data)
    data = memory(storage)
    if type(data) is not np.ndarray:
        data = buffer_of(x).download()
        data.flags.writeable = False
        return data
    if window is not None:
        data = window.layout.over(data, window.offset)
        if not window.is_writable:
            data.flags.writeable = False
    if data.size < tuning.DEFER_FROM and not storage.is_frozen:
        x._data = data
    return data


def small_data(x: NDArray) -> Any:
    """Return the data of a small, plain array that is in main memory, and otherwise None.

    A 0-d array may give a NumPy scalar. No trace may be running.
    """
    storage = x._storage
    if x._data is None and storage.is_plain and not pending_value(x):
        layout = layout_of_array(x)
        if layout.size < tuning.DEFER_FROM and not layout.is_on_gpu:
            return data_of(x)
    return x._data if storage.is_plain else None
