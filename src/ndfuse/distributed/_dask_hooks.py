"""Dask's hooks for `NDArray` chunks, and the plugin that configures its workers.

A task's operations stay pending, and so fuse, until the task ends. They are evaluated then, so a
result keeps none of its inputs alive, and its cost is attributed to the task that created it.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import dask.array
import numpy as np
from dask.base import normalize_token
from dask.callbacks import Callback
from dask.sizeof import sizeof
from distributed import Status, WorkerPlugin, get_worker
from distributed.protocol import dask_deserialize, dask_serialize
from tornado.ioloop import PeriodicCallback

from ndfuse._array.ndarray import NDArray
from ndfuse._basics import tuning
from ndfuse._basics.dtypes import as_dtype, uint8
from ndfuse._basics.threads import lock
from ndfuse._core.contents import is_pending
from ndfuse._core.convert import copied
from ndfuse._core.exports import for_reading
from ndfuse._core.handle import adopt, as_number, is_number, storage_of
from ndfuse._core.storage import layout_of_storage
from ndfuse._evaluation import evaluate
from ndfuse._memory import pool
from ndfuse.distributed._engines import at_most_threads

# The fraction of a worker's memory limit that the pool may hold. Dask cannot spill idle buffers. It
# starts to spill at 60% of the limit and pauses at 80%, so they must fit well inside the gap.
_POOL_SHARE = 0.1
# The interval at which Dask itself checks a worker's memory.
_RELIEF_MILLISECONDS = 100


def _chunks_in(result: Any) -> list[NDArray]:
    """Return a result's chunks. A reduction's partial results are dicts and tuples of them."""
    if type(result) is NDArray:
        return [result]
    if type(result) is dict:
        result = tuple(result.values())
    return [x for x in result if type(x) is NDArray] if type(result) in (list, tuple) else []


def _finish(key: Any, result: Any, *state: Any) -> None:
    """Evaluate a task's result. Local schedulers call this before any dependent task starts."""
    if pending := list(filter(is_pending, _chunks_in(result))):
        evaluate(pending)


def _size(x: NDArray) -> int:
    """Evaluate a chunk and return its size. A worker calls this last in the task's own thread."""
    evaluate(x)
    # A view keeps the whole of its storage alive.
    return layout_of_storage(storage_of(x)).nbytes


def _token(x: NDArray) -> Any:
    header, (frame,) = _serialize(x)
    return "ndfuse", sorted(header.items()), normalize_token(np.asarray(frame))


def _serialize(x: NDArray) -> tuple[dict[str, Any], list[memoryview]]:
    data = for_reading(x, "Dask")
    order: Any = "F" if data.flags.f_contiguous else "C"
    header = {
        "dtype": x.dtype.name,
        "shape": x.shape,
        "order": order,
        "name": x.name,
        "is_number": is_number(x),
    }
    return header, [data.ravel(order).view(uint8).data]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> NDArray:
    """Rebuild an array over the received buffer. Copy a read-only one: it may be the sender's."""
    (frame,) = frames
    data = np.frombuffer(frame, uint8).view(as_dtype(header["dtype"], "Dask"))
    data = data.reshape(header["shape"], order=header["order"])
    x = adopt(data) if data.flags.writeable and data.flags.aligned else copied(data)
    x.name = header["name"]
    return as_number(x, header["is_number"])


@cache
def register() -> None:
    dask.array.register_chunk_type(NDArray)
    sizeof.register(NDArray, _size)
    normalize_token.register(NDArray, _token)
    dask_deserialize.register(NDArray, _deserialize)
    Callback(posttask=_finish).register()


class _Limits:
    """This process's thread and pool limits, summed over the Dask workers that it runs."""

    def __init__(self) -> None:
        self._workers: dict[str, tuple[int, int | None]] = {}
        self._undo = ExitStack()

    def add(self, worker: Any) -> None:
        if worker.id not in self._workers:
            with lock:
                self._workers[worker.id] = worker.state.nthreads, worker.memory_manager.memory_limit
                self._apply()

    def remove(self, worker: Any) -> None:
        with lock:
            self._workers.pop(worker.id, None)
            self._apply()

    def _apply(self) -> None:
        self._undo.close()
        if not self._workers:
            return
        threads, limits = zip(*self._workers.values(), strict=True)
        self._undo.enter_context(at_most_threads(sum(threads)))
        if all(limits):
            self._undo.callback(setattr, tuning, "POOL_BYTES", tuning.POOL_BYTES)
            tuning.POOL_BYTES = min(tuning.POOL_BYTES, int(_POOL_SHARE * sum(limits)))
            pool.trim(tuning.POOL_BYTES)


_limits = _Limits()


def enter_task() -> None:
    # The local schedulers have no worker.
    with suppress(ValueError):
        _limits.add(get_worker())


def _relieve(worker: Any) -> None:
    """Free the pool while the worker is paused for lack of memory, since nothing would reuse it."""
    if worker.status is Status.paused:
        pool.trim()


class Plugin(WorkerPlugin):  # type: ignore[misc]
    """Configures each worker before its first task, and again after a restart."""

    name = "ndfuse"
    idempotent = True

    def setup(self, worker: Any) -> None:
        register()
        # Register the serialiser only now, when the other workers are sure to be able to read its
        # output. Until then chunks are pickled.
        dask_serialize.register(NDArray, _serialize)
        _limits.add(worker)
        self._watch = PeriodicCallback(partial(_relieve, worker), _RELIEF_MILLISECONDS)
        self._watch.start()

    def teardown(self, worker: Any) -> None:
        self._watch.stop()
        _limits.remove(worker)
