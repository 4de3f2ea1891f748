"""One short test of each part that depends on the platform, for where tests are slow or costly.

`tools/check_platforms quick` runs this file under emulation, and `tools/check_gpu` starts with it.
"""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import scipy.fft
from kernel_families import FAMILIES, check_family
from oracle import assert_same, sample
from systems import ALARM, alarm

import ndfuse as nd
from ndfuse._backends.cpu import cache, gemm, jit, threads
from ndfuse._backends.cpu.native import launch
from ndfuse._backends.cpu.target import host


@pytest.fixture(autouse=True)
def _three_threads():
    with nd.config(mode="auto", threads=3):
        yield


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels(family):
    check_family(family, 301, "float32")


LIBRARY_CALLS = {
    "transform": lambda xp, x: xp.fft.irfft(xp.fft.rfft(x.reshape(-1, 64)) * 1j),
    "mask": lambda xp, x: x[x > 0],
    "search": lambda xp, x: xp.searchsorted(xp.sort(x[:99]), x),
    "systems": lambda xp, x: xp.linalg.inv(x.reshape(-1, 4, 4) + 99 * xp.eye(4)),
    "product": lambda xp, x: x.reshape(256, -1) @ x.reshape(-1, 256),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_library_calls(name):
    data, call = sample(1 << 17), LIBRARY_CALLS[name]
    assert_same(call(nd, nd.asarray(data)), call(np, data), 1e-9)


def test_cpu_routines_and_threads_do_the_work(monkeypatch):
    launched, run = [], launch.run_routine
    monkeypatch.setattr(launch, "run_routine", lambda *args: launched.append(run(*args)))
    monkeypatch.setattr(scipy.fft, "rfft", None)
    x = nd.asarray(sample(1 << 17))
    for name in ("mask", "systems", *["transform"] * host().has_fma):
        launched.clear()
        nd.evaluate(LIBRARY_CALLS[name](nd, x))
        assert launched, name
    assert threads.stop_workers() >= 2
    if host().is_arm and sys.platform == "linux":
        assert gemm.is_available()


def orbit(x, generator, log):
    total = 0.0
    for n in range(len(x)):
        total += np.sin(x[n]) % 0.3 + x[n] ** 1.5 + n // 7 + generator.random()
        if n % 100 == 0:
            log.append(total)
            x[1:] = np.sqrt(x[:-1] + 1)
    return total


def test_cpu_loops_are_compiled():
    found, expected = ((np.arange(999.0), np.random.default_rng(0), []) for _ in range(2))
    assert nd.jit(orbit, strict=True)(*found) == pytest.approx(orbit(*expected), rel=1e-12)
    assert found[2] == pytest.approx(expected[2], rel=1e-12)


def spin(state):
    while state[0] >= 0:
        state[0] += 1


def test_cpu_loops_stop_for_ctrl_c():
    def interrupt(*_):
        if state[0]:
            raise KeyboardInterrupt

    state, previous = np.zeros(1), signal.signal(ALARM, interrupt)
    # If the signal were lost, this would end the loop and the test would fail.
    watchdog = threading.Timer(100, state.fill, [-np.inf])
    watchdog.start()
    alarm(0.2, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            nd.jit(spin, strict=True)(state)
    finally:
        alarm(0)
        watchdog.cancel()
        signal.signal(ALARM, previous)
    assert state[0] > 0


def test_cpu_code_comes_back_from_the_cache(tmp_path, monkeypatch):
    text = "define void @f() nounwind { ret void }"
    with nd.config(cache_dir=tmp_path):
        jit.Code(text, host(), "f")
        monkeypatch.setattr(jit, "object_code", None)
        assert jit.Code(text, host(), "f").addresses["f"]
        assert "1 kernels" in cache.describe()


PROGRAM = """
import sys
total = 0
for n in range(300_000):
    total += n * n % 7
print(total, "ndfuse._jit.native.region" in sys.modules)
"""


def test_cpu_programs_run_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("NDFUSE_CACHE_DIR", nd.config().cache_dir)
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "ndfuse", "run", "--force", "--report", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == [str(sum(n * n % 7 for n in range(300_000))), "True"], done.stderr
    assert done.returncode == 0 and "compiled" in done.stderr


@pytest.mark.parametrize("suffix", ["npz", "params", "safetensors"])
def test_files_are_replaced(suffix, tmp_path):
    path = tmp_path / f"x.{suffix}"
    for data in (sample(5), sample(50_000)):
        nd.save(path, {"w": nd.asarray(data) * 2})
        assert_same(nd.load(path)["w"], data * 2)
    assert list(tmp_path.iterdir()) == [path]
