"""Estimating what compiling some statements would save, from the values that their variables have.

Nothing is run, and no code of the program's is called. The result depends on types and shapes
alone, so a program's pieces are taken over at the same points in every run.
"""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Mapping
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ndfuse._basics import pure_names, tuning
from ndfuse._run import costs, shapes
from ndfuse._run.options import options
from ndfuse._run.originals import running_code
from ndfuse._run.shapes import NUMBERS, UNKNOWN, Blocked, Shaped, as_operand, broadcast, seen
from ndfuse._run.units import FILES, UNITS

_FOLDED: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}  # fmt: skip
_SPECIAL_NAMES: dict[type, str] = {ast.Mult: "mul", ast.Div: "truediv", ast.MatMult: "matmul"}
_HIGHEST_POWER = 64
_GENERATOR = 0x20
_MISSING = object()


class _Method:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


class _Items:
    """What a loop goes through: how many items, if that is known, and one of them."""

    def __init__(self, count: int | None, item: Any, is_unrolled: bool = False) -> None:
        self.count, self.item, self.is_unrolled = count, item, is_unrolled


def _attribute(owner: Any, name: str) -> Any:
    """Read an attribute as Python would, unless that runs code."""
    kind = type(owner)
    if kind is ModuleType:
        return vars(owner).get(name, UNKNOWN)
    bases = (owner if issubclass(kind, type) else kind).__mro__
    found: Any = next((vars(x)[name] for x in bases if name in vars(x)), _MISSING)
    try:
        if type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter":
            return found.__get__(owner)
        own = object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        own = {}
    if type(own) is dict and name in own:
        return own[name]
    if type(found) in (staticmethod, classmethod):
        return found.__func__
    if type(found) is FunctionType or not hasattr(type(found), "__get__"):
        return UNKNOWN if found is _MISSING else found
    return UNKNOWN if type(found) is property else _Method(owner, name)


def _name(function: Any) -> tuple[str, str]:
    """Return the package that a library's function belongs to, and its name."""
    kind = type(function)
    if kind is _Method:
        is_array = type(function.owner) in (Shaped, *NUMBERS)
        module = "numpy" if is_array else type(function.owner).__module__
        return module.replace("builtins", "method"), function.name
    owner = function.__self__ if kind in (MethodType, BuiltinFunctionType) else None
    if owner is not None and type(owner) is not ModuleType:
        return _name(_Method(owner, getattr(function, "__name__", "")))
    if kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type):
        return str(function.__module__), function.__name__
    return kind.__module__, getattr(function, "__name__", "") if kind.__module__.startswith(
        "numpy"
    ) else kind.__name__


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and running_code(function).co_filename in FILES


