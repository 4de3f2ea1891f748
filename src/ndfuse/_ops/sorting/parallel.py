"""Running a NumPy function that works along one axis on several threads.

The blocks depend on the shape alone, so the results do not depend on the number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.layout import dense, layout_of
from ndfuse._basics.threads import on_threads
from ndfuse._memory import pool

# Elements per block. A block takes at least 0.1 ms, about twice the cost of starting a thread, and
# its temporaries stay in the L2 cache.
BLOCK = 1 << 16

# When blocks are cut along the innermost axis in memory, each has runs of at least this length.
SHORTEST_RUN = 64

# LAPACK takes at least 0.5 ms for a stack of `STACK` elements, and uses only one thread for
# matrices of up to `SMALL_SIDE` rows and columns.
STACK = 1 << 14
SMALL_SIDE = 64

# Threads that call BLAS compete for the lock on its buffers, so only a few of them help.
MOST_STACKS = 4


def allocate_like(data: Data, dtype: DType, axis: int = 0, extent: int | None = None) -> Data:
    """Return pooled memory in `data`'s order and shape, or with another extent along `axis`."""
    shape = list(data.shape)
    if extent is not None:
        shape[axis] = extent
    order = sorted(range(data.ndim), key=lambda n: -abs(data.strides[n]))
    return pool.allocate(dense(dtype, tuple(shape), order))[0]


def by_lanes(
    function: Callable[[Data, Data], object], data: Data, out: Data, axis: int, fewest: int = 1
) -> Data:
    """Call `function(data, out)` on blocks of at least `fewest` whole lanes along `axis`."""
    across = [n for n in layout_of(data).order if n != axis] if data.size >= 2 * BLOCK else []
    if not across:
        function(data, out)
        return out
    cut = next((n for n in across if data.shape[n] >= 8), across[0])
    extent = data.shape[cut]
    is_innermost = abs(data.strides[cut]) == data.itemsize
    block = max(BLOCK, fewest * data.shape[axis])
    step = max(block * extent // data.size, SHORTEST_RUN if is_innermost else 1)
    keys = [(*(slice(None),) * cut, slice(n, n + step)) for n in range(0, extent, step)]
    on_threads(lambda key: function(data[key], out[key]), keys)
    return out


def by_elements(ufunc: np.ufunc, *args: Any) -> Any:
    """Call a slow ufunc that has no kernel. Threads share operands of one shape in C order."""
    arrays = [x for x in args if np.ndim(x)]
    if not arrays or arrays[0].size < 2 * BLOCK:
        return ufunc(*args)
    shape, orders = arrays[0].shape, [list(layout_of(x).order) for x in arrays]
    if any(x.shape != shape for x in arrays) or any(x != sorted(x) for x in orders):
        return ufunc(*args)

    def parts(rows: slice) -> list[Any]:
        return [x[rows] if np.ndim(x) else x for x in args]

    samples = ufunc(*parts(slice(0)))
    outs = [
        pool.allocate(dense(x.dtype, shape))[0] for x in (samples if ufunc.nout > 1 else [samples])
    ]
    step = max(BLOCK * shape[0] // arrays[0].size, 1)
    blocks = [slice(n, n + step) for n in range(0, shape[0], step)]
    on_threads(lambda rows: ufunc(*parts(rows), *(out[rows] for out in outs)), blocks)
    return outs if ufunc.nout > 1 else outs[0]


def by_stacks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of a stack of small matrices so that it splits the stack across threads."""

    def call(data: Data, *args: Any) -> Any:
        is_shared = data.ndim > 2 and data.size >= 2 * STACK and max(data.shape[-2:]) <= SMALL_SIDE
        if not is_shared or np.ndarray in map(type, args):
            return function(data, *args)
        step = -(-len(data) // min(data.size // STACK, MOST_STACKS))
        found = on_threads(lambda n: function(data[n : n + step], *args), range(0, len(data), step))
        if isinstance(found[0], np.ndarray):
            return np.concatenate(found)
        return [np.concatenate(parts) for parts in zip(*found, strict=True)]

    return call
