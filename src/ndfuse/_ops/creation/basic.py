"""Creating arrays. Large regular ones are deferred, so they often never allocate memory."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._backends import cuda
from ndfuse._basics.axes import ShapeLike, as_order, as_shape, integers
from ndfuse._basics.config import settings
from ndfuse._basics.device import CPU, Device
from ndfuse._basics.dtypes import Data, DType, as_dtype, float64, int64
from ndfuse._basics.layout import Layout, dense
from ndfuse._basics.sizes import is_large
from ndfuse._core import handle
from ndfuse._core.calls import at_once, call
from ndfuse._core.convert import SCALARS, Operand, as_array, as_numpy, copied, plain_items
from ndfuse._core.direct import made
from ndfuse._core.handle import adopt, allocated, is_plain, layout_of_array, sharing
from ndfuse._core.ownership import claim_of, disowned
from ndfuse._core.policy import defers
from ndfuse._core.record import converted, filled, recorded
from ndfuse._core.scope import composite, placed
from ndfuse._graph.operations import copy_step
from ndfuse._graph.step import count_step
from ndfuse._memory import pool
from ndfuse._ops.data_types.casting import astype, native_dtype
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.interchange.dlpack import from_cuda_interface
from ndfuse._ops.manipulation.joining import stack
from ndfuse._ops.manipulation.shaping import broadcast_to, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_SEQUENCES = (list, tuple)
_ON_HOST = (np.ndarray, *_SEQUENCES, float, int)
_FEW_NUMBERS = 64


def asarray(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
    copy: bool | None = None,
    order: str = "K",
) -> NDArray:
    """Return `obj` as an array: itself if it is one already, and otherwise a copy.

    NumPy data is copied because NumPy could change it while work that reads it is still deferred.
    `copy=False` shares the memory instead. Work that reads it then runs at once, or on a snapshot.

    >>> nd.asarray([[1, 2], [3, 4]], dtype=nd.float32).dtype
    dtype('float32')
    """
    if device is None and order == "K":
        if type(obj) is handle.Array and dtype is None and not copy and is_plain(obj):
            return obj
        is_short = type(obj) in _SEQUENCES and len(obj) <= _FEW_NUMBERS and copy is not False
        if is_short and (result := _from_numbers(obj, dtype)) is not None:
            return result
    if device is not None:
        device = placed(device, "asarray")
    # Byte-swapped NumPy data may be given with its own dtype. It is converted to native order.
    check = as_dtype if isinstance(obj, np.ndarray) and obj.dtype is dtype else native_dtype
    wanted = None if dtype is None else check(dtype, "asarray")
    order = as_order(order, "CFK", "asarray")
    if isinstance(obj, handle.Array):
        result = astype(obj, wanted or obj.dtype, copy=bool(copy), device=device, order=order)
        if copy is False and result is not obj:
            source, made = (f"{layout_of_array(x)} on {x.device}" for x in (obj, result))
            raise _needs_copy(f"{source} to {made} in order {order}")
        return result
    if type(obj) not in _ON_HOST and hasattr(obj, "__cuda_array_interface__"):
        shared = from_cuda_interface(obj)
        return asarray(shared, wanted, device=device, copy=copy is not False, order=order)
    # Stack lists of NDArrays here. NumPy's conversion would bypass gradients, tracing and GPUs.
    is_seen = settings.is_watched or settings.uses_gpu
    if copy is not False and (_has_arrays(obj) if is_seen else _are_large_rows(obj)):
        return asarray(_stacked(obj, wanted), device=device, order="C" if order == "K" else order)
    if copy is not False:
        return copied(as_numpy(obj, wanted, "asarray"), order, device)
    if device not in (None, CPU):
        raise _needs_copy(f"{type(obj).__name__} to an array on {device}")
    try:
        data = np.array(obj, wanted, copy=False, order=order)
    except ValueError:
        raise _needs_copy(f"{type(obj).__name__} as asked") from None
    is_whole = not any(stride % data.itemsize for stride in data.strides)
    if as_dtype(data.dtype, "asarray") != data.dtype or not is_whole:
        raise _needs_copy(f"{data.dtype.str} data with strides {data.strides}")
    return sharing(data)


def _from_numbers(items: Any, dtype: DTypeLike | None) -> NDArray | None:
    """Return a vector made from a short list of numbers, or None if the general path is needed."""
    if dtype is None and settings.default_float is not float64:
        return None
    items = plain_items(items, dtype)
    return made(1, np.array, items, dtype) if SCALARS.issuperset(map(type, items)) else None


@composite
def _stacked(rows: Any, dtype: DType | None) -> NDArray:
    """As when NumPy converts the rows, the result joins no manager of theirs."""
    result = stack([asarray(row, dtype) for row in rows])
    return result if (claim := claim_of(result)) and claim.account.is_cycle else disowned(result)


def _has_arrays(rows: Any) -> bool:
    if not isinstance(rows, list | tuple):
        return False
    return any(isinstance(row, handle.Array) or _has_arrays(row) for row in rows)


def _are_large_rows(rows: Any) -> bool:
    """Whether `rows` is a list or tuple of large arrays that all have one shape and dtype.

    Stacking them lets pending rows be computed directly into the result.
    """
    if not (type(rows) in (list, tuple) and rows and type(first := rows[0]) is handle.Array):
        return False
    return is_large(first.size) and all(
        type(row) is handle.Array and (row.shape, row.dtype) == (first.shape, first.dtype)
        for row in rows
    )


def _needs_copy(what: str) -> ValueError:
    return ValueError(f"asarray: needs a copy to convert {what}, but got copy=False")


def array(
    obj: Any,
    /,
    dtype: DTypeLike | None = None,
    *,
    shape: ShapeLike | None = None,
    device: Device | None = None,
    order: str = "K",
    copy: bool | None = True,
    ndmin: int = 0,
) -> NDArray:
    """Return a new array with the contents of `obj`, laid out in `shape` if one is given.

    `copy` is as for `asarray`. Axes of extent 1 are prepended until there are `ndmin` axes.

    >>> nd.array([1, 2, 3, 4], shape=(2, 2), order="F").tolist()
    [[1, 3], [2, 4]]
    """
    result = asarray(obj, dtype, device=device, copy=copy, order=order)
    if shape is not None:
        letter = "F" if order in "Ff" else "C"
        result = reshape(result, shape, letter, copy=False if copy is False else None)
    if ndmin and ndmin > result.ndim:
        return reshape(result, (*(1,) * (ndmin - result.ndim), *result.shape))
    return result


def layout_for(
    name: str, shape: ShapeLike, dtype: DTypeLike | None, device: Device | None, order: str
) -> Layout:
    dtype = settings.default_float if dtype is None else native_dtype(dtype, name)
    shape = as_shape(shape, name, dtype.itemsize)
    axes = range(len(shape))
    layout = dense(dtype, shape, axes if as_order(order, "CF", name) == "C" else axes[::-1])
    return layout.on(placed(device, name)) if device is not None or settings.uses_gpu else layout


def _small(function: Any, shape: Any, dtype: Any, device: Any, order: str) -> NDArray | None:
    """Return NumPy's `function(shape, dtype)` for a small array with default options, or None."""
    size = shape
    if type(shape) is tuple:
        size = 1
        for extent in shape:
            size = size * extent if type(extent) is int and type(size) is int else None
    if type(size) is not int or device is not None or order != "C":
        return None
    return made(size, function, shape, settings.default_float if dtype is None else dtype)


