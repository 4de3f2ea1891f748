"""The command line: help, one-line errors and exit statuses."""

import subprocess
import sys

import pytest
from fresh import forget_kernels

import ndfuse as nd
from ndfuse.cli import _bench, _main, main


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


def status_of(arguments):
    try:
        return main(arguments)
    except SystemExit as stop:
        return stop.code


def test_runs_as_a_module():
    assert python("-m", "ndfuse", "--version").startswith("ndfuse ")


def test_importing_the_library_loads_no_command():
    loaded = set(python("-c", "import ndfuse, sys; ndfuse.add; print(*sys.modules)").split())
    assert not loaded & {"ndfuse.cli", "ndfuse._bench", "ndfuse._demo", "rich", "PIL"}


@pytest.mark.parametrize("command", _main.COMMANDS)
def test_help(command, capsys):
    assert status_of([command, "--help"]) == 0
    assert f"ndfuse {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("dance", "invalid choice"),
        ("bench --suite none", "invalid choice"),
        ("bench --sizes 0", "expected a size"),
        ("bench --sizes many", "expected a size"),
        ("bench --sizes nan", "expected a size"),
        ("bench --only nothing", "matches none of gelu"),
        ("bench --json missing/out.json", "no directory"),
        ("bench --json .", "is a directory"),
        ("demo --colours 0", "from 1 to 256"),
        ("demo -o out.txt", "suffix"),
    ],
)
def test_misuse_is_one_line_and_status_2(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert status_of(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_missing_peer_says_what_to_install(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["bench", "--peers", "torch.compile"]) == 2
    assert "pip install torch" in capsys.readouterr().err


def test_ctrl_c_has_no_traceback(monkeypatch):
    def interrupted(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(_bench, "run", interrupted)
    assert main(["bench"]) == 130


def test_doctor_says_when_nothing_can_be_loaded(capsys, monkeypatch):
    def refuse(*args, **keywords):
        raise PermissionError("no executable memory")

    forget_kernels()
    monkeypatch.setattr("ndfuse._backends.cpu.jit.Code.__init__", refuse)
    with pytest.warns(RuntimeWarning, match="no executable memory"):
        assert main(["doctor"]) == 0
    forget_kernels()
    assert "kernels    cannot be loaded" in capsys.readouterr().out


def test_doctor_reports_the_machine(capsys, tmp_path):
    with nd.config(threads=3, cache_dir=tmp_path):
        assert main(["doctor"]) == 0
        with nd.config(cache_dir=""):
            assert main(["doctor"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {"threads    3", "kernels    work"} <= set(lines)
    assert [str(tmp_path) in line for line in lines if line.startswith("cache")] == [True, False]
    gpu = next(line for line in lines if line.startswith("GPU"))
    assert "CUDA" in gpu or "CuPy" in gpu
