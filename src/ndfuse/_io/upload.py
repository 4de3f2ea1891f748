"""Uploading a finished file to an fsspec file system, replacing any existing file.

Clients differ in what `mv` does to an existing file: it may replace it, raise, or silently do
nothing. So no step is trusted, and each is checked by looking at the files afterwards. The old file
is removed only once the new one has been seen in its place.
"""

from __future__ import annotations

import errno
import os
import secrets
from contextlib import suppress
from typing import Any

# On these stores an upload is atomic, and a rename would be a copy.
_OBJECT_STORES = frozenset(("s3", "s3a", "gs", "gcs", "abfs", "az", "memory"))


def protocols(system: Any) -> set[str]:
    return {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)


def hidden_name(suffix: str = "tmp") -> str:
    return f".ndfuse-{secrets.token_hex(8)}.{suffix}"


def upload(local: str, system: Any, path: str) -> None:
    from fsspec.implementations.cached import CachingFileSystem

    if isinstance(system, CachingFileSystem):
        upload(local, system.fs, path)
        # Otherwise the cache would keep serving the old contents.
        system.pop_from_cache(path)
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(system.storage[-1], system.hash_name(path)))
    elif protocols(system) & _OBJECT_STORES:
        system.put_file(local, path)
        # Permission to write to a bucket does not imply permission to read it.
        with suppress(PermissionError):
            _check(system, path, os.path.getsize(local))
    else:
        _upload_and_rename(local, system, path)


def _look(system: Any, path: str) -> dict[str, Any] | None:
    """Return a file's info, or None only if it is known to be absent.

    `exists` is not used, because it returns False after any failure.
    """
    system.invalidate_cache()
    try:
        return dict(system.info(path))
    except FileNotFoundError:
        return None


def _check(system: Any, path: str, size: int | None) -> None:
    found = _look(system, path)
    if found is None:
        raise OSError(errno.EIO, f"save: {path} is missing, though the file system took it")
    if size is not None and found.get("size") not in (size, None):
        raise OSError(errno.EIO, f"save: needs {size:,} bytes in {path}, got {found['size']:,}")


def _can_rename(system: Any) -> bool:
    """Whether the client has its own `mv`. The default copies, which can leave half a file."""
    from fsspec import AbstractFileSystem

    return type(system).mv is not AbstractFileSystem.mv


def _move(system: Any, source: str, target: str, size: int | None) -> None:
    if _can_rename(system):
        # This lets HDFS replace a file in one step. Other clients refuse or ignore the keyword.
        system.mv(source, target, **({"overwrite": True} if "hdfs" in protocols(system) else {}))
    else:
        try:
            system.cp_file(source, target)
            _check(system, target, size)
        except BaseException:
            _discard(system, target)
            raise
        system.rm_file(source)
    if _look(system, source) is not None:
        raise OSError(errno.EIO, f"save: the file system did not rename {source} to {target}")
    _check(system, target, size)


def _discard(system: Any, path: str) -> None:
    with suppress(Exception):
        system.rm_file(path)


def _upload_and_rename(local: str, system: Any, path: str) -> None:
    size = os.path.getsize(local)
    folder = path[: path.rfind("/") + 1]
    new = folder + hidden_name()
    is_only_copy = False
    try:
        system.put_file(local, new)
        _check(system, new, size)
        old = _look(system, path)
        if old is None:
            _move(system, new, path, size)
            return
        if old["type"] == "directory":
            raise IsADirectoryError(f"save: {path} is a directory")
        if _can_rename(system):
            try:
                _move(system, new, path, size)
                return
            except BaseException as error:
                # Some servers delete the old file first, and may then fail.
                is_only_copy = not _is_seen(system, path)
                if is_only_copy:
                    error.add_note(f"save: if {path} is gone, the new file is at {new}")
                if is_only_copy or not isinstance(error, Exception) or not _is_seen(system, new):
                    raise
        _swap(system, new, path, folder + hidden_name("old"), size, old.get("size"))
    except BaseException:
        if not is_only_copy:
            _discard(system, new)
        raise


def _is_seen(system: Any, path: str) -> bool:
    with suppress(Exception):
        return _look(system, path) is not None
    return False


def _swap(system: Any, new: str, path: str, aside: str, size: int, old_size: int | None) -> None:
    """Move the old file aside to make way for the new one, and back if that fails."""
    try:
        _move(system, path, aside, old_size)
        _move(system, new, path, size)
    except BaseException as error:
        with suppress(Exception):
            if _look(system, path) is None:
                _move(system, aside, path, old_size)
        if _is_seen(system, aside) or not _is_seen(system, path):
            error.add_note(f"save: if the old file is not at {path}, it is at {aside}")
        raise
    _discard(system, aside)
