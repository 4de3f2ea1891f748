"""Calls: the user's functions are inlined, and a library's are carried out if they are known."""

from __future__ import annotations

import ast
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._jit.evaluation import objects
from ndfuse._jit.evaluation.functions import HANDLERS, is_pure
from ndfuse._jit.evaluation.objects import opened
from ndfuse._jit.evaluation.values import (
    UNBOUND,
    Closure,
    Frame,
    Instance,
    Iteration,
    Method,
    Outside,
    Partial,
    Refusal,
    Scope,
    is_class,
    is_constant,
    is_named_tuple,
    name_of,
)
from ndfuse._jit.syntax.finding import is_library, package_of
from ndfuse._jit.syntax.source import Source, source_of

if TYPE_CHECKING:
    from ndfuse._jit.evaluation.evaluator import Evaluator


class Wrapper:
    """The base of `nd.jit`'s functions. Inside a region, a call of one is a call of `_function`."""

    _function: Any


def call(
    e: Evaluator, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
) -> Any:
    """If the call `is_whole`, it is all that its statement computes."""
    if isinstance(function, Partial):
        merged = {**function.keywords, **keywords}
        return call(e, function.function, [*function.args, *args], merged, is_whole)
    if isinstance(function, Closure):
        scope = Scope(function.source.own, function.scope)
        frame = Frame(function.source, function.globals, scope, scope, e.frame)
        defaults = function.defaults, function.keyword_defaults
        return _inline(e, frame, _bound(e, function.source, args, keywords, lambda n: defaults[n]))
    if isinstance(function, Outside):
        return _call_outside(e, function, args, keywords, is_whole)
    if type(function) is Instance:
        if (method := objects.class_attribute(e, function, "__call__")) is UNBOUND:
            raise Refusal(f"calls a `{function.kind.__name__}`")
        return call(e, method, [function, *args], keywords, is_whole)
    if isinstance(function, Method):
        if objects.is_container(function.owner) or is_constant(function.owner):
            return objects.call_method(e, function, args, keywords)
    elif callable(function) and function in HANDLERS:
        return e.handled(HANDLERS[function], function, args, keywords)
    elif callable(function) and is_pure(function) and _can_fold(function, args, keywords):
        return e.folded(function, *args, **keywords)
    return e.call_on_data(function, args, keywords)


def _can_fold(function: Any, args: list[Any], keywords: dict[str, Any]) -> bool:
    """Whether a pure function gives a constant for these. NumPy would make an array of a tuple."""
    module = getattr(function, "__module__", None)
    takes_classes = module == "numpy" and type(function) is not np.ufunc

    def is_known(x: Any) -> bool:
        if type(x) is tuple:
            return module == "math" and is_constant(x)
        return is_constant(x) or (takes_classes and isinstance(x, type))

    return all(map(is_known, (*args, *keywords.values())))


def _call_outside(
    e: Evaluator, function: Outside, args: list[Any], keywords: dict[str, Any], is_whole: bool
) -> Any:
    value, reading = function.value, function.reading
    if issubclass(type(value), Wrapper):
        return call(e, e.part(reading, "_function"), args, keywords, is_whole)
    if type(value) is partial:
        first = opened(e, e.part(reading, "args", function.is_argument))
        options = opened(e, e.part(reading, "keywords"))
        return call(e, Partial(e.part(reading, "func"), first, options), args, keywords, is_whole)
    if is_named_tuple(value):
        return e.folded(value, *args, **keywords)
    if is_class(function) and not is_library(value.__module__, e.lessons.home):
        return _constructed(e, function, args, keywords)
    if type(value) is not FunctionType:
        method = UNBOUND if is_class(function) else objects.class_attribute(e, function, "__call__")
        if isinstance(method, Outside):
            return call(e, method, [function, *args], keywords, is_whole)
        return e.call_on_data(function, args, keywords)
    if is_library(module := value.__globals__.get("__name__"), e.lessons.home):
        e.has_met_ours |= package_of(module) == "ndfuse"
        return e.call_on_data(function, args, keywords)
    return _call_users(e, function, args, keywords, is_whole)


