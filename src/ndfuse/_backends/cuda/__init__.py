"""The CUDA back end, and the only importer of CuPy and NVRTC. Each loads on first use."""

from ndfuse._backends.cuda.driver import count, cupy, cupyx, require, synchronize, using
from ndfuse._backends.cuda.emit import source
from ndfuse._backends.cuda.layout import Layout, deal
from ndfuse._backends.cuda.memory import Buffer, Pool, allocate, check_room, from_cupy, upload
from ndfuse._backends.cuda.program import Awaited, Launch, Program, calling, running

__all__ = [
    "Awaited",
    "Buffer",
    "Launch",
    "Layout",
    "Pool",
    "Program",
    "allocate",
    "calling",
    "check_room",
    "count",
    "cupy",
    "cupyx",
    "deal",
    "from_cupy",
    "require",
    "running",
    "source",
    "synchronize",
    "upload",
    "using",
]
