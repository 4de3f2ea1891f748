"""Show a file's format, and the name, shape and dtype of each array in it."""

import argparse
import json
import math
from typing import Any

import numpy as np
from rich.cells import cell_len
from rich.filesize import decimal

from ndfuse._basics.dtypes import Data
from ndfuse._io import files, storage
from ndfuse._io.entry import Entry, is_foreign
from ndfuse.cli import _options

_CHUNK_ELEMENTS = 1 << 16
_STATISTICS = ("min", "max", "mean", "std", "nan", "inf")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="a path, or a URL such as s3://bucket/model.params")
    add("--stats", action="store_true", help="also read the values, and summarise the finite ones")
    add("--json", action="store_true", help="print JSON")
    _options.add_reading_options(parser)


def _statistics(stored: Data, size: int) -> dict[str, Any]:
    """Summarise `size` elements, of which those not stored are 0. Complex ones go by magnitude."""
    flat = stored.ravel("K")
    count, mean, deviation = size - flat.size, 0.0, 0.0
    extremes: list[Any] = [0] if count else []
    nans = infinities = 0
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        chunk = flat[start : start + _CHUNK_ELEMENTS]
        if chunk.dtype.kind not in "biu":
            chunk = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
            nans += int(np.isnan(chunk).sum())
            infinities += int(np.isinf(chunk).sum())
            chunk = chunk[np.isfinite(chunk)]
        if not chunk.size:
            continue
        extremes += [chunk.min().item(), chunk.max().item()]
        # Scaled by a power of two, so that no square overflows.
        scale = math.ldexp(0.5, math.frexp(max(map(abs, extremes[-2:])))[1])
        scaled = chunk / np.float64(scale)
        own_mean, own_deviation = float(scaled.mean()) * scale, float(scaled.std()) * scale
        count += chunk.size
        share = chunk.size / count
        mixing = math.sqrt(share * (1 - share))
        deviation = math.hypot(
            deviation * math.sqrt(1 - share),
            own_deviation * math.sqrt(share),
            own_mean * mixing - mean * mixing,
        )
        mean = mean * (1 - share) + own_mean * share
    summary = (min(extremes), max(extremes), mean, deviation) if count else (None,) * 4
    return dict(zip(_STATISTICS, (*summary, nans, infinities), strict=True))


def _describe(entry: Entry, has_values: bool) -> dict[str, Any]:
    name, array, omission, _ = entry
    if array is None:
        kind = f"not read: {omission}" if omission else "none"
        return {"name": name, "shape": None, "dtype": None, "storage": kind, "bytes": 0}
    found = {
        "name": name,
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "storage": "dense" if isinstance(array, np.ndarray) else array.sparse_format,
        "bytes": array.nbytes,
    }
    if has_values and (array.dtype.name.startswith("float") or not is_foreign(array)):
        stored = array if isinstance(array, np.ndarray) else array.data.numpy()
        with np.errstate(all="ignore"):
            found |= _statistics(stored, array.size)
    return found


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if key == "name":
        # A name comes from the file, and must not reach the terminal as control codes.
        return str(value) if value and value.isprintable() else repr(value)
    if key == "bytes":
        return decimal(value)
    if key == "shape":
        return str(tuple(value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _print_table(arrays: list[dict[str, Any]], has_values: bool) -> None:
    keys = ["name", "shape", "dtype", "storage", "bytes", *(_STATISTICS if has_values else ())]
    rows = [["#", *(key.replace("bytes", "size") for key in keys)]]
    rows += [[str(n), *(_shown(key, x.get(key)) for key in keys)] for n, x in enumerate(arrays)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (x + " " * (width - cell_len(x)) for x, width in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())


def run(arguments: argparse.Namespace) -> None:
    options = _options.storage_options(arguments, arguments.file)
    with (
        _options.one_line_errors(),
        storage.reading(arguments.file, options, "read" if arguments.stats else "skip") as source,
    ):
        format, entries = files.read(source, **_options.table_options(arguments))
    arrays = [_describe(entry, arguments.stats) for entry in entries]
    if arguments.json:
        record = {"file": source.name, "format": format.name, "bytes": source.size}
        print(json.dumps({**record, "arrays": arrays}, indent=1))
        return
    count = f"{len(arrays)} array{'' if len(arrays) == 1 else 's'}"
    print(f"{source.name}: {format.name}, {count}, {decimal(source.size)}")
    if arrays:
        _print_table(arrays, arguments.stats)
