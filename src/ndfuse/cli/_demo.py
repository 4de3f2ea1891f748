"""Reduce a photograph to a few colours by k-means, on NumPy and on ndfuse, and time both."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ndfuse as nd
from ndfuse._demo import kmeans
from ndfuse.cli._errors import CommandError, UsageError, check_destination

MAX_COLOURS = 256


def _colours(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_COLOURS:
        raise argparse.ArgumentTypeError(f"expected a number from 1 to {MAX_COLOURS}, got {text!r}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", nargs="?", type=Path, help="any picture (default: scikit-learn's china.jpg)")
    add("-o", "--output", type=Path, default="quantised.png", help="default: quantised.png")
    add("--colours", "--colors", type=_colours, default=16, metavar="K", help="default: 16")


def _timed(
    asarray: Callable[[Any], Any], pixels: kmeans.Pixels, palette: kmeans.Pixels
) -> tuple[kmeans.Pixels, float]:
    """Quantise with one library. The time includes the way from NumPy and back."""
    start = time.perf_counter()
    blocks = kmeans.quantise(asarray(pixels), asarray(palette))
    return np.concatenate([np.asarray(block) for block in blocks]), time.perf_counter() - start


def run(arguments: argparse.Namespace) -> None:
    try:
        from ndfuse._demo import pictures

        source = arguments.photo or pictures.sample()
    except ImportError as error:
        raise CommandError(f"{error}; install it with: pip install 'ndfuse[demo]'") from error
    output = arguments.output
    check_destination(output)
    if output.exists() and output.samefile(source):
        raise UsageError(f"{output} is the input; name another file with -o")
    if not pictures.can_write(output):
        raise UsageError(f"cannot write {output}: give it a picture's suffix, such as .png")

    picture = pictures.read(source)
    height, width, _ = picture.colours.shape
    pixels = picture.colours.reshape(-1, 3).astype(np.float32)
    palette = kmeans.first_palette(pixels, arguments.colours)
    print(f"{source.name}: {width} x {height} pixels to {len(palette)} colours")

    expected, numpy_seconds = _timed(np.asarray, pixels, palette)
    print(f"NumPy   {numpy_seconds:7.3f} s")
    for note in ("first run, with any compiling", "second run"):
        found, seconds = _timed(nd.asarray, pixels, palette)
        print(f"ndfuse  {seconds:7.3f} s  {numpy_seconds / seconds:5.1f}x  ({note})")
        if not kmeans.agree(pixels, found, expected):
            raise CommandError("ndfuse and NumPy gave different pictures; please report this")

    colours = np.rint(found).astype(np.uint8).reshape(height, width, 3)
    pictures.write(output, picture._replace(colours=colours))
    print(f"The results agree. Wrote {output}")
