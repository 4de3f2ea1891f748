"""The arrays that a traced region hands back. A view stays a view, and NumPy's stay NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._core.contents import data_of
from ndfuse._core.handle import (
    Window,
    allocated,
    as_view,
    closed_reason,
    is_number,
    is_view,
    layout_of_array,
    storage_of,
    viewing,
    window_of,
)
from ndfuse._core.storage import Storage
from ndfuse._core.tape import has_gradient
from ndfuse._jit.evaluation.guards import Guards
from ndfuse._jit.traced.inputs import Inputs, StandIn


def _view(x: NDArray, window: Window) -> NDArray:
    """Return a view whose offset counts from an array's first element."""
    if own := window_of(x):
        can_write = window.is_writable and own.is_writable
        window = Window(window.layout, window.offset + own.offset, can_write)
    return viewing(storage_of(x), window)


def _over(storage: Storage, window: Window | None, counts_as_view: bool) -> NDArray:
    return as_view(viewing(storage, window), counts_as_view)


def _named(x: NDArray, name: str) -> NDArray:
    x.name = name
    return x


def _numpys(x: NDArray) -> Any:
    return data_of(x)[()] if is_number(x) else np.array(x)


class Outputs:
    """Writes an expression for each array. `results` holds those that the replay has to compute."""

    def __init__(self, inputs: Inputs, guards: Guards) -> None:
        self._inputs, self._constant = inputs, guards.constant
        self._stand_ins = {storage_of(x.array): x for x in inputs.stand_ins}
        self._wholes: dict[Storage, str] = {}
        self._copied: set[Storage] = set()
        self.results: list[NDArray] = []

    def text(self, x: Any) -> str | None:
        """Return None for what cannot be rebuilt."""
        if reading := self._inputs.objects.get(id(x)):
            return f"v[{reading.number}]"
        if type(x) is not NDArray or closed_reason(x):
            return None
        if self._inputs.is_numpys(x):
            return self._of_numpys(x)
        text = self._of_ours(x)
        return self._call(_named, text, self._constant(x.name)) if text and x.name else text

    def _call(self, function: Callable[..., Any], *args: str) -> str:
        return f"{self._constant(function)}({', '.join(args)})"

    def _result(self, x: NDArray) -> str:
        self.results.append(x)
        return f"r[{len(self.results) - 1}]"

    def _of_numpys(self, x: NDArray) -> str | None:
        """It is handed back as a copy, so nothing else may share its memory."""
        storage = storage_of(x)
        if not is_number(x):
            is_shared = storage in self._stand_ins or storage in self._wholes
            if is_shared or window_of(x) or storage in self._copied:
                return None
            self._copied.add(storage)
        return self._call(_numpys, self._result(x))

    def _of_ours(self, x: NDArray) -> str | None:
        storage, window, trace = storage_of(x), window_of(x), self._inputs.trace
        if not x.size:
            text = self._call(allocated, self._constant(layout_of_array(x).packed))
            return self._owned(x, self._call(as_view, text, self._constant(is_view(x))))
        if is_number(x):
            return self._owned(x, self._result(x))
        if storage in self._stand_ins:
            return self._of_argument(x, self._stand_ins[storage])
        if trace.is_outside(storage):
            return self._call(_over, *map(self._constant, (storage, window, is_view(x))))
        if has_gradient(x) or storage in self._copied or storage in trace.inputs:
            return None
        if storage not in self._wholes:
            self._wholes[storage] = self._result(viewing(storage, None) if window else x)
        if (whole := self._owned(x, self._wholes[storage])) is None or not (window or is_view(x)):
            return whole
        base = self._call(storage_of, whole)
        return self._call(_over, base, self._constant(window), self._constant(is_view(x)))

    def _owned(self, x: NDArray, text: str) -> str | None:
        return self._inputs.owners.placed(x, text, self._call)

    def _of_argument(self, x: NDArray, given: StandIn) -> str | None:
        window = window_of(x) or Window(layout_of_array(x), 0)
        if given.real is None or x.dtype != given.array.dtype:
            return None
        if first := window_of(given.array):
            window = window._replace(offset=window.offset - first.offset)
        return self._call(_view, f"v[{given.reading.number}]", self._constant(window))
