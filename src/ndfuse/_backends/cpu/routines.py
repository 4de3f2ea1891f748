"""Routines: loops written by hand, which run as tasks on the kernels' threads.

They do what the kernel IR cannot express, such as stores at places that depend on the data. Callers
hold the engine's lock.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TypeAlias

from ndfuse._backends.cpu import printer, program
from ndfuse._backends.cpu.program import Launch, Program
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.frame import FrameFormat
from ndfuse._basics import tuning
from ndfuse._ir.builder import Builder

# A function that is given a `Builder`, and the values that it takes after that. They say what the
# code depends on, such as dtypes. Sizes and addresses come later, as the builder's `arguments`.
Routine: TypeAlias = tuple[Callable[..., None], *tuple[Hashable, ...]]


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def assembly(routine: Routine, processor: Target) -> tuple[str, int]:
    """Return a routine's text, and how many arguments it takes."""
    builder = Builder(processor.vector_bytes)
    routine[0](builder, *routine[1:])
    function = builder.finish(avoids_branches=True)
    return printer.assembly(function, processor), builder.argument_count


@lru_cache(tuning.PLAN_CACHE_ENTRIES)
def _program(routine: Routine, tasks: int, processor: Target) -> tuple[Program, FrameFormat]:
    text, count = assembly(routine, processor)
    code = program.loaded(text, processor)
    bindings = [(place, 0, 0) for place in range(1, count + 1)]
    launch = Launch(code.addresses["kernel"], code, tasks, bindings)
    return Program([launch]), FrameFormat((), count)


def run_routine(routine: Routine, tasks: int, arguments: Sequence[int]) -> None:
    """Run each task once, in any order and on any thread."""
    if tasks:
        prepared, frame = _program(routine, tasks, program.target())
        prepared.prepare()(frame.pack(b"", *arguments))
