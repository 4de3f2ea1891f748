"""Loops and branches under `nd.jit`: what compiles, what Python takes over, and what that costs."""

import math
import os
import signal
import sys
import threading
import time
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
from systems import ALARM, alarm, needs_fork

import ndfuse as nd
from ndfuse._backends.cpu import jit as machine_code
from ndfuse._memory import pool

pytestmark = pytest.mark.usefixtures("compiling")


@pytest.fixture
def compiling():
    with nd.config(mode="auto", default_device=nd.cpu()):
        yield


def same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            same(*pair)
    elif isinstance(expected, np.ndarray | nd.NDArray):
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), 1e-12, strict=True)
    else:
        assert found == expected or found == pytest.approx(expected, rel=1e-12)


def agree(function, *args, strict=True):
    jitted, mine, theirs = nd.jit(function, strict=strict), deepcopy(args), deepcopy(args)
    same((jitted(*mine), *mine), (function(*theirs), *theirs))
    return jitted


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i, p in enumerate(a, 1):
        for j, q in enumerate(b, 1):
            table[i, j] = (
                table[i - 1, j - 1] + 1 if p == q else max(table[i - 1, j], table[i, j - 1])
            )
    return table[-1, -1]


def substitute(lower, b):
    x = np.empty_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def walls(u):
    u[0], u[:, -1] = u[1], 1


