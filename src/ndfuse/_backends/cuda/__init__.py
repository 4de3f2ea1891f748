"""The CUDA back end, and the only importer of CuPy and NVRTC. Each loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from ndfuse._backends.cuda.driver import count, cupy, cupyx, require, synchronize, using
from ndfuse._backends.cuda.memory import Buffer, Pool, allocate, check_room, from_cupy, upload

# The code generator loads with the first kernel for a GPU.
if TYPE_CHECKING:
    from ndfuse._backends.cuda.emit import source
    from ndfuse._backends.cuda.program import Awaited, Launch, Program, calling, running
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.program"), name)


__all__ = [
    "Awaited",
    "Buffer",
    "Launch",
    "Pool",
    "Program",
    "allocate",
    "calling",
    "check_room",
    "count",
    "cupy",
    "cupyx",
    "from_cupy",
    "require",
    "running",
    "source",
    "synchronize",
    "upload",
    "using",
]
