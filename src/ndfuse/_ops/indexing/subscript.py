"""Reading and writing by index. Basic indices give views, and a full integer index gives a copy.

Advanced indices give copies, with the shape and the memory layout that NumPy gives them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._backends.cpu.native import indexed, masked
from ndfuse._basics.axes import as_shape, broadcast
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, bool_, int64
from ndfuse._basics.errors import unreadable
from ndfuse._basics.layout import Layout, dense, layout_of
from ndfuse._basics.sizes import is_large, is_small
from ndfuse._basics.watch import is_tracing
from ndfuse._core import handle
from ndfuse._core.calls import at_once, call, from_data
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import BASIC, INTEGERS, Operand, as_numpy, copied, small_on
from ndfuse._core.direct_indexing import reading, writing
from ndfuse._core.handle import as_number, direct, is_on_gpu, is_plain, layout_of_array
from ndfuse._core.irregular import as_irregular
from ndfuse._core.library import twin_of
from ndfuse._core.policy import defers, must_defer
from ndfuse._core.scope import composite
from ndfuse._core.tape import Rows
from ndfuse._core.views import view
from ndfuse._core.write import mutate, write
from ndfuse._graph.operations import keeps
from ndfuse._ops.data_types.casting import copy, is_contiguous, layout_like
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing import gpu_scatter
from ndfuse._ops.indexing.gather import gathered, in_bounds, read_at_once, take
from ndfuse._ops.indexing.gradients import put_back
from ndfuse._ops.indexing.keys import ARRAY, joined, split
from ndfuse._ops.indexing.masked_write import fused_write_where
from ndfuse._ops.manipulation.shaping import permute_dims
from ndfuse._ops.searching.nonzeros import nonzero

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _is_element(x: NDArray, key: Any) -> bool:
    """Whether a basic key has an integer for each axis, and nothing else."""
    items = key if type(key) is tuple else (key,)
    return INTEGERS.issuperset(map(type, items)) and len(items) >= x.ndim


def _element(name: str, x: NDArray, key: Any) -> NDArray:
    return view(name, x, subscript, (*np.index_exp[key], ...))


@reading
def getitem(x: NDArray, key: Any, /) -> NDArray:
    """Return `x[key]`, by NumPy's rules.

    >>> nd.arange(6).reshape(2, 3)[1, ::-1].tolist()
    [5, 4, 3]
    """
    if type(key) in BASIC or (type(key) is tuple and BASIC.issuperset(map(type, key))):
        if type(key) is slice or not _is_element(x, key):
            return view("index", x, subscript, key)
        if settings.is_watched or not is_plain(x) or is_on_gpu(x):
            return as_number(copy(_element("index", x, key)))
        return direct(call("index", subscript, x, key))
    is_mask = type(key) is handle.Array and key.dtype.kind == "b"
    return as_irregular(_by_arrays(x, key)) if is_mask else _by_arrays(x, key)


@composite
def _by_arrays(x: NDArray, key: Any) -> NDArray:
    pattern, arrays = split(key, x.ndim, "index")
    if not arrays:
        return getitem(x, pattern)
    is_due = must_defer(x, *arrays)
    has_mask = False
    for array in arrays:
        has_mask = has_mask or array.dtype.kind == "b"
        is_due = is_due or is_large(array.size)
    if has_mask and (parts := _after_integers("index", x, pattern, arrays[0])):
        return getitem(*parts)
    if is_large(x.size) and not is_due:
        is_due = has_mask or is_pending(x) or not _picks_few(x.shape, pattern, arrays)
    if is_due and (result := _deferred(x, pattern, arrays)) is not None:
        return result
    if has_mask:
        return from_data("index", _masked, x, pattern, *arrays, derivative=(_by_masked,))[0]
    return at_once("index", _picked, x, pattern, *arrays, derivative=(_by_picked,))


def _picks_few(shape: Sequence[int], pattern: Sequence[Any], arrays: Sequence[Any]) -> bool:
    """Whether a key is sure to pick too few elements to repay a launch."""
    count = math.prod(array.size for array in arrays)
    for item, extent in zip_longest(pattern, shape, fillvalue=...):
        if item is None or extent is ...:
            return False
        if item is ... or type(item) is slice:
            count *= extent
    return not is_large(count) and ... not in pattern[:-1]


def _after_integers(
    name: str, x: NDArray, pattern: Sequence[Any], mask: NDArray
) -> tuple[NDArray, NDArray] | None:
    """Return `x[1, 2]` and `mask` for a key such as `1, 2, mask`, since a lone mask is quickest."""
    numbers = tuple(pattern[:-1])
    if not (numbers and mask.dtype == bool_ and not is_small(mask.size)):
        return None
    is_usual = INTEGERS.issuperset(map(type, numbers)) and mask.shape == x.shape[len(numbers) :]
    return (view(name, x, subscript, numbers), mask) if is_usual else None


def _is_rows(pattern: Sequence[Any]) -> bool:
    """Whether the only array comes first, and the other axes are taken whole."""
    return pattern[0] is ARRAY and all(
        item is ... or (type(item) is slice and item == slice(None)) for item in pattern[1:]
    )


@keeps(2, ...)
def _by_picked(
    g: NDArray, _y: Layout, _x: Layout, pattern: Sequence[Any], *arrays: NDArray
) -> NDArray | Rows:
    return Rows(arrays[0], g) if _is_rows(pattern) else put_back(g, _x, _picked, pattern, *arrays)


@keeps(1, ...)
def _by_masked(g: list[NDArray], _y: Any, _x: Layout, *key: Any) -> NDArray:
    return put_back(g[0], _x, _masked, *key)


def _picked(data: Data, pattern: Sequence[Any], *arrays: Data) -> Any:
    return data[joined(pattern, arrays)]


def _masked(data: Data, pattern: Sequence[Any], *arrays: Data) -> tuple[Data]:
    if len(pattern) == 1:
        return (masked.selected(data, arrays[0]),)
    return (_picked(data, pattern, *arrays),)


def _is_leading_mask(data: Any, pattern: Sequence[Any], mask: Any) -> bool:
    return len(pattern) == 1 and mask.dtype == bool_ and () != mask.shape == data.shape[: mask.ndim]


@twin_of(_masked)
def _masked_on_gpu(cupy: Any, data: Any, pattern: Sequence[Any], *arrays: Any) -> Any:
    return data[arrays[0]] if _is_leading_mask(data, pattern, arrays[0]) else NotImplemented


def _deferred(x: NDArray, pattern: Sequence[Any], arrays: list[NDArray]) -> NDArray | None:
    """Return a gather, or None to leave the index to NumPy: it is small, unusual or wrong."""
    spans = [array.ndim if array.dtype == bool_ else 1 for array in arrays]
    named = sum(spans) + sum(type(item) in INTEGERS or type(item) is slice for item in pattern)
    is_one_mask = len(pattern) == 1 and arrays[0].dtype == bool_
    if is_one_mask and named != x.ndim:
        whole = layout_of_array(x)
        is_one_mask = not whole.is_on_gpu and masked.has_records(whole, layout_of_array(arrays[0]))
    if 0 in spans or named > x.ndim or (is_one_mask and not is_tracing()):
        return None
    is_rows = arrays[0].ndim and spans[0] == 1 and pattern.count(...) < 2 and _is_rows(pattern)
    if is_rows and is_contiguous(x, "C"):
        return _rows(x, arrays[0])
    basic: list[Any] = []
    found: dict[int, NDArray] = {}
    advanced: list[int] = []
    axis = first = 0
    for place, item in enumerate(joined(pattern, arrays)):
        if type(item) is handle.Array or type(item) in INTEGERS:
            first = first if advanced else axis
            advanced.append(place)
        if type(item) is handle.Array:
            found[axis] = item
            span = spans[len(found) - 1]
            basic += [slice(None)] * span
            axis += span
        else:
            basic.append(item)
            axis += x.ndim - named if item is ... else type(item) not in INTEGERS
    source = view("index", x, subscript, tuple(basic))
    indices: dict[int, NDArray] = {}
    for axis, array in found.items():
        if array.dtype != bool_:
            indices[axis] = array
        elif array.shape == source.shape[axis : axis + array.ndim]:
            indices.update(enumerate(nonzero(array), axis))
        else:
            return None
    # The indices' axes stay in place unless something else stands between them.
    is_together = advanced[-1] - advanced[0] == len(advanced) - 1
    return _gather(source, indices, first if is_together else 0)


def _rows(x: NDArray, index: NDArray) -> NDArray | None:
    """Select rows with `take`, whose layout is much quicker to work out than a gather's."""
    if index.dtype == bool_:
        return take(x, nonzero(index)[0], 0) if index.size == len(x) else None
    layout = layout_like(layout_of_array(index), int64, "K")
    try:
        if list(layout.order) == sorted(layout.order):
            return take(x, index, 0)
        # NumPy lays the rows out as the index is.
        order = [*(axis for axis in range(index.ndim) if axis not in layout.order), *layout.order]
        rows = take(x, permute_dims(index, order), 0)
        return permute_dims(
            rows, [*map(order.index, range(index.ndim)), *range(index.ndim, rows.ndim)]
        )
    except IndexError:
        return None


