"""Strict mypy understands a user's script, and catches its mistakes."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def test_a_users_script_passes_strict_mypy():
    pytest.importorskip("mypy")
    # With none of this project's settings, as for a user. Its own source is `make check`'s job.
    options = ["--config-file=", "--strict", "--follow-imports=silent"]
    cache = TESTS.parent / ".pytest_cache" / "mypy"
    command = [sys.executable, "-m", "mypy", *options, f"--cache-dir={cache}", "typed_program.py"]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
