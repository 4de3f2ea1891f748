"""Calls of a random generator's methods: compiled if they can be, and else made through Python."""

from __future__ import annotations

import inspect
from functools import cache, partial
from types import BuiltinMethodType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.pure_names import DRAWS
from ndfuse._jit.evaluation.guards import Reading
from ndfuse._jit.evaluation.values import Method, Outside, Refusal
from ndfuse._jit.native import binomials, delegating, numpy_draws, pure, python_draws
from ndfuse._jit.native.emitter import arrays_in
from ndfuse._jit.native.generators import LEGACY, MODERN, PYTHON, Stream, family_of, stream_of

if TYPE_CHECKING:
    from ndfuse._jit.native.compiler import Compiler

HANDLERS: dict[str, dict[str, Any]] = {
    **{family: {**own, **binomials.HANDLERS} for family, own in numpy_draws.HANDLERS.items()},
    PYTHON: python_draws.HANDLERS,
}


def is_method(generator: Any, name: str) -> bool:
    if (family := family_of(generator)) is None:
        return False
    is_listed = name in HANDLERS[family] or (family != PYTHON and name in DRAWS)
    return is_listed and hasattr(type(generator), name)


def _is_own(function: Any, family: str | None, name: str) -> bool:
    return getattr(function, "__qualname__", "") == f"{family}.{name}"


def bound_method(c: Compiler, reading: Reading) -> Method | None:
    """Return what stands for a value such as `np.random.rand`, if it is one."""
    value, guards = reading.value, c.guards
    if type(value) not in (MethodType, BuiltinMethodType):
        return None
    name = getattr(value, "__name__", "")
    if not (is_method(value.__self__, name) and _is_own(value, family_of(value.__self__), name)):
        return None
    guards.require_type(reading)
    if type(value) is MethodType:
        guards.require_identity(f"{reading}.__func__", value.__func__)
    else:
        guards.require(f"{reading}.__name__ == {guards.constant(name)}")
    return Method(c.part(reading, "__self__"), name)


def attribute(c: Compiler, owner: Outside, name: str) -> Method:
    """Return one of a generator's methods. Python's class could have been given another."""
    if (family := family_of(owner.value)) == PYTHON:
        function = getattr(type(owner.value), name)
        c.guards.require_identity(c.guards.attribute(f"type({owner.reading})", name), function)
        if not _is_own(function, family, name):
            raise Refusal("draws from a `Random` that has been altered")
    return Method(owner, name)


@cache
def _stand_in(family: str) -> Any:
    return {LEGACY: np.random.RandomState, MODERN: np.random.default_rng}[family](0)


def _through_python(s: Stream, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    if s.family == PYTHON or name not in DRAWS:
        raise Refusal(f"calls `{name}` with arguments that are not compiled")
    c, text = s.c, f"r.drawings[{s.number}].generator.{name}"
    s.open()
    result = delegating.call(c, getattr(_stand_in(s.family), name), args, keywords, text=text)
    if not arrays_in([result, args, keywords]):
        pure.refuse_in_short_loop(c, f"`{name}`")
    return result


def call(owner: Outside, name: str, c: Compiler, /, *args: Any, **keywords: Any) -> Any:
    s = stream_of(c, owner.reading)
    delegated = partial(_through_python, s, name, list(args), keywords)
    if (handler := HANDLERS[s.family].get(name)) is None:
        return delegated()

    def compiled() -> Any:
        try:
            inspect.signature(handler).bind(s, *args, **keywords)
        except TypeError:
            raise Refusal(f"calls `{name}` with arguments that are not compiled") from None
        return handler(s, *args, **keywords)

    return delegating.either(c, compiled, delegated)
