"""What a running region asks Python for: memory, a kernel's code, and long matrix products."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ndfuse._backends.cpu import gemm, program, support
from ndfuse._backends.cpu.support import ADDRESSES, CAPACITIES, GIVEN, OWNED, SHARED
from ndfuse._backends.cpu.threads import SCRATCH_BYTES, pages_of
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import Data, DType, float64, int64, is_standard
from ndfuse._basics.heap import keep_freed_memory
from ndfuse._basics.layout import address_of
from ndfuse._basics.records import NamedTuple
from ndfuse._ir import kernel as ir
from ndfuse._memory import Block, pool

FIRST_ADDRESS = 64


class Loaded(NamedTuple):
    """A kernel's code, what keeps that loaded, and the work after which to ask for better code."""

    address: int
    owner: object
    patience: int = 1 << 62


class FusedKernel(NamedTuple):
    kernel: ir.Kernel
    trips: tuple[int, ...]
    grain: int
    most_tiles: int

    def load(self, hot: Sequence[int] | None = None) -> Loaded:
        """Once it is `hot`, the arguments of a launch tell which of its loops are long."""
        if hot is None:
            launch = program.running(self.kernel, self.trips, 1, ())
            return Loaded(launch.address, launch.owner, program.hot_work(self.kernel))
        extents = (x.extent for x in self.kernel.loops)
        lengths = (x if isinstance(x, int) else hot[x.number] for x in extents)
        long = tuple(n for n, length in enumerate(lengths) if length >= tuning.HOT_LENGTH)
        launch = program.running(
            self.kernel, self.trips, 1, (), long, program.hot_work(self.kernel)
        )
        return Loaded(launch.address, launch.owner)


class ProductKernel(NamedTuple):
    dtype: DType
    width: int
    is_transposed: bool
    batch_loops: int
    grain: int = 0
    most_tiles: int = 0

    def load(self, hot: Sequence[int] | None = None) -> Loaded:
        code = gemm.code_for(self.dtype, self.width, self.is_transposed, self.batch_loops)
        return Loaded(code.addresses["kernel"], code)


Kernel: TypeAlias = FusedKernel | ProductKernel


class Workspace:
    """The words that one running region shares with Python, and the memory in its slots.

    Small buffers stay for the next region that uses this workspace. `held` keeps a library's result
    alive while native code copies it, and `drawings` holds the random generators.
    """

    def __init__(self) -> None:
        self.support = support.support()
        self.pages: mmap.mmap
        self.pages, self.address = pages_of(8 * support.WORDS)
        self.words: Any = memoryview(self.pages).cast("q")
        self.floats: Any = memoryview(self.pages).cast("d")
        self.buffers: list[Data | Block | None] = [None] * support.SLOTS
        self.has_large = False
        self.held: Any = None
        self.drawings: Sequence[Any] = ()
        self.answer: Callable[[int], None] | None = None
        self._serve = self.serve
        self._scratch, scratch = pages_of(SCRATCH_BYTES)
        own = {support.SERVE: id(self._serve), support.OWN_SCRATCH: scratch}
        own[support.BUFFERS] = id(self.buffers)
        for number, value in (self.support.words | own).items():
            self.words[number] = value

    def serve(self) -> None:
        assert self.answer is not None
        self.answer(self.words[support.REQUEST])

    def fill(self, slot: int, buffer: Data | Block | None, owned: int = -1) -> None:
        old, self.buffers[slot] = self.buffers[slot], buffer
        self.words[OWNED + slot] = owned
        if isinstance(buffer, Block):
            self.words[ADDRESSES + slot], self.words[CAPACITIES + slot] = (
                buffer.address,
                buffer.size,
            )
        elif buffer is not None:
            self.words[ADDRESSES + slot] = address_of(buffer)
            self.words[CAPACITIES + slot] = buffer.nbytes
        else:
            self.words[CAPACITIES + slot] = -1
        if isinstance(old, Block):
            pool.give_back(old)

    def free_large(self, in_use: int | None = None) -> None:
        """Free the program's arrays too. With no slots named as in use, the region has ended."""
        if in_use is None:
            self.held, in_use = None, 0
        for slot in range(self.words[support.SLOTS_USED]):
            is_large = self.words[CAPACITIES + slot] >= tuning.REGION_COPIED_BYTES
            if (is_large or self.words[OWNED + slot] == SHARED) and not in_use >> slot & 1:
                self.fill(slot, None)

    def free_slot(self, in_use: int) -> int | None:
        """Return a slot that is not in use, and if possible one that holds nothing."""
        free = [slot for slot in range(support.SLOTS) if not in_use >> slot & 1]
        slot = next((x for x in free if self.buffers[x] is None), free[0] if free else None)
        if slot is not None:
            self.words[support.SLOTS_USED] = max(self.words[support.SLOTS_USED], slot + 1)
        return slot

    def adopt(self, array: Data, in_use: int) -> None:
        """Keep a large, new array, so that the next allocation of its size is given its memory."""
        owner, self.has_large = array if array.base is None else array.base, True
        if not (type(owner) is np.ndarray and owner.flags.owndata and owner.nbytes == array.nbytes):
            return
        if owner.dtype == array.dtype and owner.flags.c_contiguous and array.flags.c_contiguous:
            owner.resize(array.shape, refcheck=False)  # The size is the same, so nothing moves.
        self.free_large(in_use)
        if (slot := self.free_slot(in_use)) is not None:
            self.fill(slot, owner, owner.nbytes)
            self.held = None

    def scalar(self, number: int, dtype: DType) -> Any:
        return np.frombuffer(self.pages, dtype, 1, 8 * number)[0]

    def run_alone(self, kernel: FusedKernel, words: Sequence[int]) -> None:
        """Run a kernel as one task, from Python. The first word is its first loop's extent."""
        code = kernel.load()
        given = (ctypes.c_int64 * (len(words) + 2))(words[0], words[0], 1, *words[1:])
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        signature(code.address)(given, 0, self.words[support.OWN_SCRATCH])


