"""The `ndfuse` command."""

import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = ["main"]


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run the command line, and return its exit status.

    `run` takes its arguments before anything else is imported, since its program pays for each
    import, and may set NumPy's environment variables itself.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["run"]:
        status: int = import_module("ndfuse._run.command").main(arguments[1:])
    else:
        status = import_module("ndfuse.cli._main").main(arguments)
    return status
