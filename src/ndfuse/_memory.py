"""The buffer pool: large arrays reuse the memory of dead ones, and so cause no page faults.

An array can die on any thread at any moment, so the pool takes no lock: each change to it is one
operation on a list or a set. Freeing an array only appends to a list, which runs no Python code, so
a Ctrl-C cannot be lost in it. A background thread gives idle blocks back to the operating system.
"""

import _thread
import mmap
import sys
import time
import weakref
from contextlib import suppress
from itertools import cycle

import numpy as np

from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data
from ndfuse._basics.layout import Layout, address_of

# Blocks start at different places in a page, so that the operands of one kernel do not all compete
# for the same cache sets.
_starts = cycle(range(0, 4096, 320))


def private_pages(nbytes: int) -> mmap.mmap:
    """Return zeroed pages that no other process sees."""
    # Windows has no fork to keep them from, and would copy each page when it is first written.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    return mmap.mmap(-1, nbytes, access=access)


class Block:
    """Private, zeroed pages from the operating system. `address` is a multiple of 64."""

    __slots__ = ("address", "idle_since", "pages", "size", "start")

    idle_since: float

    def __init__(self, size: int) -> None:
        self.size = size
        self.start = next(_starts)
        self.pages = private_pages(size + self.start)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                self.pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = address_of(np.frombuffer(self.pages, np.uint8)) + self.start


def _with_room(nbytes: int) -> int:
    """Round a size up by under an eighth, so that a growing array need not always map new pages."""
    return nbytes + -nbytes % (1 << max(nbytes.bit_length() - 4, 0))


class _Lease(weakref.ref[Data]):
    __slots__ = ("block",)
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    block: Block


class Pool:
    def __init__(self) -> None:
        self._idle: list[Block] = []
        self._idle_bytes = 0
        self._leases: set[_Lease] = set()
        self._expired: list[_Lease] = []
        # While the background thread runs: the lock that stops it, and one that it holds.
        self._sweeper: tuple[_thread.LockType, _thread.LockType] | None = None

    @property
    def idle_bytes(self) -> int:
        self._collect()
        return self._idle_bytes

    def allocate(self, layout: Layout) -> tuple[Data, int]:
        """Return uninitialised memory for a dense layout, and its address."""
        if layout.nbytes < tuning.POOL_FROM_BYTES:
            data: Data = np.ndarray(layout.shape, layout.dtype, None, 0, layout.byte_strides)
            return data, address_of(data)
        return self._leased(layout, self.take(layout.nbytes))

    def untouched(self, layout: Layout) -> tuple[Data, int] | None:
        """Return zeros that take no memory until written, or None if filling a block is better."""
        if layout.nbytes < tuning.UNTOUCHED_FROM_BYTES:
            return None
        if block := self._reused(layout.nbytes):
            self.give_back(block)
            return None
        return self._leased(layout, self._fresh(layout.nbytes))

    def take(self, nbytes: int) -> Block:
        return self._reused(nbytes) or self._fresh(nbytes)

    def check(self, nbytes: int) -> None:
        """Raise MemoryError now if an array that is being deferred could never be allocated."""
        if nbytes > tuning.POOL_BYTES:
            self.take(nbytes)

    def give_back(self, block: Block) -> None:
        if block.size <= tuning.POOL_BYTES:
            block.idle_since = time.monotonic()
            self._idle_bytes += block.size
            self._idle.append(block)
            if self._idle_bytes > tuning.POOL_BYTES or len(self._idle) > tuning.POOL_BLOCKS:
                self._shrink(tuning.POOL_BYTES)
            if self._sweeper is None:
                self.start_sweeping()

    def trim(self, keep_bytes: int = 0) -> None:
        """Return the blocks that have been idle longest to the operating system."""
        self._collect()
        self._shrink(keep_bytes)

    def start_sweeping(self) -> None:
        """Start the background thread, if there is memory that it may have to give back."""
        stop, running = locks = _thread.allocate_lock(), _thread.allocate_lock()
        stop.acquire()
        if self._sweeper is None and (self._idle or self._leases):
            self._sweeper = locks
            try:
                _thread.start_new_thread(self._sweep, (stop, running))
            except RuntimeError:
                self._sweeper = None

    @property
    def is_sweeping(self) -> bool:
        return self._sweeper is not None

    def stop_sweeping(self) -> None:
        """End the background thread, as a fork needs."""
        locks, self._sweeper = self._sweeper, None
        if locks:
            locks[0].release()
            with locks[1]:
                pass

    def forget_sweeper(self) -> None:
        """In the child of a fork, let the next use of the pool start a thread of its own."""
        self._sweeper = None

    def _sweep(self, stop: _thread.LockType, running: _thread.LockType) -> None:
        with running:
            while not stop.acquire(timeout=tuning.POOL_IDLE_SECONDS / 4):
                self._release_stale()
                if not (self._idle or self._leases):
                    self._sweeper = None
                    return

    def _release_stale(self) -> None:
        self._collect()
        stale = time.monotonic() - tuning.POOL_IDLE_SECONDS
        for block in self._idle.copy():
            if block.idle_since < stale:
                self._claim(block)

    def _leased(self, layout: Layout, block: Block) -> tuple[Data, int]:
        data = np.ndarray(layout.shape, layout.dtype, block.pages, block.start, layout.byte_strides)
        # A block that is too large to keep is unmapped as soon as its array dies.
        if block.size <= tuning.POOL_BYTES:
            lease = _Lease(data, self._expired.append)
            lease.block = block
            self._leases.add(lease)
            if self._sweeper is None:
                self.start_sweeping()
        return data, block.address

    def _reused(self, nbytes: int) -> Block | None:
        """Return the most recently used block that is large enough and wastes under an eighth."""
        # In a loop that is usually the one whose array has just died.
        if self._expired and (freed := self._freed(-1)):
            if 0 <= freed.size - nbytes <= nbytes >> 3 and len(self._expired) < tuning.POOL_BLOCKS:
                return freed
            self._collect()
            self.give_back(freed)
        for block in reversed(self._idle):
            if 0 <= block.size - nbytes <= nbytes >> 3 and self._claim(block):
                return block
        return None

    def _fresh(self, nbytes: int) -> Block:
        try:
            return Block(_with_room(nbytes))
        except (OSError, OverflowError):
            if not self._idle:
                raise MemoryError(f"cannot allocate {nbytes:,} bytes for an array") from None
        self.trim()
        return self._fresh(nbytes)

    def _collect(self) -> None:
        """Take back the blocks whose arrays have died."""
        while self._expired and (block := self._freed(0)):
            self.give_back(block)

    def _freed(self, place: int) -> Block | None:
        """End a dead array's lease, unless another thread has just ended the last one."""
        try:
            lease = self._expired.pop(place)
        except IndexError:
            return None
        self._leases.discard(lease)
        return lease.block

    def _shrink(self, keep_bytes: int) -> None:
        for block in self._idle.copy():
            if self._idle_bytes <= keep_bytes and len(self._idle) <= tuning.POOL_BLOCKS:
                break
            self._claim(block)

    def _claim(self, block: Block) -> bool:
        try:
            self._idle.remove(block)
        except ValueError:
            return False
        self._idle_bytes -= block.size
        return True


pool = Pool()
