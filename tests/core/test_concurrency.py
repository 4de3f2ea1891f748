"""Threads, signal handlers and finalisers see the same arrays as NumPy would give them."""

import ast
import gc
import sys
from pathlib import Path

import fresh
import numpy as np
import pytest
from fuzzing.concurrency import on_threads
from systems import needs_timers

import ndfuse as nd
from ndfuse._basics.threads import lock
from ndfuse._core.handle import storage_of
from ndfuse._core.storage import open_loan
from ndfuse._runtime import force


def test_threads_write_rows_of_a_pending_array(mode):
    for _ in range(25):
        out = nd.zeros((64, 20_000))

        def fill(rows, out=out):
            for i in rows:
                out[i] = i + 1

        on_threads([lambda n=n: fill(range(n, 64, 4)) for n in range(4)])
        assert out.min(axis=1).tolist() == out.max(axis=1).tolist() == list(range(1, 65))


def test_threads_update_parts_of_an_evaluated_array(mode):
    x = nd.asarray(np.zeros(1_000_000))

    def most():
        for count in range(1, 101):
            x[:950_000] += 1
            assert x[0].item() == count

    def rest():
        for _ in range(100):
            x[950_000:] += 1

    on_threads([most, rest])
    assert x.min().item() == x.max().item() == 100


TIMER = """
import signal
import numpy as np, ndfuse as nd
x, seen, busy = nd.asarray(np.zeros({size})), [], []
def handler(*_):
    if not busy:
        busy.append(1)
        {handler}
        busy.clear()
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 1e-4, 3e-4)
for count in range(1, 1501):
    {update}
    nd.evaluate(x)
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(seen) > 0, {check})
"""


@needs_timers
@pytest.mark.parametrize("size", [100, 10_000, 100_000])
@pytest.mark.parametrize("update", ["x += 1", "x[1:] += 1; x[0] += 1"])
def test_a_signal_handler_reads(size, update):
    handler = "seen.append(x[1].item()); assert globals().get('count', 0) - seen[-1] in (0, 1)"
    code = TIMER.format(size=size, handler=handler, update=update, check="(x == 1500).all()")
    assert fresh.run(code) == "True True"


@needs_timers
@pytest.mark.parametrize("size", [100, 10_000, 100_000])
@pytest.mark.parametrize("update", ["x += 1", "x[: len(x) // 2] += 1; x[len(x) // 2 :] += 1"])
def test_a_signal_handler_writes(size, update):
    handler, check = "seen.append(x.__iadd__(1000))", "(x == 1500 + 1000 * len(seen)).all()"
    code = TIMER.format(size=size, handler=handler, update=update, check=check)
    assert fresh.run(code) == "True True"


def test_finalisers_use_arrays_while_kernels_are_compiled_and_run(mode):
    x, finalised = nd.asarray(np.zeros(50_000)), []

    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            x.__iadd__(1)
            finalised.append(x[0].item())

    before = gc.get_threshold()
    gc.set_threshold(5)
    try:
        for n in range(40):
            Litter()
            x += nd.cos(x * 0) * 1000 if n % 2 else 1000
            nd.evaluate(x)
    finally:
        gc.set_threshold(*before)
    gc.collect()
    assert x.min().item() == x.max().item() == 40_000 + len(finalised) == 40_040


def test_no_python_code_runs_when_an_array_dies(mode):
    """Python would drop a Ctrl-C that landed in it."""
    with nd.NDManager() as manager, nd.profile():
        large = [nd.asarray(np.ones(100_000)) for _ in range(3)]
        large[2].attach_gradient()
        with nd.GradientCollector():
            things = [*large, large[0] * 2, large[2] * 2, manager.ones(9), nd.random.Generator()]
        things += [np.asarray(large[0]), large[1].__array_interface__]
        del large
        calls = []
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        try:
            things.clear()
        finally:
            sys.setprofile(None)
    assert not calls


def test_only_the_core_sees_inside_an_array():
    package = Path(nd.__file__).parent
    fields = {"_data", "_storage", "_window", "_chain", "_is_number", "_is_view"}
    found = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if path.parent.name != "_core"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if getattr(node, "attr", None) in fields
        or (isinstance(node, ast.Constant) and node.value in fields - {"_data"})
    ]
    assert not found


