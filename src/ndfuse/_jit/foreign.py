"""Watching state that belongs to a library, whose code is not searched for the names that it uses.

Such state is compared whole. A trace may change it, as libraries fill caches, so a change is never
refused or undone: it only makes the trace out of date.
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
    """Whether an object of a library's class may hide numbers, as a logger or a lock does not."""
    package = package_of(type(value).__module__)
    if package == "ndfuse" or value is sys.modules or isinstance(value, _UNCHANGING):
        return False
    if package in sys.stdlib_module_names:
        return isinstance(value, Collection)
    return "__wrapped__" not in getattr(value, "__dict__", ())


class _Fingerprinter(pickle.Pickler):
    """Pickles a library's data, and stands the identity of anything else in for it."""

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
    """Return bytes that change with an object, or None if it holds something such as a socket.

    The arrays, code and objects of the program's own that it refers to are added to `met`.
    """
    file = BytesIO()
    try:
        _Fingerprinter(file, is_library, met).dump(value)
    except Exception:  # A library may raise anything to say that it cannot be pickled.
        return None
    return file.getvalue()


def environment_check() -> Callable[[], bool]:
    """Return a function that says whether `os.environ` is as it is now, without decoding it."""
    variables = vars(os.environ)["_data"]
    return partial(eq, variables, variables.copy())
