"""Python's built-in functions, as far as they concern a program's structure and not its data."""

from __future__ import annotations

import ast
import cmath
import math
import operator
from abc import ABCMeta
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise, product
from types import UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._jit.evaluation import objects
from ndfuse._jit.evaluation.objects import DICTS, is_container, items_of, opened
from ndfuse._jit.evaluation.values import (
    NUMBERS,
    UNBOUND,
    Iteration,
    Outside,
    Partial,
    Refusal,
    Super,
    class_of,
    is_constant,
)

if TYPE_CHECKING:
    from ndfuse._jit.evaluation.evaluator import Evaluator

BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
OPERATORS: dict[type, Any] = {
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
} | {kind: getattr(operator, f"__{name}__") for kind, name in BINARY.items()}  # fmt: skip
IN_PLACE: dict[type, Any] = {kind: getattr(operator, f"__i{x}__") for kind, x in BINARY.items()}

_PURE: frozenset[Any] = frozenset((
    *NUMBERS, abs, round, pow, divmod, str, repr, format, ord, chr, range, operator.index,
    np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types,
    *(x for module in (math, cmath) for x in vars(module).values() if type(x) is type(abs)),
))  # fmt: skip

_ABSTRACT = ("numbers", "collections.abc")

HANDLERS: dict[Any, Callable[..., Any]] = {}


def is_pure(function: Any) -> bool:
    """Whether, given constants, it returns a constant and does nothing else."""
    return function in _PURE or (type(function) is np.ufunc and hasattr(np, function.__name__))


def _handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


for _function in (*OPERATORS.values(), abs):
    HANDLERS[_function] = partial(lambda op, e, *args: e.operate(op, *args), _function)


@_handles(len)
def _len(e: Evaluator, x: Any, /) -> Any:
    if isinstance(x, Outside) and is_container(x):
        return objects.length(e, x)
    return e.folded(len, x) if is_container(x) or is_constant(x) else e.call_on_data(len, [x], {})


def _may_stop_early(e: Evaluator, *parts: Any) -> None:
    """The evaluator takes all of a generator's items, so it may have drawn too many numbers."""
    if e.has_drawn and any(isinstance(x, Iteration) for x in parts):
        raise Refusal("draws random numbers in a generator that may not be used up")


@_handles(zip)
def _zip(e: Evaluator, *parts: Any, strict: bool = False) -> Any:
    _may_stop_early(e, *parts)
    if e.constant(strict):
        e.folded(list, zip(*(items_of(e, x) for x in parts), strict=True))
    return Iteration("zip", parts)


@_handles(enumerate)
def _enumerate(e: Evaluator, items: Any, start: Any = 0) -> Any:
    return Iteration("enumerate", (e.call(operator.index, [start], {}), items))


@_handles(reversed)
def _reversed(e: Evaluator, items: Any, /) -> Any:
    if isinstance(items, Iteration) or type(opened(e, items)) in DICTS:
        raise Refusal("reverses an iterator")
    return Iteration("zip", (e.get_item(items, slice(None, None, -1)),), True, items)


@_handles(product)
def _product(e: Evaluator, *parts: Any, repeat: Any = 1) -> Any:
    """Any part but a range is copied at the start, so its items have to be known now."""
    if type(repeat := e.constant(repeat)) is not int or not 0 <= repeat <= tuning.SHORT_UNROLL:
        raise Refusal("repeats a product too many times")
    parts *= repeat
    if parts and all(not isinstance(x, Iteration) and e.type_of(x) is range for x in parts):
        return Iteration("product", parts)
    return Iteration("items", tuple(items_of(e, Iteration("product", parts))))


@_handles(np.ndindex)
def _ndindex(e: Evaluator, *shape: Any) -> Any:
    extents = items_of(e, shape[0]) if len(shape) == 1 and e.type_of(shape[0]) is tuple else shape
    for extent in extents:
        if e.type_of(extent) is bool:
            raise Refusal("uses a `bool` as a length")
        e.require(e.truth(e.operate(operator.ge, extent, 0)), "uses a negative length")
    return _product(e, *(e.call(range, [extent], {}) for extent in extents))


@_handles(pairwise)
def _pairwise(e: Evaluator, items: Any, /) -> Any:
    return Iteration("items", tuple(pairwise(items_of(e, items))), origin=items)


@_handles(map)
def _map(e: Evaluator, function: Any, *parts: Any) -> Any:
    rows = items_of(e, Iteration("zip", parts))
    return Iteration("items", tuple(e.each(lambda row: e.call(function, list(row), {}), rows)))


