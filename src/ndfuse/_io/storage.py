"""Opening paths, URLs and file objects. A save to a path or URL is atomic."""

from __future__ import annotations

import io
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeAlias

from ndfuse._io.sink import Sink
from ndfuse._io.source import Access, Progress, Source
from ndfuse._io.upload import hidden_name, protocols, upload

Location: TypeAlias = str | os.PathLike[str] | IO[bytes]
Options: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"(?:\w+::)*([A-Za-z][\w+.-]+)://")
# For each protocol, the pip extra that it needs and the module that the extra installs.
_EXTRAS = {"s3": ("s3", "s3fs"), "s3a": ("s3", "s3fs"), "hdfs": ("hdfs", "hdfs_native")}
_WEB = ("http", "https")
# Each read of a remote file is a request, so it should be long.
_REMOTE_BUFFER_BYTES = 8 << 20


def name_of(location: Location) -> str:
    """Return what to call a location in messages. A URL's password and query are left out."""
    if isinstance(location, str | os.PathLike):
        name = os.fsdecode(location)
        if _URL.match(name):
            name = re.sub(r"://[^/]*@", "://", name)
            return name.partition("?")[0] if name.startswith("http") else name
        return name
    name = getattr(location, "name", "")
    return name if name and isinstance(name, str) else f"<{type(location).__name__}>"


def _resolve(location: Any, options: Options, operation: str) -> tuple[Any, str]:
    """Return an fsspec file system and a path in it. The file system is None for a local path."""
    path = os.fsdecode(location)
    url = _URL.match(path)
    if not url:
        if options:
            raise ValueError(f"{operation}: storage_options needs a URL, got {path!r}")
        return None, os.path.expanduser(path)
    import fsspec

    protocol = url[1]
    if protocol in _WEB and operation == "save":
        raise ValueError(f"save: needs a URL that can be written to, got {name_of(path)}")
    if protocol in _EXTRAS:
        extra, module = _EXTRAS[protocol]
        try:
            __import__(module)
        except ImportError as error:
            raise ImportError(
                f"{operation}: {protocol}:// needs {module}; install it with: "
                f"pip install 'ndfuse[{extra}]'"
            ) from error
    _check_uncut(path[url.start(1) :].partition("::")[0], protocol, operation)
    given = dict(options or {})
    if protocol == "hdfs":
        # A forked child drops fsspec's cached clients, and dropping an HDFS client hangs. In a
        # chain such as simplecache::hdfs://, each file system has options of its own.
        uncached = {"skip_instance_cache": True}
        inner = {"hdfs": uncached | given.get("hdfs", {})} if "::" in path else {}
        given = uncached | given | inner
    try:
        system, path = fsspec.url_to_fs(path, **given)
    except TypeError as error:
        # The SFTP client passes whatever follows a # or ? to SSH as an option.
        if not re.search("url_(fragment|query)", str(error)):
            raise
        raise _cut(path, protocol, "# or ?", operation) from None
    system.invalidate_cache()
    return None if "file" in protocols(system) else system, path


def _check_uncut(url: str, protocol: str, operation: str) -> None:
    """Reject a path that the client would truncate at a ?, # or ;, and so open another file."""
    from fsspec import get_filesystem_class

    path = url.partition("://")[2].partition("/")[2]
    # A query such as ?token=... is meant for the client, if the client takes any.
    marks = re.search("[?#;]" if protocol == "hdfs" else r"[#;]|\?(?!\w+=)", path)
    # A client strips the protocol again on each call, and may truncate the path only the second
    # time.
    strip = get_filesystem_class(protocol)._strip_protocol
    if marks and protocol not in _WEB and marks[0] not in strip(strip(url)):
        raise _cut(url, protocol, marks[0], operation)


def _cut(url: str, protocol: str, mark: str, operation: str) -> ValueError:
    return ValueError(f"{operation}: {protocol}:// needs a path without {mark}, got {name_of(url)}")


def exists(location: str, options: Options = None) -> bool:
    system, path = _resolve(location, options, "save")
    return os.path.lexists(path) if system is None else bool(system.exists(path))


