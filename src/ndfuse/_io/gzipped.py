"""Gzip around another format. A small file is never inflated without bound."""

from __future__ import annotations

import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ndfuse._io.entry import Entry
from ndfuse._io.sink import Sink
from ndfuse._io.source import CHUNK_BYTES, Source

SIGNATURE = b"\x1f\x8b\x08"

# Tables of real data shrink to a third or a tenth, and a file made to fill a disk to a thousandth.
# One that stays small once it is inflated does no harm at any ratio.
GREATEST_RATIO = 200
HARMLESS_BYTES = 64 << 20

# The default of the gzip command. Python's own, 9, is several times slower on a table.
_LEVEL = 6


@contextmanager
def inflated(source: Source) -> Iterator[Source]:
    """Yield the contents, in a temporary file: readers check sizes against a known length."""
    if source.access == "map":
        raise source.unmappable("it is compressed")
    limit = max(HARMLESS_BYTES, GREATEST_RATIO * source.size)
    source.file.seek(0)
    with tempfile.TemporaryFile() as file, gzip.GzipFile(None, "rb", fileobj=source.file) as packed:
        try:
            while chunk := packed.read(CHUNK_BYTES):
                if file.tell() + len(chunk) > limit:
                    raise source.error(
                        f"the gzip data grows to over {GREATEST_RATIO} times its size; "
                        "if you trust it, pass gzip.open(path)"
                    )
                file.write(chunk)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            cause = f"the gzip data is truncated or damaged: {error}"
            raise source.error(cause, source.file.tell()) from None
        source.offset = source.size
        yield Source(f"{source.name}, inflated", file, file.tell(), access=source.access)


def deflating(write: Callable[..., None]) -> Callable[..., None]:
    """Return the writer that compresses what `write` writes. Equal arrays give equal bytes."""

    def write_gzip(sink: Sink, entries: Sequence[Entry], **options: Any) -> None:
        target: Any = sink
        with gzip.GzipFile("", "wb", _LEVEL, target, mtime=0) as packed:
            file: Any = packed
            write(Sink(file, None, sink.progress), entries, **options)

    return write_gzip
