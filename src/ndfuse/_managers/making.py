"""A manager's creation methods. Each is the `nd` function, with the manager's dtype and device."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._array.ndarray import NDArray
from ndfuse._array.ndlist import NDList
from ndfuse._basics.axes import ShapeLike, as_order, as_shape, integers
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import DType, as_dtype, complex64, complex128, float64, int64
from ndfuse._core.calls import call
from ndfuse._core.convert import Operand, as_numpy
from ndfuse._core.ownership import Account, outside
from ndfuse._core.scope import composite
from ndfuse._ops.creation import basic

if TYPE_CHECKING:
    from ndfuse._random.generator import Generator


def _generator(given: Generator | None) -> Generator:
    from ndfuse._random.default import generator

    return generator if given is None else given


def _has_dtype(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return type(data) not in (bool, int, float, complex, list, tuple)


class CreationMethods(ABC):
    """Methods whose new arrays belong to this manager, even inside a workspace's block.

    Python floats take the manager's dtype. Integers and booleans stay what they are, and so does
    data that has a dtype already.
    """

    _dtype: DType
    _device: Device

    @abstractmethod
    def _current_account(self) -> Account:
        """Return the account that new arrays are charged to."""

    @composite
    def _made(self, make: Callable[..., NDArray], *args: Any, **options: Any) -> NDArray:
        account = self._current_account()
        account.check_open()
        with outside():
            x = make(*args, **options)
        account.attach(x)
        return x

    def _reserved(self, name: str, shape: ShapeLike | None, dtype: DTypeLike | None) -> DType:
        """Check the byte cap before anything is allocated, and return the dtype to use."""
        found = self._dtype if dtype is None else as_dtype(dtype, name)
        if shape is not None:
            size = math.prod(as_shape(shape, name, found.itemsize))
            self._current_account().admit(size * found.itemsize)
        return found

    def _numbers(self, data: Any, dtype: DTypeLike | None, name: str) -> Any:
        """Return `data` as an array, ours or NumPy's, with the dtype that it is to have."""
        wanted = None if dtype is None else as_dtype(dtype, name)
        if isinstance(data, NDArray):
            return data if wanted is None else data.astype(wanted, copy=False)
        found = as_numpy(data, wanted, name)
        if wanted is None and not _has_dtype(data) and found.dtype.kind in "fc":
            pair = complex128 if self._dtype == float64 else complex64
            wanted = self._dtype if found.dtype.kind == "f" else pair
            # Under `default_float=float32`, `found` has lost digits that may be wanted.
            return as_numpy(found if found.dtype == float64 else data, wanted, name)
        return found

    def create(
        self,
        data: Any,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        order: str = "C",
    ) -> NDArray:
        """Return a copy of `data`. With a `shape`, the elements fill that shape in `order`.

        >>> nd.NDManager().create([1.0, 2.0, 3.0, 4.0], (2, 2))
        ND: (2, 2) cpu() float32
        [[1., 2.],
         [3., 4.]]
        """
        order = as_order(order, "CF", "create")
        with outside():
            data = self._numbers(data, dtype, "create")
            if shape is not None and isinstance(data, NDArray):
                data = data.reshape(shape, order=order)
            elif shape is not None:
                extents = integers(shape, "create", "a shape")
                data = call("create", lambda flat: np.reshape(flat, extents, order=order), data)
        return self._made(basic.array, data, device=self._device, order=order)

    def empty(
        self, shape: ShapeLike, dtype: DTypeLike | None = None, *, order: str = "C"
    ) -> NDArray:
        """Return an uninitialised array."""
        dtype = self._reserved("empty", shape, dtype)
        return self._made(basic.empty, shape, dtype, device=self._device, order=order)

    def zeros(
        self, shape: ShapeLike, dtype: DTypeLike | None = None, *, order: str = "C"
    ) -> NDArray:
        """Return an array of zeros."""
        dtype = self._reserved("zeros", shape, dtype)
        return self._made(basic.zeros, shape, dtype, device=self._device, order=order)

    def ones(
        self, shape: ShapeLike, dtype: DTypeLike | None = None, *, order: str = "C"
    ) -> NDArray:
        """Return an array of ones."""
        dtype = self._reserved("ones", shape, dtype)
        return self._made(basic.ones, shape, dtype, device=self._device, order=order)

    def full(
        self,
        shape: ShapeLike,
        fill_value: Operand,
        dtype: DTypeLike | None = None,
        *,
        order: str = "C",
    ) -> NDArray:
        """Return an array filled with `fill_value`."""
        with outside():
            value = self._numbers(fill_value, dtype, "full")
        dtype = self._reserved("full", shape, value.dtype)
        return self._made(basic.full, shape, value, dtype, device=self._device, order=order)

    def arange(
        self,
        start: float,
        /,
        stop: float | None = None,
        step: float = 1,
        dtype: DTypeLike | None = None,
    ) -> NDArray:
        """Return the numbers from `start` up to but not including `stop`. One argument is `stop`.

        >>> manager = nd.NDManager()
        >>> manager.arange(3.0).dtype, manager.arange(3).dtype
        (dtype('float32'), dtype('int64'))
        """
        if dtype is None and any(isinstance(n, float) for n in (start, stop, step)):
            dtype = self._dtype
        return self._made(basic.arange, start, stop, step, dtype, device=self._device)

    def linspace(
        self,
        start: float,
        stop: float,
        /,
        num: int = 50,
        *,
        dtype: DTypeLike | None = None,
        endpoint: bool = True,
    ) -> NDArray:
        """Return `num` evenly spaced numbers from `start` to `stop`."""
        dtype = self._reserved("linspace", num, dtype)
        return self._made(
            basic.linspace, start, stop, num, dtype=dtype, device=self._device, endpoint=endpoint
        )

    def eye(
        self, n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike | None = None
    ) -> NDArray:
        """Return a matrix with ones on the diagonal `k` places right of the main one."""
        dtype = self._reserved("eye", (n_rows, n_rows if n_cols is None else n_cols), dtype)
        return self._made(basic.eye, n_rows, n_cols, k, dtype, device=self._device)

    def random_uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        generator: Generator | None = None,
    ) -> NDArray:
        """Draw floats uniformly from `low` up to but not including `high`.

        The random methods use `generator`, or else the one that `nd.random.seed` seeds.

        >>> nd.NDManager().random_uniform(0, 1, (2, 3)).dtype
        dtype('float32')
        """
        dtype = self._reserved("random_uniform", shape, dtype)
        return self._made(_generator(generator).uniform, low, high, shape, dtype=dtype)

    def random_normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        generator: Generator | None = None,
    ) -> NDArray:
        """Draw from the normal distribution. DJL's `randomNormal(shape)` needs `shape=` here."""
        _check_not_a_shape(loc, shape, "random_normal")
        dtype = self._reserved("random_normal", shape, dtype)
        return self._made(_generator(generator).normal, loc, scale, shape, dtype=dtype)

    def truncated_normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        shape: ShapeLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        generator: Generator | None = None,
    ) -> NDArray:
        """Draw as `random_normal` does, but only within two standard deviations of the mean."""
        _check_not_a_shape(loc, shape, "truncated_normal")
        dtype = self._reserved("truncated_normal", shape, dtype)
        return self._made(_generator(generator).truncated_normal, loc, scale, shape, dtype=dtype)

    def random_integer(
        self,
        low: Operand,
        high: Operand,
        shape: ShapeLike | None = None,
        dtype: DTypeLike = int64,
        *,
        generator: Generator | None = None,
    ) -> NDArray:
        """Draw integers uniformly from `low` up to but not including `high`."""
        dtype = self._reserved("random_integer", shape, dtype)
        return self._made(_generator(generator).integers, low, high, shape, dtype)

    def random_permutation(self, count: int, *, generator: Generator | None = None) -> NDArray:
        """Return the integers below `count` in a random order."""
        self._reserved("random_permutation", (count,), int64)
        return self._made(_generator(generator).permutation, count)

    @composite
    def _read(self, read: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._current_account().check_open()
        with outside():
            found = read(*args, **options)
        arrays = found
        if isinstance(found, dict):
            # An archive's strings and float8 tensors are NumPy arrays, which have no manager.
            arrays = [x for x in found.values() if hasattr(x, "attach")]
        for x in NDList(arrays):
            if x is not None:
                x.attach(self)
        return found

    def decode(self, data: bytes | bytearray | memoryview, /) -> Any:
        """Like `nd.decode`, with the arrays in this manager."""
        from ndfuse._io.api import decode

        return self._read(decode, data)

    def load(self, source: Any, format: str | None = None, **options: Any) -> Any:
        """Like `nd.load`, with the arrays in this manager."""
        from ndfuse._io.api import load

        return self._read(load, source, format, **options)


def _check_not_a_shape(loc: Operand, shape: ShapeLike | None, name: str) -> None:
    """Reject `random_normal((2, 3))`, which would silently draw two numbers with means 2 and 3."""
    if shape is None and isinstance(loc, tuple):
        raise TypeError(f"{name}: needs a mean first, got the tuple {loc}; pass it as shape=")
