"""Adding steps to the graph. Elementwise steps come through `dispatch`, and all others here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends import cuda
from ndfuse._basics import tuning
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, one_device
from ndfuse._basics.dtypes import Data, DType, is_bfloat16
from ndfuse._basics.layout import Layout, Shape, dense
from ndfuse._basics.quiet import as_asked
from ndfuse._core import handle
from ndfuse._core.calls import at_once, device_for
from ndfuse._core.contents import cheap_value, data_of, is_pending, memory_of, snapshot
from ndfuse._core.convert import as_array, copied
from ndfuse._core.handle import (
    adopt,
    as_number,
    device_of,
    direct,
    holding,
    is_on_gpu,
    layout_of_array,
)
from ndfuse._core.irregular import is_odd_cut
from ndfuse._core.library import twin_of
from ndfuse._core.observe import observed
from ndfuse._core.policy import choose, defers
from ndfuse._graph.operations import Derivative, Reduction, copy_step, unchanged
from ndfuse._graph.step import (
    Gather,
    Patch,
    Roll,
    Step,
    gather_step,
    patch_step,
    roll_step,
    stack_step,
)
from ndfuse._graph.value import leaf, pending
from ndfuse._memory import pool
from ndfuse._runtime.force import force

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def recorded(
    step: Step, arrays: Sequence[NDArray] = (), constants: tuple[Any, ...] = ()
) -> NDArray:
    """Return the array for a step that reads `arrays`. No tape or manager sees it.

    Shared memory may change at any time. The step reads a snapshot of it if that is smaller than
    the result, and otherwise runs at once.
    """
    operands, shared = [], []
    for x in arrays:
        value = x._storage.value
        if value is None or x._window or x._storage.loan is not None or settings.is_watched:
            value = cheap_value(x)
        if value is None:
            keeps_strides = type(step) is Gather
            if _snapshot_bytes(layout_of_array(x), keeps_strides) < step.layout.nbytes:
                value = snapshot(x, keeps_strides)
            else:
                # While this list refers to the memory, no kernel will write its result over it.
                shared.append(memory_of(x))
                value = leaf(shared[-1])
        operands.append(value)
    result = pending(step, tuple(operands), constants)
    if shared:
        del operands, value
        force(result)
    return holding(result)


def _snapshot_bytes(layout: Layout, keeps_strides: bool) -> int:
    low, high = layout.span
    return (
        (high - low + 1) * layout.dtype.itemsize
        if keeps_strides or layout.repeats
        else layout.nbytes
    )


def deferred(step: Step, *args: Any, derivative: Derivative | None = None) -> NDArray:
    """Return the result of an operation whose step reads the arrays among `args`."""
    arrays, is_usual = [], not settings.is_watched
    for x in args:
        if type(x) is handle.Array:
            arrays.append(x)
            is_usual = is_usual and x._storage.is_plain
    result = recorded(step, arrays)
    return result if is_usual else observed(step.name, result, args, derivative)


def _whole_work(op: Reduction, x: NDArray, dtype: DType | None) -> int:
    """Return the work of reducing all of an array in memory, which depends only on its layout.

    NumPy is so quick along contiguous memory that a launch pays off only at larger sizes. A block
    with an odd width is larger still, since each width needs a plan of its own.
    """
    data: Data | None = x._data
    if data is not None and data.flags.forc:
        size, given, is_dense = data.size, data.dtype, True
    else:
        layout = layout_of_array(x)
        size, given, is_dense = layout.size, layout.dtype, layout.is_dense
        steps = [layout.strides[axis] for axis in layout.order]
        if not is_dense and (len(steps) != 2 or steps[1] != 1 or steps[0] < tuning.SHORT):
            return size
        if not is_dense and is_odd_cut((layout.shape[layout.order[1]],), (steps[0],)):
            size //= tuning.WHOLE_FACTOR
    if op.stops_early and is_dense and given.kind == "b":
        return 0
    is_cast = op.has_identity and (given.itemsize < 4 or (dtype or given) != given)
    return size // (tuning.WHOLE_CAST_FACTOR if is_cast else tuning.WHOLE_FACTOR)


def reduce(
    op: Reduction, x: Any, axis: Axes, keepdims: bool, dtype: DType | None = None
) -> NDArray:
    """Reduce some axes of an array."""
    if type(x) is not handle.Array:
        x = as_array(x, op.name)
    data = x._data
    # NumPy accepts an axis for a 0-d array, so that case must go through our own check.
    is_small = (
        data is not None and data.size < settings.direct_below and (axis is None or data.ndim)
    )
    if op.stops_early and axis is None and data is not None and data.dtype.kind == "b":
        is_small = is_small or (settings.direct_below > 0 and data.flags.forc)
    if not is_small:
        work = x.size if axis is not None or is_pending(x) else _whole_work(op, x, dtype)
        is_deferred = choose(work, (x,)) != "run"
        if is_deferred or settings.is_watched or not x.ndim or is_on_gpu(x):
            data = None
        elif data is None:
            data = data_of(x)
    if data is not None and x._storage.is_plain:
        try:
            found = as_asked().run(op.reference, np.asarray(data), axis, dtype, keepdims)
            return direct(found) if is_small else adopt(found)
        except (TypeError, ValueError):
            pass
    layout, is_deferred = layout_of_array(x), not is_small and is_deferred
    if not (axis is None or type(axis) is int):
        axis = listed_axes(axis, len(layout.shape), op.name)
    axes, step = op.step(layout, axis, dtype, keepdims := bool(keepdims))
    if step is None or not is_deferred:
        return at_once(op.name, op.reference, x, axes, dtype, keepdims, derivative=op.derivative)
    result = recorded(step, (x,))
    if settings.is_watched or not x._storage.is_plain:
        observed(op.name, result, (x, axes, dtype, keepdims), op.derivative)
    return result if step.layout.shape else as_number(result)


def converted(x: NDArray, layout: Layout) -> NDArray:
    """Return a copy of `x` that is cast and broadcast to a dense layout, on its own device."""
    data = x._data
    if data is not None and layout.size < settings.direct_below and x._storage.is_plain:
        copy: Data = np.ndarray(layout.shape, layout.dtype, None, 0, layout.byte_strides)
        as_asked().run(copy.__setitem__, ..., np.asarray(data))
        return direct(copy)
    if settings.uses_gpu:
        layout = layout.on(device_of(x))
    if defers(layout, x):
        return deferred(copy_step(layout), x, derivative=(unchanged,))
    return filled(layout, x)


def filled(layout: Layout, contents: Any) -> NDArray:
    """Return an array of a dense layout. It is on the device of `contents`, if that has one."""
    if settings.uses_gpu:
        if type(contents) is not handle.Array:
            contents = copied(np.asarray(contents))
        layout = layout.on(device_of(contents))
        if layout.is_on_gpu and defers(layout, contents):
            return converted(contents, layout)
    return at_once("copy", _filled, layout, contents, derivative=(None, unchanged))


def _filled(layout: Layout, contents: Any) -> Data:
    data, _ = pool.allocate(layout)
    np.copyto(data, contents, "unsafe")
    return data


@twin_of(_filled)
def _filled_on_gpu(cupy: Any, layout: Layout, contents: Any) -> Any:
    if is_bfloat16(layout.dtype):
        return NotImplemented
    data = cuda.allocate(layout).as_cupy()
    cupy.copyto(data, contents, "unsafe")
    return data


# No tape sees the steps below: their callers give the derivatives.


def gather(x: NDArray, window: Layout, offsets: NDArray) -> NDArray:
    """Defer reading `x`'s memory through `window`, with each element moved by one of `offsets`.

    `offsets` is int64, counts elements, and broadcasts to the window's shape. The caller has made
    sure that every element read lies inside `x`.
    """
    device = one_device([device_of(x), device_of(offsets)], "index")
    step = gather_step(dense(window.dtype, window.shape).on(device), window)
    return deferred(step, x, offsets, derivative=())


def assembled(step: Patch, pieces: Sequence[NDArray]) -> NDArray:
    """Defer putting an array together, with each piece at its place."""
    if settings.uses_gpu and (device := device_for(step.name, pieces)) is not CPU:
        places = tuple((layout.on(device), offset) for layout, offset in step.places)
        step = patch_step(step.layout.on(device), places, step.has_base)
    return deferred(step, *pieces)


def stacked(layout: Layout, axis: int, pieces: Sequence[NDArray]) -> NDArray:
    """Defer joining a few pieces, each of which is one slice of `layout` along `axis`."""
    if settings.uses_gpu:
        layout = layout.on(device_for("stack", pieces))
    return deferred(stack_step(layout, axis), *pieces)


def rolled(x: NDArray, layout: Layout, shifts: Shape) -> NDArray:
    """Defer moving the elements by `shifts`, which lie within the extents. Nested rolls merge."""
    is_whole = x._window is None and x._storage.loan is None and not settings.is_watched
    source = x._storage.value if is_whole else cheap_value(x)
    step, operands = (source.step, source.operands) if source else (None, ())
    if type(step) is not Roll:
        return deferred(roll_step(layout, shifts), x)
    shifts = tuple((a + b) % n for a, b, n in zip(shifts, step.shifts, layout.shape, strict=True))
    return observed("roll", holding(pending(roll_step(layout, shifts), operands)), (x,))
