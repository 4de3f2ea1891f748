"""What an array is made of, and how to get at its contents.

An array is a window onto a `Storage`, which its views share. A storage holds the current `Value`.
A small array that is in memory also keeps its NumPy data, so that most operations on it never see
the other two; until it is viewed or deferred work reads it, it has no storage of its own.
An array on a GPU never has NumPy data, and so takes none of those shortcuts.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from weakref import ref

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.form import Form, address_of, form_of, strided
from ndfuse._basics.watch import tracing
from ndfuse._engine.bounds import review, track_summary
from ndfuse._engine.force import force
from ndfuse._graph.step import view_step
from ndfuse._graph.value import Value, pending, realised, resident
from ndfuse._memory import pool

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


class Owner(Protocol):
    """What the core needs of a manager."""

    def take(self, x: NDArray, /) -> None:
        """Own a new result, or learn of a new view of a storage that is owned already."""


class Storage:
    """The memory that an array and its views share.

    Attributes:
        value: The current contents. While it is None they are in `data`, and nothing reads them.
        is_shared: Code outside ndfuse can write to the memory.
        manager: Who closes it, if anyone does.
        closed: Why it can no longer be used, once it cannot.
        nodes: What each gradient tape knows its contents by.
        gradient: Where a gradient collector puts its gradient, if one is attached.
        is_plain: Operations need do nothing but compute.
    """

    # What is seldom set has its default on the class, and costs a new storage nothing.
    __slots__ = ("__dict__", "__weakref__", "data", "is_plain", "value")

    is_shared = False
    manager: Owner | None = None
    closed: str | None = None
    nodes: dict[Any, Any] = MappingProxyType({})  # type: ignore[assignment]
    gradient: Any = None

    def __init__(self, value: Value | None) -> None:
        self.value = value
        self.data: Data | None = None
        self.is_plain = True

    def refresh(self) -> None:
        """Call this after changing an attribute that makes a storage special."""
        self.is_plain = not (self.is_shared or self.closed) and self.manager is None

    def close(self, reason: str) -> None:
        """Let go of the memory. Pending work and exports keep what they need of it."""
        self.closed, self.is_plain = reason, False
        self.value = self.data = self.manager = self.gradient = None


class Window(NamedTuple):
    """Where a view lies in its storage. `offset` counts elements."""

    form: Form
    offset: int
    is_writable: bool = True


LOOSE = Storage(None)

# The window of a view that has its NumPy data, and so can work the window out if it is ever needed.
UNMEASURED: Any = object()


class Handle:
    """The state of an `NDArray`.

    `_window` is None if the array is the whole of its storage. `_is_number` is set only on 0-d
    results that NumPy would give as scalars: `+=` and its kin make a new array of those, so that
    `best = total; total += 1` leaves `best` alone. `_is_view` is set only on a view of the whole.
    `_chain` goes with `_data`, and counts NumPy's work on it: see `dispatch`. `_seen` is the value
    that a view was last read as, so that a kernel which uses the view twice loads it once.
    """

    __slots__ = (
        "__weakref__",
        "_chain",
        "_data",
        "_is_number",
        "_is_view",
        "_name",
        "_seen",
        "_storage",
        "_window",
    )

    _chain: int
    _data: Data | None
    _is_number: bool
    _is_view: bool
    _name: str | None
    _seen: ref[Value] | None
    _storage: Storage
    _window: Window | None

    def __init_subclass__(cls) -> None:
        # The array class binds the operations as methods, so they cannot import it.
        globals()["Array"] = cls


Array: type[NDArray]
new = object.__new__

# A named tuple's own constructor takes three times as long.
new_tuple = tuple.__new__

# Each of these is called with every array that has new memory. It is empty unless one is needed.
births: list[Callable[[NDArray], None]] = []


def _announce(array: NDArray) -> None:
    for listener in births.copy():
        listener(array)


def direct(result: Any, chain: int = 0) -> NDArray:
    """Return an array for a small, fresh result of NumPy."""
    array = new(Array)  # noqa: F821
    if type(result) is not np.ndarray:
        result = np.asarray(result)
        array._is_number = True
    array._data = result
    array._storage = LOOSE
    array._window = None
    array._chain = chain
    if births:
        _announce(array)
    return array


def holding(value: Value) -> NDArray:
    """Return the array that owns `value`."""
    if value.weight > tuning.REVIEW_WEIGHT or value.depth > tuning.REVIEW_WEIGHT:
        review(value)
    array = new(Array)  # noqa: F821
    array._data = array._window = None
    array._storage = storage = new(Storage)
    storage.value = value
    storage.data = None
    storage.is_plain = True
    if births:
        _announce(array)
    return array


def like_numpy(result: NDArray) -> NDArray:
    """Mark a result as a number if it has no axes."""
    if not form_of_array(result).shape:
        result._is_number = True
    return result


def viewing(storage: Storage, window: Window | None, data: Data | None) -> NDArray:
    if data is None and storage.data is not None:
        # An array with no data of its own is read through its storage's value.
        current(storage)
    array = new(Array)  # noqa: F821
    array._data = data
    array._storage = storage
    array._window = window
    array._seen = None
    array._chain = 0
    if storage.manager is not None:
        storage.manager.take(array)
    return array


def adopt(result: Any) -> NDArray:
    """Return an array for a NumPy result of any size that nothing else refers to."""
    if isinstance(result, np.generic):
        return direct(result)
    data = np.asarray(result)
    if not (data.flags.writeable and (data.flags.forc or form_of(data).is_dense)):
        data = data.copy("K")
    return direct(data) if data.size < tuning.DEFER_FROM else holding(realised(data))


def allocated(form: Form) -> NDArray:
    """Return an array of a dense form, whose elements may be anything."""
    if form.is_on_gpu:
        return holding(resident(cuda.allocate(form)))
    return adopt(pool.allocate(form)[0])


def sharing(data: Data) -> NDArray:
    """Return an array over memory that others can write to."""
    array = holding(realised(data.view()))
    share(array)
    return array


def share(x: NDArray) -> None:
    storage = storage_of(x)
    storage.is_shared, storage.is_plain = True, False


def storage_of(x: NDArray) -> Storage:
    if x._storage is LOOSE:
        storage = Storage(None)
        storage.data = x._data
        # No call comes between this test and the assignment, so no other thread does either.
        if x._storage is LOOSE:
            x._storage = storage
    return x._storage


def current(storage: Storage) -> Value:
    """Return a storage's value."""
    if storage.value is None:
        if storage.data is None:
            raise ClosedArrayError(storage.closed)
        value = realised(storage.data)
        if storage.value is None:
            storage.value = value
    return storage.value


