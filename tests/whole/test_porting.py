"""The tables in docs/porting.md name only what exists, and leave out nothing of DJL's."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import ndfuse as nd

ROOT = Path(__file__).parents[2]
INTERFACE = ROOT.parent / "shared" / "reference" / "djl-ndarray-interface.txt"
GUIDE = (ROOT / "docs" / "porting.md").read_text()
SECTIONS = {part.partition("\n")[0]: part for part in re.split(r"^#+ ", GUIDE, flags=re.M)}


def column(system, number):
    """Return the code in one column of a system's table."""
    rows = [line.split("|")[1:] for line in SECTIONS[system].splitlines() if line.startswith("|")]
    return [code for row in rows for code in re.findall(r"`(.+?)`", row[number])]


def check(code):
    """Raise unless each attribute in `code` exists, and each call fits its signature."""
    subjects = {
        "nd": nd,
        "x": nd.ones(1),
        "y": nd.ones(1),
        "manager": nd.NDManager(),
        "workspace": nd.Workspace(),
        "index": nd.NDIndex(),
        "arrays": nd.NDList(),
        "collector": nd.GradientCollector(),
        "rng": nd.random.Generator(0),
    }

    subjects["x"].attach_gradient()

    def resolved(node):
        if isinstance(node, ast.Attribute):
            return getattr(resolved(node.value), node.attr)
        # The tables chain only on calls that give arrays.
        return subjects[node.id] if isinstance(node, ast.Name) else subjects["x"]

    tree = ast.parse(code, mode="eval")
    assert not isinstance(tree.body, ast.Name), f"{code} needs to say whose name it is"
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            resolved(node)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            keywords = {keyword.arg: None for keyword in node.keywords}
            inspect.signature(resolved(node.func)).bind(*node.args, **keywords)


@pytest.mark.parametrize(
    "system",
    ["DJL", "MXNet", "ND4J", "NumPy", "DJL's operators", "MXNet's operators", "ND4J's operators"],
)
def test_every_name_in_the_table_exists(system):
    names = column(system, 1)
    assert len(names) > 10
    for code in names + [code for code in column(system, 2) if code.startswith("nd.")]:
        check(code)


@pytest.mark.parametrize("code", ["nd.blas.gemz", "x.argMax()", "x.sum(keep_dims=True)", "sum"])
def test_a_wrong_name_is_noticed(code):
    with pytest.raises((AttributeError, TypeError, AssertionError)):
        check(code)


@pytest.mark.skipif(not INTERFACE.exists(), reason="DJL's interface is not here")
def test_the_table_has_every_method_of_djl():
    declaration = r"^\s*(?:default |static )?(?!return|new)[\w\[\]]+ (\w+)\("
    methods = set(re.findall(declaration, INTERFACE.read_text(), re.M))
    assert len(methods) > 130
    listed = {code.partition("(")[0] for code in column("DJL", 0)}
    assert methods <= listed
