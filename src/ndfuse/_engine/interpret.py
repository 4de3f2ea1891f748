"""Evaluating with NumPy, one step at a time, where a kernel would not pay or cannot be had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import address_of, dense
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import (
    Count,
    Gather,
    Map,
    Patch,
    Product,
    Reduce,
    Roll,
    Scan,
    Stack,
    View,
    leaf_step,
)
from ndfuse._graph.value import Value, dependency_order
from ndfuse._memory import pool


def compute(value: Value, operands: Sequence[Data], into: Data) -> None:
    step = value.step
    if isinstance(step, Patch):
        places = ((step.form, 0),) * step.has_base + step.places
        for (form, offset), operand in zip(places, operands, strict=True):
            np.copyto(form.over(into, offset), operand, "unsafe")
        return
    if isinstance(step, Map):
        arrays, constants = iter(operands), iter(value.constants)
        args = [next(arrays if word is None else constants) for word in step.constants]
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
    elif isinstance(step, Product):
        (result,) = step.function(*operands)
    elif isinstance(step, Count):
        result = step.form.over(np.arange(step.form.size))
    else:
        assert isinstance(step, Gather)
        offsets: Data = operands[1] + sum(
            axis * stride
            for axis, stride in zip(
                np.indices(step.form.shape, sparse=True), step.strides, strict=True
            )
        )
        first = int(np.min(offsets))
        span = dense(step.form.dtype, (int(np.max(offsets)) - first + 1,))
        result = span.over(operands[0], first)[offsets - first]
    np.copyto(into, result, "unsafe")


def run_alone(value: Value) -> bool:
    """Evaluate an elementwise value by NumPy, if its operands are whole arrays in memory."""
    step: Any = value.step
    args: list[Any] = [operand.data for operand in value.operands]
    if type(args[0]) is not np.ndarray or args[-1] is None or settings.mode != "auto":
        return False
    if value.constants:
        args.insert(step.constants[0] is None, value.constants[0])
    data, address = pool.allocate(step.form)
    quiet().run(step.reference, *args, out=data)
    value.realise(leaf_step(step.form), data, address)
    return True


def interpret(targets: Sequence[Value], into: Data | None) -> None:
    """Evaluate `targets`, or write the only one `into` an array. Nothing else is kept."""
    order = dependency_order(targets)
    last_reader = {operand: value for value in order for operand in value.operands}
    found: dict[Value, Data] = {}
    for value in order:
        operands = [found[operand] for operand in value.operands]
        if value.data is not None:
            found[value] = value.data
        elif into is not None and value is targets[0]:
            compute(value, operands, into)
        elif isinstance(value.step, View):
            found[value] = value.form.over(operands[0], value.view_offset())
        else:
            found[value] = pool.allocate(value.form)[0]
            compute(value, operands, found[value])
        for operand in value.operands:
            if last_reader[operand] is value and operand not in targets:
                found.pop(operand, None)
    for target in targets if into is None else ():
        target.realise(leaf_step(target.form), found[target], address_of(found[target]))
