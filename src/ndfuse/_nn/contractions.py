"""Convolution and its two gradients, each as a contraction of windows.

The three are bilinear, and each one's derivatives are the other two, so they can be differentiated
any number of times. A weight has axes for the outputs, one group's inputs, and the taps.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import as_shape
from ndfuse._basics.layout import Layout, Shape, dense
from ndfuse._core.calls import at_once
from ndfuse._core.handle import layout_of_array
from ndfuse._core.policy import choose
from ndfuse._core.record import converted, deferred
from ndfuse._graph.contraction import Contraction, Loop, Move, contracted
from ndfuse._graph.operations import keeps
from ndfuse._graph.step import Depthwise, Product
from ndfuse._nn import windows
from ndfuse._nn.windows import Phase, Slides, channels_last, padded, spread_out
from ndfuse._ops.composites import as_one

# A product does this many multiplications in the time that NumPy takes to copy one element.
_WORK_SCALE = 16


class Geometry(NamedTuple):
    """`inputs` and `outputs` count one group's channels."""

    batch: int
    groups: int
    inputs: int
    outputs: int
    slides: Slides

    @property
    def rank(self) -> int:
        return len(self.slides) + 2

    @property
    def is_depthwise(self) -> bool:
        return self.inputs == self.outputs == 1


def _step(name: str, like: Layout, shape: Shape, order: Shape, loops: Contraction) -> Product:
    layout = dense(like.dtype, as_shape(shape, name, like.dtype.itemsize), order)
    return Product(name, layout.on(like.device), loops)


def _as_one_kernel(step: Product, a: NDArray, b: NDArray) -> NDArray:
    """Contract on a GPU: a sum over the product of two views, which fuses and copies nothing."""

    def seen(x: NDArray, moves: list[Move]) -> NDArray:
        pairs = zip(loops, moves, strict=True)
        return spread_out(x, [(loop.extent, *move) if move else (1, 0, 0) for loop, move in pairs])

    kept = sorted(
        (loop for loop in step.loops if loop.result),
        key=lambda loop: (loop.result[0], -loop.result[1]) if loop.result else (),
    )
    loops = [*kept, *(loop for loop in step.loops if not loop.result)]
    terms = seen(a, [loop.first for loop in loops]) * seen(b, [loop.second for loop in loops])
    return terms.sum(tuple(range(len(kept), len(loops)))).reshape(step.layout.shape)


