"""Evaluating expressions. What concerns data is left to the two kinds of region."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

from ndfuse._basics import tuning
from ndfuse._jit.evaluation import calls, objects
from ndfuse._jit.evaluation.functions import BINARY, IN_PLACE, OPERATORS
from ndfuse._jit.evaluation.objects import DICTS, is_container, items_of, opened
from ndfuse._jit.evaluation.state import Job, State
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
    class_of,
    is_class,
    is_constant,
    name_of,
)

_SPECIAL_NAMES = {OPERATORS[kind]: name for kind, name in BINARY.items()}
_OUT_OF_PLACE = {IN_PLACE[kind]: OPERATORS[kind] for kind in BINARY}
_CONVERSIONS: dict[int, Any] = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}


def _is_whole(call: ast.Call, statement: ast.stmt) -> bool:
    """Whether a call is all that its statement computes."""
    if isinstance(statement, ast.Assign):
        stores = any(isinstance(x, ast.Subscript | ast.Attribute) for x in statement.targets)
        return statement.value is call and not stores
    return isinstance(statement, ast.Expr | ast.Return) and statement.value is call


def _has_truth_test(kind: type) -> bool:
    return hasattr(kind, "__bool__") or hasattr(kind, "__len__")


def _lacks_equality(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__ and kind.__ne__ is object.__ne__


class Evaluator(State):
    """A *condition* is a `bool`, or whatever stands for one that is known only at run time."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._work = 0

    # What the two kinds of region do differently.

    def operate_on_data(self, op: Any, *args: Any) -> Any:
        raise NotImplementedError

    def call_on_data(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError

    def attribute_of_data(self, owner: Any, name: str) -> Any:
        raise NotImplementedError

    def items_of_data(self, value: Any) -> list[Any]:
        raise NotImplementedError

    def truth_of_data(self, value: Any) -> Any:
        raise NotImplementedError

    def type_of_data(self, value: Any) -> type:
        raise NotImplementedError

    def run_call(self, frame: Frame) -> Any:
        raise NotImplementedError

    def count_iterations(self, count: int) -> None:
        """Refuse to unroll a loop over a range if it is too long."""
        raise NotImplementedError

    def set_attribute_of_data(self, owner: Any, name: str, value: Any) -> None:
        raise Refusal(f"sets `{name}` on {name_of(owner)}")

    def constant(self, value: Any) -> Any:
        """Return a value that has to be known now, such as a key or an axis."""
        if not is_constant(value):
            raise Refusal(f"needs a constant, and has {name_of(value)}")
        return value

    def choose(self, condition: Any, chosen: Callable[[], Any], other: Callable[[], Any]) -> Any:
        return chosen() if condition else other()

    def as_bool(self, condition: Any) -> Any:
        return condition

    def made(self, container: Any) -> Any:
        """Note a new list or dict."""
        return container

    def change(self, container: Any) -> None:
        """Called when a list or dict that the region made is about to change."""
        self.changes += 1

    def require(self, condition: Any, otherwise: str) -> None:
        if not condition:
            raise Refusal(otherwise)

    def accumulate(self, combine: Callable[[Any, Any], Any], start: Any, items: Any) -> Any:
        return reduce(combine, items_of(self, items), start)

    def handled(
        self, handler: Any, function: Any, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Call what stands in for a function. It takes only the arguments that it understands."""
        try:
            return handler(self, *args, **keywords)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise Refusal(
                f"calls {name_of(function)} with arguments that are not compiled"
            ) from None

    # Operations on any value.

    def count_work(self) -> None:
        self._work += 1
        if self._work > tuning.MOST_EVALUATED:
            raise Refusal("unrolls to too many statements")

    def each(self, compute: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return a result for each item, and keep them on the stack meanwhile."""
        self.frame.stack.append(results := list[Any]())
        for item in items:
            results.append(compute(item))
        return results

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        return calls.call(self, function, args, keywords, False)

    def type_of(self, value: Any) -> type:
        if kind := class_of(value):
            return kind
        if isinstance(value, Closure | Partial | Method | Iteration):
            raise Refusal("asks for the type of a function or an iterator")
        if is_container(value) or is_constant(value):
            return type(value)
        return self.type_of_data(value)

    def truth(self, value: Any) -> Any:
        if isinstance(value, Outside) and is_container(value):
            return objects.length(self, value) > 0
        if kind := class_of(value):
            has_test = _has_truth_test(kind)
            test = self.guards.constant(partial(_has_truth_test, kind))
            self.guards.require(f"{test}() is {has_test}")
            if has_test:
                raise Refusal(f"tests the truth of {name_of(value)}")
            return True
        if is_constant(value) or is_container(value) or isinstance(value, Closure | Partial):
            return bool(value)
        return True if callable(value) else self.truth_of_data(value)

    def operate(self, op: Any, *args: Any) -> Any:
        if all(map(is_constant, args)):
            return self.folded(op, *args)
        if op is operator.or_ and all(x is None or is_class(x) for x in args):
            return self.folded(op, *(x.value if isinstance(x, Outside) else x for x in args))
        if any(class_of(x) and not is_container(x) for x in args):
            return self._by_special_method(op, *args)
        if all(is_container(x) or type(x) is int for x in args):
            return self._on_containers(op, *args)
        return self.operate_on_data(op, *args)

    def _is_match(self, a: Any, b: Any) -> Any:
        """Compare as a container does. It tries identities first, which matters only for NaN."""
        self.require(self.truth(self.operate(operator.eq, a, a)), "looks for NaN")
        return self.operate(operator.eq, a, b)

    def _on_containers(self, op: Any, *args: Any) -> Any:
        values = [opened(self, x) for x in args]
        if op in (operator.eq, operator.ne) and {*map(type, values)} in ({tuple}, {list}):
            pairs = zip(*values, strict=False)
            tests = Iteration("items", tuple(self._is_match(*pair) for pair in pairs))
            is_equal = len(values[0]) == len(values[1]) and self.call(all, [tests], {})
            return is_equal if op is operator.eq else self._negated(is_equal)
        if op in (operator.iadd, operator.imul) and type(values[0]) is list:
            if isinstance(args[0], Outside):
                raise Refusal("extends a list")
            self.change(args[0])
        elif op not in (operator.add, operator.iadd, operator.mul, operator.imul):
            raise Refusal(f"applies {name_of(op)} to a container")
        if any(type(x) is int and x > tuning.MOST_ITEMS for x in values):
            raise Refusal("makes a long list")
        result = self.folded(op, *values)
        return result if result is args[0] else self.made(result)

    def _by_special_method(self, op: Any, *args: Any) -> Any:
        first, kinds = args[0], [*map(class_of, args)]
        if op in (operator.eq, operator.ne) and all(self._is_equal_by_identity(x) for x in args):
            is_equal = all(kinds) and self.is_same(*args)
            return is_equal if op is operator.eq else self._negated(is_equal)
        if op in _OUT_OF_PLACE and not hasattr(kinds[0], f"__{op.__name__}__"):
            if kinds[0]:
                lacks = self.guards.constant(partial(hasattr, kinds[0], f"__{op.__name__}__"))
                self.guards.require(f"not {lacks}()")
            op = _OUT_OF_PLACE[op]
        name, method = _SPECIAL_NAMES.get(op, op.__name__), UNBOUND
        # An operand of a subclass is asked first.
        if kinds[0] and not any(x and x is not kinds[0] and issubclass(x, kinds[0]) for x in kinds):
            method = objects.class_attribute(self, first, f"__{name}__")
        elif not kinds[0] and self.type_of_any(first) in (int, float) and op in _SPECIAL_NAMES:
            method = objects.class_attribute(self, args[1], f"__r{name}__")
        if isinstance(method, Outside):
            result = self.call(method, list(args if kinds[0] else args[::-1]), {})
            if not self.may_be_unimplemented(result):
                return result
        shown = next(x for x in args if class_of(x))
        raise Refusal(f"applies {name_of(_OUT_OF_PLACE.get(op, op))} to {name_of(shown)}")

    def may_be_unimplemented(self, result: Any) -> bool:
        options = getattr(result, "options", [result])
        return any(type(x) is Outside and x.value is NotImplemented for x in options)

    def _is_equal_by_identity(self, value: Any) -> bool:
        """Whether it is equal to itself alone, as a member of an `Enum` is."""
        if (kind := class_of(value)) is None:
            return value is None or type(value) is str
        test = self.guards.constant(partial(_lacks_equality, kind))
        self.guards.require(f"{test}() is {_lacks_equality(kind)}")
        return _lacks_equality(kind)

    def get_attribute(self, owner: Any, name: str, default: Any = UNBOUND) -> Any:
        value = objects.get_attribute(self, owner, name)
        if value is UNBOUND and default is UNBOUND:
            raise Refusal(f"reads `{name}`, which {name_of(owner)} lacks")
        return default if value is UNBOUND else value

    def get_item(self, owner: Any, key: Any) -> Any:
        if is_container(owner) or type(owner) in (str, bytes, range):
            item = objects.get_item(self, owner, key)
            return self.made(item) if type(key) is slice else item
        return self.operate(operator.getitem, owner, key)

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        if is_container(owner):
            objects.set_item(self, owner, key, value)
        else:
            self.operate(operator.setitem, owner, key, value)

    def is_same(self, a: Any, b: Any) -> Any:
        """Return `a is b`."""
        if a is b and not is_constant(a):
            return True
        if any(x is None or type(x) is bool or x is ... for x in (a, b)):
            if type(a) is not type(b) and self.type_of_any(a) is self.type_of_any(b):
                return self.operate(operator.eq, a, b)
            return a is b
        if Instance in (type(a), type(b)):
            return False
        if isinstance(a, Outside) and isinstance(b, Outside) and not isinstance(a.value, tuple):
            self.compares(type(a.value))
            return False
        if all(callable(x) or isinstance(x, Outside) for x in (a, b)):
            return False
        raise Refusal("compares the identities of values")

    def type_of_any(self, value: Any) -> type:
        is_function = callable(value) or isinstance(value, Closure | Partial | Method)
        return type(value) if is_function else self.type_of(value)

    def _contains(self, item: Any, container: Any) -> Any:
        if isinstance(container, Outside) and type(container.value) in DICTS:
            missing = object()
            return objects.get_item(self, container, item, missing) is not missing
        if type(container) in (*DICTS, str, range, frozenset):
            return self.folded(operator.contains, container, self.constant(item))
        # Python compares identities first, which matters only for NaN.
        self.require(self.truth(self.operate(operator.eq, item, item)), "looks for NaN")
        tests = (self.operate(operator.eq, x, item) for x in items_of(self, container))
        return self.call(any, [Iteration("items", tuple(tests))], {})

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if type(op) in OPERATORS:
            return self.operate(OPERATORS[type(op)], left, right)
        test = self.is_same if type(op) in (ast.Is, ast.IsNot) else self._contains
        found = test(left, right)
        return self._negated(found) if type(op) in (ast.IsNot, ast.NotIn) else found

    def _negated(self, condition: Any) -> Any:
        return self.operate(operator.xor, condition, True)

    # Expressions.

    def evaluate(self, node: Any) -> Any:
        """Return an expression's value. It stays on the stack until its parent is evaluated."""
        stack = self.frame.stack
        height = len(stack)
        method = getattr(self, f"_on_{type(node).__name__}", None)
        if method is None:
            raise Refusal(f"uses `{type(node).__name__}` syntax")
        value = method(node)
        stack[height:] = [value]
        return value

    def _all(self, nodes: Iterable[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                self.frame.stack.append(items := items_of(self, self.evaluate(node.value)))
                values += items
            else:
                values.append(self.evaluate(node))
        return values

    def kept(self, value: Any) -> Any:
        """Return a value that is about to be stored in a variable or a container."""
        if isinstance(value, Iteration):
            raise Refusal("keeps an iterator")
        return value

    def _on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _on_Name(self, node: ast.Name) -> Any:
        return self.lookup(node.id)

    def _on_Attribute(self, node: ast.Attribute) -> Any:
        return self.get_attribute(self.evaluate(node.value), node.attr)

    def _on_Subscript(self, node: ast.Subscript) -> Any:
        return self.get_item(self.evaluate(node.value), self.evaluate(node.slice))

    def _on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(x and self.evaluate(x) for x in (node.lower, node.upper, node.step)))

    def _on_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(map(self.kept, self._all(node.elts)))

    def _on_List(self, node: ast.List) -> Any:
        return self.made(list(map(self.kept, self._all(node.elts))))

    def _on_Dict(self, node: ast.Dict) -> Any:
        found: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                found |= self._as_dict(self.evaluate(value))
            else:
                name = self.constant(self.evaluate(key))
                found[name] = self.kept(self.evaluate(value))
        return self.made(found)

    def _as_dict(self, value: Any) -> dict[Any, Any]:
        if type(value := opened(self, value)) not in DICTS:
            raise Refusal(f"unpacks {name_of(value)}")
        return value  # type: ignore[no-any-return]

    def _on_BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(OPERATORS[type(node.op)], *self._all((node.left, node.right)))

    def _on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return self._negated(self.as_bool(self.truth(value)))
        return self.operate(OPERATORS[type(node.op)], value)

    def _on_BoolOp(self, node: ast.BoolOp, first: int = 0) -> Any:
        value = self.evaluate(node.values[first])
        if first + 1 == len(node.values):
            return value
        rest = partial(self._on_BoolOp, node, first + 1)
        if isinstance(node.op, ast.And):
            return self.choose(self.truth(value), rest, lambda: value)
        return self.choose(self.truth(value), lambda: value, rest)

    def _on_Compare(self, node: ast.Compare, first: int = 0, left: Any = UNBOUND) -> Any:
        left = self.evaluate(node.left) if left is UNBOUND else left
        right = self.evaluate(node.comparators[first])
        value = self._compare(node.ops[first], left, right)
        if first + 1 == len(node.ops):
            return value
        rest = partial(self._on_Compare, node, first + 1, right)
        return self.choose(self.truth(value), rest, lambda: value)

    def _on_IfExp(self, node: ast.IfExp) -> Any:
        sides = (partial(self.evaluate, x) for x in (node.body, node.orelse))
        return self.choose(self.truth(self.evaluate(node.test)), *sides)

    def _on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(self.key_of(node.target.id), value := self.kept(self.evaluate(node.value)))
        return value

    def _on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return "".join(self._all(node.values))

    def _on_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = _CONVERSIONS[node.conversion](self.constant(self.evaluate(node.value)))
        return self.folded(
            format, value, self.evaluate(node.format_spec) if node.format_spec else ""
        )

    def _on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Any:
        spec, frame = node.args, self.frame
        defaults = tuple(self._all(spec.defaults))
        named = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
        options = {x.arg: self.evaluate(default) for x, default in named if default}
        return self.made(
            Closure(frame.source.inner(node), frame.globals, frame.scope, defaults, options)
        )

    def _on_Call(self, node: ast.Call) -> Any:
        function, args = self.evaluate(node.func), self._all(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            more = {keyword.arg: value} if keyword.arg else self._as_dict(value)
            if not keywords.keys().isdisjoint(more):
                raise Refusal("repeats a keyword argument")
            keywords |= more
        return self.call_from(function, args, keywords, _is_whole(node, self.frame.statement))

    def call_from(
        self, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
    ) -> Any:
        return calls.call(self, function, args, keywords, is_whole)

    def while_unrolling(self, node: Any, compute: Callable[[], Any]) -> Any:
        """Work out something that a comprehension needs to know now."""
        return compute()

    def _comprehended(self, node: Any, compute: Callable[[], Any]) -> list[Any]:
        def items_in(part: ast.comprehension) -> Any:
            return self.while_unrolling(node, partial(items_of, self, self.evaluate(part.iter)))

        frame, outer, first = self.frame, self.frame.scope, items_in(node.generators[0])
        targets = (x for part in node.generators for x in ast.walk(part.target))
        frame.scope = Scope(frozenset(x.id for x in targets if type(x) is ast.Name), outer)
        frame.stack += first, (results := list[Any]())

        def holds(test: ast.expr) -> Any:
            found = self.as_bool(self.truth(self.evaluate(test)))
            return self.while_unrolling(node, partial(self.constant, found))

        def run(depth: int, items: list[Any]) -> None:
            part = node.generators[depth]
            for item in items:
                self.count_work()
                self.bind(part.target, item)
                if not all(map(holds, part.ifs)):
                    continue
                if part is node.generators[-1]:
                    results.append(self.kept(compute()))
                else:
                    run(depth + 1, items_in(node.generators[depth + 1]))

        try:
            run(0, first)
        finally:
            if not any(type(x) is ast.Lambda for x in ast.walk(node)):
                for name in frame.scope.names:
                    self.variables.pop((frame.scope, name), None)
            frame.scope = outer
        return results

    def _on_ListComp(self, node: ast.ListComp) -> Any:
        return self.made(self._comprehended(node, partial(self.evaluate, node.elt)))

    def _on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        return Iteration("items", tuple(self._comprehended(node, partial(self.evaluate, node.elt))))

    def _on_DictComp(self, node: ast.DictComp) -> Any:
        pairs = self._comprehended(node, lambda: tuple(self._all((node.key, node.value))))
        return self.made({self.constant(key): value for key, value in pairs})

    # Assignment.

    def unpacked(self, value: Any, count: int) -> list[Any]:
        """Return the items of a value that should have `count`, if that is not negative."""
        return items_of(self, value)

    def bind(self, target: Any, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.assign(self.key_of(name), self.kept(value))
            case ast.Subscript():
                self.set_item(
                    self.evaluate(target.value), self.evaluate(target.slice), self.kept(value)
                )
            case ast.Attribute():
                objects.set_attribute(
                    self, self.evaluate(target.value), target.attr, self.kept(value)
                )
            case _:
                parts = target.elts
                star = next((n for n, x in enumerate(parts) if type(x) is ast.Starred), None)
                items = self.unpacked(value, len(parts) if star is None else -1)
                if star is not None and len(items) >= len(parts) - 1:
                    end = len(items) - (len(parts) - star - 1)
                    items[star:end] = [self.made(items[star:end])]
                if len(items) != len(parts):
                    raise Refusal("unpacks the wrong number of values")
                for part, item in zip(parts, items, strict=True):
                    self.bind(part.value if type(part) is ast.Starred else part, item)
