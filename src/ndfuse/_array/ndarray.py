"""The array class. Most methods are the functions of the same name, bound here."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array import notebook, pickling
from ndfuse._array.djl.methods import PortedMethods
from ndfuse._array.numpy import protocols
from ndfuse._array.numpy.constructor import constructed
from ndfuse._array.numpy.flags import Flags
from ndfuse._array.numpy.sorting import sort
from ndfuse._array.operators import forward, in_place, reflected
from ndfuse._basics.axes import ShapeLike, integers
from ndfuse._basics.device import Device
from ndfuse._basics.layout import Shape
from ndfuse._core import direct, direct_indexing, direct_operators, handle, relabelling
from ndfuse._core.contents import data_of
from ndfuse._core.convert import Operand
from ndfuse._core.handle import as_number, closed_reason, device_of, is_number, layout_of_array
from ndfuse._core.views import view
from ndfuse._core.write import write
from ndfuse._ops.data_types import casting, reinterpreting
from ndfuse._ops.elementwise import arithmetic, bitwise, logic, powers, rounding
from ndfuse._ops.indexing import gather, subscript
from ndfuse._ops.indexing.flat import Flat, put
from ndfuse._ops.interchange import devices, dlpack, exports
from ndfuse._ops.linalg import contractions, products
from ndfuse._ops.manipulation import repeating, shaping
from ndfuse._ops.searching import nonzeros, sorted_search
from ndfuse._ops.sorting import partitioning, sorting
from ndfuse._ops.statistics import cumulative, moments, reductions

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

    __slots__ = ("_name",)

    _name: str | None

    # Given arrays of several types, Dask uses the functions of the type with the highest priority.
    __array_priority__ = 100

    def __new__(
        cls,
        shape: ShapeLike,
        dtype: DTypeLike | None = None,
        buffer: Any = None,
        offset: int = 0,
        strides: Sequence[int] | None = None,
        order: str | None = None,
    ) -> NDArray:
        """Return `nd.empty(shape, dtype)`, or an array that shares the memory of `buffer`.

        This is NumPy's `ndarray(...)`. `offset` and `strides` count bytes.
        """
        return constructed(shape, dtype, buffer, offset, strides, order or "C")

    def _set_shape(self, shape: ShapeLike) -> None:
        if is_number(self):
            raise AttributeError("shape: needs an array to set it on, got a number; use reshape")
        wanted = shaping.completed(integers(shape, "shape", "a shape"), self.size)
        try:
            reshaped = shaping.reshape(self, wanted, copy=False)
        except ValueError:
            raise AttributeError(
                f"shape: needs a copy to give shape {wanted} to an array of shape {self.shape} "
                f"and strides {self.strides}; use reshape"
            ) from None
        relabelling.take_shape_of(self, reshaped)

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
        return layout_of_array(self).byte_strides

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

    def setflags(self, write: bool | None = None) -> None:
        """Set `flags.writeable`, unless `write` is None."""
        if write is not None:
            relabelling.set_writable(self, bool(write))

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
        """A view of the real parts, or the array itself if it is real."""
        return arithmetic.real(self)

    @real.setter
    def real(self, value: Operand) -> None:
        write(self.real, value, "real")

    @property
    def imag(self) -> NDArray:
        """A view of the imaginary parts, or read-only zeros if the array is real."""
        return arithmetic.imag(self)

    @imag.setter
    def imag(self, value: Operand) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"imag: needs a complex array to write to, got {self.dtype}")
        write(self.imag, value, "imag")

    def reshape(self, *shape: ShapeLike, order: str = "C", copy: bool | None = None) -> NDArray:
        """Return `nd.reshape(self, shape)`. The extents may be given one by one."""
        given: Any = shape[0] if len(shape) == 1 else shape
        return shaping.reshape(self, given, order, copy=copy)

    def transpose(self, *axes: int | Sequence[int] | None) -> NDArray:
        """Return `nd.permute_dims(self, axes)`. The axes may be given one by one."""
        if not axes:
            return view("transpose", self, np.ndarray.transpose, None)
        given: Any = axes[0] if len(axes) == 1 else axes
        return shaping.permute_dims(self, given)

    def copy(self, order: str = "C") -> NDArray:
        """Return `nd.copy(self, order)`. As in NumPy, the method's default order is C."""
        if (result := direct.copy_of(self, order)) is not None:
            return result
        return as_number(casting.copy(self, order), is_number(self))

    def fill(self, value: Operand, /) -> None:
        """Set every element to `value`."""
        write(self, value, "fill")

    def partition(self, kth: int | Sequence[int], axis: int = -1) -> None:
        """Do `nd.partition` in place, as NumPy's method does."""
        write(self, partitioning.partition(self, kth, axis), "partition", is_fresh=True)

    to_device = devices.to_device
    astype = casting.astype
    view = reinterpreting.view
    byteswap = reinterpreting.byteswap
    flatten = shaping.flatten
    ravel = shaping.ravel
    squeeze = shaping.squeeze
    swapaxes = shaping.swapaxes
    diagonal = shaping.diagonal
    take = gather.take
    put = put
    repeat = repeating.repeat
    sort = sort
    argsort = sorting.argsort
    argpartition = partitioning.argpartition
    searchsorted = sorted_search.searchsorted
    nonzero = nonzeros.nonzero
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
    mean = moments.mean
    var = moments.var
    std = moments.std
    softmax = moments.softmax
    log_softmax = moments.log_softmax

    numpy = exports.numpy
    # matplotlib and xarray ask for this name.
    to_numpy = exports.numpy
    tolist = exports.tolist
    item = exports.item
    tobytes = exports.tobytes
    tofile = exports.tofile
    __hash__ = exports.hashed
    __array__ = exports.as_numpy_array
    __array_struct__ = property(exports.structure)
    __array_interface__ = property(exports.interface)
    __cuda_array_interface__ = property(dlpack.cuda_interface)
    __array_ufunc__ = protocols.array_ufunc
    __array_function__ = protocols.array_function
    __dlpack__ = dlpack.to_capsule
    __dlpack_device__ = dlpack.device_of
    __reduce_ex__ = pickling.reduce
    __copy__ = __deepcopy__ = pickling.duplicate
    __buffer__ = exports.buffer
    __repr__ = exports.text
    __str__ = exports.plain_text
    _repr_html_ = notebook.as_html

    __getitem__ = subscript.getitem
    __setitem__ = subscript.setitem

    __neg__ = direct_operators.unary(arithmetic.NEGATIVE)
    __pos__ = arithmetic.positive
    __abs__ = direct_operators.unary(arithmetic.ABS)
    __invert__ = direct_operators.unary(bitwise.BITWISE_INVERT)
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
    __pow__ = direct.with_native(forward(powers.pow, powers.by_operator), "power", operator.pow)
    __rpow__ = reflected(powers.pow)
    __ipow__ = in_place(powers.pow)
    __matmul__ = direct.with_native(forward(products.matmul), "product", np.ndarray.dot)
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

    def __iter__(self) -> Iterator[NDArray]:
        return direct_indexing.elements(self) or map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any, /) -> bool:
        return (found := self.__eq__(value)) is not NotImplemented and bool(found.any())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(exports.only_element(self, "round")) if digits is None else self.round(digits)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + (0 if closed_reason(self) else self.nbytes)

    __bool__ = direct_operators.converting(bool, exports.as_bool)
    __int__ = __trunc__ = direct_operators.converting(int, exports.as_int)
    __float__ = direct_operators.converting(float, exports.as_float)
    __complex__ = exports.as_complex
    __index__ = direct_operators.converting(operator.index, exports.as_index)

    def __format__(self, spec: str) -> str:
        return format(data_of(self), spec) if spec or not self.ndim else str(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"api_version must be one of {API_VERSIONS}, got {api_version!r}")
        return sys.modules["ndfuse"]


handle.set_array_class(NDArray)
