"""Sharing jobs among Python's threads."""

import threading

import numpy as np
import pytest
from fresh import run

from ndfuse._basics.threads import on_threads


@pytest.mark.parametrize("threads", [1, 4])
def test_results_are_in_order(threads):
    assert on_threads(str, range(50), threads) == list(map(str, range(50)))


def test_helpers_have_the_callers_settings_for_warnings():
    both_started = threading.Barrier(2, timeout=60)

    def job(_):
        both_started.wait()
        return np.geterr()["divide"]

    with np.errstate(divide="ignore"):
        assert on_threads(job, range(2), 2) == ["ignore", "ignore"]


def test_a_helpers_error_reaches_the_caller():
    both_started, before = threading.Barrier(2, timeout=60), threading.active_count()

    def job(_):
        both_started.wait()
        if threading.current_thread() is not caller:
            raise KeyError("from a helper")

    caller = threading.current_thread()
    with pytest.raises(KeyError, match="from a helper"):
        on_threads(job, range(2), 2)
    assert threading.active_count() <= before


def test_the_caller_does_everything_if_no_thread_starts(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert on_threads(abs, [-1, -2, -3], 3) == [1, 2, 3]


def test_it_works_while_the_interpreter_exits():
    code = """
import atexit
from ndfuse._basics.threads import on_threads
atexit.register(lambda: print(on_threads(abs, [-1, -2], 2)))
"""
    assert run(code) == "[1, 2]"
