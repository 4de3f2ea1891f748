"""ND4J's `writeTxt` format, which is nearly JSON. It records no dtype."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, kind_of
from ndfuse._basics.layout import Shape
from ndfuse._basics.quiet import quiet
from ndfuse._io.entry import Entry, dense_contents
from ndfuse._io.nd4j import check_shape
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source

OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"filefrom')

_HEADER = re.compile(
    OPENING.pattern + rb'(?P<old>:"|":)\s*"\w*",\s*"ordering(?::"|":)\s*"(?P<order>[cf])",'
    rb'\s*"shape":\s*\[(?P<shape>\s*(?:\d{1,19}\s*(?:,\s*\d{1,19}\s*)*)?)\],\s*"data":'
)
_CELL = re.compile(rb"[^\s\[\],]+")
_CELL_WIDTH = 25
_CELLS_AT_ONCE = 1 << 14


def read(source: Source) -> list[Entry]:
    header = _HEADER.match(source.peek(4096))
    if not header:
        raise source.error('needs the keys "filefrom", "ordering", "shape" and "data", in order')
    source.offset = start = header.end()
    shape = source.checked([int(extent) for extent in _CELL.findall(header["shape"])], 8)
    body = source.take(source.remaining, "the values").rstrip()
    if not body.endswith(b"}"):
        raise source.error("needs a closing }; the file is truncated")
    body = body[:-1]
    if header["old"] == b':"':
        # Before 1.0 a comma between digits separates thousands.
        body = re.sub(rb"(?<=\d),(?=\d)", b"", body)
    size = math.prod(shape)
    if size > len(body) or _outline(body) != _expected_outline(shape):
        raise source.error(f"the values are not nested as the shape {shape} says", start)
    try:
        numbers = (float(cell[0].replace("∞".encode(), b"inf")) for cell in _CELL.finditer(body))
        data = np.fromiter(numbers, np.float64)
    except ValueError as error:
        raise source.error(f"needs numbers: {error!s:.100}", start) from None
    if data.size != size:
        raise source.error(f"needs {size:,} numbers for shape {shape}, got {data.size:,}", start)
    order: Any = header["order"].decode().upper()
    data = quiet().run(data.reshape(shape).astype, settings.default_float, order, copy=False)
    return [Entry(None, data)]


def _outline(body: bytes) -> bytes:
    return body.translate(None, bytes(set(range(256)) - set(b"[],")))


def _expected_outline(shape: Shape) -> bytes:
    if 0 in shape:
        return b"[]"
    outline = b""
    for extent in reversed(shape):
        outline = b"[" + ((outline + b",") * extent)[:-1] + b"]"
    return outline


def _spelled(number: float) -> str:
    """Format a number with its shortest round-trip digits, padded as Java's formatter does."""
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    if not number:
        return "-0.0" if math.copysign(1, number) < 0 else "0"
    return f"{Decimal(repr(number)):.18E}".replace("E+", "E")


def _pieces(data: Data, depth: int) -> Iterator[str]:
    yield "["
    if data.ndim == 1:
        for start in range(0, len(data), _CELLS_AT_ONCE):
            numbers = data[start : start + _CELLS_AT_ONCE].tolist()
            cells = ",".join(_spelled(number).rjust(_CELL_WIDTH) for number in numbers)
            yield "," + cells if start else cells
    else:
        for position, part in enumerate(data):
            if position:
                yield ", " + "\n" * (data.ndim - 1) + " " * depth
            yield from _pieces(part, depth + 1)
    yield "]"


def write(sink: Sink, entries: Sequence[Entry]) -> None:
    data = dense_contents(entries[0], "nd4j_text")
    if kind_of(data.dtype) != "f":
        raise TypeError(f"save: nd4j_text needs floats, got {data.dtype}; convert it with astype")
    check_shape(data, "nd4j_text")
    order = "f" if data.flags.fnc else "c"
    header = f'"filefrom": "dl4j",\n"ordering": "{order}",\n"shape":\t{list(data.shape)},\n"data":'
    sink.write(f"{{\n{header}\n".encode())
    for piece in _pieces(data, 1) if data.ndim else [_spelled(data.item())]:
        sink.write(piece.encode())
    sink.write(b"\n}\n")
    sink.advance(data.nbytes)
