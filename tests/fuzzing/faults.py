"""Running a program while things go wrong. A statement that is cut short is simply run again.

So whatever a `MemoryError` or a Ctrl-C damages shows as a disagreement with NumPy.
"""

import ast
import random
import sys
from unittest import mock

import numpy as np

import ndfuse as nd
from fuzzing.words import assert_same, run
from ndfuse._memory import Pool


def _compare(text, attempt):
    """`attempt(statement, go, choices)` returns whether it ran the statement to its end."""

    def execute(text, scope):
        for statement in ast.parse(text).body:
            code = compile(ast.Module([statement], []), "<program>", "exec")
            choices = random.Random(ast.unparse(statement))
            while not attempt(statement, lambda: exec(code, scope), choices):  # noqa: B023
                pass

    expected = run(text, np)
    assert_same(run(text, nd, execute), expected)


def _starved(statement, go, choices):
    allocate, take = Pool.allocate, Pool.take
    left = choices.choice([0, 0, 1, 2, 3, 5, 8, -1])

    def scarce(function):
        def call(*args):
            nonlocal left
            if (left := left - 1) == -1:
                raise MemoryError
            return function(*args)

        return call

    with mock.patch.multiple(Pool, allocate=scarce(allocate), take=scarce(take)):
        try:
            go()
        except MemoryError:
            return False
    return True


def _interrupted(statement, go, choices):
    """Raise on entry to a function, as a signal can. Writes are spared: they may have happened."""
    is_write = isinstance(statement, ast.AugAssign) or any(
        isinstance(target, ast.Subscript) for target in getattr(statement, "targets", ())
    )
    left = -1 if is_write else int(2 ** choices.uniform(0, 16))

    def count(frame, event, argument):
        nonlocal left
        if "ndfuse" in frame.f_globals.get("__name__", "") and (left := left - 1) == 0:
            raise KeyboardInterrupt

    # Python drops an interrupt that lands in a finaliser.
    with mock.patch.object(sys, "unraisablehook", lambda _: None):
        before = sys.gettrace()
        try:
            sys.settrace(count)
            go()
        except KeyboardInterrupt:
            return False
        finally:
            sys.settrace(before)
    return True


def compare_starved(text):
    _compare(text, _starved)


def compare_interrupted(text):
    _compare(text, _interrupted)
