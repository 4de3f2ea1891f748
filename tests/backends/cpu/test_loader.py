"""Cached code runs without LLVM, and whatever the small loader declines, LLVM links."""

import ctypes
import math
import platform

import pytest
from fresh import run

from ndfuse._backends.cpu import jit, loader, target, toolchain

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="LLVM links everything"
)

WORK = """
import sys, ndfuse as nd
print(int((nd.arange(300_000.0) * 2).sum()), "llvmlite.binding" in sys.modules)
"""
TOTAL = 300_000 * 299_999

# Each module defines `f`, and comes with what that gives for 2.
USUAL = {
    "a constant": ("%y = fmul double %x, 1.25", "", 2.5),
    "a call of the process": (
        "%y = call double @j0(double %x)",
        "declare double @j0(double)",
        0.2238907791,
    ),
    "the address of the process's function": (
        "%p = alloca ptr\nstore volatile ptr @cbrt, ptr %p\n%g = load volatile ptr, ptr %p\n"
        "%y = call double %g(double %x)",
        "declare double @cbrt(double)",
        math.cbrt(2),
    ),
    "a call of its own": (
        "%y = call double @g(double %x)",
        "define double @g(double %x) noinline nounwind { %y = fadd double %x, 0.5\nret double %y }",
        2.5,
    ),
}
UNUSUAL = {
    "a variable": ("%y = load volatile double, ptr @v", "@v = internal global double 7.0", 7),
    "a table of addresses": (
        "%p = load volatile ptr, ptr @t\n%y = load double, ptr %p",
        "@v = internal constant double 7.0\n@t = internal constant ptr @v",
        7,
    ),
}


def module(body, rest):
    return f"define double @f(double %x) nounwind {{\n{body}\nret double %y\n}}\n{rest}"


@pytest.mark.parametrize("case", USUAL | UNUSUAL)
def test_code_runs_whoever_links_it(case, monkeypatch):
    body, rest, expected = (USUAL | UNUSUAL)[case]
    by_llvm, link = [], toolchain.link
    monkeypatch.setattr(toolchain, "link", lambda *x: by_llvm.append(x) or link(*x))
    code = jit.Code(module(body, rest), target.host(), "f")
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code.addresses["f"])
    assert function(2) == pytest.approx(expected)
    assert len(by_llvm) == (case in UNUSUAL)


def test_an_unknown_function_is_left_to_llvm():
    text = module("%y = call double @nowhere(double %x)", "declare double @nowhere(double)")
    assert loader.link(jit.object_code(text, target.host()), ["f"], jit) is None


def test_code_is_not_writable_and_goes_after_its_owner():
    text = module(*USUAL["a constant"][:2])
    code = jit.Code(text, target.host(), "f")
    with open("/proc/self/maps") as maps:
        spans = [(*(int(x, 16) for x in y.split()[0].split("-")), y.split()[1]) for y in maps]
    assert [x for start, end, x in spans if start <= code.addresses["f"] < end] == ["r-xp"]
    before = len(loader._loaded)
    for _ in range(20):
        jit.Code(text, target.host(), "f")
    assert len(loader._loaded) <= before + 1


def test_a_filled_cache_needs_no_llvm(tmp_path):
    found = [run(WORK, NDFUSE_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert found == [f"{TOTAL} True", f"{TOTAL} False"]


def test_the_processor_is_remembered_until_it_or_its_entry_changes(tmp_path):
    code = """
import sys
from ndfuse._backends.cpu import target
{}
found, asked = target.host(), "llvmlite.binding" in sys.modules
print(found == target._detected(), asked)
"""

    def detects(change=""):
        return run(code.format(change), NDFUSE_CACHE_DIR=str(tmp_path))

    assert (detects(), detects()) == ("True True", "True False")
    (entry,) = (tmp_path / "processors").iterdir()
    entry.write_bytes(entry.read_bytes()[:-5])
    assert (detects(), detects()) == ("True True", "True False")
    assert detects("target._multiarray_umath.__cpu_features__['AVX2'] ^= True") == "True True"
