"""Watching state that belongs to a library, whose code is not searched for the names it uses.

Such state is compared as a whole. Tracing may change it, for example when a library fills a cache,
so a change is never refused or undone: it only invalidates the trace.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from io import BytesIO
from operator import eq
from types import FunctionType, ModuleType
from typing import Any
from weakref import ReferenceType

import numpy as np

from ndfuse._array.ndarray import NDArray

_CODE = (type, FunctionType, ModuleType)
_UNCHANGING = (np.ufunc, np.finfo, np.iinfo, Iterator)


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def holds_data(value: Any) -> bool:
    """Whether a library's object may hold data that affects results, unlike a logger or a lock."""
    package = package_of(type(value).__module__)
    if package == "ndfuse" or value is sys.modules or isinstance(value, _UNCHANGING):
        return False
    if package in sys.stdlib_module_names:
        return isinstance(value, Collection)
    return "__wrapped__" not in getattr(value, "__dict__", ())


class _Fingerprinter(pickle.Pickler):
    """Pickles a library's data, and replaces any other object by its id."""

    def __init__(self, file: BytesIO, is_library: Callable[[str], bool], met: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._is_library, self._met = is_library, met

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        if isinstance(value, ReferenceType):
            value = value()
        elif not (
            isinstance(value, (*_CODE, NDArray))
            or value is np.random.mtrand._rand
            or hasattr(type(value), "_traced_state")
            or not self._is_library(type(value).__module__)
        ):
            return NotImplemented
        self._met.append(value)
        return int, (id(value),)


def fingerprint(value: Any, is_library: Callable[[str], bool], met: list[Any]) -> bytes | None:
    """Return bytes that change when an object does, or None if it cannot be pickled.

    The arrays, code and user objects that it refers to are added to `met`.
    """
    file = BytesIO()
    try:
        _Fingerprinter(file, is_library, met).dump(value)
    except Exception:  # A library may raise anything to say that it cannot be pickled.
        return None
    return file.getvalue()


def environment_check() -> Callable[[], bool]:
    """Return a function that checks that `os.environ` is unchanged, without decoding it."""
    variables = vars(os.environ)["_data"]
    return partial(eq, variables, variables.copy())
