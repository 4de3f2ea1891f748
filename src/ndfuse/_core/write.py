"""The one way that an array's contents change.

The rule: whatever still needs the old contents gets them, and every view and export sees the new.
There are three ways to keep it, and `write` takes the cheapest that applies.

1. *Rebind.* If all of a storage is overwritten and no NumPy view of it is alive, nothing is stored:
   the storage takes a new, pending value. A run of in-place updates therefore fuses, and the engine
   reuses the old memory when it finally runs.
2. *Patch.* If most of it is overwritten as in a stencil, the storage takes a value that will be put
   together from the source and the old value's thin border.
3. *Store.* Otherwise the pending readers of the old value are evaluated, or given a copy if that is
   less work. The source is stored in place, fused, unless it reads what it overwrites.
"""

from __future__ import annotations

from collections.abc import Callable
from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.boxes import borders
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import unreadable
from ndfuse._basics.form import Form, address_of
from ndfuse._basics.quiet import quiet
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core import handle
from ndfuse._core.apply import at_once, call, device_for
from ndfuse._core.convert import SCALARS, as_numpy, copied
from ndfuse._core.handle import (
    LOOSE,
    Storage,
    Window,
    at_hand,
    buffer_of,
    current,
    data_of,
    form_of_array,
    is_on_gpu,
    memory_of,
    seen_through,
    storage_of,
    value_of,
    window_of,
)
from ndfuse._core.library import by_twin
from ndfuse._core.overlap import reads_what_it_writes
from ndfuse._core.tape import after_write, check_unrecorded, is_recorded
from ndfuse._core.views import view
from ndfuse._engine.bounds import review
from ndfuse._engine.force import force, force_all, force_into, lock
from ndfuse._graph.operations import Derivative, copy_step, is_compilable
from ndfuse._graph.step import View, patch_step
from ndfuse._graph.value import Value, descendants, held, pending, realised, resident

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_REALS = SCALARS - {complex, np.complex64, np.complex128}

_probe = Storage(realised(np.empty(0)))
_UNREAD = getrefcount(_probe.value)


def is_unread(storage: Storage) -> bool:
    """Whether nothing but the storage refers to its value."""
    return storage.value is None or getrefcount(storage.value) == _UNREAD


def _detach(storage: Storage) -> None:
    """Leave a copy to all who refer to the value. The storage keeps its memory."""
    old = current(storage)
    kept = (resident if old.form.is_on_gpu else realised)(force(old))
    old.move_to_copy()
    storage.value = kept


def _release(storage: Storage, source: Value | None) -> None:
    """See that nothing needs the storage's contents any more, except in order to give `source`."""
    if is_unread(storage) or storage.is_shared:
        return
    form = current(storage).form
    if form.size >= tuning.DEFER_FROM and _outside_references(storage) == 0:
        readers = [x for x in held(descendants([current(storage)])) if x is not source]
        is_cheaper = sum(reader.form.nbytes for reader in readers) <= 2 * form.nbytes
        if is_cheaper and not any(isinstance(reader.step, View) for reader in readers):
            force_all(readers, with_siblings=False)
            del readers
            if source is not None or is_unread(storage):
                return
    _detach(storage)


def _outside_references(storage: Storage) -> int:
    readers = len(current(storage).readers())
    return getrefcount(storage.value) - _UNREAD - readers


def writable_data(x: NDArray, name: str) -> Any:
    """Return the array's memory, for writing at once, behind the back of any gradient tape.

    Of an array on a GPU, this is its `Buffer`.
    """
    check_unrecorded(x, name)
    if is_tracing():
        raise unreadable()
    return _released(x, name)


