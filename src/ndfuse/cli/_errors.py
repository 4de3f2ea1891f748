"""Failures that a subcommand reports in one line, with no traceback."""

from pathlib import Path


class CommandError(Exception):
    """The command could not do its job."""

    status = 1


class UsageError(CommandError):
    """The arguments ask for something that cannot be done."""

    status = 2


def check_destination(path: Path) -> None:
    """Refuse a path that cannot name a new file now, and not after minutes of work."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")
