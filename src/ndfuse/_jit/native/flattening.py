"""Preparing short branches, so that LLVM can choose a value without jumping where that pays."""

import ast
from functools import lru_cache
from typing import Any

from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr
from ndfuse._jit.syntax.liveness import Liveness
from ndfuse._jit.syntax.names import Names

_HARMLESS = (loops.Handler, loops.Check, loops.Read, loops.Scope)
_MOST_CHECKS = 4


def _is_safe_anywhere(condition: Expr, defined: set[Expr]) -> bool:
    stack, seen = [condition], set[Expr]()
    while stack:
        if (value := stack.pop()) in defined or value.op in ("div", "library"):
            return False
        stack += (x for x in value.args if x not in seen)
        seen.update(value.args)
    return True


def _only_computes(block: loops.Block) -> bool:
    return all(type(x) is loops.Read or (type(x) is loops.Scope and not x.body) for x in block)


@lru_cache(8)
def _carried(loop: Any, liveness: Liveness) -> set[str]:
    targets = Names([getattr(loop, "target", None)]).bound
    return {x for x in Names(loop.body).bound - targets if x in liveness.before[loop.body[0]]}


def tests_a_bound(node: ast.If, loop: ast.stmt, liveness: Liveness) -> bool:
    """Whether an `if` with no final `else` compares a variable that the loop carries along.

    That is a running best, or a position that meets a wall.
    """
    last = node
    while len(last.orelse) == 1 and type(inner := last.orelse[0]) is ast.If:
        last = inner
    if last.orelse or type(test := node.test) is not ast.Compare:
        return False
    names = {x.id for x in (test.left, *test.comparators) if type(x) is ast.Name}
    return bool(names and names & _carried(loop, liveness))


def hinted(branch: loops.If, is_bound: bool) -> loops.If:
    """Say whether a branch that only computes should jump or select.

    A bound is seldom passed, so its jump is predicted, where each `select` would wait for the last.
    """
    if not _only_computes(branch.body):
        return branch
    is_unpredictable = not is_bound and _only_computes(branch.otherwise)
    return branch._replace(is_rare=is_bound, is_unpredictable=is_unpredictable)


def hoisted_checks(branch: loops.If) -> list[Expr]:
    """Take the checks out of a branch that only computes. Return what has to hold before it."""
    statements = [*branch.body, *branch.otherwise]
    checks = [x for x in statements if type(x) is loops.Check]
    if len(checks) > _MOST_CHECKS or not all(
        isinstance(x, _HARMLESS) and not (type(x) is loops.Scope and x.body) for x in statements
    ):
        return []
    defined = {value for x in statements for value in loops.definitions(x)}
    if not all(_is_safe_anywhere(x.condition, defined) for x in checks):
        return []
    found = []
    for block, is_skipped in (
        (branch.body, ~branch.condition),
        (branch.otherwise, branch.condition),
    ):
        found += [is_skipped | x.condition for x in block if type(x) is loops.Check]
        block[:] = [x for x in block if type(x) is loops.Scope]
    return found
