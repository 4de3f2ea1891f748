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
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.boxes import borders
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import unreadable
from ndfuse._basics.layout import Layout
from ndfuse._basics.threads import lock
from ndfuse._basics.watch import is_tracing, tracing
from ndfuse._core import handle
from ndfuse._core.calls import at_once, call, device_for
from ndfuse._core.contents import cheap_value, memory_of, seen_through
from ndfuse._core.convert import as_numpy, copied
from ndfuse._core.handle import (
    LOOSE,
    Window,
    check_open,
    is_writable,
    layout_of_array,
    storage_of,
    window_of,
)
from ndfuse._core.irregular import is_brief
from ndfuse._core.library import by_twin
from ndfuse._core.overlap import reads_what_it_writes
from ndfuse._core.policy import choose
from ndfuse._core.scope import composite
from ndfuse._core.storage import (
    Loan,
    Storage,
    graph_value,
    is_unread,
    layout_of_storage,
    leave_value,
    loan_for,
    memory,
    open_loan,
    rebind,
    settle_readers,
)
from ndfuse._core.tape import after_write, check_unrecorded, is_recorded
from ndfuse._core.views import view
from ndfuse._graph.operations import Derivative, copy_step
from ndfuse._graph.step import View, patch_step
from ndfuse._graph.value import Value, leaf, pending
from ndfuse._runtime.bounds import limit_length
from ndfuse._runtime.commit import Store
from ndfuse._runtime.force import force_all, force_into

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def check_writable(x: NDArray, name: str) -> None:
    if not is_writable(x):
        raise ValueError(
            f"{name}: needs a writable array, got a read-only one; write to its copy()"
        )


def _borrowed(x: NDArray, name: str) -> tuple[Any, Loan | None]:
    data = memory_of(x)
    if not data.flags.writeable:
        check_writable(x, name)
    storage = x._storage
    if storage is LOOSE and data is x._data and data.nbytes <= tuning.SNAPSHOT_BYTES:
        return data, None
    is_in_place = storage is not LOOSE and not storage.is_frozen
    loan = loan_for(storage_of(x))
    return data if is_in_place else memory_of(x), loan


def borrowed(x: NDArray, name: str) -> tuple[Any, Loan | None]:
    """Return the array's memory, which may be written for as long as the loan is kept.

    No gradient tape sees those writes. For an array on a GPU, the memory is its `Buffer`.
    """
    if settings.is_watched:
        check_unrecorded(x, name)
        if is_tracing():
            raise unreadable()
    return _borrowed(x, name)


def _apart_from(target: Any, source: NDArray) -> Any:
    """Return the source's memory, copied if it may overlap `target`. NumPy misses some cases."""
    data = memory_of(source)
    first, second = (x if type(x) is np.ndarray else x.outline() for x in (data, target))
    return data.copy() if np.may_share_memory(first, second) else data


def mutate(
    name: str,
    function: Callable[..., None],
    x: NDArray,
    *args: Any,
    derivative: Derivative | None = None,
) -> None:
    """Call `function` on the data of `x` and of `args`. It modifies the first in place.

    The rules of `derivative` are those of the operation that returns a changed copy of `x`.
    """
    device = device_for(name, (x, *args)) if settings.uses_gpu else CPU
    if not (settings.is_watched and (is_tracing() or is_recorded(x, *args))):
        # Evaluating these first may leave `x` with no readers.
        for arg in args:
            if type(arg) is handle.Array and arg._data is None:
                memory_of(arg)
        target, _loan = _borrowed(x, name)
        given = [_apart_from(target, arg) if type(arg) is handle.Array else arg for arg in args]
        if device is CPU:
            call(name, function, target, *given)
            return
        if call(name, by_twin, function, [target, *given], device) is not NotImplemented:
            return
        del target, given, _loan

    def on_a_copy(data: Data, *others: Any) -> Data:
        data = data.copy("K")
        function(data, *others)
        return data

    _write_changed(name, on_a_copy, x, *args, derivative=derivative)


@composite
def _write_changed(name: str, function: Any, x: NDArray, *args: Any, derivative: Any) -> None:
    write(x, at_once(name, function, x, *args, derivative=derivative), name, is_fresh=True)


