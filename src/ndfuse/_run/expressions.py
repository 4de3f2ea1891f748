"""Estimating what compiling an expression would save, and the shape of its value."""

from __future__ import annotations

import ast
import builtins
import operator
from collections import deque
from collections.abc import Mapping
from typing import Any

from ndfuse._basics import tuning
from ndfuse._run import costs, peeking, shapes
from ndfuse._run.originals import running_code
from ndfuse._run.shapes import NUMBERS, UNKNOWN, Blocked, Shaped, as_operand, broadcast, seen
from ndfuse._run.units import UNITS

_FOLDED: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_SPECIAL_NAMES: dict[type, str] = {ast.Mult: "mul", ast.Div: "truediv", ast.MatMult: "matmul"}
_HIGHEST_POWER = 64
_GENERATOR = 0x20


class Items:
    """What a loop goes through: how many items, if that is known, and one of them."""

    def __init__(self, count: int | None, item: Any, is_unrolled: bool = False) -> None:
        self.count, self.item, self.is_unrolled = count, item, is_unrolled


def items_in(value: Any) -> Items:
    kind = type(value)
    if kind is Items:
        return value  # type: ignore[no-any-return]
    if kind is range:
        # An odd item from the middle is seldom one at which a loop prints its progress.
        count = len(value[: 1 << 62])
        return Items(count, value[min(count // 2 | 1, count - 1)] if count else UNKNOWN)
    if kind is Shaped and value.shape:
        return Items(value.shape[0], shapes.indexed(value, 0)[0])
    if kind in (list, tuple, dict) and len(value) <= tuning.LONGEST_LIST:
        return Items(len(value), seen(next(iter(value), UNKNOWN)), True)
    if kind in (list, tuple, str) and shapes.is_plain(value):
        return Items(len(value), seen(value[0]) if value else UNKNOWN)
    if value is UNKNOWN:
        return Items(None, UNKNOWN)
    raise Blocked(f"goes through a {'long ' * (kind in (list, tuple, dict))}`{kind.__name__}`")


def _folded(op: type, a: Any, b: Any) -> Any:
    if op not in _FOLDED or UNKNOWN in (a, b) or (op is ast.Pow and abs(b) > _HIGHEST_POWER):
        return UNKNOWN
    try:
        return _FOLDED[op](a, b)
    except (ArithmeticError, TypeError):
        return UNKNOWN


class Expressions:
    """Savings are in nanoseconds. Anything that would not compile raises `Blocked`.

    Attributes:
        whole: What one region would save. It leaves out loops and calls of the user's functions.
        nested: What those would save besides. It is less sure, since their own pieces count it.
        operations: About how much there is to compile.
        entry: What entering the region would cost.
        has_compiled: The statements have been compiled before, with the functions that they call.
    """

    def __init__(self, variables: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        self.assigned: dict[str, Any] = {}
        self.scopes = [self.assigned, variables, namespace, vars(builtins)]
        self.whole = self.nested = 0.0
        self.operations, self.entry = 0, costs.ENTRY
        self.has_compiled = False
        self._names: set[str] = set()

    def spend(self, cost: float) -> None:
        self.whole += cost
        self.operations += 1

    def pass_over(self, size: int, each: float = 0, fixed: int = costs.OPERATION) -> None:
        least = costs.ARITHMETIC if size < costs.CACHED_ELEMENTS else costs.UNCACHED
        least = least if size < costs.MAPPED_ELEMENTS else costs.UNMAPPED
        self.spend(fixed + size * max(each, least))

    def value(self, node: Any) -> Any:
        if (method := getattr(self, f"_on_{type(node).__name__}", None)) is None:
            is_text = type(node) is ast.JoinedStr
            raise Blocked("makes a string" if is_text else f"uses `{type(node).__name__}` syntax")
        return method(node)

    def bind(self, target: Any, value: Any) -> None:
        kind = type(target)
        if kind is ast.Name:
            # What the variable held in the last iteration is a better guess than none.
            if value is not UNKNOWN:
                self.assigned[target.id] = value
        elif kind is ast.Tuple or kind is ast.List:
            is_matched = type(value) in (tuple, list) and len(value) == len(target.elts)
            row = shapes.indexed(value, 0)[0] if type(value) is Shaped else UNKNOWN
            for number, part in enumerate(target.elts):
                self.bind(part, seen(value[number]) if is_matched else row)
        elif kind is ast.Attribute:
            self.value(target.value)
            self.spend(costs.NUMBER)
        elif kind is ast.Subscript and type(place := self.value(target)) is Shaped:
            self.pass_over(place.size)

    def call_users(self, function: Any) -> None:
        code = running_code(function)
        if code.co_flags & _GENERATOR:
            raise Blocked(f"calls `{code.co_name}`, which is a generator")
        self.spend(costs.CALL)
        if (unit := UNITS.get(id(code))) is None or (entry := unit.entry) is None:
            self.spend(costs.CALL)
            return
        if entry.obstacle and not self.has_compiled:
            raise Blocked(f"calls `{code.co_name}`, which does not compile as a whole")
        if entry.is_on:
            self.nested += entry.rate
        else:
            self.whole += entry.rate
        self.operations += min(entry.operations, tuning.MOST_ESTIMATED_OPERATIONS)

    def _special(self, owner: Any, name: str, otherwise: str) -> None:
        """Apply an operator to an object of the user's class."""
        if not (method := peeking.users_function(peeking.attribute(type(owner), f"__{name}__"))):
            raise Blocked(otherwise)
        self.call_users(method)

    def operated(self, op: type, a: Any, b: Any) -> Any:
        kinds = type(a), type(b)
        if kinds[0] in NUMBERS and kinds[1] in NUMBERS:
            self.spend(costs.NUMBER)
            if any(type(x) is int and x.bit_length() > 63 for x in (a, b)):
                raise Blocked("uses an integer of over 64 bits")
            return _folded(op, a, b)
        if Shaped not in kinds and kinds[0] in (list, tuple):
            return a + b if kinds == (tuple, tuple) else a
        if objects := [x for x in (a, b) if type(x) not in (Shaped, list, tuple, *NUMBERS)]:
            name = "r" * (objects[0] is not a) + _SPECIAL_NAMES.get(op, op.__name__.lower())
            self._special(objects[0], name, f"computes with a `{type(objects[0]).__name__}`")
            return objects[0]
        a, b = as_operand(a), as_operand(b)
        if op is ast.MatMult:
            # BLAS is as quick as a region, so only the call is saved.
            self.pass_over(0, 0, 2 * costs.OPERATION)
            return shapes.product(a, b)
        result = broadcast((a, b))
        each = costs.FUNCTION * (op in (ast.Mod, ast.FloorDiv))
        self.pass_over(result.size, costs.POWER if op is ast.Pow and b != 2 else each)
        result.is_mask = op in (ast.BitAnd, ast.BitOr) and getattr(a, "is_mask", False)
        return result

    def _on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _on_Name(self, node: ast.Name) -> Any:
        self.entry += costs.INPUT * (node.id not in self._names)
        self._names.add(node.id)
        for scope in self.scopes:
            if node.id in scope:
                return seen(scope[node.id])
        return UNKNOWN

    def _on_Lambda(self, node: ast.expr) -> Any:
        return peeking.LAMBDA

    def _on_Starred(self, node: Any) -> Any:
        self.value(node.value)
        return UNKNOWN

    _on_NamedExpr = _on_Starred

    def _on_Tuple(self, node: Any) -> Any:
        return (tuple if type(node) is ast.Tuple else list)(map(self.value, node.elts))

    _on_List = _on_Tuple

    def _on_Dict(self, node: ast.Dict) -> Any:
        for value in node.values:
            self.value(value)
        return UNKNOWN

    def _on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(x and self.value(x) for x in (node.lower, node.upper, node.step)))

    def _on_BoolOp(self, node: ast.BoolOp) -> Any:
        values, decisive = [*map(self.value, node.values)], type(node.op) is ast.Or
        if any(x is decisive for x in values):
            return decisive
        is_known = type(values[-1]) is not bool or all(type(x) is bool for x in values)
        return values[-1] if is_known else UNKNOWN

    def _on_IfExp(self, node: ast.IfExp) -> Any:
        return [*map(self.value, (node.test, node.orelse, node.body))][-1]

    def _on_ListComp(self, node: Any) -> Any:
        count = 1
        for part in node.generators:
            items = items_in(self.value(part.iter))
            count *= tuning.SHORT_UNROLL if items.count is None else items.count
            self.bind(part.target, items.item)
        whole = self.whole
        for test in (x for part in node.generators for x in part.ifs):
            self.value(test)
        item = self.value(node.elt)
        self.whole += (self.whole - whole + costs.NUMBER) * (count - 1)
        if not (shapes.is_plain(item) or items.is_unrolled or count <= tuning.SHORT_UNROLL):
            raise Blocked("makes a long list of objects")
        return [item] * min(count, tuning.MOST_ITEMS)

    _on_GeneratorExp = _on_ListComp

    def _on_Set(self, node: ast.Set) -> Any:
        self._on_Tuple(node)
        return set()

    def _on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value, op = self.value(node.operand), type(node.op)
        if type(value) is Shaped:
            self.pass_over(value.size)
            return value
        if op is ast.Not:
            return not value if type(value) is bool else UNKNOWN
        return -value if op is ast.USub and type(value) in (int, float) else UNKNOWN

    def _on_BinOp(self, node: ast.BinOp) -> Any:
        return self.operated(type(node.op), self.value(node.left), self.value(node.right))

    def _on_Compare(self, node: ast.Compare) -> Any:
        values, op = [*map(self.value, (node.left, *node.comparators))], type(node.ops[0])
        if op in (ast.In, ast.NotIn) and type(values[1]) not in (dict, set):
            items_in(values[1])
        if op in _FOLDED and type(result := broadcast(values)) is Shaped:
            self.pass_over(result.size)
            return Shaped(result.shape, True)
        self.spend(costs.NUMBER)
        is_known = len(values) == 2 and all(type(x) in NUMBERS for x in values)
        return _folded(op, *values) if is_known else UNKNOWN

    def _on_Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.value(node.value), node.attr
        if type(owner) is not Shaped:
            return UNKNOWN if type(owner) in NUMBERS else seen(peeking.attribute(owner, name))
        known = {"shape": owner.shape, "size": owner.size, "ndim": len(owner.shape)}
        views = {"T": Shaped(owner.shape[::-1]), "real": owner, "imag": owner, "dtype": UNKNOWN}
        return (known | views).get(name, peeking.Method(owner, name))

    def _of_array(self, owner: Shaped, key: Any) -> Any:
        result, is_copy = shapes.indexed(owner, key)
        if is_copy:
            self.pass_over(result.size, costs.FUNCTION, 2 * costs.OPERATION)
        elif type(result) is not Shaped:
            self.spend(costs.ELEMENT)
        else:
            is_column = type(key) is tuple and type(key[-1]) in NUMBERS
            self.spend(costs.VIEW + is_column * result.size * costs.STRIDED)
        return result

    def _on_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice)
        kind: Any = type(owner)
        if kind is Shaped:
            return self._of_array(owner, key)
        if owner is UNKNOWN:
            return UNKNOWN
        if kind is deque:
            return UNKNOWN
        if kind not in (list, dict, str) and not issubclass(kind, tuple):
            self._special(owner, "getitem", f"indexes a `{kind.__name__}`")
            return UNKNOWN
        self.spend(costs.NUMBER * (kind is not dict))
        if type(key) is slice or kind is str:
            return owner if type(key) is slice else owner[:1]
        item = peeking.item(owner, key)
        is_constant = not any(type(x) is ast.Name for x in ast.walk(node.slice))
        is_short = kind not in (list, dict, tuple) or len(owner) <= tuning.SHORT_UNROLL
        if not (is_constant or is_short or shapes.is_plain(item)):
            raise Blocked(f"picks from a `{kind.__name__}` of objects, by a value that changes")
        return seen(item)
