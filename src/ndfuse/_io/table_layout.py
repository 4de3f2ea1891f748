"""Separating a table's titles, column names and units from its data, using its first rows.

A row is a heading only if it has words where the rows below have numbers, or has the shape of a
title. A row that could be either a heading or data is an error.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ndfuse._io import cells
from ndfuse._io.table_text import NumberedRow, Row, Text

_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=_]{2,}|[%‰$€£¥]|(?:°|deg(?:rees?)?) ?[CFK]?|"
    r"(?:[pnµμumcdhkMGT]?(?:[mgsAKNJWVlLtBΩ]|Hz|Pa|Wh|Ah|eV|mol|bar|rad|cal|bit|Ohm)"
    r"(?:\^?-?[23²³])?(?:[/·*]\S+)?)|1/\S+|[CFh]|USD|EUR|GBP|CHF|JPY|"
    r"(?i:min|sec|hr|day|year|yr|ft|in|lb|mi|oz|mph|rpm|ppm|ppb|psi|db|px|pc|count|unit|percent)s?"
)
# What people and instruments put in place of a number: "<0.1", "12 kg", "n.d.", "error".
_QUALIFIED = re.compile(r"[<>~≈≤≥±(+-]*\s*\.?\d")
_FAILURE = re.compile(r"err(or)?|fail(ed)?|missing|unknown|invalid|timeout|tbd|n\.?[ad]\.?", re.I)
_YEARS = range(1900, 2100)


class TableLayout(NamedTuple):
    """Where a table's data is.

    The data follows line `top`. Rows have `width` cells, and a short row must have at least
    `needed`.
    """

    top: int
    width: int
    needed: int
    names: Row


def filled_width(row: Row) -> int:
    """Return the length of a row without the blank cells at its end."""
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def _filled(row: Row) -> Row:
    return [cell.strip() for cell in row if cell.strip()]


def _is_words(row: Row) -> bool:
    """Whether a row has words and no values.

    Dashes are ignored: among units they mean "no unit".
    """
    filled = [cell for cell in _filled(row) if cell != "-"]
    return bool(filled) and all(map(cells.is_word, filled))


def _pattern(label: str) -> str:
    return re.sub(r"\d+", "0", label.strip())


class _Body:
    """What the data rows look like. Titles come first, so it is judged from the later rows."""

    def __init__(self, rows: Sequence[Row]) -> None:
        valued = [row for row in rows if any(map(cells.is_number, row))] or rows[1:] or rows
        self.rows = valued[len(valued) // 2 :]
        self.width = max(map(len, self.rows))
        self.filled_width = max(map(filled_width, self.rows))
        self.least_width = min(map(len, self.rows))
        # A column that is blank in the sample counts as text only if other columns have numbers.
        has_numbers = any(map(cells.is_number, self.rows[-1]))
        self.is_text = [
            2 * sum(map(cells.is_word, column)) > len(column) if column else has_numbers
            for column in map(self.column, range(self.width))
        ]

    def column(self, position: int) -> Row:
        return _filled([row[position] for row in self.rows if position < len(row)])

    def over_numbers(self, row: Row) -> Row:
        """Return a row's non-blank cells, except those in text columns."""
        return _filled([x for n, x in enumerate(row) if n >= self.width or not self.is_text[n]])

    def is_long(self, row: Row) -> bool:
        return len(row) >= max(self.filled_width, self.least_width)

    def fits(self, row: Row) -> bool:
        """Whether a row has the length of the data, and words only in columns of text."""
        return self.is_long(row) and not any(map(cells.is_word, self.over_numbers(row)))

    def shares_label(self, row: Row) -> bool:
        """Whether a row has a label in the same pattern as those below it, such as a date."""
        return any(
            "0" in _pattern(cell) and _pattern(cell) in map(_pattern, self.column(n))
            for n, cell in enumerate(row[: self.width])
            if self.is_text[n]
        )

    def could_name(self, row: Row) -> bool:
        """Whether a row could be the column names: words across the table.

        R omits the first name.
        """
        is_wide = filled_width(row) >= self.filled_width - (len(_filled(row)) > 1)
        return is_wide and _is_words(row) and bool(self.over_numbers(row))

    def is_fully_named(self, row: Row) -> bool:
        """Whether every numeric column has a name. A row that names groups of columns has gaps."""
        return all(cell.strip() or self.is_text[n] for n, cell in enumerate(row[: self.width]) if n)

    def is_unreadable(self, row: Row, follows_rows: bool) -> bool:
        """Whether the candidate names look like unreadable values, such as "<0.1" or "error".

        In a first row with nothing above it, "error" is accepted as a name.
        """
        words = self.over_numbers(row)
        if len(set(words)) > 1:
            return False
        is_failure = len(words) > 1 or _FAILURE.fullmatch(words[0])
        return bool(_QUALIFIED.match(words[0]) or (follows_rows and is_failure))

    def is_second_heading(self, row: Row) -> bool:
        """Whether words below the names are units or more names, and not unreadable values."""
        words = [cell for cell in _filled(row) if cell != "-"]
        if 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) >= len(words):
            return True
        return (
            len(set(words)) > 1
            and set(words) <= set(self.over_numbers(row))
            and not any(_QUALIFIED.match(word) or _FAILURE.fullmatch(word) for word in words)
        )


