"""Running a program under Python and under `ndfuse run`, in this process or in new ones."""

import contextlib
import difflib
import io
import json
import os
import subprocess
import sys
import textwrap
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

import ndfuse as nd
from ndfuse._basics import tuning
from ndfuse._run import frames
from ndfuse._run.counting import Piece
from ndfuse._run.instrumenting import instrumented
from ndfuse._run.options import options
from ndfuse._run.takeover import project

# Python loads this as it starts. It tells what was compiled, and the program has no part in that.
WITNESS = """
import atexit, json, os, sys

@atexit.register
def tell():
    takeover = sys.modules.get("ndfuse._run.takeover")
    with open(os.environ["WITNESS"], "a") as file:
        print(json.dumps(takeover.project.regions if takeover else 0), file=file)
"""


class Ending(NamedTuple):
    status: int
    out: str
    err: str


class Folder:
    """A place to run programs in.

    Attributes:
        regions: How many the last command compiled, in all its processes that ended normally.
    """

    def __init__(self, path):
        self.path, self._site = path / "program", path / "site"
        self._witness = path / "witness"
        for folder in (self.path, self._site):
            folder.mkdir()
        (self._site / "sitecustomize.py").write_text(WITNESS)
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self._site), str(Path(nd.__file__).parents[1])]),
            "NDFUSE_CACHE_DIR": str(nd.config().cache_dir),
            "NDFUSE_MODE": "auto",
            "WITNESS": str(self._witness),
        }

    def write(self, name, text):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def python(self, *arguments, typed=""):
        self._witness.write_text("")
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.path,
            env=self.environment,
            input=typed,
            capture_output=True,
            text=True,
            timeout=300,
        )
        self.regions = sum(map(json.loads, self._witness.read_text().split()))
        return Ending(done.returncode, done.stdout, done.stderr)

    def ndfuse(self, *arguments, typed=""):
        return self.python("-m", "ndfuse", "run", *arguments, typed=typed)

    def compare(self, *arguments, compiles=True, typed=""):
        """Check that a command ends as under Python, with and without `--force`. Return how."""
        expected = self.python(*arguments, typed=typed)
        assert self.ndfuse(*arguments, typed=typed) == expected
        assert self.ndfuse("--force", *arguments, typed=typed) == expected
        assert compiles is None or bool(self.regions) == compiles
        return expected


@contextlib.contextmanager
def taking_over(after):
    """Take over each piece after so many of its steps. Yield the lines of those that were."""
    looks, lines = Counter(), set()
    is_hot, is_taken = Piece.is_hot, Piece.is_taken

    def is_hot_in_time(piece, *arguments):
        looks[piece] += 1
        return looks[piece] > after and is_hot(piece, *arguments)

    def is_taken_and_noted(piece, *arguments):
        if answer := is_taken(piece, *arguments):
            lines.update(range(piece.first_line, piece.last_line + 1))
        return answer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(options, "is_forced", True)
        # A fault of ours is raised, where it would have been hidden by falling back to Python.
        patch.setattr(frames, "is_programs", lambda error: True)
        patch.setattr(tuning, "SAMPLE_GROWTH", 1)
        patch.setattr(Piece, "is_hot", is_hot_in_time)
        patch.setattr(Piece, "is_taken", is_taken_and_noted)
        yield lines


def printed_by(path, *, is_instrumented):
    """Return what a file prints, with the traceback if it fails."""
    source = path.read_text()
    code = compile(source, str(path), "exec", dont_inherit=True)
    out = io.StringIO()
    # Where a RuntimeWarning is an error, as it is in these tests, no region runs.
    lenient = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(out), lenient:
        try:
            exec(instrumented(source, code) if is_instrumented else code, {"__name__": "program"})
        except Exception as error:
            traceback.print_exception(error.with_traceback(error.__traceback__.tb_next))
    return out.getvalue()


def assert_same(path, source, after):
    """Compare a program both ways. Each line that ends in `# taken` has to be taken over."""
    path.write_text(source := f"import sys, traceback\nimport numpy as np\n{source}")
    expected, regions = printed_by(path, is_instrumented=False), project.regions
    with taking_over(after) as lines:
        found = printed_by(path, is_instrumented=True)
    changes = difflib.unified_diff(expected.splitlines(), found.splitlines(), lineterm="")
    assert found == expected, "\n".join(changes)
    assert expected, "the program prints nothing"
    marked = {n for n, x in enumerate(source.splitlines(), 1) if x.endswith("# taken")}
    assert not marked or project.regions > regions, "no region was compiled"
    assert not after or marked <= lines, f"lines {marked - lines} were not taken over"
