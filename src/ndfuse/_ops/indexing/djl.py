"""DJL's and MXNet's ways to read, write and mask parts of an array, in terms of `x[key]`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._basics.axes import integers, one_axis
from ndfuse._basics.dtypes import Data, bool_, kind_of
from ndfuse._basics.layout import dense
from ndfuse._core import handle
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array, as_numpy, copied
from ndfuse._core.ownership import with_owner_of
from ndfuse._core.record import filled
from ndfuse._core.scope import composite
from ndfuse._core.write import write
from ndfuse._ops.data_types.casting import astype
from ndfuse._ops.elementwise.logic import where
from ndfuse._ops.indexing.ndindex import key_of
from ndfuse._ops.indexing.subscript import getitem, setitem
from ndfuse._ops.manipulation.shaping import reshape
from ndfuse._ops.manipulation.strides import frombuffer

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _key(index: tuple[Any, ...]) -> Any:
    """Return the key. A single item is unwrapped, so masks and arrays reach the fused paths."""
    key = key_of(index)
    return key[0] if len(key) == 1 else key


@composite
def get(x: NDArray, /, *index: Any) -> NDArray:
    """Return the part that an `NDIndex` selects. Its string and arguments can be given directly.

    As with `x[...]`, positions and slices give a view, and one element or a mask gives a copy.

    >>> x = nd.arange(12).reshape(3, 4)
    >>> x.get("1:, {}", 2).tolist(), x.get(0, -1).item(), x.get(x > 9).tolist()
    ([6, 10], 3, [10, 11])
    """
    return getitem(x, _key(index))


def _set_all(x: NDArray, data: Any) -> None:
    if isinstance(data, bytes | bytearray | memoryview) and memoryview(data).format == "B":
        if (given := memoryview(data).nbytes) != x.nbytes:
            raise ValueError(f"set: needs {x.nbytes} bytes for {x.size} of {x.dtype}, got {given}")
        data = frombuffer(data, x.dtype, copy=True)
    elif type(data) is not handle.Array:
        data = copied(as_numpy(data, None if isinstance(data, np.ndarray) else x.dtype, "set"))
    if data.size != x.size or (data.ndim > 1 and data.shape != x.shape):
        raise ValueError(
            f"set: needs {x.size} elements, flat or of shape {x.shape}, got shape {data.shape}"
        )
    write(x, reshape(data, x.shape), "set")


@composite
def set(x: NDArray, first: Any, /, *rest: Any) -> None:
    """Write to the array, as `x.set(index, value)`, `x.set(index, function)` or `x.set(data)`.

    The index is anything that `get` takes. A value is broadcast. A function is given the selected
    part and returns its new value. `data` is all the elements in C order, or their bytes.

    >>> x = nd.zeros((2, 2))
    >>> x.set([1, 2, 3, 4])
    >>> x.set(":, {}", 0, lambda column: column * 10)
    >>> x.set("-1, -1", 0)
    >>> x.tolist()
    [[10.0, 2.0], [30.0, 0.0]]
    """
    if not rest:
        return _set_all(x, first)
    key, value = _key((first, *rest[:-1])), rest[-1]
    value = value(getitem(x, key)) if callable(value) else value
    if value is None:
        raise TypeError("set: needs a value, or a function that returns one, got None")
    return setitem(x, key, value)


@composite
def set_scalar(x: NDArray, index: Any, value: Operand, /) -> None:
    """Like `set`, but raise ValueError unless the index selects exactly one element.

    >>> x = nd.zeros(2)
    >>> x.set_scalar("1", 5)
    >>> x.tolist()
    [0.0, 5.0]
    """
    key = _key((index,))
    if (part := getitem(x, key)).size != 1:
        raise ValueError(f"set_scalar: needs an index of one element, got one of {part.shape}")
    setitem(x, key, value)


def rows(x: NDArray, /, start: int, stop: int | None = None) -> NDArray:
    """Return a view of rows `start` to `stop`, or of row `start` alone. The first axis is kept.

    Negative positions count from the end. Unlike those of `x[start:stop]`, both must be in range.

    >>> nd.arange(6).reshape(3, 2).slice(1).tolist()
    [[2, 3]]
    """
    if not x.ndim:
        raise IndexError("slice: needs an array with at least one axis, got a 0-d one")
    extent = x.shape[0]
    given = integers((start,) if stop is None else (start, stop), "slice", "positions")
    first, *others = (n + extent if n < 0 else n for n in given)
    end = others[0] if others else first + 1
    if not 0 <= first <= end <= extent:
        shown = " to ".join(map(str, given))
        raise IndexError(f"slice: needs rows among the {extent} that there are, got {shown}")
    return getitem(x, slice(first, end))


@composite
def boolean_mask(x: NDArray, mask: Operand, /, axis: int = 0) -> NDArray:
    """Return the parts where `mask` is not zero. It spans the axes from `axis` on.

    >>> nd.arange(6).reshape(2, 3).boolean_mask([True, False, True], axis=1).tolist()
    [[0, 2], [3, 5]]
    """
    axis, mask = one_axis(axis, x.ndim, "boolean_mask"), as_array(mask, "boolean_mask")
    if mask.shape != x.shape[axis : axis + max(mask.ndim, 1)]:
        raise IndexError(
            f"boolean_mask: needs a mask that matches shape {x.shape} from axis {axis}, "
            f"got {mask.shape}"
        )
    return getitem(x, _key((*(slice(None),) * axis, astype(mask, bool_, copy=False))))


def _within(lengths: Data, steps: int) -> Data:
    is_count = (lengths >= 0) & (lengths == np.floor(lengths))
    if not is_count.all():
        raise ValueError(f"needs whole lengths of 0 or more, got {lengths[~is_count][0]}")
    within: Data = np.arange(steps) < lengths[:, None]
    return within


@composite
def sequence_mask(x: NDArray, lengths: Operand, /, value: float = 0) -> NDArray:
    """Return a batch of sequences, of shape (batch, steps, ...), with `value` past each length.

    >>> nd.ones((2, 3)).sequence_mask([1, 2], -1).tolist()
    [[1.0, -1.0, -1.0], [1.0, 1.0, -1.0]]
    """
    lengths = as_array(lengths, "sequence_mask")
    if x.ndim < 2 or lengths.shape != x.shape[:1]:
        raise ValueError(
            "sequence_mask: needs shapes (batch, steps, ...) and (batch,), "
            f"got {x.shape} and {lengths.shape}"
        )
    if kind_of(lengths.dtype) not in "iuf":
        raise TypeError(f"sequence_mask: needs numbers as lengths, got {lengths.dtype}")
    padding = as_numpy(value, x.dtype, "sequence_mask")[()]
    within = at_once("sequence_mask", _within, lengths, x.shape[1])
    return with_owner_of(x, where(within[(..., *(None,) * (x.ndim - 2))], x, padding))


def _matches(x: NDArray, predicate: Callable[[Any], Any]) -> NDArray:
    # Try the whole array first. A predicate written for one number, such as `0 < v < 1` or
    # `math.isnan`, raises an error and is then called for each element.
    with suppress(TypeError, ValueError):
        found = as_array(predicate(x), "create_mask")
        if found.shape == x.shape:
            return astype(found, bool_)
    answers = [bool(predicate(element)) for element in reshape(x, -1).tolist()]
    return copied(np.array(answers, bool_).reshape(x.shape))


@composite
def create_mask(x: NDArray, /, *index: Any) -> NDArray:
    """Return a mask of `x`'s shape that is true where an index selects, or a predicate holds.

    A predicate is first offered the whole array, which is fast. If it cannot take that, it is
    called for each element.

    >>> x = nd.arange(4)
    >>> x.create_mask("1:3").tolist() == x.create_mask(lambda v: 0 < v < 3).tolist()
    True
    """
    if len(index) == 1 and callable(index[0]):
        return with_owner_of(x, _matches(x, index[0]))
    mask = filled(dense(bool_, x.shape), False)
    setitem(mask, _key(index), True)
    return with_owner_of(x, mask)
