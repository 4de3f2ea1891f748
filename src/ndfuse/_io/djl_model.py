"""The parameters of a DJL model, found without the network's definition.

The file records neither block classes nor parameter counts. So parameters are found by their
marker, and the metadata between them is checked where possible, so that corruption cannot silently
drop a parameter.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable

from ndfuse._io import djl
from ndfuse._io.entry import Entry
from ndfuse._io.errors import FormatError
from ndfuse._io.java import read_utf
from ndfuse._io.source import Source

SIGNATURE = b"DJL@"

_MARKER = b"\0P\1"
# Matches a parameter marker and the start of its name, or else part of an array. Finding an array
# before a marker means that the file is corrupt.
_LANDMARK = re.compile(rb"\x00P\x01(?=\x00[^\x00][^\x00-\x1f])|\x00\x04NDAR|\x00\x05DENSE")
_LANDMARK_BYTES = 7
_WINDOW_BYTES = 1 << 16


def read(source: Source) -> list[Entry]:
    _read_header(source)
    entries = []
    while True:
        end_of_last = source.offset
        if not _find_parameter(source):
            break
        name = read_utf(source, "a parameter's name")
        # Up to DJL 0.4 the array has no signature.
        is_signed = source.peek(2) == djl.SIGNATURE[:2]
        entry = djl.read_record(source) if is_signed else Entry(name, djl.read_values(source, 1))
        entries.append(entry._replace(name=name))
    source.offset = end_of_last
    if source.remaining <= _WINDOW_BYTES and _is_cut_short(source.peek(source.remaining)):
        raise source.error("the file ends inside a block; it is truncated")
    if not entries:
        raise source.error("found no parameters; the file is truncated, or holds TorchScript")
    source.offset = source.size
    return entries


def _read_header(source: Source) -> None:
    signature, version = source.numbers(">4si", "the signature")
    if (signature, version) != (SIGNATURE, 1):
        raise source.error(f"needs a DJL model of version 1, got {signature!r} {version}", 0)
    read_utf(source, "the model's name")
    read_utf(source, "the model's dtype")
    for _ in range(source.number(">I", "the input count")):
        read_utf(source, "an input's name")
        djl.read_shape(source)
    for _ in range(2 * source.number(">I", "the property count")):
        read_utf(source, "a property")


def _find_parameter(source: Source) -> bool:
    """Move past the next parameter's marker, if there is one."""
    while True:
        window = source.peek(_WINDOW_BYTES)
        if found := _LANDMARK.search(window):
            source.offset += found.start()
            if found[0] != _MARKER:
                raise source.error("found an array outside any parameter; the file is damaged")
            source.offset += len(_MARKER)
            return True
        if len(window) < _WINDOW_BYTES:
            return False
        source.offset += len(window) - _LANDMARK_BYTES


def _inputs(source: Source) -> None:
    for _ in range(source.number(">I", "the input count")):
        djl.read_shape(source)


def _flag(source: Source) -> None:
    source.take(1, "a flag")


def _count(source: Source) -> None:
    source.take(8, "a count")


def _parameter(source: Source) -> None:
    """Reject a block that needs a parameter, since the bytes being checked hold none.

    If they end where its marker should be, the file is truncated. Otherwise the block does not
    match.
    """
    if _MARKER.startswith(source.peek(len(_MARKER))):
        source.need(source.remaining + 1, "a parameter")
    source.offset = -1


# What may follow each version byte in the blocks that DJL itself defines.
_METADATA: dict[bytes, list[list[Callable[[Source], object]]]] = {
    b"\1": [[], [_inputs], [djl.read_shape, djl.read_shape, _parameter]],
    b"\2": [[_inputs], [_inputs, _count, _parameter]],
    b"\3": [[_inputs], [_inputs, _flag]],
    b"\4": [[_count, _count, djl.read_shape, _parameter]],
}


def _is_cut_short(tail: bytes) -> bool:
    """Whether the bytes after the last parameter parse as known blocks but end inside one.

    Anything else is accepted, since it may be the metadata of a user-defined block.
    """
    source = Source("", io.BytesIO(tail), len(tail))
    reached, is_cut = {0}, False
    for start in range(len(tail)):
        if start not in reached:
            continue
        opening = tail[start : start + len(_MARKER)]
        is_cut |= _MARKER.startswith(opening)
        if opening.startswith(b"\0N"):
            reached.add(start + 2)
        for fields in _METADATA.get(opening[:1], ()):
            source.offset = start + 1
            try:
                for field in fields:
                    field(source)
                reached.add(source.offset)
            except FormatError as error:
                is_cut |= "truncated" in error.cause
    return is_cut and len(tail) not in reached
