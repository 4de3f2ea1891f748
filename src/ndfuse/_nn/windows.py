"""Windows that slide over images, which have a batch axis, a channel axis and spatial axes.

Going forwards, the image is padded and the windows are a view of it. Going backwards, each pixel
*gathers* from the windows that cover it, so that no two threads add to one place. Pixels a stride
apart gather with the same taps: they form a *phase*, which is again windows over a padded image.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.axes import as_shape
from ndfuse._basics.boxes import around
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, Shape, dense, strided
from ndfuse._core.calls import at_once
from ndfuse._core.handle import Window, layout_of_array, storage_of, viewing, window_of
from ndfuse._core.policy import defers
from ndfuse._core.record import assembled, recorded
from ndfuse._graph.contraction import Slide
from ndfuse._graph.step import Map, patch_step
from ndfuse._ir.scalar import constant

Place: TypeAlias = tuple[Layout, int]
Margins: TypeAlias = tuple[tuple[int, int], ...]


class Phase(NamedTuple):
    """Neighbouring phases of one axis that gather alike.

    Pixel `start + stride * j + r`, for `j < length` and `r < run`, is tap `tap - skip * m + r` of
    window `window + j + spread * m`, for each `m < taps`.
    """

    start: int
    length: int
    run: int
    taps: int
    tap: int
    skip: int
    window: int
    spread: int


def _phases(s: Slide) -> list[Phase]:
    common = math.gcd(s.stride, s.dilation)
    skip, spread = s.stride // common, s.dilation // common
    by_pixel: dict[int, list[int]] = {}
    for k in range(s.taps):
        by_pixel.setdefault((s.dilation * k - s.before) % s.stride, []).append(k)
    found: list[Phase] = []
    for start in range(min(s.stride, s.pixels)):
        taps, count = by_pixel.get(start, []), -((start - s.pixels) // s.stride)
        tap = taps[-1] if taps else start
        window = (start + s.before - s.dilation * tap) // s.stride if taps else 0
        phase = Phase(start, count, 1, len(taps), tap, skip, window, spread)
        last = found[-1] if found else phase
        if last._replace(start=start, run=1, tap=last.tap + last.run) == phase:
            found[-1] = last._replace(run=last.run + 1)
        else:
            found.append(phase)
    return found


Slides: TypeAlias = tuple[Slide, ...]


def slide(
    name: str,
    pixels: int,
    taps: int,
    stride: int,
    dilation: int,
    padding: tuple[int, int],
    rounds_up: bool = False,
) -> Slide:
    """Return the windows that fit a padded axis. If it `rounds_up`, the last one may stick out."""
    reach = dilation * (taps - 1) + 1
    room = pixels + sum(padding) - reach
    windows = (room + (stride - 1 if rounds_up else 0)) // stride + 1
    if rounds_up and (windows - 1) * stride >= pixels + padding[0]:
        windows -= 1
    if windows < 1 or not pixels:
        raise ValueError(
            f"{name}: needs an input that the kernel fits in, got {pixels} elements with padding "
            f"{padding} for a kernel that spans {reach}"
        )
    return Slide(pixels, windows, taps, stride, dilation, padding[0])


def channels_last(rank: int) -> Shape:
    """Return the order of axes, outermost first, in which a pixel's channels are together."""
    return (0, *range(2, rank), 1)


def order_of(x: NDArray) -> Shape:
    """Return `channels_last` if the images are so, and otherwise C's order."""
    return channels_last(x.ndim) if layout_of_array(x).order[-1:] == (1,) else (*range(x.ndim),)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _filler(layout: Layout, value: float) -> Map:
    """Return a step that has its value built in, so that equal paddings are merged in a plan."""
    return Map("padding", layout, partial(constant, value, layout.dtype), lambda: value, (), ())


def _filled_in(layout: Layout, places: Sequence[Place], *pieces: Data | float) -> Data:
    result: Data = np.ndarray(layout.shape, layout.dtype, strides=layout.byte_strides)
    for (place, offset), piece in zip(places, pieces, strict=True):
        place.over(result, offset)[...] = piece
    return result


def _joined(
    layout: Layout, places: tuple[Place, ...], pieces: Sequence[NDArray | None], value: float
) -> NDArray:
    """Return an array that has each piece at its place, or `value` if the piece is None."""
    if not defers(layout, *(x for x in pieces if x is not None)):
        return at_once(
            "pad", _filled_in, layout, places, *(value if x is None else x for x in pieces)
        )
    filler = recorded(_filler(dense(layout.dtype, ()).on(layout.device), value))
    return assembled(
        patch_step(layout, places, False), [filler if x is None else x for x in pieces]
    )


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _padding(source: Layout, margins: Margins, order: Shape) -> tuple[Layout, tuple[Place, ...]]:
    extents = (n + sum(margin) for n, margin in zip(source.shape[2:], margins, strict=True))
    shape = as_shape((*source.shape[:2], *extents), "pad", source.dtype.itemsize)
    layout = dense(source.dtype, shape, order).on(source.device)
    inside = strided(layout.dtype, source.shape, layout.strides).on(layout.device)
    offset = sum(before * n for (before, _), n in zip(margins, layout.strides[2:], strict=True))
    return layout, ((inside, offset), *(around(layout, inside, offset) or ()))


