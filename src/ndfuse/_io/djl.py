"""DJL's array and list. Versions 1 to 3 are read; version 3 is written, as DJL writes it."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Shape
from ndfuse._io.entry import Entry, code_for, dense_contents, stored_dtype
from ndfuse._io.java import read_utf, utf
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source

SIGNATURE = b"\0\4NDAR"

_VERSION = 3
_SPARSE_FORMATS = ("DENSE", "ROW_SPARSE", "CSR", "COO")
_DTYPES = {
    "BOOLEAN": "bool",
    **{name.upper(): name for name in ("float16", "float32", "float64", "bfloat16", "complex64")},
    **{f"{u}INT{bits}": f"{u.lower()}int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)},
}
_STRINGS = utf("DENSE") + utf("STRING")
_MAX_BYTES = 2**31 - 1
_SHORTEST_RECORD = 30


def read_array(source: Source) -> list[Entry]:
    return [read_record(source)]


def read_list(source: Source) -> list[Entry]:
    count = source.number(">i", "the array count")
    source.need(count * _SHORTEST_RECORD, f"{count:,} arrays")
    return [read_record(source) for _ in range(count)]


def read_record(source: Source) -> Entry:
    start = source.offset
    if source.take(len(SIGNATURE), "an array's signature") != SIGNATURE:
        raise source.error("needs the signature of a DJL array, NDAR", start)
    version = source.number(">i", "a version")
    if not 1 <= version <= _VERSION:
        raise source.error(f"needs a DJL array of version 1 to 3, got {version}", start)
    has_name = source.number("B", "a name's flag") if version > 1 else 0
    if has_name > 1:
        raise source.error(f"needs a name's flag of 0 or 1, got {has_name}", source.offset - 1)
    name = read_utf(source, "a name") if has_name else None
    if source.peek(len(_STRINGS)) == _STRINGS:
        source.offset += len(_STRINGS)
        read_shape(source)
        for _ in range(source.number(">I", "the string count")):
            read_utf(source, "a string")
        return Entry(name, None, "an array of strings")
    return Entry(name, read_values(source, version))


def read_shape(source: Source) -> Shape:
    shape = source.extents(source.number(">i", "a rank"), ">q")
    letters = source.number(">i", "a layout")
    if letters != len(shape):
        raise source.error(f"needs a layout of {len(shape)} axes, got {letters}", source.offset - 4)
    source.take(2 * letters, "a layout")
    return shape


def read_values(source: Source, version: int) -> Data:
    """Read a record from its sparse-format field on. The values are dense whatever that says."""
    start = source.offset
    sparse_format = read_utf(source, "a sparse format")
    if sparse_format not in _SPARSE_FORMATS:
        raise source.error(f"needs a sparse format such as DENSE, got {sparse_format!r:.40}", start)
    start = source.offset
    kind = read_utf(source, "a dtype")
    if kind not in _DTYPES:
        what = "an array of strings" if kind == "STRING" else f"the dtype {kind!r:.40}"
        raise source.error(f"needs numbers or booleans, got {what}", start)
    shape = read_shape(source)
    byte_order = source.take(1, "a byte order") if version >= 3 else b"<"
    if byte_order not in b"<>":
        raise source.error(f"needs the byte order < or >, got {byte_order!r}", source.offset - 1)
    dtype, is_swapped = stored_dtype(_DTYPES[kind], byte_order.decode())
    length = source.number(">i", "a length")
    if length != math.prod(shape) * dtype.itemsize:
        cause = f"a length of {length:,} bytes does not match {dtype} values of shape {shape}"
        raise source.error(cause, source.offset - 4)
    return source.array(dtype, is_swapped, shape)


def _record(entry: Entry) -> tuple[bytes, Data]:
    data = dense_contents(entry, "djl")
    if data.nbytes > _MAX_BYTES:
        raise ValueError(f"save: djl needs arrays under 2 GiB, got {data.nbytes:,} bytes")
    fields = (
        SIGNATURE,
        struct.pack(">i", _VERSION),
        b"\0" if entry.name is None else b"\1" + utf(entry.name),
        utf("DENSE"),
        utf(code_for(data.dtype, _DTYPES, "djl")),
        struct.pack(f">i{data.ndim}qi", data.ndim, *data.shape, data.ndim),
        b"\0?" * data.ndim,
        struct.pack(">ci", b"<", data.nbytes),
    )
    return b"".join(fields), data


def write_arrays(sink: Sink, entries: Sequence[Entry], prefix: bytes = b"") -> None:
    records = [_record(entry) for entry in entries]
    sink.write(prefix)
    for fields, data in records:
        sink.write(fields)
        sink.array(data, "<")


def write_list(sink: Sink, entries: Sequence[Entry]) -> None:
    write_arrays(sink, entries, struct.pack(">i", len(entries)))
