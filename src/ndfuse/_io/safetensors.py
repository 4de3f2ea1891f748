"""Safetensors. Its library checks the header and writes the file.

The values are read here, because the library cannot give NumPy a read-only map, and reads a file
object only in full, which doubles the memory.
"""

from __future__ import annotations

import ctypes
import errno
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ndfuse._basics.dtypes import uint8
from ndfuse._io.entry import Entry, code_for, dense_contents, distinct_names, stored_dtype
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# `NDArray` lacks these dtypes, so they load as NumPy arrays with dtypes from ml_dtypes.
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_RESERVED_NAME = "__metadata__"


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


@contextmanager
def _local_path(source: Source, header: bytes) -> Iterator[str]:
    """Yield a path for the library. A non-local file becomes a sparse file of just its header."""
    if source.path is not None:
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "header")
        with open(path, "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(source.size)
        yield path


def read(source: Source) -> list[Entry]:
    from safetensors import SafetensorError, safe_open

    header = source.take(source.number("<Q", "the header's length"), "the header")
    try:
        with _local_path(source, header) as path, safe_open(path, "numpy") as file:
            # A slice keeps the file mapped, and Windows could then not delete it.
            slices = ((name, file.get_slice(name)) for name in file.offset_keys())
            layouts = [(name, x.get_dtype(), x.get_shape()) for name, x in slices]
    except SafetensorError as error:
        raise source.error(f"the file is truncated or damaged: {error!s:.200}", 8) from None
    # The library has checked that the arrays follow each other with no gaps.
    return [_read_tensor(source, *layout) for layout in layouts]


def _read_tensor(source: Source, name: str, code: str, shape: Sequence[int]) -> Entry:
    if code in _DTYPES:
        return Entry(name, source.array(*stored_dtype(_DTYPES[code], "<"), shape))
    if code in _FLOAT8:
        import ml_dtypes

        return Entry(
            name, source.array(uint8, False, shape).view(getattr(ml_dtypes, _FLOAT8[code]))
        )
    # The first number in a code is its width, as in F4 and F6_E2M3.
    bits = re.match(r"[A-Z]+(\d+)", code)
    if not bits:
        raise source.error(f"{name!r} has the dtype {code}, which ndfuse lacks")
    source.offset += math.prod(shape) * int(bits[1]) // 8
    return Entry(name, None, f"of the dtype {code}, which ndfuse lacks")


def write(sink: Sink, entries: Sequence[Entry]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save, save_file

    arrays = {}
    for name, entry in zip(distinct_names(entries, "safetensors"), entries, strict=True):
        if name == _RESERVED_NAME:
            raise ValueError(f"save: safetensors cannot hold the name {name!r}")
        data = dense_contents(entry, "safetensors")
        code_for(data.dtype, _DTYPES | _FLOAT8, "safetensors")
        # The library writes the raw memory and ignores strides.
        arrays[name] = np.asarray(data, order="C")
    try:
        if sink.path is None:
            sink.write(save(arrays))
        else:
            # The library renames its own file over this one. Windows refuses while that is open.
            sink.file.close()
            save_file(arrays, sink.path)
    except SafetensorError as error:
        if "I/O" not in str(error):
            raise ValueError(f"save: {error}") from None
        found = re.search(r"os error (\d+)", str(error))
        if found and sys.platform == "win32":
            raise ctypes.WinError(int(found[1])) from None
        number = int(found[1]) if found else errno.EIO
        raise OSError(number, os.strerror(number)) from None
    sink.advance(sum(data.nbytes for data in arrays.values()))
