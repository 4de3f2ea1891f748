"""Stopping NumPy's own `shuffle` before it duplicates the rows of an array of ours.

For anything but its own arrays, it runs `x[i], x[j] = x[j], x[i]`. That is right for elements, but
rows are views, so one of each pair would be lost. It has no override protocol: it only calls
`len(x)` and then warns. So `len` makes that warning an error for arrays with rows only.
"""

import re
import warnings
from typing import Any

_MESSAGE = re.compile("you are shuffling a 'NDArray' object")

# The filters for a vector and for an array with rows. A warning that has been shown once is not
# matched against the filters again, so a vector's must never be shown.
FILTERS: Any = [(action, _MESSAGE, UserWarning, None, 0) for action in ("ignore", "error")]


def put_first(wanted: object) -> None:
    """Put one of `FILTERS` ahead of all the program's own, and remove the other."""
    filters: Any = warnings.filters
    filters[:] = [wanted, *(x for x in filters if x[1] is not _MESSAGE)]
