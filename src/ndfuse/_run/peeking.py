"""Looking at a program's objects without running any of its code."""

from __future__ import annotations

from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ndfuse._run.originals import running_code
from ndfuse._run.shapes import NUMBERS, UNKNOWN, Shaped
from ndfuse._run.units import FILES

_MISSING = object()

# A function that the statements define.
LAMBDA = object()


class Method:
    """A method of an array, or of another built-in type."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is ModuleType:
        return vars(owner).get(name, UNKNOWN)
    bases = (owner if issubclass(kind, type) else kind).__mro__
    found: Any = next((vars(x)[name] for x in bases if name in vars(x)), _MISSING)
    own = None
    try:
        if type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter":
            return found.__get__(owner)
        if not any(type(vars(x).get("__dict__")) is property for x in bases):
            own = object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        pass
    if type(own) is dict and name in own:
        return own[name]
    if type(found) in (staticmethod, classmethod):
        return found.__func__
    if type(found) is FunctionType or not hasattr(type(found), "__get__"):
        return UNKNOWN if found is _MISSING else found
    return UNKNOWN if type(found) is property else Method(owner, name)


def item(owner: Any, key: Any) -> Any:
    """Return an item of a list, a tuple or a dict: that of the key if it is known, or else any."""
    if type(owner) is dict:
        is_known = type(key) in (int, str) and key in owner
        return owner[key] if is_known else next(iter(owner.values()), UNKNOWN)
    base: Any = list if type(owner) is list else tuple
    count = base.__len__(owner)
    return base.__getitem__(owner, key % count if type(key) is int else 0) if count else UNKNOWN


def users_function(value: Any) -> FunctionType | None:
    """Return the user's function that calling something would run, if it would."""
    if type(value) is type:
        value = attribute(value, "__init__")
    elif type(value) is MethodType:
        value = value.__func__
    is_users = type(value) is FunctionType and running_code(value).co_filename in FILES
    return value if is_users else None


def as_method(function: Any) -> Any:
    owner = function.__self__ if type(function) in (MethodType, BuiltinFunctionType) else None
    is_bound = owner is not None and type(owner) is not ModuleType
    return Method(owner, getattr(function, "__name__", "")) if is_bound else function


def name_of(function: Any) -> tuple[str, str]:
    """Return the module that a library's function or method belongs to, and its name."""
    kind = type(function)
    if kind is Method:
        is_array = type(function.owner) in (Shaped, *NUMBERS)
        return "numpy" if is_array else type(function.owner).__module__, function.name
    if kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type):
        return str(function.__module__), function.__name__
    if kind.__name__ in ("ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method"):
        return getattr(function, "__module__", kind.__module__), function.__name__
    return "", kind.__name__
