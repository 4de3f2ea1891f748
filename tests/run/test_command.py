"""`ndfuse run` starts and ends a program as `python` does."""

import marshal
import os
import py_compile
import re
import zipapp

import pytest
from systems import IS_WINDOWS

LOOP = """
import numpy as np
x, t = np.arange(20.0), 0
for i in range(20):
    t += x[i]
"""

SURROUNDINGS = """
"The docstring."
import sys, __main__
hidden = "__builtins__", "__loader__", "__spec__"
print([(x, y) for x, y in globals().items() if x.startswith("__") and x not in hidden])
print(list(globals()), vars(__main__) is globals(), type(__builtins__))
print(__spec__ and (__spec__.name, __spec__.origin))
print(sys.argv, sys.orig_argv[1:], sys.path, sys._getframe().f_code.co_filename)
def depth(n):
    try:
        return depth(n + 1)
    except RecursionError:
        return n
print(depth(0) >= 995)
"""


@pytest.mark.parametrize(
    "command",
    [
        "app/__main__.py --force -m -- x",
        "./app/../app/__main__.py",
        "link.py",
        "-m app --report x",
        "-mapp.__main__",
        "app x",
        "app.pyz x",
        "zipped",
        "compiled.pyc",
    ],
)
def test_the_surroundings_are_pythons(folder, command):
    folder.write("app/__main__.py", SURROUNDINGS)
    folder.write("app/__init__.py", "import sys; print(sys.argv)")
    path = folder.path
    if command == "link.py":
        if IS_WINDOWS:
            pytest.skip("only a privileged user can make links on Windows")
        (path / "link.py").symlink_to(path / "app/__main__.py")
    for name in ("app.pyz", "zipped"):
        zipapp.create_archive(path / "app", path / name)
    py_compile.compile(path / "app/__main__.py", path / "compiled.pyc")
    expected = folder.python(*command.split())
    assert expected.status == 0
    assert folder.ndfuse(*command.split()) == expected


@pytest.mark.parametrize("program", ["app", "app/__main__.py"])
def test_pythons_own_options_are_kept(folder, program):
    folder.write("app/__main__.py", f"{SURROUNDINGS}\nassert False")
    flags = "-P", "-OO", "-W", "error"
    expected = folder.python(*flags, program)
    assert folder.python(*flags, "-m", "ndfuse", "run", program) == expected
    assert expected.status == 0


