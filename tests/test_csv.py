"""CSV and TSV as people and spreadsheets save them."""

import numpy as np
import pytest
from samples import assert_same, loaded, saved

import ndfuse as nd

NAN = np.nan
TABLE = [[1.5, -2000.0], [3.0, 0.25]]


def _read(text, **options):
    return loaded(text if isinstance(text, bytes) else text.encode(), **options)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2000\n3,.25",
        "\ufeff1.5,-2000\r\n3,0.25\r\n\x1a",
        "a,b\r1.5,-2E+03\r+3.,0.25\r",
        "größe\tb\r\n1,5\t-2000\r\n3\t0,25\r\n".encode("utf-16"),
        "größe;b\n1,5 €;-2.000,00 €\n3;0,25\n".encode("cp1252"),
        "1.5,\u22122000\n3,0.25\n",
        "```csv\na,b\n-,-\n1.5,-2000\n3,0.25\n```\n",
        "sep=|\na|b\n1.5|-2000\n3|0.25\n",
        "a;b\n1,5;\u22122\u202f000\n3;25\xa0%\n",
        "a;b\n1.5;-2'000\n3;0.25\n",
        '"a, first","b\nsecond"\n"$1.50","($2,000.00)"\n"3", "25%"\n',
        "Report\nExported,2024\n\n,\na,b\nm,kg\n1.5,-2000\n\n , \n3,0.25\n\n",
        "# made by savetxt; 2 rows\n  1.5e0   -2000\n  3       0.25  \n",
        "a,b,\n1.5,-2000,\n3,0.25\n",
        ",a,b\n,1.5,-2000\n,3,0.25\n",
        'a,b\n\'1.5,2000-\n="3",0.25\n',
    ],
)
def test_the_same_table_saved_in_many_ways(text):
    assert_same(_read(text), TABLE)


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_every_digit_survives(format):
    bits = np.random.default_rng(0).integers(0, 2**64, (3000, 7), np.uint64)
    floats = np.where(np.isnan(bits.view(float)), -0.0, bits.view(float))
    floats[0] = [NAN, np.inf, -np.inf, 5e-324, 1.234, 1e22, 0]
    for x in (floats, bits, bits.view(np.int64), floats[:, :1], np.array([[1.234, 5.678]])):
        assert_same(loaded(saved(x, format)), x)
    for dtype in (nd.float32, nd.float16, nd.bfloat16, nd.int8, nd.bool):
        x = np.linspace(-9, 9, 35).reshape(5, 7).astype(dtype)
        assert_same(loaded(saved(x, format)), x.astype(float))
        assert_same(loaded(saved(x, format), dtype=dtype), x)


def test_a_vector_is_a_column_and_names_can_be_written():
    assert saved(nd.arange(2), "csv", header=["a,b"]) == b'"a,b"\n0\n1\n'
    data = saved(TABLE, "tsv", header=["größe", "b"])
    assert_same(loaded(data, columns=["b", "größe"]), np.array(TABLE)[:, ::-1])
    for x, header in [
        (TABLE, ["a"]),
        (TABLE, ["1", "2"]),
        (np.ones((1, 1, 1)), None),
        (np.ones(0), None),
    ]:
        with pytest.raises(ValueError, match="save: "):
            saved(x, "csv", header=header)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("NA,\n#N/A,TRUE\n,false\n", {}, [[NAN, NAN], [NAN, 1], [NAN, 0]]),
        ("a,b,c\n1,,\n2,,\n", {}, [[1, NAN, NAN], [2, NAN, NAN]]),
        (",0,1\n0,5,6\n", {}, [[0.0, 5, 6]]),
        ("name,x\nann,1\nbob,2\n", {"columns": ["x"]}, [[1.0], [2]]),
        ("ann,1,\nbob,2,3\n", {"columns": [1, -1]}, [[1, NAN], [2, 3]]),
        ("NAME,X\nann,1\nTotal,1\n", {"columns": ["x"], "footer": 1}, [[1.0]]),
        ("ann,1\nmean,2\n", {"columns": [1], "footer": 0}, [[1.0], [2]]),
        ('"a","b"\n"1",5,6\n', {"columns": ["a"]}, [[5.0]]),
        ("1,2,\n3,4,\n", {"dtype": int}, [[1, 2], [3, 4]]),
        ("1,\n" * 200 + "2,3\n", {}, [[1, NAN]] * 200 + [[2, 3]]),
        ("2019,2020\n1,2\n", {"header": 1, "columns": ["2020"]}, [[2.0]]),
        ("1.234;2\n", {"decimal": ","}, [[1234.0, 2]]),
        ("1.234;2\n" * 9000 + "0,5;1\n", {"columns": [0]}, [[1234.0]] * 9000 + [[0.5]]),
        ("1,5\n2,5\n", {"delimiter": ";"}, [[1.5], [2.5]]),
        ("Ω\n1\n".encode("cp1253"), {"encoding": "cp1253", "columns": ["Ω"]}, [[1.0]]),
        ("9007199254740993,2.0\n", {}, [[9007199254740993, 2]]),
        ("9007199254740993,0.5\n", {"dtype": float}, [[9007199254740992, 0.5]]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_missing_cells_and_options(text, options, expected):
    assert_same(_read(text, **options), expected)


def test_the_default_float_applies():
    with nd.config(default_float=nd.float32):
        assert _read("0.1,2\n").dtype == nd.float32


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n3,4\n5", {}, "offset 12: line 4: needs 2 cells"),
        ("a,b,c\n1,2", {}, "line 2: needs 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "line 1: needs 3 cells"),
        ("1,2\n3,4\n5,6,7\n", {}, "line 3: needs 2 cells"),
        ('1,2\n3,"4', {}, "line 2: the quoting"),
        ("1,2x\n3,4\n", {}, "line 1: '2x' in column 1 is not a number"),
        ("1,2\nabout 3,4\n", {}, "'about 3' in column 0 is not a number"),
        ("1,2\n#DIV/0!,4\n", {}, "not a number"),
        ("1,2\n2024_01,4\n", {}, "not a number"),
        ("1,2\n10²,4\n", {}, "not a number"),
        ("a;b\n1.234;5\n", {}, "line 2: '1.234' in column 0 could have"),
        ('"1,234",5\n', {}, "pass decimal="),
        ("1,5;2\n2.5;3\n", {}, "'2.5' in column 0 does not use the file's decimal mark"),
        ("9007199254740993,0.5\n", {}, "would lose digits"),
        ("ann,1\nTotal,1\n", {"columns": [1]}, "line 2: 'Total' looks like a summary"),
        ("x\n1,5\n2,25\n", {}, "'1,5' could be one cell or 2"),
        ("x\n1 234\n", {}, "'1 234' could be one cell or 2"),
        ("10.100.200.123,1.234\n", {}, "'10.100.200.123' in column 0"),
        ("1e999\n", {}, "too large for float64"),
        ("1.5\n", {"dtype": "int32"}, "does not fit int32"),
        ("300\n", {"dtype": "uint8"}, "does not fit uint8"),
        ("1,\n2,3\n", {"dtype": "int8"}, "does not fit int8"),
        ("just some words\n", {}, "no row"),
        ("a,b\n1,2\n", {"columns": ["c"]}, "one column named 'c'"),
        ("a,b\n1,2\n", {"columns": [2]}, "columns from 0 to 1"),
    ],
)
def test_what_has_no_single_reading_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        _read(text, **options)
