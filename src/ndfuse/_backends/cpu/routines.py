"""Routines: loops written by hand, which run as tasks on the kernels' threads.

They do what the kernel form cannot say, such as stores at places that depend on the data. Callers
hold the engine's lock.
"""

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TypeAlias

from ndfuse._backends.cpu import program
from ndfuse._backends.cpu.program import Launch, Program
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.cpu.writer import Writer
from ndfuse._basics import tuning

# A function that is given a `Writer`, and the values that it takes after that. They say what the
# code depends on, such as dtypes. Sizes and addresses come later, as the writer's `arguments`.
Routine: TypeAlias = tuple[Callable[..., None], *tuple[Hashable, ...]]


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def assembly(routine: Routine, processor: Target) -> tuple[str, int]:
    """Return a routine's text, and how many words it takes."""
    writer = Writer(processor)
    routine[0](writer, *routine[1:])
    return writer.module(), writer.argument_count


@lru_cache(tuning.PLAN_CACHE_ENTRIES)
def _program(routine: Routine, tasks: int, processor: Target) -> tuple[Program, struct.Struct]:
    text, count = assembly(routine, processor)
    code = program.loaded(text, processor)
    words = [(place, 0, 0) for place in range(1, count + 1)]
    launch = Launch(code.addresses["kernel"], code, tasks, words)
    return Program([launch]), struct.Struct(f"8x{count}q")


def run_routine(routine: Routine, tasks: int, words: Sequence[int]) -> None:
    """Run each task once, in any order and on any thread."""
    if tasks:
        prepared, frame = _program(routine, tasks, program.target())
        prepared.prepare()(frame.pack(*words))