def _gather(x: NDArray, indices: dict[int, NDArray], first: int) -> NDArray | None:
    """Index some axes of `x`. The indices' own axes start at `first` in the result."""
    try:
        picked = broadcast([index.shape for index in indices.values()], "index")
    except ValueError:
        return None
    source = layout_of_array(x)
    kept = [axis for axis in range(x.ndim) if axis not in indices]
    axes = [*kept[:first], *(None,) * len(picked), *kept[first:]]
    extents = iter(picked)
    shape = [next(extents) if axis is None else source.shape[axis] for axis in axes]
    size = math.prod(as_shape(shape, "index", x.itemsize))
    if not (shape and x.size and defers(dense(x.dtype, (size,)), x, *indices.values())):
        return None
    zeros = (np.zeros_like(layout_of_array(index).miniature, int64) for index in indices.values())
    sample = np.asarray(source.miniature.transpose(*indices, *kept)[tuple(zeros)])
    sample = np.moveaxis(sample, range(len(picked)), range(first, first + len(picked)))
    layout = dense(x.dtype, tuple(shape), layout_of(sample).order)
    spare = (..., *(None,) * (len(kept) - first))
    try:
        given = {n: index[spare] for n, index in indices.items()}
        if (result := read_at_once("index", x, layout, axes, given)) is not None:
            return result
        places = {n: in_bounds(index, source.shape[n], n, "index") for n, index in indices.items()}
    except IndexError:
        return None
    return gathered(x, layout, axes, {n: index[spare] for n, index in places.items()})


