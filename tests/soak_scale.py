"""Huge arrays, many kernels, long loops and long graphs. Run with `python tools/soak.py scale`.

Work is counted, in calls and in bytes, and never timed. Memory is that of a process of its own.
"""

import cProfile
import pstats
import tracemalloc

import numpy as np
import pytest
from fresh import forget_kernels, run

import ndfuse as nd
from ndfuse._backends.cpu import jit
from ndfuse._bench.suites import core

MIB = 1 << 20
HUGE = 2**31 + 2**17
# Ten times the job may take this many times the work and memory.
PROPORTION = 11.5

RESIDENT = """
import numpy as np, ndfuse as nd
def resident(field="VmRSS"):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) << 10 for line in file if line.startswith(field))
"""


@pytest.fixture(autouse=True)
def _auto():
    with nd.config(mode="auto"):
        yield


@pytest.fixture
def huge():
    """Return bytes that are all 1, but for a 5 past 2**31 and a 3 at the end."""
    x = nd.asarray(np.ones(HUGE, np.int8), copy=False).copy()
    x[2**31 + 7], x[-1] = 5, 3
    return x


def ends(x):
    return x[0].item(), x[2**31 + 7].item(), x[-1].item()


def test_elementwise_work_past_2_31(huge):
    assert ends(huge * 2 + 1) == (3, 11, 7)
    assert ends((huge[::-1] + 1)[::-1]) == (2, 6, 4)
    assert (huge[7 :: 2**15] + 0)[2**16].item() == 5
    assert nd.count_nonzero(nd.arange(HUGE) >= 2**31).item() == 2**17


def test_reductions_past_2_31(huge):
    assert huge.sum().item() == HUGE + 6
    assert (huge.argmax().item(), huge[::-1].argmax().item()) == (2**31 + 7, 2**17 - 8)
    assert huge.mean().item() == (HUGE + 6) / HUGE
    table = huge.reshape(-1, 2**16)
    assert table.sum(1)[-3:].tolist() == [2**16, 2**16 + 4, 2**16 + 2]
    assert table.argmax(0)[7].item() == 2**15
    assert huge.reshape(-1, 2).max(1)[-1].item() == 3
    assert ends(nd.cumulative_max(huge)) == (1, 5, 5)


def test_indexing_past_2_31(huge):
    assert huge[nd.arange(2**31, HUGE)].sum().item() == 2**17 + 6
    assert nd.nonzero(huge > 1)[0].tolist() == [2**31 + 7, HUGE - 1]
    assert huge[huge > 1].tolist() == [5, 3]
    assert huge.reshape(-1, 2**16)[nd.asarray([2**15, -1], nd.int32)].sum().item() == 2**17 + 6
    huge[nd.arange(2**31, HUGE)] = 2
    assert (ends(huge), huge.sum().item()) == ((1, 2, 2), HUGE + 2**17)


def test_writes_and_moves_past_2_31(huge):
    assert huge.reshape(-1, 2**16).T.copy()[7, 2**15].item() == 5
    assert nd.concat([huge[:9], huge]).argmax().item() == 2**31 + 16
    huge[1:] += huge[:-1]
    assert (ends(huge), huge[2**31 + 8].item()) == ((1, 6, 4), 6)
    huge[huge > 2] = 0
    assert ends(huge) == (1, 0, 0)


def test_ten_thousand_kernels_leave_memory_bounded():
    code = """
from ndfuse._backends.cpu import jit
from ndfuse._basics import tuning
# Plans are dropped at random, so 1,024 of them take 7,000 kernels to settle to a steady size.
tuning.PLAN_CACHE_ENTRIES = 128
compile_now, texts = jit.object_code, set()
jit.object_code = lambda text, *rest: texts.add(hash(text)) or compile_now(text, *rest)
nd.config(mode="compiled")
data = np.arange(1000.0)
x, sizes = nd.asarray(data), []
for number in range(10_000):
    y, expected = x, data
    for place in range(7):
        name = ("add", "subtract", "multiply", "maximum")[number >> 2 * place & 3]
        y, expected = getattr(nd, name)(y, place + 2), getattr(np, name)(expected, place + 2)
    assert np.array_equal(y, expected)
    if number % 2500 == 2499:
        sizes.append(resident())
print(len(texts), *sizes)
"""
    kernels, *sizes = map(int, run(RESIDENT + code, 1800).split())
    assert kernels >= 10_000
    assert sizes[-1] - sizes[0] < 32 * MIB, sizes


