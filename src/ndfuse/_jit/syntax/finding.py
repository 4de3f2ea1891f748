"""Finding a function's syntax tree. Source counts only if it compiles to the loaded code."""

import __future__

import ast
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from ndfuse._basics.records import NamedTuple
from ndfuse._basics.unwarned import compile_unwarned

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# Modules of ndfuse that hold ordinary programs.
_PROGRAMS = ("ndfuse._bench", "ndfuse._demo", "ndfuse._jit.driver")


# Installed packages that the user has asked to have compiled.
_included: set[str] = set()


class Found(NamedTuple):
    """A definition, the class that it is written in, and its file's import statements."""

    definition: Definition
    class_name: str | None
    imports: list[ast.stmt]


def compiled(statements: list[ast.stmt], like: CodeType) -> CodeType:
    """Compile statements as if they stood in the file that some code comes from."""
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile_unwarned(ast.Module(statements, []), like.co_filename, flags)
    return code


def codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_in(constant)


def imports_in(statements: list[Any]) -> Iterator[ast.stmt]:
    """Yield a module's imports. Python compiles a call differently if its owner was imported."""
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            if getattr(statement, "module", "") != "__future__":
                yield statement
        elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for field in ("body", "orelse", "handlers", "finalbody"):
                yield from imports_in(getattr(statement, field, []))


@lru_cache(32)
def _parsed(text: str) -> tuple[list[ast.stmt], list[ast.stmt]]:
    body = compile_unwarned(text, "<unknown>", ast.PyCF_ONLY_AST).body
    return body, list(imports_in(body))


def _first_line(node: Any) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _definitions(node: ast.AST, line: int, owner: str | None) -> Iterator[tuple[Any, str | None]]:
    if isinstance(node, ast.FunctionDef | ast.Lambda) and _first_line(node) == line:
        yield node, owner
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) or _first_line(child) <= line <= (child.end_lineno or 0):
            yield from _definitions(child, line, node.name if type(node) is ast.ClassDef else owner)


def _holds(node: ast.Lambda, code: CodeType) -> bool:
    """Whether all of some code comes from a lambda's body. One line may have several lambdas."""
    body: Any = node.body
    spans = [x for x in code.co_positions() if None not in x and (x[2], x[3]) != (0, 0)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= (x[0], x[2]) and (x[1], x[3]) <= end for x in spans)


def find(function: FunctionType) -> Found | None:
    code, line = function.__code__, function.__code__.co_firstlineno
    try:
        body, imports = _parsed("".join(linecache.getlines(code.co_filename, function.__globals__)))
        around = [x for x in body if _first_line(x) <= line <= (x.end_lineno or 0)]
        # A notebook compiles each statement alone.
        contexts = (x for x in (imports, []) if code in codes_in(compiled(x + around, code)))
        if (context := next(contexts, None)) is None:
            return None
    except (SyntaxError, ValueError, RecursionError):
        return None
    matches = [
        Found(node, owner, context)
        for statement in around
        for node, owner in _definitions(statement, line, None)
        if getattr(node, "name", "<lambda>") == code.co_name
        and (type(node) is ast.FunctionDef or _holds(node, code))
    ]
    return matches[-1] if matches else None


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_ours(value: Any) -> bool:
    if type(value) is ModuleType:
        return package_of(value.__name__) == "ndfuse"
    return type(value) in (type, FunctionType) and package_of(value.__module__) == "ndfuse"


@lru_cache(1024)
def is_library(module: str | None, home: str = "") -> bool:
    """Whether a module belongs to Python, or to an installed package other than `home`.

    One that imports ndfuse, such as a package of layers, counts as part of the program.
    """
    name, package = module or "", package_of(module)
    if package in ("ndfuse", "numpy"):
        return not name.startswith(_PROGRAMS)
    path = getattr(sys.modules.get(name), "__file__", None)
    is_installed = name in sys.builtin_module_names or bool(path and path.startswith(_INSTALLED))
    if not is_installed or package in sys.stdlib_module_names:
        return is_installed
    is_named = package == home or any(f"{name}.".startswith(f"{x}.") for x in _included)
    return not is_named and not any(map(_is_ours, [*vars(sys.modules[name]).values()]))


def include(packages: set[str]) -> None:
    """Count installed packages as part of the program."""
    if not packages <= _included:
        _included.update(packages)
        is_library.cache_clear()