ENDINGS = {
    "a status": "raise SystemExit(7)",
    "a message": "sys.exit('no')",
    "an error": "x[i + 20] * 2",
    "a chain": "try: x[99]\n        except IndexError as error: raise KeyError(t) from error",
    "a hook": "sys.excepthook = lambda *e: traceback.print_exception(*e, file=sys.stdout); 1 / 0",
    "Ctrl-C": "signal.raise_signal(signal.SIGINT)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_as_under_python(folder, ending):
    text = f"""
import atexit, signal, sys, traceback
import numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(lambda: print(k, [*traceback.format_tb(getattr(sys, "last_traceback", None))]))
def work(x, k):
    t = 0
    for i in range(20):
        t += x[i]
    if k == 3:
        {ENDINGS[ending]}
for k in range(9):
    work(np.arange(20.0), k)
"""
    folder.write("main.py", text)
    assert folder.compare("main.py").status


def test_an_error_in_a_module_that_is_run_or_imported(folder):
    folder.write("broken.py", f"{LOOP}    t += x[i + 9]")
    folder.write("main.py", "import broken")
    assert "IndexError" in folder.compare("-m", "main").err


@pytest.mark.parametrize("program", ["broken.py", "main.py", "-mbroken", "-mmissing", "empty"])
def test_a_program_that_cannot_start(folder, program):
    folder.write("broken.py", "for i in range(9):\n    print(i 1)\n")
    folder.write("empty/other.py", "")
    folder.write(
        "main.py",
        """
        import traceback
        for name in "broken", "missing":
            try:
                __import__(name)
            except Exception:
                traceback.print_exc()
        import broken
        """,
    )
    expected = folder.python(program)
    assert expected.status == 1
    assert folder.ndfuse(program) == expected


def test_a_missing_script(folder):
    ending = folder.ndfuse("missing.py")
    assert ending.status == folder.python("missing.py").status
    assert "cannot open 'missing.py'" in ending.err
    assert folder.ndfuse("--report", "--check", "missing.py") == ending


def test_ctrl_c_stops_a_loop_that_never_ends(folder):
    folder.write(
        "main.py",
        """
        import signal, threading, time
        import numpy as np
        def interrupt():
            while x[0] < 100_000:
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        def spin():
            while True:
                x[0] += 1
        x = np.zeros(1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        spin()
        """,
    )
    expected, found = folder.python("main.py"), folder.ndfuse("--force", "main.py")
    assert folder.regions
    assert (found.status, found.err.splitlines()[-1]) == (expected.status, "KeyboardInterrupt")
    frames = [re.findall(r'File "(.*)", line \d+, in (.*)', x.err) for x in (expected, found)]
    assert frames[1] == frames[0]


def test_objects_are_finalised_at_exit(folder):
    text = f"""{LOOP}
class Noisy:
    def __del__(self):
        for i in range(9):
            x[i] += 1
        print("del", x[0])
noisy = Noisy()
never_closed = open(1, "w", closefd=False)
never_closed.write("flushed")
"""
    folder.write("main.py", text)
    assert "del 1.0" in folder.compare("main.py").out


def test_each_warning_is_shown_once(folder):
    folder.write("helper.py", f"import warnings\nx = 1 is 1\n{LOOP}")
    folder.write(
        "main.py",
        """
        import warnings, numpy
        pattern = "\\d", 1 is 1
        def warn():
            warnings.warn("once")
        warn()
        import helper
        warn()
        """,
    )
    folder.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    assert folder.compare("main.py").err.count("UserWarning") == 1


def test_cached_bytecode_is_the_original(folder):
    folder.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    folder.environment["PYTHONPYCACHEPREFIX"] = ""
    folder.write("helper.py", LOOP)
    folder.write("main.py", "import helper")
    for _ in range(2):
        assert folder.ndfuse("--force", "main.py") == (0, "", "")
        assert folder.regions
    (cached,) = (folder.path / "__pycache__").iterdir()
    assert marshal.loads(cached.read_bytes()[16:]) == compile(LOOP, "helper.py", "exec")


def test_installed_packages_count_only_if_included(folder):
    folder.write("site-packages/package/__init__.py", "")
    folder.write("site-packages/package/part.py", LOOP)
    folder.write("main.py", "import package.part")
    folder.environment["PYTHONPATH"] += f"{os.pathsep}{folder.path / 'site-packages'}"
    for included, compiles in ("pack", False), ("other,package", True):
        assert folder.ndfuse("--force", "--include", included, "main.py") == (0, "", "")
        assert bool(folder.regions) == compiles


def test_other_finders_are_still_asked(folder):
    folder.write("elsewhere/helper.py", LOOP)
    folder.write("helper.py", "print('the wrong one')")
    folder.write(
        "main.py",
        """
        import sys
        from importlib.machinery import PathFinder
        class Finder:
            def find_spec(name, path, target):
                return PathFinder.find_spec(name, ["elsewhere"])
        sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)
        import helper
        """,
    )
    assert folder.compare("main.py") == (0, "", "")


def test_a_file_named_like_a_standard_module_is_run_only_if_python_would(folder):
    folder.write("app/sysconfig.py", f"print('run as', __name__){LOOP}")
    folder.write("app/ast.py", "print('my own ast')")
    folder.write("app/main.py", "import ast")
    assert folder.compare("app/main.py", compiles=False).out == "my own ast\n"
    (folder.path / "app/ast.py").unlink()
    assert folder.compare("app/sysconfig.py", compiles=None).out.startswith("run as __main__")


@pytest.mark.parametrize(
    "target",
    [
        "_run.instrumenting._Instrumenter.scope",
        "_run.estimating.Estimate.of",
        "_run.iterators.seen",
        "_run.takeover.Fragment",
        "_run.iterators.length_hint",
        "_jit.sites.region_for",
        "_jit.native.region.NativeRegion",
    ],
)
def test_a_fault_of_ours_falls_back_to_python(folder, target):
    folder.write("helper.py", f"{LOOP}for item in x:\n    pass")
    text = f"""
import pkgutil
def fail(*args, **keywords):
    hits.append(1)
    raise ZeroDivisionError
hits = []
owner, _, name = "ndfuse.{target}".rpartition(".")
setattr(pkgutil.resolve_name(owner), name, fail)
"""
    folder.write("site-packages/fault.py", text)
    folder.write("main.py", "import fault, helper; print(helper.t, bool(fault.hits))")
    folder.environment["PYTHONPATH"] += f"{os.pathsep}{folder.path / 'site-packages'}"
    assert folder.ndfuse("--force", "main.py") == (0, "190.0 True\n", "")


def test_a_hot_loop_is_taken_over_at_the_same_point_in_every_run(folder, tmp_path):
    """Nothing forces it here. The kernel cache is empty at first, and the hashes differ."""
    folder.write(
        "site-packages/points.py",
        """
        from ndfuse._run.counting import Piece
        def is_taken(piece, frame, *rest, real=Piece.is_taken):
            if answer := real(piece, frame, *rest):
                print(piece.first_line, frame.f_globals["i"])
            return answer
        Piece.is_taken = is_taken
        """,
    )
    folder.write(
        "main.py",
        """
        import numpy as np, points
        x, i = np.zeros(9), 0
        while i < 3_000_000:
            x[i % 9] += x[(i + 1) % 9] * 0.5 - x[i % 9] + 1
            i += 1
        """,
    )
    folder.environment["PYTHONPATH"] += f"{os.pathsep}{folder.path / 'site-packages'}"
    folder.environment["NDFUSE_CACHE_DIR"] = str(tmp_path / "cache")
    endings = set()
    for seed in "12":
        folder.environment["PYTHONHASHSEED"] = seed
        endings.add(folder.ndfuse("main.py"))
        assert folder.regions
    ((status, out, _),) = endings
    assert status == 0
    assert 0 < int(out.split()[1]) < 1_000_000


def test_a_program_with_nothing_to_gain_loads_no_compiler(folder):
    folder.write("main.py", "import sys\nfor i in range(99): i += 1\nprint(*sys.modules)")
    loaded = {*folder.ndfuse("main.py").out.split()}
    assert loaded.isdisjoint({"numpy", "llvmlite", "ndfuse._jit", "ndfuse._exports"})