def _check_room(layout: Layout) -> None:
    """Raise MemoryError now if an array that is being deferred could never be allocated."""
    if layout.is_on_gpu:
        cuda.check_room(layout)
    else:
        pool.check(layout.nbytes)


def _filled_with(layout: Layout, element: Data) -> Data:
    data: Data = np.ndarray(layout.shape, layout.dtype, None, 0, layout.byte_strides)
    data[...] = element
    return data


def full_of(name: str, layout: Layout, fill_value: Operand) -> NDArray:
    if type(fill_value) not in SCALARS and (
        isinstance(fill_value, handle.Array) or np.ndim(fill_value)
    ):
        return converted(
            broadcast_to(asarray(fill_value, device=layout.device), layout.shape), layout
        )
    element = as_numpy(fill_value, layout.dtype, name)
    if (result := made(layout.size, _filled_with, layout, element)) is not None:
        return result
    if not defers(layout):
        if (
            not layout.is_on_gpu
            and not any(element.tobytes())
            and (zeros := pool.untouched(layout))
        ):
            return adopt(zeros[0])
        return filled(
            layout, copied(element, device=layout.device) if settings.uses_gpu else element
        )
    _check_room(layout)
    number = element.item()
    kind: Any = type(number)
    return recorded(copy_step(layout, kind), (), (number,))


