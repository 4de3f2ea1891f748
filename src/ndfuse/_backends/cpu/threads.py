"""The thread pool: native threads that hold no Python state, and start on first use.

There is one job at a time. Workers are stopped before a fork, and start again when next needed.
"""

import ctypes
import mmap
import os
import threading
import time

from ndfuse._backends.cpu import runtime, system
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.signals import uninterrupted
from ndfuse._backends.cpu.target import host
from ndfuse._basics import tuning
from ndfuse._basics.config import MAX_THREADS
from ndfuse._basics.threads import lock, shared_cache
from ndfuse._memory import pool, private_pages

_POINTER = ctypes.c_void_p
# Half is for rows that are kept between passes, and half for transposed blocks.
SCRATCH_BYTES = 2 * tuning.ROW_BUFFERS * tuning.ROW_BUFFER_BYTES

# Seconds. A busy machine gives a thread its turn well within this.
_LONGEST_EXIT = 0.1


def address_of_function(function: object) -> int:
    return ctypes.cast(function, _POINTER).value or 0  # type: ignore[arg-type]


_new_lock = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, _POINTER, _POINTER)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


def pages_of(nbytes: int) -> tuple[mmap.mmap, int]:
    pages = private_pages(nbytes)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


def spare_caller() -> object:
    """Return a pointer to a slot that is outside the pool, with scratch memory of its own."""
    slot = runtime.Slot()
    slot.pages, slot.scratch = pages_of(SCRATCH_BYTES)
    return ctypes.byref(slot)


class ThreadPool:
    """`size` is the number of threads that was last asked for, and 0 while none is running."""

    def __init__(self) -> None:
        # The runtime is a few short loops: optimising them would only lengthen the first call.
        names = "run", "share", "work", "post"
        self._code = Code(runtime.assembly(host()), host(), *names, optimisation=0)
        addresses = self._code.addresses
        self.share = addresses["share"]
        self.run = ctypes.CFUNCTYPE(ctypes.c_int)(addresses["run"])
        # Arguments are always pointers already, and checking them would double the cost of a call.
        self.run.argtypes = None  # type: ignore[assignment]
        self._post = ctypes.PYFUNCTYPE(None, _POINTER, _POINTER, ctypes.c_int64)(addresses["post"])
        self._memory, self.address = pages_of(MAX_THREADS * ctypes.sizeof(runtime.Slot))
        self._slots = (runtime.Slot * MAX_THREADS).from_address(self.address)
        self._scratch: list[mmap.mmap] = []
        self._resizing = threading.Lock()
        self._workers = 0
        self.size = 0
        caller = self._slots[0]
        caller.acquire = address_of_function(_acquire)
        caller.release = address_of_function(ctypes.pythonapi.PyThread_release_lock)
        caller.give_way = system.function_named(system.YIELD)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(caller, "state", runtime.IDLE))
        # A daemon thread may still be inside a kernel when the interpreter frees its objects.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    @uninterrupted
    def resize(self, threads: int) -> None:
        """Use this many threads, or as many as the system will give."""
        # A signal handler can ask for this while the main thread is waiting for it.
        with self._resizing:
            self._start(threads)

    def _start(self, threads: int) -> None:
        for number in range(len(self._scratch), threads):
            slot = self._slots[number]
            pages, slot.scratch = pages_of(SCRATCH_BYTES)
            slot.pool, slot.number, slot.lock = self.address, number, _new_lock()
            _acquire(slot.lock, 1)
            self._scratch.append(pages)
        while self._workers + 1 < threads:
            slot = self._slots[self._workers + 1]
            slot.state = runtime.IDLE
            if _start_thread(self._code.addresses["work"], ctypes.addressof(slot)) == -1:
                break
            self._workers += 1
        self._slots[0].threads = min(threads, self._workers + 1)
        self.size = threads

    def give_up(self) -> None:
        """Make the program that is running stop after its current launch."""
        self._slots[0].gave_up = 1

    def stop(self) -> int:
        self.size, self._slots[0].threads = 0, 1
        # A region on another thread may have a job under way.
        time.sleep(0)
        while self._slots[0].state != runtime.IDLE:
            time.sleep(0)
        count = self._workers
        while self._workers:
            slot = self._slots[self._workers]
            if slot.state != runtime.STOPPED:
                self._post(self.address, ctypes.addressof(slot), runtime.STOP)
            while slot.state != runtime.STOPPED:
                time.sleep(0)
            self._workers -= 1
        return count


thread_pool = shared_cache(ThreadPool)


def stop_workers() -> int:
    """Return how many there were."""
    return thread_pool().stop() if thread_pool.results else 0


def _live_threads() -> int:
    """Return how many threads the system counts in this process, where it says."""
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return 0


def _before_fork() -> None:
    # Python warns if a thread runs just after a fork, so only the pool's next use restarts it.
    pool.trim()
    others = _live_threads() - pool.is_sweeping
    pool.stop_sweeping()
    lock.acquire()
    others -= stop_workers()
    # A thread that has said that it is done takes a moment longer to go.
    deadline = time.monotonic() + _LONGEST_EXIT
    while _live_threads() > max(others, 1) and time.monotonic() < deadline:
        time.sleep(1e-4)


def _after_fork_in_child() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    pool.forget_sweeper()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lock.release,
        after_in_child=_after_fork_in_child,
    )
