"""The `ndfuse` command."""

from ndfuse.cli._main import main

__all__ = ["main"]
