"""Cutting a failing program down, to lines that a person can read."""

import ast
import itertools
import textwrap


def _simpler_lines(line):
    """Yield the line with each of its expressions in turn replaced by one inside it."""
    code = line.strip()
    try:
        tree = ast.parse(code)
    except SyntaxError:
        return
    indent = line.removesuffix(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call | ast.BinOp | ast.Subscript | ast.UnaryOp | ast.Compare):
            for inner in ast.walk(node):
                is_array = isinstance(inner, ast.Call | ast.BinOp | ast.Subscript | ast.Name)
                if is_array and inner is not node:
                    middle = f"({code[inner.col_offset : inner.end_col_offset]})"
                    whole = code[: node.col_offset] + middle + code[node.end_col_offset :]
                    try:
                        yield textwrap.indent(ast.unparse(ast.parse(whole)), indent)
                    except SyntaxError:
                        continue


def _simpler(lines, number):
    for count in (16, 4, 1):
        yield lines[: max(0, number + 1 - count)] + lines[number + 1 :]
    for line in _simpler_lines(lines[number]):
        yield [*lines[:number], *line.splitlines(), *lines[number + 1 :]]


def shrink(text, fails):
    """Yield ever shorter programs for which `fails` holds."""
    lines = text.splitlines()
    # Whole lines go first, since that is quicker.
    for attempts in (3, None):
        has_shrunk = True
        while has_shrunk:
            has_shrunk, number = False, len(lines)
            while (number := min(number, len(lines)) - 1) >= 0:
                for fewer in itertools.islice(_simpler(lines, number), attempts):
                    if len("".join(fewer)) < len("".join(lines)) and fails("\n".join(fewer)):
                        lines, has_shrunk = fewer, True
                        yield "\n".join(lines)
                        break
