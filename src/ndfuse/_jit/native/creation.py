"""Functions that make arrays."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import STANDARD, DType, float64, int64
from ndfuse._jit.evaluation.values import Refusal
from ndfuse._jit.native import elementwise, indexing, integers, rules, scalars, shaping
from ndfuse._jit.native.data import (
    Array,
    Axes,
    Count,
    Map,
    Scalar,
    Selected,
    Shape,
    integer,
    is_number,
    kind_of,
)
from ndfuse._jit.native.elementwise import as_array, astype, filled, ufunc, where
from ndfuse._jit.native.emitter import Emitter
from ndfuse._jit.native.integers import LONGEST, Size
from ndfuse._jit.native.python_numbers import as_count, as_size, check_range, checked
from ndfuse._jit.native.shaping import c_order
from ndfuse._jit.native.storing import copied, write

_MOST_LISTED = 64


def as_dtype(c: Emitter, dtype: Any, default: DType = float64) -> DType:
    if dtype is None:
        return default
    found: DType = c.folded(np.dtype, dtype if isinstance(dtype, type) else c.constant(dtype))
    if found not in STANDARD:
        raise Refusal(f"makes an array of {found}")
    return found


def as_shape(c: Emitter, shape: Any) -> Shape:
    """An array that could never be allocated is left to NumPy."""
    sizes = shape if type(shape) in (tuple, list) else (shape,)
    found = tuple(check_range(c, as_count(c, n), 0, LONGEST) for n in sizes)
    total: Size = 1
    for extent in found:
        total = checked(c, "mul", total, extent)
    check_range(c, total, 0, LONGEST)
    return found


def _made(c: Emitter, value: Any, shape: Shape, dtype: DType, order: Axes) -> Array:
    if value is None:
        return c.allocate(dtype, shape, order)
    if not is_number(value):
        raise Refusal("fills an array with something other than a number")
    return filled(c, shape, value, dtype, order)


def constant(value: Any, c: Emitter, /, shape: Any, dtype: Any = None) -> Array:
    """Make zeros or ones, or if the value is None, an array that may hold anything."""
    extents = as_shape(c, shape)
    return _made(c, value, extents, as_dtype(c, dtype), c_order(len(extents)))


def zeros(c: Emitter, /, shape: Any, dtype: Any = None) -> Array:
    result = constant(0, c, shape, dtype)
    assert result.work is not None
    result.work = Map(rules.zeros, result.work.operands, 0)
    return result


def full(c: Emitter, /, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    default = np.dtype(kind_of(fill_value)) if is_number(fill_value) else float64
    return constant(() if fill_value is None else fill_value, c, shape, as_dtype(c, dtype, default))


def like(value: Any, c: Emitter, x: Any, /, dtype: Any = None) -> Array:
    x = as_array(c, x)
    return _made(c, value, x.shape, as_dtype(c, dtype, x.dtype), x.order)


def full_like(c: Emitter, x: Any, /, fill_value: Any, dtype: Any = None) -> Array:
    return like(() if fill_value is None else fill_value, c, x, dtype)


def counting(extent: Size) -> Array:
    return Array(int64, (extent,), (0,), None, Count(0))


def _grid(c: Emitter, rows: Size, columns: Size, k: Any) -> tuple[Array, Array]:
    """Return the column in which each row meets diagonal `k`, and the number of each column."""
    shift = integer(check_range(c, as_count(c, k), -LONGEST, LONGEST))
    return ufunc(c, np.add, Array(int64, (rows, 1), (0, 1), None, Count(0)), shift), counting(
        columns
    )


def eye(c: Emitter, n: Any, m: Any = None, /, k: Any = 0, dtype: Any = None) -> Any:
    rows, columns = as_shape(c, (n, n if m is None else m))
    row, column = _grid(c, rows, columns, k)
    return astype(c, ufunc(c, np.equal, row, column), as_dtype(c, dtype))


def triangle(keeps: np.ufunc, c: Emitter, x: Any, /, k: Any = 0) -> Any:
    if (x := as_array(c, x)).ndim < 2:
        raise Refusal("takes a triangle of a vector")
    row, column = _grid(c, x.shape[-2], x.shape[-1], k)
    return where(c, ufunc(c, keeps, row, column), x, x.dtype.type(0))


def _float_range(c: Emitter, start: Any, stop: Any, step: Any = 1) -> Any:
    """NumPy takes the first two elements as they are given, and goes on by their difference."""
    steps = c.operate(operator.truediv, span := c.operate(operator.sub, stop, start), step)
    # For a quotient that underflows, NumPy has a rule of its own.
    c.check(integers.some(c.truth(steps), integers.negation(c.truth(span))))
    count = c.call(math.ceil, [steps], {})
    (extent,) = as_shape(c, integer(integers.larger(as_size(c, count), 0)))
    first, second = (
        scalars.cast(c, x, float64) for x in (start, c.operate(operator.add, start, step))
    )
    numbers = counting(extent)
    later = ufunc(
        c, np.add, first, ufunc(c, np.multiply, numbers, ufunc(c, np.subtract, second, first))
    )
    early = where(c, ufunc(c, np.equal, numbers, 0), first, second)
    return where(c, ufunc(c, np.less, numbers, 2), early, later)


def arange(c: Emitter, /, *args: Any, dtype: Any = None) -> Any:
    kinds = set(map(kind_of, args))
    if kinds & {float, np.float64} and kinds <= {int, float, np.int64, np.float64}:
        if as_dtype(c, dtype) != float64 or len(args) > 3:
            raise Refusal("calls `arange` with arguments that are not compiled")
        return _float_range(c, *((0, *args) if len(args) == 1 else args))
    if not all(is_number(x) and kind_of(x) in (int, np.int64) for x in args):
        raise Refusal("calls `arange` with something other than integers")
    found = c.call(range, list(args), {})
    start, step = c.get_attribute(found, "start"), c.get_attribute(found, "step")
    (extent,) = as_shape(c, c.call(len, [found], {}))
    numbers = counting(extent)
    if step != 1:
        numbers = ufunc(c, np.multiply, numbers, step)
    numbers = numbers if start == 0 else ufunc(c, np.add, numbers, start)
    if (wanted := as_dtype(c, dtype, int64)) not in (int64, float64):
        raise Refusal(f"calls `arange` for {wanted}")
    return numbers if wanted == int64 else astype(c, numbers, wanted)


def linspace(
    c: Emitter, /, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    if not all(
        is_number(x) and kind_of(x) in (int, float, np.float64, np.int64) for x in (start, stop)
    ):
        raise Refusal("calls `linspace` with ends that are not integers or floats")
    (count,), is_closed = as_shape(c, (num,)), bool(c.constant(endpoint))
    start, stop = (scalars.cast(c, x, float64) for x in (start, stop))
    c.check(integers.less(1, count))
    step = c.operate(
        operator.truediv, c.operate(operator.sub, stop, start), integer(count - is_closed)
    )
    c.check(c.truth(step))
    numbers = counting(count)
    values = ufunc(c, np.add, ufunc(c, np.multiply, numbers, step), start)
    if is_closed:
        values = where(c, ufunc(c, np.equal, numbers, integer(count - 1)), stop, values)
    if (wanted := as_dtype(c, dtype)).kind not in "fc":
        raise Refusal("calls `linspace` for integers")
    return values if wanted == float64 else astype(c, values, wanted)


def _nested(items: Any) -> tuple[tuple[int, ...], list[Any]]:
    """Return the shape of nested lists, and their leaves."""
    if type(items) not in (list, tuple):
        return (), [items]
    parts = [_nested(x) for x in items]
    if len({shape for shape, _ in parts}) != 1:
        raise Refusal("makes an array of a list that is empty or ragged")
    return (len(parts), *parts[0][0]), [x for _, leaves in parts for x in leaves]


def _listed(c: Emitter, items: Any, dtype: Any) -> Array:
    shape, leaves = _nested(items)
    if len(shape) == 1 and all(type(x) is Array for x in leaves):
        result = shaping.stack(c, leaves)
        return result if dtype is None else astype(c, result, as_dtype(c, dtype))
    if len(leaves) > _MOST_LISTED or not all(map(is_number, leaves)):
        raise Refusal("makes an array of a list that is long, or holds more than numbers")
    wanted = as_dtype(c, dtype, np.result_type(*(np.dtype(kind_of(x)) for x in leaves)))
    numbers: list[Scalar] = [scalars.converted(c, x, wanted) for x in leaves]
    result = c.allocate(wanted, shape, c_order(len(shape)))
    for position, number in enumerate(numbers):
        write(c, result, position, number)
    c.operations += 1
    return result


def array(is_copy: bool, c: Emitter, x: Any, /, dtype: Any = None) -> Any:
    if type(x) not in (Array, Selected):
        return _listed(c, x, dtype)
    own: Any = elementwise.promotion_kind(x)
    wanted = as_dtype(c, dtype, own)
    if x.is_ours and not is_copy:
        raise Refusal("makes a NumPy array that shares an `NDArray`'s memory")
    return astype(c, x, wanted) if is_copy or wanted != own else x


def copy(c: Emitter, x: Any, /) -> Any:
    """The method gives C order, where the function keeps the order that there is."""
    if is_number(x):
        return x
    c.operations += 1
    return copied(x, c_order(x.ndim)) if type(x) is Array else array(True, c, x)


def fill(c: Emitter, x: Any, value: Any, /) -> None:
    if type(x) is not Array or not is_number(value):
        raise Refusal("calls `fill` with something other than a number")
    indexing.assign(c, x, value)


FUNCTIONS: dict[Any, Any] = {
    np.empty: partial(constant, None), np.ndarray: partial(constant, None),
    np.zeros: zeros, np.ones: partial(constant, 1), np.full: full,
    np.empty_like: partial(like, None), np.zeros_like: partial(like, 0),
    np.ones_like: partial(like, 1), np.full_like: full_like, np.eye: eye,
    np.identity: lambda c, n, /, dtype=None: eye(c, n, dtype=dtype),
    np.triu: partial(triangle, np.less_equal), np.tril: partial(triangle, np.greater_equal),
    np.arange: arange, np.linspace: linspace, np.array: partial(array, True),
    np.asarray: partial(array, False), np.asanyarray: partial(array, False),
    np.copy: lambda c, x, /: array(True, c, x),
}  # fmt: skip
