"""What Java writes for DJL and ND4J: `writeUTF` strings, in modified UTF-8, and objects."""

import re
import struct

from ndfuse._io.entry import Entry
from ndfuse._io.source import Source

OBJECT_SIGNATURE = b"\xac\xed\0\5"
OBJECT = "a Java-serialised object, which is never loaded"

_MAX_BYTES = 0xFFFF


def read_utf(source: Source, what: str) -> str:
    start = source.offset
    raw = source.take(source.number(">H", what), what)
    try:
        units = raw.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise source.error(f"needs text for {what}, got {raw[:40]!r}", start) from None
    return units.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass")


def skip_object(source: Source, name: str) -> Entry:
    """Pass over the serialised object that ends a file. Only running its classes could read it."""
    start = source.offset
    if source.take(len(OBJECT_SIGNATURE), name) != OBJECT_SIGNATURE:
        raise source.error(f"needs a Java-serialised object for {name}", start)
    source.offset = source.size
    return Entry(name, None, OBJECT)


def _as_surrogates(match: re.Match[str]) -> str:
    return "".join(map(chr, struct.unpack(">2H", match[0].encode("utf-16-be"))))


def utf(text: str) -> bytes:
    units = re.sub("[\U00010000-\U0010ffff]", _as_surrogates, text)
    raw = units.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")
    if len(raw) > _MAX_BYTES:
        raise ValueError(f"save: needs a name of at most {_MAX_BYTES:,} bytes, got {len(raw):,}")
    return struct.pack(">H", len(raw)) + raw