def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Device | None = None,
) -> NDArray:
    """Return an uninitialised array.

    >>> nd.empty((2, 3)).shape
    (2, 3)
    """
    if (result := _small(np.empty, shape, dtype, device, order)) is not None:
        return result
    return allocated(layout_for("empty", shape, dtype, device, order))


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Device | None = None,
) -> NDArray:
    """Return an array of zeros.

    >>> nd.zeros(2).tolist()
    [0.0, 0.0]
    """
    if (result := _small(np.zeros, shape, dtype, device, order)) is not None:
        return result
    return full_of("zeros", layout_for("zeros", shape, dtype, device, order), 0)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: Device | None = None,
) -> NDArray:
    """Return an array of ones.

    >>> nd.ones(2, nd.int8).tolist()
    [1, 1]
    """
    if (result := _small(np.ones, shape, dtype, device, order)) is not None:
        return result
    return full_of("ones", layout_for("ones", shape, dtype, device, order), 1)


def full(
    shape: ShapeLike,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
    order: str = "C",
) -> NDArray:
    """Return an array filled with `fill_value`. `dtype` defaults to that of `fill_value`.

    >>> nd.full(2, 7).tolist()
    [7, 7]
    """
    if type(fill_value) is float and dtype is None:
        result = _small(
            lambda *given: np.full(given[0], fill_value, given[1]), shape, None, device, order
        )
        if result is not None:
            return result
    dtype = as_array(fill_value, "full").dtype if dtype is None else dtype
    return full_of("full", layout_for("full", shape, dtype, device, order), fill_value)


def counting(layout: Layout) -> NDArray:
    """Return a deferred int64 array with this layout that holds 0, 1, 2, ... in memory order."""
    _check_room(layout)
    return recorded(count_step("arange", layout))


def _from_host(name: str, device: Device, function: Any, *args: Any) -> NDArray:
    if settings.uses_gpu and handle.Array not in map(type, args):
        return copied(call(name, function, *args), device=device)
    return at_once(name, function, *args)


def _number(value: Any, name: str) -> int | float:
    number = as_numpy(value, None, name) if type(value) not in (int, float) else value
    if np.ndim(number) or np.iscomplexobj(number):
        raise TypeError(f"{name}: needs real numbers, got {value!r}")
    return number.item() if isinstance(number, np.ndarray) else number  # type: ignore[no-any-return]


