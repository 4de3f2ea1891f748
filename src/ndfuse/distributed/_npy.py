"""Reading an N-dimensional slice (a box) of an npy file, with at most one block of extra memory."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import Shape, dense
from ndfuse._core.handle import adopt
from ndfuse._io import npy, storage
from ndfuse._io.source import BLOCK_BYTES, Source
from ndfuse._io.storage import Options
from ndfuse._memory import pool

# A local read call costs as much as copying this many bytes, so smaller gaps are read and
# discarded. A remote read is a request, so there the limit is a whole block.
_LOCAL_GAP_BYTES = 128 << 10


def for_workers(location: str | os.PathLike[str]) -> str:
    """Return a location that means the same in any working directory."""
    name = os.fsdecode(location)
    return name if "://" in name else os.path.abspath(os.path.expanduser(name))


@dataclass(frozen=True)
class NpyFile:
    """Where an npy file's values are. `stored` is their dtype in the file's byte order."""

    location: str = field(repr=False)
    options: Options = field(repr=False)
    shape: Shape
    dtype: DType
    stored: DType
    is_fortran: bool
    start: int
    file_size: int

    @classmethod
    def open(cls, location: str | os.PathLike[str], options: Options) -> NpyFile:
        if not isinstance(location, str | os.PathLike):
            raise TypeError(f"read_npy: needs a path or a URL, got {type(location).__name__}")
        location = for_workers(location)
        if location.startswith(("http://", "https://")):
            name = storage.name_of(location)
            raise ValueError(f"read_npy: needs a file that can be read in parts, got {name}")
        with storage.reading(location, options, "skip") as source:
            shape, is_fortran, stored = npy.read_header(source)
            start = source.offset
            dtype = npy.read_values(source, shape, is_fortran, stored).dtype
            source.finish()
        return cls(location, options, shape, dtype, stored, is_fortran, start, source.size)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _step(self) -> int:
        """The slice step that maps the array's axes to the file's, slowest first, and back."""
        return -1 if self.is_fortran else 1

    def stretch(self, nbytes: int) -> Shape:
        """Return the shape of the largest box, up to `nbytes`, that is contiguous in the file."""
        room, extents = nbytes // self.dtype.itemsize, []
        for extent in self.shape[:: -self._step]:
            extents.append(max(1, min(extent, room)))
            room //= max(1, extent)
        return tuple(extents[:: -self._step])

    def read(self, box: tuple[slice, ...]) -> NDArray:
        ranges = [range(extent)[part] for extent, part in zip(self.shape, box, strict=True)]
        with storage.reading(self.location, self.options, "read") as source:
            if source.size != self.file_size:
                raise source.error("the file has changed since read_npy opened it", 0)
            data = self._box(source, self.start, self.shape[:: self._step], ranges[:: self._step])
        return adopt(data.T if self.is_fortran else data)

    def _run(self, source: Source, offset: int, shape: Shape) -> Data:
        source.offset = offset
        return npy.read_values(source, shape, False, self.stored)

    def _box(self, source: Source, offset: int, shape: Shape, ranges: list[range]) -> Data:
        """Return part of the C-ordered array of this shape that starts at `offset`."""
        wanted = tuple(map(len, ranges))
        if not shape or 0 in wanted:
            return self._run(source, offset, wanted)
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        offset += ranges[0].start * row_bytes
        if wanted[1:] == shape[1:]:
            return self._run(source, offset, wanted)
        if wanted[0] == 1:
            return self._box(source, offset, shape[1:], ranges[1:])[np.newaxis]
        data, _ = pool.allocate(dense(self.dtype, wanted))
        if row_bytes > (BLOCK_BYTES if source.path is None else _LOCAL_GAP_BYTES):
            for row in range(wanted[0]):
                data[row] = self._box(source, offset + row * row_bytes, shape[1:], ranges[1:])
            return data
        columns = (slice(None), *(slice(part.start, part.stop) for part in ranges[1:]))
        count = BLOCK_BYTES // row_bytes
        for row in range(0, wanted[0], count):
            rows = data[row : row + count]
            rows[...] = self._run(source, offset + row * row_bytes, (len(rows), *shape[1:]))[
                columns
            ]
        return data
