"""Moving checks out of short branches, so that LLVM can choose a value without jumping."""

from ndfuse._ir import loops
from ndfuse._ir.scalar import Expr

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
