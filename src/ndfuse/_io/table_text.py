"""Splitting a text file into rows of cells. Only blank lines and comments are skipped here."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from ndfuse._io import cells
from ndfuse._io.errors import FormatError
from ndfuse._io.source import Source

Row = list[str]
# The number of the line that a row starts on, and the row.
NumberedRow = tuple[int, Row]

# The delimiter and the layout are judged from this many rows.
SAMPLE_ROWS = 100

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# In order of precedence: a comma may be part of a number, and the others cannot.
_DELIMITERS = "\t;|,"
_DECLARATION = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
_FENCE = r"```\w*\s*$"
# A # that starts a comment. Not a spreadsheet error such as #N/A or #DIV/0!, and not a run of #
# followed by a delimiter: those are cells.
_HASH = rf" *(?!(?:{cells.SPREADSHEET_ERROR})(?:[\s,;|]|$)|##+[,;|\t])#"
_SPACED_HASH = r" *#+\s"


def _may_hold_numbers(line: str) -> bool:
    return bool(re.search(r"\d|nan|inf|true|false", line, re.IGNORECASE))


def _unquoted(lines: Iterable[str]) -> list[str]:
    """Return one line for each row, with a placeholder for whatever is in quotes."""

    def stand_in(quoted: re.Match[str]) -> str:
        return "0" if cells.is_number(quoted[0]) else "_"

    rows = re.split(r"[\r\n]+", re.sub(r'"[^"]*"', stand_in, "".join(lines)).rstrip("\r\n"))
    # The lines may end inside a quoted cell.
    return rows[:-1] if len(rows) > 1 and '"' in rows[-1] else rows


def _find_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that most lines of numbers have."""
    candidates = list(filter(_may_hold_numbers, lines[1:])) or lines
    # Titles come first, so the later lines are more representative.
    witnesses = candidates[len(candidates) // 2 :]
    common = [x for x in _DELIMITERS if 2 * sum(x in line for line in witnesses) > len(witnesses)]

    def merit(delimiter: str) -> tuple[bool, bool]:
        """Rank a delimiter.

        If it isolates no number, or some line lacks it, it may be just text.
        """
        parts = (part for line in witnesses for part in line.split(delimiter))
        return any(map(cells.is_number, parts)), all(delimiter in line for line in lines)

    best = max(common, key=merit, default=",")
    if common and merit(best)[0]:
        return best
    for line in witnesses:
        numbers = list(map(cells.is_number, line.split()))
        # In "5 %" the space is inside a number, but "mon 1.5" is two cells.
        if len(numbers) > 1 and (all(numbers) or (any(numbers) and not cells.is_number(line))):
            return " "
    has_gaps = not common and _has_gaps(lines) and not all(x.endswith(" ") for x in lines[1:])
    return " " if has_gaps else best


def _has_gaps(lines: Sequence[str]) -> bool:
    """Whether cells are separated by single spaces and some are empty, as pandas writes them."""
    names, *rows = (line.split(" ") for line in lines)
    return (
        len(names) > 1
        and all(names[1:])
        and not any(map(cells.is_number, names))
        and all(len(row) == len(names) for row in rows)
        and any(list(map(bool, row)) != list(map(bool, names)) for row in rows)
    )


class Text:
    """A file's rows, and errors that point into it."""

    def __init__(
        self, source: Source, encoding: str | None, delimiter: str | None, comments: str | None
    ) -> None:
        from charset_normalizer import from_bytes

        self._source = source
        self._raw = source.take(source.remaining, "the text").removesuffix(b"\x1a")
        if encoding is None:
            # Ignore charset_normalizer's ranking, which scores how much the text looks like prose.
            fitting = from_bytes(self._raw, threshold=float("inf"), cp_isolation=_ENCODINGS)
            if not fitting:
                raise source.error("cannot tell the text's encoding; pass encoding=", 0)
            encoding = min((match.encoding for match in fitting), key=_ENCODINGS.index)
        self._encoding = encoding
        declared = _DECLARATION.match(next(self._lines(), "").lstrip("\ufeff"))
        self._has_declaration = bool(declared)
        self._comment = re.compile(f"{_FENCE}|{self._comment_pattern(comments)}")
        sample = _unquoted(islice(self._uncommented(self._comment), SAMPLE_ROWS))
        self.is_guessed = not (delimiter or declared)
        self.delimiter = delimiter or (declared and declared[1]) or _find_delimiter(sample)
        self._joins_spaces = self.delimiter == " " and not _has_gaps(sample)

    def _lines(self) -> Iterator[str]:
        try:
            yield from io.TextIOWrapper(io.BytesIO(self._raw), self._encoding, newline="")
        except UnicodeError as error:
            raise self._source.error(f"needs text in {self._encoding}: {error}", 0) from None

    def _content(self) -> Iterator[str]:
        """The lines, with a blank one in place of the one that declares the delimiter."""
        lines = self._lines()
        first = "" if self._has_declaration and next(lines) else next(lines, "").lstrip("\ufeff")
        return chain([first], lines)

    def _uncommented(self, comment: re.Pattern[str]) -> Iterator[str]:
        is_quoted = False
        for line in self._content():
            if line.strip() and (is_quoted or not comment.match(line)):
                is_quoted ^= line.count('"') % 2 == 1
                yield line

    def _comment_pattern(self, comments: str | None) -> str:
        if comments is not None:
            return f" *{re.escape(comments)}" if comments else "(?!)"
        # If every line with numbers starts with #, it is part of a label such as #ff0000.
        others = self._uncommented(re.compile(_HASH))
        parts = (part for line in others for part in re.split(r"[\s,;|]", line))
        return _HASH if any(map(cells.is_number, parts)) else _SPACED_HASH

    def line(self, number: int) -> str:
        return next(islice(self._content(), number - 1, None)).strip()

    def split(self, line: str, skips_spaces: bool = True) -> Row:
        """Split one line into cells. Malformed text gives a single cell."""
        line = line.strip() if skips_spaces else line
        reader = csv.reader([line], delimiter=self.delimiter, skipinitialspace=skips_spaces)
        try:
            return next(reader)
        except csv.Error:
            return [line]

    def rows(self, on_comment: Callable[[int, str], object] | None = None) -> Iterator[NumberedRow]:
        """Yield every row, including those whose cells are all empty."""
        done = 0
        delimiter, joins_spaces, is_comment = (
            self.delimiter,
            self._joins_spaces,
            self._comment.match,
        )

        def lines() -> Iterator[str]:
            for number, line in enumerate(self._content(), 1):
                # Inside a quoted cell, a line is never a comment.
                if is_comment(line) and number == done + 1:
                    if on_comment:
                        on_comment(number, line)
                    yield ""
                elif line.isspace() and (delimiter not in line or joins_spaces):
                    # A line of spaces may be a row of empty cells, so quote them to keep their
                    # count.
                    yield " ".join(['""'] * (line.count(" ") + 1)) if delimiter in line else ""
                else:
                    yield line.strip() if joins_spaces else line

        skips_spaces = joins_spaces or delimiter != " "
        reader = csv.reader(
            lines(), delimiter=delimiter, skipinitialspace=skips_spaces, strict=True
        )
        try:
            for row in reader:
                if row:
                    yield done + 1, row
                done = reader.line_num
        except csv.Error as error:
            raise self.error(reader.line_num, f"the quoting is broken: {error}") from None

    def error(self, line: int, cause: str) -> FormatError:
        before = "".join(islice(self._lines(), line - 1))
        offset = len(before.encode(self._encoding, "replace")) if before else 0
        return self._source.error(f"line {line}: {cause}", offset)
