"""What the names in a program mean on NumPy and on ndfuse, and running it on both."""

import ast
import collections
import contextlib
import copy
import functools
import pickle
import types

import ml_dtypes
import numpy as np
from sources import defined

import ndfuse as nd


class InvalidProgram(Exception):
    """NumPy cannot run it, as is usual after a line has been taken out."""


@functools.lru_cache(256)
def _whole_numbers(seed, shape):
    return np.random.default_rng(seed).integers(-9, 10, shape, np.int8)


def numbers(seed, shape, dtype, order="C"):
    data, kind = _whole_numbers(seed, shape), np.dtype(dtype).kind
    if kind == "c":
        data = data + 1j * _whole_numbers(seed + 1, shape)
    return np.array({"u": abs(data), "b": data > 0}.get(kind, data), dtype, order=order)


# `nd.jit` cannot see that a cache is pure. It trusts a function of ndfuse's, so this poses as one.
_traceable_numbers = types.FunctionType(
    numbers.__code__, globals() | {"__name__": "ndfuse._ops"}, None, numbers.__defaults__
)


def _refused(kind, line, scope):
    try:
        exec(line, scope)
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} from {line}")


def _assert_closed(x):
    assert x.is_closed
    _refused(nd.ClosedArrayError, "x + 1", {"x": x})


def _nothing(*args):
    pass


def _add_at(x, indices, updates, axis):
    np.add.at(x, (slice(None),) * axis + (indices,), np.array(updates))


_BOTH = {"np": np, "bfloat16": ml_dtypes.bfloat16, "copy": copy}
_BOTH |= {"pickle": pickle}

# Each name's meaning on NumPy, and on ndfuse.
_EACH = {
    "xp": (np, nd),
    "jit": (lambda function: function, nd.jit(strict=True)),
    "numbers": (numbers, _traceable_numbers),
    # NumPy itself misses some overlaps in assignment, so it is given a copy.
    "fresh": (np.copy, lambda x: x),
    "add_at": (_add_at, lambda x, *given: nd.scatter_update(x, *given[:2], "add", given[2])),
    "windows": (np.lib.stride_tricks.sliding_window_view, nd.sliding_window_view),
    "evaluate": (_nothing, nd.evaluate),
    "share": (np.asarray, lambda x: nd.asarray(x, copy=False)),
    "export": (np.asarray, np.asarray),
    "writable": (np.asarray, lambda x: x.numpy(writable=True)),
    "Manager": (contextlib.nullcontext, nd.NDManager),
    "Workspace": (contextlib.nullcontext, nd.Workspace),
    "attach": (_nothing, nd.NDArray.attach),
    "detach": (_nothing, nd.NDArray.detach),
    "close": (_nothing, nd.NDArray.close),
    "assert_closed": (_nothing, _assert_closed),
}


def words(xp):
    """Return the globals of a program. `show` adds a copy of an array to `seen`."""
    seen = []
    scope = _BOTH | {name: meanings[xp is nd] for name, meanings in _EACH.items()}
    scope |= {"seen": seen, "show": lambda x: seen.append(np.array(x))}
    scope["blocks"] = contextlib.ExitStack()
    scope["refused"] = lambda kind, line: _refused(kind, line, scope)
    return scope


class _HoldingOperands(ast.NodeTransformer):
    """NumPy writes a result over a large operand that has no name, and so gives it that layout."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        node.left, node.right = (
            ast.Call(ast.Name("held"), [x], []) for x in (node.left, node.right)
        )
        return node


def _holding(text):
    return ast.unparse(_HoldingOperands().visit(ast.parse(text)))


def run(text, xp, /, execute=exec, **more):
    """Return what a program shows."""
    scope = words(xp)
    scope |= more
    if xp is np and execute is exec:
        recent = collections.deque(maxlen=16)
        scope["held"] = lambda x: recent.append(x) or x
    elif execute is exec and "@jit" in text:
        execute = defined
    try:
        with scope["blocks"]:
            execute(_holding(text) if "held" in scope else text, scope)
        return scope["seen"]
    except Exception as error:
        if xp is np:
            raise InvalidProgram from error
        raise
    finally:
        # The scope refers to itself, and its arrays would wait for the collector.
        scope.clear()


def assert_same(found, expected):
    for number, (one, other) in enumerate(zip(found, expected, strict=True)):
        if other.dtype == object:
            raise InvalidProgram
        if one.dtype != other.dtype or not np.array_equal(one, other):
            np.testing.assert_array_equal(one, other, f"show number {number}", strict=True)


def compare(text):
    expected = run(text, np)
    assert_same(run(text, nd), expected)
