"""The sparse array class. It has every method of `NDArray`: each works, or says why it cannot.

The work is done by functions of `Parts`, which never change, and are bound here as methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, Self, final

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._array.djl import adapters
from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._basics.axes import Axes, listed_axes, one_axis
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, DType, is_half
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.layout import Shape
from ndfuse._core.contents import data_of
from ndfuse._core.convert import SCALARS, Operand, as_array
from ndfuse._core.ownership import with_owner_of
from ndfuse._core.scope import composite
from ndfuse._core.tape import check_unrecorded
from ndfuse._ops.creation.basic import ones
from ndfuse._ops.elementwise import arithmetic as dense
from ndfuse._ops.elementwise import bitwise, logic, powers, rounding
from ndfuse._ops.manipulation.shaping import broadcast_to
from ndfuse._sparse import (
    arithmetic,
    comparing,
    indexing,
    kernels,
    parts,
    products,
    reductions,
    shaping,
)
from ndfuse._sparse.filling import affordably_dense, check_affordable, would_fill
from ndfuse._sparse.parts import Format, Parts, Store
from ndfuse._sparse.refusals import Refusals

if TYPE_CHECKING:
    from ndfuse._managers.manager import NDManager


P = ParamSpec("P")


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple) and SparseArray in map(type, value):
        return (tuple if isinstance(value, tuple) else list)(map(_unwrapped, value))
    return value._parts if type(value) is SparseArray else value


def _wrapped(result: Any) -> Any:
    if type(result) is list:
        return NDList(map(wrap, result))
    return wrap(result) if type(result) is Parts else result


def _method(
    function: Callable[Concatenate[Parts, P], Any],
) -> Callable[Concatenate[SparseArray, P], Any]:
    """Return the method that gives `function` the parts of each sparse array."""

    @composite
    @wraps(function)
    def method(x: SparseArray, /, *args: P.args, **options: P.kwargs) -> Any:
        return _wrapped(function(x._parts, *map(_unwrapped, args), **options))

    return method


def _unary(name: str) -> Callable[[SparseArray], SparseArray]:
    def method(x: SparseArray, /) -> SparseArray:
        return x._map(getattr(NDArray, name), name.strip("_"))

    method.__name__, method.__qualname__ = name, f"SparseArray.{name}"
    method.__doc__ = f"Return `{name}` of each element. It has to take 0 to 0."
    return method


def _binary(
    function: Callable[..., NDArray], keeps_zeros: bool = False, is_reflected: bool = False
) -> Callable[[SparseArray, Any], Any]:
    """Return the method for an elementwise function of two arrays.

    If it `keeps_zeros` for most operands, its result is sparse even beside a full dense array.
    """
    name = function.__name__

    def apply(own: Any, other: Any) -> NDArray:
        return function(other, own) if is_reflected else function(own, other)

    @composite
    def method(x: SparseArray, other: Any, /) -> Any:
        if type(other) is SparseArray:
            return wrap(arithmetic.paired(x._parts, other._parts, apply, name))
        if type(other) in SCALARS or not (other := as_array(other, name)).ndim:
            return x._map(lambda values: apply(values, other), name)
        return _wrapped(arithmetic.with_dense(x._parts, other, apply, name, keeps_zeros))

    method.__name__, method.__qualname__ = name, f"SparseArray.{name}"
    method.__doc__ = f"Return `nd.{name}` with a number or an array, unless it fills in the zeros."
    return method


def _assigning(operation: Callable[..., Any], name: str) -> Callable[..., SparseArray]:
    @composite
    def method(x: SparseArray, /, *other: Any) -> SparseArray:
        result = operation(x, *other)
        if type(result) is not SparseArray:
            raise would_fill(name, "a dense array")
        if not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise TypeError(f"{name}: cannot store a {result.dtype} result in a {x.dtype} array")
        if result.dtype != x.dtype:
            result = result.astype(x.dtype)
        if result.sparse_format != x.sparse_format:
            result = result.to_sparse(x.sparse_format)
        manager = x.manager
        if result.manager is not manager:
            result.detach() if manager is None else result.attach(manager)
        x._store, x._is_transposed = result._store, result._is_transposed
        return x

    method.__name__, method.__qualname__ = name, f"SparseArray.{name}"
    method.__doc__ = f"Take the result of `{name[:-1]}` as the contents. No other array changes."
    return method


@pickling.register
@final
class SparseArray(Refusals):
    """An array that stores only some elements, in COO, CSR or row-sparse format. The rest are 0.

    Make one with `x.to_sparse()`, or with `nd.sparse.coo`, `csr`, `row_sparse` or `from_scipy`.

    >>> s = nd.sparse.csr([1.0, 2.0], [2, 0], [0, 1, 2], (2, 3))
    >>> s
    ND: (2, 3) cpu() float64 csr, 2 stored
    >>> (2 * s @ nd.ones(3)).tolist()
    [2.0, 4.0]
    """

    __slots__ = ("__weakref__", "_is_transposed", "_name", "_store", "_uid")

    # None once the array is closed.
    _store: Store | None
    # The transpose of a matrix is built lazily, since products and sums do not need it.
    _is_transposed: bool
    _name: str | None

    # NumPy's operators defer to ours.
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("SparseArray: make one with to_sparse, or with nd.sparse.csr and the like")

    @property
    def _held(self) -> Store:
        """The contents of this array, or of its transpose."""
        if self._store is None:
            raise ClosedArrayError("the sparse array has been closed")
        return self._store

    @property
    def _stored(self) -> Parts:
        """The parts as stored, maybe unsorted or transposed: for work that ignores their order."""
        return self._held.parts

    @property
    def _upright(self) -> Store:
        return self._held.transposed if self._is_transposed else self._held.sorted

    @property
    def _parts(self) -> Parts:
        return self._upright.parts

    def _with(self, stored: Parts) -> SparseArray:
        """Return the array that has `stored` in the place of `_stored`."""
        return _holding(Store(stored), self._is_transposed)

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        return self._stored.shape[:: -1 if self._is_transposed else 1]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, stored or not."""
        return math.prod(self.shape)

    @property
    def nnz(self) -> int:
        """The number of stored elements. Some of them may be 0."""
        return self._stored.values.size

    @property
    def nbytes(self) -> int:
        """The size of the stored values and their indices in bytes."""
        return sum(array.nbytes for array in self._stored.arrays)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._stored.values.dtype

    @property
    def device(self) -> Device:
        """Where the array's memory is."""
        return self._stored.values.device

    @property
    def sparse_format(self) -> Format:
        """`"coo"`, `"csr"` or `"row_sparse"`."""
        return self._stored.format

    @property
    def is_sparse(self) -> bool:
        """True."""
        return True

    @property
    def itemsize(self) -> int:
        """The size of one element in bytes."""
        return self.dtype.itemsize

    @property
    def is_empty(self) -> bool:
        """Whether the array has no elements, stored or not."""
        return not self.size

    @property
    def is_scalar(self) -> bool:
        """False: a sparse array has at least one axis."""
        return False

    @property
    def is_view(self) -> bool:
        """False: a change to one sparse array is never seen through another."""
        return False

    @property
    def has_gradient(self) -> bool:
        """False: gradients are attached to dense arrays."""
        return False

    @property
    def is_closed(self) -> bool:
        """Whether the array, or its manager, has been closed."""
        return self._store is None or self._stored.values.is_closed

    @property
    def uid(self) -> str:
        """A string that no other array has, in this process or any other."""
        return adapters.uid_of(self)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """A copy gets a `uid` of its own."""
        return None, {name: getattr(self, name) for name in ("_is_transposed", "_name", "_store")}

    @property
    def name(self) -> str | None:
        """A label, which files and `NDList` use."""
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name: needs a string or None, got {type(name).__name__}")
        self._name = name

    @property
    def data(self) -> NDArray:
        """The stored values, read-only: elements in row-major order, or whole rows."""
        return _read_only(self._parts.values)

    @property
    def indices(self) -> NDArray:
        """Read-only: the column of each value in CSR, or the row of each in row-sparse."""
        self._need("indices", "csr", "row_sparse")
        return _read_only(self._parts.keys)

    @property
    def indptr(self) -> NDArray:
        """Read-only: where each row of a CSR array starts in `data`, and where the last ends."""
        self._need("indptr", "csr")
        return _read_only(self._parts.arrays[2])

    @property
    def coords(self) -> tuple[NDArray, ...]:
        """For each axis, the coordinate of each value of a COO or CSR array."""
        self._need("coords", "coo", "csr")
        return tuple(_read_only(parts.coordinate(self._parts, axis)) for axis in range(self.ndim))

    def _need(self, attribute: str, *formats: Format) -> None:
        if self.sparse_format not in formats:
            raise AttributeError(
                f"{attribute}: needs a {' or '.join(formats)} array, got {self.sparse_format}"
            )

    @composite
    def to_dense(self) -> NDArray:
        """Return a new dense array with the same elements.

        >>> nd.sparse.coo([7], [[1]], (3,)).to_dense().tolist()
        [0, 7, 0]
        """
        found = parts.to_dense(self._stored)
        return found.T if self._is_transposed else found

    @composite
    def to_sparse(self, format: str = "csr") -> SparseArray:
        """Return the same elements in another format."""
        wanted = parts.as_format(format, self.shape, "to_sparse")
        return wrap(self._upright.csr if wanted == "csr" else parts.convert(self._parts, wanted))

    @composite
    def _dense(self, operation: str) -> NDArray:
        """Return the dense array that a method needs, unless it would be huge."""
        found = affordably_dense(self._stored, operation)
        found = found.T if self._is_transposed else found
        found.name = self.name
        return found

    def numpy(self) -> Data:
        """Return a dense, read-only copy of the elements, unless it would be huge."""
        return self._dense("numpy").numpy(writable=False)

    to_numpy = numpy

    def tolist(self) -> Any:
        """Return all the elements as nested lists, unless they would be huge."""
        return self._dense("tolist").tolist()

    def tobytes(self, order: str = "C") -> bytes:
        """Return the bytes of all the elements, unless they would be huge."""
        return self._dense("tobytes").tobytes(order)

    def tofile(self, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Write all the elements in C order, unless they would be huge."""
        self._dense("tofile").tofile(fid, sep, format)

    def encode(self) -> bytes:
        """Return the array in DJL's format, which stores the zeros too, and decodes as dense."""
        return self._dense("encode").encode()

    @composite
    def copy_to(self, destination: NDArray, /) -> None:
        """Store the elements in a dense array of the same shape, cast to its dtype."""
        if type(destination) is not NDArray:
            raise TypeError(f"copy_to: needs a dense NDArray, got {type(destination).__name__}")
        if destination.shape != self.shape:
            raise ValueError(
                f"copy_to: needs an array of shape {self.shape}, got {destination.shape}"
            )
        self.to_dense().copy_to(destination)

    @composite
    def zeros_like(self) -> SparseArray:
        """Return an array of the same shape, dtype, format and manager, with nothing stored."""
        x = self._stored
        pointers = None if x.pointers is None else x.pointers.zeros_like()
        return self._with(
            Parts(x.format, x.shape, x.values[:0].copy(), x.keys[:0].copy(), pointers)
        )

    like = zeros_like

    @composite
    def ones_like(self) -> NDArray:
        """Return dense ones of the same shape, dtype and manager, unless they would be huge."""
        check_affordable(self._stored, self.size, "ones_like")
        return with_owner_of(self._stored.values, ones(self.shape, self.dtype))

    @composite
    def create_mask(self, *index: Any) -> Any:
        """Return a sparse mask of where a predicate holds, or a dense one for an index."""
        if len(index) == 1 and callable(index[0]):
            return self._map(lambda x: _read_only(x).create_mask(index[0]), "create_mask")
        return self._dense("create_mask").create_mask(*index)

    to_debug_string = adapters.to_debug_string

    def to_scipy(self) -> Any:
        """Return a copy as SciPy's `csr_array`, or else as its `coo_array`."""
        from scipy.sparse import coo_array

        check_unrecorded(self._stored.values, "to_scipy")
        if is_half(self.dtype):
            raise TypeError(f"to_scipy: SciPy has no {self.dtype}; call astype(nd.float32) first")
        if self.sparse_format == "csr":
            values, columns, pointers = (data_of(array).copy() for array in self._parts.arrays)
            return kernels.scipy_csr(values, columns, pointers, self.shape[1], self.dtype)
        found = self.to_sparse("coo")
        coordinates = tuple(map(data_of, found.coords))
        matrix = coo_array((data_of(found.data), coordinates), shape=self.shape, copy=True)
        matrix.has_canonical_format = True
        return matrix

    @composite
    def map(self, function: Callable[[NDArray], NDArray]) -> SparseArray:
        """Apply an elementwise function that takes 0 to 0, such as `nd.tanh`. Others are refused.

        >>> nd.sparse.coo([9.0], [[1]], (3,)).map(nd.sqrt).to_dense().tolist()
        [0.0, 3.0, 0.0]
        """
        return self._map(lambda values: function(_read_only(values)), "map")

    @composite
    def _map(self, function: Callable[[NDArray], NDArray], operation: str) -> SparseArray:
        return self._with(arithmetic.mapped(self._stored, function, operation))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> SparseArray:
        """Return the elements cast to `dtype`. With `copy=False` that may be this array."""
        if not copy and self.dtype == dtype:
            return self
        return self._map(lambda values: values.astype(dtype), "astype")

    def copy(self) -> SparseArray:
        """Return an array that shares no memory with this one, as a slice does with its whole."""
        return self._with(self._stored.each(NDArray.copy))

    def to_device(self, device: Device, /) -> SparseArray:
        """Return the array on `device`."""
        return self._with(self._stored.each(lambda array: array.to_device(device)))

    @property
    def manager(self) -> NDManager | None:
        """The manager that will close the array, if there is one."""
        return self._stored.values.manager

    def attach(self, manager: NDManager) -> None:
        """Hand the array to `manager`."""
        self._move(lambda array: array.attach(manager))

    def detach(self) -> None:
        """Take the array out of its manager."""
        self._move(NDArray.detach)

    def _move(self, move: Callable[[NDArray], object]) -> None:
        # Other sparse arrays may share the parts, and those must not move with this one.
        copies = self._stored.each(NDArray.copy)
        for array in copies.arrays:
            move(array)
        self._store = Store(copies)

    def close(self) -> None:
        """Let go of the contents. Any later use is an error."""
        self._store = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    abs = _unary("abs")
    neg = _unary("neg")
    square = _unary("square")
    sqrt = _unary("sqrt")
    cbrt = _unary("cbrt")
    floor = _unary("floor")
    ceil = _unary("ceil")
    trunc = _unary("trunc")
    exp = _unary("exp")
    log = _unary("log")
    log2 = _unary("log2")
    log10 = _unary("log10")
    sin = _unary("sin")
    cos = _unary("cos")
    tan = _unary("tan")
    asin = _unary("asin")
    acos = _unary("acos")
    atan = _unary("atan")
    sinh = _unary("sinh")
    cosh = _unary("cosh")
    tanh = _unary("tanh")
    asinh = _unary("asinh")
    acosh = _unary("acosh")
    atanh = _unary("atanh")
    degrees = _unary("degrees")
    radians = _unary("radians")
    isnan = _unary("isnan")
    isinf = _unary("isinf")
    logical_not = _unary("logical_not")
    conj = _unary("conj")
    byteswap = _unary("byteswap")
    conjugate = conj
    __neg__, __abs__ = neg, abs
    __pos__, __invert__ = _unary("__pos__"), _unary("__invert__")

    @property
    def real(self) -> SparseArray:
        """The real parts."""
        return self._map(dense.real, "real")

    @property
    def imag(self) -> SparseArray:
        """The imaginary parts."""
        return self._map(dense.imag, "imag")

    def round(self, decimals: int = 0) -> SparseArray:
        """Return the elements rounded to so many decimals, with halves to even."""
        return self._map(lambda values: values.round(decimals), "round")

    def __round__(self, digits: int | None = None, /) -> Any:
        return self.item().__round__() if digits is None else self.round(digits)

    def clip(self, min: float | None = None, max: float | None = None) -> SparseArray:
        """Return the elements limited to a range of two numbers, which has to include 0."""
        if any(np.ndim(limit) for limit in (min, max) if limit is not None):
            raise TypeError("clip: needs numbers as limits; for arrays use maximum and minimum")
        return self._map(lambda values: values.clip(min, max), "clip")

    add = __add__ = __radd__ = _binary(dense.add)
    sub = __sub__ = _binary(dense.subtract)
    __rsub__ = _binary(dense.subtract, is_reflected=True)
    mul = __mul__ = __rmul__ = _binary(dense.multiply, keeps_zeros=True)
    div = __truediv__ = _binary(dense.divide, keeps_zeros=True)
    __rtruediv__ = _binary(dense.divide, is_reflected=True)
    __floordiv__ = _binary(rounding.floor_divide, keeps_zeros=True)
    __rfloordiv__ = _binary(rounding.floor_divide, is_reflected=True)
    mod = __mod__ = _binary(rounding.remainder, keeps_zeros=True)
    __rmod__ = _binary(rounding.remainder, is_reflected=True)
    pow = __pow__ = _binary(powers.pow, keeps_zeros=True)
    __rpow__ = _binary(powers.pow, is_reflected=True)
    maximum = _binary(dense.maximum)
    minimum = _binary(dense.minimum)
    eq = __eq__ = _binary(logic.equal)
    neq = __ne__ = _binary(logic.not_equal)
    gt = __gt__ = _binary(logic.greater)
    gte = __ge__ = _binary(logic.greater_equal)
    lt = __lt__ = _binary(logic.less)
    lte = __le__ = _binary(logic.less_equal)
    logical_and = _binary(logic.logical_and, keeps_zeros=True)
    logical_or = _binary(logic.logical_or)
    logical_xor = _binary(logic.logical_xor)
    __and__ = __rand__ = _binary(bitwise.bitwise_and, keeps_zeros=True)
    __or__ = __ror__ = _binary(bitwise.bitwise_or)
    __xor__ = __rxor__ = _binary(bitwise.bitwise_xor)
    __lshift__ = _binary(bitwise.bitwise_left_shift, keeps_zeros=True)
    __rlshift__ = _binary(bitwise.bitwise_left_shift, is_reflected=True)
    __rshift__ = _binary(bitwise.bitwise_right_shift, keeps_zeros=True)
    __rrshift__ = _binary(bitwise.bitwise_right_shift, is_reflected=True)

    def __divmod__(self, other: Any, /) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any, /) -> tuple[Any, Any]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    addi = _assigning(add, "addi")
    subi = _assigning(sub, "subi")
    muli = _assigning(mul, "muli")
    divi = _assigning(div, "divi")
    modi = _assigning(mod, "modi")
    powi = _assigning(pow, "powi")
    negi = _assigning(neg, "negi")

    content_equals = _method(comparing.content_equals)
    shape_equals = _method(comparing.shape_equals)
    allclose = _method(comparing.allclose)
    __contains__ = _method(comparing.contains)

    def _times_dense(self, other: NDArray, axis: int, is_transposed: bool) -> NDArray:
        """Multiply along an axis of `other`. This matrix's remaining axis takes its place."""
        if other.ndim > 1 and axis % other.ndim:
            return self._times_dense(other.swapaxes(0, axis), 0, is_transposed).swapaxes(0, axis)
        if self.sparse_format == "row_sparse":
            return products.rows_times_dense(self._stored, is_transposed, other)
        return products.times_dense(self._held.csr, is_transposed != self._is_transposed, other)

    @property
    def _factor(self) -> Parts:
        return (self._held.transposed if self._is_transposed else self._held).csr

    def _need_matrix(self) -> None:
        if self.ndim != 2:
            raise ValueError(f"matmul: needs a sparse array with two axes, got shape {self.shape}")

    @composite
    def matmul(self, other: SparseArray | Operand) -> Any:
        """Return `self @ other`: dense if `other` is dense, and otherwise CSR."""
        self._need_matrix()
        if isinstance(other, SparseArray):
            other._need_matrix()
            products.check_shapes(self.shape, other.shape)
            return wrap(products.times_sparse(self._factor, other._factor))
        other = as_array(other, "matmul")
        products.check_shapes(self.shape, other.shape)
        return self._times_dense(other, -2, False)

    __matmul__ = dot = matmul

    @composite
    def __rmatmul__(self, other: Operand) -> NDArray:
        self._need_matrix()
        other = as_array(other, "matmul")
        products.check_shapes(other.shape, self.shape)
        return self._times_dense(other, -1, True)

    @composite
    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
        """Return the sums along some axes, as a dense array.

        >>> nd.sparse.coo([1, 2], [[0, 1], [1, 1]], (2, 3)).sum(0).tolist()
        [0, 3, 0]
        """
        axes = listed_axes(axis, self.ndim, "sum")
        if not axes:
            raise would_fill("sum", "summing over no axis")
        along = tuple(1 - axis for axis in axes) if self._is_transposed else axes
        # CSR's row pointers are worth making unless they outnumber the elements.
        is_coo_matrix = self.sparse_format == "coo" and self.ndim == 2
        prefers_csr = is_coo_matrix and len(axes) == 1 and self._stored.shape[0] <= self.nnz
        totals = arithmetic.summed(self._held.csr if prefers_csr else self._stored, along)
        if keepdims:
            return totals.reshape([1 if n in axes else size for n, size in enumerate(self.shape)])
        return totals

    @composite
    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> NDArray:
        """Return the means along some axes, zeros included, as a dense array."""
        count = math.prod(self.shape[n] for n in listed_axes(axis, self.ndim, "mean"))
        if is_half(self.dtype):
            return self.astype(np.float32).mean(axis, keepdims=keepdims).astype(self.dtype)
        exact = self.astype(np.float64) if self.dtype.kind in "iu" else self
        return exact.sum(axis, keepdims=keepdims) / count

    max = _method(reductions.maximum)
    min = _method(reductions.minimum)
    any = _method(reductions.any_of)
    all = _method(reductions.all_of)
    none = _method(reductions.none_of)
    count_nonzero = _method(reductions.count_nonzero)
    prod = _method(reductions.prod)
    var = _method(reductions.var)
    std = _method(reductions.std)
    argmax = _method(reductions.argmax)
    argmin = _method(reductions.argmin)
    median = _method(reductions.median)
    percentile = _method(reductions.percentile)
    trace = _method(reductions.trace)
    sort = _method(reductions.sort)

    @property
    def T(self) -> SparseArray:
        """The array with its axes reversed. A row-sparse one becomes COO."""
        return self.transpose()

    @composite
    def transpose(self, *axes: int | Sequence[int]) -> SparseArray:
        """Return the array with its axes in the order given, or else reversed."""
        given: Any = axes[0] if len(axes) == 1 else axes
        order = listed_axes(given if axes else range(self.ndim)[::-1], self.ndim, "transpose")
        if len(order) != self.ndim:
            raise ValueError(f"transpose: needs all {self.ndim} axes, got {given}")
        if order == tuple(range(self.ndim)):
            return self._with(self._stored)
        if self.ndim > 2 or self.sparse_format == "row_sparse":
            return wrap(parts.transpose(self._parts, order))
        return _holding(self._held, not self._is_transposed)

    def swapaxes(self, axis1: int, axis2: int) -> SparseArray:
        """Return the array with two axes exchanged."""
        first, second = (one_axis(axis, self.ndim, "swapaxes") for axis in (axis1, axis2))
        order = list(range(self.ndim))
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def mT(self) -> SparseArray:
        """The array with its last two axes exchanged."""
        return self.swapaxes(-2, -1)

    reshape = _method(shaping.reshape)
    reshape_like = _method(shaping.reshape_like)
    flatten = _method(shaping.flatten)
    expand_dims = _method(shaping.expand_dims)
    squeeze = _method(shaping.squeeze)
    tensors_along = _method(shaping.tensors_along)
    broadcast = _method(shaping.broadcast)
    tile = _method(shaping.tile)
    tile_to = _method(shaping.tile_to)
    repeat = _method(shaping.repeat)
    repeat_to = _method(shaping.repeat_to)
    concat = _method(shaping.concat)
    stack = _method(shaping.stack)
    split = _method(shaping.split)
    diagonal = _method(shaping.diagonal)
    ravel = flatten

    __getitem__ = _method(indexing.getitem)
    get = _method(indexing.get)
    item = _method(indexing.item)
    take = _method(indexing.take)
    boolean_mask = _method(indexing.boolean_mask)
    sequence_mask = _method(indexing.sequence_mask)
    nonzero = _method(indexing.nonzero)
    argwhere = _method(indexing.argwhere)

    @composite
    def slice(self, start: int, stop: int | None = None) -> SparseArray:
        """Return the rows from `start` up to `stop`, or row `start` alone, keeping the axis."""
        return self[[start]] if stop is None else self[start:stop]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __int__(self) -> int:
        return int(self.item())

    __trunc__ = __int__

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("needs a dense array, got a sparse one; call to_dense(), or see nd.sparse")

    def __bool__(self) -> NoReturn:
        raise ValueError("bool: a sparse array is neither true nor false; use count_nonzero()")

    def __repr__(self) -> str:
        if self.is_closed:
            return "ND: closed"
        stored = f"{self.sparse_format}, {self.nnz:,} stored"
        return f"ND: {self.shape} {self.device} {self.dtype} {stored}"


def wrap(contents: Parts) -> SparseArray:
    return _holding(Store(contents), False)


def _holding(store: Store, is_transposed: bool) -> SparseArray:
    array = object.__new__(SparseArray)
    array._store = store
    array._is_transposed = is_transposed
    array._name = None
    return array


def _read_only(x: NDArray) -> NDArray:
    return broadcast_to(x, x.shape)
