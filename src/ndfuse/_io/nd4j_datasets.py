"""What ND4J's `DataSet.save` and `MultiDataSet.save` write: a short header, and then streams."""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from ndfuse._io import nd4j
from ndfuse._io.entry import Entry, Part, dense_contents, distinct_names
from ndfuse._io.java import skip_object
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source

# Each array's bit in the first byte of a `DataSet`. Both formats store them in this order.
_BITS = {"features": 1, "labels": 2, "features_mask": 8, "labels_mask": 16}
_LABELS_ARE_FEATURES, _HAS_METADATA = 4, 32
_ALL_BITS = 63
_COUNTS_BYTES = 16
# A `MultiDataSet` has an array of just this element in place of a mask that is null.
_NO_MASK = -1
_NUMBERED = re.compile(rf"({'|'.join(_BITS)})_(0|[1-9][0-9]{{0,3}})")


def is_dataset(head: bytes) -> bool:
    return nd4j.has_mode(head[1:]) and head[0] <= _ALL_BITS


def is_multi_dataset(head: bytes) -> bool:
    return nd4j.has_mode(head[_COUNTS_BYTES:]) and not any(head[:_COUNTS_BYTES:4])


def read_dataset(source: Source) -> list[Entry]:
    bits = source.number("B", "the flags of a DataSet")
    if bits > _ALL_BITS:
        raise source.error(f"needs the flags of a DataSet, which are under 64, got {bits}", 0)
    entries: list[Entry] = []
    for name, bit in _BITS.items():
        if bits & bit:
            entries.append(Entry(name, nd4j.read_array(source)))
        elif name == "labels" and bits & _LABELS_ARE_FEATURES and entries:
            entries.append(Entry(name, entries[0].contents, part=Part(0, itemgetter(...))))
    if bits & _HAS_METADATA:
        entries.append(skip_object(source, "metadata"))
    return entries


def read_multi_dataset(source: Source) -> list[Entry]:
    entries = []
    for kind, count in zip(_BITS, source.numbers(">4i", "the counts of arrays"), strict=True):
        source.need(count, f"{count:,} arrays of {kind}")
        for number in range(count):
            data = nd4j.read_array(source)
            if not (kind.endswith("mask") and data.size == 1 and data.item() == _NO_MASK):
                entries.append(Entry(f"{kind}_{number}", data))
    if source.peek(4) == b"\0\0\0\1":
        source.offset += 4
        entries.append(skip_object(source, "metadata"))
    return entries


def _by_name(entries: Sequence[Entry], format: str) -> dict[str, Entry]:
    for entry in entries:
        nd4j.check_stream(dense_contents(entry, format))
    if not entries:
        raise ValueError(f"save: {format} needs at least one array, got none")
    return dict(zip(distinct_names(entries, format), entries, strict=True))


def write_dataset(sink: Sink, entries: Sequence[Entry]) -> None:
    named = _by_name(entries, "nd4j_dataset")
    for name in named:
        if name not in _BITS:
            raise ValueError(f"save: nd4j_dataset needs the names {', '.join(_BITS)}, got {name!r}")
    sink.numbers("B", sum(_BITS[name] for name in named))
    for name in _BITS:
        if name in named:
            nd4j.write_stream(sink, [named[name]])


def write_multi_dataset(sink: Sink, entries: Sequence[Entry]) -> None:
    format = "nd4j_multi_dataset"
    named, counts = _by_name(entries, format), dict.fromkeys(_BITS, 0)
    for name in named:
        if not (match := _NUMBERED.fullmatch(name)):
            raise ValueError(
                f"save: {format} needs names like {', '.join(f'{x}_0' for x in _BITS)}, "
                f"got {name!r}"
            )
        counts[match[1]] = max(counts[match[1]], int(match[2]) + 1)
    # ND4J wants no masks of a kind, or a place for the mask of each array.
    for kind in ("features", "labels"):
        if counts[f"{kind}_mask"]:
            counts[kind] = counts[f"{kind}_mask"] = max(counts[kind], counts[f"{kind}_mask"])
    names = [f"{kind}_{number}" for kind, count in counts.items() for number in range(count)]
    for name in names:
        if name not in named and "mask" not in name:
            raise ValueError(f"save: {format} needs arrays numbered from 0, but {name} is missing")
    sink.numbers(">4i", *counts.values())
    no_mask = Entry(None, np.full(1, _NO_MASK, np.float32))
    for name in names:
        nd4j.write_stream(sink, [named.get(name, no_mask)])