@writing
def setitem(x: NDArray, key: Any, value: Operand, /) -> None:
    """Do `x[key] = value`, by NumPy's rules. Of duplicate indices, the last wins.

    >>> x = nd.zeros(3)
    >>> x[1:] = [5, 6]
    >>> x.tolist()
    [0.0, 5.0, 6.0]
    """
    if type(key) in BASIC or (type(key) is tuple and BASIC.issuperset(map(type, key))):
        is_part = type(key) is slice or not _is_element(x, key)
        part = view("assign", x, subscript, key) if is_part else _element("assign", x, key)
        write(part, value, "assign")
    else:
        _set_by_arrays(x, key, value)


@composite
def _set_by_arrays(x: NDArray, key: Any, value: Any) -> None:
    if type(value) is not handle.Array:
        dtype = None if isinstance(value, np.ndarray) else x.dtype
        value = copied(as_numpy(value, dtype, "assign"))
    pattern, arrays = split(key, x.ndim, "assign")
    if not arrays:
        return setitem(x, pattern, value)
    if value.dtype.kind == "c" and x.dtype.kind not in "cb":
        raise TypeError(
            f"assign: cannot store {value.dtype} in {x.dtype}; take its real part first"
        )
    mask = arrays[0]
    if parts := _after_integers("assign", x, pattern, mask):
        return setitem(*parts, value)
    is_mask = pattern == (ARRAY,) and mask.dtype == bool_ and mask.shape == x.shape
    is_fit = is_mask and not value.ndim and not layout_of_array(x).repeats
    is_fit = is_fit and defers(layout_of_array(x), mask, value)
    if is_fit and fused_write_where(x, mask, value, "assign"):
        return None
    return _assign(x, value, pattern, *arrays)