def into(out: Any, result: NDArray, name: str) -> NDArray:
    """Write a fresh result to `out` as NumPy's `out=` does, and return whichever holds it."""
    if out is None:
        return result
    if type(out) is handle.Array:
        stored_result(out, result, name)
    elif isinstance(out, np.ndarray):
        _check_fit(layout_of_array(result), out, name)
        check_unrecorded(result, name)
        call(name, np.copyto, out, result, "same_kind")
    else:
        raise TypeError(f"{name}: out must be an NDArray or NumPy's, got {type(out).__name__}")
    return out  # type: ignore[no-any-return]


def _check_fit(have: Layout, room: Layout | Data, name: str) -> None:
    if have.dtype is not room.dtype and not np.can_cast(have.dtype, room.dtype, "same_kind"):
        raise TypeError(f"{name}: cannot store a {have.dtype} result in a {room.dtype} array")
    if len(have.shape) > len(room.shape):
        raise ValueError(f"{name}: a result of shape {have.shape} does not fit {room.shape}")


def stored_result(out: NDArray, result: NDArray, name: str, version: int | None = None) -> bool:
    """Do as `into` does. Given its storage's `version`, fail if `out` has been written since."""
    value, storage = result._storage.value, out._storage
    if storage is LOOSE:
        storage = storage_of(out)
    room = (storage.layout or layout_of_storage(storage)) if out._window is None else None
    # The commonest deferred write gives a whole array pending work of its own layout.
    if not (value and value.layout is room and value.data is None and result._window is None):
        _check_fit(layout_of_array(result), layout_of_array(out), name)
    elif (room.size >= tuning.CHAIN_FROM or room.is_on_gpu) and not settings.is_watched:
        with lock:
            since = storage.version if version is None else version
            if (storage.value and storage.loan is None) or graph_value(storage):
                # Drop the cached NumPy view: while it exists, the memory cannot be left behind.
                out._data = None
                if rebind(storage, value, since):
                    return True
    del value
    return write(out, result, name, is_fresh=True, version=version)


def _fitted(source: NDArray, layout: Layout, name: str) -> NDArray:
    """Check that `source` broadcasts to `layout`, once leading axes of extent 1 are dropped."""
    shape = source.shape
    spare = max(0, len(shape) - len(layout.shape))
    targets = reversed((1,) * spare + layout.shape)
    if any(n not in (1, m) for n, m in zip(reversed(shape), targets, strict=False)):
        raise ValueError(f"{name}: needs a value that broadcasts to {layout.shape}, got {shape}")
    return view(name, source, np.ndarray.__getitem__, (0,) * spare + (...,)) if spare else source


@composite
def _write_converted(destination: NDArray, source: Any, name: str) -> bool:
    dtype = None if isinstance(source, np.ndarray) else destination.dtype
    return write(destination, copied(as_numpy(source, dtype, name)), name)


def write(
    destination: NDArray,
    source: Any,
    name: str,
    *,
    is_fresh: bool = False,
    version: int | None = None,
) -> bool:
    """Cast and broadcast `source` into `destination`. A source that `is_fresh` is used up.

    Return True, unless the destination's storage has been written since `version`, if one is given.
    """
    layout = layout_of_array(destination)
    if type(source) is not handle.Array:
        return _write_converted(destination, source, name)
    given = layout_of_array(source)
    if given.shape != layout.shape:
        source = _fitted(source, layout, name)
    if settings.uses_gpu:
        device_for(name, (destination, source))
    dtype = given.dtype
    if dtype.kind == "c" and layout.dtype.kind not in "cb":
        raise TypeError(f"{name}: cannot store {dtype} in {layout.dtype}; take its real part first")
    check_writable(destination, name)
    if not settings.is_watched:
        return _write(destination, source, layout, name, is_fresh, version)
    note = after_write(destination, source)
    if trace := tracing.get():
        trace.write(destination, source)
    else:
        _write(destination, source, layout, name, is_fresh, None)
    note()
    return True


