"""`%load_ext ndfuse`, on a real Jupyter kernel."""

import re
import sys

import pytest
from both_ways import Folder

pytest.importorskip("ipykernel")
jupyter_client = pytest.importorskip("jupyter_client")

LOOP = "for i in range(900_000): t += x[i % 9] * 2 + 1"
FUNCTION = f"""
def total():
    x, t = np.arange(9.0), 0.0
    {LOOP}
    return float(t)
"""
REGIONS = """
getattr(getattr(__import__("sys").modules.get("ndfuse._run.takeover"), "project", 0), "regions", 0)
"""


class Notebook:
    def __init__(self, client):
        self.client = client

    def run(self, cell, typed=()):
        """Return all that a cell shows."""
        shown, answers = [], iter(typed)

        def note(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            shown.extend(f"{x}\n" for x in content.get("traceback", ()))

        self.client.execute_interactive(
            cell,
            output_hook=note,
            stdin_hook=lambda _: self.client.input(next(answers)),
            allow_stdin=True,
            timeout=120,
        )
        return re.sub(r"\x1b\[[\d;]*m", "", "".join(shown))

    def compiled(self, cell):
        """Return what a cell shows, and whether it compiled a region."""
        before = self.run(REGIONS)
        return self.run(cell), self.run(REGIONS) != before


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = Folder(place := tmp_path_factory.mktemp("notebook"))
    for name in ("early", "late"):
        folder.write(f"{name}.py", f"import numpy as np\n{FUNCTION}")
    manager = jupyter_client.KernelManager(connection_file=str(place / "connection.json"))
    manager.ip = "127.0.0.1"
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=folder.path, env=folder.environment | {"IPYTHONDIR": str(place)})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield Notebook(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def notebook(kernel):
    assert kernel.run("%load_ext ndfuse\nimport numpy as np\nx, t = np.arange(9.0), 0.0") == ""
    yield kernel
    assert kernel.run("%unload_ext ndfuse") == ""


def test_a_cells_loop_is_compiled_and_its_last_value_is_echoed(notebook):
    assert notebook.compiled(f"{LOOP}\nfloat(t), i") == ("(8100000.0, 899999)", True)
    notebook.run("i + 1")
    assert notebook.run("_ + 1") == "900001"
    assert notebook.run("t * 2 + 1;") == ""


def test_functions_are_compiled_and_keep_their_source(notebook):
    notebook.run(FUNCTION)
    assert notebook.compiled("total()") == ("8100000.0", True)
    source = notebook.run("import inspect; print(inspect.getsource(total))")
    assert source.strip() == FUNCTION.strip()


def test_a_loop_compiles_with_a_function_from_another_cell(notebook):
    notebook.run("def term(i):\n    return x[i % 9] * 2 + 1")
    cell = "for i in range(900_000): t += term(i)\nfloat(t)"
    assert notebook.compiled(cell) == ("8100000.0", True)


def test_what_came_before_the_extension_is_covered(kernel):
    kernel.run(f"import numpy as np, early\n{FUNCTION}")
    kernel.run("%load_ext ndfuse\nimport late")
    for call in ("total()", "early.total()", "late.total()"):
        assert kernel.compiled(call) == ("8100000.0", True)
    kernel.run("%unload_ext ndfuse")


def test_top_level_await(notebook):
    cell = f"import asyncio\nfor _ in 'a':\n    await asyncio.sleep(0)\n    {LOOP}\nfloat(t)"
    assert notebook.compiled(cell) == ("8100000.0", True)


def test_magics(notebook):
    shown, is_compiled = notebook.compiled(f"%%time\n{LOOP}\nfloat(t)")
    assert is_compiled
    assert "Wall time" in shown
    assert shown.endswith("8100000.0")
    assert "per loop" in notebook.run("%timeit -n 3 -r 1 x * 2 + 1")
    cell = "def f():\n    for i in range(2):\n        %pwd\n        !echo got $i\nf()"
    assert notebook.run(cell).split() == ["got", "0", "got", "1"]


def test_errors_look_the_same_and_can_be_debugged(notebook):
    failing = FUNCTION.replace("i % 9", "i // 99_000")
    cell, wrong = f"{failing}\ntotal()", "return 1"
    shown, is_compiled = notebook.compiled(cell)
    assert is_compiled
    assert "891000" in notebook.run("%debug", typed=["p i", "q"])
    found = shown + notebook.run(wrong)
    notebook.run("%unload_ext ndfuse")
    expected = notebook.run(cell) + notebook.run(wrong)
    notebook.run("%load_ext ndfuse")
    assert "IndexError" in expected
    assert re.sub(r"In ?\[\d+\]", "", found) == re.sub(r"In ?\[\d+\]", "", expected)


def test_unloading_stops_it_and_loading_starts_it_again(notebook):
    notebook.run(FUNCTION)
    notebook.run("%unload_ext ndfuse")
    assert notebook.compiled(f"{LOOP}\ntotal()") == ("8100000.0", False)
    notebook.run("%load_ext ndfuse")
    assert notebook.compiled("total()") == ("8100000.0", True)
