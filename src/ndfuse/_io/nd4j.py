"""ND4J's binary formats: the big-endian stream, and little-endian BinarySerde.

Elements are placed by the recorded strides, because real files can have an order letter that
contradicts them.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence

from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import dense, strided
from ndfuse._io.entry import Entry, code_for, dense_contents, stored_dtype
from ndfuse._io.java import read_utf, utf
from ndfuse._io.sink import Sink
from ndfuse._io.source import Access, Source

MAX_RANK = 32

# The allocation mode determines the integer width of the count that follows it.
_MODES = {
    "HEAP": ">i",
    "DIRECT": ">i",
    "JAVACPP": ">i",
    "LONG_SHAPE": ">q",
    "MIXED_DATA_TYPES": ">q",
}
_UNSIGNED = 0x800000
_SPARSE, _EMPTY = 0x2, 0x8
# NumPy's name and ND4J's option bits, in the order of the ordinals from 1.0.0-beta4 on.
_TYPES = {
    "DOUBLE": ("float64", 0x4000),
    "FLOAT": ("float32", 0x2000),
    "HALF": ("float16", 0x1000),
    "LONG": ("int64", 0x40000),
    "INT": ("int32", 0x20000),
    "SHORT": ("int16", 0x10000),
    "UBYTE": ("uint8", 0x8000 | _UNSIGNED),
    "BYTE": ("int8", 0x8000),
    "BOOL": ("bool", 0x80000),
    "UTF8": ("", 0x100000),
    "COMPRESSED": ("", 0x4),
    "BFLOAT16": ("bfloat16", 0x800),
    "UINT16": ("uint16", 0x10000 | _UNSIGNED),
    "UINT32": ("uint32", 0x20000 | _UNSIGNED),
    "UINT64": ("uint64", 0x40000 | _UNSIGNED),
}
_DTYPES = {kind: name for kind, (name, _) in _TYPES.items() if name}
_OLD_ORDINALS = ("DOUBLE", "FLOAT", "INT", "HALF", "COMPRESSED", "LONG")
_OLDEST_KIND = re.compile(rb"\x00(\x05float|\x06double)\x00\x04real")


def has_mode(head: bytes) -> bool:
    """Whether it starts with an allocation mode, as all but the oldest streams do."""
    return head.startswith(tuple(map(utf, _MODES)))


def is_stream(head: bytes) -> bool:
    return has_mode(head) or _is_oldest_stream(head)


def _is_oldest_stream(head: bytes) -> bool:
    """Before 0.4-rc3.9 a stream starts with its rank, extents and strides."""
    rank = int.from_bytes(head[:4])
    return rank <= MAX_RANK and bool(_OLDEST_KIND.match(head, 4 + 8 * rank))


def is_serde(head: bytes) -> bool:
    """Whether this is BinarySerde. It has no signature, but it stores the rank twice."""
    rank, ordinal, again = struct.unpack("<3I", head[:12].ljust(12, b"\xff"))
    return bool(rank == again <= MAX_RANK and ordinal < len(_TYPES))


def _read_buffer_fields(source: Source) -> tuple[int, str]:
    """Return a buffer's element count and dtype."""
    start = source.offset
    mode = read_utf(source, "an allocation mode")
    if mode not in _MODES:
        raise source.error(f"needs an ND4J allocation mode, got {mode!r:.40}", start)
    return source.number(_MODES[mode], "an element count"), read_utf(source, "a dtype")


def read_stream(source: Source) -> list[Entry]:
    return [Entry(None, read_array(source))]


def read_array(source: Source) -> Data:
    if _is_oldest_stream(source.peek(8 * MAX_RANK + 20)):
        rank = source.number(">i", "a rank")
        dimensions = (*source.extents(rank, ">i"), *source.extents(rank, ">i"))
        read_utf(source, "a dtype")
        read_utf(source, "a kind of number")
        information = (rank, *dimensions, 0, 0, ord("c"))
    else:
        count, kind = _read_buffer_fields(source)
        if kind not in ("INT", "LONG") or count not in range(4, 2 * MAX_RANK + 5, 2):
            raise source.error(f"needs shape information, got {count:,} of {kind!r:.40}")
        information = source.numbers(f">{count}{'i' if kind == 'INT' else 'q'}", "a shape")
    count, kind = _read_buffer_fields(source)
    return _read_values(source, information, kind, ">", count)


