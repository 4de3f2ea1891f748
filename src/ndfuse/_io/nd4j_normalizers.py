"""What ND4J's `NormalizerSerializer` writes, alone or as a member of a DL4J model.

A custom normaliser's file names the Java class that reads it, so it is left out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ndfuse._io import nd4j
from ndfuse._io.entry import Entry
from ndfuse._io.java import read_utf, utf
from ndfuse._io.source import Source

SIGNATURE = utf("NORMALIZER")

_MOMENTS, _EXTREMES, _TARGETS = ("mean", "std"), ("min", "max"), ("target_min", "target_max")
_SIDES = ("features", "labels")
# The ordinals of the strategies of a hybrid normaliser.
_NONE, _STANDARDIZE, _MIN_MAX = range(3)


def _numbers(source: Source, names: Sequence[str], prefix: str = "") -> Iterator[Entry]:
    for name in names:
        yield Entry(prefix + name, np.array(source.numbers(">d", name)[0]))


def _arrays(source: Source, names: Sequence[str], prefix: str) -> Iterator[Entry]:
    for name in names:
        yield Entry(prefix + name, nd4j.read_array(source))


def _count(source: Source, what: str) -> int:
    count = source.number(">i", f"the number of {what}")
    source.need(count, f"{count:,} {what}")
    return count


def _uniform(source: Source, is_multiple: bool, is_min_max: bool) -> Iterator[Entry]:
    """Read a normaliser that treats all of its inputs in one way."""
    has_labels = source.number("?", "whether labels are normalised")
    counts = [1, 1]
    if is_multiple:
        counts[0] = _count(source, "inputs")
        counts[1] = _count(source, "outputs") if has_labels else source.number(">i", "outputs")
    if is_min_max:
        yield from _numbers(source, _TARGETS)
    for side, count in zip(_SIDES[: 1 + has_labels], counts, strict=False):
        for number in range(count):
            prefix = f"{side}_{number}_" if is_multiple else f"{side}_"
            yield from _arrays(source, _EXTREMES if is_min_max else _MOMENTS, prefix)


def _strategy(source: Source, least: int = _NONE) -> int:
    ordinal = source.number(">i", "a strategy")
    if not least <= ordinal <= _MIN_MAX:
        raise source.error(f"needs a strategy from {least} to {_MIN_MAX}, got {ordinal:,}")
    return ordinal


def _hybrid(source: Source) -> Iterator[Entry]:
    """Read the statistics of each array, each side's default strategy, and the exceptions to it."""
    for side in _SIDES:
        for _ in range(_count(source, "statistics")):
            prefix = f"{side}_{source.number('>i', 'a position')}_"
            is_min_max = _strategy(source, _STANDARDIZE) == _MIN_MAX
            yield from _arrays(source, _EXTREMES if is_min_max else _MOMENTS, prefix)
    for side in _SIDES:
        if _strategy(source) == _MIN_MAX:
            yield from _numbers(source, _TARGETS, f"{side}_")
    for side in _SIDES:
        for _ in range(_count(source, "strategies")):
            prefix = f"{side}_{source.number('>i', 'a position')}_"
            if _strategy(source) == _MIN_MAX:
                yield from _numbers(source, _TARGETS, prefix)


def read(source: Source) -> list[Entry]:
    if source.take(len(SIGNATURE), "the signature") != SIGNATURE:
        raise source.error("needs the signature of an ND4J normaliser", 0)
    if (version := source.number(">i", "a version")) != 1:
        raise source.error(f"needs a normaliser of version 1, got {version:,}", len(SIGNATURE))
    start = source.offset
    match kind := read_utf(source, "a kind of normaliser"):
        case "STANDARDIZE" | "MIN_MAX" | "MULTI_STANDARDIZE" | "MULTI_MIN_MAX":
            return list(_uniform(source, kind.startswith("MULTI"), kind.endswith("MAX")))
        case "IMAGE_MIN_MAX":
            return list(_numbers(source, (*_TARGETS, "max_pixel")))
        case "MULTI_HYBRID":
            return list(_hybrid(source))
        case "CUSTOM":
            reader = read_utf(source, "a class's name")
            source.offset = source.size
            return [Entry("custom", None, f"a normaliser that only {reader!r:.120} can read")]
    raise source.error(f"needs a kind of normaliser such as STANDARDIZE, got {kind!r:.40}", start)
