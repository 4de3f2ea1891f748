"""Other threads may evaluate and write while a long kernel runs, and nobody's results change."""

import threading

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._backends import cpu
from ndfuse._basics import tuning
from ndfuse._basics.threads import lock
from ndfuse._runtime import force

pytestmark = pytest.mark.skipif(not hasattr(lock, "_recursion_count"), reason="an old Python")

SIZE = 300_000


@pytest.fixture
def during_launch(monkeypatch):
    """Give a list of jobs. Another thread does them just before the next unlocked kernel starts."""
    jobs, prepare = [], cpu.Program.prepare_unlocked

    def preparing(program):
        launch = prepare(program)

        def launching(frame):
            while jobs:
                other = threading.Thread(target=jobs.pop())
                other.start()
                other.join(60)
            return launch(frame)

        return launching

    monkeypatch.setattr(cpu.Program, "prepare_unlocked", preparing)
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    monkeypatch.setattr(tuning, "UNLOCKED_WORK", 1)
    force.clear_plans()
    with nd.config(mode="auto"):
        yield jobs
    force.clear_plans()
    assert not jobs


def test_another_thread_gets_its_sum_meanwhile(during_launch):
    x, y, found = nd.asarray(np.ones(SIZE)), nd.asarray(np.ones(SIZE)), []
    during_launch.append(lambda: found.append(float((y * y + 1).sum())))
    assert float((x * 3).sum()) == 3 * SIZE
    assert found == [2 * SIZE]


WRITES = {
    "an element": lambda x: x.__setitem__(5, 100.0),
    "a slice": lambda x: x[:100_000].fill(7),
    "all": lambda x: nd.evaluate(nd.add(x, 1, out=x)),
    "an export": lambda x: np.asarray(x).fill(9),
    "closing": lambda x: x.close(),
}


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_an_input_does_not_reach_the_running_kernel(name, rows, during_launch):
    x = nd.asarray(np.ones(SIZE))
    result = x * nd.ones((rows, 1)) * 3
    during_launch.append(lambda: WRITES[name](x))
    assert (np.asarray(result) == 3).all()


def test_two_threads_that_evaluate_one_array_share_its_memory(during_launch):
    x, views = nd.asarray(np.ones(SIZE)), []
    result = x * 3 + 1
    during_launch.append(lambda: views.append(np.asarray(result)))
    nd.evaluate(result)
    views[0][0] = 9
    assert result[:2].tolist() == [9, 4]
