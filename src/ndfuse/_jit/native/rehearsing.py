"""Predicting what a library's function returns, by calling it on small stand-ins.

A prediction is only a guess, and each real result is checked against it. Lengths get other values
in each rehearsal, so a result's extent is seen to be fixed, to follow one of them, or neither.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import Data, DType, is_standard
from ndfuse._basics.errors import reraise_if_users
from ndfuse._basics.records import NamedTuple
from ndfuse._jit.evaluation.values import NUMBERS, Refusal, name_of, rebuilt
from ndfuse._jit.native.data import Array, Axes, Range, Scalar, kind_of
from ndfuse._jit.native.integers import Size
from ndfuse._jit.native.services import empty

# Constants up to this size stand for themselves.
_SMALL = 20
_MOST_ELEMENTS = 1 << 18
_MOST_RESULTS = 8


class Predicted(NamedTuple):
    """A new array. An extent that only the result can tell is None."""

    dtype: DType
    order: Axes
    shape: tuple[Size | None, ...]


class _Plan(NamedTuple):
    """The first stand-ins for an extent and for an integer, and the step to each further one."""

    extent: int
    integer: int
    step: int = 0
    kept: int = _SMALL


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to all that some tuples, lists and dicts hold."""
    if type(value) is dict:
        return {key: mapped(change, x) for key, x in value.items()}
    if isinstance(value, tuple | list) and type(value) is not Predicted:
        return rebuilt(type(value), [mapped(change, x) for x in value])
    return change(value)


def leaves_of(value: Any) -> list[Any]:
    mapped((found := list[Any]()).append, value)
    return found


def _elements(dtype: DType, shape: list[int]) -> Data:
    """Return numbers that most functions take: sorted probabilities, or an invertible matrix."""
    is_whole = dtype.kind in "biu"
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return np.eye(shape[-1]) + (1 if is_whole else 0.5)
    rising = np.arange(1.0, shape[-1] + 1) if shape and not is_whole else np.ones(())
    return np.asarray(rising / rising.sum())


class _StandIns:
    """One rehearsal's arguments. `sizes` holds the value that stands for each size."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self.sizes: dict[Size, int] = {}
        self._counts = {plan.extent: 0, plan.integer: 0}
        self._numbers = 0
        self.has_guessed = False

    def _size(self, size: Size, first: int) -> int:
        if isinstance(size, int) and size <= self._plan.kept:
            return size
        if size not in self.sizes:
            self.sizes[size] = max(first + self._counts[first] * self._plan.step, 1)
            self._counts[first] += 1
        self.has_guessed = True
        return self.sizes[size]

    def _array(self, x: Array) -> Data:
        shape = [self._size(n, self._plan.extent) for n in x.shape]
        if math.prod(shape) > _MOST_ELEMENTS:
            raise ValueError("too large to rehearse")
        found = empty(x.dtype, shape, x.order)
        found[...] = _elements(x.dtype, shape)
        found.flags.writeable = False
        return found

    def __call__(self, x: Any) -> Any:
        if type(x) is Array:
            return self._array(x)
        if type(x) is Range:
            self.has_guessed = True
            return range(self._plan.extent)
        if kind_of(x) is int:
            return self._size(x.parts[0] if type(x) is Scalar else x, self._plan.integer)
        if type(x) is not Scalar:
            return x
        self._numbers += 1
        self.has_guessed = True
        if x.dtype.kind in "biu":
            return x.kind(min(self._plan.integer, 100) + (self._numbers - 1) * abs(self._plan.step))
        return x.kind(self._numbers / (self._numbers + 1))


def _plans(leaves: list[Any]) -> Iterator[_Plan]:
    """Unequal sizes tell the most. A function may need them equal, or equal to a constant."""
    yield from (_Plan(11, 2, 1), _Plan(19, 8, -1), _Plan(9, 1), _Plan(10, 10), _Plan(12, 12))
    sizes = [n for x in leaves for n in (x.shape if type(x) is Array else [x]) if type(n) is int]
    for size in sorted({n for n in sizes if 0 < n <= _MOST_ELEMENTS}):
        yield from (_Plan(size, size, 0, size), _Plan(size + 1, size + 1, 1, size))


def _order_of(x: Data) -> Axes:
    axes = tuple(range(x.ndim))
    if x.flags.forc:
        return axes if x.flags.c_contiguous else axes[::-1]
    return tuple(sorted(axes, key=lambda axis: -x.strides[axis]))


def _kind_of(result: Any, function: Any) -> Any:
    """Return a number's type, or an array's prediction with no extents yet."""
    if result is None or type(result) in NUMBERS:
        return result if result is None else type(result)
    if type(result) is not np.ndarray or not is_standard(result.dtype):
        raise Refusal(f"calls {name_of(function)}, which gives {name_of(result)}")
    # The arguments are read-only, and so is any view of one.
    if not result.transpose(order := _order_of(result)).flags.carray:
        raise Refusal(f"calls {name_of(function)}, which gives a view")
    return Predicted(result.dtype, order, (None,) * result.ndim)


def _rehearsals(
    function: Any, args: list[Any], keywords: dict[str, Any]
) -> Iterator[tuple[Any, _StandIns]]:
    for plan in _plans(leaves_of((args, keywords))):
        try:
            given, options = mapped(stand_ins := _StandIns(plan), (args, keywords))
            result = function(*given, **options)
        except Exception:
            reraise_if_users()
            continue
        yield result, stand_ins
        if not stand_ins.has_guessed:
            return


def _extent(found: list[int], rehearsals: list[_StandIns]) -> Size | None:
    if len(set(found)) == 1 and (len(found) > 1 or not rehearsals[0].has_guessed):
        return found[0]
    fitting = [x for x in rehearsals[0].sizes if [y.sizes.get(x) for y in rehearsals] == found]
    return fitting[0] if len(fitting) == 1 and len(found) > 1 else None


def predicted(
    function: Any, args: list[Any], keywords: dict[str, Any], *, is_counted: bool = False
) -> Any:
    """Return the result, with a type for each number and a `Predicted` for each array.

    If it `is_counted`, its shapes depend on the arguments' elements.
    """
    done = list(islice(_rehearsals(function, args, keywords), 2))
    kinds = [mapped(lambda x: _kind_of(x, function), result) for result, _ in done]
    if not kinds or repr(kinds[0]) != repr(kinds[-1]) or len(leaves_of(kinds[0])) > _MOST_RESULTS:
        raise Refusal(f"calls {name_of(function)} with arguments that are not compiled")
    is_counted &= done[0][1].has_guessed or Array in map(type, leaves_of((args, keywords)))
    samples = zip(*(leaves_of(result) for result, _ in done), strict=True)

    def with_extents(kind: Any) -> Any:
        results = next(samples)
        if type(kind) is not Predicted or is_counted:
            return kind
        axes = zip(*(x.shape for x in results), strict=True)
        return kind._replace(shape=tuple(_extent(list(x), [y for _, y in done]) for x in axes))

    return mapped(with_extents, kinds[0])
