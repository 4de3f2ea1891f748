"""Evaluating with NumPy, one step at a time, where a kernel would not pay or cannot be had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import address_of, dense
from ndfuse._basics.quiet import quiet
from ndfuse._graph.step import Count, Gather, Map, Patch, Product, Reduce, Scan, View, leaf_step
from ndfuse._graph.value import Value, dependency_order
from ndfuse._memory import pool


def _data(value: Value) -> Data:
    if isinstance(value.step, View):
        return value.form.over(_data(value.operands[0]), value.view_offset())
    assert value.data is not None
    return value.data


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
    elif isinstance(step, Product):
        (result,) = step.function(*operands)
    elif isinstance(step, Count):
        result = step.form.over(np.arange(step.form.size))
    else:
        assert isinstance(step, Gather)
        offsets: Data = operands[1] + sum(
            axis * stride
            for axis, stride in zip(
                np.indices(step.form.shape, sparse=True), step.window.strides, strict=True
            )
        )
        first = int(np.min(offsets))
        span = dense(step.form.dtype, (int(np.max(offsets)) - first + 1,))
        result = span.over(operands[0], first)[offsets - first]
    np.copyto(into, result, "unsafe")


def run_alone(value: Value) -> bool:
    """Evaluate an elementwise value by NumPy, if its operands are whole arrays in memory."""
    step = value.step
    assert isinstance(step, Map)
    args: list[Any] = [operand.data for operand in value.operands]
    if settings.mode != "auto" or type(args[0]) is not np.ndarray or args[-1] is None:
        return False
    if value.constants:
        args.insert(step.constants[0] is None, value.constants[0])
    data = quiet().run(step.reference, *args)
    if type(data) is not np.ndarray:
        return False
    value.realise(leaf_step(step.form), data, address_of(data))
    return True


def interpret(targets: Sequence[Value], into: Data | None) -> None:
    """Evaluate `targets`, or write the only one `into` an array."""
    order = dependency_order(targets)[::-1]
    with np.errstate(all="ignore"):
        while order:
            value = order.pop()
            if into is not None and not order:
                compute(value, list(map(_data, value.operands)), into)
            elif value.data is None and not isinstance(value.step, View):
                data, address = pool.allocate(value.form)
                compute(value, list(map(_data, value.operands)), data)
                value.realise(leaf_step(value.form), data, address)