def diffuse(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        walls(new)
        u, new = new, u
    return u


def eigenvector(matrix):
    x, change = np.ones(len(matrix)), 1
    while change > 1e-9:
        y = matrix @ x
        y /= np.linalg.norm(y)
        x, change = y, abs(y - x).max()
    return x


def escape_times(c, limit):
    z, times = np.zeros_like(c), np.zeros(c.shape, int)
    for n in range(limit):
        inside = abs(z) < 2
        times[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return times


def first_pair(x, total):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] == total:
                return j, i
            if x[j] > total:
                break
        else:
            continue
        x[i] = -1
    return None


def programs(n):
    rng = np.random.default_rng(n)
    matrix, grid = rng.random((n, n)), np.linspace(-1.5, 0.5, n)
    return {
        common_subsequence: (rng.integers(0, 4, n), rng.integers(0, 4, n + 3)),
        substitute: (matrix + n * np.eye(n), rng.random(n)),
        diffuse: (matrix, n // 3),
        eigenvector: (matrix,),
        escape_times: (grid + 1j * grid[:, None], 20),
        first_pair: (rng.integers(0, 3 * n, n), 2 * n),
    }


@pytest.mark.parametrize("function", programs(9), ids=lambda function: function.__name__)
@pytest.mark.parametrize("convert", [np.asarray, nd.asarray])
def test_a_program_is_one_region_for_all_sizes(function, convert, mode):
    jitted = nd.jit(function, strict=True)
    for n in (9, 23, 41):
        args = [convert(x) if isinstance(x, np.ndarray) else x for x in programs(n)[function]]
        mine, theirs = deepcopy(args), deepcopy(args)
        same((jitted(*mine), *mine), (function(*theirs), *theirs))
    assert jitted.traces == (mode != "eager")


@pytest.mark.parametrize("function", programs(9), ids=lambda function: function.__name__)
def test_new_sizes_compile_nothing(function, monkeypatch):
    jitted = nd.jit(function)
    for n in (200, 203):
        jitted(*programs(n)[function])
    monkeypatch.setattr(machine_code.Code, "__init__", None)
    for n in (211, 256, 301):
        same(jitted(*programs(n)[function]), function(*programs(n)[function]))


def test_integers_never_wrap():
    def factorial(n):
        total = 1
        for k in range(1, n + 1):
            total *= k
        return total

    jitted = nd.jit(factorial, strict=False)
    assert [jitted(n) for n in (5, 20, 21, 60)] == [math.factorial(n) for n in (5, 20, 21, 60)]


def test_a_variable_keeps_the_type_that_python_gives_it():
    def total(x):
        found, best = 0, None
        for item in x:
            found += item
            if best is None or item > best:
                best = item
        return found, best

    for x in (np.zeros(0), np.arange(7.0), np.arange(7, dtype=np.float32)):
        found = agree(total, x)(x)
        assert list(map(type, found)) == list(map(type, total(x)))


def shift(x, i):
    x[i] += 1
    x[i + 1] += 1


def test_an_error_shows_its_line_and_keeps_what_came_before():
    def run(x, state):
        for i in range(len(x)):
            state.count = i
            shift(x, i)

    x, state = np.zeros(6), SimpleNamespace(count=-1)
    with pytest.raises(IndexError, match="index 6") as caught:
        nd.jit(run, strict=True)(x, state)
    lines = [x.line for x in traceback.extract_tb(caught.tb) if x.filename == __file__]
    assert lines[-2:] == ["shift(x, i)", "x[i + 1] += 1"]
    assert (x.tolist(), state.count) == ([1, 2, 2, 2, 2, 2], 5)


def test_python_runs_a_rare_line_and_the_loop_goes_on():
    def run(x, log):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if i % 5000 == 0:
                log.append(f"{total:.0f}")
        return total

    jitted, log = nd.jit(run), []
    assert (jitted(np.ones(12_000), log), log) == (12_000, ["1", "5001", "10001"])
    report = jitted.explain(np.ones(9), [])
    assert [(x.kind, x.last_line - x.first_line) for x in report.regions] == [("loops", 5)]
    assert "log.append" in str(report) and len(report.python_lines) == 1
    with pytest.raises(nd.TracingError, match=r"line \d+ of .*because it"):
        nd.jit(run, strict=True)(np.ones(9), [])


def test_a_region_that_keeps_leaving_is_given_back():
    def run(n, log):
        for i in range(n):
            if i % 2:
                log.add(f"{i}")

    jitted, log = nd.jit(run), set()
    jitted(1000, log)
    assert log == set(map(str, range(1, 1000, 2))) and jitted.traces <= 3
    assert "handed back" in str(jitted.explain(9, set()))


def test_the_callees_of_a_python_line_get_regions():
    def run(a, b):
        return str(common_subsequence(a, b))

    args = programs(30)[common_subsequence]
    report = agree(run, *args, strict=False).explain(*args)
    assert [x.function for x in report.regions] == ["common_subsequence"]


class Body:
    def __init__(self):
        self.__x, self.speed, self.steps = np.zeros(3), np.ones(3), 0

    def pull(self):
        return -self.__x

    def advance(self, dt):
        self.speed += dt * self.pull()
        self.__x = self.__x + dt * self.speed
        self.steps += 1


class Damped(Body):
    def pull(self):
        return super().pull() - self.speed

    @nd.jit(strict=True)
    def run(self, count):
        for _ in range(count):
            self.advance(0.01)

    @nd.jit
    def shown(self):
        self.__note = str(super().pull())
        return self.__note


def test_methods_and_attributes():
    mine, theirs = Damped(), Damped()
    speed = mine.speed
    for count in (100, 0, 7):
        mine.run(count)
        Damped.run.__wrapped__(theirs, count)
    same(list(vars(mine).values()), list(vars(theirs).values()))
    assert mine.speed is speed and mine._Body__x.flags.owndata and Damped.run.traces == 1
    assert mine.shown() == theirs.shown.__wrapped__(theirs) == mine._Damped__note


def test_results_are_what_python_would_return():
    def run(x):
        for _ in range(2):
            y = x.T * 2
        return x, x[1:], y, y, y[0]

    for n in (5, 300):
        given, part, y, again, row = nd.jit(run, strict=True)(x := np.ones((n, n + 1)))
        assert given is x and part.base is x and y is again and row.base is y
        assert y.flags.owndata and y.flags.f_contiguous


def test_the_random_stream_is_numpys():
    def run(rng, out):
        for i in range(len(out) + 1):
            out[i] = rng.uniform(-1, 1) + rng.random(3).sum() + np.random.rand()

    results = []
    for function in (run, nd.jit(run, strict=True)):
        np.random.seed(1)
        rng, out = np.random.default_rng(2), np.zeros(20_000)
        with pytest.raises(IndexError):
            function(rng, out)
        results.append((out, rng.random(), np.random.rand()))
    same(*results)


def test_a_function_without_source_is_still_right():
    function = eval("lambda x: x + 1")
    assert nd.jit(function)(np.ones(1)).tolist() == [2]
    assert "no source" in str(nd.jit(function).explain(np.ones(1)))


def test_source_that_has_changed_is_not_used(tmp_path, monkeypatch):
    text = "def f(n):\n    for i in range(n):\n        n += {}\n    return n\n"
    (tmp_path / "edited_later.py").write_text(text.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    function = __import__("edited_later").f
    (tmp_path / "edited_later.py").write_text(text.format(2))
    assert nd.jit(function)(3) == 6


def test_errors_that_numpy_is_asked_for_are_raised():
    def run(x):
        with np.errstate(divide="raise"):
            for i in range(len(x)):
                x[i] = 1 / x[i]

    with pytest.raises(FloatingPointError):
        nd.jit(run)(x := np.array([2.0, 0.0]))
    assert x.tolist() == [0.5, 0]


def spin(state):
    while not state.stop:
        state.count += 1


def test_a_signal_stops_an_endless_loop():
    state, seen = SimpleNamespace(stop=True, count=0), []

    def interrupt(*_):
        seen.append(state.count)
        if state.count:
            raise KeyboardInterrupt

    jitted, previous = nd.jit(spin, strict=True), signal.signal(ALARM, interrupt)
    state.stop = False
    alarm(0.3, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            jitted(state)
    finally:
        alarm(0)
        signal.signal(ALARM, previous)
    assert state.count >= seen[-1] > 0 and jitted.traces == 1


def test_another_thread_sees_progress_and_can_stop_a_loop():
    state = SimpleNamespace(stop=False, count=0)
    thread = threading.Thread(target=nd.jit(spin, strict=True), args=[state], daemon=True)
    thread.start()
    while state.count < 10**7 and thread.is_alive():
        time.sleep(0.001)
    state.stop = True
    thread.join(60)
    assert not thread.is_alive() and state.count >= 10**7


def test_threads_run_one_function_side_by_side():
    jitted = nd.jit(diffuse, strict=True)
    cases = [programs(200 + n)[diffuse] for n in range(6)]
    expected = [diffuse(*deepcopy(args)) for args in cases]
    with ThreadPoolExecutor(3) as threads:
        same(list(threads.map(lambda args: jitted(*args), cases)), expected)


@needs_fork
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_runs_regions():
    jitted, args = nd.jit(diffuse), programs(300)[diffuse]
    expected = jitted(*deepcopy(args))
    if not (child := os.fork()):
        os._exit(not np.array_equal(jitted(*args), expected))
    assert os.waitpid(child, 0)[1] == 0


def test_results_do_not_depend_on_the_threads():
    def sums(x):
        for _ in range(1):
            return x.sum(), x.sum(0), x @ x[0], x[:, 0] @ x

    x, found = np.random.default_rng(0).normal(size=(1003, 517)), []
    for threads in (1, 3):
        with nd.config(threads=threads):
            found.append([y.tobytes() for y in nd.jit(sums, strict=True)(x)])
    assert found[0] == found[1]


def test_a_loop_allocates_nothing_for_each_iteration(monkeypatch):
    def run(x, steps):
        for _ in range(steps):
            x = np.roll(x, 1) * 0.5 + x
        return x

    taken, take = [], pool.take
    monkeypatch.setattr(pool, "take", lambda nbytes: taken.append(nbytes) or take(nbytes))
    jitted, x = nd.jit(run, strict=True), np.zeros(200_000)
    jitted(x, 1)
    tracemalloc.start()
    try:
        jitted(x, 300)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(taken) <= 3 and peak < 3.5 * x.nbytes


def test_arguments_are_not_kept():
    jitted, args = nd.jit(diffuse), programs(9)[diffuse]
    before = sys.getrefcount(args[0])
    jitted(*args)
    after = sys.getrefcount(args[0])
    assert after == before


def frozen(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize("steps", [0, 1, 2, 5])
@pytest.mark.parametrize(
    "make",
    [
        lambda: frozen(np.arange(8.0)),
        lambda: np.lib.stride_tricks.as_strided(np.ones(1), (8,), (0,)),
    ],
    ids=["read-only", "self-overlapping"],
)
def test_a_returned_view_is_as_writable_as_the_array_that_it_ends_up_viewing(make, steps):
    def run(a, steps):
        y = a.copy()
        for _ in range(steps):
            a, y = y, a
        return a[1:], y[1:]

    found = nd.jit(run, strict=True)(make(), steps)
    for view, expected in zip(found, run(make(), steps), strict=True):
        np.testing.assert_array_equal(view, expected)
        assert view.flags.writeable == expected.flags.writeable
