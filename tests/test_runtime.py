"""The compiler and the thread pool fail harmlessly, and serve other processors."""

import ctypes
import mmap
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fuzzing
import numpy as np
import pytest
from test_schedule import PROGRAMS, as_tuple, numbers

import ndfuse as nd
from ndfuse._backends.cpu import cache, gemm, jit, program
from ndfuse._backends.cpu.target import Target, host
from ndfuse._basics import config, tuning
from ndfuse._engine.force import clear_plans

TARGETS = {
    "avx2": Target(host().triple, "x86-64-v3", frozenset({"avx2", "fma", "f16c"})),
    "sse2": Target(host().triple, "x86-64", frozenset()),
}
WORK = "import ndfuse as nd; print(nd.exp(nd.arange(300_000.0) * 0).sum().item())"


def run(code, **environment):
    environment = {**os.environ, "NDFUSE_MODE": "auto", "NDFUSE_CACHE_DIR": "", **environment}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def cold():
    """Forget all plans and loaded kernels."""

    def forget():
        clear_plans()
        program.loaded.cache_clear()
        program._compiled.cache_clear()

    forget()
    with nd.config(mode="auto"):
        yield forget
    forget()


def check_programs():
    for function, shape, _, _ in PROGRAMS.values():
        data = numbers(*shape, dtype="float64")
        results = zip(
            as_tuple(function(nd, nd.asarray(data))), as_tuple(function(np, data)), strict=True
        )
        for found, expected in results:
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", TARGETS)
def test_older_processors(name, cold, monkeypatch):
    if not (host().is_x86 and TARGETS[name].features <= host().features):
        pytest.skip(f"this processor cannot run {name}")
    for module in (program, gemm):
        monkeypatch.setattr(module, "target", lambda: TARGETS[name])
    check_programs()
    for seed in range(100, 106):
        fuzzing.check(seed, "core", "compiled")


def test_kernels_compile_for_aarch64(cold, monkeypatch):
    arm = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))
    monkeypatch.setattr(program, "target", lambda: arm)
    from ndfuse._backends.cpu import runtime

    sources = [runtime.assembly(arm)]
    for function, shape, _, _ in PROGRAMS.values():
        sources += [x.source for x in nd.explain(function(nd, nd.asarray(numbers(*shape)))).kernels]
    for source in sources:
        assert jit.object_code(source, arm)[18:20] == b"\xb7\x00"


def test_without_a_compiler_numpy_does_the_work(cold, monkeypatch):
    def refuse(*args, **keywords):
        raise RuntimeError("no executable memory")

    monkeypatch.setattr(jit.Code, "__init__", refuse)
    with pytest.warns(RuntimeWarning, match="on NumPy alone"):
        check_programs()
        for seed in range(10):
            fuzzing.check(seed, "core", "compiled")


def work():
    return (nd.arange(300_000.0) * 2).sum().item()


@pytest.mark.parametrize("damage", ["none", "truncated", "zeroed", "swapped", "writable"])
def test_a_bad_cache_entry_is_a_miss(damage, cold, tmp_path, monkeypatch):
    with nd.config(cache_dir=tmp_path):
        expected = work()
        files = sorted((tmp_path / "kernels").iterdir())
        for file, contents in zip(files, [x.read_bytes() for x in reversed(files)], strict=True):
            size = file.stat().st_size
            changed = {
                "truncated": file.read_bytes()[:-9],
                "zeroed": bytes(size),
                "swapped": contents,
            }
            file.write_bytes(changed.get(damage, file.read_bytes()))
            file.chmod(0o666 if damage == "writable" else 0o600)
        cold()
        compiled, original = [], jit.object_code
        monkeypatch.setattr(jit, "object_code", lambda *x: compiled.append(x) or original(*x))
        assert work() == expected
    assert len(compiled) == (0 if damage == "none" else 2)


def test_a_cache_that_cannot_be_used_is_done_without(cold, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    for directory in (tmp_path / "file" / "below", tmp_path):
        cold()
        with nd.config(cache_dir=directory):
            assert work() == 300_000 * 299_999
    assert not list((tmp_path / "kernels").iterdir())


def test_the_cache_is_private_and_has_a_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "DISK_CACHE_BYTES", 3500)
    with nd.config(cache_dir=tmp_path):
        for key in ("a", "b", "c", "d", "e", "00"):
            cache.write(key, bytes(1000))
    files = list((tmp_path / "kernels").iterdir())
    assert len(files) == 3
    assert not any(x.stat().st_mode & 0o077 for x in (tmp_path / "kernels", *files))


def test_processes_share_a_cache(tmp_path):
    with ThreadPoolExecutor(8) as executor:
        results = executor.map(lambda _: run(WORK, NDFUSE_CACHE_DIR=str(tmp_path)), range(8))
    assert set(results) == {"300000.0"}


def test_many_threads_on_shared_inputs(mode):
    data = numbers(50, 2000, dtype="float64")
    shared, out = nd.asarray(data) * 2, nd.zeros((8, 50, 2000))

    def job(n):
        for _ in range(10):
            out[n] += shared * n - shared.max(1, keepdims=True)
        return (shared + n).sum().item()

    with ThreadPoolExecutor(8) as executor:
        sums = list(executor.map(job, range(8)))
    np.testing.assert_allclose(sums, [(2 * data + n).sum() for n in range(8)])
    expected = 20 * (data * np.arange(8)[:, None, None] - data.max(1, keepdims=True))
    np.testing.assert_allclose(out, expected, atol=1e-12)


