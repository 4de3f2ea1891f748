"""What all routines share: how they stand in for NumPy, and how their work is cut into tasks.

No routine's result depends on how it is cut, and none trusts an index that it has loaded, since
another thread may write to shared memory at any moment.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ndfuse._backends.cpu import CompileError
from ndfuse._backends.cpu.access import LINE_BYTES
from ndfuse._backends.cpu.routines import Routine, run_routine
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType, float32, float64, uint64
from ndfuse._basics.layout import address_of
from ndfuse._basics.threads import lock
from ndfuse._ir.builder import Builder
from ndfuse._ir.scalar import Expr, reinterpret
from ndfuse._ir.tiles import split_task, tile_bounds

_P = ParamSpec("_P")
_R = TypeVar("_R")


def declining(function: Callable[_P, _R]) -> Callable[_P, _R | None]:
    """Make a function return None where no code can be loaded, so that its caller asks NumPy."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        try:
            return function(*args, **kwargs)
        except CompileError:
            return None

    return call


def instead_of(reference: Callable[..., _R]) -> Callable[[Callable[..., Any]], Callable[..., _R]]:
    """Leave to `reference` whatever the decorated function declines by returning None.

    It declines small, unusual or invalid input before changing anything, so errors come from NumPy.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., _R]:
        attempt = declining(function)

        @wraps(function)
        def call(*args: Any) -> _R:
            found: _R | None = attempt(*args)
            return reference(*args) if found is None else found

        return call

    return decorate


def is_real(dtype: DType) -> bool:
    """Whether the processor compares and adds these as they are."""
    return dtype.kind in "iu" or dtype in (float32, float64)


def launch(routine: Routine, tasks: int, *arguments: Data | int) -> None:
    """Run a routine. An array stands for its address.

    A replay holds the lock while it calls a library function, so this must not be called from a
    thread that such a function waits for.
    """
    numbers = [x if isinstance(x, int) else address_of(x) for x in arguments]
    with lock:
        run_routine(routine, tasks, numbers)


def is_below(index: Expr, extent: Expr) -> Expr:
    """Whether `0 <= index < extent`, in one comparison."""
    return reinterpret(index, uint64) < reinterpret(extent, uint64)


def fixed_length(nbytes: int) -> int | None:
    """Return the length of a record if it is short enough to be compiled in."""
    return nbytes if nbytes <= tuning.FIXED_RECORD_BYTES else None


def steps_per_task(steps: int, nbytes: int = 1) -> int:
    """Return how many steps, each of which moves so many bytes, one task should take."""
    fewest = tuning.ROUTINE_TASK_STEPS // (1 + nbytes // tuning.FIXED_RECORD_BYTES)
    return max(fewest, -(-steps // tuning.ROUTINE_TASKS), 1)


def tile_of(extents: Sequence[int], steps: int) -> list[int]:
    """Return the extents of a tile of about that many steps, whose inner loops are the longest."""
    tile = []
    for extent in reversed(extents):
        pieces = max(extent // max(steps, 1), 1)
        tile.append(-(-extent // pieces))
        steps //= extent
    return tile[::-1]


def tiling(extents: Sequence[int], tile: Sequence[int]) -> tuple[int, ...]:
    """Return the number of tasks, and then the arguments that `bounds` takes."""
    counts = [-(-extent // size) for extent, size in zip(extents, tile, strict=True)]
    triples = zip(extents[::-1], tile[::-1], counts[::-1], strict=True)
    return math.prod(counts), *(argument for triple in triples for argument in triple)


def bounds(code: Builder, rank: int = 1) -> list[tuple[Expr, Expr]]:
    """Return where the task's tile starts and stops on each axis."""
    extents, sizes, counts = zip(*[code.arguments(3) for _ in range(rank)][::-1], strict=True)
    numbers = split_task(code, counts)
    return [tile_bounds(code, *tile) for tile in zip(numbers, sizes, extents, strict=True)]


def runs(extent: int, size: int) -> tuple[int, int, int, int]:
    """Return the `tiling` of one axis."""
    count = -(-extent // size)
    return count, extent, size, count


def vector_runs(flat: Data) -> tuple[int, int, int, int]:
    """Return the `tiling` of a vector, for a loop that takes a cache line in a few steps."""
    steps = steps_per_task(flat.nbytes // 16)
    return runs(flat.size, -(-steps * 16 // flat.itemsize // LINE_BYTES) * LINE_BYTES)


def task_share(code: Builder, counts: Expr) -> tuple[Expr, Expr]:
    """Return where the task's results start and end, from the number that each task has."""
    before = code.variable(0)
    for task in code.range(0, code.task):
        before.value += code.load(counts + task * 8)
    return before.value, code.now(before.value + code.load(counts + code.task * 8))


def ranges_for_threads() -> int:
    """Return a task count for jobs with a cost per task: low, yet enough to wake the workers."""
    return max(2 * settings.threads, tuning.WAKE_FROM_TASKS) if settings.threads > 1 else 1
