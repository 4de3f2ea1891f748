"""The settings under which a program runs."""

import contextlib
import warnings
from unittest import mock

from guard_pages import guarded_pool

import ndfuse as nd
from ndfuse._backends import cpu
from ndfuse._backends.cpu import gemm
from ndfuse._basics import tuning
from ndfuse._core import irregular
from ndfuse._runtime import force
from ndfuse._runtime.plan import Plan

# With these limits, small arrays take every path that large ones do.
SHRUNK = {
    "DEFER_FROM": 24,
    "CHAIN_FROM": 12,
    "STENCIL_TRIM": 1,
    "IRREGULAR_SIZE": 400,
    "IRREGULAR_BYTES": 4000,
    "STREAM_FROM_BYTES": 2000,
    "STRIP_COLUMNS": 8,
    "DEFER_PRODUCT_WORK": 48,
    "PRODUCT_SLAB_VECTORS": 32,
    "DEFER_PATCH_BYTES": 2000,
    "POOL_FROM_BYTES": 64,
    "TASK_COST": 3000,
    "TINY_KERNEL": 16,
    "SHORT_NEST": 64,
    "COST_PER_PARTIAL": 256,
    "KERNEL_COST": 50,
    "ROWS_PER_PARTIAL": 4,
    "COLUMN_TILE": 64,
    "REGISTER_COLUMNS": 8,
    "REVIEW_WEIGHT": 40,
    "CUT_WEIGHT": 20,
    "CACHED_BYTES": 512,
    "MOST_OF_AN_ARRAY": 0.3,
    "FAMILY_FROM_ROWS": 0,
    "SNAPSHOT_BYTES": 64,
    "PINNED_BYTES": 4000,
    "REVIEW_BYTES": 1000,
    "REVIEW_BYTES_PER_VALUE": 1,
    "UNTOUCHED_FROM_BYTES": 1000,
    "UNLOCKED_WORK": 2000,
    "HOT_WORK": 5000,
    "HOT_LENGTH": 8,
}


@contextlib.contextmanager
def shrunk(mode):
    few_are_round = mock.patch.object(irregular, "_ROUND", {2, 4})
    with mock.patch.multiple(tuning, **SHRUNK), few_are_round, nd.config(mode=mode):
        force.clear_plans()
        try:
            yield
        finally:
            force.clear_plans()
            # A product's kernel that was built for short slabs has no room for real ones.
            gemm._assembly.cache_clear()


@contextlib.contextmanager
def interpreted():
    """Defer as large arrays do, and evaluate as where nothing can be compiled.

    That tries the graph, its views and its writes twenty times as quickly as compiling does.
    """

    def refuse(*args, **keywords):
        raise cpu.CompileError("switched off")

    with (
        shrunk("auto"),
        mock.patch.object(Plan, "__init__", refuse),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "ndfuse is running some work on NumPy")
        yield


@contextlib.contextmanager
def guarded():
    with shrunk("compiled"), guarded_pool(True, True, False):
        yield


# Only "large" has arrays that reach the compiler under the real limits.
PATHS = {
    "small": lambda: nd.config(mode="auto"),
    "large": lambda: nd.config(mode="auto"),
    "eager": lambda: shrunk("eager"),
    "interpreted": interpreted,
    "auto": lambda: shrunk("auto"),
    "compiled": lambda: shrunk("compiled"),
    "guarded": guarded,
}
