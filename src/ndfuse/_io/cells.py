"""Parsing numbers as people and spreadsheets write them. A cell has at most one valid reading."""

import re
import unicodedata
from collections.abc import Iterable

_MISSING = frozenset(("", "-", "–", "—", "?", "na", "n/a", "#n/a", "null", "none", "<na>"))  # noqa: RUF001
# #DIV/0!, #NAME? and #N/A, in any language.
SPREADSHEET_ERROR = r"#(?![\da-z_])\w[\w/]*[!?]|#[¡¿][\w/]+[!?]|#N/[A-Z]|#N[AV]"
# Spreadsheets and Fortran also fill a cell with `#` or `*` when its number does not fit.
_ERROR = re.compile(rf"{SPREADSHEET_ERROR}|Err:\d+|##+|\*\*+")
_WORDS = {"true": "1", "false": "0", "∞": "inf", "-∞": "-inf"}
_SIMPLE = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]?\d{1,3})?", re.ASCII)
_SPECIAL = re.compile(r"[+-]?(?:nan|inf|infinity)")
# Thousands separators for each decimal mark. All Unicode spaces are plain spaces by this point.
_GROUPING = {".": ",' ", ",": ".' "}
_TIDY = str.maketrans("−–’", "--'")  # noqa: RUF001
_CURRENCY = "[$¢£¥€₹₩₽₺₪฿]"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?:{_CURRENCY} ?)?(?P<late_sign>[-(])?"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?:[ed](?P<exponent>[+-]?\d{1,9}))?"
    rf" ?(?:{_CURRENCY}|(?P<percent>%))?(?P<close>[-)])?",
    re.ASCII,
)
# Fortran leaves the letter out of an exponent that has three digits.
_BARE_EXPONENT = re.compile(r"([+-]?\d?\.\d{4,})([+-][1-3]\d\d)", re.ASCII)
_DIGITS = {
    mark: re.compile(
        rf"(?:[1-9]\d{{0,2}}([{others}])(?:\d{{2,3}}\1)*\d{{3}}|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?"
    )
    for mark, others in _GROUPING.items()
}


def _tidied(cell: str) -> str:
    # Superscripts and fractions must not become plain digits, so only widths are normalised.
    if not cell.isascii():
        cell = "".join(
            unicodedata.normalize("NFKC", character)
            if unicodedata.category(character) != "No"
            else character
            for character in cell
            if unicodedata.category(character) != "Cf"
        ).translate(_TIDY)
    # A spreadsheet keeps a number as text with a leading apostrophe, or as ="007".
    return cell.strip().removeprefix("=").strip("\"'").lower()


def is_missing(cell: str) -> bool:
    return _tidied(cell) in _MISSING


def plain(cell: str, decimal: str) -> str | None:
    """Return the cell as Python would write it, "nan" if it is missing, or None if it is text."""
    cell = _tidied(cell)
    if cell in _MISSING:
        return "nan"
    if cell in _WORDS or _SPECIAL.fullmatch(cell):
        return _WORDS.get(cell, cell)
    if bare := _BARE_EXPONENT.fullmatch(cell):
        cell = "e".join(bare.groups())
    found = _DRESSED.fullmatch(cell)
    if not found or not _DIGITS[decimal].fullmatch(found["digits"]):
        return None
    marks = "".join(filter(None, found.group("open", "sign", "late_sign", "close")))
    if marks not in ("", "+", "-", "()"):
        return None
    digits = re.sub(f"[{_GROUPING[decimal]}]", "", found["digits"]).replace(",", ".")
    exponent = int(found["exponent"] or 0) - (2 if found["percent"] else 0)
    return ("-" if marks in ("-", "()") else "") + digits + (f"e{exponent}" if exponent else "")


def is_number(cell: str) -> bool:
    if _SIMPLE.fullmatch(cell):
        return True
    return not is_missing(cell) and (plain(cell, ".") or plain(cell, ",")) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is text: not a number, a missing-value marker or an error marker."""
    return not (is_number(cell) or is_missing(cell) or _ERROR.fullmatch(cell.strip()))


def proven_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that parses with only one of the two marks."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in _GROUPING if plain(cell, mark)]
            if len(marks) == 1:
                return marks[0]
    return None
