"""Shrinks a failing program by deleting statements, for as long as it fails in the same way."""

import ast
import dataclasses
import re
import time

# Without these a `while` might never end.
LOOP_BOUND = re.compile(r"tries\d+ \+= 1|if tries\d+ > k:\s+break")


def places(node, inside_run=False):
    """Yield each list of statements and position in it that may be edited, outermost first."""
    inside_run = inside_run or getattr(node, "name", None) == "run"
    for field in ("body", "orelse", "finalbody", "handlers"):
        block = getattr(node, field, [])
        for position, statement in enumerate(block):
            if isinstance(statement, ast.Pass) or LOOP_BOUND.fullmatch(ast.unparse(statement)):
                continue
            is_helper = getattr(statement, "name", "run") not in ("run", "make", "Model")
            if field != "handlers" and (inside_run or is_helper):
                yield block, position
            if inside_run or not is_helper:
                yield from places(statement, inside_run)


def replacements(statement):
    """Return what may stand in a statement's place: nothing, or one of its parts."""
    match statement:
        case ast.If() | ast.For() | ast.While() | ast.Try():
            return [[], statement.body, *[statement.orelse] * bool(statement.orelse)]
        case ast.With():
            return [[], statement.body]
        case ast.Return(value=ast.Tuple(elts=items)):
            return [[], *([ast.Return(item)] for item in items)]
    return [[]]


def smaller_sources(source):
    tree = ast.parse(source)
    for block, position in list(places(tree)):
        original = block[:]
        for replacement in replacements(block[position]):
            block[position : position + 1] = replacement
            block[:] = block or [ast.Pass()]
            candidate = ast.unparse(tree) + "\n"
            block[:] = original
            try:
                compile(candidate, "<candidate>", "exec")
            except SyntaxError:
                continue
            yield candidate


def shrink(program, verdict, check, seconds):
    """Return the smallest program found that `check` fails likewise, and its verdict."""
    deadline, tried = time.monotonic() + seconds, set()
    while True:
        for source in sorted(smaller_sources(program.source), key=len):
            if source in tried:
                continue
            if time.monotonic() > deadline:
                return program, verdict
            tried.add(source)
            candidate = dataclasses.replace(program, source=source)
            if (outcome := check(candidate)).kind == verdict.kind:
                program, verdict = candidate, outcome
                break
        else:
            return program, verdict
