"""Contractions: sums of products of two arrays' elements, written as a nest of loops.

Each loop steps along at most one axis of each array. Several loops may step along the same axis of
an operand, which is how a convolution's window slides: `x[stride * position + dilation * tap]`.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, Shape
from ndfuse._basics.records import NamedTuple

# An axis, counted from the end, and how many positions along it one iteration moves.
Move: TypeAlias = tuple[int, int] | None


class Loop(NamedTuple):
    """A loop that does not move in the result is summed over. An axis of extent 1 broadcasts."""

    extent: int
    first: Move
    second: Move
    result: Move


Contraction: TypeAlias = tuple[Loop, ...]


class Slide(NamedTuple):
    """Along one axis, tap `k` of window `q` is pixel `stride * q + dilation * k - before`."""

    pixels: int
    windows: int
    taps: int
    stride: int
    dilation: int
    before: int

    def span(self, windows: int) -> int:
        """Return how many pixels there are from the first to the last that some windows read."""
        return self.stride * (windows - 1) + self.dilation * (self.taps - 1) + 1

    def fitting(self, pixels: int) -> int:
        """Return how many windows fit in that many pixels. It may be negative."""
        return (pixels - self.span(1)) // self.stride + 1

    @property
    def margins(self) -> tuple[int, int]:
        """How far the windows reach past each end of the image."""
        return self.before, max(self.span(self.windows) - self.before - self.pixels, 0)


def matrix_loops(shape: Shape, depth: int) -> Contraction:
    """Return the loops of a product of stacks of matrices, whose result has `shape`."""
    stack = [Loop(shape[axis], (axis, 1), (axis, 1), (axis, 1)) for axis in range(-len(shape), -2)]
    rows, columns = Loop(shape[-2], (-2, 1), None, (-2, 1)), Loop(shape[-1], None, (-1, 1), (-1, 1))
    return (*stack, rows, columns, Loop(depth, (-1, 1), (-2, 1), None))


def stride_of(move: Move, layout: Layout) -> int:
    """Return how many elements of memory one iteration moves."""
    return layout.strides[move[0]] * move[1] if move and -move[0] <= len(layout.shape) else 0


def _as_matrices(data: Data, moves: Sequence[Move], groups: Sequence[Sequence[Loop]]) -> Data:
    steps = [
        data.strides[move[0]] * move[1] if move and data.shape[move[0] :][:1] != (1,) else 0
        for move in moves
    ]
    spread = as_strided(data, [loop.extent for group in groups for loop in group], steps)
    return spread.reshape([math.prod(loop.extent for loop in group) for group in groups])


def contracted(loops: Contraction, layout: Layout, a: Data, b: Data) -> Data:
    """Compute a contraction with NumPy, by copying the operands into stacks of matrices."""
    summed = [loop for loop in loops if not loop.result]
    stack = [loop for loop in loops if loop.result and loop.first and loop.second]
    rows = [loop for loop in loops if loop.result and not loop.second]
    columns = [loop for loop in loops if loop.result and not loop.first]
    left = _as_matrices(a, [x.first for x in stack + rows + summed], (stack, rows, summed))
    right = _as_matrices(b, [x.second for x in stack + summed + columns], (stack, summed, columns))
    kept, size = stack + rows + columns, layout.dtype.itemsize
    result: Data = np.ndarray(layout.shape, layout.dtype, strides=layout.byte_strides)
    shape, steps = [x.extent for x in kept], [stride_of(x.result, layout) * size for x in kept]
    as_strided(result, shape, steps)[...] = (left @ right).reshape(shape)
    return result
