"""`%load_ext ndfuse`: instrumenting the cells of IPython and Jupyter, and the user's modules.

IPython compiles a cell one statement at a time, after it has dealt with magics.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

from ndfuse._basics.unwarned import compile_unwarned
from ndfuse._run import importing
from ndfuse._run.instrumenting import instrumented

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


class _Instrumenting:
    """Goes before the class of a shell's compiler."""

    def __call__(self, source: Any, *args: Any, **keywords: Any) -> Any:
        try:
            code = super().__call__(source, *args, **keywords)  # type: ignore[misc]
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        # An interactive statement echoes the values in it. A definition has none.
        if type(source) is ast.Interactive and all(type(x) in _DEFINITIONS for x in source.body):
            source = ast.Module(source.body, [])
        is_module = type(source) is ast.Module and type(code) is CodeType
        return instrumented(source, code) if is_module else code


def _earlier_cell(flags: int, file: str) -> Iterator[CodeType]:
    cell = compile_unwarned("".join(linecache.getlines(file)), file, flags | ast.PyCF_ONLY_AST)
    for statement in cell.body:
        tree = ast.Module([statement], [])
        yield instrumented(tree, compile_unwarned(tree, file, flags))


def load_ipython_extension(shell: Any) -> None:
    compiler = shell.compile
    if not isinstance(compiler, _Instrumenting):
        compiler.__class__ = type(type(compiler).__name__, (_Instrumenting, type(compiler)), {})
    importing.watch_imports(takes_own=True)
    importing.adopt_modules()
    flags = compiler.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    importing.adopt(getattr(compiler, "_filename_map", ()), partial(_earlier_cell, flags))


def unload_ipython_extension(shell: Any) -> None:
    """From now on all code runs as Python, whenever it was defined."""
    if isinstance(compiler := shell.compile, _Instrumenting):
        compiler.__class__ = type(compiler).__bases__[1]
    importing.stop()
