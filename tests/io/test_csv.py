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
        "```csv\na,b\n---,---\n1.5,-2000\n3,0.25\n```\n",
        "sep=|\na|b\n1.5|-2000\n3|0.25\n",
        "a;b\n1,5;\u22122\u202f000\n3;25\xa0%\n",
        "a;b\n1.5;-2'000\n3;0.25\n",
        '"a, first","b\nsecond"\n"$1.50","($2,000.00)"\n"3", "25%"\n',
        "Report\nExported,2024\n\n,\na,b\nm,kg\n1.5,-2000\n\n \n3,0.25\n , \n\n",
        "# made by savetxt; 2 rows\n  1.5e0   -2000\n  3       0.25  \n",
        "a,b,\n1.5,-2000,\n3,0.25\n",
        ",a,b\n,1.5,-2000\n,3,0.25\n",
        "a,b\n-,kg\n1.5,-2000\n3,0.25\n,\n,\n",
        "a,b\n,\n1.5,-2000\n3,0.25\n",
        'Title\n""\na,b\n1.5,-2000\n""\n3,0.25\n',
        "Test results\na b\n1.5 -2000\n   \n3 0.25\n",
        "Made by,Ann\n\na,b\ncounts,arb. units\n1.5,-2000\n3,0.25\n",
        "#5 6\n1.5 -2000\n#7 8\n  #it's \"odd\n########\n3 0.25\n#end\n",
        "0.15D+01 -2.0d3\n0.3D+01 2.5D-01\n",
        "a;b\n1,5D0;-2D3\n3;2,5D-1\n",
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
        ("date,r\n2020-01-01,\n2020-01-02,0.5\n", {"columns": ["r"]}, [[NAN], [0.5]]),
        ("2020-01-01,\n2020-01-02,0.5\n", {"columns": [1]}, [[NAN], [0.5]]),
        ("Title,\nname,x\nann,\nbob,2\n", {"columns": ["x"]}, [[NAN], [2]]),
        ("name;x\n" + "ann;\n" * 150 + "bob;2\n", {"columns": ["x"]}, [[NAN]] * 150 + [[2]]),
        ("when,x\ns2,\n,2.5\n", {"columns": ["x"]}, [[NAN], [2.5]]),
        ('Title\n""\nx\n""\n1\n', {}, [[NAN], [1]]),
        ("Who,,What,\nn,m,x,y\na,b,1,2\n", {"columns": ["y"]}, [[2.0]]),
        ("Made by,Ann\nt,500nm,600nm\n1,2,\n", {"columns": ["500nm"]}, [[2.0]]),
        ("x\nkg\n1\n", {}, [[1.0]]),
        ("error\n1\n", {}, [[1.0]]),
        ('a\n1\n""\n3\n', {}, [[1], [NAN], [3]]),
        ('""\n1\n\n""\n', {}, [[NAN], [1], [NAN]]),
        ('a\n""\n1\n""\n3\n', {"empty_rows": "skip"}, [[1.0], [3]]),
        ("a,b\n1,2\n,\n3,4\n", {"empty_rows": "skip"}, [[1.0, 2], [3, 4]]),
        (",\na,b\n,\n1,2\n\n,\n", {"empty_rows": "nan"}, [[NAN, NAN], [1, 2], [NAN, NAN]]),
        ("a,b\n-,-\n1,2\n", {"header": 1}, [[NAN, NAN], [1, 2]]),
        ("Run 7\n\nx y\n1 2\n3 4\n", {"header": 3}, [[1.0, 2], [3, 4]]),
        ("Run\n\nx y\n1 2\n3 4\n", {"header": 2, "columns": ["y"]}, [[2.0], [4]]),
        ("# note\n,\n7,8\n1,2\n", {"header": 3, "columns": ["8"]}, [[2.0]]),
        ('"a\nb",7\n1,2\n', {"header": 1}, [[1.0, 2]]),
        ("A title, with, commas\n1,2\n", {"header": 1}, [[1.0, 2]]),
        ("1,2\n3,4\n\nTotal,6\n\n", {"footer": 2}, [[1.0, 2], [3, 4]]),
        ("1,2\n3,4\n\nTotal,6\n\n", {"footer": 1}, [[1.0, 2], [3, 4]]),
        ("id,x,y\n1,10,20,5\n", {"header": 1}, [[1.0, 10, 20, 5]]),
        ("day x y\nmon 1.5 2\n", {"columns": ["x", "y"]}, [[1.5, 2]]),
        ('day   x\n"a b" 1\ntue   2\n', {"columns": ["x"]}, [[1.0], [2]]),
        ("a b\n1.0 \n 2.0\n", {}, [[1, NAN], [NAN, 2]]),
        ("tags,x\n1;2,5\n", {"columns": ["x"]}, [[5.0]]),
        ("# x y\n1 2\n", {"columns": ["y", "x"]}, [[2.0, 1]]),
        ("#x,y\n1,2\n", {"columns": ["y", "#x"]}, [[2.0, 1]]),
        ("tag,x\n#1,5\n#2,6\n", {"columns": ["x"]}, [[5.0], [6]]),
        ("n,x\nann,1\n# b,2\n", {"columns": ["x"], "comments": ""}, [[1.0], [2]]),
        ("n,x\nann,1\n#b,2\n", {"columns": ["x"], "comments": "#"}, [[1.0]]),
        ("n x\nann 1\n# later\nbob 2\n", {"columns": ["x"]}, [[1.0], [2]]),
        ('n,x\n"a\n# b",1\n', {"columns": ["x"]}, [[1.0]]),
        ("% note\n1 2\n", {"comments": "%"}, [[1.0, 2]]),
        ("0.1234+101 0.5000-100\n", {}, [[0.1234e101, 0.5e-100]]),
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
        ("growth\n#DIV/0!\n0.5\n", {}, "line 2: '#DIV/0!' in column 0 is not a number"),
        ("#REF!\n0.5\n", {}, "line 1: '#REF!' in column 0 is not a number"),
        ("a,b\n####,1\n2,3\n", {}, "line 2: '####' in column 0 is not a number"),
        ("<0.1\n0.5\n", {}, "line 1: '<0.1' in column 0 is not a number"),
        ("growth\noops\n0.5\n", {}, "line 2: 'oops' .* pass header=2 if the row is a heading"),
        ('growth\n""\nerror\n0.5\n', {}, "line 3: 'error'"),
        ('n,m,x\na,b,1\n#1,"c\n# d",2\n', {"columns": ["x"]}, "line 3: .* pass comments="),
        ('"x","y"\n"a",low,high\n"b",1,2\n', {"columns": ["x"]}, "line 2: 'low'"),
        ("a,b\nlow,low\n1,2\n", {}, "line 2: 'low'"),
        ("a,b\nerror,n.d.\n1,2\n", {}, "line 2: 'error'"),
        ("n,x,y\nann,low,high\nbob,1,2\n", {"columns": ["x"]}, "line 2: 'low'"),
        ("2020-01-01,oops\n2020-01-02,1\n", {"columns": [1]}, "line 1: 'oops'"),
        ("x,y\nbad,1\nbad,bad\n1,2\n", {}, "line 2: 'bad'"),
        ("7,8\nbad,worse\n1,2\n", {"header": 1}, "line 2: 'bad'"),
        ("a,b\n-,-\n1,2\n", {}, "line 2: dashes could be"),
        ("ann,\nbob,2\n", {"columns": [1]}, "line 1: 'ann' could be a title"),
        ("0,1\n0.5,2.0\n", {}, "line 1: these numbers could be the names"),
        (",0,1\n3.5,5,6\n", {}, "line 1: these numbers could be the names"),
        ("name,2019,2020\nann,1,2\n", {"columns": [1]}, "these numbers could be the names"),
        ("a,b\n1,2\n,\n3,4\n", {}, "line 3: .* pass empty_rows="),
        ("a\tb\n1\t2\n\t\n3\t4\n", {}, "line 3: .* pass empty_rows="),
        ("1 2\n \n3 4\n", {}, "line 2: .* pass empty_rows="),
        ("id,x,y\n1,10,20,5\n", {"columns": ["x"]}, "line 2: has 4 cells under 3 names"),
        ("x,y\n1,5,2,5\n", {}, "line 2: has 4 cells under 2 names"),
        ("id;x;y\n1;10;20;5\n", {"columns": ["x"]}, "got 3 names over rows of 4 cells"),
        ("id,x,y\n1,10,20,5\n", {"columns": ["x"], "header": 1}, "got 3 names"),
        ("n,x\nann,1\n# b,2\n", {"columns": ["x"]}, "line 3: .* pass comments="),
        ("a,1\nTotal,1\n\nnote,\n", {"columns": [1], "footer": 2}, "pass footer=3"),
        ("1,05\n2,5\n", {}, "'1,05' could be one cell or 2"),
        ("1\n1.5-100\n", {}, "not a number"),
        ("1\n", {"empty_rows": True}, "empty_rows must be"),
        ("1\n", {"comments": True}, "comments must be"),
        ("1e999\n", {}, "too large for float64"),
        ("1.5\n", {"dtype": "int32"}, "does not fit int32"),
        ("300\n", {"dtype": "uint8"}, "does not fit uint8"),
        ("1,\n2,3\n", {"dtype": "int8"}, "does not fit int8"),
        ('a,b\n""\n', {}, "no row"),
        ("just some words\n", {}, "no row"),
        ("a,b\n1,2\n", {"columns": ["c"]}, "one column named 'c'"),
        ("a,b\n1,2\n", {"columns": [2]}, "columns from 0 to 1"),
    ],
)
def test_what_has_no_single_reading_is_refused(text, options, message):
    with pytest.raises(ValueError, match=message):
        _read(text, **options)
