"""The generator: its distributions, and its ways to reorder and sample arrays."""

from __future__ import annotations

import math
from collections.abc import MutableSequence
from typing import Any

import numpy as np

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._basics.axes import as_shape, one_axis
from ndfuse._basics.dtypes import Data, float64, uint64
from ndfuse._basics.layout import Shape
from ndfuse._basics.sizes import is_small
from ndfuse._core.calls import at_once
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.handle import as_number
from ndfuse._core.scope import composite
from ndfuse._core.write import into, write
from ndfuse._graph.operations import CONSTANT
from ndfuse._ops.creation.basic import arange
from ndfuse._ops.indexing.gather import take, take_along_axis
from ndfuse._ops.manipulation.shaping import reshape
from ndfuse._ops.operands import real_array
from ndfuse._ops.sorting.sorting import argsort, sort
from ndfuse._random import orders, primitives
from ndfuse._random.parameters import Size, shape_for
from ndfuse._random.uncommon import Uncommon


def _population(given: Any, axis: int, name: str) -> tuple[NDArray | Data | None, int]:
    """Return the array to take from, or None for a range, and how many items it has."""
    if not isinstance(given, int):
        try:
            x = as_array(given, name)
        except TypeError:
            # Strings and other objects stay in NumPy's arrays.
            others = np.asarray(given)
            if not others.ndim or others.dtype.kind not in "OSUMm":
                raise
            return others, others.shape[one_axis(axis, others.ndim, name)]
        if x.ndim:
            return x, x.shape[one_axis(axis, x.ndim, name)]
        if x.dtype.kind not in "iu":
            raise TypeError(f"{name}: needs an integer or an array with axes, got a {x.dtype}")
        given = int(x)
    if not 0 <= given < 2**63:
        raise ValueError(f"{name}: needs a count from 0 to 2**63 - 1, got {given}")
    return None, int(given)


def _picked(items: NDArray | Data | None, places: NDArray, axis: int) -> Any:
    if isinstance(items, np.ndarray):
        return items.take(places.numpy(), axis)
    return as_number(places if items is None else take(items, places, axis))


def _extent(x: Any, axis: int) -> int:
    """Check that `shuffle` can reorder `x`, and return its length along the axis."""
    if isinstance(x, NDArray | np.ndarray):
        extent: int = x.shape[one_axis(axis, x.ndim, "shuffle")]
        if isinstance(x, NDArray):
            # This changes nothing, and raises if the real write would.
            write(x, x, "shuffle")
        elif not x.flags.writeable:
            raise ValueError("shuffle: needs a writable array, got a read-only one")
        return extent
    if not isinstance(x, MutableSequence):
        raise TypeError(f"shuffle: needs arrays or lists, got {type(x).__name__}")
    one_axis(axis, 1, "shuffle")
    return len(x)


