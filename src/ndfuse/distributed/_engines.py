"""Shared by the engines: importing an optional dependency, and dividing up a host's cores."""

from __future__ import annotations

import importlib
import os
from typing import Any

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.config import config, settings
from ndfuse._core.convert import as_array
from ndfuse._core.tape import check_unrecorded
from ndfuse._evaluation import evaluate


def require(module: str, extra: str, operation: str) -> Any:
    """Import an engine's module, or raise an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{operation}: needs {module}; install it with: pip install 'ndfuse[{extra}]'"
        ) from error


def at_most_threads(cores: int) -> config:
    """Limit kernels to this process's share of the cores, unless `NDFUSE_THREADS` is set."""
    is_chosen = bool(os.environ.get("NDFUSE_THREADS"))
    return config(threads=None if is_chosen else max(1, min(cores, settings.threads)))


def leaving(x: Any, operation: str) -> NDArray:
    """Return `x` as an array to send elsewhere.

    Gradients cannot follow, so it must be unrecorded.
    """
    array = as_array(x, operation)
    check_unrecorded(array, operation)
    return array


def pieces(x: NDArray, keys: list[Any]) -> list[NDArray]:
    """Return evaluated copies of parts of `x`, unaffected by its manager or by later writes."""
    found = []
    for key in keys:
        piece = x[key].copy()
        piece.detach()
        evaluate(piece)
        found.append(piece)
    return found
