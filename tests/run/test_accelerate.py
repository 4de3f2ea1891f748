"""`nd.accelerate(module)`."""

import sys
import types

import pytest

import ndfuse as nd

WORK = """
import numpy as np
def total(n):
    x, t = np.arange(9.0), 0.0
    for i in range(n):
        t += x[i % 9] * 2 + 1
    return t
class Model:
    @staticmethod
    def total(n):
        x, t = np.arange(9.0), 0.0
        for i in range(n):
            t += x[i % 9] * 2 + 1
        return t
"""

START = """
import sys, ndfuse as nd
def compiles(function):
    count = lambda: getattr(getattr(sys.modules.get(OURS), "project", 0), "regions", 0)
    before = count()
    assert function(900_000) == 8_100_000
    return count() > before
OURS = "ndfuse._run.takeover"
"""


def test_it_covers_a_package_and_nothing_else(folder):
    for name in ("package/__init__", "package/early", "package/late", "other"):
        folder.write(f"{name}.py", WORK)
    text = f"""{START}
import package.early, other
from package import total
print(nd.accelerate(package) is nd.accelerate(package) is package, "ndfuse._jit" in sys.modules)
import package.late
print(*map(compiles, (total, package.early.Model.total, package.late.total, other.total)))
print("ndfuse._exports" in sys.modules)
"""
    folder.write("main.py", text)
    assert folder.python("main.py") == (0, "True False\nTrue True True False\nFalse\n", "")


def test_it_covers_the_running_script(folder):
    folder.write(
        "main.py", f"{WORK}{START}nd.accelerate(sys.modules[__name__])\nprint(compiles(total))"
    )
    assert folder.python("main.py") == (0, "True\n", "")


def test_a_function_whose_source_has_changed_stays_as_it_was_loaded(folder):
    folder.write("helper.py", WORK)
    text = f"""{START}
import helper, pathlib
(path := pathlib.Path(helper.__file__)).write_text(path.read_text().replace("* 2", "* 3", 1))
nd.accelerate(helper)
print(compiles(helper.total), compiles(helper.Model.total))
path.unlink()
nd.accelerate(helper)
"""
    folder.write("main.py", text)
    assert folder.python("main.py") == (0, "False True\n", "")


@pytest.mark.parametrize(
    ("argument", "kind", "message"),
    [
        ("helper", TypeError, "needs a module, got str"),
        (len, TypeError, "nd.jit takes a function"),
        (sys, ValueError, "which the compiler itself runs on"),
        (types.ModuleType("made"), ValueError, "'made' has none"),
    ],
)
def test_it_says_what_it_needs(argument, kind, message):
    with pytest.raises(kind, match=message):
        nd.accelerate(argument)
