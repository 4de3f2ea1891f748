"""CSV and TSV, split by the standard library's reader. Every digit survives a round trip.

A cell that has no reading, or two, is an error that names its line and the way out.
"""

from __future__ import annotations

import csv
import io
import operator
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ndfuse._basics.config import settings
from ndfuse._basics.dtypes import Data, as_dtype, float64, int64, kind_of, uint64
from ndfuse._basics.quiet import quiet
from ndfuse._io import cells
from ndfuse._io.entry import Entry, dense_contents
from ndfuse._io.errors import FormatError
from ndfuse._io.sink import Sink
from ndfuse._io.source import Source
from ndfuse._io.table_layout import Layout, Row, filled_width, find_delimiter, find_layout

# The layout is judged from this many rows, or from fewer that have this many characters.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 1 << 16
# Cells are converted this many at a time, so few exist as Python strings.
_BATCH_CELLS = 1 << 14
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DECLARATION = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
_COMMENT = re.compile(r"#\s|```")
_SUMMARY = re.compile(r"\s*(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean):?\s*", re.I)
_INTEGER = re.compile(r"\s*[+-]?\d+\s*")

NumberedRow = tuple[int, Row]


class _Text:
    """A file's rows, and errors that point into it."""

    def __init__(self, source: Source, encoding: str | None, delimiter: str | None) -> None:
        from charset_normalizer import from_bytes

        self._source = source
        self._raw = source.take(source.remaining, "the text").removesuffix(b"\x1a")
        if encoding is None:
            # Its own ranking goes by how much like prose the text looks, which numbers do not.
            fitting = from_bytes(self._raw, threshold=float("inf"), cp_isolation=_ENCODINGS)
            if not fitting:
                raise source.error("cannot tell the text's encoding; pass encoding=", 0)
            encoding = min((match.encoding for match in fitting), key=_ENCODINGS.index)
        self._encoding = encoding
        declared = _DECLARATION.match(next(self._lines(), "").lstrip("\ufeff"))
        self._has_declaration = bool(declared)
        self.is_guessed = not (delimiter or declared)
        self.delimiter = delimiter or (declared and declared[1]) or self._find_delimiter()

    def _lines(self) -> Iterator[str]:
        try:
            yield from io.TextIOWrapper(io.BytesIO(self._raw), self._encoding, newline="")
        except UnicodeError as error:
            raise self._source.error(f"needs text in {self._encoding}: {error}", 0) from None

    def _content(self) -> Iterator[str]:
        """The lines, with blank ones in place of those that are no part of the table."""
        lines = self._lines()
        first = "" if self._has_declaration and next(lines) else next(lines, "").lstrip("\ufeff")
        return ("" if _COMMENT.match(line) else line for line in chain([first], lines))

    def _find_delimiter(self) -> str:
        return find_delimiter(list(islice(filter(str.strip, self._content()), _SAMPLE_ROWS)))

    def rows(self) -> Iterator[NumberedRow]:
        """Give each row that is not blank, after the number of its last line."""
        lines = self._content()
        if self.delimiter == " ":
            lines = map(str.strip, lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    yield reader.line_num, row
        except csv.Error as error:
            raise self.error(reader.line_num, f"the quoting is broken: {error}") from None

    def error(self, line: int, cause: str) -> FormatError:
        before = "".join(islice(self._lines(), line - 1))
        offset = len(before.encode(self._encoding, "replace")) if before else 0
        return self._source.error(f"line {line}: {cause}", offset)


class _Table:
    """The chosen columns of the rows of data."""

    def __init__(
        self,
        text: _Text,
        header: int | None,
        footer: int | None,
        columns: Sequence[int | str] | None,
    ):
        self.text = text
        self.footer = footer
        self.stop = max(sum(1 for _ in text.rows()) - footer, 0) if footer else None
        sample, characters = [], 0
        for _, row in islice(text.rows(), self.stop):
            sample.append(row)
            characters += sum(map(len, row))
            extra = len(sample) - (header or 0)
            if extra >= _SAMPLE_ROWS or (extra > 3 and characters > _SAMPLE_CHARACTERS):
                break
        layout = find_layout(sample, header)
        if layout is None:
            raise text.error(1, "needs a table of numbers, but found no row of them")
        self.layout: Layout = layout
        self.columns = None if columns is None else [self._position(key) for key in columns]
        self.width = layout.width if self.columns is None else len(self.columns)
        if text.is_guessed:
            self._check_split(sample)
        if columns is None:
            self._drop_margins(sample[layout.start :])

    def _position(self, key: int | str) -> int:
        names, width = self.layout.names[: self.layout.width], self.layout.width
        if isinstance(key, str):
            found = [n for n, name in enumerate(names) if name == key]
            found = found or [
                n for n, name in enumerate(names) if name.casefold() == key.casefold()
            ]
            if len(found) != 1:
                raise ValueError(f"load: needs one column named {key!r}, got {names!r:.200}")
            return found[0]
        if not -width <= operator.index(key) < width:
            raise ValueError(f"load: needs columns from 0 to {width - 1}, got {key}")
        return key % width

    def batches(self) -> Iterator[tuple[list[int], list[str]]]:
        """Give some rows' line numbers, and their cells end to end."""
        start, width, needed, _ = self.layout
        rows = islice(self.text.rows(), start, self.stop)
        while batch := list(islice(rows, _BATCH_CELLS // width + 1)):
            flat: list[str] = []
            for line, row in batch:
                if len(row) != width:
                    if len(row) < needed or filled_width(row) > width:
                        cause = f"needs {width} cells like the other rows, got {len(row)}"
                        raise self.text.error(line, cause)
                    row = (row + [""] * width)[:width]
                flat += row if self.columns is None else [row[n] for n in self.columns]
            yield [line for line, _ in batch], flat
        # Its label may be in a column that was not chosen, where nothing else would notice it.
        if self.footer is None and _SUMMARY.fullmatch(label := next(filter(str.strip, row), "")):
            cause = f"{label!r} looks like a summary; pass footer=1 to drop it, or 0 to keep it"
            raise self.text.error(line, cause)

    def error(self, lines: list[int], flat: list[str], at: int, cause: str) -> FormatError:
        row, column = divmod(at, self.width)
        column = column if self.columns is None else self.columns[column]
        return self.text.error(lines[row], f"{flat[at][:60]!r} in column {column} {cause}")

    def _drop_margins(self, sample: list[Row]) -> None:
        """Drop blank, nameless columns at the sides, as a trailing delimiter makes."""
        width = self.layout.width
        rows = (self.layout.names, *sample)
        used = {n for row in rows for n, cell in enumerate(row[:width]) if cell.strip()}
        if not {0, width - 1} <= used:
            for _, flat in self.batches():
                used |= {n for n in range(width) if any(map(str.strip, flat[n::width]))}
            self.columns = list(range(min(used), max(used) + 1))
            self.width = len(self.columns)

    def _check_split(self, sample: list[Row]) -> None:
        """Under a single name, 1,5 or 1 234 is as likely one number as two."""
        start, width, _, names = self.layout
        delimiter = self.text.delimiter
        if sum(map(bool, names)) == 1 < width and len(sample[start - 1]) == 1:
            wholes = [delimiter.join(row) for row in sample[start:]]
            if all(map(cells.is_number, wholes)):
                line, _ = next(islice(self.text.rows(), start, None))
                cause = f"{wholes[0][:60]!r} could be one cell or {width}; pass delimiter="
                raise self.text.error(line, f"{cause}';' for one, or {delimiter!r}")


class _Numbers:
    """Reads cells, with one decimal mark for the whole file."""

    def __init__(self, table: _Table, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal or self._find_mark()

    def _find_mark(self) -> str:
        doubt = None
        # Where semicolons part the cells, 1.234 may well be over a thousand.
        trusts_points = self._table.text.delimiter != ";"
        doubtful = re.compile("," if trusts_points else "[.,]")
        for lines, flat in self._table.batches():
            # A version number or an address is no proof of decimal commas.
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
        """Give line numbers, cells, the cells in Python's spelling, and their values."""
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
        """Unless `may_round`, whole numbers that floats would change are read as integers."""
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
) -> list[Entry]:
    _check_options(columns, header, footer, delimiter, decimal)
    wanted = settings.default_float if dtype is None else as_dtype(dtype, "load")
    if wanted.kind == "c":
        raise TypeError(f"load: a table holds real numbers, got dtype {wanted}")
    table = _Table(_Text(source, encoding, delimiter), header, footer, columns)
    numbers = _Numbers(table, decimal)
    if kind_of(wanted) == "f":
        # Whoever has chosen float32 as the default has accepted rounding.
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
    if data.ndim not in (1, 2) or not data.size:
        raise ValueError(f"save: csv needs one or two axes and some elements, got {data.shape}")
    data = data.reshape(len(data), -1)
    if header is not None:
        if isinstance(header, str) or len(header) != data.shape[1]:
            raise ValueError(f"save: header needs {data.shape[1]} names, got {header!r:.80}")
        for name in header:
            if not isinstance(name, str) or cells.is_number(name) or cells.is_missing(name):
                raise ValueError(f"save: the column name {name!r} would be read back as data")
        _write_rows(sink, [header], delimiter)
    step = _BATCH_CELLS // data.shape[1] + 1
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