class Estimate:
    """What one execution of some statements would save, in nanoseconds.

    Attributes:
        whole: If they are all in one region. It leaves out the loops and calls inside.
        nested: What those would save besides. It is less sure, since their own pieces count it.
        apart: If only the statements between the blocked ones are compiled.
        first_run: The part of that, with `nested`, from before the first blocked statement.
        obstacle: The line and the reason, if a statement that always runs would not compile.
        operations: About how much there is to compile.
        entry: What entering their region would cost.
    """

    def __init__(self, variables: Mapping[str, Any], namespace: dict[str, Any]) -> None:
        self._scopes = {}, variables, namespace, vars(builtins)  # type: ignore[var-annotated]
        self._is_function = False
        self.whole = self.nested = self.apart = 0.0
        self.first_run: float | None = None
        self.obstacle: tuple[int, str] | None = None
        self.operations = 0
        self.entry = costs.ENTRY
        self._names: set[str] = set()

    def of(
        self,
        statements: list[ast.stmt],
        loop: Any = None,
        item: Any = UNKNOWN,
        *,
        is_one_run: bool = False,
    ) -> Estimate:
        """Estimate some statements, which may be the body of a `loop` that is at an `item`.

        If it `is_one_run`, stop at the first that is blocked.
        """
        if type(loop) is ast.For:
            self._bind_all(loop.target, item)
        self._is_function = type(statements[-1]) is ast.Return
        start, entered = 0.0, 0
        for statement in [*([loop.test] if type(loop) is ast.While else ()), *statements, None]:
            whole, nested, entry = self.whole, self.nested, self.entry
            if statement is None or (obstacle := self._obstacle(statement)):
                self.apart += max(saving := whole - start - (entry - entered), 0)
                self.first_run = saving + nested if self.first_run is None else self.first_run
                self.whole, self.nested, start = whole, nested, whole
                entered = self.entry - costs.ENTRY
                self.obstacle = self.obstacle or (obstacle if statement else None)
                if is_one_run:
                    break
        del self._scopes
        return self

    # Statements.

    def _obstacle(self, node: Any) -> tuple[int, str] | None:
        try:
            if isinstance(node, ast.expr):
                self._value(node)
                return None
            if (method := getattr(self, f"_run_{type(node).__name__}", None)) is None:
                raise Blocked(f"is a `{type(node).__name__.lower().removesuffix('def')}` statement")
            return method(node)  # type: ignore[no-any-return]
        except Blocked as blocked:
            if options.obstacles is not None:
                options.obstacles[self._scopes[2].get("__file__", ""), node.lineno] = str(blocked)
            return node.lineno, str(blocked)

    def _block(self, block: list[Any]) -> tuple[int, str] | None:
        return next(filter(None, map(self._obstacle, block)), None)

    def _run_Pass(self, node: ast.stmt) -> None:
        pass

    _run_Break = _run_Continue = _run_Global = _run_Nonlocal = _run_Delete = _run_Pass

    def _run_FunctionDef(self, node: ast.FunctionDef) -> None:
        self._scopes[0][node.name] = UNKNOWN

    def _run_Expr(self, node: Any) -> None:
        if value := getattr(node, "test", None) or node.value:
            self._value(value)

    _run_Return = _run_Assert = _run_Expr

    def _run_Assign(self, node: Any) -> None:
        value = self._value(node.value) if node.value else UNKNOWN
        for target in getattr(node, "targets", None) or [node.target]:
            self._bind(target, value)

    _run_AnnAssign = _run_Assign

    def _run_AugAssign(self, node: ast.AugAssign) -> None:
        self._bind(
            node.target, self._operated(node.op, *map(self._value, (node.target, node.value)))
        )

    def _run_If(self, node: ast.If) -> tuple[int, str] | None:
        """Each side is taken to run half of the time. One that is blocked is left to Python."""
        self._value(node.test)
        obstacles = []
        for side in (node.body, node.orelse):
            whole, nested = self.whole, self.nested
            obstacles.append(self._block(side))
            share = 0 if obstacles[-1] else 0.5
            self.whole = whole + (self.whole - whole) * share
            self.nested = nested + (self.nested - nested) * share
        return obstacles[0] if all(obstacles) else None

    def _run_With(self, node: ast.With) -> tuple[int, str] | None:
        if "errstate" not in ast.dump(node.items[0].context_expr):
            raise Blocked("enters a context manager")
        return self._block(node.body)

    def _run_For(self, node: Any) -> tuple[int, str] | None:
        whole, nested, count = self.whole, self.nested, None
        if type(node) is ast.For:
            items = self._items(self._value(node.iter))
            self._bind_all(node.target, items.item)
            count = items.count
        obstacle = self._block([node.test] if type(node) is ast.While else []) or self._block(
            node.body
        )
        each = self.whole - whole + self.nested - nested + costs.NUMBER
        self.whole, self.nested = (
            whole,
            nested + each * (tuning.UNKNOWN_TRIPS if count is None else count),
        )
        return obstacle

    _run_While = _run_For

    def _items(self, value: Any) -> _Items:
        kind = type(value)
        if kind is _Items:
            return value  # type: ignore[no-any-return]
        if kind is range:
            return _Items(count := len(value[: 1 << 62]), value[count // 2] if count else UNKNOWN)
        if kind is Shaped and value.shape:
            return _Items(value.shape[0], shapes.indexed(value, 0)[0])
        if kind in (list, tuple, dict) and len(value) <= tuning.LONGEST_LIST:
            return _Items(len(value), seen(next(iter(value), UNKNOWN)), True)
        if kind in (list, tuple, str) and shapes.is_plain(value):
            return _Items(len(value), seen(value[0]) if value else UNKNOWN)
        if value is UNKNOWN:
            return _Items(None, UNKNOWN)
        raise Blocked(f"goes through a {'long ' * (kind in (list, tuple, dict))}`{kind.__name__}`")

    def _bind_all(self, target: Any, value: Any) -> None:
        with suppress(Blocked):
            self._bind(target, value)

    def _bind(self, target: Any, value: Any) -> None:
        kind = type(target)
        if kind is ast.Name:
            # What the variable held in the last iteration is a better guess than none.
            self.entry += costs.RESULT * (type(value) is Shaped and not self._is_function)
            if value is not UNKNOWN:
                self._scopes[0][target.id] = value
        elif kind is ast.Tuple or kind is ast.List:
            is_matched = type(value) in (tuple, list) and len(value) == len(target.elts)
            row = shapes.indexed(value, 0)[0] if type(value) is Shaped else UNKNOWN
            for number, part in enumerate(target.elts):
                self._bind(part, seen(value[number]) if is_matched else row)
        elif kind is ast.Attribute:
            self._value(target.value)
            self._spend(costs.NUMBER)
        elif kind is ast.Subscript and type(place := self._value(target)) is Shaped:
            self._pass_over(place.size)

    # Expressions.

    def _spend(self, cost: float) -> None:
        self.whole += cost
        self.operations += 1

    def _pass_over(self, size: int, each: float = 0, fixed: int = costs.OPERATION) -> None:
        least = costs.ARITHMETIC if size < costs.CACHED_ELEMENTS else costs.UNCACHED
        self._spend(fixed + size * max(each, least))

    def _value(self, node: Any) -> Any:
        if (method := getattr(self, f"_on_{type(node).__name__}", None)) is None:
            raise Blocked(f"uses `{type(node).__name__}` syntax")
        return method(node)

    def _on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _on_Name(self, node: ast.Name) -> Any:
        self.entry += costs.INPUT * (node.id not in self._names)
        self._names.add(node.id)
        for scope in self._scopes:
            if node.id in scope:
                return seen(scope[node.id])
        return UNKNOWN

    def _on_Lambda(self, node: ast.expr) -> Any:
        return UNKNOWN

    def _on_Starred(self, node: Any) -> Any:
        self._value(node.value)
        return UNKNOWN

    _on_NamedExpr = _on_Starred

    def _on_Tuple(self, node: Any) -> Any:
        return (tuple if type(node) is ast.Tuple else list)(map(self._value, node.elts))

    _on_List = _on_Tuple

    def _on_Dict(self, node: ast.Dict) -> Any:
        for value in node.values:
            self._value(value)
        return UNKNOWN

    def _on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(x and self._value(x) for x in (node.lower, node.upper, node.step)))

    def _on_BoolOp(self, node: ast.BoolOp) -> Any:
        return [*map(self._value, node.values)][-1]

    def _on_IfExp(self, node: ast.IfExp) -> Any:
        return [*map(self._value, (node.test, node.orelse, node.body))][-1]

    def _on_ListComp(self, node: Any) -> Any:
        count, is_unrolled = 1, True
        for part in node.generators:
            items = self._items(self._value(part.iter))
            count *= tuning.SHORT_UNROLL if items.count is None else items.count
            is_unrolled &= items.is_unrolled or count <= tuning.SHORT_UNROLL
            self._bind(part.target, items.item)
        whole = self.whole
        for test in (x for part in node.generators for x in part.ifs):
            self._value(test)
        if not (shapes.is_plain(item := self._value(node.elt)) or is_unrolled):
            raise Blocked("makes a long list of arrays or objects")
        self.whole += (self.whole - whole) * (count - 1)
        return [item] * min(count, tuning.MOST_ITEMS)

    _on_GeneratorExp = _on_ListComp

    def _on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self._value(node.operand)
        if type(node.op) is ast.USub and type(value) in (int, float):
            return -value
        if type(value) is Shaped:
            self._pass_over(value.size)
        return value if type(value) is Shaped else UNKNOWN

    def _on_BinOp(self, node: ast.BinOp) -> Any:
        return self._operated(node.op, self._value(node.left), self._value(node.right))

    def _on_Compare(self, node: ast.Compare) -> Any:
        values = [*map(self._value, (node.left, *node.comparators))]
        if type(node.ops[0]) in (ast.In, ast.NotIn) and type(values[1]) is not dict:
            self._items(values[1])
        if type(result := broadcast(values)) is not Shaped or type(node.ops[0]) in (
            ast.Is,
            ast.IsNot,
        ):
            self._spend(costs.NUMBER)
            return UNKNOWN
        self._pass_over(result.size)
        return Shaped(result.shape, True)

    def _operated(self, op: ast.operator, a: Any, b: Any) -> Any:
        kind = type(op)
        if type(a) in NUMBERS and type(b) in NUMBERS:
            self._spend(costs.NUMBER)
            if any(type(x) is int and x.bit_length() > 63 for x in (a, b)):
                raise Blocked("uses an integer of over 64 bits")
            try:
                is_known = kind in _FOLDED and (kind is not ast.Pow or abs(b) <= _HIGHEST_POWER)
                return _FOLDED[kind](a, b) if is_known else UNKNOWN
            except (ArithmeticError, TypeError):
                return UNKNOWN
        if type(a) is tuple and type(b) is tuple:
            return a + b
        if kind is ast.Mult and type(a) is list and type(b) in NUMBERS:
            return a
        if Shaped not in (type(a), type(b)) and list in (type(a), type(b)):
            raise Blocked("computes with a `list`")
        if objects := [x for x in (a, b) if type(x) not in (Shaped, list, tuple, *NUMBERS)]:
            name = _SPECIAL_NAMES.get(kind, kind.__name__.lower())
            reason = f"computes with a `{type(objects[0]).__name__}`"
            return self._special(objects[0], name if objects[0] is a else f"r{name}", reason)
        a, b = as_operand(a), as_operand(b)
        if kind is ast.MatMult:
            return self._product(a, b)
        result = broadcast((a, b))
        is_costly = kind in (ast.Mod, ast.FloorDiv) or (kind is ast.Pow and b != 2)
        self._pass_over(result.size, costs.FUNCTION * is_costly)
        result.is_mask = kind in (ast.BitAnd, ast.BitOr) and getattr(a, "is_mask", False)
        return result

    def _product(self, a: Any, b: Any) -> Any:
        """BLAS is as quick as a region, so only the call is saved."""
        self._pass_over(0)
        return shapes.product(a, b)

    def _on_Attribute(self, node: ast.Attribute) -> Any:
        owner, name = self._value(node.value), node.attr
        if type(owner) is Shaped:
            known = {"shape": owner.shape, "size": owner.size, "ndim": len(owner.shape)}
            views = {"T": Shaped(owner.shape[::-1]), "real": owner, "imag": owner, "dtype": UNKNOWN}
            return (known | views).get(name, _Method(owner, name))
        return UNKNOWN if type(owner) in NUMBERS else seen(_attribute(owner, name))

    def _on_Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self._value(node.value), self._value(node.slice)
        kind: Any = type(owner)
        if kind is Shaped:
            result, is_copy = shapes.indexed(owner, key)
            if is_copy:
                self._pass_over(result.size, costs.FUNCTION, 2 * costs.OPERATION)
            else:
                self._spend(costs.ELEMENT if result is UNKNOWN else costs.VIEW)
            return result
        if owner is UNKNOWN:
            return UNKNOWN
        if kind not in (list, dict, str) and not issubclass(kind, tuple):
            return self._special(owner, "getitem", f"indexes a `{kind.__name__}`")
        self._spend(costs.NUMBER * (kind is not dict))
        if kind is str or type(key) is slice:
            return owner if kind is not str or type(key) is slice else "a"
        if kind is dict:
            is_known = type(key) in (int, str) and key in owner
            item = owner[key] if is_known else next(iter(owner.values()), UNKNOWN)
        else:
            base: Any = list if kind is list else tuple
            count = base.__len__(owner)
            item = (
                base.__getitem__(owner, key % count if type(key) is int else 0)
                if count
                else UNKNOWN
            )
        is_constant = not any(type(x) is ast.Name for x in ast.walk(node.slice))
        if not (is_constant or shapes.is_plain(item) or len(owner) <= tuning.SHORT_UNROLL):
            raise Blocked(f"picks from a `{kind.__name__}` of objects, by a value that changes")
        return seen(item)

    def _special(self, owner: Any, name: str, otherwise: str) -> Any:
        """Apply an operator to an object of the user's class."""
        method = _attribute(type(owner), f"__{name}__")
        if not _is_users(method):
            raise Blocked(otherwise)
        self._call_users(method)
        return owner if name != "getitem" else UNKNOWN

    def _on_Call(self, node: ast.Call) -> Any:
        function, args = self._value(node.func), [*map(self._value, node.args)]
        keywords = {x.arg: self._value(x.value) for x in node.keywords}
        if type(function) is type and _is_users(plain := _attribute(function, "__init__")):
            self._call_users(plain)
            return UNKNOWN
        if function is UNKNOWN or _is_users(
            plain := function.__func__ if type(function) is MethodType else function
        ):
            if function is not UNKNOWN:
                self._call_users(plain)
            return (
                max(args, key=lambda x: x.size if type(x) is Shaped else -1)
                if Shaped in map(type, args)
                else UNKNOWN
            )
        module, name = _name(function)
        if type(function) is _Method and type(function.owner) is Shaped:
            args.insert(0, function.owner)
        if module in ("math", "cmath"):
            self._spend(2 * costs.NUMBER)
            return UNKNOWN
        if module == "builtins" and name in costs.BUILT_INS:
            return self._built_in(name, args)
        if module == "method":
            return self._containers(
                function.owner if type(function) is _Method else UNKNOWN, name, args
            )
        if module.startswith("numpy.random") and name in costs.DRAWS:
            return self._draw(name, args, keywords)
        if module == "random" and name in costs.PYTHON_DRAWS:
            self._spend(costs.NUMBER if name == "random" else costs.DRAW // 2)
            return UNKNOWN
        if module.startswith("numpy.random") and name in pure_names.DRAWS:
            self.whole -= costs.DELEGATION
            return UNKNOWN
        if module.startswith("numpy") and not module.startswith("numpy.random"):
            return self._numpys(function, name, args, keywords)
        raise Blocked(f"calls `{name}`")

    def _containers(self, owner: Any, name: str, args: list[Any]) -> Any:
        if type(owner) is dict and name in ("items", "keys", "values"):
            return _Items(None if name == "keys" else self._items(owner).count, UNKNOWN, True)
        if type(owner) not in (list, dict) or name not in ("append", "pop", "get", "copy"):
            raise Blocked(f"calls `{name}`")
        if name == "append" and not all(map(shapes.is_plain, args)):
            raise Blocked("puts an array or an object in a list that changes")
        self._spend(costs.NUMBER / 2)
        return owner if name == "copy" else UNKNOWN

    def _draw(self, name: str, args: list[Any], keywords: dict[Any, Any]) -> Any:
        place, cost = costs.DRAWS[name]
        rest = args[place:] if name in ("rand", "randn") else args[place : place + 1]
        size = keywords.get("size", rest[0] if len(rest) == 1 else rest or None)
        result = (
            UNKNOWN if size is None else size if type(size) is Shaped else shapes.of_shape(size)
        )
        self._pass_over(getattr(result, "size", 0), costs.DRAWN, cost)
        return result

    def _call_users(self, function: FunctionType) -> None:
        code = running_code(function)
        if code.co_flags & _GENERATOR:
            raise Blocked(f"calls `{code.co_name}`, which is a generator")
        self._spend(costs.CALL)
        if (unit := UNITS.get(id(code))) and (entry := unit.entry):
            if entry.obstacle:
                raise Blocked(f"calls `{code.co_name}`, which does not compile as a whole")
            if entry.is_on:
                self.nested += entry.rate
            else:
                self.whole += entry.rate
            self.operations += min(entry.operations, tuning.MOST_ESTIMATED_OPERATIONS)

    def _built_in(self, name: str, args: list[Any]) -> Any:
        first = args[0] if args else UNKNOWN
        self._spend(2 * costs.NUMBER)
        if name == "range":
            is_known = 0 < len(args) <= 3 and all(type(x) is int for x in args) and args[2:] != [0]
            return range(*args) if is_known else _Items(None, UNKNOWN)
        if name in ("enumerate", "zip", "reversed"):
            parts = [*map(self._items, args if name == "zip" else [first])] or [_Items(0, UNKNOWN)]
            items = (UNKNOWN,) * (name == "enumerate") + tuple(x.item for x in parts)
            return _Items(
                parts[0].count, items[0] if name == "reversed" else items, parts[0].is_unrolled
            )
        if name == "len":
            sized = type(first) in (list, tuple, dict, range)
            return (
                len(first)
                if sized
                else (*getattr(first, "shape", ()), UNKNOWN)[0]
                if type(first) is Shaped
                else UNKNOWN
            )
        if name in ("int", "round") and type(first) in (int, float) and abs(first) < 1 << 62:
            return int(first)
        if name == "abs" and type(first) not in NUMBERS:
            return self._operated(ast.Mult(), first, 1)
        if name in ("min", "max", "sum", "any", "all", "tuple", "list") and len(args) == 1:
            count = self._items(first).count or 0
            self.whole += count * costs.ELEMENT
        return UNKNOWN

    def _numpys(self, function: Any, name: str, args: list[Any], keywords: dict[Any, Any]) -> Any:
        first, is_ufunc = args[0] if args else UNKNOWN, type(function).__name__ == "ufunc"
        if issubclass(type(function), type) and name != "ndarray":
            if name in ("matrix", "vectorize", "poly1d", "nditer"):
                raise Blocked(f"calls `{name}`")
            return UNKNOWN
        if name in costs.PRODUCTS and len(args) == 2:
            return self._product(*map(as_operand, args))
        if is_ufunc or name in costs.ELEMENTWISE:
            operands = args if is_ufunc or name in ("where", "clip") else [first]
            if (
                type(first) is list
                and len(first) > tuning.LONGEST_LIST
                and type(seen(first[0])) not in NUMBERS
            ):
                raise Blocked("makes an array of a long list that holds more than numbers")
            result = broadcast([as_operand(x) for x in operands if x is not None])
            if result is UNKNOWN:
                self._spend(costs.OPERATION // 2)
            else:
                is_costly = is_ufunc and name not in costs.ARITHMETIC_UFUNCS
                self._pass_over(0 if name == "asarray" else result.size, costs.FUNCTION * is_costly)
                result.is_mask = name.startswith(("logical", "is"))
            return result
        if name in costs.REDUCTIONS:
            self._pass_over(getattr(first := as_operand(first), "size", 0), 0, costs.REDUCTION)
            axis = keywords.get("axis", args[1] if len(args) > 1 and name != "norm" else None)
            return (
                shapes.reduced(first, axis, keywords.get("keepdims"))
                if type(first) is Shaped
                else UNKNOWN
            )
        if name in costs.CREATION:
            self._pass_over(0)
            return shapes.of_shape(keywords.get("shape", first))
        if name not in costs.OTHERS:
            if name not in pure_names.ALL:
                raise Blocked(f"calls `{name}`")
            self.whole -= costs.DELEGATION
            return next((x for x in args if type(x) is Shaped), UNKNOWN)
        self._pass_over(0)
        return shapes.rearranged(name, args)