@pickling.register
class Generator(Uncommon):
    """A stream of random numbers that is the same in every mode and at any thread count.

    Args:
        seed: One or more integers from 0 up. None takes entropy from the operating system.

    Threads may share a generator. It can be pickled and copied, and the copy continues the stream.

    >>> first, second = nd.random.Generator(119), nd.random.Generator(119)
    >>> first.uniform(1, 2, 1000).tolist() == second.uniform(1, 2, 1000).tolist()
    True
    """

    def _order(self, count: int, name: str) -> NDArray:
        """Return the `argsort` of random words."""
        words = self._draw(primitives.BITS, as_shape(count, name, 8))
        if is_small(count):
            return argsort(words)
        # The kernel that makes the words can also put their positions in their low bits.
        mask = (1 << (count - 1).bit_length()) - 1
        packed = sort((words | mask) ^ (arange(count, dtype=uint64) ^ mask))
        return at_once(name, orders.untied, packed, words, mask)

    @composite
    def permutation(self, x: Operand, axis: int = 0) -> NDArray:
        """Return a copy of `x` in a random order along `axis`. An integer stands for its range.

        >>> sorted(nd.random.Generator(0).permutation(4).tolist())
        [0, 1, 2, 3]
        """
        items, count = _population(x, axis, "permutation")
        return _picked(items, self._order(count, "permutation"), axis)  # type: ignore[no-any-return]

    @composite
    def permuted(
        self, x: Operand, *, axis: int | None = None, out: NDArray | None = None
    ) -> NDArray:
        """Return a copy with each lane along `axis` in an order of its own, or with all mixed.

        >>> nd.random.Generator(0).permuted([[1, 2], [3, 4]], axis=1).sum(1).tolist()
        [3, 7]
        """
        x = as_array(x, "permuted")
        if axis is None:
            return into(out, reshape(take(x, self._order(x.size, "permuted")), x.shape), "permuted")
        axis = one_axis(axis, x.ndim, "permuted")
        order = argsort(self._draw(primitives.BITS, x.shape), axis)
        return into(out, take_along_axis(x, order, axis), "permuted")

    @composite
    def shuffle(self, *arrays: NDArray | Data | MutableSequence[Any], axis: int = 0) -> None:
        """Reorder arrays or lists in place along `axis`, all in the same random order.

        >>> features, labels = nd.arange(6).reshape(3, 2), nd.arange(3)
        >>> nd.random.Generator(0).shuffle(features, labels)
        >>> (features[:, 0] // 2).tolist() == labels.tolist()
        True
        """
        extents = [_extent(x, axis) for x in arrays]
        if len(set(extents)) != 1:
            raise ValueError(
                f"shuffle: needs arrays of one extent along axis {axis}, got {extents}"
            )
        order = self._order(extents[0], "shuffle")
        # Everything is read before anything is written, since the arrays may overlap.
        reordered: list[Any] = [
            take(x, order, axis)
            if isinstance(x, NDArray)
            else x.take(order.numpy(), axis)
            if isinstance(x, np.ndarray)
            else [x[place] for place in order.tolist()]
            for x in arrays
        ]
        for x, contents in zip(arrays, reordered, strict=True):
            if isinstance(x, NDArray):
                write(x, contents, "shuffle", is_fresh=True)
            elif isinstance(x, np.ndarray):
                x[...] = contents
            else:
                x.clear()
                x.extend(contents)

    def _evenly(self, population: int, shape: Shape, replace: bool) -> NDArray:
        count = math.prod(shape)
        if replace or count <= 1:
            return self._draw(primitives.INTEGER, shape, population)
        if count * orders.SPARSE_SHARE > population:
            return reshape(self._order(population, "choice")[:count], shape, copy=True)
        draws = self._draw(primitives.INTEGER, (orders.draws_for(count, population),), population)
        order = self._order(draws.size, "choice")
        return reshape(at_once("choice", orders.distinct, draws, order, count), shape)

    def _by_weight(self, p: NDArray, shape: Shape, replace: bool) -> NDArray:
        count = math.prod(shape)
        needed = 0 if replace else count
        # Test and raise in separate calls, because tracing runs each call on dummy inputs.
        are_right = at_once("choice", orders.are_weights, p, needed)
        weights = at_once("choice", orders.as_weights, are_right, p, needed, derivative=CONSTANT)
        if replace or count <= 1:
            uniforms = self._draw(primitives.UNIFORM[float64], shape)
            return at_once("choice", orders.weighted, weights, uniforms)
        times = self._draw(primitives.EXPONENTIAL[float64], p.shape)
        return reshape(at_once("choice", orders.weighted_distinct, weights, times, count), shape)

    @composite
    def choice(
        self,
        a: Operand,
        size: Size = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
    ) -> NDArray:
        """Draw slices of `a` along `axis`, evenly or with the probabilities `p`.

        An integer stands for its range. With `replace=False`, no slice is drawn twice. Strings and
        other objects come in NumPy's arrays.

        >>> nd.random.Generator(0).choice([10, 20, 30], 3, p=[0, 1, 0]).tolist()
        [20, 20, 20]
        """
        items, population = _population(a, axis, "choice")
        shape = shape_for(size, "choice")
        needed = min(math.prod(shape), 1) if replace else math.prod(shape)
        if population < needed:
            raise ValueError(f"choice: needs at least {needed} to choose from, got {population}")
        if p is None:
            indices = self._evenly(population, shape, replace)
        else:
            p = real_array(p, "choice")
            if p.shape != (population,):
                raise ValueError(f"choice: needs p of shape ({population},), got {p.shape}")
            indices = self._by_weight(p, shape, replace)
        return _picked(items, indices, axis)  # type: ignore[no-any-return]
