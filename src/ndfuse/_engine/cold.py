"""Running a graph on NumPy until it has been met often enough to repay planning.

A loop whose arrays change size meets each graph once. Only exactly rounded work is run this way,
and nothing is kept that a plan would not keep, so no result depends on which way was taken.
"""

from collections.abc import Sequence

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data
from ndfuse._graph.step import Map, View, leaf_step
from ndfuse._graph.value import Value, dependency_order
from ndfuse._memory import pool


def cold_runs(values: Sequence[Value]) -> int:
    """Return how many times NumPy can evaluate a graph in the time that planning it takes."""
    if not isinstance(values[0].step, Map):
        return 0
    work = 1
    for value in values:
        step = value.step
        if isinstance(step, Map) and step.is_exact:
            # What a NaN or a huge float becomes as an integer is not defined.
            if step.form.dtype.kind in "iu" and any(
                operand.form.dtype.kind not in "biu" for operand in value.operands
            ):
                return 0
            work += max(x.form.nbytes for x in (value, *value.operands)) + tuning.CALL_BYTES
        elif value.data is None and not isinstance(step, View):
            return 0
    return min(tuning.PLANNING_BYTES // work, tuning.MOST_COLD_RUNS)


def run_cold(target: Value, into: Data | None) -> None:
    """Evaluate a graph for which `cold_runs` is not 0, or write its result `into` an array."""
    found: dict[Value, Data] = {}
    for value in dependency_order([target]):
        step, operands = value.step, [found[operand] for operand in value.operands]
        if value.data is not None:
            found[value] = value.data
        elif isinstance(step, View):
            found[value] = step.form.over(operands[0], value.view_offset())
        else:
            assert isinstance(step, Map)
            data, address = (
                (into, 0) if into is not None and value is target else pool.allocate(step.form)
            )
            arrays, constants = iter(operands), iter(value.constants)
            args = [next(arrays if word is None else constants) for word in step.constants]
            if isinstance(step.reference, np.ufunc):
                step.reference(*args, out=data)
            else:
                np.copyto(data, step.reference(*args), "unsafe")
            found[value] = data
    if into is None:
        target.realise(leaf_step(target.form), data, address)
