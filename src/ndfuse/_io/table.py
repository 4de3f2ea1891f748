"""CSV and TSV: cells to numbers and back. Every digit survives a round trip.

A cell that is unreadable or ambiguous raises an error that gives its line and how to fix it.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype, float64, int64, kind_of, uint64
from ndfuse._basics.quiet import quiet
from ndfuse._io import cells
from ndfuse._io.entry import Entry, dense_contents, is_foreign
from ndfuse._io.errors import FormatError
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source
from ndfuse._io.table_rows import BATCH_CELLS, Table
from ndfuse._io.table_text import Text

_INTEGER = re.compile(r"\s*[+-]?\d+\s*")


class _Numbers:
    """Reads cells, with one decimal mark for the whole file."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal or self._find_mark()

    def _find_mark(self) -> str:
        doubt = None
        # In a semicolon-delimited file, the point in 1.234 may well be a thousands separator.
        trusts_points = self._table.text.delimiter != ";"
        doubtful = re.compile("," if trusts_points else "[.,]")
        for lines, flat in self._table.batches():
            # Several points, as in a version number or an IP address, do not prove that commas are
            # decimal.
            proofs = (
                cell for cell in flat if not trusts_points or "," in cell or cell.count(".") < 2
            )
            if mark := cells.proven_mark(proofs):
                return mark
            for at, cell in enumerate(flat if doubt is None else ()):
                if doubtful.search(cell) and cells.is_number(cell):
                    doubt = (lines, flat, at)
                    break
            if doubt is None and trusts_points and "." in "".join(flat):
                break
        if doubt is not None:
            cause = "could have a decimal mark or a thousands mark; pass decimal='.' or ','"
            raise self._table.error(*doubt, cause)
        return "."

    def batches(self) -> Iterator[tuple[list[int], list[str], list[str], Data]]:
        """Yield line numbers, cells, the cells in Python's number syntax, and their values."""
        for lines, flat in self._table.batches():
            spelled = flat
            joined = "\0".join(flat)
            if self._decimal == ",":
                # A point is then a thousands mark, which `float` must not accept.
                spelled = [cell.replace(".", "?").replace(",", ".") for cell in flat]
            try:
                if "_" in joined:
                    raise ValueError("float reads 2024_01 as a number")
                values = np.fromiter(map(float, spelled), float64, len(flat))
            except ValueError:
                spelled = [self._spell(lines, flat, at, cell) for at, cell in enumerate(spelled)]
                values = np.fromiter(map(float, spelled), float64, len(flat))
            yield lines, flat, spelled, values

    def _spell(self, lines: list[int], flat: list[str], at: int, guess: str) -> str:
        if guess.lstrip("-").replace(".", "", 1).isdecimal() and not guess.startswith("--"):
            return guess
        spelled = cells.plain(flat[at], self._decimal)
        if spelled is not None:
            return spelled
        if cells.is_number(flat[at]):
            cause = f"does not use the file's decimal mark, {self._decimal!r}"
        else:
            cause = "is not a number; leave it out with columns=, header= or footer="
        raise self._table.error(lines, flat, at, cause)

    def floats(self, dtype: np.dtype[Any], may_round: bool) -> Data:
        """Return the cells as floats.

        Unless `may_round`, return integers if floats would lose digits.
        """
        parts = []
        exact_below = 2.0 ** (53 if dtype == float64 else 24)
        for lines, flat, spelled, values in self.batches():
            narrowed = quiet().run(values.astype, dtype, copy=False)
            for at in np.flatnonzero(~(np.abs(narrowed) < np.float64(exact_below))).tolist():
                if np.isinf(narrowed[at]) and "inf" not in spelled[at].lower():
                    raise self._table.error(lines, flat, at, f"is too large for {dtype}")
                is_whole = not may_round and _INTEGER.fullmatch(spelled[at])
                if is_whole and Decimal(spelled[at]) != Decimal(float(narrowed[at])):
                    return self._long_integers((lines, flat, at), dtype)
            parts.append(narrowed)
        return np.concatenate(parts)

    def _long_integers(self, cell: tuple[list[int], list[str], int], dtype: np.dtype[Any]) -> Data:
        for wider in (int64, uint64):
            try:
                return self.integers(wider)
            except FormatError:
                continue
        cause = f"would lose digits; pass dtype='{dtype}' to allow it, or read it with columns="
        raise self._table.error(*cell, cause)

    def integers(self, dtype: np.dtype[Any]) -> Data:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        parts = []
        for lines, flat, spelled, values in self.batches():
            whole = []
            for at, (text, value) in enumerate(zip(spelled, values.tolist(), strict=True)):
                number = Decimal(text) if 0 < abs(value) <= 2.0**64 else value
                if not low <= number <= high or number != int(number):
                    raise self._table.error(lines, flat, at, f"does not fit {dtype}")
                whole.append(int(number))
            parts.append(np.array(whole, dtype))
        return np.concatenate(parts)


