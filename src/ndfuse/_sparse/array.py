"""The sparse array class. It never changes, and it becomes dense only when told to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, final

import numpy as np
from numpy.typing import DTypeLike

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import Axes, listed_axes
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import DType, is_half
from ndfuse._basics.errors import ClosedArrayError
from ndfuse._basics.layout import Shape
from ndfuse._core.contents import data_of
from ndfuse._core.convert import SCALARS, Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._core.tape import check_unrecorded
from ndfuse._ops.elementwise import arithmetic as dense
from ndfuse._ops.manipulation.shaping import broadcast_to
from ndfuse._sparse import arithmetic, kernels, parts, products, rows
from ndfuse._sparse.parts import Format, Parts, Store

if TYPE_CHECKING:
    from ndfuse._managers.manager import NDManager


@pickling.register
@final
class SparseArray:
    """An array that stores only some elements, in COO, CSR or row-sparse format. The rest are 0.

    Make one with `x.to_sparse()`, or with `nd.sparse.coo`, `csr`, `row_sparse` or `from_scipy`.

    >>> s = nd.sparse.csr([1.0, 2.0], [2, 0], [0, 1, 2], (2, 3))
    >>> s
    ND: (2, 3) cpu() float64 csr, 2 stored
    >>> (2 * s @ nd.ones(3)).tolist()
    [2.0, 4.0]
    """

    __slots__ = ("__weakref__", "_is_transposed", "_name", "_store")

    # None once the array is closed.
    _store: Store | None
    # The transpose of a matrix is built lazily, since products and sums do not need it.
    _is_transposed: bool
    _name: str | None

    # NumPy's operators defer to ours.
    __array_ufunc__ = None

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

    def astype(self, dtype: DTypeLike) -> SparseArray:
        """Return the elements cast to `dtype`."""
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

    def __neg__(self) -> SparseArray:
        return self._map(dense.negative, "negative")

    def __pos__(self) -> SparseArray:
        return self._map(dense.positive, "positive")

    def __abs__(self) -> SparseArray:
        return self._map(dense.abs, "abs")

    def __pow__(self, exponent: complex) -> SparseArray:
        if type(exponent) not in SCALARS:
            return NotImplemented
        return self._map(lambda values: values**exponent, "pow")

    @composite
    def _scaled(self, other: Any, function: Callable[..., NDArray], operation: str) -> SparseArray:
        if type(other) not in SCALARS:
            other = as_array(other, operation)
            if other.ndim:
                met = arithmetic.at_stored(self._parts, other, operation)
                if operation == "divide" and not other.all():
                    raise arithmetic.would_fill(operation, "dividing by 0")
                return wrap(replace(self._parts, values=function(self._parts.values, met)))
        return self._map(lambda values: function(values, other), operation)

    @composite
    def _combined(self, other: SparseArray, operation: str) -> SparseArray:
        return wrap(arithmetic.combined(operation, self._parts, other._parts))

    def __mul__(self, other: SparseArray | Operand) -> SparseArray:
        if isinstance(other, SparseArray):
            return self._combined(other, "multiply")
        return self._scaled(other, dense.multiply, "multiply")

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> SparseArray:
        if isinstance(other, SparseArray):
            raise arithmetic.would_fill("divide", "dividing by a sparse array")
        return self._scaled(other, dense.divide, "divide")

    @composite
    def _added(self, other: Any, operation: str, is_reflected: bool = False) -> Any:
        if isinstance(other, SparseArray):
            return self._combined(other, operation)
        function = getattr(dense, operation)
        if type(other) not in SCALARS:
            other = as_array(other, operation)

        def apply(x: NDArray) -> NDArray:
            return function(other, x) if is_reflected else function(x, other)  # type: ignore[no-any-return]

        # Adding 0 is how Python's `sum` starts.
        if type(other) in SCALARS or not other.ndim:
            return self._map(apply, operation)
        if other.shape != self.shape:
            raise arithmetic.would_fill(operation, f"a dense array of shape {other.shape}")
        return apply(self.to_dense())

    def __add__(self, other: SparseArray | Operand) -> Any:
        return self._added(other, "add")

    __radd__ = __add__

    def __sub__(self, other: SparseArray | Operand) -> Any:
        return self._added(other, "subtract")

    def __rsub__(self, other: Operand) -> Any:
        return self._added(other, "subtract", is_reflected=True)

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
            raise arithmetic.would_fill("sum", "summing over no axis")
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

    @composite
    def count_nonzero(self) -> NDArray:
        """Return how many elements are not 0."""
        return (self._stored.values != 0).sum()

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

    @composite
    def __getitem__(self, index: Any) -> Any:
        """Pick rows by a number, a slice, numbers or a mask; or one element by its full index."""
        first, rest = rows.split_index(index, self.ndim)
        found = rows.pick(self._parts, first)
        array = wrap(found) if isinstance(found, Parts) else found
        return array[rest] if rest else array

    @composite
    def slice(self, start: int, stop: int | None = None) -> SparseArray:
        """Return the rows from `start` up to `stop`, or row `start` alone, keeping the axis."""
        return self[[start]] if stop is None else self[start:stop]  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("setitem: a sparse array cannot be changed; build a new one")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("needs a dense array, got a sparse one; call to_dense(), or see nd.sparse")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("equal: needs dense arrays; test (a - b).count_nonzero(), or to_dense()")

    def __bool__(self) -> NoReturn:
        raise ValueError("bool: a sparse array is neither true nor false; use count_nonzero()")

    def __repr__(self) -> str:
        if self._store is None:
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
