"""Getting data out of an array. Each of these evaluates it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import as_order
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data, is_bfloat16
from ndfuse._basics.watch import is_tracing
from ndfuse._core.apply import call
from ndfuse._core.handle import Storage, data_of, is_pending, share, storage_of
from ndfuse._core.tape import check_unrecorded
from ndfuse._core.write import writable_data

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

_pinned: WeakKeyDictionary[Storage, Data] = WeakKeyDictionary()


def numpy(x: NDArray, /, *, writable: bool = False) -> Data:
    """Return a NumPy view of the array's memory, which sees later writes. `np.array(x)` copies.

    A `writable` view can change the array unseen, so work that reads the array is no longer
    deferred. Of an array on a GPU this is a read-only copy.

    >>> nd.arange(3).numpy()
    array([0, 1, 2])
    """
    if writable:
        _check_viewable(x, "numpy")
        data: Data = writable_data(x, "numpy")
        share(x)
        return data.view()
    check_unrecorded(x, "numpy")
    data = data_of(x).view()
    data.flags.writeable = False
    return data


def to_numpy(x: NDArray, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
    if copy is False:
        _check_viewable(x, "asarray")
    return np.array(numpy(x), dtype, copy=copy)


def _check_viewable(x: NDArray, name: str) -> None:
    if x.device is not CPU:
        raise ValueError(f"{name}: needs an array on cpu() to share with NumPy, got {x.device}")


def _describable(x: NDArray) -> Data:
    if is_bfloat16(x.dtype) or x.device is not CPU:
        raise AttributeError("NumPy's array interface cannot describe bfloat16, or a GPU's memory")
    return numpy(x)


def structure(x: NDArray) -> Any:
    """NumPy asks for this before `interface`. It holds the memory for only as long as it lives."""
    return _describable(x).__array_struct__


def interface(x: NDArray) -> dict[str, Any]:
    """Describe the memory, read-only. It then stays at that address for as long as `x` lives."""
    data = _pinned[storage_of(x)] = _describable(x)
    # Readers such as Pillow take missing strides to mean that there is a buffer to ask for.
    return {**data.__array_interface__, "strides": data.strides}


def tolist(x: NDArray, /) -> Any:
    """Return the elements as nested lists of Python numbers.

    >>> nd.ones((1, 2)).tolist()
    [[1.0, 1.0]]
    """
    check_unrecorded(x, "tolist", is_number=True)
    return data_of(x).tolist()


def tobytes(x: NDArray, /, order: str = "C") -> bytes:
    """Return the elements' bytes, in C or F order.

    >>> nd.asarray([1, 2], nd.uint8).tobytes().hex()
    '0102'
    """
    check_unrecorded(x, "tobytes")
    return data_of(x).tobytes(as_order(order, "CF", "tobytes"))


def tofile(x: NDArray, /, fid: Any, sep: str = "", format: str = "%s") -> None:
    """Write the elements in C order to a path or a file: as raw bytes, or with `sep` as text."""
    check_unrecorded(x, "tofile")
    data_of(x).tofile(fid, sep, format)


def hashed(x: NDArray) -> int:
    """A number hashes as Python's does, so that it can be a key, as NumPy's scalars can."""
    if not hasattr(x, "_is_number"):
        raise TypeError(f"unhashable type: 'NDArray' of shape {x.shape}; use tolist() or item()")
    number = data_of(x).item()
    # Each NaN is a key of its own, and Python's is a new object every time.
    return hash(number) if number == number else object.__hash__(x)


def item(x: NDArray, /, *index: SupportsIndex) -> Any:
    """Return one element as a Python number: the only one, or the one at `index`.

    >>> nd.arange(6).reshape(2, 3).item(1, 0)
    3
    """
    if not index:
        return only_element(x, "item")
    check_unrecorded(x, "item", is_number=True)
    return call("item", np.ndarray.item, x, *index)


def only_element(x: NDArray, name: str) -> Any:
    if x.size != 1:
        hint = "; use any() or all()" if name == "bool" else ""
        kind = ValueError if name in ("bool", "item") else TypeError
        raise kind(f"{name}: needs an array with one element, got shape {x.shape}{hint}")
    # Truth and whole numbers are step functions, so they lose no derivative.
    if name not in ("bool", "int", "round"):
        check_unrecorded(x, name, is_number=True)
    return data_of(x).item()


def text(x: NDArray) -> str:
    if x._storage.closed:
        return f"ND: closed ({x._storage.closed})"
    if is_tracing() and is_pending(x):
        return f"ND: {x.shape} {x.device} {x.dtype}, being traced"
    return f"ND: {x.shape} {x.device} {x.dtype}\n{np.array2string(data_of(x), separator=', ')}"
