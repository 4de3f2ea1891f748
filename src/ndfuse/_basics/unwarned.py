"""Compiling a program's source again, without repeating its warnings.

`warnings.catch_warnings` will not do: it makes Python forget which warnings it has already shown,
and hides those of other threads.
"""

import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def compile_unwarned(source: "Any", filename: str, flags: int) -> "Any":
    """Return a module's code, or its tree if the flags ask for that."""
    filters: Any = warnings.filters
    filters[:0] = ours = [("ignore", None, x, None, 0) for x in (SyntaxWarning, DeprecationWarning)]
    try:
        return compile(source, filename, "exec", flags, dont_inherit=True)
    finally:
        for entry in ours:
            if entry in filters:
                filters.remove(entry)
