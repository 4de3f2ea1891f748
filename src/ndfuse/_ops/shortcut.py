"""One NumPy call in place of a composition, for small arrays that nothing is watching.

The composition is the definition: it words the errors, and it is what gradients, managers and
tracing see. A shortcut must give the same values and layout, and refuse whatever it refuses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndfuse._basics.config import settings
from ndfuse._basics.quiet import quiet
from ndfuse._core import handle
from ndfuse._core.handle import adopt

if TYPE_CHECKING:
    from ndfuse._array.ndarray import NDArray


def shortcut(function: Callable[..., Any], *args: Any) -> NDArray | None:
    """Return what `function` makes of the arrays' data, or None if the composition has to run."""
    given = []
    for arg in args:
        if type(arg) is handle.Array:
            data = arg._data
            if data is None or data.size >= settings.shortcut_below or not arg._storage.is_plain:
                return None
            arg = data
        given.append(arg)
    try:
        return adopt(quiet().run(function, *given))
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
