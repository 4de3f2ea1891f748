"""Showing a function's original code to whoever asks, while it runs its instrumented code.

Numba, cloudpickle and their like read `function.__code__`. That attribute is replaced, on the class
of all functions, by one that gives the original. The interpreter does not go through it.
"""

import gc
import sys
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

_field: Any = vars(FunctionType)["__code__"]

_WRAPPERS = FunctionType, staticmethod, classmethod, property, type(cache(len))
_MOST_WRAPPERS = 4

# By the identity of instrumented code: the original, and that code, so that it stays alive.
_originals: dict[int, tuple[CodeType, CodeType]] = {}


def running_code(function: FunctionType) -> CodeType:
    return _field.__get__(function)  # type: ignore[no-any-return]


def original_of(code: CodeType) -> CodeType:
    return _originals.get(id(code), (code,))[0]


def _shown_code(function: FunctionType) -> CodeType:
    code: CodeType = _field.__get__(function)
    if (entry := _originals.get(id(code))) is None:
        return code
    # PyTorch's compiler goes on to read the code of the running frame.
    if "torch._dynamo" in sys.modules:
        reader = sys._getframe(1).f_globals.get("__name__", "")
        if reader.startswith("torch."):
            function.__code__ = entry[0]
    return entry[0]


def disguise(instrumented: CodeType, original: CodeType) -> None:
    if not _originals:
        (namespace,) = gc.get_referents(vars(FunctionType))
        namespace["__code__"] = property(_shown_code, _field.__set__, _field.__delete__)
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    _originals[id(instrumented)] = original, instrumented


def restore(frame: FrameType) -> None:
    """Give a running function its original code back, if its qualified name leads to it."""
    first, *names = frame.f_code.co_qualname.split(".")
    found = frame.f_globals.get(first)
    for name in names:
        found = vars(found).get(name) if issubclass(type(found), type) else None
    for _ in range(_MOST_WRAPPERS):
        if type(found) is FunctionType and running_code(found) is frame.f_code:
            found.__code__ = original_of(frame.f_code)
        elif type(found) in _WRAPPERS:
            found = getattr(found, "fget" if type(found) is property else "__wrapped__", None)
