"""Sparing a loop whose arrays keep changing size the cost of a plan for each size.

Its graphs run on NumPy until one has been met often enough to repay planning. Only exactly rounded
work is run this way, and nothing is kept that a plan would not keep, so no result depends on which
way was taken.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, is_half
from ndfuse._engine.interpret import compute
from ndfuse._graph.step import Leaf, Map, Patch, View, leaf_step
from ndfuse._graph.value import Value, dependency_order
from ndfuse._memory import pool


@lru_cache(tuning.PLAN_CACHE_ENTRIES)
def _sizes_met(*_operations: str) -> Iterator[int]:
    return count()


def _is_exact(value: Value) -> bool:
    step = value.step
    if not isinstance(step, Map | Patch):
        return isinstance(step, Leaf | View)
    # What a NaN or a huge float becomes as an integer is not defined.
    is_cut = step.form.dtype.kind in "iu" and any(
        operand.form.dtype.kind not in "biu" for operand in value.operands
    )
    return (isinstance(step, Patch) or step.is_exact) and not (is_cut or is_half(step.form.dtype))


def cold_runs(values: Sequence[Value]) -> int:
    """Return how many times a new graph, whose first value is wanted, should run on NumPy."""
    if (
        next(_sizes_met(*[value.step.name for value in values])) < tuning.SIZES_PLANNED
        or values[0].form.is_on_gpu
        or isinstance(values[0].step, View)
        or not all(map(_is_exact, values))
    ):
        return 0
    work = sum(
        max(x.form.nbytes for x in (value, *value.operands)) + tuning.CALL_BYTES
        for value in values
        if not isinstance(value.step, Leaf | View)
    )
    return tuning.PLANNING_BYTES // work


def run_cold(target: Value, into: Data | None) -> None:
    """Evaluate a graph for which `cold_runs` is not 0, or write its result `into` an array."""
    found: dict[Value, Data] = {}
    for value in dependency_order([target]):
        operands = [found[operand] for operand in value.operands]
        if value.data is not None:
            found[value] = value.data
        elif isinstance(value.step, View):
            found[value] = value.form.over(operands[0], value.view_offset())
        elif value is target and into is not None:
            compute(value, operands, into)
        else:
            found[value], address = pool.allocate(value.form)
            compute(value, operands, found[value])
    if into is None:
        target.realise(leaf_step(target.form), found[target], address)
