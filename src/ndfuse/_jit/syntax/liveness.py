"""Which variables may still be read at each point of a function.

Only those need values when a region ends, so the others can be fused away.
"""

import ast
from collections import defaultdict
from typing import Any, TypeAlias

from ndfuse._basics.records import NamedTuple
from ndfuse._jit.syntax.names import Names

Live: TypeAlias = frozenset[str]


class _Jumps(NamedTuple):
    """What is live after a `break`, after a `continue`, and after an exception or a `return`."""

    broken: Live = frozenset()
    continued: Live = frozenset()
    unwound: Live = frozenset()


def _header(node: Any) -> list[ast.AST]:
    """Return the parts of a statement that are not in its blocks."""
    match node:
        case ast.If(test) | ast.While(test):
            return [test]
        case ast.For(target, items):
            return [target, items]
        case ast.With(items):
            return list(items)
        case ast.Try():
            return [x.type for x in node.handlers if x.type]
    return [node]


def read_apart(statement: ast.stmt) -> list[str]:
    """Return the names that a statement reads both inside one of its calls and outside it."""
    places: dict[str, set[ast.AST | None]] = defaultdict(set)
    stack: list[tuple[ast.AST, ast.AST | None]] = [(x, None) for x in _header(statement)]
    while stack:
        node, call = stack.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            places[node.id].add(call)
        call = call or (node if isinstance(node, ast.Call) else None)
        stack += [(child, call) for child in ast.iter_child_nodes(node)]
    return [name for name, calls in places.items() if len(calls) > 1]


def _surely_bound(node: Any) -> set[str]:
    match node:
        case ast.Assign(targets):
            return set().union(*map(_surely_bound, targets))
        case ast.Tuple(items) | ast.List(items):
            return set().union(*map(_surely_bound, items))
        case ast.For(target):
            return _surely_bound(target)
        case ast.Name(name) | ast.FunctionDef(name):
            return {name}
    return set()


class Liveness:
    """`head` holds what is live as a loop decides whether to go round again.

    If the body is part of a function, `final` is live after its last statement, which is a
    `return`, and `unwound` after an exception or any other `return`.
    """

    def __init__(
        self, body: list[ast.stmt], final: Live = frozenset(), unwound: Live = frozenset()
    ) -> None:
        self.before: dict[ast.stmt, Live] = {}
        self.after: dict[ast.stmt, Live] = {}
        self.head: dict[ast.stmt, Live] = {}
        self._reads: dict[ast.stmt, set[str]] = {}
        self._last, self._final = body[-1], final
        self._block(body, frozenset(), _Jumps(unwound=unwound))

    def _block(self, block: list[ast.stmt], live: Live, jumps: _Jumps) -> Live:
        for node in reversed(block):
            if node not in self._reads:
                names = Names(_header(node))
                is_docstring = type(node) is ast.Expr and type(node.value) is ast.Constant
                self._reads[node] = names.read if is_docstring else names.read | names.quoted
            self.after[node] = live = live | jumps.unwound
            live = self._through(node, live, jumps) | self._reads[node] | jumps.unwound
            self.before[node] = live
        return live

    def _through(self, node: Any, after: Live, jumps: _Jumps) -> Live:
        match node:
            case ast.Break():
                return jumps.broken
            case ast.Continue():
                return jumps.continued
            case ast.Return() | ast.Raise():
                self.after[node] = (
                    jumps.unwound | self._final if node is self._last else jumps.unwound
                )
                return self.after[node]
            case ast.If():
                return self._block(node.body, after, jumps) | self._block(node.orelse, after, jumps)
            case ast.For() | ast.While():
                return self._loop(node, after, jumps)
            case ast.With():
                # A context manager may swallow an exception.
                return self._block(node.body, after, jumps._replace(unwound=after))
            case ast.Try() | ast.TryStar() | ast.Match() | ast.AsyncFor() | ast.AsyncWith():
                anywhere = after | jumps.broken | jumps.continued | Names([node]).read
                inside = _Jumps(anywhere, anywhere, anywhere)
                for field in ("body", "orelse", "finalbody"):
                    self._block(getattr(node, field, []), anywhere, inside)
                for part in getattr(node, "handlers", None) or getattr(node, "cases", []):
                    self._block(part.body, anywhere, inside)
                return anywhere
        return after - _surely_bound(node)

    def _loop(self, node: ast.For | ast.While, after: Live, jumps: _Jumps) -> Live:
        head = self._block(node.orelse, after, jumps) | self.head.get(node, frozenset())
        if isinstance(node, ast.While):
            head |= self._reads[node]
        while True:
            inside = self._block(node.body, head, _Jumps(after, head, jumps.unwound))
            if (needed := inside - _surely_bound(node)) <= head:
                self.head[node] = head
                return head
            head |= needed
