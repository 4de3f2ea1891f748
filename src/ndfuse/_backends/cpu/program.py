"""Programs: a plan's launches, compiled and laid out for the runtime to execute in one call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TypeAlias

from ndfuse._backends.cpu.emit import assembly
from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.target import Target, host
from ndfuse._backends.cpu.threads import thread_pool
from ndfuse._backends.cpu.vectorise import Vectoriser
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._ir.kernel import Kernel

Trips: TypeAlias = tuple[int, ...]
Words: TypeAlias = Sequence[tuple[int, int, int]]


class CompileError(RuntimeError):
    """Machine code could not be made or loaded, as where executable memory is forbidden."""


def target() -> Target:
    """Return the processor that kernels are made for."""
    return host()


def estimate(kernel: Kernel, trips: Trips) -> float:
    return Vectoriser(kernel, trips, target()).cost


def source(kernel: Kernel, trips: Trips) -> str:
    return assembly(kernel, trips, target())


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _loaded(text: str, processor: Target) -> Code:
    return Code(text, processor, "kernel")


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def _compiled(kernel: Kernel, trips: Trips, processor: Target) -> Code:
    return _loaded(assembly(kernel, trips, processor), processor)


class Program:
    """Each launch is a kernel, its trips, its number of tasks, and its words (see `runtime`)."""

    def __init__(self, launches: Sequence[tuple[Kernel, Trips, int, Words]]) -> None:
        try:
            self._pool = thread_pool()
            self._code = [_compiled(kernel, trips, target()) for kernel, trips, _, _ in launches]
        except (RuntimeError, OSError) as error:
            raise CompileError(str(error)) from error
        table = [len(launches)]
        for code, (_, _, tasks, words) in zip(self._code, launches, strict=True):
            table += [code.addresses["kernel"], tasks, len(words)]
            table += [part for word in words for part in word]
        self._table = (ctypes.c_int64 * len(table))(*table)
        self._launch = partial(self._pool.run, self._pool.address, ctypes.addressof(self._table))

    def prepare(self) -> Callable[[bytes], None]:
        """Return the function that takes a frame. It runs no Python, and so is never cut short."""
        if self._pool.size != settings.threads:
            self._pool.resize(settings.threads)
        return self._launch
