"""Which of the libraries' functions a trace may call: those whose every effect it sees."""

from __future__ import annotations

import operator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.device import Device
from ndfuse._jit.evaluation.values import NUMBERS

# The parts of ndfuse whose effects a trace either records or refuses.
_TRACEABLE = (
    "ndfuse._array",
    "ndfuse._autograd",
    "ndfuse._basics.device",
    "ndfuse._core",
    "ndfuse._evaluation",
    "ndfuse._managers.making",
    "ndfuse._managers.manager",
    "ndfuse._managers.workspace",
    "ndfuse._nn",
    "ndfuse._ops",
    "ndfuse._optim",
    "ndfuse._random",
    "ndfuse._sparse",
)

# The exceptions among those and among NumPy's: they use files, or draw from NumPy's generators.
_UNSEEN = frozenset(
    ("RandomState", "dump", "load", "save", "savetxt", "savez", "savez_compressed", "tofile")
)

# These modules' decorators wrap functions from all over ndfuse.
_DECORATORS = ("ndfuse._basics.quiet", "ndfuse._core.scope")

_CONVERSIONS = (len, round, divmod, pow, operator.index)
_CREATORS = (np.array, np.asarray, np.arange, np.linspace, np.zeros, np.ones, np.full, np.eye)
_HARMLESS = (*_CONVERSIONS, *_CREATORS, *NUMBERS, np.errstate)


def is_traceable(function: Any) -> bool:
    """Whether it is one of ndfuse's own Python functions that can be traced."""
    if type(function) is not FunctionType:
        return False
    module: str = function.__globals__.get("__name__", "")
    return (function.__module__ if module in _DECORATORS else module).startswith(_TRACEABLE)


def _is_numeric_ufunc(function: Any) -> bool:
    """One from `numpy.frompyfunc` calls the user's code, and has only a loop for objects."""
    return type(function) is np.ufunc and any("O" not in loop for loop in function.types)


def may_call(function: Any) -> bool:
    if getattr(function, "__name__", None) in _UNSEEN:
        return False
    if any(function is x for x in _HARMLESS):
        return True
    if isinstance(function, type):
        return function.__module__.startswith(_TRACEABLE)
    if type(function) is MethodType:
        return is_traceable(function.__func__)
    owner = getattr(function, "__self__", None)
    return (
        is_traceable(function)
        or type(function) is type(np.sum)
        or type(owner) in (np.ndarray, NDArray)
        or _is_numeric_ufunc(function if owner is None else owner)
    )


def has_plain_attributes(value: Any) -> bool:
    """Whether it is a class, function or object whose attributes only the libraries compute."""
    kind = value if isinstance(value, type) else type(value)
    return kind.__module__.startswith(("ndfuse", "numpy")) or is_traceable(value)


def traced_state(value: Any) -> tuple[str, ...] | None:
    """For an object that a trace may use as it is, return the attributes that have to be guarded.

    Its class lists them as `_traced_state`. A user's subclass could have more, so it is left out.
    """
    kind = type(value)
    if kind in (Device, type(np.s_)):
        return ()
    return getattr(kind, "_traced_state", None) if kind.__module__.startswith(_TRACEABLE) else None
