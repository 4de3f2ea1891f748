"""Tracing: running a function on arrays that have no elements, to get the graph of all it does.

No real array changes meanwhile. An array that the function did not make is given a placeholder the
first time that it is read, and every write goes to an overlay that only this thread sees.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._basics.errors import TracingError, unreadable
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._core import handle
from ndfuse._core.contents import contents_of, seen_through, value_of
from ndfuse._core.handle import (
    Window,
    allocated,
    as_number,
    holding,
    layout_of_array,
    storage_of,
    viewing,
    window_of,
)
from ndfuse._core.ownership import disown
from ndfuse._core.scope import placed
from ndfuse._core.storage import Storage, holding_value, layout_of_storage
from ndfuse._graph.operations import copy_step
from ndfuse._graph.step import LibraryCall, Part, Placeholder, patch_step
from ndfuse._graph.value import Value, dependency_order, pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


class Feed(NamedTuple):
    """A source of fresh data for each replay. If the replay fails, `undo` gets the data back."""

    supply: Callable[[], Data]
    undo: Callable[[Data], None]
    device: Device


def replacement_test(layout: Layout) -> Callable[[NDArray], bool]:
    """Return a test of whether a replay can take an array in place of a stand-in of this layout."""
    dtype, shape, is_on_cpu = layout.dtype, layout.shape, not layout.is_on_gpu
    strides = tuple(stride * dtype.itemsize for stride in layout.strides)

    def can_replace(x: NDArray) -> bool:
        if x._storage.gradient is not None:
            return False
        # Comparing these takes half the time of looking up a layout.
        data = x._data
        if data is not None and data.strides == strides and is_on_cpu:
            is_alike: bool = data.shape == shape and data.dtype == dtype
            return is_alike
        return layout_of_array(x) is layout

    return can_replace


class Trace:
    """What one run of a function has read and written.

    Attributes:
        inputs: The placeholder of each storage that comes from outside, arguments included.
        overlay: The latest value of those, and of every other storage that was written to.
        feeds: Storages that stand for data which a function gives afresh for each replay.
        windows: For each argument with gaps or repeated elements, its window in its storage.
        pieces: Storages that each stand for one window on a storage from outside.
        calls: The library calls. A replay makes them all, used or not, since they may raise.
        exports: Each storage whose contents NumPy was given, and a weak reference to that copy.
        detached: The storages that the function took from their managers.
        memo: For other layers to keep what they need during this trace.
    """

    def __init__(self, *, may_split: bool) -> None:
        self._may_split = may_split
        self.pieces: dict[Storage, tuple[Storage, Window]] = {}
        self.inputs: dict[Storage, Value] = {}
        self.overlay: dict[Storage, Value] = {}
        self.feeds: dict[Storage, Feed] = {}
        self.windows: dict[Storage, Window] = {}
        self.calls: list[Value] = []
        self.exports: list[tuple[Storage, Callable[[], object]]] = []
        self.detached: set[Storage] = set()
        self.memo: dict[Any, Any] = {}
        self.own: set[Storage] = set()
        self._views: dict[tuple[Value, Window], Value] = {}

    def adopt(self, storage: Storage) -> None:
        """Count a storage as made by the function."""
        self.own.add(storage)

    def is_outside(self, storage: Storage) -> bool:
        return storage not in self.own or storage.keepsake is not None

    def _variable(self, storage: Storage) -> Value | None:
        """Return a storage's latest traced value, or None if it is a constant of the trace."""
        if storage not in self.overlay:
            if not self.is_outside(storage) or not layout_of_storage(storage).size:
                return None
            self.inputs[storage] = self.overlay[storage] = _placeholder(layout_of_storage(storage))
        return self.overlay[storage]

    def latest(self, storage: Storage) -> Value:
        return self._variable(storage) or contents_of(storage)

    def value_of(self, x: NDArray) -> Value:
        value, window = self.latest(storage_of(x)), window_of(x)
        if window is None:
            return value
        key = value, window
        if key not in self._views:
            self._views[key] = seen_through(value, window)
        return self._views[key]

    def is_pending(self, x: NDArray) -> bool:
        value = self._variable(storage_of(x)) or x._storage.value
        return value is not None and value.data is None and x.size > 0

    def check_readable(self, x: NDArray) -> None:
        """Raise unless the array is a constant, whose elements are the same in every replay."""
        if x.size and self._variable(storage_of(x)):
            raise unreadable()

    def stand_in(self, layout: Layout) -> NDArray:
        """Return an input laid out as `layout`. Its storage spans just its elements."""
        if not layout.size:
            return allocated(layout.packed)
        low, high = layout.span
        whole = (
            layout if layout.is_dense else dense(layout.dtype, (high - low + 1,)).on(layout.device)
        )
        storage = holding_value(_placeholder(whole))
        self.adopt(storage)
        self.inputs[storage] = self.overlay[storage] = _placeholder(whole)
        if not layout.is_dense:
            self.windows[storage] = Window(layout, -low, not layout.repeats)
        return viewing(storage, self.windows.get(storage))

    def feed(
        self, layout: Layout, supply: Callable[[], Data], undo: Callable[[Data], None]
    ) -> NDArray:
        device = placed(None, "nd.jit")
        x = self.stand_in(layout.on(device))
        self.feeds[x._storage] = Feed(supply, undo, device)
        return x

    def piece(self, x: NDArray) -> NDArray:
        """Return a separate input for a view.

        Writes to many such views then fuse, where patches of their one storage would not. If they
        may overlap, or the function uses that storage in another way, `is_split_wrongly` is true.
        """
        storage, window = storage_of(x), window_of(x)
        if not (self._may_split and window and x.size and storage not in self.own):
            return x
        if (storage, window) not in self.memo:
            self.memo[storage, window] = stand_in = self.stand_in(window.layout)
            self.pieces[stand_in._storage] = storage, window
        return self.memo[storage, window]  # type: ignore[no-any-return]

    @property
    def is_split_wrongly(self) -> bool:
        spans = sorted(
            (id(whole), *(window.offset + end for end in window.layout.span))
            for whole, window in self.pieces.values()
        )
        overlaps = any(a[0] == b[0] and a[2] >= b[1] for a, b in pairwise(spans))
        return overlaps or any(whole in self.inputs for whole, _ in self.pieces.values())

    def write(self, destination: NDArray, source: NDArray) -> None:
        storage, window = storage_of(destination), window_of(destination)
        old = self.latest(storage)
        layout, offset, _ = window or Window(old.layout, 0)
        if not layout.size:
            return
        if any(x is storage and export() is not None for x, export in self.exports):
            raise TracingError("writes to an array whose NumPy view would miss the write")
        if not old.layout.is_dense:
            raise TracingError("writes to shared memory that has gaps and is not an argument")
        new = value_of(source)
        if layout.dtype != old.layout.dtype or layout.repeats:
            call = LibraryCall(
                "assign", lambda *data: [_assigned(layout, offset, *data)], (old.layout,)
            )
            new = pending(Part(call, 0), (pending(call, (old, new)),))
        elif window is None:
            new = pending(copy_step(layout), (new,))
        else:
            new = pending(patch_step(old.layout, ((layout, offset),), True), (old, new))
        self.overlay[storage] = new

    def call(
        self, name: str, function: Callable[..., Sequence[Any]], args: Sequence[Any], device: Device
    ) -> list[NDArray]:
        """Defer a library call. One run on made-up data gives the layouts of its results."""
        places = [n for n, x in enumerate(args) if type(x) is handle.Array and x.size]
        fixed = [None if n in places else _plain(x) for n, x in enumerate(args)]

        def with_data(*data: Data) -> Sequence[Any]:
            given = fixed.copy()
            for place, item in zip(places, data, strict=True):
                given[place] = item
            return function(*given)

        samples = with_data(*(_sample(layout_of_array(args[n])) for n in places))
        layouts = (layout_of(np.asarray(sample)) for sample in samples)
        step = LibraryCall(name, with_data, tuple(x.packed.on(device) for x in layouts))
        self.calls.append(call := pending(step, tuple(value_of(args[n]) for n in places)))
        results = results_of(call)
        for result, sample in zip(results, samples, strict=True):
            as_number(result, isinstance(sample, np.generic))
        return results

    def finish(self) -> None:
        """Close the traced arrays that depend on inputs, in case the function kept any."""
        reason = "this array was made while nd.jit traced a function, and has no elements"
        variable = set(self.inputs.values())
        values = [storage.value for storage in self.own if storage.value]
        for value in dependency_order(values):
            if not variable.isdisjoint(value.operands):
                variable.add(value)
        for storage in self.own:
            if not self.is_outside(storage) and (
                storage in self.overlay or storage.value in variable
            ):
                disown(storage)
                storage.close(reason)


def results_of(call: Value) -> list[NDArray]:
    step = call.step
    assert isinstance(step, LibraryCall)
    return [
        holding(pending(Part(step, n), (call,))) if x.size else allocated(x)
        for n, x in enumerate(step.results)
    ]


def _plain(arg: Any) -> Any:
    return np.empty(arg.shape, arg.dtype) if type(arg) is handle.Array else arg


def _placeholder(layout: Layout) -> Value:
    return pending(Placeholder(layout))


def _assigned(layout: Layout, offset: int, old: Any, source: Any) -> Any:
    if isinstance(old, cuda.Buffer):
        old = old.copy()
        old.window(layout, offset).assign(source)
        return old
    new = old.copy("K")
    np.copyto(layout.over(new, offset), source, "unsafe")
    return new


def _sample(layout: Layout) -> Data:
    """Return data that any function takes: valid as indices, as weights and as a matrix."""
    data = np.ones_like(layout.miniature, shape=layout.shape)
    if layout.dtype.kind in "iu":
        data[...] = 0
    elif data.ndim > 1:
        diagonal = np.arange(min(layout.shape[-2:]))
        data[..., diagonal, diagonal] = 2
    return data