# A function that is given the workspace. If it returns True, the region is of no use.
Service: TypeAlias = Any


def empty(dtype: DType, shape: Sequence[int], order: Sequence[int]) -> Data:
    """Return an array that owns its data, with its axes in any order."""
    if len(order) < 2 or list(order) == sorted(order):
        return np.empty(shape, dtype)
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return np.ndarray(shape, dtype, strides=strides) if all(shape) else np.empty(shape, dtype)


class Allocation(NamedTuple):
    """Fills a slot for one array. Large buffers that are not in use are freed first."""

    dtype: DType
    order: tuple[int, ...]

    def __call__(self, workspace: Workspace) -> None:
        words = workspace.words
        in_use, is_kept, nbytes = words[support.CHOSEN], words[GIVEN], words[GIVEN + 1]
        if workspace.has_large:
            workspace.free_large(in_use)
        if (slot := workspace.free_slot(in_use)) is None:
            words[support.STATUS] = 1
            return
        try:
            if nbytes < tuning.REGION_COPIED_BYTES // 2:
                workspace.fill(slot, np.empty(tuning.REGION_COPIED_BYTES // 2, np.uint8))
            elif is_kept and nbytes >= tuning.REGION_COPIED_BYTES:
                keep_freed_memory()
                shape = words[GIVEN + 3 : GIVEN + 3 + len(self.order)].tolist()
                workspace.fill(slot, empty(self.dtype, shape, self.order), nbytes)
            else:
                workspace.fill(
                    slot, pool.take(max(nbytes + (nbytes >> 4), tuning.REGION_COPIED_BYTES))
                )
        except MemoryError:
            words[support.STATUS] = 1
        workspace.has_large |= nbytes >= tuning.REGION_COPIED_BYTES // 2
        words[support.CHOSEN] = slot


class Zeros(NamedTuple):
    """Has NumPy make zeros for the next allocation. It is given the slots in use and the shape."""

    dtype: DType
    rank: int

    def __call__(self, workspace: Workspace) -> None:
        in_use, *shape = workspace.words[GIVEN : GIVEN + 1 + self.rank].tolist()
        try:
            zeros = np.zeros(shape, self.dtype)
        except MemoryError:
            workspace.words[support.STATUS] = 1
        else:
            workspace.adopt(zeros, in_use)
            workspace.words[GIVEN] = address_of(zeros)


@cache
def all_memory(is_writable: bool) -> memoryview:
    """Return a buffer that starts at `FIRST_ADDRESS`, over which arrays are quick to make."""
    whole = memoryview((ctypes.c_char * (1 << 60)).from_address(FIRST_ADDRESS))
    return whole if is_writable else whole.toreadonly()


def number_text(name: Callable[[Any], str], number: int, dtype: DType) -> str:
    """Return the Python that reads one of the words of a workspace `r`."""
    if is_standard(dtype) and dtype in (float64, int64):
        return f"r.{'floats' if dtype == float64 else 'words'}[{number}]"
    return f"r.scalar({number}, {name(dtype)})"
