"""The array class. A method is the function of the same name, bound here."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, final

import numpy as np

from ndfuse._array import dlpack, notebook, pickling, protocols
from ndfuse._array.flags import Flags
from ndfuse._array.flat import Flat, put
from ndfuse._array.operators import forward, in_place, reflected
from ndfuse._array.ported import PortedMethods
from ndfuse._array.sorting import sort
from ndfuse._basics.axes import ShapeLike
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import DType
from ndfuse._basics.form import Shape
from ndfuse._core.convert import Operand
from ndfuse._core.handle import data_of, device_of, form_of_array
from ndfuse._core.views import view
from ndfuse._core.write import mutate, write
from ndfuse._ops import (
    arithmetic,
    bitwise,
    casting,
    contractions,
    cumulative,
    exports,
    indexing,
    logic,
    moving,
    partitioning,
    powers,
    products,
    reductions,
    reinterpreting,
    repeating,
    rounding,
    searching,
    shaping,
    sorting,
    statistics,
    taking,
)
from ndfuse._ops.operands import real_array

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@final
class NDArray(PortedMethods):
    """A mutable, strided, N-dimensional array. Make one with `nd.asarray`, `nd.zeros` and so on.

    It behaves as NumPy's does. Work on large arrays is deferred and fused, which changes only how
    long it takes.

    >>> x = nd.arange(6.0).reshape(2, 3)
    >>> x[:, 0] += 10
    >>> x
    ND: (2, 3) cpu() float64
    [[10.,  1.,  2.],
     [13.,  4.,  5.]]
    """

    __slots__ = ()

    # Among arrays of several types, Dask chooses the functions of the one with the highest.
    __array_priority__ = 100

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("NDArray: make arrays with nd.asarray, nd.zeros and the like")

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        data = self._data
        return form_of_array(self).shape if data is None else data.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements: a NumPy dtype."""
        data = self._data
        return form_of_array(self).dtype if data is None else data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        data = self._data
        return len(form_of_array(self).shape) if data is None else data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        data = self._data
        return form_of_array(self).size if data is None else data.size

    @property
    def itemsize(self) -> int:
        """The size of one element in bytes."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of all the elements in bytes."""
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next along each axis; 0 on an axis of extent 1."""
        return form_of_array(self).byte_strides

    @property
    def device(self) -> Device:
        """Where the array's memory is."""
        return device_of(self)

    @property
    def name(self) -> str | None:
        """A label, which lists, files and error messages use. Results and views have none."""
        return getattr(self, "_name", None)

    @name.setter
    def name(self, name: str | None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name: needs a string or None, got {type(name).__name__}")
        self._name = name

    @property
    def flags(self) -> Flags:
        """Whether the array is contiguous, writable or a view, under NumPy's names."""
        return Flags(self)

    @property
    def flat(self) -> Flat:
        """The elements in C order, to iterate over, index or assign to."""
        return Flat(self)

    @flat.setter
    def flat(self, value: Operand) -> None:
        Flat(self)[:] = value

    @property
    def T(self) -> NDArray:
        """A view with the axes reversed."""
        return view("transpose", self, np.ndarray.transpose, None)

    @property
    def mT(self) -> NDArray:
        """A view with the last two axes exchanged."""
        return shaping.matrix_transpose(self)

    @property
    def real(self) -> NDArray:
        """The real part: the array itself, or a read-only copy if it is complex."""
        return _read_only(arithmetic.real(self)) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Operand) -> None:
        if self.dtype.kind == "c":
            _set_part(self, "real", value)
        else:
            write(self, value, "real")

    @property
    def imag(self) -> NDArray:
        """A read-only copy of the imaginary part."""
        return _read_only(arithmetic.imag(self))

    @imag.setter
    def imag(self, value: Operand) -> None:
        _set_part(self, "imag", value)

    def reshape(self, *shape: ShapeLike, order: str = "C", copy: bool | None = None) -> NDArray:
        """Return `nd.reshape(self, shape)`. The extents may be given one by one."""
        return shaping.reshape(self, _spread(shape), order, copy=copy)

    def transpose(self, *axes: int | Sequence[int] | None) -> NDArray:
        """Return `nd.permute_dims(self, axes)`. The axes may be given one by one."""
        return shaping.permute_dims(self, _spread(axes) if axes else None)

    def copy(self, order: str = "C") -> NDArray:
        """Return `nd.copy(self, order)`. As in NumPy, the method's default order is C."""
        return casting.copy(self, order)

    def fill(self, value: Operand, /) -> None:
        """Set every element to `value`."""
        write(self, value, "fill")

    def partition(self, kth: int | Sequence[int], axis: int = -1) -> None:
        """Do `nd.partition` in place, as NumPy's method does."""
        write(self, partitioning.partition(self, kth, axis), "partition", is_fresh=True)

    to_device = moving.to_device
    astype = casting.astype
    view = reinterpreting.view
    byteswap = reinterpreting.byteswap
    flatten = shaping.flatten
    ravel = shaping.ravel
    squeeze = shaping.squeeze
    swapaxes = shaping.swapaxes
    diagonal = shaping.diagonal
    take = taking.take
    put = put
    repeat = repeating.repeat
    sort = sort
    argsort = sorting.argsort
    argpartition = partitioning.argpartition
    searchsorted = searching.searchsorted
    nonzero = searching.nonzero
    cumsum = cumulative.cumsum
    cumprod = cumulative.cumprod
    trace = contractions.trace
    conj = conjugate = arithmetic.conj
    clip = arithmetic.clip
    round = rounding.round
    matmul = products.matmul

    sum = reductions.sum
    prod = reductions.prod
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    all = reductions.all
    any = reductions.any
    mean = statistics.mean
    var = statistics.var
    std = statistics.std
    softmax = statistics.softmax
    log_softmax = statistics.log_softmax

    numpy = exports.numpy
    tolist = exports.tolist
    item = exports.item
    tobytes = exports.tobytes
    tofile = exports.tofile
    __hash__ = exports.hashed
    __array__ = exports.to_numpy
    __array_struct__ = property(exports.structure)
    __array_interface__ = property(exports.interface)
    __cuda_array_interface__ = property(dlpack.cuda_interface)
    __array_ufunc__ = protocols.array_ufunc
    __array_function__ = protocols.array_function
    __dlpack__ = dlpack.to_capsule
    __dlpack_device__ = dlpack.device_of
    __reduce_ex__ = pickling.reduce
    __copy__ = __deepcopy__ = pickling.duplicate
    __repr__ = exports.text
    _repr_html_ = notebook.as_html

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    __neg__ = arithmetic.negative
    __pos__ = arithmetic.positive
    __abs__ = arithmetic.abs
    __invert__ = bitwise.bitwise_invert
    __eq__ = forward(logic.EQUAL)  # type: ignore[assignment]
    __ne__ = forward(logic.NOT_EQUAL)  # type: ignore[assignment]
    __lt__ = forward(logic.LESS)
    __le__ = forward(logic.LESS_EQUAL)
    __gt__ = forward(logic.GREATER)
    __ge__ = forward(logic.GREATER_EQUAL)
    __add__ = forward(arithmetic.ADD)
    __radd__ = reflected(arithmetic.ADD)
    __iadd__ = in_place(arithmetic.ADD)
    __sub__ = forward(arithmetic.SUBTRACT)
    __rsub__ = reflected(arithmetic.SUBTRACT)
    __isub__ = in_place(arithmetic.SUBTRACT)
    __mul__ = forward(arithmetic.MULTIPLY)
    __rmul__ = reflected(arithmetic.MULTIPLY)
    __imul__ = in_place(arithmetic.MULTIPLY)
    __truediv__ = forward(arithmetic.DIVIDE)
    __rtruediv__ = reflected(arithmetic.DIVIDE)
    __itruediv__ = in_place(arithmetic.DIVIDE)
    __floordiv__ = forward(rounding.FLOOR_DIVIDE)
    __rfloordiv__ = reflected(rounding.FLOOR_DIVIDE)
    __ifloordiv__ = in_place(rounding.FLOOR_DIVIDE)
    __mod__ = forward(rounding.REMAINDER)
    __rmod__ = reflected(rounding.REMAINDER)
    __imod__ = in_place(rounding.REMAINDER)
    __pow__ = forward(powers.pow)
    __rpow__ = reflected(powers.pow)
    __ipow__ = in_place(powers.pow)
    __matmul__ = forward(products.matmul)
    __rmatmul__ = reflected(products.matmul)
    __imatmul__ = in_place(products.matmul)
    __and__ = forward(bitwise.BITWISE_AND)
    __rand__ = reflected(bitwise.BITWISE_AND)
    __iand__ = in_place(bitwise.BITWISE_AND)
    __or__ = forward(bitwise.BITWISE_OR)
    __ror__ = reflected(bitwise.BITWISE_OR)
    __ior__ = in_place(bitwise.BITWISE_OR)
    __xor__ = forward(bitwise.BITWISE_XOR)
    __rxor__ = reflected(bitwise.BITWISE_XOR)
    __ixor__ = in_place(bitwise.BITWISE_XOR)
    __lshift__ = forward(bitwise.BITWISE_LEFT_SHIFT)
    __rlshift__ = reflected(bitwise.BITWISE_LEFT_SHIFT)
    __ilshift__ = in_place(bitwise.BITWISE_LEFT_SHIFT)
    __rshift__ = forward(bitwise.BITWISE_RIGHT_SHIFT)
    __rrshift__ = reflected(bitwise.BITWISE_RIGHT_SHIFT)
    __irshift__ = in_place(bitwise.BITWISE_RIGHT_SHIFT)

    def __divmod__(self, other: Operand, /) -> tuple[NDArray, NDArray]:
        return rounding.divmod(self, other)

    def __rdivmod__(self, other: Operand, /) -> tuple[NDArray, NDArray]:
        return rounding.divmod(other, self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len: needs an array with at least one axis, got a 0-d one")
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any, /) -> bool:
        return (found := self.__eq__(value)) is not NotImplemented and bool(found.any())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(exports.only_element(self, "round")) if digits is None else self.round(digits)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + (0 if self._storage.closed else self.nbytes)

    def __bool__(self) -> bool:
        return bool(exports.only_element(self, "bool"))

    def __int__(self) -> int:
        return int(exports.only_element(self, "int"))

    __trunc__ = __int__

    def __float__(self) -> float:
        return float(exports.only_element(self, "float"))

    def __complex__(self) -> complex:
        return complex(exports.only_element(self, "complex"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"index: needs a 0-d integer array, got {form_of_array(self)}")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(data_of(self), spec) if spec or not self.ndim else str(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"api_version must be one of {API_VERSIONS}, got {api_version!r}")
        return sys.modules["ndfuse"]


def _spread(items: tuple[Any, ...]) -> Any:
    """Return the sequence that was given whole, or item by item."""
    return items[0] if len(items) == 1 else items


def _read_only(part: NDArray) -> NDArray:
    """NumPy's `z.real` is a view, so a write to our copy has to fail, and not be lost."""
    return shaping.broadcast_to(part, part.shape) if part.ndim else part


def _set_part(z: NDArray, part: str, value: Operand) -> None:
    given = shaping.broadcast_to(real_array(value, part), z.shape)
    mutate(part, setattr, z, part, given)