def _write(
    destination: NDArray,
    source: NDArray,
    layout: Layout,
    name: str,
    is_fresh: bool,
    since: int | None,
) -> bool:
    storage = storage_of(destination)
    # `x[1:] += y` ends by assigning a view to itself.
    if source._storage is storage and window_of(source) == window_of(destination):
        check_open(source)
        return True
    is_deferred = layout.is_on_gpu or choose(layout.size) != "run"
    if destination._data is not None and is_brief(layout):
        is_deferred = False
    if is_deferred and layout.size and not layout.repeats:
        window = window_of(destination)
        with lock:
            while True:
                version = storage.version if since is None else since
                is_done = _by_kernels(storage, window, layout, source, is_fresh, version)
                if is_done is None:
                    break
                if is_done or since is not None:
                    return is_done
    memory_of(source)
    if since is not None and storage.version != since:
        return False
    target, _loan = _borrowed(destination, name)
    if layout.is_on_gpu:
        target.assign(_apart_from(target, source))
    else:
        call(name, np.copyto, target, _apart_from(target, source), "unsafe")
    return True


def _by_kernels(
    storage: Storage,
    window: Window | None,
    layout: Layout,
    source: NDArray,
    is_fresh: bool,
    version: int,
) -> bool | None:
    """Rebind, patch or store.

    With nothing written, return False if `version` is out of date, or None if the source is shared.
    """
    value = cheap_value(source)
    if value is None:
        return None
    if graph_value(storage) is not None:
        if window is not None:
            new = _patched(storage, window, value)
        elif is_fresh and value is source._storage.value and value.layout is layout:
            new = value
        else:
            new = pending(copy_step(layout), (value,))
        if new and rebind(storage, new, version):
            del value
            # The write has happened, so it must not raise. If memory is short, the next read of the
            # array raises instead.
            with suppress(MemoryError):
                if window and layout.nbytes > tuning.DEFER_PATCH_BYTES:
                    force_all([new], with_siblings=False)
                if new.weight > tuning.REVIEW_WEIGHT or new.depth > tuning.REVIEW_WEIGHT:
                    limit_length(new)
            return True
        del new
    del value
    return _store(storage, window or Window(layout, 0), source, version)


def _patched(storage: Storage, window: Window, source: Value) -> Value | None:
    """Return the storage's value with the window replaced, or None if a store is better."""
    old, (layout, offset, _) = storage.value, window
    if (
        old is None
        or layout.dtype != old.layout.dtype
        or borders(old.layout, layout, offset) is None
    ):
        return None
    if (
        old.data is None
        or layout.nbytes <= tuning.DEFER_PATCH_BYTES
        or reads_what_it_writes(old, window, exactly=False)
    ):
        return pending(patch_step(old.layout, ((layout, offset),), True), (old, source))
    return None


def _store(storage: Storage, window: Window, array: NDArray, version: int) -> bool:
    # Evaluate the destination first. That may evaluate the source's storage too, and views of
    # evaluated data are simpler to plan.
    destination = window.layout.over(memory(storage), window.offset)
    source, is_shared = cheap_value(array), graph_value(storage) is None
    if source is None:
        return False
    _loan, before, version_now = open_loan(storage)
    if before != version:
        return False
    if not settle_readers(storage, source):
        leave_value(storage, None if is_shared else leaf(memory(storage)))
    layout, is_view = window.layout, isinstance(source.step, View)
    # A source that is still wanted afterwards can be read back from where it was stored.
    is_alike = (source.layout.shape, source.layout.dtype) == (layout.shape, layout.dtype)
    is_mirrored = is_alike and not (is_view or is_shared)
    is_read = not is_unread(storage)
    old = storage.value
    may_fuse = is_view or is_mirrored
    if old and is_read and (not may_fuse or reads_what_it_writes(old, window, exactly=True)):
        source = pending(copy_step(layout.packed), (source,)) if is_view else source
        force_all([source], with_siblings=False)
    redirection = None
    if old and is_mirrored and source.data is None:
        redirection = source, copy_step(source.layout), seen_through(old, window)
    store = Store(destination, redirection, lambda: storage.version == version_now)
    return force_into(pending(copy_step(layout), (source,)), store)
