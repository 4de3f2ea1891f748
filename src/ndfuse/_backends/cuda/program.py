"""Programs: a plan's launches on one GPU, queued in order. None waits for its kernels to finish."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cuda import compiler, tuning
from ndfuse._backends.cuda.driver import architecture, cupy, synchronize, using
from ndfuse._backends.cuda.emit import source
from ndfuse._backends.cuda.memory import Buffer
from ndfuse._backends.cuda.thread_mapping import ThreadMapping
from ndfuse._backends.frame import Bindings
from ndfuse._basics.device import Device
from ndfuse._basics.dtypes import Data, int64
from ndfuse._basics.layout import Layout
from ndfuse._basics.tuning import KERNEL_CACHE_ENTRIES
from ndfuse._graph.step import LibraryCall, MatrixProduct
from ndfuse._ir.kernel import Kernel


class Launch(NamedTuple):
    """A kernel launch or a library call. `start` takes the values of the bindings.

    `is_kernel` matters because CuPy can capture only kernels in a CUDA graph.
    """

    start: Callable[[Data], object]
    bindings: Bindings
    is_kernel: bool


@lru_cache(KERNEL_CACHE_ENTRIES)
def _loaded(kernel: Kernel, mapping: ThreadMapping, argument_count: int, device: Device) -> Any:
    code = compiler.compiled(source(kernel, mapping, argument_count), architecture(device))
    with using(device):
        module = cupy().cuda.Module()
        module.load(code)
        return module.get_function("kernel")


def running(
    kernel: Kernel, mapping: ThreadMapping, tasks: int, bindings: Bindings, device: Device
) -> Launch:
    function = _loaded(kernel, mapping, len(bindings), device)
    # CuPy passes an array of one element by value: here, the kernel's whole struct.
    struct = np.dtype([("at", int64, (len(bindings),))])
    grid, block = (tasks,), (mapping.threads,)
    return Launch(lambda values: function(grid, block, (values.view(struct),)), bindings, True)


def calling(step: LibraryCall, operands: Sequence[Layout], bindings: Bindings) -> Launch:
    """Return the launch of a call whose `bindings` point at its operands, then its results."""

    def start(values: Data) -> None:
        places = zip((*operands, *step.results), values.tolist(), strict=True)
        buffers = [Buffer(layout, address, None) for layout, address in places]
        given, results = buffers[: len(operands)], buffers[len(operands) :]
        if isinstance(step, MatrixProduct):
            cupy().matmul(*(x.as_cupy() for x in given), out=results[0].as_cupy())
            return
        for found, result in zip(step.function(*given), results, strict=True):
            if (found.layout.shape, found.layout.dtype) != (
                result.layout.shape,
                result.layout.dtype,
            ):
                raise ValueError(f"{step.name}: gave {result.layout} when traced, and now does not")
            if result.address:
                result.assign(found)

    return Launch(start, bindings, False)


def _in_turn(launches: Sequence[Launch]) -> Callable[[Data], None]:
    ends = accumulate((len(launch.bindings) for launch in launches), initial=0)
    steps = [(x.start, slice(*span)) for x, span in zip(launches, pairwise(ends), strict=True)]

    def start(values: Data) -> None:
        for launch, span in steps:
            launch(values[span])

    return start


def _as_graphs(launches: Sequence[Launch]) -> Launch:
    """Join kernels into one launch, which uses a CUDA graph when the same arguments recur.

    A graph has its addresses built in. That works in loops, where the pool keeps returning the same
    few addresses.
    """
    directly = _in_turn(launches)
    graphs: dict[bytes, Any] = {}

    def captured(values: Data) -> Any:
        with cupy().cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                directly(values)
            finally:
                graph = stream.end_capture()
        return graph

    def start(values: Data) -> None:
        key = values.tobytes()
        graph = (graphs.pop(key) or captured(values)) if key in graphs else None
        if len(graphs) >= tuning.GRAPHS:
            del graphs[next(iter(graphs))]
        graphs[key] = graph
        if graph is None:
            directly(values)
        else:
            graph.launch()

    return Launch(start, [binding for launch in launches for binding in launch.bindings], True)


class Program:
    """A plan's launches. If `is_replayed`, each run of consecutive kernels is a CUDA graph."""

    def __init__(self, launches: Sequence[Launch], device: Device, is_replayed: bool) -> None:
        if is_replayed:
            runs = (list(run) for _, run in groupby(launches, lambda launch: launch.is_kernel))
            launches = [
                launch
                for run in runs
                for launch in ([_as_graphs(run)] if run[0].is_kernel and len(run) > 1 else run)
            ]
        self.launches = launches
        table = np.array([binding for x in launches for binding in x.bindings], int64).reshape(
            -1, 3
        )
        self._launch = partial(_run, _in_turn(launches), device, *table.T.copy())

    def prepare(self) -> Callable[[bytes], int]:
        """Return the function that takes a frame."""
        return self._launch


class Awaited(Program):
    """A program that returns only when its work is done, so that it can be timed."""

    def __init__(self, launches: Sequence[Launch], device: Device) -> None:
        super().__init__(
            [*launches, Launch(lambda _: synchronize(device), (), False)], device, False
        )


def _run(
    start: Callable[[Data], None],
    device: Device,
    buffers: Data,
    constants: Data,
    fixed: Data,
    packed: bytes,
) -> int:
    frame = np.frombuffer(packed, int64)
    with using(device):
        start(frame[buffers] + frame[constants] + fixed)
    return 0
