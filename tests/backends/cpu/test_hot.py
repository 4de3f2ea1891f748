"""A kernel that has run for long is compiled again, and gives the same bits."""

import numpy as np
import pytest
from guard_pages import guarded_pool

import ndfuse as nd
from ndfuse._backends.cpu import program
from ndfuse._basics import tuning
from ndfuse._runtime.force import clear_plans


@pytest.fixture
def texts(monkeypatch):
    """Start afresh, and list the text of each kernel that is then loaded."""
    found, loaded = [], program.loaded
    monkeypatch.setattr(program, "loaded", lambda text, *a: found.append(text) or loaded(text, *a))
    monkeypatch.setattr(tuning, "STREAM_FROM_BYTES", 100_000)
    program._compiled.cache_clear()
    clear_plans()
    with nd.config(mode="auto"):
        yield found
    clear_plans()


PROGRAMS = {
    "elementwise": lambda x: nd.tanh(x) * x,
    "rows that start anywhere": lambda x: nd.exp(x[:, 1:]) + x[:, :-1],
    "reversed": lambda x: nd.sin(x[:, ::-1]),
    "whole sum": lambda x: nd.exp(x).sum(),
    "softmax": lambda x: nd.softmax(x * 30),
    "column sums": lambda x: nd.exp(x).sum(axis=0),
    "extremes": lambda x: nd.cos(x).argmax(axis=1),
    "running totals": lambda x: nd.cumsum(nd.exp(x), axis=1),
    "roll": lambda x: nd.exp(nd.roll(x, (2, 3), (0, 1))),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_hot_kernel_has_the_same_bits(texts, monkeypatch, name, dtype):
    monkeypatch.setattr(tuning, "HOT_WORK", 20_000_000)
    with guarded_pool(True, False):
        x = nd.asarray(np.random.default_rng(0).normal(size=(211, 333)).astype(dtype))
        first = PROGRAMS[name](x).tobytes()
        cold = len(texts)
        for _ in range(20):
            assert PROGRAMS[name](x).tobytes() == first
    assert len(texts) == cold + 1


def test_a_first_launch_that_is_long_enough_is_compiled_only_once(texts, monkeypatch):
    monkeypatch.setattr(tuning, "HOT_WORK", 1000)
    data = np.linspace(0, 1, 70_001)
    for _ in range(3):
        np.testing.assert_allclose(nd.exp(nd.asarray(data)) + 1, np.exp(data) + 1, rtol=1e-15)
    assert len(texts) == 1


def test_a_kernel_that_waits_on_memory_is_left_alone(texts, monkeypatch):
    monkeypatch.setattr(tuning, "HOT_WORK", 3_000_000)
    x, y = nd.asarray(np.ones((2, 70_001)))
    for _ in range(9):
        assert (np.asarray(x * y + x) == 2).all()
    assert len(texts) == 1
