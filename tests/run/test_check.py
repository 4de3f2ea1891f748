"""`ndfuse run --check` compares regions with Python, and the program cannot tell."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

# After each run of a region, this does `spoil` to its outcome or to the program's globals.
PLANT = """\
import sys
from ndfuse._jit.native.region import NativeRegion
def spoilt(region, cells, run=NativeRegion.run, g=vars(sys.modules["__main__"])):
    if (outcome := run(region, cells)) is not None:
        {spoil}
    return outcome
NativeRegion.run = spoilt
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *options, spoil=None):
        header = "import numpy as np" + "; import plant" * bool(spoil)
        (tmp_path / "program.py").write_text(f"{header}\n{dedent(source)}")
        (hidden := tmp_path / "site-packages").mkdir(exist_ok=True)
        (hidden / "plant.py").write_text(PLANT.format(spoil=spoil))
        paths = os.pathsep.join(filter(None, [str(hidden), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-m", "ndfuse", "run", *options, "program.py"],
            cwd=tmp_path,
            env=os.environ | {"NDFUSE_MODE": "auto", "PYTHONPATH": paths},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


PROGRAMS = {
    "overlapping views": """
        def shift(a, b):
            for i in range(len(a)):
                a[i] += b[i]
        x = np.arange(200.0)
        shift(x[1:], x[:-1])
        print(x.sum())
    """,
    "random streams": """
        def walk(rng, x):
            for i in range(len(x)):
                x[i] += rng.random() + np.random.rand()
        np.random.seed(1)
        rng, x = np.random.default_rng(2), np.zeros(100)
        for _ in [1, 2]:
            walk(rng, x)
            print(x.sum(), rng.random(), np.random.normal())
    """,
    "a print in the loop": """
        u, step = np.arange(9.0) ** 2, 0
        while step < 500:
            out = np.empty(9)
            out[1:-1] = (u[:-2] + u[2:]) / 2
            if step % 100 == 50: print(step, out[4])
            u[1:-1] = out[1:-1]
            step += 1
    """,
    "a print in a callee": """
        def advance(x, step):
            x *= 1.5
            if step % 100 == 50:
                print(step, x[0])
            x /= 1.25
        def main(x):
            for step in range(300):
                advance(x, step)
        main(np.ones(50))
    """,
    "objects, closures and globals": """
        class Base:
            __slots__ = ("count",)
            def add(self, x):
                self.count += x
        class Model(Base):
            @property
            def twice(self):
                return self.u * 2
            def run(self, sizes):
                global calls
                total = 0
                def note():
                    nonlocal total
                    total += 1
                for i in range(100):
                    super().add(i)
                    self.u = self.twice / 1.5
                    sizes["a"][0] += 1
                    calls += 1
                    note()
                return total
        model, sizes, calls = Model(), {"a": [0]}, 0
        model.count, model.u = 0, np.ones(5)
        print(model.run(sizes), model.count, model.u, sizes, calls)
    """,
    "lists that grow": """
        def fill(rows, x):
            for i in range(100):
                x = x * 0.5 + i
                x = x * x / (x + 1)
                rows[0].append(x[0] + x[1])
        rows = [[], []]
        fill(rows, np.ones(50_000))
        print(rows)
    """,
    "break, return and a loop that is under way": """
        def find(x):
            for i, value in enumerate(x):
                if value > 50:
                    return i
        total = 0
        for i in range(1000):
            total += find(np.arange(100.0))
            if total > 9000:
                break
        print(i, total)
    """,
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_effects_happen_once_and_no_difference_is_found(run, source):
    output, report = run(source, "--force", "--check")
    assert output == run(source, "--force")[0]
    assert report.endswith("No difference was found.\n"), report
    assert "skipped" not in report


def test_it_moves_no_point_of_taking_over(run):
    source = """
        def norm(x):
            return np.sqrt(np.sum(np.exp(x) * x))
        x, total = np.linspace(0, 1, 300), 0.0
        for step in range(40_000):
            total += norm(x + step * 1e-6)
            if step % 5000 == 0:
                print(total.hex())
        print(total.hex(), sum(norm(x * n) for n in range(50)).hex())
    """
    output, report = run(source, "--check")
    assert output == run(source)[0]
    assert "compared with Python" in report
    assert "skipped" not in report


SPOILABLE = """
    def work(u, rng):
        total = 0.0
        for i in range(100):
            u[i % 4] = 2.0 + 0 * rng.random()
            total += 1
        log["steps"] = i
        return total
    u, rng, log = np.zeros(4), np.random.default_rng(0), {"steps": 0}
    print(work(u, rng), u[1])
"""


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        ("g['u'][1] = 2.5", "`u` differs by 0.5 (relative 0.2, 1.13e+15 ULP)"),
        ("g['u'][1] += 2.0**-51", "`u` differs by 4.4e-16 (relative 2.2e-16, 1 ULP)"),
        ("g['u'][1] = float('nan')", "`u` is nan compiled, and 2.0 in Python"),
        ("outcome = outcome._replace(value=101.0)", "the result differs by 1 "),
        ("outcome = outcome._replace(value=100)", "`int` compiled, and of type `float`"),
        ("g['log']['steps'] = 7", "`log['steps']` is 7 compiled, and 99 in Python"),
        ("g['rng'].random()", "the random stream is"),
    ],
)
def test_it_finds_a_planted_difference_and_keeps_the_regions_result(run, spoil, found):
    output, report = run(SPOILABLE, "--force", "--check", spoil=spoil)
    assert found in report.splitlines()[-1]
    assert report.splitlines()[-1].endswith("in work.")
    assert output == run(SPOILABLE, "--force", spoil=spoil)[0]


def test_it_finds_a_difference_in_a_variable_where_the_region_leaves_early(run):
    source = """
        def main(total):
            for i in range(100):
                total += 0.5
                if i == 49:
                    print(total)
        main(0.0)
    """
    spoil = "outcome.variables.get('total') == 25 and outcome.variables.update(total=26.0)"
    assert "`total` differs by 1 " in run(source, "--force", "--check", spoil=spoil)[1]


def test_an_execution_that_ends_in_an_error_is_skipped(run):
    source = """
        def fill(x):
            for i in range(100):
                x[i] += 1
        try:
            fill(x := np.zeros(50))
        except IndexError:
            print(x.sum())
    """
    output, report = run(source, "--force", "--check")
    assert output == "50.0\n"
    assert "skipped: it went back to Python" in report


def test_it_restores_nothing_that_another_thread_could_be_using(run):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def fill(start):
            for i in range(start, len(x), 2):
                x[i] += 1
        def add(start):
            total = 0.0
            for i in range(start, len(x), 2):
                total += x[i]
            return total
        x = np.zeros(100_000)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, [0, 1]))
            print(*pool.map(add, [0, 1]))
    """
    output, report = run(source, "--force", "--check")
    assert output == "50000.0 50000.0\n"
    assert "skipped: it changes things while other threads" in report
    assert "no difference" in report


def test_a_region_on_our_own_arrays_is_skipped(run):
    source = """
        import ndfuse as nd
        def fill(x):
            for i in range(100):
                x[i] += 1
        fill(x := nd.zeros(100))
        print(float(x.sum()))
    """
    output, report = run(source, "--force", "--check")
    assert output == "100.0\n"
    assert "skipped: it uses ndfuse's own arrays" in report


def test_with_nothing_hot_it_says_so(run):
    assert "no region ran" in run("print(1)", "--check", "--report")[1]
