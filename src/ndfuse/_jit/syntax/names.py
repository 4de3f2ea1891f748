"""Which variables a piece of syntax reads, binds, and shares with the functions that it defines."""

import ast
import re
from collections.abc import Iterable
from typing import Any

_WORD = re.compile(r"\w+")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

# These use up a generator expression at once, so it cannot outlive the statement.
_CONSUMERS = frozenset(("sum", "min", "max", "any", "all", "tuple", "list", "dict", "sorted"))


def parameters(arguments: ast.arguments) -> list[str]:
    """Return the names in the order of a code object's variables."""
    named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
    return [x.arg for x in (*named, arguments.vararg, arguments.kwarg) if x]


class Names:
    """The names that some nodes use in the scope that they stand in.

    Attributes:
        captured: Those that a nested function, class or generator may use later.
        declared: Those declared `global` or `nonlocal`, with the statement's class.
        quoted: The words in strings. A library may look them up, as pandas' `query` does.
        consumers: The built-in functions that were taken to use up a generator expression.
    """

    def __init__(self, nodes: Iterable[ast.AST | None]) -> None:
        self.read: set[str] = set()
        self.bound: set[str] = set()
        self.captured: set[str] = set()
        self.declared: dict[str, type] = {}
        self.quoted: set[str] = set()
        self.consumers: set[str] = set()
        self.yields = False
        self._walrus: set[str] = set()
        self._visit(nodes)

    def _visit(self, nodes: Iterable[ast.AST | None]) -> None:
        stack: list[Any] = [x for x in nodes if x is not None]
        while stack:
            kind = type(node := stack.pop())
            if kind is ast.Name:
                if type(node.ctx) is not ast.Store:
                    self.read.add(node.id)
                if type(node.ctx) is not ast.Load:
                    self.bound.add(node.id)
            elif kind is ast.BinOp:
                stack += node.left, node.right
            elif kind is ast.Subscript:
                stack += node.value, node.slice
            elif kind is ast.Constant:
                self.quoted.update(_WORD.findall(node.value) if type(node.value) is str else ())
            elif self._enters(node):
                stack += ast.iter_child_nodes(node)

    def _enters(self, node: Any) -> bool:
        """Note what a node itself does. Return whether its children are in this scope."""
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items]) if name in _CONSUMERS:
                self.consumers.add(name)
                self._comprehension(items, is_lazy=False)
                self._visit([node.func, *node.keywords])
                return False
            case ast.AugAssign(ast.Name(name)):
                self.read.add(name)
            case ast.NamedExpr(ast.Name(name)):
                self._walrus.add(name)
            case ast.Global(names) | ast.Nonlocal(names):
                self.declared |= dict.fromkeys(names, type(node))
            case ast.alias(name, alias):
                self.bound.add(alias or name.partition(".")[0])
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                self.bound.add(node.name)
            case ast.MatchMapping(rest=str(name)):
                self.bound.add(name)
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                self.yields = True
            case ast.ClassDef():
                self.bound.add(node.name)
                inner = Names([*node.body, *node.bases, *node.keywords, *node.decorator_list])
                self._capture(inner.read | {*inner.declared})
                return False
        if isinstance(node, _COMPREHENSIONS):
            self._comprehension(node, is_lazy=isinstance(node, ast.GeneratorExp))
        elif isinstance(node, _FUNCTIONS):
            self._function(node)
        return not isinstance(node, _COMPREHENSIONS + _FUNCTIONS)

    def _capture(self, names: set[str]) -> None:
        self.read |= names
        self.captured |= names

    def _comprehension(self, node: Any, *, is_lazy: bool) -> None:
        inner = Names(ast.iter_child_nodes(node))
        own = inner.bound - inner._walrus
        self._visit([node.generators[0].iter])
        self.read |= inner.read - own
        self._capture((inner.read | inner._walrus if is_lazy else inner.captured) - own)
        self.bound |= inner._walrus
        self._walrus |= inner._walrus

    def _function(self, node: Any) -> None:
        is_lambda = type(node) is ast.Lambda
        inner = Names([node.body] if is_lambda else node.body)
        own = (inner.bound | {*parameters(node.args)}) - {*inner.declared}
        self._capture((inner.read | {*inner.declared}) - own)
        self._visit([node.args] if is_lambda else [node.args, node.returns, *node.decorator_list])
        if not is_lambda:
            self.bound.add(node.name)
