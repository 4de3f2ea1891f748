"""A function's *shell*: its own statements as Python, with a way into a region before each.

The shell runs whatever is not compiled, under the function's own name and line numbers. All its
variables are cells, which regions read and write. Its variable `.at` is 0, or else the position at
which Python takes over from a region: the shell skips ahead to there, into branches and loops if
need be. A statement `s` becomes

    if .at <= LAST and (.at > LAST_OF_HEADER or (.idle[n] and not .at) or .enter(n) <= LAST):
        s

so a place where no region starts costs about 15 ns. An innermost loop in which nothing compiles
goes back to a plain copy of its body.
"""

import ast
from inspect import CO_NESTED
from types import CodeType
from typing import Any

from ndfuse._jit.syntax.finding import codes_in, compiled
from ndfuse._jit.syntax.normalising import SCOPES, like, rewritten, root_name
from ndfuse._jit.syntax.source import BREAK, CONTINUE, IN_CALL, RETURN, Source, blocks_of

_AT, _RUN, _IDLE, _ITEM = ".at", ".run", ".idle", ".item"


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _field(name: str) -> ast.expr:
    return ast.Attribute(_load(_RUN), name, ast.Load())


def _call(method: str, *args: ast.expr | int) -> ast.expr:
    given = [ast.Constant(x) if isinstance(x, int) else x for x in args]
    return ast.Call(_field(method), given, [])


def _compare(value: ast.expr, op: ast.cmpop, position: int) -> ast.expr:
    return ast.Compare(value, [op], [ast.Constant(position)])


def _up_to(position: int) -> ast.expr:
    return _compare(_load(_AT), ast.LtE(), position)


def _all(*values: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), list(values))


def _any(*values: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.Or(), list(values))


def _idle(position: int) -> ast.expr:
    return ast.Subscript(_load(_IDLE), ast.Constant(position), ast.Load())


def _not_skipping() -> ast.expr:
    return ast.UnaryOp(ast.Not(), _load(_AT))


def _placed(node: Any, at: Any) -> Any:
    """Give the nodes that have no line the first line of a statement."""
    stack = [node]
    while stack:
        if not hasattr(part := stack.pop(), "lineno"):
            if "lineno" in part._attributes:
                part.lineno = part.end_lineno = at.lineno
                part.col_offset = part.end_col_offset = at.col_offset
            stack += ast.iter_child_nodes(part)
    return node


def _replace(node: Any, **changes: Any) -> Any:
    for value in changes.values():
        for part in value if isinstance(value, list) else [value]:
            _placed(part, node)
    return like(node, **changes)


def _function(name: str, names: list[str], body: list[ast.stmt]) -> Any:
    arguments = ast.arguments([], [ast.arg(x) for x in names], None, [], [], None, [])
    return like(ast.parse("def f(): pass").body[0], name=name, args=arguments, body=body)


def _has_loop(block: list[ast.stmt]) -> bool:
    return any(
        isinstance(x, ast.For | ast.While) or any(map(_has_loop, blocks_of(x))) for x in block
    )


