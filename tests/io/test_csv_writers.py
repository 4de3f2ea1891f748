"""Whatever pandas or NumPy writes loads with every row, or is refused with the cause.

A refusal must point to a line or to the names. The options that describe the file must then
load it.
"""

import csv
import io
import random
import re

import numpy as np
import pytest
from samples import loaded

pd = pytest.importorskip("pandas")

ROUNDS = 150
LABELS = [
    ["ann", "bob", "cid"],
    ["New York", "Rome", "La Paz"],
    ["a,b", "c;d", "e|f", 'say "hi"', "g"],
    ["#1", "#2", "# 3", "x"],
    ["#ff0000", "#00ff00"],
    ["two\nlines", "one\n# more", "m"],
    ["s1", "s2", "", "s10"],
]
NAMES = ["x", "price", "error", "mass (kg)", "a,b", "größe", "q1", "id"]


def _numbers(generator, count):
    match generator.randrange(3):
        case 0:
            return np.array([generator.randint(2, 999) for _ in range(count)])
        case 1:
            values = np.array([generator.randint(-99, 99) / 4 for _ in range(count)])
        case _:
            values = np.array(
                [generator.gauss() * 10 ** generator.randint(-9, 9) for _ in range(count)]
            )
    values[: generator.choice((0, 0, 1, 2, count - 1)) % count] = np.nan
    values[[generator.random() < 0.1 for _ in range(count)]] = np.nan
    # A column with no value at all, and no name, is a margin.
    values[generator.randrange(count // 2, count)] = 2.5
    return values


def _labels(generator, count):
    if generator.random() < 0.4:
        return pd.date_range("2020-01-30", periods=count, freq=generator.choice("Dh"))
    return generator.choices(generator.choice(LABELS), k=count)


def _from_pandas(generator):
    count = generator.choice((1, 2, 3, 6, 6, 130))
    kinds = [_numbers, *generator.choices((_numbers, _labels), k=generator.choice((0, 0, 1, 3)))]
    generator.shuffle(kinds)
    names = generator.sample(NAMES, len(kinds))
    frame = pd.DataFrame({x: kind(generator, count) for x, kind in zip(names, kinds, strict=True)})
    index = generator.choice((None, None, "positions", "labels"))
    if index == "labels":
        frame.index = _labels(generator, count)
    frame.index.name = generator.choice((None, "when"))
    has_header = generator.random() < 0.75
    separator = generator.choice(",,;\t| ")
    # Spaces cannot show an empty cell unless names say how many cells there are.
    can_be_empty = has_header or separator != " "
    missing = "" if can_be_empty and generator.random() < 0.6 else generator.choice(("NA", "nan"))
    # One column of decimal commas is the same text as two columns, unless its name shows otherwise.
    decimal = (
        generator.choice(".,") if separator == ";" and has_header and names != ["a,b"] else "."
    )
    if not can_be_empty:
        frame = frame.replace("", "s0").rename(index={"": "s0"})
    text = frame.to_csv(
        sep=separator,
        index=bool(index),
        header=has_header,
        na_rep=missing,
        decimal=decimal,
        lineterminator=generator.choice(("\n", "\r\n")),
        quoting=generator.choice((csv.QUOTE_MINIMAL,) * 3 + (csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)),
    )
    positions = [n for n, kind in enumerate(kinds) if kind is _numbers]
    expected = frame.iloc[:, positions].to_numpy(float)
    options = {}
    if has_header and generator.random() < 0.6:
        options["columns"] = [names[n] for n in positions]
    elif index or len(positions) < len(kinds):
        options["columns"] = [n + bool(index) for n in positions]
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))[has_header:]
    if len(rows[0]) > 1 and not (any(rows[0]) and any(rows[-1])):
        # Rows of only separators above or below the data are skipped unless this is given.
        options["empty_rows"] = "nan"
    described = {
        "header": int(has_header),
        "delimiter": separator,
        "decimal": decimal,
        "comments": "",
        "empty_rows": "nan",
    }
    return text, options, described, expected


def _from_numpy(generator):
    count, width = generator.choice((1, 2, 5)), generator.choice((1, 2, 4))
    expected = np.stack([_numbers(generator, count) for _ in range(width)], 1).astype(float)
    separator = generator.choice((" ", "  ", ",", ", ", ";", "\t"))
    names = separator.join("wxyz"[:width])
    header, comments = generator.choice(
        (("", "# "), (names, "# "), (names, "#"), (names, ""), (f"Run 7\n{names}", "# "))
    )
    footer = generator.choice(("", "2 runs")) if comments else ""
    format = generator.choice(("%.18e", "%.17g", "%25.17g", "%+.17e"))
    file = io.StringIO()
    np.savetxt(file, expected, format, separator, header=header, footer=footer, comments=comments)
    options = {"columns": list("wxyz"[:width])} if header and generator.random() < 0.5 else {}
    described = {"header": len(header.splitlines()), "decimal": "."}
    return file.getvalue(), options, described, expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("writer", [_from_pandas, _from_numpy])
def test_every_row_loads_or_the_cause_is_named(writer, seed):
    generator = random.Random(seed)
    refusals = 0
    for _ in range(ROUNDS):
        text, options, described, expected = writer(generator)
        try:
            try:
                found = loaded(text.encode(), **options)
            except ValueError as error:
                assert re.search(r"line \d+: |load: .* (name|columns)", str(error))
                refusals += 1
                found = loaded(text.encode(), **(options | described))
            np.testing.assert_array_equal(np.asarray(found), expected, strict=True)
        except Exception as error:
            error.add_note(f"the file was {text!r:.600}, with {options}")
            raise
    assert refusals < ROUNDS / 8