def _count_headings(text: Text, rows: Sequence[NumberedRow], body: _Body) -> int:
    """Count the rows that are certainly headings. An unclear title counts only if names follow."""
    count, is_named, is_parted = 0, False, False
    next_line = rows[0][0]
    for position, (line, row) in enumerate(rows):
        is_parted |= line > next_line
        next_line = line + 1 + sum(cell.count("\n") for cell in row)
        filled = _filled(row)
        if not filled:
            is_parted = True
            continue
        if not (_is_words(row) or _is_words(filled[:1])) or body.shares_label(row):
            break
        if body.fits(row):
            if is_named or (filled_width(row) >= body.filled_width and len(filled) > 1):
                break
        elif is_named and not is_parted:
            if not (_is_words(row) and body.is_second_heading(row)):
                break
            count = position + 1
        elif body.could_name(row):
            if body.is_unreadable(row, follows_rows=count < position or is_named):
                break
            # A short row is a title, unless it is in quotes as R's names are.
            is_whole = body.is_long(row) or text.line(line).startswith('"')
            count, is_named, is_parted = position + 1, is_whole and body.is_fully_named(row), False
        elif count == position and not is_named and _is_words(row):
            count = position + 1
    return count


def _is_counting(row: Row, start: int = 0) -> bool:
    return [cell.strip() for cell in row] == [str(start + n) for n in range(len(row))]


def _has_numbers_for_names(first: Row, below: Sequence[Row]) -> bool:
    """Whether the first row looks like numeric column names: years, or pandas's 0, 1, 2."""
    labels = [cell for cell in first if cell.strip().isdecimal()]
    if not labels or not below or any(map(cells.is_number, set(first) - set(labels))):
        return False
    columns = [n for n, cell in enumerate(first) if cell in labels]
    values = [row[n] for row in below for n in columns if n < len(row) and cells.is_number(row[n])]
    are_fractions = not any(cell.strip(" -").isdecimal() for cell in values)
    if _is_counting(labels):
        return are_fractions or (not first[0].strip() and len(labels) == len(first) - 1)
    has_labels = any(map(cells.is_word, below[0]))
    return (
        len(labels) > 1
        and any(_is_counting(labels, year) for year in _YEARS)
        and (are_fractions or has_labels)
        and not any(cell.strip() in map(str, _YEARS) for cell in values)
    )


def _is_unnamed_frame(rows: Sequence[Row]) -> bool:
    """Whether the first row is the header that pandas gives an index and unnamed columns."""
    first, *below = rows
    index = [row[0] for row in below]
    has_index = all(map(cells.is_word, index)) or _is_counting(index)
    return bool(below) and len(first) > 1 and not first[0] and _is_counting(first[1:]) and has_index


def _doubt(headings: Sequence[Row], data: Sequence[Row], body: _Body) -> str | None:
    """Return why the first row of data could also be a heading, if it could."""
    first = data[0]
    words = list(filter(cells.is_word, body.over_numbers(first)))
    is_named = any(map(body.could_name, headings))
    if words and (not is_named or _is_words(first)) and not body.shares_label(first):
        column = [cell.strip() for cell in first].index(words[0])
        return f"{words[0][:60]!r} in column {column} is not a number"
    if is_named:
        is_dashes = set(_filled(first)) == {"-"}
        return "dashes could be missing values or missing units" if is_dashes else None
    if len(_filled(first)) == 1 and _is_words(first) and not body.shares_label(first):
        return f"{_filled(first)[0][:60]!r} could be a title, or a row with no values"
    if _has_numbers_for_names(first, data[1:]):
        return "these numbers could be the names of the columns"
    return None


def find_layout(text: Text, sample: Sequence[NumberedRow], header: int | None) -> TableLayout:
    """Find the layout from `sample`, the first non-empty rows. `header` counts lines to skip."""
    rows = [row for _, row in sample]
    start = sum(line <= (header or 0) for line, _ in sample)
    if start < len(rows):
        body = _Body(rows[start:])
        if header is None:
            start = 1 if _is_unnamed_frame(rows) else _count_headings(text, sample, body)
        elif start < header and not (start and sample[start - 1][0] == header):
            # If `header` ends on a blank line, the names may still be in the next row.
            is_named = any(filled_width(row) == body.filled_width > 1 for row in rows[:start])
            start += not is_named and body.could_name(rows[start])
    headings, data = rows[:start], rows[start:]
    if not any(map(_filled, data)) or (all(map(_is_words, data)) and all(body.is_text)):
        raise text.error(1, "needs a table of numbers, but found no row of them")
    line = sample[start][0]
    if header is None and (doubt := _doubt(headings, data, body)):
        advice = f"pass header={line} if the row is a heading, or header={line - 1} if it is data"
        raise text.error(line, f"{doubt}; {advice}")
    width = Counter(map(len, data)).most_common(1)[0][0]
    needed = max(filled_width(row) for row in data if len(row) == width)
    # The names are the first fullest heading, preferring one as wide as the table. Titles are
    # narrower, and units come later.
    names = max(headings, key=lambda row: (len(row) == width, len(_filled(row))), default=[])
    if header is None and len(_filled(names)) > 1 and len(names) > width:
        # The header has more names than the rows have cells, so the rows are incomplete.
        needed = width = max(width, filled_width(names))
    elif 0 < len(names) == width - 1 and re.fullmatch(r'".*[^"]', text.line(line), re.DOTALL):
        # R gives no name to its column of row names, which it quotes.
        names = ["", *names]
    elif header is None and text.delimiter == "," and 1 < len(names) < needed:
        # A comma inside a number or a label would shift the cells after it.
        cause = f"has {needed} cells under {len(names)} names; add a name, or quote a cell that "
        raise text.error(line, f"{cause}has a comma, or pass header={line - 1} to ignore the names")
    top = max(header or 0, sample[start - 1][0] if start else 0)
    return TableLayout(top, width, needed, [name.strip() for name in names])
