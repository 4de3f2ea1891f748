"""Running totals and differences along one axis. Half-precision totals are kept in float32."""

from __future__ import annotations

from operator import getitem as subscript
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._backends.cpu.native.counting import running_totals
from ndfuse._basics import tuning
from ndfuse._basics.axes import integers, one_axis
from ndfuse._basics.dtypes import as_dtype, bool_, float32, is_half
from ndfuse._basics.sizes import is_large
from ndfuse._basics.watch import is_tracing
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.direct import quick, shortcut
from ndfuse._core.handle import is_on_gpu
from ndfuse._core.scan import scan
from ndfuse._core.scope import composite
from ndfuse._core.views import view
from ndfuse._core.write import into
from ndfuse._graph.operations import RESULT, keeps
from ndfuse._ops.data_types.casting import astype, copy, is_contiguous
from ndfuse._ops.elementwise.arithmetic import subtract
from ndfuse._ops.elementwise.logic import not_equal
from ndfuse._ops.manipulation.joining import concat, stack
from ndfuse._ops.manipulation.shaping import broadcast_to, flip, moveaxis, ravel

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def _by_term(g: NDArray, _y: Any, _x: Any, axis: int, *_: Any) -> NDArray:
    return flip(cumulative_sum(flip(g, axis), axis=axis), axis)


def _from_the_end(terms: NDArray, factors: NDArray) -> NDArray:
    """Solve `s[n] = terms[n] + factors[n] * s[n + 1]` along the first axis, by merging pairs."""
    count = len(terms)
    if count <= 1:
        return terms
    if count == 2:
        return concat([terms[:1] + factors[:1] * terms[1:], terms[1:]])
    if count % 2:
        nothing = terms[:1].zeros_like()
        return _from_the_end(concat([terms, nothing]), concat([factors, nothing]))[:count]
    even = _from_the_end(terms[::2] + factors[::2] * terms[1::2], factors[::2] * factors[1::2])
    odd = concat([terms[1:-1:2] + factors[1:-1:2] * even[1:], terms[-1:]])
    return stack([even, odd], 1).reshape(terms.shape)


@keeps(RESULT, 0)
def _by_factor(g: NDArray, y: NDArray, x: NDArray, axis: int, *_: Any) -> NDArray:
    """Return the gradient of a running product. It never divides, so zeros need no special case."""
    g, y, x = (moveaxis(each, axis, 0) for each in (g, y, x))
    one = y[:1].ones_like()
    found = concat([one, y[:-1]]) * _from_the_end(g, concat([x[1:], one]))
    return moveaxis(found, 0, axis)


def _is_shared(x: NDArray) -> bool:
    """Whether to split a long integer running sum across threads. A kernel would use only one."""
    is_long = (
        x.ndim == 1 and x.dtype.kind in "biu" and is_large(x.size, tuning.THREADED_COPY_FACTOR)
    )
    return is_long and is_contiguous(x, "C") and not (is_tracing() or is_on_gpu(x))


def _running(
    name: str, ufunc: np.ufunc, x: NDArray, axis: int | None, dtype: DTypeLike | None, initial: bool
) -> NDArray:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: needs an axis for an array of shape {x.shape}")
    if not x.ndim:
        x = ravel(x)
    axis = 0 if axis is None else one_axis(axis, x.ndim, name)
    wanted = None if dtype is None else as_dtype(dtype, name)
    if wanted is not None:
        x = astype(x, wanted, copy=False)
    if is_half(x.dtype):
        return astype(_running(name, ufunc, astype(x, float32), axis, None, initial), x.dtype)
    derivative = (_by_term if ufunc is np.add else _by_factor,)
    if ufunc is np.add and wanted is None and _is_shared(x):
        totals = at_once(name, running_totals, x)
    else:
        totals = scan(name, x, axis, wanted, ufunc, derivative)
    if not initial:
        return totals
    return concat([_edge(np.array(ufunc.identity, totals.dtype), totals, axis), totals], axis)


@composite
def cumulative_sum(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Return the running sums along `axis`. Only a vector may omit `axis`.

    >>> nd.cumulative_sum([1, 2, 3], include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    name = "cumulative_sum"
    return into(out, _running(name, np.add, as_array(x, name), axis, dtype, include_initial), name)


@composite
def cumulative_prod(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    out: NDArray | None = None,
) -> NDArray:
    """Return the running products along `axis`. Only a vector may omit `axis`.

    >>> nd.cumulative_prod([2, 3, 4]).tolist()
    [2, 6, 24]
    """
    name = "cumulative_prod"
    totals = _running(name, np.multiply, as_array(x, name), axis, dtype, include_initial)
    return into(out, totals, name)


@quick(np.ndarray.cumsum, 2, "axis")
def cumsum(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Return `cumulative_sum`. With no axis, `x` is flattened.

    >>> nd.cumsum([[1, 2], [3, 4]]).tolist()
    [1, 3, 6, 10]
    """
    x = as_array(x, "cumsum")
    x = ravel(x) if axis is None and x.ndim > 1 else x
    return into(out, _running("cumulative_sum", np.add, x, axis, dtype, False), "cumsum")


@quick(np.ndarray.cumprod, 2, "axis")
def cumprod(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """Return `cumulative_prod`. With no axis, `x` is flattened.

    >>> nd.cumprod([[1, 2], [3, 4]], axis=0).tolist()
    [[1, 2], [3, 8]]
    """
    x = as_array(x, "cumprod")
    x = ravel(x) if axis is None and x.ndim > 1 else x
    return into(out, _running("cumulative_prod", np.multiply, x, axis, dtype, False), "cumprod")


def _edge(value: Operand, x: NDArray, axis: int) -> NDArray:
    """Return `value` as an array to join to `x`. A scalar fills one slice."""
    edge = as_array(value, "diff")
    return edge if edge.ndim else broadcast_to(edge, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))


@composite
def diff(
    x: Operand,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> NDArray:
    """Return the differences between neighbours along `axis`, applied `n` times.

    `prepend` and `append` are joined to `x` first. Booleans give whether neighbours differ.

    >>> nd.diff([1, 4, 9, 16]).tolist()
    [3, 5, 7]
    """
    x = as_array(x, "diff")
    if prepend is append is None and n and (result := shortcut(np.diff, x, n, axis)) is not None:
        return result
    axis = one_axis(axis, x.ndim, "diff")
    if integers(n, "diff", "the order")[0] < 0:
        raise ValueError(f"diff: needs an order of 0 or more, got {n}")
    if n == 0:
        return copy(x)
    if prepend is not None or append is not None:
        x = concat(
            [_edge(each, x, axis) for each in (prepend, x, append) if each is not None], axis
        )
    before = (slice(None),) * axis
    difference = not_equal if x.dtype == bool_ else subtract
    for _ in range(min(n, x.shape[axis] + 1)):
        later = view("diff", x, subscript, (*before, slice(1, None)))
        x = difference(later, view("diff", x, subscript, (*before, slice(-1))))
    return x
