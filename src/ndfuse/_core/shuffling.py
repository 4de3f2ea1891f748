"""Stopping NumPy's own `shuffle` before it duplicates the rows of an array of ours.

For anything but its own arrays, it runs `x[i], x[j] = x[j], x[i]`. That is right for elements, but
rows are views, so one of each pair would be lost. It offers no protocol to step in: it only calls
`len(x)` and then warns. So `len` makes that warning an error for arrays with rows only.
"""

import re
import warnings
from typing import Any

_FILTER: Any = ("error", re.compile("you are shuffling a 'NDArray' object"), UserWarning, None, 0)

is_refused = False


def refuse(has_rows: bool) -> None:
    """Put the filter ahead of any that would silence the warning, or take it away."""
    global is_refused
    filters: Any = warnings.filters
    is_refused = has_rows
    if not (has_rows and filters and filters[0] is _FILTER):
        filters[:] = [_FILTER] * has_rows + [x for x in filters if x is not _FILTER]
