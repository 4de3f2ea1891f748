"""Object code kept on disk between runs. Any fault is a miss, and never an error.

The files hold machine code, so only a directory that belongs to this user and that nobody else
can write to is used. Each file starts with a checksum of its name and contents.
"""

import os
import stat
import sys

# This is `hashlib.blake2b`. Importing that would load OpenSSL, which takes 3 ms.
from _blake2 import blake2b
from contextlib import suppress

import llvmlite

from ndfuse._basics import tuning
from ndfuse._basics.config import settings

_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 16
_KEY_BYTES = 20


def key_for(text: str) -> str:
    """Return the key of what this version of LLVM makes of something that `text` identifies."""
    return blake2b(f"{llvmlite.__version__} {text}".encode(), digest_size=_KEY_BYTES).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return blake2b(key.encode() + code, digest_size=_CHECKSUM_BYTES).digest()


def _is_private(path: str, status: os.stat_result) -> bool:
    if sys.platform == "win32":
        from ndfuse._backends.cpu import windows_access

        return windows_access.is_private(path)
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _directory(folder: str = "kernels") -> str:
    """Return a directory of the cache, or raise OSError if there is none that can be trusted."""
    if not settings.cache_dir:
        raise FileNotFoundError("the kernel cache is switched off")
    path = os.path.join(settings.cache_dir, folder)
    os.makedirs(path, mode=0o700, exist_ok=True)
    if not _is_private(path, os.stat(path)):
        raise PermissionError(f"others can write to {path}")
    return path


def read(key: str, folder: str = "kernels") -> bytes | None:
    with suppress(OSError), open(os.path.join(_directory(folder), key + _SUFFIX), "rb") as file:
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
        if _is_private(file.name, os.fstat(file.fileno())) and checksum == _checksum(key, code):
            return code
    return None


def write(key: str, code: bytes, folder: str = "kernels") -> None:
    import tempfile  # A process that only reads the cache is spared its 4 ms.

    with suppress(OSError):
        directory = _directory(folder)
        descriptor, partial = tempfile.mkstemp(_SUFFIX, dir=directory)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(partial, os.path.join(directory, key + _SUFFIX))
        except OSError:
            # The disk is full, or on Windows another process is reading the same entry.
            os.unlink(partial)
        # Keys are hashes, so this lists the directory on one write in 256.
        if key.startswith("00"):
            trim(directory)


def _entries(directory: str) -> list[os.DirEntry[str]]:
    return [entry for entry in os.scandir(directory) if entry.name.endswith(_SUFFIX)]


def trim(directory: str) -> None:
    """Delete the files that were used longest ago, until the rest fit the size limit."""
    room = tuning.DISK_CACHE_BYTES
    for entry in sorted(_entries(directory), key=lambda entry: -entry.stat().st_atime):
        room -= entry.stat().st_size
        if room < 0:
            os.unlink(entry.path)


def describe() -> str:
    """Return where kernels are kept and how many there are, or why none can be."""
    try:
        directory = _directory()
        sizes = [entry.stat().st_size for entry in _entries(directory)]
    except OSError as error:
        return f"not used: {error}"
    state = "" if os.access(directory, os.W_OK) else ", not writable"
    return f"{directory}: {len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB{state}"
