"""Longer tests of the runtime and the CPU back end. Run them with `python tools/soak.py scale`."""

import contextlib

import fuzzing
import pytest
from backends.cpu.test_targets import aim_at, compiling_for
from fresh import forget_kernels, run
from guard_pages import guarded_pool
from kernel_families import FAMILIES, check_family, compare_family
from lowerings import AARCH64, AVX2, SSE2, runnable_targets

import ndfuse as nd

# Short axes are compiled in, and a loop over bytes takes up to 256 at a time.
SHORT_LENGTHS = (2, 3, 5, 7, 8, 9, 15, 16, 17, 31)
TAILS = {"uint8": 256, "int16": 128, "float32": 64, "float64": 32}


@pytest.fixture(autouse=True)
def _cold():
    forget_kernels()
    yield
    forget_kernels()


def compare_guarded(family, lengths, dtype):
    for at_end in (True, False):
        with guarded_pool(at_end):
            for n in lengths:
                compare_family(family, n, dtype)


@pytest.mark.parametrize("limits", [contextlib.nullcontext, lambda: fuzzing.shrunk("compiled")])
@pytest.mark.parametrize("dtype", TAILS)
@pytest.mark.parametrize("family", FAMILIES)
def test_guard_pages_at_every_tail_length(family, dtype, limits):
    with nd.config(mode="compiled"), limits():
        compare_guarded(family, range(257, 257 + TAILS[dtype]), dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_guard_pages_around_short_arrays(family):
    with nd.config(mode="compiled"):
        compare_guarded(family, (*SHORT_LENGTHS, *range(32, 70)), "float32")


@pytest.mark.parametrize("target", [AVX2, SSE2], ids=["avx2", "sse2"])
@pytest.mark.parametrize("family", FAMILIES)
def test_guard_pages_on_older_processors(family, target, monkeypatch):
    if target not in runnable_targets():
        pytest.skip("this processor cannot run that code")
    aim_at(target, monkeypatch)
    with nd.config(mode="compiled"):
        compare_guarded(family, range(257, 257 + 32), "float32")


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float64"])
@pytest.mark.parametrize("family", FAMILIES)
def test_other_dtypes_compile_for_aarch64(family, dtype, monkeypatch):
    with compiling_for(AARCH64, monkeypatch):
        check_family(family, 301, dtype)


BUSY_THREADS = """
import faulthandler, os, sys, threading, time, warnings, numpy as np, ndfuse as nd
from kernel_families import FAMILIES
warnings.simplefilter("ignore", DeprecationWarning)
sys.setswitchinterval(1e-5)
manager, rng, stop, rounds = nd.NDManager(), nd.random.Generator(0), False, []
data = np.arange(12_001.0) * 3 % 5
shared = nd.asarray(data) + 0
names = [name for name in FAMILIES if name not in ("all_pairs", "products")]
expected = {name: FAMILIES[name](np, data) for name in names}
doubled = nd.jit(lambda x: x * 2)
def work(number):
    name = names[number % len(names)]
    assert all(map(np.array_equal, FAMILIES[name](nd, shared), expected[name])), name
    assert np.array_equal(doubled(shared), data * 2)
    assert np.array_equal(nd.grad(lambda x: (x * x).sum())(shared), data * 2)
    with manager.new_sub_manager() as inner, nd.Workspace():
        assert (inner.ones(50_000) + rng.uniform(size=50_000)).min() >= 1
def repeat(number):
    while not stop:
        work(number := number + 1)
        rounds.append(number)
threads = [threading.Thread(target=repeat, args=[3 * n]) for n in range(THREADS)]
for thread in threads:
    thread.start()
"""


def test_sixteen_threads_use_everything_on_shared_inputs():
    code = """
while len(rounds) < 800 and all(thread.is_alive() for thread in threads):
    time.sleep(0.01)
stop = True
for thread in threads:
    thread.join()
print(len(rounds) >= 800)
"""
    assert run(BUSY_THREADS.replace("THREADS", "16") + code, 600) == "True"


def test_forks_at_any_moment():
    code = """
statuses = set()
for number in range(60):
    time.sleep(number % 7 * 0.003)
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(60, exit=True)
        work(number)
        os._exit(0)
    statuses.add(os.waitpid(child, 0)[1])
stop = True
print(statuses)
"""
    assert run(BUSY_THREADS.replace("THREADS", "3") + code, 600) == "{0}"
