"""A second reference, for the one case where NumPy's own answer is an accident.

An assignment between overlapping arrays acts as if its source were copied first. The exception is
a pair of vectors whose steps have the same sign but differ, as in `a[::2] = a[:5]`: NumPy 2.4 then
reads elements that it has already overwritten. A decorator may give either answer.
"""

import ast

import numpy as np


def copied(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def with_sources_copied(source):
    """Return a module's tree with `copied` around the source of each indexed assignment."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            node.value = ast.Call(ast.Name("copied", ast.Load()), [node.value], [])
    return ast.fix_missing_locations(tree)
