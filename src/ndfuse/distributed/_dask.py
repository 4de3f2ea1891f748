"""Making Dask arrays whose chunks are `NDArray`s, and getting results back.

Nothing here reads a chunk: the workers do, when a result is computed.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from ndfuse._array.ndarray import NDArray
from ndfuse._basics.dtypes import DType, as_dtype
from ndfuse._core.convert import as_array, as_numpy
from ndfuse._core.handle import adopt
from ndfuse._core.ownership import outside
from ndfuse._io.storage import Options
from ndfuse.distributed._engines import leaving, pieces, require
from ndfuse.distributed._npy import NpyFile, for_workers

_clients_set_up: WeakSet[Any] = WeakSet()


def _hooks(operation: str) -> Any:
    require("dask.array", "dask", operation)
    require("distributed", "dask", operation)
    from ndfuse.distributed import _dask_hooks

    _dask_hooks.register()
    return _dask_hooks


def setup_dask(client: Any = None) -> None:
    """Prepare this process, and every present and future worker of a cluster, for `NDArray` chunks.

    `to_dask`, `read_npy` and `read_zarr` do this for the current client. Call it yourself if the
    client is created later or is not the current one, or if you create chunks another way.

    >>> nd.distributed.setup_dask()
    """
    _set_up(client, "setup_dask")


def _set_up(client: Any, operation: str) -> Any:
    """Register the hooks here and on the client's workers, and return `dask.array`."""
    hooks = _hooks(operation)
    import dask.array
    from distributed import Client

    if client is None:
        with suppress(ValueError):
            client = Client.current()
    elif not isinstance(client, Client):
        raise TypeError(f"{operation}: needs a Dask Client, got {type(client).__name__}")
    if client is not None and client not in _clients_set_up:
        if client.asynchronous:
            client.loop.add_callback(client.register_plugin, hooks.Plugin())
        else:
            client.register_plugin(hooks.Plugin())
        _clients_set_up.add(client)
    return dask.array


def _meta(ndim: int, dtype: DType) -> NDArray:
    with outside():
        return adopt(np.zeros((0,) * ndim, dtype))


def _chunk(make: Callable[..., NDArray], *args: Any) -> NDArray:
    """Create a chunk.

    This also applies the worker's limits, in case `setup_dask` was not called.
    """
    _hooks("Dask").enter_task()
    with outside():
        return make(*args)


def _from_numpy(chunk: Any) -> NDArray:
    return _chunk(as_array, chunk, "to_dask")


def _from_zarr(chunk: Any) -> NDArray:
    # Zarr has just decoded it, so nothing else refers to it.
    return _chunk(adopt, as_numpy(chunk, None, "read_zarr"))


def _from_npy(file: NpyFile, box: tuple[slice, ...]) -> NDArray:
    return _chunk(file.read, box)


def _converted(array: Any, convert: Callable[[Any], NDArray], operation: str) -> Any:
    dtype = as_dtype(array.dtype, operation)
    return array.map_blocks(convert, dtype=dtype, meta=_meta(array.ndim, dtype))


def to_dask(x: Any, /, chunks: Any = None) -> Any:
    """Return a Dask array of `NDArray` chunks. Later writes to `x` do not change it.

    Args:
        x: An array, or a Dask array with NumPy's chunks.
        chunks: As in `dask.array.from_array`. The default is a Dask array's own, or `"auto"`.

    >>> x = nd.distributed.to_dask(nd.ones((4, 6)), chunks=(2, 3))
    >>> x.numblocks, type(x.blocks[0, 0].compute()).__name__
    ((2, 2), 'NDArray')
    """
    da = _set_up(None, "to_dask")
    from dask.base import tokenize
    from dask.task_spec import Task

    if isinstance(x, da.Array):
        return _converted(x if chunks is None else x.rechunk(chunks), _from_numpy, "to_dask")
    x = leaving(x, "to_dask")
    chunks = da.core.normalize_chunks("auto" if chunks is None else chunks, x.shape, dtype=x.dtype)
    parts = pieces(x, da.core.slices_from_chunks(chunks))
    name = f"ndfuse-{tokenize(parts, chunks)}"
    keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
    # Each run gets a deferred copy, so a task that writes to its chunk cannot change the original.
    graph = {
        key: Task(key, partial(_chunk, NDArray.copy), part, _data_producer=True)
        for key, part in zip(keys, parts, strict=True)
    }
    return da.Array(graph, name, chunks, meta=_meta(x.ndim, x.dtype))


def from_dask(x: Any, /, **options: Any) -> NDArray:
    """Compute a Dask array, and return it as one `NDArray`. `options` go to Dask's `compute`.

    >>> x = nd.distributed.to_dask(nd.arange(6), chunks=2)
    >>> nd.distributed.from_dask(2 * x).tolist()
    [0, 2, 4, 6, 8, 10]
    """
    if not isinstance(x, _set_up(None, "from_dask").Array):
        raise TypeError(f"from_dask: needs a Dask array, got {type(x).__name__}")
    return as_array(x.compute(**options), "from_dask")


def read_npy(
    source: str | os.PathLike[str], /, chunks: Any = None, *, storage_options: Options = None
) -> Any:
    """Return a Dask array over an npy file. Each task reads only its own part.

    Args:
        source: A path or a URL, such as `s3://bucket/x.npy`, that every worker can reach.
        chunks: As in `dask.array.from_array`. The default cuts the file into contiguous pieces.
        storage_options: As in `nd.load`. They are sent to the workers.

    >>> nd.save("memory://ones.npy", nd.ones((6, 4)))
    >>> nd.distributed.read_npy("memory://ones.npy", chunks=(2, 4)).sum().compute().item()
    24.0
    """
    da = _set_up(None, "read_npy")
    file = NpyFile.open(source, storage_options)
    if chunks is None:
        chunks = file.stretch(_chunk_bytes())
    # Use a random name. One derived from the path would refer to stale contents after a rewrite.
    return da.from_array(
        file,
        chunks,
        name=False,
        getitem=_from_npy,
        meta=_meta(file.ndim, file.dtype),
        inline_array=True,
    )


def _chunk_bytes() -> int:
    import dask

    return int(dask.utils.parse_bytes(dask.config.get("array.chunk-size")))


def read_zarr(
    source: Any,
    /,
    chunks: Any = None,
    *,
    component: str | None = None,
    storage_options: Options = None,
) -> Any:
    """Return a Dask array over a Zarr array. Each task reads only its own part.

    Args:
        source: A path or a URL that every worker can reach, or a Zarr store or array.
        chunks: As in `dask.array.from_array`. The default is the store's own.
        component: The array's path within a group.
        storage_options: As in `nd.load`. They are sent to the workers.

    >>> import zarr
    >>> stored = zarr.create_array({}, data=np.ones((6, 4)), chunks=(2, 4))
    >>> nd.distributed.read_zarr(stored).sum().compute().item()
    24.0
    """
    da = _set_up(None, "read_zarr")
    zarr = require("zarr", "zarr", "read_zarr")
    if not isinstance(source, zarr.Array):
        is_path = isinstance(source, str | os.PathLike)
        # Dask's own reader would open it for writing, and so create what is missing.
        source = zarr.open_array(
            for_workers(source) if is_path else source,
            path=component or "",
            mode="r",
            storage_options=storage_options,
        )
    chunks = source.chunks if chunks is None else chunks
    array = da.from_array(source, chunks, name=False, inline_array=True)
    return _converted(array, _from_zarr, "read_zarr")
