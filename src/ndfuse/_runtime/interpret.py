"""Evaluating with NumPy, one step at a time, where a kernel is not worthwhile or available."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, is_zero
from ndfuse._basics.layout import address_of, dense
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import (
    Count,
    Gather,
    Map,
    NativeCall,
    Patch,
    Reduce,
    Roll,
    Scan,
    Stack,
    View,
    leaf_step,
)
from ndfuse._graph.value import Result, Value, dependency_order, graph, replicas
from ndfuse._memory import pool
from ndfuse._runtime.commit import Store, commit
from ndfuse._runtime.structure import Structure


def compute(value: Value, operands: Sequence[Data], into: Data) -> None:
    step = value.step
    if isinstance(step, Patch):
        places = ((step.layout, 0),) * step.has_base + step.places
        for (layout, offset), operand in zip(places, operands, strict=True):
            np.copyto(layout.over(into, offset), operand, "unsafe")
        return
    if isinstance(step, Map):
        arrays, constants = iter(operands), iter(value.constants)
        args = [
            next(arrays if constant_dtype is None else constants)
            for constant_dtype in step.constants
        ]
        if isinstance(step.reference, np.ufunc):
            step.reference(*args, out=into)
            return
        result = step.reference(*args)
    elif isinstance(step, Reduce | Scan):
        result = step.reference(operands[0])
    elif isinstance(step, Roll):
        result = np.roll(operands[0], step.shifts, tuple(range(into.ndim)))
    elif isinstance(step, Stack):
        for slot, operand in zip(np.split(into, len(operands), step.axis), operands, strict=True):
            np.copyto(slot, operand.reshape(slot.shape), "unsafe")
        return
    elif isinstance(step, NativeCall):
        (result,) = step.function(*operands)
    elif isinstance(step, Count):
        result = step.layout.over(np.arange(step.layout.size))
    else:
        assert isinstance(step, Gather)
        offsets: Data = operands[1] + sum(
            axis * stride
            for axis, stride in zip(
                np.indices(step.layout.shape, sparse=True), step.strides, strict=True
            )
        )
        first = int(np.min(offsets))
        span = dense(step.layout.dtype, (int(np.max(offsets)) - first + 1,))
        result = span.over(operands[0], first)[offsets - first]
    np.copyto(into, result, "unsafe")


def without_kernel(value: Value) -> Result | None:
    """Evaluate a lone step that a kernel would not speed up, or return None.

    That is a quick elementwise step on whole arrays in memory, or an array of zeros.
    """
    step: Any
    step, operands, constants = value.step, value.operands, value.constants
    if step.is_quick_alone and settings.mode == "auto":
        args: list[Any] = [operand.data for operand in operands]
        if type(args[0]) is not np.ndarray or args[-1] is None:
            return None
        if constants:
            args.insert(step.constants[0] is None, constants[0])
        data, address = pool.allocate(step.layout)
        quiet().run(step.reference, *args, out=data)
        return value, leaf_step(step.layout), data, address
    if constants and not operands and is_zero(constants[0]) and not step.layout.is_on_gpu:
        zeros = pool.untouched(step.layout)
        return zeros and (value, leaf_step(step.layout), *zeros)
    return None


def _computed(targets: Sequence[Value]) -> list[Data]:
    order = dependency_order(targets)
    last_reader = {operand: value for value in order for operand in value.operands}
    found: dict[Value, Data] = {}
    for value in order:
        operands = [found[operand] for operand in value.operands]
        if value.data is not None:
            found[value] = value.data
        elif isinstance(value.step, View):
            found[value] = value.layout.over(operands[0], value.view_offset())
        else:
            found[value] = pool.allocate(value.layout)[0]
            compute(value, operands, found[value])
        for operand in value.operands:
            if last_reader[operand] is value and operand not in targets:
                found.pop(operand, None)
    return [found[target] for target in targets]


def interpret(
    values: Sequence[Value], structure: Structure, store: Store | None, changes: int
) -> bool:
    """Do as `Plan.run` does, on NumPy. Nothing is kept but the values that are wanted."""
    copies = replicas(structure.steps, structure.edges)
    for copy, value in zip(copies, values, strict=True):
        copy.data, copy.constants = value.data, value.constants
    if graph.changes != changes:
        return False
    found = quiet().run(_computed, copies[0].operands if store else copies[: structure.wanted])
    # That may have taken long, so retry only if this graph's own values have changed.
    changes = graph.changes
    if any(copy.data is not value.data for copy, value in zip(copies, values, strict=True)):
        return False
    if store:
        (source,) = found
        if np.may_share_memory(source, store.destination):
            source = source.copy()
        launch = partial(quiet().run, store.destination.__setitem__, ..., source)
        return commit(changes, (), launch, store)
    pairs = zip(values, found, strict=False)
    return commit(changes, [(x, leaf_step(x.layout), data, address_of(data)) for x, data in pairs])