def mutate(
    name: str,
    function: Callable[..., None],
    x: NDArray,
    *args: Any,
    derivative: Derivative | None = None,
) -> None:
    """Call `function`, which changes the data of `x` in place, given that of the other arrays.

    The rules of `derivative` are those of the operation that returns a changed copy of `x`.
    """
    if settings.uses_gpu and (device := device_for(name, (x, *args))) is not CPU:
        if not (is_tracing() or is_recorded(x, *args)):
            given = [contents_for(x, arg) if type(arg) is handle.Array else arg for arg in args]
            done = call(name, by_twin, function, [_released(x, name), *given], device)
            if done is not NotImplemented:
                return
    elif not (is_tracing() or is_recorded(x, *args)):
        given = [contents_for(x, arg) if type(arg) is handle.Array else arg for arg in args]
        call(name, function, _released(x, name), *given)
        return

    def on_a_copy(data: Data, *others: Any) -> Data:
        data = data.copy("K")
        function(data, *others)
        return data

    write(x, at_once(name, on_a_copy, x, *args, derivative=derivative), name, is_fresh=True)


def _released(x: NDArray, name: str) -> Any:
    data = memory_of(x) if settings.uses_gpu else data_of(x)
    if not data.flags.writeable:
        raise _read_only(name)
    if not is_unread(x._storage):
        with lock:
            _release(x._storage, None)
    return data


def contents_for(destination: NDArray, source: NDArray) -> Any:
    """Return the source's data, copied if storing it might change it. NumPy misses some cases."""
    if settings.uses_gpu and is_on_gpu(source):
        may_overlap = source._storage is destination._storage or source._storage.is_shared
        return buffer_of(source).copy() if may_overlap else buffer_of(source)
    data = data_of(source)
    return data.copy() if np.may_share_memory(data, data_of(destination)) else data


def _read_only(name: str) -> ValueError:
    return ValueError(f"{name}: needs a writable array, got a read-only one; write to its copy()")


def _fitted(source: NDArray, form: Form, name: str) -> NDArray:
    """Check that `source` broadcasts to `form`, once leading axes of extent 1 are dropped."""
    shape = form_of_array(source).shape
    if shape == form.shape:
        return source
    spare = max(0, len(shape) - len(form.shape))
    targets = reversed((1,) * spare + form.shape)
    if any(n not in (1, m) for n, m in zip(reversed(shape), targets, strict=False)):
        raise ValueError(f"{name}: needs a value that broadcasts to {form.shape}, got {shape}")
    return view(name, source, np.ndarray.__getitem__, (0,) * spare + (...,)) if spare else source


def write(destination: NDArray, source: Any, name: str, *, is_fresh: bool = False) -> None:
    """Cast and broadcast `source` into `destination`. A source that `is_fresh` is used up."""
    form = form_of_array(destination)
    if type(source) is not handle.Array:
        dtype = None if isinstance(source, np.ndarray) else form.dtype
        source = copied(as_numpy(source, dtype, name))
    source = _fitted(source, form, name)
    if settings.uses_gpu:
        device_for(name, (destination, source))
    dtype = form_of_array(source).dtype
    if dtype.kind == "c" and form.dtype.kind not in "cb":
        raise TypeError(f"{name}: cannot store {dtype} in {form.dtype}; take its real part first")
    if not settings.is_watched:
        return _write(destination, source, form, name, is_fresh)
    note = after_write(destination, source)
    if trace := tracing.get():
        _check_window(destination, name)
        trace.write(destination, source)
    else:
        _write(destination, source, form, name, is_fresh)
    return note()


def assigned(x: NDArray, key: Any, value: Any) -> bool:
    """Do `x[key] = value` for a basic key, if it is a small write that NumPy can be given."""
    data = at_hand(x)
    if data is None or settings.uses_gpu:
        return False
    try:
        if data.size >= settings.direct_below and data[key].size >= settings.direct_below:
            return False
        if type(value) is handle.Array and value._storage.is_plain:
            source = data_of(value) if value._data is None else value._data
            if source.dtype.kind == "c" != data.dtype.kind or (source.size == 1 and source.ndim):
                return False
            if value._storage is x._storage and (value is x or x._storage is not LOOSE):
                if data.flags.writeable and _is_same_memory(data[key], source):
                    return True
                source = source.copy()
        elif type(value) in _REALS:
            source = value
        else:
            return False
        if not is_unread(x._storage):
            return False
        quiet().run(data.__setitem__, key, source)
    except (IndexError, TypeError, ValueError, OverflowError):
        return False
    return True


