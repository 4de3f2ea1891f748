"""Making Python's objects out of what a region has left in its workspace."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._backends.cpu.support import ADDRESSES, LAYOUT_WORDS, LAYOUTS, OWNED, SHARED
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Shape, address_of, dense, layout_of, strided
from ndfuse._jit import ours
from ndfuse._jit.native.data import FIRST_INPUT
from ndfuse._jit.native.services import FusedKernel, Workspace, empty


def _view(base: Data, address: int, dtype: DType, shape: Shape, strides: Shape) -> Data:
    """Return the array at an address in another's memory."""
    if not all(shape):
        return np.ndarray(shape, dtype, base if base.flags.c_contiguous else base[:0])
    steps = tuple([stride * dtype.itemsize for stride in strides])
    if base.flags.forc:
        return np.ndarray(shape, dtype, base, address - address_of(base), steps)
    return strided(dtype, shape, strides).at(address, base, base.flags.writeable)


class Results:
    """The `r` of an exit's function.

    `inputs` says which readings are the arrays that were given, and which are their data.
    """

    __slots__ = (
        "_inputs",
        "_made",
        "_readings",
        "_services",
        "_views",
        "_workspace",
        "floats",
        "store",
        "words",
    )

    def __init__(
        self,
        workspace: Workspace,
        readings: Sequence[Any],
        inputs: Sequence[tuple[int, int]],
        services: Sequence[Any],
    ) -> None:
        self._workspace, self._readings, self._inputs = workspace, readings, inputs
        self.words, self.floats = workspace.words, workspace.floats
        self.store: Any = None
        self._services = services
        # For each slot: the array that stands for it, and its data.
        self._made: dict[int, tuple[Any, Data]] = {}
        self._views: dict[Any, Any] = {}

    def scalar(self, number: int, dtype: DType) -> Any:
        return self._workspace.scalar(number, dtype)

    def object(self, address: int) -> Any:
        return ctypes.cast(address, ctypes.py_object).value

    def ours(self, data: Any) -> Any:
        return ours.number(data) if isinstance(data, np.generic) else ours.adopt(data)

    def selected(self, values: Any, mask: Any) -> Any:
        return np.asarray(values)[np.asarray(mask)]

    def computed(
        self,
        dtype: DType,
        shape: Shape,
        is_ours: bool,
        order: Shape,
        kernel: FusedKernel,
        words: list[int],
        pointers: list[int],
    ) -> Any:
        result = empty(dtype, shape, order)
        for place in pointers:
            words[place] += address_of(result)
        if result.size:
            self._workspace.run_alone(kernel, words)
        return ours.adopt(result) if is_ours else result

    def _whole(self, slot: int) -> Data:
        """Return the array that a slot was last taken for, as one that owns its data."""
        buffer: Any = self._workspace.buffers[slot]
        if self.words[OWNED + slot] == SHARED:
            return buffer  # type: ignore[no-any-return]
        first = LAYOUTS + slot * LAYOUT_WORDS
        dtype, order = self._services[self.words[first]]
        shape = tuple(self.words[first + 1 : first + 1 + len(order)])
        if self.words[OWNED + slot] >= 0 and type(buffer) is np.ndarray:
            layout = dense(dtype, shape, order)
            if layout_of(buffer) is layout:
                return buffer
        result = empty(dtype, shape, order)
        ctypes.memmove(address_of(result), self.words[ADDRESSES + slot], result.nbytes)
        return result

    def fresh(self, dtype: DType, shape: Shape, slot: int) -> Data:
        """Do as `array` does, for a whole NumPy array in C order that the region has made."""
        buffer = self._workspace.buffers[slot]
        if slot in self._made or type(buffer) is not np.ndarray or self.words[OWNED + slot] != -1:
            return self.array(dtype, shape, False, True, (), slot, 0, 1)  # type: ignore[no-any-return]
        data = np.ndarray(shape, dtype, buffer).copy()
        self._made[slot] = data, data
        return data

    def array(
        self,
        dtype: DType,
        shape: Shape,
        is_ours: bool,
        is_writable: bool,
        strides: Shape,
        owner: int,
        offset: int,
        identity: int,
    ) -> Any:
        if owner >= FIRST_INPUT:
            given, data = map(self._readings.__getitem__, self._inputs[owner - FIRST_INPUT])
        else:
            if owner not in self._made:
                data = self._whole(owner)
                self._made[owner] = ours.adopt(data) if is_ours else data, data
            given, data = self._made[owner]
        if identity == 1:
            return given
        if (key := (owner, dtype, shape, strides, offset, identity)) not in self._views:
            view: Any = _view(
                data, address_of(data) + offset * dtype.itemsize, dtype, shape, strides
            )
            if not is_writable and view.flags.writeable:
                view.flags.writeable = False
            if is_ours:
                view = ours.view_of(given, view)
            self._views[key] = view
        return self._views[key]
