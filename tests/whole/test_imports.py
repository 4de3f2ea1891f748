"""What is loaded when. Whichever way a process first meets ndfuse, everything then works."""

import pickle

import pytest
from fresh import run

import ndfuse as nd
from ndfuse.cli import main

PUBLIC_MODULES = ["blas", "fft", "lib", "linalg", "metrics", "optim", "random", "sparse"]


def loaded_by(code, before="import importlib.machinery"):
    """Return the modules that some code adds to those of a fresh process."""
    lines = [before, "import sys; old = set(sys.modules)", code, "print(*set(sys.modules) - old)"]
    return set(run("\n".join(lines)).split())


def test_importing_the_package_loads_nothing_else():
    code = "import ndfuse; ndfuse.__version__; hasattr(ndfuse, '__wrapped__')"
    assert loaded_by(code) == {"ndfuse", "ndfuse._old_names"}


def test_the_tuning_numbers_load_on_their_own():
    extra = loaded_by("from ndfuse._basics import tuning", before="import ndfuse")
    assert extra == {"ndfuse._basics", "ndfuse._basics.tuning"}


def test_run_gets_its_arguments_before_anything_is_loaded():
    before = """
import sys, ndfuse
sys.modules["ndfuse._run"] = sys.modules["ndfuse._run.command"] = command = type(sys)("command")
command.main = lambda arguments: 7 if arguments == ["--help", "-m", "x"] else 1
sys.argv = ["ndfuse", "run", "--help", "-m", "x"]
"""
    code = "from ndfuse.__main__ import main; assert main() == 7"
    assert loaded_by(code, before) == {"ndfuse.__main__", "ndfuse.cli"}


def test_the_help_lists_run(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "run a NumPy program, compiling its hot parts" in capsys.readouterr().out


def test_the_first_name_binds_the_others():
    code = "import ndfuse as nd; nd.pi; print('add' in vars(nd), nd.add is nd._exports.add)"
    assert run(code) == "True True"


def test_a_star_and_dir_give_every_name():
    assert set(run("from ndfuse import *; print(*globals())").split()) >= set(nd.__all__)
    assert set(run("import ndfuse; print(*dir(ndfuse))").split()) >= {*nd.__all__, *PUBLIC_MODULES}


def test_a_name_that_was_patched_first_stays():
    assert run("import ndfuse as nd; nd.add = 1; nd.ones; print(nd.add)") == "1"


@pytest.mark.parametrize("module", [*PUBLIC_MODULES, "distributed", "pickling"])
def test_a_public_module_may_come_first(module):
    assert run(f"from ndfuse.{module} import *; import ndfuse as nd; print(nd.ones(2).sum())")


def test_a_module_that_comes_first_gives_whole_arrays():
    code = """
import pickle
from ndfuse.random import default_rng
x = default_rng(0).normal(size=100_000)
print(type(x).__name__, (x - x).sum().item(), b"_basics" in pickle.dumps(x.device))
"""
    assert run(code) == "NDArray 0.0 False"


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("name", ["exp", "add", "sum", "sort", "asarray", "concat"])
def test_an_unpickled_function_may_come_first(name, size):
    code = f"""
import pickle, numpy as np
f, x = pickle.loads({pickle.dumps(getattr(nd, name))!r}), np.zeros(({size}, 1))
y = f(x, x) if {name == "add"} else f(x)
print(type(y).__name__, (y + 1).min().item())
"""
    assert run(code) == f"NDArray {2.0 if name == 'exp' else 1.0}"


def test_threads_may_all_come_first():
    code = f"""
import importlib, pickle, sys, threading
import ndfuse as nd
sys.setswitchinterval(1e-5)
uses = [
    lambda: nd.ones(2),
    lambda: nd.grad(nd.sum)(nd.ones(2)),
    lambda: nd.fft.fftshift([1.0, 1.0]),
    lambda: importlib.import_module("ndfuse.linalg").solve([[1.0, 0], [0, 1]], [1.0, 1]),
    lambda: pickle.loads({pickle.dumps(nd.ones(2))!r}),
    lambda: pickle.loads({pickle.dumps(nd.exp)!r})([0.0, 0.0]),
]
import numpy
barrier, results = threading.Barrier(len(uses)), []
def use(first):
    barrier.wait()
    results.append(first().tolist())
threads = [threading.Thread(target=use, args=(x,)) for x in uses]
for thread in threads: thread.start()
for thread in threads: thread.join()
print(results == [[1, 1]] * len(uses))
"""
    assert run(code) == "True"


REGION = """
def smooth(a, b):
    for _ in range(10):
        b[1:-1] = (a[2:] + a[:-2]) / 2
        a[:] = np.exp(-b**2) % 3
    return a.sum()
smooth = nd.jit(smooth, strict=True)
smooth(np.ones(1000), np.ones(1000))
"""


def test_a_region_on_numpys_arrays_loads_little(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import sys, numpy as np, ndfuse as nd\n{REGION}\nprint(*sys.modules)")
    code = f"exec(compile(open(name := {str(script)!r}).read(), name, 'exec'))"
    for _ in range(2):
        loaded = set(run(code, NDFUSE_CACHE_DIR=str(tmp_path)).split())
    ours = "_exports _features _ops _core _runtime _array.ndarray _jit.traced _compiler.schedule"
    assert loaded.isdisjoint(f"ndfuse.{x}" for x in ours.split())
    assert loaded.isdisjoint({"llvmlite.binding", "numpy.random", "hashlib", "tempfile"})


def test_jit_may_come_before_the_other_names():
    code = """
import numpy as np, ndfuse as nd
@nd.jit
def f(x):
    for _ in range(3):
        x = x + 1
    return nd.exp(nd.asarray(x) * 0).sum()
print(f(np.ones(100_000)).item(), f(nd.ones(100_000)).item())
"""
    assert run(code) == "100000.0 100000.0"