def _check_file(file: Any, method: str, operation: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{operation}: needs a file opened in binary mode, got a text file")
    if not hasattr(file, method):
        hint = "; nd.decode takes bytes" if isinstance(file, bytes) and method == "read" else ""
        raise TypeError(
            f"{operation}: needs a path, a URL or a binary file, got {type(file).__name__}{hint}"
        )


class _Rest(io.RawIOBase):
    """The rest of a file object from its current position, using only `read`, `seek` and `tell`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self._start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, room: Any, /) -> int:
        count = min(len(room), self.size - self._position, _REMOTE_BUFFER_BYTES)
        if count <= 0 or self._position < 0:
            return 0
        self._file.seek(self._start + self._position)
        data = self._file.read(count)
        room[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def reading(
    location: Location, options: Options, access: Access, progress: Progress | None = None
) -> Iterator[Source]:
    name = name_of(location)
    with ExitStack() as stack:
        file: Any = location
        system = path = None
        if isinstance(location, str | os.PathLike):
            system, path = _resolve(location, options, "load")
            if system is None:
                file = stack.enter_context(open(path, "rb"))
            elif "http" in protocols(system):
                file = stack.enter_context(system.open(path, "rb", block_size=0))
            else:
                file = stack.enter_context(system.open(path, "rb", cache_type="none"))
        _check_file(file, "read", "load")
        is_web = system is not None and "http" in protocols(system)
        can_seek = not is_web and hasattr(file, "seekable") and file.seekable()
        if path is not None and system is None and can_seek:
            size = os.fstat(file.fileno()).st_size
            yield Source(name, file, size, path=path, access=access, progress=progress)
            return
        if access == "map":
            raise ValueError(f"load: mmap=True needs the path of a local file, got {name}")
        if not can_seek:
            # Copy the stream to a temporary file, because size checks need a known length.
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
            file.seek(0)
        rest = _Rest(file)
        buffer_bytes = io.DEFAULT_BUFFER_SIZE if system is None else _REMOTE_BUFFER_BYTES
        buffered = stack.enter_context(io.BufferedReader(rest, buffer_bytes))
        yield Source(name, buffered, rest.size, access=access, progress=progress)


@contextmanager
def writing(
    location: Location, options: Options, progress: Progress | None = None
) -> Iterator[Sink]:
    if not isinstance(location, str | os.PathLike):
        _check_file(location, "write", "save")
        yield Sink(location, None, progress)
        return
    system, path = _resolve(location, options, "save")
    if system is not None:
        with tempfile.TemporaryDirectory() as folder:
            staged = os.path.join(folder, "upload")
            with open(staged, "wb") as file:
                yield Sink(file, staged, progress)
            upload(staged, system, path)
    elif not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        # A pipe or a device must not be replaced. A directory fails here.
        with open(path, "wb") as file:
            yield Sink(file, None, progress)
    else:
        with _replacing(path) as (file, staged):
            yield Sink(file, staged, progress)


def _replace(staged: str, path: str) -> None:
    try:
        os.replace(staged, path)
    except PermissionError as error:
        if sys.platform == "win32":
            error.strerror = (
                "save: Windows cannot replace a file that is open or mapped; drop the arrays that "
                "were loaded from it with mmap=True, or save under another name"
            )
        raise


@contextmanager
def _replacing(given: str) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a temporary file that atomically replaces `given`, or its link's target, on success."""
    path = os.path.realpath(given)
    staged = os.path.join(os.path.dirname(path), hidden_name())
    mode = 0o666
    is_new = not os.path.exists(path)
    try:
        if not is_new:
            # Check write permission, since a rename would replace even a read-only file.
            os.close(os.open(path, os.O_WRONLY))
            mode = stat.S_IMODE(os.stat(path).st_mode)
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if is_new:
                mode = stat.S_IMODE(os.stat(staged).st_mode)
            yield file, staged
        # Reopen by name, because a library that was given the path may have replaced the file.
        with open(staged, "rb+") as written:
            os.fsync(written.fileno())
        os.chmod(staged, mode)
        _replace(staged, path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, given) from None
    finally:
        with suppress(OSError):
            os.unlink(staged)
