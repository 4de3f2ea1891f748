"""Tools that read a function's code get the original, and those that follow lines see them all."""

import json
import multiprocessing
from importlib.util import find_spec

import pytest

TOTAL = """
import numpy as np
def total(x):
    t = 0.0
    for i in range(len(x)):
        t += x[i] * 2 + 1
    return t
def affine(x):
    return x * 2 + x / 4 + 1
x = np.arange(20.0)
"""


def needs(*names):
    missing = [x for x in names if find_spec(x) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_are_accelerated_too(folder, method):
    folder.write("helper.py", TOTAL)
    text = f"""{TOTAL}
import multiprocessing, sys, helper
def in_worker(function):
    count = lambda: getattr(getattr(sys.modules.get(OURS), "project", 0), "regions", 0)
    before = count()
    return function(x), count() > before
def fails(x):
    for i in range(30):
        x[i] += 1
OURS = "ndfuse._run.takeover"
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.map(in_worker, [total, helper.total]))
        try:
            pool.apply(fails, [x])
        except IndexError as error:
            print(error.__cause__)
"""
    folder.write("main.py", text)
    status, out, err = folder.python("main.py")
    assert (status, out.count("False"), err) == (0, 2, "")
    assert folder.ndfuse("--force", "main.py") == (0, out.replace("False", "True"), "")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_program_may_fork_after_its_regions_have_used_threads(folder):
    text = f"""{TOTAL}
import os
large = np.arange(2e6)
print(affine(large)[-1], flush=True)
if child := os.fork():
    os.waitpid(child, 0)
print(affine(large)[-1], total(x), flush=True)
"""
    folder.write("main.py", text)
    folder.environment["OPENBLAS_NUM_THREADS"] = "1"
    assert folder.compare("main.py").status == 0


def test_functions_are_pickled_and_copied_as_they_are(folder):
    text = f"""{TOTAL}
import dis, inspect, marshal, pickle, types
total(x)
code = marshal.loads(marshal.dumps(total.__code__))
print(types.FunctionType(code, globals())(x), pickle.loads(pickle.dumps(total)) is total)
print(inspect.getsource(total), total.__code__.co_code, [*total.__code__.co_lines()])
total.__code__ = affine.__code__
print(total(x))
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status == 0


@needs("cloudpickle")
def test_cloudpickle_sends_functions_to_a_plain_python(folder):
    text = f"""{TOTAL}
import cloudpickle, subprocess, sys
class Model:
    def run(self, x):
        def inner():
            return total(x) + 1
        for i in range(9):
            made = lambda: inner() + i
        return made
sent = cloudpickle.dumps([Model(), Model().run(x), total(x)])
other = "import pickle, sys; m, f, _ = pickle.load(sys.stdin.buffer); print(m.run([1])(), f())"
subprocess.run([sys.executable, "-c", other + "; assert 'ndfuse' not in sys.modules"], input=sent)
"""
    folder.write("main.py", text)
    assert folder.compare("main.py") == (0, "12.0 409.0\n", "")


@needs("joblib")
def test_joblib(folder):
    text = f"""{TOTAL}
import joblib, tempfile
print(total(x), joblib.Parallel(2)(joblib.delayed(total)(x + k) for k in range(3)))
with tempfile.TemporaryDirectory() as place:
    cached = joblib.Memory(place, verbose=0).cache(total)
    print(cached(x), cached.check_call_in_cache(x))
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status == 0


@needs("numba")
def test_numba_early_and_late(folder):
    text = f"""{TOTAL}
import numba
@numba.njit
def early(x):
    def inner(k):
        while k > 3:
            k -= 3
        return k
    t = 0
    for i in numba.prange(len(x)):
        t += inner(i) * x[i]
    return t
print(early(x), early.py_func(x), total(x), numba.njit(total)(x), numba.vectorize(affine)(x))
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status == 0


@needs("jax")
def test_jax(folder):
    text = f"""{TOTAL}
import jax
print(total(x), jax.jit(total)(x), jax.grad(total)(x), jax.make_jaxpr(affine)(x), total(x))
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status == 0


@needs("torch")
def test_torch_compile_gets_whole_graphs(folder):
    text = f"""{TOTAL}
import torch
class Model(torch.nn.Module):
    def forward(self, y):
        for _ in range(3):
            y = affine(y)
        return y
def with_break(y):
    y = affine(y)
    print("between")
    return total(y)
def backend(graph, inputs):
    print(len(graph.graph.nodes))
    return graph.forward
print(total(x))
for function in total, Model(), with_break:
    is_whole = function is not with_break
    print(torch.compile(function, backend=backend, fullgraph=is_whole)(torch.arange(3.0)))
model = Model()
model.compile(backend=backend)
print(model(torch.arange(4.0)))
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status == 0


def test_pytest(folder):
    folder.write("helper.py", TOTAL)
    folder.write(
        "test_it.py",
        """
        from helper import total, x
        def test_passes():
            assert total(x) == 400
        def test_fails():
            assert total(x) == 1
        def test_raises():
            total([1, 2, None])
        """,
    )
    folder.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    ending = folder.compare("-m", "pytest", "-qq", "--showlocals", "-p", "no:cacheprovider")
    assert ending.out.startswith(".FF")


@pytest.mark.parametrize("command", [["main.py"], ["-m", "pdb", "main.py"]])
def test_pdb_steps_through_every_line(folder, command):
    folder.write("helper.py", TOTAL)
    folder.write("main.py", "from helper import *\ntotal(x)\nbreakpoint()\nprint(total(x[:2]))")
    typed = "c\n" * (len(command) > 1) + "s\n" * 9 + "p t\nc\nq\n"
    ending = folder.compare(*command, typed=typed, compiles=len(command) == 1 or None)
    assert "t += x[i] * 2 + 1" in ending.out


BRANCHES = f"""{TOTAL}
def search(x, limit):
    global found
    i = 0
    while (i < len(x)
           and x[i] < limit):
        i += 1
    for k in range(i):
        if k > 99:
            return None
    if i:
        y = x * 2 + 1
    while True:
        break
    return i
"""


@needs("coverage")
@pytest.mark.parametrize("is_late", [False, True])
def test_coverage_sees_the_same_lines_and_branches(folder, is_late):
    folder.write("helper.py", BRANCHES)
    calls = "total(x), search(x, 5), search(x, 0)"
    late = "import coverage\nwith (c := coverage.Coverage(branch=True)).collect():\n    "
    ending = f"{late}{calls}\nc.save()" if is_late else calls
    folder.write("main.py", f"from helper import *\n{calls}\n{ending}")
    command = ["main.py"] if is_late else ["-m", "coverage", "run", "--branch", "main.py"]
    reports = []
    for run, options in (folder.python, []), (folder.ndfuse, ["--force"]):
        assert run(*options, *command) == (0, "", "")
        regions = folder.regions
        report = folder.python("-m", "coverage", "json", "-qo", "-", "--include=helper.py")
        reports.append(json.loads(report.out)["files"])
    assert reports[1] == reports[0]
    assert bool(regions) == is_late