@_handles(tuple)
def _tuple(e: Evaluator, items: Any = (), /) -> Any:
    return tuple(items_of(e, items))


@_handles(list)
def _list(e: Evaluator, items: Any = (), /) -> Any:
    return e.made(items_of(e, items))


def _mapping(kind: type, e: Evaluator, items: Any = (), /, **keywords: Any) -> Any:
    items = opened(e, items)
    pairs = items.items() if type(items) in DICTS else map(partial(items_of, e), items_of(e, items))
    return e.made(kind([(e.constant(key), value) for key, value in pairs], **keywords))


HANDLERS |= {kind: partial(_mapping, kind) for kind in DICTS}


@_handles(sorted)
def _sorted(e: Evaluator, items: Any, /, *, reverse: bool = False) -> Any:
    return e.made(
        e.folded(sorted, map(e.constant, items_of(e, items)), reverse=e.constant(reverse))
    )


@_handles(sum)
def _sum(e: Evaluator, items: Any, /, start: Any = 0) -> Any:
    return e.accumulate(partial(e.operate, operator.add), start, items)


def _extreme(beats: Any, e: Evaluator, *args: Any) -> Any:
    def better(best: Any, x: Any) -> Any:
        return e.choose(e.truth(e.operate(beats, x, best)), lambda: x, lambda: best)

    if not (items := list(args) if len(args) > 1 else items_of(e, *args)):
        raise Refusal("takes an extreme of nothing")
    return reduce(better, items)


HANDLERS |= {min: partial(_extreme, operator.lt), max: partial(_extreme, operator.gt)}


def _quantifier(stops_at: bool, e: Evaluator, items: Any, /) -> Any:
    def combine(found: Any, x: Any) -> Any:
        return e.operate(operator.or_ if stops_at else operator.and_, found, e.as_bool(e.truth(x)))

    _may_stop_early(e, items)
    return reduce(combine, items_of(e, items), not stops_at)


HANDLERS |= {any: partial(_quantifier, True), all: partial(_quantifier, False)}


@_handles(bool)
def _bool(e: Evaluator, x: Any = False, /) -> Any:
    return e.as_bool(e.truth(x))


@_handles(slice)
def _slice(e: Evaluator, *args: Any) -> Any:
    return slice(*args)


def _class(e: Evaluator, value: Any) -> Any:
    value = value.__args__ if isinstance(value, UnionType) else opened(e, value)
    if type(value) is tuple:
        return tuple(_class(e, x) for x in value)
    value = value.value if isinstance(value, Outside) else value
    is_plain = isinstance(value, type) and type(value).__instancecheck__ is type.__instancecheck__
    if not (is_plain or (type(value) is ABCMeta and value.__module__ in _ABSTRACT)):
        raise Refusal("tests for an abstract class")
    return value


def _has_abstract(classes: Any) -> bool:
    return any(map(_has_abstract, classes)) if type(classes) is tuple else type(classes) is ABCMeta


@_handles(isinstance)
def _isinstance(e: Evaluator, x: Any, kinds: Any, /) -> Any:
    test = partial(issubclass, e.type_of(x), classes := _class(e, kinds))
    if _has_abstract(classes):
        # A class can be registered later.
        e.guards.require(f"{e.guards.constant(test)}() is {test()}")
    return test()


@_handles(type)
def _type(e: Evaluator, x: Any, /) -> Any:
    kind = e.type_of(x)
    return e.admit(e.guards.read(e.guards.constant(kind), kind, may_change=False))


@_handles(getattr)
def _getattr(e: Evaluator, owner: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    return e.get_attribute(owner, e.constant(name), default)


@_handles(hasattr)
def _hasattr(e: Evaluator, owner: Any, name: Any, /) -> Any:
    if not class_of(owner) or is_container(owner):
        return hasattr(e.type_of(owner), e.constant(name))
    missing = object()
    return e.get_attribute(owner, e.constant(name), missing) is not missing


@_handles(partial)
def _partial(e: Evaluator, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return Partial(function, args, keywords)


@_handles(super)
def _super(e: Evaluator, *args: Any) -> Any:
    after, owner = args or map(e.lookup, ("__class__", *e.frame.source.parameters[:1]))
    if issubclass(class_of(owner) or type, type):
        raise Refusal("calls `super` on a class")
    return Super(_class(e, after), owner)
