"""Opening zip files, and NumPy's npz, with SciPy's and MXNet 2's sparse members.

A member's claimed size is checked against what its compressed bytes could hold before it is used.
"""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ndfuse._core.handle import adopt
from ndfuse._io import npy
from ndfuse._io.entry import Entry, distinct_names
from ndfuse._io.sink import Sink
from ndfuse._io.source import Access, Source
from ndfuse._sparse import build
from ndfuse._sparse.array import SparseArray

SIGNATURES = (b"PK\3\4", b"PK\5\6")

_NOT_NPY = "not an npy file"
# SciPy also writes bsr and dia. They are unsupported, but listed so that the error can name them.
_SPARSE_FORMATS = ("csr", "csc", "coo", "row_sparse", "bsr", "dia")
_SPARSE_PARTS = (
    "format",
    "shape",
    "data",
    "indices",
    "indptr",
    "row",
    "col",
    "coords",
    "_is_array",
)
_GREATEST_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_LOCAL_HEADER_BYTES = 30
_MAX_NAME_BYTES = 0xFFFF
# `zipfile` reports damage in many ways. A RuntimeError is an encrypted member.
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, UnicodeError)


@contextmanager
def opened(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        archive = zipfile.ZipFile(source.file)
    except (*_DAMAGE, ValueError, OverflowError) as error:
        raise source.error(f"the zip is truncated or damaged: {error}", source.size) from None
    with archive:
        members = archive.infolist()
        if sum(member.compress_size for member in members) > source.size:
            raise source.error("the zip's members claim more bytes than it has")
        if not all(0 <= member.header_offset < source.size for member in members):
            raise source.error("the zip's directory points outside it")
        # If a corrupt length hides the rest of the directory, `zipfile` stops silently. So check
        # the member count in the end record.
        source.offset = max(source.size - 22 - len(archive.comment), 0)
        end = source.peek(12)
        if end[:4] == SIGNATURES[1] and int.from_bytes(end[10:], "little") not in (
            min(len(members), 0xFFFF),
            0xFFFF,
        ):
            raise source.error(f"the zip's directory is damaged after {len(members)} members")
        yield archive
    source.offset = source.size


@contextmanager
def member_of(
    source: Source, archive: zipfile.ZipFile, member: zipfile.ZipInfo, access: Access
) -> Iterator[Source]:
    name = f"{source.name}, member {member.filename!r}"
    source.offset = member.header_offset
    ratio = _GREATEST_RATIOS.get(member.compress_type)
    if ratio is None:
        raise source.error(f"needs {member.filename!r} stored or deflated, got another method")
    if member.file_size > member.compress_size * ratio:
        raise source.error(
            f"{member.filename!r} claims {member.file_size:,} bytes, which its "
            f"{member.compress_size:,} cannot hold"
        )
    try:
        with archive.open(member) as file:
            inner = Source(name, file, member.file_size, access=access, progress=source.progress)
            if access == "map":
                if member.compress_type != zipfile.ZIP_STORED:
                    raise source.unmappable("it is compressed")
                lengths = source.numbers(f"<{_LOCAL_HEADER_BYTES - 4}xHH", "a member's header")
                source.offset += sum(lengths)
                source.need(member.file_size, repr(member.filename))
                inner.pages = source.pages[source.offset : source.offset + member.file_size]
            yield inner
            inner.finish()
    except _DAMAGE as error:
        raise source.error(f"{member.filename!r} is damaged: {error}") from None


def read_npz(source: Source) -> list[Entry]:
    with opened(source) as archive:
        members = [member for member in archive.infolist() if member.filename[-1:] != "/"]
        formats = dict(_sparse_formats(source, archive, members))
        # A sparse array's folder name is a placeholder in `found` until all its parts are read.
        found: list[Entry | str] = []
        parts: dict[str, dict[str, Any]] = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            folder, part = _split(name)
            is_part = folder in formats and part in _SPARSE_PARTS
            if is_part and folder not in parts:
                parts[folder] = {}
                found.append(folder)
            if is_part and part == "format":
                continue
            with member_of(source, archive, member, "read" if is_part else source.access) as inner:
                if is_part:
                    parts[folder][part] = adopt(npy.read(inner)[0].contents)
                elif member.filename != name or inner.peek(len(npy.SIGNATURE)) == npy.SIGNATURE:
                    found.append(npy.read_member(inner, name))
                else:
                    found.append(Entry(name, None, _NOT_NPY))
                    inner.offset = inner.size
        if found and all(isinstance(x, Entry) and x.omission == _NOT_NPY for x in found):
            raise source.error("needs an npy file; the zip is neither npz nor a DL4J model", 0)
        return [
            Entry(x[:-1] or None, _sparse(source, formats[x], parts[x]))
            if isinstance(x, str)
            else x
            for x in found
        ]


def _split(name: str) -> tuple[str, str]:
    folder, slash, part = name.rpartition("/")
    return folder + slash, part


def _sparse_formats(
    source: Source, archive: zipfile.ZipFile, members: Sequence[zipfile.ZipInfo]
) -> Iterator[tuple[str, str]]:
    """Yield each folder, including the root, whose `format` member names a sparse format."""
    names = {member.filename for member in members}
    for member in members:
        folder, part = _split(member.filename)
        if part == "format.npy" and f"{folder}shape.npy" in names:
            with member_of(source, archive, member, "read") as inner:
                shape, _, dtype = npy.read_header(inner)
                if dtype.kind in "SU" and math.prod(shape) == 1:
                    text = inner.take(dtype.itemsize, "a sparse format")
                    format = text.replace(b"\0", b"").decode("ascii", "replace")
                    if format in _SPARSE_FORMATS:
                        yield folder, format
                inner.offset = inner.size


def _sparse(source: Source, format: str, parts: dict[str, Any]) -> SparseArray:
    try:
        data, shape = parts["data"], parts["shape"].tolist()
        match format:
            case "csr":
                return build.csr(data, parts["indices"], parts["indptr"], shape, copy=False)
            case "csc":
                return build.csr(data, parts["indices"], parts["indptr"], shape[::-1]).T
            case "row_sparse":
                return build.row_sparse(data, parts["indices"], shape, copy=False)
            case "coo":
                coordinates = parts["coords"] if "coords" in parts else (parts["row"], parts["col"])
                return build.coo(data, coordinates, shape)
    except KeyError as error:
        raise source.error(f"a {format} array needs a member {error}") from None
    except (TypeError, ValueError) as error:
        raise source.error(str(error)) from None
    raise source.error(f"needs the sparse format csr, csc, coo or row_sparse, got {format!r:.40}")


def write_npz(sink: Sink, entries: Sequence[Entry], compress: bool = False) -> None:
    members = [zipfile.ZipInfo(f"{name}.npy") for name in distinct_names(entries, "npz")]
    for member, entry in zip(members, entries, strict=True):
        npy.contents(entry, "npz")
        if len(member.filename.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"save: npz needs names under 64 KiB, got {entry.name!r:.40}...")
        member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    # With a seekable file, `zipfile` writes the sizes in the local headers, where all readers look.
    file: Any = sink if sink.path is None else sink.file
    with zipfile.ZipFile(file, "w") as archive:
        for member, entry in zip(members, entries, strict=True):
            with archive.open(member, "w", force_zip64=True) as inner:
                npy.write_values(Sink(inner, None, sink.progress), npy.contents(entry, "npz"))
