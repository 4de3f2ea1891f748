"""Rewriting a function's body so that each statement stores at most once, as its last act.

Then a region can always leave before a statement has had any effect, and Python can run it afresh.
Temporary variables have names that start with a dot, which no program can write.
"""

import ast
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ndfuse._jit.syntax.finding import Definition

_Node = TypeVar("_Node", bound=ast.AST)

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

# A call on one of these is not worth a statement of its own: it is seldom the user's function.
_USUAL_LIBRARIES = frozenset(("np", "numpy", "nd", "math", "abs", "min", "max", "int", "float"))


# Where a node holds a name that a class would make private.
_NAME_FIELDS: dict[type, str] = {
    ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.MatchMapping: "rest",
    ast.ExceptHandler: "name", ast.MatchAs: "name", ast.MatchStar: "name",
    ast.FunctionDef: "name", ast.AsyncFunctionDef: "name", ast.ClassDef: "name",
}  # fmt: skip


def like(node: _Node, **changes: Any) -> _Node:
    """Return a shallow copy of a node. Trees are shared, so none is ever changed."""
    copy = type(node).__new__(type(node))
    vars(copy).update(vars(node), **changes)
    return copy


def rewritten(node: Any, rewrite: Callable[[Any], Any]) -> Any:
    """Return a copy of a node, with `rewrite` applied to each of its children."""
    changes: dict[str, Any] = {}
    for field, child in ast.iter_fields(node):
        if isinstance(child, list):
            changes[field] = [rewrite(x) if isinstance(x, ast.AST) else x for x in child]
        elif isinstance(child, ast.AST):
            changes[field] = rewrite(child)
    return like(node, **changes)


def root_name(node: ast.expr) -> str | None:
    """Return the `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _private(name: str, class_name: str) -> str:
    is_private = name.startswith("__") and not name.endswith("__") and class_name.strip("_")
    return f"_{class_name.lstrip('_')}{name}" if is_private else name


def _mangled(node: Any, class_name: str) -> Any:
    inner = node.name if isinstance(node, ast.ClassDef) else class_name
    copy = rewritten(node, lambda child: _mangled(child, inner))
    if isinstance(node, ast.Global | ast.Nonlocal):
        copy.names = [_private(x, class_name) for x in node.names]
    elif isinstance(node, ast.alias):
        copy.asname = _private(node.asname or node.name, class_name)
        copy.asname = None if copy.asname == node.name else copy.asname
    elif (field := _NAME_FIELDS.get(type(node))) and (name := getattr(node, field)):
        setattr(copy, field, _private(name, class_name))
    return copy


def mangled(definition: Any, class_name: str) -> Any:
    """Give private names, such as `self.__x`, the spelling that they have inside a class."""
    return rewritten(definition, lambda child: _mangled(child, class_name))


def _only_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(
            isinstance(x.value if type(x) is ast.Starred else x, ast.Name) for x in target.elts
        )
    return isinstance(target, ast.Name)


def _may_store(value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and root_name(value.func) not in _USUAL_LIBRARIES


class _Normaliser:
    def __init__(self) -> None:
        self.temporaries: list[str] = []

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in statements for new in self._statement(statement)]

    def _temporary(self, at: ast.AST) -> ast.Name:
        self.temporaries.append(name := f".{len(self.temporaries)}")
        return ast.copy_location(ast.Name(name, ast.Store()), at)

    def _statement(self, node: Any) -> Iterator[ast.stmt]:
        match node:
            case ast.AnnAssign(value=None) | ast.Global() | ast.Nonlocal():
                yield ast.copy_location(ast.Pass(), node)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield from self._assignment([target], value, node)
            case ast.Assign(targets, value):
                yield from self._assignment(targets, value, node)
            case ast.For(target) if not _only_names(target):
                item = self._temporary(target)
                first = self._moved(item, [target], node)
                body, orelse = [*first, *self.block(node.body)], self.block(node.orelse)
                yield like(node, target=item, body=body, orelse=orelse)
            case ast.With([first, _, *_]):
                yield like(node, items=[first], body=self.block([like(node, items=node.items[1:])]))
            case ast.For() | ast.While() | ast.If() | ast.With() | ast.Try():
                fields = [x for x in ("body", "orelse", "finalbody") if hasattr(node, x)]
                changes: dict[str, Any] = {x: self.block(getattr(node, x)) for x in fields}
                if isinstance(node, ast.Try):
                    changes["handlers"] = [like(x, body=self.block(x.body)) for x in node.handlers]
                yield like(node, **changes)
            case _:
                yield node

    def _assignment(self, targets: list[Any], value: ast.expr, at: ast.stmt) -> Iterator[ast.stmt]:
        target = targets[0]
        items = value.elts if isinstance(value, ast.Tuple) else []
        if any(map(_may_store, items)) and ast.Starred not in map(type, items):
            # A call can write to the caller's arrays only if it is a statement of its own.
            held = [self._temporary(x) for x in items]
            yield from (_assign([x], item, at) for x, item in zip(held, items, strict=True))
            loads = like(value, elts=[like(x, ctx=ast.Load()) for x in held])
            yield from self._assignment(targets, loads, at)
            yield _assign([*held], ast.copy_location(ast.Constant(None), value), at)
        elif all(isinstance(x, ast.Name) for x in targets):
            yield _assign(targets, value, at)
        elif len(targets) == 1 and isinstance(target, ast.Tuple | ast.List):
            parts = [] if _only_names(target) else [self._temporary(x) for x in target.elts]
            pairs = list(zip(parts, target.elts, strict=False))
            holders = [like(x, value=y) if type(x) is ast.Starred else y for y, x in pairs]
            yield _assign([like(target, elts=holders) if parts else target], value, at)
            for part, item in pairs:
                yield from self._moved(
                    part, [item.value if type(item) is ast.Starred else item], at
                )
        elif len(targets) == 1 and not _may_store(value):
            yield _assign(targets, value, at)
        else:
            yield _assign([whole := self._temporary(value)], value, at)
            yield from self._moved(whole, targets, at)

    def _moved(self, source: ast.Name, targets: list[Any], at: ast.stmt) -> Iterator[ast.stmt]:
        for target in targets:
            yield from self._assignment([target], like(source, ctx=ast.Load()), at)
        yield _assign([source], ast.copy_location(ast.Constant(None), source), at)


def _assign(targets: list[ast.expr], value: ast.expr, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign(targets, value), at)


def normalised(definition: Definition) -> tuple[list[ast.stmt], list[str]]:
    """Return the body, which ends with a `return`, and its temporary variables."""
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)], []
    body = (normaliser := _Normaliser()).block(definition.body)
    if not isinstance(body[-1], ast.Return):
        line = definition.body[-1].end_lineno or definition.lineno
        body.append(ast.Return(None, lineno=line, end_lineno=line, col_offset=0, end_col_offset=0))
    return body, normaliser.temporaries