MASKED_WRITES = {
    "index": lambda x, mask, value: x.__setitem__(mask, value),
    "copyto": lambda x, mask, value: nd.copyto(x, value, where=mask),
    "putmask": lambda x, mask, value: nd.putmask(x, mask, value),
    "place": lambda x, mask, value: nd.place(x, mask, [value]),
    "where": lambda x, mask, value: nd.add(x, 1, out=x, where=mask),
    "along": lambda x, mask, value: nd.put_along_axis(x, nd.flatnonzero(mask), value, None),
}


@pytest.mark.parametrize("size", [100, 100_000])
@pytest.mark.parametrize("name", MASKED_WRITES)
def test_threads_write_through_masks_that_do_not_overlap(mode, name, size):
    x = nd.zeros(size)

    def count(own):
        mask = nd.arange(size) % 2 == own
        for value in range(1, 41):
            MASKED_WRITES[name](x, mask, float(value))
            assert x[own].item() == value

    on_threads([lambda own=own: count(own) for own in (0, 1)])
    assert x.min().item() == x.max().item() == 40


RAISING = """
import signal
import ndfuse as nd
class Timeout({kind}): ...
def handler(*_):
    raise Timeout
signal.signal(signal.SIGALRM, handler)
for _ in range(100):
    x, count = nd.zeros({size}), 0
    try:
        signal.setitimer(signal.ITIMER_REAL, 2e-4)
        while count < 1_000_000:
            {update}
            count += 1
    except Timeout:
        assert x[0].item() in (count, count + 1)
    else:
        raise AssertionError("the exception was lost")
"""


@needs_timers
@pytest.mark.parametrize("kind", ["RuntimeError", "ValueError"])
@pytest.mark.parametrize("update", ["x += 1", "nd.add(x, 1, out=x)", "x[0] += 1"])
def test_a_handlers_exception_is_not_taken_for_a_refusal(kind, update):
    fresh.run(RAISING.format(kind=kind, size=16, update=update))


@needs_timers
@pytest.mark.parametrize("action", ["x[0] = 1", "np.asarray(x)"])
def test_a_frequent_handler_does_not_starve_a_long_update(action):
    program = f"""
import signal
import numpy as np, ndfuse as nd
x = nd.asarray(np.ones(16_000_000))
def handler(*_):
    {action}
signal.signal(signal.SIGALRM, handler)
signal.setitimer(signal.ITIMER_REAL, 2e-3, 2e-3)
x[1:8_000_000] += x[:7_999_999]
signal.setitimer(signal.ITIMER_REAL, 0)
print(x.sum().item())
"""
    assert float(fresh.run(program)) == 23_999_999


def test_finalisers_leave_context_variables_intact():
    program = """
import contextvars, gc
import numpy as np, ndfuse as nd
variables = [contextvars.ContextVar(str(n)) for n in range(12)]
for variable in variables:
    variable.set(1)
nd.NDManager(max_bytes=100).close()
x = nd.zeros(2)
class Litter:
    def __init__(self):
        self.cycle = self
    def __del__(self):
        nd.concat([x, [1.0]])
for threshold in range(1, 30):
    gc.set_threshold(threshold)
    for _ in range(200):
        Litter(), nd.concat([x, [1.0]]), Litter()
        with np.errstate(all="ignore"):
            Litter()
context = contextvars.copy_context()
print(sum(map(context.get, variables)), len(context))
"""
    assert fresh.run(program) == "12 12"


def test_a_handler_that_evaluates_the_copy_does_not_undo_a_store(monkeypatch):
    memory, survey = np.zeros(100_000), force.survey

    def interrupted(values, with_siblings, is_store):
        if is_store:
            monkeypatch.setattr(force, "survey", survey)
            force.force(values[0])  # As a handler does when it evaluates a sibling.
        return survey(values, with_siblings, is_store)

    with nd.config(mode="auto"):
        source = nd.asarray(np.ones(100_000)) * 2
        monkeypatch.setattr(force, "survey", interrupted)
        nd.asarray(memory, copy=False)[...] = source
    assert force.survey is survey
    assert set(memory) == {2}


def test_a_handler_reads_a_tiny_pending_array_while_it_is_being_lent():
    with nd.config(mode="auto"):
        totals = nd.asarray(np.ones((2, 100_000))).sum(axis=1)
        with lock:
            _loan = open_loan(storage_of(totals))
            assert (totals * nd.ones((100_000, 1)))[-1].tolist() == [100_000, 100_000]
