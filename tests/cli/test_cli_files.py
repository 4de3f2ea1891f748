"""`ndfuse info` and `ndfuse convert`."""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import samples
from samples import assert_same

import ndfuse as nd
from ndfuse.cli import main

X = np.array([[0, 1.5, np.nan], [-np.inf, 0, 4.5]], np.float32)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nd.save("model.params", {"weight": X, "[bold]\x1b": np.arange(3)})
    nd.save("sparse.params", {"s": nd.sparse.to_sparse(X)})
    twins = nd.NDList(nd.ones(1), nd.zeros(2))
    twins[0].name = twins[1].name = "w"
    nd.save("twins.ndlist", twins)
    Path("cut.params").write_bytes(Path("model.params").read_bytes()[:70])


def _arrays(capsys, *arguments):
    assert main(["info", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["arrays"]


def test_info_lists_the_arrays(capsys):
    assert main(["info", "model.params"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "model.params: mxnet, 2 arrays, 181 bytes",
        "#  name          shape   dtype    storage  size",
        "0  weight        (2, 3)  float32  dense    24 bytes",
        "1  '[bold]\\x1b'  (3,)    int64    dense    24 bytes",
    ]


@pytest.mark.parametrize("name", ["model.params", "sparse.params"])
def test_statistics_cover_the_finite_values_zeros_included(name, capsys):
    found = _arrays(capsys, name, "--stats")[0]
    finite = X[np.isfinite(X)]
    assert [found[key] for key in ("min", "max", "nan", "inf")] == [0, 4.5, 1, 1]
    assert [found["mean"], found["std"]] == pytest.approx([finite.mean(), finite.std()])


def test_statistics_of_long_huge_and_empty_arrays(capsys):
    long = np.linspace(0, 1, 200_001) ** 2
    nd.save("x.npz", [long, np.array([1.5e308, -1.5e308]), np.zeros(0), np.array([True, False])])
    first, huge, empty, flags = _arrays(capsys, "x.npz", "--stats")
    assert [first["mean"], first["std"]] == pytest.approx([long.mean(), long.std()], rel=1e-12)
    assert (huge["mean"], huge["std"], empty["mean"], flags["mean"]) == (0, 1.5e308, None, 0.5)


@pytest.mark.skipif(sys.platform != "linux", reason="needs files with holes")
def test_info_does_not_read_the_values(capsys):
    with open("vast.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**34,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 2**37)
    assert _arrays(capsys, "vast.npy")[0]["bytes"] == 2**37
    Path("vast.npy").unlink()


@samples.needed
def test_info_opens_every_real_file(capsys):
    for path in samples.PATHS:
        for flags in ([], ["--stats"]):
            assert main(["info", str(path), *flags]) == ("string" in path.name)


def test_convert_does_not_overwrite_unless_told_to(capsys):
    assert main(["convert", "model.params", "out.safetensors"]) == 0
    assert main(["convert", "sparse.params", "out.safetensors", "--dense"]) == 2
    assert "--force" in capsys.readouterr().err
    assert_same(nd.load("out.safetensors")["weight"], X)
    assert main(["convert", "sparse.params", "out.safetensors", "--dense", "--force"]) == 0
    assert_same(nd.load("out.safetensors")["s"], X)


def test_convert_picks_and_numbers_arrays():
    assert main(["convert", "twins.ndlist", "out.npz", "--number"]) == 0
    assert list(nd.load("out.npz")) == ["0.w", "1.w"]
    assert main(["convert", "model.params", "out.csv", "--only", "weight"]) == 0
    assert main(["convert", "out.csv", "out", "--columns", "1", "--dtype", "float32"]) == 0
    assert_same(np.load("out"), X[:, 1:2])


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert main(["convert", "model.params", "out.npz"]) == 0
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("info absent", 1, "absent: No such file"),
        ("info .", 1, "directory"),
        ("info cut.params", 1, "cut.params, offset 64: needs 24 bytes"),
        ("convert cut.params out.npz", 1, "truncated"),
        ("convert model.params out.npy", 1, "--only"),
        ("convert model.params out.npy --only nothing", 2, "no array 'nothing'"),
        ("convert sparse.params out.npz", 1, "--dense"),
        ("convert twins.ndlist out.npz", 1, "--number"),
        ("convert model.params out.txt --only 1", 1, "needs floats"),
        ("convert model.params out.h5", 2, "cannot write .h5"),
        ("convert model.params absent/out.npz", 2, "no directory"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(command, status, message, capsys):
    before = set(Path().iterdir())
    assert main(command.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(Path().iterdir()) == before


def test_the_commands_account_for_every_member(capsys):
    q = np.array([1, 2, np.nan], ml_dtypes.float8_e4m3fn)
    nd.save("q.safetensors", {"q": q})
    (found,) = _arrays(capsys, "q.safetensors", "--stats")
    assert (found["dtype"], found["mean"], found["nan"]) == ("float8_e4m3fn", 1.5, 1)
    np.savez("odd.npz", w=X, text=["a"], meta={})
    for flags in ([], ["--stats"]):
        _, text, meta = _arrays(capsys, "odd.npz", *flags)
        assert (text["shape"], meta["storage"][:17]) == ([1], "not read: pickled")
    assert main(["convert", "odd.npz", "out.npz"]) == 1
    assert "'meta' is pickled objects" in capsys.readouterr().err
    for output in ("out.csv", "out.npy", "out.params", "out.txt", "out.bin"):
        assert main(["convert", "odd.npz", output, "--only", "text"]) == 1
    assert main(["convert", "odd.npz", "out.npz", "--only", "w", "text"]) == 0
    assert nd.load("out.npz")["text"].tolist() == ["a"]


def test_the_options_that_settle_a_row(capsys):
    Path("x.csv").write_text("a,b\n1,2\n,\n% note\n3,4\n")
    assert _arrays(capsys, "x.csv", "--empty-rows=nan", "--comments=%")[0]["shape"] == [3, 2]