def _assign(x: NDArray, value: NDArray, pattern: Sequence[Any], *arrays: NDArray) -> None:
    """Store through NumPy, which checks every index and the value's shape before it writes."""
    try:
        mutate("assign", _store, x, value, pattern, *arrays, derivative=(_by_kept, _by_stored))
    except ValueError:
        # How many values a mask takes is not known while it is traced.
        if is_tracing() and any(mask.dtype == bool_ for mask in arrays):
            raise unreadable() from None
        raise


def _store(data: Data, value: Data, pattern: Sequence[Any], *arrays: Data) -> None:
    if len(pattern) == 1 and arrays[0].dtype == bool_:
        masked.assign(data, arrays[0], value)
    elif not (is_large(data.size + arrays[0].size) and _stored(data, value, pattern, arrays)):
        data[joined(pattern, arrays)] = value


def _stored(data: Data, value: Data, pattern: Sequence[Any], arrays: Sequence[Data]) -> bool:
    """Store on threads, if the key is slices around one run of arrays, and the write is valid."""
    if _picks_few(data.shape, pattern, arrays):
        return False
    first, count = pattern.index(ARRAY), len(arrays)
    before, after = pattern[:first], pattern[first + count :]
    if value.dtype != data.dtype or any(type(x) is not slice for x in (*before, *after)):
        return False
    if len(pattern) > data.ndim or any(index.dtype == bool_ for index in arrays):
        return False
    data, rest = data[(*before, *(slice(None),) * count, *after)], range(first + count, data.ndim)
    try:
        picked = np.broadcast(*arrays).shape
        values = np.broadcast_to(value, (*data.shape[:first], *picked, *data.shape[rest.start :]))
    except ValueError:
        return False
    axes, spare = (*range(first), *(None,) * len(picked), *rest), (..., *(None,) * len(rest))
    indices = {axis: index[spare] for axis, index in enumerate(arrays, first)}
    return is_large(values.size) and bool(indexed.update(data, values, None, axes, indices))


@twin_of(_store)
def _store_on_gpu(cupy: Any, data: Any, value: Any, pattern: Sequence[Any], *arrays: Any) -> Any:
    if len(pattern) > len(arrays) or value.dtype != data.dtype:
        return NotImplemented
    if _is_leading_mask(data, pattern, arrays[0]):
        arrays = cupy.nonzero(arrays[0])
    try:
        picked = np.broadcast_shapes(*(index.shape for index in arrays))
        shape = (*picked, *data.shape[len(arrays) :])
        values = cupy.broadcast_to(value, shape).reshape(math.prod(picked), *shape[len(picked) :])
    except ValueError:
        return NotImplemented
    if len(arrays) > data.ndim or any(index.dtype == bool_ or not index.size for index in arrays):
        return NotImplemented
    return gpu_scatter.update(cupy, data, [cupy.broadcast_to(x, picked) for x in arrays], values)


@keeps(2, ...)
def _by_kept(g: NDArray, _y: Layout, _x: Layout, _value: Layout, *key: Any) -> NDArray:
    rest = copy(g)
    _assign(rest, small_on(g.device, np.zeros((), g.dtype)), *key)
    return rest


def _are_last(shape: Sequence[int], pattern: Sequence[Any], *arrays: Data) -> Any:
    """Return which of the values assigned at a key are not overwritten by later ones."""
    key, owners = joined(pattern, arrays), np.empty(shape, int64)
    picked = owners[key]
    numbers = np.arange(picked.size).reshape(picked.shape)
    owners[key] = numbers
    return owners[key] == numbers


@keeps(3, ...)
def _by_stored(
    g: NDArray, _y: Layout, _x: Layout, _value: Layout, pattern: Sequence[Any], *arrays: NDArray
) -> NDArray:
    found = getitem(g, joined(pattern, arrays))
    if all(array.dtype == bool_ for array in arrays):
        return found
    return where(at_once("assign", _are_last, g.shape, pattern, *arrays), found, 0)
