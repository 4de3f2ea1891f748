"""NumPy's `.npy`. NumPy parses and writes the header; object arrays, being pickles, are refused."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from tokenize import TokenError

import numpy as np
from numpy.lib import format as numpy_format

from ndfuse._basics.dtypes import STANDARD, Data, DType, uint8
from ndfuse._basics.layout import Shape
from ndfuse._io.entry import Entry, code_for, dense_contents, is_foreign
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source

SIGNATURE = numpy_format.MAGIC_PREFIX

_DTYPES = {dtype: dtype.name for dtype in STANDARD}
_PICKLES = "pickled objects, which are never loaded"


def read_header(source: Source) -> tuple[Shape, bool, DType]:
    """Return the shape, whether the order is Fortran's, and the dtype as stored."""
    signature, version, _ = source.numbers("6sBB", "the signature")
    if signature != SIGNATURE or not 1 <= version <= 3:
        raise source.error("needs the signature of an npy file of version 1 to 3", 0)
    start = source.offset
    length = source.number("<H" if version == 1 else "<I", "the header's length")
    text = source.take(length, "the header")
    if version == 3:
        # Version 3 differs from 2 only in that structured dtypes' field names are UTF-8.
        text = text.decode(errors="replace").encode("ascii", "backslashreplace")
    header = io.BytesIO(len(text).to_bytes(4, "little") + text)
    try:
        return numpy_format.read_array_header_2_0(header)
    except (ValueError, TypeError, SyntaxError, IndexError, TokenError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise source.error(f"the header is damaged: {cause:.200}", start) from None


def read_values(source: Source, shape: Shape, is_fortran: bool, dtype: DType) -> Data:
    native = dtype if dtype.isnative else dtype.newbyteorder()
    if native not in STANDARD:
        known = {"O": _PICKLES, "S": "strings", "U": "strings"}
        raise source.error(f"needs numbers or booleans, got {known.get(dtype.kind, dtype)}")
    order = range(len(shape))[:: -1 if is_fortran else 1]
    return source.array(np.dtype(native.name), not dtype.isnative, shape, order)


def read(source: Source) -> list[Entry]:
    return [Entry(None, read_values(source, *read_header(source)))]


def read_member(source: Source, name: str) -> Entry:
    """Read an archive's npy file. Strings, dates and records stay NumPy arrays."""
    shape, is_fortran, dtype = read_header(source)
    if dtype.hasobject:
        source.offset = source.size
        return Entry(name, None, _PICKLES)
    if not is_foreign(np.empty(0, dtype)) or dtype.subdtype:
        return Entry(name, read_values(source, shape, is_fortran, dtype))
    shape = source.checked(shape, max(dtype.itemsize, 1))
    raw = source.array(uint8, False, [math.prod(shape) * dtype.itemsize])
    if source.access == "skip" and raw.size:
        return Entry(name, np.broadcast_to(np.zeros((), dtype), shape))
    return Entry(name, np.ndarray(shape, dtype, raw, order="F" if is_fortran else "C"))


def contents(entry: Entry, format: str) -> Data:
    """Return an entry's data if the format can hold its dtype.

    NumPy would write bfloat16 and float8 as untyped bytes, and objects as pickles.
    """
    data = dense_contents(entry, format)
    if format != "npz" or data.dtype.hasobject or data.dtype.type.__module__ != "numpy":
        code_for(data.dtype, _DTYPES, format)
    return data


def write(sink: Sink, entries: Sequence[Entry]) -> None:
    write_values(sink, contents(entries[0], "npy"))


def write_values(sink: Sink, data: Data) -> None:
    if is_foreign(data):
        numpy_format.write_array(sink, data, allow_pickle=False)
        sink.advance(data.nbytes)
        return
    header = numpy_format.header_data_from_array_1_0(data)
    numpy_format.write_array_header_1_0(sink, header)
    sink.array(data.T if header["fortran_order"] else data, "=")