LOOPS = {
    "small arrays": "small = (small * 3 + 1) % 7",
    "a chain": "x = (x + 2) * 1 - 1",
    "writes through views": "x[number % 50_000 :][:4] += 1",
    "new sizes": "total = (x[: number % 90_000] + 1)[:1]",
    "a manager": "total = manager.ones(3) + small * 2",
    "replays": "small = step(small)",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_million_operations_leave_memory_bounded(loop):
    code = f"""
x, small, manager, sizes = nd.zeros(100_000, nd.float32), nd.ones(3), nd.NDManager(), []
step = nd.jit(lambda x: (x * 3 + 1) % 7)
for number in range(336_000):
    {LOOPS[loop]}
    if number % 84_000 == 83_999:
        sizes.append(resident())
print(*sizes)
"""
    sizes = list(map(int, run(RESIDENT + code, 1800).split()))
    assert sizes[-1] - sizes[0] < 16 * MIB, sizes


BENCHMARK = """
import cProfile, pstats
from ndfuse._bench import libraries
from ndfuse._bench.case import Data
from ndfuse._bench.suites import core
class Constant(Data):
    def normal(self, *shape):
        return nd.asarray(np.broadcast_to(np.ones((), self._dtype), shape))
    def uniform(self, low, high, *shape):
        return self.normal(*shape)
case, xp = core.suite.cases[NAME], libraries.ndfuse().xp
nd.evaluate(case.program(xp, *case.make_inputs(Constant(100_000, case.dtype))))
before = resident()
inputs = case.make_inputs(Constant(SIZE, case.dtype))
with nd.profile() as kernels, cProfile.Profile() as python:
    nd.evaluate(case.program(xp, *inputs))
operations = sum(event.name.count(",") + 1 for event in kernels.events)
moved = sum(event.nbytes for event in kernels.events)
# Less than a few MiB cannot be told from noise.
memory = max(resident("VmHWM") - before, 4 << 20)
print(operations, pstats.Stats(python).total_calls, moved, memory)
"""


@pytest.mark.parametrize("name", core.suite.cases)
def test_ten_times_the_largest_benchmark(name):
    def counts(size):
        code = BENCHMARK.replace("NAME", repr(name)).replace("SIZE", str(size))
        return np.array(run(RESIDENT + code, 600).split(), float)

    size = max(core.suite.sizes)
    operations, calls, moved, memory = counts(10 * size) / counts(size)
    # Kernels of the same operations on each element, and so work in proportion to the elements.
    assert operations <= 1.25
    assert max(calls, moved, memory) <= PROPORTION


def logistic(x, length):
    for _ in range(length):
        x = 3.7 * x * (1 - x)
    return x


def fanned(x, length):
    return nd.stack([x * n + 1 for n in range(length)]).sum(0)


def smoothed(x, length):
    x = x * 1
    for _ in range(length):
        x[1:-1] = 0.5 * (x[2:] + x[:-2])
    return x


def normalised(x, length):
    for _ in range(length):
        x = nd.tanh(x - x.mean())
    return x


WAYS = {
    "deferred": lambda function: function,
    "differentiated": lambda function: nd.grad(lambda x: function(x).sum()),
    "traced": nd.jit,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("graph", [logistic, fanned, smoothed, normalised])
def test_ten_times_a_graphs_length(graph, way, monkeypatch):
    """The benchmark's loops have up to about 100 steps."""
    x, texts, compile_now = (
        nd.asarray(np.linspace(0.1, 0.9, 40_000, dtype="f4")),
        [],
        jit.object_code,
    )
    monkeypatch.setattr(jit, "object_code", lambda *x: texts.append(len(x[0])) or compile_now(*x))

    def counts(length):
        forget_kernels()
        nd.trim_pool()
        texts.clear()
        tracemalloc.start()
        with nd.config(cache_dir=""), cProfile.Profile() as python:
            nd.evaluate(WAYS[way](lambda x: graph(x, length))(x))
        memory = tracemalloc.get_traced_memory()[1] + nd.pool_bytes()
        tracemalloc.stop()
        return np.array([pstats.Stats(python).total_calls, memory, sum(texts), max(texts)])

    calls, memory, code, longest_kernel = counts(1000) / counts(100)
    assert max(calls, memory, code) <= PROPORTION
    # LLVM takes more than linear time over a long kernel.
    assert longest_kernel <= 3
