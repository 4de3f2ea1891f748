"""Programs: a plan's launches, compiled and laid out for the runtime to execute in one call."""

import ctypes
import errno
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

from ndfuse._backends.cpu.jit import Code
from ndfuse._backends.cpu.lower import lowered
from ndfuse._backends.cpu.printer import assembly
from ndfuse._backends.cpu.target import Target, host
from ndfuse._backends.cpu.threads import spare_caller, thread_pool
from ndfuse._backends.cpu.vectorise import Loops, Vectoriser, code_size
from ndfuse._backends.frame import Binding, Bindings, fixed
from ndfuse._basics import tuning
from ndfuse._basics.config import settings
from ndfuse._basics.records import NamedTuple
from ndfuse._ir.kernel import Kernel
from ndfuse._ir.text import text as ir_text

Trips: TypeAlias = tuple[int, ...]


class CompileError(RuntimeError):
    """Machine code could not be made or loaded, as where executable memory is forbidden."""


class Launch(NamedTuple):
    """A function `(arguments, task, scratch)`, what keeps it loaded, and how to call it.

    A binding is the sum of two frame entries and a constant. `tasks` may be a binding too. If
    `work` is non-zero, the owner is `Compiled` code that is recompiled for speed once it has done
    enough work.
    """

    address: int
    owner: Any
    tasks: int | Binding
    bindings: Bindings
    work: int = 0


def _is_compiler_unavailable() -> bool:
    """Whether even an empty function cannot be loaded, for a reason that will last."""
    try:
        Code("define void @kernel() nounwind { ret void }", host(), "kernel")
    except (RuntimeError, OSError) as error:
        return getattr(error, "errno", None) != errno.ENOMEM
    return False


@contextmanager
def compiling() -> Iterator[None]:
    """Raise any failure as a `CompileError`. If nothing could succeed, stop deferring work."""
    try:
        yield
    except (RuntimeError, OSError) as error:
        if settings.mode != "eager" and _is_compiler_unavailable():
            settings.update({"mode": "eager"})
            warnings.warn(f"ndfuse is running on NumPy alone: {error}", RuntimeWarning, 3)
        raise CompileError(str(error)) from error


def target() -> Target:
    """Return the processor that kernels are made for."""
    return host()


def vector_bytes() -> int:
    return target().vector_bytes


def estimate(kernel: Kernel, trips: Trips) -> float:
    return Vectoriser(kernel, trips, target()).cost


def outer_lanes(kernel: Kernel, trips: Trips) -> int:
    """Return how many iterations of the first loop run at once."""
    choices = Vectoriser(kernel, trips, target()).choices.values()
    return max((x.lanes for x in choices if x.loop == 0), default=1)


def loop_text(kernel: Kernel, trips: Trips) -> str:
    """Return a kernel's loop IR, for people to read."""
    return ir_text(lowered(kernel, trips, target()))


def source(kernel: Kernel, trips: Trips) -> str:
    return assembly(lowered(kernel, trips, target()), target())


@lru_cache(tuning.KERNEL_CACHE_ENTRIES)
def loaded(text: str, processor: Target) -> Code:
    with compiling():
        return Code(text, processor, "kernel")


def hot_work(kernel: Kernel) -> int:
    """Return the work after which a kernel is compiled again. That takes longer for a long one."""
    return tuning.HOT_WORK * max(code_size(kernel.body) // tuning.HOT_SIZE_STEP, 1)


class Compiled:
    """A kernel's code: first what is quick to compile, and once it is hot, what is quick to run."""

    def __init__(self, kernel: Kernel, trips: Trips, long: Loops, processor: Target) -> None:
        self._kernel, self._trips, self._processor = kernel, trips, processor
        self._long = long
        self.hot_work = hot_work(kernel)
        self._versions: list[Code] = []

    @property
    def may_improve(self) -> bool:
        return bool(self._long)

    @property
    def address(self) -> int:
        if not self._versions:
            self._compile(())
        return self._versions[-1].addresses["kernel"]

    def heat(self) -> None:
        """Recompile as a hot kernel. Old versions stay loaded, as other programs may use them."""
        long, self._long = self._long, ()
        vectors = Vectoriser(self._kernel, self._trips, self._processor, long).choices
        if any(vector.wide for vector in vectors.values()):
            self._compile(long)

    def _compile(self, hot: Loops) -> None:
        function = lowered(self._kernel, self._trips, self._processor, hot)
        self._versions.append(loaded(assembly(function, self._processor), self._processor))


_compiled = lru_cache(tuning.KERNEL_CACHE_ENTRIES)(Compiled)


def running(
    kernel: Kernel,
    trips: Trips,
    tasks: int | Binding,
    bindings: Bindings,
    long: Loops = (),
    work: int = 0,
) -> Launch:
    """`long` numbers the loops that a task runs many times, and `work` is the cost of a launch."""
    code = _compiled(kernel, trips, long, target())
    if work >= code.hot_work:
        code.heat()
    return Launch(code.address, code, tasks, bindings, work if code.may_improve else 0)


class Program:
    def __init__(self, launches: Sequence[Launch]) -> None:
        with compiling():
            self._pool = thread_pool()
        self.launches = launches
        table = [len(launches)]
        # For each kernel that may improve: after how many runs, and where its address is.
        self._warming: list[tuple[int, int, Any]] = []
        work: Counter[object] = Counter()
        for launch in launches:
            if launch.work:
                work[launch.owner] += launch.work
        for launch in launches:
            if launch.work:
                runs = launch.owner.hot_work // work[launch.owner]
                self._warming.append((runs, len(table), launch.owner))
            tasks = fixed(launch.tasks) if isinstance(launch.tasks, int) else launch.tasks
            table += [launch.address, 1 + len(launch.bindings)]
            table += [part for binding in (tasks, *launch.bindings) for part in binding]
        self._warming.sort(reverse=True)
        self._runs = 0
        self._table = (ctypes.c_int64 * len(table))(*table)
        self._address = ctypes.c_void_p(self._pool.address)
        self._launch = partial(self._pool.run, self._address, self._address, self._table)

    def prepare(self) -> Callable[[bytes], int]:
        """Return the function that takes a frame. Its result is non-zero if a launch gave up."""
        if self._pool.size != settings.threads:
            self._pool.resize(settings.threads)
        while self._warming and self._warming[-1][0] <= self._runs:
            _, place, code = self._warming.pop()
            with suppress(CompileError):
                code.heat()
            self._table[place] = code.address
        self._runs += 1
        return self._launch

    def prepare_unlocked(self) -> Callable[[bytes], int]:
        """Do as `prepare` does, for a launch without the engine's lock. It may call no Python."""
        self.prepare()
        return partial(self._pool.run, self._address, spare_caller(), self._table)