def latest(storage: Storage) -> Value:
    """Return a storage's value as this thread sees it: a trace has values of its own."""
    if settings.is_watched and (trace := tracing.get()):
        return trace.latest(storage)  # type: ignore[no-any-return]
    return current(storage)


def form_of_storage(storage: Storage) -> Form:
    return current(storage).form if storage.data is None else form_of(storage.data)


def window_of(x: NDArray) -> Window | None:
    if x._window is UNMEASURED:
        assert x._data is not None
        x._window = measured(x._data, current(x._storage))
    return x._window


def measured(part: Data, whole: Value) -> Window:
    """Return where a NumPy view lies in a value that is in memory."""
    width = part.itemsize
    form = strided(part.dtype, part.shape, part.strides, width)
    offset = (address_of(part) - whole.address) // width
    return new_tuple(Window, (form, offset, part.flags.writeable))


def form_of_array(x: NDArray) -> Form:
    if x._data is not None:
        return form_of(x._data)
    if x._window is None:
        return (x._storage.value or current(x._storage)).form
    return x._window.form


def device_of(x: NDArray) -> Device:
    value = x._storage.value
    return CPU if value is None else value.form.device


def is_on_gpu(x: NDArray) -> bool:
    return device_of(x) is not CPU


def seen_through(value: Value, window: Window | None) -> Value:
    if window is None:
        return value
    form, offset, _ = window
    if value.data is None:
        view = pending(view_step(form, offset), (value,))
    else:
        view = pending(view_step(form, None), (value,), (offset * form.dtype.itemsize,))
    if 2 * form.size < value.form.size >= tuning.DEFER_FROM:
        track_summary(view)
    return view


def value_of(x: NDArray) -> Value:
    """Return the array's contents as of now, whatever is written to it later."""
    value, window = x._storage.value, x._window
    if value is None or settings.is_watched:
        value = latest(storage_of(x))
    if window is None:
        return value
    seen = None if x._seen is None else x._seen()
    if seen is None or seen.operands != (value,):
        seen = seen_through(value, window_of(x) if window is UNMEASURED else window)
        x._seen = ref(seen)
    return seen


def is_pending(x: NDArray) -> bool:
    if settings.is_watched and (trace := tracing.get()):
        return trace.is_pending(x)  # type: ignore[no-any-return]
    value = x._storage.value
    return value is not None and value.data is None


def at_hand(x: NDArray) -> Data | None:
    """Return the NumPy data of a plain array that nothing watches, if it takes no work to get."""
    if settings.is_watched or not x._storage.is_plain:
        return None
    if x._data is not None or x._window is not None:
        return x._data
    data = x._storage.value.data  # type: ignore[union-attr]
    return data if type(data) is np.ndarray else None


def buffer_of(x: NDArray) -> cuda.Buffer:
    """Return the memory of an array on a GPU, for reading at once."""
    if settings.is_watched and (trace := tracing.get()):
        if not x.size:
            return cuda.allocate(form_of_array(x).packed)
        trace.check_readable(x)
    buffer: Any = force(current(x._storage))
    return buffer.window(*x._window) if x._window else buffer  # type: ignore[no-any-return]


def memory_of(x: NDArray) -> Any:
    """Return the array's memory where it is: NumPy's data, or a GPU's buffer."""
    return buffer_of(x) if is_on_gpu(x) else data_of(x)


def data_of(x: NDArray) -> Data:
    """Return the array's memory, for reading at once. While it is referred to, it does not move.

    Of an array on a GPU, this is a read-only copy.
    """
    if settings.is_watched and (trace := tracing.get()):
        if not x.size:
            return np.empty(x.shape, x.dtype)
        trace.check_readable(x)
    data = x._data
    if data is None or not (x._storage.is_plain or x._storage.closed is None):
        data = force(current(x._storage))
        if type(data) is not np.ndarray:
            data = buffer_of(x).download()
            data.flags.writeable = False
            return data
        if x._window is not None:
            data = x._window.form.over(data, x._window.offset)
            if not x._window.is_writable:
                data.flags.writeable = False
        if data.size < tuning.DEFER_FROM:
            x._chain, x._data = 0, data
    return data