def read_serde(source: Source) -> list[Entry]:
    rank, ordinal = source.numbers("<2I", "a rank and a dtype")
    if rank > MAX_RANK:
        raise source.error(f"needs a rank from 0 to {MAX_RANK}, got {rank:,}", 0)
    # The file does not say whether entries are 32 or 64 bits. Test by the last, which is the order
    # letter.
    count = 2 * rank + 4
    narrow = source.peek(4 * count)
    is_narrow = narrow[-4:] in (b"c\0\0\0", b"f\0\0\0") and (not rank or any(narrow[4:8]))
    information = source.numbers(f"<{count}{'i' if is_narrow else 'q'}", "a shape")
    kinds = tuple(_TYPES) if information[-3] else _OLD_ORDINALS
    if ordinal >= len(kinds):
        raise source.error(f"needs a dtype ordinal under {len(kinds)}, got {ordinal:,}", 4)
    return [Entry(None, _read_values(source, information, kinds[ordinal], "<"))]


def _read_values(
    source: Source, information: Sequence[int], kind: str, byte_order: str, count: int | None = None
) -> Data:
    if kind not in _DTYPES:
        known = {"UTF8": "an array of strings", "COMPRESSED": "a compressed array"}
        raise source.error(f"needs numbers or booleans, got {known.get(kind, repr(kind[:40]))}")
    rank, *dimensions, options, _, order = information
    if len(dimensions) != 2 * rank or order not in (ord("c"), ord("f")):
        raise source.error(f"the shape information {list(information)} is damaged")
    if options & _SPARSE:
        raise source.error("needs a dense ND4J array, got a sparse one")
    dtype, is_swapped = stored_dtype(_DTYPES[kind], byte_order)
    is_shapeless = options & _EMPTY and not rank
    shape = (0,) if is_shapeless else source.checked(dimensions[:rank], dtype.itemsize)
    size = math.prod(shape)
    if count not in (None, size):
        raise source.error(f"needs {size:,} elements for shape {shape}, got {count:,}")
    layout = strided(dtype, shape, tuple(dimensions[rank:])) if size else dense(dtype, shape)
    if not layout.is_dense:
        raise source.error(f"the strides {tuple(dimensions[rank:])} do not fit the shape {shape}")
    # A lone element may stand for a missing mask, so it is read even for a listing.
    access: Access | None = "read" if size == 1 and source.access == "skip" else None
    return source.array(dtype, is_swapped, shape, layout.order, access)


def check_stream(data: Data) -> str:
    """Raise unless a stream can hold the array. Return ND4J's name for its dtype."""
    kind = code_for(data.dtype, _DTYPES, "nd4j")
    check_shape(data, "nd4j")
    return kind


def write_stream(sink: Sink, entries: Sequence[Entry]) -> None:
    data = dense_contents(entries[0], "nd4j")
    kind = check_stream(data)
    is_fortran = data.flags.fnc
    extents = data.shape
    strides = [
        math.prod(extents[:axis] if is_fortran else extents[axis + 1 :])
        for axis in range(data.ndim)
    ]
    information = (
        data.ndim,
        *extents,
        *strides,
        _TYPES[kind][1],
        1,
        ord("f" if is_fortran else "c"),
    )
    mode = utf("MIXED_DATA_TYPES")
    sink.write(mode + struct.pack(">q", len(information)) + utf("LONG"))
    sink.numbers(f">{len(information)}q", *information)
    sink.write(mode + struct.pack(">q", data.size) + utf(kind))
    sink.array(data.T if is_fortran else data, ">")


def check_shape(data: Data, format: str) -> None:
    if not data.size or data.ndim > MAX_RANK:
        raise ValueError(
            f"save: {format} needs at least one element and at most {MAX_RANK} axes, "
            f"got shape {data.shape}"
        )