def arange(
    start: float | NDArray,
    stop: float | NDArray | None = None,
    step: float | NDArray = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
) -> NDArray:
    """Return the numbers from `start` up to but not including `stop`. One argument is `stop`.

    >>> nd.arange(1, 8, 3).tolist()
    [1, 4, 7]
    """
    if type(start) is type(step) is int and step and dtype is device is None:
        limits: Any = (0, start) if stop is None else (start, stop)
        is_modest = type(limits[1]) is int and abs(limits[0]) + abs(limits[1]) < 2**53
        if is_modest:
            count = abs((limits[1] - limits[0]) // step)
            if (result := made(count, np.arange, *limits, step)) is not None:
                return result
    device = placed(device, "arange")
    given = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = (_number(value, "arange") for value in given)
    if stride == 0 or not math.isfinite((end - first) / stride):
        raise ValueError(f"arange: needs a finite range and a non-zero step, got {given}")
    is_whole = all(isinstance(value, int) for value in (first, end, stride))
    natural: DType = int64 if is_whole else settings.default_float
    dtype = natural if dtype is None else native_dtype(dtype, "arange")
    count = -((first - end) // stride) if is_whole else math.ceil((end - first) / stride)
    layout = dense(int64, as_shape(max(int(count), 0), "arange", int64.itemsize)).on(device)
    if is_whole and max(abs(first), abs(end)) < 2**53 and defers(layout) and dtype.itemsize > 2:
        np.array([first, first + (count - 1) * stride], dtype)  # Raises if they do not fit.
        numbers = counting(layout) if stride == 1 else counting(layout) * stride
        return astype(numbers + first if first else numbers, dtype, copy=False)
    if dtype == float64 and defers(layout):
        return counting(layout) * (float(first + stride) - first) + float(first)
    return _from_host("arange", device, np.arange, first, end, stride, dtype)


@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> NDArray: ...
@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Device | None = None,
) -> tuple[NDArray, NDArray]: ...
@composite
def linspace(
    start: Any,
    stop: Any,
    num: SupportsIndex = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> NDArray | tuple[NDArray, NDArray]:
    """Return `num` evenly spaced numbers from `start` to `stop`, and with `retstep` their spacing.

    If the ends are arrays, the numbers run along a new `axis`.

    >>> nd.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    device, num = placed(device, "linspace"), operator.index(num)
    if retstep:
        numbers = linspace(start, stop, num, endpoint, False, dtype, axis, device=device)
        width = asarray(stop, device=device) * 1.0 - start
        return numbers, width / (num - endpoint if num > endpoint else math.nan)
    layout = dense(int64, as_shape(num, "linspace", int64.itemsize)).on(device)
    wanted = None if dtype is None else native_dtype(dtype, "linspace")
    if type(start) in (int, float) and type(stop) in (int, float):
        wanted = wanted or settings.default_float
        step = (float(stop.real) - float(start.real)) / max(num - endpoint, 1)
        if wanted.kind == "f" and step and num > 1 and defers(layout):
            places = counting(layout)
            numbers = places * step + start
            return astype(where(places == num - 1, stop, numbers) if endpoint else numbers, wanted)
    return _from_host(
        "linspace", device, np.linspace, start, stop, num, endpoint, False, wanted, axis
    )


@composite
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    M: int | None = None,
    device: Device | None = None,
    order: str = "C",
) -> NDArray:
    """Return a matrix with ones on the diagonal `k` places right of the main one.

    `M` is NumPy's name for the number of columns.

    >>> nd.eye(2, dtype=nd.int8).tolist()
    [[1, 0], [0, 1]]
    """
    if M is not None and n_cols is not None:
        raise TypeError(f"eye: needs the number of columns once, got {n_cols} and M={M}")
    n_cols = n_cols if M is None else M
    layout = layout_for("eye", (n_rows, n_rows if n_cols is None else n_cols), dtype, device, order)
    _check_room(layout)
    (k,), (rows, columns) = integers(k, "eye", "the diagonal"), layout.shape
    if (
        result := made(layout.size, np.eye, rows, columns, k, layout.dtype, order.upper())
    ) is not None:
        return result
    down, across = (arange(extent, device=layout.device) for extent in layout.shape)
    return converted(down[:, None] + min(max(k, -rows), columns) == across, layout)
