"""A table's data rows and selected columns. A row that may hold data is never silently dropped."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile

from ndfuse._io import cells
from ndfuse._io.errors import FormatError
from ndfuse._io.table_layout import filled_width, find_layout
from ndfuse._io.table_text import SAMPLE_ROWS, NumberedRow, Row, Text

# Cells are converted this many at a time, so few exist as Python strings.
BATCH_CELLS = 1 << 14
# With long rows, the sample stops after a few of them once it has this many characters.
_SAMPLE_CHARACTERS = 1 << 16
_SUMMARY = re.compile(r"\s*(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean):?\s*", re.I)


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row))


class Table:
    """The chosen columns of the rows of data. The arguments are the options of `load`."""

    def __init__(
        self,
        text: Text,
        header: int | None,
        footer: int | None,
        columns: Sequence[int | str] | None,
        empty_rows: str | None,
        checks_comments: bool,
    ) -> None:
        self.text = text
        self._empty_rows = empty_rows
        self._footer = footer or 0
        self._bottom: int | None = None
        self._checks_summary = footer is None
        if footer:
            last = deque((line for line, row in text.rows() if _is_filled(row)), footer)
            self._bottom = max(last, default=0) - footer
            # `footer` counts lines. If the user counted rows instead, part of the footer is still
            # in the data.
            self._checks_summary = min(last, default=0) <= self._bottom
        comments: list[tuple[int, str]] = []
        sample = self._sample(header or 0, comments)
        self.layout = find_layout(text, sample, header)
        data = [(line, row) for line, row in sample if line > self.layout.top]
        self._comments_above = [comment for line, comment in comments if line < data[0][0]]
        self._checks_comments = checks_comments
        self._data_sample = [row for _, row in data]
        if text.is_guessed:
            self._check_split(data)
        self.columns = None if columns is None else [self._position(key) for key in columns]
        self.width = self.layout.width if self.columns is None else len(self.columns)
        if columns is None:
            self._drop_margins()

    def _above_footer(self, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        bottom = self._bottom
        return rows if bottom is None else takewhile(lambda row: row[0] <= bottom, rows)

    def _sample(self, header: int, comments: list[tuple[int, str]]) -> list[NumberedRow]:
        """Return the first non-empty rows, and append the comments among them to `comments`."""
        sample, count, characters = [], 0, 0
        for line, row in self._above_footer(self.text.rows(lambda *found: comments.append(found))):
            if _is_filled(row) or len(row) == 1:
                sample.append((line, row))
                count += line > header and _is_filled(row)
                characters += sum(map(len, row)) if line > header else 0
            if count >= SAMPLE_ROWS or (count > 3 and characters > _SAMPLE_CHARACTERS):
                break
        # A lone "" is a missing value if there is one column, and otherwise a blank line.
        is_one_column = all(len(row) == 1 for _, row in sample[len(sample) // 2 :])
        keeps_empty = is_one_column and self._empty_rows != "skip"
        return [(line, row) for line, row in sample if keeps_empty or _is_filled(row)]

    def _names(self) -> Row:
        """Return the column names, taking them from the last comment if there is no heading.

        NumPy writes names in a comment, and a first name that starts with # looks like one.
        """
        if self.layout.names or not self._comments_above:
            return self.layout.names
        comment = self._comments_above[-1].strip()
        names = self.text.split(comment.lstrip("#"))
        names = names if len(names) == self.layout.width else self.text.split(comment)
        return [name.strip() for name in names]

    def _position(self, key: int | str) -> int:
        width = self.layout.width
        if not isinstance(key, str):
            if not -width <= operator.index(key) < width:
                raise ValueError(f"load: needs columns from 0 to {width - 1}, got {key}")
            return key % width
        names = self._names()
        found = [n for n, name in enumerate(names) if name == key]
        wanted = key.casefold() if self.layout.names else key.lstrip("# ").casefold()
        found = found or [n for n, name in enumerate(names) if name.casefold() == wanted]
        if len(found) != 1:
            raise ValueError(f"load: needs one column named {key!r}, got {names!r:.200}")
        if len(names) < self.layout.needed or filled_width(names) > width:
            raise ValueError(
                f"load: needs a name for each cell to find {key!r}, got {len(names)} names over "
                f"rows of {width} cells; mend the names, or choose columns by position"
            )
        return found[0]

    @cached_property
    def _numeric(self) -> list[int]:
        """The columns in which the sample has a number."""
        return [
            n
            for n in range(self.layout.width)
            if any(cells.is_number(row[n]) for row in self._data_sample if n < len(row))
        ]

    def _check_comment(self, line: int, comment: str) -> None:
        """Raise an error if a comment could be a data row whose label starts with #."""
        if not self.layout.top < line <= (self._bottom or line):
            return
        for row in (self.text.split(comment), self.text.split(comment, skips_spaces=False)):
            # With an unclosed quote, the row would continue on the next line.
            is_cut = comment.count('"') % 2 == 1 < len(row) < self.layout.width
            values = [row[n] for n in self._numeric if n < len(row)]
            if (is_cut or len(row) == self.layout.width) and not any(map(cells.is_word, values)):
                cause = f"{comment.strip()[:60]!r} could be a comment or a row; pass comments="
                raise self.text.error(line, f"{cause}'#' to skip it, or '' to read it")

    def _rows(self) -> Iterator[NumberedRow]:
        """Yield the data rows, each padded or trimmed to the table's width."""
        top, width, needed, _ = self.layout
        keeps_empty = self._empty_rows == "nan" or (self._empty_rows is None and width == 1)
        # The last row that had values, and the first empty one since.
        last: NumberedRow | None = None
        empty_line = 0
        rows = self.text.rows(self._check_comment if self._checks_comments else None)
        for numbered in self._above_footer(rows):
            line, row = numbered
            if line <= top:
                continue
            if not (row[0].strip() or _is_filled(row)):
                # A lone "" in a wider table, or stray spaces, make a blank line and not a row of
                # empty cells.
                is_blank = len(row) != width and (len(row) == 1 or self.text.delimiter == " ")
                if keeps_empty and not is_blank:
                    yield line, [""] * width
                elif last and self._empty_rows is None and not is_blank:
                    empty_line = empty_line or line
                continue
            if empty_line:
                cause = "a row of empty cells could be a spacer or missing values; pass empty_rows="
                raise self.text.error(empty_line, f"{cause}'skip' to drop such rows, or 'nan'")
            if len(row) != width:
                if len(row) < needed or filled_width(row) > width:
                    cause = f"needs {width} cells like the other rows, got {len(row)}"
                    raise self.text.error(line, cause)
                numbered = line, (row + [""] * width)[:width]
            last = numbered
            yield numbered
        if last and self._checks_summary:
            self._check_summary(*last)

    def _check_summary(self, line: int, row: Row) -> None:
        """Raise an error if the last row looks like a total.

        Its label may be in an unselected column, where no other check would see it.
        """
        if _SUMMARY.fullmatch(label := next(filter(str.strip, row))):
            count = 1 if self._bottom is None else self._footer + self._bottom - line + 1
            keeping = "" if self._footer else ", or 0 to keep it"
            cause = f"{label!r} looks like a summary; pass footer={count} to drop it{keeping}"
            raise self.text.error(line, cause)

    def batches(self) -> Iterator[tuple[list[int], list[str]]]:
        """Yield batches of rows, as their line numbers and a flat list of their cells."""
        rows = self._rows()
        while batch := list(islice(rows, BATCH_CELLS // self.layout.width + 1)):
            flat: list[str] = []
            for _, row in batch:
                flat += row if self.columns is None else [row[n] for n in self.columns]
            yield [line for line, _ in batch], flat

    def error(self, lines: list[int], flat: list[str], at: int, cause: str) -> FormatError:
        row, column = divmod(at, self.width)
        column = column if self.columns is None else self.columns[column]
        return self.text.error(lines[row], f"{flat[at][:60]!r} in column {column} {cause}")

    def _drop_margins(self) -> None:
        """Drop blank, unnamed columns at either side, such as one made by a trailing delimiter."""
        width = self.layout.width
        rows = (self.layout.names, *self._data_sample)
        used = {n for row in rows for n, cell in enumerate(row[:width]) if cell.strip()}
        if not {0, width - 1} <= used:
            for _, flat in self.batches():
                used |= {n for n in range(width) if any(map(str.strip, flat[n::width]))}
            self.columns = list(range(min(used, default=0), max(used, default=width - 1) + 1))
            self.width = len(self.columns)

    def _check_split(self, sample: list[NumberedRow]) -> None:
        """Raise an error if the guessed delimiter may be splitting single numbers.

        Under one column name, "1,5" or "1 234" could be one number or two. So could "1,05" in a
        table with no names.
        """
        _, width, _, names = self.layout
        is_padded = not names and any(re.match(r"0\d+$", row[-1]) for _, row in sample)
        if width > 1 and (len(names) == 1 or is_padded):
            wholes = [self.text.delimiter.join(row) for _, row in sample]
            if all(map(cells.is_number, wholes)):
                cause = f"{wholes[0][:60]!r} could be one cell or {width}; pass delimiter="
                raise self.text.error(
                    sample[0][0], f"{cause}';' for one, or {self.text.delimiter!r}"
                )