def _is_same_memory(part: Any, source: Data) -> bool:
    """`x[1:] += y` ends by assigning a view to itself."""
    return (
        type(part) is np.ndarray
        and address_of(part) == address_of(source)
        and (part.shape, part.strides) == (source.shape, source.strides)
    )


def rebound(destination: NDArray, fresh: NDArray) -> bool:
    """Do the commonest deferred write, a whole array's update in place, in a fifth of the time."""
    storage, value = destination._storage, fresh._storage.value
    if not (
        value is not None
        and value.data is None
        and destination._window is fresh._window is None
        and storage.is_plain
        and storage.value is not None
        and storage.value.form is value.form
        and value.form.size >= settings.chain_from
        and not settings.is_watched
    ):
        return False
    with lock:
        # A middling array gives up its shortcut, so that a loop of updates can stay deferred.
        destination._data = storage.data = None
        old = storage.value
        if old.data is None or (old.owns_memory() and old.data.flags.writeable):
            storage.value = value
    return storage.value is value


def _check_window(destination: NDArray, name: str) -> None:
    window, value = window_of(destination), destination._storage.value
    if (window and not window.is_writable) or (
        value and value.data is not None and not value.data.flags.writeable
    ):
        raise _read_only(name)


def _write(destination: NDArray, source: NDArray, form: Form, name: str, is_fresh: bool) -> None:
    if not (
        form.size >= (1 if form.is_on_gpu else max(settings.direct_below, 1))
        and is_compilable(form.dtype, source.dtype)
        and not (source._storage.is_shared or form.repeats)
    ):
        contents = contents_for(destination, source)
        if form.is_on_gpu:
            _released(destination, name).assign(contents)
        else:
            call(name, np.copyto, _released(destination, name), contents, "unsafe")
        return
    storage, window = storage_of(destination), window_of(destination)
    _check_window(destination, name)
    if source._storage is storage and window_of(source) == window:
        return
    with lock:
        if window is None and _may_move(storage):
            value = value_of(source)
            if not (is_fresh and value.form is form and source._window is None):
                value = pending(copy_step(form), (value,))
            storage.value = value
        elif window and _may_move(storage) and _patch(storage, window, value_of(source)):
            value = current(storage)
        else:
            force(current(storage))
            _store(storage, window or Window(form, 0), value_of(source))
            return
        try:
            if window and form.nbytes > tuning.DEFER_PATCH_BYTES:
                force_all([value], with_siblings=False)
            if value.weight > tuning.REVIEW_WEIGHT or value.depth > tuning.REVIEW_WEIGHT:
                review(value)
        except MemoryError:
            # The write has happened, so it must not seem to fail. Reading the array will.
            pass


def _may_move(storage: Storage) -> bool:
    value = current(storage)
    return not storage.is_shared and (value.data is None or value.owns_memory())


def _patch(storage: Storage, window: Window, source: Value) -> bool:
    """Give the storage a value that is the old one but for the window, if that is the best way."""
    old = current(storage)
    whole, (form, offset, _) = old.form, window
    if borders(whole, form, offset) is None or not (
        old.data is None
        or form.nbytes <= tuning.DEFER_PATCH_BYTES
        or reads_what_it_writes(old, window, exactly=False)
    ):
        return False
    storage.value = pending(patch_step(whole, ((form, offset),), True), (old, source))
    return True


def _store(storage: Storage, window: Window, source: Value) -> None:
    form = window.form
    _release(storage, source)
    is_view = isinstance(source.step, View)
    # A source that is still wanted afterwards can be read back from where it was stored.
    is_alike = (source.form.shape, source.form.dtype) == (form.shape, form.dtype)
    is_mirrored = is_alike and not (is_view or storage.is_shared)
    if not is_unread(storage) and (
        not (is_view or is_mirrored) or reads_what_it_writes(current(storage), window, exactly=True)
    ):
        if is_view:
            source = pending(copy_step(form.packed), (source,))
        force_all([source], with_siblings=False)
    destination = form.over(force(current(storage)), window.offset)
    is_spent = is_mirrored and source.data is None
    copy = pending(copy_step(form), (source,))
    force_into(destination, copy, is_spent)
    if is_spent and source.data is None:
        source.become(copy_step(source.form), seen_through(current(storage), window))
