"""Programs: a plan's launches, compiled and laid out for the runtime to execute in one call."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from ndfuse._backends.cpu.emit import assembly
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.target import Target, host
from ndfuse._backends.cpu.threads import thread_pool
from ndfuse._backends.cpu.vectorise import Vectoriser
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._ir.kernel import Kernel

Trips: TypeAlias = tuple[int, ...]
Word: TypeAlias = tuple[int, int, int]
Words: TypeAlias = Sequence[Word]


class CompileError(RuntimeError):
    """Machine code could not be made or loaded, as where executable memory is forbidden."""


class Launch(NamedTuple):
    """A function `(arguments, task, scratch)`, what keeps it loaded, and how to call it.

    A word is two places in the frame and a fixed number, to be added up. So may the `tasks` be.
    """

    address: int
    owner: object
    tasks: int | Word
    words: Words


@contextmanager
def compiling() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise CompileError(str(error)) from error


def target() -> Target:
    """Return the processor that kernels are made for."""
    return host()


def estimate(kernel: Kernel, trips: Trips) -> float:
    return Vectoriser(kernel, trips, target()).cost


def source(kernel: Kernel, trips: Trips) -> str:
    return assembly(kernel, trips, target())


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def loaded(text: str, processor: Target) -> Code:
    with compiling():
        return Code(text, processor, "kernel")


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _compiled(kernel: Kernel, trips: Trips, processor: Target) -> Code:
    return loaded(assembly(kernel, trips, processor), processor)


def running(kernel: Kernel, trips: Trips, tasks: int | Word, words: Words) -> Launch:
    code = _compiled(kernel, trips, target())
    return Launch(code.addresses["kernel"], code, tasks, words)


class Program:
    def __init__(self, launches: Sequence[Launch]) -> None:
        with compiling():
            self._pool = thread_pool()
        self.launches = launches
        table = [len(launches)]
        for launch in launches:
            tasks = (0, 0, launch.tasks) if isinstance(launch.tasks, int) else launch.tasks
            table += [launch.address, 1 + len(launch.words)]
            table += [part for word in (tasks, *launch.words) for part in word]
        self._table = (ctypes.c_int64 * len(table))(*table)
        self._launch = partial(self._pool.run, ctypes.c_void_p(self._pool.address), self._table)

    def prepare(self) -> Callable[[bytes], int]:
        """Return the function that takes a frame. Its result is non-zero if a launch gave up."""
        if self._pool.size != settings.threads:
            self._pool.resize(settings.threads)
        return self._launch
