"""Compiling stops where it would cost more than it saves."""

import platform

import pytest
from both_ways import assert_same

from ndfuse._basics import tuning
from ndfuse._run.takeover import project

BRANCHING = """
def f(x, k):
    y = x * 2 + 1
    if k > 0:
        print(k)
    if k > 1:
        print(y[k % 9])
    return y * y + x
x = np.arange(50_000.0)
for k in range({}):
    print(f(x, k)[1])
"""


def test_a_region_that_keeps_leaving_is_not_compiled_again_as_it_was(tmp_path):
    before = project.regions
    assert_same(tmp_path / "program.py", BRANCHING.format(400), 0)
    assert 0 < project.regions - before < tuning.FREE_COMPILATIONS / 2


def test_translating_stops_once_its_allowance_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "FREE_TRANSLATING", tuning.MOMENT_COST)
    monkeypatch.setattr(tuning, "VISIT_WORTH", 0)
    assert_same(path := tmp_path / "program.py", BRANCHING.format(3), 0)
    programs = [x for x in project.takeovers if x.source.filename == str(path)]
    regions = [x for program in programs for site in program.sites.values() for x in site.variants]
    assert any("too long to compile" in str(getattr(x, "refusal", "")) for x in regions)


ALIGNING = """
def matches(a, b):
    count = 0
    for i in range(len(a)):
        print(end="")
        for j in range(len(b)):
            count += a[i] == b[j]
    return count
print(matches("ACGTTGA" * 5, "GATTACA" * 9))
"""


def test_an_index_into_a_long_string_is_not_compiled_in(tmp_path):
    before = project.regions
    assert_same(tmp_path / "program.py", ALIGNING, 0)
    assert 0 < project.regions - before <= 2


PAGE_FAULTS = """
import resource
import numpy as np
def faults():
    kept = [np.ones(100_000) for _ in range(20)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
first, *_, last = [faults() for _ in range(11)]
print((last - first) // 10)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_temporary_arrays_reuse_their_pages_unless_the_user_tunes_malloc(folder):
    folder.write("program.py", PAGE_FAULTS)
    for name in [name for name in folder.environment if name.startswith(("MALLOC_", "GLIBC_"))]:
        del folder.environment[name]
    assert int(folder.ndfuse("program.py").out) < 100
    folder.environment["MALLOC_TRIM_THRESHOLD_"] = "0"
    assert int(folder.ndfuse("program.py").out) > 100
