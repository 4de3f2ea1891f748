"""Writing a file's fields and arrays, with no more than a chunk of extra memory."""

from __future__ import annotations

import errno
import io
import socket
import struct
from typing import IO, Any, Literal

import numpy as np

from ndfuse._basics.dtypes import Data
from ndfuse._io.source import CHUNK_BYTES, Progress


class Sink:
    """Where a format writes. `path` is set if `file` is that local file, new and empty."""

    def __init__(
        self, file: IO[bytes], path: str | None = None, progress: Progress | None = None
    ) -> None:
        self.file = file
        self.path = path
        self.progress = progress

    def write(self, data: bytes | memoryview) -> int:
        """Write all of `data`, which an unbuffered file may take in parts."""
        rest = memoryview(data).cast("B")
        while rest:
            count = self.file.write(rest)
            if count == 0:
                raise OSError(errno.ENOSPC, "the file object accepts no more bytes")
            if count is None and isinstance(self.file, io.FileIO | socket.SocketIO):
                raise BlockingIOError(errno.EAGAIN, "save: needs a file that blocks until written")
            # Custom file objects often return None instead of a count.
            rest = rest[len(rest) if count is None else count :]
        return len(data)

    def flush(self) -> None:
        """Do nothing; `zipfile` needs the method. The owner of the real file flushes it."""

    def numbers(self, pattern: str, *values: Any) -> None:
        self.write(struct.pack(pattern, *values))

    def advance(self, nbytes: int) -> None:
        """Report that `nbytes` more bytes of array data have been written."""
        if self.progress:
            self.progress(nbytes)

    def array(self, data: Data, byte_order: Literal["<", ">", "="]) -> None:
        """Write the elements in row-major order."""
        unit = np.dtype(f"u{data.real.itemsize}")
        chunks = np.nditer(
            data if data.dtype.kind == "c" else data.view(unit),
            ["external_loop", "buffered", "zerosize_ok"],
            order="C",
            buffersize=CHUNK_BYTES // data.itemsize,
        )
        for chunk in chunks:
            units = np.ascontiguousarray(chunk).view(unit)
            self.write(units.astype(unit.newbyteorder(byte_order), copy=False).view(np.uint8).data)
            self.advance(units.nbytes)
