"""Estimating what compiling a call would save, and the shape of its result."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Container
from typing import Any

from ndfuse._basics import pure_names, tuning
from ndfuse._run import costs, peeking, shapes
from ndfuse._run.expressions import Expressions, Items, items_in
from ndfuse._run.shapes import NUMBERS, UNKNOWN, Blocked, Shaped, as_operand, broadcast, seen

_Keywords = dict[Any, Any]


def of_call(e: Expressions, node: ast.Call) -> Any:
    function = e.value(node.func)
    args, keywords = [*map(e.value, node.args)], {x.arg: e.value(x.value) for x in node.keywords}
    users = peeking.users_function(function)
    if users or function is UNKNOWN or function is peeking.LAMBDA:
        e.call_users(users) if users else e.spend(2 * costs.CALL)
        arrays = [x for x in args if type(x) is Shaped and type(function) is not type]
        return max(arrays, key=lambda x: x.size) if users and arrays else UNKNOWN
    module, name = peeking.name_of(function := peeking.as_method(function))
    owner = function.owner if type(function) is peeking.Method else None
    if module in ("math", "cmath"):
        e.spend(2 * costs.NUMBER)
        return UNKNOWN
    if module in ("_heapq", "_bisect") and args:
        owner, args = args[0], args[1:]
    if module in ("builtins", "collections", "_heapq", "_bisect") and owner is not None:
        return _of_container(e, owner, name, [*args, *keywords.values()])
    if module in ("builtins", "collections") and name in costs.BUILT_INS:
        return _built_in(e, name, args)
    if module.startswith(("numpy.random", "random", "_random")):
        return _draw(e, module, name, args, keywords)
    if name == "tolist" and type(owner) is Shaped:
        return [UNKNOWN] * min(owner.size, tuning.MOST_ITEMS)
    if module.startswith("numpy"):
        return _numpys(
            e, function, name, [owner, *args] if type(owner) is Shaped else args, keywords
        )
    raise Blocked(f"calls `{name}`")


def _draw(e: Expressions, module: str, name: str, args: list[Any], keywords: _Keywords) -> Any:
    if not module.startswith("numpy"):
        if name not in costs.PYTHON_DRAWS:
            raise Blocked(f"calls `{name}`")
        e.spend(costs.NUMBER if name == "random" else costs.DRAW // 2)
        return UNKNOWN
    if name not in costs.DRAWS:
        return _delegated(e, name, pure_names.DRAWS, [])
    place, cost = costs.DRAWS[name]
    rest = args[place:] if name in ("rand", "randn") else args[place : place + 1]
    size = keywords.get("size", rest[0] if len(rest) == 1 else rest or None)
    result = UNKNOWN if size is None else size if type(size) is Shaped else shapes.of_shape(size)
    e.pass_over(getattr(result, "size", 0), costs.DRAWN, cost)
    return result


def _delegated(e: Expressions, name: str, names: Container[str], args: list[Any]) -> Any:
    """A region has Python make the call, which saves nothing."""
    if name not in names:
        raise Blocked(f"calls `{name}`")
    e.whole -= costs.DELEGATION
    return next((x for x in args if type(x) is Shaped), UNKNOWN)


def _of_container(e: Expressions, owner: Any, name: str, args: list[Any]) -> Any:
    if type(owner) is dict and name in ("items", "keys", "values"):
        return Items(None if name == "keys" else items_in(owner).count, UNKNOWN, True)
    is_known = type(owner) in shapes.CONTAINERS and name in costs.CONTAINER_METHODS
    if not (is_known and all(map(shapes.is_plain, args))):
        raise Blocked(f"calls `{name}`")
    e.spend(costs.NUMBER / 2)
    is_item = name in ("pop", "get") and type(owner) in (list, dict)
    return seen(peeking.item(owner, -1)) if is_item else owner if name == "copy" else UNKNOWN


def _built_in(e: Expressions, name: str, args: list[Any]) -> Any:
    first = args[0] if args else UNKNOWN
    e.spend(2 * costs.NUMBER)
    if name == "range":
        is_known = 0 < len(args) <= 3 and all(type(x) is int for x in args) and args[2:] != [0]
        return range(*args) if is_known else Items(None, UNKNOWN)
    if name in ("enumerate", "zip", "reversed"):
        parts = [*map(items_in, args if name == "zip" else [first])] or [Items(0, UNKNOWN)]
        item = (UNKNOWN,) * (name == "enumerate") + tuple(x.item for x in parts)
        return Items(parts[0].count, item[0] if name == "reversed" else item, parts[0].is_unrolled)
    if name == "len" and type(first) is Shaped and first.shape:
        return first.shape[0]
    if name in ("set", "deque"):
        return set() if name == "set" else deque()
    if name in ("list", "sorted") and type(first) in (set, deque):
        e.whole += len(first) * costs.NUMBER
        return [UNKNOWN] * min(len(first), tuning.MOST_ITEMS)
    if name == "len" and type(first) in (*shapes.CONTAINERS, range, str):
        return len(first)
    if name in ("int", "round") and type(first) in (int, float) and abs(first) < 1 << 62:
        return int(first)
    if name == "abs" and type(first) not in NUMBERS:
        return e.operated(ast.Mult, first, 1)
    if name in ("min", "max", "sum", "any", "all", "tuple", "list") and len(args) == 1:
        e.whole += (items_in(first).count or 0) * costs.ELEMENT * (type(first) is Shaped)
    return UNKNOWN


def _elementwise(e: Expressions, name: str, args: list[Any], is_ufunc: bool) -> Any:
    first = args[0] if args else UNKNOWN
    is_long = type(first) is list and len(first) > tuning.LONGEST_LIST
    if is_long and type(seen(first[0])) not in (Shaped, *NUMBERS):
        raise Blocked("makes an array of a long list that holds more than numbers")
    operands = args if is_ufunc or name in ("where", "clip") else [first]
    if (result := broadcast([as_operand(x) for x in operands if x is not None])) is UNKNOWN:
        e.spend(costs.OPERATION // 2)
        return UNKNOWN
    is_costly = is_ufunc and name not in costs.ARITHMETIC_UFUNCS
    e.pass_over(0 if name == "asarray" else result.size, costs.FUNCTION * is_costly)
    result.is_mask = name.startswith(("logical", "is")) or (name == "where" and len(args) == 1)
    return result


def _numpys(e: Expressions, function: Any, name: str, args: list[Any], keywords: _Keywords) -> Any:
    first, is_ufunc = args[0] if args else UNKNOWN, type(function).__name__ == "ufunc"
    is_scalar_type = type(function) is type and function.__mro__[-2].__name__ in (
        "generic",
        "float",
        "complex",
    )
    if is_scalar_type:
        e.spend(2 * costs.NUMBER)
        return UNKNOWN
    if name in costs.PRODUCTS and len(args) == 2:
        return e.operated(ast.MatMult, *args)
    if is_ufunc or name in costs.ELEMENTWISE:
        return _elementwise(e, name, args, is_ufunc)
    if name in costs.REDUCTIONS:
        e.pass_over(getattr(first := as_operand(first), "size", 0), 0, costs.REDUCTION)
        axis = keywords.get("axis", args[1] if len(args) > 1 and name != "norm" else None)
        is_array = type(first) is Shaped
        return shapes.reduced(first, axis, keywords.get("keepdims")) if is_array else UNKNOWN
    if name not in costs.CREATION and name not in costs.OTHERS:
        return _delegated(e, name, pure_names.ALL, args)
    e.pass_over(0)
    if name in costs.CREATION:
        return shapes.of_shape(keywords.get("shape", first))
    return shapes.rearranged(name, args)