def padded(x: NDArray, margins: Margins, value: float, order: Shape | None = None) -> NDArray:
    """Return constant images with a border. Whatever computes them stores them in the middle.

    They are laid out in `order` if that is given. The result may be `x` itself.
    """
    present = order_of(x)
    if not any(map(any, margins)) and order in (None, present):
        return x
    layout, places = _padding(layout_of_array(x), margins, order or present)
    return _joined(layout, places, [x, *[None] * (len(places) - 1)], value)


@lru_cache(tuning.LAYOUT_CACHE_ENTRIES)
def _spread(layout: Layout, axes: tuple[tuple[int, int, int], ...], first: Shape) -> Place:
    shape, steps = [n for n, _, _ in axes], [layout.strides[axis] * step for _, axis, step in axes]
    offset = sum(n * step for n, step in zip(first[::-1], layout.strides[::-1], strict=False))
    return strided(layout.dtype, (*shape,), (*steps,)).on(layout.device), offset


def spread_out(
    x: NDArray, axes: Sequence[tuple[int, int, int]], first: Sequence[int] = ()
) -> NDArray:
    """Return a view whose axes each have an extent, an axis of `x` to move along, and a step.

    It starts at the position `first` on the last axes. The caller keeps it inside `x`.
    """
    layout, offset = _spread(layout_of_array(x), (*axes,), (*first,))
    window = window_of(x)
    return viewing(storage_of(x), Window(layout, offset + (window.offset if window else 0), False))


def windows_of(x: NDArray, slides: Slides, value: float) -> NDArray:
    """Return the windows of constant images: axes for the batch, channels, windows and taps."""
    x = padded(x, tuple(s.margins for s in slides), value)
    moves = [(s.windows, axis, s.stride) for axis, s in enumerate(slides, 2)]
    taps = [(s.taps, axis, s.dilation) for axis, s in enumerate(slides, 2)]
    return spread_out(x, [(x.shape[0], 0, 1), (x.shape[1], 1, 1), *moves, *taps])


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def gathering(slides: Slides) -> tuple[Margins, list[tuple[Phase, ...]]]:
    """Return the margins that an array of windows' values needs, and every combination of phases.

    Their windows are counted from the start of the margin.
    """
    margins, by_axis = [], []
    for s in slides:
        phases = _phases(s)
        used = [x for x in phases if x.taps]
        before = max([0, *(-x.window for x in used)])
        end = max([s.windows, *(x.window + x.length + x.spread * (x.taps - 1) for x in used)])
        margins.append((before, end - s.windows))
        by_axis.append([x._replace(window=x.window + before) for x in phases])
    return tuple(margins), list(itertools.product(*by_axis))


def from_phases(
    layout: Layout, slides: Slides, gather: Callable[[tuple[Phase, ...]], NDArray]
) -> NDArray:
    """Return images made of their phases. Pixels that no window covers are zero.

    `gather` gives a phase, with axes for the batch, the channels, and each `length` and `run`.
    """
    _, combinations = gathering(slides)
    pieces = [gather(x) if all(phase.taps for phase in x) else None for x in combinations]
    if len(pieces) == 1 and pieces[0] is not None and all(x.run == 1 for x in combinations[0]):
        return pieces[0].reshape(layout.shape)
    return _joined(layout, _places(layout, slides), pieces, 0)


@lru_cache(tuning.STEP_CACHE_ENTRIES)
def _places(layout: Layout, slides: Slides) -> tuple[Place, ...]:
    places = []
    for phases in gathering(slides)[1]:
        axes = [(layout.shape[0], 0, 1), (layout.shape[1], 1, 1), *pixels_of(phases, slides)]
        places.append(_spread(layout, (*axes,), tuple(phase.start for phase in phases)))
    return tuple(places)


def pixels_of(phases: tuple[Phase, ...], slides: Slides) -> list[tuple[int, int, int]]:
    """Return the spatial axes of the view that selects some phases of an image."""
    pairs = enumerate(zip(phases, slides, strict=True), 2)
    return [x for n, (phase, s) in pairs for x in ((phase.length, n, s.stride), (phase.run, n, 1))]
