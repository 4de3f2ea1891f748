"""`np.roll`, which only changes where a kernel reads if it can."""

from __future__ import annotations

import operator
from typing import Any

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import bool_, int32, int64
from ndfuse._ir.scalar import convert, select
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import indexing, integers, nests
from ndfuse._jit.native.data import Array, Count, Gather, Scalar, Shape, integer, parts_of
from ndfuse._jit.native.elementwise import apply
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import Size, expr
from ndfuse._jit.native.python_numbers import as_size
from ndfuse._jit.native.rules import Rule
from ndfuse._jit.native.shaping import along, as_view, one_axis

# The back end knows these two, and reads a vector that wraps around as two runs.
_IS_BEFORE = Rule(operator.lt, (int32, int32), bool_)
_EITHER = Rule(select, (bool_, int64, int64), int64)
_SUM = Rule(operator.add, (int64, int64), int64)


def _shift(c: Emitter, amount: Any, extent: Size) -> Size:
    """Return the same shift, from 0 to the extent."""
    size = as_size(c, amount)
    if not all(map(integers.is_never_negative, (extent - size, extent + size))):
        size = as_size(c, c.operate(operator.mod, integer(size), integer(extent)))
    return integers.if_negative(size, lambda: size + extent, lambda: size)


def _pending(c: Emitter, x: Array, shifts: Shape) -> Array:
    offsets: Any = 0
    for axis in (n for n in x.order if shifts[n] != 0):
        extent, shift = x.shape[axis], shifts[axis]
        c.check(integers.less(extent, 1 << 31))
        shape = tuple(extent if n == axis else 1 for n in range(x.ndim))
        counts = Array(int32, shape, x.order, None, Count(axis))
        split = Scalar(int32.type, (convert(expr(shift), int32),))
        step = x.place.strides[axis] * len(parts_of(x.dtype))
        sides = [apply(c, _SUM, [offsets, integer(n * step)]) for n in (extent - shift, -shift)]
        offsets = apply(c, _EITHER, [apply(c, _IS_BEFORE, [counts, split]), *sides])
    work = Gather((x.operand(), offsets.operand()), shifts=shifts)
    return Array(x.dtype, x.shape, x.order, None, work, weight=offsets.weight)


def _copied(c: Emitter, x: Array, axis: int, shift: Size) -> Array:
    split, rest = integer(shift), integer(x.shape[axis] - shift)
    result = c.allocate(x.dtype, x.shape, x.order, [x])
    for keys in ((slice(None, split), slice(rest, None)), (slice(split, None), slice(None, rest))):
        piece, origin = (
            indexing.get(c, y, along(axis, key)) for y, key in zip((result, x), keys, strict=True)
        )
        c.launch(nests.assignment(piece, origin.operand()))
    return result


def _rolled(c: Emitter, x: Array, axis: int, shift: Size) -> Array:
    """A kernel would have to gather single elements unless the rows are long and contiguous."""
    shifts: list[Size] = [0] * x.ndim
    if type(x.work) is Gather and x.work.shifts and x.work.shifts[axis] == 0:
        x, shifts = x.work.operands[0].value, [*x.work.shifts]
    x, shifts[axis] = as_view(c, x), shift
    inner = x.order[-1]
    has_rows = x.place.strides[inner] == 1 and integers.high(x.shape[inner]) > tuning.UNROLLED
    if has_rows and x.shape[axis] != 1 and any(n != 0 for n in shifts):
        return _pending(c, x, tuple(shifts))
    for number, each in enumerate(shifts):
        x = _copied(c, x, number, each) if number == axis or each != 0 else x
    return x


def roll(c: Emitter, x: Any, /, shift: Any, axis: Any = None) -> Array:
    x = x if type(x) is Array else as_view(c, x)
    if (axis is None and x.ndim != 1) or shift in ((), []):
        raise Refusal("rolls a flattened array")
    axis = 0 if axis is None else axis
    shifts, axes = (y if isinstance(y, tuple | list) else [y] for y in (shift, axis))
    if len(shifts) != len(axes):
        raise Refusal("rolls by shifts that are broadcast")
    for amount, given in zip(shifts, axes, strict=True):
        c.frame.stack.append(x)
        number = one_axis(c, given, x.ndim)
        x = _rolled(c, x, number, _shift(c, amount, x.shape[number]))
        c.operations += 4
    return x  # type: ignore[no-any-return]
