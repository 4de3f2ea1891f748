"""Colour quantisation by k-means, written once for any library that follows the Array API."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any
Pixels = NDArray[np.float32]

ITERATIONS = 10
# NumPy stores every difference between a pixel and a colour. This keeps those to 100 MB.
MAX_PAIRS = 2**23


def nearest(pixels: Array, palette: Array) -> Array:
    """Return the index of each pixel's nearest colour."""
    xp = pixels.__array_namespace__()
    distances = xp.sum((pixels[:, None, :] - palette[None, :, :]) ** 2, axis=2)
    return xp.argmin(distances, axis=1)


def refine(pixels: Array, palette: Array) -> Array:
    """Move each colour to the mean of the pixels nearest to it, if there are any."""
    xp = pixels.__array_namespace__()
    labels = nearest(pixels, palette)
    members = xp.astype(xp.arange(palette.shape[0])[:, None] == labels[None, :], pixels.dtype)
    counts = xp.sum(members, axis=1, keepdims=True)
    return xp.where(counts > 0, members @ pixels / xp.maximum(counts, 1), palette)


def quantise(pixels: Array, palette: Array) -> list[Array]:
    """Fit the palette and return the pixels in its colours, as consecutive blocks.

    A picture of more than one block is fitted on evenly spaced pixels.
    """
    xp = pixels.__array_namespace__()
    count, block = pixels.shape[0], MAX_PAIRS // palette.shape[0]
    starts = range(0, count, block)
    for _ in range(ITERATIONS):
        palette = refine(pixels[:: len(starts), :], palette)
    blocks = [pixels[start : min(start + block, count), :] for start in starts]
    return [xp.take(palette, nearest(part, palette), axis=0) for part in blocks]


def first_palette(pixels: Pixels, colours: int) -> Pixels:
    """Pick distinct colours of the picture, the same ones every time; fewer if it has fewer."""
    generator = np.random.default_rng(0)
    sample = generator.choice(pixels, min(len(pixels), 20_000), replace=False)
    return generator.permutation(np.unique(sample, axis=0))[:colours]


def agree(pixels: Pixels, found: Pixels, expected: Pixels) -> bool:
    """Say whether two quantisations of `pixels` differ by no more than rounding explains.

    Rounding can send a pixel that lies between two colours either way, which moves both a little.
    So the two must be equally faithful, and far closer to each other than to the original.
    """

    def distance(first: Pixels, second: Pixels) -> float:
        return float(np.mean(np.abs(first - second), dtype=np.float64))

    loss, slack = distance(expected, pixels), 0.05
    return (
        abs(distance(found, pixels) - loss) <= 0.01 * loss + slack
        and distance(found, expected) <= 0.2 * loss + slack
    )
