"""Storages that are the same memory, as two wrappers of one NumPy array are.

A tape follows storages, so what is written through one would be a constant when read through
another. That is refused: at the write, or when the second storage is made if that comes later.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import ref

import numpy as np

from ndfuse._basics.errors import GradientError
from ndfuse._basics.layout import Layout
from ndfuse._core.storage import Storage

_MAX_OVERLAP_WORK = 1000

# Plain sets of references, which another thread or a signal handler cannot catch half changed.
_wrappers: set[ref[Storage]] = set()
_exported: set[ref[Storage]] = set()
_differentiated: set[ref[Storage]] = set()


def _outline(data: Any) -> Any:
    return data if isinstance(data, np.ndarray) else data.outline()


def _overlapping(data: Any, references: Iterable[ref[Storage]]) -> Iterator[Storage]:
    for reference in tuple(references):
        if (storage := reference()) is None or (other := storage.data) is None:
            continue
        try:
            if np.shares_memory(data, _outline(other), _MAX_OVERLAP_WORK):  # type: ignore[arg-type]
                yield storage
        except np.exceptions.TooHardError:
            yield storage


def note_export(storage: Storage) -> None:
    _exported.add(ref(storage, _exported.discard))


def note_wrapper(storage: Storage) -> None:
    """Note a new storage over outside memory, unless a tape is following what is in that memory."""
    for other in _overlapping(_outline(storage.data), _differentiated) if _differentiated else ():
        if any(tape.is_active for tape in other.nodes):
            raise GradientError(
                "asarray: this memory holds a value that is being differentiated, and a second "
                "array over it would lose the derivative; use the array that it was written to"
            )
    _wrappers.add(ref(storage, _wrappers.discard))


def check_unaliased(storage: Storage, layout: Layout, offset: int) -> None:
    """Raise if another storage would see a differentiated value that is written to this window."""
    is_wrapper, data = ref(storage) in _wrappers, storage.data
    if data is None or not (is_wrapper or ref(storage) in _exported):
        return
    others = _wrappers | _exported if is_wrapper else _wrappers
    written = _outline(layout.over(data, offset))
    if any(other is not storage for other in _overlapping(written, others)):
        raise GradientError(
            "assign: another array shares this memory without being a view of this one, and would "
            "lose the derivative of what is written; write to a copy(), or take both as views of "
            "one array, by slices, reshape, real or imag"
        )
    _differentiated.add(ref(storage, _differentiated.discard))
