"""When memory runs out there is a MemoryError, and every array is as it was.

The fuzzer's "starved" programs fail each allocation in turn. This has the system refuse them.
"""

import sys

import numpy as np
import pytest
from fresh import run

import ndfuse as nd

PROGRAM = """
import resource, numpy as np, ndfuse as nd
def address_space():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * resource.getpagesize()
@nd.jit
def doubled_before_a_write(x):
    nd.evaluate(y := x * 2)
    x += 1
    return y
def attempts(x):
    yield lambda: nd.evaluate(x * 2)
    yield lambda: nd.evaluate(nd.concat([x, x]))
    yield lambda: nd.evaluate(nd.sort(x))
    yield lambda: nd.evaluate(x[x > -1])
    yield lambda: nd.evaluate(x.reshape(-1, 4) @ nd.ones((4, 16)))
    yield lambda: nd.evaluate(nd.grad(lambda x: (x * x).sum())(x))
    yield lambda: doubled_before_a_write(x)
    yield lambda: x.__setitem__(slice(None), x[::-1])
    yield lambda: x.__setitem__(slice(1, None), x[:-1] + 1)
for attempt in attempts(nd.arange(100_000.0) + 0):
    attempt()
assert doubled_before_a_write.traces == 1
data = np.arange(16_000_000.0)
x = nd.asarray(data)
export, pending = np.asarray(x), x[::4] + 1
nd.trim_pool()
before = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (address_space() + data.nbytes * 3 // 4, before[1]))
refused = []
for number, attempt in enumerate(attempts(x)):
    try:
        attempt()
    except MemoryError:
        refused.append(number)
total = x.sum().item()
resource.setrlimit(resource.RLIMIT_AS, before)
intact = map(np.array_equal, (x, export, pending), (data, data, data[::4] + 1))
print(refused, total == data.sum(), *intact)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits Linux's address space")
def test_what_cannot_be_allocated_changes_nothing():
    assert run(PROGRAM, MALLOC_ARENA_MAX="1") == f"{list(range(9))} True True True True"


def test_a_failed_store_that_a_traceback_keeps_is_never_evaluated(monkeypatch):
    def fail(*_):
        raise MemoryError

    with nd.config(mode="compiled"):
        x, shared = nd.asarray(np.zeros((9000, 5))), nd.asarray(np.ones((9000, 2))) * 2
        with monkeypatch.context() as patch, pytest.raises(MemoryError) as _kept:
            patch.setattr("ndfuse._runtime.force._planned", fail)
            x[::-1, 3:] = shared
        assert (shared + 1).sum().item() == 54_000
