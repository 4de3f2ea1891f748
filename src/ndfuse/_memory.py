"""The buffer pool: large arrays reuse the memory of dead ones, and so cause no page faults.

A block returns to the pool when the last NumPy view of it dies. That can happen on any thread at
any moment, so the pool takes no lock: each change to it is one operation on a list or a set.
"""

import mmap
import weakref
from contextlib import suppress
from itertools import cycle

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data
from ndfuse._basics.form import Form, address_of

# Blocks start at different places in a page, so that the operands of one kernel do not all compete
# for the same cache sets.
_starts = cycle(range(0, 4096, 320))


class Block:
    """Private, zeroed pages from the operating system. `address` is a multiple of 64."""

    __slots__ = ("address", "pages", "size", "start")

    def __init__(self, size: int) -> None:
        self.size = size
        self.start = next(_starts)
        self.pages = mmap.mmap(-1, size + self.start, access=mmap.ACCESS_COPY)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                self.pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = address_of(np.frombuffer(self.pages, np.uint8)) + self.start


class _Lease(weakref.ref[Data]):
    __slots__ = ("block",)
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    block: Block


class Pool:
    def __init__(self) -> None:
        self._idle: list[Block] = []
        self._leases: set[_Lease] = set()
        self.idle_bytes = 0

    def allocate(self, form: Form) -> tuple[Data, int]:
        """Return uninitialised memory for a dense form, and its address."""
        if form.nbytes < tuning.POOL_FROM_BYTES:
            data: Data = np.ndarray(form.shape, form.dtype, None, 0, form.byte_strides)
            return data, address_of(data)
        block = self.take(form.nbytes)
        data = np.ndarray(form.shape, form.dtype, block.pages, block.start, form.byte_strides)
        lease = _Lease(data, self._expire)
        lease.block = block
        self._leases.add(lease)
        return data, block.address

    def take(self, nbytes: int) -> Block:
        """Return the most recently used block that is large enough and wastes under an eighth."""
        for block in reversed(self._idle):
            if 0 <= block.size - nbytes <= nbytes >> 3 and self._claim(block):
                return block
        try:
            return Block(nbytes)
        except (OSError, OverflowError):
            if not self._idle:
                raise MemoryError(f"cannot allocate {nbytes:,} bytes for an array") from None
        self.trim()
        return self.take(nbytes)

    def check(self, nbytes: int) -> None:
        """Raise MemoryError now if an array that is being deferred could never be allocated."""
        if nbytes > tuning.POOL_BYTES:
            self.take(nbytes)

    def give_back(self, block: Block) -> None:
        if block.size <= tuning.POOL_BYTES:
            self.idle_bytes += block.size
            self._idle.append(block)
            if self.idle_bytes > tuning.POOL_BYTES or len(self._idle) > tuning.POOL_BLOCKS:
                self.trim(tuning.POOL_BYTES)

    def trim(self, keep_bytes: int = 0) -> None:
        """Return the blocks that have been idle longest to the operating system."""
        for block in self._idle.copy():
            if self.idle_bytes <= keep_bytes and len(self._idle) <= tuning.POOL_BLOCKS:
                break
            self._claim(block)

    def _claim(self, block: Block) -> bool:
        try:
            self._idle.remove(block)
        except ValueError:
            return False
        self.idle_bytes -= block.size
        return True

    def _expire(self, lease: _Lease) -> None:
        self._leases.discard(lease)
        self.give_back(lease.block)


pool = Pool()
