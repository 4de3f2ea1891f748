"""`ndfuse run --report`. Programs work until they have been sampled, so no speed is assumed."""

import os
import subprocess
import sys
from html.parser import HTMLParser
from textwrap import dedent

import pytest

from ndfuse._run.reporting.advice import advice_for

HOT = """\
import numpy as np
def total(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i] * i
    return s
print(total(np.ones(3_000_000)))
"""

# `sampled` returns a function that says whether enough samples have been taken since.
SAMPLED = """\
import gc
def sampled(samples=next(x for x in gc.get_objects() if type(x).__name__ == "Sampler").samples):
    before = sum(list(samples.values()))
    return lambda: sum(list(samples.values())) > before + 0.3
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options, name="program.py", status=0, **environment):
        (tmp_path / name).write_text(dedent(source))
        (tmp_path / "watching.py").write_text(SAMPLED)
        done = subprocess.run(
            [sys.executable, "-m", "ndfuse", "run", *options, name],
            cwd=tmp_path,
            env=os.environ | {"NDFUSE_MODE": "auto"} | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        return done.stdout, " ".join(done.stderr.split())

    return run


def test_it_counts_regions_and_leaves_the_output_alone(run):
    output, report = run(HOT, "--report")
    assert output == run(HOT)[0] == "4499998500000.0\n"
    assert "1 region compiled, 1 ran. Loading and compiling took" in report


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_regions_time_goes_to_its_lines(run, in_thread):
    source = f"""\
        import threading, time, watching
        stop = False
        def spin():
            x = 0.0
            while not stop:
                x = x * 0.5 + 1
        def wait():
            global stop
            while not any(x.region for x in list(watching.sampled.__defaults__[0])):
                time.sleep(0.01)
            is_done = watching.sampled()
            while not is_done():
                time.sleep(0.01)
            stop = True
        first, second = (spin, wait) if {in_thread} else (wait, spin)
        threading.Thread(target=first).start()
        second()
    """
    assert "program.py:5-6 in spin 5 | while not stop: Compiled" in run(source, "--report")[1]


def test_it_gives_the_reason_and_advice(run):
    source = """\
        import numpy as np, watching
        x, is_done = np.ones(50), watching.sampled()
        while not is_done():
            for value in np.nditer(x):
                pass
    """
    report = run(source, "--report")[1]
    assert "4 | for value in np.nditer(x): Not compiled:" in report
    assert "Loop over a `range` or an array" in report or "calls `nditer`" in report
    assert report.count("program.py:4-5") == 1


def test_a_reason_stands_at_the_line_that_it_is_about(run, tmp_path):
    (tmp_path / "other.py").write_text("def name(i):\n    i += 1\n    return f'{i}'\n")
    source = """\
        import watching
        from other import name
        is_done = watching.sampled()
        while not is_done():
            for i in range(99999):
                k = i * 2 + len(name(i))
    """
    report = run(source, "--report")[1]
    assert "6 | k = i" not in report
    assert "3 | return f'{i}' Not compiled: other.py:3 makes a string" in report
    assert "or format text after the loop" in report
    run(source, "--report", "out.html")
    text = " ".join(Page((tmp_path / "out.html").read_text("utf-8")).text.split())
    assert "return f'{i}' Not compiled: it makes a string" in text


def test_it_suggests_including_an_installed_package(run, tmp_path):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "slow.py").write_text("def work():\n    for i in range(99999): i * i\n")
    source = """\
        import sys, watching
        sys.path.append("site-packages")
        import slow
        is_done = watching.sampled()
        while not is_done():
            slow.work()
    """
    report = run(source, "--report")[1]
    assert "6 | slow.work() The time is spent inside `slow`" in report
    assert "`--include slow`" in report


def test_it_tells_time_inside_a_library(run):
    source = """\
        import numpy as np, watching
        a, is_done = np.eye(500), watching.sampled()
        while not is_done():
            b = np.linalg.inv(a)
    """
    assert "4 | b = np.linalg.inv(a) The time is spent inside `inv`" in run(source, "--report")[1]


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("sys.exit(3)", 3), ("sys.stdout.close(); sys.stderr = None", 0)],
)
def test_it_comes_however_the_program_ends(run, ending, status):
    report = run(f"import sys\n{ending}", "--report", status=status)[1]
    assert "0 regions compiled, 0 ran" in report.rpartition("Error")[2]


def test_a_forked_child_says_nothing_and_no_thread_is_listed(run):
    source = """\
        import os, sys, threading
        if os.fork() == 0:
            sys.exit()
        os.wait()
        print(threading.active_count())
    """
    output, report = run(source, "--report")
    assert (output, report.count("regions compiled")) == ("1\n", 1)


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text, self.rows = set(), "", {}
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr" and "id" in (found := dict(attrs)):
            self.rows[found["id"]] = found["class"]

    def handle_data(self, data):
        self.text += data


def test_the_page_marks_lines_and_escapes_all_text(run, tmp_path):
    comment, name = "# </td><script>alert('é &amp;')</script>", "<img src=x>.py"
    source = f"{HOT}import os; os.chdir(os.sep)  {comment}\n"
    assert "out.html" in run(source, "--report", "out.html", name=name)[1]
    page = Page((tmp_path / "out.html").read_text("utf-8"))
    assert comment in page.text
    assert name in page.text
    assert page.tags.isdisjoint({"script", "img", "link"})
    assert [page.rows[f"f0-{n}"] for n in (1, 4, 5)] == ["", "compiled", "compiled"]


def test_a_page_that_cannot_be_written_becomes_text(run):
    report = run("import os; os.mkdir('out.html')", "--report", "out.html")[1]
    assert "0 regions compiled" in report
    assert "cannot write" in report


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("calls `print`", "after the loop"),
        ("puts a view or an `NDArray` in a container that changes", "Copy a view"),
        ("calls `defaultdict`", "plain list, dict or set"),
        ("calls `add` on float16", "outside the loop"),
        ("calls `sample`", "as one array"),
        ("draws from too many generators", "as one array"),
        ("calls `rows`, which is a generator", "plain function"),
        ("indexes a `dict` with a value that changes", "Stack these arrays"),
        ("is a `try` statement", "around the loop"),
        ("is part of a recursion", "as a loop"),
        ("takes a triangle of a vector", "What compiles"),
    ],
)
def test_advice_fits_the_reason(reason, advice):
    assert advice in advice_for(reason)
