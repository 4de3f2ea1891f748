"""The dispatcher: `apply` runs every elementwise operation, given its `Elementwise` record.

Small arrays in memory go to NumPy as they are. For all others the record gives a step, and the
policy says whether to record that step or to run now. If NumPy refuses small arguments they take
the second path too, which produces the error message.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.axes import broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import STANDARD, float64
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.layout import Shape
from ndfuse._basics.quiet import UNAVAILABLE, as_asked, error_state, quiet_states, runners
from ndfuse._basics.sizes import is_large
from ndfuse._basics.threads import lock
from ndfuse._core import handle
from ndfuse._core.calls import at_once
from ndfuse._core.contents import cheap_value, data_of, is_pending
from ndfuse._core.convert import NUMPY_SCALARS, SCALARS, as_array
from ndfuse._core.handle import (
    as_number,
    check_open,
    direct,
    holding,
    is_on_gpu,
    layout_of_array,
    storage_of,
)
from ndfuse._core.irregular import is_brief
from ndfuse._core.observe import observed
from ndfuse._core.policy import choose
from ndfuse._core.record import deferred, recorded
from ndfuse._core.scope import composite
from ndfuse._core.storage import graph_value, loan_for
from ndfuse._core.write import into, stored_result
from ndfuse._graph.operations import Elementwise
from ndfuse._graph.step import Map
from ndfuse._graph.value import pending

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

REFUSALS = (TypeError, ValueError, OverflowError)
DECLINED = (*REFUSALS, *UNAVAILABLE)


def apply(op: Elementwise, first: Any, *rest: Any, out: Any = None) -> NDArray:
    """Apply an operation to arrays, scalars, or anything that converts to an array."""
    if out is not None:
        return update(op, out, (first, *rest))
    if type(first) is handle.Array:
        a = first._data
        if a is None:
            if not rest:
                return record_plain(op, first)
            is_pair = len(rest) == 1 and rest[0] is not None
            return record_plain(op, first, rest[0]) if is_pair else by_step(op, (first, *rest))
        is_quick = a.size < settings.direct_below and first._storage.is_plain
    else:
        a = first
        is_quick = type(a) is float and settings.direct_below > 0 and _takes_foreign_data()
    # The commonest calls need no loop: the second operand is a scalar, or is like the first.
    try:
        if is_quick and not rest:
            return direct(runners[error_state()](op.reference, a))
        if is_quick and len(rest) == 1:
            b = rest[0]
            if type(b) is handle.Array and b._storage.is_plain and a is not first:
                b = b._data
                if b is not None and b.shape == a.shape:
                    return direct(runners[error_state()](op.reference, a, b))
            elif type(b) in SCALARS:
                return direct(runners[error_state()](op.reference, a, b))
    except DECLINED:
        reraise_if_users()
    a = b = None
    return on_data(op, (first, *rest))


def on_data(op: Elementwise, args: Sequence[Any]) -> NDArray:
    """Run an operation whose operands are all small and in memory, if the policy agrees.

    At medium sizes a few operations are quicker on NumPy, and many are quicker fused. It is not
    known how many will follow, so deferring starts once NumPy has spent what a launch would cost.
    """
    data, size, shape, is_plain, chain = [], 1, None, True, 0
    for arg in args:
        if type(arg) is handle.Array:
            item = arg._data
            if item is None:
                return by_step(op, args)
            if not arg._storage.is_plain:
                is_plain = False
            chain += arg._chain
        elif type(arg) in SCALARS:
            data.append(arg)
            continue
        elif type(arg) is np.ndarray and arg.dtype in STANDARD and _takes_foreign_data():
            item = arg
        else:
            return by_step(op, args)
        data.append(item)
        if shape is None:
            size, shape = item.size, item.shape
        elif item.shape != shape:
            size, shape = _broadcast(shape, item.shape)
    if shape is None and not _takes_foreign_data():
        return by_step(op, args)
    if size >= settings.record_from:
        chain += size * (item.itemsize if shape else 0)
        if not (is_plain and op.is_light and _suit_numpy(args, shape, chain)):
            return record_plain(op, *args) if len(args) == 2 else by_step(op, args)
    elif size >= settings.direct_below or not is_plain:
        chain += size * (item.itemsize if shape else 0)
        is_plain = is_plain and not settings.is_watched
        is_costly = not op.is_light or chain > tuning.CHAIN_BYTES
        is_settled = is_plain and not is_costly and size < settings.record_from
        if not is_settled and choose(size, () if is_plain else args, is_costly) != "run":
            return by_step(op, args, is_costly)
        if not is_plain:
            for arg in args:
                if type(arg) is handle.Array and arg._storage.closed:
                    check_open(arg)
    try:
        found = runners[error_state()](op.reference, *data)
    except DECLINED:
        reraise_if_users()
        return by_step(op, args)
    if shape is None and type(found) not in NUMPY_SCALARS:
        return by_step(op, args)
    result = direct(found)
    result._chain = chain if size >= tuning.CHAIN_FROM else 0
    return result if is_plain else observed(op.name, result, args, op.derivative)


def _suit_numpy(args: Sequence[Any], shape: Shape | None, chain: int) -> bool:
    """Whether large operands are irregular, and NumPy need not broadcast them, which is slow."""
    found = None
    for arg in args:
        if type(arg) not in SCALARS and arg.shape:
            if type(arg) is not handle.Array or arg._data.shape != shape:
                return False
            found = arg._data
    return found is not None and is_brief(found, chain)


def fused(op: Elementwise, *arrays: NDArray) -> NDArray:
    """Record an operation at any size, as one step of a larger piece of deferred work."""
    step = op.step(*map(layout_of_array, arrays))
    assert step is not None
    return deferred(step, *arrays, derivative=op.derivative)


def _takes_foreign_data() -> bool:
    """Whether an operand that is not an `NDArray` may go to NumPy without conversion."""
    return not (settings.is_watched or settings.uses_gpu) and settings.default_float is float64


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _broadcast(first: Shape, second: Shape) -> tuple[int, Shape]:
    """Return the size and shape that two shapes broadcast to. NumPy refuses those that do not."""
    try:
        shape = broadcast((first, second), "")
    except ValueError:
        return 0, first
    return math.prod(shape), shape


def record_plain(op: Elementwise, first: Any, second: Any = None) -> NDArray:
    """Like `by_step`, for one or two operands, and twice as fast in the common case."""
    x: Any = None
    y: Any = None
    a, b, is_waiting = first, second, False
    if type(first) is handle.Array and (storage := first._storage).is_plain:
        x = storage.value
        if x is not None and x.data is None:
            is_waiting = True
        if first._data is not None and not first._data.ndim:
            x, a = None, _number(first)
        elif x is None or first._window is not None or storage.loan is not None:
            x = cheap_value(first)
    if type(second) is handle.Array and (storage := second._storage).is_plain:
        y = storage.value
        if y is not None and y.data is None:
            is_waiting = True
        if second._data is not None and not second._data.ndim:
            y, b = None, _number(second)
        elif y is None or second._window is not None or storage.loan is not None:
            y = cheap_value(second)
    step, number = None, None
    operands: tuple[Any, ...]
    if settings.is_watched or error_state() not in quiet_states:
        pass
    elif x is None:
        if y is not None and type(a) in SCALARS:
            step, operands, number = op.step(type(a), y.layout), (y,), a
    elif y is not None:
        step, operands = op.step(x.layout, y.layout), (x, y)
    elif second is None:
        step, operands = op.step(x.layout), (x,)
    elif type(b) in SCALARS:
        step, operands, number = op.step(x.layout, type(b)), (x,), b
    # The policy would record plain work that is large, or that can join pending work.
    if (
        step is not None
        and (step.layout.size >= settings.record_from or (is_waiting and settings.mode != "eager"))
        and (type(number) is not int or number in step.limits)
        and step.layout.shape
    ):
        return holding(pending(step, operands, () if number is None else (number,)))
    return by_step(op, (first,) if second is None else (first, second))


def by_step(
    op: Elementwise, args: Sequence[Any], is_costly: bool = False, reads_numbers: bool = True
) -> NDArray:
    """Record an operation's step, or run it now, as the policy says.

    If it `reads_numbers`, a 0-d array in memory counts as a scalar, which needs no value.
    """
    keys: list[Any] = []
    operands = []
    constants: tuple[Any, ...] = ()
    is_usual = not settings.is_watched
    for arg in args:
        if type(arg) is handle.Array:
            storage = arg._storage
            value: Any = storage.value
            is_whole = arg._data is None and arg._window is None and storage.loan is None
            if value is None or not (is_whole and is_usual and storage.is_plain):
                if reads_numbers and arg._data is not None and (number := _number(arg)) is not None:
                    keys.append(type(number))
                    constants += (number,)
                    continue
                value = cheap_value(arg)
                is_usual = is_usual and value is not None and storage.is_plain
            keys.append(value.layout if value else layout_of_array(arg))
            operands.append(value)
        elif type(arg) in SCALARS:
            keys.append(type(arg))
            constants += (arg,)
        else:
            return _with_arrays(op, *args)
    if not operands:
        return _with_arrays(op, *args)
    step = op.step(*keys)
    for constant in constants:
        if type(constant) is int and step and constant not in step.limits:
            step = None
    if step and choose(step.layout.size, args, is_costly or not op.is_light) != "run":
        if is_usual and step.layout.shape:
            return holding(pending(step, tuple(operands), constants))
        return _observed_step(op, step, args, tuple(operands), constants)
    del operands
    return at_once(op.name, op.reference, *args, derivative=op.derivative)


def _number(x: NDArray) -> Any:
    """Return the scalar in a plain 0-d array that nothing watches, or else None."""
    if x._data.ndim or settings.is_watched or settings.uses_gpu or not x._storage.is_plain:
        return None
    number = x._data[()]
    return number if type(number) in SCALARS else None


def _observed_step(
    op: Elementwise, step: Map, args: Sequence[Any], operands: Any, constants: tuple[Any, ...]
) -> NDArray:
    """Record a step whose operands may be shared, managed or watched."""
    if None in operands:
        given = zip(args, step.constants, strict=True)
        result = recorded(
            step, [x for x, constant_dtype in given if constant_dtype is None], constants
        )
    else:
        result = holding(pending(step, operands, constants))
    return as_number(observed(op.name, result, args, op.derivative))


@composite
def _with_arrays(op: Elementwise, *args: Any) -> NDArray:
    """Convert the arguments that are not scalars. If all are, convert one that has a dtype."""
    given = [x if type(x) in SCALARS else as_array(x, op.name) for x in args]
    if handle.Array not in map(type, given):
        first = next((n for n, x in enumerate(given) if isinstance(x, np.generic)), 0)
        given[first] = as_array(given[first], op.name)
    return by_step(op, given, reads_numbers=False)


def update(op: Elementwise, out: Any, args: Sequence[Any]) -> NDArray:
    """Store the result in `out`, atomically with respect to writes by signal handlers."""
    if type(out) is not handle.Array or settings.is_watched:
        return _stored_afterwards(op, out, *args)
    storage, layout = out._storage, out._storage.layout
    # Most large updates just give a whole array a new pending value.
    is_whole = out._data is None and out._window is None and storage.loan is None
    if not (is_whole and storage.value and layout and layout.size >= settings.record_from):
        if _suits_numpy(op, args, out) and _by_numpy(op, args, out):
            return out
        storage = storage_of(out)
    attempt = _scoped_attempt if settings.needs_scopes else _attempt
    with lock:
        while not attempt(out, op, args, storage.version):
            # A signal handler wrote to `out` first, and might on every retry. Fall back to a single
            # NumPy call, which it cannot interrupt.
            if _is_one_call(op, args, out):
                _loan = loan_for(storage)
                if _by_numpy(op, args, out):
                    break
    return out


def _attempt(out: NDArray, op: Elementwise, args: Sequence[Any], version: int) -> bool:
    is_pair = len(args) == 2 and out._data is None and args[1] is not None
    try:
        result = record_plain(op, args[0], args[1]) if is_pair else on_data(op, args)
    except FloatingPointError as error:
        store_regardless(error, update, op, out, args)
        raise
    return stored_result(out, result, op.name, version)


_scoped_attempt = composite(_attempt)


@composite
def _stored_afterwards(op: Elementwise, out: Any, *args: Any) -> NDArray:
    try:
        result = apply(op, *args)
    except FloatingPointError as error:
        store_regardless(error, update, op, out, args)
        raise
    return into(out, result, op.name)


def store_regardless(error: FloatingPointError, store: Callable[..., object], *args: Any) -> None:
    """Make an update whose result raised `error`: NumPy writes it, and reports the condition then.

    `check_finite` has an error of its own, which is left as it is.
    """
    if type(error) is FloatingPointError:
        with np.errstate(all="ignore"):
            store(*args)


def _by_numpy(op: Elementwise, args: Sequence[Any], out: NDArray) -> bool:
    """Make an update by one call of NumPy. Return False if NumPy refuses it."""
    data = [data_of(x) if type(x) is handle.Array else x for x in args]
    _loan = loan_for(storage_of(out))
    try:
        as_asked().run(op.reference, *data, out=data_of(out))
    except REFUSALS:
        reraise_if_users()
        return False
    return True


def _suits_numpy(op: Elementwise, args: Sequence[Any], out: NDArray) -> bool:
    """Whether one call of NumPy should make an update in place."""
    layout = layout_of_array(out)
    is_exact = op.is_light or layout.dtype.kind not in "fc"
    if is_large(layout.size):
        is_irregular = out._data is not None and is_brief(layout)
        is_better = is_exact and (is_irregular or graph_value(storage_of(out)) is None)
    elif layout.size < tuning.CHAIN_FROM or settings.mode == "eager":
        is_better = True
    else:
        # An update would end a chain anyway, unless it can join pending work and stay deferred.
        is_waiting = any(type(x) is handle.Array and is_pending(x) for x in args)
        is_better = is_exact and not (is_waiting and out._window is None)
    return is_better and _is_one_call(op, args, out)


def _is_one_call(op: Elementwise, args: Sequence[Any], out: NDArray) -> bool:
    """Whether one call of NumPy can make an update, with no risk of failing halfway."""
    # NumPy finds a negative power of an integer only once it has written to part of the result.
    if type(op.reference) is not np.ufunc or op.reference is np.power:
        return False
    arrays = [x for x in (*args, out) if type(x) not in SCALARS]
    return all(type(x) is handle.Array and not is_on_gpu(x) for x in arrays)
