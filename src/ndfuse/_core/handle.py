"""What an array is made of, and how one is made and described. Only `_core` sees these fields.

An array is a window onto a `Storage`, which its views share. A small array that is in memory also
keeps its NumPy data, so that most operations on it touch nothing else. Until it is viewed, exported
or read by deferred work, it has no storage of its own.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.layout import Layout, Shape, bytes_between, layout_of, strided
from ndfuse._core import shuffling
from ndfuse._core.aliases import note_wrapper
from ndfuse._core.storage import Loan, Storage, holding_value, layout_of_storage, memory, over
from ndfuse._graph.value import Value, graph, leaf
from ndfuse._memory import pool
from ndfuse._runtime.bounds import limit_length, limit_pinned_memory

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray
    from ndfuse._basics.axes import ShapeLike


class Window(NamedTuple):
    """Where a view lies in its storage. `offset` counts elements of the view's own dtype.

    That is the storage's dtype, except in a view of the real or imaginary parts.
    """

    layout: Layout
    offset: int
    is_writable: bool = True


# Stands in for the storage of an array that has none yet.
LOOSE = over(None)

# Placeholder window for a view that holds its NumPy data. `window_of` computes the real one.
UNMEASURED: Any = object()


class Handle:
    """The state of an `NDArray`. The last four fields are not always set.

    Attributes:
        _data: NumPy's data, if the array is small or irregular, and in main memory. A number that
            has no storage may keep NumPy's scalar here.
        _storage: Its storage, or `LOOSE`.
        _window: Where it lies in that, or None if it is the whole of it.
        _chain: Bytes written by the chain of eager NumPy operations that produced it.
        _is_number: It stands for a NumPy scalar, though its data is not one.
        _is_view: Whether it is a view, where `_window` does not tell.
        _was_writable: It has been made read-only by its flag, which may be set again.
        _seen: The value that a view was last read as, so that a kernel which uses it twice loads it
            once.
    """

    __slots__ = (
        "__weakref__",
        "_chain",
        "_data",
        "_is_number",
        "_is_view",
        "_seen",
        "_storage",
        "_was_writable",
        "_window",
    )

    _chain: int
    _data: Any
    _is_number: bool
    _is_view: bool
    _seen: ref[Value] | None
    _storage: Storage
    _was_writable: bool
    _window: Window | None

    @property
    def shape(self) -> Shape:
        """The extent of each axis. Assigning to it reshapes the array, if that needs no copy."""
        if (data := self._data) is not None:
            return data.shape  # type: ignore[no-any-return]
        return ((self._window is None and self._storage.layout) or layout_of_array(self)).shape

    @shape.setter
    def shape(self, shape: ShapeLike) -> None:
        self._set_shape(shape)

    def _set_shape(self, shape: ShapeLike) -> None:
        """The array class defines this, since reshaping is an operation."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        """The type of the elements: a NumPy dtype."""
        if (data := self._data) is not None:
            return data.dtype  # type: ignore[no-any-return]
        return ((self._window is None and self._storage.layout) or layout_of_array(self)).dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        data: Data | None = self._data
        if data is not None:
            return data.ndim
        return len(((self._window is None and self._storage.layout) or layout_of_array(self)).shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        data: Data | None = self._data
        if data is not None:
            return data.size
        return ((self._window is None and self._storage.layout) or layout_of_array(self)).size

    def __len__(self) -> int:
        data: Data | None = self._data
        shape = layout_of_array(self).shape if data is None else data.shape
        if not shape:
            raise TypeError("len: needs an array with at least one axis, got a 0-d one")
        wanted = shuffling.FILTERS[len(shape) > 1]
        if not warnings.filters or warnings.filters[0] is not wanted:
            shuffling.put_first(wanted)
        return shape[0]


class _Undefined(Handle):
    """Stands in for the array class until that is defined. It has no instances."""


def _load_and_make(_: type[NDArray]) -> NDArray:
    """An operation that was unpickled on its own may be called before the library is loaded."""
    import_module("ndfuse._exports")
    return new(Array)


Array: type[NDArray] = _Undefined  # type: ignore[assignment]
new = object.__new__

# This is `new`, once the array class is defined. It serves where there may be no array yet.
_make: Callable[[type[NDArray]], NDArray] = _load_and_make

# A named tuple's own constructor takes three times as long.
new_tuple = tuple.__new__

# Each of these is called with every array that has new memory. It is empty unless one is needed.
births: list[Callable[[NDArray], None]] = []


def set_array_class(kind: type[NDArray]) -> None:
    """The array class binds the operations as methods, so they cannot import it."""
    global Array, _make
    Array, _make = kind, new


def announce(array: NDArray) -> None:
    for listener in births.copy():
        listener(array)


def direct(result: Any) -> NDArray:
    """Return an array for a small, fresh result of NumPy: an array, or a scalar."""
    array = _make(Array)
    array._chain = 0
    array._data = result
    array._storage = LOOSE
    array._window = None
    if births:
        announce(array)
    return array


def _owning(storage: Storage) -> NDArray:
    array = _make(Array)
    array._chain = 0
    array._data = array._window = None
    array._storage = storage
    if births:
        announce(array)
    return array


def holding(value: Value) -> NDArray:
    """Return an array that owns `value`, and enforce the limits on pending work."""
    if value.weight > tuning.REVIEW_WEIGHT or value.depth > tuning.REVIEW_WEIGHT:
        limit_length(value)
    if graph.new_bytes > tuning.REVIEW_BYTES:
        limit_pinned_memory()
    # This is `_owning(holding_value(value))`, in half the time.
    array = _make(Array)
    array._chain = 0
    array._data = array._window = None
    array._storage = storage = Storage()
    storage.value = value
    storage.layout = value.layout
    storage.data = storage.loan = None
    storage.version = 0
    storage.is_plain = True
    if births:
        announce(array)
    return array


def resident(data: Any) -> NDArray:
    """Return an array for a GPU's buffer, or large data of NumPy's, that nothing else refers to."""
    value = leaf(data)
    if graph.new_bytes > tuning.REVIEW_BYTES:
        limit_pinned_memory()
    storage = over(data, value.layout)
    storage.value = value
    return _owning(storage)


def adopt(result: Any) -> NDArray:
    """Return an array for a NumPy result of any size that nothing else refers to."""
    if type(result) is not np.ndarray:
        if isinstance(result, np.generic):
            return direct(result)
        result = np.asarray(result)
    flags = result.flags
    if not (flags.writeable and (flags.forc or layout_of(result).is_dense)):
        result = result.copy("K")
    return direct(result) if result.size < tuning.DEFER_FROM else resident(result)


def allocated(layout: Layout) -> NDArray:
    """Return an array of a dense layout, whose elements may be anything."""
    return resident(cuda.allocate(layout)) if layout.is_on_gpu else adopt(pool.allocate(layout)[0])


def sharing(data: Any, lender: Storage | None = None) -> NDArray:
    """Return an array over memory that others can write to: NumPy's data, or a GPU's buffer."""
    is_numpy = isinstance(data, np.ndarray)
    storage = over(data.view(np.ndarray)) if is_numpy else over(data, data.layout)
    storage.keepsake = storage.loan = Loan()
    storage.lender = lender
    note_wrapper(storage)
    return _owning(storage)


def viewing(storage: Storage, window: Window | None, data: Data | None = None) -> NDArray:
    array = _make(Array)
    array._chain = 0
    array._data = data
    array._storage = storage
    array._window = window
    array._seen = None
    if storage.manager is not None:
        storage.manager.take(array)
    return array


def frozen_view(value: Value, window: Window | None) -> NDArray:
    """Return an array, for reading only, over a value that another storage may have too."""
    storage = holding_value(value)
    storage.is_frozen = True
    return viewing(storage, window)


def storage_of(x: Handle) -> Storage:
    """Return the array's storage, which is also the identity of its memory."""
    if x._storage is LOOSE:
        given = x._data
        storage = over(np.asarray(given))
        # No call comes between this test and the assignments, so no other thread does either.
        if x._storage is LOOSE:
            x._storage, x._data = storage, storage.data
            if given is not storage.data:
                x._is_number = True
    return x._storage


