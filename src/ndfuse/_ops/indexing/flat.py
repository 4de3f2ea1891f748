"""Reading and writing an array as if it were a vector in C order, whatever its strides."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data
from ndfuse._core import handle
from ndfuse._core.convert import Operand, as_array, as_numpy, check_target, copied
from ndfuse._core.handle import storage_of
from ndfuse._core.scope import composite
from ndfuse._core.views import view
from ndfuse._ir.tiles import joined_loops
from ndfuse._ops.manipulation.joining import FUSED_PIECES, concat
from ndfuse._ops.manipulation.shaping import broadcast_to, flatten, ravel, reshape

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _counting(x: NDArray, *limits: int) -> NDArray:
    # Imported here to avoid a cycle: the creation functions import the array class.
    from ndfuse._ops.creation.basic import arange

    return arange(*limits, device=x.device)  # type: ignore[arg-type]


def cycled(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Return the elements of `values`, repeated or cut short to fill `shape`."""
    count = math.prod(shape)
    if values.size < count:
        (copies, rest), flat = divmod(count, values.size), ravel(values)
        if copies < FUSED_PIECES:
            values = concat([flat] * copies + [flat[:rest]])
        else:
            values = broadcast_to(flat, (copies + 1, values.size))
    return reshape(ravel(values)[:count], shape)


@pickling.register
class Flat:
    """What `x.flat` gives: an iterator over the elements in C order, that can also be indexed.

    Reading gives a copy. A value that is too short for what it is assigned to is repeated.

    >>> x = nd.zeros((2, 3), nd.int64)
    >>> x.T.flat[1:5] = [7, 8]
    >>> x.tolist(), x.flat[3].item()
    ([[0, 8, 8], [7, 7, 0]], 7)
    """

    def __init__(self, base: NDArray) -> None:
        self.base = base
        self._places = iter(range(base.size))

    @property
    def device(self) -> Device:
        """Where the array's memory is."""
        return self.base.device

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> NDArray:
        return self[next(self._places)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Data:
        return ravel(self.base).__array__(dtype, copy)

    def copy(self) -> NDArray:
        """Return the elements as a vector."""
        return flatten(self.base)

    def located(self, key: Any) -> tuple[NDArray, Any]:
        """Return the array or a view of it, and the index into that which `key` stands for."""
        x, places = self.base, key
        if not x.ndim:
            # Any other view of a number is a copy.
            return view("assign", x, np.ndarray.__getitem__, None), key
        if x.ndim == 1 or not x.size or len(joined_loops(zip(x.shape, x.strides, strict=True))) < 2:
            return reshape(x, -1), key
        if isinstance(key, slice):
            places = _counting(x, *key.indices(x.size))
        elif type(key) is not int or not -x.size <= key < x.size:
            places = _counting(x, x.size)[key]
        steps = (math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
        return x, tuple(places // step % n for step, n in zip(steps, x.shape, strict=True))

    @composite
    def __getitem__(self, key: Any) -> NDArray:
        x, index = self.located(key)
        found = x[index]
        return found.copy() if found.is_view and storage_of(found) is storage_of(x) else found

    @composite
    def __setitem__(self, key: Any, value: Operand) -> None:
        x, index = self.located(key)
        if type(value) is not handle.Array:
            value = copied(as_numpy(value, x.dtype, "flat"), device=x.device)
        if value.size == 1:
            x[index] = reshape(value, ())
        elif value.size:
            x[index] = cycled(value, x[index].shape)


@composite
def put(
    x: NDArray,
    /,
    indices: Operand,
    values: Operand,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> None:
    """Do `x.flat[indices] = values`. `mode` says what an index out of bounds does, as for `take`.

    >>> x = nd.zeros(3)
    >>> nd.put(x, [0, 7], 1, mode="clip")
    >>> x.tolist()
    [1.0, 0.0, 1.0]
    """
    check_target(x, "put")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"put: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    places = ravel(as_array(indices, "put"))
    if places.size and places.dtype.kind not in "iub":
        raise TypeError(f"put: needs integer indices, got {places.dtype}")
    places = places.astype(np.int64, copy=False)
    if mode != "raise" and x.size:
        places = places % x.size if mode == "wrap" else places.clip(0, x.size - 1)
    Flat(x)[places] = values
