"""What the library takes from its surroundings when it is imported."""

import os

import numpy as np
import pytest
from fresh import run

import ndfuse as nd
from ndfuse._basics import config


def test_import_is_light():
    loaded = set(run("import sys, ndfuse; ndfuse.add; print(*sys.modules)").split())
    assert loaded.isdisjoint({"scipy", "ml_dtypes", "rich", "fsspec"})
    assert loaded.isdisjoint({"concurrent.futures", "ndfuse._backends.cuda.emit"})
    assert loaded.isdisjoint({"ndfuse._ops.linalg.systems", "ndfuse._features"})


def test_settings_come_from_the_environment_and_are_checked():
    code = "import ndfuse as nd; c = nd.config(); print(c.mode, c.threads)"
    assert run(code, NDFUSE_MODE="eager", NDFUSE_THREADS="5") == "eager 5"
    before = nd.config().threads
    for bad in ({"threads": 0}, {"threads": 1.5}, {"mode": "fast", "threads": 9}):
        with pytest.raises(ValueError, match="config: "):
            nd.config(**bad)
    assert nd.config().threads == before


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, np.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, np.inf),
    ],
)
def test_a_cgroup_quota_limits_the_threads(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert config._cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(("quota", "threads"), [(0.2, 1), (2.5, 3), (np.inf, 8), (20, 8)])
def test_the_threads_are_the_fewer_of_quota_and_cores(quota, threads, monkeypatch):
    monkeypatch.delenv("NDFUSE_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(config, "_cpu_quota", lambda: quota)
    assert config._from_environment().threads == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_on_one_core_more_threads_than_cores_still_finish():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import ndfuse as nd
x, found = nd.ones(1_000_000), nd.config().threads
nd.config(threads=16)
print(found, sum((x * n).sum().item() for n in range(100)))
"""
    assert run(code, NDFUSE_THREADS="") == "1 4950000000.0"
