"""Java's `writeUTF` strings, which DJL and ND4J use. The encoding is modified UTF-8."""

import re
import struct

from ndfuse._io.source import Source

_MAX_BYTES = 0xFFFF


def read_utf(source: Source, what: str) -> str:
    start = source.offset
    raw = source.take(source.number(">H", what), what)
    try:
        units = raw.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise source.error(f"needs text for {what}, got {raw[:40]!r}", start) from None
    return units.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass")


def _as_surrogates(match: re.Match[str]) -> str:
    return "".join(map(chr, struct.unpack(">2H", match[0].encode("utf-16-be"))))


def utf(text: str) -> bytes:
    units = re.sub("[\U00010000-\U0010ffff]", _as_surrogates, text)
    raw = units.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")
    if len(raw) > _MAX_BYTES:
        raise ValueError(f"save: needs a name of at most {_MAX_BYTES:,} bytes, got {len(raw):,}")
    return struct.pack(">H", len(raw)) + raw
