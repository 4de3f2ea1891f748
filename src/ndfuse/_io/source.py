"""Reading a file's fields and arrays. Nothing is allocated until the file is known to hold it."""

from __future__ import annotations

import math
import mmap
import os
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from ndfuse._basics.axes import MAX_RANK, as_shape
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Shape, dense
from ndfuse._basics.threads import on_threads
from ndfuse._io.errors import FormatError
from ndfuse._memory import pool

# How to load an array's bytes. "skip" gives zeros that take no memory, for listing a file.
Access: TypeAlias = Literal["read", "map", "skip"]
Progress: TypeAlias = Callable[[int], object]

# Small enough that a chunk is still in the L2 cache when it is byte-swapped.
CHUNK_BYTES = 512 << 10
# How much of a local file one thread reads at a time. It outweighs the cost of starting the thread,
# and is a whole number of huge pages.
BLOCK_BYTES = 8 << 20


class Source:
    """A cursor over `size` bytes of a seekable file.

    Args:
        path: Set if `file` is that local file, opened directly.
        progress: Called with the size of each piece of an array as it is read.
    """

    def __init__(
        self,
        name: str,
        file: IO[bytes],
        size: int,
        *,
        path: str | None = None,
        access: Access = "read",
        progress: Progress | None = None,
    ) -> None:
        self.name = name
        self.file = file
        self.size = size
        self.path = path
        self.access = access
        self.progress = progress
        self.offset = 0

    @property
    def remaining(self) -> int:
        return self.size - self.offset

    def error(self, cause: str, offset: int | None = None) -> FormatError:
        return FormatError(self.name, self.offset if offset is None else offset, cause)

    def need(self, count: int, what: str) -> None:
        if count < 0:
            raise self.error(f"needs a size of 0 or more for {what}, got {count:,}")
        if count > self.remaining:
            raise self.error(
                f"needs {count:,} bytes for {what}, but only {self.remaining:,} remain; "
                "the file is truncated or damaged"
            )

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes, or as many as remain, without advancing."""
        self.file.seek(self.offset)
        return self.file.read(min(count, self.remaining))

    def take(self, count: int, what: str) -> bytes:
        self.need(count, what)
        found = self.peek(count)
        if len(found) != count:
            raise self.error(f"the file ends inside {what}")
        self.offset += count
        return found

    def numbers(self, pattern: str, what: str) -> tuple[Any, ...]:
        """Read the fields that the `struct` format string `pattern` describes."""
        return struct.unpack(pattern, self.take(struct.calcsize(pattern), what))

    def number(self, pattern: str, what: str) -> int:
        return int(self.numbers(pattern, what)[0])

    def extents(self, rank: int, pattern: str) -> Shape:
        """Return `rank` integers. `pattern` is a byte order and a `struct` letter."""
        if not 0 <= rank <= MAX_RANK:
            raise self.error(f"needs a rank from 0 to {MAX_RANK}, got {rank:,}")
        return self.numbers(f"{pattern[0]}{rank}{pattern[1]}", "a shape")

    def checked(self, shape: Sequence[int], itemsize: int = 1) -> Shape:
        try:
            return as_shape(shape, "array", itemsize)
        except ValueError as error:
            raise self.error(str(error).removeprefix("array: ")) from None

    def finish(self) -> None:
        if self.remaining:
            raise self.error(f"{self.remaining:,} unexpected bytes follow the last array")

    def array(
        self,
        dtype: DType,
        is_swapped: bool,
        shape: Sequence[int],
        order: Sequence[int] | None = None,
        access: Access | None = None,
    ) -> Data:
        """Return the next array, stored with its axes in `order`.

        Mapped or skipped, it is read-only.
        """
        shape = self.checked(shape, dtype.itemsize)
        nbytes = math.prod(shape) * dtype.itemsize
        self.need(nbytes, f"{dtype} values of shape {shape}")
        access = access or self.access
        pattern = dense(dtype, shape, order)
        data: Data
        if not nbytes:
            data = np.empty(shape, dtype)
        elif access == "skip":
            data = np.broadcast_to(np.zeros((), dtype), shape)
        elif access == "map" and dtype.kind != "b":
            if is_swapped:
                raise self.unmappable("its values are in another byte order")
            data = np.ndarray(shape, dtype, self.pages, self.offset, pattern.byte_strides)
        else:
            data, _ = pool.allocate(pattern)
            self._fill(data.ravel("K"), is_swapped)
        self.offset += nbytes
        return data

    def unmappable(self, reason: str) -> ValueError:
        return ValueError(f"load: cannot map {self.name}, since {reason}; leave out mmap=True")

    @cached_property
    def pages(self) -> Data:
        """The file's bytes, mapped read-only. The map lives as long as any array over it."""
        pages = mmap.mmap(self.file.fileno(), self.size, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, np.uint8)

    def _fill(self, flat: Data, is_swapped: bool) -> None:
        raw = flat.view(np.uint8)
        # NumPy byte-swaps fast only in a cast. The two parts of a complex number are swapped
        # separately.
        unit = np.dtype(f"u{flat.real.itemsize}")
        is_positional = self.path is not None and hasattr(os, "preadv")

        def fill(start: int) -> None:
            scratch = np.empty(min(CHUNK_BYTES, raw.size) if is_swapped else 0, np.uint8)
            for at in range(start, min(start + BLOCK_BYTES, raw.size), CHUNK_BYTES):
                chunk = raw[at : at + CHUNK_BYTES]
                landing = scratch[: chunk.size] if is_swapped else chunk
                self._read_into(landing.data, self.offset + at, is_positional)
                if is_swapped:
                    np.copyto(chunk.view(unit), landing.view(unit.newbyteorder()))
                elif flat.dtype.kind == "b":
                    # Kernels assume that a boolean byte is 0 or 1. That is also why booleans are
                    # never mapped.
                    np.minimum(chunk, 1, out=chunk)
                if self.progress:
                    self.progress(chunk.size)

        on_threads(fill, range(0, raw.size, BLOCK_BYTES), None if is_positional else 1)

    def _read_into(self, room: memoryview, offset: int, is_positional: bool) -> None:
        while room:
            if is_positional:
                count = os.preadv(self.file.fileno(), [room], offset)
            else:
                self.file.seek(offset)
                count = self.file.readinto(room)  # type: ignore[attr-defined]
            if not count:
                raise self.error("the file ends inside an array's values", offset)
            room, offset = room[count:], offset + count
