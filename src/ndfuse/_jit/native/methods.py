"""Sets, deques, heaps and the rarer methods of lists. A region calls Python's own C functions."""

from __future__ import annotations

import ast
import bisect
import heapq
from collections import deque
from typing import Any

from ndfuse._basics import tuning
from ndfuse._ir.scalar import Expr
from ndfuse._jit.evaluation.values import Method, Outside, Refusal, name_of
from ndfuse._jit.native import integers
from ndfuse._jit.native.boxes import HAS_GIL
from ndfuse._jit.native.containers import Containers
from ndfuse._jit.native.contents import Contents
from ndfuse._jit.native.data import Boxed, integer
from ndfuse._jit.native.integers import expr

# Each takes a container and so many more arguments. The last one goes into the container.
_ADDS = {list.insert: 2, set.add: 1, deque.append: 1, deque.appendleft: 1, heapq.heappush: 1}
# These take out the item at an index, and return it.
_TAKES = {deque.pop: -1, deque.popleft: 0, heapq.heappop: 0}
_CHANGES = {
    list.remove: 1, set.remove: 1, set.discard: 1, deque.remove: 1, list.sort: 0, list.reverse: 0,
    list.clear: 0, set.clear: 0, deque.clear: 0, dict.clear: 0, heapq.heapify: 0,
}  # fmt: skip
_COUNTS = {list.index: 1, list.count: 1, bisect.bisect_left: 1, bisect.bisect_right: 1}
# These give a new container of the same items.
_COPIES = {list: list, sorted: list, set: set, deque: deque, set.copy: set, deque.copy: deque}

_ARITIES: dict[Any, int] = _ADDS | _CHANGES | _COUNTS | dict.fromkeys((*_TAKES, *_COPIES), 0)
_NEVER_COMPARE = frozenset((
    list.insert, deque.append, deque.appendleft, deque.pop, deque.popleft, list.reverse,
    list.clear, deque.clear, dict.clear, list, deque, deque.copy,
))  # fmt: skip
# If one of these fails, it has moved items already, so Python cannot be left to try again.
_REORDER = (list.sort, heapq.heappush, heapq.heappop, heapq.heapify)
_TAKE_ANY_TIME = (set.add, set.remove, set.discard, *_TAKES, heapq.heappush, deque.append)

NAMES = frozenset(x.__name__ for x in _ARITIES if hasattr(x, "__objclass__"))


class Methods(Containers):
    def _invoke(self, function: Any, owner: Boxed, args: list[Any]) -> Expr:
        """Return a new reference to the result."""
        api, given = self.api, [Contents() for _ in args]
        if function in _ADDS:
            given[-1] = owner.contents
        if function not in _TAKE_ANY_TIME:
            self.spend(api.length(owner) * tuning.COST_PER_WORK)
        if function not in _NEVER_COMPARE:
            self.rule_out_nan(args)
        made = self.objects_for(*zip(args, given, strict=True))
        is_literal = all(x.is_literal() for x in (owner.contents, *given))
        if not (is_literal or function in _NEVER_COMPARE):
            raise Refusal(f"has {name_of(function)} compare arrays or objects")
        result = api.apply(function, expr(owner.address), *made)
        api.release(*made)
        if function in _REORDER:
            self.leave_unless(result.ne(0), has_raised=True)
        else:
            api.leave_if_failed(result)
        return result

    def _on_container(self, function: Any, owner: Boxed, args: list[Any]) -> Any:
        api, value = self.api, None
        is_copy = function in _COPIES
        if owner.kind in ((dict, str) if is_copy else (str, tuple)) or owner.instance_of:
            raise Refusal(f"gives a `{owner.kind.__name__}` that changes to {name_of(function)}")
        if type(owner.contents) is not Contents or len(args) != _ARITIES[function]:
            raise Refusal(f"calls {name_of(function)} with arguments that are not compiled")
        if function in _TAKES:
            self.frame.stack.append(value := self.get_item(owner, _TAKES[function]))
        result = self._invoke(function, owner, args)
        if is_copy:
            return api.adopt(_COPIES[function], result, owner.contents)
        if function in _COUNTS:
            count = api.call("PyLong_AsLongLong", result)
            value = integer(integers.unknown(count, 0, integers.LONGEST))
        else:
            self.changed(owner)
        api.release(result)
        return value

    def contents_for(self, node: Any, kind: type) -> Contents:
        """Return what the containers hold that some syntax makes."""
        return self.lessons.boxed.setdefault((node, kind), Contents())  # type: ignore[no-any-return]

    def _new(self, kind: type, node: Any) -> Boxed:
        if not HAS_GIL:
            raise Refusal(f"makes a `{kind.__name__}`")
        self.api.hold()
        self.api.leave_if_failed(made := self.api.apply(kind))
        return self.api.adopt(kind, made, self.contents_for(node, kind))

    def _on_Set(self, node: ast.Set) -> Any:
        """Python builds a set of several constants in another way, which can change its order."""
        if len(node.elts) > 2 or any(type(x) is ast.Starred for x in node.elts):
            raise Refusal("spells out a set of more than two items")
        items, made = [*map(self.evaluate, node.elts)], self._new(set, node)
        self.frame.stack.append(made)
        for item in items:
            self._on_container(set.add, made, [item])
        return made

    def has_method(self, kind: type, name: str) -> bool:
        return getattr(kind, name, None) in _ARITIES or super().has_method(kind, name)

    def call_from(
        self, function: Any, args: list[Any], keywords: dict[str, Any], is_whole: bool
    ) -> Any:
        plain, given = function.value if type(function) is Outside else function, args
        if type(function) is Method and function.name in NAMES:
            kind = getattr(
                function.owner, "kind", type(getattr(function.owner, "value", function.owner))
            )
            plain, given = getattr(kind, function.name, None), [function.owner, *args]
        if keywords or not any(plain is x for x in _ARITIES):
            return super().call_from(function, args, keywords, is_whole)
        if type(function) is Outside:
            self.guards.require_identity(function.reading, plain)
        if not given and plain in (set, deque):
            return self._new(plain, self.frame.statement)
        if given and type(given[0]) is Boxed:
            owner, rest = given[0], given[1:]
            return self.split(lambda *x: self._on_container(plain, owner, [*x]), *rest)
        call = super().call_from
        return self.or_boxed(lambda: call(function, args, keywords, is_whole), *given[:1])

    def call_on_boxed(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        is_method = type(function) is Method and type(function.owner) is Boxed
        if is_method and not keywords and getattr(function.owner.kind, function.name) in _ARITIES:
            return self.call_from(function, args, keywords, False)
        return super().call_on_boxed(function, args, keywords)