def _constructed(e: Evaluator, kind: Outside, args: list[Any], keywords: dict[str, Any]) -> Any:
    e.frame.stack.append(made := objects.instance(e, kind))
    initialise = objects.class_attribute(e, made, "__init__")
    if initialise is UNBOUND and (args or keywords or made.kind.__init__ is not object.__init__):  # type: ignore[misc]
        raise Refusal(f"calls {name_of(kind)}")
    if initialise is not UNBOUND and e.call(initialise, [made, *args], keywords) is not None:
        raise Refusal("returns a value from `__init__`")
    return made


def _call_users(
    e: Evaluator, function: Outside, args: list[Any], keywords: dict[str, Any], is_whole: bool
) -> Any:
    value, reading = function.value, function.reading
    code = e.guards.read(f"{reading}.__code__", value.__code__)
    e.guards.require_identity(code, value.__code__)
    if (source := source_of(value)) is None:
        raise Refusal(f"calls {name_of(value)}, which is a generator or has no source")
    e.guards.require_identity(f"{reading}.__globals__", value.__globals__)

    def cell(number: int) -> Any:
        text, found = f"{reading}.__closure__[{number}]", value.__closure__[number]
        return e.admit(e.guards.read(text, found, may_change=False))

    def defaults(which: int) -> Any:
        return opened(e, e.part(reading, ("__defaults__", "__kwdefaults__")[which]))

    cells = {name: partial(cell, n) for n, name in enumerate(value.__code__.co_freevars)}
    scope = Scope(source.own, None, cells)
    must_finish = source.captured or e.frame.statement in e.lessons.whole_calls
    is_caller_resumable = e.frame is e.root or e.frame.function
    frame = Frame(source, value.__globals__, scope, scope, e.frame)
    if is_whole and is_caller_resumable and not must_finish:
        frame.function = function
    return _inline(e, frame, _bound(e, source, args, keywords, defaults))


def _bound(
    e: Evaluator, source: Source, args: list[Any], keywords: dict[str, Any], defaults: Any
) -> dict[str, Any]:
    """Match arguments to parameters. `defaults(0)` gives the positional ones' and 1 the others'."""
    spec: ast.arguments = source.definition.args
    positional = [x.arg for x in (*spec.posonlyargs, *spec.args)]
    named = {x.arg for x in (*spec.args, *spec.kwonlyargs)}
    found = dict(zip(positional, args, strict=False))
    extra = {key: value for key, value in keywords.items() if key not in named}
    is_wrong = (len(args) > len(positional) and not spec.vararg) or (extra and not spec.kwarg)
    if is_wrong or not found.keys().isdisjoint(keywords.keys() & named):
        raise Refusal(f"calls `{source.name}` with the wrong arguments")
    found |= {key: value for key, value in keywords.items() if key in named}
    if not found.keys() >= set(positional):
        found = dict(zip(positional[::-1], (defaults(0) or ())[::-1], strict=False)) | found
    if not found.keys() >= named:
        found = {key: x for key, x in (defaults(1) or {}).items() if key in named} | found
    if spec.vararg:
        found[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg:
        found[spec.kwarg.arg] = e.made(extra)
    if len(found) < len(source.parameters):
        raise Refusal(f"calls `{source.name}` with too few arguments")
    has_iterator = any(isinstance(x, Iteration) for x in (*args, *keywords.values()))
    if has_iterator and not source.is_template:
        raise Refusal("passes an iterator to a function")
    return found


def _inline(e: Evaluator, frame: Frame, values: dict[str, Any]) -> Any:
    depth, outer = 0, e.frame
    while outer.caller:
        depth, outer = depth + 1, outer.caller
    if depth >= tuning.DEEPEST_CALL or not frame.source.is_plain:
        raise Refusal(f"calls `{frame.source.name}`, which is recursive or a generator")
    e.count_work()
    e.variables.update(((frame.own, name), value) for name, value in values.items())
    caller, e.frame = e.frame, frame
    try:
        return e.run_call(frame)
    finally:
        e.frame = caller
        for name in frame.source.own - frame.source.captured:
            e.variables.pop((frame.own, name), None)
