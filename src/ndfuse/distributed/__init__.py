"""Arrays beyond one machine, on Dask, Spark and MPI. `docs/distributed.md` is the manual.

Each engine is imported when it is first used.
"""

from ndfuse.distributed._dask import from_dask, read_npy, read_zarr, setup_dask, to_dask
from ndfuse.distributed._kvstore import KVStore
from ndfuse.distributed._ranks import RankError
from ndfuse.distributed._spark import Blocks, BroadcastArray, Span, broadcast, partition

__all__ = [
    "Blocks",
    "BroadcastArray",
    "KVStore",
    "RankError",
    "Span",
    "broadcast",
    "from_dask",
    "partition",
    "read_npy",
    "read_zarr",
    "setup_dask",
    "to_dask",
]
