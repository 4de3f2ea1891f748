"""Running a NumPy function that works along one axis on several threads.

The blocks depend on the shape alone, so the results do not depend on the number of threads.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, DType
from ndfuse._basics.form import dense, form_of
from ndfuse._basics.quiet import quiet
from ndfuse._memory import pool

# A block of this many elements takes at least 0.1 ms, about twice what starting a thread does, and
# its temporaries stay in the second-level cache.
BLOCK = 1 << 16

# Cutting across the axis that is innermost in memory leaves runs at least this long.
SHORTEST_RUN = 64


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
    across = [n for n in form_of(data).order if n != axis] if data.size >= 2 * BLOCK else []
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


def on_threads(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Call `function` on every item, in any order."""
    unclaimed = iter(items)
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for item in unclaimed:
                quiet().run(function, item)
        except BaseException as error:
            errors.append(error)
            list(unclaimed)

    helpers = []
    # The caller does the share of any thread that the system will not give.
    with suppress(RuntimeError):
        for _ in range(min(settings.threads, len(items)) - 1):
            helper = Thread(target=work)
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