def _check_options(columns: Any, header: Any, footer: Any, delimiter: Any, decimal: Any) -> None:
    if columns is not None and (isinstance(columns, str | int) or not len(columns)):
        raise ValueError(f"load: columns must list positions or names, got {columns!r}")
    for name, count in (("header", header), ("footer", footer)):
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise ValueError(f"load: {name} must be a number of rows, got {count!r}")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"load: delimiter must be one character, got {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"load: decimal must be '.' or ',', got {decimal!r}")


def _check_skipping(comments: Any, empty_rows: Any) -> None:
    if not isinstance(comments, str | None):
        raise ValueError(f"load: comments must be the text that starts one, got {comments!r}")
    if empty_rows not in (None, "skip", "nan"):
        raise ValueError(f"load: empty_rows must be 'skip' or 'nan', got {empty_rows!r}")


def read(
    source: Source,
    *,
    dtype: DTypeLike | None = None,
    columns: Sequence[int | str] | None = None,
    header: int | None = None,
    footer: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    comments: str | None = None,
    empty_rows: str | None = None,
) -> list[Entry]:
    _check_options(columns, header, footer, delimiter, decimal)
    _check_skipping(comments, empty_rows)
    wanted = settings.default_float if dtype is None else as_dtype(dtype, "load")
    if wanted.kind == "c":
        raise TypeError(f"load: a table holds real numbers, got dtype {wanted}")
    text = Text(source, encoding, delimiter, comments)
    table = Table(text, header, footer, columns, empty_rows, checks_comments=comments is None)
    numbers = _Numbers(table, decimal)
    if kind_of(wanted) == "f":
        # Choosing float32 as the default dtype counts as accepting rounding.
        data = numbers.floats(wanted, may_round=dtype is not None or wanted != float64)
    else:
        data = numbers.integers(wanted)
    return [Entry(None, data.reshape(-1, table.width))]


def write(
    sink: Sink, entries: Sequence[Entry], header: Sequence[str] | None = None, delimiter: str = ","
) -> None:
    data = dense_contents(entries[0], "csv")
    if data.dtype.kind == "c":
        raise TypeError(f"save: csv cannot hold {data.dtype}; save the real and imaginary parts")
    if is_foreign(data):
        raise TypeError(f"save: csv cannot hold {data.dtype}; choose another format")
    if data.ndim not in (1, 2) or not data.size:
        raise ValueError(f"save: csv needs one or two axes and some elements, got {data.shape}")
    data = data.reshape(len(data), -1)
    if header is not None:
        if isinstance(header, str) or len(header) != data.shape[1]:
            raise ValueError(f"save: header needs {data.shape[1]} names, got {header!r:.80}")
        for name in header:
            if not isinstance(name, str) or not cells.is_word(name):
                raise ValueError(f"save: the column name {name!r} would be read back as data")
        _write_rows(sink, [header], delimiter)
    step = BATCH_CELLS // data.shape[1] + 1
    for start in range(0, len(data), step):
        rows = data[start : start + step]
        # A narrow float is written with the digits of its exact value as a float64.
        _write_rows(
            sink, (rows.view(np.uint8) if rows.dtype.kind == "b" else rows).tolist(), delimiter
        )
        sink.advance(rows.nbytes)


def _write_rows(sink: Sink, rows: Sequence[Sequence[Any]], delimiter: str) -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    sink.write(text.getvalue().encode())
