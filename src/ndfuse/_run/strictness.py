"""Telling whether a program relies on NumPy's floating-point warnings, which regions never give."""

from __future__ import annotations

import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The filters that were last seen, and the answer for them.
_known: tuple[list[Any], bool] = [], False


def _wants(filters: list[Any]) -> bool:
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return True
            if not (message or module or line):
                return False
    return False


def wants_warnings() -> bool:
    """Whether a filter makes a `RuntimeWarning` an error or shows each, as `pytest.warns` does."""
    global _known
    filters, answer = _known
    if filters != warnings.filters:
        _known = (filters := list(warnings.filters)), (answer := _wants(filters))
    return answer
