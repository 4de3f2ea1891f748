"""Sparing a loop whose arrays keep changing size the cost of a plan for each family.

Its graphs run on NumPy until one has been met often enough to repay planning. Only exactly rounded
work is run this way, and nothing is kept that a plan would not keep, so no result depends on which
way was taken.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import is_half
from ndfuse._graph.step import Leaf, Map, Patch, Roll, Stack, View
from ndfuse._graph.value import Value


@lru_cache(tuning.PLAN_CACHE_ENTRIES)
def _sizes_met(*_operations: str) -> Iterator[int]:
    return count()


forget_sizes = _sizes_met.cache_clear


def _is_exact(value: Value) -> bool:
    step = value.step
    if not isinstance(step, Map | Patch | Stack):
        return isinstance(step, Leaf | View | Roll)
    # What a NaN or a huge float becomes as an integer is not defined.
    is_cut = step.layout.dtype.kind in "iu" and any(
        operand.layout.dtype.kind not in "biu" for operand in value.operands
    )
    return (not isinstance(step, Map) or step.is_exact) and not (
        is_cut or is_half(step.layout.dtype)
    )


def cold_runs(values: Sequence[Value]) -> int:
    """Return how many times a new graph, whose first value is wanted, should run on NumPy."""
    if (
        next(_sizes_met(*[value.step.name for value in values])) < tuning.SIZES_PLANNED
        or values[0].layout.is_on_gpu
        or isinstance(values[0].step, View)
        or not all(map(_is_exact, values))
    ):
        return 0
    work = sum(
        max(x.layout.nbytes for x in (value, *value.operands)) + tuning.CALL_BYTES
        for value in values
        if not isinstance(value.step, Leaf | View)
    )
    return tuning.PLANNING_BYTES // work
