"""Which functions a region may have Python call for it, since they change nothing."""

from __future__ import annotations

import ast
import sys
from typing import Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.pure_names import COUNTED, FUNCTIONS, METHODS, UFUNC_METHODS
from ndfuse._jit.evaluation.values import Method, Refusal, name_of
from ndfuse._jit.native import delegating
from ndfuse._jit.native.data import Array, Selected
from ndfuse._jit.native.emitter import Emitter

_PYTHONS = ("math", "cmath", "builtins", "_operator")


def is_pythons(function: Any) -> bool:
    return getattr(function, "__module__", None) in _PYTHONS


def is_ufunc(function: Any) -> bool:
    """Whether it is one of NumPy's or SciPy's. Any other could run the user's code."""
    modules = (np, sys.modules.get("scipy.special"))
    return type(function) is np.ufunc and any(
        vars(x).get(function.__name__) is function for x in modules if x
    )


def _is_listed(function: Any) -> bool:
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None)
    if type(module) is not str or name not in FUNCTIONS.get(module, ()):
        return is_ufunc(function)
    return getattr(sys.modules[module], name, None) is function


def behind(function: Any) -> Any:
    """Return what Python can call for a function or a method, if that is known to be pure."""
    if not isinstance(function, Method):
        return function if _is_listed(function) else None
    owner, name = function.owner, function.name
    if type(owner) in (Array, Selected):
        return getattr(np.ndarray, name) if name in METHODS else None
    return getattr(owner, name) if is_ufunc(owner) and name in UFUNC_METHODS else None


def refuse_in_short_loop(c: Emitter, name: str) -> None:
    """Called for a function so quick that Python would run a short loop around it sooner."""
    loops = [x.loops[-1][0] for x in c.frames() if x.loops]
    calls = [x.source.definition for x in c.frames() if x.caller]
    size = sum(1 for x in (*loops[:1], *calls) for _ in ast.walk(x))
    if loops and size < tuning.DELEGATING_LOOP_NODES:
        raise Refusal(f"calls {name} in a short loop")


def call(c: Emitter, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    if is_pythons(function):
        refuse_in_short_loop(c, name_of(function))
    name = function.__name__
    is_counted = name in COUNTED and (name != "where" or len(args) == 1)
    return delegating.call(c, function, args, keywords, is_counted=is_counted or name == "lstsq")
