"""Getting data out of an array. Each of these evaluates it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.axes import as_order
from ndfuse._basics.device import CPU
from ndfuse._basics.dtypes import Data, is_bfloat16
from ndfuse._basics.errors import unreadable
from ndfuse._basics.watch import is_tracing
from ndfuse._core.calls import call
from ndfuse._core.contents import data_of, is_pending
from ndfuse._core.exports import exported, exported_for_good, for_reading
from ndfuse._core.handle import closed_reason, is_number, is_on_gpu, layout_of_array
from ndfuse._core.tape import check_unrecorded
from ndfuse._core.write import check_writable

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def numpy(x: NDArray, /, *, writable: bool | None = None) -> Data:
    """Return a NumPy view of the array's memory, as `np.asarray(x)` does. `np.array(x)` copies.

    Writes to either are visible in the other. While the view lives, the array counts as shared
    memory. For an array on a GPU, the result is a read-only copy. `writable=True` raises an error
    for a GPU array or a read-only array, and `writable=False` gives a read-only view.

    >>> nd.arange(3).numpy()
    array([0, 1, 2])
    """
    if writable:
        _check_viewable(x, "numpy")
        check_writable(x, "numpy")
        if is_tracing():
            raise unreadable()
    data: Data = for_reading(x, "numpy") if is_on_gpu(x) else exported(x, "numpy")
    if writable is False:
        data.flags.writeable = False
    return data


def as_numpy_array(x: NDArray, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
    if copy is False:
        _check_viewable(x, "asarray")
    return np.array(for_reading(x, "numpy") if copy else numpy(x), dtype, copy=copy)


def _check_viewable(x: NDArray, name: str) -> None:
    if x.device is not CPU:
        raise ValueError(f"{name}: needs an array on cpu() to share with NumPy, got {x.device}")


def _check_describable(x: NDArray, error: type[Exception]) -> None:
    if is_on_gpu(x) or is_bfloat16(x.dtype):
        raise error(
            "NumPy's array interface and buffers cannot describe bfloat16, or a GPU's memory"
        )


def structure(x: NDArray) -> Any:
    """Return `__array_struct__`, which NumPy tries before `interface`.

    The memory counts as shared only while the returned capsule lives.
    """
    _check_describable(x, AttributeError)
    return exported(x, "numpy").__array_struct__


def interface(x: NDArray) -> dict[str, Any]:
    """Return `__array_interface__`. The memory stays shared and in place while `x` lives."""
    _check_describable(x, AttributeError)
    data = exported_for_good(x, "numpy")
    # Always give the strides. Without them, readers such as Pillow use the buffer protocol.
    return {**data.__array_interface__, "strides": data.strides}


def buffer(x: NDArray, flags: int, /) -> memoryview:
    """Python's buffer protocol, which a class can offer from Python 3.12."""
    _check_describable(x, BufferError)
    return exported(x, "memoryview").__buffer__(flags)  # type: ignore[no-any-return]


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
    """Hash a scalar like the Python number, so that it can be a key, as NumPy's scalars can."""
    if not is_number(x):
        raise TypeError(f"unhashable type: 'NDArray' of shape {x.shape}; use tolist() or item()")
    number = data_of(x).item()
    # Python hashes a NaN by identity, and `item` returns a new object each time, so hash `x`
    # itself.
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
    # These conversions are piecewise constant, so they lose no gradient.
    if name not in ("bool", "int", "round"):
        check_unrecorded(x, name, is_number=True)
    return data_of(x).item()


def as_bool(x: NDArray, /) -> bool:
    return bool(only_element(x, "bool"))


def as_int(x: NDArray, /) -> int:
    return int(only_element(x, "int"))


def as_float(x: NDArray, /) -> float:
    return float(only_element(x, "float"))


def as_complex(x: NDArray, /) -> complex:
    return complex(only_element(x, "complex"))


def as_index(x: NDArray, /) -> int:
    if x.ndim or x.dtype.kind not in "iu":
        raise TypeError(f"index: needs a 0-d integer array, got {layout_of_array(x)}")
    return as_int(x)


def _is_printable(x: NDArray) -> bool:
    return not (closed_reason(x) or (is_tracing() and is_pending(x)))


def text(x: NDArray) -> str:
    if closed_reason(x):
        return f"ND: closed ({closed_reason(x)})"
    if not _is_printable(x):
        return f"ND: {x.shape} {x.device} {x.dtype}, being traced"
    return f"ND: {x.shape} {x.device} {x.dtype}\n{np.array2string(data_of(x), separator=', ')}"


def plain_text(x: NDArray) -> str:
    """A 0-d array is written as the bare number, with all its digits."""
    return str(data_of(x)[()]) if _is_printable(x) and not x.ndim else text(x)
