"""Threads, forks, Ctrl-C and exit leave a working library and right results."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compiler.test_schedule import numbers
from fresh import run
from systems import IS_WINDOWS, needs_fork

import ndfuse as nd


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


@needs_fork
def test_fork_in_the_middle_of_a_compilation():
    code = """
import os, threading, time, warnings, ndfuse as nd
from ndfuse._backends.cpu import jit
warnings.simplefilter("ignore", DeprecationWarning)
x, compile_now, is_compiling = nd.arange(300_000.0) + 0, jit.object_code, threading.Event()
def slowly(*args):
    is_compiling.set()
    time.sleep(0.05)
    return compile_now(*args)
jit.object_code, y = slowly, x * 0 + 1
thread = threading.Thread(target=nd.evaluate, args=[y])
thread.start()
is_compiling.wait()
if not (child := os.fork()):
    os._exit(int((y.sum().item(), nd.cos(x * 0).max().item()) != (300_000, 1)))
thread.join()
print(os.waitpid(child, 0)[1], y.sum().item())
"""
    assert run(code, NDFUSE_THREADS="3") == "0 300000.0"


@needs_fork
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


@needs_fork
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
print(totals, doubled.traces)
"""
    assert run(code) == "{600000.0} 1"


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=needs_fork)])
def test_new_processes_take_pending_arrays(method):
    with multiprocessing.get_context(method).Pool(1) as workers:
        assert workers.apply(nd.sum, (nd.ones(100_000) * 2,)).item() == 200_000


# Python prints and drops an interrupt that lands in one of its own weak references' callbacks.
ALARM = """
import signal, sys, ndfuse as nd
from systems import ALARM, alarm
signal.signal(ALARM, signal.default_int_handler)
def report(event):
    if getattr(event.object, "__module__", None) != "_weakrefset":
        sys.__unraisablehook__(event)
sys.unraisablehook = report
"""


def test_an_interrupt_during_a_kernel_loses_nothing():
    code = """
x, interrupts = nd.zeros(4_000_000), 0
for step in range(1, 61):
    x += 1
    try:
        alarm(1e-5 * step**1.5)
        nd.evaluate(x)
        alarm(0)
    except KeyboardInterrupt:
        interrupts += 1
print(x.min().item(), x.max().item(), interrupts > 0)
"""
    assert run(ALARM + code) == "60.0 60.0 True"


def test_an_interrupt_during_compilation_loses_nothing():
    code = """
totals, interrupts = set(), 0
for step in range(1, 61):
    y = nd.zeros(40_000) + 1
    for bit in range(6):
        y = y * 1 if step >> bit & 1 else y + 0
    try:
        alarm(1e-4 * step)
        nd.evaluate(y)
        alarm(0)
    except KeyboardInterrupt:
        interrupts += 1
    totals.add(y.sum().item())
print(totals, interrupts > 0)
"""
    assert run(ALARM + code) == "{40000.0} True"


@pytest.mark.skipif(IS_WINDOWS, reason="llvmlite links nothing there")
def test_only_the_compiler_unloads_code():
    """A finaliser that Ctrl-C stopped would keep llvmlite's lock for ever."""
    code = """
import threading, llvmlite.binding as llvm
from ndfuse._backends.cpu import jit, loader, target
loader.IS_SUPPORTED = False
unload = llvm.ResourceTracker._dispose
llvm.ResourceTracker._dispose = lambda self: (print(threading.current_thread().name), unload(self))
for _ in range(3):
    jit.Code("define void @f() { ret void }", target.host(), "f")
llvm.ResourceTracker._dispose = unload
"""
    assert run(code).splitlines() == ["ndfuse compiler"] * 2


ENDINGS = {
    "work is pending": "y = nd.exp(x) + 1; x[1:] += y[1:]; print(1)",
    "a daemon thread runs kernels": "in_background(lambda: nd.evaluate(nd.exp(x) + 1)); print(1)",
    "a daemon thread compiles": """
sizes = iter(range(1 << 30))
in_background(lambda: nd.evaluate(x[:99_000].reshape(-1, 33)[:, : next(sizes) % 32 + 1].max(1)))
print(1)
""",
    "an exit handler compiles": "atexit.register(lambda: print(int(nd.cos(x * 0).max())))",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_is_clean_while(ending):
    start = """
import atexit, threading, ndfuse as nd
x = nd.arange(1_000_000.0) / 1e6
nd.evaluate(x)
def in_background(work):
    def repeat():
        while True:
            work()
            has_begun.set()
    has_begun = threading.Event()
    threading.Thread(target=repeat, daemon=True).start()
    has_begun.wait()
"""
    assert run(start + ENDINGS[ending], timeout=30) == "1"
