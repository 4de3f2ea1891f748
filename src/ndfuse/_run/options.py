"""What the user has asked of this process's run."""

from collections.abc import Callable
from typing import Any


class Options:
    """
    Attributes:
        is_exact: Leave to NumPy whatever would be rounded differently.
        is_forced: Compile all that is reached, without waiting for it to be hot.
        is_checked: Run each region's first executions as Python too, and compare.
        included: The installed packages that count as the user's own.
        observers: Each is given every job and its new region, and may replace the region's `run`.
        obstacles: For a report: by file and line, why estimates took a statement not to compile.
    """

    def __init__(self) -> None:
        self.is_exact = self.is_forced = self.is_checked = False
        self.included: set[str] = set()
        self.observers: list[Callable[[Any, Any], None]] = []
        self.obstacles: dict[tuple[str, int], str] | None = None


options = Options()