def is_number(x: Handle) -> bool:
    """Whether NumPy would give this as a scalar.

    In-place operators give a new array for scalars, so `best = total; total += 1` leaves `best`
    unchanged.
    """
    data, layout = x._data, x._storage.layout
    if type(data) is not np.ndarray and data is not None:
        return True
    # Looking for a field that is not set takes long, so first rule out arrays that have axes.
    has_axes = data.ndim if data is not None else x._window is None and layout and layout.shape
    return not has_axes and hasattr(x, "_is_number")


def as_number(result: NDArray, condition: bool = True) -> NDArray:
    """Mark a new result as a number, if it has no axes and the condition holds."""
    if condition and not result.ndim:
        result._is_number = True
    return result


def is_view(x: Handle) -> bool:
    return getattr(x, "_is_view", x._window is not None)


def as_view(x: NDArray, counts_as_view: bool) -> NDArray:
    """Set what `is_view` says of a new array, which its window alone may not tell."""
    x._is_view = counts_as_view
    return x


def is_whole(x: Handle) -> bool:
    """Whether the array is all of its storage, laid out as that is."""
    return x._window is None


def is_plain(x: Handle) -> bool:
    """Whether the array is open and has no manager."""
    return x._storage.is_plain


def closed_reason(x: Handle) -> str | None:
    return x._storage.closed


def check_open(x: Handle) -> None:
    if x._storage.closed:
        raise ClosedArrayError(x._storage.closed)


def possible_aliases(arrays: Sequence[Any], count: int) -> list[int]:
    """Return positions in `arrays` that include at least one of every overlapping pair.

    The arrays may be NumPy's. Those after the first `count` are known not to overlap within a
    storage.
    """
    found, seen = [], set()
    for n in range(len(arrays) - 1, -1, -1):
        x = arrays[n]
        if type(x) is not Array:
            found.append(n)
            continue
        # An array with no storage yet has no views, but may itself come twice.
        key = id(x if (storage := x._storage) is LOOSE else storage)
        if storage.keepsake is not None or (n < count and key in seen):
            found.append(n)
        seen.add(key)
    return found


def is_writable(x: Handle) -> bool:
    data = x._data
    if data is not None:
        return type(data) is not np.ndarray or data.flags.writeable
    window, data = x._window, x._storage.data
    return (window is None or window.is_writable) and (data is None or data.flags.writeable)


def window_of(x: Handle) -> Window | None:
    if x._window is UNMEASURED:
        window = measured(x._data, memory(x._storage))
        x._seen, x._window = None, window
    return x._window


def measured(part: Data, whole: Data) -> Window:
    """Return where a NumPy view lies in its base array."""
    width = part.itemsize
    layout = strided(part.dtype, part.shape, part.strides, width)
    offset = bytes_between(whole, part) // width
    return new_tuple(Window, (layout, offset, part.flags.writeable))


def layout_of_array(x: Handle) -> Layout:
    data = x._data
    if data is not None:
        return layout_of(data)
    if x._window is None:
        return x._storage.layout or layout_of_storage(x._storage)
    return x._window.layout


def device_of(x: Handle) -> Device:
    layout = x._storage.layout
    return CPU if layout is None else layout.device


def is_on_gpu(x: Handle) -> bool:
    layout = x._storage.layout
    return layout is not None and layout.is_on_gpu