def _is_deferred(step: Product, a: NDArray, b: NDArray) -> bool:
    work = math.prod([loop.extent for loop in step.loops])
    return choose(max(work // _WORK_SCALE, step.layout.size), (a, b)) != "run"


def _contract(step: Product, a: NDArray, b: NDArray) -> NDArray:
    if step.layout.is_on_gpu:
        return _as_one_kernel(step, a, b)
    if not _is_deferred(step, a, b):
        return at_once(step.name, contracted, step.loops, step.layout, a, b)
    return deferred(step, a, b)


def _in_order(x: NDArray, order: Shape) -> NDArray:
    """Return `x`, or a copy of it, with its memory dense and in this order."""
    layout = dense(x.dtype, x.shape, order).on(x.device)
    return x if layout_of_array(x) is layout else converted(x, layout)


def _quickest_order(x: NDArray, geometry: Geometry, outputs: int) -> Shape | None:
    """Return the order of memory in which to read windows for that many outputs, if it matters."""
    if geometry.is_depthwise:
        return channels_last(geometry.rank)
    is_crowded = x.shape[1] * x.itemsize % tuning.CROWDING_BYTES == 0
    has_taps = any(s.taps > 1 for s in geometry.slides)
    is_worth_it = is_crowded and has_taps and outputs >= tuning.MANY_CHANNELS
    return (*range(geometry.rank),) if is_worth_it else None


def _padded_input(x: NDArray, geometry: Geometry, order: Shape | None) -> NDArray:
    return padded(x, tuple([s.margins for s in geometry.slides]), 0, order)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _forward_step(weight: Layout, geometry: Geometry, is_by_rows: bool) -> Product:
    batch, groups, inputs, outputs, slides = geometry
    first, channel = -geometry.rank, 1 - geometry.rank
    spatial = list(enumerate(slides, 2 - geometry.rank))
    summed = [Loop(inputs, (channel, 1), (channel, 1), None)]
    summed += [Loop(s.taps, (axis, s.dilation), (axis, 1), None) for axis, s in spatial]
    # In the order of the weight's memory, it is packed by whole vectors.
    if not geometry.is_depthwise:
        summed.sort(key=lambda loop: -abs(weight.strides[loop.second[0]]) if loop.second else 0)
    loops = (
        Loop(batch, (first, 1), None, (first, 1)),
        Loop(groups, (channel, inputs), (first, outputs), (channel, outputs)),
        Loop(outputs, None, (first, 1), (channel, 1)),
        *(Loop(s.windows, (axis, s.stride), None, (axis, 1)) for axis, s in spatial),
        *summed,
    )
    shape = (batch, groups * outputs, *(s.windows for s in slides))
    order = (*range(geometry.rank),) if is_by_rows else channels_last(geometry.rank)
    return _step("convolution", weight, shape, order, loops)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _depthwise_step(weight: Layout, geometry: Geometry) -> Depthwise | None:
    """Return the step for the CPU's depthwise kernel, if the windows fit that."""
    *others, last = slides = geometry.slides
    pixels = math.prod(s.span(1) for s in others) * last.span(max(tuning.DEPTHWISE_RUNS))
    if (
        weight.is_on_gpu
        or len(slides) > 2
        or geometry.groups <= tuning.FEW_CHANNELS
        or pixels > tuning.DEPTHWISE_PIXELS
        or math.prod(s.taps for s in slides) > tuning.DEPTHWISE_TAPS
    ):
        return None
    step = _forward_step(weight, geometry, False)
    return Depthwise(step.layout, step.loops, slides)


def _without_unread(x: NDArray, geometry: Geometry) -> tuple[NDArray, Geometry]:
    """Copy out the pixels that a strided 1 x 1 convolution reads, to share cache lines."""
    slides = geometry.slides
    if any(s.taps > 1 or s.before for s in slides) or all(s.stride == 1 for s in slides):
        return x, geometry
    order = channels_last(x.ndim) if x.nbytes <= tuning.GATHERED_IMAGE_BYTES else (*range(x.ndim),)
    x = x[(..., *(slice(None, None, s.stride) for s in slides))]
    slides = tuple(s._replace(pixels=s.windows, stride=1) for s in slides)
    return _in_order(x, order), geometry._replace(slides=slides)


def _forward(x: NDArray, weight: NDArray, geometry: Geometry) -> NDArray:
    rank, last = geometry.rank, geometry.slides[-1]
    across = geometry.groups if geometry.is_depthwise else geometry.outputs
    is_by_rows = across <= tuning.FEW_CHANNELS < last.windows and last.stride == 1
    order = (*range(rank),) if is_by_rows else _quickest_order(x, geometry, geometry.outputs)
    if not layout_of_array(weight).is_dense:
        weight = weight.copy()
    if geometry.is_depthwise:
        own = _depthwise_step(layout_of_array(weight), geometry)
        if own and _is_deferred(own, x, weight):
            strides = layout_of_array(x).strides
            is_packable = 1 in (strides[1], strides[-1])
            return deferred(own, x if is_packable else _in_order(x, channels_last(rank)), weight)
    elif geometry.outputs >= tuning.MANY_CHANNELS and windows.order_of(x)[-1] != 1:
        x, geometry = _without_unread(x, geometry)
    step = _forward_step(layout_of_array(weight), geometry, is_by_rows)
    return _contract(step, _padded_input(x, geometry, order), weight)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _phase_step(like: Layout, geometry: Geometry, phases: tuple[Phase, ...]) -> Product:
    """The weight has axes for the outputs and inputs, and then each phase's taps and run."""
    batch, groups, inputs, outputs, _ = geometry
    first, split = -geometry.rank, -2 - 2 * len(phases)
    loops = [
        Loop(batch, (first, 1), None, (split, 1)),
        Loop(groups, (first + 1, outputs), (split, outputs), (split + 1, inputs)),
        Loop(inputs, None, (split + 1, 1), (split + 1, 1)),
        Loop(outputs, (first + 1, 1), (split, 1), None),
    ]
    shape = [batch, groups * inputs]
    for axis, phase in enumerate(phases, -len(phases)):
        shape += phase.length, phase.run
        loops += [
            Loop(phase.length, (axis, 1), None, (2 * axis, 1)),
            Loop(phase.run, None, (2 * axis + 1, 1), (2 * axis + 1, 1)),
            Loop(phase.taps, (axis, phase.spread), (2 * axis, 1), None),
        ]
    return _step("convolution", like, (*shape,), channels_last(len(shape)), (*loops,))


def _backward(y: NDArray, weight: NDArray, geometry: Geometry) -> NDArray:
    rank, slides = geometry.rank, geometry.slides
    margins, _ = windows.gathering(slides)
    y = padded(y, margins, 0, _quickest_order(y, geometry, geometry.inputs))
    order = (*range(2, rank), 0, 1) if geometry.is_depthwise else channels_last(rank)
    weight = _in_order(weight, order)
    layout = layout_of_array(weight)

    def gather(phases: tuple[Phase, ...]) -> NDArray:
        axes = [(layout.shape[0], 0, 1), (layout.shape[1], 1, 1)]
        covering = [(geometry.batch, 0, 1), (layout.shape[0], 1, 1)]
        for axis, phase in enumerate(phases, 2):
            axes += (phase.taps, axis, -phase.skip), (phase.run, axis, 1)
            covering.append((phase.length + phase.spread * (phase.taps - 1), axis, 1))
        return _contract(
            _phase_step(layout, geometry, phases),
            spread_out(y, covering, [phase.window for phase in phases]),
            spread_out(weight, axes, [phase.tap for phase in phases]),
        )

    shape = (geometry.batch, geometry.groups * geometry.inputs, *(s.pixels for s in slides))
    shape = as_shape(shape, "convolution", y.itemsize)
    return windows.from_phases(
        dense(y.dtype, shape, channels_last(rank)).on(y.device), slides, gather
    )


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _weight_step(like: Layout, geometry: Geometry) -> Product:
    """The result has one more axis, first, for the parts of the sum that threads do separately."""
    batch, groups, inputs, outputs, slides = geometry
    first, channel = -geometry.rank, 1 - geometry.rank
    spatial = list(enumerate(slides, 2 - geometry.rank))
    shape = (groups * outputs, inputs, *(s.taps for s in slides))
    summed = [(batch, first, 1), *((s.windows, axis, s.stride) for axis, s in spatial)]
    is_deep = math.prod(n for n, _, _ in summed) >= tuning.WEIGHT_PARTS_FROM_DEPTH
    most = tuning.WEIGHT_PARTS if is_deep and math.prod(shape) < tuning.FEW_WEIGHTS else 1
    parts, _, cut = max(
        (count, -n, n)
        for n, (extent, _, _) in enumerate(summed)
        for count in range(1, most + 1)
        if extent % count == 0
    )
    extent, axis, stride = summed[cut]
    summed[cut] = (share := extent // parts), axis, stride
    loops = (
        Loop(parts, (axis, stride * share), (axis, share), (first - 1, 1)),
        Loop(groups, (channel, inputs), (channel, outputs), (first, outputs)),
        Loop(outputs, None, (channel, 1), (first, 1)),
        Loop(inputs, (channel, 1), None, (channel, 1)),
        *(Loop(s.taps, (axis, s.dilation), None, (axis, 1)) for axis, s in spatial),
        *(Loop(extent, (axis, stride), (axis, 1), None) for extent, axis, stride in summed),
    )
    order = (0, *range(2, geometry.rank + 1), 1)
    return _step("convolution", like, (parts, *shape), order, loops)


def _weight_gradient(x: NDArray, y: NDArray, geometry: Geometry) -> NDArray:
    order = channels_last(geometry.rank)
    # The sums run along the pixels, so each channel's should be together.
    is_planar = geometry.outputs >= tuning.MANY_CHANNELS
    wanted = (*range(geometry.rank),) if is_planar else order if geometry.is_depthwise else None
    x = _padded_input(x, geometry, wanted)
    y = y if layout_of_array(y).strides[1] in (0, 1) else _in_order(y, order)
    parts = _contract(_weight_step(layout_of_array(y), geometry), x, y)
    return parts[0] if len(parts) == 1 else parts.sum(0)


def convolved(x: NDArray, weight: NDArray, geometry: Geometry) -> NDArray:
    """Return each window of `x` times the weight. Nothing is empty."""
    return as_one("convolution", _forward, x, weight, geometry, derivative=_OF_FORWARD)


def transposed(y: NDArray, weight: NDArray, geometry: Geometry) -> NDArray:
    """Return the gradient of `sum(y * convolved(x, weight))` by `x`."""
    return as_one("convolution", _backward, y, weight, geometry, derivative=_OF_BACKWARD)


def correlated(x: NDArray, y: NDArray, geometry: Geometry) -> NDArray:
    """Return the gradient of `sum(y * convolved(x, weight))` by the weight."""
    return as_one("convolution", _weight_gradient, x, y, geometry, derivative=_OF_WEIGHT_GRADIENT)


_OF_FORWARD: Any = (
    keeps(1)(lambda g, _y, _x, weight, geometry: transposed(g, weight, geometry)),
    keeps(0)(lambda g, _y, x, _weight, geometry: correlated(x, g, geometry)),
)
_OF_BACKWARD: Any = (
    keeps(1)(lambda g, _x, _y, weight, geometry: convolved(g, weight, geometry)),
    keeps(0)(lambda g, _x, y, _weight, geometry: correlated(g, y, geometry)),
)
_OF_WEIGHT_GRADIENT: Any = (
    keeps(1)(lambda g, _weight, _x, y, geometry: transposed(y, g, geometry)),
    keeps(0)(lambda g, _weight, x, _y, geometry: convolved(x, g, geometry)),
)
