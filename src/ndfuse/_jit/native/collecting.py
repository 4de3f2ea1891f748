"""Operations on all the items of a container: joining, comparing, and choosing by a key."""

from __future__ import annotations

import operator
from collections import deque
from functools import partial, reduce
from typing import Any

from ndfuse._basics import tuning
from ndfuse._jit.evaluation.objects import is_container, items_of
from ndfuse._jit.evaluation.values import Iteration, Method, Refusal, class_of
from ndfuse._jit.native import composed, integers, storing
from ndfuse._jit.native.data import Array, Boxed, Scalar, Selected, integer, is_number
from ndfuse._jit.native.elementwise import as_array
from ndfuse._jit.native.integers import expr
from ndfuse._jit.native.methods import Methods
from ndfuse._jit.native.repeating import Items

_DATA = (Array, Selected, Scalar)


def _kind(value: Any) -> type:
    return value.kind if type(value) is Boxed else class_of(value) or type(value)


class Collecting(Methods):
    def _extended(self, owner: Boxed, items: Any, /) -> None:
        self.frame.stack += owner, items
        if type(items) in (Array, Selected):
            items = self._consumed("list", as_array(self, items))
        if type(items) is Boxed and items.kind in (list, set, deque):
            owner.contents.include(items.contents)
        else:
            found = self.or_boxed(partial(items_of, self, items), items)
            items = self._made_box(found, owner.contents)
        self.spend(self.api.length(items) * tuning.COST_PER_WORK)
        result = self.api.apply(list.extend, expr(owner.address), expr(items.address))
        self.leave_unless(result.ne(0), has_raised=True)
        self.api.release(result)
        self.changed(owner)

    def _are_equal(self, box: Boxed, other: Any) -> Any:
        """Compare a list that changes with one of a fixed length."""
        items = tuple(items_of(self, other))

        def compare() -> Any:
            return self.operate(operator.eq, tuple(self.unpacked(box, len(items))), items)

        return self.choose(integers.equal(self.api.length(box), len(items)), compare, lambda: False)

    def operate(self, op: Any, *args: Any) -> Any:
        if [*map(_kind, args)] != [list, list]:
            return super().operate(op, *args)
        first, second = args
        if op is operator.iadd and type(first) is Boxed:
            self._extended(first, second)
            return first
        if op is operator.iadd and type(second) is Boxed:
            self._learn(first)
        if op is operator.add and Boxed in map(type, args):
            self.frame.stack.append(joined := self._new(list, self.frame.statement))
            for part in args:
                self._extended(joined, part)
            return joined
        if op in (operator.eq, operator.ne) and is_container(first) != is_container(second):
            is_equal = self._are_equal(*sorted(args, key=is_container))
            return is_equal if op is operator.eq else self._negated(is_equal)
        return self.or_boxed(partial(super().operate, op, *args), first)

    def _contains(self, item: Any, container: Any) -> Any:
        if type(container) is not Array:
            return super()._contains(item, container)
        return composed.everywhere(self, self.operate(operator.eq, container, item), "any")

    def _listed(self, x: Any) -> Any:
        """Return what `tolist` gives. A list that is short has a fixed structure."""
        if is_number(x) or not (x := as_array(self, x)).ndim:
            return self.call(self.get_attribute(x, "item"), [], {})
        self.frame.stack.append(storing.stored(self, x))
        if isinstance(x.size, int) and 0 < x.size <= tuning.SHORT_UNROLL:
            return self.made(self.each(self._listed, items_of(self, x)))
        result, b = self._new(list, (self.frame.statement, x.dtype, x.ndim)), self.builder
        self.frame.stack.append(result)
        height = len(self.frame.stack)
        for n in b.range(0, expr(x.shape[0])):
            with self.inside(b.block):
                index = integer(integers.unknown(n, 0, integers.LONGEST))
                item = self._listed(self.get_item(x, index))
                if type(item) is list:
                    contents = self.contents_for((self.frame.statement, x.dtype, x.ndim - 1), list)
                    item = self._made_box(item, contents)
                self._appended(result, item)
                del self.frame.stack[height:]
        self.spend(x.size * tuning.COST_PER_WORK)
        return result

    def items(self, value: Any) -> Items | None:
        """A comprehension goes through a copy of a set, a deque or a dict's keys.

        A `for` statement cannot, since Python could not take it over with a real iterator.
        """
        view = value.name if type(value) is Method else "keys"
        owner = value.owner if type(value) is Method else value
        if type(owner) is not Boxed or owner.kind not in (set, deque, dict):
            return super().items(value)
        if not self.frame.source.is_template or view not in ("keys", "values", "items"):
            raise Refusal(f"goes through a `{owner.kind.__name__}` that changes")
        api, span = self.api, self.api.length(owner)
        self.spend(span * tuning.COST_PER_WORK)
        api.leave_if_failed(made := api.apply(list, expr(owner.address)))
        keys = api.adopt(list, made, owner.contents.keys if owner.kind is dict else owner.contents)

        def at(count: Any) -> Any:
            self.frame.stack.append(key := self._get(keys, integer(count)))
            if view == "keys":
                return key
            return self._get(owner, key) if view == "values" else (key, self._get(owner, key))

        def check() -> None:
            self.check(integers.equal(api.length(owner), span))

        return Items(("list", keys, owner), span, at, check)

    def _sorted_by(self, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
        sign = -1 if self.constant(reverse) else 1
        return self._consumed("sorted_by", items, key, sign, len)

    def _sort_by(self, owner: Boxed, /, **options: Any) -> None:
        ordered = self.handled(Collecting._sorted_by, sorted, [owner], options)
        length = expr(self.api.length(owner))
        self.api.succeed("PyList_SetSlice", expr(owner.address), 0, length, expr(ordered.address))
        self.changed(owner)

    def _handler_for(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Return what carries out a call, if that is done here."""
        if type(function) is Method:
            owner, name = function.owner, function.name
            if name == "tolist" and type(owner) in _DATA and not owner.is_ours:
                return lambda c, /: c._listed(owner)
            if name == "sort" and keywords and _kind(owner) is list:
                self._learn(owner)
            if type(owner) is Boxed and owner.kind is list and name == "extend":
                return lambda c, items, /: c._extended(owner, items)
            if type(owner) is Boxed and owner.kind is list and name == "sort" and keywords:
                return lambda c, /, **options: c._sort_by(owner, **options)
        elif function is reduce and len(args) in (2, 3) and not self._is_lazy(args[1]):
            return lambda c, step, items, /, *first: c._consumed("reduce", items, step, first)
        elif (function is set or function is deque) and [*map(type, args)] not in ([], [Boxed]):
            return lambda c, items, /: c._filled(function, items)
        elif function is sorted and keywords and args and not self._is_lazy(args[0]):
            return Collecting._sorted_by
        elif (function is min or function is max) and args and not self._is_lazy(args[0]):
            items, name = tuple(args) if args[1:] else args[0], f"{function.__name__}_by"
            if keywords.get("key") is not None:
                return lambda c, *_, key: c._consumed(name, items, key)
        return None

    def _filled(self, kind: type, items: Any) -> Any:
        """Python copies a set or a dict's keys in another way, which can change their order."""
        owner = items.owner if type(items) is Method else items
        if _kind(owner) in (set, frozenset, dict) or getattr(items, "origin", None) is not None:
            raise Refusal(f"makes a `{kind.__name__}` of a set or a dict")
        self.frame.stack += items, (made := self._new(kind, self.frame.statement))
        return self._consumed("added", items, made, set.add if kind is set else deque.append)

    def _is_lazy(self, items: Any) -> bool:
        """Whether Python would draw numbers for these items in between its calls of a function."""
        return bool(self.has_drawn) and type(items) is Iteration

    def call_from(
        self, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
    ) -> Any:
        if handler := self._handler_for(function, args, keywords):
            return self.handled(handler, function, args, keywords)
        return super().call_from(function, args, keywords, is_whole)
