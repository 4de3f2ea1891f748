"""What NumPy's ufuncs have besides a plain call: keywords, and methods such as `add.reduce`.

The functions stay plain functions, because calling an object would be about 10% slower on small
arrays. `ufunc_methods` and `keywords` do the work. They depend on the functions, so they are
imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias, TypedDict, Unpack, cast, overload

from numpy.typing import DTypeLike

from ndfuse._basics.axes import Axes
from ndfuse._core.convert import Operand

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray

Out: TypeAlias = "NDArray | None"


class Options(TypedDict, total=False):
    """NumPy's keywords for an elementwise function.

    Attributes:
        where: Which elements to compute. The others keep what `out` holds, or are 0 without one.
        dtype: The dtype to compute in.
        casting: What a cast to `dtype` or to `out` may lose. The default is "same_kind".
    """

    where: Operand
    dtype: DTypeLike | None
    casting: str


def qualified(
    function: Callable[..., NDArray], options: Options, out: Out, *operands: Operand
) -> NDArray:
    """Return `function(*operands, out)` with NumPy's keywords, `options`, applied."""
    from ndfuse._ops.elementwise.keywords import with_options

    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{function.__name__}: got an unexpected keyword {min(unknown)!r}")
    return with_options(function, operands, out, **options)


class Method(Protocol):
    """A `Ufunc` that is bound to an array, as `x.add` is."""

    def __call__(self, x2: Operand, /, out: Out = None, **options: Unpack[Options]) -> NDArray: ...


class Ufunc(Protocol):
    """An elementwise function of two arrays, such as `nd.add`, with the methods of NumPy's."""

    __name__: str

    def __call__(
        self, x1: Operand, x2: Operand, /, out: Out = None, **options: Unpack[Options]
    ) -> NDArray: ...

    @overload
    def __get__(self, x: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(self, x: object, owner: type | None = None, /) -> Method: ...

    def reduce(
        self,
        x: Operand,
        /,
        axis: Axes = 0,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand = True,
    ) -> NDArray:
        """Combine the elements along `axis`. A list of arrays is combined without being stacked.

        >>> nd.maximum.reduce([nd.asarray([1, 5]), nd.asarray([3, 2])]).tolist()
        [3, 5]
        """
        from ndfuse._ops.elementwise import ufunc_methods

        return ufunc_methods.reduce(self, x, axis, dtype, out, keepdims, initial, where)

    def accumulate(
        self, x: Operand, /, axis: int = 0, dtype: DTypeLike | None = None, out: Out = None
    ) -> NDArray:
        """Return the running reduction along `axis`.

        >>> nd.maximum.accumulate([1, 3, 2]).tolist()
        [1, 3, 3]
        """
        from ndfuse._ops.elementwise import ufunc_methods

        return ufunc_methods.accumulate(self, x, axis, dtype, out)

    def reduceat(
        self,
        x: Operand,
        /,
        indices: Operand,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: Out = None,
    ) -> NDArray:
        """Reduce the slice from each index up to the next.

        If the next index is not greater, the result is the element at the index.

        >>> nd.add.reduceat([1, 2, 3, 4, 5], [0, 2]).tolist()
        [3, 12]
        """
        from ndfuse._ops.elementwise import ufunc_methods

        return ufunc_methods.reduceat(self, x, indices, axis, dtype, out)

    def outer(
        self, x1: Operand, x2: Operand, /, *, out: Out = None, **options: Unpack[Options]
    ) -> NDArray:
        """Apply the function to every pair. The result has the axes of `x1`, then those of `x2`.

        >>> nd.subtract.outer([10, 20], [1, 2]).tolist()
        [[9, 8], [19, 18]]
        """
        from ndfuse._ops.elementwise import ufunc_methods

        return self(*ufunc_methods.paired(self, x1, x2), out, **options)

    def at(self, x: NDArray, indices: Any, values: Operand, /) -> None:
        """Combine `values` into `x[indices]`, in place. A repeated index is applied each time.

        >>> x = nd.zeros(3)
        >>> nd.add.at(x, [2, 0, 2], 1)
        >>> x.tolist()
        [1.0, 0.0, 2.0]
        """
        from ndfuse._ops.elementwise import ufunc_methods

        ufunc_methods.at(self, x, indices, values)


def ufunc(function: Callable[..., NDArray]) -> Ufunc:
    """Give a function of two arrays the methods of `Ufunc`, and return that same function."""
    for method in (Ufunc.reduce, Ufunc.accumulate, Ufunc.reduceat, Ufunc.outer, Ufunc.at):
        setattr(function, method.__name__, MethodType(method, function))
    return cast(Ufunc, function)
