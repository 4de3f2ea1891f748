"""Avoiding the cost of planning in a loop whose arrays keep changing size.

Such graphs run on NumPy until one has been seen often enough to be worth planning. Only exactly
rounded work runs this way, and it stores the same values that a plan would, so results are the same
on either path.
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
    # Casting a NaN or a huge float to an integer is undefined.
    is_cut = step.layout.dtype.kind in "iu" and any(
        operand.layout.dtype.kind not in "biu" for operand in value.operands
    )
    return (not isinstance(step, Map) or step.is_exact) and not (
        is_cut or is_half(step.layout.dtype)
    )


def cold_runs(values: Sequence[Value]) -> int:
    """Return how many times to run a new graph on NumPy first. `values[0]` is its result."""
    # A long graph takes longer to plan, so fewer sizes of it are planned on trust.
    met = next(_sizes_met(*[value.step.name for value in values]))
    if (
        met * max(len(values) // tuning.SHORT, 1) < tuning.SIZES_PLANNED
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
    return (tuning.PLANNING_BYTES + len(values) * tuning.PLANNING_BYTES_PER_VALUE) // work