class _Shell:
    def __init__(self, source: Source, libraries: set[str] | None) -> None:
        self._source = source
        self._libraries = libraries
        self.size = source.size

    def _with_super(self, node: Any) -> Any:
        """Spell out the arguments of `super()`, since the shell has another first parameter."""
        if isinstance(node, SCOPES):
            return node
        match node, self._source.parameters:
            case ast.Call(ast.Name("super"), [], []), [first, *_]:
                return _replace(node, args=[_load("__class__"), _load(first)])
        return rewritten(node, self._with_super)

    def _code(self, node: Any) -> Any:
        """Return Python code in which the user's functions are called through their own shells."""
        if isinstance(node, (*SCOPES, ast.GeneratorExp, ast.Name, ast.Constant)):
            return node
        if isinstance(node, ast.Call) and root_name(node.func) == "super":
            return self._with_super(node)
        node = rewritten(node, self._code)
        if self._libraries is None:
            return node
        if isinstance(node, ast.Call) and root_name(node.func) not in self._libraries:
            place, self.size = self.size, self.size + 1
            callee = _call("callee", node.func, place)
            is_plain = root_name(node.func) is not None
            return _replace(
                node, func=ast.IfExp(_idle(place), node.func, callee) if is_plain else callee
            )
        return node

    def block(self, block: list[ast.stmt], is_in_loop: bool) -> list[ast.stmt]:
        if not block:
            return []
        ending: list[ast.stmt] = [ast.Return(_call("result"))]
        ending = [ast.If(_compare(_load(_AT), ast.Eq(), RETURN), ending, [])]
        for signal, jump in ((BREAK, ast.Break), (CONTINUE, ast.Continue)) if is_in_loop else ():
            taken: list[ast.stmt] = [_set(_AT, ast.Constant(0)), jump()]
            ending.append(ast.If(_compare(_load(_AT), ast.Eq(), signal), taken, []))
        ending.append(ast.If(_up_to(self._source.end[block[0]]), [_set(_AT, ast.Constant(0))], []))
        end = ast.If(_load(_AT), ending, [])
        return [*(self._entered(x, is_in_loop) for x in block), _placed(end, block[-1])]

    def _entered(self, node: ast.stmt, is_in_loop: bool) -> Any:
        start, last = self._source.start[node], self._source.last[node]
        test = _any(
            _all(_idle(start), _not_skipping()),
            _all(
                _up_to(last),
                _any(
                    _compare(_load(_AT), ast.GtE(), start + IN_CALL),
                    _compare(_call("enter", start), ast.LtE(), last),
                ),
            ),
        )
        return _placed(ast.If(test, [self._statement(node, is_in_loop)], []), node)

    def _statement(self, node: Any, is_in_loop: bool) -> Any:
        fields = [
            x for x in ("body", "orelse", "finalbody") if blocks_of(node) and hasattr(node, x)
        ]
        is_loop = isinstance(node, ast.For | ast.While)
        parts: dict[str, Any] = {
            x: self.block(getattr(node, x), is_in_loop or (is_loop and x == "body")) for x in fields
        }
        start, is_in_body = self._source.start[node], ast.expr()
        if fields:
            is_in_body = _up_to(self._source.end[node.body[0]])
        if is_loop and not _has_loop(node.body):
            is_plain = _all(_not_skipping(), _any(_idle(start + 1), _call("is_barren", start + 1)))
            parts["body"] = [
                ast.If(is_plain, list(map(self._with_super, node.body)), parts["body"])
            ]
        match node:
            case ast.If(test):
                parts["test"] = ast.IfExp(_load(_AT), is_in_body, self._code(test))
            case ast.While(test):
                is_inside = _any(_load(_AT), _all(_field("rests"), _call("again", start)))
                parts["test"] = ast.IfExp(is_inside, is_in_body, self._code(test))
            case ast.For(target, items):
                either = ast.IfExp(_load(_AT), _call("rest", start), self._code(items))
                parts["iter"] = ast.copy_location(_placed(either, node), items)
                parts["target"] = ast.Name(_ITEM, ast.Store())
                bind = ast.If(_not_skipping(), [ast.Assign([target], _load(_ITEM))], [])
                parts["body"] = [bind, *parts["body"]]
            case ast.With(items):
                parts["items"] = list(map(self._code, items))
                handler = ast.ExceptHandler(None, None, [ast.Expr(_call("mend")), ast.Raise()])
                parts["body"] = [ast.Try(parts["body"], [handler], [], [])]
            case ast.Try(handlers=handlers):
                # Ctrl-C can come while the shell is skipping.
                reset, mend = _set(_AT, ast.Constant(0)), ast.Expr(_call("mend"))
                first = [_placed(reset, node), _placed(mend, node)]
                parts["finalbody"][:0] = first[:1] if node.finalbody else []
                parts["handlers"] = [
                    like(x, body=[*first, *self.block(x.body, is_in_loop)]) for x in handlers
                ]
            case ast.Assign(value=ast.Call()) | ast.Expr(ast.Call()) | ast.Return(ast.Call()):
                # A traceback points at the call, whichever way it was made.
                call: Any = node.value
                finish = ast.copy_location(_placed(_call("finish_call"), call), call)
                parts["value"] = ast.IfExp(_load(_AT), finish, self._code(call))
            case _:
                return self._code(node)
        return _replace(node, **parts)


def _identity(code: CodeType) -> Any:
    """A class's code holds its qualified name, and a function's says whether it is nested."""
    if code.co_name.isidentifier():
        # A private name has been mangled here, and has not in the original.
        return code.co_name.rpartition("__")[2], code.co_firstlineno, code.co_freevars
    return code.replace(co_flags=code.co_flags & ~CO_NESTED)


def _with_originals(code: CodeType, original: CodeType) -> CodeType:
    """Put back the code of the functions that are defined inside, so they keep their identity."""
    known = {_identity(x): x for x in codes_in(original)}
    constants = (known.get(_identity(x), x) if type(x) is CodeType else x for x in code.co_consts)
    return code.replace(co_consts=tuple(constants), co_qualname=original.co_qualname)


def shell_of(
    source: Source,
    original: CodeType,
    names: list[str],
    free: list[str],
    libraries: set[str] | None,
) -> tuple[CodeType, int]:
    """Return the code of `shell(run)`, and how many places of `.idle` it reads.

    Its closure holds the `free` variables.
    It calls `run.start` with the cells of `names` and of `.at`, in the order of their names.
    Calls on the global `libraries` are left as they are, and if that is None, all calls.
    """
    everything = ast.Tuple([_load(x) for x in (*names, _AT)], ast.Load())
    holder = ast.Lambda(_function("", [], []).args, everything)
    body: list[ast.stmt] = [ast.Nonlocal(free)] if free else []
    body += [ast.Global(sorted(source.globals))] if source.globals else []
    body.append(_set(_IDLE, _call("start", ast.Attribute(holder, "__closure__", ast.Load()))))
    statements = (writer := _Shell(source, libraries)).block(source.body, False)
    # Every variable has to be bound somewhere, or it would count as a global.
    unreached = [_set(x, ast.Constant(0)) for x in (*sorted(source.own), _AT)]
    prologue, epilogue = (
        [_placed(x, source.definition) for x in part] for part in (body, unreached)
    )
    shell = _function(".shell", [_RUN], [*prologue, *statements, *epilogue])
    outer = _function(".outer", free, [ast.copy_location(shell, source.definition)])
    for function in (shell, outer):
        _placed(function.args, source.definition)
    code = next(
        x for x in codes_in(compiled([*source.imports, outer], original)) if x.co_name == ".shell"
    )
    return _with_originals(code, original).replace(co_name=original.co_name), writer.size


def binder_of(source: Source, original: CodeType) -> CodeType:
    """Return the code of a function with the original's signature that returns its parameters."""
    values = ast.Tuple([_load(x) for x in source.parameters], ast.Load())
    function = _function("binder", [], [_placed(ast.Return(values), source.definition)])
    function.args = source.definition.args
    code = [x for x in codes_in(compiled([function], original)) if x.co_name == "binder"][-1]
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)
