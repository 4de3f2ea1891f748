"""Working out from its first rows how a table is laid out. A row of data is never skipped."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ndfuse._io import cells

Row = list[str]

# In order of precedence: a comma may be part of a number, and the others cannot.
_DELIMITERS = "\t;|,"


class Layout(NamedTuple):
    """`start` rows precede the data. Rows have `width` cells, of which `needed` cannot be cut."""

    start: int
    width: int
    needed: int
    names: Row


def find_delimiter(lines: Sequence[str]) -> str:
    """Return the first delimiter that most lines of numbers have outside quotes."""
    unquoted = re.sub(r'"[^"]*"', "0", "".join(lines)).splitlines()
    candidates = [line for line in unquoted if re.search(r"\d|nan|inf|true|false", line, re.I)]
    # Titles come first, so the later lines are the better witnesses.
    witnesses = candidates[len(candidates) // 2 :]
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in witnesses) > len(witnesses):
            return delimiter
    is_spaced = any(
        len(parts := line.split()) > 1 and all(map(cells.is_number, parts)) for line in witnesses
    )
    return " " if is_spaced else ","


def filled_width(row: Row) -> int:
    """Return the length of a row without the blank cells at its end."""
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def _is_words(row: Row) -> bool:
    """Whether a row has no number, and nothing that stands for a missing one."""
    # In a row of units, a dash says that there is none.
    filled = (cell for cell in row if cell.strip(" -"))
    return all(cells.plain(cell, ".") is cells.plain(cell, ",") is None for cell in filled)


def _is_numbers(row: Row) -> bool:
    return not _is_words(row) and all(
        cells.is_missing(cell) or cells.is_number(cell) for cell in row
    )


def _count_headings(rows: Sequence[Row]) -> int:
    """Count the titles and headers. A title with a number in it needs a header below it."""
    first = rows[0]
    if len(first) > 2 and first == ["", *map(str, range(len(first) - 1))]:
        # The header that pandas gives columns with no names.
        return 1
    width = max(map(filled_width, rows))
    for position, (above, row) in enumerate(pairwise(rows), 1):
        if not _is_words(above[:1]):
            break
        if _is_words(above) and filled_width(above) == width and _is_numbers(row):
            return position
    count = 0
    for position, row in enumerate(rows):
        is_wide = filled_width(row) == width
        if _is_words(row):
            if is_wide or count == position:
                count = position + 1
        elif is_wide or _is_numbers(row):
            break
    return count


def find_layout(rows: Sequence[Row], header: int | None) -> Layout | None:
    """Return None if no row holds data."""
    start = _count_headings(rows) if header is None and rows else header or 0
    data = rows[start:]
    if not data:
        return None
    width = Counter(map(len, data)).most_common(1)[0][0]
    # The names are in the widest heading: titles are narrower, and units come after.
    names = max(rows[:start], key=lambda row: sum(map(bool, row)), default=[])
    needed = max(filled_width(row) for row in data if len(row) == width)
    if _is_words(names) and sum(map(bool, names)) > 1 and len(names) > width:
        # Under a header with more names than that, the rows are cut short.
        needed = width = max(width, filled_width(names))
    elif 1 < len(names) == needed - 1:
        # R gives no name to its column of row names.
        names = ["", *names]
    return Layout(start, width, needed, [name.strip() for name in names])