def test_fork_while_another_thread_compiles():
    code = """
import os, threading, warnings, ndfuse as nd
warnings.simplefilter("ignore")
x, stop = nd.arange(300_000.0) + 0, False
def busy():
    for n in range(1, 12):
        nd.evaluate(x**n + x[::-1] * x.sum())
thread = threading.Thread(target=busy)
thread.start()
codes = []
for _ in range(6):
    pending = x * 0 + 1
    if not (child := os.fork()):
        os._exit(int(pending.sum().item() != 300_000))
    codes.append(os.waitpid(child, 0)[1])
thread.join()
print(codes, pending.sum().item())
"""
    assert run(code, NDFUSE_THREADS="3") == "[0, 0, 0, 0, 0, 0] 300000.0"


def test_a_replay_after_a_fork():
    # In a process of its own: the clients that other tests leave behind may not survive a fork.
    code = """
import multiprocessing, warnings, ndfuse as nd
warnings.simplefilter("ignore")
@nd.jit
def doubled(x):
    return x * 2
x, totals = nd.ones(300_000), set()
for _ in range(10):
    doubled(x)
    with multiprocessing.get_context("fork").Pool(1) as workers:
        totals.add(workers.apply_async(doubled, (x,)).get(30).sum().item())
print(totals)
"""
    assert run(code) == "{600000.0}"


def test_spawned_processes_take_pending_arrays():
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        assert workers.apply(nd.sum, (nd.ones(100_000) * 2,)).item() == 200_000


def test_an_interrupt_during_a_kernel_loses_nothing():
    code = """
import signal, ndfuse as nd
signal.signal(signal.SIGALRM, signal.default_int_handler)
x, interrupts = nd.zeros(4_000_000), 0
for step in range(1, 61):
    x += 1
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-5 * step**1.5)
        nd.evaluate(x)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupts += 1
print(x.min().item(), x.max().item(), interrupts > 0)
pending_at_exit = x * 2
"""
    assert run(code) == "60.0 60.0 True"


def test_an_interrupt_during_compilation_loses_nothing():
    code = """
import signal, ndfuse as nd
signal.signal(signal.SIGALRM, signal.default_int_handler)
totals, interrupts = set(), 0
for step in range(1, 61):
    y = nd.zeros(40_000) + 1
    for bit in range(6):
        y = y * 1 if step >> bit & 1 else y + 0
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4 * step)
        nd.evaluate(y)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupts += 1
    totals.add(y.sum().item())
print(totals, interrupts > 0)
"""
    assert run(code) == "{40000.0} True"


@pytest.mark.skipif(sys.platform != "linux", reason="lays out Linux's address space")
def test_kernels_load_where_free_pages_are_gigabytes_apart():
    code = """
import ctypes, mmap, ndfuse as nd
x = nd.arange(100_000.0) + 0
nd.evaluate(x * 2 + 1)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def reserve(nbytes):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    return libc.mmap(None, ctypes.c_size_t(nbytes), 0, flags, -1, ctypes.c_long(0))
start = reserve(96 << 30)
for _ in range(1 << 16):
    if reserve(mmap.PAGESIZE) < start:
        break
for gap in range(1, 32):
    libc.munmap(ctypes.c_void_p(start + gap * (3 << 30)), ctypes.c_size_t(mmap.PAGESIZE))
print(nd.exp(x * 0).sum().item(), nd.cos(x * 0).sum().item())
"""
    assert run(code) == "100000.0 100000.0"


def test_import_is_light():
    loaded = set(run("import sys, ndfuse; print(*sys.modules)").split())
    assert loaded.isdisjoint({"scipy", "ml_dtypes", "rich", "fsspec"})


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


@pytest.fixture
def guarded():
    """Return a function that puts an array hard against a page that faults when touched."""
    pages, size = mmap.mmap(-1, 66 * mmap.PAGESIZE), 64 * mmap.PAGESIZE
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for address in (start, start + mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, 0) == 0

    def place(data, at_end):
        offset = mmap.PAGESIZE + (size - data.nbytes) * at_end
        placed = np.ndarray(data.shape, data.dtype, pages, offset)
        placed[...] = data
        return placed

    return place


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_no_kernel_touches_memory_outside_its_arrays(guarded, dtype):
    def accesses(xp, flat, rows, square):
        yield from (flat + 1, flat[::-1] * 2, flat[::2] + 1, flat[2::3] + 1, flat[::-5] + 1)
        yield from (flat.max(), flat.argmin(), xp.cumsum(flat % 2), xp.exp(flat % 2 * 0.0))
        yield from (rows.max(0), rows.max(1), rows * rows[0], square.T.copy(), square.max(0))
        yield from (square @ square.T, square[::-1].T @ square) if dtype != "uint8" else ()
        flat[::-1] = xp.arange(flat.size) % 7
        flat[2::3] = 1
        rows[...] = rows[:, ::-1] + 1
        yield flat

    with nd.config(mode="compiled"):
        for count in range(87, 87 + 66):
            data = (np.arange(3 * count) % 5).astype(dtype)
            side = 33 + count % 33
            for at_end in (False, True):
                whole = np.resize(data, max(side * side, data.size))
                results = []
                for xp, memory in (
                    (nd, nd.asarray(guarded(whole, at_end), copy=False)),
                    (np, whole),
                ):
                    flat = memory[-data.size :] if at_end else memory[: data.size]
                    square = memory[-side * side :] if at_end else memory[: side * side]
                    views = flat, flat.reshape(-1, 3), square.reshape(side, side)
                    results.append([np.array(x) for x in accesses(xp, *views)])
                for found, expected in zip(*results, strict=True):
                    np.testing.assert_array_equal(found, expected)
